// SPDX-License-Identifier: GPL-2.0

//! A card's records of the QPs that have failed, or of those that have ended.

use std::{cmp::Reverse, collections::BTreeMap};

const LIMIT: usize = 256;

/// The QPs that have a record, by job and by process, oldest first.
#[derive(Default)]
pub struct Records(BTreeMap<u64, BTreeMap<usize, Vec<usize>>>);

fn count(job: &BTreeMap<usize, Vec<usize>>) -> usize {
    job.values().map(Vec::len).sum()
}

impl Records {
    pub fn add(&mut self, job: u64, rank: usize, qp: usize) {
        let job = self.0.entry(job).or_default();
        job.entry(rank).or_default().push(qp);
        if self.0.values().map(count).sum::<usize>() > LIMIT {
            self.drop_one();
        }
    }

    /// The driver takes the middle record of the process with the most, in the job with the most.
    fn drop_one(&mut self) -> Option<usize> {
        let job = self.0.values_mut().min_by_key(|job| Reverse(count(job)))?;
        let qps = job.values_mut().min_by_key(|qps| Reverse(qps.len()))?;
        Some(qps.remove(qps.len() / 2))
    }

    pub fn qps(&self) -> impl Iterator<Item = usize> + '_ {
        let processes = self.0.values().flat_map(BTreeMap::values);
        processes.flatten().copied()
    }
}
