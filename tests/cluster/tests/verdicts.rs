// SPDX-License-Identifier: GPL-2.0

//! What `blame` must achieve on simulated clusters. `CLUSTER_SEEDS` says on how many.

use ionic_cluster::{
    draw,
    score::{default_tool, Family, Outcome, Trials},
};

const SAMPLE: u64 = 400;

fn trials_of(family: Family) -> Trials {
    let seeds = std::env::var("CLUSTER_SEEDS").map_or(SAMPLE, |it| it.parse().unwrap());
    let trials = Trials::run(&default_tool(), family, 0..seeds).unwrap();
    println!("{trials}");
    trials
}

#[test]
#[ignore = "the tool's blame does not meet these targets yet"]
fn blame_names_most_culprits_and_never_an_innocent() {
    let trials = trials_of(draw::scenario);
    assert_eq!(trials.innocents(), 0);
    assert!(trials.share(Outcome::Right) >= 0.90);
    assert!(trials.share(Outcome::Few) >= 0.99);
}

#[test]
#[ignore = "the tool's blame does not judge slow jobs yet"]
fn blame_names_what_slows_a_job_and_never_an_innocent() {
    let trials = trials_of(draw::slow::scenario);
    assert_eq!(trials.innocents(), 0);
    assert!(trials.share(Outcome::Right) >= 0.95);
}
