// SPDX-License-Identifier: GPL-2.0

//! The simulator's command line.

use std::{
    collections::BTreeMap,
    io::{stdout, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::Result;
use argh::FromArgs;
use ionic_cluster::{
    draw,
    replay::replay_file,
    scenario::Scenario,
    score::{self, Family, Kind, Outcome, Trials},
    simulate,
};

const SEEDS_SHOWN: usize = 10;

/// Simulates clusters whose jobs have faults, and scores what `ionic-rdma-jobs blame` says of them.
#[derive(FromArgs)]
struct Options {
    /// take the seeds of slow jobs, and not those of jobs that hang or die
    #[argh(switch)]
    slow: bool,
    /// the seeds to score (default 0..1000)
    #[argh(option, default = "0..1000", from_str_fn(parse_range))]
    seeds: Range<u64>,
    /// score only the seeds with this fault or pattern, as the tables name it; may be repeated
    #[argh(option)]
    only: Vec<String>,
    /// describe this seed's scenario, its truth and its verdict
    #[argh(option)]
    show: Option<u64>,
    /// print this seed's snapshots
    #[argh(option)]
    dump: Option<u64>,
    /// print the snapshots of a real job, from its trace in gzipped CSV
    #[argh(option)]
    replay: Option<PathBuf>,
    /// the program (default $IONIC_RDMA_JOBS, or else that in build/tool/debug)
    #[argh(option, default = "score::default_tool()")]
    tool: PathBuf,
}

fn parse_range(text: &str) -> Result<Range<u64>, String> {
    let range = |(start, end): (&str, &str)| Some(start.parse().ok()?..end.parse().ok()?);
    let range = text.split_once("..").and_then(range);
    range.ok_or_else(|| "expected a range such as 0..1000".to_owned())
}

fn show(tool: &Path, scenario: &Scenario) -> Result<()> {
    let simulation = simulate(scenario);
    println!("{scenario}");
    for culprit in &simulation.truth.earlier {
        println!("Earlier: {culprit:?}");
    }
    for culprit in &simulation.truth.culprits {
        println!("Truth: {culprit:?}");
    }
    if let Some(cost) = simulation.truth.cost {
        println!("Cost: {cost:.2}");
    }
    println!("\n{}", score::blame(tool, &[], &simulation.snapshots)?);
    let verdict = score::blame(tool, &["--json"], &simulation.snapshots)?;
    let outcome = score::judge(&serde_json::from_str(&verdict)?, &simulation.truth);
    println!("Outcome: {outcome:?}");
    Ok(())
}

/// Lists the first seeds that blame an innocent, or do not blame a single fault outright.
fn list_failures(trials: &Trials) {
    let mut seeds: BTreeMap<(Outcome, &str), Vec<u64>> = BTreeMap::new();
    for trial in &trials.0 {
        let is_missed = trial.kind.is_single && trial.outcome != Outcome::Right;
        if is_missed || trial.outcome == Outcome::Innocent {
            let key = (trial.outcome, trial.kind.fault.as_str());
            seeds.entry(key).or_default().push(trial.seed);
        }
    }
    for ((outcome, fault), seeds) in seeds {
        let shown = &seeds[..seeds.len().min(SEEDS_SHOWN)];
        println!("{outcome:?}, {fault}: {shown:?}");
    }
}

fn main() -> Result<()> {
    let options: Options = argh::from_env();
    if let Some(path) = &options.replay {
        return Ok(stdout().write_all(replay_file(path)?.as_bytes())?);
    }
    let family: Family = match options.slow {
        true => draw::slow::scenario,
        false => draw::scenario,
    };
    if let Some(seed) = options.dump {
        let snapshots = simulate(&family(seed)).snapshots;
        return Ok(stdout().write_all(snapshots.as_bytes())?);
    }
    if let Some(seed) = options.show {
        return show(&options.tool, &family(seed));
    }
    let is_wanted = |&seed: &u64| {
        options.only.iter().all(|name| {
            let kind = Kind::of(&family(seed));
            *name == kind.fault || name == kind.pattern
        })
    };
    let trials = Trials::run(
        &options.tool,
        family,
        options.seeds.clone().filter(is_wanted),
    )?;
    list_failures(&trials);
    print!("\n{trials}");
    Ok(())
}
