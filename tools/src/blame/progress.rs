// SPDX-License-Identifier: GPL-2.0

//! How far each rank has got, against the ranks that have the same part in the job.
//!
//! In a collective, connections that have the same part carry as many messages as each other. A rank
//! that has posted more than another has entered a round that the other has not.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashMapExt};

use super::{
    cluster::{time, Cluster, End, HostId, RankId},
    sets::Sets,
};
use crate::model::snapshot::{Qp, Stall};

/// NCCL announces at most eight receives ahead.
const LONGEST_LEAD: u16 = 8;
/// The driver dates a request by its next look at the ring, which comes within this time.
const LOOK_MS: i64 = 2500;
/// A host's connections fall into this many parts at most, or they are not those of a collective.
const MOST_PARTS: usize = 128;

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

/// Returns whether a QP's owner is known to have posted nothing. The count alone may have wrapped.
pub fn has_never_posted(qp: &Qp) -> bool {
    let is_quiet = time(qp.quiet_since) <= time(qp.connected_at) + LOOK_MS;
    qp.posted_modulus != 0 && qp.posted == 0 && is_quiet
}

/// Returns whether a QP's owner is known to have posted something.
pub fn has_posted(qp: &Qp) -> bool {
    qp.posted_modulus != 0 && !has_never_posted(qp)
}

/// Returns whether `end` sends data to a far end that posts nothing, so that their counts say nothing
/// of who waits. A first announcement has no reply either, but is one packet.
pub fn only_sends(end: &End, far: &End) -> bool {
    let are_announcements = far.qp.rx_packets == u64::from(end.qp.posted) && end.qp.posted != 0;
    has_never_posted(&far.qp) && !has_never_posted(&end.qp) && !are_announcements
}

pub fn is_one_way(end: &End, far: &End) -> bool {
    only_sends(end, far) || only_sends(far, end)
}

/// Returns whether `end` only announces receives, since it sends far less than it gets.
pub fn announces(end: &End, far: &End) -> bool {
    let [own, other] = [far, end].map(|it| it.qp.rx_packets);
    // Data follows its announcement, so an end that has posted less is only behind.
    let is_behind = lead(&end.qp, &far.qp).is_some_and(|it| it < 0) && !has_never_posted(&end.qp);
    own != 0 && own < other - other / 8 && !is_behind
}

/// One direction of a connection. Each host keeps one for each part, to compare its others with.
#[derive(Clone, Copy)]
struct Sample<'a> {
    qp: &'a Qp,
    /// How many of the QP's packets have arrived.
    packets: u64,
    /// Whether the QP or its far end keeps retrying, which adds packets without end.
    retries: bool,
    /// The QP's place among those between the same two ranks. Each communicator makes its QPs in turn.
    ordinal: u32,
    is_one_way: bool,
    /// The sample's number in the disjoint sets, each of which is one part.
    member: u32,
}

impl Sample<'_> {
    /// Returns how much further this is than `other`, if the two have the same part.
    fn lead_over(&self, other: &Self) -> Option<i32> {
        let distance = self.packets.abs_diff(other.packets);
        let longest = u64::from(LONGEST_LEAD);
        let is_alike = distance <= self.packets.max(other.packets) / 8 + longest;
        if (self.ordinal, self.is_one_way) != (other.ordinal, other.is_one_way)
            || !(is_alike || self.retries || other.retries)
        {
            return None;
        }
        if (self.qp.posted_modulus, other.qp.posted_modulus) != (0, 0) {
            return lead(self.qp, other.qp);
        }
        // Where the rings cannot be read, the packets must do.
        (distance <= longest).then_some(self.packets.wrapping_sub(other.packets) as i32)
    }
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
        let mut samples: HashMap<HostId, Vec<Sample<'a>>> = HashMap::new();
        let mut ordinals: HashMap<(RankId, bool), u32> = HashMap::new();
        let mut placed = Vec::new();
        let mut rank = None;
        for (end, far) in flows {
            if has_never_posted(&end.qp) {
                continue;
            }
            if rank.replace(end.rank) != Some(end.rank) {
                ordinals.clear();
            }
            let ordinal = ordinals.entry((far.rank, announces(end, far))).or_default();
            *ordinal += 1;
            let flow = Sample {
                qp: &end.qp,
                packets: far.qp.rx_packets,
                retries: [end, far].iter().any(|it| it.qp.stall != Stall::None),
                ordinal: *ordinal,
                is_one_way: is_one_way(end, far),
                member: 0,
            };
            let hosts = [end, far].map(|it| cluster[it.port].host);
            let places = hosts.map(|host| {
                let own = samples.entry(host).or_default();
                let found = own
                    .iter()
                    .filter_map(|it| Some((it.member, flow.lead_over(it)?)));
                let nearest = found.min_by_key(|it| it.1.abs());
                if nearest.is_none() && own.len() < MOST_PARTS {
                    let member = sets.add();
                    own.push(Sample { member, ..flow });
                    return Some((member, 0));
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
