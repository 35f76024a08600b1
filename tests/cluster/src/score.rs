// SPDX-License-Identifier: GPL-2.0

//! Runs `blame` on the snapshots of many seeds, and holds each verdict against the truth.

use std::{
    collections::BTreeMap,
    fmt,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Mutex,
    thread,
};

use anyhow::{ensure, Context, Result};
use serde_json::Value;

use crate::{
    scenario::{Direction, Fault, Library, Scenario},
    simulate,
    truth::{Culprit, Part, Truth},
};

const THREADS: usize = 2;
/// A fault that takes a smaller share of a job's time need not be found.
pub const LEAST_COST: f64 = 0.1;

/// What makes a scenario of a seed.
pub type Family = fn(u64) -> Scenario;

/// From the best to the worst.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Outcome {
    /// The culprit is blamed outright. If there is none, nobody is suspected.
    Right,
    /// The blame is true, but lacks the direction, the kind of fault, or the part of the host.
    Partly,
    /// The culprit is among at most three candidates.
    Few,
    Many,
    /// There are candidates, and none is a culprit.
    Astray,
    Unnoticed,
    /// Something without a fault is blamed, or a direction that works.
    Innocent,
}

const OUTCOMES: [Outcome; 7] = {
    use Outcome::{Astray, Few, Innocent, Many, Partly, Right, Unnoticed};
    [Right, Partly, Few, Many, Astray, Unnoticed, Innocent]
};

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Fit {
    No,
    Partly,
    Wholly,
}

fn list<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    value[key].as_array().map_or(&[], Vec::as_slice)
}

fn fit_of_part(suspect: &Value, part: &Part) -> Fit {
    let kind = suspect["kind"].as_str().unwrap_or_default();
    let is_on = |host: &String| suspect["host"] == *host;
    let (is_true, is_whole) = match (part, kind) {
        (Part::Process { host, pid }, "process") => (is_on(host) && suspect["pid"] == *pid, true),
        (Part::Card { host, device }, "card") => {
            (is_on(host) && suspect["device"] == *device, true)
        }
        (Part::Process { host, .. } | Part::Card { host, .. }, "host") => (is_on(host), false),
        (Part::Host { host, addresses }, "host" | "card") => {
            let has_address = addresses.iter().any(|it| suspect["address"] == *it);
            (
                is_on(host) || suspect["host"].is_null() && has_address,
                true,
            )
        }
        (Part::Rail { addresses }, "rail") => {
            let is_of_rail = |it: &Value| it.as_str().is_some_and(|it| addresses.contains(it));
            (list(suspect, "addresses").iter().any(is_of_rail), true)
        }
        (Part::Paths { udp_sports }, "paths") => {
            let is_hit = |it: &Value| it.as_u64().is_some_and(|it| udp_sports.contains(&it));
            let named = list(suspect, "udp_sports");
            (true, !named.is_empty() && named.iter().all(is_hit))
        }
        (Part::Rail { .. }, "paths") | (Part::Paths { .. }, "rail") => (true, false),
        _ => (false, false),
    };
    match (is_true, is_whole) {
        (false, _) => Fit::No,
        (true, false) => Fit::Partly,
        (true, true) => Fit::Wholly,
    }
}

fn fit(finding: &Value, suspect: &Value, culprit: &Culprit) -> Fit {
    let of_direction = match (culprit.direction, suspect["direction"].as_str()) {
        (None, _)
        | (Some(Direction::Tx), Some("tx"))
        | (Some(Direction::Rx), Some("rx"))
        | (Some(Direction::Both), Some("both")) => Fit::Wholly,
        (_, None) | (Some(Direction::Both), _) => Fit::Partly,
        _ => Fit::No,
    };
    let of_fault = match culprit.fault {
        Some(fault) if finding["fault"] != fault => Fit::Partly,
        _ => Fit::Wholly,
    };
    let of_part = fit_of_part(suspect, &culprit.part);
    of_part.min(of_direction).min(of_fault)
}

/// Returns `None` for a finding about an earlier stage.
fn judge_finding(finding: &Value, truth: &Truth) -> Option<Outcome> {
    let best_fit = |suspects: &[Value], culprits: &[Culprit]| {
        let fits = |suspect| culprits.iter().map(move |it| fit(finding, suspect, it));
        suspects.iter().flat_map(fits).max().unwrap_or(Fit::No)
    };
    let is_blame = !finding["blamed"].is_null();
    let suspects = match is_blame {
        true => std::slice::from_ref(&finding["blamed"]),
        false => list(finding, "candidates"),
    };
    Some(match best_fit(suspects, &truth.culprits) {
        Fit::No if best_fit(suspects, &truth.earlier) != Fit::No => return None,
        Fit::No if is_blame && blames_two_directions(finding, truth) => Outcome::Partly,
        Fit::No if is_blame => Outcome::Innocent,
        Fit::No => Outcome::Astray,
        Fit::Wholly if is_blame => Outcome::Right,
        Fit::Partly if is_blame => Outcome::Partly,
        _ if suspects.len() <= 3 => Outcome::Few,
        _ => Outcome::Many,
    })
}

/// Returns whether both directions of a card are blamed, and each has a fault of its own.
fn blames_two_directions(finding: &Value, truth: &Truth) -> bool {
    let blamed = &finding["blamed"];
    let has_fault = |direction| {
        let mut culprits = truth.culprits.iter().chain(&truth.earlier);
        culprits.any(|it| it.direction == direction && fit_of_part(blamed, &it.part) != Fit::No)
    };
    has_fault(Some(Direction::Tx)) && has_fault(Some(Direction::Rx))
}

/// An innocent that is blamed spoils a verdict. Otherwise its best finding counts.
pub fn judge(verdict: &Value, truth: &Truth) -> Outcome {
    let findings = list(verdict, "findings").iter();
    let outcomes: Vec<Outcome> = findings.filter_map(|it| judge_finding(it, truth)).collect();
    if outcomes.contains(&Outcome::Innocent) {
        return Outcome::Innocent;
    }
    match outcomes.into_iter().min() {
        Some(best) => best,
        None if truth.culprits.is_empty() => Outcome::Right,
        None => Outcome::Unnoticed,
    }
}

/// Returns `IONIC_RDMA_JOBS`, or else the program that `make test` builds.
pub fn default_tool() -> PathBuf {
    let built = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../build/tool/debug");
    std::env::var_os("IONIC_RDMA_JOBS").map_or(built.join("ionic-rdma-jobs"), PathBuf::from)
}

/// Returns what `blame` prints.
pub fn blame(tool: &Path, options: &[&str], snapshots: &str) -> Result<String> {
    let mut child = Command::new(tool)
        .arg("blame")
        .args(options)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run {}", tool.display()))?;
    let mut input = child.stdin.take().context("blame has no input")?;
    let written = input.write_all(snapshots.as_bytes());
    drop(input);
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "blame failed: {}", output.status);
    written?;
    Ok(String::from_utf8(output.stdout)?)
}

/// The kind of a scenario, as the tables have it.
pub struct Kind {
    pub fault: String,
    pub pattern: &'static str,
    /// Whether it has one fault, and four hosts or more. The targets are for those.
    pub is_single: bool,
}

impl Kind {
    pub fn of(scenario: &Scenario) -> Self {
        let stage = scenario.last_stage();
        let job = &stage.jobs[0];
        Self {
            fault: match stage.faults[..] {
                [] => format!("none_{}", stage.course.name()),
                [_] if job.hosts.len() < scenario.hosts => "small_jobs".to_owned(),
                [fault] => fault.name().to_owned(),
                _ => "two_faults".to_owned(),
            },
            pattern: job.pattern.name(),
            is_single: stage.faults.len() == 1 && scenario.hosts >= 4,
        }
    }

    /// Exempts a fault from the targets if it hardly slows the job, or no record can show it.
    fn exempt(&mut self, scenario: &Scenario, cost: f64) {
        let stage = scenario.last_stage();
        let (job, fault) = (&stage.jobs[0], stage.faults[0]);
        let is_counted = matches!(fault.name(), "low_speed" | "rare_loss" | "pauses");
        let reason = if cost < LEAST_COST {
            "costs_little"
        } else if job.posted_modulus == 0 && !is_counted {
            "without_rings"
        } else if job.library == Library::Plain && matches!(fault, Fault::Rank { .. }) {
            "without_notices"
        } else {
            return;
        };
        (self.fault, self.is_single) = (reason.to_owned(), false);
    }
}

pub struct Trial {
    pub seed: u64,
    pub kind: Kind,
    pub outcome: Outcome,
}

/// In the order of their seeds.
pub struct Trials(pub Vec<Trial>);

fn try_seed(tool: &Path, family: Family, seed: u64) -> Result<Trial> {
    let scenario = family(seed);
    let simulation = simulate(&scenario);
    let verdict = serde_json::from_str(&blame(tool, &["--json"], &simulation.snapshots)?)?;
    let mut kind = Kind::of(&scenario);
    if let Some(cost) = simulation.truth.cost {
        kind.exempt(&scenario, cost);
    }
    Ok(Trial {
        seed,
        kind,
        outcome: judge(&verdict, &simulation.truth),
    })
}

impl Trials {
    pub fn run(
        tool: &Path,
        family: Family,
        seeds: impl Iterator<Item = u64> + Send,
    ) -> Result<Self> {
        let seeds = Mutex::new(seeds);
        let work = || -> Result<Vec<Trial>> {
            let next_seed = || seeds.lock().expect("no thread has panicked").next();
            let trial = |seed| try_seed(tool, family, seed).with_context(|| format!("seed {seed}"));
            std::iter::from_fn(next_seed).map(trial).collect()
        };
        let mut trials = Vec::new();
        thread::scope(|scope| -> Result<()> {
            for thread in [(); THREADS].map(|()| scope.spawn(work)) {
                trials.extend(thread.join().expect("no thread has panicked")?);
            }
            Ok(())
        })?;
        trials.sort_by_key(|it| it.seed);
        Ok(Self(trials))
    }

    pub fn innocents(&self) -> usize {
        let outcomes = self.0.iter().map(|it| it.outcome);
        outcomes.filter(|&it| it == Outcome::Innocent).count()
    }

    /// Returns the share of the single faults whose outcome is at least so good.
    pub fn share(&self, worst: Outcome) -> f64 {
        let singles = self.0.iter().filter(|it| it.kind.is_single);
        let good = singles.clone().filter(|it| it.outcome <= worst);
        good.count() as f64 / singles.count() as f64
    }

    /// Writes a row for each name that `row_of` gives.
    fn table(
        &self,
        f: &mut fmt::Formatter<'_>,
        title: &str,
        row_of: impl Fn(&Kind) -> Option<&str>,
    ) -> fmt::Result {
        let mut rows: BTreeMap<&str, [usize; OUTCOMES.len()]> = BTreeMap::new();
        for trial in &self.0 {
            if let Some(row) = row_of(&trial.kind) {
                rows.entry(row).or_default()[trial.outcome as usize] += 1;
            }
        }
        write!(f, "{title:<20}")?;
        for outcome in OUTCOMES {
            write!(f, "{:>10}", format!("{outcome:?}"))?;
        }
        for (row, counts) in rows {
            write!(f, "\n{row:<20}")?;
            counts.iter().try_for_each(|it| write!(f, "{it:>10}"))?;
        }
        writeln!(f, "\n")
    }
}

impl fmt::Display for Trials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.table(f, "Single faults", |it| it.is_single.then_some(&it.fault))?;
        self.table(f, "By pattern", |it| it.is_single.then_some(it.pattern))?;
        self.table(f, "All others", |it| (!it.is_single).then_some(&it.fault))?;
        writeln!(
            f,
            "Innocents are blamed in {} of {} seeds. Of single faults on four hosts or more,\n\
             {:.1}% are blamed outright, and {:.1}% are among at most three candidates.",
            self.innocents(),
            self.0.len(),
            100.0 * self.share(Outcome::Right),
            100.0 * self.share(Outcome::Few),
        )
    }
}
