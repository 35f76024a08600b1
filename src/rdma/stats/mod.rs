// SPDX-License-Identifier: GPL-2.0

//! Counters of the device, of its port and of sets of QPs.
//!
//! A driver implements [`Counters`] and [`Set`]. Its port counters cover all QPs, bound or not:
//! this module keeps the core from adding the sets to them.
//!
//! Lock order: the port's `rdma_hw_stats::lock`, `rdma_counter::lock`, a QP's [`Binding`], then
//! whatever the driver takes. A set's own `rdma_hw_stats::lock` comes before the driver's alone.
//!
//! C header: [`include/rdma/rdma_counter.h`](srctree/include/rdma/rdma_counter.h)

mod set;
mod table;

pub(super) use set::Binding;
pub(crate) use set::{
    LeavingQp,
    Set, //
};
pub(crate) use table::Table;

use core::ptr;

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
};

use super::{
    device,
    mad::PortCounters,
    object::errno, //
};
use crate::bindings;

/// Whose counters a [`Table`] lists.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Shown in sysfs alone. It has a counter, and none that is optional.
    Device,
    /// Shown in sysfs and by netlink. It has a counter.
    Port,
    /// Shown by netlink. If it has no counter, no QP can be bound.
    Set,
}

/// The counters of a device. Every method may sleep, and any user can cause a read.
pub(crate) trait Counters: Send + Sync {
    /// Returns the same table each time.
    fn table(&self, scope: Scope) -> &Table;

    /// Fills in the value of each counter of [`Scope::Device`].
    fn read_device(&self, values: &mut [u64]);

    /// Fills in the value of each counter of [`Scope::Port`].
    fn read_port(&self, values: &mut [u64]);

    /// Returns what `counters/` shows.
    fn read_standard(&self) -> PortCounters;

    /// Switches the port's optional counter at `index`. All start off.
    fn switch(&self, index: usize, on: bool) -> Result;

    /// Makes a set for a first QP. `optional` says whether it lists the optional counters.
    fn create_set(&self, optional: bool) -> Result<Arc<dyn Set>>;

    /// Forgets a set that has no QP, and frees its id.
    fn destroy_set(&self, id: u32);
}

/// Returns the size in bytes of a netlink reply, header included.
pub(crate) fn netlink_message_size() -> usize {
    bindings::RDMA_RS_NLMSG_GOODSIZE
}

/// Returns whether netlink pads 64-bit values to align them.
pub(crate) fn netlink_pads_values() -> bool {
    !cfg!(CONFIG_HAVE_EFFICIENT_UNALIGNED_ACCESS)
}

/// What this module keeps about a device.
pub(super) struct State {
    pub(super) counters: Arc<dyn Counters>,
    /// The port's live values, once the core has asked for them. It frees them only when it
    /// unregisters the device, after all QPs are gone.
    port_values: Atomic<*mut bindings::rdma_hw_stats>,
}

impl State {
    pub(super) fn new(counters: Arc<dyn Counters>) -> Self {
        Self {
            counters,
            port_values: Atomic::new(ptr::null_mut()),
        }
    }

    /// # Safety
    ///
    /// `device` is being registered or is registered by a `Registration`, throughout `'a`.
    pub(super) unsafe fn of<'a>(device: *mut bindings::ib_device) -> &'a Self {
        // SAFETY: The caller makes the same promise.
        &unsafe { device::state(device) }.stats
    }
}

pub(super) const fn add_operations(ops: &mut bindings::ib_device_ops) {
    ops.alloc_hw_device_stats = Some(alloc_device_callback);
    ops.alloc_hw_port_stats = Some(alloc_port_callback);
    ops.get_hw_stats = Some(read_callback);
    ops.modify_hw_stat = Some(switch_callback);
    set::add_operations(ops);
}

/// Returns the core's values for one of the device's tables, or null.
///
/// # Safety
///
/// `device` is ours, and the result goes to the core as the values of that device.
unsafe fn alloc(device: *mut bindings::ib_device, scope: Scope) -> *mut bindings::rdma_hw_stats {
    // SAFETY: The caller vouches for the device. Its state is only ever shared, so the table is
    // fixed until that is dropped, which is after the core has unregistered the device.
    unsafe { State::of(device).counters.table(scope).alloc_values() }
}

/// # Safety
///
/// Only the core calls this, as `alloc_hw_device_stats`.
unsafe extern "C" fn alloc_device_callback(
    device: *mut bindings::ib_device,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: By the core's contract the device is ours.
    unsafe { alloc(device, Scope::Device) }
}

/// # Safety
///
/// Only the core calls this, as `alloc_hw_port_stats`.
unsafe extern "C" fn alloc_port_callback(
    device: *mut bindings::ib_device,
    _port: u32,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: By the core's contract the device is ours.
    unsafe { alloc(device, Scope::Port) }
}

/// # Safety
///
/// Only the core calls this, as `get_hw_stats`.
unsafe extern "C" fn read_callback(
    device: *mut bindings::ib_device,
    stats: *mut bindings::rdma_hw_stats,
    port: u32,
    _index: c_int,
) -> c_int {
    // SAFETY: By the core's contract the device is ours. The core uses these values only under
    // `stats->lock`, which it holds now unless it has yet to publish them.
    let (state, values) = unsafe { (State::of(device), table::values(stats)) };
    if port == 0 {
        state.counters.read_device(values);
    } else {
        state.port_values.store(stats, Relaxed);
        state.counters.read_port(values);
    }
    // Netlink sends as many values as this says, whatever index it asked for.
    values.len() as c_int
}

/// # Safety
///
/// Only the core calls this, as `modify_hw_stat`.
unsafe extern "C" fn switch_callback(
    device: *mut bindings::ib_device,
    _port: u32,
    index: c_uint,
    on: bool,
) -> c_int {
    // SAFETY: By the core's contract the device is ours.
    let state = unsafe { State::of(device) };
    errno(|| state.counters.switch(index as usize, on))
}
