// SPDX-License-Identifier: GPL-2.0

//! Numbers that are handed out once, and come back when dropped.

use core::ops::Range;

use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
    types::Opaque, //
};

use crate::bindings;

/// A `struct ida` over a range of ids.
///
/// Unlike `kernel::id_pool`, it works in any context and needs no lock of the caller's.
#[pin_data(PinnedDrop)]
pub(crate) struct IdPool {
    #[pin]
    ida: Opaque<bindings::ida>,
    range: Range<u32>,
    /// Lower ids are taken only when there is no other.
    preferred: Atomic<u32>,
    /// One more than the highest id that was taken since `preferred` was set.
    unused: Atomic<u32>,
}

// SAFETY: An IDA belongs to no task.
unsafe impl Send for IdPool {}
// SAFETY: An IDA takes its own lock, with interrupts off.
unsafe impl Sync for IdPool {}

impl IdPool {
    /// Creates a pool in which all of `range` is free. May sleep, and fails only for lack of
    /// memory.
    pub(crate) fn new(range: Range<u32>) -> Result<Arc<Self>> {
        let pool = pin_init!(Self {
            // SAFETY: `ffi_init` lends a writable, pinned `slot`.
            ida <- Opaque::ffi_init(|slot| unsafe { bindings::rdma_rs_ida_init(slot) }),
            preferred: Atomic::new(range.start),
            unused: Atomic::new(range.start),
            range,
        });
        Arc::pin_init(pool, GFP_KERNEL)
    }

    /// Makes [`IdPool::take`] prefer the ids above all that have been used, while there are any.
    pub(crate) fn skip_used(&self) {
        if self.unused.load(Relaxed) == self.range.end {
            self.unused.store(self.range.start, Relaxed);
        }
        self.preferred.store(self.unused.load(Relaxed), Relaxed);
    }

    /// Takes the lowest free id, or fails with `ENOSPC`.
    pub(crate) fn take(self: &Arc<Self>, may_sleep: bool) -> Result<Id> {
        let id = match self.take_from(self.preferred.load(Relaxed), may_sleep) {
            Err(ENOSPC) => self.take_from(self.range.start, may_sleep),
            result => result,
        }?;
        // A race here only makes an id be reused a little early.
        if id.value >= self.unused.load(Relaxed) {
            self.unused.store(id.value + 1, Relaxed);
        }
        Ok(id)
    }

    fn take_from(self: &Arc<Self>, first: u32, may_sleep: bool) -> Result<Id> {
        let flags = if may_sleep {
            bindings::GFP_KERNEL
        } else {
            bindings::GFP_ATOMIC
        };
        let last = self.range.clone().next_back().ok_or(ENOSPC)?;
        // SAFETY: `new` initialised the IDA.
        let id = unsafe { bindings::ida_alloc_range(self.ida.get(), first, last, flags) };
        to_result(id)?;
        // INVARIANT: The IDA has just handed out `id`.
        Ok(Id {
            value: id.unsigned_abs(),
            pool: self.clone(),
            is_leaked: false,
        })
    }
}

#[pinned_drop]
impl PinnedDrop for IdPool {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: `new` initialised the IDA, in which only leaked ids are left.
        unsafe { bindings::ida_destroy(self.ida.get()) }
    }
}

/// An id in use.
///
/// # Invariants
///
/// `value` is allocated in `pool`.
pub(crate) struct Id {
    value: u32,
    pool: Arc<IdPool>,
    is_leaked: bool,
}

impl Id {
    /// Returns the id.
    pub(crate) fn get(&self) -> u32 {
        self.value
    }

    /// Keeps the id from ever being handed out again.
    pub(crate) fn leak(mut self) {
        self.is_leaked = true;
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        if !self.is_leaked {
            // SAFETY: By the type invariant the id is allocated, and this is its only owner.
            unsafe { bindings::ida_free(self.pool.ida.get(), self.value) }
        }
    }
}
