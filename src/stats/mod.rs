// SPDX-License-Identifier: GPL-2.0

//! Where counters come from on this card, and what the RDMA core is told.
//!
//! There are four sources, and none depends on another: the firmware's port table and its per-QP
//! table, which the [`engine`] reads, the block that it pushes by DMA, and the driver's own counts.
//!
//! The verbs own a device's [`Stats`], and each QP owns its [`QpCounters`]. The engine is private.
//!
//! # Locks
//!
//! The engine's mutex is taken before those of the optional counters and of the pushed block.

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
pub(crate) use port::PortSum;
pub(crate) use qps::QpCounters;
