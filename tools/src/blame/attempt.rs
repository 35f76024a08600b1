// SPDX-License-Identifier: GPL-2.0

//! The processes that run together once. A job that starts its ranks again has several attempts.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashMapExt};
use serde::Serialize;

use super::{
    clocks::NEVER,
    cluster::{has_one_id_everywhere, time, Cluster, End, EndId, HostId, PortId, RankId},
    sets::Sets,
};
use crate::model::snapshot::ProcessState;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Moves,
    Silent,
    Ended,
}

pub struct Attempt<'a> {
    pub cluster: &'a Cluster<'a>,
    /// The ranks of one host follow each other.
    pub ranks: Vec<RankId>,
    /// The ids of the job: one, or one for each pod.
    pub jobs: Vec<&'a str>,
    /// The hosts that have sent a snapshot.
    pub hosts: BTreeSet<HostId>,
    /// The cards of those hosts on which the attempt has connected QPs.
    pub ports: BTreeSet<PortId>,
    /// The attempt's cards whose hosts have sent no snapshot.
    pub missing: BTreeSet<PortId>,
    pub state: State,
    /// When the attempt began, fell silent at the latest, or ended.
    pub since: i64,
}

impl<'a> Attempt<'a> {
    /// Returns all attempts, the latest first.
    pub fn all(cluster: &'a Cluster<'a>) -> Vec<Self> {
        let mut sets = Sets::new(cluster.ranks.len());
        let mut by_job: HashMap<_, Vec<RankId>> = HashMap::new();
        let mut first_unconnected = None;
        for (id, rank) in (0..).zip(&cluster.ranks) {
            for far in rank
                .ends
                .iter()
                .filter_map(|&it| cluster.far_id(it).filter(|&far| far > it))
            {
                sets.join(id, cluster[far].rank.0);
            }
            // Ranks wait for each other without a connection too: on one host, and on two rails.
            let job = (rank.process.manager, &rank.process.job);
            by_job
                .entry((job, Some(rank.host)))
                .or_default()
                .push(RankId(id));
            // A pod whose QPs cannot be connected has nothing else in common with its peers.
            if rank.is_live()
                && !rank.unconnected.is_empty()
                && !has_one_id_everywhere(rank.process)
            {
                sets.join(id, *first_unconnected.get_or_insert(id));
            }
            if rank.is_live() && has_one_id_everywhere(rank.process) {
                by_job.entry((job, None)).or_default().push(RankId(id));
            }
        }
        for mut ranks in by_job.into_values() {
            ranks.sort_by_key(|&it| cluster[it].began_at);
            let mut lasts_until = 0;
            for pair in ranks.windows(2) {
                lasts_until = cluster[pair[0]].left_at.max(lasts_until);
                if cluster[pair[1]].began_at <= lasts_until {
                    sets.join(pair[0].0, pair[1].0);
                }
            }
        }

        let mut members: BTreeMap<u32, Vec<RankId>> = BTreeMap::new();
        for id in 0..cluster.ranks.len() as u32 {
            members.entry(sets.root(id)).or_default().push(RankId(id));
        }
        let all = members.into_values().map(|ranks| Self::new(cluster, ranks));
        let mut all: Vec<Self> = all.collect();
        all.sort_by_key(|it| (it.state == State::Ended, -it.since));
        all
    }

    fn new(cluster: &'a Cluster<'a>, ranks: Vec<RankId>) -> Self {
        let members = || ranks.iter().map(|&it| &cluster[it]);
        let jobs: BTreeSet<&str> = members().map(|it| it.process.job.as_str()).collect();
        let mut ports = Vec::new();
        let mut missing = BTreeSet::new();
        let mut has_moved = false;
        let mut quiet_since = 0;
        for rank in members() {
            for end in rank.ends.iter().map(|&it| &cluster[it]) {
                if ports.last() != Some(&end.port) {
                    ports.push(end.port);
                }
                if cluster[end.far_port].is_missing() {
                    missing.insert(end.far_port);
                }
                has_moved |= rank.is_live() && has_progress(end);
                quiet_since = quiet_since.max(quiet_from(end, time(rank.snapshot.host.start)));
            }
        }
        let left_at = members().map(|it| it.left_at).max().unwrap_or(0);
        let (state, since) = if left_at != NEVER {
            (State::Ended, left_at)
        } else if has_moved {
            (
                State::Moves,
                members().map(|it| it.began_at).min().unwrap_or(0),
            )
        } else {
            (
                State::Silent,
                if quiet_since == 0 {
                    members().map(|it| it.began_at).max().unwrap_or(0)
                } else {
                    quiet_since
                },
            )
        };
        Self {
            cluster,
            jobs: jobs.into_iter().collect(),
            hosts: members().map(|it| it.host).collect(),
            ranks,
            ports: ports.into_iter().collect(),
            missing,
            state,
            since,
        }
    }

    /// Returns a time by which the attempt had stopped moving, which is [`NEVER`] if it has not.
    pub fn silent_since(&self) -> i64 {
        match self.state {
            State::Moves => NEVER,
            State::Silent | State::Ended => self.since,
        }
    }

    /// Returns whether it has several processes, and all are stopped.
    pub fn is_suspended(&self) -> bool {
        let is_stopped = |&rank: &RankId| self.cluster[rank].process.state == ProcessState::Stopped;
        self.ranks.len() > 1 && self.ranks.iter().all(is_stopped)
    }

    pub fn end_ids(&self) -> impl Iterator<Item = EndId> + '_ {
        let ranks = self.ranks.iter();
        ranks.flat_map(|&it| self.cluster[it].ends.iter().copied())
    }

    pub fn ends(&self) -> impl Iterator<Item = &'a End> + '_ {
        self.end_ids().map(|id| &self.cluster[id])
    }
}

fn has_progress(end: &End) -> bool {
    end.qp.sent != 0 || end.qp.received != 0
}

/// Returns a time since which the QP has posted nothing, in a snapshot that began at `start`.
pub fn quiet_from(end: &End, start: i64) -> i64 {
    match time(end.qp.quiet_since) {
        0 => end.stopped_at().min(start),
        known => known.min(start),
    }
}
