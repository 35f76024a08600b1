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
    finding::counted,
    progress::{lead, Progress},
};

/// Of the connections that carry requests both ways, this share must have posted about as many each
/// way. Otherwise the job is not of a kind whose counts say who waits.
const IN_STEP_SHARE: f64 = 0.9;

/// Something that a rank can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    Rank(RankId),
    /// A process behind this card that no snapshot has.
    Unseen(PortId),
}

#[derive(Default)]
struct Edges {
    /// The connections on which a rank is sure to wait.
    sure: Vec<EndId>,
    possible: Vec<Awaited>,
}

pub struct Waits<'a, 'b> {
    attempt: &'b Attempt<'a>,
    edges: BTreeMap<RankId, Edges>,
    pub progress: Progress,
    /// Whether the job's counts say who waits.
    pub is_in_step: bool,
}

/// Returns whether `end` only announces receives, since it sends far less than it gets.
fn announces(end: &End<'_>, far: &End<'_>) -> bool {
    let [own, other] = [far, end].map(|it| it.qp.rx_packets);
    own != 0 && own + own / 4 < other
}

/// Returns the ends whose counts can be compared with their far ends', and all ends that send.
///
/// Where data is spread over several QPs, only one of them has the announcements.
fn counted_ends(attempt: &Attempt<'_>) -> (BTreeSet<EndId>, Vec<EndId>) {
    let cluster = attempt.cluster;
    let mut one_way = BTreeSet::new();
    let mut senders = Vec::new();
    for rank in attempt.ranks.iter().map(|&it| &cluster[it]) {
        let joined = rank
            .ends
            .iter()
            .filter_map(|&id| Some((id, cluster.far_id(id)?)));
        let is_counted = |id: EndId| cluster[id].qp.posted_modulus != 0;
        let joined = joined.filter(|it| is_counted(it.0) && is_counted(it.1));
        let joined: Vec<_> = joined
            .filter(|it| cluster[it.1].host_differs(cluster, rank.host))
            .collect();
        let key = |&(id, far): &(EndId, EndId)| (cluster[far].rank, cluster[id].qp.posted);
        let is_answered = |it: &&(EndId, EndId)| cluster[it.1].qp.posted != 0;
        let answered: BTreeSet<_> = joined.iter().filter(is_answered).map(key).collect();
        for pair in joined.iter().filter(|it| !is_answered(it)) {
            if cluster[pair.0].qp.posted != 0 && answered.contains(&key(pair)) {
                one_way.extend([pair.0, pair.1]);
            }
        }
        senders.extend(joined.iter().map(|it| it.0));
    }
    senders.retain(|id| !one_way.contains(id));
    (one_way, senders)
}

impl End<'_> {
    fn host_differs(&self, cluster: &Cluster<'_>, host: HostId) -> bool {
        cluster[self.port].host != host
    }
}

impl<'a, 'b> Waits<'a, 'b> {
    pub fn new(attempt: &'b Attempt<'a>) -> Self {
        let cluster = attempt.cluster;
        let (one_way, counted) = counted_ends(attempt);
        let pairs = || {
            counted
                .iter()
                .filter_map(|&id| Some((&cluster[id], cluster.far(&cluster[id])?)))
        };
        let in_step = pairs()
            .filter(|(end, far)| lead(end.qp, far.qp).is_some())
            .count();
        // Without announcements, a sender that is several messages ahead need not wait for a reply.
        let runs_ahead = pairs().any(|(end, far)| {
            let is_plain = end.qp.rx_packets != 0 && !announces(end, far) && !announces(far, end);
            is_plain && lead(end.qp, far.qp) > Some(1)
        });
        let is_in_step =
            in_step > 0 && in_step as f64 >= IN_STEP_SHARE * counted.len() as f64 && !runs_ahead;

        let mut edges = BTreeMap::new();
        for &rank in &attempt.ranks {
            let mut own = Edges::default();
            for &id in cluster[rank]
                .ends
                .iter()
                .filter(|id| !one_way.contains(id) || cluster.is_refused(&cluster[**id]))
            {
                let end = &cluster[id];
                let far = cluster.far(end);
                let lead = far
                    .and_then(|far| lead(end.qp, far.qp))
                    .filter(|_| is_in_step);
                if far.is_some_and(|far| far.rank == rank) {
                    continue;
                }
                if cluster.is_refused(end) || lead > Some(0) {
                    own.sure.push(id);
                    continue;
                }
                let is_owed_nothing = far.is_some_and(|far| {
                    cluster.is_refused(far)
                        || lead.is_some_and(|lead| lead < 0 || announces(end, far))
                });
                if !is_owed_nothing {
                    own.possible.push(awaited_by(cluster, end));
                }
            }
            own.possible.dedup();
            edges.insert(rank, own);
        }
        Self {
            attempt,
            edges,
            progress: Progress::new(attempt, &counted),
            is_in_step,
        }
    }

    pub fn is_sure_to_wait(&self, rank: RankId) -> bool {
        !self.edges[&rank].sure.is_empty()
    }

    /// Returns the ranks that show that they wait.
    pub fn waiters(&self) -> Vec<RankId> {
        let ranks = self.attempt.ranks.iter().copied();
        ranks
            .filter(|&it| self.is_sure_to_wait(it) || self.progress.ahead.contains(&it))
            .collect()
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
                    .map(|&it| awaited_by(cluster, &cluster[it])),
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

    /// Returns all that can be holding the others up. A rank that has `ended` stays in if the others can
    /// be waiting for it, since it may have ended while it waited for them.
    pub fn suspects(&self, ended: &[RankId]) -> Vec<Awaited> {
        let ranks = self.attempt.ranks.iter().copied();
        let mut origins: Vec<RankId> = ranks
            .clone()
            .filter(|&it| self.is_sure_to_wait(it))
            .collect();
        if origins.is_empty() {
            origins = ranks.collect();
        }
        let mut reached = self.reach(origins.into_iter().map(Awaited::Rank));
        reached.extend(self.unseen());
        let waits = |it: &Awaited| matches!(it, Awaited::Rank(rank) if self.is_sure_to_wait(*rank));
        let mut suspects: Vec<Awaited> = reached.iter().filter(|it| !waits(it)).copied().collect();
        if !suspects.is_empty() {
            reached = self.reach(suspects.iter().copied());
        }
        let odd = ended
            .iter()
            .chain(&self.progress.astray)
            .map(|&it| Awaited::Rank(it));
        let odd: BTreeSet<Awaited> = odd.filter(|it| waits(it) && reached.contains(it)).collect();
        suspects.extend(odd);
        if suspects.is_empty() {
            suspects.extend(reached);
        }

        let is_ahead =
            |it: &Awaited| matches!(it, Awaited::Rank(rank) if self.progress.ahead.contains(rank));
        narrow(&mut suspects, |it| !is_ahead(it));
        if self.waiters_spin() {
            let cluster = self.attempt.cluster;
            let spins =
                |it: &Awaited| matches!(it, Awaited::Rank(rank) if cluster[*rank].process.spins);
            narrow(&mut suspects, |it| !spins(it));
        }
        suspects
    }

    /// Returns the far ends that no snapshot has.
    pub fn unseen(&self) -> BTreeSet<Awaited> {
        let possible = self.edges.values().flat_map(|it| &it.possible);
        possible
            .filter(|it| matches!(it, Awaited::Unseen(_)))
            .copied()
            .collect()
    }

    /// Returns whether spinning is how the job waits, as it is for NCCL's proxy threads.
    fn waiters_spin(&self) -> bool {
        let cluster = self.attempt.cluster;
        let waiters = self.waiters().into_iter().map(|it| &cluster[it]);
        let spins: Vec<bool> = waiters
            .filter(|it| it.is_live())
            .map(|it| it.process.spins)
            .collect();
        !spins.is_empty() && spins.iter().all(|&it| it)
    }

    /// Says on which connections others wait for one of `suspects`.
    pub fn evidence<'s>(&'s self, suspects: &'s [Awaited]) -> impl Iterator<Item = String> + 's {
        let cluster = self.attempt.cluster;
        let sure = self
            .edges
            .values()
            .flat_map(|it| &it.sure)
            .map(|&id| &cluster[id]);
        sure.filter(|end| suspects.contains(&awaited_by(cluster, end)))
            .map(
                |end| match cluster.far(end).and_then(|far| lead(end.qp, far.qp)) {
                    Some(lead) if !cluster.is_refused(end) => {
                        let requests = counted(lead as usize, "request");
                        format!(
                            "{}: has had no reply to {requests}",
                            cluster.route_text(end)
                        )
                    }
                    _ => cluster.trouble_text(end),
                },
            )
    }

    /// Returns whether `rank` has no receive for some peer.
    pub fn refuses(&self, awaited: Awaited) -> bool {
        let cluster = self.attempt.cluster;
        let mut sure = self
            .edges
            .values()
            .flat_map(|it| &it.sure)
            .map(|&id| &cluster[id]);
        sure.any(|end| cluster.is_refused(end) && awaited_by(cluster, end) == awaited)
    }
}

fn awaited_by<'a>(cluster: &Cluster<'a>, end: &End<'a>) -> Awaited {
    let far = cluster.far(end);
    far.map_or(Awaited::Unseen(end.far_port), |far| Awaited::Rank(far.rank))
}

/// Keeps the suspects that fit, unless none does.
fn narrow(suspects: &mut Vec<Awaited>, fits: impl Fn(&Awaited) -> bool) {
    if suspects.iter().any(&fits) {
        suspects.retain(fits);
    }
}
