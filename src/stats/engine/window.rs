// SPDX-License-Identifier: GPL-2.0

//! How many QPs to ask about at once, on firmware that also serves verbs.

use core::time::Duration;

/// A limit on the commands in flight.
///
/// Firmware that overlaps commands answers a deep queue as fast as a short one, and the window
/// opens. On firmware that runs commands one by one, the latency grows with the queue, and the
/// window closes until a verb would wait little. While verbs send commands, the window is one
/// command and a refresh pauses after each answer. Most verbs then find the firmware idle.
#[derive(Default)]
pub(super) struct Window {
    size: usize,
    /// The shortest latency since the queue was last empty.
    fastest: Duration,
    verb_commands: u64,
    verb_seen: Option<Duration>,
    used: Option<Duration>,
}

impl Window {
    pub(super) const MAX: usize = 32;
    /// Two commands keep a serial firmware busy while the host handles an answer.
    const MIN: usize = 2;
    /// The delay from queueing that is always acceptable.
    const QUEUEING: Duration = Duration::from_millis(2);
    /// How long the window remembers the firmware's latency and the last verb.
    const MEMORY: Duration = Duration::from_millis(20);

    /// The pause after an answer. With the timer's rounding, it is about the time to connect a QP.
    const PAUSE: Duration = Duration::from_millis(4);

    /// A refresh stops pausing after this time, so that a stream of verbs cannot keep the values
    /// old.
    const PATIENCE: Duration = Duration::from_secs(1);

    /// Returns how many more commands may be sent, given a running count of the verbs' commands.
    pub(super) fn room(&mut self, now: Duration, in_flight: usize, verb_commands: u64) -> usize {
        let is_recent = |then: Option<Duration>| then.is_some_and(|then| now < then + Self::MEMORY);
        if in_flight == 0 {
            self.fastest = Duration::MAX;
            if !is_recent(self.used) {
                self.size = Self::MIN;
                self.verb_commands = verb_commands;
            }
        }
        if verb_commands != self.verb_commands {
            self.size = Self::MIN;
            self.verb_commands = verb_commands;
            self.verb_seen = Some(now);
        }
        let limit = if is_recent(self.verb_seen) {
            1
        } else {
            self.size
        };
        limit.saturating_sub(in_flight)
    }

    /// Returns the end of the pause of a refresh that started at `began`, if it is pausing now.
    pub(super) fn paused_until(&self, now: Duration, began: Duration) -> Option<Duration> {
        let end = (self.used? + Self::PAUSE).min(self.verb_seen? + Self::MEMORY);
        if now >= end || now >= began + Self::PATIENCE {
            return None;
        }
        Some(end)
    }

    /// Notes an answer that took `latency`, while `in_flight` commands were in flight.
    pub(super) fn answered(&mut self, now: Duration, latency: Duration, in_flight: usize) {
        self.used = Some(now);
        self.fastest = self.fastest.min(latency);
        if latency.saturating_sub(self.fastest) > Self::QUEUEING.max(self.fastest) {
            self.size = self.size.saturating_sub(1).max(Self::MIN);
        } else if self.size < 2 * in_flight && self.size < Self::MAX {
            // Grow only a window that is in use. An idle one has shown nothing about the firmware.
            self.size += 1;
        }
    }
}
