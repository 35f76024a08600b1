// SPDX-License-Identifier: GPL-2.0

//! What a verdict is made of, and its words for cards, processes and connections.

use std::collections::BTreeSet;

use serde::Serialize;

use super::cluster::{Cluster, End, PortId, RankId};
use crate::model::snapshot::Stall;

/// A fault of the whole network has evidence in each of millions of QPs.
pub const MOST_EXAMPLES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    CardStopped,
    LinkDown,
    Flapping,
    Mtu,
    Address,
    Unreachable,
    LocalError,
    Drops,
    Loss,
    Refused,
    Stopped,
    Killed,
    Exited,
    Ended,
    NoReceives,
    WaitedFor,
    Blocked,
    SlowRank,
    SlowLink,
    Congested,
    Pauses,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Tx,
    Rx,
    Both,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suspect {
    Process(RankId),
    /// A card, and the direction in which it fails if that is known.
    Card(PortId, Option<Direction>),
    /// A host, by its cards.
    Host(Vec<PortId>),
    /// What lies between the cards that talk to each other.
    Rail(Vec<PortId>),
    /// Ways through the fabric, by the UDP source ports that choose them.
    Paths(Vec<u16>),
}

impl Suspect {
    /// Returns the host that has `ports`.
    pub fn host_of(ports: impl Iterator<Item = PortId>) -> Self {
        Self::Host(Vec::from_iter(BTreeSet::from_iter(ports)))
    }
}

pub struct Finding {
    pub fault: Fault,
    pub summary: String,
    /// The suspect that is blamed. With a `doubt`, these are the candidates, the likeliest first.
    pub suspects: Vec<Suspect>,
    /// Why nobody is blamed, and what would decide.
    pub doubt: Option<&'static str>,
    pub evidence: Vec<String>,
    /// When the fault happened at the latest.
    pub time: i64,
    /// The share of a slow job's time that the fault takes.
    pub cost: Option<f64>,
    /// The attempts that the finding concerns, by their places in the verdict.
    pub attempts: Vec<usize>,
}

impl Finding {
    pub fn new(fault: Fault, summary: impl Into<String>, suspect: Suspect, time: i64) -> Self {
        Self {
            fault,
            summary: summary.into(),
            suspects: vec![suspect],
            doubt: None,
            evidence: Vec::new(),
            time,
            cost: None,
            attempts: Vec::new(),
        }
    }

    pub fn undecided(
        fault: Fault,
        summary: impl Into<String>,
        suspects: impl IntoIterator<Item = Suspect>,
        doubt: &'static str,
        time: i64,
    ) -> Self {
        Self {
            fault,
            summary: summary.into(),
            suspects: suspects.into_iter().collect(),
            doubt: Some(doubt),
            evidence: Vec::new(),
            time,
            cost: None,
            attempts: Vec::new(),
        }
    }

    pub fn because(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        let room = MOST_EXAMPLES.saturating_sub(self.evidence.len());
        self.evidence.extend(lines.into_iter().take(room));
        self
    }
}

pub fn counted(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

impl<'a> Cluster<'a> {
    /// Returns the name of a card's host, or else the card's address.
    pub fn host_text(&self, port: PortId) -> &'a str {
        let name = self[port].seen.map(|(it, _)| it.host.name.as_str());
        name.unwrap_or(self[port].address.as_str())
    }

    pub fn card_text(&self, port: PortId) -> String {
        let address = self[port].address;
        match self[port].seen {
            Some((snapshot, card)) => format!("{} {} ({address})", snapshot.host.name, card.name),
            None => format!("{address} (no snapshot)"),
        }
    }

    pub fn rank_text(&self, rank: RankId) -> String {
        let rank = &self[rank];
        let card = self[rank.port]
            .seen
            .map(|(_, it)| it.name)
            .unwrap_or_default();
        let host = &rank.snapshot.host.name;
        format!(
            "{host} {card}, pid {} ({})",
            rank.process.pid, rank.process.name
        )
    }

    pub fn route_text(&self, end: &End) -> String {
        let qp = &end.qp;
        let near = self.host_text(end.port);
        let far = self.host_text(end.far_port);
        let card = self[end.port].seen.map(|it| it.1.name).unwrap_or_default();
        format!(
            "{near} {card} QP {} to {far} QP {}, UDP port {}",
            qp.qpn, qp.peer_qpn, qp.udp_sport
        )
    }

    /// Says what has gone wrong at one end of a connection.
    pub fn trouble_text(&self, end: &End) -> String {
        let qp = &end.qp;
        let host = &self[end.rank].snapshot.host;
        let seconds = host.end.saturating_sub(host.start).saturating_add(500) / 1000;
        let trouble = if !qp.cause.is_empty() {
            format!("failed with {}", qp.cause)
        } else if qp.stall == Stall::NoBuffer {
            let times = counted(qp.new_rx_rnr_naks.into(), "time");
            format!("found no receive {times} in {seconds} s")
        } else if qp.new_timeouts != 0 {
            let timeouts = counted(qp.new_timeouts.into(), "timeout");
            format!("{timeouts} in {seconds} s")
        } else {
            "has had no answer".to_owned()
        };
        format!("{}: {trouble}", self.route_text(end))
    }
}
