// SPDX-License-Identifier: GPL-2.0

//! Frames that wait for a wire of some rate.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

pub(crate) struct Waiting {
    pub(crate) frame: Vec<u8>,
    /// The links on which it has come and will leave.
    pub(crate) from: usize,
    pub(crate) to: usize,
    /// When it has reached the place at which it is.
    pub(crate) since: Instant,
}

#[derive(Default)]
pub(crate) struct Queue {
    /// The wire's rate. Without one, a frame takes no time.
    pub(crate) mbps: Option<f64>,
    frames: VecDeque<Waiting>,
    bytes: usize,
    /// The wire takes no frame before this, because it is busy or paused.
    free_at: Option<Instant>,
}

impl Queue {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn push(&mut self, waiting: Waiting) {
        self.bytes += waiting.frame.len();
        self.frames.push_back(waiting);
    }

    pub(crate) fn pause_until(&mut self, end: Instant) {
        self.free_at = Some(end);
    }

    fn time_for(&self, bytes: usize) -> Duration {
        let seconds = self.mbps.map_or(0.0, |mbps| bytes as f64 * 8e-6 / mbps);
        Duration::from_secs_f64(seconds)
    }

    /// Returns when the wire will have carried `bytes` more.
    pub(crate) fn done_with(&self, bytes: usize, since: Instant) -> Instant {
        self.free_at.map_or(since, |free| free.max(since)) + self.time_for(bytes)
    }

    /// Returns when the first frame will have crossed the wire.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let first = self.frames.front()?;
        Some(self.done_with(first.frame.len(), first.since))
    }

    /// Takes the first frame, if it has crossed the wire by `now`.
    pub(crate) fn pop(&mut self, now: Instant) -> Option<Waiting> {
        let since = self.deadline().filter(|&due| due <= now)?;
        self.free_at = Some(since);
        self.take_first().map(|first| Waiting { since, ..first })
    }

    pub(crate) fn take_first(&mut self) -> Option<Waiting> {
        let first = self.frames.pop_front()?;
        self.bytes -= first.frame.len();
        Some(first)
    }
}
