// SPDX-License-Identifier: GPL-2.0

//! A way for interrupts to reach an object of the core for just as long as it exists.

use core::ptr;

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
};

use crate::os::{
    new_irq_lock,
    IrqLock, //
};

/// # Invariants
///
/// While `lock` is held, `raw` is null or points to a live object.
#[pin_data]
pub(super) struct Gate<R> {
    #[pin]
    lock: IrqLock<()>,
    raw: Atomic<*mut R>,
}

// SAFETY: The core lets any task or interrupt report an event of its objects.
unsafe impl<R> Send for Gate<R> {}
// SAFETY: The pointer is atomic, and is followed only under the lock.
unsafe impl<R> Sync for Gate<R> {}

impl<R> Gate<R> {
    pub(super) fn closed() -> Result<Arc<Self>> {
        let gate = pin_init!(Self {
            lock <- new_irq_lock!(()),
            raw: Atomic::new(ptr::null_mut()),
        });
        Arc::pin_init(gate, GFP_KERNEL)
    }

    /// # Safety
    ///
    /// `raw` stays alive until [`Gate::close`] has returned.
    pub(super) unsafe fn open(&self, raw: *mut R) {
        let _guard = self.lock.lock();
        self.raw.store(raw, Relaxed);
    }

    /// Waits for whoever is passing through.
    pub(super) fn close(&self) {
        let _guard = self.lock.lock();
        self.raw.store(ptr::null_mut(), Relaxed);
    }

    /// Lends the live object to `visit`, to one caller at a time and with interrupts off.
    pub(super) fn pass(&self, visit: impl FnOnce(*mut R)) {
        let _guard = self.lock.lock();
        let raw = self.address();
        if !raw.is_null() {
            visit(raw);
        }
    }

    /// Where the object is, or null. It may go away at any moment.
    #[inline]
    pub(super) fn address(&self) -> *mut R {
        self.raw.load(Relaxed)
    }
}
