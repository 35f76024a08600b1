// SPDX-License-Identifier: GPL-2.0

//! Totals by some key, which outlive their QPs for a while and take bounded memory. No I/O, so the
//! host's tests build it too.

use core::time::Duration;

use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::Arc, //
};

use crate::stats::Sum;

/// How long a row stays after its last QP has ended, and how many such rows there can be.
const KEPT_FOR: Duration = Duration::from_secs(600);
const MAX_ENDED: usize = 1024;

pub(super) struct Row<L> {
    pub(super) label: L,
    pub(super) qps: u32,
    pub(super) sum: Arc<Sum>,
}

/// Rows with the key `K` and the label `L`.
pub(super) struct Rows<K, L> {
    pub(super) rows: RBTree<K, Row<L>>,
    /// What is in no row, which includes the rows that are no longer kept.
    pub(super) other: Arc<Sum>,
    /// The rows that have no QP, with the moment at which the last left, oldest first.
    ended: KVec<(K, Duration)>,
}

impl<K: Copy + Ord, L> Rows<K, L> {
    pub(super) fn new(other: Arc<Sum>) -> Self {
        Self {
            rows: RBTree::new(),
            other,
            ended: KVec::new(),
        }
    }

    /// Adds a QP to the row of `key`, and returns that row.
    pub(super) fn join(&mut self, key: K, label: impl FnOnce() -> Result<L>) -> Result<&Row<L>> {
        match self.rows.get(&key) {
            Some(row) if row.qps == 0 => self.ended.retain(|(ended, _)| *ended != key),
            Some(_) => {}
            None => {
                let row = Row {
                    label: label()?,
                    qps: 0,
                    sum: Sum::new(self.other.values().count())?,
                };
                self.rows.try_create_and_insert(key, row, GFP_KERNEL)?;
            }
        }
        let row = self.rows.get_mut(&key).ok_or(EINVAL)?;
        row.qps += 1;
        Ok(row)
    }

    /// Takes a QP out of its row, which keeps what it has counted. It must add nothing later.
    pub(super) fn leave(&mut self, key: K, now: Duration) {
        let Some(row) = self.rows.get_mut(&key) else {
            return;
        };
        row.qps -= 1;
        if row.qps != 0 {
            return;
        }
        let has_counted = row.sum.values().any(|total| total != 0);
        if !has_counted || self.ended.push((key, now), GFP_KERNEL).is_err() {
            self.remove(key);
        }
        self.expire(now);
    }

    fn remove(&mut self, key: K) {
        if let Some(row) = self.rows.remove(&key) {
            for (index, total) in row.sum.values().enumerate() {
                self.other.add(index, total);
            }
        }
    }

    /// Adds the rows that are too old or too many to [`Rows::other`].
    pub(super) fn expire(&mut self, now: Duration) {
        while let Some(&(oldest, ended)) = self.ended.first() {
            if now < ended + KEPT_FOR && self.ended.len() <= MAX_ENDED {
                break;
            }
            let _ = self.ended.remove(0);
            self.remove(oldest);
        }
    }
}
