// SPDX-License-Identifier: GPL-2.0

//! Sets of QPs whose counters are summed. The core calls such a set a counter.

use core::{
    marker::PhantomData,
    ptr, //
};

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc,
        Mutex, //
    },
};

use super::{
    alloc,
    table,
    Scope,
    State, //
};
use crate::{
    bindings,
    rdma::{
        object::errno,
        qp, //
    },
};

/// The driver's data for a set. Every method may sleep.
///
/// The calls about one QP never overlap.
pub(crate) trait Set: Send + Sync {
    /// Unique among the device's sets.
    fn id(&self) -> u32;

    /// Adds the QP with this number, and returns what other calls will name it by.
    fn bind(&self, qp_number: u32) -> Result<usize>;

    /// Removes a QP, which still exists in hardware.
    fn unbind(&self, member: usize, qp: &LeavingQp<'_>);

    /// Calls `reset`, which tries to move a member to RESET, and returns its result.
    fn around_reset(&self, member: usize, reset: &dyn Fn() -> Result) -> Result;

    /// Fills in the value of each counter of [`Scope::Set`].
    fn read(&self, values: &mut [u64]);
}

/// A QP that is leaving its set.
///
/// # Invariants
///
/// `raw` is a QP that exists throughout `'a`.
pub(crate) struct LeavingQp<'a> {
    raw: *mut bindings::ib_qp,
    set_id: u32,
    _call: PhantomData<&'a ()>,
}

impl LeavingQp<'_> {
    /// Gives one final count to the tracepoint `rdma_qp_counter`, which adds the QP's owner.
    pub(crate) fn trace(&self, name: &CStr, value: u64, exact: bool) {
        let name = name.as_char_ptr();
        // SAFETY: By the type invariant the QP exists, and restrack holds its owner's task until
        // after `destroy_qp`. The event copies the name.
        unsafe { bindings::rdma_rs_trace_qp_counter(self.raw, self.set_id, name, value, exact) }
    }
}

struct Membership {
    set: Arc<dyn Set>,
    member: usize,
}

/// The set that a QP is in.
///
/// The core tests `ib_qp::counter` without a lock, so two binds or two unbinds of one QP can both
/// reach the driver. That field changes only under this lock, together with its content.
pub(in crate::rdma) struct Binding(Pin<KBox<Mutex<Option<Membership>>>>);

impl Binding {
    pub(in crate::rdma) fn new() -> Result<Self> {
        KBox::pin_init(new_mutex!(None), GFP_KERNEL).map(Self)
    }

    /// Calls `reset`, which moves the QP to RESET, with the knowledge of its set.
    pub(in crate::rdma) fn around_reset(&self, reset: &dyn Fn() -> Result) -> Result {
        match &*self.0.lock() {
            Some(Membership { set, member }) => set.around_reset(*member, reset),
            None => reset(),
        }
    }
}

/// The core's struct and the driver's set.
///
/// The core frees this without a word if the first bind fails, so there is no set until that
/// has succeeded. `set` is written only then, before the core publishes the counter, and when the
/// core frees the struct.
#[repr(C)]
struct Counter {
    raw: bindings::rdma_counter,
    set: Option<Arc<dyn Set>>,
}

fn set_of(counter: *mut bindings::rdma_counter) -> *mut Option<Arc<dyn Set>> {
    counter
        .wrapping_byte_add(core::mem::offset_of!(Counter, set))
        .cast()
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

/// # Safety
///
/// Only the core calls this, as `counter_init`.
unsafe extern "C" fn init_callback(counter: *mut bindings::rdma_counter) {
    // SAFETY: By the core's contract this is a new allocation of the size of a `Counter`.
    unsafe { set_of(counter).write(None) }
}

/// # Safety
///
/// Only the core calls this, as `counter_alloc_stats`.
unsafe extern "C" fn alloc_callback(
    counter: *mut bindings::rdma_counter,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: The core has set `device`, which is ours.
    unsafe { alloc((*counter).device, Scope::Set) }
}

/// # Safety
///
/// Only the core calls this, as `counter_bind_qp`.
unsafe extern "C" fn bind_callback(
    counter: *mut bindings::rdma_counter,
    qp: *mut bindings::ib_qp,
    _port: u32,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract both are ours, and it holds `counter->lock`. The QP's
        // number and the counter's device and mode are fixed by now.
        let (existing, binding, counters, number, optional) = unsafe {
            (
                (*set_of(counter)).clone(),
                qp::binding(qp),
                &State::of((*counter).device).counters,
                (*qp).qp_num,
                (*counter).mode.bind_opcnt,
            )
        };
        let mut membership = binding.0.lock();
        if membership.is_some() {
            return Err(EINVAL);
        }
        *membership = Some(match existing {
            Some(set) => Membership {
                member: set.bind(number)?,
                set,
            },
            None => {
                let set = counters.create_set(optional)?;
                let member = set
                    .bind(number)
                    .inspect_err(|_| counters.destroy_set(set.id()))?;
                // SAFETY: The core publishes a counter only after its first bind, and `stats` is
                // from `alloc_callback`.
                unsafe {
                    (*counter).id = set.id();
                    table::list_optional((*counter).stats, optional);
                    set_of(counter).write(Some(set.clone()));
                }
                Membership { set, member }
            }
        });
        // SAFETY: The binding is locked. The core keeps the counter for as long as the QP is in it.
        unsafe { bindings::rdma_rs_set_qp_counter(qp, counter) };
        Ok(())
    })
}

/// # Safety
///
/// Only the core calls this, as `counter_unbind_qp`.
unsafe extern "C" fn unbind_callback(qp: *mut bindings::ib_qp, _port: u32) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract the QP is ours.
        let mut membership = unsafe { qp::binding(qp) }.0.lock();
        // The loser of two unbinds finds the QP in no set, or already in another than the one
        // that the core has locked and is about to release.
        let Membership { set, member } = membership
            // SAFETY: The binding is locked and not empty, so the QP holds a reference to
            // `counter`.
            .take_if(|_| unsafe { bindings::rdma_rs_holds_mutex(&raw mut (*(*qp).counter).lock) })
            .ok_or(EINVAL)?;
        // INVARIANT: By the core's contract the QP exists during this call.
        let leaving = LeavingQp {
            raw: qp,
            set_id: set.id(),
            _call: PhantomData,
        };
        set.unbind(member, &leaving);
        // SAFETY: The binding is locked.
        unsafe { bindings::rdma_rs_set_qp_counter(qp, ptr::null_mut()) };
        Ok(())
    })
}

/// The core adds value `i` of every set to value `i` of the port, whatever the two tables hold and
/// however long they are: while the set lives, unless this returns other than 0, and for good when
/// it frees the set.
///
/// # Safety
///
/// Only the core calls this, as `counter_update_stats`.
unsafe extern "C" fn update_callback(counter: *mut bindings::rdma_counter) -> c_int {
    const LEAVE_OUT_OF_PORT: c_int = 1;

    // SAFETY: By the core's contract the counter is ours, and it holds `counter->lock`.
    let (stats, state) = unsafe { ((*counter).stats, State::of((*counter).device)) };
    // A read of the port comes here for each of its counters, only to discard the values. It is
    // told from a dump of the sets by the lock that it holds.
    let port = state.port_values.load(Relaxed);
    // SAFETY: The port's values outlive all sets.
    if !port.is_null() && unsafe { bindings::rdma_rs_holds_mutex(&raw mut (*port).lock) } {
        return LEAVE_OUT_OF_PORT;
    }

    // SAFETY: `counter->lock` is still held, so no bind has borrowed the field.
    let set = unsafe { (*set_of(counter)).clone() };
    // A read of the port also takes `counter->lock`, and must not wait while the set is read.
    // SAFETY: `rdma_counter_query_stats` holds that lock around this call alone, and its caller
    // keeps the counter alive.
    unsafe { bindings::mutex_unlock(&raw mut (*counter).lock) };
    // SAFETY: `stats` is from `alloc_callback`. A dump reads it under `stats->lock`. A port read
    // does not read it, given what this returns. The release reads it after a call that saw no
    // reference, by when nothing writes the values any more.
    unsafe {
        bindings::mutex_lock(&raw mut (*stats).lock);
        if bindings::rdma_rs_counter_is_released(counter) {
            // With no values there is nothing to add, and no zeros for a late dump to show. That
            // dump must not write again, as the release reads this without the lock.
            if (*stats).num_counters != 0 {
                (*stats).num_counters = 0;
            }
        } else if let Some(set) = set {
            set.read(table::values(stats));
        }
        bindings::mutex_unlock(&raw mut (*stats).lock);
    }
    // SAFETY: The counter is alive, and the core expects its lock back.
    unsafe { bindings::mutex_lock(&raw mut (*counter).lock) };
    LEAVE_OUT_OF_PORT
}

/// # Safety
///
/// Only the core calls this, as `counter_dealloc`.
unsafe extern "C" fn dealloc_callback(counter: *mut bindings::rdma_counter) -> c_int {
    // SAFETY: By the core's contract the counter is ours, and this is the last call on it.
    let (set, state) = unsafe { (set_of(counter).read(), State::of((*counter).device)) };
    if let Some(set) = set {
        state.counters.destroy_set(set.id());
    }
    0
}
