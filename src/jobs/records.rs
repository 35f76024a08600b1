// SPDX-License-Identifier: GPL-2.0

//! Which records of failures to keep and to log, so that no job displaces another's. The host tests
//! build this file too.

use core::cmp::Reverse;

use kernel::prelude::*;

use super::{
    lineage::{
        most_crowded,
        Lineage, //
    },
    sort::sort_by_key, //
};

const KEPT: usize = 256;
/// How many failures of one cgroup are logged in a minute, and for how many cgroups.
const LOGGED_OF_A_CGROUP: u32 = 10;
const LOGGED_CGROUPS: usize = 64;

/// A record `R` of the process `P`.
pub(super) struct StoredRecord<P, R> {
    lineage: Lineage,
    process: P,
    /// How many records there had been before this one.
    number: u64,
    pub(super) record: R,
    /// How many records were dropped in or below this record's ancestor at `dropped_level`. Each
    /// dropped record is counted in exactly one that is left.
    pub(super) dropped: u64,
    pub(super) dropped_level: usize,
}

/// Up to [`KEPT`] records.
pub(super) struct Records<P, R> {
    entries: KVVec<StoredRecord<P, R>>,
    /// How many records there have been.
    pub(super) count: u64,
}

impl<P: Copy + Ord, R> Records<P, R> {
    pub(super) fn new() -> Self {
        Self {
            entries: KVVec::new(),
            count: 0,
        }
    }

    /// Adds a record. Fails only for lack of memory.
    pub(super) fn push(&mut self, lineage: Lineage, process: P, record: R) -> Result {
        let entry = StoredRecord {
            lineage,
            process,
            number: self.count,
            record,
            dropped: 0,
            dropped_level: lineage.level(),
        };
        self.count += 1;
        self.entries.push(entry, GFP_KERNEL)?;
        if self.entries.len() > KEPT {
            self.drop_one();
        }
        Ok(())
    }

    /// Drops the middle record of the process that has the most records in the most crowded cgroup.
    /// That process thus keeps its first and its last records.
    fn drop_one(&mut self) -> Option<()> {
        let entries = &mut self.entries;
        sort_by_key(entries, |it| (it.lineage, it.process, it.number));
        let age = |group: &[StoredRecord<P, R>]| Reverse(group.iter().map(|it| it.number).min());
        let cgroup = most_crowded(entries, 1, |it| &it.lineage, age);
        let processes = cgroup.chunk_by(|a, b| a.process == b.process);
        let process = processes.max_by_key(|group| (group.len(), age(group)))?;
        let number = process.get(process.len() / 2)?.number;
        let index = entries.iter().position(|it| it.number == number)?;
        let gone = entries.remove(index).ok()?;

        let shared_level = |it: &StoredRecord<P, R>| it.lineage.shared_level(&gone.lineage);
        let neighbours = entries.iter_mut().skip(index.saturating_sub(1)).take(2);
        let nearest = neighbours.max_by_key(|it| shared_level(it))?;
        let level = shared_level(nearest).min(gone.dropped_level);
        nearest.dropped += gone.dropped + 1;
        nearest.dropped_level = nearest.dropped_level.min(level);
        Some(())
    }

    /// Returns the records, oldest first.
    pub(super) fn in_order(&mut self) -> &mut [StoredRecord<P, R>] {
        sort_by_key(&mut self.entries, |it| it.number);
        &mut self.entries
    }
}

/// How many failures of each cgroup have been logged in this minute.
#[derive(Default)]
pub(super) struct LogBudget {
    logged: KVec<(Lineage, u32)>,
    suppressed: u64,
}

impl LogBudget {
    /// Returns whether a failure may be logged. If not, counts it as suppressed.
    pub(super) fn allows(&mut self, lineage: Lineage) -> bool {
        let is_allowed = match self.logged.iter_mut().find(|it| it.0 == lineage) {
            Some((_, count)) => {
                *count = count.saturating_add(1);
                *count <= LOGGED_OF_A_CGROUP
            }
            None => self.admits(lineage),
        };
        self.suppressed += u64::from(!is_allowed);
        is_allowed
    }

    /// Gives a new cgroup a budget. If all budgets are taken, the most crowded cgroup loses its
    /// own. Returns false if that is the new cgroup.
    fn admits(&mut self, lineage: Lineage) -> bool {
        if self.logged.push((lineage, 1), GFP_KERNEL).is_err() {
            return false;
        }
        if self.logged.len() <= LOGGED_CGROUPS {
            return true;
        }
        sort_by_key(&mut self.logged, |it| it.0);
        let has_newcomer = |child: &[(Lineage, u32)]| child.iter().any(|it| it.0 == lineage);
        let crowded = most_crowded(&self.logged, 1, |it| &it.0, has_newcomer);
        let loser = crowded.first().map_or(lineage, |it| it.0);
        self.logged.retain(|it| it.0 != loser);
        loser != lineage
    }

    /// Renews all budgets, and returns how many failures were suppressed.
    pub(super) fn begin_minute(&mut self) -> u64 {
        core::mem::take(self).suppressed
    }
}
