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
        position_by_color,
        CqeBytes, //
    },
    words::Words,
};
use crate::fw::{
    self,
    cqe::{
        Cqe,
        CqeType,
        RecvCqe,
        RecvOp,
        SendCqe, //
    },
    wqe::{
        self,
        flags,
        BaseHdr,
        Op, //
    },
};

/// NCCL's clear-to-send has up to this many bytes.
const LONGEST_ANNOUNCEMENT: u32 = 512;
/// The most entries of one ring that a sample reads.
const MOST_ENTRIES: u32 = 1024;

/// Copies the field of `N` bytes at `offset` of a slot. It lies within one word.
#[inline(always)]
fn field<const N: usize>(ring: &impl Words, slot: u32, offset: usize) -> [u8; N] {
    let word = ring.word(slot, offset / 8);
    core::array::from_fn(|at| word[offset % 8 + at])
}

/// Calls `take` with the position of each entry from `last` on, until it returns false. Returns the
/// position at which to go on, and how many entries were missed.
///
/// Positions repeat every two laps, so that number can be too low.
#[inline(always)]
fn walk(
    last: u32,
    depth: u32,
    color: impl Fn(u32) -> bool,
    mut take: impl FnMut(u32) -> bool,
) -> (u32, u32) {
    let mask = depth.wrapping_mul(2).wrapping_sub(1);
    let most = depth.min(MOST_ENTRIES);
    let written_from = |position| position_by_color(depth, &color).wrapping_sub(position) & mask;
    let mut missed = 0;
    if !is_written(depth, last.wrapping_sub(1), &color) {
        // The writer has gone a whole lap, so only its latest entries are left.
        missed = written_from(last).saturating_sub(most);
    }
    let mut position = last.wrapping_add(missed);
    for _ in 0..most {
        if !is_written(depth, position, &color) || !take(position) {
            return (position & mask, missed);
        }
        position = position.wrapping_add(1);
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
    /// Reads a slot, and returns its QP's number too.
    #[inline(always)]
    fn read(ring: &impl Words, slot: u32) -> Option<(u32, Self)> {
        let entry = completion(ring, slot);
        let length = entry.outcome().ok()?;
        let completion = match entry.cqe_type()? {
            CqeType::SendMsn => {
                let msn = field(ring, slot, offset_of!(SendCqe, msg_msn));
                Self::Sent(u32::from_be_bytes(msn))
            }
            CqeType::Recv if length > LONGEST_ANNOUNCEMENT => Self::ReceivedData,
            // A plain write has no completion here, so an empty write with an immediate ends it.
            CqeType::Recv if length == 0 => {
                let [op_and_flags] = field(ring, slot, offset_of!(RecvCqe, op_and_flags));
                let body = RecvCqe {
                    op_and_flags,
                    ..Default::default()
                };
                (body.op() == Some(RecvOp::RdmaImm)).then_some(Self::ReceivedData)?
            }
            _ => return None,
        };
        Some((entry.qid(), completion))
    }
}

/// Returns the position of a CQ's ring.
pub(crate) fn cq_position(ring: &impl Words) -> u32 {
    position_by_color(ring.depth(), |slot| completion(ring, slot).color())
}

/// Returns a completion without its body.
#[inline(always)]
fn completion(ring: &impl Words, slot: u32) -> Cqe {
    let mut bytes = CqeBytes::default();
    let start = offset_of!(Cqe, status_length);
    bytes[start..].copy_from_slice(&ring.word(slot, start / 8));
    fw::decode(&bytes)
}

/// Passes each completion from `last` on to `take`, with its QP's number. Returns the ring's
/// position, and whether some completions were missed.
#[inline(always)]
pub(crate) fn follow_cq(
    ring: &impl Words,
    last: u32,
    mut take: impl FnMut(u32, Completion),
) -> (u32, bool) {
    let depth = ring.depth();
    let color = |slot| completion(ring, slot).color();
    let (position, missed) = walk(
        last,
        depth,
        color,
        #[inline(always)]
        |position| {
            if let Some((qp_num, completion)) = Completion::read(ring, position & (depth - 1)) {
                take(qp_num, completion);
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
    /// The bytes of the requests. Each that was missed counts as the mean of the others.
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

#[inline(always)]
fn request_flags(ring: &impl Words, slot: u32) -> u16 {
    u16::from_be_bytes(field(ring, slot, offset_of!(BaseHdr, flags)))
}

#[inline(always)]
fn request_color(ring: &impl Words, slot: u32) -> bool {
    request_flags(ring, slot) & flags::COLOR != 0
}

impl Sends {
    /// Starts at the present position of a ring for firmware of that major `version`.
    pub(crate) fn new(ring: &impl Words, version: u8, is_sequenced: bool) -> Self {
        Self {
            position: position_by_color(ring.depth(), |slot| request_color(ring, slot)),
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

    /// Takes in the requests that are new.
    #[inline(always)]
    pub(crate) fn follow(&mut self, ring: &impl Words) {
        let depth = ring.depth();
        let color = |slot| request_color(ring, slot);
        let (mut count, mut bytes) = (0_u64, 0_u64);
        let (position, missed) = walk(self.position, depth, color, |position| {
            let slot = position & (depth - 1);
            // The provider clears a slot, which gives it the colour of every second lap, and writes
            // the slot's number almost last.
            let id = u16::from_le_bytes(field(ring, slot, offset_of!(BaseHdr, wqe_id)));
            if id != slot as u16 && !is_written(depth, position.wrapping_add(1), color) {
                return false;
            }
            count = count.wrapping_add(1);
            bytes = bytes.wrapping_add(self.take(ring, slot).into());
            true
        });
        self.position = position;
        if missed != 0 {
            self.forget_data();
            bytes += bytes * u64::from(missed) / count.max(1);
        }
        self.bytes = self.bytes.wrapping_add(bytes);
    }

    /// Takes in one request, and returns its bytes.
    #[inline(always)]
    fn take(&mut self, ring: &impl Words, slot: u32) -> u32 {
        /// A send has its length at the same place.
        const LENGTH: usize = size_of::<BaseHdr>() + offset_of!(wqe::Rdma, length);
        let [op] = field(ring, slot, offset_of!(BaseHdr, op));
        let mut bytes = 0;
        // Each version has two atomic operations and then three local ones.
        match op.wrapping_sub(self.first_atomic) {
            0..=1 => {}
            2..=4 => self.is_sequenced = false,
            _ => {
                bytes = u32::from_be_bytes(field(ring, slot, LENGTH));
                if bytes > LONGEST_ANNOUNCEMENT {
                    self.has_unsignalled_data = true;
                } else {
                    self.announcements = self.announcements.wrapping_add(1);
                }
            }
        }
        self.after_data = self.after_data.saturating_add(1);
        // The card need not report the end of a request until that of a signalled one.
        if self.has_unsignalled_data && request_flags(ring, slot) & flags::SIG != 0 {
            self.has_unsignalled_data = false;
            self.after_data = 0;
        }
        bytes
    }

    /// Takes the data so far for completed, as its completion may have been missed.
    pub(crate) fn forget_data(&mut self) {
        self.after_data = u32::MAX;
    }

    /// Returns whether data is yet to complete, if the last completion had the number `msn`.
    #[inline(always)]
    pub(crate) fn is_busy(&self, ring: &impl Words, msn: u32) -> bool {
        let outstanding = self.position.wrapping_sub(msn) & (ring.depth() - 1);
        self.is_sequenced && outstanding > self.after_data
    }
}
