// SPDX-License-Identifier: GPL-2.0

//! The data path of kernel users: posting, polling and flushing. Nothing here allocates or sleeps
//! once a queue exists.
//!
//! The card does not flush a failed queue. It only reports that the queue has stopped. `poll_cq`
//! then flushes the remaining requests, after all completions that the card wrote before.
//!
//! # Locks
//!
//! Take a CQ's lock before a send queue's or a receive queue's. Both turn interrupts off. A post
//! takes only the queue's lock. If the queue has stopped, the post releases that and takes the
//! CQ's.

mod cq;
mod encode;
mod qp;
mod qp_table;
mod queue;
mod recv;
mod send;
mod work_queues;

pub(super) use cq::{
    CqHandler,
    KernelCq, //
};
pub(super) use encode::Driver;
pub(super) use qp::{
    KernelQp,
    WorkQueue, //
};
