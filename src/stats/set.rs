// SPDX-License-Identifier: GPL-2.0

//! One set of QPs: who is in it, and what they have counted since they joined.

use core::{
    iter,
    ops::Range, //
};

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
    xarray::{
        AllocKind,
        XArray, //
    },
};

use super::{
    columns::Columns,
    lane::Lane,
    layout::{
        Row,
        SetLayout, //
    },
    software::Context,
};
use crate::{
    counters::{
        self,
        pace::Freshness,
        Cell,
        Tally,
        View, //
    },
    fw::stats::QpStatsValues,
    rdma::stats::{
        LeavingQp,
        Set, //
    },
};

/// The firmware's per-QP table and the ways to read it, which all sets share.
#[pin_data]
pub(super) struct QpSource {
    /// For whole sets.
    #[pin]
    bulk: Mutex<Lane>,
    /// For the QP of a verb, which must not wait for some other set to be read.
    #[pin]
    single: Mutex<Lane>,
    pub(super) layout: SetLayout,
    context: Arc<Context>,
}

impl QpSource {
    pub(super) fn new(context: &Arc<Context>, columns: &Columns) -> Result<Arc<Self>> {
        let layout = SetLayout::new(&context.card, columns)?;
        let extent = layout.columns.extent();
        let source = try_pin_init!(Self {
            bulk <- new_mutex!(Lane::new(context, "a set's counters", extent)?),
            single <- new_mutex!(Lane::new(context, "a QP's counters", extent)?),
            layout,
            context: context.clone(),
        });
        Arc::pin_init(source, GFP_KERNEL)
    }
}

struct Member {
    qp_number: u32,
    tally: Tally<KVec<Cell>>,
    /// No read that the tally depends on has failed.
    exact: bool,
}

struct State {
    sums: counters::Set<KVec<u64>>,
    freshness: Freshness,
    members: usize,
    /// No member has this slot or a higher one.
    slots: usize,
    /// No slot below this is free.
    first_free: usize,
}

#[pin_data]
pub(super) struct QpSet {
    /// Held while the card is asked, so that each member's samples come in order.
    #[pin]
    state: Mutex<State>,
    /// By slot, which keeps the array dense whatever the QPs' numbers are.
    #[pin]
    members: XArray<KBox<Member>>,
    id: u32,
    capacity: usize,
    source: Arc<QpSource>,
}

impl QpSet {
    pub(super) fn new(source: &Arc<QpSource>, id: u32, optional: bool) -> Result<Arc<Self>> {
        let zeros = || KVec::from_elem(0, source.layout.columns.fields().len(), GFP_KERNEL);
        let set = try_pin_init!(Self {
            state <- new_mutex!(State {
                sums: counters::Set::new(zeros()?, zeros()?),
                freshness: Freshness::new(source.context.now()),
                members: 0,
                slots: 0,
                first_free: 0,
            }),
            members <- XArray::new(AllocKind::Alloc),
            id,
            capacity: source.layout.capacity(optional),
            source: source.clone(),
        });
        Arc::pin_init(set, GFP_KERNEL)
    }

    fn with_member<R>(&self, slot: usize, visit: impl FnOnce(&mut Member) -> R) -> Option<R> {
        self.members.lock().get_mut(slot).map(visit)
    }

    /// Adds what the members in `slots` have counted, and returns whether all were read.
    fn sample(
        &self,
        state: &mut State,
        lane: &Mutex<Lane>,
        slots: impl Iterator<Item = usize>,
    ) -> bool {
        let QpSource {
            context, layout, ..
        } = &*self.source;
        let subjects = slots.filter_map(|slot| self.with_member(slot, |qp| (slot, qp.qp_number)));
        let add = |slot, block: &[u8]| {
            let falls = self.with_member(slot, |qp| {
                state
                    .sums
                    .sample(&mut qp.tally, layout.columns.fields(), block)
            });
            context.values_fell.add(falls.unwrap_or(0));
        };
        lane.lock()
            .ask(context, QpStatsValues, subjects, add)
            .is_ok()
    }

    /// Reads a member at a moment that will not come again.
    fn sample_one(&self, state: &mut State, slot: usize) {
        if !self.sample(state, &self.source.single, iter::once(slot)) {
            self.source.context.qp_read_failures.add(1);
            self.with_member(slot, |qp| qp.exact = false);
        }
    }

    fn sample_many(&self, state: &mut State, slots: impl Iterator<Item = usize>) -> bool {
        let is_whole = self.sample(state, &self.source.bulk, slots);
        self.source.context.refresh_failures.add((!is_whole).into());
        is_whole
    }

    fn refresh(&self, state: &mut State) {
        let context = &self.source.context;
        let (asked, slots) = (context.now(), 0..state.slots);
        if self.sample_many(state, slots.clone()) {
            state.freshness.sampled(asked);
            match context.view {
                View::Total => state.sums.publish(),
                View::Raw => {
                    state.sums.begin_raw();
                    for slot in slots {
                        self.with_member(slot, |qp| state.sums.publish_raw(&qp.tally));
                    }
                }
            }
        }
        state.freshness.tried(context.now());
    }

    /// Reads the members in `slots` while `budget` lasts. Returns the slot where that ran out.
    pub(super) fn sweep(&self, slots: Range<usize>, budget: &mut usize) -> Option<usize> {
        let mut state = self.state.lock();
        let mut used = (slots.start..slots.end.min(state.slots))
            .filter(|&slot| self.members.lock().get(slot).is_some());
        let count = used.clone().take(*budget).count();
        *budget -= count;
        if count != 0 {
            self.sample_many(&mut state, used.clone().take(count));
        }
        used.nth(count)
    }
}

impl Set for QpSet {
    fn id(&self) -> u32 {
        self.id
    }

    fn bind(&self, qp_number: u32) -> Result<usize> {
        let mut state = self.state.lock();
        if state.members >= self.capacity {
            self.source.context.binds_refused.add(1);
            return Err(ENOSPC);
        }
        let member = Member {
            qp_number,
            tally: Tally::from_next_sample(self.source.layout.columns.cells()?),
            exact: true,
        };
        let member = KBox::new(member, GFP_KERNEL)?;
        let mut members = self.members.lock();
        let slot = (state.first_free..state.slots)
            .find(|&slot| members.get(slot).is_none())
            .unwrap_or(state.slots);
        members.store(slot, member, GFP_KERNEL)?;
        drop(members);
        state.members += 1;
        state.first_free = slot + 1;
        state.slots = state.slots.max(slot + 1);
        self.sample_one(&mut state, slot);
        Ok(slot)
    }

    fn unbind(&self, slot: usize, qp: &LeavingQp<'_>) {
        let mut state = self.state.lock();
        self.sample_one(&mut state, slot);
        let Some(member) = self.members.lock().remove(slot) else {
            return;
        };
        state.members -= 1;
        state.first_free = state.first_free.min(slot);
        let names = self.source.layout.columns.names();
        for (name, count) in names.iter().zip(member.tally.values(View::Total)) {
            if count != 0 {
                qp.trace(name.as_c_str(), count, member.exact);
            }
        }
    }

    /// Firmware may clear a QP's counters when it resets the QP, or may not.
    fn around_reset(&self, slot: usize, reset: &dyn Fn() -> Result) -> Result {
        let mut state = self.state.lock();
        self.sample_one(&mut state, slot);
        self.with_member(slot, |qp| qp.tally.begin_clear());
        // A verb can wait for the card far longer than a reader may.
        drop(state);
        let outcome = reset();
        let mut state = self.state.lock();
        self.with_member(slot, |qp| qp.tally.end_clear());
        self.sample_one(&mut state, slot);
        outcome
    }

    fn read(&self, values: &mut [u64]) {
        let context = &self.source.context;
        let mut state = self.state.lock();
        if state.freshness.is_due(context.now()) {
            self.refresh(&mut state);
        }
        let shown = |index| state.sums.shown().get(index).copied().unwrap_or(0);
        self.source.layout.listing.fill(values, |row| match row {
            Row::Firmware(sum) => Some(sum.of(shown)),
            Row::Age => Some(context.age_ms(&state.freshness)),
            _ => None,
        });
    }
}
