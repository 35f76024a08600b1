// SPDX-License-Identifier: GPL-2.0

//! Finds the card, host, rail or paths that lose packets, by ruling the others out.

mod words;
mod working;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    attempt::Attempt,
    cluster::{Cluster, PortId},
    finding::{Direction, Finding, Suspect, MOST_EXAMPLES},
    flows::{Kind, Trouble, Way},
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
            Some(far) => had_answers(trouble) || far.qp.tx_packets != 0 || far.qp.is_running(),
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
        let troubles = self.at(port).filter(|it| peers.contains(&it.peer_of(port)));
        let mut troubles = troubles.take(COMPARED);
        let is_own_stop = |it: &Trouble<'a>| {
            it.kind == Kind::Stopped && it.witness.port == port && !self.is_one_way(it)
        };
        let is_sure = match peers.len() {
            0 | 1 => false,
            // If no other card has sent anything, the whole rail may have failed as this one began to.
            SURE_WITNESSES.. if is_one_round && self.at(port).all(is_own_stop) => {
                troubles.any(|it| self.peer_has_worked(port, it))
            }
            SURE_WITNESSES.. => true,
            // A slow link is slow both ways, and two slow paths need not be.
            _ if self.at(port).any(|it| it.kind == Kind::Slow)
                && self.direction(port) != Some(Direction::Both) =>
            {
                false
            }
            _ => is_one_round && troubles.any(|it| self.peer_has_worked(port, it)),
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
        if !explain_all(&ports) || ports.len() == 2 && !ports.iter().all(has_many_witnesses) {
            ports.clear();
        }
        ports
    }

    /// Returns whether most cards of `rail` have trouble, and none has worked since.
    fn fits_rail(&self, rail: &[PortId]) -> bool {
        let works = |port: &PortId| self.is_cleared(*port);
        self.by_port.len() * 2 > rail.len()
            && self.troubles.iter().all(|it| it.kind == Kind::Stopped)
            && !self.by_port.keys().take(COMPARED).any(works)
            && !self.troubles.iter().any(|it| self.is_one_way(it))
    }

    /// Judges troubles that have no common end.
    pub fn rest(&self, rail: &[PortId]) -> Finding {
        let sample = || self.troubles.iter().take(COMPARED * COMPARED);
        let partial = sample().filter(|it| self.is_partial(it));
        let partial: BTreeSet<[PortId; 2]> = partial.map(sorted_ports).collect();
        let mut ports: Vec<PortId> = self.by_port.keys().copied().collect();
        ports.sort_by_key(|port| Reverse(self.by_port[port].len()));
        ports.truncate(MOST_EXAMPLES);
        ports.retain(|&port| !self.is_cleared(port));
        let explains_all = |port: &&PortId| self.by_port[port].len() == self.troubles.len();
        let is_one_card_enough = ports.iter().any(|it| explains_all(&it));
        let fits_rail = !is_one_card_enough && self.fits_rail(rail);

        // Between two cards alone, old losses can make a fault of one direction look like one of both.
        let is_lone_stop = self.by_port.len() == 2
            && partial.is_empty()
            && sample().all(|it| it.kind == Kind::Stopped);
        // A card that fails stops all its connections, unless it does so in the middle of a message.
        let are_cards_out = ports.is_empty() && !is_lone_stop
            || partial.len() > 1 && !is_one_card_enough && !fits_rail;
        if are_cards_out && sample().any(|it| it.is_lasting() || it.kind != Kind::Stopped) {
            return self.paths_finding();
        }
        if fits_rail && self.has_stopped_all(rail) {
            return self.finding(
                "no card of the rail gets through",
                Suspect::Rail(rail.to_vec()),
            );
        }
        if let (&[port], true) = (&ports[..], is_one_card_enough) {
            let is_congested =
                self.has_marks_from_several(port) && sample().all(|it| it.kind == Kind::Slow);
            if partial.is_empty() && (is_congested || self.has_many_paths()) {
                return self.card_finding(port);
            }
        }
        let card = |port: &PortId| Suspect::Card(*port, self.direction(*port));
        let mut suspects = vec![self.paths()];
        if fits_rail {
            suspects.insert(0, Suspect::Rail(rail.to_vec()));
        } else if is_one_card_enough && !partial.is_empty() {
            suspects.extend(ports.iter().filter(explains_all).map(card));
        } else {
            // The cards that face a common end can all have failed.
            suspects.extend(ports.iter().map(card));
            suspects.rotate_left(usize::from(is_one_card_enough));
        }
        self.undecided(suspects)
    }

    /// Returns whether so many connections have trouble that chance has not put them all on bad paths.
    fn has_many_paths(&self) -> bool {
        let ports = self.troubles.iter().map(|it| it.witness.qp.udp_sport);
        BTreeSet::from_iter(ports).len() > SURE_WITNESSES
    }

    /// Returns whether each card of `rail` has trouble, and no connection has got past that.
    fn has_stopped_all(&self, rail: &[PortId]) -> bool {
        let ends = || rail.iter().flat_map(|&port| self.cluster.ends_of(port));
        let is_passed =
            |trouble: &Trouble<'a>| ends().any(|it| self.cluster.has_got_as_far(it, trouble));
        self.by_port.len() == rail.len()
            && rail.len() > SURE_WITNESSES
            && !self.troubles.iter().take(COMPARED).all(is_passed)
    }

    fn paths(&self) -> Suspect {
        let mut ports = BTreeSet::new();
        for trouble in self.troubles {
            let far = self.cluster.far(trouble.witness);
            if trouble.way != Way::In {
                ports.insert(trouble.witness.qp.udp_sport);
            }
            if trouble.way != Way::Out {
                ports.extend(far.map(|it| it.qp.udp_sport));
            }
        }
        Suspect::Paths(ports.into_iter().collect())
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
        is_unanswered && leads_there(it) && !doubtful.contains(&it.witness.port)
    };
    let witnesses: Vec<Trouble<'a>> = troubles.iter().filter(is_witness).copied().collect();
    (!witnesses.is_empty() && attempt.lacks_one_host()).then(|| {
        let summary = "the host answers nobody, and has sent no snapshot";
        let host = Suspect::Host(attempt.missing.iter().copied().collect());
        Fabric::new(cluster, &witnesses).finding(summary, host)
    })
}

/// A QP that has never had an answer may have been aimed at anything.
fn had_answers(trouble: &Trouble<'_>) -> bool {
    trouble.witness.qp.rx_packets != 0
}

fn sorted_ports(trouble: &Trouble<'_>) -> [PortId; 2] {
    let [a, b] = trouble.ports();
    [a.min(b), a.max(b)]
}
