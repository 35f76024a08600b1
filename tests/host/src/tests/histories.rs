// SPDX-License-Identifier: GPL-2.0

//! Random histories over random tables, against a reference that simply counts events.

use fastrand::Rng;

use super::{card::Table, for_seeds};
use crate::counters::{Cell, Gate, Set, Tally, View};

/// The card's counters for a port or a QP.
struct Source {
    values: Vec<u64>,
    /// Events since the last good read.
    unread: Vec<u64>,
}

impl Source {
    fn new(table: &Table) -> Self {
        Self {
            values: vec![0; table.len()],
            unread: vec![0; table.len()],
        }
    }

    /// Counts events and returns them. `unseen_wraps` lets a value lap its last reading.
    fn traffic(&mut self, table: &Table, rng: &mut Rng, unseen_wraps: bool) -> Vec<u64> {
        let mut events = Vec::new();
        for (index, column) in table.columns.iter().enumerate() {
            let most = match unseen_wraps {
                true => 3 * column.span(),
                false => column.span() - self.unread[index],
            };
            let some = rng.u64(..=most);
            let count = rng.choice([0, most.min(1), some, most]).unwrap();
            self.values[index] += count;
            self.unread[index] += count;
            events.push(count);
        }
        events
    }

    fn read(&mut self, table: &Table) -> Vec<u8> {
        self.unread.fill(0);
        table.serve(&self.values)
    }
}

fn add(sums: &mut [u64], events: &[u64]) {
    sums.iter_mut().zip(events).for_each(|(sum, n)| *sum += n);
}

fn assert_at_most(low: &[u64], high: &[u64], fault: &str) {
    let holds = low.iter().zip(high).all(|(low, high)| low <= high);
    assert!(holds, "{fault}: {low:?} exceeds {high:?}");
}

#[test]
fn a_port_is_exact_through_wraps_missed_reads_and_falls() {
    for_seeds(300, |rng| {
        let table = Table::random(rng);
        let mut card = Source::new(&table);
        let mut tally = Tally::from_zero(vec![Cell::default(); table.len()]);
        let mut gate = Gate::default();
        let mut truth = vec![0; table.len()];
        let (mut open, mut gated) = (false, 0);
        for _ in 0..60 {
            let events = card.traffic(&table, rng, false);
            add(&mut truth, &events);
            gated += if open { events[0] } else { 0 };
            if rng.bool() {
                continue;
            }
            assert_eq!(tally.sample(&table.fields, &card.read(&table)), 0);

            // Firmware lowers some wide values without a word.
            let mut lowered = 0;
            for (value, column) in card.values.iter_mut().zip(&table.columns) {
                if column.size == 8 && *value > 0 && rng.u8(..8) == 0 {
                    *value = rng.u64(..*value);
                    lowered += 1;
                }
            }
            assert_eq!(tally.sample(&table.fields, &card.read(&table)), lowered);

            let totals: Vec<_> = tally.values(View::Total).collect();
            assert_eq!(totals, truth);
            gate.follow(totals[0]);
            open = rng.bool();
            gate.switch(open);
            gate.follow(totals[0]);
            assert_eq!(gate.count(), gated);
        }
    });
}

/// What may go wrong in a history.
#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    /// Refreshes fail, which loses nothing.
    FailedRefreshes,
    /// Also baselines, last reads and reads around a reset fail, and values wrap unseen.
    Anything,
}

struct Member {
    set: usize,
    tally: Tally<Vec<Cell>>,
    truth: Vec<u64>,
}

struct Qp {
    card: Source,
    member: Option<Member>,
}

struct Sums {
    set: Set<Vec<u64>>,
    /// Every event on a QP while it was a member.
    truth: Vec<u64>,
    /// What a reader saw last.
    seen: Vec<u64>,
}

struct History<'a> {
    rng: &'a mut Rng,
    trouble: Trouble,
    table: Table,
    qps: Vec<Qp>,
    sets: Vec<Sums>,
}

impl<'a> History<'a> {
    fn new(rng: &'a mut Rng, trouble: Trouble) -> Self {
        let table = Table::random(rng);
        let zeros = vec![0; table.len()];
        let qps = (0..rng.usize(1..8)).map(|_| Qp {
            card: Source::new(&table),
            member: None,
        });
        let sets = (0..rng.usize(1..4)).map(|_| Sums {
            set: Set::new(zeros.clone(), zeros.clone()),
            truth: zeros.clone(),
            seen: zeros.clone(),
        });
        Self {
            qps: qps.collect(),
            sets: sets.collect(),
            rng,
            trouble,
            table,
        }
    }

    fn read(&mut self, qp: usize) {
        let Qp { card, member } = &mut self.qps[qp];
        if let Some(Member { set, tally, .. }) = member {
            let block = card.read(&self.table);
            let set = &mut self.sets[*set].set;
            assert_eq!(set.sample(tally, &self.table.fields, &block), 0);
        }
    }

    fn read_if_lucky(&mut self, qp: usize) {
        if self.trouble != Trouble::Anything || self.rng.bool() {
            self.read(qp);
        }
    }

    fn traffic(&mut self, qp: usize) {
        let unseen_wraps = self.trouble == Trouble::Anything;
        let Qp { card, member } = &mut self.qps[qp];
        let events = card.traffic(&self.table, self.rng, unseen_wraps);
        if let Some(member) = member {
            add(&mut member.truth, &events);
            add(&mut self.sets[member.set].truth, &events);
        }
    }

    fn bind(&mut self, qp: usize, set: usize) {
        self.unbind(qp);
        self.qps[qp].member = Some(Member {
            set,
            tally: Tally::from_next_sample(vec![Cell::default(); self.table.len()]),
            truth: vec![0; self.table.len()],
        });
        self.read_if_lucky(qp);
    }

    fn unbind(&mut self, qp: usize) {
        self.read_if_lucky(qp);
        if let Some(member) = self.qps[qp].member.take() {
            let last: Vec<_> = member.tally.values(View::Total).collect();
            self.compare(&last, &member.truth);
        }
    }

    /// Moves a QP to RESET, on firmware that clears its counters then or that does not.
    fn reset(&mut self, qp: usize) {
        self.read_if_lucky(qp);
        self.announce(qp, Tally::begin_clear);
        if self.rng.bool() {
            self.read(qp);
        }
        if self.rng.bool() {
            self.qps[qp].card.values.fill(0);
        }
        self.announce(qp, Tally::end_clear);
        self.read_if_lucky(qp);
    }

    fn announce(&mut self, qp: usize, step: fn(&mut Tally<Vec<Cell>>)) {
        if let Some(member) = &mut self.qps[qp].member {
            step(&mut member.tally);
        }
    }

    fn refresh(&mut self, set: usize) {
        let mut whole = true;
        for qp in 0..self.qps.len() {
            if self.qps[qp].member.as_ref().is_some_and(|m| m.set == set) {
                match self.rng.u8(..6) {
                    0 => whole = false,
                    _ => self.read(qp),
                }
            }
        }
        if whole {
            self.sets[set].set.publish();
        }
        let Sums { set, truth, seen } = &self.sets[set];
        assert_at_most(seen, set.shown(), "fell");
        if whole {
            self.compare(set.shown(), truth);
        } else {
            assert_eq!(set.shown(), seen, "a partial sum is shown");
        }
    }

    fn compare(&self, ours: &[u64], truth: &[u64]) {
        match self.trouble {
            Trouble::FailedRefreshes => assert_eq!(ours, truth),
            Trouble::Anything => assert_at_most(ours, truth, "counted too much"),
        }
    }

    fn run(mut self) {
        for _ in 0..200 {
            let qp = self.rng.usize(..self.qps.len());
            let set = self.rng.usize(..self.sets.len());
            match self.rng.u8(..12) {
                0..=4 => self.traffic(qp),
                5 | 6 => self.bind(qp, set),
                7 => self.unbind(qp),
                8 => self.reset(qp),
                // The timer that follows wraps reads QPs and publishes nothing.
                9 => self.read(qp),
                _ => {
                    self.refresh(set);
                    self.sets[set].seen = self.sets[set].set.shown().to_vec();
                }
            }
        }
    }
}

#[test]
fn sets_lose_nothing_while_only_refreshes_fail() {
    for_seeds(500, |rng| History::new(rng, Trouble::FailedRefreshes).run());
}

#[test]
fn sets_never_fall_or_count_too_much_whatever_fails() {
    for_seeds(500, |rng| History::new(rng, Trouble::Anything).run());
}
