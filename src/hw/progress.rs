// SPDX-License-Identifier: GPL-2.0

//! Follows what a process posts to a send ring, and what the card writes to a CQ. The host tests
//! build this file too.
//!
//! A request of at most [`LONGEST_ANNOUNCEMENT`] bytes is an *announcement*, and a longer one is
//! *data*. A process can write its rings, so every count wraps and every loop has a bound.

use core::mem::offset_of;

use super::{
    cq_ring::{
        is_written,
        position_by_color, //
    },
    words::Words, //
};
use crate::{
    fw::{
        cqe::{
            Cqe,
            CqeType,
            RecvOp, //
        },
        wqe::{
            self,
            flags,
            BaseHdr,
            Op, //
        },
    },
    os::plain::FromBytes, //
};

/// NCCL's clear-to-send has up to this many bytes.
const LONGEST_ANNOUNCEMENT: u32 = 512;
/// The most entries of one ring that a sample reads.
const MOST_ENTRIES: u32 = 1024;

/// The bit of an entry that is its colour.
#[derive(Clone, Copy)]
struct ColorBit {
    offset: usize,
    mask: u8,
}

impl ColorBit {
    const COMPLETION: Self = Self {
        offset: size_of::<Cqe>() - 1,
        mask: 1,
    };
    const REQUEST: Self = Self {
        offset: offset_of!(BaseHdr, flags) + 1,
        mask: flags::COLOR.to_be_bytes()[1],
    };

    #[inline(always)]
    fn of(self, word: impl Fn(usize) -> [u8; 8]) -> bool {
        word(self.offset / 8)[self.offset % 8] & self.mask != 0
    }

    /// Returns the position of a ring.
    #[inline(never)]
    fn position_in(self, ring: &impl Words) -> u32 {
        position_by_color(ring.depth(), |slot| self.of(ring.slot(slot)))
    }
}

/// Calls `take` with the position and the first four words of each entry from `last` on, until it
/// returns false. Returns the position at which to go on, and how many entries were missed.
///
/// Positions repeat every two laps, so the count of missed entries can be too low.
#[inline(always)]
fn walk(
    ring: &impl Words,
    last: u32,
    bit: ColorBit,
    mut take: impl FnMut(u32, [[u8; 8]; 4]) -> bool,
) -> (u32, u32) {
    let depth = ring.depth();
    let mask = depth.wrapping_mul(2).wrapping_sub(1);
    let most = depth.min(MOST_ENTRIES);
    let written_from = |position| bit.position_in(ring).wrapping_sub(position) & mask;
    let slot_at = |position| ring.slot(position & depth.wrapping_sub(1));
    let (mut position, mut missed) = (last, 0);
    let mut word = slot_at(position);
    if !is_written(depth, position, |_| bit.of(&word)) {
        if is_written(depth, last.wrapping_sub(1), |slot| bit.of(ring.slot(slot))) {
            return (last, 0);
        }
        // The writer has gone a whole lap, so only its latest entries are left.
        missed = written_from(last).saturating_sub(most);
        position = last.wrapping_add(missed);
        word = slot_at(position);
    }
    for _ in 0..most {
        // The colour has been read before the rest, since it is written last.
        let words = [0, 1, 2, 3].map(word);
        if !take(position, words) {
            return (position & mask, missed);
        }
        position = position.wrapping_add(1);
        word = slot_at(position);
        if !is_written(depth, position, |_| bit.of(&word)) {
            return (position & mask, missed);
        }
    }
    let rest = written_from(position);
    (position.wrapping_add(rest) & mask, missed + rest)
}

/// What a completion says of its QP's progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Completion {
    /// The QP's requests have ended, up to this message sequence number.
    Sent(u32),
    /// The QP has received a message of data.
    ReceivedData,
}

impl Completion {
    #[inline(always)]
    fn of(entry: &Cqe) -> Option<Self> {
        let length = entry.outcome().ok()?;
        match entry.cqe_type()? {
            CqeType::SendMsn => Some(Self::Sent(entry.send().msg_msn.get())),
            CqeType::Recv if length > LONGEST_ANNOUNCEMENT => Some(Self::ReceivedData),
            // A plain write has no completion here, so an empty write with an immediate ends it.
            CqeType::Recv if length == 0 && entry.recv().op() == Some(RecvOp::RdmaImm) => {
                Some(Self::ReceivedData)
            }
            _ => None,
        }
    }
}

/// Returns the position of a CQ's ring.
pub(crate) fn cq_position(ring: &impl Words) -> u32 {
    ColorBit::COMPLETION.position_in(ring)
}

/// Passes each completion from `last` on to `take`, with its QP's number. Returns the ring's
/// position, and whether some completions were missed.
#[inline(always)]
pub(crate) fn follow_cq(
    ring: &impl Words,
    last: u32,
    mut take: impl FnMut(u32, Completion),
) -> (u32, bool) {
    let (position, missed) = walk(
        ring,
        last,
        ColorBit::COMPLETION,
        #[inline(always)]
        |_, words| {
            let entry = Cqe::from_bytes_copy(words.as_flattened()).unwrap_or_default();
            if let Some(completion) = Completion::of(&entry) {
                take(entry.qid(), completion);
            }
            true
        },
    );
    (position, missed != 0)
}

/// What has been posted to a send ring since it was first followed.
#[derive(Clone, Copy)]
pub(crate) struct Sends {
    position: u32,
    /// The bytes of the requests. A missed request counts as the mean of the others.
    pub(crate) bytes: u64,
    /// How many of the requests that were read are announcements.
    pub(crate) announcements: u32,
    /// Whether data has been posted since the last signalled request.
    has_unsignalled_data: bool,
    /// How many requests have followed the last signalled one that ends data.
    after_data: u32,
    /// Whether each request has the next message sequence number. A local operation has none.
    is_sequenced: bool,
    /// The code of the first atomic operation. The other atomic and the local operations follow it.
    first_atomic: u8,
}

impl Sends {
    /// Starts at the present position of a ring. `version` is the firmware's major version.
    pub(crate) fn new(ring: &impl Words, version: u8, is_sequenced: bool) -> Self {
        Self {
            position: ColorBit::REQUEST.position_in(ring),
            bytes: 0,
            announcements: 0,
            has_unsignalled_data: false,
            after_data: u32::MAX,
            is_sequenced,
            first_atomic: Op::AtomicCs.code(version),
        }
    }

    /// Returns the sequence number of the last request.
    pub(crate) fn last_msn(&self) -> u32 {
        self.position
    }

    /// Counts the requests that are new.
    #[inline(always)]
    pub(crate) fn follow(&mut self, ring: &impl Words) {
        let depth = ring.depth();
        let color = |slot| ColorBit::REQUEST.of(ring.slot(slot));
        let (mut count, mut bytes) = (0_u64, 0_u64);
        let (position, missed) = walk(
            ring,
            self.position,
            ColorBit::REQUEST,
            #[inline(always)]
            |position, words| {
                let (header, body) = words.as_flattened().split_at(size_of::<BaseHdr>());
                let header = BaseHdr::from_bytes_copy(header).unwrap_or_default();
                // The provider clears a slot, which gives it the colour of every second lap, and writes
                // the slot's number almost last.
                let slot = position & depth.wrapping_sub(1);
                if header.wqe_id.get() as u16 != slot as u16
                    && !is_written(depth, position.wrapping_add(1), color)
                {
                    return false;
                }
                count = count.wrapping_add(1);
                // A send has its length at the same place as an RDMA request.
                let body = wqe::Rdma::from_bytes_copy(body).unwrap_or_default();
                bytes = bytes.wrapping_add(self.take(&header, body.length.get()).into());
                true
            },
        );
        self.position = position;
        if missed != 0 {
            self.forget_data();
            bytes += bytes * u64::from(missed) / count.max(1);
        }
        self.bytes = self.bytes.wrapping_add(bytes);
    }

    /// Counts one request, and returns its bytes.
    #[inline(always)]
    fn take(&mut self, header: &BaseHdr, length: u32) -> u32 {
        let mut bytes = 0;
        // Each version has two atomic operations and then three local ones.
        match header.op.wrapping_sub(self.first_atomic) {
            0..=1 => {}
            2..=4 => self.is_sequenced = false,
            _ => {
                bytes = length;
                if bytes > LONGEST_ANNOUNCEMENT {
                    self.has_unsignalled_data = true;
                } else {
                    self.announcements = self.announcements.wrapping_add(1);
                }
            }
        }
        self.after_data = self.after_data.saturating_add(1);
        // The card need not report the end of a request until that of a signalled one.
        if self.has_unsignalled_data && header.flags.get() & flags::SIG != 0 {
            self.has_unsignalled_data = false;
            self.after_data = 0;
        }
        bytes
    }

    /// Treats all data so far as completed, since its completion may have been missed.
    pub(crate) fn forget_data(&mut self) {
        self.after_data = u32::MAX;
    }

    /// Returns whether data is yet to complete, if the last completion had the number `msn`.
    #[inline(always)]
    pub(crate) fn is_busy(&self, ring: &impl Words, msn: u32) -> bool {
        let outstanding = self.position.wrapping_sub(msn) & ring.depth().wrapping_sub(1);
        self.is_sequenced && outstanding > self.after_data
    }
}
