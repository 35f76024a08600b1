// SPDX-License-Identifier: GPL-2.0

//! A counting semaphore. Its waiters sleep, and are served in order of arrival.

use kernel::{
    error::to_result,
    prelude::*,
    types::Opaque, //
};

use crate::bindings;

/// A `struct semaphore`.
#[pin_data]
pub(crate) struct Semaphore {
    #[pin]
    raw: Opaque<bindings::semaphore>,
}

// SAFETY: A semaphore belongs to no task.
unsafe impl Send for Semaphore {}
// SAFETY: The semaphore's own spinlock serialises every call made here.
unsafe impl Sync for Semaphore {}

impl Semaphore {
    /// Returns an initializer with `count` permits.
    pub(crate) fn new(count: u8) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `ffi_init` lends a writable, pinned `slot`.
            raw <- Opaque::ffi_init(|slot| unsafe { bindings::rdma_rs_sema_init(slot, count.into()) }),
        })
    }

    /// Sleeps until a permit is free. With `killable`, a fatal signal ends the wait with `EINTR`.
    pub(crate) fn down(&self, killable: bool) -> Result<Permit<'_>> {
        if killable {
            // SAFETY: `new` initialised the semaphore.
            to_result(unsafe { bindings::down_killable(self.raw.get()) })?;
        } else {
            // SAFETY: `new` initialised the semaphore.
            unsafe { bindings::down(self.raw.get()) };
        }
        Ok(Permit(self))
    }

    /// Takes a permit if one is free. None is free while any thread waits. Does not sleep.
    pub(crate) fn down_trylock(&self) -> Option<Permit<'_>> {
        // SAFETY: `new` initialised the semaphore.
        let is_taken = unsafe { bindings::down_trylock(self.raw.get()) } == 0;
        if !is_taken {
            return None;
        }
        Some(Permit(self))
    }
}

/// One count of a [`Semaphore`]. Dropping it passes the count to the longest waiter.
pub(crate) struct Permit<'a>(&'a Semaphore);

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        // SAFETY: `Semaphore::new` initialised the semaphore.
        unsafe { bindings::up(self.0.raw.get()) }
    }
}
