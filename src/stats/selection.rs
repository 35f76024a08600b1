// SPDX-License-Identifier: GPL-2.0

//! Sums of the port's counters that the driver itself follows. Their names are looked up once.

use core::time::Duration;

use super::{
    counters::Stats,
    engine::{
        Record,
        Runtime,
        Target,
        View, //
    },
    pushed::Pushed, //
};

/// A bit for each of some counters, by its place in a table. A table has 128 at most.
#[derive(Clone, Copy)]
pub(crate) struct Selection(u128);

impl Selection {
    fn new(places: impl Iterator<Item = usize>) -> Self {
        let bits = places.filter_map(|place| 1u128.checked_shl(place as u32));
        Self(bits.sum())
    }

    fn total(self, record: &Record) -> u64 {
        let places = (0..u128::BITS - self.0.leading_zeros()).filter(|at| self.0 >> at & 1 != 0);
        let values = places.map(|place| record.value(place as usize, View::Total));
        values.fold(0, u64::saturating_add)
    }
}

impl Stats {
    /// Selects those of `names` that the port's table has, and those that the pushed block has.
    pub(crate) fn select(&self, names: &[&str]) -> [Selection; 2] {
        [
            Selection::new(names.iter().filter_map(|name| self.port.find(name))),
            Selection::new(names.iter().filter_map(|name| Pushed::find(name))),
        ]
    }

    /// Returns the sum of each selection, in the port's table and in the pushed block. With a
    /// `lifespan`, it asks the card unless the table's values are that new. May sleep.
    pub(crate) fn totals<const N: usize>(
        &self,
        selections: &[[Selection; 2]; N],
        lifespan: Option<Duration>,
    ) -> [[u64; N]; 2] {
        let is_in_table = selections.iter().any(|[port, _]| port.0 != 0);
        let engine = match lifespan {
            Some(lifespan) if is_in_table => self.reader.read(Target::Port, lifespan),
            _ => self.reader.lock(),
        };
        let block = self.pushed.refresh(&self.reader.context);
        [
            selections.map(|[port, _]| port.total(&engine.port)),
            selections.map(|[_, pushed]| pushed.total(&block)),
        ]
    }
}
