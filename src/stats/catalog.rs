// SPDX-License-Identifier: GPL-2.0

//! The counters that tools know by name, and the firmware's counters that mean the same.

/// A name of ours, and the firmware's names whose sum it is. It exists if the first of them does.
pub(super) type Derived = (&'static str, &'static [&'static str]);

/// mlx5's optional counters, which rdma_exporter reads.
pub(super) const OPTIONAL: [Derived; 7] = [
    ("cc_rx_ce_pkts", &["rx_rdma_ecn_pkts"]),
    ("cc_rx_cnp_pkts", &["rx_rdma_cnp_pkts"]),
    ("cc_tx_cnp_pkts", &["tx_rdma_cnp_pkts"]),
    (
        "rdma_rx_bytes",
        &["rx_rdma_ucast_bytes", "rx_rdma_mcast_bytes"],
    ),
    (
        "rdma_rx_packets",
        &["rx_rdma_ucast_pkts", "rx_rdma_mcast_pkts"],
    ),
    (
        "rdma_tx_bytes",
        &["tx_rdma_ucast_bytes", "tx_rdma_mcast_bytes"],
    ),
    (
        "rdma_tx_packets",
        &["tx_rdma_ucast_pkts", "tx_rdma_mcast_pkts"],
    ),
];

/// mlx5's names that node_exporter reads, those that operators look at first on top.
pub(super) const COMMON: [Derived; 17] = [
    ("out_of_buffer", &["resp_rx_outof_buf"]),
    ("out_of_sequence", &["resp_rx_outouf_seq"]),
    ("packet_seq_err", &["req_rx_pkt_seq_err"]),
    ("local_ack_timeout_err", &["tx_rdma_ack_timeout"]),
    ("rnr_nak_retry_err", &["req_rx_rnr_retry_err"]),
    ("np_cnp_sent", &["tx_rdma_cnp_pkts"]),
    ("np_ecn_marked_roce_packets", &["rx_rdma_ecn_pkts"]),
    ("duplicate_request", &["resp_rx_dup_request"]),
    ("implied_nak_seq_err", &["req_rx_impl_nak_seq_err"]),
    ("req_cqe_error", &["req_rx_cqe_err"]),
    ("resp_cqe_error", &["resp_rx_cqe_err"]),
    ("req_remote_access_errors", &["req_rx_rmt_acc_err"]),
    ("resp_remote_access_errors", &["resp_tx_rmt_acc_err"]),
    ("req_remote_invalid_request", &["req_rx_rmt_req_err"]),
    ("resp_local_length_error", &["resp_rx_loc_len_err"]),
    ("req_cqe_flush_error", &["req_rx_cqe_flush"]),
    ("resp_cqe_flush_error", &["resp_rx_cqe_flush"]),
];

/// Unicast and multicast bytes, then packets: each by its name in the port's table, and in the
/// pushed block, which stands in where the table lacks it.
pub(super) type Direction = [(&'static str, &'static str); 4];

pub(super) const SENT: Direction = [
    ("tx_rdma_ucast_bytes", "tx_rdma_ucast_bytes"),
    ("tx_rdma_mcast_bytes", "tx_rdma_mcast_bytes"),
    ("tx_rdma_ucast_pkts", "tx_rdma_ucast_packets"),
    ("tx_rdma_mcast_pkts", "tx_rdma_mcast_packets"),
];

pub(super) const RECEIVED: Direction = [
    ("rx_rdma_ucast_bytes", "rx_rdma_ucast_bytes"),
    ("rx_rdma_mcast_bytes", "rx_rdma_mcast_bytes"),
    ("rx_rdma_ucast_pkts", "rx_rdma_ucast_packets"),
    ("rx_rdma_mcast_pkts", "rx_rdma_mcast_packets"),
];

/// InfiniBand counts a packet of a wrong length as a receive error.
pub(super) const RECEIVE_ERRORS: &str = "rx_rdma_mtu_discard_pkts";

/// Goes before the names of the pushed block, some of which the port's table has too.
pub(super) const PUSHED_PREFIX: &str = "lif_";

pub(super) const AGE: &str = "stats_age_ms";
pub(super) const MEMBERS: &str = "active_qps";
