// SPDX-License-Identifier: GPL-2.0

//! Where counters come from on this card, and what the RDMA core is told.
//!
//! There are four independent sources: the firmware's port table and its per-QP table, which the
//! [`engine`] reads, the block that the firmware pushes by DMA, and the driver's own counts.
//!
//! The verbs own a device's [`Stats`], and each QP owns its [`QpCounters`]. The engine is private.
//!
//! # Locks
//!
//! A reader takes its `Admission` permit, then the engine's mutex, then the mutex of the optional
//! counters or of the pushed block. None of these mutexes is held during a wait for the card. The
//! engine posts commands, so its mutex comes before the spinlocks of [`crate::hw`].

#![forbid(unsafe_code)]

mod catalog;
mod columns;
mod counters;
mod descriptors;
mod engine;
mod firmware;
mod known;
mod layout;
mod meaning;
mod name;
mod netlink;
mod optional;
mod port;
mod port_sums;
mod pushed;
mod qps;
mod reader;
mod selection;
mod sets;
mod software;

pub(crate) use columns::Column;
pub(crate) use counters::{
    probe,
    Stats, //
};
pub(crate) use engine::Sum;
pub(crate) use meaning::Meaning;
pub(crate) use port_sums::PortSum;
pub(crate) use qps::QpCounters;
