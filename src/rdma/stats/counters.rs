// SPDX-License-Identifier: GPL-2.0

//! The traits through which a driver gives its counters.
//!
//! Implement [`Counters`], and return [`PmaCounters`] from it if the device has the standard
//! counters. Every method may sleep, and any user can cause a read. A `lifespan` says how old the
//! values may be.

use core::{
    num::NonZeroU32,
    time::Duration, //
};

use kernel::{
    prelude::*,
    types::Opaque, //
};

use super::Table;
use crate::{
    bindings,
    os, //
};

/// Whose counters a [`Table`] lists.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// The device's counters, which only sysfs shows. None of them is optional.
    Device,
    /// The port's counters, which sysfs and netlink show.
    Port,
    /// A set's counters, which netlink shows. If sets or the port have none, no QP can be bound.
    Set,
}

/// The `struct rdma_hw_stats` of a device and of its port.
pub(crate) trait Counters: Send + Sync {
    /// Returns the names of the counters of `scope`, if it has any. An empty table counts as none.
    /// The registration asks once, and makes a copy.
    fn table(&self, scope: Scope) -> Option<&Table>;

    /// Fills `values` with the counters of the device or of the port, from index `first` on.
    fn get_hw_stats(&self, scope: Scope, lifespan: Duration, first: usize, values: &mut [u64]);

    /// Switches the port's optional counter at `index`. All start off.
    fn modify_hw_stat(&self, _index: usize, _enable: bool) -> Result {
        Err(os::unsupported())
    }

    /// Returns the standard counters, if the device has them. The answer never changes.
    fn pma(&self) -> Option<&dyn PmaCounters> {
        None
    }
}

/// The sets of QPs whose counters are summed, for `counter::Operations`.
pub(crate) trait Sets {
    /// Makes an empty set, and returns its id, which is unique on the device.
    fn create_set(&self) -> Result<NonZeroU32>;

    /// Forgets a set. The set may still have unlisted members, which leave later.
    fn destroy_set(&self, set: u32);

    /// Returns how many QPs netlink can list in a set, with or without the optional counters.
    fn listable_qps(&self, optional: bool) -> usize;

    /// Counts a bind by hand that was refused because the set's list was full.
    fn count_refused_bind(&self);

    /// Returns the lowest number of a member of `set`, from `first` on.
    fn next_member(&self, set: u32, first: u32) -> Option<u32>;

    /// Brings a set's values up to date, however long the device takes.
    fn refresh_set(&self, set: u32, lifespan: Duration);

    /// Fills in the value of each counter of [`Scope::Set`], and does not wait for the device.
    fn read_set(&self, set: u32, values: &mut [u64]);
}

/// The standard counters of InfiniBand's performance management agent.
pub(crate) trait PmaCounters {
    /// Returns what the port's sysfs directory `counters/` shows.
    fn port_counters(&self, lifespan: Duration) -> PortCounters;
}

/// The fields of `struct ib_pma_portcounters` that apply to Ethernet. The others read as zero.
pub(crate) struct PortCounters {
    /// What the port has sent.
    pub(crate) xmit: Traffic,
    /// What the port has received.
    pub(crate) rcv: Traffic,
    /// The packets that arrived damaged.
    pub(crate) rcv_errors: u64,
    /// How often the link has gone down.
    pub(crate) link_downed: u64,
}

/// One direction of a port's traffic.
#[derive(Clone, Copy)]
pub(crate) struct Traffic {
    /// The bytes of all packets.
    pub(crate) bytes: u64,
    /// The packets for one receiver.
    pub(crate) unicast_packets: u64,
    /// The packets for a group.
    pub(crate) multicast_packets: u64,
}

impl Traffic {
    /// Returns the packets of both kinds.
    pub(crate) fn packets(&self) -> u64 {
        self.unicast_packets.saturating_add(self.multicast_packets)
    }
}

/// A borrowed `struct ib_qp` whose creation is complete.
#[repr(transparent)]
pub(crate) struct IbQp(Opaque<bindings::ib_qp>);

impl IbQp {
    /// # Safety
    ///
    /// `raw` is a QP that exists throughout `'a`.
    pub(in crate::rdma) unsafe fn from_raw<'a>(raw: *mut bindings::ib_qp) -> &'a Self {
        // SAFETY: `Self` is a transparent wrapper, and the caller vouches for the lifetime.
        unsafe { &*raw.cast() }
    }

    /// Returns the C struct, for a tracepoint.
    pub(crate) fn as_raw(&self) -> *mut bindings::ib_qp {
        self.0.get()
    }

    /// Returns the QP's number.
    pub(crate) fn qp_num(&self) -> u32 {
        // SAFETY: The QP is borrowed, and its number is fixed.
        unsafe { (*self.as_raw()).qp_num }
    }
}

/// The size in bytes of a netlink reply, header included.
pub(crate) const NETLINK_MESSAGE_SIZE: usize = bindings::RDMA_RS_NLMSG_GOODSIZE;
