// SPDX-License-Identifier: GPL-2.0

//! Finds the card, host, rail or paths that lose packets, by ruling the others out.

mod losses;
mod rest;
mod slow;
mod words;
mod working;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    attempt::Attempt,
    cluster::{Cluster, End, PortId},
    finding::{Direction, Finding, Suspect},
    flows::{Kind, Trouble},
};

/// Two cards that fail in the same round are as good a story as the one card between them. Three are
/// not.
const SURE_WITNESSES: usize = 3;
/// Of a card's troubles, this many are compared with its other connections.
const COMPARED: usize = 16;

/// The troubles of one or several attempts, by card.
pub struct Fabric<'a, 't> {
    cluster: &'a Cluster<'a>,
    troubles: &'t [Trouble<'a>],
    /// The places of each card's troubles, in the order of the cards that it faces.
    by_port: BTreeMap<PortId, Vec<u32>>,
    /// How many cards each card has trouble with.
    peer_counts: BTreeMap<PortId, usize>,
}

impl<'a, 't> Fabric<'a, 't> {
    pub fn new(cluster: &'a Cluster<'a>, troubles: &'t [Trouble<'a>]) -> Self {
        let mut by_port: BTreeMap<PortId, Vec<u32>> = BTreeMap::new();
        for (place, trouble) in (0..).zip(troubles) {
            for port in trouble.ports() {
                by_port.entry(port).or_default().push(place);
            }
        }
        let mut peer_counts = BTreeMap::new();
        for (&port, places) in &mut by_port {
            let peer = |place: &u32| troubles[*place as usize].peer_of(port);
            places.sort_by_cached_key(peer);
            peer_counts.insert(port, places.chunk_by(|a, b| peer(a) == peer(b)).count());
        }
        Self {
            cluster,
            troubles,
            by_port,
            peer_counts,
        }
    }

    fn at(&self, port: PortId) -> impl Iterator<Item = &'t Trouble<'a>> + Clone + '_ {
        let places = self.by_port[&port].iter();
        places.map(|&place| &self.troubles[place as usize])
    }

    /// Returns one trouble of `port` with each card that it faces.
    fn with_each_peer(&self, port: PortId) -> impl Iterator<Item = &'t Trouble<'a>> + '_ {
        let mut last = None;
        let troubles = self.at(port);
        troubles.filter(move |it| last.replace(it.peer_of(port)) != Some(it.peer_of(port)))
    }

    /// Returns the direction in which `port` would have to fail.
    fn direction(&self, port: PortId) -> Option<Direction> {
        let directions = self.at(port).filter_map(|it| it.direction_at(port));
        directions.reduce(|a, b| if a == b { a } else { Direction::Both })
    }

    /// A process can write a failure into its own CQ, and can aim a QP at anything. Returns whether the
    /// cards' own counts bear a trouble with `port` out.
    fn is_credible(&self, port: PortId, trouble: &Trouble<'a>) -> bool {
        let is_missing = self.cluster[port].is_missing() && trouble.kind == Kind::Stopped;
        match self.cluster.far(trouble.witness) {
            _ if trouble.kind == Kind::Stopped && trouble.witness.qp.tx_packets == 0 => false,
            Some(_) => true,
            None => is_missing && had_answers(trouble),
        }
    }

    /// Returns whether a fault of `port` explains its troubles better than faults of those that it faces.
    fn is_common_end(&self, port: PortId, is_one_round: bool) -> bool {
        let count = self.peer_counts[&port];
        let peer_count = |trouble: &Trouble<'a>| self.peer_counts[&trouble.peer_of(port)];
        // A card that has as much trouble elsewhere, or sent no snapshot, may be at fault itself.
        let is_witness = |trouble: &&Trouble<'a>| {
            peer_count(trouble) * 2 <= count && self.is_credible(port, trouble)
        };
        let witnesses = self.with_each_peer(port).filter(is_witness).take(COMPARED);
        let witnesses = witnesses.filter(|it| !self.is_partial(it));
        let peers: Vec<PortId> = witnesses.map(|it| it.peer_of(port)).collect();
        let is_slow = self.at(port).any(|it| it.kind == Kind::Slow);
        let is_both_ways = self.direction(port) == Some(Direction::Both);
        // A slow link is slow both ways, and a congested one has marks. Slow paths need neither.
        if is_slow && !is_both_ways && !self.has_marks_from_several(port) {
            return false;
        }
        let are_paths_out = || match is_slow {
            true => is_both_ways && !self.is_held_up_later(port),
            false => self.at(port).any(|it| it.losses() != 0) || self.has_stopped_most(port),
        };
        let are_peers_out = || {
            let troubles = self.at(port).filter(|it| peers.contains(&it.peer_of(port)));
            troubles
                .take(COMPARED)
                .any(|it| self.peer_has_worked(port, it))
        };
        let is_sure = match peers.len() {
            0 | 1 => false,
            2 => is_one_round && are_paths_out() && are_peers_out(),
            _ => !is_one_round || is_slow || self.has_many_paths() || are_paths_out(),
        };
        is_sure && !self.is_cleared(port)
    }

    /// Returns the cards that are sure to be at fault, among the troubles of several attempts.
    pub fn common_ends_of_attempts(&self) -> Vec<PortId> {
        let ports = self.by_port.keys().copied();
        ports
            .filter(|&port| self.is_common_end(port, false))
            .collect()
    }

    /// Returns the one or two cards that explain all troubles of a rail. One fault of the rail or of
    /// some paths would be a simpler story than more cards.
    pub fn common_ends(&self) -> Vec<PortId> {
        let mut ports: Vec<PortId> = self.by_port.keys().copied().collect();
        ports.sort_by_key(|port| Reverse(self.peer_counts[port]));
        ports.truncate(2);
        ports.retain(|&port| self.is_common_end(port, true));
        let explain_all = |ports: &[PortId]| {
            let is_explained =
                |it: &Trouble<'a>| it.ports().iter().any(|port| ports.contains(port));
            self.troubles.iter().all(is_explained)
        };
        let has_many_witnesses = |port: &PortId| {
            let mut peers: Vec<PortId> = self
                .cluster
                .ends_of(*port)
                .iter()
                .map(|it| it.far_port)
                .collect();
            peers.sort_unstable();
            peers.dedup();
            let count = self.peer_counts[port];
            count > SURE_WITNESSES && count == peers.len()
        };
        if ports.len() == 2 && explain_all(&ports[..1]) {
            ports.pop();
        }
        let is_rail_out =
            matches!(ports[..], [port] if self.has_rail_worked(port)) || !self.fits_rail();
        if !explain_all(&ports)
            || !is_rail_out
            || ports.len() == 2 && !ports.iter().all(has_many_witnesses)
        {
            ports.clear();
        }
        ports
    }

    /// Returns whether nothing has worked on the rail since its troubles began.
    fn fits_rail(&self) -> bool {
        let works = |port: &PortId| self.is_cleared(*port);
        self.are_all(Kind::Stopped)
            && !self.by_port.keys().take(COMPARED).any(works)
            && !self
                .troubles
                .iter()
                .any(|it| self.are_only_answers_lost(it))
    }

    fn are_all(&self, kind: Kind) -> bool {
        self.troubles.iter().all(|it| it.kind == kind)
    }
}

/// Returns the host without a snapshot that gives no answer, if `attempt` lacks just one.
pub fn dead_host<'a>(attempt: &Attempt<'a>, troubles: &[Trouble<'a>]) -> Option<Finding> {
    let cluster = attempt.cluster;
    let leads_there = |it: &Trouble<'a>| cluster[it.witness.far_port].is_missing();
    // A card that has trouble with others too may have a fault of its own.
    let doubtful = troubles.iter().filter(|it| !leads_there(it));
    let doubtful: BTreeSet<PortId> = doubtful.flat_map(Trouble::ports).collect();
    let is_witness = |it: &&Trouble<'a>| {
        let is_unanswered = it.kind == Kind::Stopped && had_answers(it);
        is_unanswered
            && leads_there(it)
            && !doubtful.contains(&it.witness.port)
            && !has_answered_later(cluster, it.witness)
    };
    let witnesses: Vec<Trouble<'a>> = troubles.iter().filter(is_witness).copied().collect();
    // Where other cards lose packets too, one witness may have met the same fault as they.
    let cards: BTreeSet<PortId> = witnesses.iter().map(|it| it.witness.port).collect();
    let needed = if doubtful.is_empty() { 1 } else { 2 };
    (cards.len() >= needed && attempt.lacks_one_host()).then(|| {
        let summary = "the host answers nobody, and has sent no snapshot";
        let host = Suspect::Host(attempt.missing.iter().copied().collect());
        Fabric::new(cluster, &witnesses).finding(summary, host)
    })
}

/// Returns whether a later part of the message that `stuck` carries has been acknowledged.
fn has_answered_later(cluster: &Cluster<'_>, stuck: &End) -> bool {
    cluster.ends_of(stuck.port).iter().any(|end| {
        let is_later =
            (end.rank, end.far_port) == (stuck.rank, stuck.far_port) && end.order() > stuck.order();
        let more_answers = end.qp.rx_packets.saturating_sub(stuck.qp.rx_packets);
        is_later
            && end.qp.posted_modulus != 0
            && end.qp.posted == stuck.qp.posted
            && end.qp.timeouts == 0
            && (1..=stuck.qp.rx_packets / 8).contains(&more_answers)
    })
}

/// A QP that has never had an answer may have been aimed at anything.
fn had_answers(trouble: &Trouble<'_>) -> bool {
    trouble.witness.qp.rx_packets != 0
}
