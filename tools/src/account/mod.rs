// SPDX-License-Identifier: GPL-2.0

//! Totals, rates, health and stalls, worked out from readings. Nothing here does I/O.

pub mod health;
pub mod lines;
pub mod progress;
pub mod series;
pub mod stalls;
pub mod tally;

use std::rc::Rc;

use crate::model::job::{Job, NamedJob};

/// Finds the names that a job's cgroup lacks.
pub type Namer<'a> = dyn FnMut(Job) -> Rc<NamedJob> + 'a;

#[cfg(test)]
fn unnamed(job: Job) -> Rc<NamedJob> {
    Rc::new(NamedJob {
        job,
        number: None,
        pod: None,
    })
}
