// SPDX-License-Identifier: GPL-2.0

//! Verdicts on made-up snapshots, for cases that neither the rig nor the simulator makes on purpose.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{cluster::Cluster, verdict::Verdict};
use crate::{
    model::{
        name::{Name, Word},
        snapshot::{
            Address, Card, Foreign, Host, Process, ProcessState, QpRecord, Snapshot, Stall,
        },
    },
    output::verdict::Writer,
};

const NOW: u64 = 1_798_617_600_000;
const BEGAN: u64 = NOW - 3_600_000;
const ROUNDS: u16 = 100;
const SIGABRT: u64 = 6;
const SIGKILL: u64 = 9;
const SIGSEGV: u64 = 11;
const SIGTERM: u64 = 15;
const RING: [(u32, u32); 4] = [(0, 1), (1, 2), (2, 3), (3, 0)];

/// One rank on each host, between two rounds of a job that sends one message each way in a round.
#[derive(Clone)]
struct Job(Vec<Snapshot>);

fn address(host: u32) -> Name {
    Name::new(&format!("10.0.0.{host}"))
}

impl Job {
    fn of(hosts: u32, pairs: &[(u32, u32)]) -> Self {
        let card = Name::new("ionic_0");
        let host = |number| Snapshot {
            host: Host {
                name: format!("h{number}"),
                start: NOW,
                end: NOW + 1000,
                has_records: true,
                ..Host::default()
            },
            cards: vec![Card {
                name: card,
                guid: format!("guid{number}"),
                has_link: true,
                ..Card::default()
            }],
            addresses: vec![Address {
                card,
                address: address(number),
            }],
            processes: vec![Process {
                pid: 100 + u64::from(number),
                manager: Name::new("slurm"),
                job: "1".to_owned(),
                ..Process::default()
            }],
            ..Snapshot::default()
        };
        let mut job = Self((0..hosts).map(host).collect());
        for (own, far) in pairs.iter().flat_map(|&(a, b)| [(a, b), (b, a)]) {
            job.0[own as usize].qps.push(QpRecord {
                card,
                qpn: 10 + far,
                addr: address(own),
                peer: address(far),
                peer_qpn: 10 + own,
                udp_sport: (50_000 + own * far + own + far) as u16,
                timeout: 20,
                retry_cnt: 7,
                mtu: 4096,
                created_at: BEGAN.into(),
                connected_at: (BEGAN + 100).into(),
                posted: ROUNDS,
                posted_modulus: 1024,
                state: Word::new("RTS"),
                tx_packets: 500,
                rx_packets: 500,
                ..QpRecord::default()
            });
        }
        job
    }

    /// Four hosts, each connected to each.
    fn new() -> Self {
        Self::of(4, &[(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)])
    }

    fn qp(&mut self, own: u32, far: u32) -> &mut QpRecord {
        let mut qps = self.0[own as usize].qps.iter_mut();
        qps.find(|it| it.peer == address(far)).unwrap()
    }

    fn process(&mut self, host: usize) -> &mut Process {
        &mut self.0[host].processes[0]
    }

    /// The next round's message has arrived, and has been acknowledged.
    fn send(&mut self, own: u32, far: u32) {
        let qp = self.qp(own, far);
        qp.posted += 1;
        qp.tx_packets += 4;
        qp.rx_packets += 1;
        let qp = self.qp(far, own);
        qp.rx_packets += 4;
        qp.tx_packets += 1;
    }

    fn lose(&mut self, own: u32, far: u32) {
        let qp = self.qp(own, far);
        qp.posted += 1;
        qp.sq_psn += 4;
        qp.tx_packets += 12;
        qp.new_timeouts = 2;
        qp.stall = Stall::NoAnswer;
    }

    fn refuse(&mut self, own: u32, far: u32) {
        let qp = self.qp(own, far);
        qp.posted += 1;
        qp.sq_psn += 1;
        qp.new_rx_rnr_naks = 9;
        qp.stall = Stall::NoBuffer;
    }

    fn end(&mut self, host: usize, ago_ms: u64, signal: u64, exit_code: u64) {
        let process = self.process(host);
        process.state = ProcessState::Left;
        process.signal = signal;
        process.exit_code = exit_code;
        process.ended_at = NOW - ago_ms;
        for qp in &mut self.0[host].qps {
            qp.state = Word::default();
            qp.stall = Stall::None;
            qp.ended_at = (NOW - ago_ms).into();
        }
    }

    fn end_unseen(&mut self, host: usize) {
        self.0[host].qps.clear();
        self.0[host].processes.clear();
    }

    fn set_clock_back(&mut self, host: usize, ms: u64) {
        let back = |time: u64| time.saturating_sub(ms);
        let snapshot = &mut self.0[host];
        snapshot.host.start -= ms;
        snapshot.host.end -= ms;
        snapshot.processes[0].ended_at = back(snapshot.processes[0].ended_at);
        for qp in &mut snapshot.qps {
            for time in [&mut qp.created_at, &mut qp.connected_at, &mut qp.ended_at] {
                *time = back(time.ms()).into();
            }
        }
    }

    fn verdict(&self) -> Value {
        let mut snapshots = self.0.clone();
        let cluster = Cluster::new(&mut snapshots);
        let verdict = Verdict::new(&cluster, |_| true);
        let writer = Writer { verdict: &verdict };
        assert!(writer.to_text().contains("Job 1"));
        writer.to_json(&[])
    }

    /// Writes each finding as its fault and the one that is blamed, or the candidates after a `?`.
    fn says(&self) -> String {
        let name = |suspect: &Value| {
            let names = ["host", "address", "kind"].map(|key| suspect[key].as_str());
            names.into_iter().flatten().next().unwrap().to_owned()
        };
        let line = |finding: &Value| {
            let fault = finding["fault"].as_str().unwrap();
            let candidates = finding["candidates"].as_array().unwrap();
            let candidates: BTreeSet<String> = candidates.iter().map(name).collect();
            match &finding["blamed"] {
                Value::Null => format!("{fault}? {}", Vec::from_iter(candidates).join(" ")),
                blamed => format!("{fault} {}", name(blamed)),
            }
        };
        let verdict = self.verdict();
        let lines: Vec<String> = verdict["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(line)
            .collect();
        lines.join("; ")
    }
}

/// Nothing gets to h3, and the others have gone on with the round.
fn deaf_host() -> Job {
    let mut job = Job::new();
    job.lose(0, 3);
    job.lose(1, 3);
    job.send(0, 1);
    job
}

/// The other ranks of a ring have entered the next round, and h2 has not.
fn late_rank() -> Job {
    let mut job = Job::of(4, &RING);
    for (own, far) in [(0, 1), (1, 0), (0, 3), (3, 0), (1, 2), (3, 2)] {
        job.send(own, far);
    }
    job
}

#[test]
fn two_witnesses_name_a_card_only_if_one_of_them_has_worked_in_that_round() {
    let mut job = Job::new();
    job.lose(0, 3);
    job.lose(1, 3);
    assert_eq!(job.says(), "drops? h0 h1 h3 paths");
    assert_eq!(deaf_host().says(), "drops h3");
    job.lose(2, 3);
    assert_eq!(job.says(), "drops h3");
}

#[test]
fn a_card_between_two_faults_is_not_their_common_end() {
    let mut job = Job::new();
    job.lose(0, 1);
    job.lose(1, 2);
    assert_eq!(job.says(), "drops? h0 h1 h2 paths");
}

#[test]
fn a_card_that_still_receives_from_another_is_not_blamed() {
    let mut job = deaf_host();
    job.qp(3, 2).received = 100;
    job.qp(3, 2).new_rx_packets = 100;
    assert_eq!(job.says(), "drops? h0 h1 paths");
}

#[test]
fn the_next_job_does_not_clear_a_card_that_has_been_repaired() {
    let mut job = deaf_host();
    for own in [0, 1] {
        let qp = job.qp(own, 3);
        qp.timeouts = 3;
        qp.new_timeouts = 0;
        qp.quiet_since = (NOW - 75_000).into();
    }
    (0..4).for_each(|host| job.end(host, 60_000, SIGTERM, 0));
    assert_eq!(job.says(), "drops h3");

    for (old, mut new) in job.0.iter_mut().zip(Job::new().0) {
        new.processes[0].number = 1;
        new.processes[0].job = "2".to_owned();
        for qp in &mut new.qps {
            qp.process = 1;
            qp.created_at = (NOW - 10_000).into();
            qp.connected_at = (NOW - 9_900).into();
            (qp.sent, qp.received, qp.new_rx_packets) = (100, 100, 125);
        }
        old.processes.append(&mut new.processes);
        old.qps.append(&mut new.qps);
    }
    assert_eq!(job.says(), "drops h3");

    // Another card has once had h3's address, and the next job's counts happen to fit the old ones.
    let mut stray = job.qp(3, 0).clone();
    stray.created_at = (BEGAN - 60_000).into();
    stray.connected_at = stray.created_at;
    (stray.tx_packets, stray.rx_packets) = (0, 0);
    job.0[2].qps.push(stray);
    let sent = job.qp(0, 3).tx_packets;
    for qp in job.0[3].qps.iter_mut().filter(|it| it.process == 1) {
        qp.rx_packets = sent;
    }
    assert_eq!(job.says(), "drops h3");
}

#[test]
fn a_card_is_not_blamed_for_a_peer_whose_packets_to_another_are_overdue() {
    let mut job = deaf_host();
    job.qp(0, 2).sq_psn = 8;
    job.qp(0, 2).tx_packets += 8;
    assert_eq!(job.says(), "drops? paths rail");
}

#[test]
fn a_request_is_overdue_only_if_its_far_end_was_seen_later() {
    let mut job = Job::new();
    for own in 0..3 {
        job.qp(own, 3).sq_psn = 64;
    }
    // A QP can be given any PSN.
    assert_eq!(job.says(), "");
    (0..3).for_each(|own| job.qp(own, 3).tx_packets += 64);
    assert_eq!(job.says(), "drops h3");
    job.0[3].host.start -= 2000;
    job.0[3].host.end -= 2000;
    assert_eq!(job.says(), "");
    assert!(job.verdict()["remarks"][0]
        .as_str()
        .unwrap()
        .ends_with("Try again."));
}

#[test]
fn a_host_without_a_snapshot_is_missing_and_is_blamed_once_it_gives_no_answer() {
    let mut job = Job::new();
    job.0.pop();
    assert_eq!(job.verdict()["missing"][0], "10.0.0.3");
    assert_eq!(job.says(), "");
    job.lose(0, 3);
    assert_eq!(job.says(), "drops 10.0.0.3");
}

#[test]
fn the_only_host_with_a_snapshot_is_not_blamed_for_the_silence_of_the_others() {
    let mut job = Job::new();
    job.0.truncate(1);
    (1..4).for_each(|far| job.lose(0, far));
    assert_eq!(
        job.says(),
        "drops? 10.0.0.1 10.0.0.2 10.0.0.3 h0 paths rail"
    );
}

#[test]
fn a_card_whose_other_connection_loses_nothing_is_not_blamed_for_a_loss() {
    let mut job = Job::new();
    for far in 0..2 {
        job.qp(3, far).new_tx_sequence_naks = 20;
        job.qp(3, far).received = 2000;
    }
    job.qp(0, 1).received = 2000;
    // By chance, a few packets can all arrive.
    job.qp(3, 2).received = 300;
    assert_eq!(job.says(), "loss h3");
    job.qp(3, 2).received = 4000;
    assert_eq!(job.says(), "loss? h0 h1 paths");
}

#[test]
fn a_rare_gap_is_no_loss() {
    let mut job = Job::new();
    for (packets, expected) in [(100_000, ""), (300, "loss h3")] {
        for far in 0..3 {
            job.qp(3, far).new_tx_sequence_naks = 3;
            job.qp(3, far).received = packets;
        }
        assert_eq!(job.says(), expected);
    }
}

#[test]
fn what_a_tenant_makes_up_about_its_own_qps_blames_no_other_host() {
    // Its completions say that retries ran out, though every packet has arrived.
    let mut forged = Job::new();
    for own in 0..3 {
        forged.qp(own, 3).cause = Word::new("retries_exceeded");
        forged.qp(own, 3).failed_at = NOW.into();
    }
    assert!(forged.verdict()["findings"]
        .as_array()
        .unwrap()
        .iter()
        .all(|it| it["blamed"].is_null()));

    // It aims its QPs at a host on which it has none, with or without that host's numbers.
    let mut aimed = Job::new();
    aimed.end_unseen(3);
    for own in 0..3 {
        aimed.lose(own, 3);
        aimed.qp(own, 3).rx_packets = 0;
    }
    assert!(!aimed.says().contains("drops"));
    let card = aimed.0[3].cards[0].name;
    aimed.0[3].foreign = (10..13)
        .map(|qpn| Foreign {
            card,
            qpn,
            peer_qpn: 13,
        })
        .collect();
    assert_eq!(aimed.says(), "drops? h0 h1 h2 h3 paths");
    aimed.0.pop();
    assert_eq!(aimed.says(), "drops? 10.0.0.3 h0 h1 h2 paths");
}

#[test]
fn a_rank_that_gave_up_is_not_blamed_for_the_timeouts_that_follow() {
    let mut job = Job::new();
    job.lose(1, 0);
    job.qp(1, 0).cause = Word::new("retries_exceeded");
    job.qp(1, 0).failed_at = (NOW - 60_000).into();
    job.end(1, 60_000, 0, 1);
    job.lose(2, 1);
    job.lose(3, 1);
    assert_eq!(job.says(), "drops? h0 h1 paths");
}

#[test]
fn a_signal_out_of_the_blue_names_a_rank() {
    for (signal, ago_ms, expected) in [
        (SIGKILL, 5000, "killed h2"),
        (SIGSEGV, 5000, "killed h2"),
        // The others may be about to end too, as the job is cancelled.
        (SIGSEGV, 0, "ended? h2"),
        // It may have given up on another.
        (SIGABRT, 5000, "ended? h2"),
    ] {
        let mut job = Job::new();
        job.end(2, ago_ms, signal, 0);
        assert_eq!(job.says(), expected);
    }
}

#[test]
fn a_cancelled_job_blames_nobody_whatever_its_counts_and_clocks_say() {
    for signal in [SIGTERM, SIGKILL] {
        let mut job = late_rank();
        (0..4).for_each(|host| job.end(host, 9000, signal, 0));
        assert_eq!(job.says(), "");
        job.set_clock_back(1, 3_000_000);
        assert_eq!(job.says(), "");
    }
}

#[test]
fn a_killed_rank_among_those_that_were_asked_to_end_is_blamed_if_it_was_first() {
    for (ago_ms, clock_ms, expected) in [
        (9800, 0, "killed h2"),
        (9050, 0, "ended? h2"),
        // A launcher kills a rank that outlasts its request.
        (8000, 0, ""),
        (8000, 2000, ""),
    ] {
        let mut job = Job::new();
        [0, 1, 3]
            .into_iter()
            .for_each(|host| job.end(host, 9000, SIGTERM, 0));
        job.end(2, ago_ms, SIGKILL, 0);
        job.set_clock_back(2, clock_ms);
        assert_eq!(job.says(), expected, "{ago_ms} {clock_ms}");
    }
}

#[test]
fn the_text_has_the_newest_job_however_many_older_ones_are_blamed() {
    let pairs: Vec<(u32, u32)> = (0..26).map(|it| (2 * it, 2 * it + 1)).collect();
    let mut jobs = Job::of(52, &pairs);
    for host in (2..52).step_by(2) {
        jobs.end(host, 9000, SIGKILL, 0);
        jobs.end(host + 1, 5000, SIGTERM, 0);
        jobs.process(host).job = format!("old{host}");
        jobs.process(host + 1).job = format!("old{host}");
    }
    jobs.lose(0, 1);
    let cluster = Cluster::new(&mut jobs.0);
    let verdict = Verdict::new(&cluster, |_| true);
    let text = Writer { verdict: &verdict }.to_text();
    assert_eq!(text.matches(": blame ").count(), 19, "{text}");
    assert!(text.contains("\nJob 1: ") && text.contains(". Undecided."));
    assert!(text.contains("--json has 6 more findings."));
}

#[test]
fn a_killed_rank_beside_a_faulty_card_is_a_candidate() {
    let mut job = deaf_host();
    job.end(2, 5000, SIGKILL, 0);
    assert_eq!(job.says(), "drops h3; killed? h2");
}

#[test]
fn a_rank_that_is_gone_is_only_a_candidate_for_a_user() {
    let mut job = Job::new();
    job.end_unseen(2);
    job.0.iter_mut().for_each(|it| it.host.has_records = false);
    assert_eq!(job.says(), "ended? h2");
}

#[test]
fn a_job_that_is_suspended_or_goes_on_without_a_process_blames_nobody() {
    let mut job = late_rank();
    (0..4).for_each(|host| job.process(host).state = ProcessState::Stopped);
    assert_eq!(job.says(), "");
    let mut job = Job::new();
    job.end(2, 5000, SIGKILL, 0);
    job.qp(0, 1).sent = 5;
    assert_eq!(job.says(), "");
}

#[test]
fn the_rank_that_others_wait_for_is_named_though_it_may_be_writing_a_checkpoint() {
    let mut job = late_rank();
    assert_eq!(job.says(), "waited_for h2");
    job.process(2).state = ProcessState::Blocked;
    assert_eq!(job.says(), "waited_for h2");
    let evidence = job.verdict()["findings"][0]["evidence"].to_string();
    assert!(evidence.contains("checkpoint"), "{evidence}");

    let mut idle = Job::new();
    idle.process(2).state = ProcessState::Blocked;
    assert_eq!(idle.says(), "blocked? h2");
}

#[test]
fn a_count_that_has_wrapped_is_no_wait_for_a_peer_that_never_posts() {
    let mut job = Job::of(4, &RING);
    for (own, far) in RING {
        job.qp(own, far).posted = 2;
        job.qp(far, own).posted = 0;
    }
    assert_eq!(job.says(), "");
    // Each rank passes on what it gets, so those after h2 are one message further each.
    for (own, far, posted) in [(3, 0, 3), (0, 1, 4), (1, 2, 5)] {
        job.qp(own, far).posted = posted;
    }
    assert_eq!(job.says(), "waited_for h2");
}

#[test]
fn the_last_card_to_speak_may_have_met_a_failed_rail() {
    let mut job = Job::new();
    for (own, far) in [(0, 1), (0, 2), (1, 2)] {
        job.send(own, far);
        job.send(far, own);
    }
    (0..3).for_each(|far| job.lose(3, far));
    assert_eq!(job.says(), "drops? h3 paths rail");
}

#[test]
fn two_dead_hosts_are_no_failed_rail() {
    let mut job = Job::new();
    for (own, far) in [(0, 2), (0, 3), (1, 2), (1, 3)] {
        job.lose(own, far);
    }
    job.0.truncate(2);
    assert_eq!(job.says(), "drops? 10.0.0.2 10.0.0.3 paths rail");
}

#[test]
fn a_qp_is_overtaken_by_one_that_was_made_later_whatever_its_number() {
    for (created_at, expected) in [
        (BEGAN + 1, "drops paths"),
        (BEGAN - 1, "drops? h0 h1 paths"),
    ] {
        for qpn in [2, 20] {
            let mut job = Job::new();
            job.send(0, 1);
            let [mut sender, mut receiver] = [(0, 1), (1, 0)].map(|it| job.qp(it.0, it.1).clone());
            (sender.qpn, sender.peer_qpn, sender.created_at) = (qpn, qpn, created_at.into());
            (receiver.qpn, receiver.peer_qpn, receiver.posted) = (qpn, qpn, 0);
            job.lose(0, 1);
            job.qp(0, 1).posted -= 1;
            job.0[0].qps.push(sender);
            job.0[1].qps.push(receiver);
            assert_eq!(job.says(), expected, "{qpn}");
        }
    }
}

#[test]
fn a_psn_that_wraps_during_the_snapshot_clears_no_card() {
    let mut job = Job::new();
    job.qp(1, 0).new_tx_sequence_naks = 11_000;
    for (own, far, packets) in [(1, 0, 2 << 24), (0, 1, 900), (1, 2, 900), (2, 0, 900)] {
        job.qp(own, far).new_rx_packets = packets;
        job.qp(own, far).received = packets % (1 << 24);
    }
    assert_eq!(job.says(), "loss? h0 h1 paths");
}

#[test]
fn a_psn_that_has_wrapped_to_where_it_was_is_no_lost_request() {
    let mut job = Job::new();
    let sender = job.qp(0, 1);
    sender.sq_psn += 1 << 18;
    sender.tx_packets += 1 << 18;
    job.qp(1, 0).new_rx_packets = 1 << 24;
    assert_eq!(job.says(), "");
    job.qp(1, 0).new_rx_packets = 0;
    assert_eq!(job.says(), "drops? h0 h1 paths");
}

#[test]
fn a_crash_is_blamed_if_it_came_too_early_to_be_a_part_of_a_cancel() {
    for (asked_ago_ms, expected) in [
        ([8000, 8010, 8020], "killed h2"),
        // The ranks take their time to end, so h2 may have been asked too.
        ([8000, 7500, 7600], "ended? h2"),
    ] {
        let mut job = Job::new();
        job.end(2, 9000, SIGSEGV, 0);
        for (host, ago_ms) in [0, 1, 3].into_iter().zip(asked_ago_ms) {
            job.end(host, ago_ms, SIGTERM, 0);
        }
        assert_eq!(job.says(), expected);
    }
}

#[test]
fn a_watchdog_that_ends_a_victim_first_changes_nothing() {
    for (signal, exit_code) in [(SIGABRT, 0), (0, 1), (SIGTERM, 0)] {
        let mut job = late_rank();
        (0..4).for_each(|host| job.end(host, 9000, SIGTERM, 0));
        job.end(1, 13_000, signal, exit_code);
        assert_eq!(job.says(), "waited_for h2");
    }
}

#[test]
fn only_the_last_of_a_chain_of_refusals_is_blamed() {
    let mut job = Job::of(4, &[(3, 0), (0, 1), (1, 2)]);
    job.refuse(0, 1);
    job.refuse(1, 2);
    assert_eq!(job.says(), "no_receives h2");
    job.process(3).state = ProcessState::Stopped;
    assert_eq!(job.says(), "stopped h3");
}

#[test]
fn a_rank_that_refuses_may_be_waiting_for_one_that_it_has_never_heard_from() {
    let mut job = Job::new();
    for (own, far) in [(0, 3), (3, 0)] {
        let qp = job.qp(own, far);
        (qp.posted, qp.tx_packets, qp.rx_packets) = (0, 0, 0);
    }
    job.refuse(1, 0);
    job.refuse(2, 0);
    assert_eq!(job.says(), "no_receives? h0 h3");
    job.send(3, 1);
    assert_eq!(job.says(), "no_receives h0");
}

#[test]
fn two_cards_with_one_address_are_both_named_once_that_does_harm() {
    let mut job = Job::new();
    let card = job.0[2].cards[0].name;
    job.0[2].addresses.push(Address {
        card,
        address: address(3),
    });
    assert_eq!(job.says(), "");
    job.lose(0, 3);
    assert_eq!(job.says(), "address? h2 h3");
}

#[test]
fn no_value_of_a_snapshot_makes_the_verdict_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut job = late_rank();
        let mut any = || [0, 1, 3, NOW, u64::MAX / 2, u64::MAX][random.usize(..6)];
        for snapshot in &mut job.0 {
            (snapshot.host.start, snapshot.host.end) = (any(), any());
            snapshot.cards[0].link_lost_at = vec![any(), any(), any()];
            let process = &mut snapshot.processes[0];
            (process.signal, process.exit_code, process.ended_at) = (any(), any(), any());
            process.state = [ProcessState::Running, ProcessState::Left][any() as usize % 2];
            for qp in &mut snapshot.qps {
                (qp.tx_packets, qp.rx_packets) = (any(), any());
                (qp.posted, qp.posted_modulus) = (any() as u16, any() as u16);
                (qp.timeout, qp.retry_cnt) = (any() as u8, any() as u8);
                (qp.sq_psn, qp.new_tx_sequence_naks) = (any() as u32, any() as u16);
                (qp.created_at, qp.connected_at) = (any().into(), any().into());
                (qp.failed_at, qp.ended_at) = (any().into(), any().into());
                qp.stall = [Stall::None, Stall::NoAnswer, Stall::NoBuffer][any() as usize % 3];
                qp.cause = Word::new(["", "retries_exceeded"][any() as usize % 2]);
            }
        }
        job.verdict();
    }
}
