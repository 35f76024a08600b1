// SPDX-License-Identifier: GPL-2.0

//! The verbs: each object of the RDMA core, made of objects on the card.
//!
//! Each file that is named after a module of [`crate::rdma`] implements that module's `Operations`
//! for [`Device`].
//!
//! # Locks
//!
//! A QP's `changing` mutex comes first, then the mutex of [`Kept`], then the locks of
//! [`crate::hw`]. The locks of [`datapath`] come after a shard of the handler table. No other lock
//! is taken under the spinlocks of the listings and of the address handles.

#![deny(unsafe_code)]

mod ah;
mod cleanup;
mod counter;
mod cq;
mod datapath;
mod device;
mod kept;
mod kept_ah;
mod listing;
mod mr;
mod mw;
mod pd;
mod qp;
mod qp_attr;
mod qp_queues;
mod ucontext;

pub(crate) use device::Device;
pub(crate) use kept::Kept;
