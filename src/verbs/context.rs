// SPDX-License-Identifier: GPL-2.0

//! A process's context: its doorbell page, and the card's clock.

use kernel::{
    page::PAGE_SHIFT,
    prelude::*, //
};

use super::{
    abi,
    flag,
    Device, //
};
use crate::{
    fw::wqe,
    rdma::{
        context::{
            Call,
            Operations,
            User, //
        },
        mmap::{
            Caching,
            Offer, //
        },
    },
};

pub(crate) struct Context {
    doorbell_id: u16,
    _doorbells: Offer,
    clock: Option<Offer>,
}

impl Device {
    /// The doorbell page for the queues of `user`, or else for the kernel's.
    pub(super) fn doorbell_id(&self, user: Option<&User<'_, Self>>) -> u16 {
        user.map_or_else(
            || self.card.parent().doorbell_id(),
            |user| user.context.doorbell_id,
        )
    }
}

impl Operations<Device> for Context {
    fn new(device: &Device, call: &Call<'_>) -> Result<impl PinInit<Self, Error>> {
        call.request::<abi::ContextRequest>()?;
        let page = device.card.take_doorbell_page()?;
        let clock = device.card.parent().clock_page();
        let context = Self {
            doorbell_id: page.id(),
            // The provider maps offset 0, so this must be the first offer.
            _doorbells: call.offer(page, Caching::Uncached)?,
            clock: clock.map(|page| call.offer_to_read(page)).transpose()?,
        };

        let (identity, parent) = (device.card.identity(), device.card.parent());
        let (express_sq, express_rq) = parent.express_queues();
        let mut response = abi::ContextResponse {
            page_shift: PAGE_SHIFT as u32,
            version: identity.version.into(),
            qp_opcodes: identity.qp_opcodes,
            admin_opcodes: identity.admin_opcodes,
            sq_doorbell: identity.sq.doorbell,
            rq_doorbell: identity.rq.doorbell,
            cq_doorbell: identity.cq.doorbell,
            admin_doorbell: identity.aq.doorbell,
            max_stride_log2: identity.max_stride_log2,
            max_spec: wqe::MAX_SGES,
            engines: device.card.engines() as u8,
            express_sizes: parent.express_sizes(),
            express_queues: flag(abi::EXPRESS_SQ, express_sq) | flag(abi::EXPRESS_RQ, express_rq),
            ..Default::default()
        };
        response.set_clock_offset(context.clock.as_ref().map_or(0, Offer::offset));
        call.respond(&response)?;
        Ok(Ok(context))
    }
}
