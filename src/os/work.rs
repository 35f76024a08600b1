// SPDX-License-Identifier: GPL-2.0

//! Deferred work that ends when its owner is dropped.

use core::{
    ops::Deref,
    ptr::NonNull, //
};

use kernel::{
    prelude::*,
    sync::Arc,
    time::Delta,
    types::Opaque, //
};

use crate::bindings;

/// A workqueue with a thread of its own, so that its work gets on when memory has run out.
///
/// # Invariants
///
/// This owns the workqueue.
pub(crate) struct Workqueue(NonNull<bindings::workqueue_struct>);

// SAFETY: A workqueue belongs to no task.
unsafe impl Send for Workqueue {}
// SAFETY: A workqueue takes its own locks.
unsafe impl Sync for Workqueue {}

impl Workqueue {
    /// Creates a `WQ_MEM_RECLAIM` workqueue. May sleep, and fails only for lack of memory.
    pub(crate) fn for_reclaim(name: &CStr) -> Result<Arc<Self>> {
        // SAFETY: The call copies the name.
        let raw = unsafe { bindings::rdma_rs_alloc_reclaim_workqueue(name.as_char_ptr()) };
        // INVARIANT: The workqueue is new.
        Ok(Arc::new(
            Self(NonNull::new(raw).ok_or(ENOMEM)?),
            GFP_KERNEL,
        )?)
    }
}

impl Drop for Workqueue {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the workqueue is ours, and each `Work` would have kept it.
        unsafe { bindings::destroy_workqueue(self.0.as_ptr()) }
    }
}

/// What a [`Work`] does.
pub(crate) trait WorkHandler: Sized + Send + Sync + 'static {
    /// Runs in a context that may sleep, never twice at once. Returns when to run again, if ever.
    fn run(self: &Work<Self>) -> Option<Delta>;
}

/// A `struct delayed_work` with its handler. Dropping it waits for the handler, so it may sleep.
///
/// A work item of `kernel::workqueue` cannot be cancelled, so it could outlive the module.
#[repr(C)]
#[pin_data(PinnedDrop)]
pub(crate) struct Work<T: WorkHandler> {
    #[pin]
    work: Opaque<bindings::delayed_work>,
    #[pin]
    handler: T,
    /// The workqueue, or `None` for the system's.
    queue: Option<Arc<Workqueue>>,
}

// SAFETY: A work item belongs to no task, and a `WorkHandler` is `Send`.
unsafe impl<T: WorkHandler> Send for Work<T> {}
// SAFETY: The workqueue serialises calls on one item, and a `WorkHandler` is `Sync`.
unsafe impl<T: WorkHandler> Sync for Work<T> {}

impl<T: WorkHandler> Work<T> {
    /// Returns an initializer for idle work. Without a `queue`, it runs on the system's.
    pub(crate) fn new<E>(
        queue: Option<Arc<Workqueue>>,
        handler: impl PinInit<T, E>,
    ) -> impl PinInit<Self, Error>
    where
        Error: From<E>,
    {
        try_pin_init!(Self {
            // SAFETY: `ffi_init` lends a writable, pinned `slot`.
            work <- Opaque::ffi_init(|slot| unsafe {
                bindings::rdma_rs_init_delayed_work(slot, Some(Self::run_callback))
            }),
            handler <- handler,
            queue,
        })
    }

    /// Runs the handler after `delay`, unless it is already scheduled. May be called in any
    /// context.
    pub(crate) fn schedule(&self, delay: Delta) {
        let delay = super::jiffies(delay);
        // SAFETY: `new` initialised the item, and `drop` takes it off the queue before it is freed.
        unsafe { bindings::rdma_rs_queue_delayed_work(self.queue(), self.work.get(), delay) };
    }

    /// Runs the handler at once, even if it is scheduled for later. May be called in any context.
    pub(crate) fn run_now(&self) {
        // SAFETY: `new` initialised the item, and `drop` takes it off the queue before it is freed.
        unsafe { bindings::rdma_rs_mod_delayed_work(self.queue(), self.work.get(), 0) };
    }

    /// Returns the workqueue, which outlives the item.
    fn queue(&self) -> *mut bindings::workqueue_struct {
        match &self.queue {
            Some(own) => own.0.as_ptr(),
            // SAFETY: The call reads a variable that is fixed at boot.
            None => unsafe { bindings::rdma_rs_system_workqueue() },
        }
    }

    /// # Safety
    ///
    /// `work` is the item of a `Work<T>` that stays alive during the call.
    unsafe extern "C" fn run_callback(work: *mut bindings::work_struct) {
        const { assert!(core::mem::offset_of!(bindings::delayed_work, work) == 0) };
        // SAFETY: The item is the first field of the first field of `Self`, and `drop` waits for
        // this call.
        let this = unsafe { &*work.cast::<Self>() };
        if let Some(delay) = this.run() {
            this.schedule(delay);
        }
    }
}

impl<T: WorkHandler> Deref for Work<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.handler
    }
}

#[pinned_drop]
impl<T: WorkHandler> PinnedDrop for Work<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: `new` initialised the item. Once disabled it cannot queue itself again.
        unsafe { bindings::disable_delayed_work_sync(self.work.get()) };
    }
}
