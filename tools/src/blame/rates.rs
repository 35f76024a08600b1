// SPDX-License-Identifier: GPL-2.0

//! How fast each connection of a moving job carries its data, against the job's others.

use foldhash::{HashMap, HashMapExt};

use super::{
    attempt::Attempt,
    cluster::{Cluster, End, PortId},
    flows::{Kind, Trouble, Way},
};

/// A flow is slow if the usual one is this many times as fast.
pub const SLOWER: f64 = 1.6;
/// A rate is known once a flow has been busy for this long, which is ten samples.
const LEAST_BUSY_MS: u32 = 50;
/// A flow that is busy for less of the time than this holds no job up.
const LEAST_BUSY_SHARE: f64 = 0.05;
const BYTES_IN_A_MS_FOR_MBPS: f64 = 125.0;
/// A flow meets congestion if one in so many of its packets is marked.
const PACKETS_FOR_A_MARK: u32 = 100;

impl<'a> Cluster<'a> {
    /// Returns the bytes that a QP sends in a millisecond while it has any to send.
    pub fn rate(&self, end: &End) -> Option<f64> {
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

/// Returns the flows that are much slower than the job's others, and not for sharing a link.
pub fn slow_flows<'a>(attempt: &Attempt<'a>) -> Vec<Trouble<'a>> {
    let cluster = attempt.cluster;
    let joined = attempt
        .ends()
        .filter(|it| it.port != it.far_port && cluster.far(it).is_some());
    let flows: Vec<(&End, f64)> = joined
        .filter_map(|end| Some((end, cluster.rate(end)?)))
        .collect();
    let mut counts: HashMap<PortId, [u32; 2]> = HashMap::new();
    for (end, _) in &flows {
        counts.entry(end.port).or_default()[0] += 1;
        counts.entry(end.far_port).or_default()[1] += 1;
    }
    // A flow shares each of its two links with up to this many, itself included.
    let sharing = |end: &End| {
        let [at_sender, at_receiver] =
            [counts[&end.port][0], counts[&end.far_port][1]].map(f64::from);
        (at_sender.min(at_receiver), at_sender.max(at_receiver))
    };
    let usual = quantile(flows.iter().map(|it| it.1).collect(), 0.5);
    let of_link = quantile(
        flows
            .iter()
            .map(|&(end, rate)| rate * sharing(end).0)
            .collect(),
        0.5,
    );
    let is_slow = |&&(end, rate): &&(&End, f64)| {
        let speed_mbps = cluster[end.port].seen.map_or(0, |it| it.1.speed_mbps);
        let of_link = if speed_mbps == 0 {
            of_link
        } else {
            of_link.min(speed_mbps as f64 * BYTES_IN_A_MS_FOR_MBPS)
        };
        rate * SLOWER < usual
            && rate * sharing(end).1 * SLOWER < of_link
            && cluster.busy_share(end) >= Some(LEAST_BUSY_SHARE)
    };
    let trouble = |&(witness, _): &(&'a End, f64)| Trouble {
        witness,
        way: Way::Out,
        kind: Kind::Slow,
    };
    flows.iter().filter(is_slow).map(trouble).collect()
}
