// SPDX-License-Identifier: GPL-2.0

//! The driver's registration on the auxiliary bus, under the C driver's name.
//!
//! AMD's tools look for a driver called `ionic_rdma.rdma`. The `kernel` crate can only name a driver
//! after its module, so `bindings/module.c` declares this one.

use kernel::{
    auxiliary,
    device::Bound,
    error::{
        from_result,
        to_result, //
    },
    prelude::*, //
};

use crate::bindings;

/// A driver that keeps all its data for a device in managed resources.
pub(crate) trait Driver {
    /// Takes the device into use. May sleep.
    fn probe(device: &auxiliary::Device<Bound>) -> Result;
}

/// The registered driver. Dropping it unbinds every card, and may sleep.
///
/// # Invariants
///
/// The driver of `bindings/module.c` is registered, and this is the only value of its type.
pub(crate) struct Registration(());

impl Registration {
    /// Registers the driver, and probes the cards that are there. Fails with `EBUSY` beside the C
    /// driver.
    ///
    /// # Safety
    ///
    /// The module calls this only once.
    pub(crate) unsafe fn new<T: Driver>() -> Result<Self> {
        // SAFETY: The caller vouches that the driver is not registered yet.
        let result = to_result(unsafe { bindings::ionic_rs_register(Some(probe_callback::<T>)) });
        if result == Err(EBUSY) {
            pr_err!("ionic_rdma is loaded and keeps the card; to change drivers, run rmmod ionic_rdma first\n");
        }
        // INVARIANT: The call has registered the driver.
        result.map(|()| Self(()))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the driver is registered, and nothing else unregisters it.
        unsafe { bindings::ionic_rs_unregister() }
    }
}

/// # Safety
///
/// Only the auxiliary bus calls this, as `probe`.
unsafe extern "C" fn probe_callback<T: Driver>(
    raw: *mut bindings::auxiliary_device,
    _id: *const bindings::auxiliary_device_id,
) -> c_int {
    // SAFETY: `auxiliary::Device` is a transparent wrapper, and the driver core keeps the device
    // locked and bound to this driver during a probe.
    let device = unsafe { &*raw.cast::<auxiliary::Device<Bound>>() };
    from_result(|| T::probe(device).map(|()| 0))
}
