// SPDX-License-Identifier: GPL-2.0

//! Work completions, as `poll_cq` hands them to a kernel user.
//!
//! Name the QP with [`WcArray::set_qp`], and then push its completions until the array is full.
//! Nothing here sleeps.

use core::{
    mem::MaybeUninit,
    ptr::NonNull, //
};

use kernel::prelude::*;

use super::{
    event::QpEvents,
    wr::WrId,
    PORT, //
};
use crate::bindings;

core_enum! {
    /// Why a work request failed, from `enum ib_wc_status`.
    WcStatus {
        LocLenErr = IB_WC_LOC_LEN_ERR,
        LocQpOpErr = IB_WC_LOC_QP_OP_ERR,
        LocProtErr = IB_WC_LOC_PROT_ERR,
        WrFlushErr = IB_WC_WR_FLUSH_ERR,
        MwBindErr = IB_WC_MW_BIND_ERR,
        BadRespErr = IB_WC_BAD_RESP_ERR,
        LocAccessErr = IB_WC_LOC_ACCESS_ERR,
        RemInvReqErr = IB_WC_REM_INV_REQ_ERR,
        RemAccessErr = IB_WC_REM_ACCESS_ERR,
        RemOpErr = IB_WC_REM_OP_ERR,
        RetryExcErr = IB_WC_RETRY_EXC_ERR,
        RnrRetryExcErr = IB_WC_RNR_RETRY_EXC_ERR,
        GeneralErr = IB_WC_GENERAL_ERR,
    }
}

core_enum! {
    /// What a send request did, from `enum ib_wc_opcode`.
    SendOpcode {
        Send = IB_WC_SEND,
        RdmaWrite = IB_WC_RDMA_WRITE,
        RdmaRead = IB_WC_RDMA_READ,
        CompSwap = IB_WC_COMP_SWAP,
        FetchAdd = IB_WC_FETCH_ADD,
        LocalInv = IB_WC_LOCAL_INV,
        RegMr = IB_WC_REG_MR,
    }
}

/// What consumed a receive request.
#[derive(Clone, Copy)]
pub(crate) enum RecvOpcode {
    /// A plain send.
    Send,
    /// A send with immediate data, in network order.
    SendWithImm([u8; 4]),
    /// A send that has invalidated this key.
    SendWithInv(u32),
    /// An RDMA write with immediate data, in network order.
    RdmaWriteWithImm([u8; 4]),
}

/// Where a datagram came from. Its buffer starts with the network header.
pub(crate) struct UdSource {
    /// The sender's MAC address.
    pub(crate) smac: [u8; 6],
    /// Whether the header is IPv4's.
    pub(crate) ipv4: bool,
    /// Whether the frame had a VLAN tag.
    pub(crate) with_vlan: bool,
    /// The frame's VLAN. A device may know this and `sl` of a frame that had no tag.
    pub(crate) vlan_id: u16,
    /// The frame's priority.
    pub(crate) sl: u8,
}

/// The fields of `struct ib_wc` for a message that has arrived.
pub(crate) struct RecvWc {
    /// What kind of message arrived.
    pub(crate) opcode: RecvOpcode,
    /// The message's length.
    pub(crate) byte_len: u32,
    /// The sender's QP.
    pub(crate) src_qp: u32,
    /// Where the message came from, if it is a datagram.
    pub(crate) ud: Option<UdSource>,
}

/// The array of `struct ib_wc` that a poll fills.
///
/// A completion that has no room, or whose QP is unnamed or destroyed, is dropped.
///
/// # Invariants
///
/// The first `count` entries are initialised.
pub(crate) struct WcArray<'a> {
    array: &'a mut [MaybeUninit<bindings::ib_wc>],
    count: usize,
    qp: Option<NonNull<bindings::ib_qp>>,
}

impl<'a> WcArray<'a> {
    pub(super) fn new(array: &'a mut [MaybeUninit<bindings::ib_wc>]) -> Self {
        Self {
            array,
            count: 0,
            qp: None,
        }
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// Returns whether there is no room for another completion.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.count >= self.array.len()
    }

    /// Names the QP of the completions that follow.
    ///
    /// # Safety
    ///
    /// The CQ's owner follows each id as a pointer, and trusts each length. So until the next call:
    ///
    /// - Each id is that of a request which a post on `qp` has taken and not refused, since the QP
    ///   was last reset, for a queue that completes into the CQ that is being polled.
    /// - A send that asked for no completion gets one only if it has failed.
    /// - No message is longer than the buffer of its receive, unless it is an RDMA write on a
    ///   connection.
    #[inline(always)]
    pub(crate) unsafe fn set_qp(&mut self, qp: &QpEvents) {
        self.qp = qp.as_ptr();
    }

    #[inline(always)]
    fn push(&mut self, id: WrId) -> Option<&mut bindings::ib_wc> {
        let qp = self.qp?;
        let entry = self.array.get_mut(self.count)?.write(pin_init::zeroed());
        // INVARIANT: The entry has just been written.
        self.count += 1;
        entry.__bindgen_anon_1.wr_id = id.into_raw();
        entry.qp = qp.as_ptr();
        Some(entry)
    }

    /// Adds the completion of a request that failed. `vendor_err` is the device's own code.
    pub(crate) fn push_error(&mut self, id: WrId, status: WcStatus, vendor_err: u32) {
        if let Some(entry) = self.push(id) {
            entry.status = status as u32;
            entry.vendor_err = vendor_err;
        }
    }

    /// Adds the completion of a send request that succeeded.
    #[inline(always)]
    pub(crate) fn push_send(&mut self, id: WrId, opcode: SendOpcode, len: u32) {
        if let Some(entry) = self.push(id) {
            entry.opcode = opcode as u32;
            entry.byte_len = len;
        }
    }

    /// Adds the completion of a receive request that succeeded.
    #[inline(always)]
    pub(crate) fn push_recv(&mut self, id: WrId, received: RecvWc) {
        let Some(entry) = self.push(id) else {
            return;
        };
        let (opcode, mut flags, extra) = match received.opcode {
            RecvOpcode::Send => (bindings::IB_WC_RECV, 0, 0),
            RecvOpcode::SendWithImm(data) => (
                bindings::IB_WC_RECV,
                bindings::IB_WC_WITH_IMM,
                u32::from_ne_bytes(data),
            ),
            RecvOpcode::SendWithInv(key) => {
                (bindings::IB_WC_RECV, bindings::IB_WC_WITH_INVALIDATE, key)
            }
            RecvOpcode::RdmaWriteWithImm(data) => (
                bindings::IB_WC_RECV_RDMA_WITH_IMM,
                bindings::IB_WC_WITH_IMM,
                u32::from_ne_bytes(data),
            ),
        };
        if let Some(source) = received.ud {
            flags |= bindings::IB_WC_GRH
                | bindings::IB_WC_WITH_SMAC
                | bindings::IB_WC_WITH_NETWORK_HDR_TYPE;
            if source.with_vlan {
                flags |= bindings::IB_WC_WITH_VLAN;
            }
            entry.vlan_id = source.vlan_id;
            entry.smac = source.smac;
            entry.sl = source.sl;
            entry.network_hdr_type = if source.ipv4 {
                bindings::RDMA_NETWORK_IPV4
            } else {
                bindings::RDMA_NETWORK_IPV6
            } as u8;
        }
        entry.opcode = opcode;
        entry.wc_flags = flags as c_int;
        // The immediate data shares these four bytes.
        entry.ex.invalidate_rkey = extra;
        entry.byte_len = received.byte_len;
        entry.src_qp = received.src_qp;
        entry.port_num = PORT;
    }
}
