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
mod queue;
mod receive;
mod send;

pub(super) use notifier::Notifier;
pub(super) use poller::Poller;
pub(super) use poster::Poster;

use queue::{
    empty_slots,
    status,
    Phase,
    Unexpected,
    FLUSHED, //
};
