// SPDX-License-Identifier: GPL-2.0

//! The memory of a dma-buf, which is pinned until its exporter revokes it.
//!
//! The exporter revokes under the dma-buf's reservation lock, and the list of pages is gone
//! afterwards. So a driver sees the pages only during `reg_user_mr_dmabuf`, which runs under that
//! lock, and the region's Rust state owns the memory.
//!
//! C header: [`include/rdma/ib_umem.h`](srctree/include/rdma/ib_umem.h)

use core::ptr;

use kernel::prelude::*;

use super::{
    device::Device,
    umem::Umem, //
};
use crate::bindings;

static_assert!(core::mem::offset_of!(bindings::ib_umem_dmabuf, umem) == 0);

/// A `struct ib_umem_dmabuf`. It is dropped as a [`Umem`] is, which takes the reservation lock.
///
/// # Invariants
///
/// `umem` is the start of a `struct ib_umem_dmabuf`.
pub(super) struct Dmabuf {
    umem: Umem,
}

impl Dmabuf {
    /// Pins `len` bytes from `offset`, and calls `register` before anything can revoke them.
    ///
    /// # Safety
    ///
    /// The current task is making a verb on `device`.
    pub(super) unsafe fn import<R>(
        device: &Device<()>,
        fd: c_int,
        (offset, len): (u64, u64),
        access: c_int,
        register: impl FnOnce(DmabufPages<'_>, &Locked) -> Result<R>,
    ) -> Result<(Self, R)> {
        let (raw, start, size) = (device.as_raw(), offset.try_into()?, len.try_into()?);
        // SAFETY: The caller's verb keeps the device registered. The core checks the rest.
        let imported = unsafe {
            bindings::rdma_rs_dmabuf_get_revocable_and_lock(raw, start, size, fd, access)
        };
        // SAFETY: This is an error pointer or a new umem, and `ib_umem_release` takes either kind.
        let mut umem = unsafe { Umem::adopt(device, len, imported.cast()) }?;
        // INVARIANT: The import has taken the lock. The guard is dropped before `umem`.
        let locked = Locked { raw: imported };
        let result = register(DmabufPages(&mut umem), &locked);
        drop(locked);
        // INVARIANT: `umem` was made from `imported`.
        Ok((Self { umem }, result?))
    }

    /// Calls `body` while nothing can revoke the memory. May sleep.
    pub(super) fn with_lock<R>(&self, body: impl FnOnce(&Locked) -> R) -> R {
        let raw = self.umem.as_raw().cast();
        // SAFETY: By the type invariant this is a `struct ib_umem_dmabuf`, which `self` keeps.
        unsafe { bindings::rdma_rs_dmabuf_lock(raw) };
        // INVARIANT: The lock has just been taken, and `self` outlives the guard.
        body(&Locked { raw })
    }
}

/// The reservation lock of a [`Dmabuf`].
///
/// # Invariants
///
/// `raw` is alive, and the current task holds its lock.
pub(super) struct Locked {
    raw: *mut bindings::ib_umem_dmabuf,
}

impl Locked {
    /// Makes the core call `callback` with `data`, under the lock, before the memory is revoked.
    ///
    /// # Safety
    ///
    /// Calling `callback` with `data` is sound until [`Self::clear_revoke`], which the caller calls
    /// before the [`Dmabuf`] is dropped.
    pub(super) unsafe fn set_revoke(
        &self,
        callback: unsafe extern "C" fn(*mut c_void),
        data: *mut c_void,
    ) {
        // SAFETY: By the type invariant the lock is held. The caller vouches for the callback.
        unsafe { bindings::rdma_rs_dmabuf_set_revoke_locked(self.raw, Some(callback), data) }
    }

    /// Undoes [`Self::set_revoke`].
    pub(super) fn clear_revoke(&self) {
        // SAFETY: By the type invariant the lock is held. The core calls no callback that is NULL.
        unsafe { bindings::rdma_rs_dmabuf_set_revoke_locked(self.raw, None, ptr::null_mut()) }
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // SAFETY: By the type invariant this task holds the lock.
        unsafe { bindings::rdma_rs_dmabuf_unlock(self.raw) }
    }
}

/// The pages of a dma-buf, while a region is being created over them.
pub(crate) struct DmabufPages<'a>(&'a mut Umem);

impl DmabufPages<'_> {
    /// Lists the pages as [`Umem::pages`] does.
    pub(crate) fn pages(
        &mut self,
        sizes: u64,
        iova: u64,
    ) -> Option<(u8, impl ExactSizeIterator<Item = u64> + '_)> {
        self.0.pages(sizes, iova)
    }
}
