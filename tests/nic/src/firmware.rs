// SPDX-License-Identifier: GPL-2.0

//! The three firmwares that the model can be: their settings and their tables of counters.

use crate::counters::names;
use crate::counters::Stat::{self, *};
use crate::settings::Settings;
use serde::{Deserialize, Serialize};

/// A counter's name, and what the model counts in it, if anything.
pub(crate) type Counter = (&'static str, Option<Stat>);

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Firmware {
    /// Ours, which counts the most.
    Default,
    /// A card as its users report it.
    Reported,
    /// The tables of AMD's emulator.
    Emulator,
}

impl Firmware {
    /// Returns `settings` with all that makes up this firmware.
    pub(crate) fn apply(self, settings: &Settings) -> Settings {
        let default = Settings::default();
        let plain = Settings {
            port_table: self,
            qp_table: self,
            payload_bytes: default.payload_bytes,
            counter_lag_us: default.counter_lag_us,
            stats_read_us: default.stats_read_us,
            reuses_failed_qps: default.reuses_failed_qps,
            port_stats_lag_ms: default.port_stats_lag_ms,
            firmware_version: default.firmware_version,
            ..settings.clone()
        };
        match self {
            Self::Default | Self::Emulator => plain,
            Self::Reported => Settings {
                payload_bytes: true,
                counter_lag_us: 11_000,
                stats_read_us: 1_300,
                reuses_failed_qps: false,
                port_stats_lag_ms: 5_000,
                firmware_version: "1.117.5-a-58".into(),
                ..plain
            },
        }
    }

    pub(crate) fn port_table(self) -> Vec<Counter> {
        match self {
            Self::Default => under_own_names(names::up_to(RxRdmaMtuDiscardPkts)),
            Self::Reported => under_own_names(names::up_to(RespRxS0TableErr)),
            Self::Emulator => [EMULATOR_PORT, EMULATOR_EVENTS].concat(),
        }
    }

    pub(crate) fn qp_table(self) -> Vec<Counter> {
        match self {
            Self::Default => under_own_names(names::QP_TABLE),
            Self::Reported => NICCTL_QP.into(),
            Self::Emulator => [EMULATOR_QP, EMULATOR_EVENTS].concat(),
        }
    }
}

fn under_own_names(stats: impl IntoIterator<Item = Stat>) -> Vec<Counter> {
    stats
        .into_iter()
        .map(|stat| (stat.name(), Some(stat)))
        .collect()
}

/// What nicctl counts for a QP, cut to 27 bytes. The names are AMD's, from
/// `docs/configuration/network-metricslist.md` of ROCm/device-metrics-exporter (Apache-2.0).
const NICCTL_QP: &[Counter] = &[
    ("sq_req_tx_num_packet", Some(TxRequestPkts)),
    ("sq_req_tx_num_send_msgs_wit", None),
    ("sq_req_tx_num_local_ack_tim", Some(TxRdmaAckTimeout)),
    ("sq_req_tx_rnr_timeout", Some(ReqRxRnrRetryErr)),
    ("sq_req_tx_times_sq_drained", None),
    ("sq_req_tx_num_cnp_sent", Some(TxRdmaCnpPkts)),
    ("sq_req_rx_num_packet", Some(RxResponsePkts)),
    ("sq_req_rx_num_pkts_with_ecn", None),
    ("sq_qcn_curr_byte_counter", Some(RequestByteLevel)),
    ("sq_qcn_num_byte_counter_exp", None),
    ("sq_qcn_num_timer_expired", None),
    ("sq_qcn_num_alpha_timer_expi", None),
    ("sq_qcn_num_cnp_rcvd", None),
    ("sq_qcn_num_cnp_processed", None),
    ("rq_rsp_tx_num_packet", Some(TxResponsePkts)),
    ("rq_rsp_tx_rnr_error", Some(RespTxRnrRetryErr)),
    ("rq_rsp_tx_num_sequence_erro", Some(RespTxPktSeqErr)),
    ("rq_rsp_tx_num_rp_byte_thres", None),
    ("rq_rsp_tx_num_rp_max_rate_h", None),
    ("rq_rsp_rx_num_packet", Some(RxRequestPkts)),
    ("rq_rsp_rx_num_send_msgs_wit", None),
    ("rq_rsp_rx_num_pkts_with_ecn", Some(RxRdmaEcnPkts)),
    ("rq_rsp_rx_num_cnps_received", Some(RxRdmaCnpPkts)),
    ("rq_rsp_rx_max_recirc_exceed", None),
    ("rq_rsp_rx_num_mem_window_in", None),
    ("rq_rsp_rx_num_dupl_with_wr_", Some(RespRxDupRequest)),
    ("rq_rsp_rx_num_dupl_read_bac", None),
    ("rq_rsp_rx_num_dupl_read_ato", None),
    ("rq_qcn_curr_byte_counter", Some(ResponseByteLevel)),
    ("rq_qcn_num_byte_counter_exp", None),
    ("rq_qcn_num_timer_expired", None),
    ("rq_qcn_num_alpha_timer_expi", None),
    ("rq_qcn_num_cnp_rcvd", None),
    ("rq_qcn_num_cnp_processed", None),
];

/// This table and the next two have AMD's names, from `src/ionic/ionic_adminq_priv.h` and
/// `ionic_datapath.h` of ROCm/rocm-ernic (GPL-2.0-or-later).
const EMULATOR_PORT: &[Counter] = &[
    ("commands", None),
    ("total_bytes_sent", Some(SendBytes)),
    ("total_bytes_received", Some(RecvBytes)),
    ("total_bytes_rdma_read", Some(ReadBytes)),
    ("total_bytes_rdma_write", Some(WriteBytes)),
];

const EMULATOR_QP: &[Counter] = &[
    ("doorbell_send", Some(SendDoorbells)),
    ("doorbell_recv", Some(RecvDoorbells)),
    ("wqes_processed", Some(SendWqes)),
    ("cqes_posted", Some(Cqes)),
    ("bytes_sent", Some(SendBytes)),
    ("bytes_received", Some(RecvBytes)),
    ("bytes_rdma_read", Some(ReadBytes)),
    ("bytes_rdma_write", Some(WriteBytes)),
];

/// The rest of both tables.
const EMULATOR_EVENTS: &[Counter] = &[
    ("req_rx_pkt_seq_err", Some(ReqRxPktSeqErr)),
    ("req_rx_rnr_retry_err", Some(ReqRxRnrRetryErr)),
    ("req_rx_remote_access_err", Some(ReqRxRmtAccErr)),
    ("req_rx_remote_inv_req_err", Some(ReqRxRmtReqErr)),
    ("req_rx_remote_oper_err", Some(ReqRxOperErr)),
    ("req_rx_implied_nak_seq_err", Some(ReqRxImplNakSeqErr)),
    ("req_rx_cqe_err", Some(ReqRxCqeErr)),
    ("req_rx_cqe_flush_err", Some(ReqRxCqeFlush)),
    ("req_rx_dup_responses", Some(ReqRxDupResponse)),
    ("req_rx_invalid_packets", Some(ReqRxInvalPkts)),
    ("req_tx_local_access_err", Some(ReqTxLocAccErr)),
    ("req_tx_local_oper_err", Some(ReqTxLocOperErr)),
    ("req_tx_memory_mgmt_err", Some(ReqTxMemMgmtErr)),
    ("resp_rx_dup_requests", Some(RespRxDupRequest)),
    ("resp_rx_out_of_buffer", Some(RespRxOutofBuf)),
    ("resp_rx_out_of_seq_pkts", Some(RespRxOutoufSeq)),
    ("resp_rx_cqe_err", Some(RespRxCqeErr)),
    ("resp_rx_cqe_flush_err", Some(RespRxCqeFlush)),
    ("resp_rx_local_len_err", Some(RespRxLocLenErr)),
    ("resp_rx_inv_request_err", Some(RespRxInvalRequest)),
    ("resp_rx_local_qp_oper_err", Some(RespRxLocOperErr)),
    ("resp_rx_out_of_atomic_res", Some(RespRxOutofAtomic)),
    ("resp_tx_pkt_seq_err", Some(RespTxPktSeqErr)),
    ("resp_tx_remote_inv_req_err", Some(RespTxRmtInvalReqErr)),
    ("resp_tx_remote_access_err", Some(RespTxRmtAccErr)),
    ("resp_tx_remote_oper_err", Some(RespTxRmtOperErr)),
    ("resp_tx_rnr_retry_err", Some(RespTxRnrRetryErr)),
    ("tx_cnp_pkts", Some(TxRdmaCnpPkts)),
    ("rx_cnp_pkts", Some(RxRdmaCnpPkts)),
    ("rx_ecn_pkts", Some(RxRdmaEcnPkts)),
];
