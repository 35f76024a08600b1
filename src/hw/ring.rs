// SPDX-License-Identifier: GPL-2.0

//! Rings in kernel memory.

use core::marker::PhantomData;

use kernel::{
    page::PAGE_SHIFT,
    prelude::*,
    sync::Arc, //
};
use zerocopy::Immutable;

use super::{
    Buffer,
    Loan,
    Parent,
    QueueMemory, //
};
use crate::os::dma;

/// The shape of a ring: up to 2^16 slots, of a size that is a power of two. One always stays free.
#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    depth_log2: u8,
    stride_log2: u8,
    mask: u16,
}

impl Geometry {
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

    /// The smallest ring of whole pages that holds `entries`.
    pub(crate) fn holding(entries: u32, stride_log2: u8) -> Result<Self> {
        let needed = (u32::BITS - entries.max(1).leading_zeros()) as u8;
        Self::new(
            needed.max((PAGE_SHIFT as u8).saturating_sub(stride_log2)),
            stride_log2,
        )
    }

    pub(crate) fn depth_log2(self) -> u8 {
        self.depth_log2
    }

    pub(crate) fn stride_log2(self) -> u8 {
        self.stride_log2
    }

    /// The most entries that the ring holds, which is also the mask of an index.
    #[inline(always)]
    pub(crate) fn mask(self) -> u16 {
        self.mask
    }

    pub(crate) fn bytes(self) -> u64 {
        1 << (self.depth_log2 + self.stride_log2)
    }

    #[inline(always)]
    pub(crate) fn next(self, index: u16) -> u16 {
        index.wrapping_add(1) & self.mask
    }

    /// How many steps lead from one index to another.
    #[inline(always)]
    pub(crate) fn distance(self, from: u16, to: u16) -> u16 {
        to.wrapping_sub(from) & self.mask
    }
}

/// The slots of a ring.
pub(crate) struct Ring {
    buffer: Buffer,
    geometry: Geometry,
    stride: usize,
}

impl Ring {
    pub(crate) fn new(parent: &Arc<Parent>, geometry: Geometry) -> Result<Self> {
        Ok(Self {
            buffer: Buffer::new(parent, geometry.bytes().try_into()?)?,
            geometry,
            stride: 1 << geometry.stride_log2,
        })
    }

    #[inline(always)]
    pub(crate) fn geometry(&self) -> Geometry {
        self.geometry
    }

    /// The ring's address and shape, for a queue that stays until the card is reset.
    pub(super) fn place(&self) -> (u64, Geometry) {
        (self.buffer.address(), self.geometry)
    }

    /// The ring, for a queue on the card to keep.
    pub(crate) fn lend(&self) -> QueueMemory {
        QueueMemory {
            geometry: self.geometry,
            loan: Loan::kernel(&self.buffer),
        }
    }

    #[inline(always)]
    fn offset(&self, index: u16) -> usize {
        usize::from(index).wrapping_mul(self.stride)
    }

    /// A slot that the card is not using.
    #[inline(always)]
    pub(crate) fn slot_mut(&mut self, index: u16) -> Result<&mut [u8]> {
        self.buffer.bytes_mut(self.offset(index), self.stride)
    }
}

/// The host's end of a ring that the card fills. The lowest bit of an entry's last byte is its
/// colour, which the card writes last and inverts on each lap.
pub(crate) struct Inbox<T> {
    ring: Ring,
    index: u16,
    color: bool,
    _entry: PhantomData<T>,
}

impl<T: FromBytes + IntoBytes + Immutable> Inbox<T> {
    pub(crate) fn new(parent: &Arc<Parent>, entries: u32) -> Result<Self> {
        const_assert!(size_of::<T>().is_power_of_two());
        let geometry = Geometry::holding(entries, size_of::<T>().ilog2() as u8)?;
        Ok(Self {
            ring: Ring::new(parent, geometry)?,
            index: 0,
            color: true,
            _entry: PhantomData,
        })
    }

    #[inline(always)]
    pub(crate) fn ring(&self) -> &Ring {
        &self.ring
    }

    /// Where the next entry will be.
    #[inline(always)]
    pub(crate) fn index(&self) -> u16 {
        self.index
    }

    #[inline(always)]
    fn is_written(&self, index: u16, color: bool) -> bool {
        let last_byte = usize::from(index) * size_of::<T>() + size_of::<T>() - 1;
        self.ring
            .buffer
            .peek(last_byte)
            .is_ok_and(|byte| (byte & 1 != 0) == color)
    }

    #[inline(always)]
    fn read(&self, index: u16, color: bool) -> Option<T> {
        if !self.is_written(index, color) {
            return None;
        }
        dma::read_barrier();
        let mut entry = T::new_zeroed();
        let offset = usize::from(index) * size_of::<T>();
        self.ring.buffer.read(offset, entry.as_mut_bytes()).ok()?;
        Some(entry)
    }

    #[inline(always)]
    pub(crate) fn has_entry(&self) -> bool {
        self.is_written(self.index, self.color)
    }

    /// Whether the card has gone a whole lap past the next entry. That then looks unwritten, and the
    /// slot before it no longer has the colour with which it was consumed.
    pub(crate) fn is_lapped(&self) -> bool {
        let previous = self.index.wrapping_sub(1) & self.ring.geometry.mask;
        let consumed_color = self.color ^ (self.index == 0);
        let is_overwritten = self.is_written(previous, !consumed_color);
        // The card may be filling the ring just now, and writes the next entry before that slot.
        dma::read_barrier();
        is_overwritten && !self.has_entry()
    }

    /// Gives up the entries of a lap that the card has overwritten. Returns whether there was one.
    pub(crate) fn skip_lost_lap(&mut self) -> bool {
        let is_lapped = self.is_lapped();
        self.color ^= is_lapped;
        is_lapped
    }

    /// Takes a copy of the next entry.
    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<T> {
        self.pop_if(|_| true)
    }

    /// Takes a copy of the next entry if it is `wanted`.
    #[inline(always)]
    pub(crate) fn pop_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        let entry = self.read(self.index, self.color).filter(wanted)?;
        self.index = self.ring.geometry.next(self.index);
        self.color ^= self.index == 0;
        Some(entry)
    }

    /// Lets `edit` change each entry that is waiting.
    pub(crate) fn edit_waiting(&mut self, mut edit: impl FnMut(&mut T)) {
        let geometry = self.ring.geometry;
        let (mut index, mut color) = (self.index, self.color);
        for _ in 0..geometry.mask {
            let (Some(mut entry), Ok(slot)) = (self.read(index, color), self.ring.slot_mut(index))
            else {
                break;
            };
            edit(&mut entry);
            // A slot has the size of an entry.
            let _ = entry.write_to(slot);
            index = geometry.next(index);
            color ^= index == 0;
        }
    }
}
