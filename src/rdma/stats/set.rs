// SPDX-License-Identifier: GPL-2.0

//! The callbacks for sets of QPs. The core calls such a set a counter.
//!
//! The registration calls [`add_operations`] if the driver has [`CounterSets`].
//!
//! The core lists a set's QPs in one netlink message. In automatic mode, those that do not fit are
//! members all the same. They are *unlisted*: the core takes them to be in no set.

use core::ptr;

use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
};

use super::{
    binding::Member,
    internals::{
        self,
        Unlocked, //
    },
    table,
    CounterSets,
    State, //
};
use crate::{
    bindings, os,
    rdma::{
        device::{
            self,
            Device, //
        },
        object::errno,
        qp,
        restrack::Hidden, //
    },
};

/// The core's struct, and how many QPs it lists or is about to. That changes under `State::lists`.
#[repr(C)]
struct Counter {
    raw: bindings::rdma_counter,
    listed: Atomic<usize>,
}

/// What a callback needs to know about a counter.
struct Parts<'a> {
    device: &'a Device<()>,
    state: &'a State,
    sets: &'a dyn CounterSets,
    listed: &'a Atomic<usize>,
}

impl Parts<'_> {
    /// # Safety
    ///
    /// `counter` is ours, and outlives the result.
    unsafe fn of(counter: *mut bindings::rdma_counter) -> Result<Self> {
        // SAFETY: The core has set `device`, and has allocated a whole `Counter`, zeroed.
        let (device, listed) = unsafe {
            (
                device::from_raw((*counter).device),
                &(*counter.cast::<Counter>()).listed,
            )
        };
        let state = &device.state.stats;
        let sets = state.counters.sets().ok_or_else(os::unsupported)?;
        Ok(Self {
            device,
            state,
            sets,
            listed,
        })
    }
}

pub(in crate::rdma) const fn add_operations(ops: &mut bindings::ib_device_ops) {
    ops.size_rdma_counter = size_of::<Counter>();
    ops.counter_init = Some(init_callback);
    ops.counter_alloc_stats = Some(alloc_stats_callback);
    ops.counter_bind_qp = Some(bind_qp_callback);
    ops.counter_unbind_qp = Some(unbind_qp_callback);
    ops.counter_update_stats = Some(update_stats_callback);
    ops.counter_dealloc = Some(dealloc_callback);
}

/// Does nothing. The core frees a counter without a call if its first bind fails, so the driver's
/// set is made in that bind.
extern "C" fn init_callback(_counter: *mut bindings::rdma_counter) {}

/// # Safety
///
/// Only the core calls this, as `counter_alloc_stats`.
unsafe extern "C" fn alloc_stats_callback(
    counter: *mut bindings::rdma_counter,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: By the core's contract the counter is ours, and is freed before the device's state.
    unsafe {
        device::from_raw((*counter).device)
            .state
            .stats
            .layout
            .alloc_set()
    }
}

/// # Safety
///
/// Only the core calls this, as `counter_bind_qp`.
unsafe extern "C" fn bind_qp_callback(
    counter: *mut bindings::rdma_counter,
    qp: *mut bindings::ib_qp,
    _port: u32,
) -> c_int {
    // SAFETY: By the core's contract both are ours, and outlive this call. It publishes a counter
    // only after the first bind, before which the id is 0.
    errno(|| unsafe {
        let (parts, member) = (Parts::of(counter)?, qp::member(qp));
        if (*counter).id != 0 {
            return bind(counter, &parts, &member);
        }
        (*counter).id = parts.sets.create_set()?;
        if (*counter).mode.bind_opcnt {
            parts.state.layout.list_optional((*counter).stats);
        }
        bind(counter, &parts, &member).inspect_err(|_| parts.sets.destroy_set((*counter).id))
    })
}

/// # Safety
///
/// The arguments are those of `counter_bind_qp`, and the counter has its id.
unsafe fn bind(
    counter: *mut bindings::rdma_counter,
    parts: &Parts<'_>,
    member: &Member<'_>,
) -> Result {
    let &Parts {
        device,
        state,
        sets,
        listed,
    } = parts;
    let is_bound = || {
        device
            .log()
            .invalid(fmt!("QP {} is already in a set", member.qp.qp_num()))
    };
    // SAFETY: The core holds the counter's lock and a reference, and the id and the mode are fixed.
    let (unlocked, set, optional, is_automatic) = unsafe {
        (
            Unlocked::new(counter),
            (*counter).id,
            (*counter).mode.bind_opcnt,
            bindings::rdma_rs_binds_automatically(counter),
        )
    };
    let mut binding = member.binding.0.lock();
    // The core has tested this without a lock.
    if member.is_listed() {
        return Err(is_bound());
    }
    let lists = state.lists.lock();
    let has_place = listed.load(Relaxed) < sets.listable_qps(optional);
    listed.add(usize::from(has_place), Relaxed);
    drop(lists);
    if !has_place {
        match is_automatic {
            true => member.join(sets, &mut binding, set)?,
            false => sets.count_refused_bind(),
        }
        return Err(ENOSPC);
    }

    let joined = member.join(sets, &mut binding, set);
    // An unbind can free the counter as soon as the QP is listed and the lock is free.
    drop(unlocked);
    let (_lists, qp) = (state.lists.lock(), member.qp.as_raw());
    // SAFETY: `lists` is locked. After a success the core keeps its reference for the QP.
    let outcome = joined.and_then(|()| unsafe {
        if !(*qp).counter.is_null() {
            return Err(is_bound());
        }
        bindings::rdma_rs_set_qp_counter(qp, counter);
        Ok(())
    });
    if outcome.is_err() {
        listed.store(listed.load(Relaxed) - 1, Relaxed);
    }
    outcome
}

/// # Safety
///
/// Only the core calls this, as `counter_unbind_qp`.
unsafe extern "C" fn unbind_qp_callback(qp: *mut bindings::ib_qp, _port: u32) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract the QP and its device are ours, and outlive this call.
        let (member, device) = unsafe { (qp::member(qp), device::from_raw((*qp).device)) };
        let lists = member.state.lists.lock();
        // SAFETY: `lists` is locked, and a listed QP has a reference to its counter. The core drops
        // that only after this call.
        let (
            counter,
            Parts {
                state,
                sets,
                listed,
                ..
            },
            _unlocked,
        ) = unsafe {
            let counter = (*qp).counter;
            // If two unbinds race, the later finds the QP in no set, or in another than the one
            // that the core has locked.
            if counter.is_null() || !internals::is_held(&raw mut (*counter).lock) {
                return Err(device
                    .log()
                    .invalid(fmt!("QP {} has left its set", member.qp.qp_num())));
            }
            let parts = Parts::of(counter)?;
            // Before the wait, during which a second unbind can then finish with the counter.
            bindings::rdma_rs_set_qp_counter(qp, ptr::null_mut());
            (counter, parts, Unlocked::new(counter))
        };
        drop(lists);
        member.leave_if_unlisted();

        let _lists = state.lists.lock();
        // SAFETY: `lists` is locked again, and the core still has the QP's reference to the counter.
        unsafe {
            // The core frees a set with its last listed QP, so an unlisted member takes that place.
            let needs_qp =
                listed.load(Relaxed) == 1 && bindings::rdma_rs_binds_automatically(counter);
            let member = |index| sets.member((*counter).id, index);
            let mut members = (0..).map_while(|index| Some((index, member(index)?)));
            let list = |(index, qp)| internals::list_qp(counter, qp, || member(index) == Some(qp));
            if !(needs_qp && members.any(list)) {
                listed.store(listed.load(Relaxed) - 1, Relaxed);
            }
        }
        Ok(())
    })
}

/// # Safety
///
/// Only the core calls this, as `counter_update_stats`.
unsafe extern "C" fn update_stats_callback(counter: *mut bindings::rdma_counter) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract the counter is ours and outlives this call. These fields
        // are fixed.
        let (
            Parts {
                state,
                sets,
                listed,
                ..
            },
            set,
            stats,
        ) = unsafe { (Parts::of(counter)?, (*counter).id, (*counter).stats) };
        if state.is_reading_port() {
            return Ok(());
        }
        // SAFETY: The core holds `counter->lock` for this callback, which the counter outlives.
        let _unlocked = unsafe { Unlocked::new(counter) };
        // With no listed QP the core is freeing the set, within a verb.
        if listed.load(Relaxed) != 0 {
            sets.refresh_set(set, state.lifespan());
        }
        // SAFETY: `stats` is from `alloc_stats_callback`. A dump reads the set's part of it under
        // this lock, and a read of the port reads the other part. The core reads it without the lock
        // to free the set, but after a call of this that saw no listed QP, when nothing writes it.
        unsafe {
            bindings::mutex_lock(&raw mut (*stats).lock);
            if listed.load(Relaxed) != 0 {
                sets.read_set(set, table::values(stats, state.layout.set.clone()));
            }
            bindings::mutex_unlock(&raw mut (*stats).lock);
        }
        Ok(())
    })
}

/// # Safety
///
/// Only the core calls this, as `counter_dealloc`.
unsafe extern "C" fn dealloc_callback(counter: *mut bindings::rdma_counter) -> c_int {
    // SAFETY: By the core's contract the counter is ours, and its first bind has succeeded.
    errno(|| unsafe {
        // Restrack lists a set by its id, which the next set may take as soon as it is free.
        Hidden::new(&raw mut (*counter).res);
        Parts::of(counter)?.sets.destroy_set((*counter).id);
        Ok(())
    })
}
