// SPDX-License-Identifier: GPL-2.0

//! The statistics commands, and the descriptors by which firmware names its counters.

use zerocopy_derive::{
    Immutable,
    IntoBytes, //
};

use super::{
    admin::{
        Command,
        Opcode, //
    },
    be,
    le, //
};

layout! {
    /// The body of all four statistics commands: a buffer for the card to fill.
    Request[17] {
        address: le::U64,
        len: le::U32,
        /// The QP to read, for [`QpStatsValues`].
        qp_id: le::U32,
        reserved: u8,
    }
}

macro_rules! requests {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Immutable, IntoBytes)]
        #[repr(transparent)]
        pub(crate) struct $name(pub(crate) Request);

        impl Command for $name {
            const OPCODE: Opcode = Opcode::$name;
        }
    )*};
}

requests! {
    /// Asks for the port's [`Descriptor`]s.
    StatsHeaders,
    /// Asks for the port's values.
    StatsValues,
    /// Asks for the [`Descriptor`]s that all QPs share.
    QpStatsHeaders,
    /// Asks for one QP's values.
    QpStatsValues,
}

codes! {
    /// How a value is stored.
    ValueType {
        /// Ends the list of descriptors.
        End = 0,
        U8 = 1,
        Le16 = 2,
        Le32 = 3,
        Le64 = 4,
        Be16 = 5,
        Be32 = 6,
        Be64 = 7,
    }
}

layout! {
    /// Names one counter, and says where its value is.
    Descriptor[32] {
        type_and_offset: be::U32,
        /// Ends with a NUL if it is well formed.
        name: [u8; 28],
    }
}

impl Descriptor {
    const TYPE_SHIFT: u32 = 28;
    const OFFSET_MASK: u32 = (1 << Self::TYPE_SHIFT) - 1;

    /// A descriptor from raw parts, of which it keeps the bits that fit.
    pub(crate) fn new(value_type: u8, offset: u32, name: [u8; 28]) -> Self {
        let word = u32::from(value_type) << Self::TYPE_SHIFT | offset & Self::OFFSET_MASK;
        Self {
            type_and_offset: word.into(),
            name,
        }
    }

    /// A [`ValueType`], if the descriptor is well formed.
    pub(crate) fn value_type(&self) -> u8 {
        (self.type_and_offset.get() >> Self::TYPE_SHIFT) as u8
    }

    /// Where the value is in the buffer of values.
    pub(crate) fn offset(&self) -> u32 {
        self.type_and_offset.get() & Self::OFFSET_MASK
    }
}
