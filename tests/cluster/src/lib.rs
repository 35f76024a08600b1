// SPDX-License-Identifier: GPL-2.0

//! A seeded simulator of clusters, which writes the snapshots that their hosts would give.
//!
//! `draw` makes a `Scenario` of a seed, and `simulate` plays it message by message. `score` holds
//! the verdict of the real `blame` against the truth. Nothing here shares code with the tool.
//! `replay` plays the trace of a real job in place of a scenario.

mod cluster;
pub mod draw;
mod faults;
mod launcher;
mod pattern;
mod ports;
mod rank;
mod records;
pub mod replay;
mod rings;
pub mod scenario;
pub mod score;
mod simulate;
mod snapshot;
mod start;
mod transport;
pub mod truth;
mod watch;

pub use simulate::{simulate, Simulation};
