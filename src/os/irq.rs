// SPDX-License-Identifier: GPL-2.0

//! An interrupt that another driver has allocated. `kernel::irq` takes only a device's own.

use core::ops::Deref;

use kernel::{
    error::to_result,
    prelude::*,
    str::CString, //
};

use crate::bindings;

/// Serves an interrupt.
pub(crate) trait Handler: Send + Sync + 'static {
    /// Runs in interrupt context. Returns whether work is left for [`Handler::finish`].
    fn handle(&self) -> bool;

    /// Runs in the interrupt's thread, perhaps at the same time as [`Handler::handle`].
    fn finish(&self);
}

/// A requested interrupt. Dropping it waits for its handler, so it may sleep.
///
/// # Invariants
///
/// `number` is requested with the address of `*handler` as its cookie.
pub(crate) struct Registration<T: Handler> {
    number: u32,
    handler: Pin<KBox<T>>,
    _name: CString,
}

impl<T: Handler> Registration<T> {
    /// Calls `request_threaded_irq`, and fails as that does. May sleep.
    ///
    /// # Safety
    ///
    /// `number` is an interrupt that stays allocated to the caller for as long as `handler` lives.
    pub(crate) unsafe fn new(number: u32, name: CString, handler: Pin<KBox<T>>) -> Result<Self> {
        // SAFETY: The cookie and the name are heap memory that `Self` keeps until `free_irq`, and
        // both callbacks expect a `T`.
        to_result(unsafe {
            bindings::rdma_rs_request_threaded_irq(
                number,
                Some(Self::handle_callback),
                Some(Self::finish_callback),
                name.as_char_ptr(),
                Self::cookie(&handler),
            )
        })?;
        // INVARIANT: The request has succeeded.
        Ok(Self {
            number,
            handler,
            _name: name,
        })
    }

    fn cookie(handler: &T) -> *mut c_void {
        core::ptr::from_ref(handler).cast_mut().cast()
    }

    /// Schedules [`Handler::finish`] without an interrupt.
    pub(crate) fn wake_thread(&self) {
        // SAFETY: By the type invariant the interrupt is requested with this cookie.
        unsafe { bindings::irq_wake_thread(self.number, Self::cookie(self)) }
    }

    /// # Safety
    ///
    /// `cookie` points to a live `T`.
    unsafe extern "C" fn handle_callback(_: c_int, cookie: *mut c_void) -> bindings::irqreturn {
        // SAFETY: `drop` calls `free_irq`, which waits for this call, before it drops the handler.
        if unsafe { &*cookie.cast::<T>() }.handle() {
            bindings::irqreturn(bindings::RDMA_RS_IRQ_WAKE_THREAD)
        } else {
            bindings::irqreturn(bindings::RDMA_RS_IRQ_HANDLED)
        }
    }

    /// # Safety
    ///
    /// `cookie` points to a live `T`.
    unsafe extern "C" fn finish_callback(_: c_int, cookie: *mut c_void) -> bindings::irqreturn {
        // SAFETY: `drop` calls `free_irq`, which stops this thread, before it drops the handler.
        unsafe { &*cookie.cast::<T>() }.finish();
        bindings::irqreturn(bindings::RDMA_RS_IRQ_HANDLED)
    }
}

impl<T: Handler> Deref for Registration<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.handler
    }
}

impl<T: Handler> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the interrupt is requested with this cookie.
        unsafe { bindings::free_irq(self.number, Self::cookie(self)) };
    }
}
