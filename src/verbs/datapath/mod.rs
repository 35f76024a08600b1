// SPDX-License-Identifier: GPL-2.0

//! The data path of kernel users: posting, polling and flushing. Nothing here allocates or sleeps
//! once a queue exists.
//!
//! The card does not flush a failed queue. It says that the queue has stopped, and `poll_cq` then
//! completes what is left, once it has taken all that the card wrote before.
//!
//! # Locks
//!
//! A CQ's lock, then a send or a receive queue's. Both keep interrupts off. Posting takes only
//! the second, unless the queue has stopped.

mod cq;
mod encode;
mod qp;
mod qp_table;
mod queue;
mod recv;
mod send;

pub(super) use cq::{
    CqHandler,
    KernelCq, //
};
pub(super) use encode::Driver;
pub(super) use qp::{
    KernelQp,
    WorkQueue, //
};
