// SPDX-License-Identifier: GPL-2.0

//! Memory regions.
//!
//! Implement [`Operations`]. Each verb that creates a region returns the driver's data and the key,
//! which is both `lkey` and `rkey`. For fast registration, override `alloc_mr`, `clear_pages` and
//! `set_page` together. For dma-bufs, override `reg_user_mr_dmabuf` and `revoke_mr`.

use core::mem::MaybeUninit;

use kernel::{
    error::{
        from_result,
        VTABLE_DEFAULT_ERROR, //
    },
    prelude::*,
    sync::SetOnce, //
};

use super::{
    device::{
        self,
        Device, //
    },
    dmabuf::{
        Dmabuf,
        DmabufPages,
        Locked, //
    },
    object::{
        errno,
        Object, //
    },
    pd,
    restrack::{
        self,
        DriverAttrs, //
    },
    udata,
    umem::Umem, //
};
use crate::{
    bindings,
    os::{
        self,
        debug_fmt, //
    },
};

/// A set of `enum ib_access_flags`: what may be done with a region, or by the peer of a QP.
#[derive(Clone, Copy, Default)]
pub(crate) struct Access(pub(super) u32);

impl Access {
    /// The local device may write.
    pub(crate) const LOCAL_WRITE: Self = Self(bindings::IB_ACCESS_LOCAL_WRITE);
    /// Peers may write.
    pub(crate) const REMOTE_WRITE: Self = Self(bindings::IB_ACCESS_REMOTE_WRITE);
    /// Peers may read.
    pub(crate) const REMOTE_READ: Self = Self(bindings::IB_ACCESS_REMOTE_READ);
    /// Peers may do atomic operations.
    pub(crate) const REMOTE_ATOMIC: Self = Self(bindings::IB_ACCESS_REMOTE_ATOMIC);
    /// Memory windows may be bound to the region.
    pub(crate) const MW_BIND: Self = Self(bindings::IB_ACCESS_MW_BIND);
    /// Addresses count from the start of the region.
    pub(crate) const ZERO_BASED: Self = Self(bindings::IB_ZERO_BASED);

    /// Returns whether the set has `flag`.
    #[inline]
    pub(crate) fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    /// Returns the set with `flag` added.
    pub(crate) fn with(self, flag: Self) -> Self {
        Self(self.0 | flag.0)
    }
}

/// The pinned memory of a new region, and how it is to appear.
pub(crate) struct UserMr<M = Umem> {
    /// The memory. The driver must keep a [`Umem`] while the device can reach it.
    pub(crate) umem: M,
    /// The address that work requests use for the first byte.
    pub(crate) iova: u64,
    /// The length in bytes.
    pub(crate) length: u64,
    /// What may be done with the region.
    pub(crate) access: Access,
}

/// The verbs of memory regions.
#[vtable]
pub(crate) trait Operations: pd::Operations {
    /// The driver's data for a `struct ib_mr`. Dropping it destroys the region.
    type Mr: Send + Sync;

    /// Creates the region of all DMA addresses, for the kernel.
    fn get_dma_mr(&self, pd: &Self::Pd) -> Result<(Self::Mr, u32)>;

    /// Creates a region over memory of a process.
    fn reg_user_mr(&self, pd: &Self::Pd, mr: UserMr) -> Result<(Self::Mr, u32)>;

    /// Creates a region over a dma-buf, which stays pinned until `revoke_mr` has returned.
    fn reg_user_mr_dmabuf(
        &self,
        _pd: &Self::Pd,
        _mr: UserMr<DmabufPages<'_>>,
    ) -> Result<(Self::Mr, u32)> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Ends the device's access to a region over a dma-buf, but keeps its key from being used again.
    ///
    /// Runs when the exporter takes the memory back, and also before the drop. Calls never overlap
    /// with each other or with `dereg_mr`. The core lets no window be bound to such a region.
    fn revoke_mr(_mr: &Self::Mr) {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Creates an empty region, which a work request can register with up to `max_num_sg` pages.
    fn alloc_mr(&self, _pd: &Self::Pd, _max_num_sg: u32) -> Result<(Self::Mr, u32)> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Forgets a region's pages at the start of `map_mr_sg`. Must not sleep.
    fn clear_pages(_mr: &Self::Mr) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Appends a page during `map_mr_sg`, or fails if there is no room. Must not sleep.
    fn set_page(_mr: &Self::Mr, _dma_addr: u64) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Runs before the drop, and may refuse the destroy. After an error the region must still work.
    ///
    /// `may_refuse` says whether a process gets the error. If not, the core tries once more after
    /// the process's other objects are gone, and leaks the region if that fails too.
    fn dereg_mr(_mr: &Self::Mr, _pd: &Self::Pd, _may_refuse: bool) -> Result {
        Ok(())
    }

    /// Adds the driver's fields to the region's entry in `rdma resource show`.
    fn fill_res_mr_entry(_mr: &Self::Mr, _attrs: &mut DriverAttrs) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }
}

/// Unlike other objects, a region is allocated here and not by the core.
pub(super) type Mr<T> = Object<bindings::ib_mr, <T as Operations>::Mr, SetOnce<Dmabuf>>;

pub(super) const fn add_operations<T: Operations>(ops: &mut bindings::ib_device_ops) {
    ops.get_dma_mr = Some(get_dma_mr_callback::<T>);
    ops.reg_user_mr = Some(reg_user_mr_callback::<T>);
    ops.dereg_mr = Some(dereg_mr_callback::<T>);
    assert!(T::HAS_REG_USER_MR_DMABUF == T::HAS_REVOKE_MR);
    if T::HAS_REG_USER_MR_DMABUF {
        ops.reg_user_mr_dmabuf = Some(reg_user_mr_dmabuf_callback::<T>);
    }
    if T::HAS_ALLOC_MR {
        ops.alloc_mr = Some(alloc_mr_callback::<T>);
        ops.map_mr_sg = Some(map_mr_sg_callback::<T>);
    }
    if T::HAS_FILL_RES_MR_ENTRY {
        ops.fill_res_mr_entry = Some(fill_res_mr_entry_callback::<T>);
    }
}

/// Returns a new region with the data that `verb` makes, and with no dma-buf.
///
/// # Safety
///
/// `pd` is a live PD of a device of `T`.
unsafe fn create<T: Operations>(
    pd: *mut bindings::ib_pd,
    (iova, length): (u64, u64),
    verb: impl FnOnce(&Device<T>, &T::Pd) -> Result<(T::Mr, u32)>,
) -> Result<*mut bindings::ib_mr> {
    let mut memory = KBox::<Mr<T>>::new_uninit(GFP_KERNEL | __GFP_ZERO)?;
    let raw = memory.as_mut_ptr().cast::<bindings::ib_mr>();
    // SAFETY: The caller vouches for the PD.
    let (device, pd) = unsafe { pd::with_device::<T>(pd) };
    let (data, key) = verb(device, pd)?;
    // SAFETY: The allocation is new and zeroed, as the core expects its part to be. After a success
    // it is leaked, and only `dereg_mr_callback` frees it.
    unsafe {
        Mr::<T>::init(raw, SetOnce::new(), Ok(data))?;
        (*raw).lkey = key;
        (*raw).rkey = key;
        (*raw).iova = iova;
        (*raw).length = length;
    }
    Ok(KBox::into_raw(memory).cast())
}

/// # Safety
///
/// Only the core calls this, as `get_dma_mr`.
unsafe extern "C" fn get_dma_mr_callback<T: Operations>(
    pd: *mut bindings::ib_pd,
    _access: c_int,
) -> *mut bindings::ib_mr {
    // SAFETY: By the core's contract the PD is ours.
    unsafe { create::<T>(pd, (0, 0), |device, pd| device.get_dma_mr(pd)) }
        .unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// Only the core calls this, as `reg_user_mr`.
unsafe extern "C" fn reg_user_mr_callback<T: Operations>(
    pd: *mut bindings::ib_pd,
    addr: u64,
    length: u64,
    iova: u64,
    flags: c_int,
    dmah: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    if !dmah.is_null() {
        return os::unsupported().to_ptr();
    }
    let verb = |device: &Device<T>, pd: &T::Pd| {
        // SAFETY: By the core's contract `udata` is null or that of the current verb.
        unsafe { udata::expect_no_data(udata) }?;
        // SAFETY: By the core's contract the current task is making this verb on the device.
        let umem = unsafe { Umem::get(device.untyped(), addr, length, flags) }?;
        let access = Access(flags as u32);
        device.reg_user_mr(
            pd,
            UserMr {
                umem,
                iova,
                length,
                access,
            },
        )
    };
    // SAFETY: By the core's contract the PD is ours.
    unsafe { create::<T>(pd, (iova, length), verb) }.unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// Only the core calls this, as `reg_user_mr_dmabuf`.
unsafe extern "C" fn reg_user_mr_dmabuf_callback<T: Operations>(
    pd: *mut bindings::ib_pd,
    offset: u64,
    length: u64,
    iova: u64,
    fd: c_int,
    flags: c_int,
    dmah: *mut bindings::ib_dmah,
    _: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_mr {
    if !dmah.is_null() {
        return os::unsupported().to_ptr();
    }
    let access = Access(flags as u32);
    let register = |umem: DmabufPages<'_>, locked: &Locked| {
        let mr = UserMr {
            umem,
            iova,
            length,
            access,
        };
        let verb = |device: &Device<T>, pd: &T::Pd| device.reg_user_mr_dmabuf(pd, mr);
        // SAFETY: By the core's contract the PD is ours.
        let raw = unsafe { create::<T>(pd, (iova, length), verb) }?;
        // SAFETY: Only `dereg_mr_callback` destroys the region, and it clears the callback first.
        unsafe { locked.set_revoke(revoke_callback::<T>, raw.cast()) };
        Ok(raw)
    };
    // SAFETY: By the core's contract the PD is alive, and so is its device, which is ours.
    let device = unsafe { device::from_raw((*pd).device) };
    // SAFETY: By the core's contract the current task is making this verb on the device.
    match unsafe { Dmabuf::import(device, fd, (offset, length), flags, register) } {
        Ok((dmabuf, raw)) => {
            // SAFETY: `create` has just made the region, and the core cannot destroy it yet.
            unsafe { Mr::<T>::from_raw(raw) }.state.populate(dmabuf);
            raw
        }
        Err(error) => error.to_ptr(),
    }
}

/// # Safety
///
/// Only the core calls this, with what [`reg_user_mr_dmabuf_callback`] gave it.
unsafe extern "C" fn revoke_callback<T: Operations>(raw: *mut c_void) {
    // SAFETY: The region is ours, and it is destroyed only once this callback has been cleared.
    T::revoke_mr(unsafe { Mr::<T>::from_raw(raw.cast()) });
}

/// # Safety
///
/// Only the core calls this, as `alloc_mr`.
unsafe extern "C" fn alloc_mr_callback<T: Operations>(
    pd: *mut bindings::ib_pd,
    mr_type: bindings::ib_mr_type,
    max_num_sg: u32,
) -> *mut bindings::ib_mr {
    let verb = |device: &Device<T>, pd: &T::Pd| match mr_type.0 {
        bindings::RDMA_RS_MR_TYPE_MEM_REG => device.alloc_mr(pd, max_num_sg),
        other => Err(device
            .log()
            .invalid(debug_fmt!("MR type {} is not supported", other))),
    };
    // SAFETY: By the core's contract the PD is ours.
    unsafe { create::<T>(pd, (0, 0), verb) }.unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// Only the core calls this, as `map_mr_sg`.
unsafe extern "C" fn map_mr_sg_callback<T: Operations>(
    raw: *mut bindings::ib_mr,
    list: *mut bindings::scatterlist,
    count: c_int,
    offset: *mut c_uint,
) -> c_int {
    from_result(|| {
        // SAFETY: By the core's contract the region is ours.
        T::clear_pages(unsafe { Mr::<T>::from_raw(raw) })?;
        // SAFETY: The arguments are passed on as they came, and the callback gets the same region.
        Ok(unsafe {
            bindings::ib_sg_to_pages(raw, list, count, offset, Some(set_page_callback::<T>))
        })
    })
}

/// # Safety
///
/// Only `ib_sg_to_pages` calls this, for [`map_mr_sg_callback`].
unsafe extern "C" fn set_page_callback<T: Operations>(
    raw: *mut bindings::ib_mr,
    addr: u64,
) -> c_int {
    // SAFETY: This is the region that `map_mr_sg_callback` was given.
    errno(|| T::set_page(unsafe { Mr::<T>::from_raw(raw) }, addr))
}

/// # Safety
///
/// Only the core calls this, as `dereg_mr`.
unsafe extern "C" fn dereg_mr_callback<T: Operations>(
    raw: *mut bindings::ib_mr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract `udata` is null or belongs to the current verb.
        unsafe { udata::expect_no_data(udata) }?;
        // SAFETY: By the core's contract the region is ours.
        let mr = unsafe { Mr::<T>::from_raw(raw) };
        // SAFETY: The core sets `pd` as soon as it has the region, and nothing changes it, since
        // regions cannot be re-registered in place.
        let (_, pd) = unsafe { pd::with_device::<T>((*raw).pd) };
        // SAFETY: If there is a `udata`, the union holds the region's `uobject`. Without one, the
        // call does not follow the pointer.
        let may_refuse =
            unsafe { udata::may_refuse_destroy(udata, (*raw).__bindgen_anon_1.uobject) };
        match mr.state.as_ref() {
            Some(dmabuf) if T::HAS_REVOKE_MR => dmabuf.with_lock(|locked| -> Result {
                T::dereg_mr(mr, pd, may_refuse)?;
                T::revoke_mr(mr);
                locked.clear_revoke();
                Ok(())
            })?,
            _ => T::dereg_mr(mr, pd, may_refuse)?,
        }
        // SAFETY: By the core's contract a success makes this the last call, and `create` leaked
        // this box.
        unsafe {
            Mr::<T>::destroy(raw);
            drop(KBox::from_raw(raw.cast::<MaybeUninit<Mr<T>>>()));
        }
        Ok(())
    })
}

/// # Safety
///
/// Only the core calls this, as `fill_res_mr_entry`.
unsafe extern "C" fn fill_res_mr_entry_callback<T: Operations>(
    message: *mut bindings::sk_buff,
    raw: *mut bindings::ib_mr,
) -> c_int {
    // SAFETY: By the core's contract the region is ours, and the message is lent to this call.
    unsafe {
        restrack::fill(
            message,
            &raw mut (*raw).res,
            || 0,
            |attrs| T::fill_res_mr_entry(Mr::<T>::from_raw(raw), attrs),
        )
    }
}
