// SPDX-License-Identifier: GPL-2.0

//! Finds the rank that the others of a moving job wait for, round after round.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::{
    attempt::Attempt,
    cluster::{time, HostId, Rank, RankId},
    finding::{Fault, Finding, Suspect},
    rates::{has_very_slow_flow, quantile, LEAST_WATCH_MS},
};
use crate::model::snapshot::runs_of;

/// Ranks of a healthy job wait for each other too. This share of the time is more than jitter.
const LEAST_COST: f64 = 0.08;
const ENOUGH_ROUNDS: f64 = 5.0;
/// Only a part of the wait for a straggler need be that of its own peers.
const AWAITED_FACTOR: f64 = 2.0;
/// With more hosts than this holding the others up, the job's work is uneven.
const MOST_HOSTS: usize = 3;

/// How a rank has spent its snapshot's time, in shares of it.
#[derive(Default)]
struct Shares {
    /// It neither sent nor showed a wait, as while it computes.
    idle: f64,
    waits: f64,
    /// The most that one peer has waited for it.
    awaited: f64,
    /// How many of its idle times are at least half as long as the longest.
    rounds: usize,
}

impl Shares {
    /// The rank's longest run is left out, since one checkpoint makes that.
    fn of(rank: &Rank<'_>) -> Option<Self> {
        let runs = || runs_of(&rank.process.timeline);
        let (letter, longest_ms) = runs().max_by_key(|it| it.1)?;
        let all_ms: u64 = runs().map(|it| it.1).sum();
        let idle = || runs().filter(|it| it.0 == 'i').map(|it| it.1);
        let longest_idle_ms = idle().max()?;
        let share = |of: char, ms: u64| {
            let rest_ms = if letter == of {
                ms.saturating_sub(longest_ms)
            } else {
                ms
            };
            (rest_ms as f64 / (all_ms - longest_ms).max(1) as f64).min(1.0)
        };
        Some(Self {
            idle: share('i', idle().sum()),
            waits: share('w', rank.process.waited_ms),
            awaited: 0.0,
            rounds: idle().filter(|&ms| 2 * ms >= longest_idle_ms).count(),
        })
    }
}

fn shares_of(attempt: &Attempt<'_>) -> BTreeMap<RankId, Shares> {
    let cluster = attempt.cluster;
    let ranks = attempt.ranks.iter();
    let mut all: BTreeMap<RankId, Shares> = ranks
        .filter_map(|&it| Some((it, Shares::of(&cluster[it])?)))
        .collect();
    for end in attempt.ends() {
        let (Some(far), Some(progress), Some(own)) =
            (cluster.far(end), cluster.progress(end), all.get(&end.rank))
        else {
            continue;
        };
        let waited_ms = cluster[end.rank].process.waited_ms.max(1);
        let waits = own.waits * (f64::from(progress.waited_ms) / waited_ms as f64).min(1.0);
        if let Some(shares) = all.get_mut(&far.rank) {
            shares.awaited = shares.awaited.max(waits);
        }
    }
    all
}

/// A straggler is idle for longer than the others. So is a sender that waits for an announcement, but
/// nobody waits for that one longer than it waits itself.
pub fn straggler(attempt: &Attempt<'_>) -> Option<Finding> {
    let cluster = attempt.cluster;
    let shares = shares_of(attempt);
    let usual = quantile(shares.values().map(|it| it.idle).collect(), 0.25);
    let cost = |(&rank, it): (&RankId, &Shares)| {
        (
            rank,
            (it.idle - usual).min(AWAITED_FACTOR * (it.awaited - it.waits)),
        )
    };
    let mut costs: Vec<(RankId, f64)> = shares.iter().map(cost).collect();
    costs.sort_by(|a, b| b.1.total_cmp(&a.1));
    let &(worst, cost) = costs.first()?;
    // Jitter evens out only over many rounds.
    let rounds = shares[&worst].rounds;
    let least_cost = LEAST_COST * (ENOUGH_ROUNDS / rounds as f64).sqrt().max(1.0);
    if rounds < 2 || cost < least_cost || cluster[worst].snapshot.host.sampled_ms < LEAST_WATCH_MS {
        return None;
    }

    let mut by_host: IndexMap<HostId, Vec<RankId>> = IndexMap::new();
    for &(rank, _) in costs.iter().take_while(|it| it.1 > cost / 2.0) {
        // A rank that itself waits much longer than the worst is not the slowest.
        if shares[&rank].waits > 3.0 * shares[&worst].waits + LEAST_COST / 4.0 {
            continue;
        }
        by_host.entry(cluster[rank].host).or_default().push(rank);
    }
    let by_host: Vec<Vec<RankId>> = by_host.into_values().collect();
    if by_host.len() > MOST_HOSTS {
        return None;
    }
    let suspect = |ranks: &Vec<RankId>| match ranks[..] {
        [rank] => Suspect::Process(rank),
        _ => Suspect::host_of(ranks.iter().map(|&it| cluster[it].port)),
    };
    let seen_at = time(cluster[worst].snapshot.host.end);
    let percent = 100.0 * cost;
    let mut finding = match &by_host[..] {
        [ranks] => Finding::new(
            Fault::SlowRank,
            format!("the others wait for it for {percent:.0}% of each step"),
            suspect(ranks),
            seen_at,
        ),
        _ => Finding::undecided(
            Fault::SlowRank,
            "the others wait for a few ranks",
            by_host.iter().map(suspect),
            "They may only have more work. A run with the ranks on other hosts would decide.",
            seen_at,
        ),
    };
    // Among few hosts there are too few flows to show that one is slow.
    if attempt.hosts.len() <= MOST_HOSTS || has_very_slow_flow(attempt, cost / 2.0) {
        finding.doubt = Some("It may be waiting for a slow connection itself. A test of its host's links would decide.");
    }
    let line = |rank: &RankId| {
        let [own, awaited] = [shares[rank].waits, shares[rank].awaited].map(|it| 100.0 * it);
        format!(
            "{} waits for {own:.0}% of the time, and is waited for for {awaited:.0}%.",
            cluster.rank_text(*rank)
        )
    };
    Some(
        Finding {
            cost: Some(cost),
            ..finding
        }
        .because(by_host.iter().flatten().map(line)),
    )
}
