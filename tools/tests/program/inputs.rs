// SPDX-License-Identifier: GPL-2.0

//! `blame` on snapshots as people bring them.

mod damage;
mod forms;
mod logs;

use std::{collections::BTreeMap, fs, path::PathBuf, process::Command};

use serde_json::{json, Value};

use crate::host::{Host, Outcome};

const SAMPLE: &str = "reported-allreduce-drops_tx-host3.txt";

fn in_project(path: &str) -> PathBuf {
    PathBuf::from(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR")))
}

fn recording(name: &str) -> String {
    fs::read_to_string(in_project(&format!("tests/tool/snapshots/{name}"))).unwrap()
}

/// A snapshot that a test can change. It is written by other code than the tool's.
#[derive(Clone, Default)]
struct Snapshot {
    /// Each line's kind and object, but for the last. The host's is the first.
    records: Vec<(String, Value)>,
    /// Whether it is written as 0.3.0 does, with no `sum`.
    is_old: bool,
}

impl Snapshot {
    /// Returns those of a recording, by their hosts' names.
    fn all_in(text: &str) -> Vec<Self> {
        let mut all: BTreeMap<&str, Self> = BTreeMap::new();
        for line in text.lines() {
            let [_, tag, kind, object] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
                panic!("{line}");
            };
            if kind != "end" {
                let object = serde_json::from_str(object).unwrap();
                all.entry(tag).or_default().add(kind, object);
            }
        }
        all.into_values().collect()
    }

    fn add(&mut self, kind: &str, object: Value) {
        self.records.push((kind.to_owned(), object));
    }

    fn each<'a>(&'a mut self, kind: &'a str) -> impl Iterator<Item = &'a mut Value> {
        let records = self.records.iter_mut();
        records.filter(move |it| it.0 == kind).map(|it| &mut it.1)
    }

    /// Says that it was taken so much later.
    fn shift(&mut self, ms: i64) {
        for key in ["start", "end"] {
            let time = &mut self.records[0].1[key];
            *time = json!(time.as_i64().unwrap() + ms);
        }
    }

    fn lines(&self) -> Vec<String> {
        let body = |(kind, object): &(String, Value)| {
            format!("{kind} {object}").replace('\u{202e}', r"\u202e")
        };
        let mut bodies: Vec<String> = self.records.iter().map(body).collect();
        let crc = crc32fast::hash(bodies.concat().as_bytes());
        let crcs = bodies.iter().map(|it| crc32fast::hash(it.as_bytes()));
        bodies.push(match self.is_old {
            true => format!("end {}", json!({"crc": crc})),
            false => format!(
                "end {}",
                json!({"crc": crc, "sum": crcs.map(u64::from).sum::<u64>()})
            ),
        });
        let name = self.records[0].1["name"].as_str().unwrap();
        let name = percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC);
        let line = |body| format!("ionic-snapshot/1 {name}/{crc:08x} {body}\n");
        bodies.iter().map(line).collect()
    }
}

fn sample() -> Vec<Snapshot> {
    Snapshot::all_in(&recording(SAMPLE))
}

fn text_of(snapshots: &[Snapshot]) -> String {
    snapshots.iter().flat_map(Snapshot::lines).collect()
}

/// Runs `blame` on files that have these contents, and are called `file0` and so on.
fn blame(options: &str, contents: &[impl AsRef<[u8]>]) -> Outcome {
    let host = Host::new(0);
    let mut command = Command::new(env!("CARGO_BIN_EXE_ionic-rdma-jobs"));
    command.current_dir(&host.root).arg("blame");
    command.args(options.split_whitespace());
    for (number, content) in contents.iter().enumerate() {
        host.write(&format!("file{number}"), content);
        command.arg(format!("file{number}"));
    }
    Outcome::of(&mut command)
}

/// Returns the JSON of a run that has no problem.
#[track_caller]
fn verdict(options: &str, contents: &[impl AsRef<[u8]>]) -> Value {
    let outcome = blame(&format!("--json {options}"), contents);
    assert_eq!((outcome.status, outcome.notes.as_str()), (0, ""));
    serde_json::from_str(&outcome.output).unwrap()
}
