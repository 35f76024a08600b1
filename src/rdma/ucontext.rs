// SPDX-License-Identifier: GPL-2.0

//! User contexts, and the driver's part of a process's verbs.
//!
//! A driver that serves processes overrides [`Operations::alloc_ucontext`]. Its create verbs then
//! get a [`Udata`], through which they read the provider's request, pin its memory and respond.

use kernel::{
    error::{
        to_result,
        VTABLE_DEFAULT_ERROR, //
    },
    prelude::*, //
};
use zerocopy::Immutable;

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
    umem::Umem, //
};
use crate::{
    bindings, compat,
    os::dma::{
        IoPages,
        PublicPage, //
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
/// `raw` is that of a verb which the current task is making on `device`, throughout `'a`.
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
        // SAFETY: The core sets the bundle's context when it allocates the new object's handle,
        // and a context and its device outlive the verbs on them.
        let (context, device) = unsafe {
            let context = bindings::rdma_rs_udata_context(raw);
            (Ucontext::<C>::from_raw(context), device::from_raw(device))
        };
        // INVARIANT: The caller vouches for `raw` and `device`.
        Some(Self {
            context,
            raw,
            device,
            mmap_table: &context.state,
        })
    }

    /// Reads the provider's request, as `ib_copy_validate_udata_in` does.
    ///
    /// # Errors
    ///
    /// `EINVAL` if it is short, `EOPNOTSUPP` if it is longer and does not end in zeros, and `EFAULT`.
    pub(crate) fn copy_in<R: FromBytes + IntoBytes>(&self) -> Result<R> {
        let mut request = R::new_zeroed();
        let bytes = request.as_mut_bytes();
        let (start, len) = (bytes.as_mut_ptr().cast(), bytes.len());
        // SAFETY: By the type invariant `raw` is the current task's, and the call writes `len`
        // bytes.
        let status = unsafe { bindings::_ib_copy_validate_udata_in(self.raw, start, len, len) };
        to_result(status).map_err(|error| match error {
            EINVAL => self
                .device
                .log()
                .invalid(fmt!("the request has fewer than {} bytes", len)),
            _ => error,
        })?;
        Ok(request)
    }

    /// Writes the response, as `ib_respond_udata` does. Its type has no padding that could leak.
    ///
    /// # Errors
    ///
    /// `EFAULT` if the caller's buffer cannot be written.
    pub(crate) fn respond<R: IntoBytes + Immutable>(&self, response: &R) -> Result {
        let bytes = response.as_bytes();
        // SAFETY: By the type invariant `raw` is the current task's, and the call reads at most
        // the given length.
        to_result(unsafe {
            bindings::_ib_respond_udata(self.raw, bytes.as_ptr().cast(), bytes.len())
        })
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

    /// Lets the caller's context map `page` for reading. It fails as [`Self::mmap_io`] does.
    pub(crate) fn mmap_page(&self, page: impl PublicPage) -> Result<MmapEntry> {
        self.mmap_table.insert_page(page)
    }
}

/// Refuses a verb that brings data for the driver, which a newer provider may count on.
///
/// # Safety
///
/// `udata` is null, or that of a verb which the current task is making.
pub(super) unsafe fn expect_no_request(udata: *mut bindings::ib_udata) -> Result {
    if !compat::STRICT_USER_DATA {
        return Ok(());
    }
    // SAFETY: The caller vouches for `udata`, and the call takes null.
    to_result(unsafe { bindings::rdma_rs_is_udata_in_empty(udata) })
}

/// As [`expect_no_request`], and clears any room that the verb has for a response.
///
/// # Safety
///
/// `udata` is null, or that of a verb which the current task is making.
pub(super) unsafe fn expect_no_data(udata: *mut bindings::ib_udata) -> Result {
    if !compat::STRICT_USER_DATA {
        return Ok(());
    }
    // SAFETY: The caller vouches for `udata`, and both calls take null.
    unsafe {
        expect_no_request(udata)
            .and_then(|()| to_result(bindings::rdma_rs_respond_empty_udata(udata)))
    }
}

/// Returns whether a destroy is a verb of a process, which keeps the object after an error.
///
/// The core also destroys objects for the kernel, for a process that has gone, and to undo a
/// creation. It has nobody to give an error to then.
///
/// # Safety
///
/// The core has passed `udata` to the running destroy callback of the object whose `uobject` this is.
pub(super) unsafe fn may_refuse_destroy(
    udata: *mut bindings::ib_udata,
    uobject: *mut bindings::ib_uobject,
) -> bool {
    // SAFETY: A `udata` that is not null is part of a bundle, and the core holds the `uobject`.
    !udata.is_null()
        && !uobject.is_null()
        && unsafe {
            bindings::rdma_rs_udata_has_call(udata)
                && bindings::rdma_rs_uobject_is_committed(uobject)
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
        // SAFETY: The core sets `device` before this call, and by its contract that is ours.
        let (driver, device) = unsafe {
            (
                Device::<T>::from_raw((*raw).device),
                device::from_raw((*raw).device),
            )
        };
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

/// Its presence lets the core take contexts away from processes when the device goes.
extern "C" fn disassociate_ucontext_callback(_: *mut bindings::ib_ucontext) {}
