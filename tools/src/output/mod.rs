// SPDX-License-Identifier: GPL-2.0

//! The forms in which results leave the tool.

pub mod json;
pub mod lines;
pub mod picture;
pub mod prometheus;
pub mod snapshot;
pub mod table;
pub mod text;
pub mod verdict;

use std::io::{self, Write};

/// Tells the operator something besides the results.
pub fn tell(note: &str) {
    // There is nowhere to report that standard error is closed.
    let _ = writeln!(io::stderr(), "ionic-rdma-jobs: {}", text::printable(note));
}
