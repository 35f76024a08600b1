// SPDX-License-Identifier: GPL-2.0

//! Asynchronous events and completion notifications.
//!
//! A driver gets a handle with each CQ, each QP and the device, and may keep it for as long as it
//! likes, for example in an interrupt handler. A handle does nothing once its object is destroyed.
//!
//! The methods work in any context and do not sleep. They must not be called from within a verb,
//! since the owner's handler may take a lock that the verb's caller holds.

use core::ptr::NonNull;

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Release, //
        },
        Arc, //
    },
};

use super::{
    revocable::RevocablePtr,
    PORT, //
};
use crate::bindings;

/// Reports the events of a device to all its users.
#[derive(Clone)]
pub(crate) struct DeviceEvents(pub(super) Arc<RevocablePtr<bindings::ib_device>>);

impl DeviceEvents {
    pub(super) fn new() -> Result<Self> {
        RevocablePtr::new().map(Self)
    }

    /// Reports `IB_EVENT_DEVICE_FATAL` and `IB_EVENT_PORT_ERR`: the device has lost its objects.
    pub(crate) fn fatal(&self) {
        self.dispatch(bindings::IB_EVENT_DEVICE_FATAL);
        self.dispatch(bindings::IB_EVENT_PORT_ERR);
    }

    /// Reports `IB_EVENT_PORT_ACTIVE`.
    pub(crate) fn port_active(&self) {
        self.dispatch(bindings::IB_EVENT_PORT_ACTIVE);
    }

    fn dispatch(&self, what: bindings::ib_event_type) {
        self.0.with(|device| {
            let mut event: bindings::ib_event = pin_init::zeroed();
            event.device = device;
            event.element.port_num = PORT;
            event.event = what;
            // SAFETY: The pointer is set only while the device is registered. The core copies `event`.
            unsafe { bindings::ib_dispatch_event(&event) }
        });
    }
}

/// Calls the handlers of a CQ's owner, one at a time.
#[derive(Clone)]
pub(crate) struct CqEvents {
    pub(super) cq: Arc<RevocablePtr<bindings::ib_cq>>,
    /// Whether the owner may have armed the CQ. A process arms it without telling the kernel.
    was_armed: Arc<Atomic<bool>>,
}

impl CqEvents {
    pub(super) fn new(is_user: bool) -> Result<Self> {
        Ok(Self {
            cq: RevocablePtr::new()?,
            was_armed: Arc::new(Atomic::new(is_user), GFP_KERNEL)?,
        })
    }

    pub(super) fn set_armed(&self) {
        self.was_armed.store(true, Release);
    }

    /// Calls the CQ's `comp_handler`: there are completions to poll.
    pub(crate) fn comp(&self) {
        // The handler of an `IB_POLL_DIRECT` CQ, which is never armed, only warns.
        if !self.was_armed.load(Acquire) {
            return;
        }
        // SAFETY: `with` keeps the CQ alive. The core sets a kernel CQ's handler before it first
        // arms the CQ, and a process's before `create_cq`.
        self.cq.with(|cq| unsafe {
            if let Some(handler) = (*cq).comp_handler {
                handler(cq, (*cq).cq_context);
            }
        });
    }

    /// Reports `IB_EVENT_CQ_ERR`: the CQ has overflowed, or cannot be written.
    pub(crate) fn error(&self) {
        // SAFETY: `with` keeps the CQ alive, and the core sets these fields before `create_cq`.
        self.cq.with(|cq| unsafe {
            let mut event: bindings::ib_event = pin_init::zeroed();
            event.device = (*cq).device;
            event.element.cq = cq;
            event.event = bindings::IB_EVENT_CQ_ERR;
            if let Some(handler) = (*cq).event_handler {
                handler(&mut event, (*cq).cq_context);
            }
        });
    }
}

core_enum! {
    /// An asynchronous event of a QP, from `enum ib_event_type`.
    QpEvent {
        CommEst = IB_EVENT_COMM_EST,
        SqDrained = IB_EVENT_SQ_DRAINED,
        QpLastWqeReached = IB_EVENT_QP_LAST_WQE_REACHED,
        QpFatal = IB_EVENT_QP_FATAL,
        QpReqErr = IB_EVENT_QP_REQ_ERR,
        QpAccessErr = IB_EVENT_QP_ACCESS_ERR,
    }
}

/// Reports the events of a QP to its owner, and names the QP in work completions.
#[derive(Clone)]
pub(crate) struct QpEvents(pub(super) Arc<RevocablePtr<bindings::ib_qp>>);

impl QpEvents {
    pub(super) fn new() -> Result<Self> {
        RevocablePtr::new().map(Self)
    }

    /// Calls the QP's `event_handler`.
    pub(crate) fn report(&self, what: QpEvent) {
        // SAFETY: `with` keeps the QP alive, and the core sets these fields before `create_qp`.
        self.0.with(|qp| unsafe {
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
    pub(super) fn as_ptr(&self) -> Option<NonNull<bindings::ib_qp>> {
        NonNull::new(self.0.as_ptr())
    }
}
