// SPDX-License-Identifier: GPL-2.0

//! Finds the rank that the others of a moving job wait for, round after round.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;

use super::{
    attempt::Attempt,
    cluster::{time, HostId, Rank, RankId},
    finding::{Fault, Finding, Suspect},
    rates::{has_slow_flow, quantile, LEAST_WATCH_MS},
};
use crate::model::snapshot::{runs_of, TICK_MS};

/// Ranks of a healthy job wait for each other too. This share of the time is more than jitter.
const LEAST_COST: f64 = 0.08;
/// A wait that began before the snapshot, or ends after it, looks idle. That adds up to half a round.
const ROUNDS_UNSEEN: f64 = 0.5;
/// Chance does not put a rank this many standard deviations above the others.
const DEVIATIONS: f64 = 5.0;
/// A rank is only a candidate unless its cost is this many times the least that is noticed.
const SURE_MARGIN: f64 = 1.5;
/// A job has paused, as for a checkpoint, if this share of its time has not repeated.
const PAUSE_SHARE: f64 = 0.05;
/// With more hosts than this holding the others up, the job's work is uneven.
const MOST_HOSTS: usize = 3;
/// A rank that waits for another of its host is idle too, but its own work is not in that time.
const NEARLY_AS_LONG: f64 = 0.93;

/// How a rank has spent its snapshot's time, in shares of it.
struct Shares {
    /// The time in which the rank neither sent nor showed a wait, as while it computes.
    idle: f64,
    /// The idle time, without the spells that have not repeated.
    often_idle: f64,
    /// The time of any kind that has not repeated.
    paused: f64,
    waits: f64,
    /// The most that one peer has waited for the rank.
    awaited: f64,
    /// For how long it was idle without a break, three times at least.
    step_ms: u64,
    /// How often it was idle for at least half as long.
    rounds: usize,
    /// By how much `idle` may vary, as those times do.
    jitter: f64,
    /// Whether its timeline has each tick, so that the lengths of its runs are true.
    is_exact: bool,
}

/// Returns the length that three of `runs` have at least, and by how much the longer ones exceed it.
fn repeated(mut runs: Vec<u64>) -> (u64, u64) {
    runs.sort_unstable_by(|a, b| b.cmp(a));
    let length = runs.get(2).copied().unwrap_or(0);
    (length, runs.iter().take(2).map(|it| it - length).sum())
}

impl Shares {
    fn of(rank: &Rank<'_>) -> Option<Self> {
        let runs = || runs_of(&rank.process.timeline);
        let idle = || runs().filter(|it| it.0 == 'i').map(|it| it.1);
        let all_ms = runs().map(|it| it.1).reduce(|a, b| a + b)?;
        let share = |ms: u64| (ms as f64 / all_ms.max(1) as f64).min(1.0);
        let (step_ms, once_idle_ms) = repeated(idle().collect());
        let (_, paused_ms) = repeated(runs().map(|it| it.1).collect());
        let steps: Vec<f64> = idle()
            .filter(|&ms| 2 * ms >= step_ms)
            .map(|it| it.min(step_ms) as f64)
            .collect();
        let mean = steps.iter().sum::<f64>() / steps.len().max(1) as f64;
        let squares: f64 = steps.iter().map(|it| (it - mean).powi(2)).sum();
        Some(Self {
            idle: share(idle().sum()),
            often_idle: share(idle().sum::<u64>() - once_idle_ms),
            paused: share(paused_ms),
            waits: share(rank.process.waited_ms),
            awaited: 0.0,
            step_ms,
            rounds: steps.len(),
            jitter: share(squares.sqrt() as u64),
            is_exact: runs().filter(|it| it.1 / TICK_MS % 2 == 1).count() > 1,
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

/// Returns the least cost that stands out from the job's jitter, and from the ends of the snapshot.
fn least_cost(shares: &BTreeMap<RankId, Shares>) -> f64 {
    let median = |figure: fn(&Shares) -> f64| quantile(shares.values().map(figure).collect(), 0.5);
    let rounds = median(|it| it.rounds as f64).max(1.0);
    let by_chance = DEVIATIONS * median(|it| it.jitter);
    by_chance.max(LEAST_COST + ROUNDS_UNSEEN / rounds)
}

/// Returns the ranks that can be holding the others up, and the share of the time that this costs.
fn slowest(attempt: &Attempt<'_>, shares: &BTreeMap<RankId, Shares>) -> Option<(Vec<RankId>, f64)> {
    let all = |figure: fn(&Shares) -> f64| shares.values().map(figure).collect::<Vec<f64>>();
    let usual = quantile(all(|it| it.often_idle), 0.25);
    let cost = all(|it| it.often_idle).into_iter().reduce(f64::max)? - usual;
    let has_paused = quantile(all(|it| it.paused), 0.5) > PAUSE_SHARE;
    if cost < least_cost(shares) || has_paused {
        return None;
    }

    let mut ranks: Vec<RankId> = shares.keys().copied().collect();
    ranks.retain(|it| shares[it].idle - usual > cost / 2.0);
    let is_one_host = |ranks: &[RankId]| {
        let hosts: BTreeSet<HostId> = ranks.iter().map(|&it| attempt.cluster[it].host).collect();
        hosts.len() == 1
    };
    if !is_one_host(&ranks) {
        // A sender that waits for an announcement is idle too, but it also waits in the open.
        let holds_up = |rank: &RankId| shares[rank].awaited - shares[rank].waits;
        let most = ranks
            .iter()
            .map(holds_up)
            .reduce(f64::max)
            .filter(|&it| it > cost / 4.0)?;
        ranks.retain(|it| holds_up(it) > most - cost / 2.0);
        let least = ranks.iter().map(|it| shares[it].waits).reduce(f64::min)?;
        ranks.retain(|it| shares[it].waits <= 3.0 * least + LEAST_COST / 4.0);
    }
    ranks.retain(|it| shares[it].awaited > cost / 2.0);
    if is_one_host(&ranks) && ranks.iter().all(|it| shares[it].is_exact) {
        let longest = ranks.iter().map(|it| shares[it].step_ms).max()?;
        ranks.retain(|it| shares[it].step_ms as f64 > NEARLY_AS_LONG * longest as f64);
    }
    let most_idle = all(|it| it.idle).into_iter().reduce(f64::max)?;
    let has_most_idle = ranks
        .iter()
        .any(|it| shares[it].idle > most_idle - cost / 4.0);
    has_most_idle.then_some((ranks, cost))
}

/// A straggler is idle for longer than the others, and they wait for it.
pub fn straggler(attempt: &Attempt<'_>) -> Option<Finding> {
    let cluster = attempt.cluster;
    let shares = shares_of(attempt);
    let (ranks, cost) = slowest(attempt, &shares)?;
    let watch = &cluster[*ranks.first()?].snapshot.host;
    let mut by_host: IndexMap<HostId, Vec<RankId>> = IndexMap::new();
    for rank in ranks {
        by_host.entry(cluster[rank].host).or_default().push(rank);
    }
    let by_host: Vec<Vec<RankId>> = by_host.into_values().collect();
    if by_host.len() > MOST_HOSTS || watch.sampled_ms < LEAST_WATCH_MS {
        return None;
    }
    let suspect = |ranks: &Vec<RankId>| match ranks[..] {
        [rank] => Suspect::Process(rank),
        _ => Suspect::host_of(ranks.iter().map(|&it| cluster[it].port)),
    };
    let seen_at = time(watch.end);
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
    if cost < SURE_MARGIN * least_cost(&shares) {
        finding.doubt =
            Some("The job's steps vary nearly as much. Further snapshots would decide.");
    }
    // Among few hosts there are too few flows to show that one is slow.
    if attempt.hosts.len() <= MOST_HOSTS || has_slow_flow(attempt, &by_host.concat(), cost / 2.0) {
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
