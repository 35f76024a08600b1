// SPDX-License-Identifier: GPL-2.0

//! Memory windows.
//!
//! Override [`Operations::alloc_mw`] if the device has them, and say which types it has in
//! `DeviceAttr::device_cap_flags`. Otherwise set `Mw` to `()`.

use kernel::{
    error::VTABLE_DEFAULT_ERROR,
    prelude::*, //
};

use super::{
    object::{
        errno,
        Object, //
    },
    pd,
    udata, //
};
use crate::{
    bindings,
    os::debug_fmt, //
};

core_enum! {
    /// How a window is bound: by a verb, or by a work request. Only type 2 can be invalidated.
    MwType {
        One = IB_MW_TYPE_1,
        Two = IB_MW_TYPE_2,
    }
}

/// The verbs of memory windows.
#[vtable]
pub(crate) trait Operations: pd::Operations {
    /// The driver's data for a `struct ib_mw`. Dropping it destroys the window.
    type Mw: Send + Sync;

    /// Creates a window, and returns it with its first `rkey`.
    fn alloc_mw(&self, _pd: &Self::Pd, _mw_type: MwType) -> Result<(Self::Mw, u32)> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }
}

type Mw<T> = Object<bindings::ib_mw, <T as Operations>::Mw>;

pub(super) const fn add_operations<T: Operations>(ops: &mut bindings::ib_device_ops) {
    if T::HAS_ALLOC_MW {
        ops.size_ib_mw = Mw::<T>::SIZE;
        ops.alloc_mw = Some(alloc_mw_callback::<T>);
        ops.dealloc_mw = Some(dealloc_mw_callback::<T>);
    }
}

/// # Safety
///
/// Only the core calls this, as `alloc_mw`.
unsafe extern "C" fn alloc_mw_callback<T: Operations>(
    raw: *mut bindings::ib_mw,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract `udata` is null or belongs to the current verb.
        unsafe { udata::expect_no_data(udata) }?;
        // SAFETY: The core sets `pd` before this call, and by its contract the PD is ours.
        let (device, pd) = unsafe { pd::with_device::<T>((*raw).pd) };
        // SAFETY: The core sets the type before this call.
        let raw_type = unsafe { (*raw).type_ };
        let mw_type = MwType::try_from(raw_type).map_err(|_| {
            device
                .log()
                .invalid(debug_fmt!("there is no MW type {}", raw_type))
        })?;
        let (data, rkey) = device.alloc_mw(pd, mw_type)?;
        // SAFETY: By the core's contract `raw` is new and ours alone during this call, and is
        // freed only after a failure or `dealloc_mw_callback`.
        unsafe {
            (*raw).rkey = rkey;
            Mw::<T>::init(raw, (), Ok(data))
        }
    })
}

/// # Safety
///
/// Only the core calls this, as `dealloc_mw`.
unsafe extern "C" fn dealloc_mw_callback<T: Operations>(raw: *mut bindings::ib_mw) -> c_int {
    // SAFETY: By the core's contract the window is ours, and this is the last call on it.
    unsafe { Mw::<T>::destroy(raw) };
    0
}
