// SPDX-License-Identifier: GPL-2.0

//! Who waits for whom in an attempt that has fallen silent.
//!
//! NCCL and Gloo announce each receive to the sender, who answers with the data. So the end of a
//! connection that has posted more waits for the other. A sender that waits for an announcement leaves
//! no trace, and neither do ranks of one host that wait for each other. Those may wait.

mod suspects;

use std::collections::{BTreeMap, BTreeSet};

use super::{
    attempt::Attempt,
    cluster::{Cluster, End, EndId, PortId, RankId},
    finding::counted,
    progress::{announces, has_posted, is_one_way, lead, Progress},
};

/// This share of the connections must have had about as many requests each way. Otherwise the job is
/// not of a kind whose counts say who waits.
const IN_STEP_SHARE: f64 = 0.9;

/// Something that a rank can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    Rank(RankId),
    /// A process behind this card that no snapshot has.
    Unseen(PortId),
}

impl Awaited {
    pub fn by<'a>(cluster: &Cluster<'a>, end: &End) -> Self {
        let far = cluster.far(end);
        far.map_or(Self::Unseen(end.far_port), |far| Self::Rank(far.rank))
    }

    pub fn rank(self) -> Option<RankId> {
        match self {
            Self::Rank(rank) => Some(rank),
            Self::Unseen(_) => None,
        }
    }
}

#[derive(Default)]
struct Edges {
    /// The connections on which a rank is sure to wait.
    sure: Vec<EndId>,
    possible: Vec<Awaited>,
    /// The ranks in `possible` with which the rank has exchanged something.
    partners: Vec<RankId>,
    /// Whether the rank has posted more than a peer, even if it need not wait for that peer.
    leads: bool,
}

pub struct Waits<'a, 'b> {
    attempt: &'b Attempt<'a>,
    edges: BTreeMap<RankId, Edges>,
    /// As [`data_lanes`] gives them.
    data_lanes: Vec<EndId>,
    pub progress: Progress,
    /// Whether the job's counts say who waits.
    pub is_in_step: bool,
    /// Whether the rings show a connection on which both ends have posted.
    has_two_way_counts: bool,
}

/// Where data is spread over several QPs, only one of them has the announcements. This returns both
/// ends of each of the others, in order.
fn data_lanes(attempt: &Attempt<'_>) -> Vec<EndId> {
    let cluster = attempt.cluster;
    let mut lanes = Vec::new();
    for rank in attempt.ranks.iter().map(|&it| &cluster[it]) {
        let joined = rank
            .ends
            .iter()
            .filter_map(|&id| Some([id, cluster.far_id(id)?]));
        let used = joined.filter(|[id, _]| has_posted(&cluster[*id].qp));
        let (silent, answered): (Vec<_>, Vec<_>) =
            used.partition(|[_, far]| !has_posted(&cluster[*far].qp));
        if !silent.is_empty() {
            let key = |&[id, far]: &[EndId; 2]| (cluster[far].rank, cluster[id].qp.posted);
            let answered: BTreeSet<_> = answered.iter().map(key).collect();
            lanes.extend(
                silent
                    .iter()
                    .filter(|it| answered.contains(&key(it)))
                    .flatten(),
            );
        }
    }
    lanes.sort_unstable();
    lanes
}

impl<'a, 'b> Waits<'a, 'b> {
    pub fn new(attempt: &'b Attempt<'a>) -> Self {
        let cluster = attempt.cluster;
        let data_lanes = data_lanes(attempt);
        let is_counted = |id: &EndId| data_lanes.binary_search(id).is_err();
        let pairs = || {
            let ends = attempt.end_ids().filter(is_counted).map(|id| &cluster[id]);
            let pairs = ends.filter_map(|end| Some((end, cluster.far(end)?)));
            pairs.filter(|(end, far)| cluster[end.port].host != cluster[far.port].host)
        };
        let mut counted = 0.0;
        let mut in_step = 0.0;
        for (end, far) in pairs().filter(|it| it.0.qp.posted_modulus != 0) {
            counted += 1.0;
            in_step += f64::from(lead(&end.qp, &far.qp).is_some() || is_one_way(end, far));
        }
        // Among packets, only announcements can be told from acknowledgements.
        let comparable =
            pairs().filter(|(end, far)| end.qp.posted_modulus != 0 || announces(end, far));
        let mut waits = Self {
            attempt,
            edges: BTreeMap::new(),
            data_lanes: Vec::new(),
            has_two_way_counts: pairs()
                .any(|(end, far)| has_posted(&end.qp) && has_posted(&far.qp)),
            progress: Progress::new(cluster, comparable),
            is_in_step: in_step > 0.0 && in_step >= IN_STEP_SHARE * counted,
        };
        for &rank in &attempt.ranks {
            let mut edges = Edges::default();
            for &id in &cluster[rank].ends {
                if is_counted(&id) || cluster.is_refused(&cluster[id]) {
                    waits.add_edge(&mut edges, id);
                }
            }
            edges.possible.dedup();
            edges.partners.dedup();
            waits.edges.insert(rank, edges);
        }
        waits.data_lanes = data_lanes;
        waits
    }

    fn add_edge(&self, edges: &mut Edges, id: EndId) {
        let cluster = self.attempt.cluster;
        let end = &cluster[id];
        let awaited = Awaited::by(cluster, end);
        if cluster.is_refused(end) {
            return edges.sure.push(id);
        }
        let Some(far) = cluster.far(end) else {
            return edges.possible.push(awaited);
        };
        if far.rank == end.rank || cluster.is_refused(far) {
            return;
        }
        let do_counts_tell = self.is_in_step && !is_one_way(end, far);
        let Some(lead) = lead(&end.qp, &far.qp).filter(|_| do_counts_tell) else {
            return edges.possible.push(awaited);
        };
        edges.leads |= lead > 0;
        // A stage that sends without announcements goes on, and need not wait for a reply.
        let is_stage = self
            .progress
            .stages
            .contains(&(end.rank, cluster[far.port].host));
        if is_stage && !announces(end, far) && !announces(far, end) {
            edges.possible.push(awaited);
        } else if lead > 0 {
            edges.sure.push(id);
        } else if lead == 0 && !announces(end, far) {
            edges.possible.push(awaited);
            edges
                .partners
                .extend(has_posted(&end.qp).then_some(far.rank));
        }
    }

    pub fn is_sure_to_wait(&self, rank: RankId) -> bool {
        !self.edges[&rank].sure.is_empty()
    }

    /// Returns whether the counts show that some rank has gone on without another.
    pub fn has_waiters(&self) -> bool {
        let shows_it = |it: &Edges| it.leads || !it.sure.is_empty();
        // Where both ends post, one that has gone on has posted more than its own peer too.
        let is_ahead = !self.has_two_way_counts && !self.progress.ahead.is_empty();
        is_ahead || self.edges.values().any(shows_it)
    }

    /// Returns the far ends that no snapshot has.
    pub fn unseen(&self) -> BTreeSet<Awaited> {
        let possible = self.edges.values().flat_map(|it| &it.possible);
        possible.filter(|it| it.rank().is_none()).copied().collect()
    }

    fn sure_ends(&self) -> impl Iterator<Item = &'a End> + '_ {
        let sure = self.edges.values().flat_map(|it| &it.sure);
        sure.map(|&id| &self.attempt.cluster[id])
    }

    /// Returns the ends that are sure to wait for one of `suspects`, which are few.
    pub fn waiting_for<'s>(
        &'s self,
        suspects: &'s [Awaited],
    ) -> impl Iterator<Item = &'a End> + 's {
        let cluster = self.attempt.cluster;
        self.sure_ends()
            .filter(|end| suspects.contains(&Awaited::by(cluster, end)))
    }
}

impl<'a> Cluster<'a> {
    pub fn wait_text(&self, end: &End) -> String {
        match self.far(end).and_then(|far| lead(&end.qp, &far.qp)) {
            Some(lead) if !self.is_refused(end) => {
                let requests = counted(lead as usize, "request");
                format!("{}: has had no reply to {requests}", self.route_text(end))
            }
            _ => self.trouble_text(end),
        }
    }
}
