// SPDX-License-Identifier: GPL-2.0

//! How fresh the values of the port or of a set are.

use core::time::Duration;

use super::Failure;

/// The state of the last refresh, and of the one that is under way.
#[derive(Default)]
pub(crate) struct Refresh {
    /// The values include all that was counted up to this moment.
    pub(crate) sampled: Duration,
    /// The sequence number and the start of the refresh that is under way.
    pub(super) running: Option<(u64, Duration)>,
    /// What has gone wrong in it so far.
    pub(super) failure: Option<Failure>,
    /// A reader has given up on it, which was counted as its failure.
    pub(super) is_overdue: bool,
    /// The sequence number of the last one that ended.
    pub(super) ended: u64,
    /// When the last one ended or a reader gave up. Reuse runs from here, so that however slow the
    /// firmware is, a reader gets many values for each wait.
    pub(super) settled: Option<Duration>,
}

impl Refresh {
    /// Returns the state of values that are whole as of `now`.
    pub(crate) fn new(now: Duration) -> Self {
        Self {
            sampled: now,
            ..Self::default()
        }
    }

    pub(super) fn has_begun_after(&self, sequence: u64) -> bool {
        self.running.is_some_and(|(began, _)| began > sequence)
    }
}
