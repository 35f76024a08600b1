// SPDX-License-Identifier: GPL-2.0

//! The driver's I/O-free modules, built for the host, and their tests.

// The driver uses what the tests do not.
#![allow(dead_code, unused_imports)]

#[path = "../../../src/counters/mod.rs"]
mod counters;
#[path = "../../../src/stats/descriptors.rs"]
mod descriptors;
#[path = "../../../src/fw/mod.rs"]
mod fw;

#[cfg(test)]
mod tests;
