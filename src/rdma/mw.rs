// SPDX-License-Identifier: GPL-2.0

//! Memory windows.

use kernel::prelude::*;

use super::{
    context,
    object::{
        errno,
        Object, //
    },
    pd,
    Driver, //
};
use crate::bindings;

core_enum! {
    /// How a window is bound.
    Type {
        /// By a verb.
        One = IB_MW_TYPE_1,
        /// By a work request, and it can be invalidated.
        Two = IB_MW_TYPE_2,
    }
}

/// The driver's data for a memory window.
pub(crate) trait Operations<T: Driver>: Sized + Send + Sync {
    fn new(device: &T, pd: &T::Pd, kind: Type) -> Result<impl PinInit<Self, Error>>;

    /// The first remote key.
    fn key(&self) -> u32;
}

type Mw<T> = Object<bindings::ib_mw, <T as Driver>::Mw>;

pub(super) const fn add_operations<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_mw = Mw::<T>::SIZE;
    ops.alloc_mw = Some(create_callback::<T>);
    ops.dealloc_mw = Some(destroy_callback::<T>);
}

/// # Safety
///
/// Only the core calls this, as `alloc_mw`.
unsafe extern "C" fn create_callback<T: Driver>(
    raw: *mut bindings::ib_mw,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract `udata` is null or that of the current call.
        unsafe { context::expect_no_data(udata) }?;
        // SAFETY: The core sets both fields before this call, and by its contract the domain is
        // ours.
        let ((device, pd), kind) = unsafe { (pd::with_device::<T>((*raw).pd), (*raw).type_) };
        let data = T::Mw::new(device, pd, kind.try_into()?)?;
        // SAFETY: By the core's contract `raw` is new and ours alone during this call, and is
        // freed only after a failure or `destroy_callback`.
        unsafe {
            Mw::<T>::init(raw, (), data)?;
            (*raw).rkey = Mw::<T>::from_raw(raw).key();
        }
        Ok(())
    })
}

/// # Safety
///
/// Only the core calls this, as `dealloc_mw`.
unsafe extern "C" fn destroy_callback<T: Driver>(raw: *mut bindings::ib_mw) -> c_int {
    // SAFETY: By the core's contract the window is ours, and this is the last call on it.
    unsafe { Mw::<T>::destroy(raw) };
    0
}
