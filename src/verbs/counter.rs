// SPDX-License-Identifier: GPL-2.0

//! Sets of QPs whose counters are summed.

use kernel::prelude::*;

use super::{
    device::Device,
    qp::Qp, //
};
use crate::rdma::{
    counter,
    stats::{
        IbQp,
        Sets, //
    },
};

#[vtable]
impl counter::Operations for Device {
    fn sets(&self) -> &dyn Sets {
        &*self.stats
    }

    fn bind_qp(&self, set: u32, qp: &Qp, ib_qp: &IbQp) -> Result {
        qp.counters.bind(set, ib_qp)
    }

    fn unbind_qp(&self, qp: &Qp, ib_qp: &IbQp) {
        qp.counters.unbind(ib_qp);
    }
}
