// SPDX-License-Identifier: GPL-2.0

//! A few of the port's counters that the driver itself follows. Their names are looked up once.

use core::time::Duration;

use super::{
    counters::Stats,
    engine::{
        Record,
        Target,
        View, //
    },
    pushed::Pushed, //
};

/// The places of some counters in a table. One that the table lacks reads as 0.
pub(crate) struct Selection<const N: usize>([Option<usize>; N]);

impl<const N: usize> Selection<N> {
    fn totals(&self, record: &Record) -> [u64; N] {
        self.0
            .map(|place| place.map_or(0, |index| record.value(index, View::Total)))
    }
}

impl Stats {
    /// Looks up `names` in the port's table.
    pub(crate) fn select_of_port<const N: usize>(&self, names: [&str; N]) -> Selection<N> {
        Selection(names.map(|name| self.port.find(name)))
    }

    /// Looks up `names` in the block that firmware pushes.
    pub(crate) fn select_pushed<const N: usize>(&self, names: [&str; N]) -> Selection<N> {
        Selection(names.map(Pushed::find))
    }

    /// Returns totals of the port's table. Without a `lifespan` it does not ask the card. May sleep.
    pub(crate) fn port_totals<const N: usize>(
        &self,
        selection: &Selection<N>,
        lifespan: Option<Duration>,
    ) -> [u64; N] {
        let state = match lifespan.filter(|_| selection.0.iter().any(Option::is_some)) {
            Some(lifespan) => self.reader.read(Target::Port, lifespan),
            None => self.reader.lock(),
        };
        selection.totals(&state.engine.port)
    }

    /// Returns totals of the pushed block, which costs no command. May sleep.
    pub(crate) fn pushed_totals<const N: usize>(&self, selection: &Selection<N>) -> [u64; N] {
        selection.totals(&self.pushed.refresh(&self.reader.context))
    }
}
