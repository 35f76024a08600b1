// SPDX-License-Identifier: GPL-2.0

//! Who waits for whom in an attempt that has fallen silent.
//!
//! NCCL and Gloo announce each receive to the sender, who answers with the data. So the end of a
//! connection that has posted more waits for the other. A sender that waits for an announcement leaves
//! no trace, and neither do ranks of one host that wait for each other. Those may wait.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    attempt::Attempt,
    cluster::{Cluster, End, EndId, HostId, PortId, RankId},
    endings::{ending_of, Ending},
    finding::counted,
    progress::{announces, has_never_posted, is_one_way, lead, only_sends, Progress},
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
    /// Those of `possible` with which it has exchanged something.
    partners: Vec<RankId>,
    /// Whether it has posted more than a peer, sure to wait or not.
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
        let used = joined.filter(|[id, _]| cluster[*id].qp.posted != 0);
        let (silent, answered): (Vec<_>, Vec<_>) =
            used.partition(|[_, far]| cluster[*far].qp.posted == 0);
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
            has_two_way_counts: pairs().any(|(end, far)| {
                [end, far]
                    .iter()
                    .all(|it| it.qp.posted_modulus != 0 && !has_never_posted(&it.qp))
            }),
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
                .extend((end.qp.posted != 0).then_some(far.rank));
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

    /// Returns all that `from` may be waiting for, at any remove.
    fn reach(&self, from: impl IntoIterator<Item = Awaited>) -> BTreeSet<Awaited> {
        let cluster = self.attempt.cluster;
        let ranks = &self.attempt.ranks;
        let mut found = BTreeSet::new();
        let mut hosts = BTreeSet::new();
        let mut next: Vec<Awaited> = from.into_iter().collect();
        while let Some(awaited) = next.pop() {
            let (true, Awaited::Rank(rank)) = (found.insert(awaited), awaited) else {
                continue;
            };
            let edges = &self.edges[&rank];
            next.extend(
                edges
                    .sure
                    .iter()
                    .map(|&it| Awaited::by(cluster, &cluster[it])),
            );
            if edges.sure.is_empty() {
                next.extend(&edges.possible);
            }
            let host = cluster[rank].host;
            if hosts.insert(host) {
                let first = ranks.partition_point(|&it| cluster[it].host < host);
                let siblings = ranks[first..]
                    .iter()
                    .take_while(|&&it| cluster[it].host == host);
                next.extend(siblings.map(|&it| Awaited::Rank(it)));
            }
        }
        found
    }

    /// Returns all that can be holding the others up.
    ///
    /// A rank that waits is out, unless it has `ended` or gone astray and the others can be waiting for
    /// it. Then a rank is out that is ahead of its like, or shows the `sign` that all who wait show.
    pub fn suspects(
        &self,
        ended: &[RankId],
        sign: impl Fn(RankId) -> Option<bool>,
    ) -> Vec<Awaited> {
        let cluster = self.attempt.cluster;
        let ranks = || self.attempt.ranks.iter().copied();
        let waiters: Vec<RankId> = ranks().filter(|&it| self.is_sure_to_wait(it)).collect();
        let mut reached = match waiters.is_empty() {
            true => self.reach(ranks().map(Awaited::Rank)),
            false => self.reach(waiters.iter().copied().map(Awaited::Rank)),
        };
        reached.extend(self.unseen());
        let waits = |it: &Awaited| it.rank().is_some_and(|it| self.is_sure_to_wait(it));
        let mut suspects: Vec<Awaited> = reached.iter().filter(|it| !waits(it)).copied().collect();
        if !suspects.is_empty() {
            reached = self.reach(suspects.iter().copied());
        }
        // Where two ranks wait for each other, either can be the one that has gone wrong.
        let ranks = suspects.iter().filter_map(|it| it.rank());
        let partners = ranks.flat_map(|it| &self.edges[&it].partners);
        // A rank that refuses messages has gone wrong more plainly than any of those.
        let is_refusal = self
            .edges
            .values()
            .flat_map(|it| &it.sure)
            .any(|&end| cluster.is_refused(&cluster[end]));
        let astray = self
            .progress
            .astray
            .iter()
            .chain(partners)
            .filter(|_| !is_refusal);
        let odd = ended.iter().chain(astray).map(|&it| Awaited::Rank(it));
        let odd: BTreeSet<Awaited> = odd.filter(|it| waits(it) && reached.contains(it)).collect();
        suspects.extend(odd);
        if suspects.is_empty() {
            suspects.extend(reached);
        }

        // Connections only seem alike, so how far a rank has got weighs less than a wait for it.
        let is_ahead = |rank: &RankId| self.progress.ahead.contains(rank);
        let awaited = self.waiting_for(&suspects).filter_map(|it| cluster.far(it));
        let awaited: BTreeSet<RankId> = awaited
            .map(|it| it.rank)
            .filter(|&it| !self.is_sure_to_wait(it))
            .collect();
        let behind = suspects
            .iter()
            .filter_map(|it| it.rank())
            .filter(|it| !is_ahead(it));
        let hosts_behind: BTreeSet<HostId> = behind.map(|it| cluster[it].host).collect();
        narrow(&mut suspects, |rank| {
            is_ahead(&rank)
                && (!awaited.contains(&rank) || hosts_behind.contains(&cluster[rank].host))
        });
        let shown = waiters.iter().chain(&self.progress.ahead);
        let mut signs = shown.filter_map(|&it| sign(it)).peekable();
        if signs.peek().is_some() && signs.all(|it| it) {
            narrow(&mut suspects, |rank| sign(rank) == Some(true));
        }
        let receivers: BTreeSet<Awaited> = self.may_have_refused(&suspects).collect();
        let receivers: Vec<Awaited> = receivers
            .into_iter()
            .filter(|it| !suspects.contains(it))
            .collect();
        suspects.extend(receivers);
        suspects
    }

    /// Returns the ranks that `senders` have sent to without an announcement, on QPs that are gone.
    /// No record shows whether they had posted the receives for that.
    fn may_have_refused<'s>(
        &'s self,
        senders: &'s [Awaited],
    ) -> impl Iterator<Item = Awaited> + 's {
        let cluster = self.attempt.cluster;
        let senders = senders.iter().filter_map(|it| it.rank());
        let ends = senders
            .filter(|&it| ending_of(&cluster[it]) != Some(Ending::Left))
            .flat_map(|it| &cluster[it].ends);
        let ends = ends.filter(|it| self.data_lanes.binary_search(it).is_err());
        let gone = ends
            .map(|&it| &cluster[it])
            .filter(|it| it.qp.state.is_empty());
        gone.filter(|end| cluster.far(end).is_some_and(|far| only_sends(end, far)))
            .map(|end| Awaited::by(cluster, end))
    }

    /// Returns the far ends that no snapshot has.
    pub fn unseen(&self) -> BTreeSet<Awaited> {
        let possible = self.edges.values().flat_map(|it| &it.possible);
        possible.filter(|it| it.rank().is_none()).copied().collect()
    }

    /// Returns the ends that are sure to wait for one of `suspects`.
    pub fn waiting_for<'s>(
        &'s self,
        suspects: &'s [Awaited],
    ) -> impl Iterator<Item = &'a End> + 's {
        let cluster = self.attempt.cluster;
        let sure = self
            .edges
            .values()
            .flat_map(|it| &it.sure)
            .map(|&id| &cluster[id]);
        sure.filter(|end| suspects.contains(&Awaited::by(cluster, end)))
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

/// Drops the ranks that are out, unless that leaves nothing.
fn narrow(suspects: &mut Vec<Awaited>, is_out: impl Fn(RankId) -> bool) {
    let stays = |it: &Awaited| !it.rank().is_some_and(&is_out);
    if suspects.iter().any(stays) {
        suspects.retain(stays);
    }
}
