// SPDX-License-Identifier: GPL-2.0

//! How much fits the RDMA core's netlink replies.
//!
//! The core puts a port's counters in one message, and each set with its list of QPs in one
//! message. A port that outgrows it cannot be read, and a set that does makes a dump go on for
//! ever. The sizes follow `drivers/infiniband/core/nldev.c`.

use super::name::Name;
use crate::rdma::stats::NETLINK_MESSAGE_SIZE;

const NEST: usize = attribute(0);
const SCALAR: usize = attribute(4);

/// The size of the message header and of the device's index and name. A device can be renamed at
/// any time, so this allows for the longest name.
const PREAMBLE: usize = 16 + SCALAR + attribute(64);

const fn attribute(payload: usize) -> usize {
    4 + payload.next_multiple_of(4)
}

fn named_entry(name: &Name) -> usize {
    NEST + attribute(name.as_bytes().len() + 1)
}

fn value_entry(name: &Name) -> usize {
    let entry = named_entry(name) + attribute(8);
    if cfg!(CONFIG_HAVE_EFFICIENT_UNALIGNED_ACCESS) {
        return entry;
    }
    // Netlink may put an empty attribute before a 64-bit value, to align the value.
    entry + attribute(0)
}

/// What is left of the two replies that list a port's counters.
pub(crate) struct PortRoom {
    /// The bytes left in the reply to `rdma statistic show`, with every optional counter on.
    values: usize,
    /// The bytes left in the reply to `rdma statistic mode`.
    status: usize,
}

impl PortRoom {
    /// Returns the room in replies that list no counter yet.
    pub(crate) fn new() -> Self {
        // Each reply also has the port's number and the table's header.
        let room = NETLINK_MESSAGE_SIZE - (PREAMBLE + SCALAR + NEST);
        Self {
            values: room,
            status: room,
        }
    }

    /// Takes the room for a counter if there is enough, and returns whether there was.
    pub(crate) fn claim(&mut self, name: &Name, optional: bool) -> bool {
        let status = named_entry(name) + SCALAR + if optional { SCALAR } else { 0 };
        let values = self.values.checked_sub(value_entry(name));
        let Some(left) = values.zip(self.status.checked_sub(status)) else {
            return false;
        };
        (self.values, self.status) = left;
        true
    }
}

/// What is left of the reply that lists one set.
pub(crate) struct SetRoom {
    left: usize,
}

impl SetRoom {
    /// Room for this many QPs is reserved, or a long table would make sets useless.
    const MIN_QPS: usize = 16;

    const QP_ENTRY: usize = NEST + SCALAR;

    /// Returns the room in a reply that lists no counter yet.
    pub(crate) fn new() -> Self {
        // Port, id, mode, QP type and process; the list of sets, this set, and its two tables.
        let fixed = PREAMBLE + 5 * SCALAR + 4 * NEST;
        Self {
            left: NETLINK_MESSAGE_SIZE - fixed,
        }
    }

    /// Takes the room for a counter if there is enough, and returns whether there was.
    pub(crate) fn claim(&mut self, name: &Name) -> bool {
        match self.left.checked_sub(value_entry(name)) {
            Some(left) if left >= Self::MIN_QPS * Self::QP_ENTRY => {
                self.left = left;
                true
            }
            _ => false,
        }
    }

    /// Returns how many QPs can be listed beside the counters claimed so far.
    pub(crate) fn qps(&self) -> usize {
        self.left / Self::QP_ENTRY
    }
}
