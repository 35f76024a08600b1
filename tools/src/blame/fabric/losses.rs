// SPDX-License-Identifier: GPL-2.0

//! The evidence for and against a card that loses some of its packets.

use super::Fabric;
use crate::{
    blame::{
        cluster::{End, PortId},
        finding::Direction,
    },
    model::snapshot::Stall,
};

/// A card is out if its losses are this unlikely to have spared its other connections: 1 in 1,000.
const UNLIKELY: f64 = 7.0;

impl Fabric<'_, '_> {
    /// Returns how many packets of a flow have arrived, if it has lost none. Gaps are seen by the
    /// receiver, so its count is the one that goes with them.
    pub(super) fn whole_packets(&self, [sender, receiver]: [&End; 2]) -> f64 {
        let has_losses = receiver.qp.new_tx_sequence_naks != 0
            || sender.qp.new_timeouts != 0
            || self.cluster.is_under_way(sender);
        if has_losses {
            0.0
        } else {
            receiver.qp.received.into()
        }
    }

    /// A card loses packets of all its connections alike. This weighs that against a fault of just those
    /// that have had losses.
    pub(super) fn spares_too_much(&self, port: PortId) -> bool {
        let whole = |direction| {
            self.flows(port, direction)
                .map(|it| self.whole_packets(it))
                .sum::<f64>()
        };
        let whole = match self.direction(port) {
            Some(direction) => whole(direction),
            None => whole(Direction::Tx).min(whole(Direction::Rx)),
        };
        let lossy = self.at(port).filter(|it| it.losses() != 0);
        let flows = lossy.clone().count() as f64;
        // One loss can make several gaps, so each counts half.
        let losses: f64 = lossy.clone().map(|it| it.losses() as f64 / 2.0).sum();
        let of_lossy: f64 = lossy.map(|it| it.packets() as f64).sum();
        (losses - flows) * (whole / of_lossy.max(1.0)).ln_1p() - flows > UNLIKELY
    }

    /// Returns whether some connection of `port` has lost packets and got over that. A card that
    /// loses a few can stall one QP and spare the next.
    pub(super) fn has_got_over_losses(&self, port: PortId) -> bool {
        self.flows(port, Direction::Both).any(|[sender, receiver]| {
            let runs = |end: &End| end.qp.is_running() && end.qp.stall == Stall::None;
            runs(sender)
                && runs(receiver)
                && !self.cluster.is_under_way(sender)
                && sender.qp.tx_packets > receiver.qp.rx_packets
        })
    }
}
