// SPDX-License-Identifier: GPL-2.0

//! Entries of a completion queue.

use zerocopy::transmute;

use super::{
    be,
    le, //
};

codes! {
    /// What an entry completes.
    Kind {
        Admin = 0,
        Receive = 1,
        /// All requests of an RC send queue up to a message sequence number.
        SendSequence = 2,
        /// One request of a send queue that needed no answer from a peer, or failed locally.
        SendLocal = 3,
    }
}

codes! {
    /// Why a work request failed.
    Status {
        LocalLength = 1,
        LocalOperation = 2,
        LocalProtection = 3,
        /// The queue has stopped. The entry names no request: the host flushes them.
        Flushed = 4,
        MemoryManagement = 5,
        BadResponse = 6,
        LocalAccess = 7,
        RemoteInvalidRequest = 8,
        RemoteAccess = 9,
        RemoteOperation = 10,
        RetriesExceeded = 11,
        RnrRetriesExceeded = 12,
        XrcViolation = 13,
        LocalScatterList = 14,
    }
}

codes! {
    /// What consumed a receive request.
    ReceiveOp {
        Send = 0,
        SendWithInvalidate = 1,
        SendWithImmediate = 2,
        WriteWithImmediate = 3,
    }
}

layout! {
    /// The body of a [`Kind::Admin`] entry.
    Admin[24] {
        /// The slot of the command's first stride.
        index: be::U16,
        opcode: u8,
        reserved: [u8; 21],
    }
}

layout! {
    /// The body of a [`Kind::Receive`] entry.
    Receive[24] {
        /// Echoes the WQE's id in the low 16 bits. A timestamp may be above them.
        wqe_id: le::U64,
        /// The [`ReceiveOp`] in the low five bits, [`Receive::VLAN`] and [`Receive::IPV4`].
        op_and_flags: u8,
        source_qpn: [u8; 3],
        source_mac: [u8; 6],
        vlan_tag: be::U16,
        immediate_or_key: be::U32,
    }
}

impl Receive {
    /// The frame had a VLAN tag.
    pub(crate) const VLAN: u8 = 1 << 6;
    /// The packet was IPv4.
    pub(crate) const IPV4: u8 = 1 << 7;

    /// The operation, unless it is unknown.
    #[inline]
    pub(crate) fn op(&self) -> Option<ReceiveOp> {
        ReceiveOp::from_raw(self.op_and_flags & 0x1f)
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
    Send[24] {
        reserved: [u8; 4],
        /// For [`Kind::SendSequence`]: messages finished since the QP's last reset.
        msn: be::U32,
        reserved2: [u8; 8],
        /// For [`Kind::SendLocal`]: as [`Receive::wqe_id`].
        wqe_id: le::U64,
    }
}

layout! {
    /// A completion. Bit 0 of its last byte is the colour, which is set on the ring's first lap.
    Cqe[32] {
        body: [u8; 24],
        status_or_length: be::U32,
        tail: be::U32,
    }
}

impl Cqe {
    const ERROR: u32 = 1 << 1;

    /// A queue id that no queue has, which marks an entry that the host has cancelled.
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
            tail: (queue_id << 8 | (kind as u32) << 5 | error | u32::from(color)).into(),
        }
    }

    /// The kind, unless it is unknown.
    #[inline]
    pub(crate) fn kind(&self) -> Option<Kind> {
        Kind::from_raw(self.tail.get() >> 5 & 7)
    }

    /// The QP or admin queue that the entry belongs to.
    #[inline]
    pub(crate) fn queue_id(&self) -> u32 {
        self.tail.get() >> 8
    }

    /// Whether both entries are of one kind and one queue.
    #[inline]
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (self.tail.get() ^ other.tail.get()) >> 5 == 0
    }

    /// Makes the entry belong to [`Cqe::NO_QUEUE`].
    pub(crate) fn cancel(&mut self) {
        self.tail |= be::U32::new(Self::NO_QUEUE << 8);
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
