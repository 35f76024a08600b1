// SPDX-License-Identifier: GPL-2.0

//! Commands of the RDMA admin queue.
//!
//! A command is a [`Header`] and a body, cut into strides of [`STRIDE`] bytes.

use super::{
    be,
    le, //
};
use crate::os::plain::AsBytes;

/// Bytes in one slot of an admin queue.
/// C: `ADMIN_WQE_STRIDE`.
pub(crate) const STRIDE: usize = 64;

/// Strides in the longest command.
/// C: `DIV_ROUND_UP(sizeof(struct ionic_v1_admin_wqe), ADMIN_WQE_STRIDE)`.
pub(crate) const MAX_STRIDES: usize = 2;

/// The table index that lets the card find the table space itself.
pub(crate) const ANY_TABLE: le::U32 = le::U32::new(u32::MAX);

codes! {
    /// A firmware knows the opcodes below its identity's `admin_opcodes`.
    ///
    /// C: `enum ionic_v1_admin_op`.
    Opcode {
        /// C: `IONIC_V1_ADMIN_NOOP`.
        Noop = 0,
        /// C: `IONIC_V1_ADMIN_CREATE_CQ`.
        CreateCq = 1,
        /// C: `IONIC_V1_ADMIN_CREATE_QP`.
        CreateQp = 2,
        /// C: `IONIC_V1_ADMIN_CREATE_MR`.
        CreateMr = 3,
        /// C: `IONIC_V1_ADMIN_STATS_HDRS`.
        StatsHdrs = 4,
        /// C: `IONIC_V1_ADMIN_STATS_VALS`.
        StatsVals = 5,
        /// C: `IONIC_V1_ADMIN_DESTROY_MR`.
        DestroyMr = 6,
        /// C: `IONIC_V1_ADMIN_DESTROY_CQ`.
        DestroyCq = 8,
        /// C: `IONIC_V1_ADMIN_MODIFY_QP`.
        ModifyQp = 9,
        /// C: `IONIC_V1_ADMIN_QUERY_QP`.
        QueryQp = 10,
        /// C: `IONIC_V1_ADMIN_DESTROY_QP`.
        DestroyQp = 11,
        /// C: `IONIC_V1_ADMIN_CREATE_AH`.
        CreateAh = 13,
        /// C: `IONIC_V1_ADMIN_DESTROY_AH`.
        DestroyAh = 16,
        /// C: `IONIC_V1_ADMIN_QP_STATS_HDRS`.
        QpStatsHdrs = 17,
        /// C: `IONIC_V1_ADMIN_QP_STATS_VALS`.
        QpStatsVals = 18,
    }
}

impl Opcode {
    /// Returns the end of the name that `ionic_fw.h` gives the opcode.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Noop => "NOOP",
            Self::CreateCq => "CREATE_CQ",
            Self::CreateQp => "CREATE_QP",
            Self::CreateMr => "CREATE_MR",
            Self::StatsHdrs => "STATS_HDRS",
            Self::StatsVals => "STATS_VALS",
            Self::DestroyMr => "DESTROY_MR",
            Self::DestroyCq => "DESTROY_CQ",
            Self::ModifyQp => "MODIFY_QP",
            Self::QueryQp => "QUERY_QP",
            Self::DestroyQp => "DESTROY_QP",
            Self::CreateAh => "CREATE_AH",
            Self::DestroyAh => "DESTROY_AH",
            Self::QpStatsHdrs => "QP_STATS_HDRS",
            Self::QpStatsVals => "QP_STATS_VALS",
        }
    }
}

codes! {
    /// Why the firmware refused a command.
    ///
    /// C: `enum ionic_v1_admin_status`.
    AdminStatus {
        /// C: `IONIC_V1_ASTS_BAD_CMD`.
        BadCmd = 1,
        /// C: `IONIC_V1_ASTS_BAD_INDEX`.
        BadIndex = 2,
        /// C: `IONIC_V1_ASTS_BAD_STATE`.
        BadState = 3,
        /// C: `IONIC_V1_ASTS_BAD_TYPE`.
        BadType = 4,
        /// C: `IONIC_V1_ASTS_BAD_ATTR`.
        BadAttr = 5,
        /// C: `IONIC_V1_ASTS_MSG_TOO_BIG`.
        MsgTooBig = 6,
    }
}

impl AdminStatus {
    /// Returns the end of the name that `ionic_fw.h` gives the status `raw`.
    pub(crate) fn name_of(raw: u32) -> &'static str {
        match Self::from_raw(raw) {
            Some(Self::BadCmd) => "BAD_CMD",
            Some(Self::BadIndex) => "BAD_INDEX",
            Some(Self::BadState) => "BAD_STATE",
            Some(Self::BadType) => "BAD_TYPE",
            Some(Self::BadAttr) => "BAD_ATTR",
            Some(Self::MsgTooBig) => "MSG_TOO_BIG",
            None => "unknown",
        }
    }
}

layout! {
    /// The start of every command.
    ///
    /// C: part of `struct ionic_v1_admin_wqe`.
    Header[4] {
        /// C: `op`.
        op: u8,
        /// C: `rsvd`.
        rsvd: u8,
        /// Bytes in the body.
        /// C: `len`.
        len: le::U16,
    }
}

/// The body of a command.
pub(crate) trait Command: AsBytes {
    /// The opcode that goes with this body.
    const OPCODE: Opcode;

    /// Returns the number of the object that the command is about. It is never a key.
    fn object(&self) -> u32;
}

/// A command as it goes into the queue.
#[derive(Clone, Copy)]
pub(crate) struct Encoded {
    opcode: Opcode,
    object: u32,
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
            op: C::OPCODE as u8,
            rsvd: 0,
            len: (size_of::<C>() as u16).into(),
        };
        let mut strides = [[0; STRIDE]; MAX_STRIDES];
        let bytes = strides.as_flattened_mut();
        bytes[..START].copy_from_slice(header.as_bytes());
        bytes[START..end].copy_from_slice(command.as_bytes());
        Self {
            opcode: C::OPCODE,
            object: command.object(),
            count: end.div_ceil(STRIDE),
            strides,
        }
    }

    /// Returns the command's opcode.
    pub(crate) fn opcode(&self) -> Opcode {
        self.opcode
    }

    /// Returns [`Command::object`] of the command.
    pub(crate) fn object(&self) -> u32 {
        self.object
    }

    /// Returns what goes into consecutive slots.
    pub(crate) fn strides(&self) -> &[[u8; STRIDE]] {
        &self.strides[..self.count]
    }
}

/// Where some memory is, as the card sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pages {
    /// With one page, the data itself, contiguous. With more, an array of little-endian page
    /// addresses.
    pub(crate) dma_addr: u64,
    /// The number of pages.
    pub(crate) map_count: u32,
    /// Log2 of the bytes in a page, or 0 for contiguous memory.
    pub(crate) page_size_log2: u8,
}

impl Pages {
    /// Describes memory that is contiguous from `address`, whatever its length.
    pub(crate) fn contiguous(address: u64) -> Self {
        Self {
            dma_addr: address,
            map_count: 1,
            page_size_log2: 0,
        }
    }
}

layout! {
    /// Creates a completion queue.
    ///
    /// C: `struct ionic_admin_create_cq`.
    CreateCq[34] {
        /// C: `eq_id`.
        eq_id: le::U32,
        /// C: `depth_log2`.
        depth_log2: u8,
        /// C: `stride_log2`.
        stride_log2: u8,
        /// C: `dir_size_log2_rsvd`.
        rsvd: u8,
        /// C: `page_size_log2`.
        page_size_log2: u8,
        /// C: `cq_flags`.
        cq_flags: le::U32,
        /// C: `id_ver`.
        id_ver: le::U32,
        /// C: `tbl_index`.
        tbl_index: le::U32,
        /// C: `map_count`.
        map_count: le::U32,
        /// C: `dma_addr`.
        dma_addr: le::U64,
        /// C: `dbid_flags`.
        dbid_flags: le::U16,
    }
}

layout! {
    /// The send or receive half of [`CreateQp`].
    ///
    /// C: part of `struct ionic_admin_create_qp`.
    CreateWq[24] {
        /// C: `sq_cq_id`.
        cq_id: le::U32,
        /// C: `sq_depth_log2`.
        depth_log2: u8,
        /// C: `sq_stride_log2`.
        stride_log2: u8,
        /// C: `sq_dir_size_log2_rsvd`.
        rsvd: u8,
        /// C: `sq_page_size_log2`.
        page_size_log2: u8,
        /// C: `sq_tbl_index_xrcd_id`.
        tbl_index: le::U32,
        /// C: `sq_map_count`.
        map_count: le::U32,
        /// An offset into controller memory, if the QP's flags put the queue there.
        /// C: `sq_dma_addr`.
        dma_addr: le::U64,
    }
}

layout! {
    /// Creates a queue pair.
    ///
    /// C: `struct ionic_admin_create_qp`.
    CreateQp[64] {
        /// C: `pd_id`.
        pd_id: le::U32,
        /// See [`super::qp::flags`].
        /// C: `priv_flags`.
        priv_flags: be::U32,
        /// C: `sq_cq_id`, `sq_dma_addr`.
        sq: CreateWq,
        /// C: `rq_cq_id`, `rq_dma_addr`.
        rq: CreateWq,
        /// C: `id_ver`.
        id_ver: le::U32,
        /// C: `dbid_flags`.
        dbid_flags: le::U16,
        /// A [`super::qp::Type`].
        /// C: `type_state`.
        type_state: u8,
        /// C: `rsvd`.
        rsvd: u8,
    }
}

layout! {
    /// Changes the attributes that `mask` names. Nothing says that the card ignores the others.
    ///
    /// C: `struct ionic_admin_mod_qp`.
    ModifyQp[60] {
        /// Linux's `enum ib_qp_attr_mask`.
        /// C: `attr_mask`.
        attr_mask: be::U32,
        /// C: `dcqcn_profile`.
        dcqcn_profile: u8,
        /// A [`super::header::CsumProfile`].
        /// C: `tfp_csum_profile`.
        tfp_csum_profile: u8,
        /// See [`super::qp::flags`].
        /// C: `access_flags`.
        access_flags: be::U16,
        /// C: `rq_psn`.
        rq_psn: le::U32,
        /// C: `sq_psn`.
        sq_psn: le::U32,
        /// C: `qkey_dest_qpn`.
        qkey_dest_qpn: le::U32,
        /// C: `rate_limit_kbps`.
        rate_limit_kbps: le::U32,
        /// C: `pmtu`.
        pmtu: u8,
        /// Transport retries in the low four bits, RNR retries in the high four.
        /// C: `retry`.
        retry: u8,
        /// C: `rnr_timer`.
        rnr_timer: u8,
        /// C: `retry_timeout`.
        retry_timeout: u8,
        /// The responder has room for `2^n - 1` reads and atomics.
        /// C: `rsq_depth`.
        rsq_depth: u8,
        /// The requester keeps up to `2^n - 1` reads and atomics in flight.
        /// C: `rrq_depth`.
        rrq_depth: u8,
        /// C: `pkey_id`.
        pkey_id: le::U16,
        /// The AH id in the low 24 bits, the header template's length in the high 8.
        /// C: `ah_id_len`.
        ah_id_len: le::U32,
        /// C: `en_pcp`.
        en_pcp: u8,
        /// C: `ip_dscp`.
        ip_dscp: u8,
        /// C: `rsvd2`.
        rsvd2: u8,
        /// The next [`super::qp::State`] in the low four bits, the current one in the high four.
        /// C: `type_state`.
        type_state: u8,
        /// C: `rrq_index`.
        rrq_index: le::U32,
        /// C: `rsq_index`.
        rsq_index: le::U32,
        /// C: `dma_addr`.
        dma_addr: le::U64,
        /// C: `id_ver`.
        id_ver: le::U32,
    }
}

layout! {
    /// Makes the card write a [`super::qp::QueryQpSq`] and a [`super::qp::QueryQpRq`].
    ///
    /// C: `struct ionic_admin_query_qp`.
    QueryQp[34] {
        /// Where to write the header template, or 0.
        /// C: `hdr_dma_addr`.
        hdr_dma_addr: le::U64,
        /// C: `sq_dma_addr`.
        sq_dma_addr: le::U64,
        /// C: `rq_dma_addr`.
        rq_dma_addr: le::U64,
        /// C: `ah_id`.
        ah_id: le::U32,
        /// C: `id_ver`.
        id_ver: le::U32,
        /// C: `dbid_flags`.
        dbid_flags: le::U16,
    }
}

impl QueryQp {
    /// The room that the card has at each address. It may write more than the reports.
    /// C: `PAGE_SIZE`.
    pub(crate) const BUFFER_SIZE: usize = 4096;
}

layout! {
    /// Creates a memory region or a memory window.
    ///
    /// C: `struct ionic_admin_create_mr`.
    CreateMr[45] {
        /// C: `va`.
        va: le::U64,
        /// C: `length`.
        length: le::U64,
        /// C: `pd_id`.
        pd_id: le::U32,
        /// C: `id_ver`.
        id_ver: le::U32,
        /// C: `tbl_index`.
        tbl_index: le::U32,
        /// 0 for a window, and for a region that waits for fast registration.
        /// C: `map_count`.
        map_count: le::U32,
        /// C: `dma_addr`.
        dma_addr: le::U64,
        /// See [`super::mr::flags`].
        /// C: `dbid_flags`.
        dbid_flags: le::U16,
        /// C: `pt_type`.
        pt_type: u8,
        /// C: `dir_size_log2`.
        dir_size_log2: u8,
        /// C: `page_size_log2`.
        page_size_log2: u8,
    }
}

layout! {
    /// Creates an address handle from a header template.
    ///
    /// C: `struct ionic_admin_create_ah`.
    CreateAh[24] {
        /// C: `dma_addr`.
        dma_addr: le::U64,
        /// C: `length`.
        length: le::U32,
        /// C: `pd_id`.
        pd_id: le::U32,
        /// C: `id_ver`.
        id_ver: le::U32,
        /// C: `dbid_flags`.
        dbid_flags: le::U16,
        /// A [`super::header::CsumProfile`].
        /// C: `csum_profile`.
        csum_profile: u8,
        /// C: `crypto`.
        crypto: u8,
    }
}

layout! {
    /// Destroys a completion queue.
    ///
    /// C: `struct ionic_admin_destroy_cq`.
    DestroyCq[4] {
        /// C: `cq_id`.
        cq_id: le::U32,
    }
}

layout! {
    /// Destroys a queue pair.
    ///
    /// C: `struct ionic_admin_destroy_qp`.
    DestroyQp[4] {
        /// C: `qp_id`.
        qp_id: le::U32,
    }
}

layout! {
    /// Destroys a region or a window, named by the key that created it.
    ///
    /// C: `struct ionic_admin_destroy_mr`.
    DestroyMr[4] {
        /// C: `mr_id`.
        mr_id: le::U32,
    }
}

layout! {
    /// Destroys an address handle.
    ///
    /// C: `struct ionic_admin_destroy_ah`.
    DestroyAh[4] {
        /// C: `ah_id`.
        ah_id: le::U32,
    }
}

macro_rules! commands {
    ($($name:ident),*: |$command:ident| $object:expr) => {
        $(impl Command for $name {
            const OPCODE: Opcode = Opcode::$name;

            fn object(&self) -> u32 {
                let $command = self;
                $object
            }
        })*
    };
}

commands!(CreateCq, CreateQp, CreateAh, ModifyQp, QueryQp: |command| command.id_ver.get());
commands!(DestroyCq: |command| command.cq_id.get());
commands!(DestroyQp: |command| command.qp_id.get());
commands!(DestroyAh: |command| command.ah_id.get());
commands!(CreateMr: |command| super::mr::index(command.id_ver.get()));
commands!(DestroyMr: |command| super::mr::index(command.mr_id.get()));
