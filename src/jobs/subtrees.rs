// SPDX-License-Identifier: GPL-2.0

//! The totals of the processes whose rows have expired, by cgroup. The host tests build this file
//! too.
//!
//! A job can outlast its processes by hours, and the driver does not know which cgroup is a job's.
//! So an expired row is added to its cgroup and to each ancestor. Those totals stay while the
//! cgroup exists.

use core::{
    cmp::Reverse,
    time::Duration, //
};

use kernel::prelude::*;

use super::{
    lineage::{
        most_crowded,
        Lineage, //
    },
    rows::{
        Totals,
        KEPT_FOR, //
    },
};
use crate::{
    os::Cgroup,
    stats::Sum, //
};

const MAX_SUBTREES: usize = 2048;

pub(super) struct Subtree {
    lineage: Lineage,
    pub(super) cgroup: Cgroup,
    /// The user of the first process.
    pub(super) uid: u32,
    pub(super) totals: Totals,
    /// When the cgroup was first found to be removed.
    removed: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Subtrees {
    /// The rows, sorted by lineage, so that a cgroup comes before its descendants.
    pub(super) rows: KVVec<Subtree>,
    /// How many rows there have been.
    made: u64,
}

impl Subtrees {
    /// Adds the totals of a process of the user `uid` in `cgroup`. Fails only for lack of memory.
    pub(super) fn add(&mut self, cgroup: &Cgroup, uid: u32, totals: &Totals) -> Result {
        let whole = Lineage::of(cgroup);
        for level in 1..=whole.level() {
            let lineage = whole.cut(level);
            let place = self.rows.partition_point(|row| row.lineage < lineage);
            if let Some(row) = self
                .rows
                .get_mut(place)
                .filter(|row| row.lineage == lineage)
            {
                row.totals.add(totals);
                continue;
            }
            self.made += 1;
            let sum = Sum::new(totals.sum.values().count())?;
            let mut row = Subtree {
                lineage,
                cgroup: cgroup.ancestor(level as u32).ok_or(EINVAL)?,
                uid,
                totals: Totals::new(self.made, totals.start, sum),
                removed: None,
            };
            row.totals.add(totals);
            self.rows.push(row, GFP_KERNEL)?;
            self.rows[place..].rotate_right(1);
        }
        while self.rows.len() > MAX_SUBTREES {
            self.drop_one();
        }
        Ok(())
    }

    /// Drops a row of the most crowded cgroup. Descendants go before their ancestors, and among
    /// siblings the one that was removed first goes first.
    fn drop_one(&mut self) {
        let rank = |rows: &[Subtree]| {
            let top = rows.first();
            top.map(|row| (row.lineage.level(), row.removed.map(Reverse)))
        };
        let crowded = most_crowded(&self.rows, 1, |row| &row.lineage, rank);
        let lineage = crowded.first().map(|row| row.lineage);
        self.rows.retain(|row| Some(row.lineage) != lineage);
    }

    /// Drops the rows of cgroups that are long gone.
    pub(super) fn expire(&mut self, now: Duration) {
        self.rows.retain(|row| {
            if row.removed.is_none() && row.cgroup.is_removed() {
                row.removed = Some(now);
            }
            row.removed.is_none_or(|removed| now < removed + KEPT_FOR)
        });
    }
}
