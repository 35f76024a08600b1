// SPDX-License-Identifier: GPL-2.0

//! The word that is written to a doorbell page, at eight times the queue type.

codes! {
    /// What a doorbell's index means.
    Ring {
        /// A work queue's producer index, or a CQ's consumer index.
        Index = 0,
        /// A count of requests for an event at a CQ's next completion.
        ArmAny = 1,
        /// A count of requests for an event at a CQ's next solicited completion.
        ArmSolicited = 2,
    }
}

/// One ring of a doorbell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Doorbell {
    pub(crate) queue_id: u32,
    pub(crate) ring: Ring,
    pub(crate) index: u16,
}

impl Doorbell {
    /// The word to write.
    #[inline]
    pub(crate) fn encode(self) -> u64 {
        u64::from(self.queue_id & 0xff_ffff) << 24
            | (self.ring as u64) << 16
            | u64::from(self.index)
    }

    /// The doorbell in `word`, unless it names an unknown ring.
    pub(crate) fn decode(word: u64) -> Option<Self> {
        Some(Self {
            queue_id: (word >> 24) as u32 & 0xff_ffff,
            ring: Ring::from_raw((word >> 16) as u8 & 7)?,
            index: word as u16,
        })
    }
}
