// SPDX-License-Identifier: GPL-2.0

//! The statistics commands, and the descriptors by which firmware names its counters.

use super::{
    admin::{
        Command,
        Opcode, //
    },
    be,
    le, //
};
use crate::os::plain::plain_struct;

layout! {
    /// The body of all four statistics commands: a buffer for the card to fill.
    ///
    /// C: `struct ionic_admin_stats_hdr`.
    StatsBuffer[17] {
        /// C: `dma_addr`.
        dma_addr: le::U64,
        /// C: `length`.
        length: le::U32,
        /// The QP to read, for [`QpStatsVals`].
        /// C: `id_ver`.
        id_ver: le::U32,
        /// C: `type_state`.
        type_state: u8,
    }
}

impl StatsBuffer {
    /// Names the [`BUFFER_SIZE`] bytes at `address` as the buffer.
    pub(crate) fn new(address: u64, qp_id: u32) -> Self {
        Self {
            dma_addr: address.into(),
            length: (BUFFER_SIZE as u32).into(),
            id_ver: qp_id.into(),
            type_state: 0,
        }
    }
}

macro_rules! requests {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        plain_struct! {
            $(#[$doc])*
            #[derive(Clone, Copy)]
            pub(crate) struct $name {
                buffer: StatsBuffer,
            }
        }

        impl $name {
            /// Returns the command that fills `buffer`.
            pub(crate) fn new(buffer: StatsBuffer) -> Self {
                Self { buffer }
            }
        }

        impl Command for $name {
            const OPCODE: Opcode = Opcode::$name;

            fn object(&self) -> u32 {
                self.buffer.id_ver.get()
            }
        }
    )*};
}

requests! {
    /// Asks for the port's [`Descriptor`]s.
    StatsHdrs,
    /// Asks for the port's values.
    StatsVals,
    /// Asks for the [`Descriptor`]s that all QPs share.
    QpStatsHdrs,
    /// Asks for one QP's values.
    QpStatsVals,
}

codes! {
    /// How a value is stored.
    ///
    /// C: `enum ionic_v1_stat_bits`.
    ValueType {
        /// Ends the list of descriptors.
        /// C: `IONIC_V1_STAT_TYPE_NONE`.
        End = 0,
        /// C: `IONIC_V1_STAT_TYPE_8`.
        U8 = 1,
        /// C: `IONIC_V1_STAT_TYPE_LE16`.
        Le16 = 2,
        /// C: `IONIC_V1_STAT_TYPE_LE32`.
        Le32 = 3,
        /// C: `IONIC_V1_STAT_TYPE_LE64`.
        Le64 = 4,
        /// C: `IONIC_V1_STAT_TYPE_BE16`.
        Be16 = 5,
        /// C: `IONIC_V1_STAT_TYPE_BE32`.
        Be32 = 6,
        /// C: `IONIC_V1_STAT_TYPE_BE64`.
        Be64 = 7,
    }
}

layout! {
    /// Names one counter, and says where its value is.
    ///
    /// C: `struct ionic_v1_stat`.
    Descriptor[32] {
        /// C: `be_type_off`.
        type_off: be::U32,
        /// Ends with a NUL if it is well formed.
        /// C: `name`.
        name: [u8; 28],
    }
}

impl Descriptor {
    /// C: `IONIC_V1_STAT_TYPE_SHIFT`.
    const TYPE_SHIFT: u32 = 28;
    /// C: `IONIC_V1_STAT_OFF_MASK`.
    const OFFSET_MASK: u32 = 0x0fff_ffff;

    /// A descriptor from raw parts, of which it keeps the bits that fit.
    #[cfg_attr(
        target_os = "none",
        expect(dead_code, reason = "only the model uses it")
    )]
    pub(crate) fn new(value_type: u8, offset: u32, name: [u8; 28]) -> Self {
        let word = u32::from(value_type) << Self::TYPE_SHIFT | offset & Self::OFFSET_MASK;
        Self {
            type_off: word.into(),
            name,
        }
    }

    /// Returns a [`ValueType`], if the descriptor is well formed.
    pub(crate) fn value_type(&self) -> u8 {
        (self.type_off.get() >> Self::TYPE_SHIFT) as u8
    }

    /// Returns where the value is in the buffer of values.
    pub(crate) fn offset(&self) -> u32 {
        self.type_off.get() & Self::OFFSET_MASK
    }
}

/// Bytes in the buffer of descriptors and in the buffer of values.
/// C: `PAGE_SIZE`.
pub(crate) const BUFFER_SIZE: usize = 4096;

/// Bytes in `struct ionic_lif_stats`, the block that firmware writes unasked.
/// C: `sizeof(struct ionic_lif_stats)`.
pub(crate) const PUSHED_SIZE: usize = 1024;

/// The offset and name of each RDMA field of that block. All are little-endian and 64 bits wide.
///
/// C: members of `struct ionic_lif_stats`.
pub(crate) const PUSHED: [(usize, &str); 38] = [
    (384, "tx_rdma_ucast_bytes"),
    (392, "tx_rdma_ucast_packets"),
    (400, "tx_rdma_mcast_bytes"),
    (408, "tx_rdma_mcast_packets"),
    (416, "tx_rdma_cnp_packets"),
    (448, "rx_rdma_ucast_bytes"),
    (456, "rx_rdma_ucast_packets"),
    (464, "rx_rdma_mcast_bytes"),
    (472, "rx_rdma_mcast_packets"),
    (480, "rx_rdma_cnp_packets"),
    (488, "rx_rdma_ecn_packets"),
    (768, "rdma_req_rx_pkt_seq_err"),
    (776, "rdma_req_rx_rnr_retry_err"),
    (784, "rdma_req_rx_remote_access_err"),
    (792, "rdma_req_rx_remote_inv_req_err"),
    (800, "rdma_req_rx_remote_oper_err"),
    (808, "rdma_req_rx_implied_nak_seq_err"),
    (816, "rdma_req_rx_cqe_err"),
    (824, "rdma_req_rx_cqe_flush_err"),
    (832, "rdma_req_rx_dup_responses"),
    (840, "rdma_req_rx_invalid_packets"),
    (848, "rdma_req_tx_local_access_err"),
    (856, "rdma_req_tx_local_oper_err"),
    (864, "rdma_req_tx_memory_mgmt_err"),
    (896, "rdma_resp_rx_dup_requests"),
    (904, "rdma_resp_rx_out_of_buffer"),
    (912, "rdma_resp_rx_out_of_seq_pkts"),
    (920, "rdma_resp_rx_cqe_err"),
    (928, "rdma_resp_rx_cqe_flush_err"),
    (936, "rdma_resp_rx_local_len_err"),
    (944, "rdma_resp_rx_inv_request_err"),
    (952, "rdma_resp_rx_local_qp_oper_err"),
    (960, "rdma_resp_rx_out_of_atomic_resource"),
    (968, "rdma_resp_tx_pkt_seq_err"),
    (976, "rdma_resp_tx_remote_inv_req_err"),
    (984, "rdma_resp_tx_remote_access_err"),
    (992, "rdma_resp_tx_remote_oper_err"),
    (1000, "rdma_resp_tx_rnr_retry_err"),
];
