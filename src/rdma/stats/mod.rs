// SPDX-License-Identifier: GPL-2.0

//! Counters of the device, of its port and of sets of QPs.
//!
//! A driver implements [`Counters`]. Its port counters cover all QPs, bound or not: this module keeps
//! the core from adding the sets to them. [`internals`] has what that rests on.
//!
//! Lock order: the port's `rdma_hw_stats::lock`, a QP's [`Binding`], `rdma_counter::lock`,
//! `State::lists`, then whatever the driver takes. A set's own `rdma_hw_stats::lock` comes before the
//! driver's alone. Only the first two are held during a wait for the card.
//!
//! C header: [`include/rdma/rdma_counter.h`](srctree/include/rdma/rdma_counter.h)

mod internals;
mod set;
mod table;

pub(super) use set::Binding;
pub(crate) use set::Qp;
pub(crate) use table::Table;

use core::{
    ptr,
    time::Duration, //
};

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        Mutex, //
    },
};

use self::internals::Layout;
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
///
/// `lifespan` says how long values may be reused. The calls about one QP never overlap.
pub(crate) trait Counters: Send + Sync {
    /// Returns the same table each time.
    fn table(&self, scope: Scope) -> &Table;

    /// Fills in `values`, which are those of the device or of the port from index `first` on.
    fn read(&self, scope: Scope, lifespan: Duration, first: usize, values: &mut [u64]);

    /// Returns what `counters/` shows.
    fn read_standard(&self, lifespan: Duration) -> PortCounters;

    /// Switches the port's optional counter at `index`. All start off.
    fn switch(&self, index: usize, on: bool) -> Result;

    /// Makes an empty set, and returns its id, which is unique on the device and is not 0.
    fn create_set(&self) -> Result<u32>;

    /// Forgets a set. It may still have unlisted members, which are unbound later.
    fn destroy_set(&self, set: u32);

    /// Returns how many QPs netlink can list in a set, with or without the optional counters.
    fn listable_qps(&self, optional: bool) -> usize;

    /// Hears of a bind by hand that found the list full.
    fn count_refused_bind(&self);

    /// Adds a QP that is in no set.
    fn bind(&self, set: u32, qp: &Qp<'_>) -> Result;

    /// Removes a member, which still exists in hardware.
    fn unbind(&self, set: u32, qp: &Qp<'_>);

    /// Calls `reset`, which tries to move a member to RESET, and returns its result.
    fn around_reset(&self, qp: &Qp<'_>, reset: &dyn Fn() -> Result) -> Result;

    /// Returns the number of the member at `index`, in any order.
    fn member(&self, set: u32, index: usize) -> Option<u32>;

    /// Brings a set's values up to date, however long that takes.
    fn refresh_set(&self, set: u32, lifespan: Duration);

    /// Fills in the value of each counter of [`Scope::Set`], and does not wait for the device.
    fn read_set(&self, set: u32, values: &mut [u64]);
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
    layout: Layout,
    /// Guards `ib_qp::counter` of every QP, which the core itself only reads.
    lists: Pin<KBox<Mutex<()>>>,
    /// The port's live values, once the core has asked for them. It frees them only when it
    /// unregisters the device, after all QPs and the port's files are gone.
    port_values: Atomic<*mut bindings::rdma_hw_stats>,
}

impl State {
    pub(super) fn new(counters: Arc<dyn Counters>) -> Result<Self> {
        Ok(Self {
            layout: Layout::new(counters.table(Scope::Port), counters.table(Scope::Set))?,
            lists: KBox::pin_init(new_mutex!(()), GFP_KERNEL)?,
            port_values: Atomic::new(ptr::null_mut()),
            counters,
        })
    }

    /// Returns what the port's file `lifespan` says.
    pub(super) fn lifespan(&self) -> Duration {
        match self.port_values.load(Relaxed) {
            port if port.is_null() => Duration::ZERO,
            // SAFETY: The port's values outlive all readers.
            port => unsafe { lifespan(port) },
        }
    }

    /// Returns whether the current thread is in the core's read of the port.
    fn is_reading_port(&self) -> bool {
        let port = self.port_values.load(Relaxed);
        // SAFETY: The port's values outlive all sets.
        !port.is_null() && unsafe { internals::is_held(&raw mut (*port).lock) }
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

/// # Safety
///
/// `stats` are values that the core has not freed.
unsafe fn lifespan(stats: *mut bindings::rdma_hw_stats) -> Duration {
    // SAFETY: The call reads one word of them, atomically.
    Duration::from_millis(unsafe { bindings::rdma_rs_lifespan_ms(stats) }.into())
}

/// # Safety
///
/// Only the core calls this, as `alloc_hw_device_stats`.
unsafe extern "C" fn alloc_device_callback(
    device: *mut bindings::ib_device,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: By the core's contract the device is ours. Its state is only ever shared, so the table
    // is fixed until that is dropped, which is after the core has unregistered the device.
    unsafe {
        let table = State::of(device).counters.table(Scope::Device);
        table.alloc_values(0..table.len(), false)
    }
}

/// # Safety
///
/// Only the core calls this, as `alloc_hw_port_stats`.
unsafe extern "C" fn alloc_port_callback(
    device: *mut bindings::ib_device,
    _port: u32,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: By the core's contract the device is ours, and it is unregistered before its state is
    // dropped.
    unsafe { State::of(device).layout.alloc_port() }
}

/// # Safety
///
/// Only the core calls this, as `get_hw_stats`.
unsafe extern "C" fn read_callback(
    device: *mut bindings::ib_device,
    stats: *mut bindings::rdma_hw_stats,
    port: u32,
    index: c_int,
) -> c_int {
    // SAFETY: By the core's contract the device and the values are ours.
    let (state, lifespan) = unsafe { (State::of(device), lifespan(stats)) };
    let scope = if port == 0 {
        Scope::Device
    } else {
        Scope::Port
    };
    let count = state.counters.table(scope).len();
    // A return of `index` says that only that value is new, and then sysfs asks for each itself.
    let (wanted, returned) = match (scope, index as usize) {
        (Scope::Port, 0) => (0..count, state.layout.returned()),
        (_, one) if one < count => (one..one + 1, index),
        _ => (0..count, count as c_int),
    };
    if scope == Scope::Port && state.port_values.xchg(stats, Relaxed) != stats {
        // SAFETY: The values are the port's, and have not been seen here before.
        unsafe { state.layout.cut_port(stats) };
    }
    // SAFETY: The values were allocated for this scope. The core uses them only under `stats->lock`,
    // which it holds now unless it has yet to publish them.
    let values = unsafe { table::values(stats, wanted.clone()) };
    state.counters.read(scope, lifespan, wanted.start, values);
    returned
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
