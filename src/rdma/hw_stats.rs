// SPDX-License-Identifier: GPL-2.0

//! The callbacks for the counters of the device and of the port.
//!
//! The registration calls [`add_operations`], which leaves out a scope that has no counters.

use core::time::Duration;

use kernel::prelude::*;

use super::{
    device,
    object::errno,
    stats::{
        table,
        workarounds::Layout,
        Scope, //
    },
};
use crate::bindings;

pub(super) fn add_operations(ops: &mut bindings::ib_device_ops, layout: &Layout) {
    ops.get_hw_stats = Some(get_hw_stats_callback);
    if layout.device_len() != 0 {
        ops.alloc_hw_device_stats = Some(alloc_hw_device_stats_callback);
    }
    if !layout.port.is_empty() {
        ops.alloc_hw_port_stats = Some(alloc_hw_port_stats_callback);
        ops.modify_hw_stat = Some(modify_hw_stat_callback);
    }
}

/// # Safety
///
/// Only the core calls this, as `alloc_hw_device_stats`.
unsafe extern "C" fn alloc_hw_device_stats_callback(
    device: *mut bindings::ib_device,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: By the core's contract the device is ours.
    let layout = unsafe { &device::from_raw(device).state.stats.layout };
    // SAFETY: The device is unregistered before its state is dropped.
    unsafe { layout.alloc(Scope::Device) }
}

/// # Safety
///
/// Only the core calls this, as `alloc_hw_port_stats`.
unsafe extern "C" fn alloc_hw_port_stats_callback(
    device: *mut bindings::ib_device,
    _port: u32,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: By the core's contract the device is ours.
    let layout = unsafe { &device::from_raw(device).state.stats.layout };
    // SAFETY: The device is unregistered before its state is dropped.
    unsafe { layout.alloc(Scope::Port) }
}

/// # Safety
///
/// Only the core calls this, as `get_hw_stats`.
unsafe extern "C" fn get_hw_stats_callback(
    device: *mut bindings::ib_device,
    stats: *mut bindings::rdma_hw_stats,
    port: u32,
    index: c_int,
) -> c_int {
    // SAFETY: By the core's contract the device is ours.
    let state = unsafe { &device::from_raw(device).state.stats };
    // SAFETY: By the core's contract `stats` stays allocated during the call.
    let lifespan = unsafe { table::lifespan(stats) };
    let (scope, count, max_age) = if port == 0 {
        (Scope::Device, state.layout.device_len(), lifespan)
    } else {
        // Netlink wants the card's present values, and sysfs asks only once its copy is too old.
        (Scope::Port, state.layout.port.len(), Duration::ZERO)
    };
    // Returning `index` tells sysfs that only that value is new, so sysfs asks again for each
    // other.
    let (wanted, returned) = match (scope, index as usize) {
        (Scope::Port, _) => (0..count, state.layout.returned(!lifespan.is_zero())),
        (_, one) if one < count => (one..one + 1, index),
        _ => (0..count, count as c_int),
    };
    if scope == Scope::Port {
        // SAFETY: The core has passed these values for the port.
        unsafe { state.note_port_values(stats) };
    }
    // SAFETY: The values were allocated from the layout for this scope. The core uses them only
    // under `stats->lock`, which it holds now unless it has yet to publish them.
    let values = unsafe { table::values(stats, wanted.clone()) };
    state
        .counters
        .get_hw_stats(scope, max_age, wanted.start, values);
    returned
}

/// # Safety
///
/// Only the core calls this, as `modify_hw_stat`.
unsafe extern "C" fn modify_hw_stat_callback(
    device: *mut bindings::ib_device,
    _port: u32,
    index: c_uint,
    enable: bool,
) -> c_int {
    // SAFETY: By the core's contract the device is ours.
    let counters = &unsafe { device::from_raw(device) }.state.stats.counters;
    errno(|| counters.modify_hw_stat(index as usize, enable))
}
