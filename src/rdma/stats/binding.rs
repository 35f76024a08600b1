// SPDX-License-Identifier: GPL-2.0

//! Which counter set a QP is in.
//!
//! Each QP has a [`Binding`]. The callbacks of QPs and of sets reach it through a [`Member`].

use kernel::{
    new_mutex,
    prelude::*,
    sync::Mutex, //
};

use super::{
    CounterSets,
    IbQp,
    State, //
};
use crate::bindings;

/// The id of the set that a QP is a member of. Its lock keeps binds, unbinds and resets of the QP
/// apart, which the core does not.
pub(in crate::rdma) struct Binding(pub(super) Pin<KBox<Mutex<Option<u32>>>>);

impl Binding {
    pub(in crate::rdma) fn new() -> Result<Self> {
        KBox::pin_init(new_mutex!(None), GFP_KERNEL).map(Self)
    }
}

/// A QP with its binding, and the state of its device.
pub(in crate::rdma) struct Member<'a> {
    pub(super) qp: &'a IbQp,
    pub(super) state: &'a State,
    pub(super) binding: &'a Binding,
}

impl<'a> Member<'a> {
    /// # Safety
    ///
    /// `raw` is a QP that exists throughout `'a`, on the device that has `state`.
    pub(in crate::rdma) unsafe fn new(
        raw: *mut bindings::ib_qp,
        state: &'a State,
        binding: &'a Binding,
    ) -> Self {
        // SAFETY: The caller vouches for the QP.
        let qp = unsafe { IbQp::from_raw(raw) };
        Self { qp, state, binding }
    }

    /// Returns whether the core knows that the QP is in a set.
    pub(super) fn is_listed(&self) -> bool {
        let _lists = self.state.lists.lock();
        // SAFETY: The QP is borrowed, and the field changes only under that lock.
        !unsafe { (*self.qp.as_raw()).counter }.is_null()
    }

    /// Takes the QP out of its set, unless the core lists it there.
    pub(in crate::rdma) fn leave_if_unlisted(&self) {
        let mut binding = self.binding.0.lock();
        if let Some((set, sets)) = binding
            .take_if(|_| !self.is_listed())
            .zip(self.state.counters.sets())
        {
            sets.unbind_qp(set, self.qp);
        }
    }

    /// Calls `reset`, which moves the QP to RESET, through the QP's set if it has one.
    pub(in crate::rdma) fn around_reset(&self, reset: &dyn Fn() -> Result) -> Result {
        let binding = self.binding.0.lock();
        match binding.and(self.state.counters.sets()) {
            Some(sets) => sets.around_reset(self.qp, reset),
            None => reset(),
        }
    }

    /// Makes the QP a member of `set`, and of no other. `binding` is the content of its lock.
    pub(super) fn join(
        &self,
        sets: &dyn CounterSets,
        binding: &mut Option<u32>,
        set: u32,
    ) -> Result {
        if let Some(old) = binding.take_if(|old| *old != set) {
            sets.unbind_qp(old, self.qp);
        }
        if binding.is_none() {
            sets.bind_qp(set, self.qp)?;
            *binding = Some(set);
        }
        Ok(())
    }
}
