// SPDX-License-Identifier: GPL-2.0

//! Tallies, sets and gates at their boundaries.

use super::card::{Table, TYPES};
use crate::counters::{Cell, Gate, Set, Tally, View};

struct One {
    table: Table,
    tally: Tally<Vec<Cell>>,
    falls: u64,
}

impl One {
    fn new(code: usize, start: fn(Vec<Cell>) -> Tally<Vec<Cell>>) -> Self {
        Self {
            table: Table::of(&[TYPES[code - 1]], [8]),
            tally: start(vec![Cell::default()]),
            falls: 0,
        }
    }

    /// Samples each value in turn, and returns the total.
    fn after(&mut self, values: &[u64]) -> u64 {
        for &value in values {
            let block = self.table.serve(&[value]);
            self.falls += self.tally.sample(&self.table.fields, &block);
        }
        self.tally.values(View::Total).next().unwrap()
    }
}

#[test]
fn narrow_values_are_widened_in_both_byte_orders() {
    for (codes, start) in [([1, 1], 250), ([2, 5], 65_530), ([3, 6], 4_294_967_290)] {
        for code in codes {
            let mut one = One::new(code, Tally::from_zero);
            assert_eq!(one.after(&[start, start + 10]), start + 10);
            assert_eq!(one.tally.values(View::Raw).next(), Some(4));
            assert_eq!(one.falls, 0);
        }
    }
}

#[test]
fn wide_values_keep_their_high_half() {
    for code in [4, 7] {
        let mut one = One::new(code, Tally::from_zero);
        assert_eq!(one.after(&[5_000_000_000]), 5_000_000_000);
    }
}

#[test]
fn a_wide_value_that_falls_adds_nothing_and_goes_on() {
    let mut one = One::new(4, Tally::from_zero);
    assert_eq!(one.after(&[100, 30]), 100);
    assert_eq!(one.after(&[35]), 105);
    assert_eq!(one.falls, 1);
}

#[test]
fn a_total_stops_at_the_largest_value() {
    let mut one = One::new(4, Tally::from_zero);
    assert_eq!(one.after(&[u64::MAX - 1, 0, 9]), u64::MAX);
}

#[test]
fn all_ones_is_no_value() {
    let mut one = One::new(4, Tally::from_zero);
    assert_eq!(one.after(&[7, u64::MAX]), 7);
    assert_eq!(one.after(&[9]), 9);

    let mut member = One::new(4, Tally::from_next_sample);
    assert_eq!(member.after(&[u64::MAX]), 0);
    assert_eq!(member.tally.values(View::Raw).next(), Some(0));
    assert_eq!(member.after(&[500, 502]), 2);
    assert_eq!(one.falls + member.falls, 0);
}

#[test]
fn an_announced_clear_is_neither_a_wrap_nor_a_fall() {
    for code in [2, 4] {
        let mut one = One::new(code, Tally::from_zero);
        one.after(&[100]);
        one.tally.begin_clear();
        assert_eq!(one.after(&[101]), 101);
        one.tally.end_clear();
        assert_eq!(one.after(&[0, 150]), 251);
        assert_eq!(one.falls, 0);
    }
}

#[test]
fn a_short_block_changes_nothing() {
    let mut one = One::new(4, Tally::from_zero);
    one.after(&[7]);
    one.tally.sample(&one.table.fields, &[1; 15]);
    assert_eq!(one.after(&[]), 7);
}

#[test]
fn the_raw_view_of_a_set_sums_its_present_members() {
    let mut set = Set::new(vec![0], vec![0]);
    let mut members = [(); 2].map(|()| One::new(2, Tally::from_next_sample));
    members[0].after(&[65_536 + 3]);
    members[1].after(&[40]);
    for (count, sum) in [(2, 43), (1, 3)] {
        set.begin_raw();
        for member in &members[..count] {
            set.publish_raw(&member.tally);
        }
        assert_eq!(set.shown(), [sum]);
    }
}

#[test]
fn a_gate_counts_only_while_open() {
    let mut gate = Gate::default();
    gate.follow(10);
    gate.switch(true);
    gate.follow(20);
    gate.follow(25);
    gate.switch(true);
    gate.follow(26);
    gate.switch(false);
    gate.follow(90);
    assert_eq!(gate.count(), 6);
    gate.switch(true);
    gate.follow(100);
    gate.follow(101);
    assert_eq!(gate.count(), 7);
}
