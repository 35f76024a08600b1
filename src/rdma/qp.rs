// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.
//!
//! Implement [`Operations`]. In `modify_qp`, check the change with [`QpChange::transition`] before
//! acting on it. Only the kernel's QPs are posted to through these verbs.

use core::{
    ops::Deref,
    ptr::NonNull, //
};

use kernel::{
    error::VTABLE_DEFAULT_ERROR,
    new_mutex,
    prelude::*,
    sync::Mutex, //
};

use super::{
    ah,
    cq::{
        self,
        Cq, //
    },
    device::Device,
    event::QpEvents,
    mr,
    object::{
        errno,
        Object, //
    },
    pd,
    qp_attr::{
        QpCap,
        QpChange,
        QpStatus,
        QpType, //
    },
    restrack::{
        self,
        DriverAttrs,
        Hidden, //
    },
    stats::IbQp,
    ucontext::Udata,
    udata,
    wr::{
        RecvWrList,
        SendWrList, //
    },
    PORT, //
};
use crate::{
    bindings,
    os::{
        self,
        debug_fmt, //
    },
};

/// The arguments of `create_qp`, as in `struct ib_qp_init_attr`.
pub(crate) struct QpInitAttr<'a, T: Operations> {
    /// The QP's protection domain.
    pub(crate) pd: &'a T::Pd,
    /// The module that created the PD, or `None` for a process's QP. `rdma_cm` creates the QPs of
    /// its clients, so only the PD has the client's name.
    pub(crate) kern_name: Option<&'a CStr>,
    /// The CQ of the send queue.
    pub(crate) send_cq: &'a T::Cq,
    /// The CQ of the receive queue.
    pub(crate) recv_cq: &'a T::Cq,
    /// The transport.
    pub(crate) qp_type: QpType,
    /// The least that the QP must hold.
    pub(crate) cap: QpCap,
    /// Whether every send request completes, whatever its flags say.
    pub(crate) sq_sig_all: bool,
    /// The handle through which the driver reports the QP's events and completions.
    pub(crate) events: QpEvents,
    /// The process's request, unless the QP is the kernel's.
    pub(crate) udata: Option<Udata<'a, T::Ucontext>>,
}

/// The attributes that a query asks for. The driver may report more.
#[derive(Clone, Copy)]
pub(crate) struct QueryMask(u32);

impl QueryMask {
    /// Returns whether the mask has `IB_QP_AV`.
    pub(crate) fn has_ah_attr(self) -> bool {
        self.0 & bindings::IB_QP_AV != 0
    }

    /// Returns whether the mask is empty, as in the query of `rdma resource show`.
    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }
}

/// The QPs of a device that are in restrack.
pub(crate) struct Qps<'a, T>(&'a Device<T>);

impl<T: Operations> Qps<'_, T> {
    /// Takes a reference to a QP. Returns `None` for QP 1, and for a QP that is being created or
    /// destroyed.
    pub(crate) fn get(&self, qp_num: u32) -> Option<QpRef<'_, T>> {
        // SAFETY: The device is borrowed.
        let raw = NonNull::new(unsafe { bindings::rdma_rs_qp_get(self.0.as_raw(), qp_num) })?;
        // INVARIANT: The call has taken a reference.
        Some(QpRef {
            raw,
            _device: self.0,
        })
    }
}

/// A restrack reference to a QP. The QP's destroy waits until the reference is dropped.
///
/// # Invariants
///
/// This owns a reference to the QP's entry in restrack.
pub(crate) struct QpRef<'a, T> {
    raw: NonNull<bindings::ib_qp>,
    _device: &'a Device<T>,
}

impl<T: Operations> Deref for QpRef<'_, T> {
    type Target = T::Qp;

    fn deref(&self) -> &T::Qp {
        // SAFETY: The QP is one of our device, and its destroy callback waits for our reference.
        unsafe { Qp::<T>::from_raw(self.raw.as_ptr()) }
    }
}

impl<T> Drop for QpRef<'_, T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the reference is ours.
        unsafe { bindings::rdma_rs_qp_put(self.raw.as_ptr()) }
    }
}

/// The verbs of queue pairs.
#[vtable]
pub(crate) trait Operations: ah::Operations + cq::Operations + mr::Operations {
    /// The driver's data for a `struct ib_qp`. Dropping it destroys the QP.
    type Qp: Send + Sync;

    /// Creates a QP in the RESET state.
    fn create_qp(&self, attr: QpInitAttr<'_, Self>) -> Result<impl PinInit<Self::Qp, Error>>;

    /// Returns the QP's number, which is unique on the device and below 2^24. This is not called
    /// for the GSI QP, which is QP 1.
    fn qp_num(qp: &Self::Qp) -> u32;

    /// Returns what the QP really holds. For the kernel, a `max_send_sge` of 0 counts as 1.
    fn qp_cap(qp: &Self::Qp) -> QpCap;

    /// Changes the QP's state and attributes. After an error nothing must have changed.
    ///
    /// The modifies, binds and unbinds of one QP never overlap.
    fn modify_qp(&self, qp: &Self::Qp, change: &QpChange) -> Result;

    /// Returns the QP's state and attributes.
    fn query_qp(&self, _qp: &Self::Qp, _mask: QueryMask) -> Result<QpStatus> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Runs first in every destroy, when nothing else can reach the QP.
    fn pre_destroy_qp(_qp: &Self::Qp, _ib_qp: &IbQp) {}

    /// Runs before the drop, if the destroy is a process's verb. After an error the QP must still
    /// work.
    fn destroy_qp(_qp: &Self::Qp) -> Result {
        Ok(())
    }

    /// Posts send requests. After an error, the last one taken is the `bad_wr`. Must not sleep.
    fn post_send(qp: &Self::Qp, wrs: &mut SendWrList<'_, Self>) -> Result;

    /// Posts receive requests. After an error, the last one taken is the `bad_wr`. Must not sleep.
    fn post_recv(qp: &Self::Qp, wrs: &mut RecvWrList<'_>) -> Result;

    /// Returns the id that the QP's process had in the caller's namespace, or 0. The core loses it
    /// when the process ends, though a forked child may keep the QP.
    fn qp_pid(_qp: &Self::Qp) -> u32 {
        0
    }

    /// Adds the driver's fields to the QP's entry in `rdma resource show`. The core lists QPs in
    /// the order of their numbers, and first calls `query_qp` for each.
    fn fill_res_qp_entry(
        &self,
        _qp: &Self::Qp,
        _attrs: &mut DriverAttrs,
        _others: &Qps<'_, Self>,
    ) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }
}

/// What the callbacks keep about a QP, beside the driver's data.
#[pin_data]
pub(super) struct PerQpState {
    events: QpEvents,
    qp_type: QpType,
    sq_sig_all: bool,
    /// Serialises the QP's modifies, binds and unbinds, which the core does not. They hold it while
    /// they wait for the device, so code that only reads the QP must not take it.
    #[pin]
    pub(super) changing: Mutex<()>,
}

pub(super) type Qp<T> = Object<bindings::ib_qp, <T as Operations>::Qp, PerQpState>;

pub(super) const fn add_operations<T: Operations>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_qp = Qp::<T>::SIZE;
    ops.create_qp = Some(create_qp_callback::<T>);
    ops.modify_qp = Some(modify_qp_callback::<T>);
    ops.destroy_qp = Some(destroy_qp_callback::<T>);
    ops.post_send = Some(post_send_callback::<T>);
    ops.post_recv = Some(post_recv_callback::<T>);
    if T::HAS_QUERY_QP {
        ops.query_qp = Some(query_qp_callback::<T>);
    }
    if T::HAS_FILL_RES_QP_ENTRY {
        ops.fill_res_qp_entry = Some(fill_res_qp_entry_callback::<T>);
    }
}

/// # Safety
///
/// Only the core calls this, as `create_qp`.
unsafe extern "C" fn create_qp_callback<T: Operations>(
    raw: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract `attr` is lent to us.
        let attr = unsafe { &mut *attr };
        // SAFETY: The core sets `device` before this call, and by its contract the device is ours.
        let device = unsafe { Device::<T>::from_raw((*raw).device) };
        // SAFETY: The core sets `pd` before this call.
        let pd = unsafe { (*raw).pd };
        let qp_type = QpType::try_from(attr.qp_type).map_err(|_| os::unsupported())?;
        if !attr.srq.is_null() || !attr.rwq_ind_tbl.is_null() {
            return Err(os::unsupported());
        }
        if pd.is_null() || attr.send_cq.is_null() || attr.recv_cq.is_null() {
            return Err(device
                .log()
                .invalid(debug_fmt!("a QP needs a PD and both CQs")));
        }
        let events = QpEvents::new()?;
        let sq_sig_all = attr.sq_sig_type == bindings::IB_SIGNAL_ALL_WR;
        // SAFETY: The PD is not null. Its name is null or a string of the module that has made it,
        // which outlives the PD.
        let kern_name = unsafe {
            let name = bindings::rdma_rs_pd_kern_name(pd);
            if name.is_null() {
                None
            } else {
                Some(CStr::from_char_ptr(name))
            }
        };
        // SAFETY: By the core's contract the PD, which is not null, is ours.
        let (_, pd) = unsafe { pd::with_device::<T>(pd) };
        // SAFETY: By the core's contract the send CQ, which is not null, is ours.
        let send_cq = unsafe { Cq::<T>::from_raw(attr.send_cq) };
        // SAFETY: By the core's contract the receive CQ, which is not null, is ours.
        let recv_cq = unsafe { Cq::<T>::from_raw(attr.recv_cq) };
        // SAFETY: The core has passed `udata` to this create callback of `device`.
        let udata = unsafe { Udata::from_raw(device.as_raw(), udata) };
        let is_kernel = udata.is_none();
        let data = device.create_qp(QpInitAttr {
            pd,
            kern_name,
            send_cq: &**send_cq,
            recv_cq: &**recv_cq,
            qp_type,
            cap: QpCap::from_raw(&attr.cap),
            sq_sig_all,
            events: events.clone(),
            udata,
        })?;
        let state = pin_init!(PerQpState {
            events,
            qp_type,
            sq_sig_all,
            changing <- new_mutex!(()),
        });

        // SAFETY: By the core's contract `raw` is new and ours alone during this call, and is
        // freed only after a failure or `destroy_qp_callback`, which revokes the pointer.
        unsafe {
            Qp::<T>::init(raw, state, data)?;
            let qp = Qp::<T>::from_raw(raw);
            // The MAD layer indexes an array with the number of the GSI QP.
            (*raw).qp_num = match qp_type {
                QpType::Gsi => 1,
                _ => T::qp_num(qp),
            };
            let mut cap = T::qp_cap(qp);
            if is_kernel {
                // `rdma_rw_ctx_init` divides by `max_send_sge`.
                cap.max_send_sge = cap.max_send_sge.max(1);
            }
            cap.write_to(&mut attr.cap);
            qp.state.events.0.set(raw);
        }
        Ok(())
    })
}

/// # Safety
///
/// Only the core calls this, as `modify_qp`.
unsafe extern "C" fn modify_qp_callback<T: Operations>(
    raw: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_attr,
    mask: c_int,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract `udata` is null or belongs to the current verb.
        unsafe { udata::expect_no_data(udata) }?;
        // SAFETY: By the core's contract the QP is ours.
        let qp = unsafe { Qp::<T>::from_raw(raw) };
        // SAFETY: By the core's contract the QP's device is ours, and outlives the QP.
        let device = unsafe { Device::<T>::from_raw((*raw).device) };
        // SAFETY: By the core's contract `attr` is valid. `_ib_modify_qp` fills in the source GID.
        let change = unsafe { QpChange::from_raw(device, &*attr, mask as u32, qp.state.qp_type) }?;
        let _changing = qp.state.changing.lock();
        device.modify_qp(qp, &change)
    })
}

/// # Safety
///
/// Only the core calls this, as `query_qp`.
unsafe extern "C" fn query_qp_callback<T: Operations>(
    raw: *mut bindings::ib_qp,
    out: *mut bindings::ib_qp_attr,
    mask: c_int,
    init_out: *mut bindings::ib_qp_init_attr,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract the QP is ours.
        let qp = unsafe { Qp::<T>::from_raw(raw) };
        // SAFETY: By the core's contract the QP's device is ours, and outlives the QP.
        let device = unsafe { Device::<T>::from_raw((*raw).device) };
        let mut attr = device.query_qp(qp, QueryMask(mask as u32))?.to_raw();
        T::qp_cap(qp).write_to(&mut attr.cap);

        let mut init: bindings::ib_qp_init_attr = pin_init::zeroed();
        init.cap = attr.cap;
        init.qp_type = qp.state.qp_type as u32;
        init.port_num = PORT;
        init.sq_sig_type = if qp.state.sq_sig_all {
            bindings::IB_SIGNAL_ALL_WR
        } else {
            bindings::IB_SIGNAL_REQ_WR
        };
        // SAFETY: These fields are fixed once the QP exists, and by the core's contract both
        // outputs are lent to us.
        unsafe {
            init.event_handler = (*raw).registered_event_handler;
            init.qp_context = (*raw).qp_context;
            init.send_cq = (*raw).send_cq;
            init.recv_cq = (*raw).recv_cq;
            out.write(attr);
            init_out.write(init);
        }
        Ok(())
    })
}

/// # Safety
///
/// Only the core calls this, as `destroy_qp`.
unsafe extern "C" fn destroy_qp_callback<T: Operations>(
    raw: *mut bindings::ib_qp,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract `udata` is null or belongs to the current verb.
        unsafe { udata::expect_no_data(udata) }?;
        // SAFETY: By the core's contract the QP is ours, and a success makes this the last call on
        // it. An `ib_uqp_object` starts with its `ib_uobject`.
        unsafe {
            let hidden = Hidden::new(&raw mut (*raw).res);
            bindings::rdma_rs_counter_unbind_qp(raw);
            T::pre_destroy_qp(Qp::<T>::from_raw(raw), IbQp::from_raw(raw));
            if udata::may_refuse_destroy(udata, (*raw).uobject.cast()) {
                T::destroy_qp(Qp::<T>::from_raw(raw)).inspect_err(|_| hidden.show())?;
            }
            Qp::<T>::from_raw(raw).state.events.0.revoke();
            Qp::<T>::destroy(raw);
        }
        Ok(())
    })
}

/// # Safety
///
/// Only `ib_post_send` calls this.
unsafe extern "C" fn post_send_callback<T: Operations>(
    raw: *mut bindings::ib_qp,
    first: *const bindings::ib_send_wr,
    bad_wr: *mut *const bindings::ib_send_wr,
) -> c_int {
    // SAFETY: By the core's contract the QP is ours.
    let qp = unsafe { Qp::<T>::from_raw(raw) };
    // SAFETY: The list is for this QP, and is under the caller's contract until this returns.
    let mut wrs = unsafe { SendWrList::new(first, qp.state.qp_type.is_datagram()) };
    let result = T::post_send(qp, &mut wrs);
    // SAFETY: `ib_post_send` lends a place for the pointer even if its caller has none.
    errno(|| result.inspect_err(|_| unsafe { bad_wr.write(wrs.last_taken()) }))
}

/// # Safety
///
/// Only `ib_post_recv` calls this.
unsafe extern "C" fn post_recv_callback<T: Operations>(
    raw: *mut bindings::ib_qp,
    first: *const bindings::ib_recv_wr,
    bad_wr: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: By the core's contract the QP is ours.
    let qp = unsafe { Qp::<T>::from_raw(raw) };
    // SAFETY: The list is under the caller's contract until this returns.
    let mut wrs = unsafe { RecvWrList::new(first) };
    let result = T::post_recv(qp, &mut wrs);
    // SAFETY: `ib_post_recv` lends a place for the pointer even if its caller has none.
    errno(|| result.inspect_err(|_| unsafe { bad_wr.write(wrs.last_taken()) }))
}

/// # Safety
///
/// Only the core calls this, as `fill_res_qp_entry`.
unsafe extern "C" fn fill_res_qp_entry_callback<T: Operations>(
    message: *mut bindings::sk_buff,
    raw: *mut bindings::ib_qp,
) -> c_int {
    // SAFETY: By the core's contract the QP and its device are ours, and the message is lent to this
    // call.
    unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        let qp = Qp::<T>::from_raw(raw);
        let former_pid = || T::qp_pid(qp);
        restrack::fill(message, &raw mut (*raw).res, former_pid, |attrs| {
            device.fill_res_qp_entry(qp, attrs, &Qps(device))
        })
    }
}
