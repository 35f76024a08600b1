// SPDX-License-Identifier: GPL-2.0

//! Completion queues.
//!
//! Implement [`Operations`]. `create_cq` gets a [`CqEvents`], which the driver calls when an armed
//! CQ has a completion. Only the kernel's CQs are polled and armed through these verbs.

use core::mem::MaybeUninit;

use kernel::{
    error::{
        from_result,
        VTABLE_DEFAULT_ERROR, //
    },
    prelude::*, //
};

use super::{
    device::Device,
    event::CqEvents,
    object::{
        errno,
        Object, //
    },
    restrack::{
        self,
        DriverAttrs,
        Hidden, //
    },
    ucontext::{
        self,
        Udata, //
    },
    udata,
    wc::WcArray, //
};
use crate::{
    bindings,
    os::debug_fmt, //
};

/// The completion that is to cause the next notification, from `enum ib_cq_notify_flags`.
#[derive(Clone, Copy)]
pub(crate) enum Notify {
    /// Any completion.
    NextComp,
    /// A failed one, or that of a solicited message.
    Solicited,
}

/// The arguments of `create_cq`, as in `struct ib_cq_init_attr`.
pub(crate) struct CqInitAttr<'a, T: Operations> {
    /// The least number of entries that the CQ must hold.
    pub(crate) cqe: u32,
    /// The completion vector, which the core has not checked for a kernel user.
    pub(crate) comp_vector: u32,
    /// The handle through which the driver notifies the CQ's owner.
    pub(crate) events: CqEvents,
    /// The process's request, unless the CQ is the kernel's.
    pub(crate) udata: Option<Udata<'a, T::Ucontext>>,
}

/// The verbs of completion queues.
#[vtable]
pub(crate) trait Operations: ucontext::Operations {
    /// The driver's data for a `struct ib_cq`. It is dropped after the QPs that use the CQ.
    type Cq: Send + Sync;

    /// Creates a CQ.
    fn create_cq(&self, attr: CqInitAttr<'_, Self>) -> Result<impl PinInit<Self::Cq, Error>>;

    /// Adds completions to `wc` until that is full or the CQ is empty. Must not sleep.
    fn poll_cq(cq: &Self::Cq, wc: &mut WcArray<'_>) -> Result;

    /// Asks for one notification, and returns whether a poll may find something now. Must not sleep.
    fn req_notify_cq(cq: &Self::Cq, notify: Notify) -> Result<bool>;

    /// Runs before the drop, if the destroy is a process's verb. After an error the CQ must still
    /// work.
    fn destroy_cq(_cq: &Self::Cq) -> Result {
        Ok(())
    }

    /// Adds the driver's fields to the CQ's entry in `rdma resource show`.
    fn fill_res_cq_entry(_cq: &Self::Cq, _attrs: &mut DriverAttrs) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }
}

pub(super) type Cq<T> = Object<bindings::ib_cq, <T as Operations>::Cq, CqEvents>;

pub(super) const fn add_operations<T: Operations>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_cq = Cq::<T>::SIZE;
    ops.create_cq = Some(create_cq_callback::<T>);
    ops.poll_cq = Some(poll_cq_callback::<T>);
    ops.req_notify_cq = Some(req_notify_cq_callback::<T>);
    ops.pre_destroy_cq = Some(pre_destroy_cq_callback::<T>);
    ops.destroy_cq = Some(destroy_cq_callback::<T>);
    if T::HAS_FILL_RES_CQ_ENTRY {
        ops.fill_res_cq_entry = Some(fill_res_cq_entry_callback::<T>);
    }
}

/// # Safety
///
/// Only the core calls this, as `create_cq`.
unsafe extern "C" fn create_cq_callback<T: Operations>(
    raw: *mut bindings::ib_cq,
    attr: *const bindings::ib_cq_init_attr,
    bundle: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    errno(|| {
        // SAFETY: The core sets `device` before this call, and by its contract the device is ours.
        let device = unsafe { Device::<T>::from_raw((*raw).device) };
        // SAFETY: By the core's contract `attr` is valid.
        let attr = unsafe { &*attr };
        let mut udata = None;
        if !bundle.is_null() {
            // SAFETY: The bundle is that of this create callback of the device.
            udata =
                unsafe { Udata::from_raw(device.as_raw(), bindings::rdma_rs_bundle_udata(bundle)) };
        }
        let cqe = c_int::try_from(attr.cqe).map_err(|_| {
            device
                .log()
                .invalid(debug_fmt!("a CQ cannot have {} entries", attr.cqe))
        })?;
        let events = CqEvents::new(udata.is_some())?;
        let data = device.create_cq(CqInitAttr {
            cqe: attr.cqe,
            comp_vector: attr.comp_vector,
            events: events.clone(),
            udata,
        })?;
        // SAFETY: By the core's contract `raw` is new and ours alone during this call, and is
        // freed only after a failure or `destroy_cq_callback`, which revokes the pointer.
        unsafe {
            Cq::<T>::init(raw, events.clone(), data)?;
            (*raw).cqe = cqe;
            events.cq.set(raw);
        }
        Ok(())
    })
}

/// # Safety
///
/// Only the core calls this, as `poll_cq`.
unsafe extern "C" fn poll_cq_callback<T: Operations>(
    raw: *mut bindings::ib_cq,
    num_entries: c_int,
    array: *mut bindings::ib_wc,
) -> c_int {
    let Ok(len @ 1..) = usize::try_from(num_entries) else {
        return 0;
    };
    // SAFETY: By the core's contract the CQ is ours.
    let cq = unsafe { Cq::<T>::from_raw(raw) };
    let array = array.cast::<MaybeUninit<bindings::ib_wc>>();
    // SAFETY: The caller of `ib_poll_cq` lends an array of `num_entries`.
    let array = unsafe { core::slice::from_raw_parts_mut(array, len) };
    let mut wc = WcArray::new(array);
    match T::poll_cq(cq, &mut wc) {
        Err(error) if wc.count() == 0 => error.to_errno(),
        _ => wc.count() as c_int,
    }
}

/// # Safety
///
/// Only the core calls this, as `req_notify_cq`.
unsafe extern "C" fn req_notify_cq_callback<T: Operations>(
    raw: *mut bindings::ib_cq,
    bindings::ib_cq_notify_flags(flags): bindings::ib_cq_notify_flags,
) -> c_int {
    let notify = if flags & bindings::RDMA_RS_CQ_SOLICITED == 0 {
        Notify::NextComp
    } else {
        Notify::Solicited
    };
    from_result(|| {
        // SAFETY: By the core's contract the CQ is ours.
        let cq = unsafe { Cq::<T>::from_raw(raw) };
        cq.state.set_armed();
        let missed = T::req_notify_cq(cq, notify)?;
        Ok((missed && flags & bindings::RDMA_RS_CQ_REPORT_MISSED_EVENTS != 0).into())
    })
}

/// Ends notifications. `ib_free_cq` stops the CQ's poller before `destroy_cq`, and a notification
/// between the two would start the poller again.
///
/// # Safety
///
/// `raw` is a live CQ of a device of `T`.
unsafe extern "C" fn pre_destroy_cq_callback<T: Operations>(raw: *mut bindings::ib_cq) -> c_int {
    // SAFETY: The caller vouches for the CQ.
    unsafe { Cq::<T>::from_raw(raw) }.state.cq.revoke();
    0
}

/// # Safety
///
/// Only the core calls this, as `destroy_cq`.
unsafe extern "C" fn destroy_cq_callback<T: Operations>(
    raw: *mut bindings::ib_cq,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract `udata` is null or belongs to the current verb.
        unsafe { udata::expect_no_data(udata) }?;
        // SAFETY: By the core's contract the CQ is ours, and a success makes this the last call
        // on it. An `ib_ucq_object` starts with its `ib_uobject`.
        unsafe {
            let hidden = Hidden::new(&raw mut (*raw).res);
            if udata::may_refuse_destroy(udata, (*raw).uobject.cast()) {
                T::destroy_cq(Cq::<T>::from_raw(raw)).inspect_err(|_| hidden.show())?;
            }
            pre_destroy_cq_callback::<T>(raw);
            Cq::<T>::destroy(raw);
        }
        Ok(())
    })
}

/// # Safety
///
/// Only the core calls this, as `fill_res_cq_entry`.
unsafe extern "C" fn fill_res_cq_entry_callback<T: Operations>(
    message: *mut bindings::sk_buff,
    raw: *mut bindings::ib_cq,
) -> c_int {
    // SAFETY: By the core's contract the CQ is ours, and the message is lent to this call.
    unsafe {
        restrack::fill(
            message,
            &raw mut (*raw).res,
            || 0,
            |attrs| T::fill_res_cq_entry(Cq::<T>::from_raw(raw), attrs),
        )
    }
}
