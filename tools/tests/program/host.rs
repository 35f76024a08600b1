// SPDX-License-Identifier: GPL-2.0

//! A host of plain files in the driver's format.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use serde_json::Value;

pub const SCOPE: &str = "/system.slice/slurmstepd.scope";
const LEGEND: &str = "counters names=sent,timer meanings=tx_bytes,timeouts";

pub struct Host {
    pub root: PathBuf,
}

pub struct Outcome {
    pub status: i32,
    pub output: String,
    pub notes: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let done = command.output().unwrap();
        Self {
            status: done.status.code().unwrap(),
            output: String::from_utf8(done.stdout).unwrap(),
            notes: String::from_utf8(done.stderr).unwrap(),
        }
    }
}

impl Host {
    /// Makes a host with `cards` healthy and idle cards, in a folder that has the test's name.
    pub fn new(cards: usize) -> Self {
        let test = thread::current().name().unwrap().replace("::", "-");
        let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join(test);
        if root.exists() {
            fs::remove_dir_all(&root).unwrap();
        }
        let host = Self { root };
        host.write("sys/module/ionic_rdma_rs/version", "0.3.0\n");
        for card in 0..cards {
            host.write(&format!("{}/vendor", pci(card)), "0x1dd8\n");
            host.write(&format!("{}/ionic.rdma.{card}/uevent", pci(card)), "");
            host.set_port(card, 400_000, 0);
            host.set_totals(card, "");
            host.set_failures(card, 0, "");
        }
        host
    }

    pub fn write(&self, path: &str, text: impl AsRef<[u8]>) {
        let file = self.root.join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file.with_extension("new"), text).unwrap();
        fs::rename(file.with_extension("new"), file).unwrap();
    }

    pub fn set_port(&self, card: usize, speed_mbps: u64, stops: u64) {
        let text = format!(
            "status device=ionic_{card} since=1 running=1 link=1 speed_mbps={speed_mbps} job_totals=1\n\
             device names=device_stops meanings=other first=0 counts={stops}\n"
        );
        self.write(&debugfs(card, "port"), text);
    }

    pub fn set_totals(&self, card: usize, rows: &str) {
        let text = format!("status job_totals=1 age_ms=0\n{LEGEND}\n{rows}");
        self.write(&debugfs(card, "totals"), text);
    }

    pub fn set_failures(&self, card: usize, failures: u64, rows: &str) {
        let text = format!("status failures={failures}\n{LEGEND}\n{rows}");
        self.write(&debugfs(card, "failures"), text);
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ionic-rdma-jobs"));
        command
            .args(["--interval", "0.1", "--root"])
            .arg(&self.root);
        command.args(arguments.split_whitespace());
        command
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(arguments))
    }

    /// Returns the output of a run that must succeed.
    #[track_caller]
    pub fn output(&self, arguments: &str) -> String {
        let outcome = self.run(arguments);
        assert_eq!((outcome.status, outcome.notes.as_str()), (0, ""));
        outcome.output
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.output(&format!("--json {arguments}"))).unwrap()
    }
}

pub fn pci(card: usize) -> String {
    format!("sys/bus/pci/devices/0000:0{card}:00.0")
}

pub fn debugfs(card: usize, file: &str) -> String {
    format!("sys/kernel/debug/ionic_rdma_rs-0000:0{card}:00.0/{file}")
}

/// Returns the line of a process that has sent some bytes.
pub fn process(row: u64, cgroup: &str, bytes: u64) -> String {
    let times = "start=1000 end=1060";
    format!("job pid={row} process=rank cgroup={cgroup} qps=0 uid=0 row={row} {times} counts={bytes},0\n")
}
