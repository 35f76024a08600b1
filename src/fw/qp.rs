// SPDX-License-Identifier: GPL-2.0

//! Types, states and flags of a queue pair, and what the card reports about one.

use super::be;

/// The QP that carries management datagrams.
/// C: `IB_QPT_GSI`.
pub(crate) const GSI_ID: u32 = 1;

codes! {
    /// The transport. The GSI QP is a UD QP.
    ///
    /// C: `enum ionic_qp_type`.
    Type {
        /// C: `IONIC_QPT_RC`.
        Rc = 0,
        /// C: `IONIC_QPT_UC`.
        Uc = 1,
        /// C: `IONIC_QPT_UD`.
        Ud = 3,
    }
}

codes! {
    /// The state of a QP.
    ///
    /// C: `enum ionic_qp_state`.
    State {
        /// C: `IONIC_QPS_RESET`.
        Reset = 0,
        /// C: `IONIC_QPS_INIT`.
        Init = 1,
        /// C: `IONIC_QPS_RTR`.
        Rtr = 2,
        /// C: `IONIC_QPS_RTS`.
        Rts = 3,
        /// C: `IONIC_QPS_SQD`.
        Sqd = 4,
        /// C: `IONIC_QPS_SQE`.
        Sqe = 5,
        /// C: `IONIC_QPS_ERR`.
        Err = 6,
    }
}

/// Flags of a QP.
pub(crate) mod flags {
    /// C: `IONIC_QPF_REMOTE_WRITE`.
    pub(crate) const REMOTE_WRITE: u16 = 1 << 0;
    /// C: `IONIC_QPF_REMOTE_READ`.
    pub(crate) const REMOTE_READ: u16 = 1 << 1;
    /// C: `IONIC_QPF_REMOTE_ATOMIC`.
    pub(crate) const REMOTE_ATOMIC: u16 = 1 << 2;
    /// Send WQEs may carry a table of SGE lengths.
    /// C: `IONIC_QPF_SQ_SPEC`.
    pub(crate) const SQ_SPEC: u16 = 1 << 8;
    /// Receive WQEs may carry a table of SGE lengths.
    /// C: `IONIC_QPF_RQ_SPEC`.
    pub(crate) const RQ_SPEC: u16 = 1 << 9;
    /// The peer may use [`super::super::mr::DMA_LKEY`].
    /// C: `IONIC_QPF_REMOTE_PRIVILEGED`.
    pub(crate) const REMOTE_PRIVILEGED: u16 = 1 << 10;
    /// C: `IONIC_QPF_SQ_DRAINING`.
    pub(crate) const SQ_DRAINING: u16 = 1 << 11;
    /// C: `IONIC_QPF_SQD_NOTIFY`.
    pub(crate) const SQD_NOTIFY: u16 = 1 << 12;
    /// The send queue is in controller memory.
    /// C: `IONIC_QPF_SQ_CMB`.
    pub(crate) const SQ_CMB: u16 = 1 << 13;
    /// The receive queue is in controller memory.
    /// C: `IONIC_QPF_RQ_CMB`.
    #[cfg_attr(
        target_os = "none",
        expect(dead_code, reason = "only the model uses it")
    )]
    pub(crate) const RQ_CMB: u16 = 1 << 14;
    /// Local work may use [`super::super::mr::DMA_LKEY`].
    /// C: `IONIC_QPF_PRIVILEGED`.
    pub(crate) const PRIVILEGED: u16 = 1 << 15;
}

layout! {
    /// The first half of the answer to a query. Despite its name, it holds the receive PSN.
    ///
    /// C: `struct ionic_v1_admin_query_qp_sq`.
    QueryQpSq[20] {
        /// C: `rnr_timer`.
        rnr_timer: u8,
        /// C: `retry_timeout`.
        retry_timeout: u8,
        /// C: `access_perms_flags`.
        access_perms_flags: be::U16,
        /// C: `rsvd`.
        rsvd: be::U16,
        /// C: `pkey_id`.
        pkey_id: be::U16,
        /// C: `qkey_dest_qpn`.
        qkey_dest_qpn: be::U32,
        /// C: `rate_limit_kbps`.
        rate_limit_kbps: be::U32,
        /// C: `rq_psn`.
        rq_psn: be::U32,
    }
}

layout! {
    /// The second half of the answer to a query. Despite its name, it holds the send PSN.
    ///
    /// C: `struct ionic_v1_admin_query_qp_rq`.
    QueryQpRq[12] {
        /// The [`State`] in the high four bits, log2 of the path MTU in the low four.
        /// C: `state_pmtu`.
        state_pmtu: u8,
        /// Transport retries in the low four bits, RNR retries in the high four.
        /// C: `retry_rnrtry`.
        retry_rnrtry: u8,
        /// C: `rrq_depth`.
        rrq_depth: u8,
        /// C: `rsq_depth`.
        rsq_depth: u8,
        /// C: `sq_psn`.
        sq_psn: be::U32,
        /// C: `access_perms_flags`.
        access_perms_flags: be::U16,
        /// C: `rsvd`.
        rsvd: be::U16,
    }
}
