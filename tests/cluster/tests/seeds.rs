// SPDX-License-Identifier: GPL-2.0

//! What holds of the scenarios that seeds give, and of the scorer.

use std::collections::{BTreeMap, BTreeSet};

use ionic_cluster::{
    draw,
    scenario::Direction,
    score::{judge, Family, Kind, Outcome, LEAST_COST},
    simulate,
    truth::{Culprit, Part, Truth},
};
use serde_json::{json, Value};

#[test]
fn a_seed_always_gives_the_same_snapshots() {
    for family in [draw::scenario, draw::slow::scenario] {
        for seed in 0..20 {
            let [first, second] = [(); 2].map(|()| simulate(&family(seed)).snapshots);
            assert!(first == second, "seed {seed}");
        }
    }
}

#[test]
fn the_seeds_have_every_fault_in_every_pattern_and_up_to_256_hosts() {
    assert_covers(draw::scenario, 21);
    assert_covers(draw::slow::scenario, 9);
}

#[test]
fn nine_of_ten_slow_faults_of_each_kind_cost_a_tenth_of_the_time() {
    let mut costs: BTreeMap<String, Vec<f64>> = BTreeMap::new();
    for scenario in (0..600)
        .map(draw::slow::scenario)
        .filter(|it| it.hosts <= 32)
    {
        let Some(cost) = simulate(&scenario).truth.cost else {
            continue;
        };
        costs
            .entry(Kind::of(&scenario).fault)
            .or_default()
            .push(cost);
    }
    for (fault, costs) in costs {
        let small = costs.iter().filter(|&&it| it < LEAST_COST).count();
        println!("{fault}: {small} of {} cost less", costs.len());
        assert!(10 * small <= costs.len(), "{fault}: {costs:.2?}");
    }
}

#[track_caller]
fn assert_covers(family: Family, faults: usize) {
    let mut kinds = BTreeSet::new();
    let mut hosts = BTreeSet::new();
    for scenario in (0..10_000).map(family) {
        let kind = Kind::of(&scenario);
        hosts.insert(scenario.hosts);
        if kind.is_single && kind.fault != "small_jobs" {
            kinds.insert((kind.fault, kind.pattern));
        }
    }
    assert_eq!(kinds.len(), faults * 6);
    assert_eq!((hosts.first(), hosts.last()), (Some(&2), Some(&256)));
}

#[test]
fn the_scorer_tells_culprits_from_innocents() {
    let part = |host: &str| Part::Card {
        host: host.to_owned(),
        device: "ionic_0".to_owned(),
    };
    let truth = Truth {
        culprits: vec![Culprit {
            direction: Some(Direction::Tx),
            ..part("host1").into()
        }],
        earlier: vec![part("host9").into()],
        cost: None,
    };
    let card = |host: &str, direction: Option<&str>| {
        let device = "ionic_0";
        json!({"kind": "card", "host": host, "device": device, "direction": direction})
    };
    let blames = |suspect: Value| json!({"blamed": suspect});
    let suspects = |hosts: &[&str]| {
        let candidates: Vec<Value> = hosts.iter().map(|it| card(it, None)).collect();
        json!({"blamed": null, "candidates": candidates})
    };
    let right = blames(card("host1", Some("tx")));
    for (findings, expected) in [
        (json!([right]), Outcome::Right),
        (json!([right, blames(card("host9", None))]), Outcome::Right),
        (json!([blames(card("host1", None))]), Outcome::Partly),
        (
            json!([blames(json!({"kind": "host", "host": "host1"}))]),
            Outcome::Partly,
        ),
        (json!([suspects(&["a", "b", "host1"])]), Outcome::Few),
        (json!([suspects(&["a", "b", "c", "host1"])]), Outcome::Many),
        (json!([suspects(&["a", "b"])]), Outcome::Astray),
        (json!([]), Outcome::Unnoticed),
        (json!([blames(card("host9", None))]), Outcome::Unnoticed),
        (
            json!([blames(card("host1", Some("rx")))]),
            Outcome::Innocent,
        ),
        (
            json!([blames(card("host1", Some("both")))]),
            Outcome::Innocent,
        ),
        (
            json!([right, blames(card("host2", None))]),
            Outcome::Innocent,
        ),
        (
            json!([blames(json!({"kind": "process", "host": "host1"}))]),
            Outcome::Innocent,
        ),
        (json!([blames(json!({"kind": "paths"}))]), Outcome::Innocent),
    ] {
        assert_eq!(
            judge(&json!({"findings": findings}), &truth),
            expected,
            "{findings}"
        );
    }
}
