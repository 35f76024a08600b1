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
#[test]
fn blame_holds_its_level_on_jobs_that_hang_or_die() {
    let trials = trials_of(draw::scenario);
    assert!(trials.innocents() <= trials.0.len().div_ceil(1000));
    let mut healthy = trials
        .0
        .iter()
        .filter(|it| it.kind.fault.starts_with("none"));
    assert!(healthy.all(|it| it.outcome != Outcome::Innocent));
    assert!(trials.share(Outcome::Right) >= 0.66);
    assert!(trials.share(Outcome::Few) >= 0.91);
}

/// Each of these seeds has evidence that points at a healthy card or rank at first sight.
#[test]
fn blame_names_no_innocent_in_rare_scenarios() {
    let seeds = [
        23122, 25120, 29351, 31752, 32499, 32940, 41438, 41671, 43676, 59767,
    ];
    let trials = Trials::run(&default_tool(), draw::scenario, seeds.into_iter()).unwrap();
    assert_eq!(trials.innocents(), 0, "{trials}");
    let seeds = [8142, 75418, 76535, 87923];
    let trials = Trials::run(&default_tool(), draw::slow::scenario, seeds.into_iter()).unwrap();
    assert_eq!(trials.innocents(), 0, "{trials}");
}

/// In each of these seeds, too few flows are slow to tell the card from their paths.
#[test]
fn blame_names_a_card_whose_link_is_full_of_other_traffic() {
    let seeds = [70021, 70039, 70068];
    let trials = Trials::run(&default_tool(), draw::slow::scenario, seeds.into_iter()).unwrap();
    assert_eq!(trials.share(Outcome::Right), 1.0, "{trials}");
}

#[test]
fn blame_names_no_innocent_in_a_slow_job_and_holds_its_level() {
    let trials = trials_of(draw::slow::scenario);
    assert_eq!(trials.innocents(), 0);
    assert!(trials.share(Outcome::Right) >= 0.86);
    assert!(trials.share(Outcome::Few) >= 0.96);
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
fn blame_names_what_slows_a_job() {
    assert!(trials_of(draw::slow::scenario).share(Outcome::Right) >= 0.95);
}
