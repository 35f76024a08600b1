// SPDX-License-Identifier: GPL-2.0

//! What bindgen makes of the files in `bindings/`, on top of the kernel crate's bindings.

#![allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::missing_docs_in_private_items,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unnecessary_transmutes,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

pub(crate) use kernel::bindings::*;
use kernel::{
    ffi,
    prelude::static_assert, //
};
use pin_init::{
    MaybeZeroable,
    Zeroable, //
};

type __kernel_size_t = usize;
type __kernel_ssize_t = isize;

// SAFETY: The unit is a newtype around `Storage`.
unsafe impl<Storage: Zeroable> Zeroable for __BindgenBitfieldUnit<Storage> {}

/// Declares C enums that are in the types of callbacks. Control-flow integrity compares such types by
/// name, and bindgen would make each a plain integer.
macro_rules! named_enums {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Zeroable)]
        #[repr(C)]
        pub struct $name(pub u32);
    )*};
}

named_enums!(ib_cq_notify_flags, ib_mr_type, irqreturn, rdma_link_layer);

include!(env!("IONIC_RDMA_BINDINGS"));

static_assert!(size_of::<ib_ah>() == RDMA_RS_SIZEOF_IB_AH);
static_assert!(size_of::<ib_cq>() == RDMA_RS_SIZEOF_IB_CQ);
static_assert!(size_of::<ib_device>() == RDMA_RS_SIZEOF_IB_DEVICE);
static_assert!(size_of::<ib_mr>() == RDMA_RS_SIZEOF_IB_MR);
static_assert!(size_of::<ib_mw>() == RDMA_RS_SIZEOF_IB_MW);
static_assert!(size_of::<ib_pd>() == RDMA_RS_SIZEOF_IB_PD);
static_assert!(size_of::<ib_qp>() == RDMA_RS_SIZEOF_IB_QP);
static_assert!(size_of::<ib_ucontext>() == RDMA_RS_SIZEOF_IB_UCONTEXT);
static_assert!(size_of::<rdma_counter>() == RDMA_RS_SIZEOF_RDMA_COUNTER);
static_assert!(size_of::<rdma_hw_stats>() == RDMA_RS_SIZEOF_RDMA_HW_STATS);
static_assert!(size_of::<rdma_user_mmap_entry>() == RDMA_RS_SIZEOF_RDMA_USER_MMAP_ENTRY);
