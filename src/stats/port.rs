// SPDX-License-Identifier: GPL-2.0

//! The values of the firmware's port table.

use core::iter;

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Mutex,
        MutexGuard, //
    },
};

use super::{
    catalog,
    columns::{
        Columns,
        Sum, //
    },
    lane::Lane,
    software::Context, //
};
use crate::{
    counters::{
        pace::Freshness,
        Cell,
        Gate,
        Tally, //
    },
    fw::stats::StatsValues,
};

struct Values {
    tally: Tally<KVec<Cell>>,
    freshness: Freshness,
    /// One for each of [`catalog::OPTIONAL`], with what it follows.
    gates: [Option<(Sum, Gate)>; catalog::OPTIONAL.len()],
}

impl Values {
    fn follow(&mut self, context: &Context) {
        for (sum, gate) in self.gates.iter_mut().flatten() {
            gate.follow(sum.of(|index| self.tally.value(index, context.view)));
        }
    }
}

struct State {
    lane: Lane,
    values: Values,
}

#[pin_data]
pub(super) struct Port {
    #[pin]
    state: Mutex<State>,
    columns: Columns,
}

impl Port {
    pub(super) fn new(context: &Context, columns: Columns) -> impl PinInit<Self, Error> + '_ {
        try_pin_init!(Self {
            state <- new_mutex!(State {
                lane: Lane::new(context, "the port's counters", columns.extent())?,
                values: Values {
                    tally: Tally::from_zero(columns.cells()?),
                    freshness: Freshness::new(context.now()),
                    gates: catalog::OPTIONAL
                        .map(|(_, terms)| Some((columns.sum(terms)?, Gate::default()))),
                },
            }),
            columns,
        })
    }

    pub(super) fn columns(&self) -> &Columns {
        &self.columns
    }

    /// Asks the firmware, and returns whether it answered.
    fn ask(&self, context: &Context, State { lane, values }: &mut State) -> bool {
        let fields = self.columns.fields();
        let mut take = |asked, block: &[u8]| {
            context.values_fell.add(values.tally.sample(fields, block));
            values.follow(context);
            values.freshness.sampled(asked);
        };
        // A firmware that is always too slow still keeps the values moving.
        if let Some((asked, block)) = lane.collect_late() {
            take(asked, block);
        }
        let asked = context.now();
        let outcome = match fields {
            [] => {
                take(asked, &[]);
                Ok(())
            }
            _ => lane.ask(context, StatsValues, iter::once((0, 0)), |_, block| {
                take(asked, block)
            }),
        };
        values.freshness.tried(context.now());
        context.refresh_failures.add(outcome.is_err().into());
        outcome.is_ok()
    }

    /// Returns the latest values that can be had.
    pub(super) fn refresh<'a>(&'a self, context: &'a Context) -> Reading<'a> {
        let mut state = self.state.lock();
        if state.values.freshness.is_due(context.now()) {
            self.ask(context, &mut state);
        }
        Reading { state, context }
    }

    /// Switches one of [`catalog::OPTIONAL`], as of a fresh read if one can be had.
    pub(super) fn switch(&self, context: &Context, index: usize, on: bool) {
        let mut state = self.state.lock();
        let is_fresh = self.ask(context, &mut state);
        if let Some(Some((_, gate))) = state.values.gates.get_mut(index) {
            gate.switch(on);
        }
        if is_fresh {
            state.values.follow(context);
        }
    }
}

/// The port's values, which nobody changes while this exists.
pub(super) struct Reading<'a> {
    state: MutexGuard<'a, State>,
    context: &'a Context,
}

impl Reading<'_> {
    pub(super) fn value(&self, column: usize) -> u64 {
        self.state.values.tally.value(column, self.context.view)
    }

    /// Returns the count of one of [`catalog::OPTIONAL`].
    pub(super) fn gated(&self, index: usize) -> u64 {
        match self.state.values.gates.get(index) {
            Some(Some((_, gate))) => gate.count(),
            _ => 0,
        }
    }

    pub(super) fn age_ms(&self) -> u64 {
        self.context.age_ms(&self.state.values.freshness)
    }
}
