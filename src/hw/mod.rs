// SPDX-License-Identifier: GPL-2.0

//! The card: its queues, its commands and its objects.
//!
//! Each object on the card has a Rust owner here, which holds the object's DMA memory. Dropping the
//! owner first takes the memory back from the card: by a destroy command, or by stopping the card
//! if that fails. If even the reset fails, the memory stays allocated until a reset succeeds.
//!
//! A stopped card can be started again, as a new [`Generation`]. Each object remembers the
//! generation that created it, and its commands fail in any other. Its id stays taken until it is
//! dropped.
//!
//! # Locks
//!
//! Take locks in this order. Only the first three may sleep, and the others turn interrupts off.
//!
//! 1. A permit of an [`Admission`] for verbs.
//! 2. The mutex of [`lifecycle::Lifecycle`], which serialises starts and stops. A stop reads the
//!    counters under it, so it also comes before the locks of `src/stats`.
//! 3. The mutex of the [`flusher`].
//! 4. A shard of [`handlers::HandlerTable`]. Handlers run under it, and take their own locks.
//! 5. The doorbells of an admin queue, then the state of [`commands::Commands`]. Or the lock of a
//!    [`UserRing`].
//! 6. The lock of the [`CardLog`].
//!
//! No lock of the driver is taken under any other spinlock of this module.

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
pub(crate) mod progress;
mod qp;
mod queries;
mod ring;
mod ring_view;
mod user_ring;
mod words;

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
    CqCreation, //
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
    Posted,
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
pub(crate) use ring_view::RingView;
pub(crate) use user_ring::UserRing;
