// SPDX-License-Identifier: GPL-2.0

//! What the firmware says about its RDMA function, and the checks that make it safe to rely on.

use core::ops::Range;

use super::{
    cqe::Cqe,
    le,
    wqe, //
};

/// The most DMA engines that a card has. Each queue belongs to one, and a QP completes into CQs of its own.
/// C: `ARRAY_SIZE(((struct ionic_vcq *)0)->cq)`.
pub(crate) const ENGINES: usize = 2;

/// Ids have 24 bits, and the last one names no queue.
const ID_LIMIT: u32 = Cqe::NO_QUEUE;

layout! {
    /// One type of queue.
    ///
    /// C: `struct ionic_lif_logical_qtype`.
    QueueType[12] {
        /// The type's place in a doorbell page.
        /// C: `qtype`.
        doorbell: u8,
        /// C: `rsvd`.
        reserved: [u8; 3],
        /// C: `qid_count`.
        count: le::U32,
        /// C: `qid_base`.
        base: le::U32,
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
        page_table_entries: le::U32,
        /// C: `rdma.nmrs_per_lif`.
        regions: le::U32,
        /// C: `rdma.nahs_per_lif`.
        address_handles: le::U32,
        /// C: `rdma.max_stride`.
        max_stride_log2: u8,
        /// C: `rdma.cl_stride`, `rdma.rsq_stride`.
        strides: [u8; 4],
        /// C: `rdma.dcqcn_profiles`.
        dcqcn_profiles: u8,
        /// The bit of a queue id that names its engine, or 0 if there is one engine.
        /// C: `rdma.udma_shift`.
        engine_bit: u8,
        /// C: `rdma.rsvd_dimensions`.
        reserved: u8,
        /// C: `rdma.page_size_cap`.
        page_sizes: le::U64,
        /// C: `rdma.aq_qtype`.
        aq: QueueType,
        /// C: `rdma.sq_qtype`.
        sq: QueueType,
        /// C: `rdma.rq_qtype`.
        rq: QueueType,
        /// C: `rdma.cq_qtype`.
        cq: QueueType,
        /// C: `rdma.eq_qtype`.
        eq: QueueType,
        /// [`Identity::PORT_STATS`] and [`Identity::QP_STATS`].
        /// C: `rdma.stats_type`.
        stats: le::U16,
    }
}

/// A field of the identity that has a value with which no driver can work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Invalid {
    /// The field's name in the Ethernet driver's `ionic_if.h`.
    pub(crate) field: &'static str,
    pub(crate) value: u64,
}

fn require(holds: bool, field: &'static str, value: impl Into<u64>) -> Result<(), Invalid> {
    let value = value.into();
    holds.then_some(()).ok_or(Invalid { field, value })
}

impl Identity {
    /// The firmware has port counters.
    /// C: `IONIC_LIF_RDMA_STAT_GLOBAL`.
    pub(crate) const PORT_STATS: u16 = 1 << 0;
    /// The firmware has per-QP counters.
    /// C: `IONIC_LIF_RDMA_STAT_QP`.
    pub(crate) const QP_STATS: u16 = 1 << 1;

    /// Checks every field that the driver computes with.
    pub(crate) fn check(&self) -> Result<Limits, Invalid> {
        /// 4 KiB, 2 MiB and 1 GiB: what firmware takes that is too old to say.
        /// C: `IONIC_PAGE_SIZE_SUPPORTED`.
        const OLD_PAGE_SIZES: u64 = 1 << 12 | 1 << 21 | 1 << 30;

        require(matches!(self.version, 1 | 2), "version", self.version)?;
        let stride = self.max_stride_log2;
        require(
            (wqe::MIN_STRIDE_LOG2..=16).contains(&stride),
            "max_stride",
            stride,
        )?;
        let page_sizes = if (self.version, self.minor_version) >= (2, 1) {
            self.page_sizes.get()
        } else {
            OLD_PAGE_SIZES
        };
        require(page_sizes != 0, "page_size_cap", page_sizes)?;
        require(self.regions.get() > 1, "nmrs_per_lif", self.regions)?;
        require(
            self.address_handles.get() > 0,
            "nahs_per_lif",
            self.address_handles,
        )?;
        require(self.sq.base.get() == 0, "sq_qtype.qid_base", self.sq.base)?;

        Ok(Limits {
            page_sizes,
            regions: self.regions.get().min(ID_LIMIT),
            address_handles: self.address_handles.get().min(ID_LIMIT),
            aqs: self.aq.ids("aq_qtype.qid_count", "aq_qtype.qid_base")?,
            eqs: self.eq.ids("eq_qtype.qid_count", "eq_qtype.qid_base")?,
            qps: self.split(self.sq.ids("sq_qtype.qid_count", "sq_qtype.qid_base")?)?,
            cqs: self.split(self.cq.ids("cq_qtype.qid_count", "cq_qtype.qid_base")?)?,
        })
    }

    fn split(&self, ids: Range<u32>) -> Result<EngineIds, Invalid> {
        let count = ids.end - ids.start;
        let bit = u32::from(self.engine_bit);
        let per_engine = match bit {
            0 => count,
            _ => count.checked_shr(bit + 1).map_or(0, |groups| groups << bit),
        };
        // QPs 0 and 1 are both on the first engine.
        require(per_engine >= 2, "udma_shift", self.engine_bit)?;
        Ok(EngineIds {
            base: ids.start,
            bit,
            per_engine,
        })
    }
}

impl QueueType {
    fn ids(&self, count: &'static str, base: &'static str) -> Result<Range<u32>, Invalid> {
        require(self.count.get() > 0, count, self.count)?;
        require(self.base.get() < ID_LIMIT, base, self.base)?;
        Ok(self.base.get()
            ..self
                .base
                .get()
                .saturating_add(self.count.get())
                .min(ID_LIMIT))
    }
}

/// The sizes of a checked [`Identity`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    /// Each set bit is a page size that the card takes.
    pub(crate) page_sizes: u64,
    pub(crate) regions: u32,
    pub(crate) address_handles: u32,
    /// Not empty.
    pub(crate) aqs: Range<u32>,
    /// Not empty.
    pub(crate) eqs: Range<u32>,
    pub(crate) qps: EngineIds,
    pub(crate) cqs: EngineIds,
}

/// Queue ids, dealt out to the engines in groups of at least two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EngineIds {
    base: u32,
    bit: u32,
    per_engine: u32,
}

impl EngineIds {
    /// How many engines the card has.
    pub(crate) fn engines(&self) -> usize {
        match self.bit {
            0 => 1,
            _ => ENGINES,
        }
    }

    /// How many ids each engine has.
    pub(crate) fn per_engine(&self) -> u32 {
        self.per_engine
    }

    /// The id that is number `nth`, below [`EngineIds::per_engine`], among those of `engine`.
    pub(crate) fn id(&self, engine: usize, nth: u32) -> u32 {
        let group = (nth >> self.bit) * self.engines() as u32 + (engine % self.engines()) as u32;
        self.base + (group << self.bit | nth & ((1 << self.bit) - 1))
    }
}
