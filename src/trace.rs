// SPDX-License-Identifier: GPL-2.0

//! The driver's tracepoints, which `bindings/trace_points.h` defines.

use kernel::prelude::*;

use crate::{
    bindings,
    rdma::stats::IbQp, //
};

/// Gives one final count of a QP to the tracepoint `rdma_qp_counter`, which adds the QP's owner.
pub(crate) fn rdma_qp_counter(qp: &IbQp, set: u32, name: &CStr, value: u64, exact: bool) {
    // SAFETY: The QP is borrowed, and restrack holds its owner's task until after `destroy_qp`. The
    // event copies the name.
    unsafe {
        bindings::ionic_rs_trace_qp_counter(qp.as_raw(), set, name.as_char_ptr(), value, exact)
    }
}
