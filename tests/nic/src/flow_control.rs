// SPDX-License-Identifier: GPL-2.0

//! The pauses that a card asks for and obeys, and their counts.

use std::time::{Duration, Instant};

/// A card that cannot keep up asks for one pause in each such time.
pub(crate) const PERIOD: Duration = Duration::from_millis(20);

/// The pause frames of one direction.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Pauses {
    pub(crate) frames: u64,
    pub(crate) time: Duration,
}

#[derive(Default)]
pub(crate) struct FlowControl {
    pub(crate) sent: Pauses,
    pub(crate) received: Pauses,
    /// The end of the pause that the other end has asked for.
    paused_until: Option<Instant>,
    next_request: Option<Instant>,
}

impl FlowControl {
    pub(crate) fn is_paused(&self) -> bool {
        self.paused_until.is_some()
    }

    /// Obeys a pause frame. Its time replaces what is left of an earlier one.
    pub(crate) fn obey(&mut self, time: Duration, now: Instant) {
        let earlier_end = self.paused_until.replace(now + time).unwrap_or(now);
        self.received.frames += 1;
        self.received.time += (now + time).saturating_duration_since(earlier_end.max(now));
    }

    /// Returns the pause to ask for now, if the card takes no frames for this `share` of the time.
    pub(crate) fn tick(&mut self, share: f64, now: Instant) -> Option<Duration> {
        self.paused_until.take_if(|end| *end <= now);
        self.next_request.take_if(|due| *due <= now);
        if share == 0.0 || self.next_request.is_some() {
            return None;
        }
        let time = PERIOD.mul_f64(share);
        self.next_request = Some(now + PERIOD);
        self.sent.frames += 1;
        self.sent.time += time;
        Some(time)
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.paused_until.into_iter().chain(self.next_request).min()
    }
}
