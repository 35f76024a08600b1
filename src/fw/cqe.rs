// SPDX-License-Identifier: GPL-2.0

//! Entries of a completion queue.

use zerocopy::transmute;

use super::{
    be,
    le, //
};

codes! {
    /// What an entry completes.
    ///
    /// C: `enum ionic_v1_cqe_qtf_bits`.
    Kind {
        /// C: `IONIC_V1_CQE_TYPE_ADMIN`.
        Admin = 0,
        /// C: `IONIC_V1_CQE_TYPE_RECV`.
        Receive = 1,
        /// All requests of an RC send queue up to a message sequence number.
        /// C: `IONIC_V1_CQE_TYPE_SEND_MSN`.
        SendSequence = 2,
        /// One request of a send queue that needed no answer from a peer, or failed locally.
        /// C: `IONIC_V1_CQE_TYPE_SEND_NPG`.
        SendLocal = 3,
    }
}

codes! {
    /// Why a work request failed.
    ///
    /// C: `enum ionic_status`.
    Status {
        /// C: `IONIC_STS_LOCAL_LEN_ERR`.
        LocalLength = 1,
        /// C: `IONIC_STS_LOCAL_QP_OPER_ERR`.
        LocalOperation = 2,
        /// C: `IONIC_STS_LOCAL_PROT_ERR`.
        LocalProtection = 3,
        /// The queue has stopped. The entry names no request: the host flushes them.
        /// C: `IONIC_STS_WQE_FLUSHED_ERR`.
        Flushed = 4,
        /// C: `IONIC_STS_MEM_MGMT_OPER_ERR`.
        MemoryManagement = 5,
        /// C: `IONIC_STS_BAD_RESP_ERR`.
        BadResponse = 6,
        /// C: `IONIC_STS_LOCAL_ACC_ERR`.
        LocalAccess = 7,
        /// C: `IONIC_STS_REMOTE_INV_REQ_ERR`.
        RemoteInvalidRequest = 8,
        /// C: `IONIC_STS_REMOTE_ACC_ERR`.
        RemoteAccess = 9,
        /// C: `IONIC_STS_REMOTE_OPER_ERR`.
        RemoteOperation = 10,
        /// C: `IONIC_STS_RETRY_EXCEEDED`.
        RetriesExceeded = 11,
        /// C: `IONIC_STS_RNR_RETRY_EXCEEDED`.
        RnrRetriesExceeded = 12,
        /// C: `IONIC_STS_XRC_VIO_ERR`.
        XrcViolation = 13,
        /// C: `IONIC_STS_LOCAL_SGL_INV_ERR`.
        LocalScatterList = 14,
    }
}

codes! {
    /// What consumed a receive request.
    ///
    /// C: `enum ionic_v1_cqe_src_qpn_bits`.
    ReceiveOp {
        /// C: `IONIC_V1_CQE_RECV_OP_SEND`.
        Send = 0,
        /// C: `IONIC_V1_CQE_RECV_OP_SEND_INV`.
        SendWithInvalidate = 1,
        /// C: `IONIC_V1_CQE_RECV_OP_SEND_IMM`.
        SendWithImmediate = 2,
        /// C: `IONIC_V1_CQE_RECV_OP_RDMA_IMM`.
        WriteWithImmediate = 3,
    }
}

layout! {
    /// The body of a [`Kind::Admin`] entry.
    ///
    /// C: part of `struct ionic_v1_cqe`.
    Admin[24] {
        /// The slot of the command's first stride.
        /// C: `admin.cmd_idx`.
        index: be::U16,
        /// C: `admin.cmd_op`.
        opcode: u8,
        /// C: `admin.rsvd`, `admin.old_rq_cq_cindex`.
        reserved: [u8; 21],
    }
}

layout! {
    /// The body of a [`Kind::Receive`] entry.
    ///
    /// C: part of `struct ionic_v1_cqe`.
    Receive[24] {
        /// Echoes the WQE's id in the low 16 bits. A timestamp may be above them.
        /// C: `recv.wqe_id`.
        wqe_id: le::U64,
        /// The [`ReceiveOp`] in the low five bits, [`Receive::VLAN`] and [`Receive::IPV4`].
        /// C: `recv.src_qpn_op`.
        op_and_flags: u8,
        /// C: `recv.src_qpn_op`.
        source_qpn: [u8; 3],
        /// C: `recv.src_mac`.
        source_mac: [u8; 6],
        /// C: `recv.vlan_tag`.
        vlan_tag: be::U16,
        /// C: `recv.imm_data_rkey`.
        immediate_or_key: be::U32,
    }
}

impl Receive {
    /// The frame had a VLAN tag.
    /// C: `IONIC_V1_CQE_RECV_IS_VLAN >> IONIC_V1_CQE_RECV_OP_SHIFT`.
    pub(crate) const VLAN: u8 = 1 << 6;
    /// The packet was IPv4.
    /// C: `IONIC_V1_CQE_RECV_IS_IPV4 >> IONIC_V1_CQE_RECV_OP_SHIFT`.
    pub(crate) const IPV4: u8 = 1 << 7;
    /// C: `IONIC_V1_CQE_RECV_OP_MASK`.
    const OP_MASK: u8 = 0x1f;

    /// The operation, unless it is unknown.
    #[inline]
    pub(crate) fn op(&self) -> Option<ReceiveOp> {
        ReceiveOp::from_raw(self.op_and_flags & Self::OP_MASK)
    }

    /// The QP that sent the message.
    #[inline]
    pub(crate) fn source_qpn(&self) -> u32 {
        let [high, middle, low] = self.source_qpn;
        u32::from_be_bytes([0, high, middle, low])
    }
}

layout! {
    /// The body of a [`Kind::SendSequence`] or [`Kind::SendLocal`] entry.
    ///
    /// C: part of `struct ionic_v1_cqe`.
    Send[24] {
        /// C: `send.rsvd`.
        reserved: [u8; 4],
        /// For [`Kind::SendSequence`]: messages finished since the QP's last reset.
        /// C: `send.msg_msn`.
        msn: be::U32,
        /// C: `send.rsvd2`.
        reserved2: [u8; 8],
        /// For [`Kind::SendLocal`]: as [`Receive::wqe_id`].
        /// C: `send.npg_wqe_id`.
        wqe_id: le::U64,
    }
}

layout! {
    /// A completion. Bit 0 of its last byte is the colour, which is set on the ring's first lap.
    ///
    /// C: `struct ionic_v1_cqe`.
    Cqe[32] {
        /// C: `admin`.
        body: [u8; 24],
        /// C: `status_length`.
        status_or_length: be::U32,
        /// C: `qid_type_flags`.
        tail: be::U32,
    }
}

impl Cqe {
    /// C: `IONIC_V1_CQE_ERROR`.
    const ERROR: u32 = 1 << 1;
    /// C: `IONIC_V1_CQE_TYPE_SHIFT`.
    const TYPE_SHIFT: u32 = 5;
    /// C: `IONIC_V1_CQE_TYPE_MASK`.
    const TYPE_MASK: u32 = 7;
    /// C: `IONIC_V1_CQE_QID_SHIFT`.
    const QID_SHIFT: u32 = 8;

    /// A queue id that no queue has, which marks an entry that the host has cancelled.
    /// C: `IONIC_MAX_QPID`.
    pub(crate) const NO_QUEUE: u32 = 0xff_ffff;

    /// An entry as the card writes it. The `outcome` is a length or a status.
    pub(crate) fn new(
        kind: Kind,
        queue_id: u32,
        body: [u8; 24],
        outcome: Result<u32, u32>,
        color: bool,
    ) -> Self {
        let (error, value) = match outcome {
            Ok(length) => (0, length),
            Err(status) => (Self::ERROR, status),
        };
        Self {
            body,
            status_or_length: value.into(),
            tail: (queue_id << Self::QID_SHIFT
                | (kind as u32) << Self::TYPE_SHIFT
                | error
                | u32::from(color))
            .into(),
        }
    }

    /// The kind, unless it is unknown.
    #[inline]
    pub(crate) fn kind(&self) -> Option<Kind> {
        Kind::from_raw(self.tail.get() >> Self::TYPE_SHIFT & Self::TYPE_MASK)
    }

    /// The QP or admin queue that the entry belongs to.
    #[inline]
    pub(crate) fn queue_id(&self) -> u32 {
        self.tail.get() >> Self::QID_SHIFT
    }

    /// Whether both entries are of one kind and one queue.
    #[inline]
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (self.tail.get() ^ other.tail.get()) >> Self::TYPE_SHIFT == 0
    }

    /// Makes the entry belong to [`Cqe::NO_QUEUE`].
    pub(crate) fn cancel(&mut self) {
        self.tail |= be::U32::new(Self::NO_QUEUE << Self::QID_SHIFT);
    }

    /// The bytes moved, or the raw status: a [`Status`], or for commands a [`super::admin::Status`].
    #[inline]
    pub(crate) fn outcome(&self) -> Result<u32, u32> {
        match self.tail.get() & Self::ERROR {
            0 => Ok(self.status_or_length.get()),
            _ => Err(self.status_or_length.get()),
        }
    }

    /// The body, read as that of a command.
    pub(crate) fn admin(&self) -> Admin {
        transmute!(self.body)
    }

    /// The body, read as that of a receive.
    #[inline]
    pub(crate) fn receive(&self) -> Receive {
        transmute!(self.body)
    }

    /// The body, read as that of a send.
    #[inline]
    pub(crate) fn send(&self) -> Send {
        transmute!(self.body)
    }
}
