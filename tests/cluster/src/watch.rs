// SPDX-License-Identifier: GPL-2.0

//! Watches each host for as long as `ionic-rdma-jobs snapshot` would, while the jobs go on.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    time::Duration,
};

use crate::{
    cluster::{Cluster, MacCounts, Time},
    rank::Rank,
    scenario::Activity,
    snapshot,
    transport::Counts,
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const RNR_WATCH: Duration = Duration::from_secs(2);
const LOSS_WATCH: Duration = Duration::from_secs(4);
const LONGEST_WATCH: Duration = Duration::from_secs(10);
const NO_ANSWER: &str = "no_answer";
const SCRAPE_SECONDS: u64 = 60;

pub struct Sample {
    pub time: Time,
    /// The QPs that exist and were connected.
    pub qps: BTreeMap<usize, Reading>,
    /// In the order of the host's ranks.
    pub activities: Vec<Option<Activity>>,
    /// In the order of the host's cards.
    pub macs: Vec<MacCounts>,
}

/// What a listing shows of a QP.
#[derive(Clone, Copy)]
pub struct Reading {
    pub counts: Counts,
    quiet_since: Time,
    /// Whether a later read than that of `quiet_since` has shown a new timeout.
    has_timed_out: bool,
}

/// Returns the snapshots of all hosts that live, in the order in which they were finished.
pub fn all_hosts(cluster: &mut Cluster) -> String {
    let mut due = BinaryHeap::new();
    let mut samples: Vec<Vec<Sample>> = Vec::new();
    for host in 0..cluster.hosts.len() {
        samples.push(Vec::new());
        if !cluster.hosts[host].is_dead {
            let delay = cluster.scenario.spread.mul_f64(cluster.rng.f64());
            due.push(Reverse((cluster.now + delay, host)));
        }
    }
    let mut text = String::new();
    while let Some(Reverse((time, host))) = due.pop() {
        cluster.run_for(time - cluster.now);
        let samples = &mut samples[host];
        samples.push(take_sample(cluster, host, samples));
        if let [first] = &samples[..] {
            cluster.hosts[host].watched_since = Some(time);
            first.qps.keys().for_each(|&qp| cluster.sample_rings(qp));
        }
        match pause_after(cluster, samples) {
            Some(pause) => due.push(Reverse((time + pause + cluster.some_ms(1, 40), host))),
            None => {
                cluster.hosts[host].watched_since = None;
                snapshot::write(cluster, host, samples, &mut text);
            }
        }
    }
    text
}

fn take_sample(cluster: &Cluster, host: usize, earlier: &[Sample]) -> Sample {
    // The driver dates a count by the first read that gave it.
    let first_read_after = |time: Time| {
        let sample = earlier.iter().map(|it| it.time).find(|&it| it >= time);
        let sample = sample.unwrap_or(cluster.now);
        match cluster.scenario.is_scraped {
            true => sample.min(next_scrape(host, time)),
            false => sample,
        }
    };
    let ranks = cluster.hosts[host].ranks.iter();
    let ranks = ranks.map(|&it| &cluster.ranks[it]);
    let mut qps = BTreeMap::new();
    for &id in ranks.clone().flat_map(|rank| &rank.qps) {
        let qp = &cluster.qps[id];
        let (Some(connected_at), None) = (qp.connected_at, qp.ended_at) else {
            continue;
        };
        let quiet_since = qp.heard_at.map_or(connected_at, first_read_after);
        let reading = Reading {
            counts: qp.counts,
            quiet_since,
            has_timed_out: qp.timed_out_at.map(first_read_after) > Some(quiet_since),
        };
        qps.insert(id, reading);
    }
    let cards = (0..cluster.scenario.cards).map(|rail| cluster.card_of(host, rail));
    Sample {
        macs: cards.map(|it| cluster.cards[it].mac).collect(),
        time: cluster.now,
        qps,
        activities: ranks.map(Rank::activity).collect(),
    }
}

/// Prometheus spreads its targets over its interval.
fn next_scrape(host: usize, after: Time) -> Time {
    let phase = 37 * host as u64 % SCRAPE_SECONDS;
    Time::from_secs((after.as_secs() + 1 + phase).next_multiple_of(SCRAPE_SECONDS) - phase)
}

/// The tool takes two samples, and more while a QP that has had trouble cannot be judged.
fn pause_after(cluster: &Cluster, samples: &[Sample]) -> Option<Duration> {
    let [first, .., last] = samples else {
        return Some(cluster.scenario.interval);
    };
    let mut needed = Duration::ZERO;
    for (&id, Reading { counts, .. }) in &last.qps {
        let qp = &cluster.qps[id];
        if !qp.is_running() {
            continue;
        }
        if counts.timeouts > 0 && stall_of(samples, id) != Some(NO_ANSWER) {
            let has_moved = counts.sq_psn != first.qps[&id].counts.sq_psn;
            let longest = if has_moved { LOSS_WATCH } else { LONGEST_WATCH };
            needed = needed.max(cluster.ranks[qp.rank].job.timer(4.5).min(longest));
        }
        if counts.tx_sequence_naks > 0 {
            needed = needed.max(LOSS_WATCH);
        }
        if counts.rx_rnr_naks > 0 {
            needed = needed.max(RNR_WATCH);
        }
    }
    let watched = last.time - first.time;
    (needed > watched).then(|| (needed - watched).min(watched).max(SHORTEST_PAUSE))
}

/// Returns the `stall` of a QP that runs, by two samples or more.
pub fn stall_of(samples: &[Sample], id: usize) -> Option<&'static str> {
    let places = [0, samples.len() - 2, samples.len() - 1];
    let [first, previous, last] = places.map(|it| samples[it].qps[&id]);
    if previous.has_timed_out && last.quiet_since == previous.quiet_since {
        return Some(NO_ANSWER);
    }
    let [first, previous, last] = [first, previous, last].map(|it| it.counts);
    if last.sq_psn != first.sq_psn {
        return None;
    }
    if last.rx_rnr_naks > previous.rx_rnr_naks {
        return Some("no_buffer");
    }
    let has_heard = last.rx_packets > first.rx_packets;
    (last.timeouts - first.timeouts > u64::from(has_heard)).then_some(NO_ANSWER)
}
