// SPDX-License-Identifier: GPL-2.0

//! Chooses among the snapshots of each host, of which a log has many.

use std::collections::BTreeMap;

use foldhash::HashSet;

use crate::model::{job::matcher, snapshot::Snapshot};

pub struct Latest<'a> {
    job: Option<&'a str>,
    /// Each host's snapshots, latest first. Containers can share a name, so the GUIDs follow it.
    hosts: BTreeMap<(String, Vec<String>), Vec<Snapshot>>,
}

/// Leaves each job that `is_chosen` in only the first of the snapshots that have it.
fn drop_repeated_jobs(snapshots: &mut [Snapshot], is_chosen: impl Fn(&str) -> bool) {
    let mut seen: HashSet<&str> = HashSet::default();
    for snapshot in snapshots {
        let processes = &mut snapshot.processes;
        let repeated = processes.extract_if(.., |it| seen.contains(it.job.as_str()));
        let repeated: HashSet<u32> = repeated.map(|it| it.number).collect();
        if !repeated.is_empty() {
            snapshot.qps.retain(|it| !repeated.contains(&it.process));
            snapshot.qps.shrink_to_fit();
            let unconnected = &mut snapshot.unconnected;
            unconnected.retain(|it| !repeated.contains(&it.process));
            let listed = snapshot.qps.iter().filter(|it| !it.state.is_empty());
            let listed: HashSet<_> = listed.map(|it| (it.card, it.qpn)).collect();
            let progress = &mut snapshot.progress;
            progress.retain(|it| listed.contains(&(it.card, it.qpn)));
        }
        let jobs = snapshot.processes.iter().map(|it| it.job.as_str());
        seen.extend(jobs.filter(|job| is_chosen(job)));
    }
}

impl<'a> Latest<'a> {
    pub fn new(job: Option<&'a str>) -> Self {
        Self {
            job,
            hosts: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, snapshot: Snapshot) {
        let mut guids: Vec<String> = snapshot.cards.iter().map(|it| it.guid.clone()).collect();
        guids.sort();
        let host = (snapshot.host.name.clone(), guids);
        let kept = self.hosts.entry(host).or_default();
        let place = kept.partition_point(|it| it.host.start >= snapshot.host.start);
        kept.insert(place, snapshot);

        let is_match = self.job.map(matcher);
        let is_wanted = |job: &str| is_match.as_ref().is_some_and(|it| it(job));
        let has_wanted =
            |snapshot: &Snapshot| snapshot.processes.iter().any(|it| is_wanted(&it.job));
        drop_repeated_jobs(kept, is_wanted);
        if kept.iter().any(has_wanted) {
            kept.retain(has_wanted);
        } else {
            kept.truncate(1);
        }
    }

    pub fn finish(mut self) -> Vec<Snapshot> {
        // Until now a snapshot could still be dropped, and with it the one copy of another job.
        for kept in self.hosts.values_mut() {
            drop_repeated_jobs(kept, |_| true);
        }
        self.hosts.into_values().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::snapshot::{Card, Process, QpRecord};

    /// Each letter of `jobs` is a job that has one process with one QP.
    fn snapshot(start: u64, jobs: &str) -> Snapshot {
        let mut snapshot = Snapshot::default();
        snapshot.host.start = start;
        for (number, job) in (0..).zip(jobs.chars()) {
            snapshot.processes.push(Process {
                number,
                job: job.into(),
                ..Process::default()
            });
            snapshot.qps.push(QpRecord {
                process: number,
                ..QpRecord::default()
            });
        }
        snapshot
    }

    /// Returns each kept snapshot's start and the jobs of its QPs.
    fn kept(job: Option<&str>, log: &[Snapshot]) -> Vec<String> {
        let mut latest = Latest::new(job);
        log.iter().for_each(|it| latest.add(it.clone()));
        let describe = |snapshot: &Snapshot| {
            assert_eq!(snapshot.qps.len(), snapshot.processes.len());
            let owner =
                |qp: &QpRecord| snapshot.processes.iter().find(|it| it.number == qp.process);
            let jobs: String = snapshot
                .qps
                .iter()
                .map(|qp| &*owner(qp).unwrap().job)
                .collect();
            format!("{}{jobs}", snapshot.host.start)
        };
        latest.finish().iter().map(describe).collect()
    }

    #[test]
    fn each_job_comes_once_from_the_latest_snapshot_that_has_it() {
        let log = [(1, "a"), (2, "abxy"), (3, "bx"), (4, "bcy"), (5, "z")];
        let mut log = log.map(|(start, jobs)| snapshot(start, jobs));
        for seed in 0..50 {
            fastrand::Rng::with_seed(seed).shuffle(&mut log);
            assert_eq!(kept(None, &log), ["5z"]);
            assert_eq!(kept(Some("q"), &log), ["5z"]);
            assert_eq!(kept(Some("a"), &log), ["2abxy"]);
            assert_eq!(kept(Some("[ab]"), &log), ["4bcy", "2ax"]);
            assert_eq!(kept(Some("*"), &log), ["5z", "4bcy", "3x", "2a"]);
        }
    }

    #[test]
    fn hosts_of_one_name_differ_by_their_cards() {
        let log = [(1, "left"), (2, "right"), (3, "left")].map(|(start, guid)| Snapshot {
            cards: vec![Card {
                guid: guid.to_owned(),
                ..Card::default()
            }],
            ..snapshot(start, "a")
        });
        assert_eq!(kept(None, &log), ["3a", "2a"]);
    }
}
