// SPDX-License-Identifier: GPL-2.0

//! When to ask a source, how long to wait for it, and how much to ask at once.
//!
//! A moment is given as the time since any fixed earlier one.

use core::time::Duration;

/// Returns whether `moment` lies less than `span` before `now`.
fn within(moment: Option<Duration>, span: Duration, now: Duration) -> bool {
    moment.is_some_and(|moment| now.saturating_sub(moment) < span)
}

/// How old some values are, and whether to refresh them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Freshness {
    tried: Option<Duration>,
    sampled: Duration,
}

impl Freshness {
    /// How long the outcome of a refresh stands.
    ///
    /// The core's sysfs cache can add one jiffy, which is 10 ms at most.
    pub(crate) const REUSE: Duration = Duration::from_millis(40);

    /// Starts with values that need a refresh.
    pub(crate) fn new(now: Duration) -> Self {
        Self {
            tried: None,
            sampled: now,
        }
    }

    /// Returns whether a reader should refresh the values.
    pub(crate) fn is_due(&self, now: Duration) -> bool {
        !within(self.tried, Self::REUSE, now)
    }

    /// Notes the end of a refresh, good or failed.
    ///
    /// Reuse runs from the end, so that however slow the source is, a reader gets many values for
    /// each wait.
    pub(crate) fn tried(&mut self, now: Duration) {
        self.tried = Some(now);
    }

    /// Notes that the values now include all that was counted up to `asked`.
    pub(crate) fn sampled(&mut self, asked: Duration) {
        self.sampled = asked;
    }

    /// Returns the age of the values.
    pub(crate) fn age(&self, now: Duration) -> Duration {
        now.saturating_sub(self.sampled)
    }
}

/// How long to wait for a source that may have stopped answering.
///
/// One reader pays the full wait. Those after it ask seldom and wait briefly, until the source
/// answers promptly or has had time to recover.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Patience {
    /// When the full wait last ran out, unless a prompt answer has come since.
    stalled: Option<Duration>,
    /// When any wait last ran out.
    gave_up: Option<Duration>,
}

impl Patience {
    /// The wait for a source that is thought healthy. Timers round up, and 250 ms is the promise.
    pub(crate) const FULL: Duration = Duration::from_millis(200);
    /// The wait for a source that is not.
    pub(crate) const BRIEF: Duration = Duration::from_millis(20);
    /// How often to ask a source that still owes an answer.
    const RETRY: Duration = Duration::from_secs(1);
    /// How long after a stall a source that owes nothing gets the full wait again.
    const PROBATION: Duration = Duration::from_secs(5);

    /// Returns how long to wait for each answer, or `None` if the source should not be asked.
    ///
    /// `owing` says whether an answer that was given up on has still not come.
    pub(crate) fn allowance(&self, now: Duration, owing: bool) -> Option<Duration> {
        if owing && within(self.gave_up, Self::RETRY, now) {
            None
        } else if self.stalled.is_some() && (owing || within(self.stalled, Self::PROBATION, now)) {
            Some(Self::BRIEF)
        } else {
            Some(Self::FULL)
        }
    }

    /// Notes an answer that came within the allowance.
    pub(crate) fn answered(&mut self) {
        *self = Self::default();
    }

    /// Notes that a wait of `allowance` ran out.
    pub(crate) fn gave_up(&mut self, now: Duration, allowance: Duration) {
        self.gave_up = Some(now);
        if allowance >= Self::FULL {
            self.stalled = Some(now);
        }
    }
}

/// How many commands to keep in flight, on a source that also has more urgent work.
///
/// A source that overlaps commands answers a deep queue as fast as a short one, and the window
/// opens. One that takes them in turn makes the queue show as delay, and the window closes until
/// urgent work would wait little. While there is urgent work, the window is one command.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    size: usize,
    /// The shortest latency in this batch, whose first command met an empty queue.
    fastest: Duration,
    urgent_count: u64,
    urgent_seen: Option<Duration>,
    used: Option<Duration>,
}

impl Window {
    /// The most commands in flight.
    pub(crate) const MAX: usize = 32;
    /// Two keep a serial source busy while the host handles an answer.
    const MIN: usize = 2;
    /// The delay from queueing that is always acceptable.
    const QUEUEING: Duration = Duration::from_millis(2);
    /// How long what was seen of the source, and of urgent work, is taken to hold.
    const MEMORY: Duration = Duration::from_millis(20);

    /// Starts with a small window.
    pub(crate) fn new() -> Self {
        Self {
            size: Self::MIN,
            fastest: Duration::MAX,
            urgent_count: 0,
            urgent_seen: None,
            used: None,
        }
    }

    /// Starts a batch, which carries on where the last left off only if that was just now.
    pub(crate) fn begin(&mut self, now: Duration, urgent_count: u64) {
        self.fastest = Duration::MAX;
        if !within(self.used, Self::MEMORY, now) {
            self.size = Self::MIN;
            self.urgent_count = urgent_count;
        }
    }

    /// Returns how many commands may be in flight, given a running count of urgent commands.
    pub(crate) fn limit(&mut self, now: Duration, urgent_count: u64) -> usize {
        self.used = Some(now);
        if urgent_count != self.urgent_count {
            self.urgent_count = urgent_count;
            self.urgent_seen = Some(now);
            self.size = Self::MIN;
        }
        if within(self.urgent_seen, Self::MEMORY, now) {
            1
        } else {
            self.size
        }
    }

    /// Notes how long a command took, and how many were in flight when it was answered.
    pub(crate) fn answered(&mut self, latency: Duration, in_flight: usize) {
        self.fastest = self.fastest.min(latency);
        if latency.saturating_sub(self.fastest) > Self::QUEUEING.max(self.fastest) {
            self.size = self.size.saturating_sub(1).max(Self::MIN);
        } else if in_flight >= self.size {
            // Only a window that is full has been shown to be harmless.
            self.size = self.size.saturating_add(1).min(Self::MAX);
        }
    }
}
