// SPDX-License-Identifier: GPL-2.0

//! How fresh the values of the port or of a set are.

use core::time::Duration;

use super::Failure;

/// The state of the last refresh, and of the running one.
#[derive(Default)]
pub(crate) struct Refresh {
    /// The values include all that was counted up to this time.
    pub(crate) sampled: Duration,
    /// The sequence number and the start time of the running refresh.
    pub(super) running: Option<(u64, Duration)>,
    /// What has gone wrong in the running refresh.
    pub(super) failure: Option<Failure>,
    /// A reader has given up on the running refresh, which has thus been counted as failed.
    pub(super) is_overdue: bool,
    /// The sequence number of the last refresh that ended.
    pub(super) ended: u64,
    /// When the last refresh ended or a reader gave up. The lifespan starts here, so that a reader
    /// gets many values for each wait, however slow the firmware is.
    pub(super) settled: Option<Duration>,
}

impl Refresh {
    /// Returns the state of values that are up to date at `now`.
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
