// SPDX-License-Identifier: GPL-2.0

//! Counters of the device, of its port and of sets of QPs.
//!
//! List the names in a [`Table`], implement [`Counters`], and pass that to the registration. A
//! device that counts for each QP also implements [`CounterSets`]. Port counters cover all QPs, bound
//! or not: this module keeps the core from adding the sets to them, and [`internals`] says how.
//!
//! Lock order: the port's `rdma_hw_stats::lock`, a QP's [`binding::Binding`], `rdma_counter::lock`,
//! `State::lists`, then whatever the driver takes. A set's own `rdma_hw_stats::lock` comes before the
//! driver's alone. Only the first two are held during a wait for the device.
//!
//! C header: [`include/rdma/rdma_counter.h`](srctree/include/rdma/rdma_counter.h)

pub(super) mod binding;
mod counters;
pub(super) mod hw_stats;
mod internals;
pub(super) mod set;
mod state;
mod table;

pub(crate) use counters::{
    netlink_message_size,
    netlink_pads_values,
    CounterSets,
    Counters,
    IbQp,
    PmaCounters,
    PortCounters,
    Scope,
    Traffic, //
};
pub(super) use state::State;
pub(crate) use table::Table;
