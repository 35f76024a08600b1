// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use kernel::prelude::*;

use super::{
    context,
    device::Device,
    object::{
        errno,
        Object, //
    },
    Driver, //
};
use crate::bindings;

/// Who may use bus addresses in a domain, in place of a registered region.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BusAccess {
    /// The domain belongs to a process.
    Nobody,
    /// The kernel's own work requests.
    Local,
    /// Peers as well.
    Remote,
}

/// The driver's data for a protection domain. It is dropped after all objects in the domain.
pub(crate) trait Operations<T: Driver>: Sized + Send + Sync {
    fn new(device: &T, bus_access: BusAccess) -> Result<impl PinInit<Self, Error>>;
}

type Pd<T> = Object<bindings::ib_pd, <T as Driver>::Pd>;

/// The driver's data for a domain and for its device.
///
/// # Safety
///
/// `raw` is a domain of a device of `T`, and exists throughout `'a`.
pub(super) unsafe fn with_device<'a, T: Driver>(raw: *mut bindings::ib_pd) -> (&'a T, &'a T::Pd) {
    // SAFETY: The caller vouches for the domain, and a device outlives its domains.
    unsafe { (Device::<T>::from_raw((*raw).device), Pd::<T>::from_raw(raw)) }
}

pub(super) const fn add_operations<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_pd = Pd::<T>::SIZE;
    ops.alloc_pd = Some(create_callback::<T>);
    ops.dealloc_pd = Some(destroy_callback::<T>);
}

/// # Safety
///
/// Only the core calls this, as `alloc_pd`.
unsafe extern "C" fn create_callback<T: Driver>(
    raw: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core sets both fields before this call, and by its contract the device is ours.
    let (device, flags) = unsafe { (Device::<T>::from_raw((*raw).device), (*raw).flags) };
    let bus_access = if !udata.is_null() {
        BusAccess::Nobody
    } else if flags & bindings::IB_PD_UNSAFE_GLOBAL_RKEY == 0 {
        BusAccess::Local
    } else {
        BusAccess::Remote
    };
    errno(|| {
        // SAFETY: By the core's contract `udata` is null or that of the current call.
        unsafe { context::expect_no_data(udata) }?;
        let data = T::Pd::new(device, bus_access)?;
        // SAFETY: By the core's contract `raw` is new, and is freed only after a failure or
        // `destroy_callback`.
        unsafe { Pd::<T>::init(raw, (), data) }
    })
}

/// # Safety
///
/// Only the core calls this, as `dealloc_pd`.
unsafe extern "C" fn destroy_callback<T: Driver>(
    raw: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract `udata` is null or that of the current call.
        unsafe { context::expect_no_data(udata) }?;
        // SAFETY: By the core's contract the domain is ours, and this is the last call on it.
        unsafe { Pd::<T>::destroy(raw) };
        Ok(())
    })
}
