// SPDX-License-Identifier: GPL-2.0

//! Types, states and flags of a queue pair, and what the card reports about one.

use super::be;

/// The QP that carries management datagrams.
pub(crate) const GSI_ID: u32 = 1;

codes! {
    /// The transport. The GSI QP is a UD QP.
    Type {
        Rc = 0,
        Uc = 1,
        Ud = 3,
    }
}

codes! {
    /// The state of a QP.
    State {
        Reset = 0,
        Init = 1,
        Rtr = 2,
        Rts = 3,
        Sqd = 4,
        Sqe = 5,
        Err = 6,
    }
}

/// Flags of a QP.
pub(crate) mod flags {
    pub(crate) const REMOTE_WRITE: u16 = 1 << 0;
    pub(crate) const REMOTE_READ: u16 = 1 << 1;
    pub(crate) const REMOTE_ATOMIC: u16 = 1 << 2;
    /// Send WQEs may carry a table of SGE lengths.
    pub(crate) const SQ_SPEC: u16 = 1 << 8;
    /// Receive WQEs may carry a table of SGE lengths.
    pub(crate) const RQ_SPEC: u16 = 1 << 9;
    /// The peer may use [`super::super::mr::DMA_KEY`].
    pub(crate) const REMOTE_PRIVILEGED: u16 = 1 << 10;
    pub(crate) const SQ_DRAINING: u16 = 1 << 11;
    pub(crate) const SQD_NOTIFY: u16 = 1 << 12;
    /// The send queue is in controller memory.
    pub(crate) const SQ_CMB: u16 = 1 << 13;
    /// The receive queue is in controller memory.
    pub(crate) const RQ_CMB: u16 = 1 << 14;
    /// Local work may use [`super::super::mr::DMA_KEY`].
    pub(crate) const PRIVILEGED: u16 = 1 << 15;
}

layout! {
    /// The first half of the answer to a query. It does hold the receive PSN.
    SendReport[20] {
        rnr_timer: u8,
        ack_timeout: u8,
        flags: be::U16,
        reserved: be::U16,
        pkey_index: be::U16,
        qkey_or_dest_qpn: be::U32,
        rate_limit_kbps: be::U32,
        rq_psn: be::U32,
    }
}

layout! {
    /// The second half of the answer to a query. It does hold the send PSN.
    ReceiveReport[12] {
        /// The [`State`] in the high four bits, log2 of the path MTU in the low four.
        state_and_mtu: u8,
        /// Transport retries in the low four bits, RNR retries in the high four.
        retries: u8,
        requester_depth_log2: u8,
        responder_depth_log2: u8,
        sq_psn: be::U32,
        flags: be::U16,
        reserved: be::U16,
    }
}
