// SPDX-License-Identifier: GPL-2.0

//! Why a QP has failed, as far as the card says. The host tests build this file too.

use crate::{
    fw::{
        cqe::CqeStatus,
        eqe::EqeEvent, //
    },
    hw::BadCompletion,
    stats::Meaning, //
};

/// Declares [`Cause`] from one list, so that no cause lacks its name or its line in debugfs.
macro_rules! causes {
    ($($variant:ident = $name:literal,)*) => {
        /// Why a QP has failed. `docs/jobs.md` explains each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Cause {
            $($variant,)*
        }

        impl Cause {
            /// Every cause, each at the index that is its value.
            pub(super) const ALL: &[Self] = &[$(Self::$variant,)*];

            pub(super) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

causes! {
    RetriesExceeded = "retries_exceeded",
    RnrRetriesExceeded = "rnr_retries_exceeded",
    RemoteAccessError = "remote_access_error",
    RemoteInvalidRequest = "remote_invalid_request",
    RemoteOperationError = "remote_operation_error",
    LocalAccessError = "local_access_error",
    LocalOperationError = "local_operation_error",
    MemoryManagementError = "memory_management_error",
    BadScatterList = "bad_scatter_list",
    AccessViolationByPeer = "access_violation_by_peer",
    InvalidRequestByPeer = "invalid_request_by_peer",
    ReceiveBufferTooShort = "receive_buffer_too_short",
    ResponderError = "responder_error",
    DeviceStopped = "device_stopped",
    FirmwareRestarted = "firmware_restarted",
    FatalEvent = "fatal_event",
    Unknown = "unknown",
}

/// The per-QP counters that name a cause.
const COUNTERS: [(Meaning, Cause); 12] = [
    (Meaning::RetriesExceeded, Cause::RetriesExceeded),
    (Meaning::RxAccessNaks, Cause::RemoteAccessError),
    (Meaning::RxInvalidRequestNaks, Cause::RemoteInvalidRequest),
    (Meaning::RxOperationNaks, Cause::RemoteOperationError),
    (Meaning::LocalAccessErrors, Cause::LocalAccessError),
    (Meaning::LocalOperationErrors, Cause::LocalOperationError),
    (
        Meaning::MemoryManagementErrors,
        Cause::MemoryManagementError,
    ),
    (Meaning::BadScatterLists, Cause::BadScatterList),
    (Meaning::TxAccessNaks, Cause::AccessViolationByPeer),
    (Meaning::ShortReceiveBuffers, Cause::ReceiveBufferTooShort),
    (Meaning::TxInvalidRequestNaks, Cause::InvalidRequestByPeer),
    (Meaning::TxOperationNaks, Cause::ResponderError),
];

/// What the card has reported about a QP by itself, since the QP's run began.
#[derive(Clone, Copy, Default)]
pub(super) struct Evidence {
    /// The QP's first bad completion.
    pub(super) completion: Option<BadCompletion>,
    /// The QP's error event.
    pub(super) event: Option<EqeEvent>,
}

impl Evidence {
    /// Returns whether the evidence shows that the QP has failed.
    pub(super) fn shows_failure(&self) -> bool {
        self.completion.is_some() || self.event.is_some()
    }

    /// Returns the cause. `has_counted` says whether the QP has counted such an event in the same
    /// run.
    pub(super) fn cause(&self, has_counted: impl Fn(Meaning) -> bool) -> Cause {
        if let Some(cause) = self.completion.and_then(of_completion) {
            return cause;
        }
        match (self.event, of_counters(has_counted)) {
            (Some(EqeEvent::QpErrRequest), _) => Cause::InvalidRequestByPeer,
            (Some(EqeEvent::QpErrAccess), _) => Cause::AccessViolationByPeer,
            (_, Some(cause)) => cause,
            (Some(_), None) => Cause::FatalEvent,
            (None, None) => Cause::Unknown,
        }
    }
}

fn of_completion(completion: BadCompletion) -> Option<Cause> {
    Some(match CqeStatus::from_raw(completion.status)? {
        CqeStatus::WqeFlushedErr => return None,
        CqeStatus::LocalLenErr if completion.is_recv => Cause::ReceiveBufferTooShort,
        _ if completion.is_recv => Cause::ResponderError,
        CqeStatus::RetryExceeded => Cause::RetriesExceeded,
        CqeStatus::RnrRetryExceeded => Cause::RnrRetriesExceeded,
        CqeStatus::RemoteAccErr => Cause::RemoteAccessError,
        CqeStatus::RemoteInvReqErr => Cause::RemoteInvalidRequest,
        CqeStatus::RemoteOperErr => Cause::RemoteOperationError,
        CqeStatus::LocalProtErr | CqeStatus::LocalAccErr => Cause::LocalAccessError,
        CqeStatus::LocalQpOperErr => Cause::LocalOperationError,
        CqeStatus::MemMgmtOperErr => Cause::MemoryManagementError,
        CqeStatus::LocalLenErr | CqeStatus::LocalSglInvErr => Cause::BadScatterList,
        CqeStatus::BadRespErr | CqeStatus::XrcVioErr => return None,
    })
}

/// Returns whether a counter that names a cause has grown. A process cannot forge counters.
pub(super) fn counters_show_failure(has_counted: impl Fn(Meaning) -> bool) -> bool {
    COUNTERS.iter().any(|&(meaning, _)| has_counted(meaning))
}

fn of_counters(has_counted: impl Fn(Meaning) -> bool) -> Option<Cause> {
    let &(_, cause) = COUNTERS.iter().find(|(meaning, _)| has_counted(*meaning))?;
    // One counter covers both kinds of retries, so it names the cause only if there was no RNR NAK.
    if cause == Cause::RetriesExceeded && has_counted(Meaning::RxRnrNaks) {
        return None;
    }
    Some(cause)
}
