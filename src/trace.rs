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

/// The fields of the tracepoint `rdma_qp_failure`.
pub(crate) struct QpFailure<'a> {
    /// The card's PCI function.
    pub(crate) card: &'a CStr,
    /// The QP.
    pub(crate) qp_num: u32,
    /// The QP's process, or 0 for the kernel.
    pub(crate) pid: i32,
    /// The name of the process or module.
    pub(crate) process: &'a CStr,
    /// The path of the process's cgroup.
    pub(crate) cgroup: &'a CStr,
    /// The peer's address.
    pub(crate) peer: &'a CStr,
    /// The peer's QP.
    pub(crate) peer_qpn: u32,
    /// Why the QP failed, as far as that is known.
    pub(crate) cause: &'a CStr,
    /// The QP's counts of errors, each after a space.
    pub(crate) counts: &'a CStr,
}

/// Fires the tracepoint `rdma_qp_failure`.
pub(crate) fn rdma_qp_failure(failure: &QpFailure<'_>) {
    let raw = bindings::ionic_rs_qp_failure {
        card: failure.card.as_char_ptr(),
        process: failure.process.as_char_ptr(),
        cgroup: failure.cgroup.as_char_ptr(),
        peer: failure.peer.as_char_ptr(),
        cause: failure.cause.as_char_ptr(),
        counts: failure.counts.as_char_ptr(),
        qpn: failure.qp_num,
        peer_qpn: failure.peer_qpn,
        pid: failure.pid,
    };
    // SAFETY: Each pointer is that of a borrowed string, which the event copies.
    unsafe { bindings::ionic_rs_trace_qp_failure(&raw) }
}
