// SPDX-License-Identifier: GPL-2.0

//! Work completions, as a poll hands them to a kernel user.

use core::{
    mem::MaybeUninit,
    ptr::NonNull, //
};

use kernel::prelude::*;

use super::{
    qp,
    request::RequestId,
    PORT, //
};
use crate::bindings;

core_enum! {
    /// Why a request failed.
    Status {
        LocalLength = IB_WC_LOC_LEN_ERR,
        LocalOperation = IB_WC_LOC_QP_OP_ERR,
        LocalProtection = IB_WC_LOC_PROT_ERR,
        Flushed = IB_WC_WR_FLUSH_ERR,
        WindowBind = IB_WC_MW_BIND_ERR,
        BadResponse = IB_WC_BAD_RESP_ERR,
        LocalAccess = IB_WC_LOC_ACCESS_ERR,
        RemoteInvalidRequest = IB_WC_REM_INV_REQ_ERR,
        RemoteAccess = IB_WC_REM_ACCESS_ERR,
        RemoteOperation = IB_WC_REM_OP_ERR,
        RetriesExceeded = IB_WC_RETRY_EXC_ERR,
        RnrRetriesExceeded = IB_WC_RNR_RETRY_EXC_ERR,
        General = IB_WC_GENERAL_ERR,
    }
}

core_enum! {
    /// What a request of a send queue did.
    SendOpcode {
        Send = IB_WC_SEND,
        Write = IB_WC_RDMA_WRITE,
        Read = IB_WC_RDMA_READ,
        CompareAndSwap = IB_WC_COMP_SWAP,
        FetchAndAdd = IB_WC_FETCH_ADD,
        Invalidate = IB_WC_LOCAL_INV,
        Register = IB_WC_REG_MR,
    }
}

/// What consumed a receive request.
#[derive(Clone, Copy)]
pub(crate) enum Message {
    Send,
    SendWithImmediate([u8; 4]),
    /// The key has been invalidated.
    SendWithInvalidate(u32),
    WriteWithImmediate([u8; 4]),
}

/// Where a datagram came from. Its buffer starts with the network header.
pub(crate) struct Origin {
    pub(crate) mac: [u8; 6],
    pub(crate) ipv4: bool,
    pub(crate) tagged: bool,
    /// A device may know these two of a frame that had no tag.
    pub(crate) vlan_id: u16,
    pub(crate) priority: u8,
}

/// A message that has arrived.
pub(crate) struct Received {
    pub(crate) message: Message,
    pub(crate) len: u32,
    pub(crate) source_qpn: u32,
    pub(crate) origin: Option<Origin>,
}

/// The array that a poll fills. A completion that has no room, or no QP any more, is dropped.
///
/// # Invariants
///
/// The first `count` entries are initialised.
pub(crate) struct Completions<'a> {
    array: &'a mut [MaybeUninit<bindings::ib_wc>],
    count: usize,
    qp: Option<NonNull<bindings::ib_qp>>,
}

impl<'a> Completions<'a> {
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

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.count >= self.array.len()
    }

    /// Names the QP of the completions that follow.
    #[inline(always)]
    pub(crate) fn turn_to(&mut self, qp: &qp::Handle) {
        self.qp = qp.address();
    }

    #[inline(always)]
    fn push(&mut self, id: RequestId) -> Option<&mut bindings::ib_wc> {
        let qp = self.qp?;
        let entry = self.array.get_mut(self.count)?.write(pin_init::zeroed());
        // INVARIANT: The entry has just been written.
        self.count += 1;
        entry.__bindgen_anon_1.wr_id = id.into_raw();
        entry.qp = qp.as_ptr();
        Some(entry)
    }

    /// `detail` is the device's own code for the failure.
    pub(crate) fn failed(&mut self, id: RequestId, status: Status, detail: u32) {
        if let Some(entry) = self.push(id) {
            entry.status = status as u32;
            entry.vendor_err = detail;
        }
    }

    #[inline(always)]
    pub(crate) fn sent(&mut self, id: RequestId, opcode: SendOpcode, len: u32) {
        if let Some(entry) = self.push(id) {
            entry.opcode = opcode as u32;
            entry.byte_len = len;
        }
    }

    #[inline(always)]
    pub(crate) fn received(&mut self, id: RequestId, received: Received) {
        let Some(entry) = self.push(id) else {
            return;
        };
        let (opcode, mut flags, extra) = match received.message {
            Message::Send => (bindings::IB_WC_RECV, 0, 0),
            Message::SendWithImmediate(data) => (
                bindings::IB_WC_RECV,
                bindings::IB_WC_WITH_IMM,
                u32::from_ne_bytes(data),
            ),
            Message::SendWithInvalidate(key) => {
                (bindings::IB_WC_RECV, bindings::IB_WC_WITH_INVALIDATE, key)
            }
            Message::WriteWithImmediate(data) => (
                bindings::IB_WC_RECV_RDMA_WITH_IMM,
                bindings::IB_WC_WITH_IMM,
                u32::from_ne_bytes(data),
            ),
        };
        if let Some(origin) = received.origin {
            flags |= bindings::IB_WC_GRH
                | bindings::IB_WC_WITH_SMAC
                | bindings::IB_WC_WITH_NETWORK_HDR_TYPE;
            if origin.tagged {
                flags |= bindings::IB_WC_WITH_VLAN;
            }
            entry.vlan_id = origin.vlan_id;
            entry.smac = origin.mac;
            entry.sl = origin.priority;
            entry.network_hdr_type = match origin.ipv4 {
                true => bindings::RDMA_NETWORK_IPV4,
                false => bindings::RDMA_NETWORK_IPV6,
            } as u8;
        }
        entry.opcode = opcode;
        entry.wc_flags = flags as c_int;
        // The immediate data shares these four bytes.
        entry.ex.invalidate_rkey = extra;
        entry.byte_len = received.len;
        entry.src_qp = received.source_qpn;
        entry.port_num = PORT;
    }
}
