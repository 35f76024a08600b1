// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use core::ptr::NonNull;

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    context::{
        self,
        User, //
    },
    cq::Cq,
    gate::Gate,
    object::{
        errno,
        Object, //
    },
    pd,
    qp_attributes::{
        Capacity,
        Change,
        Report, //
    },
    request::{
        ReceiveRequests,
        SendRequests, //
    },
    stats::{
        self,
        Binding, //
    },
    Driver,
    PORT, //
};
use crate::{
    bindings,
    os, //
};

core_enum! {
    /// The transports that a driver can offer.
    Type {
        /// The datagram QP that carries management traffic.
        Gsi = IB_QPT_GSI,
        Rc = IB_QPT_RC,
        Uc = IB_QPT_UC,
        Ud = IB_QPT_UD,
    }
}

impl Type {
    #[inline]
    pub(crate) fn is_datagram(self) -> bool {
        matches!(self, Self::Gsi | Self::Ud)
    }
}

core_enum! {
    /// What can happen to a QP apart from its completions.
    Event {
        Established = IB_EVENT_COMM_EST,
        SendQueueDrained = IB_EVENT_SQ_DRAINED,
        LastRequestReached = IB_EVENT_QP_LAST_WQE_REACHED,
        Fatal = IB_EVENT_QP_FATAL,
        InvalidRequest = IB_EVENT_QP_REQ_ERR,
        AccessViolation = IB_EVENT_QP_ACCESS_ERR,
    }
}

/// What a new QP is to be.
pub(crate) struct Creation<'a, T: Driver> {
    pub(crate) pd: &'a T::Pd,
    pub(crate) send_cq: &'a T::Cq,
    pub(crate) receive_cq: &'a T::Cq,
    pub(crate) kind: Type,
    /// The least that the QP must hold.
    pub(crate) capacity: Capacity,
    /// Every send request completes, whether it asks to or not.
    pub(crate) signal_all: bool,
    pub(crate) handle: Handle,
    pub(crate) user: Option<User<'a, T>>,
}

/// The driver's data for a queue pair.
pub(crate) trait Operations<T: Driver>: Sized + Send + Sync {
    fn new(device: &T, creation: Creation<'_, T>) -> Result<impl PinInit<Self, Error>>;

    /// Unique on the device, and below 2^24.
    fn number(&self) -> u32;

    /// What the QP really holds.
    fn capacity(&self) -> Capacity;

    /// After an error nothing has changed.
    fn modify(&self, device: &T, change: &Change) -> Result;

    /// `with_route` says whether the caller has asked for the route.
    fn query(&self, with_route: bool) -> Result<Report>;

    /// Called before the drop if the owner can keep the QP. After an error it must still be whole.
    fn release(&self) -> Result;

    /// Posts requests until one fails, which is then the last that it took. Must not sleep.
    fn post_send(&self, requests: &mut SendRequests<'_, T>) -> Result;

    /// Posts requests until one fails, which is then the last that it took. Must not sleep.
    fn post_receive(&self, requests: &mut ReceiveRequests<'_>) -> Result;
}

/// Names a QP in events and completions, from its creation until it is destroyed.
#[derive(Clone)]
pub(crate) struct Handle(Arc<Gate<bindings::ib_qp>>);

impl Handle {
    /// Calls the handler of the QP's owner. Works in any context, but not within an operation.
    pub(crate) fn report(&self, what: Event) {
        // SAFETY: The gate keeps the QP alive, and the core sets these fields before `create_qp`.
        self.0.pass(|qp| unsafe {
            let mut event: bindings::ib_event = pin_init::zeroed();
            event.device = (*qp).device;
            event.element.qp = qp;
            event.event = what as u32;
            if let Some(handler) = (*qp).event_handler {
                handler(&mut event, (*qp).qp_context);
            }
        });
    }

    #[inline]
    pub(super) fn address(&self) -> Option<NonNull<bindings::ib_qp>> {
        NonNull::new(self.0.address())
    }
}

/// What this module keeps about a QP.
pub(super) struct State {
    handle: Handle,
    pub(super) kind: Type,
    signal_all: bool,
    binding: Binding,
}

pub(super) type Qp<T> = Object<bindings::ib_qp, <T as Driver>::Qp, State>;

/// The counter set of a QP, whatever its driver.
///
/// # Safety
///
/// `raw` is a QP that this module has created, and exists throughout `'a`.
pub(super) unsafe fn binding<'a>(raw: *mut bindings::ib_qp) -> &'a Binding {
    // SAFETY: `Object` is `repr(C)`, so what precedes the driver's data does not depend on it.
    &unsafe { Object::<_, (), State>::from_raw(raw) }
        .state
        .binding
}

pub(super) const fn add_operations<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_qp = Qp::<T>::SIZE;
    ops.create_qp = Some(create_callback::<T>);
    ops.modify_qp = Some(modify_callback::<T>);
    ops.query_qp = Some(query_callback::<T>);
    ops.destroy_qp = Some(destroy_callback::<T>);
}

/// # Safety
///
/// Only the core calls this, as `create_qp`.
unsafe extern "C" fn create_callback<T: Driver>(
    raw: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract `attr` is lent to us, and it sets `pd` before this call.
        let (attr, pd) = unsafe { (&mut *attr, (*raw).pd) };
        let kind = Type::try_from(attr.qp_type).map_err(|_| os::unsupported())?;
        if !attr.srq.is_null() || !attr.rwq_ind_tbl.is_null() {
            return Err(os::unsupported());
        }
        if pd.is_null() || attr.send_cq.is_null() || attr.recv_cq.is_null() {
            return Err(EINVAL);
        }
        let state = State {
            handle: Handle(Gate::closed()?),
            kind,
            signal_all: attr.sq_sig_type == bindings::IB_SIGNAL_ALL_WR,
            binding: Binding::new()?,
        };
        // SAFETY: By the core's contract the domain and both queues, which are not null, are ours.
        let ((device, pd), send_cq, receive_cq, user) = unsafe {
            (
                pd::with_device::<T>(pd),
                Cq::<T>::from_raw(attr.send_cq),
                Cq::<T>::from_raw(attr.recv_cq),
                User::from_raw((*raw).device, udata),
            )
        };
        let creation = Creation {
            pd,
            send_cq: &**send_cq,
            receive_cq: &**receive_cq,
            kind,
            capacity: Capacity::from_raw(&attr.cap),
            signal_all: state.signal_all,
            handle: state.handle.clone(),
            user,
        };
        let data = T::Qp::new(device, creation)?;
        // SAFETY: By the core's contract `raw` is new and ours alone during this call, and is
        // freed only after a failure or `destroy_callback`, which closes the gate.
        unsafe {
            Qp::<T>::init(raw, state, data)?;
            let qp = Qp::<T>::from_raw(raw);
            (*raw).qp_num = qp.number();
            qp.capacity().write_to(&mut attr.cap);
            qp.state.handle.0.open(raw);
        }
        Ok(())
    })
}

/// # Safety
///
/// Only the core calls this, as `modify_qp`.
unsafe extern "C" fn modify_callback<T: Driver>(
    raw: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_attr,
    mask: c_int,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract `udata` is null or that of the current call.
        unsafe { context::expect_no_data(udata) }?;
        // SAFETY: By the core's contract the QP is ours and `attr` is valid; `_ib_modify_qp` fills
        // in the source GID.
        let (qp, device, change) = unsafe {
            let qp = Qp::<T>::from_raw(raw);
            let change = Change::from_raw(&*attr, mask as u32, qp.state.kind)?;
            (qp, pd::with_device::<T>((*raw).pd).0, change)
        };
        let modify = || qp.modify(device, &change);
        if change.is_reset() {
            // SAFETY: By the core's contract the QP is ours, and exists during this call.
            unsafe { stats::Qp::from_raw(raw) }.around_reset(&modify)
        } else {
            modify()
        }
    })
}

/// # Safety
///
/// Only the core calls this, as `query_qp`.
unsafe extern "C" fn query_callback<T: Driver>(
    raw: *mut bindings::ib_qp,
    out: *mut bindings::ib_qp_attr,
    mask: c_int,
    init_out: *mut bindings::ib_qp_init_attr,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract the QP is ours.
        let qp = unsafe { Qp::<T>::from_raw(raw) };
        let mut attr = qp.query(mask as u32 & bindings::IB_QP_AV != 0)?.to_raw();
        qp.capacity().write_to(&mut attr.cap);

        let mut init: bindings::ib_qp_init_attr = pin_init::zeroed();
        init.cap = attr.cap;
        init.qp_type = qp.state.kind as u32;
        init.port_num = PORT;
        init.sq_sig_type = match qp.state.signal_all {
            true => bindings::IB_SIGNAL_ALL_WR,
            false => bindings::IB_SIGNAL_REQ_WR,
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
unsafe extern "C" fn destroy_callback<T: Driver>(
    raw: *mut bindings::ib_qp,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract `udata` is null or that of the current call.
        unsafe { context::expect_no_data(udata) }?;
        // SAFETY: By the core's contract the QP is ours, and a success makes this the last call on
        // it. An `ib_uqp_object` starts with its `ib_uobject`.
        unsafe {
            stats::Qp::from_raw(raw).leave_if_unlisted();
            if context::may_refuse_destroy(udata, (*raw).uobject.cast()) {
                Qp::<T>::from_raw(raw).release()?;
            }
            Qp::<T>::from_raw(raw).state.handle.0.close();
            Qp::<T>::destroy(raw);
        }
        Ok(())
    })
}
