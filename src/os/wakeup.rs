// SPDX-License-Identifier: GPL-2.0

//! A wait with a time limit that signals do not interrupt.

use kernel::{
    prelude::*,
    time::Delta,
    types::Opaque, //
};

use crate::bindings;

/// Each [`Wakeup::wake`] ends one [`Wakeup::wait`], now or later.
#[pin_data]
pub(crate) struct Wakeup {
    #[pin]
    completion: Opaque<bindings::completion>,
}

// SAFETY: A completion belongs to no task.
unsafe impl Send for Wakeup {}
// SAFETY: The completion's own spinlock serialises every call made here.
unsafe impl Sync for Wakeup {}

impl Wakeup {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `ffi_init` lends a writable, pinned `slot`.
            completion <- Opaque::ffi_init(|slot| unsafe { bindings::init_completion(slot) }),
        })
    }

    /// May be called in any context.
    pub(crate) fn wake(&self) {
        // SAFETY: `new` initialised the completion.
        unsafe { bindings::complete(self.completion.get()) }
    }

    /// Sleeps, and returns whether it was woken before `limit` had passed.
    pub(crate) fn wait(&self, limit: Delta) -> bool {
        let limit = super::jiffies(limit);
        // SAFETY: `new` initialised the completion.
        unsafe { bindings::wait_for_completion_timeout(self.completion.get(), limit) != 0 }
    }
}
