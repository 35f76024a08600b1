// SPDX-License-Identifier: GPL-2.0

//! A struct of the core with Rust data behind it.
//!
//! A create callback calls [`Object::init`] on what the core has allocated, the other callbacks use
//! [`Object::from_raw`], and the destroy callback ends with [`Object::destroy`].

use core::ops::Deref;

use kernel::{
    error::from_result,
    prelude::*,
    types::Opaque, //
};

use crate::compat;

/// The core's struct `R`, this module's state `S` for it, and the driver's data `D`.
///
/// The core keeps writing to `R`, so Rust never makes a reference to `R`.
#[repr(C)]
pub(super) struct Object<R, D, S = ()> {
    raw: Opaque<R>,
    pub(super) state: S,
    data: D,
}

impl<R, D, S> Object<R, D, S> {
    /// How much the core must allocate.
    pub(super) const SIZE: usize = {
        // `kzalloc` aligns to eight bytes at least.
        assert!(align_of::<D>() <= 8 && align_of::<S>() <= 8);
        size_of::<Self>()
    };

    /// # Safety
    ///
    /// [`Object::init`] has succeeded on `raw`, and [`Object::destroy`] is not called during `'a`.
    #[inline]
    pub(super) unsafe fn from_raw<'a>(raw: *mut R) -> &'a Self {
        // SAFETY: `R` is the first field, and the caller vouches for the others.
        unsafe { &*raw.cast() }
    }

    pub(super) fn as_raw(&self) -> *mut R {
        self.raw.get()
    }

    /// # Safety
    ///
    /// [`Object::init`] has succeeded on `raw`, and nothing else uses or destroys the data during
    /// `'a`.
    pub(super) unsafe fn data_mut<'a>(raw: *mut R) -> &'a mut D
    where
        D: Unpin,
    {
        // SAFETY: The caller vouches for the data, and lends it to us alone.
        unsafe { &mut (*raw.cast::<Self>()).data }
    }

    /// Builds the Rust parts in place. After an error there is nothing to destroy.
    ///
    /// # Safety
    ///
    /// `raw` starts an allocation of [`Object::SIZE`] bytes whose Rust parts are not initialised,
    /// and which is not freed after a success until [`Object::destroy`].
    pub(super) unsafe fn init(
        raw: *mut R,
        state: impl PinInit<S>,
        data: impl PinInit<D, Error>,
    ) -> Result {
        let this = raw.cast::<Self>();
        // SAFETY: The caller lends the fields, and keeps the allocation in place.
        unsafe {
            compat::raw_try_init(&raw mut (*this).data, data)?;
            let Ok(()) = compat::raw_try_init(&raw mut (*this).state, state);
        }
        Ok(())
    }

    /// Drops the driver's data, and then the state.
    ///
    /// # Safety
    ///
    /// [`Object::init`] has succeeded on `raw`, and nothing uses the Rust parts now or later.
    pub(super) unsafe fn destroy(raw: *mut R) {
        let this = raw.cast::<Self>();
        // SAFETY: The caller gives up both fields, which are initialised.
        unsafe {
            (&raw mut (*this).data).drop_in_place();
            (&raw mut (*this).state).drop_in_place();
        }
    }
}

impl<R, D, S> Deref for Object<R, D, S> {
    type Target = D;

    #[inline]
    fn deref(&self) -> &D {
        &self.data
    }
}

/// Runs the body of a callback that returns 0 or an errno.
#[inline]
pub(super) fn errno(body: impl FnOnce() -> Result) -> c_int {
    from_result(|| body().map(|()| 0))
}
