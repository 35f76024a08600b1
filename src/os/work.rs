// SPDX-License-Identifier: GPL-2.0

//! Deferred work that ends when its owner is dropped.

use core::ops::Deref;

use kernel::{
    prelude::*,
    time::Delta,
    types::Opaque, //
};

use crate::bindings;

/// What a [`Work`] does.
pub(crate) trait Job: Send + Sync + 'static {
    /// Runs in a context that may sleep, never twice at once. Returns when to run again, if ever.
    fn run(&self) -> Option<Delta>;
}

/// A [`Job`] and the work item that runs it. Dropping it waits for a running job, so it may sleep.
#[repr(C)]
#[pin_data(PinnedDrop)]
pub(crate) struct Work<T: Job> {
    #[pin]
    work: Opaque<bindings::delayed_work>,
    #[pin]
    job: T,
}

// SAFETY: A work item belongs to no task, and a `Job` is `Send`.
unsafe impl<T: Job> Send for Work<T> {}
// SAFETY: The workqueue serialises calls on one item, and a `Job` is `Sync`.
unsafe impl<T: Job> Sync for Work<T> {}

impl<T: Job> Work<T> {
    pub(crate) fn new<E>(job: impl PinInit<T, E>) -> impl PinInit<Self, Error>
    where
        Error: From<E>,
    {
        try_pin_init!(Self {
            // SAFETY: `ffi_init` lends a writable, pinned `slot`.
            work <- Opaque::ffi_init(|slot| unsafe {
                bindings::rdma_rs_init_delayed_work(slot, Some(Self::run_callback))
            }),
            job <- job,
        })
    }

    /// Has the job run after `delay`, unless it is already waiting to. May be called in any context.
    pub(crate) fn schedule(&self, delay: Delta) {
        // SAFETY: `new` initialised the item, and `drop` takes it off the queue before it is freed.
        unsafe { bindings::rdma_rs_queue_delayed_work(self.work.get(), super::jiffies(delay)) };
    }

    /// # Safety
    ///
    /// `work` is the item of a `Work<T>` that stays alive during the call.
    unsafe extern "C" fn run_callback(work: *mut bindings::work_struct) {
        const_assert!(core::mem::offset_of!(bindings::delayed_work, work) == 0);
        // SAFETY: The item is the first field of the first field of `Self`, and `drop` waits for
        // this call.
        let this = unsafe { &*work.cast::<Self>() };
        if let Some(delay) = this.job.run() {
            this.schedule(delay);
        }
    }
}

impl<T: Job> Deref for Work<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.job
    }
}

#[pinned_drop]
impl<T: Job> PinnedDrop for Work<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: `new` initialised the item. Once disabled it cannot queue itself again.
        unsafe { bindings::disable_delayed_work_sync(self.work.get()) };
    }
}
