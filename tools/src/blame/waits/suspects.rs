// SPDX-License-Identifier: GPL-2.0

//! Follows the waits of a silent attempt to those that can be holding the others up.

use std::collections::BTreeSet;

use super::{Awaited, Waits};
use crate::blame::{
    cluster::{HostId, RankId},
    endings::{ending_of, Ending},
    progress::only_sends,
};

impl Waits<'_, '_> {
    /// Returns all that can be holding the others up. Those that someone is sure to wait for are first.
    ///
    /// A rank is out if it is ahead of its like, or shows the `sign` that all who wait show.
    pub fn suspects(
        &self,
        ended: &[RankId],
        sign: impl Fn(RankId) -> Option<bool>,
    ) -> Vec<Awaited> {
        let cluster = self.attempt.cluster;
        let ranks = self.attempt.ranks.iter().copied();
        let waiters: Vec<RankId> = ranks.filter(|&it| self.is_sure_to_wait(it)).collect();
        let awaited = self.sure_ends().map(|end| Awaited::by(cluster, end));
        let awaited: BTreeSet<Awaited> = awaited.filter(|it| !self.waits(it)).collect();
        let mut suspects = self.last_in_line(&waiters, ended);

        let shown = waiters.iter().chain(&self.progress.ahead);
        let mut signs = shown.filter_map(|&it| sign(it)).peekable();
        if signs.peek().is_some() && signs.all(|it| it) {
            narrow(&mut suspects, |rank| sign(rank) == Some(true));
        }

        // Connections only seem alike, so how far a host has got weighs less than a wait for it.
        let is_ahead = |rank: &RankId| self.progress.ahead.contains(rank);
        let ranks = suspects.iter().filter_map(|it| it.rank());
        let behind = ranks.filter(|it| !is_ahead(it)).map(|it| cluster[it].host);
        let hosts_behind: BTreeSet<HostId> = behind.collect();
        narrow(&mut suspects, |rank| {
            let is_awaited = awaited.contains(&Awaited::Rank(rank)) && !self.edges[&rank].leads;
            is_ahead(&rank) && (!is_awaited || hosts_behind.contains(&cluster[rank].host))
        });

        let mut receivers: BTreeSet<Awaited> = self.may_have_refused(&suspects).collect();
        for suspect in &suspects {
            receivers.remove(suspect);
        }
        suspects.extend(receivers);
        suspects.sort_by_key(|it| !awaited.contains(it));
        suspects
    }

    fn waits(&self, awaited: &Awaited) -> bool {
        awaited.rank().is_some_and(|it| self.is_sure_to_wait(it))
    }

    /// Returns all that the `waiters` may be waiting for, but for those that wait themselves. Such a
    /// rank stays if it has `ended` or gone astray, and the rest can be waiting for it.
    fn last_in_line(&self, waiters: &[RankId], ended: &[RankId]) -> Vec<Awaited> {
        let cluster = self.attempt.cluster;
        let first = if waiters.is_empty() {
            &self.attempt.ranks
        } else {
            waiters
        };
        let mut reached = self.reach(first.iter().copied().map(Awaited::Rank));
        reached.extend(self.unseen());
        let mut last: Vec<Awaited> = reached
            .iter()
            .filter(|it| !self.waits(it))
            .copied()
            .collect();
        if !last.is_empty() {
            reached = self.reach(last.iter().copied());
        }
        // Where two ranks wait for each other, either can be the one that has gone wrong.
        let ranks = last.iter().filter_map(|it| it.rank());
        let partners = ranks.flat_map(|it| &self.edges[&it].partners);
        // A rank that refuses messages has gone wrong more plainly than any of those.
        let is_refusal = self.sure_ends().any(|end| cluster.is_refused(end));
        let astray = self
            .progress
            .astray
            .iter()
            .chain(partners)
            .filter(|_| !is_refusal);
        let odd = ended.iter().chain(astray).map(|&it| Awaited::Rank(it));
        let odd: BTreeSet<Awaited> = odd
            .filter(|it| self.waits(it) && reached.contains(it))
            .collect();
        last.extend(odd);
        if last.is_empty() {
            last.extend(reached);
        }
        last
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
}

/// Drops the ranks that are out, unless that leaves nothing.
fn narrow(suspects: &mut Vec<Awaited>, is_out: impl Fn(RankId) -> bool) {
    let stays = |it: &Awaited| !it.rank().is_some_and(&is_out);
    if suspects.iter().any(stays) {
        suspects.retain(stays);
    }
}
