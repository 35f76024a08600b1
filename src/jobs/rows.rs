// SPDX-License-Identifier: GPL-2.0

//! Totals by some key, which outlive their QPs for a while and take bounded memory. The host tests
//! build this file too.

use core::time::Duration;

use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::Arc, //
};

use crate::stats::Sum;

/// How long a row stays after its last QP has ended, and how many such rows there can be.
pub(super) const KEPT_FOR: Duration = Duration::from_secs(600);
const MAX_ENDED: usize = 1024;

/// The present time by two clocks.
#[derive(Clone, Copy)]
pub(super) struct Now {
    /// The monotonic clock.
    pub(super) steady: Duration,
    /// The time of day, in seconds since 1970.
    pub(super) date: i64,
}

/// What some QPs have done together.
pub(super) struct Totals {
    /// A number that no other row of the same list has had.
    pub(super) number: u64,
    /// When the first QP joined and the last left, in seconds since 1970. `end` is 0 while the row
    /// has a QP.
    pub(super) start: i64,
    pub(super) end: i64,
    pub(super) failures: u64,
    pub(super) sum: Arc<Sum>,
}

impl Totals {
    pub(super) fn new(number: u64, start: i64, sum: Arc<Sum>) -> Self {
        Self {
            number,
            start,
            end: 0,
            failures: 0,
            sum,
        }
    }

    /// Adds the totals of a row that is no longer kept.
    pub(super) fn add(&mut self, other: &Self) {
        self.start = self.start.min(other.start);
        self.end = self.end.max(other.end);
        self.failures += other.failures;
        self.sum.add_all(&other.sum);
    }
}

pub(super) struct Row<L> {
    pub(super) label: L,
    pub(super) qps: u32,
    pub(super) totals: Totals,
}

/// Rows with the key `K` and the label `L`.
pub(super) struct Rows<K, L> {
    pub(super) rows: RBTree<K, Row<L>>,
    /// The totals that are in no row, including those of the rows that are no longer kept.
    pub(super) other: Totals,
    /// The rows that have no QP, each with the time at which its last QP left, oldest first.
    ended: KVec<(K, Duration)>,
    /// How many rows there have been.
    made: u64,
}

impl<K: Copy + Ord, L> Rows<K, L> {
    pub(super) fn new(other: Arc<Sum>) -> Self {
        Self {
            rows: RBTree::new(),
            other: Totals::new(0, 0, other),
            ended: KVec::new(),
            made: 0,
        }
    }

    /// Returns the totals of every row, and [`Rows::other`].
    pub(super) fn all_totals(&mut self) -> impl Iterator<Item = &mut Totals> {
        let rows = self.rows.values_mut().map(|row| &mut row.totals);
        Iterator::chain(rows, [&mut self.other])
    }

    /// Adds a QP to the row of `key`, and returns that row.
    pub(super) fn join(
        &mut self,
        key: K,
        now: Now,
        label: impl FnOnce() -> Result<L>,
    ) -> Result<&Row<L>> {
        match self.rows.get(&key) {
            Some(row) if row.qps == 0 => self.ended.retain(|(ended, _)| *ended != key),
            Some(_) => {}
            None => {
                self.made += 1;
                let sum = Sum::new(self.other.sum.values().count())?;
                let row = Row {
                    label: label()?,
                    qps: 0,
                    totals: Totals::new(self.made, now.date, sum),
                };
                self.rows.try_create_and_insert(key, row, GFP_KERNEL)?;
            }
        }
        let row = self.rows.get_mut(&key).ok_or(EINVAL)?;
        row.qps += 1;
        row.totals.end = 0;
        Ok(row)
    }

    /// Counts the failure of a QP that is in the row of `key`.
    pub(super) fn count_failure(&mut self, key: K) {
        if let Some(row) = self.rows.get_mut(&key) {
            row.totals.failures += 1;
        }
    }

    /// Takes a QP out of its row, which keeps the QP's counts. The QP must add nothing to the row
    /// later.
    pub(super) fn leave(&mut self, key: K, now: Now) {
        let Some(row) = self.rows.get_mut(&key) else {
            return;
        };
        row.qps -= 1;
        if row.qps != 0 {
            return;
        }
        row.totals.end = now.date;
        let has_counted = row.totals.sum.values().any(|total| total != 0);
        let is_empty = !has_counted && row.totals.failures == 0 && row.totals.sum.unread() == 0;
        if is_empty || self.ended.push((key, now.steady), GFP_KERNEL).is_err() {
            self.remove(key);
        }
    }

    fn remove(&mut self, key: K) -> Option<Row<L>> {
        let row = self.rows.remove(&key)?;
        self.other.add(&row.totals);
        Some(row)
    }

    /// Removes a row that is too old or one too many, adds it to [`Rows::other`], and returns it.
    pub(super) fn expire_one(&mut self, now: Duration) -> Option<Row<L>> {
        let &(oldest, ended) = self.ended.first()?;
        if now < ended + KEPT_FOR && self.ended.len() <= MAX_ENDED {
            return None;
        }
        let _ = self.ended.remove(0);
        self.remove(oldest)
    }
}
