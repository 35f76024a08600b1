// SPDX-License-Identifier: GPL-2.0

//! A selection of a table's counters by meaning.

use super::{
    engine::{
        Record,
        View, //
    },
    meaning::Meaning, //
};

/// A bit for each selected counter, by its index. A table has 128 counters at most.
#[derive(Clone, Copy)]
pub(crate) struct Selection(u128);

impl Selection {
    /// Selects the counters of `table` that have one of the `wanted` meanings.
    pub(super) fn new(table: impl Iterator<Item = Option<Meaning>>, wanted: &[Meaning]) -> Self {
        let mut bits = 0;
        for (place, meaning) in (0..u128::BITS).zip(table) {
            if meaning.is_some_and(|it| wanted.contains(&it)) {
                bits |= 1 << place;
            }
        }
        Self(bits)
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Returns the sum of the `value` at each selected place.
    pub(super) fn sum(self, value: impl Fn(usize) -> u64) -> u64 {
        let mut left = self.0;
        let mut sum = 0u64;
        while left != 0 {
            sum = sum.saturating_add(value(left.trailing_zeros() as usize));
            left &= left - 1;
        }
        sum
    }

    pub(super) fn sum_in(self, record: &Record, view: View) -> u64 {
        self.sum(|place| record.value(place, view))
    }
}
