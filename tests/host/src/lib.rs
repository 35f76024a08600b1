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
    pub(crate) mod name;
    pub(crate) mod optional;
}

mod os;
mod stand_ins;
#[cfg(test)]
mod tests;

use stand_ins::{prelude, rbtree, xarray};
