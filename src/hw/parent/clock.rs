// SPDX-License-Identifier: GPL-2.0

//! The page from which a process learns how the card's timestamps relate to the time of day.

use kernel::sync::Arc;

use super::Parent;
use crate::{
    bindings,
    os::dma::PublicPage, //
};

/// # Invariants
///
/// The parent has a clock page.
struct ClockPage(Arc<Parent>);

// SAFETY: The Ethernet driver keeps the page while its parent lives, takes it from the page
// allocator, and fills it with nothing but the `ib_uverbs_clock_info` that is meant for processes.
unsafe impl PublicPage for ClockPage {
    fn page(&self) -> *mut bindings::page {
        self.0.cfg.clock_page
    }
}

impl Parent {
    /// Returns the page that relates the card's timestamps to the time of day.
    ///
    /// Only a card with a clock has one, and only since Linux 7.3.
    pub(crate) fn clock_page(self: &Arc<Self>) -> Option<impl PublicPage> {
        if self.cfg.clock_page.is_null() {
            return None;
        }
        // INVARIANT: The pointer is not null.
        Some(ClockPage(self.clone()))
    }
}
