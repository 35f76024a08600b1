// SPDX-License-Identifier: GPL-2.0

//! What the firmware says about its RDMA function, and the checks that make it safe to rely on.

use core::ops::Range;

use super::{
    cqe::Cqe,
    le,
    wqe, //
};

/// The most UDMAs, or DMA engines, that a card has. Each queue belongs to one, and a QP completes
/// into CQs of its own UDMA.
/// C: `ARRAY_SIZE(((struct ionic_vcq *)0)->cq)`.
pub(crate) const MAX_UDMAS: usize = 2;

/// Ids have 24 bits, and the last one names no queue.
const ID_LIMIT: u32 = Cqe::NO_QID;

layout! {
    /// One type of queue.
    ///
    /// C: `struct ionic_lif_logical_qtype`.
    QueueType[12] {
        /// The type's place in a doorbell page.
        /// C: `qtype`.
        qtype: u8,
        /// C: `rsvd`.
        rsvd: [u8; 3],
        /// C: `qid_count`.
        qid_count: le::U32,
        /// C: `qid_base`.
        qid_base: le::U32,
    }
}

layout! {
    /// The RDMA part of the identity of a LIF.
    ///
    /// C: part of `union ionic_lif_identity`.
    Identity[94] {
        /// C: `rdma.version`.
        version: u8,
        /// C: `rdma.qp_opcodes`.
        qp_opcodes: u8,
        /// C: `rdma.admin_opcodes`.
        admin_opcodes: u8,
        /// C: `rdma.minor_version`.
        minor_version: u8,
        /// C: `rdma.npts_per_lif`.
        npts_per_lif: le::U32,
        /// C: `rdma.nmrs_per_lif`.
        nmrs_per_lif: le::U32,
        /// C: `rdma.nahs_per_lif`.
        nahs_per_lif: le::U32,
        /// C: `rdma.max_stride`.
        max_stride: u8,
        /// C: `rdma.cl_stride`, `rdma.rsq_stride`.
        strides: [u8; 4],
        /// C: `rdma.dcqcn_profiles`.
        dcqcn_profiles: u8,
        /// The bit of a queue id that names its UDMA, or 0 if there is one UDMA.
        /// C: `rdma.udma_shift`.
        udma_shift: u8,
        /// C: `rdma.rsvd_dimensions`.
        rsvd_dimensions: u8,
        /// C: `rdma.page_size_cap`.
        page_size_cap: le::U64,
        /// C: `rdma.aq_qtype`.
        aq_qtype: QueueType,
        /// C: `rdma.sq_qtype`.
        sq_qtype: QueueType,
        /// C: `rdma.rq_qtype`.
        rq_qtype: QueueType,
        /// C: `rdma.cq_qtype`.
        cq_qtype: QueueType,
        /// C: `rdma.eq_qtype`.
        eq_qtype: QueueType,
        /// [`Identity::STAT_GLOBAL`] and [`Identity::STAT_QP`].
        /// C: `rdma.stats_type`.
        stats_type: le::U16,
    }
}

/// A field of the identity that has a value with which no driver can work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Invalid {
    /// The field's name in the Ethernet driver's `ionic_if.h`.
    pub(crate) field: &'static str,
    /// The value that the firmware gave.
    pub(crate) value: u64,
}

fn require(holds: bool, field: &'static str, value: impl Into<u64>) -> Result<(), Invalid> {
    let value = value.into();
    if !holds {
        return Err(Invalid { field, value });
    }
    Ok(())
}

impl Identity {
    /// The firmware has port counters.
    /// C: `IONIC_LIF_RDMA_STAT_GLOBAL`.
    pub(crate) const STAT_GLOBAL: u16 = 1 << 0;
    /// The firmware has per-QP counters.
    /// C: `IONIC_LIF_RDMA_STAT_QP`.
    pub(crate) const STAT_QP: u16 = 1 << 1;

    /// Checks every field that the driver computes with.
    pub(crate) fn check(&self) -> Result<Limits, Invalid> {
        /// 4 KiB, 2 MiB and 1 GiB: the page sizes of firmware that is too old to report them.
        /// C: `IONIC_PAGE_SIZE_SUPPORTED`.
        const OLD_PAGE_SIZES: u64 = 1 << 12 | 1 << 21 | 1 << 30;

        require(matches!(self.version, 1 | 2), "version", self.version)?;
        let stride = self.max_stride;
        require(
            (wqe::MIN_STRIDE_LOG2..=16).contains(&stride),
            "max_stride",
            stride,
        )?;
        let page_sizes = if (self.version, self.minor_version) >= (2, 1) {
            self.page_size_cap.get()
        } else {
            OLD_PAGE_SIZES
        };
        require(page_sizes != 0, "page_size_cap", page_sizes)?;
        require(
            self.nmrs_per_lif.get() > 1,
            "nmrs_per_lif",
            self.nmrs_per_lif,
        )?;
        require(
            self.nahs_per_lif.get() > 0,
            "nahs_per_lif",
            self.nahs_per_lif,
        )?;
        require(
            self.sq_qtype.qid_base.get() == 0,
            "sq_qtype.qid_base",
            self.sq_qtype.qid_base,
        )?;

        Ok(Limits {
            page_size_cap: page_sizes,
            mrs: self.nmrs_per_lif.get().min(ID_LIMIT),
            ahs: self.nahs_per_lif.get().min(ID_LIMIT),
            aqs: self
                .aq_qtype
                .ids("aq_qtype.qid_count", "aq_qtype.qid_base")?,
            eqs: self
                .eq_qtype
                .ids("eq_qtype.qid_count", "eq_qtype.qid_base")?,
            qps: self.split(
                self.sq_qtype
                    .ids("sq_qtype.qid_count", "sq_qtype.qid_base")?,
            )?,
            cqs: self.split(
                self.cq_qtype
                    .ids("cq_qtype.qid_count", "cq_qtype.qid_base")?,
            )?,
        })
    }

    fn split(&self, ids: Range<u32>) -> Result<UdmaIds, Invalid> {
        let count = ids.end - ids.start;
        let bit = u32::from(self.udma_shift);
        let per_udma = match bit {
            0 => count,
            _ => count.checked_shr(bit + 1).map_or(0, |groups| groups << bit),
        };
        // QPs 0 and 1 are both on the first UDMA.
        require(per_udma >= 2, "udma_shift", self.udma_shift)?;
        Ok(UdmaIds {
            base: ids.start,
            shift: bit,
            per_udma,
        })
    }
}

impl QueueType {
    fn ids(&self, count: &'static str, base: &'static str) -> Result<Range<u32>, Invalid> {
        require(self.qid_count.get() > 0, count, self.qid_count)?;
        require(self.qid_base.get() < ID_LIMIT, base, self.qid_base)?;
        Ok(self.qid_base.get()
            ..self
                .qid_base
                .get()
                .saturating_add(self.qid_count.get())
                .min(ID_LIMIT))
    }
}

/// The sizes of a checked [`Identity`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    /// Each set bit is a page size that the card takes.
    pub(crate) page_size_cap: u64,
    /// How many regions and windows the card holds.
    pub(crate) mrs: u32,
    /// How many address handles the card holds.
    pub(crate) ahs: u32,
    /// The ids of admin queues. There is at least one.
    pub(crate) aqs: Range<u32>,
    /// The ids of event queues. There is at least one.
    pub(crate) eqs: Range<u32>,
    /// The ids of QPs.
    pub(crate) qps: UdmaIds,
    /// The ids of CQs.
    pub(crate) cqs: UdmaIds,
}

/// Queue ids, dealt out to the UDMAs in groups of at least two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct UdmaIds {
    base: u32,
    shift: u32,
    per_udma: u32,
}

impl UdmaIds {
    /// Returns how many UDMAs the card has.
    pub(crate) fn udma_count(&self) -> usize {
        match self.shift {
            0 => 1,
            _ => MAX_UDMAS,
        }
    }

    /// Returns how many ids each UDMA has.
    pub(crate) fn per_udma(&self) -> u32 {
        self.per_udma
    }

    /// Returns the id that is number `nth`, below [`UdmaIds::per_udma`], among those of `udma`.
    pub(crate) fn id(&self, udma: usize, nth: u32) -> u32 {
        let group =
            (nth >> self.shift) * self.udma_count() as u32 + (udma % self.udma_count()) as u32;
        self.base + (group << self.shift | nth & ((1 << self.shift) - 1))
    }
}
