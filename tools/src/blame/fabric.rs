// SPDX-License-Identifier: GPL-2.0

//! Finds the card, host, rail or paths that lose packets, by ruling the others out.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    attempt::Attempt,
    clocks::Offset,
    cluster::{time, Cluster, End, PortId},
    finding::{counted, Direction, Fault, Finding, Suspect, MOST_EXAMPLES},
    flows::{Trouble, Way},
};

/// Two cards that fail in the same round are as good a story as the one card between them. Three are
/// not.
const SURE_WITNESSES: usize = 3;
/// A card is out if its losses are this unlikely to have spared its other connections: 1 in 1,000.
const UNLIKELY: f64 = 7.0;
/// Snapshots that begin this close together are taken to show the same moment.
const SAME_MOMENT_MS: i64 = 500;
/// Of a card's troubles, this many are compared with its other connections.
const COMPARED: usize = 16;

const ONE_PAIR: &str = "Only two cards are involved. A test of each against a third would decide.";
const NO_COMMON_END: &str =
    "More than one story fits. A test of each card against one that works would decide.";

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

    /// Returns whether `port` has carried packets that a fault behind its troubles would have lost.
    fn is_cleared(&self, port: PortId) -> bool {
        if self.at(port).any(|it| it.losses != 0) {
            return self.spares_too_much(port);
        }
        // Where only the answers are lost, each retry shows that the other direction works.
        let has_one_way = |trouble: &Trouble<'a>| {
            let far = self.cluster.far(trouble.witness);
            far.is_some_and(|far| trouble.do_requests_arrive(far))
        };
        if self.direction(port) == Some(Direction::Both) && self.at(port).any(has_one_way) {
            return true;
        }
        let mut lasting = self.at(port).filter(|it| it.is_lasting()).take(COMPARED);
        lasting.any(|trouble| self.has_worked_since(port, trouble))
    }

    /// Returns whether a request to or from `port` has been answered while `trouble` lasted.
    fn has_worked_since(&self, port: PortId, trouble: &Trouble<'a>) -> bool {
        let cluster = self.cluster;
        let witness = trouble.witness;
        // The fault behind a QP that has failed may be over.
        let Some(far) = cluster.far(witness).filter(|_| witness.qp.cause.is_empty()) else {
            return false;
        };
        let offset = match port == witness.port {
            true => 0,
            false => Offset::of_connection(cluster, witness, far).middle(),
        };
        let stalled_by = time(cluster[witness.rank].snapshot.host.start) + offset;
        cluster.ends_of(port).iter().any(|end| {
            let watched_from = time(cluster[end.rank].snapshot.host.start);
            let has_exchanged = end.qp.sent != 0 && end.qp.new_rx_packets != 0;
            let has_received =
                end.qp.received != 0 && trouble.direction_at(port) == Some(Direction::Rx);
            (has_exchanged && end.qp.new_timeouts == 0 || has_received)
                && end.far_port != port
                && watched_from + SAME_MOMENT_MS >= stalled_by
        })
    }

    /// A card loses packets of all its connections alike. This weighs that against a fault of just those
    /// that have had losses.
    fn spares_too_much(&self, port: PortId) -> bool {
        let cluster = self.cluster;
        let direction = self.direction(port);
        // Gaps are seen by the receiver, so its count of packets is the one that goes with them.
        let whole_packets = |(sender, receiver): (&End<'a>, &End<'a>)| {
            let has_losses = receiver.qp.new_tx_sequence_naks != 0
                || sender.qp.new_timeouts != 0
                || cluster.is_under_way(sender);
            if has_losses {
                0.0
            } else {
                f64::from(receiver.qp.received)
            }
        };
        let ends = cluster
            .ends_of(port)
            .iter()
            .filter(|it| it.far_port != port);
        let pairs = ends.filter_map(|end| Some((end, cluster.far(end)?)));
        let sent: f64 = pairs.clone().map(whole_packets).sum();
        let received: f64 = pairs.map(|(end, far)| whole_packets((far, end))).sum();
        let whole = match direction {
            Some(Direction::Tx) => sent,
            Some(Direction::Rx) => received,
            Some(Direction::Both) => sent + received,
            None => sent.min(received),
        };
        // One loss can make several gaps, so each counts half.
        let lossy = self.at(port).filter(|it| it.losses != 0);
        let flows = lossy.clone().count() as f64;
        let losses: f64 = lossy.clone().map(|it| f64::from(it.losses) / 2.0).sum();
        let of_lossy: f64 = lossy.map(|it| it.packets() as f64).sum();
        (losses - flows) * (whole / of_lossy.max(1.0)).ln_1p() - flows > UNLIKELY
    }

    /// Returns whether another connection between the same two cards has got through in that round.
    fn is_partial(&self, trouble: &Trouble<'a>) -> bool {
        let witness = trouble.witness;
        let ends = self.cluster.ends_of(witness.port).iter();
        let mut parallel = ends
            .filter(|it| it.far_port == witness.far_port && self.cluster.run_together(it, witness));
        trouble.losses == 0 && parallel.any(|it| self.cluster.has_got_as_far(it, trouble))
    }

    /// Returns whether the card that faces `port` in `trouble` has worked with a third in that round.
    fn peer_has_worked(&self, port: PortId, trouble: &Trouble<'a>) -> bool {
        let cluster = self.cluster;
        let peer = trouble.peer_of(port);
        let ends = cluster.ends_of(peer).iter();
        let mut others = ends.filter(|it| it.far_port != port && it.far_port != peer);
        others.any(|end| {
            let Some(far) = cluster.far(end) else {
                return false;
            };
            if trouble.losses != 0 {
                let has_losses =
                    |it: &End<'a>| it.qp.new_tx_sequence_naks != 0 || it.qp.new_timeouts != 0;
                return end.qp.new_rx_packets != 0 && !has_losses(end) && !has_losses(far);
            }
            let is_of_attempt = [trouble.witness, cluster.far(trouble.witness).unwrap_or(end)]
                .iter()
                .any(|it| it.rank == end.rank);
            is_of_attempt
                && [end, far]
                    .iter()
                    .any(|it| cluster.has_got_as_far(it, trouble))
        })
    }

    /// Returns whether a fault of `port` explains its troubles better than faults of those that it faces.
    fn is_common_end(&self, port: PortId, is_one_round: bool) -> bool {
        let count = self.peer_counts[&port];
        let peer_count = |trouble: &Trouble<'a>| self.peer_counts[&trouble.peer_of(port)];
        // A card that has as much trouble elsewhere, or sent no snapshot, may be at fault itself.
        let is_witness = |trouble: &&Trouble<'a>| {
            let is_seen = self.cluster.far(trouble.witness).is_some()
                || self.cluster[port].is_missing() && had_answers(trouble);
            peer_count(trouble) * 2 <= count && is_seen
        };
        let witnesses = self.with_each_peer(port).filter(is_witness).take(COMPARED);
        let witnesses: Vec<_> = witnesses.filter(|it| !self.is_partial(it)).collect();
        let is_sure = match witnesses.len() {
            SURE_WITNESSES.. => true,
            2 if is_one_round => {
                let with_witness = |trouble: &&Trouble<'a>| {
                    witnesses
                        .iter()
                        .any(|it| it.peer_of(port) == trouble.peer_of(port))
                };
                let mut troubles = self.at(port).filter(with_witness).take(COMPARED);
                troubles.any(|it| self.peer_has_worked(port, it))
            }
            _ => false,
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

    pub fn card_finding(&self, port: PortId) -> Finding {
        let direction = self.direction(port);
        let ends = self.cluster.ends_of(port).iter();
        let mut used = ends
            .filter(|it| it.far_port != port && it.qp.tx_packets != 0)
            .peekable();
        let has_never_passed = used.peek().is_some()
            && used.all(|it| {
                it.qp.rx_packets == 0
                    && self
                        .cluster
                        .far(it)
                        .is_none_or(|far| far.qp.rx_packets == 0)
            });
        let (fault, summary) = match (fault_of(self.at(port)), direction) {
            _ if has_never_passed => (
                Fault::Unreachable,
                "it has never reached a peer, so its cable, rail or GID may be the wrong one",
            ),
            (Fault::Loss, Some(Direction::Tx)) => (Fault::Loss, "some of what it sends is lost"),
            (Fault::Loss, Some(Direction::Rx)) => {
                (Fault::Loss, "some of what is sent to it is lost")
            }
            (Fault::Loss, _) => (Fault::Loss, "its link loses packets in both directions"),
            (fault, Some(Direction::Tx)) => (fault, "nothing that it sends arrives"),
            (fault, Some(Direction::Rx)) => (fault, "nothing that is sent to it arrives"),
            (fault, Some(Direction::Both)) => {
                (fault, "nothing passes its link, in either direction")
            }
            (fault, None) => (fault, "its peers get no answer from it"),
        };
        let peers = counted(self.peer_counts[&port], "other card");
        let suspect = Suspect::Card(port, direction);
        Finding::new(fault, summary, suspect, self.time_of(self.at(port)))
            .because([format!("It is the common end of the troubles of {peers}.")])
            .because(self.at(port).map(|it| self.text(it)))
    }

    /// Returns whether most cards of `rail` have trouble, and none has worked since.
    fn fits_rail(&self, rail: &[PortId]) -> bool {
        let works = |port: &PortId| self.is_cleared(*port);
        let is_one_way = |it: &Trouble<'a>| {
            self.cluster
                .far(it.witness)
                .is_some_and(|far| it.do_requests_arrive(far))
        };
        self.by_port.len() * 2 > rail.len()
            && !self.by_port.keys().take(COMPARED).any(works)
            && !self.troubles.iter().any(is_one_way)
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

        // A card that fails stops all its connections, unless it does so in the middle of a message.
        let are_cards_out =
            ports.is_empty() || partial.len() > 1 && !is_one_card_enough && !self.fits_rail(rail);
        if are_cards_out && sample().any(|it| it.is_lasting() || it.losses != 0) {
            let summary = "some paths of the fabric lose packets, and their cards work";
            return self.finding(summary, self.paths());
        }
        let card = |port: &PortId| Suspect::Card(*port, self.direction(*port));
        let mut suspects = vec![self.paths()];
        match Some(rail.to_vec()).filter(|_| !is_one_card_enough && self.fits_rail(rail)) {
            Some(rail) if self.has_stopped_all(&rail) => {
                return self.finding("no card of the rail gets through", Suspect::Rail(rail));
            }
            Some(rail) => suspects.insert(0, Suspect::Rail(rail)),
            None if !partial.is_empty() && is_one_card_enough => {
                suspects.extend(ports.iter().filter(explains_all).map(card));
            }
            None => {
                // The cards that face a common end can all have failed.
                suspects.extend(ports.iter().map(card));
                if is_one_card_enough {
                    suspects.rotate_left(1);
                }
            }
        }
        let summary = match fault_of(self.troubles.iter()) {
            Fault::Loss => "some packets are lost",
            _ => "packets do not arrive",
        };
        let doubt = if self.by_port.len() == 2 {
            ONE_PAIR
        } else {
            NO_COMMON_END
        };
        Finding {
            suspects,
            doubt: Some(doubt),
            ..self.finding(summary, self.paths())
        }
    }

    /// Returns whether each card of `rail` has trouble, and no connection has got past that.
    fn has_stopped_all(&self, rail: &[PortId]) -> bool {
        let ends = || rail.iter().flat_map(|&port| self.cluster.ends_of(port));
        let is_passed =
            |trouble: &Trouble<'a>| ends().any(|it| self.cluster.has_got_as_far(it, trouble));
        self.by_port.len() == rail.len()
            && rail.len() > SURE_WITNESSES
            && fault_of(self.troubles.iter()) == Fault::Drops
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

    fn finding(&self, summary: &str, suspect: Suspect) -> Finding {
        let troubles = self.troubles.iter();
        Finding::new(
            fault_of(troubles.clone()),
            summary,
            suspect,
            self.time_of(troubles.clone()),
        )
        .because(troubles.map(|it| self.text(it)))
    }

    fn time_of(&self, troubles: impl Iterator<Item = &'t Trouble<'a>>) -> i64 {
        let times = troubles.map(|it| self.cluster.troubled_by(it.witness));
        times.min().unwrap_or(0)
    }

    fn text(&self, trouble: &Trouble<'a>) -> String {
        let cluster = self.cluster;
        let witness = trouble.witness;
        match (trouble.losses, trouble.way) {
            (0, Way::Out) => cluster.trouble_text(witness) + "; its requests are lost",
            (0, Way::In) => cluster.trouble_text(witness) + "; its answers are lost",
            (_, Way::Out | Way::Either) => cluster.trouble_text(witness),
            (gaps, Way::In) => format!(
                "{}: {} in {} packets",
                cluster.route_text(cluster.far(witness).unwrap_or(witness)),
                counted(gaps.into(), "gap"),
                trouble.packets()
            ),
        }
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
        leads_there(it) && had_answers(it) && !doubtful.contains(&it.witness.port)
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
    let qp = trouble.witness.qp;
    qp.rx_packets != 0 || qp.tx_packets == 0
}

fn sorted_ports(trouble: &Trouble<'_>) -> [PortId; 2] {
    let [a, b] = trouble.ports();
    [a.min(b), a.max(b)]
}

fn fault_of<'a: 't, 't>(mut troubles: impl Iterator<Item = &'t Trouble<'a>>) -> Fault {
    match troubles.any(|it| it.losses != 0) {
        true => Fault::Loss,
        false => Fault::Drops,
    }
}
