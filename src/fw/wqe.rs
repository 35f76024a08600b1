// SPDX-License-Identifier: GPL-2.0

//! Entries of send and receive queues.
//!
//! An entry fills one slot: a [`Base`], then the body of its operation. Sends, reads, writes and
//! receives have their payload at [`PAYLOAD`]: inline data, or [`Sge`]s, or a table of lengths
//! followed by [`Sge`]s at [`SPEC_SGES`].

use super::{
    be,
    le, //
};

/// Log2 of the bytes in the smallest slot.
pub(crate) const MIN_STRIDE_LOG2: u8 = 6;

/// Where inline data, a short scatter list or the table of lengths begins.
pub(crate) const PAYLOAD: usize = 32;

/// Where the scatter list begins when it has a table of lengths.
pub(crate) const SPEC_SGES: usize = 64;

/// The longest scatter list that needs no table of lengths.
pub(crate) const PLAIN_SGES: u8 = 2;

/// The longest scatter list that a table of 32-bit lengths describes.
pub(crate) const MAX_SGES: u8 = 8;

/// The longest message.
pub(crate) const MAX_MESSAGE: u32 = 1 << 31;

/// Flags of [`Base`].
pub(crate) mod flags {
    pub(crate) const FENCE: u16 = 1 << 0;
    pub(crate) const SOLICITED: u16 = 1 << 1;
    pub(crate) const INLINE: u16 = 1 << 2;
    pub(crate) const SIGNALED: u16 = 1 << 3;
    /// The payload starts with a table of 32-bit lengths.
    pub(crate) const SPEC32: u16 = 1 << 12;
    /// The payload starts with a table of 16-bit lengths.
    pub(crate) const SPEC16: u16 = 1 << 13;
}

/// An operation of a send queue. Its code depends on the firmware's version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Send,
    SendWithInvalidate,
    SendWithImmediate,
    Read,
    Write,
    WriteWithImmediate,
    CompareAndSwap,
    FetchAndAdd,
    Register,
    Invalidate,
    BindWindow,
}

impl Op {
    /// Every operation.
    pub(crate) const ALL: [Self; 11] = [
        Self::Send,
        Self::SendWithInvalidate,
        Self::SendWithImmediate,
        Self::Read,
        Self::Write,
        Self::WriteWithImmediate,
        Self::CompareAndSwap,
        Self::FetchAndAdd,
        Self::Register,
        Self::Invalidate,
        Self::BindWindow,
    ];

    /// The code of this operation for firmware of that major `version`.
    #[inline]
    pub(crate) fn code(self, version: u8) -> u8 {
        if version < 2 {
            return self as u8;
        }
        match self {
            Self::Send => 0x20,
            Self::SendWithInvalidate => 0xa0,
            Self::SendWithImmediate => 0x60,
            Self::Read => 0x02,
            Self::Write => 0x21,
            Self::WriteWithImmediate => 0x61,
            Self::CompareAndSwap => 0x04,
            Self::FetchAndAdd => 0x05,
            Self::Register => 0x06,
            Self::Invalidate => 0x07,
            Self::BindWindow => 0x08,
        }
    }

    /// The operation with that `code`, if there is one.
    pub(crate) fn from_code(code: u8, version: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|op| op.code(version) == code)
    }
}

layout! {
    /// The start of every entry.
    Base[16] {
        /// Comes back in the completion.
        id: le::U64,
        op: u8,
        /// The length of the scatter list; for a registration or a bind, the key's new tag.
        sge_count_or_tag: u8,
        flags: be::U16,
        /// Immediate data; the key to register, bind or invalidate; or a receive's total length.
        immediate_or_key: be::U32,
    }
}

layout! {
    /// One piece of a scatter list.
    Sge[16] {
        va: be::U64,
        len: be::U32,
        key: be::U32,
    }
}

layout! {
    /// The body of a send. Only datagrams name a destination.
    Send[16] {
        ah_id: be::U32,
        dest_qpn: be::U32,
        dest_qkey: be::U32,
        length: be::U32,
    }
}

layout! {
    /// The body of a read or a write.
    Rdma[16] {
        remote_va: be::U64,
        remote_key: be::U32,
        length: be::U32,
    }
}

layout! {
    /// The body of an atomic operation, which an [`AtomicResultV1`] or [`AtomicResultV2`] follows.
    Atomic[28] {
        remote_va: be::U64,
        remote_key: be::U32,
        swap_or_add: be::U64,
        compare: be::U64,
    }
}

layout! {
    /// Where version 1 puts the old value.
    AtomicResultV1[20] {
        reserved: [u8; 4],
        sge: Sge,
    }
}

layout! {
    /// Where version 2 puts the old value. It leaves the slot's end to an express doorbell.
    AtomicResultV2[12] {
        key: be::U32,
        va: be::U64,
    }
}

layout! {
    /// The body of a fast registration.
    Register[40] {
        va: be::U64,
        length: be::U64,
        /// Where the region starts in its first page, if it has several.
        offset: be::U64,
        /// As [`super::admin::Pages::address`]; the array stays little-endian.
        address: be::U64,
        page_count: be::U32,
        /// See [`super::mr::flags`].
        flags: be::U16,
        directory_size_log2: u8,
        page_size_log2: u8,
    }
}

layout! {
    /// The body of a window bind.
    BindWindow[22] {
        va: be::U64,
        length: be::U64,
        region_key: be::U32,
        /// See [`super::mr::flags`].
        flags: be::U16,
    }
}

/// How the slots of one queue are used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    pub(crate) stride_log2: u8,
    /// The longest scatter list that the card reads ahead in, or 0 if it does not.
    pub(crate) spec: u8,
    /// Each slot ends with a doorbell word.
    pub(crate) express: bool,
}

impl Format {
    /// The smallest slot with room for `sges` pieces or `inline` bytes.
    pub(crate) fn fitting(sges: u8, inline: u16) -> Self {
        let mut format = Self {
            stride_log2: 0,
            spec: if sges <= PLAIN_SGES {
                PLAIN_SGES
            } else {
                MAX_SGES
            },
            express: false,
        };
        let list_end = format.list_start() + usize::from(sges) * size_of::<Sge>();
        let size = list_end.max(PAYLOAD + usize::from(inline));
        format.stride_log2 = (size.next_power_of_two().ilog2() as u8).max(MIN_STRIDE_LOG2);
        format
    }

    fn list_start(self) -> usize {
        if self.spec > PLAIN_SGES {
            SPEC_SGES
        } else {
            PAYLOAD
        }
    }

    fn room_from(self, start: usize) -> u32 {
        let doorbell = if self.express { size_of::<u64>() } else { 0 };
        let stride = 1u32.checked_shl(self.stride_log2.into()).unwrap_or(0);
        stride.saturating_sub((start + doorbell) as u32)
    }

    /// The longest scatter list that a slot holds.
    pub(crate) fn max_sges(self) -> u32 {
        let room = self.room_from(self.list_start()) / size_of::<Sge>() as u32;
        match self.spec {
            0 => room,
            spec => room.min(spec.into()),
        }
    }

    /// The most inline data that a slot holds.
    pub(crate) fn max_inline(self) -> u32 {
        self.room_from(PAYLOAD)
    }
}
