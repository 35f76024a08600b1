// SPDX-License-Identifier: GPL-2.0

//! Where one value lies in a block of bytes.

/// The size of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Width {
    /// One byte.
    Bits8 = 1,
    /// Two bytes.
    Bits16 = 2,
    /// Four bytes.
    Bits32 = 4,
    /// Eight bytes.
    Bits64 = 8,
}

/// The byte order of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    /// Least significant byte first.
    Little,
    /// Most significant byte first.
    Big,
}

/// Why a field is not valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FieldError {
    /// The value ends beyond the block.
    Outside,
    /// The offset is not a multiple of the value's size.
    Misaligned,
}

/// The place and format of one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Field {
    offset: usize,
    width: Width,
    order: Order,
    /// Whether the value is a level and not a count.
    pub(crate) is_gauge: bool,
}

impl Field {
    /// Describes a count at `offset` in a block of `block_len` bytes.
    pub(crate) const fn new(
        offset: usize,
        width: Width,
        order: Order,
        block_len: usize,
    ) -> Result<Self, FieldError> {
        let size = width as usize;
        if size > block_len.saturating_sub(offset) {
            return Err(FieldError::Outside);
        }
        if offset & (size - 1) != 0 {
            return Err(FieldError::Misaligned);
        }
        Ok(Self {
            offset,
            width,
            order,
            is_gauge: false,
        })
    }

    /// Returns the offset of the first byte after the value.
    pub(crate) fn end(&self) -> usize {
        self.offset + self.width as usize
    }

    /// Returns whether the field is a count that is narrow enough to wrap.
    pub(crate) fn wraps(&self) -> bool {
        !self.is_gauge && self.width != Width::Bits64
    }

    pub(super) fn is_byte(&self) -> bool {
        self.width == Width::Bits8
    }

    /// Returns the largest value that the field holds.
    pub(super) fn max(&self) -> u64 {
        u64::MAX >> (64 - 8 * self.width as u32)
    }

    /// Returns the value, or `None` if the block does not hold one.
    ///
    /// A 64-bit value of all ones counts as missing: a failed bus read gives that, and no count
    /// does.
    pub(super) fn read(&self, block: &[u8]) -> Option<u64> {
        let bytes = block.get(self.offset..)?;
        let little = match self.width {
            Width::Bits8 => u64::from(*bytes.first()?),
            Width::Bits16 => u64::from(u16::from_le_bytes(*bytes.first_chunk()?)),
            Width::Bits32 => u64::from(u32::from_le_bytes(*bytes.first_chunk()?)),
            Width::Bits64 => u64::from_le_bytes(*bytes.first_chunk()?),
        };
        let value = match self.order {
            Order::Little => little,
            Order::Big => little.swap_bytes() >> self.max().leading_zeros(),
        };
        if value == u64::MAX {
            return None;
        }
        Some(value)
    }
}
