// SPDX-License-Identifier: GPL-2.0

//! Whose traffic it was, and why a QP failed.
//!
//! Each QP has a [`QpAccount`], through which its verbs report its owner, its peer and its end. A
//! device's [`Jobs`] keeps the totals by job and by peer, and looks for QPs that have failed.
//!
//! # Locks
//!
//! A QP's own mutex, then that of the ledger, of the port's errors or of the failures, and then the
//! counter engine's. Only the first is held while the card is asked.

#![forbid(unsafe_code)]

mod account;
mod failures;
mod files;
mod ledger;
mod monitor;
mod owner;
mod port_errors;
mod qp;
mod rows;
mod text;

pub(crate) use account::{
    ErrorReporter,
    QpAccount, //
};
pub(crate) use files::create_files;
pub(crate) use monitor::Jobs;
