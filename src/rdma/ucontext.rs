// SPDX-License-Identifier: GPL-2.0

//! User contexts, and the driver's part of a process's verbs.
//!
//! A driver that serves processes overrides [`Operations::alloc_ucontext`]. Its create verbs then
//! get a [`Udata`], through which they read the provider's request, pin its memory and respond.

use kernel::{
    error::VTABLE_DEFAULT_ERROR,
    prelude::*, //
};

use super::{
    device::{
        self,
        Device, //
    },
    mmap::{
        self,
        Caching,
        MmapEntry,
        MmapTable, //
    },
    object::{
        errno,
        Object, //
    },
    udata,
    umem::Umem, //
};
use crate::{
    bindings,
    os::{
        debug_fmt,
        dma::{
            IoPages,
            PublicPage, //
        },
        plain::{
            AsBytes,
            FromBytes, //
        },
    },
};

/// The verbs of user contexts.
#[vtable]
pub(crate) trait Operations: device::Operations {
    /// The driver's data for a `struct ib_ucontext`. It is dropped after the context's objects.
    type Ucontext: Send + Sync;

    /// The version of the ABI between the driver and its provider.
    const UVERBS_ABI_VER: u32 = 0;

    /// Opens the device for a process. Without this verb, only the kernel can use the device.
    fn alloc_ucontext(&self, _udata: &Udata<'_, ()>) -> Result<Self::Ucontext> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }
}

type Ucontext<C> = Object<bindings::ib_ucontext, C, MmapTable>;

/// The `struct ib_udata` of a verb that a process is making on the context `C`.
///
/// Its methods may sleep.
///
/// # Invariants
///
/// `raw` belongs to a verb that the current task is making on `device`, throughout `'a`.
pub(crate) struct Udata<'a, C> {
    /// The driver's data for the caller's context.
    pub(crate) context: &'a C,
    raw: *mut bindings::ib_udata,
    device: &'a Device<()>,
    mmap_table: &'a MmapTable,
}

impl<C> Udata<'_, C> {
    /// Returns `None` for a verb of the kernel.
    ///
    /// # Safety
    ///
    /// `raw` is null, or the core has passed it to a create callback of `device`, whose contexts
    /// have the data `C`. That callback does not return while the result lives.
    pub(super) unsafe fn from_raw(
        device: *mut bindings::ib_device,
        raw: *mut bindings::ib_udata,
    ) -> Option<Self> {
        if raw.is_null() {
            return None;
        }
        // SAFETY: The core sets the bundle's context when it allocates the new object's handle, and
        // a context outlives the verbs on it.
        let context = unsafe { Ucontext::<C>::from_raw(bindings::rdma_rs_udata_context(raw)) };
        // SAFETY: The caller's callback is running on `device`, which stays registered until it
        // returns.
        let device = unsafe { device::from_raw(device) };
        // INVARIANT: The caller vouches for `raw` and `device`.
        Some(Self {
            context,
            raw,
            device,
            mmap_table: &context.state,
        })
    }

    /// Reads the provider's request, which must have `min_len` bytes at least. Missing fields are
    /// 0.
    ///
    /// # Errors
    ///
    /// `EINVAL` if the request is short, `EOPNOTSUPP` if it has more than zeros after `R`, and
    /// `EFAULT`.
    pub(crate) fn copy_in<R: AsBytes + FromBytes + Default>(&self, min_len: usize) -> Result<R> {
        // SAFETY: By the type invariant `raw` is valid.
        if unsafe { (*self.raw).inlen } < min_len {
            let log = self.device.log();
            return Err(log.invalid(debug_fmt!("the request has fewer than {} bytes", min_len)));
        }
        let mut request = R::default();
        // SAFETY: By the type invariant `raw` is the current task's.
        unsafe { udata::read(self.raw, request.as_bytes_mut()) }?;
        Ok(request)
    }

    /// Writes as much of the response as the caller has room for, and clears the rest of that room.
    ///
    /// # Errors
    ///
    /// `EFAULT` if the caller's buffer cannot be written.
    pub(crate) fn respond(&self, response: &impl AsBytes) -> Result {
        // SAFETY: By the type invariant `raw` is the current task's.
        unsafe { udata::write(self.raw, response.as_bytes()) }
    }

    /// Pins memory of the caller for the device, as `ib_umem_get_va` does.
    ///
    /// # Errors
    ///
    /// `ENOMEM` past the caller's limit of locked memory, and `EINVAL` or `EFAULT` for a bad range.
    pub(crate) fn umem_get(&self, addr: u64, len: u64, writable: bool) -> Result<Umem> {
        let access = c_int::from(writable) * bindings::IB_ACCESS_LOCAL_WRITE as c_int;
        // SAFETY: By the type invariant the current task is making a verb on the device.
        unsafe { Umem::get(self.device, addr, len, access) }
    }

    /// Lets the caller's context map `pages`. The first entry of a context is at offset 0.
    ///
    /// # Errors
    ///
    /// `ENOMEM` if there is no memory or no free offset.
    pub(crate) fn mmap_io(&self, pages: impl IoPages, caching: Caching) -> Result<MmapEntry> {
        self.mmap_table.insert_io(pages, caching)
    }

    /// Lets the caller's context map `page` for reading. Fails as [`Self::mmap_io`] does.
    pub(crate) fn mmap_page(&self, page: impl PublicPage) -> Result<MmapEntry> {
        self.mmap_table.insert_page(page)
    }
}

pub(super) const fn add_operations<T: Operations>(ops: &mut bindings::ib_device_ops) {
    if T::HAS_ALLOC_UCONTEXT {
        ops.uverbs_abi_ver = T::UVERBS_ABI_VER;
        ops.size_ib_ucontext = Ucontext::<T::Ucontext>::SIZE;
        ops.alloc_ucontext = Some(alloc_ucontext_callback::<T>);
        ops.dealloc_ucontext = Some(dealloc_ucontext_callback::<T>);
        ops.disassociate_ucontext = Some(disassociate_ucontext_callback);
        mmap::add_operations(ops);
    }
}

/// # Safety
///
/// Only the core calls this, as `alloc_ucontext`.
unsafe extern "C" fn alloc_ucontext_callback<T: Operations>(
    raw: *mut bindings::ib_ucontext,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: The core sets `device` before this call, and by its contract the device is ours.
        let driver = unsafe { Device::<T>::from_raw((*raw).device) };
        let device = driver.untyped();
        // SAFETY: The context outlives this call, and after a success `dealloc_ucontext_callback`
        // closes the table.
        let table = unsafe { MmapTable::new(raw) }?;
        // INVARIANT: The core passes the current task's `udata`.
        let udata = Udata {
            context: &(),
            raw: udata,
            device,
            mmap_table: &table,
        };
        let data = driver.alloc_ucontext(&udata);
        // SAFETY: By the core's contract `raw` is new, and is freed only after a failure or
        // `dealloc_ucontext_callback`.
        unsafe { Ucontext::<T::Ucontext>::init(raw, table.clone(), data) }
            .inspect_err(|_| table.close())
    })
}

/// # Safety
///
/// Only the core calls this, as `dealloc_ucontext`.
unsafe extern "C" fn dealloc_ucontext_callback<T: Operations>(raw: *mut bindings::ib_ucontext) {
    // SAFETY: By the core's contract the context is ours.
    let table = unsafe { Ucontext::<T::Ucontext>::from_raw(raw) }
        .state
        .clone();
    // SAFETY: By the core's contract this is the last call on it.
    unsafe { Ucontext::<T::Ucontext>::destroy(raw) };
    table.close();
}

/// Does nothing. Only if this callback exists can the core detach processes from a removed device.
extern "C" fn disassociate_ucontext_callback(_: *mut bindings::ib_ucontext) {}
