// SPDX-License-Identifier: GPL-2.0

//! The findings about processes, in words, and what keeps each from being a blame.

use indexmap::IndexMap;

use super::Processes;
use crate::{
    blame::{
        cluster::{End, HostId, RankId},
        endings::ending_text,
        finding::{Fault, Finding, Suspect, MOST_EXAMPLES},
        progress::has_never_posted,
        waits::{Awaited, Waits},
    },
    model::snapshot::ProcessState,
};

const ORDER_UNKNOWN: &str = "Nothing shows which of them ended first. The job's own log may.";
const NEEDS_ROOT: &str =
    "A snapshot by root would show how the process behind that card has ended.";
const NEEDS_SNAPSHOT: &str = "A snapshot of each host of the job would decide.";
const NEEDS_STACKS: &str = "Each of them may be waiting for another. Their stacks would decide.";
const MAY_BE_LOSS: &str =
    "It may be waiting for a lost packet. A snapshot after its QPs' timeout would decide.";
const MAY_BE_SETUP: &str =
    "It had posted nothing, so it may have been waiting for the job to start. Its log would decide.";
pub(super) const MAY_BE_DISK: &str =
    "It may only be writing a checkpoint. A later snapshot would decide.";
pub(super) const PART_ENDED: &str = "a part of the job has ended";

impl<'a, 'b> Processes<'a, 'b> {
    pub(super) fn since(&self) -> i64 {
        let ends = self
            .first
            .ranks
            .iter()
            .map(|&it| self.attempt.cluster[it].left_at);
        ends.fold(self.attempt.silent_since(), i64::min)
    }

    pub(super) fn ended_lines<'s>(
        &'s self,
        ranks: &'s [RankId],
    ) -> impl Iterator<Item = String> + 's {
        let cluster = self.attempt.cluster;
        ranks
            .iter()
            .map(|&it| format!("{} {}.", cluster.rank_text(it), ending_text(&cluster[it])))
    }

    pub(super) fn killed(&self, rank: RankId) -> Finding {
        let process = &self.attempt.cluster[rank];
        let fault = if process.process.signal == 0 {
            Fault::Exited
        } else {
            Fault::Killed
        };
        let summary = format!("the process {}", ending_text(process));
        Finding::new(fault, summary, Suspect::Process(rank), process.left_at)
    }

    /// Names the one that the others wait for, or else all that they may be waiting for.
    pub(super) fn awaited(&self, waits: &Waits<'a, 'b>, suspects: &[Awaited]) -> Finding {
        let cluster = self.attempt.cluster;
        let is_refusing = waits.waiting_for(suspects).any(|it| cluster.is_refused(it));
        let (fault, summary) = match is_refusing {
            true => (Fault::NoReceives, "the process posts no receives"),
            false => (Fault::WaitedFor, "the other ranks wait for the process"),
        };
        let ranks: Vec<RankId> = suspects.iter().map_while(|it| it.rank()).collect();
        // A list that has been cut short says nothing of the hosts that it has lost.
        let is_one_host = ranks.len() == suspects.len()
            && ranks.len() < MOST_EXAMPLES
            && ranks
                .iter()
                .all(|&it| cluster[it].host == cluster[ranks[0]].host);
        if ranks.is_empty() || !is_one_host || !(is_refusing || waits.is_in_step) {
            let summary = if is_refusing {
                summary
            } else {
                "some ranks wait for another"
            };
            return self.among(suspects, fault, summary);
        }

        let mut finding = Finding::new(fault, summary, Suspect::Process(ranks[0]), self.since());
        if let [rank] = ranks[..] {
            if self.first.ranks.contains(&rank) && self.first.ranks.len() == 1 {
                finding.summary += &format!(", which {}", ending_text(&cluster[rank]));
            }
        } else {
            finding.summary = "the other hosts wait for one of its ranks".to_owned();
            finding.suspects = vec![Suspect::host_of(ranks.iter().map(|&it| cluster[it].port))];
            finding.evidence.extend(
                ranks
                    .iter()
                    .map(|&it| format!("It may be {}.", cluster.rank_text(it))),
            );
        }
        let host = cluster[ranks[0]].host;
        let mut ends = self
            .attempt
            .ends()
            .filter(|it| cluster[it.port].host == host);
        let has_stayed = self.hung_before || !self.unasked.contains(&ranks[0]);
        let may_wait = |end: &End| {
            let far = cluster.far(end);
            let is_refused =
                cluster.is_refused(end) || far.is_some_and(|it| cluster.is_refused(it));
            let is_under_way = far.is_some_and(|it| cluster.is_under_way(it));
            !is_refused && (cluster.may_wait_for_timer(end) || is_under_way)
        };
        let suspect = &cluster[ranks[0]];
        let has_not_begun = suspect
            .ends
            .iter()
            .all(|&it| has_never_posted(&cluster[it].qp));
        if has_stayed && ends.any(may_wait) {
            finding.doubt = Some(MAY_BE_LOSS);
        } else if has_stayed && has_not_begun && !suspect.is_live() {
            finding.doubt = Some(MAY_BE_SETUP);
        } else if suspect.is_live() && !is_refusing {
            if ranks
                .iter()
                .any(|&it| cluster[it].process.state == ProcessState::Blocked)
            {
                finding.summary += ", and a thread is blocked in the kernel";
            }
            let note = "It has not entered their collective, as during a long computation or a checkpoint too.";
            finding.evidence.insert(0, note.to_owned());
        }
        finding
    }

    /// Gives `suspects` as candidates. Those of one host are given as that host.
    pub(super) fn among(&self, suspects: &[Awaited], fault: Fault, summary: &str) -> Finding {
        let cluster = self.attempt.cluster;
        let doubt = match suspects.first() {
            Some(&Awaited::Unseen(port)) if cluster[port].is_missing() => NEEDS_SNAPSHOT,
            Some(Awaited::Unseen(_)) => NEEDS_ROOT,
            _ if fault == Fault::Ended => ORDER_UNKNOWN,
            _ => NEEDS_STACKS,
        };
        let (fault, summary) = match doubt == NEEDS_ROOT && fault != Fault::NoReceives {
            true => (Fault::Ended, PART_ENDED),
            false => (fault, summary),
        };
        let port_of = |it: &Awaited| match *it {
            Awaited::Rank(rank) => cluster[rank].port,
            Awaited::Unseen(port) => port,
        };
        let lacks_one_host = self.attempt.lacks_one_host();
        let mut by_host: IndexMap<Option<HostId>, Vec<Awaited>> = IndexMap::new();
        for suspect in suspects {
            let port = &cluster[port_of(suspect)];
            let host = (!port.is_missing() || !lacks_one_host).then_some(port.host);
            by_host.entry(host).or_default().push(*suspect);
        }
        let candidate = |own: &Vec<Awaited>| match own[..] {
            [Awaited::Rank(rank)] => Suspect::Process(rank),
            [Awaited::Unseen(port)] => Suspect::Card(port, None),
            _ => Suspect::host_of(own.iter().map(port_of)),
        };
        Finding::undecided(
            fault,
            summary,
            by_host.values().map(candidate),
            doubt,
            self.since(),
        )
    }
}
