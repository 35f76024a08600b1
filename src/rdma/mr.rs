// SPDX-License-Identifier: GPL-2.0

//! Memory regions. Unlike other objects, these are allocated here and not by the core.

use kernel::{
    error::from_result,
    prelude::*, //
};

use super::{
    context,
    object::{
        errno,
        Object, //
    },
    pd,
    umem::Umem,
    Driver, //
};
use crate::{
    bindings,
    os, //
};

/// What may be done with a region, or by the peer of a QP.
#[derive(Clone, Copy, Default)]
pub(crate) struct Access(pub(super) u32);

impl Access {
    pub(crate) const LOCAL_WRITE: Self = Self(bindings::IB_ACCESS_LOCAL_WRITE);
    pub(crate) const REMOTE_WRITE: Self = Self(bindings::IB_ACCESS_REMOTE_WRITE);
    pub(crate) const REMOTE_READ: Self = Self(bindings::IB_ACCESS_REMOTE_READ);
    pub(crate) const REMOTE_ATOMIC: Self = Self(bindings::IB_ACCESS_REMOTE_ATOMIC);
    pub(crate) const WINDOW_BIND: Self = Self(bindings::IB_ACCESS_MW_BIND);
    pub(crate) const ZERO_BASED: Self = Self(bindings::IB_ZERO_BASED);

    #[inline]
    pub(crate) fn has(self, right: Self) -> bool {
        self.0 & right.0 != 0
    }

    pub(crate) fn with(self, right: Self) -> Self {
        Self(self.0 | right.0)
    }
}

/// What a new region covers.
pub(crate) enum Source {
    /// All bus addresses, for the kernel.
    Bus,
    /// Pinned memory, which is to appear at `iova`.
    Pinned {
        umem: Umem,
        iova: u64,
        len: u64,
        access: Access,
    },
    /// Nothing, until a work request registers up to this many pages.
    Fast { max_pages: u32 },
}

/// The driver's data for a memory region.
pub(crate) trait Operations<T: Driver>: Sized + Send + Sync {
    fn new(device: &T, pd: &T::Pd, source: Source) -> Result<impl PinInit<Self, Error>>;

    /// The local and remote key.
    fn key(&self) -> u32;

    /// Forgets the pages of a [`Source::Fast`] region. Must not sleep.
    fn clear_pages(&self) -> Result;

    /// Appends a page for the next registration, or fails if there is no room. Must not sleep.
    fn add_page(&self, address: u64) -> Result;

    /// Called before the drop. `may_refuse` says whether the owner can keep the region. After an
    /// error the region stays, and must still be whole.
    fn release(&self, pd: &T::Pd, may_refuse: bool) -> Result;
}

pub(super) type Mr<T> = Object<bindings::ib_mr, <T as Driver>::Mr>;

pub(super) const fn add_operations<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.get_dma_mr = Some(bus_callback::<T>);
    ops.reg_user_mr = Some(user_callback::<T>);
    ops.reg_user_mr_dmabuf = Some(dmabuf_callback::<T>);
    ops.alloc_mr = Some(fast_callback::<T>);
    ops.map_mr_sg = Some(map_callback::<T>);
    ops.dereg_mr = Some(destroy_callback::<T>);
}

/// Returns the new region or an error pointer.
///
/// # Safety
///
/// `pd` is a live domain of a device of `T`.
unsafe fn create<T: Driver>(
    pd: *mut bindings::ib_pd,
    source: Result<Source>,
) -> *mut bindings::ib_mr {
    let create = || {
        let source = source?;
        let (iova, len) = match source {
            Source::Pinned { iova, len, .. } => (iova, len),
            _ => (0, 0),
        };
        let mut memory = KBox::<Mr<T>>::new_uninit(GFP_KERNEL | __GFP_ZERO)?;
        let raw = memory.as_mut_ptr().cast::<bindings::ib_mr>();
        // SAFETY: The caller vouches for the domain.
        let (device, pd) = unsafe { pd::with_device::<T>(pd) };
        // SAFETY: The allocation is new and zeroed, as the core expects its part to be. After a
        // success it is leaked, and only `destroy_callback` frees it.
        unsafe {
            Mr::<T>::init(raw, (), T::Mr::new(device, pd, source)?)?;
            let key = Mr::<T>::from_raw(raw).key();
            ((*raw).lkey, (*raw).rkey) = (key, key);
            ((*raw).iova, (*raw).length) = (iova, len);
        }
        Ok(KBox::into_raw(memory).cast())
    };
    create().unwrap_or_else(Error::to_ptr)
}

fn pinned(umem: Umem, iova: u64, len: u64, access: c_int) -> Source {
    Source::Pinned {
        umem,
        iova,
        len,
        access: Access(access as u32),
    }
}

/// # Safety
///
/// Only the core calls this, as `get_dma_mr`.
unsafe extern "C" fn bus_callback<T: Driver>(
    pd: *mut bindings::ib_pd,
    _access: c_int,
) -> *mut bindings::ib_mr {
    // SAFETY: By the core's contract the domain is ours.
    unsafe { create::<T>(pd, Ok(Source::Bus)) }
}

/// # Safety
///
/// Only the core calls this, as `reg_user_mr`.
unsafe extern "C" fn user_callback<T: Driver>(
    pd: *mut bindings::ib_pd,
    address: u64,
    len: u64,
    iova: u64,
    access: c_int,
    handle: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    if !handle.is_null() {
        return os::unsupported().to_ptr();
    }
    // SAFETY: By the core's contract the domain is ours, and the current task is making this call.
    unsafe {
        let umem = context::expect_no_data(udata)
            .and_then(|()| Umem::pin((*pd).device, address, len, access));
        create::<T>(pd, umem.map(|umem| pinned(umem, iova, len, access)))
    }
}

/// # Safety
///
/// Only the core calls this, as `reg_user_mr_dmabuf`.
unsafe extern "C" fn dmabuf_callback<T: Driver>(
    pd: *mut bindings::ib_pd,
    offset: u64,
    len: u64,
    iova: u64,
    fd: c_int,
    access: c_int,
    handle: *mut bindings::ib_dmah,
    _: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_mr {
    if !handle.is_null() {
        return os::unsupported().to_ptr();
    }
    // SAFETY: By the core's contract the domain is ours, and the current task is making this call.
    unsafe {
        let umem = Umem::pin_dmabuf((*pd).device, fd, offset, len, access);
        create::<T>(pd, umem.map(|umem| pinned(umem, iova, len, access)))
    }
}

/// # Safety
///
/// Only the core calls this, as `alloc_mr`.
unsafe extern "C" fn fast_callback<T: Driver>(
    pd: *mut bindings::ib_pd,
    kind: bindings::ib_mr_type,
    max_pages: u32,
) -> *mut bindings::ib_mr {
    let source =
        (kind.0 == bindings::RDMA_RS_MR_TYPE_MEM_REG).then_some(Source::Fast { max_pages });
    // SAFETY: By the core's contract the domain is ours.
    unsafe { create::<T>(pd, source.ok_or(EINVAL)) }
}

/// # Safety
///
/// Only the core calls this, as `map_mr_sg`.
unsafe extern "C" fn map_callback<T: Driver>(
    raw: *mut bindings::ib_mr,
    list: *mut bindings::scatterlist,
    count: c_int,
    offset: *mut c_uint,
) -> c_int {
    from_result(|| {
        // SAFETY: By the core's contract the region is ours.
        unsafe { Mr::<T>::from_raw(raw) }.clear_pages()?;
        // SAFETY: The arguments are passed on as they came, and the callback gets the same region.
        Ok(unsafe { bindings::ib_sg_to_pages(raw, list, count, offset, Some(page_callback::<T>)) })
    })
}

/// # Safety
///
/// Only `ib_sg_to_pages` calls this, for [`map_callback`].
unsafe extern "C" fn page_callback<T: Driver>(raw: *mut bindings::ib_mr, address: u64) -> c_int {
    // SAFETY: This is the region that `map_callback` was given.
    errno(|| unsafe { Mr::<T>::from_raw(raw) }.add_page(address))
}

/// # Safety
///
/// Only the core calls this, as `dereg_mr`.
unsafe extern "C" fn destroy_callback<T: Driver>(
    raw: *mut bindings::ib_mr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract `udata` is null or that of the current call.
        unsafe { context::expect_no_data(udata) }?;
        // SAFETY: By the core's contract the region is ours. The core sets `pd` as soon as it has
        // the region, and nothing changes it, since regions cannot be re-registered in place.
        // A region that comes with a `udata` has a `uobject` in the union, and no other's is followed.
        unsafe {
            let may_refuse = context::may_refuse_destroy(udata, (*raw).__bindgen_anon_1.uobject);
            Mr::<T>::from_raw(raw).release(pd::with_device::<T>((*raw).pd).1, may_refuse)
        }?;
        // SAFETY: By the core's contract a success makes this the last call, and `create` leaked
        // this box.
        unsafe {
            Mr::<T>::destroy(raw);
            drop(KBox::from_raw(raw.cast::<core::mem::MaybeUninit<Mr<T>>>()));
        }
        Ok(())
    })
}
