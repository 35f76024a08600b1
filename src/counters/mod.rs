// SPDX-License-Identifier: GPL-2.0

//! Counter arithmetic, free of I/O, allocation and any knowledge of the card.
//!
//! A source hands over a block of bytes. A table of [`Field`]s says where its values lie, and a
//! [`Tally`] turns successive blocks into 64-bit totals that never fall. A [`Set`] sums the
//! tallies of its members, and a [`Gate`] counts part of a total. [`Name`] and [`Netlink`] decide
//! what a counter is called and whether it can be listed, and [`pace`] when to ask the source.
//!
//! The caller lends all storage and tells the time, so the same code runs in the host's tests.

#![forbid(unsafe_code)]

mod field;
mod gate;
mod name;
mod netlink;
pub(crate) mod pace;
mod set;
mod tally;

pub(crate) use field::{
    Field,
    Misfit,
    Order,
    Width, //
};
pub(crate) use gate::Gate;
pub(crate) use name::{
    name_table,
    Name, //
};
pub(crate) use netlink::Netlink;
pub(crate) use set::Set;
pub(crate) use tally::{
    Cell,
    Tally,
    View, //
};
