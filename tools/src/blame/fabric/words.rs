// SPDX-License-Identifier: GPL-2.0

//! The findings about cards, rails and paths, in words.

use super::Fabric;
use crate::blame::{
    cluster::{End, PortId},
    finding::{counted, Direction, Fault, Finding, Suspect},
    flows::{Kind, Trouble, Way},
    progress::has_posted,
};

const ONE_PAIR: &str = "Only two cards are involved. A test of each against a third would decide.";
const NO_COMMON_END: &str =
    "More than one story fits. A test of each card against one that works would decide.";
const FEW_PATHS: &str =
    "Few connections show it. In rare cases, bad paths in the fabric break just those.";
const FULL: &str = "What it receives, with other jobs' traffic, fills most of its link.";

fn card_summary(fault: Fault, direction: Option<Direction>) -> &'static str {
    match (fault, direction) {
        (Fault::Unreachable, _) => {
            "it has never reached a peer, so its cable, rail or GID may be the wrong one"
        }
        (Fault::Congested, _) => "what is sent to it is held up by congestion",
        (Fault::SlowLink, Some(Direction::Tx)) => "it sends slowly",
        (Fault::SlowLink, Some(Direction::Rx)) => "it receives slowly",
        (Fault::SlowLink, _) => "its link is slow",
        (Fault::Loss, Some(Direction::Tx)) => "some of what it sends is lost",
        (Fault::Loss, Some(Direction::Rx)) => "some of what is sent to it is lost",
        (Fault::Loss, _) => "its link loses packets in both directions",
        (_, Some(Direction::Tx)) => "nothing that it sends arrives",
        (_, Some(Direction::Rx)) => "nothing that is sent to it arrives",
        (_, Some(Direction::Both)) => "nothing passes its link, in either direction",
        (_, None) => "its peers get no answer from it",
    }
}

fn fault_of<'a: 't, 't>(mut troubles: impl Iterator<Item = &'t Trouble<'a>>) -> Fault {
    match troubles
        .find(|it| it.kind != Kind::Stopped)
        .map(|it| it.kind)
    {
        Some(Kind::Slow) => Fault::SlowLink,
        Some(_) => Fault::Loss,
        None => Fault::Drops,
    }
}

impl<'a, 't> Fabric<'a, 't> {
    /// Returns whether `port` has sent, and no packet has ever passed between it and a peer.
    pub(super) fn has_never_passed(&self, port: PortId) -> bool {
        let cluster = self.cluster;
        let Some(witness) = self.at(port).next().map(|it| it.witness) else {
            return false;
        };
        let own = if witness.port == port {
            Some(witness)
        } else {
            cluster.far(witness)
        };
        let ends = cluster
            .ends_of(port)
            .iter()
            .filter(|it| it.far_port != port);
        let ends = ends.filter(|it| own.is_some_and(|own| cluster.run_together(it, own)));
        let both = || {
            ends.clone()
                .flat_map(|end| [Some(end), cluster.far(end)])
                .flatten()
        };
        let are_counts_known = |end: &End| end.qp.tx_packets != 0 || !has_posted(&end.qp);
        both().any(|it| it.qp.tx_packets != 0)
            && both().all(|it| it.qp.rx_packets == 0 && are_counts_known(it))
    }

    pub fn card_finding(&self, port: PortId) -> Finding {
        let direction = self.direction(port);
        let is_marked = |trouble: &Trouble<'a>| self.cluster.is_marked(trouble.witness);
        let is_full = self.cluster.is_full(port);
        let is_congested = is_full || self.at(port).any(is_marked);
        let fault = match fault_of(self.at(port)) {
            Fault::Drops if self.has_never_passed(port) => Fault::Unreachable,
            Fault::SlowLink if direction == Some(Direction::Rx) && is_congested => Fault::Congested,
            fault => fault,
        };
        let peers = counted(self.peer_counts[&port], "other card");
        let suspect = Suspect::Card(port, direction);
        let finding = Finding::new(fault, card_summary(fault, direction), suspect, 0);
        let mut finding =
            finding.because([format!("It is the common end of the troubles of {peers}.")]);
        if fault == Fault::Drops && !self.has_many_paths() {
            finding.evidence.push(FEW_PATHS.to_owned());
        }
        if fault == Fault::Congested && is_full {
            finding.evidence.push(FULL.to_owned());
        }
        self.with_evidence(finding, self.at(port))
    }

    pub(super) fn paths_finding(&self) -> Finding {
        let summary = match fault_of(self.troubles.iter()) {
            Fault::SlowLink => "some paths of the fabric are slow, and their cards are not",
            _ => "some paths of the fabric lose packets, and their cards work",
        };
        self.finding(summary, self.paths())
    }

    pub(super) fn undecided(&self, suspects: Vec<Suspect>) -> Finding {
        let fault = fault_of(self.troubles.iter());
        let summary = match fault {
            Fault::SlowLink => "some connections are slow",
            Fault::Loss => "some packets are lost",
            _ => "packets do not arrive",
        };
        let doubt = if self.by_port.len() == 2 {
            ONE_PAIR
        } else {
            NO_COMMON_END
        };
        self.with_evidence(
            Finding::undecided(fault, summary, suspects, doubt, 0),
            self.troubles.iter(),
        )
    }

    /// Blames `suspect` for all the troubles.
    pub(super) fn finding(&self, summary: &str, suspect: Suspect) -> Finding {
        let finding = Finding::new(fault_of(self.troubles.iter()), summary, suspect, 0);
        self.with_evidence(finding, self.troubles.iter())
    }

    /// Gives a finding the time, the cost and the evidence of `troubles`.
    fn with_evidence(
        &self,
        mut finding: Finding,
        troubles: impl Iterator<Item = &'t Trouble<'a>> + Clone,
    ) -> Finding {
        let times = troubles
            .clone()
            .map(|it| self.cluster.troubled_by(it.witness));
        finding.time = times.min().unwrap_or(0);
        let slow = troubles.clone().filter(|it| it.kind == Kind::Slow);
        finding.cost = slow
            .filter_map(|it| self.cluster.busy_share(it.witness))
            .reduce(f64::max);
        finding.because(troubles.map(|it| self.text(it)))
    }

    fn text(&self, trouble: &Trouble<'a>) -> String {
        let cluster = self.cluster;
        let witness = trouble.witness;
        match (trouble.kind, trouble.way) {
            (Kind::Slow, _) => cluster.rate_text(witness),
            (Kind::Stopped, Way::Out) => cluster.trouble_text(witness) + "; its requests are lost",
            (Kind::Stopped, Way::In) => cluster.trouble_text(witness) + "; its answers are lost",
            (Kind::Lossy(gaps), Way::In) => {
                let route = cluster.route_text(cluster.far(witness).unwrap_or(witness));
                let gaps = counted(gaps.into(), "gap");
                format!("{route}: {gaps} in {} packets", trouble.packets())
            }
            _ => cluster.trouble_text(witness),
        }
    }
}
