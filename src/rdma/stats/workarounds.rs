// SPDX-License-Identifier: GPL-2.0

//! The workarounds for the stock RDMA core, which assumes that a driver reads counters without
//! waiting, and that the port's counters leave out the bound QPs.
//!
//! They rest on these facts of the core's code, which its headers do not promise.
//! `tests/guest/counters/test_core.py` has a test for each fact, under the same number.
//!
//! 1. The core adds value `i` of every set to value `i` of the port, whatever the two tables hold
//!    and however long they are. When it frees a set, it adds the values for good. Sysfs counts its
//!    files after its first call of `get_hw_stats`. See [`Layout`].
//! 2. Netlink always calls `get_hw_stats`, and sends as many of the port's values as that returns,
//!    less the disabled ones. Sysfs caches the values for `lifespan` only if the call returns
//!    `num_counters`. See [`Layout::returned`].
//! 3. A read of the port holds the lock of the port's values, and calls `counter_update_stats` of
//!    every set once for each counter. A dump of the sets does not hold that lock. See
//!    [`CounterState::update`].
//! 4. The core holds `rdma_counter::lock` only around each callback, and guards none of its own
//!    data with it. A read of the port takes that lock too. See [`Unlocked`].
//! 5. The core ignores a failed automatic bind. It lists the QPs whose `counter` is set, and keeps
//!    one reference to the set for each. It frees no QP that has a restrack reference. See
//!    [`CounterState::bind`].
//! 6. An unbind by netlink holds a restrack reference to the QP. The only other unbind is that of a
//!    destroy. See [`CounterState::unbind`].
//!
//! One more fact has no test of its own, though `test_hostile.py` can hit it: before Linux 7.3, a
//! destroy drops the QP's reference to its set even if an unbind by netlink has just taken that
//! reference. See [`pay_for_late_unbind`].

use core::{
    ops::Range,
    ptr,
    sync::atomic::{
        AtomicPtr,
        AtomicUsize,
        Ordering::Relaxed, //
    },
    time::Duration, //
};

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
    types::Opaque, //
};

use super::{
    table,
    Counters,
    IbQp,
    Scope,
    Sets,
    Table, //
};
use crate::bindings;

/// One table for the port and for the sets, in which each hides the other's part.
///
/// So the core adds only zeros to what the port shows, and never writes past the end of the port's
/// values.
pub(in crate::rdma) struct Layout {
    table: Table,
    /// A copy of the device's table, which cannot change while the core reads it.
    device: Table,
    pub(in crate::rdma) port: Range<usize>,
    set: Range<usize>,
}

impl Layout {
    fn new(own: &Table, port: &Table, set: &Table) -> Result<Self> {
        let mut table = Table::default();
        let mut device = Table::default();
        device.append(own)?;
        table.append(port)?;
        table.append(set)?;
        // Both the port and the sets hide this counter. `returned` needs a value after the port's.
        table.push_anywhere(c"", false)?;
        Ok(Self {
            table,
            device,
            port: 0..port.len(),
            set: port.len()..port.len() + set.len(),
        })
    }

    pub(in crate::rdma) fn device_len(&self) -> usize {
        self.device.len()
    }

    /// Returns values for `scope` with the optional ones off. Returns null without memory, and for
    /// sets that have no counters.
    ///
    /// # Safety
    ///
    /// `self` outlives the core's use of the result.
    pub(in crate::rdma) unsafe fn alloc(&self, scope: Scope) -> *mut bindings::rdma_hw_stats {
        let (table, listed) = match scope {
            Scope::Device => (&self.device, 0..self.device.len()),
            Scope::Port => (&self.table, self.port.clone()),
            Scope::Set if self.set.is_empty() => return ptr::null_mut(),
            Scope::Set => (&self.table, self.set.clone()),
        };
        // SAFETY: The caller keeps the table, which never changes.
        unsafe { table.alloc_values(listed, false) }
    }

    /// Returns what `get_hw_stats` must return for the port. Netlink sends all values either way.
    /// Sysfs caches them, for a jiffy at least, only if `may_keep` is set.
    pub(in crate::rdma) fn returned(&self, may_keep: bool) -> c_int {
        self.port.end as c_int + c_int::from(!may_keep)
    }
}

/// A `struct rdma_counter`, and how many QPs the core lists in it or is about to.
#[repr(C)]
pub(in crate::rdma) struct Counter {
    raw: Opaque<bindings::rdma_counter>,
    /// The count changes only under [`CounterState::lists`].
    listed: AtomicUsize,
}

impl Counter {
    /// # Safety
    ///
    /// The core has allocated `raw` with the size of a `Counter`, and keeps it throughout `'a`.
    pub(in crate::rdma) unsafe fn from_raw<'a>(raw: *mut bindings::rdma_counter) -> &'a Self {
        // SAFETY: The core's struct is the first field, and the core has zeroed the other.
        unsafe { &*raw.cast() }
    }

    /// Returns the id of the driver's set, which is 0 before the first bind.
    pub(in crate::rdma) fn id(&self) -> u32 {
        // SAFETY: Only the first bind writes the id, before any other thread knows the counter.
        unsafe { (*self.raw.get()).id }
    }

    /// Returns whether the set has the optional counters.
    pub(in crate::rdma) fn has_optional(&self) -> bool {
        // SAFETY: The core sets the mode before the first bind, and never changes it.
        unsafe { (*self.raw.get()).mode.bind_opcnt }
    }

    fn is_automatic(&self) -> bool {
        // SAFETY: The counter is borrowed, and its device outlives it.
        unsafe { bindings::rdma_rs_binds_automatically(self.raw.get()) }
    }

    fn is_locked_by_current(&self) -> bool {
        // SAFETY: The core initialises the lock before the first bind. The call reads one word of it.
        unsafe { bindings::rdma_rs_holds_mutex(&raw mut (*self.raw.get()).lock) }
    }
}

/// Why a QP is not listed in a set.
pub(in crate::rdma) enum BindError {
    /// Another bind of the QP has come first.
    IsBound,
    /// The bind was by hand, and netlink can list no more QPs in the set.
    IsFull,
    /// The error to return to the core.
    Other(Error),
}

/// What the callbacks for counters keep about a device.
pub(in crate::rdma) struct CounterState {
    pub(in crate::rdma) counters: Arc<dyn Counters>,
    pub(in crate::rdma) layout: Layout,
    /// Guards `ib_qp::counter` of every QP, which the core itself only reads. The vector has the
    /// counter of each running unbind that has cleared that field and still holds the QP's
    /// reference.
    lists: Pin<KBox<Mutex<KVec<*mut bindings::rdma_counter>>>>,
    /// The port's values, once the core has asked for them. The core frees them only when it
    /// unregisters the device, after all QPs and the port's files are gone.
    port_values: AtomicPtr<bindings::rdma_hw_stats>,
}

impl CounterState {
    pub(in crate::rdma) fn new(counters: Arc<dyn Counters>) -> Result<Self> {
        let empty = Table::default();
        let table = |scope| counters.table(scope).unwrap_or(&empty);
        Ok(Self {
            layout: Layout::new(table(Scope::Device), table(Scope::Port), table(Scope::Set))?,
            lists: KBox::pin_init(new_mutex!(KVec::new()), GFP_KERNEL)?,
            port_values: AtomicPtr::new(ptr::null_mut()),
            counters,
        })
    }

    /// Notes the values that sysfs shows for the port. The first call cuts off the sets' part,
    /// because sysfs creates a file even for a hidden value.
    ///
    /// # Safety
    ///
    /// The core has passed `stats` to the running `get_hw_stats` of the port.
    pub(in crate::rdma) unsafe fn note_port_values(&self, stats: *mut bindings::rdma_hw_stats) {
        if self.port_values.swap(stats, Relaxed) != stats {
            // SAFETY: The core makes its first call before it publishes the values. It adds freed
            // sets to a different array, which keeps its length.
            unsafe { (*stats).num_counters = self.layout.port.end as c_int };
        }
    }

    /// Returns what the port's file `lifespan` says.
    pub(in crate::rdma) fn lifespan(&self) -> Duration {
        match self.port_values.load(Relaxed) {
            port if port.is_null() => Duration::ZERO,
            // SAFETY: The port's values outlive all readers.
            port => unsafe { table::lifespan(port) },
        }
    }

    /// Gives a new counter the `id` of the driver's set.
    ///
    /// # Safety
    ///
    /// The counter is one of this device, and its first `counter_bind_qp` is running.
    pub(in crate::rdma) unsafe fn init_counter(&self, counter: &Counter, id: u32) {
        let raw = counter.raw.get();
        let Layout { table, set, .. } = &self.layout;
        // SAFETY: The core publishes a counter only after its first bind.
        unsafe { (*raw).id = id };
        // SAFETY: The values are from `Layout::alloc`, and no other thread knows them yet.
        unsafe { table.list((*raw).stats, set.clone(), counter.has_optional()) };
    }

    /// Calls `join`, which makes `qp` a member of the driver's set, and makes the core list the QP
    /// in `counter`. `changing` is the QP's mutex.
    ///
    /// The core lists a set's QPs in one netlink message, which has room for `capacity`. In
    /// automatic mode, further QPs still join the driver's set. They are *unlisted*: to the core,
    /// they are in no set.
    ///
    /// # Safety
    ///
    /// `counter` and `qp` are the arguments of this device's running `counter_bind_qp`.
    pub(in crate::rdma) unsafe fn bind(
        &self,
        counter: &Counter,
        qp: &IbQp,
        changing: &Mutex<()>,
        capacity: usize,
        join: impl FnOnce() -> Result,
    ) -> Result<(), BindError> {
        // SAFETY: The core holds the counter's lock and a reference for the callback.
        let unlocked = unsafe { Unlocked::new(counter) };
        let _changing = changing.lock();
        let lists = self.lists.lock();
        // SAFETY: `lists` is locked. (The core's own test of this field took no lock.)
        if !unsafe { counter_of(qp) }.is_null() {
            return Err(BindError::IsBound);
        }
        if counter.listed.load(Relaxed) >= capacity {
            drop(lists);
            if !counter.is_automatic() {
                return Err(BindError::IsFull);
            }
            return Err(BindError::Other(join().err().unwrap_or(ENOSPC)));
        }
        counter.listed.fetch_add(1, Relaxed);
        drop(lists);

        let mut outcome = join().map_err(BindError::Other);
        // An unbind can free the counter as soon as the QP is listed and the counter's lock is free.
        drop(unlocked);
        let _lists = self.lists.lock();
        // SAFETY: `lists` is locked.
        if outcome.is_ok() && !unsafe { counter_of(qp) }.is_null() {
            outcome = Err(BindError::IsBound);
        }
        if outcome.is_ok() {
            // SAFETY: `lists` is locked. After a success the core keeps its reference for the QP.
            unsafe { bindings::rdma_rs_set_qp_counter(qp.as_raw(), counter.raw.get()) };
        } else {
            counter.listed.fetch_sub(1, Relaxed);
        }
        outcome
    }

    /// Makes the core stop listing `qp`, and calls `leave` unless the QP is being destroyed.
    /// Returns false if the QP was in no set.
    ///
    /// # Safety
    ///
    /// `qp` is the argument of this device's running `counter_unbind_qp`.
    pub(in crate::rdma) unsafe fn unbind(
        &self,
        qp: &IbQp,
        changing: &Mutex<()>,
        leave: impl FnOnce(),
        sets: &dyn Sets,
    ) -> bool {
        let mut unbinding = self.lists.lock();
        // SAFETY: `lists` is locked.
        let raw = unsafe { counter_of(qp) };
        // If two unbinds race, the later finds the QP in no set, or in a set that the core has not
        // locked.
        // SAFETY: A listed QP has a reference to its counter.
        if raw.is_null() || !unsafe { Counter::from_raw(raw) }.is_locked_by_current() {
            // SAFETY: `lists` is locked, and each counter in it has a reference until it is
            // removed.
            return unsafe { pay_for_late_unbind(&unbinding) };
        }
        // SAFETY: The core drops the QP's reference to the counter only after the callback.
        let counter = unsafe { Counter::from_raw(raw) };
        // A destroy goes on whatever the callback returns, so lack of memory must not fail the
        // unbind.
        let is_noted = unbinding.push(raw, GFP_KERNEL).is_ok();
        // Clear the field before the wait, so that a second unbind can finish meanwhile.
        // SAFETY: `lists` is locked.
        unsafe { bindings::rdma_rs_set_qp_counter(qp.as_raw(), ptr::null_mut()) };
        // SAFETY: The current thread holds the counter's lock, which the core took for the callback.
        let unlocked = unsafe { Unlocked::new(counter) };
        drop(unbinding);

        // Only netlink holds a reference. A destroy reads the QP itself, and that read serves the
        // set too.
        // SAFETY: The QP is borrowed, and the call reads one word of it, atomically.
        if unsafe { bindings::rdma_rs_qp_has_restrack_ref(qp.as_raw()) } {
            let _changing = changing.lock();
            let lists = self.lists.lock();
            // SAFETY: `lists` is locked.
            let is_listed_again = !unsafe { counter_of(qp) }.is_null();
            drop(lists);
            if !is_listed_again {
                leave();
            }
        }

        // Wait for a later unbind that holds the counter's lock.
        drop(unlocked);
        let mut unbinding = self.lists.lock();
        if let Some(index) = unbinding.iter().position(|&it| is_noted && it == raw) {
            let _ = unbinding.remove(index);
        }
        // The core frees a set with its last listed QP, so an unlisted member takes that place.
        if counter.is_automatic() && counter.listed.load(Relaxed) == 1 {
            let from = |first| sets.next_member(counter.id(), first);
            for member in core::iter::successors(from(0), |last| from(last.checked_add(1)?)) {
                let is_member = || from(member) == Some(member);
                // SAFETY: `lists` is locked.
                if member != qp.qp_num() && unsafe { list_qp(counter, member, is_member) } {
                    return true;
                }
            }
        }
        counter.listed.fetch_sub(1, Relaxed);
        true
    }

    /// Refreshes a set with the port's `lifespan`, and fills in the counter's values. Does neither if
    /// the core only wants to add the values to the port, or is freeing the counter.
    ///
    /// # Safety
    ///
    /// `counter` is the argument of this device's running `counter_update_stats`.
    pub(in crate::rdma) unsafe fn update(&self, counter: &Counter, sets: &dyn Sets) {
        let port = self.port_values.load(Relaxed);
        // SAFETY: The port's values outlive all sets. The call reads one word of their lock.
        if port.is_null() || unsafe { bindings::rdma_rs_holds_mutex(&raw mut (*port).lock) } {
            return;
        }
        // SAFETY: The core holds the counter's lock for the callback.
        let _unlocked = unsafe { Unlocked::new(counter) };
        if counter.listed.load(Relaxed) != 0 {
            sets.refresh_set(counter.id(), self.lifespan());
        }
        // SAFETY: The core sets `stats` from `Layout::alloc` before the first bind. A dump
        // reads the set's part of the values under this lock, and a read of the port reads the
        // other part. The core reads them without the lock only to free the set. No QP is listed by
        // then, so nothing writes them.
        unsafe {
            let stats = (*counter.raw.get()).stats;
            bindings::mutex_lock(&raw mut (*stats).lock);
            if counter.listed.load(Relaxed) != 0 {
                sets.read_set(counter.id(), table::values(stats, self.layout.set.clone()));
            }
            bindings::mutex_unlock(&raw mut (*stats).lock);
        }
    }
}

/// Returns the counter that the core lists `qp` in, or null.
///
/// # Safety
///
/// The caller holds [`CounterState::lists`].
unsafe fn counter_of(qp: &IbQp) -> *mut bindings::rdma_counter {
    // SAFETY: The QP is borrowed, and the field changes only under the caller's lock.
    unsafe { (*qp.as_raw()).counter }
}

/// Takes an extra reference to the set, which the core drops after the later of two unbinds of a
/// QP. Returns whether it did. That unbind must then succeed: after an error, a destroy drops the
/// reference and netlink does not.
///
/// The set is the counter among `unbinding` that the core has locked for the current thread.
///
/// # Safety
///
/// Each counter in `unbinding` has a reference throughout the call.
unsafe fn pay_for_late_unbind(unbinding: &[*mut bindings::rdma_counter]) -> bool {
    for &counter in unbinding {
        // SAFETY: The caller keeps the counter.
        if unsafe { Counter::from_raw(counter) }.is_locked_by_current() {
            // SAFETY: The counter has a reference, so its count is not zero.
            unsafe { bindings::rdma_rs_counter_get(counter) };
            return true;
        }
    }
    false
}

/// Releases a set's lock until the drop, so that a wait for the card holds up no other thread.
///
/// # Invariants
///
/// The current thread does not hold the counter's lock.
struct Unlocked<'a>(&'a Counter);

impl<'a> Unlocked<'a> {
    /// # Safety
    ///
    /// The core holds the lock of `counter` for the current callback. The result is dropped before
    /// that callback returns.
    unsafe fn new(counter: &'a Counter) -> Self {
        // SAFETY: The current thread holds the lock.
        unsafe { bindings::mutex_unlock(&raw mut (*counter.raw.get()).lock) };
        // INVARIANT: The lock has just been released.
        Self(counter)
    }
}

impl Drop for Unlocked<'_> {
    fn drop(&mut self) {
        // SAFETY: The counter is borrowed, and by the type invariant its lock is not ours.
        unsafe { bindings::mutex_lock(&raw mut (*self.0.raw.get()).lock) }
    }
}

/// Lists QP `number` in `counter`, as a bind by the core would. The QP must exist and be in no
/// list, and `is_member` must still return true. Returns whether the QP was listed.
///
/// # Safety
///
/// The caller has a reference to `counter`, and holds [`CounterState::lists`].
unsafe fn list_qp(counter: &Counter, number: u32, is_member: impl FnOnce() -> bool) -> bool {
    let counter = counter.raw.get();
    // SAFETY: The counter is alive, and restrack keeps the QP until the put. The QP's destroy
    // callback waits for the put and then reads `counter`, so it drops the reference that is taken
    // here.
    unsafe {
        let qp = bindings::rdma_rs_qp_get((*counter).device, number);
        if qp.is_null() {
            return false;
        }
        let can_list = (*qp).counter.is_null() && is_member();
        if can_list {
            bindings::rdma_rs_counter_get(counter);
            bindings::rdma_rs_set_qp_counter(qp, counter);
        }
        bindings::rdma_rs_qp_put(qp);
        can_list
    }
}
