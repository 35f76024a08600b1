// SPDX-License-Identifier: GPL-2.0

//! Sets of QPs whose counters are summed. The core calls such a set a counter.
//!
//! A device that counts for each QP overrides every method of [`Operations`], and has a table for
//! `Scope::Set`.
//!
//! The callbacks reach the core's lists and locks through [`super::stats::workarounds`].
//!
//! C header: [`include/rdma/rdma_counter.h`](srctree/include/rdma/rdma_counter.h)

use kernel::{
    error::VTABLE_DEFAULT_ERROR,
    prelude::*, //
};

use super::{
    device::{
        self,
        Device, //
    },
    object::errno,
    qp::{
        self,
        Qp, //
    },
    restrack::Hidden,
    stats::{
        workarounds::{
            BindError,
            Counter, //
        },
        IbQp,
        Scope,
        Sets, //
    },
};
use crate::{
    bindings,
    os::debug_fmt, //
};

/// The verbs of sets. The binds and unbinds of one QP never overlap.
///
/// A QP that is destroyed is not unbound. It must leave its set in `pre_destroy_qp`.
#[vtable]
pub(crate) trait Operations: qp::Operations {
    /// Returns the device's sets.
    fn sets(&self) -> &dyn Sets {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Makes a QP a member of `set`, and of no other.
    fn bind_qp(&self, _set: u32, _qp: &Self::Qp, _ib_qp: &IbQp) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Takes a QP out of its set, if it is in one.
    fn unbind_qp(&self, _qp: &Self::Qp, _ib_qp: &IbQp) {
        build_error!(VTABLE_DEFAULT_ERROR)
    }
}

pub(super) const fn add_operations<T: Operations>(ops: &mut bindings::ib_device_ops) {
    if T::HAS_BIND_QP {
        ops.size_rdma_counter = size_of::<Counter>();
        ops.counter_init = Some(init_callback);
        ops.counter_alloc_stats = Some(alloc_stats_callback);
        ops.counter_bind_qp = Some(bind_qp_callback::<T>);
        ops.counter_unbind_qp = Some(unbind_qp_callback::<T>);
        ops.counter_update_stats = Some(update_stats_callback::<T>);
        ops.counter_dealloc = Some(dealloc_callback::<T>);
    }
}

/// Does nothing. If a counter's first bind fails, the core frees the counter without a callback. So
/// the driver's set is created in that bind.
extern "C" fn init_callback(_counter: *mut bindings::rdma_counter) {}

/// # Safety
///
/// Only the core calls this, as `counter_alloc_stats`.
unsafe extern "C" fn alloc_stats_callback(
    counter: *mut bindings::rdma_counter,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: By the core's contract the counter is ours, and is freed before the device's state.
    unsafe {
        let state = &device::from_raw((*counter).device).state.stats;
        state.layout.alloc(Scope::Set)
    }
}

/// # Safety
///
/// Only the core calls this, as `counter_bind_qp`.
unsafe extern "C" fn bind_qp_callback<T: Operations>(
    counter: *mut bindings::rdma_counter,
    qp: *mut bindings::ib_qp,
    _port: u32,
) -> c_int {
    // SAFETY: The core has a reference to the counter, which has the size that we asked for.
    let counter = unsafe { Counter::from_raw(counter) };
    // SAFETY: By the core's contract the QP is ours, and outlives this call.
    let (device, qp, ib_qp) = unsafe { parts::<T>(qp) };
    let state = &device.state.stats;
    let sets = device.sets();
    errno(|| {
        let is_new = counter.id() == 0;
        if is_new {
            let id = sets.create_set()?;
            // SAFETY: A counter that has no id is in its first bind.
            unsafe { state.init_counter(counter, id.get()) };
        }
        let set = counter.id();
        let capacity = sets.listable_qps(counter.has_optional());
        let join = || device.bind_qp(set, qp, ib_qp);
        // SAFETY: The counter and the QP are this callback's.
        let Err(error) =
            (unsafe { state.bind(counter, ib_qp, &qp.state.changing, capacity, join) })
        else {
            return Ok(());
        };
        if is_new {
            sets.destroy_set(set);
        }
        match error {
            BindError::IsBound => Err(device
                .log()
                .invalid(debug_fmt!("QP {} is already in a set", ib_qp.qp_num()))),
            BindError::IsFull => {
                sets.count_refused_bind();
                Err(ENOSPC)
            }
            BindError::Other(error) => Err(error),
        }
    })
}

/// # Safety
///
/// Only the core calls this, as `counter_unbind_qp`.
unsafe extern "C" fn unbind_qp_callback<T: Operations>(
    qp: *mut bindings::ib_qp,
    _port: u32,
) -> c_int {
    // SAFETY: By the core's contract the QP is ours, and outlives this call.
    let (device, qp, ib_qp) = unsafe { parts::<T>(qp) };
    let state = &device.state.stats;
    let leave = || device.unbind_qp(qp, ib_qp);

    // SAFETY: The QP is this callback's.
    if unsafe { state.unbind(ib_qp, &qp.state.changing, leave, device.sets()) } {
        return 0;
    }
    let log = device.log();
    errno(|| Err(log.invalid(debug_fmt!("QP {} has left its set", ib_qp.qp_num()))))
}

/// # Safety
///
/// Only the core calls this, as `counter_update_stats`.
unsafe extern "C" fn update_stats_callback<T: Operations>(
    raw: *mut bindings::rdma_counter,
) -> c_int {
    // SAFETY: By the core's contract the counter's device is ours.
    let device = unsafe { Device::<T>::from_raw((*raw).device) };
    // SAFETY: The core keeps the counter, which has the size that we asked for.
    let counter = unsafe { Counter::from_raw(raw) };

    // SAFETY: The counter is this callback's.
    unsafe { device.state.stats.update(counter, device.sets()) };
    0
}

/// # Safety
///
/// Only the core calls this, as `counter_dealloc`.
unsafe extern "C" fn dealloc_callback<T: Operations>(raw: *mut bindings::rdma_counter) -> c_int {
    // SAFETY: By the core's contract the counter is ours, and its first bind has succeeded.
    unsafe {
        // Restrack finds a set by its id, which the next set may take as soon as it is free.
        Hidden::new(&raw mut (*raw).res);
        Device::<T>::from_raw((*raw).device)
            .sets()
            .destroy_set((*raw).id);
    }
    0
}

/// Returns the device of a QP, the QP with the driver's data, and the core's part of it.
///
/// # Safety
///
/// `raw` is a QP of a device of `T`, and outlives `'a`.
unsafe fn parts<'a, T: Operations>(
    raw: *mut bindings::ib_qp,
) -> (&'a Device<T>, &'a Qp<T>, &'a IbQp) {
    // SAFETY: The caller vouches for the QP, which its device outlives.
    unsafe {
        let device = Device::<T>::from_raw((*raw).device);
        (device, Qp::<T>::from_raw(raw), IbQp::from_raw(raw))
    }
}
