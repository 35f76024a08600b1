// SPDX-License-Identifier: GPL-2.0

//! A counter that follows another only while it is switched on.

use core::time::Duration;

/// The part of a total that was counted while the counter was on.
#[derive(Clone, Copy, Default)]
pub(crate) struct Optional {
    on_since: Option<Duration>,
    last: Option<u64>,
    count: u64,
}

impl Optional {
    /// Switches the counter at `moment`. The first total that is sampled from then on is the
    /// baseline.
    pub(crate) fn switch(&mut self, on: bool, moment: Duration) {
        if self.on_since.is_some() != on {
            self.on_since = if on { Some(moment) } else { None };
            self.last = None;
        }
    }

    /// Takes the `total` as of the time `sampled`, and returns the count.
    pub(crate) fn follow(&mut self, total: u64, sampled: Duration) -> u64 {
        if self.on_since.is_some_and(|since| sampled >= since) {
            let last = self.last.replace(total).unwrap_or(total);
            self.count = self.count.saturating_add(total.saturating_sub(last));
        }
        self.count
    }
}
