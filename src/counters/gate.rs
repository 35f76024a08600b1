// SPDX-License-Identifier: GPL-2.0

//! A counter that follows another only while it is switched on.

/// The part of a total that was counted while the gate was open.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gate {
    open: bool,
    last: Option<u64>,
    count: u64,
}

impl Gate {
    /// Opens or closes the gate. Counting starts from the next [`Self::follow`].
    pub(crate) fn switch(&mut self, open: bool) {
        if self.open != open {
            self.open = open;
            self.last = None;
        }
    }

    /// Takes in a total that has just been refreshed.
    pub(crate) fn follow(&mut self, total: u64) {
        if !self.open {
            return;
        }
        if let Some(last) = self.last.replace(total) {
            self.count = self.count.saturating_add(total.saturating_sub(last));
        }
    }

    /// Returns the count.
    pub(crate) fn count(&self) -> u64 {
        self.count
    }
}
