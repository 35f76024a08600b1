// SPDX-License-Identifier: GPL-2.0

//! The verbs: each object of the RDMA core, made of objects on the card.
//!
//! Each file implements one `Operations` trait of [`crate::rdma`] for [`Device`].

#![forbid(unsafe_code)]

mod ah;
mod cq;
mod datapath;
mod device;
mod mr;
mod mw;
mod pd;
mod qp;
mod qp_attr;
mod qp_queues;
mod ucontext;

pub(crate) use device::Device;

/// Returns `bit` if it is to be `set`, and else zero.
#[inline(always)]
fn flag<T: Default>(bit: T, set: bool) -> T {
    if set {
        bit
    } else {
        T::default()
    }
}
