// SPDX-License-Identifier: GPL-2.0

//! Finds what holds a job up, from the snapshots of its hosts.
//!
//! `cluster` joins the ends of each connection, and `attempt` gathers the processes that ran together.
//! The evidence is in `flows`, `waits`, `progress`, `endings` and `clocks`. `cards`, `fabric` and
//! `processes` each rule out the causes that do not fit it, and `verdict` asks them in that order.

pub mod attempt;
mod cards;
mod clocks;
pub mod cluster;
pub mod codec;
mod endings;
mod fabric;
pub mod finding;
mod flows;
mod processes;
mod progress;
mod rails;
mod rates;
mod sets;
mod stragglers;
#[cfg(test)]
mod tests;
pub mod verdict;
mod waits;
