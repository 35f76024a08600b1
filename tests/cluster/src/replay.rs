// SPDX-License-Identifier: GPL-2.0

//! Plays the communication of a real training job, and watches its first steps.
//!
//! Each rank of the trace gets a host with one card, in the order of the ranks. It enters each
//! operation at the recorded time, and the simulator decides when that ends. A trace has no sizes,
//! so each kind of operation gets the bytes that a link carries in its shortest duration.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::Read,
    path::Path,
    time::Duration,
};

use anyhow::{ensure, Context, Result};
use flate2::read::GzDecoder;
use serde::Deserialize;

use crate::{
    cluster::Cluster,
    pattern::{Program, Step},
    scenario::{Job, Library, Pattern, Scenario},
    start::CONNECTING,
    watch,
};

const STEPS: usize = 3;
const SPEED_MBPS: u64 = 100_000;
const MTU: u64 = 4096;

/// One operation of one rank. Its times are seconds from the start of its step.
#[derive(Deserialize)]
struct Row {
    step: u64,
    rank: u64,
    dp_rank: usize,
    stage: usize,
    optype: Operation,
    start_ts: f64,
    duration: f64,
}

#[derive(Clone, Copy, Deserialize, Eq, Ord, PartialEq, PartialOrd)]
#[serde(rename_all = "kebab-case")]
enum Operation {
    ForwardSend,
    ForwardRecv,
    BackwardSend,
    BackwardRecv,
    /// These two are among the ranks of one stage.
    ParamsAllGather,
    GradsReduceScatter,
    /// The first and the last stage of a pipeline share the embedding.
    EmbeddingGradsAllReduce,
    /// The trace shows no use of a card.
    #[serde(other)]
    Other,
}

struct Trace {
    replicas: usize,
    stages: usize,
    /// When each step begins, and when the last one ends.
    starts: BTreeMap<u64, Duration>,
    end: Duration,
    shortest: BTreeMap<Operation, f64>,
    /// The number and the communication of the rank at each place of `Pattern::Pipeline`.
    places: BTreeMap<usize, (u64, Vec<Row>)>,
}

/// Returns the snapshots of a trace in gzipped CSV.
pub fn replay_file(path: &Path) -> Result<String> {
    let context = || format!("cannot replay {}", path.display());
    let file = File::open(path).with_context(context)?;
    replay(GzDecoder::new(file)).with_context(context)
}

pub fn replay(csv: impl Read) -> Result<String> {
    let trace = Trace::read(csv)?;
    let (scenario, job) = (trace.scenario(), trace.job());
    let mut cluster = Cluster::new(&scenario);
    cluster.prepare_cards(0, 2);
    cluster.start(&job, |place| trace.steps(&job, place));
    cluster.run_for(CONNECTING);
    cluster.release(0..job.hosts.len(), true);
    let snapshots = watch::all_hosts(&mut cluster);
    cluster.run_for(trace.end);
    let has_ended = cluster.ranks.iter().all(|it| it.rounds == 1);
    ensure!(has_ended, "the operations of the ranks do not match");
    Ok(snapshots)
}

impl Operation {
    /// All that pass between stages have one size.
    fn kind(self) -> Self {
        match self {
            Self::ForwardRecv | Self::BackwardSend | Self::BackwardRecv => Self::ForwardSend,
            _ => self,
        }
    }
}

impl Trace {
    fn read(csv: impl Read) -> Result<Self> {
        let rows = csv::Reader::from_reader(csv).into_deserialize();
        let mut rows = rows.collect::<Result<Vec<Row>, _>>()?;
        let is_time = |it: f64| Duration::try_from_secs_f64(it).is_ok();
        let has_times = |it: &Row| is_time(it.start_ts) && is_time(it.duration);
        ensure!(rows.iter().all(has_times), "a row has a negative time");
        rows.sort_by(|a, b| a.step.cmp(&b.step).then(a.start_ts.total_cmp(&b.start_ts)));

        let count = |of: fn(&Row) -> usize| rows.iter().map(|it| of(it) + 1).max();
        let mut trace = Self {
            replicas: count(|it| it.dp_rank).context("the trace has no rows")?,
            stages: count(|it| it.stage).context("the trace has no rows")?,
            starts: BTreeMap::new(),
            end: Duration::ZERO,
            shortest: BTreeMap::new(),
            places: BTreeMap::new(),
        };
        for row in rows {
            if trace.starts.len() == STEPS && !trace.starts.contains_key(&row.step) {
                break;
            }
            trace.add(row);
        }
        let ranks: BTreeSet<u64> = trace.places.values().map(|it| it.0).collect();
        let is_whole = ranks.len() == trace.replicas * trace.stages;
        ensure!(is_whole, "a stage of a pipeline has no rank of its own");
        Ok(trace)
    }

    fn add(&mut self, row: Row) {
        let start = *self.starts.entry(row.step).or_insert(self.end);
        let end = start + Duration::from_secs_f64(row.start_ts + row.duration);
        self.end = self.end.max(end);
        let shortest = self.shortest.entry(row.optype.kind()).or_insert(f64::MAX);
        *shortest = shortest.min(row.duration);
        let place = row.dp_rank * self.stages + row.stage;
        let (_, rows) = self.places.entry(place).or_insert((row.rank, Vec::new()));
        if row.optype != Operation::Other {
            rows.push(row);
        }
    }

    fn steps(&self, job: &Job, me: usize) -> Vec<Step> {
        let (first, stage) = (me - me % self.stages, me % self.stages);
        let before = first + (stage + self.stages - 1) % self.stages;
        let after = first + (stage + 1) % self.stages;
        let other_end = first + self.stages - 1 - stage;

        let mut program = Program::new(job, false);
        // A send and a receive that begin together are one operation.
        let is_together = |a: &Row, b: &Row| (a.step, a.start_ts) == (b.step, b.start_ts);
        for rows in self.places[&me].1.chunk_by(is_together) {
            let start = self.starts[&rows[0].step] + Duration::from_secs_f64(rows[0].start_ts);
            program.steps.push(Step::Until(CONNECTING + start));
            let (mut from, mut to) = (Vec::new(), Vec::new());
            for row in rows {
                let seconds = self.shortest[&row.optype.kind()];
                let bytes = (seconds * 1e6 * SPEED_MBPS as f64 / 8.0) as u64;
                program.steps.push(Step::Size(bytes.max(MTU)));
                match row.optype {
                    Operation::ForwardSend => to.push(after),
                    Operation::ForwardRecv => from.push(before),
                    Operation::BackwardSend => to.push(before),
                    Operation::BackwardRecv => from.push(after),
                    Operation::EmbeddingGradsAllReduce if other_end != me => {
                        program.exchange(&[other_end], &[other_end]);
                    }
                    Operation::ParamsAllGather | Operation::GradsReduceScatter
                        if self.replicas > 1 =>
                    {
                        let messages = (self.replicas - 1) * job.slices;
                        let bytes = bytes / messages as u64;
                        program.steps.push(Step::Size(bytes.max(MTU)));
                        program.ring(me, self.stages, self.replicas);
                    }
                    _ => {}
                }
            }
            program.exchange(&from, &to);
        }
        program.steps
    }

    fn job(&self) -> Job {
        let ranks = || self.places.values().map(|it| it.0);
        let host_of = |rank| ranks().filter(|&other| other < rank).count();
        let replicas = self.replicas;
        Job {
            microbatches: 0,
            library: Library::Nccl,
            slices: 2,
            bytes: MTU,
            mtu: MTU,
            compute: Duration::ZERO,
            timeout: 20,
            posted_modulus: 1024,
            spins: true,
            ..Job::plain(
                ranks().map(host_of).collect(),
                Pattern::Pipeline { replicas },
            )
        }
    }

    fn scenario(&self) -> Scenario {
        let spread = Duration::from_millis(100);
        Scenario {
            seed: 0,
            hosts: self.places.len(),
            cards: 1,
            speed_mbps: SPEED_MBPS,
            latency: Duration::from_micros(5),
            has_ecn: true,
            timer_factor: 2.0,
            skew: Duration::from_millis(50),
            has_pods: false,
            has_totals: true,
            is_scraped: false,
            stages: Vec::new(),
            is_root: false,
            spread,
            interval: self.end.saturating_sub(2 * spread),
        }
    }
}
