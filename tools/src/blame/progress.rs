// SPDX-License-Identifier: GPL-2.0

//! How far each rank has got, against the ranks that have the same part in the job.
//!
//! In a collective, connections that have the same part carry as many messages as each other. A rank
//! that has posted more than another has entered a round that the other has not.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashMapExt};

use super::{
    cluster::{Cluster, End, HostId, RankId},
    sets::Sets,
};
use crate::model::snapshot::Qp;

/// NCCL announces at most eight receives ahead.
const LONGEST_LEAD: u16 = 8;
/// A host's connections fall into this many parts at most, or they are not those of a collective.
const MOST_PARTS: usize = 64;

/// Returns how many more requests `a` has posted than `b`, if that is known and they are few.
pub fn lead(a: &Qp, b: &Qp) -> Option<i32> {
    let modulus = a.posted_modulus.min(b.posted_modulus);
    let longest = (modulus / 2).checked_sub(1)?.min(LONGEST_LEAD);
    let ahead = a.posted.wrapping_sub(b.posted) % modulus;
    let behind = b.posted.wrapping_sub(a.posted) % modulus;
    if ahead <= longest {
        Some(ahead as i32)
    } else if behind <= longest {
        Some(-(behind as i32))
    } else {
        None
    }
}

/// Returns whether two counts of packets can be those of connections that have the same part.
fn is_alike(a: u64, b: u64) -> bool {
    a.abs_diff(b) <= a.max(b) / 8 + u64::from(LONGEST_LEAD)
}

/// Returns how much further `a` is than `b`. Where their rings cannot be read, the packets that have
/// arrived of each must do.
fn further(a: &Qp, of_a: u64, b: &Qp, of_b: u64) -> Option<i32> {
    if (a.posted_modulus, b.posted_modulus) != (0, 0) {
        return lead(a, b);
    }
    let is_near = of_a.abs_diff(of_b) <= LONGEST_LEAD.into();
    is_near.then_some(of_a.wrapping_sub(of_b) as i32)
}

#[derive(Default)]
pub struct Progress {
    /// The ranks that have got further than another with the same part.
    pub ahead: BTreeSet<RankId>,
    /// The ranks that alone have got further, as one does that has entered another collective.
    pub astray: BTreeSet<RankId>,
    /// The ranks that alone have got less far.
    pub last: BTreeSet<RankId>,
    /// Each rank that is a stage of a pipeline, with each host that it sends to there.
    pub stages: BTreeSet<(RankId, HostId)>,
}

/// The connections that have one part in the job.
#[derive(Default)]
struct Part {
    /// How far each rank has got.
    levels: BTreeMap<RankId, i32>,
    /// The first three hosts that each host is connected to.
    neighbours: BTreeMap<HostId, BTreeSet<HostId>>,
}

impl Part {
    /// The stages of a pipeline are at different points by design.
    fn is_pipeline(&self) -> bool {
        let counts = || self.neighbours.values().map(BTreeSet::len);
        counts().all(|it| it <= 2) && counts().any(|it| it == 1)
    }
}

impl Progress {
    /// `flows` are the ends to compare, each with its far end.
    pub fn new<'a>(cluster: &Cluster<'a>, flows: impl Iterator<Item = (&'a End, &'a End)>) -> Self {
        let mut sets = Sets::new(0);
        // For each host, one connection of each part that it has, with the packets that have arrived.
        let mut samples: HashMap<HostId, Vec<(&Qp, u64, u32)>> = HashMap::new();
        let mut placed = Vec::new();
        for (end, far) in flows {
            let hosts = [end, far].map(|it| cluster[it.port].host);
            let packets = far.qp.rx_packets;
            let places = hosts.map(|host| {
                let own = samples.entry(host).or_default();
                let alike = own.iter().filter(|it| is_alike(it.1, packets));
                let found =
                    alike.filter_map(|it| Some((it.2, further(&end.qp, packets, it.0, it.1)?)));
                let nearest = found.min_by_key(|it| it.1.abs());
                if nearest.is_none() && own.len() < MOST_PARTS {
                    own.push((&end.qp, packets, sets.add()));
                    return own.last().map(|it| (it.2, 0));
                }
                nearest
            });
            if let [Some((near, above_near)), Some((far, above_far))] = places {
                sets.join_at(near, far, above_far - above_near);
                let place = (end.rank, hosts, near, above_near);
                if placed.last() != Some(&place) {
                    placed.push(place);
                }
            }
        }

        let mut parts: BTreeMap<u32, Part> = BTreeMap::new();
        for &(rank, [near, far], sample, above_sample) in &placed {
            let (root, level) = sets.find(sample);
            let part = parts.entry(root).or_default();
            let own = part.levels.entry(rank).or_insert(i32::MIN);
            *own = (*own).max(level + above_sample);
            for (host, other) in [(near, far), (far, near)] {
                let neighbours = part.neighbours.entry(host).or_default();
                if neighbours.len() < 3 {
                    neighbours.insert(other);
                }
            }
        }
        let mut progress = Self::default();
        let pipelines = parts.iter().filter(|it| it.1.is_pipeline());
        let pipelines: BTreeSet<u32> = pipelines.map(|it| *it.0).collect();
        for part in parts.values().filter(|it| !it.is_pipeline()) {
            progress.add(part);
        }
        for (rank, [_, far], sample, _) in placed {
            if pipelines.contains(&sets.root(sample)) {
                progress.stages.insert((rank, far));
            }
        }
        progress
    }

    fn add(&mut self, part: &Part) {
        let least = part.levels.values().min();
        let ranks = part.levels.iter();
        let (last, ahead): (Vec<_>, Vec<_>) = ranks.partition(|it| Some(it.1) == least);
        match (&last[..], &ahead[..]) {
            (_, []) => return,
            ([_, _, ..], [(&alone, _)]) => {
                self.astray.insert(alone);
                return;
            }
            ([(&alone, _)], _) => {
                self.last.insert(alone);
            }
            _ => {}
        }
        self.ahead.extend(ahead.iter().map(|it| *it.0));
    }
}
