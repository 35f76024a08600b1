// SPDX-License-Identifier: GPL-2.0

//! Address handles, and the packet headers for a route.

use kernel::prelude::*;

use super::{
    abi,
    Device,
    Pd, //
};
use crate::{
    fw::header::{
        Path,
        Template, //
    },
    hw::{
        self,
        tally::Live, //
    },
    rdma::{
        ah::{
            Operations,
            Route, //
        },
        context::User,
    },
};

/// The UDP source port of datagrams, as with the C driver.
const DATAGRAM_PORT: u16 = 28272;

/// The ECN field of packets that the sender can slow down for, and of those that it cannot.
pub(super) const ECN_CAPABLE: u8 = 0b10;
const ECN_INCAPABLE: u8 = 0b00;

/// The route as its packets have it.
pub(super) fn with_ecn(mut route: Route, ecn: u8) -> Route {
    route.traffic_class = route.traffic_class & !0b11 | ecn;
    route
}

pub(super) fn template(route: &Route, source_port: u16) -> Template {
    Template::new(&Path {
        source_mac: route.source_mac,
        dest_mac: route.dest_mac,
        vlan_tag: route
            .vlan_id
            .map(|id| id | u16::from(route.service_level & 7) << 13),
        ipv4: route.ipv4,
        source_ip: route.source_gid,
        dest_ip: route.dest_gid,
        traffic_class: route.traffic_class,
        flow_label: route.flow_label,
        hop_limit: route.hop_limit,
        source_port,
    })
}

pub(crate) struct Ah {
    hardware: hw::Ah,
    _live: Live,
}

impl Ah {
    #[inline]
    pub(super) fn id(&self) -> u32 {
        self.hardware.id()
    }
}

impl Operations<Device> for Ah {
    fn new(
        device: &Device,
        pd: &Pd,
        route: &Route,
        may_sleep: bool,
        user: Option<&User<'_, Device>>,
    ) -> Result<impl PinInit<Self, Error>> {
        let template = template(&with_ecn(*route, ECN_INCAPABLE), DATAGRAM_PORT);
        let mut hardware = hw::Ah::new(&device.card, pd.id(), &template, may_sleep)?;
        if let Some(user) = user {
            let response = abi::AhResponse {
                id: hardware.id(),
                reserved: 0,
            };
            user.respond(&response)
                .inspect_err(|_| hardware.destroy(may_sleep))?;
        }
        Ok(Ok(Self {
            hardware,
            _live: device.card.tally().live(|tally| &tally.ahs),
        }))
    }

    fn release(&mut self, may_sleep: bool) {
        self.hardware.destroy(may_sleep);
    }
}
