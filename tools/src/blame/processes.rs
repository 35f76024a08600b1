// SPDX-License-Identifier: GPL-2.0

//! Finds the process that holds an attempt up, or has brought it down.

use super::{
    attempt::{Attempt, State},
    cluster::{time, RankId},
    endings::{ending_of, ending_text, Ending, First},
    finding::{Fault, Finding, Suspect, MOST_EXAMPLES},
    waits::{Awaited, Waits},
};
use crate::model::snapshot::ProcessState;

/// After this long without one of their number, the other ranks have got as far as they can.
const SETTLED_MS: i64 = 1000;

const ORDER_UNKNOWN: &str = "Nothing shows which of them ended first. The job's own log may.";
const NEEDS_ROOT: &str =
    "A snapshot by root would show how the process behind that card has ended.";
const NEEDS_SNAPSHOT: &str = "A snapshot of each host of the job would decide.";
const NEEDS_STACKS: &str = "Each of them may be waiting for another. Their stacks would decide.";

/// Returns a finding for each process that is stopped, unless the whole job is.
pub fn stopped(attempt: &Attempt<'_>) -> Vec<Finding> {
    let cluster = attempt.cluster;
    let live = attempt
        .ranks
        .iter()
        .copied()
        .filter(|&it| cluster[it].is_live());
    let is_stopped = |&rank: &RankId| cluster[rank].process.state == ProcessState::Stopped;
    let (stopped, others): (Vec<RankId>, Vec<RankId>) = live.partition(is_stopped);
    if stopped.len() > 1 && others.is_empty() {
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
    stopped.into_iter().map(finding).collect()
}

/// The processes of an attempt that does not move.
pub struct Processes<'a, 'b> {
    attempt: &'b Attempt<'a>,
    first: First,
}

impl<'a, 'b> Processes<'a, 'b> {
    pub fn new(attempt: &'b Attempt<'a>) -> Self {
        Self {
            attempt,
            first: First::new(attempt),
        }
    }

    fn ending(&self, rank: RankId) -> Option<Ending> {
        ending_of(&self.attempt.cluster[rank])
    }

    fn has_failure(&self, rank: RankId) -> bool {
        let cluster = self.attempt.cluster;
        let rank = &cluster[rank];
        let mut failures = rank
            .ends
            .iter()
            .map(|&it| cluster[it].qp)
            .filter(|it| !it.cause.is_empty());
        failures.any(|qp| time(qp.failed_at) <= rank.left_at)
    }

    /// Returns those of the first ranks to end that nobody had asked to. If all have ended alike and
    /// together, the job was cancelled or is done.
    fn unasked(&self) -> Vec<RankId> {
        let first = &self.first.ranks;
        let is_unasked = |&rank: &RankId| self.ending(rank) != Some(Ending::Asked);
        let unasked: Vec<RankId> = first.iter().copied().filter(is_unasked).collect();
        let are_all = |ending| unasked.iter().all(|&it| self.ending(it) == Some(ending));
        let is_planned = are_all(Ending::Killed) || are_all(Ending::Left);
        if unasked.len() > 1 && is_planned && self.first.outlived_by < SETTLED_MS {
            return Vec::new();
        }
        unasked
    }

    /// Returns the first ranks that a signal has ended out of the blue.
    fn struck(&self) -> Vec<RankId> {
        let is_struck = |&rank: &RankId| {
            matches!(self.ending(rank), Some(Ending::Killed | Ending::Crashed))
                && !self.has_failure(rank)
        };
        self.unasked().into_iter().filter(is_struck).collect()
    }

    fn ended_lines<'s>(&'s self, ranks: &'s [RankId]) -> impl Iterator<Item = String> + 's {
        let cluster = self.attempt.cluster;
        ranks
            .iter()
            .map(|&it| format!("{} {}.", cluster.rank_text(it), ending_text(&cluster[it])))
    }

    fn killed(&self, rank: RankId) -> Finding {
        let process = &self.attempt.cluster[rank];
        let summary = format!("the process {}", ending_text(process));
        Finding::new(
            Fault::Killed,
            summary,
            Suspect::Process(rank),
            process.left_at,
        )
    }

    /// For an attempt whose network has failed, and whose processes may have ended for that.
    pub fn beside_another_fault(&self) -> Option<Finding> {
        let [rank] = self.struck()[..] else {
            return None;
        };
        let doubt =
            "Once a connection is broken, any process may crash or be ended. Its log would decide.";
        Some(Finding {
            doubt: Some(doubt),
            ..self.killed(rank)
        })
    }

    pub fn judge(&self) -> Option<Finding> {
        let attempt = self.attempt;
        let unasked = self.unasked();
        let struck = self.struck();
        let is_settled = attempt.state == State::Silent || self.first.outlived_by >= SETTLED_MS;
        let has_given_up = unasked
            .iter()
            .any(|&it| self.ending(it) == Some(Ending::GaveUp));
        if !is_settled && !has_given_up && struck.is_empty() {
            return None;
        }
        let waits = Waits::new(attempt);
        let ended = if unasked.is_empty() {
            &self.first.ranks
        } else {
            &unasked
        };
        let mut suspects = waits.suspects(ended);

        if !struck.is_empty() {
            return Some(self.judge_struck(&struck, &unasked, &waits, &suspects));
        }
        let has_waiters = !waits.waiters().is_empty();
        if !has_waiters {
            return self.without_waiters(&unasked, &waits);
        }
        // Whoever has ended or is not seen is likelier than one that only shows no wait.
        suspects.sort_by_key(|it| match it {
            Awaited::Unseen(_) => 0,
            Awaited::Rank(rank) => 1 + u8::from(!ended.contains(rank)),
        });
        // The rank that has left first is enough to explain why the others wait.
        if let (&[rank], true) = (&ended[..], is_settled) {
            let is_alone_last = |it: &Awaited| matches!(it, Awaited::Rank(other) if *other != rank && waits.progress.last.contains(other));
            if suspects.contains(&Awaited::Rank(rank))
                && !waits.is_sure_to_wait(rank)
                && !suspects.iter().any(is_alone_last)
                && self.ending(rank) == Some(Ending::Left)
            {
                suspects = vec![Awaited::Rank(rank)];
            }
        }
        let evidence: Vec<String> = waits.evidence(&suspects).take(MOST_EXAMPLES).collect();
        let since = attempt.silent_since().min(self.first_end());
        let is_refusing = suspects
            .iter()
            .take(MOST_EXAMPLES)
            .any(|&it| waits.refuses(it));
        let (fault, summary) = match is_refusing {
            true => (Fault::NoReceives, "the process posts no receives"),
            false => (Fault::WaitedFor, "the other ranks wait for the process"),
        };
        let finding = match suspects[..] {
            [Awaited::Rank(rank)]
                if is_refusing || waits.is_in_step || waits.progress.last.contains(&rank) =>
            {
                self.awaited(
                    rank,
                    Finding::new(fault, summary, Suspect::Process(rank), since),
                )
            }
            _ => {
                let summary = if is_refusing {
                    summary
                } else {
                    "some ranks wait for another"
                };
                self.among(&suspects, fault, summary)
            }
        };
        Some(finding.because(evidence).because(self.ended_lines(ended)))
    }

    fn first_end(&self) -> i64 {
        let ends = self
            .first
            .ranks
            .iter()
            .map(|&it| self.attempt.cluster[it].left_at);
        ends.min().unwrap_or(i64::MAX)
    }

    /// Says what is known of the one rank that the others wait for.
    fn awaited(&self, rank: RankId, mut finding: Finding) -> Finding {
        let process = &self.attempt.cluster[rank];
        if process.process.state == ProcessState::Blocked {
            finding.fault = Fault::Blocked;
            finding.summary += ", and a thread of it is blocked in the kernel";
            finding.doubt =
                Some("It may only be writing a checkpoint. A later snapshot would decide.");
        } else if self.first.ranks.contains(&rank) {
            finding.summary += &format!(", which {}", ending_text(process));
        } else if process.is_live() && finding.fault == Fault::WaitedFor {
            let note = "It has not entered their collective. That is so during a long computation or a checkpoint too.";
            finding.evidence.push(note.to_owned());
        }
        finding
    }

    fn among(&self, suspects: &[Awaited], fault: Fault, summary: &str) -> Finding {
        let cluster = self.attempt.cluster;
        let doubt = match suspects.first() {
            Some(&Awaited::Unseen(port)) if cluster[port].is_missing() => NEEDS_SNAPSHOT,
            Some(Awaited::Unseen(_)) => NEEDS_ROOT,
            _ if fault == Fault::Ended => ORDER_UNKNOWN,
            _ => NEEDS_STACKS,
        };
        let is_gone = doubt == NEEDS_ROOT && fault != Fault::NoReceives;
        let (fault, summary) = if is_gone {
            (Fault::Ended, "a part of the job has ended")
        } else {
            (fault, summary)
        };
        let suspect = |it: &Awaited| match *it {
            Awaited::Rank(rank) => Suspect::Process(rank),
            Awaited::Unseen(port) => Suspect::Card(port, None),
        };
        let since = self.attempt.silent_since().min(self.first_end());
        Finding::undecided(
            fault,
            summary,
            suspects.iter().take(MOST_EXAMPLES).map(suspect),
            doubt,
            since,
        )
    }

    /// A signal explains all that follows, unless the job hung before it, or another rank ended first.
    fn judge_struck(
        &self,
        struck: &[RankId],
        unasked: &[RankId],
        waits: &Waits<'a, 'b>,
        suspects: &[Awaited],
    ) -> Finding {
        let is_awaited = |rank: &RankId| suspects.contains(&Awaited::Rank(*rank));
        let is_outlived =
            |rank: RankId| self.first.outlived_by > 0 || self.ending(rank) == Some(Ending::Crashed);
        if let (&[rank], [_]) = (struck, unasked) {
            let hung_before = waits.progress.ahead.contains(&rank) && !is_awaited(&rank);
            if is_outlived(rank) && !hung_before {
                let reason = "No other process of the job had ended or failed before it.";
                let suspects = [Awaited::Rank(rank)];
                return self
                    .killed(rank)
                    .because([reason.to_owned()])
                    .because(waits.evidence(&suspects));
            }
        }
        let mut candidates: Vec<Awaited> = unasked.iter().map(|&it| Awaited::Rank(it)).collect();
        if struck.iter().all(|it| !is_awaited(it)) {
            candidates.extend(
                suspects
                    .iter()
                    .filter(|it| !matches!(it, Awaited::Rank(rank) if unasked.contains(rank))),
            );
        }
        self.among(&candidates, Fault::Ended, "a part of the job has ended")
            .because(self.ended_lines(unasked))
    }

    /// Judges an attempt whose counts show no wait.
    fn without_waiters(&self, unasked: &[RankId], waits: &Waits<'a, 'b>) -> Option<Finding> {
        let attempt = self.attempt;
        let cluster = attempt.cluster;
        let has_erred = |rank: &&RankId| self.ending(**rank) == Some(Ending::GaveUp);
        let erred: Vec<RankId> = unasked.iter().filter(has_erred).copied().collect();
        let mut suspects: Vec<Awaited> = erred.iter().map(|&it| Awaited::Rank(it)).collect();
        // Only root sees whether a process that is gone has ended well.
        let is_gone = |it: &Awaited| matches!(it, Awaited::Unseen(port) if cluster[*port].seen.is_some_and(|it| !it.0.host.has_records));
        let gone: Vec<Awaited> = waits.unseen().into_iter().filter(is_gone).collect();
        if gone.len() < attempt.ports().len() {
            suspects.extend(gone);
        }
        if !suspects.is_empty() && erred.len() < attempt.hosts.len() {
            let finding = self.among(&suspects, Fault::Ended, "a part of the job has ended");
            return Some(finding.because(self.ended_lines(&erred)));
        }
        let is_blocked = |&rank: &RankId| cluster[rank].process.state == ProcessState::Blocked;
        let blocked: Vec<RankId> = attempt.ranks.iter().copied().filter(is_blocked).collect();
        (!blocked.is_empty() && blocked.len() * 2 <= attempt.ranks.len()).then(|| {
            Finding::undecided(
                Fault::Blocked,
                "the job is silent, and a thread is blocked in the kernel",
                blocked.into_iter().map(Suspect::Process),
                "It may only be waiting for a slow disk. A later snapshot would decide.",
                attempt.since,
            )
        })
    }
}
