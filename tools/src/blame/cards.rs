// SPDX-License-Identifier: GPL-2.0

//! The faults that a card shows itself: in its records, its link and its settings.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    attempt::{Attempt, State},
    clocks::Offset,
    cluster::{time, End, Port, PortId, Rank},
    finding::{counted, Fault, Finding, Suspect},
    flows::{has_cause, some_of_each_card, TIMER_SLACK},
    rails::rails,
    rates::slow_receivers,
};
use crate::model::{
    name::Name,
    snapshot::{timer_ms, Card},
};

const STOPS: [&str; 2] = ["device_stopped", "firmware_restarted"];
const LOCAL_ERRORS: [&str; 4] = [
    "local_access_error",
    "local_operation_error",
    "memory_management_error",
    "bad_scatter_list",
];
/// As in `check`, a link flaps if it is lost three times in ten minutes.
const FLAPS: usize = 3;
const FLAPS_WITHIN_MS: i64 = 600_000;
/// A card holds the others up if it sends this many times as many pause frames as is usual.
const MANY_PAUSES: u64 = 10;
/// From this many cards on, links that are down together have a switch in common.
const LINKS_OF_A_SWITCH: usize = 3;

/// What an attempt's cards show, and which cards' troubles that explains.
#[derive(Default)]
pub struct Found {
    pub findings: Vec<Finding>,
    pub explained: BTreeSet<PortId>,
}

/// Some ends of connections, by a card that they concern.
type ByPort<'a> = BTreeMap<PortId, Vec<&'a End>>;

struct Cards<'a, 'b> {
    attempt: &'b Attempt<'a>,
    /// The ends that have failed or get no answer.
    troubled: Vec<&'a End>,
    found: Found,
}

pub fn faults(attempt: &Attempt<'_>) -> Found {
    let is_troubled = |end: &&End| !end.qp.cause.is_empty() || attempt.cluster.is_unanswered(end);
    let mut cards = Cards {
        attempt,
        troubled: some_of_each_card(attempt, |end| Some(end).filter(is_troubled)),
        found: Found::default(),
    };
    cards.stops();
    cards.links();
    cards.local_errors();
    cards.shared_addresses();
    cards.mtus();
    cards.unconnected();
    if attempt.state == State::Moves {
        cards.speeds();
        cards.pauses();
    }
    cards.found
}

impl<'a> Cards<'a, '_> {
    /// Adds a finding that explains the troubles of `ports`, unless an earlier one does.
    fn add(&mut self, finding: Finding, ports: &[PortId], witnesses: &[&End]) {
        if ports.iter().all(|port| self.found.explained.contains(port)) {
            return;
        }
        self.found.explained.extend(ports);
        let lines = witnesses
            .iter()
            .map(|it| self.attempt.cluster.trouble_text(it));
        self.found.findings.push(finding.because(lines));
    }

    fn first_trouble(&self, ends: &[&End]) -> i64 {
        let times = ends.iter().map(|it| self.attempt.cluster.troubled_by(it));
        times.min().unwrap_or(self.attempt.since)
    }

    fn with_cause(&self, causes: &[&str]) -> ByPort<'a> {
        let mut found = ByPort::new();
        for end in self.troubled.iter().filter(|it| has_cause(&it.qp, causes)) {
            found.entry(end.port).or_default().push(end);
        }
        found
    }

    fn stops(&mut self) {
        for (port, ends) in self.with_cause(&STOPS) {
            let suspect = Suspect::Card(port, None);
            let finding = Finding::new(
                Fault::CardStopped,
                "the card stopped",
                suspect,
                self.first_trouble(&ends),
            )
            .because(["Its host's dmesg says why.".to_owned()]);
            self.add(finding, &[port], &ends);
        }
    }

    fn local_errors(&mut self) {
        for (port, ends) in self.with_cause(&LOCAL_ERRORS) {
            let summary = "its card refused a request of its own, or could not reach its memory";
            let suspect = Suspect::Process(ends[0].rank);
            let finding = Finding::new(
                Fault::LocalError,
                summary,
                suspect,
                self.first_trouble(&ends),
            );
            self.add(finding, &[port], &ends);
        }
    }

    /// Returns when `port` lost its link while `end` was waiting for an answer in vain, if it did.
    fn link_lost_under(&self, port: PortId, end: &End) -> Option<i64> {
        let cluster = self.attempt.cluster;
        let offset = match cluster.far(end) {
            Some(far) if port != end.port => Offset::of_connection(cluster, end, far),
            _ => Offset::NONE,
        };
        let tries = i64::from(end.qp.retry_cnt) + 1;
        let until = cluster.troubled_by(end);
        let from = until - tries * TIMER_SLACK * timer_ms(end.qp.timeout);
        let from = from.max(time(end.qp.connected_at));
        let (_, card) = cluster[port].seen?;
        let mut losses = card.link_lost_at.iter().map(|&it| time(it));
        losses.find(|it| (from + offset.least..=until + offset.most).contains(it))
    }

    fn is_down(&self, port: PortId) -> bool {
        self.attempt.cluster[port]
            .seen
            .is_some_and(|(_, it)| !it.has_link)
    }

    /// Returns the cards whose lack of a link has harmed the attempt, with the ends that it has harmed.
    fn lost_links(&self) -> ByPort<'a> {
        let cluster = self.attempt.cluster;
        let mut down = ByPort::new();
        for end in self.troubled.iter().filter(|it| cluster.is_unanswered(it)) {
            let far_port = cluster.far(end).map(|it| it.port);
            for port in [end.port].into_iter().chain(far_port) {
                let was_down = port == end.port && end.qp.failed_without_link
                    || !end.qp.state.is_empty() && self.is_down(port)
                    || !end.qp.cause.is_empty() && self.link_lost_under(port, end).is_some();
                if was_down {
                    down.entry(port).or_default().push(end);
                }
            }
        }
        if self.attempt.state == State::Silent {
            let is_needed = |end: &&End| !end.qp.state.is_empty() && end.far_port != end.port;
            for end in self.attempt.ends().filter(is_needed) {
                if self.is_down(end.port) {
                    down.entry(end.port).or_default();
                }
            }
        }
        down
    }

    /// Returns whether `port` has lost its link while the attempt used it, harmful or not.
    fn has_lost_link(&self, port: PortId) -> bool {
        let cluster = self.attempt.cluster;
        let ranks = cluster.ends_of(port).iter().map(|it| it.rank);
        let mut own = ranks.filter(|it| self.attempt.ranks.binary_search(it).is_ok());
        let Some((rank, (_, card))) = own.next().map(|it| &cluster[it]).zip(cluster[port].seen)
        else {
            return false;
        };
        let span = rank.began_at..=rank.left_at;
        rank.is_live() && !card.has_link
            || card.link_lost_at.iter().any(|&it| span.contains(&time(it)))
    }

    /// Blames each rail on which links were lost together.
    fn rails(&mut self, down: &ByPort<'a>) {
        for rail in rails(self.attempt) {
            let harmed = rail.iter().filter(|port| down.contains_key(port)).count();
            let lost = rail
                .iter()
                .filter(|port| down.contains_key(port) || self.has_lost_link(**port));
            let lost: Vec<PortId> = lost.copied().collect();
            let is_most = lost.len() > 1 && lost.len() * 2 > rail.len();
            if harmed == 0 || !is_most && harmed < LINKS_OF_A_SWITCH {
                continue;
            }
            let ends: Vec<_> = lost
                .iter()
                .filter_map(|port| down.get(port))
                .flatten()
                .copied()
                .collect();
            let summary = format!("{} of its cards have lost their links", lost.len());
            let mut finding = Finding::new(
                Fault::LinkDown,
                summary,
                Suspect::Rail(rail.clone()),
                self.first_trouble(&ends),
            );
            if lost.len() < LINKS_OF_A_SWITCH {
                finding
                    .suspects
                    .extend(lost.iter().map(|&port| Suspect::Card(port, None)));
                finding.doubt = Some("The switch's own log would decide.");
            }
            self.add(finding, &rail, &ends);
        }
    }

    fn links(&mut self) {
        self.flaps();
        let down = self.lost_links();
        if !down.is_empty() {
            self.rails(&down);
        }
        for (port, ends) in down {
            let summary = if self.is_down(port) {
                "its link is down"
            } else {
                "its link was down"
            };
            let lost_at = ends.iter().find_map(|end| self.link_lost_under(port, end));
            let when = lost_at.unwrap_or(self.first_trouble(&ends));
            let finding = Finding::new(Fault::LinkDown, summary, Suspect::Card(port, None), when);
            self.add(finding, &[port], &ends);
        }
    }

    fn flaps(&mut self) {
        let cluster = self.attempt.cluster;
        let has_losses = |rank: &&Rank<'a>| {
            rank.snapshot
                .cards
                .iter()
                .any(|it| it.link_lost_at.len() >= FLAPS)
        };
        for rank in self
            .attempt
            .ranks
            .iter()
            .map(|&it| &cluster[it])
            .filter(has_losses)
        {
            let mut ports: Vec<PortId> = rank.ends.iter().map(|&it| cluster[it].port).collect();
            ports.dedup();
            let until = rank.last_seen_at();
            let span = rank.began_at.max(until - FLAPS_WITHIN_MS)..=until;
            for port in ports {
                let losses = cluster[port]
                    .seen
                    .iter()
                    .flat_map(|(_, it)| &it.link_lost_at);
                let losses: Vec<i64> = losses
                    .map(|&it| time(it))
                    .filter(|it| span.contains(it))
                    .collect();
                if losses.len() >= FLAPS {
                    let summary = format!("its link flaps, and was lost {} times", losses.len());
                    let finding = Finding::new(
                        Fault::Flapping,
                        summary,
                        Suspect::Card(port, None),
                        losses[0],
                    );
                    self.add(finding, &[port], &[]);
                }
            }
        }
    }

    fn shared_addresses(&mut self) {
        let cluster = self.attempt.cluster;
        let mut by_address: BTreeMap<Name, Vec<&End>> = BTreeMap::new();
        for end in &self.troubled {
            for address in [end.qp.addr, end.qp.peer] {
                by_address.entry(address).or_default().push(end);
            }
        }
        if by_address.is_empty() {
            return;
        }
        let mut users: BTreeMap<Name, BTreeSet<PortId>> = BTreeMap::new();
        let mut last = None;
        let uses = self.attempt.ends().map(|end| (end.qp.addr, end.port));
        for (address, port) in uses.filter(|&it| last.replace(it) != Some(it)) {
            users.entry(address).or_default().insert(port);
        }
        for (address, ends) in by_address {
            let mut ports = users.remove(&address).unwrap_or_default();
            if self.attempt.state != State::Ended {
                ports.extend(cluster.holders(address));
            }
            if ports.len() > 1 {
                let ports: Vec<PortId> = ports.into_iter().collect();
                let finding = Finding::undecided(
                    Fault::Address,
                    format!(
                        "{} have the address {address}",
                        counted(ports.len(), "card")
                    ),
                    ports.iter().map(|&port| Suspect::Card(port, None)),
                    "The plan of your network says whose it is.",
                    self.first_trouble(&ends),
                );
                self.add(finding, &ports, &ends);
            }
        }
    }

    fn mtus(&mut self) {
        let cluster = self.attempt.cluster;
        let mut odd = ByPort::new();
        let mut mtus = BTreeMap::new();
        let is_troubled = |end: &&End| {
            !end.qp.cause.is_empty()
                || end.qp.state.is_empty() && end.qp.timeouts != 0
                || cluster.is_unanswered(end)
        };
        for end in some_of_each_card(self.attempt, |end| Some(end).filter(is_troubled)) {
            let Some(far) = cluster.far(end) else {
                continue;
            };
            if end.qp.mtu != far.qp.mtu && end.qp.mtu != 0 && far.qp.mtu != 0 {
                for side in [end, far] {
                    odd.entry(side.port).or_default().push(end);
                    mtus.insert(side.port, side.qp.mtu);
                }
            }
        }
        if odd.is_empty() {
            return;
        }
        mtus.extend(self.attempt.ends().map(|it| (it.port, it.qp.mtu)));
        let is_usual = |mtu: u16| mtus.values().filter(|&&it| it == mtu).count() * 2 > mtus.len();
        let Some(usual) = mtus.values().copied().find(|&it| is_usual(it)) else {
            let ports: Vec<PortId> = odd.keys().copied().collect();
            let ends: Vec<_> = odd.into_values().flatten().collect();
            let finding = Finding::undecided(
                Fault::Mtu,
                "the two ends of a connection have different MTUs",
                ports.iter().map(|&port| Suspect::Card(port, None)),
                "The plan of your network says which MTU is right.",
                self.first_trouble(&ends),
            );
            return self.add(finding, &ports, &ends);
        };
        for (port, ends) in odd.into_iter().filter(|(port, _)| mtus[port] != usual) {
            let summary = format!(
                "its MTU is {}, and that of the others is {usual}",
                mtus[&port]
            );
            let finding = Finding::new(
                Fault::Mtu,
                summary,
                Suspect::Card(port, None),
                self.first_trouble(&ends),
            );
            self.add(finding, &[port], &ends);
        }
    }

    /// Returns each card of the attempt with a figure of its own, and the median of those.
    fn figures(&self, figure: impl Fn(&Card) -> u64) -> (Vec<(PortId, u64)>, u64) {
        let cluster = self.attempt.cluster;
        let ports = self.attempt.ports.iter().copied();
        let figures = ports.filter_map(|port| Some((port, figure(cluster[port].seen?.1))));
        let mut figures: Vec<(PortId, u64)> = figures.collect();
        figures.sort_by_key(|it| it.1);
        let median = figures.get(figures.len() / 2).map_or(0, |it| it.1);
        (figures, median)
    }

    fn add_slow(&mut self, fault: Fault, summary: String, port: PortId) {
        let cluster = self.attempt.cluster;
        let seen_at = cluster[port].seen.map_or(0, |it| time(it.0.host.end));
        let mut finding = Finding::new(fault, summary, Suspect::Card(port, None), seen_at);
        let ends = cluster
            .ends_of(port)
            .iter()
            .flat_map(|end| [Some(end), cluster.far(end)]);
        finding.cost = ends
            .filter_map(|end| cluster.busy_share(end?))
            .reduce(f64::max);
        self.add(finding, &[port], &[]);
    }

    fn speeds(&mut self) {
        let (speeds, usual) = self.figures(|card| card.speed_mbps);
        for (port, speed) in speeds.into_iter().filter(|it| (1..usual).contains(&it.1)) {
            let summary = format!("its link has {speed} Mb/s, and the others have {usual}");
            self.add_slow(Fault::SlowLink, summary, port);
        }
    }

    fn pauses(&mut self) {
        let (pauses, usual) = self.figures(|card| card.new_tx_pauses);
        let is_many = |it: &(PortId, u64)| it.1 / MANY_PAUSES > usual;
        let many: Vec<(PortId, u64)> = pauses.into_iter().filter(is_many).collect();
        // A card that keeps up sends some too, and firmware may count them seconds late.
        let slow = slow_receivers(self.attempt, many.iter().map(|it| it.0).collect());
        for (port, count) in many.into_iter().filter(|it| slow.contains(&it.0)) {
            let summary =
                format!("it cannot take what it is sent, and has sent {count} pause frames");
            self.add_slow(Fault::Pauses, summary, port);
        }
    }

    /// The RDMA core refuses to connect a QP whose peer does not answer ARP, so no packet shows that.
    fn unconnected(&mut self) {
        let attempt = self.attempt;
        let cluster = attempt.cluster;
        let ranks = attempt.ranks.iter().map(|&it| &cluster[it]);
        let waiting: BTreeSet<PortId> = ranks
            .flat_map(|it| &it.unconnected)
            .map(|it| it.0)
            .collect();
        if attempt.state != State::Silent || waiting.len() < 2 {
            return;
        }
        let connected = &attempt.ports;
        let alone: Vec<PortId> = waiting.difference(connected).copied().collect();
        let Some(&first) = alone.first() else {
            return;
        };
        let summary =
            "none of its QPs could be connected, so its cable, rail or GID may be the wrong one";
        let others = counted(waiting.len() - 1, "other card");
        let mut finding = Finding::new(
            Fault::Unreachable,
            summary,
            Suspect::Card(first, None),
            attempt.since,
        )
        .because([format!(
            "{others} of the job have QPs that are not connected either."
        )]);
        let is_absent = |port: &Port<'_>| !attempt.hosts.contains(&port.host);
        let is_one_host = alone
            .iter()
            .all(|&it| cluster[it].host == cluster[first].host);
        if !is_one_host || connected.is_empty() || cluster.ports.iter().any(is_absent) {
            finding.summary = "some cards have connected none of their QPs".to_owned();
            finding.suspects = alone.iter().map(|&it| Suspect::Card(it, None)).collect();
            finding.doubt = Some("They may wait for a rank that has made no QP yet. A ping between the cards would decide.");
        }
        self.add(finding, &alone, &[]);
    }
}
