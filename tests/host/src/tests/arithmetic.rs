// SPDX-License-Identifier: GPL-2.0

//! Records and optional counters, at their boundaries and over random tables.

use std::time::Duration;

use super::{
    for_seeds,
    table::{Table, TYPES},
};
use crate::stats::{
    engine::{Record, Sample, View},
    optional::Optional,
};

/// A record with its table, which numbers its samples.
struct Sampled {
    table: Table,
    record: Record,
    sequence: u64,
    reset_until: u64,
    falls: u64,
    /// What the deltas of each field add up to.
    sums: Vec<u64>,
}

impl Sampled {
    fn of(table: Table) -> Self {
        Self {
            record: Record::default(),
            sums: vec![0; table.len()],
            table,
            sequence: 1,
            reset_until: 0,
            falls: 0,
        }
    }

    /// Has one field, with this type code.
    fn new(code: usize) -> Self {
        Self::of(Table::of(&[TYPES[code - 1]], [8]))
    }

    fn add(&mut self, block: &[u8]) -> Vec<u64> {
        let fields = &self.table.fields;
        self.record.make_room(fields, block, self.sequence).unwrap();
        self.sequence += 1;
        let sample = Sample {
            block,
            sequence: self.sequence,
            reset_until: self.reset_until,
        };
        self.falls += self.record.add(fields, &sample, |delta| {
            let sum = &mut self.sums[delta.index];
            *sum = sum.saturating_add(delta.amount);
        });
        let totals = (0..fields.len()).map(|at| self.record.value(at, View::Total));
        assert!(totals.eq(self.sums.iter().copied()));
        self.sums.clone()
    }

    /// Samples a value of each field, and returns the totals.
    fn sample(&mut self, values: &[u64]) -> Vec<u64> {
        self.add(&self.table.serve(values))
    }

    /// Samples each value of the one field in turn, and returns the total.
    fn after(&mut self, values: &[u64]) -> u64 {
        for &value in values {
            self.sample(&[value]);
        }
        self.sums[0]
    }
}

#[test]
fn narrow_values_are_widened_in_both_byte_orders() {
    for (codes, start) in [([1, 1], 250), ([2, 5], 65_530), ([3, 6], 4_294_967_290)] {
        for code in codes {
            let mut one = Sampled::new(code);
            assert_eq!(one.after(&[start, start + 10]), start + 10);
            assert_eq!(one.record.value(0, View::Raw), 4);
            assert_eq!(one.falls, 0);
        }
    }
}

#[test]
fn wide_values_keep_their_high_half() {
    for code in [4, 7] {
        let mut one = Sampled::new(code);
        assert_eq!(one.after(&[5_000_000_000]), 5_000_000_000);
    }
}

#[test]
fn a_wide_value_that_falls_adds_nothing_and_goes_on() {
    let mut one = Sampled::new(4);
    assert_eq!(one.after(&[100, 30]), 100);
    assert_eq!(one.after(&[35]), 105);
    assert_eq!(one.falls, 1);
}

#[test]
fn the_raw_view_shows_a_zero_that_is_in_doubt() {
    let mut one = Sampled::new(4);
    assert_eq!(one.after(&[100, 0]), 100);
    assert_eq!(one.record.value(0, View::Raw), 0);
}

#[test]
fn a_total_stops_at_the_largest_value() {
    let mut one = Sampled::new(4);
    assert_eq!(one.after(&[u64::MAX - 1, 0, 9]), u64::MAX);
}

#[test]
fn zeros_and_all_ones_between_two_values_add_nothing_in_any_width() {
    for (code, blank) in (1..=7).flat_map(|code| [(code, 0), (code, u64::MAX)]) {
        let values: &[u64] = match TYPES[code - 1].1 {
            1 => &[1, 100, 200],
            2 => &[1, 1000, 60_000],
            _ => &[1, 1_000_000, 4_000_000_000],
        };
        for &value in values {
            let mut one = Sampled::new(code);
            assert_eq!(one.after(&[value, blank, blank]), value);
            assert_eq!(one.after(&[value + 5]), value + 5, "{code} {blank} {value}");
        }
    }
}

#[test]
fn a_lone_zero_beside_traffic_adds_nothing_to_a_count_of_more_than_8_bits() {
    for code in 2..=7 {
        let mut two = Sampled::of(Table::of(&[TYPES[3], TYPES[code - 1]], [0, 8]));
        two.sample(&[10, 1000]);
        two.sample(&[20, 0]);
        assert_eq!(two.sample(&[30, 1005]), [30, 1005]);
    }
}

#[test]
fn an_8_bit_count_of_zero_or_all_ones_is_believed_only_beside_traffic() {
    // Whether a reset is announced, the values after 10 and 200, and the 8-bit total.
    let cases: [(bool, &[[u64; 2]], u64); 7] = [
        (false, &[[20, 0]], 256),
        (false, &[[20, 255]], 255),
        (false, &[[10, 0]], 200),
        (false, &[[0, 0], [20, 0], [30, 205]], 205),
        (false, &[[0, 0], [20, 255]], 255),
        (true, &[[20, 0], [30, 205]], 205),
        (true, &[[20, 255]], 255),
    ];
    for (is_reset, samples, total) in cases {
        let mut two = Sampled::of(Table::of(&[TYPES[3], TYPES[0]], [0, 8]));
        two.sample(&[10, 200]);
        if is_reset {
            two.reset_until = two.sequence;
        }
        for values in samples {
            two.sample(values);
        }
        assert_eq!(two.sums[1], total, "{is_reset} {samples:?}");
    }
}

#[test]
fn an_8_bit_count_in_the_table_does_not_make_a_wider_zero_believed() {
    let mut all = Sampled::of(Table::of(&[TYPES[3], TYPES[0], TYPES[1]], [0, 8, 10]));
    all.sample(&[10, 1, 1000]);
    all.sample(&[20, 2, 0]);
    assert_eq!(all.sample(&[30, 3, 1005]), [30, 3, 1005]);
}

#[test]
fn a_narrow_count_that_goes_through_zero_has_wrapped_only_from_its_upper_half() {
    assert_eq!(Sampled::new(2).after(&[32_767, 0, 5]), 32_772);
    assert_eq!(Sampled::new(2).after(&[32_768, 0, 5]), 65_541);
}

#[test]
fn a_clear_that_is_seen_is_followed_in_any_width() {
    for code in 1..=7 {
        assert_eq!(Sampled::new(code).after(&[100, 0, 0, 5, 7]), 107);
    }
}

#[test]
fn a_wide_count_shows_that_all_were_cleared() {
    let mut all = Sampled::of(Table::of(&[TYPES[3], TYPES[2], TYPES[3]], [0, 8, 16]));
    all.sample(&[1000, 4_000_000_000, 7]);
    all.sample(&[0; 3]);
    all.sample(&[10, 20, 0]);
    assert_eq!(all.sample(&[10, 20, 9]), [1010, 4_000_000_020, 16]);
}

#[test]
fn a_wrap_through_all_ones_and_zero_is_followed() {
    for (code, range) in [(1, 1 << 8), (2, 1 << 16), (3, 1 << 32)] {
        let values = [range - 6, range - 1, range, range + 4];
        assert_eq!(Sampled::new(code).after(&values), range + 4);
    }
}

#[test]
fn an_announced_clear_is_neither_a_wrap_nor_a_fall() {
    for code in [2, 4] {
        let mut one = Sampled::new(code);
        one.after(&[100]);
        one.reset_until = one.sequence + 1;
        assert_eq!(one.after(&[101, 0, 0, 150]), 251);
        assert_eq!(one.falls, 0);
    }
}

#[test]
fn a_short_block_changes_nothing() {
    let mut one = Sampled::new(4);
    one.after(&[7]);
    assert_eq!(one.add(&[1; 15]), [7]);
}

#[test]
fn any_table_is_exact_through_wraps_falls_and_blank_answers() {
    for_seeds(300, |rng| {
        let mut all = Sampled::of(Table::random(rng));
        let [mut raw, mut truth] = [(); 2].map(|()| vec![0; all.table.len()]);
        for _ in 0..30 {
            let mut lowered = 0;
            for (index, column) in all.table.columns.iter().enumerate() {
                if column.size == 8 && raw[index] > 1 && rng.u8(..8) == 0 {
                    raw[index] = rng.u64(1..raw[index]);
                    lowered += 1;
                    continue;
                }
                let some = rng.u64(..=column.span());
                let rise = rng.choice([0, 1, some, column.span()]).unwrap();
                // A narrow value of 0 or all ones waits for the next one, which has its own tests.
                if column.size == 8 || (raw[index] + rise + 1) & column.span() > 1 {
                    raw[index] += rise;
                    truth[index] += rise;
                }
            }
            all.falls = 0;
            assert_eq!((all.sample(&raw), all.falls), (truth.clone(), lowered));
            if rng.u8(..4) == 0 {
                let blank = rng.choice([0, u64::MAX]).unwrap();
                assert_eq!(all.sample(&vec![blank; raw.len()]), truth);
                assert_eq!(all.sample(&raw), truth);
            }
        }
    });
}

#[test]
fn an_optional_counter_counts_only_while_on() {
    let at = Duration::from_secs;
    let mut optional = Optional::default();
    optional.follow(10, at(1));
    optional.switch(true, at(3));
    // This total is older than the switch, as after a failed read.
    optional.follow(15, at(2));
    optional.follow(20, at(3));
    optional.follow(25, at(4));
    optional.switch(true, at(5));
    optional.follow(26, at(5));
    optional.switch(false, at(6));
    assert_eq!(optional.follow(90, at(7)), 6);
    optional.switch(true, at(8));
    optional.follow(100, at(8));
    assert_eq!(optional.follow(101, at(9)), 7);
}

#[test]
fn a_field_ends_after_its_last_byte() {
    use crate::stats::engine::{Field, Order, Width};

    assert_eq!(
        Field::new(12, Width::Bits32, Order::Big, 16).unwrap().end(),
        16
    );
}

#[test]
fn a_count_keeps_the_sample_in_which_it_last_rose() {
    let mut sampled = Sampled::of(Table::of(&[TYPES[3], TYPES[3]], [0, 8]));
    for values in [[0, 0], [5, 0], [7, 0], [7, 0], [0, 0], [7, 0]] {
        sampled.sample(&values);
    }
    assert_eq!([0, 1].map(|at| sampled.record.rose_in(at)), [4, 0]);
}
