// SPDX-License-Identifier: GPL-2.0

//! An XArray for use under a mutex.
//!
//! `kernel::xarray` cannot be walked in the order of its indices, and lends an entry only while it
//! holds a spinlock.

use core::marker::PhantomData;

use kernel::{
    error::to_result,
    prelude::*,
    types::Opaque, //
};

use crate::bindings;

/// A `struct xarray` that owns its entries.
///
/// # Invariants
///
/// The array is initialised. Each entry is from [`KBox::<T>::into_raw`], and the array owns it.
pub(crate) struct XArray<T> {
    array: Pin<KBox<Opaque<bindings::xarray>>>,
    entries: PhantomData<KBox<T>>,
}

// SAFETY: An XArray belongs to no task, and its entries may move to another thread.
unsafe impl<T: Send> Send for XArray<T> {}

impl<T> XArray<T> {
    /// Returns an empty array. May sleep, and fails only for lack of memory.
    pub(crate) fn new() -> Result<Self> {
        // The XArray takes a pointer with one of its two low bits set for something else.
        const { assert!(align_of::<T>() >= 4) };
        // SAFETY: `ffi_init` lends a writable, pinned `slot`.
        let array = Opaque::ffi_init(|slot| unsafe { bindings::rdma_rs_xa_init(slot) });
        // INVARIANT: The array is new and empty.
        Ok(Self {
            array: KBox::pin_init(array, GFP_KERNEL)?,
            entries: PhantomData,
        })
    }

    /// Adds an entry. May sleep.
    ///
    /// # Errors
    ///
    /// `EBUSY` if `index` has an entry, and `ENOMEM`.
    pub(crate) fn insert(&mut self, index: u32, value: T) -> Result {
        let entry = KBox::into_raw(KBox::new(value, GFP_KERNEL)?);
        // SAFETY: By the type invariant the array is initialised.
        // INVARIANT: If the call succeeds, the array owns the box.
        let status = unsafe { bindings::rdma_rs_xa_insert(self.array.get(), index, entry.cast()) };
        if status != 0 {
            // SAFETY: `entry` is from `into_raw`, and the array has not taken it.
            drop(unsafe { KBox::from_raw(entry) });
        }
        to_result(status)
    }

    /// Removes the entry at `index`, and returns it.
    pub(crate) fn remove(&mut self, index: u32) -> Option<KBox<T>> {
        // SAFETY: By the type invariant the array is initialised.
        let entry = unsafe { bindings::xa_erase(self.array.get(), index as c_ulong) };
        if entry.is_null() {
            return None;
        }
        // SAFETY: By the type invariant `entry` is a box, which the array has just given up.
        Some(unsafe { KBox::from_raw(entry.cast()) })
    }

    fn load(&self, index: u32) -> *mut T {
        // SAFETY: By the type invariant the array is initialised.
        unsafe { bindings::xa_load(self.array.get(), index as c_ulong) }.cast()
    }

    /// Returns the entry at `index`.
    pub(crate) fn get(&self, index: u32) -> Option<&T> {
        // SAFETY: The pointer is null or an entry, which only `&mut self` can change or free.
        unsafe { self.load(index).as_ref() }
    }

    /// Returns the entry at `index`, to be changed.
    pub(crate) fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        // SAFETY: The pointer is null or an entry, and `&mut self` excludes other references to it.
        unsafe { self.load(index).as_mut() }
    }

    /// Returns the lowest index from `first` on.
    pub(crate) fn find(&self, first: u32) -> Option<u32> {
        let mut index = first;
        // SAFETY: By the type invariant the array is initialised. The call writes one `u32`.
        let is_found = unsafe { bindings::rdma_rs_xa_find(self.array.get(), &mut index) };
        if !is_found {
            return None;
        }
        Some(index)
    }

    /// Returns the indices, lowest first.
    pub(crate) fn indices(&self) -> impl Iterator<Item = u32> + '_ {
        core::iter::successors(self.find(0), |last| self.find(last.checked_add(1)?))
    }
}

impl<T> Drop for XArray<T> {
    fn drop(&mut self) {
        while let Some(index) = self.find(0) {
            self.remove(index);
        }
        // SAFETY: By the type invariant the array is initialised. It has no entries left.
        unsafe { bindings::xa_destroy(self.array.get()) }
    }
}
