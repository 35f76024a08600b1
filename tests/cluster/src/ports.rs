// SPDX-License-Identifier: GPL-2.0

//! How long messages cross the network. They are too many packets to be played one by one.
//!
//! A message needs its sender's port, its receiver's, and perhaps a slow path. Each of them serves
//! its QPs in equal shares, and the message has crossed when the last has served it.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use crate::cluster::{Cluster, Event, Time};

/// The share of packets that a switch marks while they queue.
const MARKED: f64 = 0.05;
/// A receiver answers a QP's marks no more often than this.
const CNP_INTERVAL: Duration = Duration::from_micros(50);
/// A pause frame stops a link for at most the time of so many bits.
const PAUSE_BITS: f64 = 65_535.0 * 512.0;
/// How long a card is assumed to take from a NAK until it sends the lost packet again.
const RECOVERY: Duration = Duration::from_micros(300);

/// One direction of a link, or a path through the fabric.
#[derive(Default)]
pub struct Port {
    pub mbps: u64,
    /// The bits that a QP would have been served if it had always been here.
    served: u64,
    served_at: Time,
    /// Each QP, with the value of `served` at which its message is through.
    qps: BinaryHeap<Reverse<(u64, usize)>>,
    /// Counts the changes, each of which outdates the port's event.
    version: u32,
}

/// A long message on its way.
#[derive(Clone, Copy)]
pub struct Transfer {
    started_at: Time,
    /// When the sender's port had served it. From then on it was held up by the network.
    sent_at: Time,
    ports_left: usize,
    packets: u64,
    lost: u64,
    repeated: u64,
}

impl Port {
    pub fn new(mbps: u64) -> Self {
        Self {
            mbps,
            ..Self::default()
        }
    }

    pub fn slow_to(&mut self, share: f64) {
        self.mbps = (self.mbps as f64 * share) as u64;
    }
}

impl Cluster<'_> {
    pub fn start_transfer(&mut self, id: usize, packets: u64) {
        let qp = &self.qps[id];
        let (from, to) = (&self.cards[qp.card], &self.cards[self.qps[qp.far].card]);
        let slow_path = self.slow_path.as_ref().filter(|it| self.takes(id, &it.0));
        let path_port = slow_path.map(|it| it.1);
        let ports = [Some(from.tx_port), Some(to.rx_port), path_port];

        // After a loss, the QP repeats what it has sent until it has acted on the NAK.
        let (mtu, until_repeat) = (qp.mtu, 2 * self.scenario.latency + RECOVERY);
        let in_flight = until_repeat.as_micros() as u64 * from.speed_mbps / (8 * mtu);
        let lost = (packets as f64 * self.loss(id) + self.rng.f64()) as u64;
        let repeated = lost * in_flight.min(packets / 2);

        self.qps[id].transfer = Some(Transfer {
            started_at: self.now,
            sent_at: self.now,
            ports_left: ports.iter().flatten().count(),
            packets,
            lost,
            repeated,
        });
        for port in ports.into_iter().flatten() {
            self.join(port, id, 8 * mtu * (packets + repeated));
        }
    }

    fn join(&mut self, id: usize, qp: usize, bits: u64) {
        let port = &mut self.ports[id];
        let all_served = (self.now - port.served_at).as_nanos() as u64 * port.mbps / 1000;
        port.served += all_served.checked_div(port.qps.len() as u64).unwrap_or(0);
        port.qps.push(Reverse((port.served + bits, qp)));
        self.schedule_port(id);
    }

    fn schedule_port(&mut self, id: usize) {
        let port = &mut self.ports[id];
        port.served_at = self.now;
        port.version += 1;
        if let Some(&Reverse((through, _))) = port.qps.peek() {
            let bits = through.saturating_sub(port.served) * port.qps.len() as u64;
            let delay = Duration::from_nanos(bits * 1000 / port.mbps);
            let event = Event::Served(id, port.version);
            self.schedule(delay, event);
        }
    }

    pub fn on_served(&mut self, id: usize, version: u32) {
        let port = &mut self.ports[id];
        if port.version != version {
            return;
        }
        let Reverse((through, qp_id)) = port.qps.pop().expect("an empty port has no event");
        port.served = port.served.max(through);
        self.schedule_port(id);

        let qp = &mut self.qps[qp_id];
        let transfer = qp.transfer.as_mut().expect("it has joined the port");
        if id == self.cards[qp.card].tx_port {
            transfer.sent_at = self.now;
        }
        transfer.ports_left -= 1;
        if let Some(transfer) = qp.transfer.take_if(|it| it.ports_left == 0) {
            self.count_losses(qp_id, transfer);
            self.count_congestion(qp_id, transfer);
            self.on_transferred(qp_id);
        }
    }

    /// Each lost packet has brought a NAK.
    fn count_losses(&mut self, id: usize, Transfer { lost, repeated, .. }: Transfer) {
        let far = self.qps[id].far;
        let sender = &mut self.qps[id].counts;
        sender.tx_packets += repeated;
        sender.rx_packets += lost;
        let receiver = &mut self.qps[far].counts;
        receiver.rx_packets += repeated - lost;
        receiver.tx_packets += lost;
        receiver.tx_sequence_naks += lost;
    }

    /// A switch whose queue fills marks packets. Without ECN it pauses the sender.
    fn count_congestion(&mut self, id: usize, transfer: Transfer) {
        let far = self.qps[id].far;
        let lasted = self.now - transfer.started_at;
        let queued = (self.now - transfer.sent_at).div_duration_f64(lasted);
        let bits = (8 * self.qps[id].mtu * transfer.packets) as f64;
        if self.scenario.has_ecn {
            let marks = (transfer.packets as f64 * queued * MARKED) as u64;
            let most_cnps = lasted.div_duration_f64(CNP_INTERVAL) as u64;
            self.qps[far].counts.ecn_marks += marks;
            self.qps[id].counts.cnps += marks.min(most_cnps);
        } else {
            self.cards[self.qps[id].card].mac.rx_pauses += bits * queued / PAUSE_BITS;
        }
        let receiver = &mut self.cards[self.qps[far].card];
        let paused = receiver.link.paused;
        receiver.mac.tx_pauses += bits * paused / (1.0 - paused) / PAUSE_BITS;
        receiver.mac.rx_bytes += bits / 8.0;
    }
}
