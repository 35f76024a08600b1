// SPDX-License-Identifier: GPL-2.0

//! How much fits the RDMA core's netlink replies.
//!
//! The core puts a port's counters in one message, and each set with its list of QPs in one
//! message. A port that outgrows it cannot be read, and a set that does makes a dump go on for
//! ever. The sizes follow `drivers/infiniband/core/nldev.c`.

use super::name::Name;

const NEST: usize = attribute(0);
const SCALAR: usize = attribute(4);

/// The message header, and the device's index and name. A device can be renamed at any time, so
/// this allows for the longest name.
const PREAMBLE: usize = 16 + SCALAR + attribute(64);

const fn attribute(payload: usize) -> usize {
    4 + payload.next_multiple_of(4)
}

fn named_entry(name: &Name) -> usize {
    NEST + attribute(name.as_bytes().len() + 1)
}

/// The netlink of the running kernel.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Netlink {
    /// The size of a reply in bytes, header included.
    pub(crate) message_size: usize,
    /// Whether a 64-bit value may get an empty attribute before it, to align it.
    pub(crate) pads_values: bool,
}

impl Netlink {
    fn value_entry(&self, name: &Name) -> usize {
        named_entry(name) + attribute(8) + if self.pads_values { NEST } else { 0 }
    }

    /// Returns the room for a port's counters.
    pub(crate) fn port_room(self) -> PortRoom {
        // The port number, and the table.
        let room = self.message_size.saturating_sub(PREAMBLE + SCALAR + NEST);
        PortRoom {
            netlink: self,
            values: room,
            status: room,
        }
    }

    /// Returns the room for one set's counters and QPs.
    pub(crate) fn set_room(self) -> SetRoom {
        // Port, id, mode, QP type and process; the list of sets, this set, and its two tables.
        let fixed = PREAMBLE + 5 * SCALAR + 4 * NEST;
        SetRoom {
            netlink: self,
            left: self.message_size.saturating_sub(fixed),
        }
    }
}

/// What is left of the two replies that list a port's counters.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PortRoom {
    netlink: Netlink,
    /// In the reply to `rdma statistic show`, with every optional counter on.
    values: usize,
    /// In the reply to `rdma statistic mode`.
    status: usize,
}

impl PortRoom {
    /// Takes the room for a counter if there is enough, and returns whether there was.
    pub(crate) fn claim(&mut self, name: &Name, optional: bool) -> bool {
        let status = named_entry(name) + SCALAR + if optional { SCALAR } else { 0 };
        let values = self.values.checked_sub(self.netlink.value_entry(name));
        let Some(left) = values.zip(self.status.checked_sub(status)) else {
            return false;
        };
        (self.values, self.status) = left;
        true
    }
}

/// What is left of the reply that lists one set.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SetRoom {
    netlink: Netlink,
    left: usize,
}

impl SetRoom {
    /// No counter is given the room of these QPs, or a long table would make sets useless.
    const MIN_QPS: usize = 16;

    const QP_ENTRY: usize = NEST + SCALAR;

    /// Takes the room for a counter if there is enough, and returns whether there was.
    pub(crate) fn claim(&mut self, name: &Name) -> bool {
        match self.left.checked_sub(self.netlink.value_entry(name)) {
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
