// SPDX-License-Identifier: GPL-2.0

//! The evidence against a cause: what has worked that the cause would have broken.

use std::{collections::BTreeSet, ptr};

use super::{Fabric, COMPARED};
use crate::blame::{
    clocks::Offset,
    cluster::{time, End, PortId},
    finding::Direction,
    flows::{Kind, Trouble},
    progress::{announces, has_never_posted, has_posted, is_one_way, lead, only_sends},
};

/// Snapshots that begin this close together are taken to show the same moment.
const SAME_MOMENT_MS: i64 = 500;

impl<'a> Fabric<'a, '_> {
    /// Returns whether `port` has carried packets that a fault behind its troubles would have harmed.
    pub(super) fn is_cleared(&self, port: PortId) -> bool {
        if self.at(port).any(|it| it.kind == Kind::Slow) {
            return self.has_fast_flow(port);
        }
        if self.at(port).any(|it| it.losses() != 0) {
            return self.spares_too_much(port);
        }
        // Where only the answers are lost, each retry shows that the other direction works.
        if self.direction(port) == Some(Direction::Both)
            && self.at(port).any(|it| self.are_only_answers_lost(it))
        {
            return true;
        }
        if self.at(port).take(COMPARED).any(|it| self.is_overtaken(it))
            && !self.has_got_over_losses(port)
        {
            return true;
        }
        let mut lasting = self.at(port).filter(|it| it.is_lasting()).take(COMPARED);
        lasting.any(|trouble| self.has_worked_since(port, trouble))
    }

    /// Returns whether a peer has lost a request to `port` that it sent unasked. It has then sent such
    /// requests to its other peers too, and those were answered. Otherwise `port` may have been the last
    /// to speak when the whole rail failed, and the peers have lost only their replies.
    pub(super) fn has_rail_worked(&self, port: PortId) -> bool {
        let is_unasked = |end: &End| {
            self.cluster.far(end).is_some_and(|far| {
                announces(end, far) || lead(&end.qp, &far.qp) > Some(0) && !only_sends(end, far)
            })
        };
        let is_of_peer = |it: &Trouble<'a>| it.witness.port != port;
        self.at(port).all(is_of_peer)
            || self
                .at(port)
                .any(|it| is_of_peer(it) && is_unasked(it.witness))
            || self.has_never_passed(port)
    }

    /// A rank spreads a message over its QPs in the order of their creation.
    /// Returns whether a later one has got through.
    fn is_overtaken(&self, trouble: &Trouble<'a>) -> bool {
        let witness = trouble.witness;
        let later = self
            .parallel(witness)
            .filter(|it| it.order() > witness.order());
        let mut later: Vec<&End> = later.collect();
        later.sort_by_key(|it| it.order());
        // The next QP that has announcements belongs to another channel, with other messages.
        let has_only_data = |end: &&End| {
            let far = self.cluster.far(end);
            has_posted(&end.qp) && far.is_some_and(|far| has_never_posted(&far.qp))
        };
        let mut lanes = later.into_iter().take_while(has_only_data);
        trouble.is_lasting()
            && lanes
                .any(|it| it.qp.posted == witness.qp.posted && self.cluster.is_spared(it, trouble))
    }

    /// Returns whether most connections of `port` have stopped, of those that are used as the stopped
    /// ones are. Among many, chance soon puts two on bad paths.
    pub(super) fn has_stopped_most(&self, port: PortId) -> bool {
        let cluster = self.cluster;
        let own_end = |it: &Trouble<'a>| match it.witness.port == port {
            true => Some(it.witness),
            false => cluster.far(it.witness),
        };
        let stopped: Vec<&End> = self.at(port).filter_map(own_end).collect();
        let Some(&first) = stopped.first().filter(|_| !self.has_never_passed(port)) else {
            return true;
        };
        let is_stopped = |end: &End| stopped.iter().any(|&it| ptr::eq(it, end));
        let kind_of = |end: &End| {
            let far = cluster.far(end)?;
            let is_used = !has_never_posted(&end.qp) || !has_never_posted(&far.qp);
            is_used.then(|| is_one_way(end, far))
        };
        let kinds: BTreeSet<bool> = stopped.iter().filter_map(|it| kind_of(it)).collect();
        let is_in_use = |end: &&End| {
            let is_alike = kind_of(end).is_some_and(|it| kinds.contains(&it));
            is_alike && end.far_port != port && cluster.run_together(end, first) || is_stopped(end)
        };
        let in_use = cluster.ends_of(port).iter().filter(is_in_use);
        2 * in_use.clone().filter(|it| is_stopped(it)).count() > in_use.count()
    }

    /// Returns the ends that join the same two ranks as `end`, on its card.
    fn parallel<'s>(&'s self, end: &'s End) -> impl Iterator<Item = &'a End> + 's {
        let far_rank = |end: &End| self.cluster.far(end).map(|it| it.rank);
        let ends = self.cluster.ends_of(end.port).iter();
        ends.filter(move |it| it.rank == end.rank && far_rank(it) == far_rank(end))
    }

    pub(super) fn are_only_answers_lost(&self, trouble: &Trouble<'a>) -> bool {
        let far = self.cluster.far(trouble.witness);
        far.is_some_and(|far| trouble.do_requests_arrive(far))
    }

    /// Returns the sender and the receiver of each flow through `port` that goes in `direction`.
    pub(super) fn flows(
        &self,
        port: PortId,
        direction: Direction,
    ) -> impl Iterator<Item = [&'a End; 2]> + '_ {
        let ends = self
            .cluster
            .ends_of(port)
            .iter()
            .filter(move |it| it.far_port != port);
        let pairs = ends.filter_map(|end| Some([end, self.cluster.far(end)?]));
        pairs.flat_map(move |[end, far]| {
            let out = (direction != Direction::Rx).then_some([end, far]);
            out.into_iter()
                .chain((direction != Direction::Tx).then_some([far, end]))
        })
    }

    /// Returns whether a request to or from `port` has been answered while `trouble` lasted.
    fn has_worked_since(&self, port: PortId, trouble: &Trouble<'a>) -> bool {
        let cluster = self.cluster;
        let witness = trouble.witness;
        // The fault behind a QP that has failed or is gone may be over.
        let Some(far) = cluster.far(witness).filter(|_| witness.qp.is_running()) else {
            return false;
        };
        let offset = match port == witness.port {
            true => 0,
            false => Offset::of_connection(cluster, witness, far).middle(),
        };
        let stalled_by = time(cluster[witness.rank].snapshot.host.start) + offset;
        let is_receiver = trouble.direction_at(port) == Some(Direction::Rx);
        cluster.ends_of(port).iter().any(|end| {
            let watched_from = time(cluster[end.rank].snapshot.host.start);
            let is_answered =
                end.qp.sent != 0 && end.qp.new_rx_packets != 0 && end.qp.new_timeouts == 0;
            (is_answered || is_receiver && end.qp.received != 0)
                && end.far_port != port
                && watched_from + SAME_MOMENT_MS >= stalled_by
        })
    }

    /// Returns whether another connection between the same two cards has been spared.
    pub(super) fn is_partial(&self, trouble: &Trouble<'a>) -> bool {
        let cluster = self.cluster;
        let witness = trouble.witness;
        let ends = cluster.ends_of(witness.port).iter();
        let mut parallel =
            ends.filter(|it| it.far_port == witness.far_port && cluster.run_together(it, witness));
        match trouble.kind {
            Kind::Stopped => parallel.any(|it| cluster.is_spared(it, trouble)),
            Kind::Slow => parallel.any(|it| self.is_faster(it, witness)),
            // Whether chance can have spared it is weighed for the card as a whole.
            Kind::Lossy(_) => false,
        }
    }

    /// Returns whether the card that faces `port` in `trouble` has worked with a third in that round.
    pub(super) fn peer_has_worked(&self, port: PortId, trouble: &Trouble<'a>) -> bool {
        let cluster = self.cluster;
        let flows = self.flows(trouble.peer_of(port), Direction::Both);
        let mut others = flows.filter(|ends| ends.iter().all(|it| it.port != port));
        let ranks =
            [Some(trouble.witness), cluster.far(trouble.witness)].map(|it| it.map(|end| end.rank));
        others.any(|ends| match trouble.kind {
            Kind::Stopped => {
                let is_of_attempt = ends.iter().any(|it| ranks.contains(&Some(it.rank)));
                is_of_attempt && cluster.has_got_as_far(ends[0], trouble)
            }
            Kind::Lossy(_) => self.whole_packets(ends) > 0.0,
            Kind::Slow => self.is_faster(ends[0], trouble.witness),
        })
    }
}
