// SPDX-License-Identifier: GPL-2.0

//! Which records of ended connections to keep. The host tests build this file too.
//!
//! Every job leaves such records. So they are dropped in batches, and an old record is dropped even
//! if its cgroup has few.

use core::time::Duration;

use kernel::prelude::*;

use super::{
    lineage::{
        most_crowded,
        Lineage, //
    },
    rows::KEPT_FOR,
    sort::sort_by_key, //
};

const KEPT: usize = 256;
/// How many records are dropped at once, at most.
const BATCH: usize = 32;
/// A cgroup or a process is singled out only if it has this many records, so that it keeps its
/// latest.
const CROWD: usize = 2 * BATCH;

/// The record of a connection that has ended.
pub(super) trait End {
    /// What tells one process from another.
    type Process: Copy + Ord;

    /// Returns the cgroup and the process that had the connection.
    fn owner(&self) -> (Lineage, Self::Process);

    /// Returns whether the process has failed or ended badly, which may become known only later.
    fn is_in_trouble(&self) -> bool;
}

/// Up to [`KEPT`] records, oldest first, each with its time by the monotonic clock.
pub(super) struct Ends<E>(pub(super) KVVec<(Duration, E)>);

impl<E: End> Ends<E> {
    pub(super) fn new() -> Self {
        Self(KVVec::new())
    }

    /// Adds a record. Fails only for lack of memory.
    pub(super) fn push(&mut self, now: Duration, end: E) -> Result {
        if self.0.len() >= KEPT {
            self.make_room(now)?;
        }
        self.0.push((now, end), GFP_KERNEL)?;
        Ok(())
    }

    /// Drops records of healthy processes, or of the others if few healthy ones are left. Old
    /// records go first, and then records of the most crowded cgroup.
    fn make_room(&mut self, now: Duration) -> Result {
        let healthy = self.0.iter().filter(|(_, end)| !end.is_in_trouble());
        let has_few_healthy = healthy.count() < CROWD;
        let gives_way = |end: &E| end.is_in_trouble() == has_few_healthy;

        self.drop_batch(|time, end| time + KEPT_FOR < now && gives_way(end));
        if self.0.len() < KEPT {
            return Ok(());
        }

        let mut owners = KVVec::with_capacity(KEPT, GFP_KERNEL)?;
        for (_, end) in self.0.iter().filter(|(_, end)| gives_way(end)) {
            owners.push(end.owner(), GFP_KERNEL)?;
        }
        sort_by_key(&mut owners, |&it| it);
        let cgroup = most_crowded(&owners, CROWD, |it| &it.0, |_| ());
        let mut processes = cgroup.chunk_by(|a, b| a.1 == b.1);
        let crowd = processes.find(|it| it.len() >= CROWD).unwrap_or(cgroup);
        let (first, last) = crowd.first().zip(crowd.last()).ok_or(ENOMEM)?;
        self.drop_batch(|_, end| (first..=last).contains(&&end.owner()) && gives_way(end));
        Ok(())
    }

    /// Drops the oldest of the records that are chosen.
    fn drop_batch(&mut self, is_chosen: impl Fn(Duration, &E) -> bool) {
        let mut dropped = 0;
        self.0.retain(|(time, end)| {
            let goes = dropped < BATCH && is_chosen(*time, end);
            dropped += usize::from(goes);
            !goes
        });
    }
}
