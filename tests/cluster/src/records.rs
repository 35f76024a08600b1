// SPDX-License-Identifier: GPL-2.0

//! A card's records of the QPs that have failed, or of those that have ended.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use crate::cluster::Time;

const LIMIT: usize = 256;
/// The driver drops up to so many ends at once, and only from a group that has `CROWD`.
const BATCH: usize = 32;
const CROWD: usize = 64;
const OLD: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct Record {
    pub time: Time,
    pub job: u64,
    pub rank: usize,
    pub qp: usize,
}

/// Oldest first.
#[derive(Default)]
pub struct Records(Vec<Record>);

/// Returns the largest group of records that have one key.
fn most_crowded<K: Ord>(records: &[Record], key: fn(&Record) -> K) -> Vec<Record> {
    let mut groups: BTreeMap<K, Vec<Record>> = BTreeMap::new();
    for record in records {
        groups.entry(key(record)).or_default().push(*record);
    }
    let largest = groups.into_values().min_by_key(|it| Reverse(it.len()));
    largest.unwrap_or_default()
}

impl Records {
    /// To make room, the process with the most in the job with the most loses its middle record.
    pub fn add_failure(&mut self, record: Record) {
        if self.0.len() == LIMIT {
            let job = most_crowded(&self.0, |it| it.job);
            let process = most_crowded(&job, |it| it.rank);
            self.remove(&process[process.len() / 2..][..1]);
        }
        self.0.push(record);
    }

    pub fn add_end(&mut self, record: Record, is_in_trouble: impl Fn(&Record) -> bool) {
        if self.0.len() == LIMIT {
            let (troubled, healthy): (Vec<Record>, Vec<Record>) =
                self.0.iter().partition(|it| is_in_trouble(it));
            let mut group = if healthy.len() < CROWD {
                troubled
            } else {
                healthy
            };
            let is_old = |it: &Record| it.time + OLD < record.time;
            if group.iter().any(is_old) {
                group.retain(is_old);
            } else {
                let job = most_crowded(&group, |it| it.job);
                let process = most_crowded(&job, |it| it.rank);
                let crowd = [process, job].into_iter().find(|it| it.len() >= CROWD);
                group = crowd.unwrap_or(group);
            }
            group.truncate(BATCH);
            self.remove(&group);
        }
        self.0.push(record);
    }

    fn remove(&mut self, records: &[Record]) {
        self.0
            .retain(|kept| records.iter().all(|it| it.qp != kept.qp));
    }

    pub fn qps(&self) -> impl Iterator<Item = usize> + '_ {
        self.0.iter().map(|it| it.qp)
    }
}
