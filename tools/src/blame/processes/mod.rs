// SPDX-License-Identifier: GPL-2.0

//! Finds the process that holds an attempt up, or has brought it down.

mod words;

use self::words::{MAY_BE_DISK, PART_ENDED};
use super::{
    attempt::{Attempt, State},
    cluster::{time, RankId},
    endings::{ending_of, quiet_for, Ending, First},
    finding::{Fault, Finding, Suspect, MOST_EXAMPLES},
    waits::{Awaited, Waits},
};
use crate::model::snapshot::ProcessState;

/// After this long without one of their number, the other ranks have got as far as they can.
const SETTLED_MS: i64 = 1000;
/// No watchdog ends a rank that has been quiet for less than this.
const LEAST_WATCHDOG_MS: i64 = 2000;
/// The ranks of a job that is cancelled may end this far apart.
const SHUTDOWN_MS: i64 = 2000;
/// A launcher's signal reaches all hosts within this time.
const SIGNAL_MS: i64 = 300;
/// A job that had been quiet for this long when it was ended hung.
const HUNG_MS: i64 = 10_000;

const SILENT: &str = "the job is silent, and its ranks seem to wait";

/// Returns a finding for each process that is stopped, unless the whole job is.
pub fn stopped(attempt: &Attempt<'_>) -> Vec<Finding> {
    let cluster = attempt.cluster;
    let is_stopped = |&rank: &RankId| cluster[rank].process.state == ProcessState::Stopped;
    let stopped = attempt.ranks.iter().copied().filter(is_stopped);
    if attempt.is_suspended() {
        return Vec::new();
    }
    let finding = |rank: RankId| {
        let since = time(cluster[rank].snapshot.host.start).min(attempt.silent_since());
        Finding::new(
            Fault::Stopped,
            "the process is stopped",
            Suspect::Process(rank),
            since,
        )
        .because(["A signal or a debugger has stopped it.".to_owned()])
    };
    stopped.map(finding).collect()
}

/// The processes of an attempt that does not move.
pub struct Processes<'a, 'b> {
    attempt: &'b Attempt<'a>,
    first: First,
    /// The ranks in `first` that nobody had asked to end.
    unasked: Vec<RankId>,
    /// Whether the job had fallen silent long before its first rank ended.
    hung_before: bool,
}

impl<'a, 'b> Processes<'a, 'b> {
    pub fn new(attempt: &'b Attempt<'a>) -> Self {
        let first = First::new(attempt);
        let ending = |rank: &RankId| ending_of(&attempt.cluster[*rank]);
        let mut unasked = first.ranks.clone();
        unasked.retain(|it| ending(it) != Some(Ending::Asked));
        // If they have ended alike and together, the job was cancelled or is done.
        let are_all = |alike| unasked.iter().all(|it| ending(it) == Some(alike));
        let is_planned = are_all(Ending::Killed) || are_all(Ending::Left);
        if unasked.len() > 1 && is_planned && first.outlived_by < SETTLED_MS {
            unasked.clear();
        }
        let ended = attempt.ranks.iter().map(|&it| &attempt.cluster[it]);
        let mut quiet = ended
            .filter(|it| !it.is_live())
            .map(|it| quiet_for(attempt.cluster, it));
        let hung_before = !first.ranks.is_empty() && quiet.all(|it| it >= Some(HUNG_MS));
        Self {
            attempt,
            first,
            unasked,
            hung_before,
        }
    }

    fn ending(&self, rank: RankId) -> Option<Ending> {
        ending_of(&self.attempt.cluster[rank])
    }

    /// Returns whether a QP of the rank had failed before it ended.
    fn has_failure(&self, rank: RankId) -> bool {
        let cluster = self.attempt.cluster;
        let rank = &cluster[rank];
        let mut qps = rank.ends.iter().map(|&it| &cluster[it].qp);
        qps.any(|qp| !qp.cause.is_empty() && time(qp.failed_at) <= rank.left_at)
    }

    fn quiet_for(&self, rank: RankId) -> Option<i64> {
        quiet_for(self.attempt.cluster, &self.attempt.cluster[rank])
    }

    /// Returns whether a rank had destroyed its QPs before it ended, as a watchdog does.
    fn has_tidied_up(&self, rank: RankId) -> bool {
        let rank = &self.attempt.cluster[rank];
        rank.left_at < time(rank.process.ended_at)
    }

    /// Returns whether a rank has ended by itself, and not because it waited or had an error.
    fn is_struck(&self, rank: RankId) -> bool {
        let was_at_work = self
            .quiet_for(rank)
            .is_some_and(|it| it < LEAST_WATCHDOG_MS);
        let is_sudden = match self.ending(rank) {
            Some(Ending::Killed) => true,
            // The first to end may have been on a host that is missing.
            _ if !self.attempt.missing.is_empty() => false,
            Some(Ending::Crashed) => {
                self.quiet_for(rank) < Some(HUNG_MS) && !self.has_tidied_up(rank)
            }
            Some(Ending::GaveUp) => was_at_work,
            _ => false,
        };
        is_sudden && !self.has_failure(rank)
    }

    /// For an attempt whose network has failed, and whose processes may have ended for that.
    pub fn beside_another_fault(&self) -> Option<Finding> {
        let [rank] = self.unasked[..] else {
            return None;
        };
        let doubt =
            "Once a connection is broken, any process may crash or be ended. Its log would decide.";
        self.is_struck(rank).then(|| Finding {
            doubt: Some(doubt),
            ..self.killed(rank)
        })
    }

    pub fn judge(&self) -> Option<Finding> {
        let attempt = self.attempt;
        let cluster = attempt.cluster;
        let hung_before = self.hung_before;
        // A job that is being cancelled stops in the middle of a round, with some of its ranks waiting.
        let patience = if self.unasked.is_empty() {
            SHUTDOWN_MS
        } else {
            SETTLED_MS
        };
        let is_settled =
            self.first.ranks.is_empty() || self.first.outlived_by >= patience || hung_before;
        let is_abrupt = |&rank: &RankId| self.ending(rank) != Some(Ending::Left);
        if !is_settled && !self.unasked.iter().any(is_abrupt) {
            return None;
        }
        let waits = Waits::new(attempt);
        let ended = match &self.unasked[..] {
            _ if hung_before && self.first.ranks.len() > 1 => &[],
            [] => &self.first.ranks[..],
            unasked => unasked,
        };
        let mut suspects = waits.suspects(ended, |rank| self.seems_to_wait(rank));
        // Whoever has ended or is not seen is likelier than one that only shows no wait.
        suspects.sort_by_key(|it| it.rank().map(|rank| !ended.contains(&rank)));
        suspects.truncate(MOST_EXAMPLES);

        let has_hung = hung_before && waits.has_waiters();
        if self.unasked.iter().any(|&it| self.is_struck(it)) && !has_hung {
            return Some(self.judge_struck(&waits, &suspects));
        }
        if let Some(rank) = self.left_early(&waits, &suspects).filter(|_| is_settled) {
            suspects = vec![Awaited::Rank(rank)];
        } else if !waits.has_waiters() {
            return self.without_waiters(&waits);
        }
        let finding = self.awaited(&waits, &suspects);
        let witnesses = waits.waiting_for(&suspects);
        Some(
            finding
                .because(witnesses.map(|it| cluster.wait_text(it)))
                .because(self.ended_lines(&self.unasked)),
        )
    }

    /// Returns the rank that has left of its own accord before all others, which wait.
    fn left_early(&self, waits: &Waits<'a, 'b>, suspects: &[Awaited]) -> Option<RankId> {
        let [rank] = self.unasked[..] else {
            return None;
        };
        // A watchdog destroys its rank's QPs too, but only after a long wait.
        let is_last = |it: &Awaited| {
            it.rank()
                .is_some_and(|it| it != rank && waits.progress.last.contains(&it))
        };
        let has_not_waited = match self.quiet_for(rank) {
            Some(..LEAST_WATCHDOG_MS) => true,
            Some(HUNG_MS..) => false,
            _ => {
                suspects.contains(&Awaited::Rank(rank))
                    && !waits.is_sure_to_wait(rank)
                    && !suspects.iter().any(is_last)
            }
        };
        (self.ending(rank) == Some(Ending::Left) && waits.has_waiters() && has_not_waited)
            .then_some(rank)
    }

    /// A sudden end explains all that follows, unless the job hung before it, or another rank ended too.
    fn judge_struck(&self, waits: &Waits<'a, 'b>, suspects: &[Awaited]) -> Finding {
        let cluster = self.attempt.cluster;
        let is_awaited = |rank: &RankId| suspects.contains(&Awaited::Rank(*rank));
        let first: Vec<RankId> = self
            .unasked
            .iter()
            .copied()
            .filter(|&it| !self.has_failure(it))
            .collect();
        if let [rank] = first[..] {
            let was_at_work = self
                .quiet_for(rank)
                .is_some_and(|it| it < LEAST_WATCHDOG_MS);
            let has_waited =
                waits.progress.ahead.contains(&rank) && !is_awaited(&rank) && !was_at_work;
            let is_outlived = match self.ending(rank) {
                Some(Ending::Crashed) => self.has_crashed_unasked(),
                _ => self.first.outlived_by > 0 && self.first.asked_after >= 0,
            };
            if is_outlived && !has_waited {
                let reason = "No other process of the job had ended or failed before it.";
                let awaited = [Awaited::Rank(rank)];
                let witnesses = waits.waiting_for(&awaited).map(|it| cluster.wait_text(it));
                return self
                    .killed(rank)
                    .because([reason.to_owned()])
                    .because(witnesses);
            }
        }
        let mut candidates: Vec<Awaited> = first.iter().map(|&it| Awaited::Rank(it)).collect();
        if !first.iter().any(is_awaited) && waits.has_waiters() {
            candidates.splice(0..0, suspects.iter().copied());
        }
        self.among(&candidates, Fault::Ended, PART_ENDED)
            .because(self.ended_lines(&first))
    }

    /// A program that is asked to end can crash on its way out, before the others are done. Returns
    /// whether the first crash came too early for that.
    fn has_crashed_unasked(&self) -> bool {
        let First {
            asked_after,
            asked_within,
            mostly_outlived_by,
            ..
        } = self.first;
        let is_apart = asked_within.is_some_and(|it| asked_after > 2 * it + SIGNAL_MS);
        is_apart || asked_after >= 0 && mostly_outlived_by >= SHUTDOWN_MS
    }

    /// Judges an attempt whose counts show no wait. It may be idle, or its rings cannot be read.
    fn without_waiters(&self, waits: &Waits<'a, 'b>) -> Option<Finding> {
        let attempt = self.attempt;
        let cluster = attempt.cluster;
        let ranks = |is_wanted: &dyn Fn(RankId) -> bool| -> Vec<Awaited> {
            let ranks = attempt.ranks.iter().copied().filter(|&it| is_wanted(it));
            ranks.map(Awaited::Rank).collect()
        };
        let is_few = |it: &[Awaited]| !it.is_empty() && it.len() * 2 <= attempt.ranks.len();
        let calm = ranks(&|it| self.seems_to_wait(it) != Some(true));
        let seems_hung = calm.len() * 2 < attempt.ranks.len() || self.hung_before;
        let is_blind = !waits.is_in_step;

        let mut gone: Vec<Awaited> = waits.unseen().into_iter().collect();
        gone.retain(|it| match *it {
            // Only root sees whether a process that is gone has ended well.
            Awaited::Unseen(port) => match cluster[port].seen {
                Some((snapshot, _)) => !snapshot.host.has_records,
                None => seems_hung && attempt.lacks_one_host(),
            },
            Awaited::Rank(_) => false,
        });
        if !gone.is_empty() && gone.len() < attempt.ports.len() {
            return Some(self.among(&gone, Fault::WaitedFor, SILENT));
        }
        let has_ended = |rank| match self.ending(rank) {
            Some(Ending::GaveUp) => !self.hung_before,
            _ => is_blind && (seems_hung || attempt.state == State::Silent),
        };
        let ended = ranks(&|it| self.unasked.contains(&it) && has_ended(it));
        if is_few(&ended) {
            return Some(
                self.among(&ended, Fault::Ended, PART_ENDED)
                    .because(self.ended_lines(&self.unasked)),
            );
        }
        let blocked = ranks(&|it| cluster[it].process.state == ProcessState::Blocked);
        if is_few(&blocked) {
            let summary = "the job is silent, and a thread is blocked in the kernel";
            return Some(Finding {
                doubt: Some(MAY_BE_DISK),
                ..self.among(&blocked, Fault::Blocked, summary)
            });
        }
        (is_blind && is_few(&calm)).then(|| self.among(&calm, Fault::WaitedFor, SILENT))
    }

    /// Returns whether a rank shows what one that waits may show: it spins, or its watchdog has fired.
    fn seems_to_wait(&self, rank: RankId) -> Option<bool> {
        let own = &self.attempt.cluster[rank];
        match self.ending(rank) {
            None => Some(own.process.spins),
            Some(Ending::GaveUp) if self.hung_before => Some(true),
            // A watchdog destroys its rank's QPs, and then anything can end the rank.
            Some(_) if self.hung_before && self.has_tidied_up(rank) => Some(true),
            Some(_) => (self.attempt.state == State::Ended).then_some(false),
        }
    }
}
