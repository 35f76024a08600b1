// SPDX-License-Identifier: GPL-2.0

//! Sets of QPs whose counters are summed. The core calls such a set a counter.
//!
//! The core lists a set's QPs in one netlink message. In automatic mode, those that do not fit are
//! members all the same. They are *unlisted*: the core takes them to be in no set.

use core::ptr;

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Mutex, //
    },
};

use super::{
    internals::{
        self,
        Unlocked, //
    },
    table,
    State, //
};
use crate::{
    bindings,
    rdma::{
        object::errno,
        qp, //
    },
};

/// The id of the set that a QP is a member of. Its lock keeps binds, unbinds and resets of the QP
/// apart, which the core does not.
pub(in crate::rdma) struct Binding(Pin<KBox<Mutex<Option<u32>>>>);

impl Binding {
    pub(in crate::rdma) fn new() -> Result<Self> {
        KBox::pin_init(new_mutex!(None), GFP_KERNEL).map(Self)
    }
}

/// A QP, as far as counters go.
///
/// # Invariants
///
/// `raw` is a QP of ours that exists throughout `'a`, on the device that has `state`.
pub(crate) struct Qp<'a> {
    raw: *mut bindings::ib_qp,
    state: &'a State,
    binding: &'a Binding,
}

impl Qp<'_> {
    /// # Safety
    ///
    /// `raw` is a QP that this module has created, and outlives the result.
    pub(in crate::rdma) unsafe fn from_raw(raw: *mut bindings::ib_qp) -> Self {
        // SAFETY: The caller vouches for the QP, and so for its device.
        let (state, binding) = unsafe { (State::of((*raw).device), qp::binding(raw)) };
        // INVARIANT: The caller makes the same promise.
        Self {
            raw,
            state,
            binding,
        }
    }

    pub(crate) fn number(&self) -> u32 {
        // SAFETY: By the type invariant the QP exists, and its number is fixed.
        unsafe { (*self.raw).qp_num }
    }

    /// Gives one final count to the tracepoint `rdma_qp_counter`, which adds the QP's owner.
    pub(crate) fn trace(&self, set: u32, name: &CStr, value: u64, exact: bool) {
        let name = name.as_char_ptr();
        // SAFETY: By the type invariant the QP exists, and restrack holds its owner's task until
        // after `destroy_qp`. The event copies the name.
        unsafe { bindings::rdma_rs_trace_qp_counter(self.raw, set, name, value, exact) }
    }

    fn is_listed(&self) -> bool {
        let _lists = self.state.lists.lock();
        // SAFETY: By the type invariant the QP exists, and the field changes only under that lock.
        !unsafe { (*self.raw).counter }.is_null()
    }

    /// Takes the QP out of its set, unless the core lists it there.
    pub(in crate::rdma) fn leave_if_unlisted(&self) {
        let mut binding = self.binding.0.lock();
        if let Some(set) = binding.take_if(|_| !self.is_listed()) {
            self.state.counters.unbind(set, self);
        }
    }

    /// Calls `reset`, which moves the QP to RESET, with the knowledge of its set.
    pub(in crate::rdma) fn around_reset(&self, reset: &dyn Fn() -> Result) -> Result {
        match *self.binding.0.lock() {
            Some(_) => self.state.counters.around_reset(self, reset),
            None => reset(),
        }
    }

    /// Makes the QP a member of `set`, and of no other. `binding` is the content of its lock.
    fn join(&self, binding: &mut Option<u32>, set: u32) -> Result {
        if let Some(old) = binding.take_if(|old| *old != set) {
            self.state.counters.unbind(old, self);
        }
        if binding.is_none() {
            self.state.counters.bind(set, self)?;
            *binding = Some(set);
        }
        Ok(())
    }
}

/// The core's struct, and how many QPs it lists or is about to. That changes under `State::lists`.
#[repr(C)]
struct Counter {
    raw: bindings::rdma_counter,
    listed: Atomic<usize>,
}

/// # Safety
///
/// `counter` is ours, and is alive throughout `'a`.
unsafe fn parts<'a>(counter: *mut bindings::rdma_counter) -> (&'a State, &'a Atomic<usize>) {
    // SAFETY: The core has set `device`, and has allocated a whole `Counter`, zeroed.
    unsafe {
        (
            State::of((*counter).device),
            &(*counter.cast::<Counter>()).listed,
        )
    }
}

pub(super) const fn add_operations(ops: &mut bindings::ib_device_ops) {
    ops.size_rdma_counter = size_of::<Counter>();
    ops.counter_init = Some(init_callback);
    ops.counter_alloc_stats = Some(alloc_callback);
    ops.counter_bind_qp = Some(bind_callback);
    ops.counter_unbind_qp = Some(unbind_callback);
    ops.counter_update_stats = Some(update_callback);
    ops.counter_dealloc = Some(dealloc_callback);
}

/// The core frees a counter without a word if its first bind fails, so the driver's set is made there.
extern "C" fn init_callback(_counter: *mut bindings::rdma_counter) {}

/// # Safety
///
/// Only the core calls this, as `counter_alloc_stats`.
unsafe extern "C" fn alloc_callback(
    counter: *mut bindings::rdma_counter,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: By the core's contract the counter is ours, and is freed before the device's state.
    unsafe { parts(counter).0.layout.alloc_set() }
}

/// # Safety
///
/// Only the core calls this, as `counter_bind_qp`.
unsafe extern "C" fn bind_callback(
    counter: *mut bindings::rdma_counter,
    qp: *mut bindings::ib_qp,
    _port: u32,
) -> c_int {
    // SAFETY: By the core's contract both are ours, and outlive this call. It publishes a counter
    // only after the first bind, before which the id is 0.
    unsafe {
        let ((state, _), qp) = (parts(counter), Qp::from_raw(qp));
        if (*counter).id != 0 {
            return errno(|| bind(counter, &qp));
        }
        errno(|| {
            (*counter).id = state.counters.create_set()?;
            if (*counter).mode.bind_opcnt {
                state.layout.list_optional((*counter).stats);
            }
            bind(counter, &qp).inspect_err(|_| state.counters.destroy_set((*counter).id))
        })
    }
}

/// # Safety
///
/// The arguments are those of `counter_bind_qp`, and the counter has its id.
unsafe fn bind(counter: *mut bindings::rdma_counter, qp: &Qp<'_>) -> Result {
    // SAFETY: The core holds the counter's lock and a reference, and the id and the mode are fixed.
    let (unlocked, (state, listed), set, optional, is_automatic) = unsafe {
        (
            Unlocked::new(counter),
            parts(counter),
            (*counter).id,
            (*counter).mode.bind_opcnt,
            bindings::rdma_rs_binds_automatically(counter),
        )
    };
    let mut binding = qp.binding.0.lock();
    // The core has tested this without a lock.
    if qp.is_listed() {
        return Err(EINVAL);
    }
    let lists = state.lists.lock();
    let has_place = listed.load(Relaxed) < state.counters.listable_qps(optional);
    listed.add(usize::from(has_place), Relaxed);
    drop(lists);
    if !has_place {
        match is_automatic {
            true => qp.join(&mut binding, set)?,
            false => state.counters.count_refused_bind(),
        }
        return Err(ENOSPC);
    }

    let joined = qp.join(&mut binding, set);
    // An unbind can free the counter as soon as the QP is listed and the lock is free.
    drop(unlocked);
    let _lists = state.lists.lock();
    // SAFETY: `lists` is locked. After a success the core keeps its reference for the QP.
    let outcome = joined.and_then(|()| unsafe {
        if !(*qp.raw).counter.is_null() {
            return Err(EINVAL);
        }
        bindings::rdma_rs_set_qp_counter(qp.raw, counter);
        Ok(())
    });
    listed.fetch_sub(usize::from(outcome.is_err()), Relaxed);
    outcome
}

/// # Safety
///
/// Only the core calls this, as `counter_unbind_qp`.
unsafe extern "C" fn unbind_callback(qp: *mut bindings::ib_qp, _port: u32) -> c_int {
    // SAFETY: By the core's contract the QP is ours, and outlives this call.
    let qp = unsafe { Qp::from_raw(qp) };
    let lists = qp.state.lists.lock();
    // SAFETY: `lists` is locked, and a listed QP has a reference to its counter. The core drops that
    // only after this call.
    let (counter, _unlocked, (state, listed)) = unsafe {
        let counter = (*qp.raw).counter;
        // The later of two unbinds finds the QP in no set, or in another than the core has locked.
        if counter.is_null() || !internals::is_held(&raw mut (*counter).lock) {
            return EINVAL.to_errno();
        }
        // Before the wait, during which a second unbind can then finish with the counter.
        bindings::rdma_rs_set_qp_counter(qp.raw, ptr::null_mut());
        (counter, Unlocked::new(counter), parts(counter))
    };
    drop(lists);
    qp.leave_if_unlisted();

    let _lists = state.lists.lock();
    // SAFETY: As above.
    unsafe {
        // The core frees a set with its last listed QP, so an unlisted member takes that place.
        let needs_qp = listed.load(Relaxed) == 1 && bindings::rdma_rs_binds_automatically(counter);
        let member = |index| state.counters.member((*counter).id, index);
        let mut members = (0..).map_while(|index| Some((index, member(index)?)));
        let list = |(index, qp)| internals::list_qp(counter, qp, || member(index) == Some(qp));
        if !(needs_qp && members.any(list)) {
            listed.fetch_sub(1, Relaxed);
        }
    }
    0
}

/// # Safety
///
/// Only the core calls this, as `counter_update_stats`.
unsafe extern "C" fn update_callback(counter: *mut bindings::rdma_counter) -> c_int {
    // SAFETY: By the core's contract the counter is ours and outlives this call, and it holds
    // `counter->lock`. These fields are fixed.
    let ((state, listed), set, stats) =
        unsafe { (parts(counter), (*counter).id, (*counter).stats) };
    if state.is_reading_port() {
        return 0;
    }
    // SAFETY: As above.
    let _unlocked = unsafe { Unlocked::new(counter) };
    // With no listed QP the core is freeing the set, within a verb.
    if listed.load(Relaxed) != 0 {
        state.counters.refresh_set(set, state.lifespan());
    }
    // SAFETY: `stats` is from `alloc_callback`. A dump reads the set's part of it under this lock,
    // and a read of the port reads the other part. The core reads it without the lock to free the
    // set, but after a call of this that saw no listed QP, when nothing writes it any more.
    unsafe {
        bindings::mutex_lock(&raw mut (*stats).lock);
        if listed.load(Relaxed) != 0 {
            let values = table::values(stats, state.layout.set.clone());
            state.counters.read_set(set, values);
        }
        bindings::mutex_unlock(&raw mut (*stats).lock);
    }
    0
}

/// # Safety
///
/// Only the core calls this, as `counter_dealloc`.
unsafe extern "C" fn dealloc_callback(counter: *mut bindings::rdma_counter) -> c_int {
    // SAFETY: By the core's contract the counter is ours, and its first bind has succeeded.
    unsafe { parts(counter).0.counters.destroy_set((*counter).id) };
    0
}
