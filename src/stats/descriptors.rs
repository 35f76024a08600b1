// SPDX-License-Identifier: GPL-2.0

//! Parses the firmware's descriptors of its counters. The host tests build this file too.

use super::engine::{
    Field,
    FieldError,
    Order,
    Width, //
};
use crate::{
    fw::stats::{
        Descriptor,
        ValueType,
        BUFFER_SIZE, //
    },
    os::plain::FromBytes, //
};

/// Why a descriptor is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DescriptorError {
    UnknownType,
    Field(FieldError),
}

impl DescriptorError {
    /// Returns the reason, for the log.
    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::UnknownType => "its type is unknown",
            Self::Field(FieldError::Outside) => "its value ends beyond the buffer",
            Self::Field(FieldError::Misaligned) => "its value is misaligned",
        }
    }
}

/// One counter as the firmware describes it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Described<'a> {
    /// The name, which may have any bytes but NUL.
    pub(crate) text: &'a [u8],
    pub(crate) field: Result<Field, DescriptorError>,
}

/// Returns the counters that `buffer` describes, in its order.
pub(crate) fn parse(buffer: &[u8]) -> impl Iterator<Item = Described<'_>> + Clone {
    buffer
        .chunks_exact(size_of::<Descriptor>())
        .map_while(|bytes| describe(Descriptor::from_bytes(bytes)?))
}

/// Returns `None` for the descriptor that ends the list.
fn describe(descriptor: &Descriptor) -> Option<Described<'_>> {
    let place = |width, order| {
        Field::new(descriptor.offset() as usize, width, order, BUFFER_SIZE)
            .map_err(DescriptorError::Field)
    };
    let field = match ValueType::from_raw(descriptor.value_type()) {
        Some(ValueType::End) => return None,
        Some(ValueType::U8) => place(Width::Bits8, Order::Little),
        Some(ValueType::Le16) => place(Width::Bits16, Order::Little),
        Some(ValueType::Le32) => place(Width::Bits32, Order::Little),
        Some(ValueType::Le64) => place(Width::Bits64, Order::Little),
        Some(ValueType::Be16) => place(Width::Bits16, Order::Big),
        Some(ValueType::Be32) => place(Width::Bits32, Order::Big),
        Some(ValueType::Be64) => place(Width::Bits64, Order::Big),
        None => Err(DescriptorError::UnknownType),
    };
    let text = descriptor.name.split(|&byte| byte == 0).next()?;
    Some(Described { text, field })
}
