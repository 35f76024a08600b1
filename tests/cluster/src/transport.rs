// SPDX-License-Identifier: GPL-2.0

//! Reliable connections, which go back to the first unacknowledged packet as those of the model do.

use std::{collections::VecDeque, net::Ipv4Addr, time::Duration};

use fastrand::Rng;

use crate::{
    cluster::{Cluster, Event, Path, Time},
    ports::Transfer,
    records::Record,
    rings::{Change, Rings},
};

pub const RETRIES: u64 = 7;
/// A message of up to this size is played packet by packet. A longer one goes through `ports`.
pub const BURST_BYTES: u64 = 128 * 1024;
/// What a `min_rnr_timer` of 24 stands for.
const RNR_WAIT: Duration = Duration::from_micros(40_960);

pub struct Qp {
    pub card: usize,
    pub rank: usize,
    pub qpn: u64,
    pub address: Ipv4Addr,
    /// The QP at the other end.
    pub far: usize,
    /// Whether ARP gave it another card than that of `far`.
    pub is_misdirected: bool,
    pub udp_sport: u64,
    pub mtu: u64,
    pub first_psn: u64,
    /// Whether the job's rounds use it, so that it counts those that are skipped.
    pub is_in_rounds: bool,
    pub created_at: Time,
    pub connected_at: Option<Time>,
    pub failure: Option<Failure>,
    pub ended_at: Option<Time>,
    /// The times of its last packet and its last timeout.
    pub heard_at: Option<Time>,
    /// When its owner last posted a request, or else connected it.
    pub posted_at: Time,
    pub timed_out_at: Option<Time>,
    pub counts: Counts,
    pub rings: Rings,
    /// What the samples of its host's watch have seen.
    pub changes: Vec<Change>,
    pub requester: Requester,
    pub transfer: Option<Transfer>,
    /// Whether a NAK has asked for the expected packet, so that later ones go unanswered.
    pub has_asked: bool,
}

/// The PSNs here count from 0.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub posted: u64,
    pub posted_bytes: u64,
    pub sq_psn: u64,
    pub rq_psn: u64,
    pub tx_packets: u64,
    pub rx_packets: u64,
    pub timeouts: u64,
    pub rx_rnr_naks: u64,
    pub tx_sequence_naks: u64,
    pub ecn_marks: u64,
    pub cnps: u64,
}

#[derive(Default)]
pub struct Requester {
    outstanding: VecDeque<Message>,
    /// The message of the QP's transfer, and those that wait for it.
    unsent: VecDeque<Message>,
    sent_until: Time,
    /// The first packet that is not acknowledged.
    unacknowledged: u64,
    retries: u64,
    deadline: Option<Time>,
    /// One event serves a timer however often it is restarted.
    has_timer_event: bool,
}

#[derive(Clone, Copy)]
pub struct Failure {
    pub cause: Cause,
    pub at: Time,
    pub had_link: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    RetriesExceeded,
    RemoteInvalidRequest,
    InvalidRequestByPeer,
    LocalAccessError,
    DeviceStopped,
    FirmwareRestarted,
}

#[derive(Clone, Copy)]
pub enum Payload {
    Notice { channel: usize },
    Data { channel: usize, lane: usize },
}

#[derive(Clone, Copy)]
pub struct Message {
    payload: Payload,
    first: u64,
    end: u64,
}

/// Each comes with the PSN that the responder expects next.
#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    Ack,
    OutOfSequence,
    NotReady,
    InvalidRequest,
}

impl Qp {
    pub fn is_running(&self) -> bool {
        self.connected_at.is_some() && self.failure.is_none() && self.ended_at.is_none()
    }

    fn is_long(&self, packets: u64) -> bool {
        packets * self.mtu > BURST_BYTES
    }

    /// Counts as if the one round that it has had were so many.
    pub fn repeat_round(&mut self, rounds: u64) {
        self.counts.posted *= rounds;
        self.counts.sq_psn *= rounds;
        self.counts.rq_psn *= rounds;
        self.counts.tx_packets *= rounds;
        self.counts.rx_packets *= rounds;
        self.requester.unacknowledged *= rounds;
    }
}

impl Cluster<'_> {
    /// Returns the path that a switch's hash of the addresses and the port gives a QP's packets.
    pub fn path_of(&self, qp: usize, paths: u64) -> u64 {
        let qp = &self.qps[qp];
        let addresses = [qp.address, self.qps[qp.far].address].map(|it| u64::from(it.to_bits()));
        let flow = (addresses[0] << 32 | addresses[1]).wrapping_mul(qp.udp_sport | 1 << 20);
        Rng::with_seed(flow).u64(..paths)
    }

    pub fn takes(&self, qp: usize, path: &Path) -> bool {
        let is_on_rail = self.cards[self.qps[qp].card].rail == path.rail;
        is_on_rail && self.path_of(qp, path.paths) == path.number
    }

    /// Returns the share of a QP's packets that the far QP does not take in.
    pub fn loss(&self, qp: usize) -> f64 {
        let (near, far) = (&self.qps[qp], &self.qps[self.qps[qp].far]);
        let (from, to) = (&self.cards[near.card], &self.cards[far.card]);
        let is_cut = from.link.is_down
            || to.link.is_down
            || near.is_misdirected
            || !far.is_running()
            || self.bad_paths.iter().any(|it| self.takes(qp, it));
        if is_cut {
            return 1.0;
        }
        1.0 - (1.0 - from.link.tx_loss) * (1.0 - to.link.rx_loss)
    }

    /// Counts a packet for the QP, unless it is lost.
    fn hears(&mut self, qp: usize, loss: f64) -> bool {
        if loss > 0.0 && self.rng.f64() < loss {
            return false;
        }
        self.qps[qp].counts.rx_packets += 1;
        self.qps[qp].heard_at = Some(self.now);
        true
    }

    pub fn post(&mut self, id: usize, payload: Payload, bytes: u64) {
        let qp = &mut self.qps[id];
        if !qp.is_running() {
            return;
        }
        let first = qp.counts.sq_psn;
        let message = Message {
            payload,
            first,
            end: first + bytes.div_ceil(qp.mtu),
        };
        qp.counts.posted += 1;
        qp.counts.posted_bytes += bytes;
        qp.posted_at = self.now;
        qp.counts.sq_psn = message.end;
        qp.requester.outstanding.push_back(message);
        qp.requester.unsent.push_back(message);
        match payload {
            Payload::Notice { .. } => qp.rings.unanswered += 1,
            Payload::Data { .. } => qp.rings.incomplete += 1,
        }
        self.sample_rings(id);
        self.posted += 1;
        self.transmit(id);
    }

    /// Sends a QP's unsent messages, up to the first long one.
    fn transmit(&mut self, id: usize) {
        while self.qps[id].transfer.is_none() {
            let qp = &self.qps[id];
            let Some(message) = qp.requester.unsent.front() else {
                return;
            };
            let first = message.first.max(qp.requester.unacknowledged);
            let packets = message.end.saturating_sub(first);
            if qp.is_long(packets) {
                return self.start_transfer(id, packets);
            }
            let card = &mut self.cards[qp.card];
            let on_wire = Duration::from_nanos(packets * qp.mtu * 8000 / card.speed_mbps);
            card.busy_until = card.busy_until.max(self.now) + on_wire;
            let delay = card.busy_until - self.now;
            self.deliver_next(id, delay);
        }
    }

    pub fn on_transferred(&mut self, id: usize) {
        self.deliver_next(id, Duration::ZERO);
        self.transmit(id);
    }

    /// The first unsent message has left after the delay.
    fn deliver_next(&mut self, id: usize, delay: Duration) {
        let qp = &mut self.qps[id];
        let message = qp.requester.unsent.pop_front().expect("one is being sent");
        let first = message.first.max(qp.requester.unacknowledged);
        qp.counts.tx_packets += message.end.saturating_sub(first);
        // Short messages wait for the card, and the long one behind them must not pass them.
        qp.requester.sent_until = qp.requester.sent_until.max(self.now + delay);
        let delay = qp.requester.sent_until - self.now + self.scenario.latency;
        if qp.requester.deadline.is_none() {
            self.restart_timer(id);
        }
        self.schedule(delay, Event::Request(id, message, first));
    }

    pub fn on_request(&mut self, sender: usize, message: Message, first: u64) {
        let id = self.qps[sender].far;
        let is_data = matches!(message.payload, Payload::Data { .. });
        // A port drops the frames that exceed its MTU.
        if is_data && self.qps[sender].mtu > self.qps[id].mtu {
            return;
        }
        let has_short_packets = is_data && self.qps[sender].mtu < self.qps[id].mtu;
        let loss = self.loss(sender);
        // Of a long message, only the first packet and the last are played.
        let packets = message.end.saturating_sub(first);
        let skipped = match self.qps[sender].is_long(packets) {
            true => packets - 2,
            false => 0,
        };
        self.qps[id].counts.rx_packets += skipped;
        for psn in (first..message.end).step_by(1 + skipped as usize) {
            if !self.hears(id, loss) {
                continue;
            }
            let is_last = psn + 1 == message.end;
            let expected = self.qps[id].counts.rq_psn;
            if psn < expected {
                if is_last {
                    self.answer(id, Answer::Ack);
                }
            } else if psn > expected {
                if !self.qps[id].has_asked {
                    self.qps[id].counts.tx_sequence_naks += 1;
                    self.answer(id, Answer::OutOfSequence);
                }
            } else if has_short_packets {
                self.qps[id].counts.rx_packets += message.end - psn - 1;
                self.answer(id, Answer::InvalidRequest);
                return self.fail(id, Cause::InvalidRequestByPeer);
            } else if psn == message.first && !self.has_receive(message.payload) {
                self.answer(id, Answer::NotReady);
            } else {
                self.qps[id].counts.rq_psn += 1;
                self.qps[id].has_asked = false;
                if is_last {
                    self.answer(id, Answer::Ack);
                    if is_data {
                        self.qps[id].rings.unanswered -= 1;
                        self.sample_rings(id);
                    }
                    self.on_arrival(message.payload);
                } else if skipped > 0 {
                    self.qps[id].counts.rq_psn += skipped;
                    self.answer(id, Answer::Ack);
                }
            }
        }
    }

    fn answer(&mut self, id: usize, answer: Answer) {
        let qp = &mut self.qps[id];
        qp.counts.tx_packets += 1;
        qp.has_asked |= answer != Answer::Ack;
        let event = Event::Answer(id, answer, qp.counts.rq_psn);
        self.schedule(self.scenario.latency, event);
    }

    pub fn on_answer(&mut self, responder: usize, answer: Answer, psn: u64) {
        let id = self.qps[responder].far;
        if !self.hears(id, self.loss(responder)) {
            return;
        }
        self.acknowledge_before(id, psn);
        let qp = &mut self.qps[id];
        match answer {
            Answer::Ack => {}
            Answer::OutOfSequence => self.retry(id),
            Answer::InvalidRequest => self.fail(id, Cause::RemoteInvalidRequest),
            Answer::NotReady => {
                qp.counts.rx_rnr_naks += 1;
                qp.requester.retries = 0;
                qp.requester.deadline = None;
                self.schedule(RNR_WAIT, Event::RnrTimer(id));
            }
        }
    }

    fn acknowledge_before(&mut self, id: usize, psn: u64) {
        let requester = &mut self.qps[id].requester;
        if psn <= requester.unacknowledged {
            return;
        }
        requester.unacknowledged = psn;
        requester.retries = 0;
        let is_done = |message: &mut Message| message.end <= psn;
        while let Some(message) = self.qps[id].requester.outstanding.pop_front_if(is_done) {
            if let Payload::Data { .. } = message.payload {
                let rings = &mut self.qps[id].rings;
                rings.incomplete = rings.incomplete.saturating_sub(1);
                self.sample_rings(id);
            }
            self.on_completion(message.payload);
        }
        self.restart_timer(id);
    }

    fn restart_timer(&mut self, id: usize) {
        let timer = self.ranks[self.qps[id].rank].timer;
        let requester = &mut self.qps[id].requester;
        if requester.outstanding.is_empty() {
            requester.deadline = None;
            return;
        }
        requester.deadline = Some(self.now + timer);
        if !requester.has_timer_event {
            requester.has_timer_event = true;
            self.schedule(timer, Event::Timer(id));
        }
    }

    pub fn on_timer(&mut self, id: usize) {
        let qp = &mut self.qps[id];
        qp.requester.has_timer_event = false;
        let Some(deadline) = qp.requester.deadline.filter(|_| qp.is_running()) else {
            return;
        };
        if deadline > self.now {
            qp.requester.has_timer_event = true;
            return self.schedule(deadline - self.now, Event::Timer(id));
        }
        // The packets of a long message are acknowledged as they go.
        if qp.transfer.is_some() {
            return self.restart_timer(id);
        }
        qp.counts.timeouts += 1;
        qp.timed_out_at = Some(self.now);
        self.retry(id);
    }

    fn retry(&mut self, id: usize) {
        let requester = &mut self.qps[id].requester;
        if requester.retries == RETRIES {
            return self.fail(id, Cause::RetriesExceeded);
        }
        requester.retries += 1;
        self.send_again(id);
    }

    pub fn send_again(&mut self, id: usize) {
        if !self.qps[id].is_running() {
            return;
        }
        let Qp {
            requester,
            transfer,
            ..
        } = &mut self.qps[id];
        requester.deadline = None;
        requester.unsent.truncate(usize::from(transfer.is_some()));
        requester.unsent.extend(&requester.outstanding);
        self.transmit(id);
    }

    pub fn fail(&mut self, id: usize, cause: Cause) {
        let qp = &mut self.qps[id];
        if !qp.is_running() {
            return;
        }
        let (card, rank) = (qp.card, qp.rank);
        qp.failure = Some(Failure {
            cause,
            at: self.now,
            had_link: !self.cards[card].link.is_down,
        });
        // The card flushes its requests.
        qp.rings.incomplete = 0;
        self.sample_rings(id);
        self.ranks[rank].has_failure = true;
        let record = self.record(id);
        self.cards[card].failures.add_failure(record);
        self.on_error(rank);
    }

    pub fn destroy(&mut self, id: usize) {
        let qp = &mut self.qps[id];
        if qp.ended_at.is_some() {
            return;
        }
        qp.ended_at = Some(self.now);
        if qp.connected_at.is_some() {
            let card = qp.card;
            let record = self.record(id);
            let is_in_trouble = |it: &Record| self.ranks[it.rank].is_in_trouble();
            self.cards[card].ends.add_end(record, is_in_trouble);
        }
    }

    fn record(&self, qp: usize) -> Record {
        let rank = self.qps[qp].rank;
        Record {
            time: self.now,
            job: self.ranks[rank].job.id,
            rank,
            qp,
        }
    }
}
