// SPDX-License-Identifier: GPL-2.0

//! The verbs: each object of the RDMA core, made of objects on the card.

#![forbid(unsafe_code)]

mod abi;
mod ah;
mod context;
mod cq;
mod datapath;
mod mr;
mod pd;
mod qp;
mod qp_attributes;
mod qp_queues;

pub(crate) use ah::Ah;
pub(crate) use context::Context;
pub(crate) use cq::Cq;
pub(crate) use mr::{
    Mr,
    Mw, //
};
pub(crate) use pd::Pd;
pub(crate) use qp::Qp;

use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};

use crate::{
    fw::wqe,
    hw::Card,
    os::IdPool,
    rdma::{
        self,
        device::Attributes, //
    },
};

/// The card has no table of domains, so this limit is only that of the C driver.
const MAX_PDS: u32 = 1024;

/// Reads and atomics in flight on one QP, each way.
const MAX_READS: u8 = 16;

/// `bit` if it is to be `set`, else zero.
#[inline(always)]
fn flag<T: Default>(bit: T, set: bool) -> T {
    if set {
        bit
    } else {
        T::default()
    }
}

/// The data of one RDMA device.
pub(crate) struct Device {
    card: Arc<Card>,
    pd_ids: Arc<IdPool>,
}

impl Device {
    pub(crate) fn new(card: Arc<Card>) -> Result<Self> {
        Ok(Self {
            card,
            pd_ids: IdPool::new(0..MAX_PDS)?,
        })
    }

    /// The largest slot of a work queue.
    fn largest_slot(&self) -> wqe::Format {
        wqe::Format {
            stride_log2: self.card.identity().max_stride_log2,
            spec: 0,
            express: false,
        }
    }

    fn max_sges(&self) -> u32 {
        self.largest_slot().max_sges().min(wqe::MAX_SGES.into())
    }

    /// One region may take half of the card's page table.
    fn max_region_pages(&self) -> u32 {
        self.card.identity().page_table_entries.get() / 2
    }
}

impl rdma::Driver for Device {
    const ID: u32 = abi::DRIVER_ID;
    const ABI_VERSION: u32 = abi::VERSION;
    const GIDS: u16 = 256;

    type Context = Context;
    type Pd = Pd;
    type Ah = Ah;
    type Mr = Mr;
    type Mw = Mw;
    type Cq = Cq;
    type Qp = Qp;

    fn has_stopped(&self) -> bool {
        !self.card.is_running()
    }

    fn attributes(&self) -> Attributes {
        let (parent, limits) = (self.card.parent(), self.card.limits());
        let (vendor, part) = parent.pci_id();
        Attributes {
            vendor,
            part,
            hardware_revision: parent.asic_revision(),
            system_guid: parent.netdev().eui64(),
            page_sizes: limits.page_sizes,
            max_mr_size: u64::from(self.max_region_pages()) * PAGE_SIZE as u64,
            max_fast_pages: self.max_region_pages(),
            max_pds: MAX_PDS,
            max_ahs: limits.address_handles,
            max_mrs: limits.regions,
            // A CQ has a ring on each engine.
            max_cqs: limits.cqs.per_engine(),
            max_cq_entries: cq::MAX_ENTRIES,
            max_qps: limits.qps.per_engine() * self.card.engines() as u32,
            max_qp_requests: u16::MAX.into(),
            max_sges: self.max_sges(),
            max_reads: MAX_READS,
        }
    }
}
