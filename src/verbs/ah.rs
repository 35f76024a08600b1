// SPDX-License-Identifier: GPL-2.0

//! Address handles, and the packet headers for a peer.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    kept::Kept,
    kept_ah::KeptAh,
    pd::Pd,
    ucontext::Ucontext,
    Device, //
};
use crate::{
    abi,
    fw::header::{
        HeaderTemplate,
        Path, //
    },
    hw::{
        self,
        counts::GaugeGuard, //
    },
    rdma::{
        ah::{
            self,
            AhAttr, //
        },
        ucontext::Udata, //
    },
};

/// The UDP source port of datagrams, as with the C driver.
const UD_SPORT: u16 = 28272;

/// The ECN field of packets whose sender can slow down, and of all other packets.
pub(super) const ECN_CAPABLE: u8 = 0b10;
const ECN_INCAPABLE: u8 = 0b00;

/// Returns the headers of packets for the peer in `attr`.
pub(super) fn template(attr: &AhAttr, ecn: u8, udp_sport: u16) -> HeaderTemplate {
    HeaderTemplate::new(&Path {
        smac: attr.smac,
        dmac: attr.dmac,
        vlan_tag: attr.vlan_id.map(|id| id | u16::from(attr.sl & 7) << 13),
        ipv4: attr.ipv4,
        saddr: attr.sgid,
        daddr: attr.dgid,
        traffic_class: attr.traffic_class & !0b11 | ecn,
        flow_label: attr.flow_label,
        hop_limit: attr.hop_limit,
        udp_sport,
    })
}

/// The driver's data for a `struct ib_ah`. Dropping it does not sleep.
pub(crate) struct Ah {
    id: u32,
    /// The handle, until it is destroyed.
    address: Option<Arc<KeptAh>>,
    kept: Arc<Kept>,
    _count: GaugeGuard,
}

impl Ah {
    #[inline]
    pub(super) fn id(&self) -> u32 {
        self.id
    }

    fn destroy(&mut self, may_sleep: bool) {
        let Some(address) = self.address.take() else {
            return;
        };
        self.kept.ahs.remove(self.id);
        // If recovery holds the other reference, its drop destroys the handle.
        if let Some(mut address) = Arc::into_unique_or_drop(address) {
            address.hardware.destroy(may_sleep);
        }
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        self.destroy(false);
    }
}

#[vtable]
impl ah::Operations for Device {
    type Ah = Ah;

    fn create_ah(
        &self,
        pd: &Pd,
        attr: &AhAttr,
        may_sleep: bool,
        udata: Option<&Udata<'_, Ucontext>>,
    ) -> Result<Ah> {
        let address = KeptAh {
            hardware: hw::Ah::new(&self.card, may_sleep)?,
            pd_id: pd.id(),
            template: template(attr, ECN_INCAPABLE, UD_SPORT),
        };
        let address = Arc::new(address, if may_sleep { GFP_KERNEL } else { GFP_ATOMIC })?;
        self.kept.ahs.add(&address, may_sleep)?;
        let mut ah = Ah {
            id: address.hardware.id(),
            address: Some(address),
            kept: self.kept.clone(),
            _count: self.card.counts().track(|counts| &counts.ahs),
        };
        if let Some(udata) = udata {
            let response = abi::AhResp {
                ahid: ah.id,
                pad: 0,
            };
            // Only the kernel needs new handles while the card is stopped.
            self.card
                .generation()
                .and_then(|_| udata.respond(&response))
                .inspect_err(|_| ah.destroy(may_sleep))?;
        }
        Ok(ah)
    }

    fn destroy_ah(ah: &mut Ah, may_sleep: bool) {
        ah.destroy(may_sleep);
    }
}
