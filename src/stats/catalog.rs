// SPDX-License-Identifier: GPL-2.0

//! The counter names that the driver adds to the firmware's, because other tools know them.

use super::meaning::Meaning::{
    self,
    *, //
};

/// A name of ours, and the meanings that it sums. The counter exists only if the firmware has a
/// counter with the first meaning.
pub(super) type Derived = (&'static str, &'static [Meaning]);

/// mlx5's optional counters, which rdma_exporter reads.
pub(super) const OPTIONAL: [Derived; 7] = [
    ("cc_rx_ce_pkts", &[RxEcnMarks]),
    ("cc_rx_cnp_pkts", &[RxCnps]),
    ("cc_tx_cnp_pkts", &[TxCnps]),
    ("rdma_rx_bytes", &[RxBytes, RxMulticastBytes]),
    ("rdma_rx_packets", &[RxPackets, RxMulticastPackets]),
    ("rdma_tx_bytes", &[TxBytes, TxMulticastBytes]),
    ("rdma_tx_packets", &[TxPackets, TxMulticastPackets]),
];

/// The names of mlx5 that exporters read. The most useful come first, as netlink may lack room for
/// all.
pub(super) const COMMON: [Derived; 17] = [
    ("out_of_buffer", &[OutOfBuffer]),
    ("out_of_sequence", &[OutOfSequence]),
    ("packet_seq_err", &[RxSequenceNaks]),
    ("local_ack_timeout_err", &[Timeouts]),
    ("rnr_nak_retry_err", &[RxRnrNaks]),
    ("np_cnp_sent", &[TxCnps]),
    ("np_ecn_marked_roce_packets", &[RxEcnMarks]),
    ("duplicate_request", &[DuplicateRequests]),
    ("implied_nak_seq_err", &[ImpliedNaks]),
    ("req_cqe_error", &[RequesterErrors]),
    ("resp_cqe_error", &[ResponderErrors]),
    ("req_remote_access_errors", &[RxAccessNaks]),
    ("resp_remote_access_errors", &[TxAccessNaks]),
    ("req_remote_invalid_request", &[RxInvalidRequestNaks]),
    ("resp_local_length_error", &[ShortReceiveBuffers]),
    ("req_cqe_flush_error", &[RequesterFlushes]),
    ("resp_cqe_flush_error", &[ResponderFlushes]),
];

/// The prefix of the pushed block's names, some of which the port's table has too.
pub(super) const PUSHED_PREFIX: &str = "lif_";

pub(super) const AGE: &str = "stats_age_ms";
pub(super) const MEMBERS: &str = "active_qps";
