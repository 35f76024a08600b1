// SPDX-License-Identifier: GPL-2.0

//! A pointer to an object of the core that interrupts can follow for as long as the object exists.
//!
//! The create callback sets the pointer, and the destroy callback revokes it. `kernel::revocable`
//! would make each destroy wait for an RCU grace period, and would not serialise a CQ's handlers.

use core::{
    ptr,
    sync::atomic::{
        AtomicPtr,
        Ordering::Relaxed, //
    },
};

use kernel::{
    prelude::*,
    sync::Arc, //
};

use crate::os::{
    new_irq_lock,
    IrqLock, //
};

/// # Invariants
///
/// While `lock` is held, `raw` is null or points to a live object.
#[pin_data]
pub(super) struct RevocablePtr<R> {
    #[pin]
    lock: IrqLock<()>,
    raw: AtomicPtr<R>,
}

impl<R> RevocablePtr<R> {
    pub(super) fn new() -> Result<Arc<Self>> {
        let pointer = pin_init!(Self {
            lock <- new_irq_lock!(()),
            raw: AtomicPtr::new(ptr::null_mut()),
        });
        Arc::pin_init(pointer, GFP_KERNEL)
    }

    /// # Safety
    ///
    /// `raw` stays alive until [`RevocablePtr::revoke`] has returned.
    pub(super) unsafe fn set(&self, raw: *mut R) {
        let _guard = self.lock.lock();
        self.raw.store(raw, Relaxed);
    }

    /// Clears the pointer, after any running [`RevocablePtr::with`] has returned.
    pub(super) fn revoke(&self) {
        let _guard = self.lock.lock();
        self.raw.store(ptr::null_mut(), Relaxed);
    }

    /// Calls `visit` with the object if it is alive. Calls never overlap, and run with interrupts
    /// off.
    pub(super) fn with(&self, visit: impl FnOnce(*mut R)) {
        let _guard = self.lock.lock();
        let raw = self.as_ptr();
        if !raw.is_null() {
            visit(raw);
        }
    }

    /// Returns the object's address, or null. The object may be freed at any time.
    #[inline]
    pub(super) fn as_ptr(&self) -> *mut R {
        self.raw.load(Relaxed)
    }
}
