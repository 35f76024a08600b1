// SPDX-License-Identifier: GPL-2.0

//! Commands of the RDMA admin queue.
//!
//! A command is a [`Header`] and a body, cut into strides of [`STRIDE`] bytes.

use zerocopy::{
    Immutable,
    IntoBytes, //
};

use super::{
    be,
    le, //
};

/// Bytes in one slot of an admin queue.
pub(crate) const STRIDE: usize = 64;

/// Strides in the longest command.
pub(crate) const MAX_STRIDES: usize = 2;

/// As a table index: the card finds the table space itself.
pub(crate) const ANY_TABLE: le::U32 = le::U32::MAX_VALUE;

codes! {
    /// A firmware knows the opcodes below its identity's `admin_opcodes`.
    Opcode {
        Noop = 0,
        CreateCq = 1,
        CreateQp = 2,
        CreateMr = 3,
        StatsHeaders = 4,
        StatsValues = 5,
        DestroyMr = 6,
        DestroyCq = 8,
        ModifyQp = 9,
        QueryQp = 10,
        DestroyQp = 11,
        CreateAh = 13,
        DestroyAh = 16,
        QpStatsHeaders = 17,
        QpStatsValues = 18,
    }
}

codes! {
    /// Why the firmware refused a command.
    Status {
        BadCommand = 1,
        BadIndex = 2,
        BadState = 3,
        BadType = 4,
        BadAttribute = 5,
        TooBig = 6,
    }
}

layout! {
    /// The start of every command.
    Header[4] {
        opcode: u8,
        reserved: u8,
        /// Bytes in the body.
        len: le::U16,
    }
}

/// The body of a command.
pub(crate) trait Command: IntoBytes + Immutable {
    /// The opcode that goes with this body.
    const OPCODE: Opcode;
}

/// A command as it goes into the queue.
#[derive(Clone, Copy)]
pub(crate) struct Encoded {
    opcode: Opcode,
    count: usize,
    strides: [[u8; STRIDE]; MAX_STRIDES],
}

impl Encoded {
    /// Puts the header in front of `command`.
    pub(crate) fn new<C: Command>(command: &C) -> Self {
        const START: usize = size_of::<Header>();
        const { assert!(START + size_of::<C>() <= STRIDE * MAX_STRIDES) };
        let end = START + size_of::<C>();
        let header = Header {
            opcode: C::OPCODE as u8,
            reserved: 0,
            len: (size_of::<C>() as u16).into(),
        };
        let mut strides = [[0; STRIDE]; MAX_STRIDES];
        let bytes = strides.as_mut_bytes();
        bytes[..START].copy_from_slice(header.as_bytes());
        bytes[START..end].copy_from_slice(command.as_bytes());
        Self {
            opcode: C::OPCODE,
            count: end.div_ceil(STRIDE),
            strides,
        }
    }

    /// The command's opcode.
    pub(crate) fn opcode(&self) -> Opcode {
        self.opcode
    }

    /// What goes into consecutive slots.
    pub(crate) fn strides(&self) -> &[[u8; STRIDE]] {
        &self.strides[..self.count]
    }
}

/// Where some memory is, as the card sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pages {
    /// With one page, the data itself, contiguous. With more, an array of little-endian page
    /// addresses.
    pub(crate) address: u64,
    pub(crate) count: u32,
    pub(crate) size_log2: u8,
}

impl Pages {
    /// Memory that is contiguous from `address`, whatever its length.
    pub(crate) fn contiguous(address: u64) -> Self {
        Self {
            address,
            count: 1,
            size_log2: 0,
        }
    }
}

layout! {
    /// Creates a completion queue.
    CreateCq[34] {
        eq_id: le::U32,
        depth_log2: u8,
        stride_log2: u8,
        reserved: u8,
        page_size_log2: u8,
        flags: le::U32,
        id: le::U32,
        table_index: le::U32,
        page_count: le::U32,
        address: le::U64,
        doorbell_id: le::U16,
    }
}

layout! {
    /// The send or receive half of [`CreateQp`].
    WorkQueue[24] {
        cq_id: le::U32,
        depth_log2: u8,
        stride_log2: u8,
        reserved: u8,
        page_size_log2: u8,
        table_index: le::U32,
        page_count: le::U32,
        /// An offset into controller memory, if the QP's flags put the queue there.
        address: le::U64,
    }
}

layout! {
    /// Creates a queue pair.
    CreateQp[64] {
        pd_id: le::U32,
        /// See [`super::qp::flags`].
        flags: be::U32,
        sq: WorkQueue,
        rq: WorkQueue,
        id: le::U32,
        doorbell_id: le::U16,
        /// A [`super::qp::Type`].
        qp_type: u8,
        reserved: u8,
    }
}

layout! {
    /// Changes the attributes that `mask` names; the card ignores the other fields.
    ModifyQp[60] {
        /// Linux's `enum ib_qp_attr_mask`.
        mask: be::U32,
        dcqcn_profile: u8,
        /// A [`super::header::Profile`].
        header_profile: u8,
        /// See [`super::qp::flags`].
        flags: be::U16,
        rq_psn: le::U32,
        sq_psn: le::U32,
        qkey_or_dest_qpn: le::U32,
        rate_limit_kbps: le::U32,
        mtu_log2: u8,
        /// Transport retries in the low four bits, RNR retries in the high four.
        retries: u8,
        rnr_timer: u8,
        ack_timeout: u8,
        /// The responder has room for `2^n - 1` reads and atomics.
        responder_depth_log2: u8,
        /// The requester keeps up to `2^n - 1` reads and atomics in flight.
        requester_depth_log2: u8,
        pkey_index: le::U16,
        /// The AH id in the low 24 bits, the header template's length in the high 8.
        ah_id_and_len: le::U32,
        priority: u8,
        dscp: u8,
        reserved: u8,
        /// The next [`super::qp::State`] in the low four bits, the current one in the high four.
        states: u8,
        requester_table_index: le::U32,
        responder_table_index: le::U32,
        header_address: le::U64,
        id: le::U32,
    }
}

layout! {
    /// Has the card write a [`super::qp::SendReport`] and a [`super::qp::ReceiveReport`].
    QueryQp[34] {
        /// Where to write the header template, or 0.
        header_address: le::U64,
        send_report_address: le::U64,
        receive_report_address: le::U64,
        ah_id: le::U32,
        id: le::U32,
        doorbell_id: le::U16,
    }
}

layout! {
    /// Creates a memory region or a memory window.
    CreateMr[45] {
        va: le::U64,
        length: le::U64,
        pd_id: le::U32,
        key: le::U32,
        table_index: le::U32,
        /// 0 for a window, and for a region that waits for fast registration.
        page_count: le::U32,
        address: le::U64,
        /// See [`super::mr::flags`].
        flags: le::U16,
        table_type: u8,
        directory_size_log2: u8,
        page_size_log2: u8,
    }
}

layout! {
    /// Creates an address handle from a header template.
    CreateAh[24] {
        header_address: le::U64,
        header_len: le::U32,
        pd_id: le::U32,
        id: le::U32,
        doorbell_id: le::U16,
        /// A [`super::header::Profile`].
        header_profile: u8,
        crypto: u8,
    }
}

layout! {
    /// Destroys a completion queue.
    DestroyCq[4] {
        id: le::U32,
    }
}

layout! {
    /// Destroys a queue pair.
    DestroyQp[4] {
        id: le::U32,
    }
}

layout! {
    /// Destroys a region or a window, named by the key that created it.
    DestroyMr[4] {
        key: le::U32,
    }
}

layout! {
    /// Destroys an address handle.
    DestroyAh[4] {
        id: le::U32,
    }
}

macro_rules! commands {
    ($($name:ident),*) => {
        $(impl Command for $name {
            const OPCODE: Opcode = Opcode::$name;
        })*
    };
}

commands!(CreateCq, CreateQp, CreateMr, CreateAh, ModifyQp, QueryQp);
commands!(DestroyCq, DestroyQp, DestroyMr, DestroyAh);
