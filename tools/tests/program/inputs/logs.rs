// SPDX-License-Identifier: GPL-2.0

//! Input that has several snapshots of a host, or more than fits in memory.

use std::{fs::File, os::unix::fs::FileExt, process::Command};

use serde_json::json;

use super::{blame, recording, sample, text_of, verdict, Snapshot, SAMPLE};
use crate::host::{Host, Outcome};

#[test]
fn the_later_of_two_snapshots_counts_in_either_order() {
    let mut healthy = sample();
    for snapshot in &mut healthy {
        snapshot.shift(60_000);
        snapshot.records.retain(|(kind, _)| kind != "qp");
    }
    let (healthy, faulty) = (text_of(&healthy), recording(SAMPLE));
    assert_eq!(verdict("", &[&healthy, &faulty])["findings"], json!([]));
    assert_eq!(verdict("", &[&faulty, &healthy])["findings"], json!([]));
}

#[test]
fn a_job_is_judged_from_logs_that_later_jobs_have_appended_to() {
    let logs = sample().into_iter().map(|own| {
        let mut earlier = own.clone();
        earlier.shift(-60_000);
        earlier.records.retain(|(kind, _)| kind != "qp");
        let mut later = earlier.clone();
        later.shift(86_400_000);
        later
            .each("process")
            .for_each(|it| it["job"] = json!("5000"));
        text_of(&[earlier, own, later])
    });
    let logs: Vec<String> = logs.collect();
    let clean = verdict("", &[recording(SAMPLE)]);
    assert_eq!(verdict("--job 4731", &logs), clean);
    assert_eq!(verdict("--job 47*", &logs), clean);
    assert_eq!(verdict("", &logs)["findings"], json!([]));
}

#[test]
fn a_snapshot_from_the_day_before_is_pointed_out() {
    let mut snapshots = Snapshot::all_in(&recording("reported-allreduce-link_down-host3.txt"));
    let remark = "The snapshot of host3 is over an hour older than the latest.";
    assert!(!blame("", &[text_of(&snapshots)]).output.contains(remark));
    snapshots[2].shift(-86_400_000);
    assert!(blame("", &[text_of(&snapshots)]).output.contains(remark));
}

/// Runs `blame` in 64 MiB on 140 snapshots of 2,048 QPs, which together take more than half of it.
fn blame_in_little_memory(options: &str, name: fn(u32) -> String) -> Outcome {
    let mut snapshot = Snapshot::default();
    snapshot.add("host", json!({}));
    snapshot.add("card", json!({"name": "c"}));
    snapshot.add("process", json!({"job": "7"}));
    for qpn in 0..2048 {
        snapshot.add("qp", json!({"card": "c", "qpn": qpn}));
    }
    let mut text = String::new();
    for number in 0..140 {
        snapshot.records[0].1 = json!({"name": name(number), "start": number});
        // As `journalctl --reverse` has them.
        text.extend(snapshot.lines().into_iter().rev());
    }
    let host = Host::new(0);
    host.write("file", text);
    let script = format!("ulimit -v 65536 && exec \"$0\" blame {options} file");
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_ionic-rdma-jobs")]);
    Outcome::of(shell.current_dir(&host.root))
}

#[test]
fn too_much_input_gets_a_sentence() {
    let outcome = blame_in_little_memory("", |number| format!("node{number}"));
    assert_eq!((outcome.status, outcome.output.as_str()), (1, ""));
    assert_eq!(
        outcome.notes,
        "ionic-rdma-jobs: the snapshots need more than the 32 MiB of memory that blame may use \
         here; give it only the hosts of one job\n"
    );
}

#[test]
fn superseded_snapshots_take_no_memory() {
    let outcome = blame_in_little_memory("--job 7", |_| "node".to_owned());
    assert_eq!((outcome.status, outcome.notes.as_str()), (0, ""));
}

const TOO_MANY_HOSTS: &str = "ionic-rdma-jobs: blame takes the snapshots of at most 16384 hosts; \
                              give it only those of one job\n";

/// Returns the snapshots of hosts that have only a card.
fn bare_hosts(count: u32) -> Vec<Snapshot> {
    let host = |number| {
        let mut snapshot = Snapshot::default();
        snapshot.add("host", json!({"name": format!("node{number}")}));
        snapshot.add("card", json!({"name": "c"}));
        snapshot
    };
    (0..count).map(host).collect()
}

#[test]
fn the_limit_counts_hosts_and_not_their_snapshots() {
    let mut hosts = bare_hosts(16_385);
    let outcome = blame("", &[text_of(&hosts)]);
    assert_eq!(
        (outcome.status, outcome.notes.as_str()),
        (1, TOO_MANY_HOSTS)
    );
    hosts[0].records[0].1 = json!({"name": "node1", "start": 1});
    let hosts = &verdict("", &[text_of(&hosts)])["hosts"];
    assert_eq!(hosts.as_array().unwrap().len(), 16_384);
}

#[test]
fn a_large_file_is_refused_for_what_parts_of_it_show() {
    let host = Host::new(0);
    host.write("file", "");
    let file = File::create(host.root.join("file")).unwrap();
    // The file is sparse. It has no host's line, which is what the full read counts.
    for (number, snapshot) in (0..).zip(bare_hosts(16_385)) {
        let card = &snapshot.lines()[1];
        file.write_all_at(card.as_bytes(), number << 16).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_ionic-rdma-jobs"));
    let outcome = Outcome::of(command.current_dir(&host.root).args(["blame", "file"]));
    file.set_len(0).unwrap();
    assert_eq!(
        (outcome.status, outcome.notes.as_str()),
        (1, TOO_MANY_HOSTS)
    );
}
