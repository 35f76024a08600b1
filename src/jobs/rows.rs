// SPDX-License-Identifier: GPL-2.0

//! Totals by some key, which outlive their QPs for a while and take bounded memory.

use kernel::{
    prelude::*,
    rbtree::RBTree,
    time::{
        Delta,
        Instant,
        Monotonic, //
    },
};

/// How long a row stays after its last QP has ended, and how many such rows there can be.
const KEPT_FOR: Delta = Delta::from_secs(600);
const MAX_ENDED: usize = 1024;

/// Adds `values` to `sums`, less `base` where that has a value.
pub(super) fn add(sums: &mut [u64], values: &[u64], base: &[u64]) {
    for (index, (sum, value)) in sums.iter_mut().zip(values).enumerate() {
        *sum = sum.saturating_add(value.saturating_sub(base.get(index).copied().unwrap_or(0)));
    }
}

pub(super) struct Totals {
    /// What the QPs that have left had counted.
    pub(super) left: KVec<u64>,
    /// That and the counts of the other QPs, as of the last summing.
    pub(super) shown: KVec<u64>,
}

impl Totals {
    fn new(counters: usize) -> Result<Self> {
        let zeros = || KVec::from_elem(0, counters, GFP_KERNEL);
        Ok(Self {
            left: zeros()?,
            shown: zeros()?,
        })
    }
}

pub(super) struct Row<L> {
    pub(super) label: L,
    pub(super) qps: u32,
    pub(super) totals: Totals,
    /// When its last QP left, if it has none.
    ended: Instant<Monotonic>,
}

/// Rows with the key `K` and the label `L`.
pub(super) struct Rows<K, L> {
    pub(super) rows: RBTree<K, Row<L>>,
    /// The rows that are no longer kept, and the QPs that found no memory for one.
    pub(super) other: Totals,
    /// The keys of the rows that have no QP, oldest first.
    ended: KVec<K>,
}

impl<K: Copy + Ord, L> Rows<K, L> {
    pub(super) fn new(counters: usize) -> Result<Self> {
        Ok(Self {
            rows: RBTree::new(),
            other: Totals::new(counters)?,
            ended: KVec::new(),
        })
    }

    /// Adds a QP to the row of `key`, and returns that row's label.
    pub(super) fn join(&mut self, key: K, label: impl FnOnce() -> Result<L>) -> Result<&L> {
        match self.rows.get(&key) {
            Some(row) if row.qps == 0 => self.ended.retain(|ended| *ended != key),
            Some(_) => {}
            None => {
                let row = Row {
                    label: label()?,
                    qps: 0,
                    totals: Totals::new(self.other.left.len())?,
                    ended: Instant::now(),
                };
                self.rows.try_create_and_insert(key, row, GFP_KERNEL)?;
            }
        }
        let row = self.rows.get_mut(&key).ok_or(ENOENT)?;
        row.qps += 1;
        Ok(&row.label)
    }

    /// Returns the totals of the row of `key`, or those of no row.
    pub(super) fn totals(&mut self, key: Option<K>) -> &mut Totals {
        let row = key.and_then(|key| self.rows.get_mut(&key));
        row.map_or(&mut self.other, |row| &mut row.totals)
    }

    /// Takes a QP out of its row, which keeps the rise from `base` to `values`.
    pub(super) fn leave(&mut self, key: Option<K>, values: &[u64], base: &[u64]) {
        add(&mut self.totals(key).left, values, base);
        let Some((key, row)) = key.and_then(|key| Some((key, self.rows.get_mut(&key)?))) else {
            return;
        };
        row.qps -= 1;
        if row.qps == 0 {
            row.ended = Instant::now();
            let has_counted = row.totals.left.iter().any(|&total| total != 0);
            if !has_counted || self.ended.push(key, GFP_KERNEL).is_err() {
                self.remove(key);
            }
            self.expire();
        }
    }

    fn remove(&mut self, key: K) {
        if let Some(row) = self.rows.remove(&key) {
            add(&mut self.other.left, &row.totals.left, &[]);
        }
    }

    fn expire(&mut self) {
        while let Some(&oldest) = self.ended.first() {
            let is_recent = self
                .rows
                .get(&oldest)
                .is_some_and(|row| row.ended.elapsed() < KEPT_FOR);
            if is_recent && self.ended.len() <= MAX_ENDED {
                break;
            }
            let _ = self.ended.remove(0);
            self.remove(oldest);
        }
    }

    /// Starts the shown totals afresh, for the caller to add the QPs that are in the rows.
    pub(super) fn begin_summing(&mut self) {
        self.expire();
        let all = self.rows.values_mut().map(|row| &mut row.totals);
        Iterator::chain(all, [&mut self.other])
            .for_each(|totals| totals.shown.copy_from_slice(&totals.left));
    }
}
