// SPDX-License-Identifier: GPL-2.0

//! What a job's own user may see of its QPs and their processes at one moment.

use std::collections::{BTreeMap, BTreeSet};

/// The states in which a QP carries traffic.
const RUNNING: [&str; 3] = ["RTR", "RTS", "SQD"];

pub fn is_running(state: &str) -> bool {
    RUNNING.contains(&state)
}

/// The sums by meaning that the driver lists for a QP, since its creation.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sums {
    pub tx_packets: u64,
    pub rx_packets: u64,
    pub timeouts: u64,
    pub rx_rnr_naks: u64,
    pub tx_sequence_naks: u64,
    pub rx_ecn_marks: u64,
    pub rx_cnps: u64,
}

/// What the driver says of a process with each of its QPs, listed or recorded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Owner {
    pub pid: u64,
    pub name: String,
    pub cgroup: String,
    /// When the process started, which tells it from another with the same pid.
    pub start: u64,
    /// This field and the following ones are 0 while the process lives.
    pub ended_at: u64,
    pub signal: u64,
    pub exit_code: u64,
}

/// An RC QP as netlink lists it. Only its own user and root get the fields from `owner` on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ListedQp {
    pub qpn: u64,
    pub peer_qpn: u64,
    pub state: &'static str,
    pub sq_psn: u64,
    pub rq_psn: u64,
    pub owner: Owner,
    pub addr: String,
    pub peer: String,
    pub udp_sport: u64,
    pub timeout: u64,
    pub retry_cnt: u64,
    pub mtu: u64,
    pub created_at: u64,
    pub connected_at: u64,
    pub posted: u64,
    pub posted_modulus: u64,
    pub quiet_since: u64,
    /// Whether a read has shown a timeout that came after the last packet.
    pub has_timed_out: bool,
    pub cause: String,
    pub sums: Sums,
}

impl ListedQp {
    /// Returns whether the QP has a peer. The peer of another user's QP is hidden.
    pub fn is_connected(&self) -> bool {
        !self.peer.is_empty()
    }

    /// Returns whether the QP is the caller's to see, and has yet to get a peer.
    pub fn is_unconnected(&self) -> bool {
        self.state == "INIT" && self.owner.pid != 0 && !self.is_connected()
    }
}

/// The threads of one process.
#[derive(Clone, Default)]
pub struct Threads {
    pub are_stopped: bool,
    /// Each thread that waits in the kernel and takes no signal, and how often it has gone to sleep.
    pub blocked: BTreeSet<(u64, u64)>,
    /// Each thread that is on a CPU, or waits for one.
    pub busy: BTreeSet<u64>,
}

#[derive(Default)]
pub struct Sample {
    /// In milliseconds since 1970.
    pub time_ms: u64,
    /// By the device's name and the QP's number.
    pub qps: BTreeMap<(String, u64), ListedQp>,
    /// By pid.
    pub threads: BTreeMap<u64, Threads>,
}
