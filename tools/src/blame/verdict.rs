// SPDX-License-Identifier: GPL-2.0

//! Judges each attempt, and then puts together what they show about a card.

use std::collections::BTreeSet;

use super::{
    attempt::{Attempt, State},
    cards,
    cluster::{Cluster, PortId, RankId},
    fabric::{dead_host, Fabric},
    finding::{Fault, Finding, Suspect},
    flows::{has_cause, troubles, Trouble},
    processes::{self, Processes},
    rails::by_rail,
    rates::{marks_remark, slow_flows, LEAST_WATCH_MS},
    stragglers::straggler,
};

/// The causes with which one end of a connection refuses a request of the other.
const REFUSALS: [&str; 7] = [
    "remote_access_error",
    "remote_invalid_request",
    "remote_operation_error",
    "access_violation_by_peer",
    "invalid_request_by_peer",
    "receive_buffer_too_short",
    "responder_error",
];

pub struct Verdict<'a> {
    pub cluster: &'a Cluster<'a>,
    pub attempts: Vec<Attempt<'a>>,
    /// The findings that blame someone are first.
    pub findings: Vec<Finding>,
}

/// What one attempt shows by itself.
#[derive(Default)]
struct Judged<'a> {
    findings: Vec<Finding>,
    /// The troubles that the findings do not explain.
    open: Vec<Trouble<'a>>,
}

impl<'a> Judged<'a> {
    fn explain(&mut self, ports: &BTreeSet<PortId>) {
        let is_explained = |it: &Trouble<'a>| it.ports().iter().any(|port| ports.contains(port));
        self.open.retain(|it| !is_explained(it));
    }
}

/// Returns what the attempt's cards and connections show.
fn network<'a>(attempt: &Attempt<'a>) -> Judged<'a> {
    let cluster = attempt.cluster;
    let own = cards::faults(attempt);
    let mut judged = Judged {
        findings: own.findings,
        open: troubles(attempt),
    };
    // A card's own fault can slow flows that do not pass that card.
    if judged.findings.is_empty() && judged.open.is_empty() && attempt.state == State::Moves {
        judged.open = slow_flows(attempt);
    }
    judged.explain(&own.explained);
    if judged.open.is_empty() {
        return judged;
    }
    if let Some(finding) = dead_host(attempt, &judged.open) {
        judged.findings.push(finding);
        judged.explain(&attempt.missing);
    }
    let mut blamed = BTreeSet::new();
    for (_, troubles) in by_rail(attempt, &mut judged.open) {
        let fabric = Fabric::new(cluster, troubles);
        for port in fabric.common_ends() {
            judged.findings.push(fabric.card_finding(port));
            blamed.insert(port);
        }
    }
    judged.explain(&blamed);
    judged
}

/// One card can be the common end of the troubles of several small jobs.
fn across_attempts<'a>(cluster: &'a Cluster<'a>, all: &mut [Judged<'a>]) -> Vec<Finding> {
    if all.iter().filter(|it| !it.open.is_empty()).count() < 2 {
        return Vec::new();
    }
    let open: Vec<Trouble<'a>> = all.iter().flat_map(|it| &it.open).copied().collect();
    let fabric = Fabric::new(cluster, &open);
    let mut findings = Vec::new();
    for port in fabric.common_ends_of_attempts() {
        let mut finding = fabric.card_finding(port);
        for (place, judged) in all.iter_mut().enumerate() {
            let before = judged.open.len();
            judged.explain(&[port].into());
            if judged.open.len() < before {
                finding.attempts.push(place);
            }
        }
        findings.push(finding);
    }
    findings
}

/// A request that its peer refuses is a fault of the program at one of the two ends.
fn refusal(attempt: &Attempt<'_>) -> Option<Finding> {
    let cluster = attempt.cluster;
    let refused = attempt.ends().filter(|it| has_cause(&it.qp, &REFUSALS));
    let end = refused.min_by_key(|it| it.stopped_at())?;
    let far = cluster
        .far(end)
        .map_or(Suspect::Card(end.far_port, None), |it| {
            Suspect::Process(it.rank)
        });
    let finding = Finding::undecided(
        Fault::Refused,
        "one end of a connection has refused a request of the other",
        [Suspect::Process(end.rank), far],
        "The logs of both processes would show whose key or length was wrong.",
        cluster.troubled_by(end),
    );
    Some(finding.because([cluster.trouble_text(end)]))
}

/// Returns what the attempt's processes show. Any fault of the network can make them wait or end.
fn processes(attempt: &Attempt<'_>, has_network_fault: bool) -> Vec<Finding> {
    let mut findings = processes::stopped(attempt);
    let is_kernel = |&rank: &RankId| attempt.cluster[rank].process.pid == 0;
    if attempt.state == State::Moves && !has_network_fault && findings.is_empty() {
        return straggler(attempt).into_iter().collect();
    }
    if attempt.state == State::Moves
        || attempt.is_suspended()
        || attempt.ranks.iter().all(is_kernel)
    {
        return findings;
    }
    let processes = Processes::new(attempt);
    if has_network_fault || !findings.is_empty() {
        findings.extend(processes.beside_another_fault());
        return findings;
    }
    let judged = processes.judge();
    let is_killed = judged
        .as_ref()
        .is_some_and(|it| matches!(it.fault, Fault::Killed | Fault::Exited));
    let refused = refusal(attempt).filter(|_| !is_killed);
    refused.or(judged).into_iter().collect()
}

fn remark_on(attempt: &Attempt<'_>) -> Option<&'static str> {
    let cluster = attempt.cluster;
    let lacks_rings = attempt.ends().any(|it| it.qp.posted_modulus == 0);
    let is_brief = attempt
        .ranks
        .iter()
        .any(|&it| cluster[it].snapshot.host.sampled_ms < LEAST_WATCH_MS);
    let shows_waits = attempt
        .ranks
        .iter()
        .any(|&it| cluster[it].process.waited_ms != 0);
    Some(match attempt.state {
        State::Moves if lacks_rings => {
            "may be slow unseen: the snapshots lack what some of its QPs have posted."
        }
        State::Moves if is_brief => "may be slow unseen: give snapshot a longer --interval.",
        State::Moves if !shows_waits => {
            "may have a straggler unseen: none of its ranks shows when it waits."
        }
        State::Moves => return None,
        _ if attempt.is_suspended() => "is suspended: each of its processes is stopped.",
        _ if attempt.ends().any(|it| cluster.is_under_way(it)) => {
            "may have lost packets that have not timed out yet. Try again."
        }
        _ if lacks_rings => "may have hung: the snapshots lack what some of its QPs have posted.",
        _ => return None,
    })
}

impl<'a> Verdict<'a> {
    /// Judges the attempts that have a job which `is_wanted`. The others can add to what those show.
    pub fn new(cluster: &'a Cluster<'a>, is_wanted: impl Fn(&str) -> bool) -> Self {
        let mut attempts = Attempt::all(cluster);
        let has_wanted_job = |it: &Attempt<'a>| it.jobs.iter().any(|job| is_wanted(job));
        attempts.sort_by_key(|it| !has_wanted_job(it));
        let wanted = attempts.partition_point(has_wanted_job);

        let mut all: Vec<Judged<'a>> = attempts.iter().map(network).collect();
        let has_fault = |it: &Judged<'a>| !it.findings.is_empty() || !it.open.is_empty();
        let has_network_fault: Vec<bool> = all.iter().map(has_fault).collect();
        let mut findings = across_attempts(cluster, &mut all);
        attempts.truncate(wanted);
        for (place, (attempt, mut judged)) in attempts.iter().zip(all).enumerate() {
            for (rail, troubles) in by_rail(attempt, &mut judged.open) {
                judged
                    .findings
                    .push(Fabric::new(cluster, troubles).rest(&rail));
            }
            judged
                .findings
                .extend(processes(attempt, has_network_fault[place]));
            for mut finding in judged.findings {
                finding.attempts = vec![place];
                findings.push(finding);
            }
        }
        for finding in &mut findings {
            finding.attempts.retain(|&place| place < wanted);
        }
        findings.retain(|it| !it.attempts.is_empty());
        findings.sort_by_key(|it| (it.doubt.is_some(), it.attempts[0]));
        Self {
            cluster,
            attempts,
            findings,
        }
    }

    /// Says what the attempts without a finding leave open.
    pub fn remarks(&self) -> Vec<String> {
        let judged: BTreeSet<&usize> = self.findings.iter().flat_map(|it| &it.attempts).collect();
        let attempts = self.attempts.iter().enumerate();
        let open = attempts.filter(|(place, _)| !judged.contains(place));
        let open: Vec<&Attempt<'a>> = open.map(|it| it.1).collect();
        let unknown = open
            .iter()
            .filter_map(|it| Some(format!("Job {} {}", it.jobs[0], remark_on(it)?)));
        unknown
            .chain(open.iter().filter_map(|it| marks_remark(it)))
            .collect()
    }
}
