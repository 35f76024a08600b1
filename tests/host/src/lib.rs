// SPDX-License-Identifier: GPL-2.0

//! The driver's I/O-free modules, built for the host, and their tests.

// The driver uses what the tests do not.
#![allow(dead_code, unused_imports)]

extern crate self as kernel;

#[path = "../../../src/fw/mod.rs"]
mod fw;
#[path = "../../../src/stats"]
mod stats {
    pub(crate) mod descriptors;
    pub(crate) mod engine;
    pub(crate) mod known;
    pub(crate) mod meaning;
    pub(crate) mod name;
    pub(crate) mod optional;
    pub(crate) use engine::Sum;
    pub(crate) use meaning::Meaning;
}
#[path = "../../../src/jobs"]
mod jobs {
    mod cause;
    mod ends;
    mod lineage;
    mod records;
    mod rows;
    mod search;
    mod sort;
    mod subtrees;
    #[cfg(test)]
    #[path = "../../tests/host/src/tests/jobs.rs"]
    mod tests;
}
#[path = "../../../src/hw"]
mod hw {
    mod cq_ring;
    mod progress;
    mod words;
    pub(crate) use cq_ring::BadCompletion;
    /// The tests follow rings of their own.
    pub(crate) struct RingView;
    #[cfg(test)]
    #[path = "../../tests/host/src/tests/progress.rs"]
    mod progress_tests;
    #[cfg(test)]
    #[path = "../../tests/host/src/tests/cq_ring.rs"]
    mod tests;
}

mod os;
mod stand_ins;
#[cfg(test)]
mod tests;

use stand_ins::{prelude, rbtree, sync};
