// SPDX-License-Identifier: GPL-2.0

//! What `blame` must achieve on simulated clusters. `CLUSTER_SEEDS` says on how many.

use ionic_cluster::{
    draw,
    score::{default_tool, Family, Outcome, Trials},
};

const SAMPLE: u64 = 300;

fn trials_of(family: Family) -> Trials {
    let seeds = std::env::var("CLUSTER_SEEDS").map_or(SAMPLE, |it| it.parse().unwrap());
    let trials = Trials::run(&default_tool(), family, 0..seeds).unwrap();
    println!("{trials}");
    trials
}

/// The targets below are not met. This keeps `blame` from falling behind what it reaches today.
fn holds_its_level(family: Family, named: f64, among_few: f64) {
    let trials = trials_of(family);
    assert!(trials.innocents() * 100 <= trials.0.len());
    assert!(trials.share(Outcome::Partly) >= named);
    assert!(trials.share(Outcome::Few) >= among_few);
}

#[test]
fn blame_holds_its_level_on_jobs_that_hang_or_die() {
    holds_its_level(draw::scenario, 0.66, 0.88);
}

#[test]
fn blame_holds_its_level_on_slow_jobs() {
    holds_its_level(draw::slow::scenario, 0.80, 0.89);
}

#[test]
#[ignore = "blame does not meet these targets yet: see docs/blame.md"]
fn blame_names_most_culprits_and_never_an_innocent() {
    let trials = trials_of(draw::scenario);
    assert_eq!(trials.innocents(), 0);
    assert!(trials.share(Outcome::Right) >= 0.90);
    assert!(trials.share(Outcome::Few) >= 0.99);
}

#[test]
#[ignore = "blame does not meet these targets yet: see docs/blame.md"]
fn blame_names_what_slows_a_job_and_never_an_innocent() {
    let trials = trials_of(draw::slow::scenario);
    assert_eq!(trials.innocents(), 0);
    assert!(trials.share(Outcome::Right) >= 0.95);
}
