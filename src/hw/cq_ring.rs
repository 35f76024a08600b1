// SPDX-License-Identifier: GPL-2.0

//! Searches the completions that the card has written to a CQ. The host tests build this file too.
//!
//! A completion stays in its ring until it is overwritten, whether or not it has been polled. A
//! process can write its own rings, so the driver believes them only about that process's QPs.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::RingView;
use crate::fw::{
    self,
    cqe::{
        Cqe,
        CqeType, //
    },
};

/// How many of a ring's latest completions are looked at.
const LOOK_BACK: u32 = 128;
/// How many of them are copied at once.
const BATCH: u32 = 8;

/// The bytes of one completion.
pub(crate) type CqeBytes = [u8; size_of::<Cqe>()];

fn decode(entry: &CqeBytes) -> Cqe {
    fw::decode(entry)
}

/// Returns how many entries have been written to a ring that began with zeros, modulo two laps.
/// `depth` is a power of two, and `color` reads the bit that a slot has set in the odd laps.
pub(super) fn position_by_color(depth: u32, color: impl Fn(u32) -> bool) -> u32 {
    // The slots before the writer's next slot have the colour of this lap.
    let is_odd_lap = color(0);
    let mut low = 1;
    let mut high = depth;
    while low < high {
        let middle = low + (high - low) / 2;
        if color(middle) == is_odd_lap {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    let laps_before = u32::from(!is_odd_lap);
    (laps_before * depth + low) & (2 * depth - 1)
}

/// Returns whether the slot of `position` has the colour of that position's lap.
#[inline(always)]
pub(super) fn is_written(depth: u32, position: u32, color: impl Fn(u32) -> bool) -> bool {
    color(position & depth.wrapping_sub(1)) == (position & depth == 0)
}

/// Does what [`position_by_color`] does, with only two reads if the position is still `last`.
pub(super) fn position_since(depth: u32, last: u32, color: impl Fn(u32) -> bool) -> u32 {
    if is_written(depth, last.wrapping_sub(1), &color) && !is_written(depth, last, &color) {
        return last;
    }
    position_by_color(depth, color)
}

/// A completion with an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BadCompletion {
    /// Whether the completion is for a receive.
    pub(crate) is_recv: bool,
    /// The status, which is a [`fw::cqe::CqeStatus`] if it is well formed.
    pub(crate) status: u32,
}

/// The ring of a QP's send CQ, and the ring of its receive CQ if that is a different one.
pub(crate) type CqRings = [Option<Arc<dyn CqRing>>; 2];

/// One ring of a CQ.
pub(crate) trait CqRing: Send + Sync {
    /// Returns how many slots there are, which is a power of two.
    fn depth(&self) -> u32;

    /// Copies entries from slot `first` on. The range must not wrap.
    fn read(&self, first: u32, entries: &mut [CqeBytes]);

    /// Returns a view of a process's ring. It may sleep, and fails for the kernel's.
    fn view(&self) -> Result<RingView> {
        Err(EINVAL)
    }

    /// Returns how many completions the card has written, modulo two laps.
    fn position(&self) -> u32 {
        position_by_color(self.depth(), |slot| {
            let mut entry = [CqeBytes::default()];
            self.read(slot, &mut entry);
            decode(&entry[0]).color()
        })
    }

    /// Returns the first bad completion of a QP among the latest that were written after `since`.
    fn first_error(&self, qp_num: u32, since: u32) -> Option<BadCompletion> {
        let depth = self.depth();
        let position = self.position();
        // Positions repeat every two laps, so this can be too few but never too many.
        let written = position.wrapping_sub(since) & (2 * depth - 1);
        let mut left = written.min(depth).min(LOOK_BACK);
        let mut batch = [CqeBytes::default(); BATCH as usize];
        while left != 0 {
            let slot = position.wrapping_sub(left) & (depth - 1);
            let count = left.min(BATCH).min(depth - slot);
            let entries = &mut batch[..count as usize];
            self.read(slot, entries);
            for entry in entries.iter().map(decode) {
                match entry.outcome() {
                    Err(status) if entry.qid() == qp_num => {
                        let is_recv = entry.cqe_type() == Some(CqeType::Recv);
                        return Some(BadCompletion { is_recv, status });
                    }
                    _ => {}
                }
            }
            left -= count;
        }
        None
    }
}
