// SPDX-License-Identifier: GPL-2.0

//! Whose traffic it was, and why a QP failed.
//!
//! A device's [`Jobs`] has a row for each job and each peer, and the records of failures. This
//! module only observes: the verbs tell it about each QP through an [`ObservedQp`], and it calls no
//! verb. A build without `CONFIG_INFINIBAND_IONIC_RS_JOBS` has `src/no_jobs.rs` in its place.
//!
//! # Locks
//!
//! Take the mutexes in this order: the list of histories, a history's columns, its failures, its
//! ledger, and then any one of the others or the counter engine's. The sampler's comes before the
//! ledger's too. None of this module's mutexes is held during a wait for the card.

#![deny(unsafe_code)]

mod cause;
mod ends;
mod files;
#[expect(unsafe_code, reason = "a global lock has to be initialised")]
mod history;
mod ledger;
mod lineage;
mod monitor;
mod observer;
mod owner;
mod port;
mod qp;
mod records;
mod report;
mod rings;
mod rows;
mod sampler;
mod search;
mod sort;
mod subtrees;
mod text;

pub(crate) use files::{
    start,
    Files, //
};
pub(crate) use history::Histories;
pub(crate) use monitor::Jobs;
pub(crate) use observer::{
    ErrorEvents,
    ObservedQp,
    PortErrors, //
};
