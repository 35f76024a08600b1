// SPDX-License-Identifier: GPL-2.0

//! Holds the simulator against snapshots that were recorded on the rig of four hosts.
//!
//! A recording does not say at which moment its fault came. So the simulator tries moments, and at
//! one of them it must give all the recording's facts. With the fault on another host it must not.

use std::{collections::BTreeMap, fs, time::Duration};

use fastrand::Rng;
use ionic_cluster::{
    scenario::{
        Activity, CardFault, Course, Direction, Fault, Job, Launcher, Library, OnError, Pattern,
        RankFault, Scenario, Stage,
    },
    simulate,
};
use serde_json::Value;

const MOMENTS: u64 = 100;
/// What a snapshot says of a QP, whenever it is taken.
const OF_STATE: &[&str] = &["state", "stall", "cause", "failed_without_link"];
const PSNS: &[&str] = &["sq_psn", "rq_psn"];
const PACKETS: &[&str] = &["tx_packets", "rx_packets"];
/// The recordings of 0.3.0 have none of these.
const POSTED: &[&str] = &["posted", "posted_modulus", "mtu", "speed_mbps"];
/// Only whether a line has these is compared.
const TIMES: &[&str] = &["created_at", "connected_at", "failed_at", "ended_at"];

struct Line {
    host: String,
    kind: String,
    fields: Value,
}

fn parse(snapshots: &str) -> Vec<Line> {
    let line = |line: &str| {
        let words: Vec<&str> = line.splitn(4, ' ').collect();
        Line {
            host: words[1].split_once('/').unwrap().0.to_owned(),
            kind: words[2].to_owned(),
            fields: serde_json::from_str(words[3]).unwrap(),
        }
    };
    snapshots.lines().map(line).collect()
}

fn recording(path: &str) -> Vec<Line> {
    parse(&fs::read_to_string(path).unwrap())
}

fn of_kind<'a>(lines: &'a [Line], kind: &'a str) -> impl Iterator<Item = &'a Line> + Clone {
    lines.iter().filter(move |it| it.kind == kind)
}

/// Returns each QP with the name of its peer's host.
fn qps(lines: &[Line]) -> Vec<(&Line, &str)> {
    let hosts: BTreeMap<_, _> = of_kind(lines, "address")
        .map(|it| (it.fields["address"].as_str(), it.host.as_str()))
        .collect();
    let peer_of = |qp: &Line| {
        *hosts
            .get(&qp.fields["peer"].as_str())
            .unwrap_or(&"a dead host")
    };
    of_kind(lines, "qp").map(|qp| (qp, peer_of(qp))).collect()
}

fn facts(lines: &[Line], counts: &[&[&str]]) -> Vec<String> {
    let fact = |line: &Line, about: &str, keys: &[&str]| {
        let values = keys.iter().map(|&key| match &line.fields[key] {
            Value::Null => String::new(),
            _ if TIMES.contains(&key) => format!(" {key}"),
            value => format!(" {key}={value}"),
        });
        format!("{} {about}:{}", line.host, values.collect::<String>())
    };
    let mut facts = Vec::new();
    for (kind, keys) in [
        ("card", &["has_link"][..]),
        ("process", &["state", "signal", "exit_code"]),
        ("unconnected", &["qps"]),
    ] {
        let keys = [keys, &counts.concat()].concat();
        facts.extend(of_kind(lines, kind).map(|line| fact(line, kind, &keys)));
    }
    let qps = qps(lines);
    for &(qp, peer) in &qps {
        // The packets of a connection that stalls depend on how long it was watched.
        let is_stalled = qps.iter().any(|&(other, its_peer)| {
            let ends = [other.host.as_str(), its_peer];
            let is_of_pair = ends.contains(&qp.host.as_str()) && ends.contains(&peer);
            is_of_pair && other.fields["stall"].is_string()
        });
        let mut keys = [OF_STATE, &counts.concat()].concat();
        keys.retain(|key| !is_stalled || !PACKETS.contains(key));
        facts.push(fact(qp, &format!("QP to {peer}"), &keys));
    }
    facts.sort();
    facts
}

/// Returns the job of tests/guest/harness/rank.c on the rig.
fn plain_job(pattern: Pattern) -> Job {
    Job::plain(vec![0, 1, 2, 3], pattern)
}

fn job_with_notices(packets: u64, timeout: u32) -> Job {
    Job {
        library: Library::Lockstep,
        bytes: packets * 1024,
        timeout,
        ..plain_job(Pattern::Shift)
    }
}

/// Returns the ring of tests/guest/blame/ccl.c.
fn ccl_job(timeout: u32) -> Job {
    Job {
        library: Library::Nccl,
        bytes: 16 * 1024,
        mtu: 4096,
        timeout,
        posted_modulus: 256,
        ..plain_job(Pattern::Ring)
    }
}

fn on_rig(job: Job, faults: &[Fault], seconds: f64) -> Scenario {
    Scenario {
        seed: 0,
        hosts: job.hosts.len(),
        cards: 1,
        speed_mbps: 100_000,
        latency: Duration::from_millis(1),
        has_ecn: false,
        timer_factor: 2.0,
        skew: Duration::ZERO,
        has_pods: false,
        has_totals: true,
        is_scraped: false,
        stages: vec![Stage {
            jobs: vec![job],
            first_qpn: 2,
            address_shift: 0,
            rounds: 1,
            moment: 0.0,
            course: Course::Moves,
            faults: faults.to_vec(),
            between_faults: Duration::from_micros(100),
            lasts: Duration::from_secs_f64(seconds),
            idle_after: None,
            is_repaired: false,
        }],
        is_root: true,
        spread: Duration::from_millis(50),
        interval: Duration::from_secs(1),
    }
}

/// The host's number is that in its name.
fn of_rank(number: usize, fault: RankFault) -> Fault {
    let host = number - 1;
    Fault::Rank {
        host,
        rank: 0,
        fault,
    }
}

fn of_card(number: usize, fault: CardFault) -> Fault {
    let host = number - 1;
    Fault::Card {
        host,
        card: 0,
        fault,
    }
}

fn on_next_host(scenario: &Scenario) -> Scenario {
    let mut moved = scenario.clone();
    let (Fault::Rank { host, .. }
    | Fault::Card { host, .. }
    | Fault::DeadHost { host }
    | Fault::SmallMtu { host }) = &mut moved.stages[0].faults[0]
    else {
        panic!("the fault has no host");
    };
    *host = (*host + 1) % scenario.hosts;
    moved
}

fn fewest_packets(lines: &[Line]) -> u64 {
    let packets = |qp: &Line| {
        PACKETS
            .iter()
            .filter_map(|&it| qp.fields[it].as_u64())
            .sum()
    };
    let counts = of_kind(lines, "qp").map(packets);
    counts.filter(|&it| it > 0).min().unwrap()
}

/// Returns the recording's facts that are missing at the moment that fits best.
fn missing_facts(recorded: &[Line], scenario: &Scenario, counts: &[&[&str]]) -> Vec<String> {
    let mut scenario = scenario.clone();
    let mut one_round = scenario.clone();
    one_round.stages[0].course = Course::Idles;
    one_round.stages[0].faults.clear();
    let in_round = fewest_packets(&parse(&simulate(&one_round).snapshots));
    let most_rounds = (fewest_packets(recorded) / in_round).max(1) as u32;

    let wanted = facts(recorded, counts);
    let mut best = wanted.clone();
    for rounds in (1..=most_rounds).rev().take(6) {
        for seed in 0..MOMENTS {
            scenario.seed = seed;
            scenario.stages[0].rounds = rounds;
            scenario.stages[0].moment = (1.3 * Rng::with_seed(seed).f64() - 0.3).max(0.0);
            let found = facts(&parse(&simulate(&scenario).snapshots), counts);
            assert_eq!(found.len(), wanted.len());
            if found == wanted {
                return Vec::new();
            }
            let pairs = wanted.iter().zip(&found).filter(|it| it.0 != it.1);
            let missing: Vec<String> = pairs.map(|it| format!("{}, not {}", it.0, it.1)).collect();
            if missing.len() < best.len() {
                best = missing;
            }
        }
    }
    best
}

#[track_caller]
fn assert_gives(path: &str, scenario: &Scenario, counts: &[&[&str]]) {
    let recorded = recording(path);
    let missing = missing_facts(&recorded, scenario, counts);
    assert!(missing.is_empty(), "{path} has {missing:#?}");
    let missing = missing_facts(&recorded, &on_next_host(scenario), counts);
    assert!(!missing.is_empty(), "{path} fits another host too");
}

fn of_tool(name: &str) -> String {
    format!("../tool/snapshots/{name}.txt")
}

fn own(name: &str) -> String {
    format!("tests/recordings/{name}.txt")
}

#[test]
fn a_hung_allreduce_is_as_on_the_rig() {
    use {CardFault::*, Direction::*, RankFault::*};
    for (name, fault) in [
        ("default-allreduce-stopped-host1", of_rank(1, Stopped)),
        ("reported-allreduce-stopped-host3", of_rank(3, Stopped)),
        (
            "default-allreduce-killed-host4",
            of_rank(4, Killed { signal: 9 }),
        ),
        (
            "default-allreduce-no_receives-host2",
            of_rank(2, PostsNoReceives),
        ),
        (
            "reported-allreduce-no_receives-host3",
            of_rank(3, PostsNoReceives),
        ),
        ("default-allreduce-card_stopped-host2", of_card(2, Stops)),
        ("default-allreduce-drops_tx-host1", of_card(1, Drops(Tx))),
        ("reported-allreduce-drops_tx-host3", of_card(3, Drops(Tx))),
        ("default-allreduce-drops_rx-host4", of_card(4, Drops(Rx))),
        ("reported-allreduce-drops_rx-host3", of_card(3, Drops(Rx))),
        ("reported-allreduce-link_down-host3", of_card(3, LinkDown)),
    ] {
        let scenario = on_rig(plain_job(Pattern::Doubling), &[fault], 1.5);
        assert_gives(&of_tool(name), &scenario, &[PSNS, PACKETS]);
    }
}

#[test]
fn a_job_that_died_of_its_errors_is_as_on_the_rig() {
    for (name, fault) in [
        ("reported-dead-link_down-host2", CardFault::LinkDown),
        (
            "reported-dead-drops_rx-host2",
            CardFault::Drops(Direction::Rx),
        ),
    ] {
        let job = Job {
            on_error: OnError::Exits,
            ..plain_job(Pattern::Doubling)
        };
        let mut scenario = on_rig(job, &[of_card(2, fault)], 12.0);
        scenario.stages[0].idle_after = Some(Duration::from_secs(1));
        scenario.stages[0].is_repaired = true;
        assert_gives(&of_tool(name), &scenario, &[PACKETS]);
    }
}

#[test]
fn two_faults_in_other_patterns_are_as_on_the_rig() {
    for (name, pattern, faults) in [
        (
            "reported-alltoall-link_down-host1-stopped-host4",
            Pattern::AllToAll,
            [
                of_card(1, CardFault::LinkDown),
                of_rank(4, RankFault::Stopped),
            ],
        ),
        (
            "reported-ring-card_stopped-host2-drops_rx-host1",
            Pattern::Ring,
            [
                of_card(2, CardFault::Stops),
                of_card(1, CardFault::Drops(Direction::Rx)),
            ],
        ),
    ] {
        let job = Job {
            hosts: vec![1, 0, 3, 2],
            ..plain_job(pattern)
        };
        let mut scenario = on_rig(job, &faults, 1.5);
        if pattern == Pattern::Ring {
            scenario.stages[0].between_faults = Duration::from_millis(100);
        }
        assert_gives(&of_tool(name), &scenario, &[PSNS, PACKETS]);
    }
}

#[test]
fn a_rank_that_never_enters_leaves_the_same_counts_as_on_the_rig() {
    let fault = of_rank(3, RankFault::NeverEnters(Activity::Sleeps));
    // The rig has repeated some packets in this job's 1,619 rounds.
    let scenario = on_rig(job_with_notices(64, 20), &[fault], 2.0);
    assert_gives(&own("host3-never-enters"), &scenario, &[PSNS]);

    let pytorch = Job {
        library: Library::Gloo,
        slices: 2,
        bytes: 2048,
        timeout: 14,
        // Gloo's data goes to the rank before.
        hosts: vec![3, 2, 1, 0],
        ..plain_job(Pattern::Ring)
    };
    let scenario = on_rig(pytorch, &[fault], 2.0);
    assert_gives(&own("pytorch-host3-never-enters"), &scenario, &[PACKETS]);
}

#[test]
fn a_dead_link_under_a_job_with_notices_is_as_on_the_rig() {
    let fault = of_card(3, CardFault::Drops(Direction::Both));
    for (name, timeout, seconds) in [
        ("host3-link-dead-both-ways", 18, 2.5),
        ("host3-cut-with-timeout-22", 22, 36.0),
    ] {
        let scenario = on_rig(job_with_notices(4, timeout), &[fault], seconds);
        assert_gives(&own(name), &scenario, &[PSNS, PACKETS]);
    }
}

#[test]
fn a_hung_job_has_posted_as_much_as_on_the_rig() {
    use {CardFault::*, RankFault::*};
    for (name, timeout, fault, seconds) in [
        (
            "ring-drops_both-host3",
            17,
            of_card(3, Drops(Direction::Both)),
            0.5,
        ),
        ("ring-leaves-host4", 17, of_rank(4, Exits { code: 0 }), 1.5),
        ("ring-restarts-host3", 19, of_card(3, FirmwareRestarts), 8.0),
        ("ring-small_mtu-host3", 17, Fault::SmallMtu { host: 2 }, 1.5),
        ("ring-wrong_rail-host3", 17, of_card(3, WrongRail), 1.5),
        ("ring_held-dead-host3", 18, Fault::DeadHost { host: 2 }, 1.5),
    ] {
        let scenario = on_rig(ccl_job(timeout), &[fault], seconds);
        let path = of_tool(&format!("default-ccl_{name}"));
        assert_gives(&path, &scenario, &[POSTED, TIMES, PSNS, PACKETS]);
    }

    // The rig has repeated a packet in this job.
    let scenario = on_rig(
        ccl_job(20),
        &[of_rank(3, NeverEnters(Activity::Sleeps))],
        1.5,
    );
    let path = of_tool("default-ccl_ring-skips-host3");
    assert_gives(&path, &scenario, &[POSTED, TIMES, PSNS]);
}

#[test]
fn a_killed_rank_whose_worker_keeps_its_qps_is_as_on_the_rig() {
    let job = Job {
        workers: Some(Duration::from_secs(600)),
        ..ccl_job(17)
    };
    let scenario = on_rig(job, &[of_rank(3, RankFault::Killed { signal: 9 })], 1.5);
    let path = of_tool("default-ccl_ring_worker600-killed-host3");
    assert_gives(&path, &scenario, &[POSTED, TIMES, PSNS, PACKETS]);
}

#[test]
fn the_records_of_a_job_that_its_watchdog_ended_are_as_on_the_rig() {
    let job = Job {
        watchdog: Some(Duration::from_secs(2)),
        launcher: Launcher::Mpirun,
        ..ccl_job(18)
    };
    let fault = of_rank(3, RankFault::NeverEnters(Activity::Sleeps));
    let recorded = recording(&of_tool("default-ccl_ring_watchdog-skips-host3"));
    let mut scenario = on_rig(job, &[fault], 6.0);
    scenario.stages[0].rounds = 3;
    // On the rig only one rank's watchdog fired, so the signals differ.
    let of_qps = |lines: &[Line]| {
        let mut facts = facts(lines, &[POSTED, TIMES, PACKETS]);
        facts.retain(|it| it.contains("QP"));
        facts
    };
    let simulated = |scenario| of_qps(&parse(&simulate(scenario).snapshots));
    assert_eq!(simulated(&scenario), of_qps(&recorded));
    assert_ne!(simulated(&on_next_host(&scenario)), of_qps(&recorded));
}

#[test]
fn the_same_qps_see_gaps_as_on_the_rig() {
    let gaps = |lines: &[Line]| {
        let mut qps = qps(lines);
        qps.retain(|it| it.0.fields["new_tx_sequence_naks"].is_u64());
        let name = |(qp, peer): &(&Line, &str)| format!("{peer} to {}", qp.host);
        let mut flows: Vec<String> = qps.iter().map(name).collect();
        flows.sort();
        flows
    };
    for (name, number, direction) in [
        ("reported-allreduce-loses_rx-host2", 2, Direction::Rx),
        ("reported-allreduce-loses_tx-host1", 1, Direction::Tx),
        ("default-allreduce-loses_both-host3", 3, Direction::Both),
    ] {
        let fault = of_card(number, CardFault::Loses(direction, 0.01));
        let scenario = on_rig(plain_job(Pattern::Doubling), &[fault], 1.0);
        let simulated = parse(&simulate(&scenario).snapshots);
        assert_eq!(gaps(&simulated), gaps(&recording(&of_tool(name))), "{name}");
    }
}
