// SPDX-License-Identifier: GPL-2.0

//! Finds the rank that the others of a moving job wait for, round after round.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::{
    attempt::Attempt,
    cluster::{time, HostId, Rank, RankId},
    finding::{Fault, Finding, Suspect},
    rates::median,
};
use crate::model::snapshot::runs_of;

/// Ranks of a healthy job wait for each other too. This share of the time is more than jitter.
const LEAST_COST: f64 = 0.06;
/// With more hosts than this holding the others up, the job's work is uneven.
const MOST_HOSTS: usize = 3;

/// Returns a wait of `rank` as a share of its snapshot's time. Its longest wait is left out, since one
/// checkpoint makes that.
fn share(rank: &Rank<'_>, waited_ms: u64) -> f64 {
    let waits = runs_of(&rank.process.timeline).filter(|it| it.0 == 'w');
    let longest_ms = waits.map(|it| it.1).max().unwrap_or(0);
    let rest_ms = rank
        .snapshot
        .host
        .sampled_ms
        .saturating_sub(longest_ms)
        .max(1);
    (waited_ms.saturating_sub(longest_ms) as f64 / rest_ms as f64).min(1.0)
}

/// A straggler waits less than the others do, and less than its peers wait for it.
pub fn straggler(attempt: &Attempt<'_>) -> Option<Finding> {
    let cluster = attempt.cluster;
    let mut own = BTreeMap::new();
    let mut awaited: BTreeMap<RankId, f64> = BTreeMap::new();
    for &id in &attempt.ranks {
        let rank = &cluster[id];
        own.insert(id, share(rank, rank.process.waited_ms));
        let mut longest: BTreeMap<RankId, u32> = BTreeMap::new();
        for end in rank.ends.iter().map(|&it| &cluster[it]) {
            if let (Some(far), Some(progress)) = (cluster.far(end), cluster.progress(end)) {
                let waited_ms = longest.entry(far.rank).or_default();
                *waited_ms = progress.waited_ms.max(*waited_ms);
            }
        }
        let whole = own[&id] / rank.process.waited_ms.max(1) as f64;
        for (far, waited_ms) in longest {
            let most = awaited.entry(far).or_default();
            *most = most.max(whole * f64::from(waited_ms));
        }
    }
    let usual = median(own.values().copied().collect());
    let cost = |(&rank, &awaited): (&RankId, &f64)| {
        (rank, (awaited - own[&rank]).min(2.0 * (usual - own[&rank])))
    };
    let mut costs: Vec<(RankId, f64)> = awaited.iter().map(cost).collect();
    costs.sort_by(|a, b| b.1.total_cmp(&a.1));
    let &(worst, cost) = costs.first().filter(|it| it.1 >= LEAST_COST)?;

    let mut by_host: IndexMap<HostId, Vec<RankId>> = IndexMap::new();
    for &(rank, _) in costs.iter().take_while(|it| it.1 > cost / 2.0) {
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
    let finding = match &by_host[..] {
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
    let line = |rank: &RankId| {
        let [own, awaited] = [&own, &awaited].map(|it| 100.0 * it[rank]);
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
