// SPDX-License-Identifier: GPL-2.0

//! What the send and the receive queue have in common.

use kernel::prelude::*;

use crate::{
    fw::cqe,
    hw::Ring,
    rdma::wc::WcStatus, //
};

/// Where a work queue is in its life.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// The QP's state does not allow requests.
    Closed,
    Open,
    /// The card no longer uses the queue, but its last completions may still be in the CQ.
    Stopped,
    /// A request has been reported as failed, so all later ones are flushed.
    Flushing,
}

impl Phase {
    #[inline(always)]
    pub(super) fn has_stopped(self) -> bool {
        matches!(self, Self::Stopped | Self::Flushing)
    }

    pub(super) fn stop(&mut self) {
        if !self.has_stopped() {
            *self = Self::Stopped;
        }
    }
}

/// A completion that does not fit what was posted, and why.
pub(super) struct Unexpected(pub(super) &'static str);

pub(super) const FLUSHED: u32 = cqe::CqeStatus::WqeFlushedErr as u32;

pub(super) fn status(raw: u32) -> WcStatus {
    use cqe::CqeStatus;
    match CqeStatus::from_raw(raw) {
        Some(CqeStatus::LocalLenErr) => WcStatus::LocLenErr,
        Some(CqeStatus::LocalQpOperErr | CqeStatus::LocalSglInvErr) => WcStatus::LocQpOpErr,
        Some(CqeStatus::LocalProtErr) => WcStatus::LocProtErr,
        Some(CqeStatus::WqeFlushedErr) => WcStatus::WrFlushErr,
        Some(CqeStatus::MemMgmtOperErr) => WcStatus::MwBindErr,
        Some(CqeStatus::BadRespErr) => WcStatus::BadRespErr,
        Some(CqeStatus::LocalAccErr) => WcStatus::LocAccessErr,
        Some(CqeStatus::RemoteInvReqErr) => WcStatus::RemInvReqErr,
        Some(CqeStatus::RemoteAccErr) => WcStatus::RemAccessErr,
        Some(CqeStatus::RemoteOperErr) => WcStatus::RemOpErr,
        Some(CqeStatus::RetryExceeded) => WcStatus::RetryExcErr,
        Some(CqeStatus::RnrRetryExceeded) => WcStatus::RnrRetryExcErr,
        Some(CqeStatus::XrcVioErr) | None => WcStatus::GeneralErr,
    }
}

/// Returns one empty record for each slot of `ring`.
pub(super) fn empty_slots<T>(ring: &Ring) -> Result<KVVec<Option<T>>> {
    let count = usize::from(ring.geometry().mask()) + 1;
    let mut slots = KVVec::with_capacity(count, GFP_KERNEL)?;
    for _ in 0..count {
        slots.push(None, GFP_KERNEL)?;
    }
    Ok(slots)
}
