// SPDX-License-Identifier: GPL-2.0

//! What differs in Rust between the versions of Linux that the driver builds for.
//!
//! `Kbuild.include` in this folder sets the `cfg`s. `bindings/compat.h` has what differs in C.

use kernel::prelude::*;

use crate::bindings;

/// The type of the limits in `struct ib_device_attr`.
#[cfg(not(before_7_3))]
pub(crate) type Limit = u32;
/// The type of the limits in `struct ib_device_attr`.
#[cfg(before_7_3)]
pub(crate) type Limit = c_int;

/// Whether a verb without driver data refuses a call that brings such data.
///
/// An older core undoes a create by passing the create's own data to the destroy.
pub(crate) const STRICT_USER_DATA: bool = cfg!(not(before_7_3));

/// Tells providers about [`STRICT_USER_DATA`], where the core has a way.
pub(crate) fn declare_strict_user_data(_ops: &mut bindings::ib_device_ops) {
    #[cfg(not(before_7_1))]
    _ops.set_uverbs_robust_udata(STRICT_USER_DATA.into());
}

/// The callback that reads a device's file in sysfs.
pub(crate) type Show = unsafe extern "C" fn(
    *mut bindings::device,
    *mut bindings::device_attribute,
    *mut c_char,
) -> isize;

/// Sets the attribute's `show`.
pub(crate) const fn set_show(attribute: &mut bindings::device_attribute, show: Show) {
    #[cfg(not(before_7_2))]
    let attribute = &mut attribute.__bindgen_anon_1;
    attribute.show = Some(show);
}

/// Returns this module.
pub(crate) fn this_module() -> &'static ThisModule {
    #[cfg(not(before_7_3))]
    let module = kernel::module::this_module::<crate::LocalModule>();
    #[cfg(before_7_3)]
    let module = &crate::THIS_MODULE;
    module
}

#[cfg(before_7_3)]
pub(crate) use kernel::sync::barrier::smp_wmb;

/// Orders earlier stores before later ones, as other CPUs see them.
#[cfg(not(before_7_3))]
pub(crate) fn smp_wmb() {
    kernel::sync::barrier::smp_mb(kernel::sync::barrier::Write);
}

#[cfg(not(before_7_3))]
pub(crate) use pin_init::raw_try_init;

/// Runs `init` on `slot`.
///
/// # Safety
///
/// `slot` is valid, uninitialised memory that will not move. After an error it stays so.
#[cfg(before_7_3)]
pub(crate) unsafe fn raw_try_init<T, E>(slot: *mut T, init: impl PinInit<T, E>) -> Result<(), E> {
    // SAFETY: The caller vouches that `slot` is valid, uninitialised and will not move.
    unsafe { init.__pinned_init(slot) }
}
