// SPDX-License-Identifier: GPL-2.0

//! How fast each connection of a moving job carries its data, against the job's others.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashMapExt};

use super::{
    attempt::{Attempt, State},
    cluster::{time, Cluster, End, PortId, RankId},
    flows::{Kind, Trouble, Way},
};
use crate::model::snapshot::{runs_of, timer_ms};

/// A shorter snapshot shows too few rounds of most jobs to tell what is slow.
pub const LEAST_WATCH_MS: u64 = 2500;
/// A flow is slow if the usual one is this many times as fast.
pub const SLOWER: f64 = 1.6;
/// In a small job, most flows can pass the one slow card. So the usual rate is this quantile.
const USUAL: f64 = 0.75;
/// A rate is known once a flow has been busy for this long, which is twenty samples.
const LEAST_BUSY_MS: u32 = 100;
/// A flow that is busy for less of the time than this holds no job up.
const LEAST_BUSY_SHARE: f64 = 0.1;
const BYTES_IN_A_MS_FOR_MBPS: f64 = 125.0;
/// A longer timer may run through a whole snapshot, and not be seen to run out.
const LONG_TIMER_MS: i64 = 1000;
/// A flow meets congestion if one in so many of its packets is marked.
const PACKETS_FOR_A_MARK: u32 = 100;
/// A link is full if it carries this share of its speed.
const FULL_SHARE: f64 = 0.5;
/// Firmware may refresh a port's counts only this often, so their rise can be that of a longer time.
const PORT_LAG_MS: i64 = 5000;

impl<'a> Cluster<'a> {
    /// Returns whether a card has received so much, from anyone, that little room is left on its link.
    pub fn is_full(&self, port: PortId) -> bool {
        let Some((snapshot, card)) = self[port].seen else {
            return false;
        };
        let watched_ms = (time(snapshot.host.end) - time(snapshot.host.start)).max(0);
        let rate = card.new_rx_bytes as f64 / (watched_ms + PORT_LAG_MS) as f64;
        let speed = card.speed_mbps as f64 * BYTES_IN_A_MS_FOR_MBPS;
        speed != 0.0 && rate >= FULL_SHARE * speed
    }

    /// Returns the bytes that a QP sends in a millisecond while it has any to send. One that waits for a
    /// receive or for its timer has no rate.
    pub fn rate(&self, end: &End) -> Option<f64> {
        let qp = &end.qp;
        let has_long_timeouts = qp.timeouts != 0 && timer_ms(qp.timeout) > LONG_TIMER_MS;
        if qp.new_rx_rnr_naks != 0 || qp.new_timeouts != 0 || has_long_timeouts {
            return None;
        }
        let progress = self
            .progress(end)
            .filter(|it| it.busy_ms >= LEAST_BUSY_MS)?;
        Some(progress.bytes as f64 / f64::from(progress.busy_ms))
    }

    /// Returns for which share of its snapshot's time a QP has had data under way.
    pub fn busy_share(&self, end: &End) -> Option<f64> {
        let sampled_ms = self[end.rank].snapshot.host.sampled_ms.max(1);
        Some((f64::from(self.progress(end)?.busy_ms) / sampled_ms as f64).min(1.0))
    }

    /// Returns whether a QP's packets arrive with marks of congestion.
    pub fn is_marked(&self, sender: &End) -> bool {
        self.far(sender).is_some_and(|receiver| {
            let marks = self.progress(receiver).map_or(0, |it| it.ecn_marks);
            marks > receiver.qp.new_rx_packets / PACKETS_FOR_A_MARK
        })
    }

    pub fn rate_text(&self, end: &End) -> String {
        let mbps = self.rate(end).unwrap_or(0.0) / BYTES_IN_A_MS_FOR_MBPS;
        let marks = if self.is_marked(end) {
            ", with marks of congestion"
        } else {
            ""
        };
        format!(
            "{}: {mbps:.0} Mb/s while it sends{marks}",
            self.route_text(end)
        )
    }
}

/// Returns the value that `share` of the values lie below, or 0 if there is none.
pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    if values.is_empty() {
        return 0.0;
    }
    let place = (values.len() as f64 * share) as usize;
    *values.select_nth_unstable_by(place, f64::total_cmp).1
}

/// The flows of an attempt that have a rate.
struct Flows<'a> {
    all: Vec<(&'a End, f64)>,
    links: HashMap<PortId, Link>,
    usual_rate: f64,
}

#[derive(Default)]
struct Link {
    /// How many flows lead to it.
    senders: f64,
    /// The sum of the times for which its own flows were busy.
    busy_ms: f64,
    /// For how long at least some of them was.
    sent_ms: f64,
}

impl Link {
    /// Returns how many of its own flows run at once, at most.
    fn flows_out(&self) -> f64 {
        self.busy_ms / self.sent_ms.max(1.0)
    }

    /// Nothing shows how many flows arrive at once. A node of a tree has two for each that it sends.
    fn flows_in(&self) -> f64 {
        match self.flows_out() {
            0.0 => self.senders,
            out => self.senders.min(2.0 * out),
        }
    }
}

impl<'a> Flows<'a> {
    fn new(attempt: &Attempt<'a>) -> Self {
        let cluster = attempt.cluster;
        let mut all = Vec::new();
        let mut links: HashMap<PortId, Link> = HashMap::new();
        for rank in attempt.ranks.iter().map(|&it| &cluster[it]) {
            let ends = || rank.ends.iter().map(|&it| &cluster[it]);
            let has_one_card = ends().all(|it| it.port == rank.port);
            let runs = runs_of(&rank.process.timeline).filter(|it| it.0 == 's' && has_one_card);
            let sent_ms: u64 = runs.map(|it| it.1).sum();
            for end in ends().filter(|it| it.port != it.far_port && cluster.far(it).is_some()) {
                let (Some(rate), Some(progress)) = (cluster.rate(end), cluster.progress(end))
                else {
                    continue;
                };
                all.push((end, rate));
                links.entry(end.far_port).or_default().senders += 1.0;
                let link = links.entry(end.port).or_default();
                link.busy_ms += f64::from(progress.busy_ms);
                link.sent_ms = link
                    .sent_ms
                    .max(sent_ms.max(progress.busy_ms.into()) as f64);
            }
        }
        let usual_rate = quantile(all.iter().map(|it| it.1).collect(), USUAL);
        Self {
            all,
            links,
            usual_rate,
        }
    }

    /// Returns with how many at most a flow shares its two links, itself included.
    fn sharing(&self, end: &End) -> [f64; 2] {
        [
            self.links[&end.port].flows_out(),
            self.links[&end.far_port].flows_in(),
        ]
        .map(|it| it.max(1.0))
    }
}

/// Returns whether flows are so slow, and busy for such a `share` of the time, that they may be what
/// the job waits for. A rank looks idle while it waits for the last part of a message.
pub fn has_slow_flow(attempt: &Attempt<'_>, idle_ranks: &[RankId], share: f64) -> bool {
    let cluster = attempt.cluster;
    let flows = Flows::new(attempt);
    let mut busy_by_card: HashMap<PortId, f64> = HashMap::new();
    for &(end, rate) in &flows.all {
        let far = cluster.far(end);
        let is_to_idle = far.is_some_and(|it| idle_ranks.contains(&it.rank));
        let busy = cluster.busy_share(end).unwrap_or(0.0);
        let factor = if is_to_idle { SLOWER } else { SLOWER * SLOWER };
        if rate * factor < flows.usual_rate && busy >= share {
            return true;
        }
        // A rank can wait for one peer after another, so the slowest flows to its card add up.
        if is_to_idle && rate * SLOWER * SLOWER < flows.usual_rate {
            *busy_by_card.entry(end.far_port).or_default() += busy;
        }
    }
    busy_by_card.values().any(|&busy| busy >= share)
}

/// Returns those of `ports` that are not seen to receive at the job's usual rate.
pub fn slow_receivers(attempt: &Attempt<'_>, mut ports: BTreeSet<PortId>) -> BTreeSet<PortId> {
    if ports.is_empty() {
        return ports;
    }
    let flows = Flows::new(attempt);
    let mut rates: HashMap<PortId, Vec<f64>> = HashMap::new();
    for &(end, rate) in flows.all.iter().filter(|it| ports.contains(&it.0.far_port)) {
        rates.entry(end.far_port).or_default().push(rate);
    }
    let is_slow = |rates: Vec<f64>| quantile(rates, 0.5) * SLOWER < flows.usual_rate;
    ports.retain(|port| rates.remove(port).is_none_or(is_slow));
    ports
}

/// Returns the flows that are much slower than the job's others, and not for sharing a link.
pub fn slow_flows<'a>(attempt: &Attempt<'a>) -> Vec<Trouble<'a>> {
    let cluster = attempt.cluster;
    let flows = Flows::new(attempt);
    let at_least =
        |&(end, rate): &(&End, f64)| rate * flows.sharing(end).into_iter().fold(f64::MAX, f64::min);
    let usual_of_link = quantile(flows.all.iter().map(at_least).collect(), USUAL);
    let is_slow = |&&(end, rate): &&(&End, f64)| {
        let speed = cluster[end.port].seen.map_or(0, |it| it.1.speed_mbps) as f64;
        let most = if speed == 0.0 {
            f64::MAX
        } else {
            speed * BYTES_IN_A_MS_FOR_MBPS
        };
        let of_link = rate * flows.sharing(end).into_iter().fold(1.0, f64::max);
        rate * SLOWER < flows.usual_rate
            && of_link * SLOWER < usual_of_link.min(most)
            && cluster.busy_share(end) >= Some(LEAST_BUSY_SHARE)
            && cluster[end.rank].snapshot.host.sampled_ms >= LEAST_WATCH_MS
    };
    let trouble = |&(witness, _): &(&'a End, f64)| Trouble {
        witness,
        way: Way::Out,
        kind: Kind::Slow,
    };
    flows.all.iter().filter(is_slow).map(trouble).collect()
}

/// Says where marks of congestion arrive most, for a job that they are not seen to slow.
pub fn marks_remark(attempt: &Attempt<'_>) -> Option<String> {
    let cluster = attempt.cluster;
    let moving = attempt.ends().filter(|_| attempt.state == State::Moves);
    let marks = moving.filter_map(|end| Some((cluster.progress(end)?.ecn_marks, end)));
    let (marks, end) = marks.max_by_key(|it| it.0)?;
    let packets = end.qp.new_rx_packets;
    (marks > packets / PACKETS_FOR_A_MARK).then(|| {
        let card = cluster.card_text(end.port);
        format!(
            "{card} got marks of congestion on {marks} of {packets} packets of QP {}.",
            end.qp.qpn
        )
    })
}
