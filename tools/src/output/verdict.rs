// SPDX-License-Identifier: GPL-2.0

//! A verdict as text and as JSON.

use std::{collections::BTreeSet, fmt::Display};

use serde_json::{json, Value};

use super::text::{local_time, printable};
use crate::{
    blame::{
        attempt::{Attempt, State},
        cluster::{Cluster, PortId},
        finding::{counted, Direction, Finding, Suspect},
        verdict::Verdict,
    },
    model::snapshot::Snapshot,
};

/// How many of a list the text shows.
const SHOWN: usize = 5;
const SHOWN_FINDINGS: usize = 20;
/// A snapshot that is this much older than the latest may be of another day's job.
const STALE_MS: u64 = 3_600_000;

fn some<T: Display>(items: impl ExactSizeIterator<Item = T>) -> String {
    let more = items.len().saturating_sub(SHOWN);
    let shown: Vec<String> = items.take(SHOWN).map(|it| it.to_string()).collect();
    match more {
        0 => shown.join(", "),
        _ => format!("{} and {more} more", shown.join(", ")),
    }
}

fn some_lines(mut lines: Vec<String>, most: usize) -> Vec<String> {
    if lines.len() > most {
        let more = lines.split_off(most).len();
        lines.push(format!("... and {more} more"));
    }
    lines
}

/// Each pod has a long id of its own, so one stands for all.
fn jobs_text<T: Display>(mut jobs: impl ExactSizeIterator<Item = T>) -> String {
    match (jobs.len(), jobs.next()) {
        (more @ 2.., Some(first)) => format!("Job {first} and {} more", more - 1),
        (_, first) => format!("Job {}", some(first.into_iter())),
    }
}

fn time_text(ms: i64) -> String {
    local_time(ms.max(0) as u64 / 1000, "%F %T")
}

fn suspect_text(cluster: &Cluster<'_>, suspect: &Suspect) -> String {
    let addresses = |ports: &[PortId]| some(ports.iter().map(|&it| cluster[it].address));
    match suspect {
        Suspect::Process(rank) => cluster.rank_text(*rank),
        Suspect::Card(port, _) => cluster.card_text(*port),
        Suspect::Host(ports) if cluster[ports[0]].is_missing() => {
            format!("the host of {}", addresses(ports))
        }
        Suspect::Host(ports) => cluster.host_text(ports[0]).to_owned(),
        Suspect::Rail(ports) => format!("the rail of {}", addresses(ports)),
        Suspect::Paths(ports) => format!("the paths of UDP port {}", some(ports.iter())),
    }
}

fn suspect_json(cluster: &Cluster<'_>, suspect: &Suspect) -> Value {
    let (kind, port, ports) = match suspect {
        Suspect::Process(rank) => ("process", Some(cluster[*rank].port), &[][..]),
        Suspect::Card(port, _) => ("card", Some(*port), &[][..]),
        Suspect::Host(ports) => ("host", ports.first().copied(), &ports[..]),
        Suspect::Rail(ports) => ("rail", None, &ports[..]),
        Suspect::Paths(_) => ("paths", None, &[][..]),
    };
    let seen = port.and_then(|it| cluster[it].seen);
    let process = match suspect {
        Suspect::Process(rank) => Some(cluster[*rank].process),
        _ => None,
    };
    json!({
        "kind": kind,
        "host": seen.map(|(it, _)| &it.host.name),
        "device": seen.filter(|_| ports.is_empty()).map(|(_, card)| card.name),
        "address": port.map(|it| cluster[it].address),
        "direction": match suspect {
            Suspect::Card(_, direction) => *direction,
            _ => None,
        },
        "pid": process.map(|it| it.pid),
        "process": process.map(|it| &it.name),
        "addresses": ports.iter().map(|&it| cluster[it].address).collect::<Vec<_>>(),
        "udp_sports": match suspect {
            Suspect::Paths(ports) => &ports[..],
            _ => &[],
        },
    })
}

/// Returns the findings that the text has room for, in their order. The blames of old jobs must not
/// displace an undecided finding about the newest.
fn of_newest_attempts(findings: &[Finding]) -> impl Iterator<Item = &Finding> {
    let mut places: Vec<usize> = (0..findings.len()).collect();
    places.sort_by_key(|&it| findings[it].attempts[0]);
    places.truncate(SHOWN_FINDINGS);
    places.sort_unstable();
    places.into_iter().map(|it| &findings[it])
}

fn attempt_line(attempt: &Attempt<'_>) -> String {
    let state = match attempt.state {
        State::Moves => "moves on",
        State::Silent => "is silent on",
        State::Ended => "has ended on",
    };
    let when = match attempt.state {
        State::Moves => "and began at",
        State::Silent => "since before",
        State::Ended => "at",
    };
    let job = jobs_text(attempt.jobs.iter());
    let hosts = counted(attempt.hosts.len(), "host");
    match attempt.since {
        0 => format!("{job} {state} {hosts}."),
        since => format!("{job} {state} {hosts} {when} {}.", time_text(since)),
    }
}

pub struct Writer<'a> {
    pub verdict: &'a Verdict<'a>,
}

impl<'a> Writer<'a> {
    fn snapshots(&self) -> &'a [Snapshot] {
        self.verdict.cluster.snapshots
    }

    fn jobs_of(&self, finding: &Finding) -> BTreeSet<&'a str> {
        let attempts = finding
            .attempts
            .iter()
            .map(|&it| &self.verdict.attempts[it]);
        attempts.flat_map(|it| it.jobs.iter().copied()).collect()
    }

    fn hosts(&self) -> Vec<&str> {
        let mut hosts: Vec<&str> = self
            .snapshots()
            .iter()
            .map(|it| it.host.name.as_str())
            .collect();
        hosts.dedup();
        hosts
    }

    fn missing(&self) -> BTreeSet<&str> {
        let ports = self.verdict.attempts.iter().flat_map(|it| &it.missing);
        ports
            .map(|&it| self.verdict.cluster[it].address.as_str())
            .collect()
    }

    /// Says what the verdict could not know.
    fn remarks(&self) -> Vec<String> {
        let mut remarks = self.verdict.remarks();
        let latest = self
            .snapshots()
            .iter()
            .map(|it| it.host.start)
            .max()
            .unwrap_or(0);
        let stale = self
            .snapshots()
            .iter()
            .filter(|it| latest - it.host.start > STALE_MS);
        let stale: BTreeSet<&String> = stale.map(|it| &it.host.name).collect();
        if !stale.is_empty() {
            let hosts = some(stale.iter());
            remarks.push(format!(
                "The snapshot of {hosts} is over an hour older than the latest."
            ));
        }
        if self.snapshots().iter().any(|it| !it.host.has_records) {
            remarks.push("Only root's snapshots have the processes that have ended.".to_owned());
        }
        remarks
    }

    fn finding_lines(&self, finding: &Finding) -> Vec<String> {
        let cluster = self.verdict.cluster;
        let job = jobs_text(self.jobs_of(finding).iter());
        let summary = &finding.summary;
        let mut details = vec![format!("It was so by {}.", time_text(finding.time))];
        let cost = finding
            .cost
            .map(|it| format!("That takes {:.0}% of the job's time.", 100.0 * it));
        details.extend(cost);
        let title = match (finding.doubt, &finding.suspects[..]) {
            (None, [blamed]) => {
                format!("{job}: blame {}: {summary}.", suspect_text(cluster, blamed))
            }
            (doubt, candidates) => {
                let candidate = |suspect: &Suspect| {
                    let direction = match suspect {
                        Suspect::Card(_, Some(Direction::Tx)) => ", sending",
                        Suspect::Card(_, Some(Direction::Rx)) => ", receiving",
                        _ => "",
                    };
                    format!("Candidate: {}{direction}", suspect_text(cluster, suspect))
                };
                details.extend(doubt.map(str::to_owned));
                details.extend(some_lines(
                    candidates.iter().map(candidate).collect(),
                    SHOWN,
                ));
                format!("{job}: {summary}. Undecided.")
            }
        };
        details.extend(some_lines(finding.evidence.clone(), SHOWN));
        let details = details.iter().map(|line| format!("  {line}"));
        [title].into_iter().chain(details).collect()
    }

    pub fn to_text(&self) -> String {
        let Verdict {
            attempts, findings, ..
        } = self.verdict;
        let shown = of_newest_attempts(findings);
        let mut lines: Vec<String> = shown.flat_map(|it| self.finding_lines(it)).collect();
        if findings.len() > SHOWN_FINDINGS {
            lines.push(format!(
                "--json has {} more findings.",
                findings.len() - SHOWN_FINDINGS
            ));
        }
        if findings.is_empty() {
            let jobs = counted(attempts.len(), "job");
            let hosts = counted(self.hosts().len(), "host");
            lines.push(format!("No fault is seen, in {jobs} on {hosts}."));
        }
        lines.extend(attempts.iter().map(attempt_line));
        let missing = self.missing();
        if !missing.is_empty() {
            lines.push(format!(
                "Missing: no snapshot has {}.",
                some(missing.iter())
            ));
        }
        lines.extend(some_lines(self.remarks(), SHOWN));
        let lines: Vec<String> = lines.iter().map(|line| printable(line)).collect();
        lines.join("\n")
    }

    fn finding_json(&self, finding: &Finding) -> Value {
        let suspects = finding.suspects.iter();
        let mut suspects = suspects.map(|it| suspect_json(self.verdict.cluster, it));
        let blamed = finding.doubt.is_none().then(|| suspects.next());
        json!({
            "fault": finding.fault,
            "summary": finding.summary,
            "jobs": self.jobs_of(finding),
            "time": finding.time,
            "cost": finding.cost,
            "blamed": blamed,
            "candidates": suspects.collect::<Value>(),
            "doubt": finding.doubt,
            "evidence": finding.evidence,
        })
    }

    pub fn to_json(&self, problems: &[String]) -> Value {
        let Verdict {
            attempts, findings, ..
        } = self.verdict;
        let attempt = |it: &Attempt<'_>| json!({"jobs": it.jobs, "state": it.state, "since": it.since, "hosts": it.hosts.len()});
        json!({
            "hosts": self.hosts(),
            "jobs": attempts.len(),
            "attempts": attempts.iter().map(attempt).collect::<Value>(),
            "findings": findings.iter().map(|it| self.finding_json(it)).collect::<Value>(),
            "missing": self.missing(),
            "remarks": self.remarks(),
            "problems": problems,
        })
    }
}
