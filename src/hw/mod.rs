// SPDX-License-Identifier: GPL-2.0

//! The card: its queues, its commands and its objects.
//!
//! Each object on the card has an owner here, which holds the memory that the card was given for
//! it. Dropping the owner makes the card let go first: by a destroy command, or by stopping the
//! card if that fails. If even the reset fails, the memory is kept until one succeeds.
//!
//! A stopped card can be started again, as a new [`Generation`]. Each object remembers the one that it
//! was made in, and its commands fail in any other. Its id stays taken until it is dropped.
//!
//! # Locks
//!
//! In the order in which they may be taken; all but the first two keep interrupts off:
//!
//! 1. The mutex that serialises stopping the card.
//! 2. The mutex of the [`flusher`].
//! 3. A shard of [`handlers::HandlerTable`]. Handlers run under it, and may take their own locks.
//! 4. That of the commands in flight, or that of a [`UserRing`].
//!
//! An event queue's lock, and that of the threads that wait for their turn, are the last taken.

#![deny(unsafe_code)]

mod admin;
mod admin_queue;
mod admission;
mod ah;
mod background;
mod batch;
#[expect(unsafe_code, reason = "it touches DMA memory")]
mod buffer;
mod card;
mod commands;
mod connection;
pub(crate) mod counts;
mod cq;
mod cq_ring;
mod event_queue;
mod flusher;
mod geometry;
mod handlers;
mod history;
mod ids;
mod lif;
mod lifecycle;
mod mr;
mod object;
mod page_table;
#[expect(unsafe_code, reason = "it calls the Ethernet driver")]
mod parent;
mod qp;
mod queries;
mod ring;
mod user_ring;

pub(crate) use admission::Admission;
pub(crate) use ah::Ah;
pub(crate) use background::BACKGROUND_COMMANDS;
pub(crate) use batch::{
    Batch,
    BATCH, //
};
pub(crate) use buffer::{
    Buffer,
    PageList, //
};
pub(crate) use card::Card;
pub(crate) use connection::Connection;
pub(crate) use cq::{
    Cq,
    CqCreation,
    CqSetup, //
};
pub(crate) use cq_ring::{
    BadCompletion,
    CqRing,
    CqRings,
    CqeBytes, //
};
pub(crate) use geometry::Geometry;
pub(crate) use handlers::EventHandler;
pub(crate) use ids::QueueId;
pub(crate) use lif::Generation;
pub(crate) use lifecycle::FailureHandler;
pub(crate) use mr::{
    Mr,
    MrCreation, //
};
pub(crate) use page_table::{
    PageTable,
    QueueMemory, //
};
pub(crate) use parent::{
    CardLog,
    Cmb,
    Doorbell,
    DoorbellPage,
    Parent,
    Warning, //
};
pub(crate) use qp::{
    Qp,
    QpAnswer,
    QpCreation,
    QpSetup, //
};
pub(crate) use queries::Queries;
pub(crate) use ring::{
    CompletionRing,
    Ring, //
};
pub(crate) use user_ring::UserRing;
