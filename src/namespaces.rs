// SPDX-License-Identifier: GPL-2.0

//! The network namespace of each card's last RDMA device, in which its next device is registered.
//!
//! When the firmware restarts, the Ethernet driver removes the auxiliary device, and later adds
//! another. Only its network device stays.

use kernel::sync::atomic::{
    Acquire,
    Atomic,
    Relaxed,
    Release, //
};

use crate::os::{
    net,
    netns::{
        Namespace,
        NetCookie, //
    },
};

/// How many namespaces are remembered. A further one replaces the oldest.
const SLOTS: usize = 1024;

struct Slot {
    /// The serial number of the network device, or 0.
    netdev: Atomic<u64>,
    cookie: Atomic<u64>,
}

static REMEMBERED: [Slot; SLOTS] = [const {
    Slot {
        netdev: Atomic::new(0),
        cookie: Atomic::new(0),
    }
}; SLOTS];
static NEXT_SLOT: Atomic<usize> = Atomic::new(0);

/// Notes the namespace that the RDMA device of `netdev` was in when it was removed.
pub(crate) fn remember(netdev: &net::Device, namespace: NetCookie) {
    let slot = &REMEMBERED[NEXT_SLOT.fetch_add(1, Relaxed) % SLOTS];
    slot.cookie.store(namespace.0, Relaxed);
    slot.netdev.store(netdev.serial_number(), Release);
}

/// Returns the namespace that was last noted for `netdev`, if it still exists. May sleep.
pub(crate) fn recall(netdev: &net::Device) -> Option<Namespace> {
    let wanted = netdev.serial_number();
    if wanted == 0 {
        return None;
    }
    let (newer, older) = REMEMBERED.split_at(NEXT_SLOT.load(Relaxed) % SLOTS);
    let mut oldest_first = Iterator::chain(older.iter(), newer);
    let slot = oldest_first.rfind(|slot| slot.netdev.load(Acquire) == wanted)?;
    Namespace::find(NetCookie(slot.cookie.load(Relaxed)))
}
