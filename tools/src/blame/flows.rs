// SPDX-License-Identifier: GPL-2.0

//! What each connection shows of the network: its packets were lost, or they arrived.

use foldhash::{HashMap, HashMapExt};

use super::{
    attempt::{quiet_from, Attempt},
    clocks::{Offset, NEVER},
    cluster::{time, Cluster, End, PortId},
    finding::Direction,
    progress::{has_posted, lead},
};
use crate::model::snapshot::{timer_ms, Qp, Stall, PSN_MASK};

/// A card's timer may run four times as long as its QP has asked.
pub const TIMER_SLACK: i64 = 4;
/// More troubles of one card would add nothing, and take much memory if every QP of a cluster has one.
const MOST_OF_A_CARD: usize = 64;
/// A request that has not arrived after this long is lost.
const LONGEST_FLIGHT_MS: i64 = 500;
/// A flow is lossy from this many gaps or timeouts on, if there is one in so many packets.
const LEAST_LOSSES: u64 = 2;
const PACKETS_FOR_A_LOSS: u64 = 10_000;

/// Which packets of a connection are affected, as the end that has noticed it sees them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Out,
    In,
    /// A request that has had no answer does not show which of the two was lost.
    Either,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Stopped,
    /// The connection has got over this many losses.
    Lossy(u16),
    Slow,
}

/// Packets of one connection have not got through, or not in time.
#[derive(Clone, Copy)]
pub struct Trouble<'a> {
    pub witness: &'a End,
    pub way: Way,
    pub kind: Kind,
}

impl Trouble<'_> {
    pub fn ports(&self) -> [PortId; 2] {
        [self.witness.port, self.witness.far_port]
    }

    /// Returns whether the connection has stopped, and not for one lost packet.
    pub fn is_lasting(&self) -> bool {
        let qp = &self.witness.qp;
        self.kind == Kind::Stopped && (!qp.cause.is_empty() || qp.timeouts.max(qp.new_timeouts) > 1)
    }

    /// Returns whether the witness's requests go on arriving, though their answers do not.
    pub fn do_requests_arrive(&self, far: &End) -> bool {
        let qp = &self.witness.qp;
        let have_all_arrived = qp.tx_packets == far.qp.rx_packets;
        self.kind == Kind::Stopped
            && self.way == Way::In
            && (far.qp.new_rx_packets != 0 || have_all_arrived)
    }

    pub fn losses(&self) -> u64 {
        match self.kind {
            Kind::Lossy(losses) => losses.into(),
            Kind::Stopped | Kind::Slow => 0,
        }
    }

    /// Returns among how many packets the connection has had its losses.
    pub fn packets(&self) -> u64 {
        let qp = &self.witness.qp;
        u64::from(qp.received) + u64::from(qp.sent) * u64::from(self.way == Way::Either)
    }

    /// Returns the card that faces `port`.
    pub fn peer_of(&self, port: PortId) -> PortId {
        let [near, far] = self.ports();
        if port == near {
            far
        } else {
            near
        }
    }

    /// Returns the direction in which `port` fails, if the trouble is its fault.
    pub fn direction_at(&self, port: PortId) -> Option<Direction> {
        match (self.way, port == self.witness.port) {
            (Way::Out, true) | (Way::In, false) => Some(Direction::Tx),
            (Way::In, true) | (Way::Out, false) => Some(Direction::Rx),
            (Way::Either, _) => None,
        }
    }
}

pub fn has_cause(qp: &Qp, causes: &[&str]) -> bool {
    !qp.cause.is_empty() && causes.contains(&qp.cause.as_str())
}

fn has_given_up(qp: &Qp) -> bool {
    has_cause(qp, &["retries_exceeded"])
}

impl<'a> Cluster<'a> {
    /// A long message can take retries and still get on.
    fn is_stalled(&self, end: &End, stall: Stall) -> bool {
        end.qp.stall == stall && self.far(end).is_none_or(|far| far.qp.received == 0)
    }

    /// Returns whether the QP's requests get no answer, or got none.
    pub fn is_unanswered(&self, end: &End) -> bool {
        has_given_up(&end.qp) || self.is_stalled(end, Stall::NoAnswer)
    }

    /// Returns whether the far end has no receive for the QP's requests, or had none.
    pub fn is_refused(&self, end: &End) -> bool {
        has_cause(&end.qp, &["rnr_retries_exceeded"]) || self.is_stalled(end, Stall::NoBuffer)
    }

    /// Returns whether a request had been sent when the snapshot began, and the far end's lacks it.
    pub fn is_under_way(&self, end: &End) -> bool {
        // Among millions of ends, each look at a far one misses the processor's cache.
        if end.qp.sent != 0 || !self[end.port].has_unreceived_packets {
            return false;
        }
        self.far(end).is_some_and(|far| {
            let unreceived = end.qp.sq_psn.wrapping_sub(far.qp.rq_psn) & PSN_MASK;
            (1..PSN_MASK / 2).contains(&unreceived)
                && (far.qp.received, end.qp.new_rx_rnr_naks) == (0, 0)
                && end.qp.state.as_str() == "RTS"
                && far.qp.is_running()
                && end.qp.tx_packets > far.qp.rx_packets
        })
    }

    /// Returns whether a request is lost, though its timer may not have run out yet.
    fn is_overdue(&self, end: &End) -> bool {
        let Some(far) = self.far(end).filter(|_| self.is_under_way(end)) else {
            return false;
        };
        let sent_by = quiet_from(end, time(self[end.rank].snapshot.host.start));
        let missed_at = time(self[far.rank].snapshot.host.end);
        missed_at - Offset::of_connection(self, end, far).most > sent_by + LONGEST_FLIGHT_MS
    }

    /// Returns whether the QP may be waiting for a lost packet, and not have shown that by its timer yet.
    pub fn may_wait_for_timer(&self, end: &End) -> bool {
        let Some(far) = self.far(end) else {
            return false;
        };
        let rank = &self[end.rank];
        let is_gone = end.qp.state.is_empty();
        let retry_cnt = i64::from(end.qp.retry_cnt);
        let retries = if is_gone {
            retry_cnt
        } else {
            retry_cnt.min(end.qp.timeouts.into())
        };
        let quiet_for = self.troubled_by(end) - quiet_from(end, time(rank.snapshot.host.start));
        let are_counts_lost = is_gone && has_posted(&end.qp) && end.qp.tx_packets == 0;
        let has_lost =
            far.qp.tx_packets > end.qp.rx_packets || end.qp.tx_packets > far.qp.rx_packets;
        quiet_for < (retries + 1) * TIMER_SLACK * timer_ms(end.qp.timeout)
            && (are_counts_lost
                || has_lost && end.qp.new_rx_packets == 0 && far.qp.new_rx_packets == 0)
    }

    /// Returns whether the far QP ran while this one waited. Otherwise no packet need have been lost.
    fn could_have_answered(&self, end: &End, far: &End) -> bool {
        // Of two ends that have given up on each other, the first had a peer that ran.
        if has_given_up(&far.qp) || far.qp.is_running() {
            return true;
        }
        if end.stopped_at() == NEVER || far.stopped_at() == NEVER {
            return false;
        }
        let retries = i64::from(end.qp.retry_cnt.saturating_sub(1));
        let timed_out_by = end.stopped_at() - retries * timer_ms(end.qp.timeout);
        far.stopped_at() - Offset::of_connection(self, end, far).most > timed_out_by
    }

    /// Returns the packets that the connection has lost for good, as this end shows it.
    ///
    /// A process can make up a failure of its own QP, or aim a QP at anything. So the far end must be
    /// there, and the cards' own counts must not contradict.
    fn drop_at(&self, end: &'a End) -> Option<Trouble<'a>> {
        let way = match self.far(end) {
            _ if end.port == end.far_port => None,
            Some(far) if self.is_unanswered(end) => {
                what_is_lost(&end.qp, &far.qp).filter(|_| self.could_have_answered(end, far))
            }
            Some(_) => self.is_overdue(end).then_some(Way::Out),
            None => {
                let is_unseen = || self[end.far_port].is_missing() || self.has_foreign_peer(end);
                (self.is_unanswered(end) && is_unseen()).then_some(Way::Either)
            }
        };
        way.map(|way| Trouble {
            witness: end,
            way,
            kind: Kind::Stopped,
        })
    }

    /// Returns the packets that a QP had lost when it was destroyed, before its retries had run out.
    ///
    /// Its timeouts may be old ones, so this counts only beside other evidence.
    fn unfinished_drop_at(&self, end: &'a End) -> Option<Trouble<'a>> {
        let qp = &end.qp;
        let is_cut_short = qp.timeouts != 0 && qp.state.is_empty() && qp.cause.is_empty();
        let far = self.far(end).filter(|_| is_cut_short)?;
        let sent_by = end.stopped_at() - i64::from(qp.timeouts) * timer_ms(qp.timeout);
        let could_answer = far.stopped_at() - Offset::of_connection(self, end, far).most > sent_by;
        let way =
            what_is_lost(qp, &far.qp).filter(|_| could_answer && far.stopped_at() != NEVER)?;
        Some(Trouble {
            witness: end,
            way: if way == Way::In { way } else { Way::Either },
            kind: Kind::Stopped,
        })
    }

    /// Returns the losses that this end has seen during the snapshot, and got over.
    fn losses_at(&self, end: &'a End) -> impl Iterator<Item = Trouble<'a>> {
        // The loss of a message's last packet, or of its answer, makes a timeout and no gap.
        let is_new = |far: &End| end.qp.sent != 0 && far.qp.new_tx_sequence_naks == 0;
        let has_timeouts = end.qp.new_timeouts != 0 && self.far(end).is_some_and(is_new);
        let timeouts = if has_timeouts { end.qp.new_timeouts } else { 0 };
        let seen = [
            (end.qp.new_tx_sequence_naks, Way::In),
            (timeouts, Way::Either),
        ];
        let seen = seen
            .into_iter()
            .filter(|it| it.0 != 0 && end.port != end.far_port);
        seen.map(|(losses, way)| Trouble {
            witness: end,
            way,
            kind: Kind::Lossy(losses),
        })
    }

    /// As [`Self::has_got_as_far`], but a QP that is gone must show that it was not about to fail too.
    pub fn is_spared(&self, other: &End, stuck: &Trouble<'a>) -> bool {
        let qp = &other.qp;
        let is_whole = |far: &End| {
            qp.tx_packets != 0
                && (qp.tx_packets, qp.rx_packets) == (far.qp.rx_packets, far.qp.tx_packets)
        };
        let tries = i64::from(qp.retry_cnt) + 1;
        let has_outlived =
            other.stopped_at() > stuck.witness.stopped_at() + tries * timer_ms(qp.timeout);
        self.has_got_as_far(other, stuck)
            && (!qp.state.is_empty() || has_outlived || self.far(other).is_some_and(is_whole))
    }

    /// Returns whether the requests of `other` have all been answered, up to the round of the job in
    /// which `stuck` broke. Both of its cards then worked in that round.
    pub fn has_got_as_far(&self, other: &End, stuck: &Trouble<'a>) -> bool {
        let (Some(far), Some(stuck_far)) = (self.far(other), self.far(stuck.witness)) else {
            return false;
        };
        let is_whole = |end: &End| end.qp.stall == Stall::None && end.qp.cause.is_empty();
        if !is_whole(other) || !is_whole(far) || self.is_under_way(other) {
            return false;
        }
        // The end that the lost packets were for has the count of the moment of the break.
        let starved = match stuck.way {
            Way::In => stuck.witness,
            Way::Out | Way::Either => stuck_far,
        };
        let arrived = match stuck.way {
            Way::In => other.qp.rx_packets,
            Way::Out | Way::Either => far.qp.rx_packets,
        };
        // A connection with the same part is a message further, which can be most of a young one's.
        let has_same_part = (starved.qp.rx_packets / 2
            ..=starved.qp.rx_packets.saturating_mul(2).saturating_add(8))
            .contains(&arrived);
        has_same_part
            && match lead(&other.qp, &stuck.witness.qp) {
                Some(lead) => lead >= 0,
                None => other.qp.posted_modulus == 0 && arrived > starved.qp.rx_packets,
            }
    }
}

/// Returns whether a QP has had as many timeouts as it would if its last request had had no answer.
fn timeouts_fill_silence(end: &End) -> bool {
    let timeouts = i64::from(end.qp.timeouts);
    let timer = timer_ms(end.qp.timeout);
    let quiet_for = end.stopped_at() - quiet_from(end, end.stopped_at());
    timeouts > 1
        && ((timeouts - 1) * timer..=(timeouts + 1) * TIMER_SLACK * timer).contains(&quiet_for)
}

/// Returns `None` if the counts show that nothing is lost.
fn what_is_lost(qp: &Qp, far: &Qp) -> Option<Way> {
    let are_requests_lost = qp.tx_packets > far.rx_packets;
    let are_answers_lost = far.tx_packets > qp.rx_packets;
    if far.new_rx_packets != 0 && qp.new_rx_packets == 0 && are_answers_lost {
        return Some(Way::In);
    }
    if qp.tx_packets == 0 || (far.tx_packets, far.rx_packets) == (0, 0) {
        return Some(Way::Either);
    }
    let have_all_arrived = !qp.state.is_empty() && !far.state.is_empty() && qp.sq_psn == far.rq_psn;
    match (are_requests_lost, are_answers_lost) {
        (false, false) => None,
        (true, false) => Some(Way::Out),
        (true, true) if !have_all_arrived => Some(Way::Either),
        (_, true) => Some(Way::In),
    }
}

/// Returns what `find` gives for the attempt's ends, up to a bound for each card.
pub fn some_of_each_card<'a, T>(
    attempt: &Attempt<'a>,
    find: impl Fn(&'a End) -> Option<T>,
) -> Vec<T> {
    let mut counts: HashMap<PortId, usize> = HashMap::new();
    let mut found = Vec::new();
    for end in attempt.ends() {
        let count = counts.entry(end.port).or_default();
        if *count < MOST_OF_A_CARD {
            let one = find(end);
            *count += usize::from(one.is_some());
            found.extend(one);
        }
    }
    found
}

/// Returns the connections that have stopped, and those that lose more than a stray packet.
pub fn troubles<'a>(attempt: &Attempt<'a>) -> Vec<Trouble<'a>> {
    let cluster = attempt.cluster;
    let mut found: Vec<Trouble<'a>> = attempt
        .ends()
        .flat_map(|it| cluster.losses_at(it))
        .collect();
    let losses: u64 = found.iter().map(|it| it.losses()).sum();
    let packets: u64 = found.iter().map(|it| it.packets()).sum();
    let has_gaps = found.iter().any(|it| it.way == Way::In);
    if !has_gaps || losses < LEAST_LOSSES || losses * PACKETS_FOR_A_LOSS < packets {
        found.clear();
    }
    found.extend(some_of_each_card(attempt, |end| cluster.drop_at(end)));
    let unfinished = some_of_each_card(attempt, |end| cluster.unfinished_drop_at(end));
    let recent = unfinished
        .iter()
        .filter(|it| timeouts_fill_silence(it.witness));
    if !found.is_empty() || recent.count() > 1 {
        found.extend(unfinished);
    }
    found
}
