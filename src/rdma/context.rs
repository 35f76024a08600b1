// SPDX-License-Identifier: GPL-2.0

//! A process's context on a device, and the calls that it makes.

use core::ops::Deref;

use kernel::{
    error::to_result,
    prelude::*, //
};
use zerocopy::Immutable;

use super::{
    device::Device,
    mmap,
    object::{
        errno,
        Object, //
    },
    umem::Umem,
    Driver, //
};
use crate::{
    bindings, compat,
    os::dma::{
        IoPages,
        PublicPage, //
    },
};

/// The driver's data for a context. It is dropped after all objects of the context.
pub(crate) trait Operations<T: Driver>: Sized + Send + Sync {
    fn new(device: &T, call: &Call<'_>) -> Result<impl PinInit<Self, Error>>;
}

type Context<T> = Object<bindings::ib_ucontext, <T as Driver>::Context, mmap::Space>;

/// A system call in progress, with the part of its buffers that belongs to the driver.
///
/// # Invariants
///
/// `udata` is that of a call which the current task is making on `device`, throughout `'a`.
pub(crate) struct Call<'a> {
    udata: *mut bindings::ib_udata,
    device: *mut bindings::ib_device,
    space: &'a mmap::Space,
}

impl Call<'_> {
    /// Reads the request. A short one is `EINVAL`; a longer one must end in zeros.
    pub(crate) fn request<R: FromBytes + IntoBytes>(&self) -> Result<R> {
        let mut request = R::new_zeroed();
        let bytes = request.as_mut_bytes();
        let (start, len) = (bytes.as_mut_ptr().cast(), bytes.len());
        // SAFETY: By the type invariant `udata` is the current task's, and the call writes `len`
        // bytes.
        to_result(unsafe { bindings::_ib_copy_validate_udata_in(self.udata, start, len, len) })?;
        Ok(request)
    }

    /// Writes the response, which has no padding that could leak kernel bytes.
    pub(crate) fn respond<R: IntoBytes + Immutable>(&self, response: &R) -> Result {
        let bytes = response.as_bytes();
        // SAFETY: By the type invariant `udata` is the current task's, and the call reads at most
        // the given length.
        to_result(unsafe {
            bindings::_ib_respond_udata(self.udata, bytes.as_ptr().cast(), bytes.len())
        })
    }

    /// Pins memory of the caller for the device.
    pub(crate) fn pin(&self, address: u64, len: u64, device_writes: bool) -> Result<Umem> {
        let access = if device_writes {
            bindings::IB_ACCESS_LOCAL_WRITE as c_int
        } else {
            0
        };
        // SAFETY: By the type invariant the device is in a call of the current task.
        unsafe { Umem::pin(self.device, address, len, access) }
    }

    /// Lets the caller's context map `pages`. The first offer of a context is at offset 0.
    pub(crate) fn offer(&self, pages: impl IoPages, caching: mmap::Caching) -> Result<mmap::Offer> {
        self.space.offer_io(pages, caching)
    }

    /// Lets the caller's context map `page` for reading.
    pub(crate) fn offer_to_read(&self, page: impl PublicPage) -> Result<mmap::Offer> {
        self.space.offer_to_read(page)
    }
}

/// A [`Call`] on a context that exists.
pub(crate) struct User<'a, T: Driver> {
    pub(crate) context: &'a T::Context,
    call: Call<'a>,
}

impl<T: Driver> User<'_, T> {
    /// Returns `None` for a call from within the kernel.
    ///
    /// # Safety
    ///
    /// `udata` is null, or the core has passed it with `device` to a callback of `T` that creates
    /// an object, and that does not return while the result lives.
    pub(super) unsafe fn from_raw(
        device: *mut bindings::ib_device,
        udata: *mut bindings::ib_udata,
    ) -> Option<Self> {
        if udata.is_null() {
            return None;
        }
        // SAFETY: The core sets the bundle's context when it allocates the new object's handle,
        // and a context outlives the calls on it.
        let context = unsafe { Context::<T>::from_raw(bindings::rdma_rs_udata_context(udata)) };
        Some(Self {
            context,
            // INVARIANT: The caller vouches for `udata` and `device`.
            call: Call {
                udata,
                device,
                space: &context.state,
            },
        })
    }
}

impl<'a, T: Driver> Deref for User<'a, T> {
    type Target = Call<'a>;

    fn deref(&self) -> &Call<'a> {
        &self.call
    }
}

/// Refuses a call that brings data for the driver, which a newer provider may count on.
///
/// # Safety
///
/// `udata` is null, or that of a call which the current task is making.
pub(super) unsafe fn expect_no_request(udata: *mut bindings::ib_udata) -> Result {
    if !compat::STRICT_USER_DATA {
        return Ok(());
    }
    // SAFETY: The caller vouches for `udata`, and the call takes null.
    to_result(unsafe { bindings::rdma_rs_is_udata_in_empty(udata) })
}

/// As [`expect_no_request`], and clears any room that the call has for a response.
///
/// # Safety
///
/// `udata` is null, or that of a call which the current task is making.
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

/// Whether a destroy is a verb of a process, which keeps the object and its memory after an error.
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

pub(super) const fn add_operations<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_ucontext = Context::<T>::SIZE;
    ops.alloc_ucontext = Some(create_callback::<T>);
    ops.dealloc_ucontext = Some(destroy_callback::<T>);
    ops.disassociate_ucontext = Some(disassociate_callback);
}

/// # Safety
///
/// Only the core calls this, as `alloc_ucontext`.
unsafe extern "C" fn create_callback<T: Driver>(
    raw: *mut bindings::ib_ucontext,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: The core sets `device` before this call.
        let device = unsafe { (*raw).device };
        // SAFETY: The context outlives this call, and after a success `destroy_callback` closes
        // the space.
        let space = unsafe { mmap::Space::new(raw) }?;
        // INVARIANT: The core passes the current task's `udata`.
        let call = Call {
            udata,
            device,
            space: &space,
        };
        // SAFETY: By the core's contract the device is ours.
        let data = T::Context::new(unsafe { Device::<T>::from_raw(device) }, &call);
        // SAFETY: By the core's contract `raw` is new, and is freed only after a failure or
        // `destroy_callback`.
        data.and_then(|data| unsafe { Context::<T>::init(raw, space.clone(), data) })
            .inspect_err(|_| space.close())
    })
}

/// # Safety
///
/// Only the core calls this, as `dealloc_ucontext`.
unsafe extern "C" fn destroy_callback<T: Driver>(raw: *mut bindings::ib_ucontext) {
    // SAFETY: By the core's contract the context is ours.
    let space = unsafe { Context::<T>::from_raw(raw) }.state.clone();
    // SAFETY: By the core's contract this is the last call on it.
    unsafe { Context::<T>::destroy(raw) };
    space.close();
}

/// Its presence lets the core take contexts away from processes when the device goes.
extern "C" fn disassociate_callback(_: *mut bindings::ib_ucontext) {}
