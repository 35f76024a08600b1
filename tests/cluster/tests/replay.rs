// SPDX-License-Identifier: GPL-2.0

//! What `blame` says of three real training jobs. `STRAGGLER_TRACES` is the folder of their traces.

use std::path::Path;

use ionic_cluster::{
    replay::{replay, replay_file},
    score::{blame, default_tool},
};
use serde_json::Value;

/// Returns the fault and the host of each finding that blames a host or a part of one.
fn blamed_in(name: &str) -> Vec<[String; 2]> {
    let folder = std::env::var("STRAGGLER_TRACES").unwrap();
    let snapshots = replay_file(&Path::new(&folder).join(format!("{name}.csv.gz"))).unwrap();
    let verdict = blame(&default_tool(), &["--json"], &snapshots).unwrap();
    let verdict: Value = serde_json::from_str(&verdict).unwrap();
    assert_eq!(verdict["attempts"][0]["state"], "moves");
    let blamed = |finding: &Value| {
        let host = finding["blamed"]["host"].as_str()?;
        Some([finding["fault"].as_str()?, host].map(str::to_owned))
    };
    let findings = verdict["findings"].as_array().unwrap();
    findings.iter().filter_map(blamed).collect()
}

#[test]
#[cfg_attr(not(has_traces), ignore = "STRAGGLER_TRACES names no folder of traces")]
fn the_worker_that_was_slowed_is_named() {
    assert_eq!(blamed_in("AR"), [["slow_rank", "host1"]]);
}

#[test]
#[cfg_attr(not(has_traces), ignore = "STRAGGLER_TRACES names no folder of traces")]
fn uneven_sequences_blame_no_host() {
    assert_eq!(blamed_in("SE"), [[""; 2]; 0]);
}

#[test]
#[cfg_attr(not(has_traces), ignore = "STRAGGLER_TRACES names no folder of traces")]
fn a_stage_with_more_work_blames_no_host() {
    assert_eq!(blamed_in("ST"), [[""; 2]; 0]);
}

const HEADER: &str = "step,rank,dp_rank,stage,optype,mb_id,start_ts,duration\n";

#[test]
fn a_replay_has_the_waits_of_three_steps_of_its_trace() {
    let step = |step| {
        format!(
            "{step},0,0,0,forward-compute,0,0.0,0.8\n\
             {step},0,0,0,forward-send,-1,0.8,0.1\n\
             {step},8,0,1,forward-recv,-1,0.3,0.6\n\
             {step},8,0,1,forward-compute,0,0.9,0.6\n"
        )
    };
    let trace = HEADER.to_owned() + &[7, 8, 20, 21].map(step).concat();
    let snapshots = replay(trace.as_bytes()).unwrap();
    let total = |host: &str, key: &str| -> u64 {
        let lines = snapshots.lines().filter(|it| it.contains(host));
        let progress = lines.filter_map(|it| it.split_once(" progress "));
        let fields = progress.map(|it| serde_json::from_str::<Value>(it.1).unwrap());
        fields.filter_map(|it| it[key].as_u64()).sum()
    };
    // Each of the three may be a sample longer or shorter.
    assert!(total("host1/", "busy_ms").abs_diff(300) <= 15);
    assert!(total("host2/", "waited_ms").abs_diff(1800) <= 15);
    assert_eq!(total("host1/", "waited_ms"), 0);
    assert_eq!(total("host2/", "busy_ms"), 0);
    assert_eq!(total("host1/", "bytes"), 3 * 1_250_000_000);
}

#[test]
fn a_trace_that_cannot_be_played_is_refused() {
    for (rows, reason) in [
        ("", "no rows"),
        ("1,0,0,0,gc,0,-1,1\n", "negative time"),
        ("1,0,0,1,gc,0,0,1\n", "no rank"),
        (
            "1,0,0,0,forward-send,0,0,1\n1,1,0,1,gc,0,0,1\n",
            "do not match",
        ),
    ] {
        let error = replay(format!("{HEADER}{rows}").as_bytes()).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
}
