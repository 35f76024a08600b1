// SPDX-License-Identifier: GPL-2.0

//! Talking to the card.
//!
//! Each object on the card has an owner here, which holds the memory that the card was given for
//! it. Dropping the owner makes the card let go first: by a destroy command, or by stopping the
//! card if that fails. If even the reset fails, the memory is leaked.
//!
//! # Locks
//!
//! In the order in which they may be taken; all but the first keep interrupts off:
//!
//! 1. The mutex that serialises stopping the card.
//! 2. A shard of [`listeners::Listeners`]. Listeners run under it, and may take their own locks.
//! 3. That of the commands in flight.
//!
//! An event queue's lock, and that of the processes that wait for their turn, are the last taken.

#[forbid(unsafe_code)]
mod admin;
#[forbid(unsafe_code)]
mod admin_queue;
#[forbid(unsafe_code)]
mod admission;
#[forbid(unsafe_code)]
mod ah;
mod buffer;
#[forbid(unsafe_code)]
mod card;
#[forbid(unsafe_code)]
mod commands;
#[forbid(unsafe_code)]
mod cq;
#[forbid(unsafe_code)]
mod event_queue;
#[forbid(unsafe_code)]
mod history;
#[forbid(unsafe_code)]
mod listeners;
#[forbid(unsafe_code)]
mod memory;
#[forbid(unsafe_code)]
mod mr;
#[forbid(unsafe_code)]
mod object;
mod parent;
#[forbid(unsafe_code)]
mod qp;
#[forbid(unsafe_code)]
mod ring;
#[forbid(unsafe_code)]
pub(crate) mod tally;

pub(crate) use admin::BACKGROUND_COMMANDS;
pub(crate) use admission::Admission;
pub(crate) use ah::Ah;
pub(crate) use buffer::Buffer;
pub(crate) use card::Card;
pub(crate) use cq::Cq;
pub(crate) use listeners::Listener;
pub(crate) use memory::{
    Loan,
    QueueMemory, //
};
pub(crate) use mr::Mr;
pub(crate) use parent::{
    Bell,
    ControllerMemory,
    DoorbellPage,
    Parent, //
};
pub(crate) use qp::{
    Qp,
    QpId,
    QpSetup, //
};
pub(crate) use ring::{
    Geometry,
    Inbox,
    Ring, //
};
