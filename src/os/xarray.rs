// SPDX-License-Identifier: GPL-2.0

//! An XArray that can be walked in the order of its indices, which `kernel::xarray` cannot.

use kernel::{
    error::to_result,
    prelude::*,
    types::Opaque, //
};

use crate::bindings;

/// A `struct xarray` that is used as a set of indices.
///
/// # Invariants
///
/// The array is initialised. Each entry is a value entry, so the array owns nothing but its nodes.
pub(crate) struct XArray(Pin<KBox<Opaque<bindings::xarray>>>);

// SAFETY: An XArray belongs to no task.
unsafe impl Send for XArray {}

impl XArray {
    /// Returns an empty array. May sleep, and fails only for lack of memory.
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: `ffi_init` lends a writable, pinned `slot`.
        let array = Opaque::ffi_init(|slot| unsafe { bindings::rdma_rs_xa_init(slot) });
        // INVARIANT: The array is new and empty.
        Ok(Self(KBox::pin_init(array, GFP_KERNEL)?))
    }

    /// Adds `index`. May sleep, and fails only for lack of memory.
    pub(crate) fn insert(&mut self, index: u32) -> Result {
        // SAFETY: By the type invariant the array is initialised.
        // INVARIANT: The call stores a value entry.
        to_result(unsafe { bindings::rdma_rs_xa_store_value(self.0.get(), index) })
    }

    /// Removes `index`, if the array has it.
    pub(crate) fn remove(&mut self, index: u32) {
        // SAFETY: By the type invariant the array is initialised, and the entry owns nothing.
        unsafe { bindings::xa_erase(self.0.get(), index as c_ulong) };
    }

    /// Returns the lowest index from `first` on.
    pub(crate) fn find(&self, first: u32) -> Option<u32> {
        let mut index = first;
        // SAFETY: By the type invariant the array is initialised. The call writes one `u32`.
        let is_found = unsafe { bindings::rdma_rs_xa_find(self.0.get(), &mut index) };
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

impl Drop for XArray {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the array is initialised, and its entries own nothing.
        unsafe { bindings::xa_destroy(self.0.get()) }
    }
}
