// SPDX-License-Identifier: GPL-2.0

//! The port's error counters, which say whether any QP may have failed, and hint at why.

use core::time::Duration;

use crate::stats::{
    Name,
    Selection,
    Stats, //
};

/// The counters that rise when a QP fails, and what each says about the cause. The last two rise
/// whatever the cause is.
const COUNTERS: [(&str, Option<&str>); 14] = [
    ("req_tx_retry_excd_err", Some("retries_exceeded")),
    ("req_rx_rmt_acc_err", Some("remote_access_error")),
    ("req_rx_rmt_req_err", Some("remote_invalid_request")),
    ("req_rx_oper_err", Some("remote_operation_error")),
    ("req_tx_loc_acc_err", Some("local_access_error")),
    ("req_tx_loc_oper_err", Some("local_operation_error")),
    ("req_tx_mem_mgmt_err", Some("memory_management_error")),
    ("req_tx_loc_sgl_inv_err", Some("bad_scatter_list")),
    ("resp_tx_rmt_acc_err", Some("access_violation_by_peer")),
    ("resp_rx_loc_len_err", Some("receive_buffer_too_short")),
    ("resp_tx_rmt_inval_req_err", Some("invalid_request_by_peer")),
    ("resp_tx_rmt_oper_err", Some("responder_error")),
    ("req_rx_cqe_err", None),
    ("resp_rx_cqe_err", None),
];

/// The same in the block that firmware pushes, as far as that has them.
const PUSHED: [&str; 5] = [
    "rdma_req_rx_cqe_err",
    "rdma_resp_rx_cqe_err",
    "rdma_resp_tx_remote_access_err",
    "rdma_resp_tx_remote_inv_req_err",
    "rdma_resp_tx_remote_oper_err",
];

/// The values of [`COUNTERS`] and of [`PUSHED`] at one time.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    port: [u64; COUNTERS.len()],
    pushed: [u64; PUSHED.len()],
}

/// Where [`COUNTERS`] and [`PUSHED`] are on one card.
pub(super) struct ErrorCounters {
    port: Selection<{ COUNTERS.len() }>,
    pushed: Selection<{ PUSHED.len() }>,
}

impl ErrorCounters {
    pub(super) fn new(stats: &Stats) -> Self {
        Self {
            port: stats.select_of_port(COUNTERS.map(|(name, _)| name)),
            pushed: stats.select_pushed(PUSHED),
        }
    }

    /// With a `lifespan`, asks the card unless the port's values are that new.
    pub(super) fn read(&self, stats: &Stats, lifespan: Option<Duration>) -> Reading {
        Reading {
            pushed: stats.pushed_totals(&self.pushed),
            port: stats.port_totals(&self.port, lifespan),
        }
    }
}

/// Counts the *rounds* of errors: the times that a reading has shown new ones.
#[derive(Default)]
pub(super) struct PortErrors {
    last: Reading,
    pub(super) round: u64,
    /// The cause of the last errors of the port's table, if they all had the same.
    pub(super) cause: Option<&'static str>,
}

impl PortErrors {
    /// Takes in the errors from before the driver was loaded.
    pub(super) fn start(&mut self, reading: Reading) {
        self.last = reading;
    }

    /// Returns whether `reading` has errors that are new.
    pub(super) fn is_news(&self, reading: &Reading) -> bool {
        let mut port = reading.port.iter().zip(self.last.port);
        reading.pushed != self.last.pushed || port.any(|(&now, last)| now > last)
    }

    pub(super) fn update(&mut self, reading: &Reading) {
        if !self.is_news(reading) {
            return;
        }
        self.round += 1;
        let has_risen = |index: usize| reading.port[index] > self.last.port[index];
        if (0..COUNTERS.len()).any(has_risen) {
            let mut causes = (0..COUNTERS.len())
                .filter(|&at| has_risen(at))
                .filter_map(|at| COUNTERS[at].1);
            self.cause = causes.next().filter(|_| causes.next().is_none());
        }
        // Two threads can bring their readings out of order.
        for (last, &now) in self.last.port.iter_mut().zip(&reading.port) {
            *last = now.max(*last);
        }
        self.last.pushed = reading.pushed;
    }
}

/// Returns the cause that a QP's own counters show, if the card names them as it names the port's.
pub(super) fn cause_in(names: &[Name], totals: &[u64]) -> Option<&'static str> {
    let has_counted = |wanted: &str| {
        let mut counters = names.iter().zip(totals);
        counters.any(|(name, &total)| total != 0 && name.as_bytes() == wanted.as_bytes())
    };
    COUNTERS
        .iter()
        .find_map(|&(name, cause)| cause.filter(|_| has_counted(name)))
}
