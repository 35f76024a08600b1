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
