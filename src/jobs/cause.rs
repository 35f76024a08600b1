// SPDX-License-Identifier: GPL-2.0

//! Why a QP has failed, as far as the card says. No I/O, so the host's tests build it too.

use crate::fw::{
    cqe::CqeStatus,
    eqe::EqeEvent, //
};

/// A name from the table in `docs/jobs.md`.
pub(crate) type Cause = &'static str;

/// The per-QP counters that name a cause, if the card calls them as it calls the port's.
const COUNTERS: [(&str, Cause); 12] = [
    ("req_tx_retry_excd_err", "retries_exceeded"),
    ("req_rx_rmt_acc_err", "remote_access_error"),
    ("req_rx_rmt_req_err", "remote_invalid_request"),
    ("req_rx_oper_err", "remote_operation_error"),
    ("req_tx_loc_acc_err", "local_access_error"),
    ("req_tx_loc_oper_err", "local_operation_error"),
    ("req_tx_mem_mgmt_err", "memory_management_error"),
    ("req_tx_loc_sgl_inv_err", "bad_scatter_list"),
    ("resp_tx_rmt_acc_err", "access_violation_by_peer"),
    ("resp_rx_loc_len_err", "receive_buffer_too_short"),
    ("resp_tx_rmt_inval_req_err", "invalid_request_by_peer"),
    ("resp_tx_rmt_oper_err", "responder_error"),
];

/// A completion with an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BadCompletion {
    /// Whether it is that of a receive.
    pub(crate) is_recv: bool,
    /// A [`CqeStatus`], if it is well formed.
    pub(crate) status: u32,
}

/// What the card has said of a QP, unasked, since that last began to run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Evidence {
    /// Its first bad completion.
    pub(crate) completion: Option<BadCompletion>,
    /// Its error event.
    pub(crate) event: Option<EqeEvent>,
}

impl Evidence {
    /// Returns whether the QP has failed, as far as this shows.
    pub(crate) fn shows_failure(&self) -> bool {
        self.completion.is_some() || self.event.is_some()
    }

    /// Returns the cause. `has_counted` says whether a counter of the QP has risen in the same time.
    pub(super) fn cause(&self, has_counted: impl Fn(&str) -> bool) -> Cause {
        if let Some(cause) = self.completion.and_then(of_completion) {
            return cause;
        }
        match (self.event, of_counters(has_counted)) {
            (Some(EqeEvent::QpErrRequest), _) => "invalid_request_by_peer",
            (Some(EqeEvent::QpErrAccess), _) => "access_violation_by_peer",
            (_, Some(cause)) => cause,
            (Some(_), None) => "fatal_event",
            (None, None) => "unknown",
        }
    }
}

fn of_completion(completion: BadCompletion) -> Option<Cause> {
    Some(match CqeStatus::from_raw(completion.status)? {
        CqeStatus::WqeFlushedErr => return None,
        CqeStatus::LocalLenErr if completion.is_recv => "receive_buffer_too_short",
        _ if completion.is_recv => "responder_error",
        CqeStatus::RetryExceeded => "retries_exceeded",
        CqeStatus::RnrRetryExceeded => "rnr_retries_exceeded",
        CqeStatus::RemoteAccErr => "remote_access_error",
        CqeStatus::RemoteInvReqErr => "remote_invalid_request",
        CqeStatus::RemoteOperErr => "remote_operation_error",
        CqeStatus::LocalProtErr | CqeStatus::LocalAccErr => "local_access_error",
        CqeStatus::LocalQpOperErr => "local_operation_error",
        CqeStatus::MemMgmtOperErr => "memory_management_error",
        CqeStatus::LocalLenErr | CqeStatus::LocalSglInvErr => "bad_scatter_list",
        CqeStatus::BadRespErr | CqeStatus::XrcVioErr => return None,
    })
}

fn of_counters(has_counted: impl Fn(&str) -> bool) -> Option<Cause> {
    let &(_, cause) = COUNTERS.iter().find(|(name, _)| has_counted(name))?;
    // One counter is for both kinds of retries, so it is clear only if the peer was always ready.
    if cause == "retries_exceeded" && has_counted("req_rx_rnr_retry_err") {
        return None;
    }
    Some(cause)
}
