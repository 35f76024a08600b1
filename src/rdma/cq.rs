// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use core::mem::MaybeUninit;

use kernel::{
    error::from_result,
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
    completion::Completions,
    context::{
        self,
        User, //
    },
    device::Device,
    gate::Gate,
    object::{
        errno,
        Object, //
    },
    Driver, //
};
use crate::bindings;

/// Which completion is to cause the next notification.
#[derive(Clone, Copy)]
pub(crate) enum Arm {
    Any,
    Solicited,
}

/// The driver's data for a completion queue. It is dropped after the QPs that use the queue.
pub(crate) trait Operations<T: Driver>: Sized + Send + Sync {
    fn new(
        device: &T,
        entries: u32,
        vector: u32,
        events: Events,
        user: Option<&User<'_, T>>,
    ) -> Result<impl PinInit<Self, Error>>;

    /// Fills `out` until it is full or the queue is empty. Must not sleep.
    fn poll(&self, out: &mut Completions<'_>) -> Result;

    /// Asks for one notification, and returns whether a poll may find something now. Must not
    /// sleep.
    fn arm(&self, arm: Arm) -> Result<bool>;

    /// Called before the drop if the owner can keep the queue. After an error it must still work.
    fn release(&self) -> Result;
}

/// Calls the handlers of a queue's owner, one at a time, and not once the queue is being destroyed.
///
/// Works in any context, but must not be used from within an operation: the handler may take a
/// lock that the operation's caller holds.
#[derive(Clone)]
pub(crate) struct Events {
    gate: Arc<Gate<bindings::ib_cq>>,
    /// Whether the owner has ever asked for a notification. A process does so without the kernel.
    wanted: Arc<Atomic<bool>>,
}

impl Events {
    /// There are completions.
    pub(crate) fn notify(&self) {
        // A kernel user that only polls has a handler that warns.
        if !self.wanted.load(Acquire) {
            return;
        }
        // SAFETY: The gate keeps the queue alive. The core sets up a kernel queue's handler before
        // it first arms the queue, and a process's before `create_cq`.
        self.gate.pass(|cq| unsafe {
            if let Some(handler) = (*cq).comp_handler {
                handler(cq, (*cq).cq_context);
            }
        });
    }

    /// The queue has overflowed, or cannot be written.
    pub(crate) fn error(&self) {
        // SAFETY: The gate keeps the queue alive, and the core sets these fields before
        // `create_cq`.
        self.gate.pass(|cq| unsafe {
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

pub(super) type Cq<T> = Object<bindings::ib_cq, <T as Driver>::Cq, Events>;

pub(super) const fn add_operations<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_cq = Cq::<T>::SIZE;
    ops.create_cq = Some(create_callback::<T>);
    ops.poll_cq = Some(poll_callback::<T>);
    ops.req_notify_cq = Some(arm_callback::<T>);
    ops.pre_destroy_cq = Some(silence_callback::<T>);
    ops.destroy_cq = Some(destroy_callback::<T>);
}

/// # Safety
///
/// Only the core calls this, as `create_cq`.
unsafe extern "C" fn create_callback<T: Driver>(
    raw: *mut bindings::ib_cq,
    attr: *const bindings::ib_cq_init_attr,
    bundle: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract the arguments are valid, and `bundle` is null for the
        // kernel's queues. It sets `device`, which is ours, before this call.
        let (device, attr, user) = unsafe {
            let udata = match bundle.is_null() {
                true => core::ptr::null_mut(),
                false => bindings::rdma_rs_bundle_udata(bundle),
            };
            let device = (*raw).device;
            (
                Device::<T>::from_raw(device),
                &*attr,
                User::from_raw(device, udata),
            )
        };
        let entries = attr.cqe.try_into()?;
        let events = Events {
            gate: Gate::closed()?,
            wanted: Arc::new(Atomic::new(user.is_some()), GFP_KERNEL)?,
        };
        let data = T::Cq::new(
            device,
            attr.cqe,
            attr.comp_vector,
            events.clone(),
            user.as_ref(),
        )?;
        // SAFETY: By the core's contract `raw` is new and ours alone during this call, and is
        // freed only after a failure or `destroy_callback`, which closes the gate.
        unsafe {
            Cq::<T>::init(raw, events.clone(), data)?;
            (*raw).cqe = entries;
            events.gate.open(raw);
        }
        Ok(())
    })
}

/// # Safety
///
/// Only the core calls this, as `poll_cq`.
unsafe extern "C" fn poll_callback<T: Driver>(
    raw: *mut bindings::ib_cq,
    room: c_int,
    array: *mut bindings::ib_wc,
) -> c_int {
    let Ok(room @ 1..) = usize::try_from(room) else {
        return 0;
    };
    // SAFETY: By the core's contract the queue is ours, and the caller of `ib_poll_cq` lends an
    // array of `room` entries.
    let (cq, array) = unsafe {
        let array = array.cast::<MaybeUninit<bindings::ib_wc>>();
        (
            Cq::<T>::from_raw(raw),
            core::slice::from_raw_parts_mut(array, room),
        )
    };
    let mut out = Completions::new(array);
    match cq.poll(&mut out) {
        Err(error) if out.count() == 0 => error.to_errno(),
        _ => out.count() as c_int,
    }
}

/// # Safety
///
/// Only the core calls this, as `req_notify_cq`.
unsafe extern "C" fn arm_callback<T: Driver>(
    raw: *mut bindings::ib_cq,
    bindings::ib_cq_notify_flags(flags): bindings::ib_cq_notify_flags,
) -> c_int {
    let arm = match flags & bindings::RDMA_RS_CQ_SOLICITED {
        0 => Arm::Any,
        _ => Arm::Solicited,
    };
    from_result(|| {
        // SAFETY: By the core's contract the queue is ours.
        let cq = unsafe { Cq::<T>::from_raw(raw) };
        cq.state.wanted.store(true, Release);
        let missed = cq.arm(arm)?;
        Ok((missed && flags & bindings::RDMA_RS_CQ_REPORT_MISSED_EVENTS != 0).into())
    })
}

/// `ib_free_cq` stops the queue's poller before `destroy_cq`; a notification between the two would
/// start it again.
///
/// # Safety
///
/// `raw` is a live queue of a device of `T`.
unsafe extern "C" fn silence_callback<T: Driver>(raw: *mut bindings::ib_cq) -> c_int {
    // SAFETY: The caller vouches for the queue.
    unsafe { Cq::<T>::from_raw(raw) }.state.gate.close();
    0
}

/// # Safety
///
/// Only the core calls this, as `destroy_cq`.
unsafe extern "C" fn destroy_callback<T: Driver>(
    raw: *mut bindings::ib_cq,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract `udata` is null or that of the current call.
        unsafe { context::expect_no_data(udata) }?;
        // SAFETY: By the core's contract the queue is ours, and a success makes this the last call
        // on it. An `ib_ucq_object` starts with its `ib_uobject`.
        unsafe {
            if context::may_refuse_destroy(udata, (*raw).uobject.cast()) {
                Cq::<T>::from_raw(raw).release()?;
            }
            silence_callback::<T>(raw);
            Cq::<T>::destroy(raw);
        }
        Ok(())
    })
}
