// SPDX-License-Identifier: GPL-2.0

//! The word that is written to a doorbell page, at eight times the queue type.

codes! {
    /// What a doorbell's index means.
    ///
    /// C: `enum ionic_dbell_bits`.
    DbellRing {
        /// A work queue's producer index, or a CQ's consumer index.
        /// C: `IONIC_DBELL_RING_0`.
        Index = 0,
        /// A count of requests for an event at a CQ's next completion.
        /// C: `IONIC_CQ_RING_ARM >> IONIC_DBELL_RING_SHIFT`.
        ArmAny = 1,
        /// A count of requests for an event at a CQ's next solicited completion.
        /// C: `IONIC_CQ_RING_SOL >> IONIC_DBELL_RING_SHIFT`.
        ArmSolicited = 2,
    }
}

/// One ring of a doorbell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dbell {
    /// The queue.
    pub(crate) qid: u32,
    /// What the index means.
    pub(crate) ring: DbellRing,
    /// The index or the count.
    pub(crate) index: u16,
}

impl Dbell {
    /// C: `IONIC_DBELL_QID_SHIFT`.
    const QID_SHIFT: u32 = 24;
    /// C: `IONIC_DBELL_QID_MASK`.
    const QID_MASK: u32 = 0xff_ffff;
    /// C: `IONIC_DBELL_RING_SHIFT`.
    const RING_SHIFT: u32 = 16;
    /// C: `IONIC_DBELL_RING_MASK`.
    const RING_MASK: u8 = 7;

    /// Returns the word to write.
    #[inline]
    pub(crate) fn encode(self) -> u64 {
        u64::from(self.qid & Self::QID_MASK) << Self::QID_SHIFT
            | (self.ring as u64) << Self::RING_SHIFT
            | u64::from(self.index)
    }

    /// The doorbell in `word`, unless it names an unknown ring.
    #[cfg_attr(
        target_os = "none",
        expect(dead_code, reason = "only the model uses it")
    )]
    pub(crate) fn decode(word: u64) -> Option<Self> {
        Some(Self {
            qid: (word >> Self::QID_SHIFT) as u32 & Self::QID_MASK,
            ring: DbellRing::from_raw((word >> Self::RING_SHIFT) as u8 & Self::RING_MASK)?,
            index: word as u16,
        })
    }
}
