// SPDX-License-Identifier: GPL-2.0

//! What only the Ethernet driver exchanges with the card. All of it is little-endian.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

pub(crate) const COMMAND_SIZE: usize = 64;
pub(crate) type Command = [u8; COMMAND_SIZE];

pub(crate) mod opcode {
    pub(crate) const NOP: u8 = 0;
    pub(crate) const IDENTIFY: u8 = 1;
    pub(crate) const INIT: u8 = 2;
    pub(crate) const RESET: u8 = 3;
    pub(crate) const PORT_IDENTIFY: u8 = 10;
    pub(crate) const PORT_INIT: u8 = 11;
    pub(crate) const PORT_RESET: u8 = 12;
    pub(crate) const PORT_SETATTR: u8 = 14;
    pub(crate) const LIF_IDENTIFY: u8 = 20;
    pub(crate) const LIF_INIT: u8 = 21;
    pub(crate) const LIF_RESET: u8 = 22;
    pub(crate) const LIF_GETATTR: u8 = 23;
    pub(crate) const LIF_SETATTR: u8 = 24;
    pub(crate) const LIF_SETPHC: u8 = 25;
    pub(crate) const RX_MODE_SET: u8 = 30;
    pub(crate) const RX_FILTER_ADD: u8 = 31;
    pub(crate) const RX_FILTER_DEL: u8 = 32;
    pub(crate) const Q_IDENTIFY: u8 = 39;
    pub(crate) const Q_INIT: u8 = 40;
    pub(crate) const Q_CONTROL: u8 = 41;
    pub(crate) const RDMA_RESET_LIF: u8 = 50;
    pub(crate) const RDMA_CREATE_EQ: u8 = 51;
    pub(crate) const RDMA_CREATE_CQ: u8 = 52;
    pub(crate) const RDMA_CREATE_ADMINQ: u8 = 53;
    pub(crate) const DISCOVER_CMB: u8 = 80;
}

/// Why a command was refused.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Refusal {
    Opcode = 2,
    QueueId = 5,
    QueueType = 6,
    Invalid = 14,
    Rdma = 30,
}

/// Queue types, which are also the slots of their doorbells.
pub(crate) mod queue_type {
    pub(crate) const ADMIN: u8 = 0;
    pub(crate) const NOTIFY: u8 = 1;
    pub(crate) const RX: u8 = 2;
    pub(crate) const TX: u8 = 3;
    pub(crate) const RDMA_ADMIN: u8 = 5;
    pub(crate) const RDMA_SEND: u8 = 6;
    pub(crate) const RDMA_RECEIVE: u8 = 7;
    pub(crate) const RDMA_COMPLETION: u8 = 8;
    pub(crate) const RDMA_EVENT: u8 = 9;
}

#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
pub(crate) struct Completion {
    pub(crate) status: u8,
    /// For a received frame, how many scatter buffers it took.
    pub(crate) pieces: u8,
    pub(crate) index: U16,
    pub(crate) data: [u8; 8],
    /// For a received frame, its size.
    pub(crate) length: U16,
    pub(crate) checksum_flags: u8,
    pub(crate) colour: u8,
}

impl Completion {
    pub(crate) fn new(result: Result<[u8; 8], Refusal>) -> Self {
        Self {
            status: result.err().map_or(0, |refusal| refusal as u8),
            data: result.unwrap_or_default(),
            ..Self::default()
        }
    }
}

#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct InfoInit {
    _head: [u8; 8],
    pub(crate) address: U64,
}

#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct LifAttribute {
    _opcode: u8,
    pub(crate) attribute: u8,
    _lif: U16,
    pub(crate) mac: [u8; 6],
}

#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct LifFeatures {
    _head: [u8; 4],
    pub(crate) features: U64,
}

#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct RxMode {
    _head: [u8; 4],
    pub(crate) mode: U16,
}

#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct Filter {
    _head: [u8; 4],
    /// The filter's id when deleting.
    pub(crate) id: U32,
    pub(crate) matches: U16,
    pub(crate) mac: [u8; 6],
}

#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct QueueInit {
    _head: [u8; 4],
    pub(crate) queue_type: u8,
    _version: [u8; 3],
    pub(crate) index: U32,
    _doorbell_page: U16,
    pub(crate) vector: U16,
    pub(crate) flags: U16,
    _class: u8,
    pub(crate) depth_log2: u8,
    pub(crate) ring: U64,
    pub(crate) completions: U64,
    pub(crate) scatter_lists: U64,
}

#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct QueueControl {
    _opcode: u8,
    pub(crate) queue_type: u8,
    _lif_and_index: [u8; 6],
    pub(crate) operation: u8,
}

#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct RdmaQueue {
    _head: [u8; 4],
    pub(crate) id: U32,
    /// An event queue's vector, a CQ's event queue, or an admin queue's CQ.
    pub(crate) target: U32,
    pub(crate) doorbell_page: U16,
    pub(crate) depth_log2: u8,
    pub(crate) stride_log2: u8,
    pub(crate) address: U64,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct TxDescriptor {
    /// The buffer's address is above the low 12 bits, which ask for offloads.
    pub(crate) command: U64,
    pub(crate) length: U16,
    _offloads: [u8; 6],
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct RxDescriptor {
    _head: [u8; 6],
    pub(crate) length: U16,
    pub(crate) address: U64,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct ScatterElement {
    pub(crate) address: U64,
    pub(crate) length: U16,
    _reserved: [u8; 6],
}

pub(crate) type ScatterList = [ScatterElement; 8];

/// Reads a command as one of the layouts above.
pub(crate) fn view<T: zerocopy::FromBytes>(command: &Command) -> T {
    const { assert!(size_of::<T>() <= COMMAND_SIZE) };
    T::read_from_prefix(command).expect("checked above").0
}

/// A sparse structure, written field by field at its offsets.
pub(crate) struct Block(pub(crate) Vec<u8>);

impl Block {
    pub(crate) fn new(size: usize) -> Self {
        Self(vec![0; size])
    }

    pub(crate) fn bytes(mut self, at: usize, bytes: &[u8]) -> Self {
        self.0[at..at + bytes.len()].copy_from_slice(bytes);
        self
    }

    pub(crate) fn u16(self, at: usize, value: u16) -> Self {
        self.bytes(at, &value.to_le_bytes())
    }

    pub(crate) fn u32(self, at: usize, value: u32) -> Self {
        self.bytes(at, &value.to_le_bytes())
    }

    pub(crate) fn u64(self, at: usize, value: u64) -> Self {
        self.bytes(at, &value.to_le_bytes())
    }
}
