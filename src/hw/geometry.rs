// SPDX-License-Identifier: GPL-2.0

//! The sizes and the index arithmetic of a ring.

use kernel::{
    page::PAGE_SHIFT,
    prelude::*, //
};

/// The shape of a ring: up to 2^16 slots, whose size is a power of two. One slot always stays free.
#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    depth_log2: u8,
    stride_log2: u8,
    mask: u16,
}

impl Geometry {
    /// Returns that shape, or `EINVAL` if a ring cannot have it.
    pub(crate) fn new(depth_log2: u8, stride_log2: u8) -> Result<Self> {
        if !(1..=16).contains(&depth_log2) || stride_log2 > 31 {
            return Err(EINVAL);
        }
        Ok(Self {
            depth_log2,
            stride_log2,
            mask: u16::MAX >> (16 - depth_log2),
        })
    }

    /// Returns the smallest ring of whole pages that holds `entries`, or `EINVAL` if there is none.
    pub(crate) fn holding(entries: u32, stride_log2: u8) -> Result<Self> {
        let needed = (u32::BITS - entries.max(1).leading_zeros()) as u8;
        Self::new(
            needed.max((PAGE_SHIFT as u8).saturating_sub(stride_log2)),
            stride_log2,
        )
    }

    /// Returns log2 of the number of slots.
    pub(crate) fn depth_log2(self) -> u8 {
        self.depth_log2
    }

    /// Returns the number of slots.
    pub(crate) fn depth(self) -> u32 {
        1 << self.depth_log2
    }

    /// Returns log2 of the bytes in a slot.
    pub(crate) fn stride_log2(self) -> u8 {
        self.stride_log2
    }

    /// Returns the most entries that the ring holds, which is also the mask of an index.
    #[inline(always)]
    pub(crate) fn mask(self) -> u16 {
        self.mask
    }

    /// Returns the size of the ring.
    pub(crate) fn bytes(self) -> u64 {
        1 << (self.depth_log2 + self.stride_log2)
    }

    /// Returns the index after `index`.
    #[inline(always)]
    pub(crate) fn next(self, index: u16) -> u16 {
        index.wrapping_add(1) & self.mask
    }

    /// Returns how many steps lead from one index to another.
    #[inline(always)]
    pub(crate) fn distance(self, from: u16, to: u16) -> u16 {
        to.wrapping_sub(from) & self.mask
    }
}
