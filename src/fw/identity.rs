// SPDX-License-Identifier: GPL-2.0

//! What the firmware says about its RDMA function, and the checks that make it safe to rely on.

use core::ops::Range;

use super::{
    cqe::Cqe,
    le,
    wqe, //
};

/// The card's DMA engines. Each queue belongs to one, and a QP completes into CQs of its own.
pub(crate) const ENGINES: usize = 2;

/// Ids have 24 bits, and the last one names no queue.
const ID_LIMIT: u32 = Cqe::NO_QUEUE;

layout! {
    /// One type of queue.
    QueueType[12] {
        /// The type's place in a doorbell page.
        doorbell: u8,
        reserved: [u8; 3],
        count: le::U32,
        base: le::U32,
    }
}

layout! {
    /// The RDMA part of the identity of a LIF.
    Identity[94] {
        version: u8,
        qp_opcodes: u8,
        admin_opcodes: u8,
        minor_version: u8,
        page_table_entries: le::U32,
        regions: le::U32,
        address_handles: le::U32,
        max_stride_log2: u8,
        strides: [u8; 4],
        dcqcn_profiles: u8,
        /// The bit of a queue id that names its engine.
        engine_bit: u8,
        reserved: u8,
        page_sizes: le::U64,
        aq: QueueType,
        sq: QueueType,
        rq: QueueType,
        cq: QueueType,
        eq: QueueType,
        /// [`Identity::PORT_STATS`] and [`Identity::QP_STATS`].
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
    pub(crate) const PORT_STATS: u16 = 1 << 0;
    /// The firmware has per-QP counters.
    pub(crate) const QP_STATS: u16 = 1 << 1;

    /// Checks every field that the driver computes with.
    pub(crate) fn check(&self) -> Result<Limits, Invalid> {
        /// 4 KiB, 2 MiB and 1 GiB: what firmware takes that is too old to say.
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
        // Bit 0 stands for a lower and an upper half.
        let bit = match self.engine_bit {
            0 => count.ilog2().saturating_sub(1),
            bit => bit.into(),
        };
        let groups = count.checked_shr(bit + 1).unwrap_or(0);
        require(bit > 0 && groups > 0, "udma_shift", self.engine_bit)?;
        Ok(EngineIds {
            base: ids.start,
            bit,
            per_engine: groups << bit,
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
    /// How many ids each engine has.
    pub(crate) fn per_engine(&self) -> u32 {
        self.per_engine
    }

    /// The id that is number `nth`, below [`EngineIds::per_engine`], among those of `engine`.
    pub(crate) fn id(&self, engine: usize, nth: u32) -> u32 {
        let group = (nth >> self.bit) << 1 | engine as u32 & 1;
        self.base + (group << self.bit | nth & ((1 << self.bit) - 1))
    }
}
