// SPDX-License-Identifier: GPL-2.0

//! Protection domains.
//!
//! Implement [`Operations`]. The verbs that create other objects get a reference to their PD's data.

use kernel::prelude::*;

use super::{
    device::Device,
    object::{
        errno,
        Object, //
    },
    ucontext,
    udata, //
};
use crate::bindings;

/// The owner of a PD, which decides whether work requests may use DMA addresses without a region.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PdKind {
    /// A process, whose work requests may not.
    User,
    /// The kernel, whose own work requests may.
    Kernel,
    /// The kernel, with `IB_PD_UNSAFE_GLOBAL_RKEY`. The work requests of its peers may too.
    UnsafeGlobalRkey,
}

/// The verbs of protection domains.
#[vtable]
pub(crate) trait Operations: ucontext::Operations {
    /// The driver's data for a `struct ib_pd`. It is dropped after all objects in the PD.
    type Pd: Send + Sync;

    /// Creates a PD.
    fn alloc_pd(&self, kind: PdKind) -> Result<Self::Pd>;
}

type Pd<T> = Object<bindings::ib_pd, <T as Operations>::Pd>;

/// Returns the device of a PD, and the driver's data for the PD.
///
/// # Safety
///
/// `raw` is a PD of a device of `T`, and exists throughout `'a`.
pub(super) unsafe fn with_device<'a, T: Operations>(
    raw: *mut bindings::ib_pd,
) -> (&'a Device<T>, &'a T::Pd) {
    // SAFETY: The caller vouches for the PD, and a device outlives its PDs.
    unsafe { (Device::<T>::from_raw((*raw).device), Pd::<T>::from_raw(raw)) }
}

pub(super) const fn add_operations<T: Operations>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_pd = Pd::<T>::SIZE;
    ops.alloc_pd = Some(alloc_pd_callback::<T>);
    ops.dealloc_pd = Some(dealloc_pd_callback::<T>);
}

/// # Safety
///
/// Only the core calls this, as `alloc_pd`.
unsafe extern "C" fn alloc_pd_callback<T: Operations>(
    raw: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core sets `device` before this call, and by its contract the device is ours.
    let device = unsafe { Device::<T>::from_raw((*raw).device) };
    // SAFETY: The core sets `flags` before this call.
    let flags = unsafe { (*raw).flags };
    let kind = if !udata.is_null() {
        PdKind::User
    } else if flags & bindings::IB_PD_UNSAFE_GLOBAL_RKEY == 0 {
        PdKind::Kernel
    } else {
        PdKind::UnsafeGlobalRkey
    };
    errno(|| {
        // SAFETY: By the core's contract `udata` is null or belongs to the current verb.
        unsafe { udata::expect_no_data(udata) }?;
        let data = device.alloc_pd(kind);
        // SAFETY: By the core's contract `raw` is new, and is freed only after a failure or
        // `dealloc_pd_callback`.
        unsafe { Pd::<T>::init(raw, (), data) }
    })
}

/// # Safety
///
/// Only the core calls this, as `dealloc_pd`.
unsafe extern "C" fn dealloc_pd_callback<T: Operations>(
    raw: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract `udata` is null or belongs to the current verb.
        unsafe { udata::expect_no_data(udata) }?;
        // SAFETY: By the core's contract the PD is ours, and this is the last call on it.
        unsafe { Pd::<T>::destroy(raw) };
        Ok(())
    })
}
