// SPDX-License-Identifier: GPL-2.0

//! Judges the troubles of a rail that no card is sure to have caused.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{Fabric, COMPARED, SURE_WITNESSES};
use crate::blame::{
    cluster::PortId,
    finding::{Direction, Finding, Suspect, MOST_EXAMPLES},
    flows::{Kind, Trouble, Way},
};

/// The causes that the evidence has not ruled out. Some paths are always among them.
struct Left<'a, 'f> {
    fabric: &'f Fabric<'a, 'f>,
    rail: &'f [PortId],
    /// The cards that are not ruled out. Those with the most trouble are first.
    cards: Vec<PortId>,
    /// The cards that would explain all troubles alone.
    common: Vec<PortId>,
    has_rail: bool,
    /// Between how many pairs of cards a connection has been spared beside one with trouble.
    partial_pairs: usize,
}

impl<'a> Fabric<'a, '_> {
    pub fn rest(&self, rail: &[PortId]) -> Finding {
        let left = Left::new(self, rail);
        if let Some(port) = self.full_receiver() {
            self.card_finding(port)
        } else if left.are_paths_sure() {
            self.paths_finding()
        } else if left.is_rail_sure() {
            self.finding(
                "no card of the rail gets through",
                Suspect::Rail(rail.to_vec()),
            )
        } else if let Some(port) = left.sure_card() {
            self.card_finding(port)
        } else {
            self.undecided(left.candidates())
        }
    }

    pub(super) fn paths(&self) -> Suspect {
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

    fn sample(&self) -> impl Iterator<Item = &Trouble<'a>> {
        self.troubles.iter().take(COMPARED * COMPARED)
    }

    /// Returns how many pairs of cards with trouble have no card in common. At least so many cards
    /// would have to fail at once.
    fn pairs_apart(&self) -> usize {
        let mut taken = BTreeSet::new();
        for ports in self.troubles.iter().map(Trouble::ports) {
            if !ports.iter().any(|it| taken.contains(it)) {
                taken.extend(ports);
            }
        }
        taken.len() / 2
    }

    /// Returns how many UDP ports the connections with trouble have. Each chooses its own path.
    fn udp_sports(&self) -> usize {
        let ports = self.troubles.iter().map(|it| it.witness.qp.udp_sport);
        BTreeSet::from_iter(ports).len()
    }

    /// Returns whether more connections have trouble than chance puts on bad paths at one card.
    pub(super) fn has_many_paths(&self) -> bool {
        self.udp_sports() > SURE_WITNESSES
    }
}

impl<'a, 'f> Left<'a, 'f> {
    fn new(fabric: &'f Fabric<'a, 'f>, rail: &'f [PortId]) -> Self {
        let count = |port: &PortId| fabric.by_port[port].len();
        let explains_all = |port: &PortId| count(port) == fabric.troubles.len();
        let is_out = |&port: &PortId| {
            let only_sends = fabric.direction(port) == Some(Direction::Tx);
            // One connection that has worked weighs less than many that all have trouble at one card.
            let is_outweighed = explains_all(&port)
                && fabric.peer_counts[&port] > 1
                && fabric.udp_sports() >= SURE_WITNESSES;
            fabric.is_cleared(port) && !is_outweighed || only_sends && fabric.is_held_up_later(port)
        };
        let mut cards: Vec<PortId> = fabric.by_port.keys().copied().collect();
        cards.sort_by_key(|port| Reverse(count(port)));
        cards.truncate(MOST_EXAMPLES);
        cards.retain(|port| !is_out(port));
        let common: Vec<PortId> = cards.iter().copied().filter(explains_all).collect();

        let is_rail_out =
            |&port: &PortId| fabric.by_port.len() == 2 || fabric.has_rail_worked(port);
        let partial = fabric.sample().filter(|it| fabric.is_partial(it));
        let pairs: BTreeSet<_> = partial.map(|it| BTreeSet::from(it.ports())).collect();
        Self {
            has_rail: !common.iter().any(is_rail_out) && fabric.fits_rail(),
            partial_pairs: pairs.len(),
            fabric,
            rail,
            cards,
            common,
        }
    }

    fn are_paths_sure(&self) -> bool {
        let fabric = self.fabric;
        if !fabric
            .sample()
            .any(|it| it.is_lasting() || it.kind != Kind::Stopped)
        {
            return false;
        }
        if self.cards.is_empty() {
            // Between two cards alone, old losses can make a fault of one direction look like one of both.
            let is_one_pair = fabric.by_port.len() == 2 && self.partial_pairs == 0;
            return !(is_one_pair && fabric.are_all(Kind::Stopped));
        }
        // A card that fails stops all its connections, unless it does so in the middle of a message.
        let needs_many_cards = self.partial_pairs > 1 || fabric.pairs_apart() >= SURE_WITNESSES;
        needs_many_cards && self.common.is_empty() && !self.has_rail
    }

    /// Returns whether a retry has yet to show if requests still arrive where answers are lost. If
    /// they do, two cards have failed and the rail has not.
    fn may_be_two_cards(&self) -> bool {
        let is_too_early = |it: &Trouble<'a>| it.way == Way::In && !it.is_lasting();
        self.fabric.pairs_apart() == 2 && self.fabric.sample().any(is_too_early)
    }

    /// Returns whether each card of the rail has trouble, and no connection has got past that.
    fn is_rail_sure(&self) -> bool {
        let Self { fabric, rail, .. } = *self;
        let cluster = fabric.cluster;
        let ends = || rail.iter().flat_map(|&port| cluster.ends_of(port));
        let is_passed =
            |trouble: &Trouble<'a>| ends().any(|it| cluster.has_got_as_far(it, trouble));
        self.has_rail
            && !self.may_be_two_cards()
            && self.common.is_empty()
            && rail.len() > SURE_WITNESSES
            && rail.iter().all(|&port| !cluster[port].is_missing())
            && fabric.by_port.len() == rail.len()
            && !fabric.troubles.iter().take(COMPARED).all(is_passed)
    }

    /// Returns the only card that is left, if it has too much trouble for some paths to be the cause.
    fn sure_card(&self) -> Option<PortId> {
        let fabric = self.fabric;
        let ([_], &[port]) = (&self.cards[..], &self.common[..]) else {
            return None;
        };
        let is_congested = fabric.are_all(Kind::Slow)
            && fabric.troubles.len() >= SURE_WITNESSES
            && fabric.has_marks_from_several(port)
            && !fabric.is_held_up_later(port);
        let are_others_out = self.partial_pairs == 0 && !self.has_rail && !fabric.is_cleared(port);
        (are_others_out && (is_congested || fabric.has_many_paths())).then_some(port)
    }

    /// Returns the causes, of which the likeliest is first.
    fn candidates(&self) -> Vec<Suspect> {
        let fabric = self.fabric;
        let cards = |ports: &[PortId]| -> Vec<Suspect> {
            let card = |&port: &PortId| Suspect::Card(port, fabric.direction(port));
            ports.iter().map(card).collect()
        };
        let paths = vec![fabric.paths()];
        let has_working_peer = |port| {
            let mut troubles = fabric.at(port).take(COMPARED);
            fabric.by_port.len() > 2 && troubles.any(|it| fabric.peer_has_worked(port, it))
        };
        if self.has_rail {
            let rail = vec![Suspect::Rail(self.rail.to_vec())];
            if self.may_be_two_cards() {
                return [rail, paths, cards(&self.cards)].concat();
            }
            let mut missing = self.cards.clone();
            missing.retain(|it| fabric.cluster[*it].is_missing() && !self.common.contains(it));
            return [cards(&self.common), cards(&missing), rail, paths].concat();
        }
        match self.common[..] {
            [] => [paths, cards(&self.cards)].concat(),
            _ if self.partial_pairs != 0 => [paths, cards(&self.common)].concat(),
            [port] if has_working_peer(port) => [cards(&[port]), paths].concat(),
            // The cards that face a common end can all have failed.
            _ => [cards(&self.cards), paths].concat(),
        }
    }
}
