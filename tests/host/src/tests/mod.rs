// SPDX-License-Identifier: GPL-2.0

mod arithmetic;
mod descriptors;
mod engine;
mod fw;
mod names;
mod table;

use fastrand::Rng;

/// Runs `property` on `count` seeds, or on the one in `$SEED`, and names the seed that fails.
/// `$MAX_SEEDS` lowers the count.
pub(crate) fn for_seeds(count: u64, property: impl Fn(&mut Rng) + std::panic::RefUnwindSafe) {
    let limit = std::env::var("MAX_SEEDS").map_or(count, |limit| limit.parse().expect("MAX_SEEDS"));
    let seeds = match std::env::var("SEED") {
        Ok(seed) => seed.parse().map(|seed| seed..=seed).expect("SEED"),
        Err(_) => 1..=count.min(limit),
    };
    for seed in seeds {
        let outcome = std::panic::catch_unwind(|| property(&mut Rng::with_seed(seed)));
        assert!(outcome.is_ok(), "to repeat this failure, set SEED={seed}");
    }
}
