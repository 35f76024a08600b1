// SPDX-License-Identifier: GPL-2.0

//! Memory that its owner is done with, and that a device may still reach.

use core::mem;

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Mutex, //
    },
};

/// Puts off the freeing of memory. Dropping it leaks what it holds.
#[pin_data(PinnedDrop)]
pub(crate) struct Quarantine {
    is_on: Atomic<bool>,
    /// The owners of the memory.
    #[pin]
    held: Mutex<KVVec<KBox<dyn Send>>>,
}

impl Quarantine {
    /// Returns an initializer for a quarantine that is not on.
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            is_on: Atomic::new(false),
            held <- new_mutex!(KVVec::new()),
        })
    }

    /// Makes [`Quarantine::free`] hold on to memory from now on.
    pub(crate) fn begin(&self) {
        self.is_on.store(true, Relaxed);
    }

    /// Frees all that is held. May sleep.
    pub(crate) fn end(&self) {
        self.is_on.store(false, Relaxed);
        // The memory must be freed after the lock is released.
        let _held = mem::take(&mut *self.held.lock());
    }

    /// Returns whether the quarantine has begun and not ended.
    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Drops the owner of some memory, now or when the quarantine ends. May sleep, and leaks the
    /// owner if there is no memory to hold it.
    pub(crate) fn free<T: Send + 'static>(&self, owner: T) {
        if self.is_on() {
            // The caller may be freeing memory on behalf of I/O.
            let _no_io = super::NoIo::begin();
            self.hold(owner);
        }
    }

    #[cold]
    fn hold<T: Send + 'static>(&self, owner: T) {
        let mut held = self.held.lock();
        // `end` may have emptied the list since the caller has looked.
        if !self.is_on() {
            drop(held);
            return drop(owner);
        }
        let (Ok(place), Ok(())) = (KBox::new_uninit(GFP_KERNEL), held.reserve(1, GFP_KERNEL))
        else {
            return mem::forget(owner);
        };
        let owner: KBox<T> = place.write(owner);
        // The room is reserved, so this cannot fail.
        let _ = held.push_within_capacity(owner);
    }
}

#[pinned_drop]
impl PinnedDrop for Quarantine {
    fn drop(self: Pin<&mut Self>) {
        self.held.lock().drain_all().for_each(mem::forget);
    }
}
