// SPDX-License-Identifier: GPL-2.0

//! What the tool knows of counters, cards, QPs and jobs. Nothing here does I/O.

pub mod card;
pub mod counts;
pub mod file;
pub mod job;
pub mod name;
pub mod narrow;
pub mod rings;
pub mod sample;
pub mod snapshot;
