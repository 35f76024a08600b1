// SPDX-License-Identifier: GPL-2.0

//! The device and its port: what they say about themselves.

use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};

use super::{
    kept::Kept,
    listing::Listings, //
};
use crate::{
    abi,
    fw::wqe,
    hw::{
        Card,
        Queries, //
    },
    jobs::Jobs,
    os::{
        DebugMessage,
        IdPool, //
    },
    rdma::{
        device::{
            self,
            cap_flags,
            DeviceAttr, //
        },
        port::{
            self,
            PhysState,
            Port,
            PortAttr, //
        },
        read_buffer::ReadBuffer,
    },
    stats::Stats, //
};

/// The card has no table of PDs. This limit is the C driver's.
const MAX_PD: u32 = 1024;
/// Reads and atomics in flight on one QP, each way.
const MAX_RD_ATOMIC: u8 = 16;
/// The spare entries of a CQ's ring: for flushes, and because the card learns the consumer index
/// late.
pub(super) const SPARE_CQE: u32 = 100;
pub(super) const MAX_CQE: u32 = u16::MAX as u32 - SPARE_CQE;

/// Returns the error that the caller of a failed create or modify should get.
///
/// A kernel client gets `EAGAIN` while the card is stopped, so that it tries again. After `ENODEV`,
/// NFS would fail the program's read or write.
pub(super) fn error_for_owner(error: Error, is_kernel: bool) -> Error {
    if is_kernel && error == ENODEV {
        return EAGAIN;
    }
    error
}

/// The driver's data for one `struct ib_device`.
pub(crate) struct Device {
    pub(super) card: Arc<Card>,
    pub(super) stats: Arc<Stats>,
    pub(super) jobs: Arc<Jobs>,
    pub(super) kept: Arc<Kept>,
    pub(super) pd_ids: Arc<IdPool>,
    pub(super) listings: Listings,
}

impl Device {
    /// Makes the data of a device on `card`. May sleep, and fails only for lack of memory.
    pub(crate) fn new(
        card: Arc<Card>,
        stats: Arc<Stats>,
        queries: Arc<Queries>,
        jobs: Arc<Jobs>,
        kept: Arc<Kept>,
    ) -> Result<Self> {
        Ok(Self {
            listings: Listings::new(queries, stats.clone())?,
            card,
            stats,
            jobs,
            kept,
            pd_ids: IdPool::new(0..MAX_PD)?,
        })
    }

    /// Prints `reason` at debug level, and returns `EINVAL`.
    pub(super) fn invalid(&self, reason: DebugMessage<'_>) -> Error {
        self.card.log().invalid(reason)
    }

    /// Returns the format of the largest WQE that the card takes.
    pub(super) fn largest_wqe(&self) -> wqe::Format {
        wqe::Format {
            stride_log2: self.card.identity().max_stride,
            spec: 0,
            expdb: false,
        }
    }

    pub(super) fn max_sge(&self) -> u32 {
        self.largest_wqe().max_sge().min(wqe::MAX_SGES.into())
    }
}

#[vtable]
impl device::Operations for Device {
    const DRIVER_ID: u32 = abi::DRIVER_ID;

    fn read_rings(&self, offset: usize, out: &mut ReadBuffer<'_>) -> Result {
        self.jobs.read_rings(offset, out)
    }

    fn query_device(&self) -> DeviceAttr {
        let parent = self.card.parent();
        let limits = self.card.limits();
        let (vendor_id, vendor_part_id) = parent.pci_id();
        // One region may take half of the card's page table.
        let max_mr_pages = self.card.identity().npts_per_lif.get() / 2;
        DeviceAttr {
            vendor_id,
            vendor_part_id,
            hw_ver: parent.asic_rev(),
            sys_image_guid: parent.netdev().eui64(),
            device_cap_flags: cap_flags::MEM_WINDOW
                | cap_flags::MEM_WINDOW_TYPE_2B
                | cap_flags::MEM_MGT_EXTENSIONS,
            has_atomics: true,
            page_size_cap: limits.page_size_cap,
            max_mr_size: u64::from(max_mr_pages) * PAGE_SIZE as u64,
            max_fast_reg_page_list_len: max_mr_pages,
            max_pd: MAX_PD,
            max_ah: limits.ahs,
            // Regions and windows share one pool of ids.
            max_mr: limits.mrs,
            max_mw: limits.mrs,
            // A CQ has a ring on each UDMA.
            max_cq: limits.cqs.per_udma(),
            max_cqe: MAX_CQE,
            max_qp: limits.qps.per_udma() * self.card.udma_count() as u32,
            max_qp_wr: u16::MAX.into(),
            max_send_sge: self.max_sge(),
            max_recv_sge: self.max_sge(),
            max_sge_rd: self.max_sge(),
            max_qp_rd_atom: MAX_RD_ATOMIC,
            max_qp_init_rd_atom: MAX_RD_ATOMIC,
            max_res_rd_atom: MAX_RD_ATOMIC.into(),
        }
    }
}

#[vtable]
impl port::Operations for Device {
    const GID_TBL_LEN: u16 = 256;
    const MAX_MSG_SZ: u32 = wqe::MAX_MESSAGE;

    /// Returns the link's state. The port of a stopped card is down.
    fn query_port(&self, port: &Port<'_>) -> Result<PortAttr> {
        let mut attr = port.query_netdev()?;
        if !self.card.is_running() {
            attr.phys_state = PhysState::Disabled;
        }
        Ok(attr)
    }
}
