// SPDX-License-Identifier: GPL-2.0

//! The data path of kernel users: posting, polling and flushing. Nothing here allocates or sleeps
//! once a queue exists.
//!
//! The card does not flush a failed queue. It says that the queue has stopped, and the poller then
//! completes what is left, once it has taken all that the card wrote before.
//!
//! # Locks
//!
//! A poller's lock, then a send or a receive queue's. Both keep interrupts off. Posting takes only
//! the second, unless the queue has stopped.

mod encode;
mod members;
mod notifier;
mod poller;
mod poster;
mod receive;
mod send;

pub(super) use notifier::Notifier;
pub(super) use poller::Poller;
pub(super) use poster::Poster;

use kernel::prelude::*;

use crate::{
    fw::cqe,
    hw::Ring,
    rdma::completion::Status, //
};

/// Where a work queue is in its life.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The QP's state does not allow requests.
    Closed,
    Open,
    /// The card has let go of the queue, but its last completions may still be in the CQ.
    Stopped,
    /// A request has been reported as failed, so all later ones are flushed.
    Flushing,
}

impl Phase {
    #[inline(always)]
    fn has_stopped(self) -> bool {
        matches!(self, Self::Stopped | Self::Flushing)
    }

    fn stop(&mut self) {
        if !self.has_stopped() {
            *self = Self::Stopped;
        }
    }
}

/// A completion that does not fit what was posted, and why.
struct Unexpected(&'static str);

const FLUSHED: u32 = cqe::Status::Flushed as u32;

fn status(raw: u32) -> Status {
    use cqe::Status as Card;
    match Card::from_raw(raw) {
        Some(Card::LocalLength) => Status::LocalLength,
        Some(Card::LocalOperation | Card::LocalScatterList) => Status::LocalOperation,
        Some(Card::LocalProtection) => Status::LocalProtection,
        Some(Card::Flushed) => Status::Flushed,
        Some(Card::MemoryManagement) => Status::WindowBind,
        Some(Card::BadResponse) => Status::BadResponse,
        Some(Card::LocalAccess) => Status::LocalAccess,
        Some(Card::RemoteInvalidRequest) => Status::RemoteInvalidRequest,
        Some(Card::RemoteAccess) => Status::RemoteAccess,
        Some(Card::RemoteOperation) => Status::RemoteOperation,
        Some(Card::RetriesExceeded) => Status::RetriesExceeded,
        Some(Card::RnrRetriesExceeded) => Status::RnrRetriesExceeded,
        Some(Card::XrcViolation) | None => Status::General,
    }
}

/// One empty record for each slot of `ring`.
fn empty_slots<T>(ring: &Ring) -> Result<KVVec<Option<T>>> {
    let count = usize::from(ring.geometry().mask()) + 1;
    let mut slots = KVVec::with_capacity(count, GFP_KERNEL)?;
    for _ in 0..count {
        slots.push(None, GFP_KERNEL)?;
    }
    Ok(slots)
}
