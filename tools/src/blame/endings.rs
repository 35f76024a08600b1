// SPDX-License-Identifier: GPL-2.0

//! How the ranks of an attempt have ended, and which of them can have been the first.

use nix::sys::signal::Signal;

use super::{
    attempt::Attempt,
    clocks::{Clocks, NEVER},
    cluster::{time, Cluster, Rank, RankId},
};

/// A shell, and many a handler, exits with this plus the number of the signal that has ended it.
const SIGNAL_EXIT: u64 = 128;

/// A process that destroys its QPs on its way out ends within this time.
const LONGEST_EXIT_MS: i64 = 5000;

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// The process exited with 0, or has destroyed its QPs and lives.
    Left,
    /// A launcher or a user has asked the process to end.
    Asked,
    /// The process aborted or exited with an error. A rank that has waited too long does so too.
    GaveUp,
    /// SIGKILL comes from the kernel or a user, and from a launcher whose request was not heeded.
    Killed,
    Crashed,
}

fn signal_of(rank: &Rank<'_>) -> Option<Signal> {
    let process = rank.process;
    let number = process
        .signal
        .max(process.exit_code.saturating_sub(SIGNAL_EXIT));
    Signal::try_from(i32::try_from(number).ok()?).ok()
}

/// Returns whether a rank destroyed its QPs long before it ended.
fn has_lived_on(rank: &Rank<'_>) -> bool {
    time(rank.process.ended_at) > rank.left_at + LONGEST_EXIT_MS
}

/// Returns `None` for a rank that lives.
pub fn ending_of(rank: &Rank<'_>) -> Option<Ending> {
    use Signal::*;
    if rank.is_live() {
        return None;
    }
    Some(match signal_of(rank) {
        _ if has_lived_on(rank) => Ending::Left,
        Some(SIGHUP | SIGINT | SIGPIPE | SIGTERM) => Ending::Asked,
        Some(SIGBUS | SIGFPE | SIGILL | SIGSEGV) => Ending::Crashed,
        Some(SIGABRT) => Ending::GaveUp,
        _ if rank.process.signal != 0 => Ending::Killed,
        _ if rank.process.exit_code != 0 => Ending::GaveUp,
        _ => Ending::Left,
    })
}

pub fn ending_text(rank: &Rank<'_>) -> String {
    let process = rank.process;
    match (process.signal, signal_of(rank)) {
        _ if has_lived_on(rank)
            || (process.ended_at, process.signal, process.exit_code) == (0, 0, 0) =>
        {
            "has destroyed its QPs".to_owned()
        }
        (0, _) => format!("exited with {}", process.exit_code),
        (_, Some(signal)) => format!("was killed by {signal}"),
        (number, None) => format!("was killed by signal {number}"),
    }
}

/// Returns for how long at least a rank had posted nothing when it ended, if its rings show that.
pub fn quiet_for(cluster: &Cluster<'_>, rank: &Rank<'_>) -> Option<i64> {
    let times = rank.ends.iter().map(|&it| time(cluster[it].qp.quiet_since));
    let is_known = times.clone().all(|it| it != 0);
    Some(rank.left_at - times.max().filter(|_| is_known)?)
}

/// The ranks that can have ended first.
#[derive(Default)]
pub struct First {
    pub ranks: Vec<RankId>,
    /// For how long some rank of another host is sure to have gone on after them, in milliseconds.
    pub outlived_by: i64,
    /// For how long most ranks of other hosts have gone on. A stuck rank outlives any request to end.
    pub mostly_outlived_by: i64,
    /// How much later the first rank was asked to end, by the best guess at the clocks.
    pub asked_after: i64,
    /// How far apart all others have ended, if there are enough to tell and all were asked to.
    pub asked_within: Option<i64>,
}

impl First {
    pub fn new(attempt: &Attempt<'_>) -> Self {
        let cluster = attempt.cluster;
        let ranks = || attempt.ranks.iter().map(|&id| (id, &cluster[id]));
        let ended = || ranks().filter(|it| !it.1.is_live());
        let Some((_, any)) = ended().next() else {
            return Self::default();
        };
        // Offsets are best known near their origin, so that is the host which seems to have been first.
        let clocks = Clocks::new(attempt);
        let rough = clocks.from(any.host);
        let estimate = |rank: &Rank<'_>| rank.left_at - clocks.likeliest(rough(rank.host));
        let unasked = ended().filter(|it| ending_of(it.1) != Some(Ending::Asked));
        let earliest = unasked.min_by_key(|it| estimate(it.1));
        let earliest = earliest.or(ended().min_by_key(|it| estimate(it.1)));
        let origin = earliest.map_or(any, |it| it.1);
        let offset = clocks.from(origin.host);

        let at_the_latest = |rank: &Rank<'_>| rank.left_at - offset(rank.host).least;
        let at_the_earliest = |rank: &Rank<'_>| rank.last_seen_at() - offset(rank.host).most;
        let first_end = ended().map(|it| at_the_latest(it.1)).min().unwrap_or(0);
        // On one host the order is known.
        let first_of_host = |host| {
            ended()
                .filter(|it| it.1.host == host)
                .map(|it| it.1.left_at)
                .min()
        };
        let is_first = |rank: &Rank<'_>| {
            at_the_earliest(rank) <= first_end && first_of_host(rank.host) == Some(rank.left_at)
        };
        let first: Vec<RankId> = ended().filter(|it| is_first(it.1)).map(|it| it.0).collect();
        let asked = ended().filter(|it| ending_of(it.1) == Some(Ending::Asked));
        let mut asked_at: Vec<i64> = asked
            .map(|(_, it)| it.left_at - clocks.likeliest(offset(it.host)))
            .collect();
        asked_at.sort_unstable();
        let asked_within = match asked_at[..] {
            [first, _, .., last] if asked_at.len() + 1 == attempt.ranks.len() => Some(last - first),
            _ => None,
        };
        let others = ranks().filter(|it| it.1.host != origin.host);
        let mut outlived: Vec<i64> = others.map(|it| at_the_earliest(it.1) - first_end).collect();
        outlived.sort_unstable();
        Self {
            ranks: first,
            asked_after: asked_at.first().unwrap_or(&NEVER) - origin.left_at,
            asked_within,
            outlived_by: outlived.last().copied().unwrap_or(0),
            mostly_outlived_by: outlived
                .get(outlived.len().saturating_sub(1) / 2)
                .copied()
                .unwrap_or(0),
        }
    }
}
