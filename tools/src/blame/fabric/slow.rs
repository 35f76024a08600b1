// SPDX-License-Identifier: GPL-2.0

//! The evidence for and against a card among slow flows: their rates, and their marks of congestion.

use super::Fabric;
use crate::blame::{
    cluster::{End, PortId},
    finding::Direction,
    flows::Kind,
    rates::SLOWER,
};

/// This many slow flows of a card are taken to run at the same time.
const SHARING: usize = 4;

impl Fabric<'_, '_> {
    pub(super) fn is_faster(&self, sender: &End, slow: &End) -> bool {
        let rates = self.cluster.rate(sender).zip(self.cluster.rate(slow));
        rates.is_some_and(|(rate, slow)| rate > SLOWER * slow)
    }

    /// Returns whether a flow through `port` is much faster than its slow ones in that direction.
    pub(super) fn has_fast_flow(&self, port: PortId) -> bool {
        // The acknowledgements for a congested card wait in its queue too, and slow some of what it sends.
        let directions: &[Direction] = match self.has_marks_from_several(port) {
            true => &[Direction::Rx],
            false => &[Direction::Tx, Direction::Rx],
        };
        directions.iter().any(|&direction| {
            let slow = self
                .at(port)
                .filter(|it| it.direction_at(port) == Some(direction));
            let mut rates: Vec<f64> = slow
                .filter_map(|it| self.cluster.rate(it.witness))
                .collect();
            rates.sort_by(|a, b| b.total_cmp(a));
            // Flows that run at once share the link, and one that runs alone has all of it.
            let of_link: f64 = rates.iter().take(SHARING).sum();
            let is_fast =
                |[sender, _]: [&End; 2]| self.cluster.rate(sender) > Some(SLOWER * of_link);
            !rates.is_empty() && self.flows(port, direction).any(is_fast)
        })
    }

    /// Returns whether a slow flow from `port` is marked or paused. That happens in a queue of the
    /// fabric, which a slow sender does not fill, unless others send to the same card.
    pub(super) fn is_held_up_later(&self, port: PortId) -> bool {
        let is_paused = self.cluster[port]
            .seen
            .is_some_and(|it| it.1.new_rx_pauses != 0);
        let mut slow = self
            .at(port)
            .filter(|it| it.kind == Kind::Slow && it.witness.port == port)
            .peekable();
        slow.peek().is_some() && slow.all(|it| is_paused || self.cluster.is_marked(it.witness))
    }

    /// Returns the card that all slow flows lead to, if its link is full. A slow path or a slow sender
    /// would leave room on that link.
    pub(super) fn full_receiver(&self) -> Option<PortId> {
        let port = self.troubles.first()?.witness.far_port;
        let is_target = self.troubles.iter().all(|it| it.witness.far_port == port);
        let is_full = self.are_all(Kind::Slow) && self.cluster.is_full(port);
        (is_target && is_full && !self.has_fast_flow(port)).then_some(port)
    }

    /// Returns whether packets of several cards arrive at `port` with marks of congestion.
    pub(super) fn has_marks_from_several(&self, port: PortId) -> bool {
        let marked = self
            .flows(port, Direction::Rx)
            .filter(|it| self.cluster.is_marked(it[0]));
        let mut senders = marked.map(|it| it[0].port);
        senders
            .next()
            .is_some_and(|first| senders.any(|it| it != first))
    }
}
