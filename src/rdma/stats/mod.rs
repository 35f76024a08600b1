// SPDX-License-Identifier: GPL-2.0

//! Counters of the device, of its port and of sets of QPs.
//!
//! List the names in a [`Table`], implement [`Counters`], and pass that to the registration. A
//! device that counts for each QP also implements `counter::Operations`. Port counters cover all QPs,
//! bound or not: this module keeps the core from adding the sets to them, and [`workarounds`] says how.
//!
//! # Locks
//!
//! Take locks in this order: the `rdma_hw_stats::lock` of the port or the device, a QP's
//! `changing`, `rdma_counter::lock`, `CounterState::lists`, then the driver's own. A set's
//! `rdma_hw_stats::lock` is taken under none of these, and before the driver's. Only the first two
//! are held during a wait for the device.

mod counters;
pub(super) mod table;
pub(super) mod workarounds;

pub(crate) use counters::{
    Counters,
    IbQp,
    PmaCounters,
    PortCounters,
    Scope,
    Sets,
    Traffic,
    NETLINK_MESSAGE_SIZE, //
};
pub(crate) use table::Table;
pub(super) use workarounds::CounterState;
