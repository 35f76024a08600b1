// SPDX-License-Identifier: GPL-2.0

//! Rings in kernel memory.

use core::marker::PhantomData;

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    parent::BaseRing,
    Buffer,
    Geometry,
    PageTable,
    Parent,
    QueueMemory, //
};
use crate::os::{
    dma,
    plain::{
        AsBytes,
        FromBytes, //
    },
};

/// No event starts with this byte, which is the highest of its queue's id.
const MARK: u8 = u8::MAX;

/// The slots of a ring.
pub(crate) struct Ring {
    buffer: Buffer,
    geometry: Geometry,
    stride: usize,
}

impl Ring {
    /// Allocates a zeroed ring. May sleep, and fails only for lack of memory.
    pub(crate) fn new(parent: &Arc<Parent>, geometry: Geometry) -> Result<Self> {
        Ok(Self {
            buffer: Buffer::new(parent, geometry.bytes().try_into()?)?,
            geometry,
            stride: 1 << geometry.stride_log2(),
        })
    }

    /// Returns the shape of the ring.
    #[inline(always)]
    pub(crate) fn geometry(&self) -> Geometry {
        self.geometry
    }

    /// Returns the ring's address and shape, for a queue that stays until the card is reset.
    pub(super) fn base(&self) -> BaseRing {
        BaseRing {
            dma_addr: self.buffer.dma_addr(),
            depth_log2: self.geometry.depth_log2(),
            stride_log2: self.geometry.stride_log2(),
        }
    }

    /// Returns the ring as the memory of a new queue, which keeps it allocated.
    pub(crate) fn memory(&self) -> QueueMemory {
        QueueMemory {
            geometry: self.geometry,
            page_table: PageTable::kernel(&self.buffer),
        }
    }

    #[inline(always)]
    fn offset(&self, index: u16) -> usize {
        usize::from(index).wrapping_mul(self.stride)
    }

    /// Copies the bytes from the start of slot `index` on, or fails with `ERANGE` past the end.
    pub(crate) fn read(&self, index: u16, out: &mut [u8]) -> Result {
        self.buffer.read(self.offset(index), out)
    }

    /// Returns a slot that the card is not using, or fails with `ERANGE` past the end.
    #[inline(always)]
    pub(crate) fn slot_mut(&mut self, index: u16) -> Result<&mut [u8]> {
        self.buffer.bytes_mut(self.offset(index), self.stride)
    }

    /// Exchanges two slots of a ring that the card is not using, or fails with `ERANGE` past the end.
    pub(crate) fn swap(&mut self, first: u16, second: u16) -> Result {
        let low = self.offset(first.min(second));
        let distance = self.offset(first.abs_diff(second));
        let bytes = self.buffer.bytes_mut(low, distance + self.stride)?;
        let (before, last_slot) = bytes.split_at_mut(distance);
        if let Some(first_slot) = before.get_mut(..self.stride) {
            first_slot.swap_with_slice(last_slot);
        }
        Ok(())
    }
}

/// The host's end of a ring that the card fills. The lowest bit of an entry's last byte is its
/// colour, which the card writes last and inverts on each lap.
pub(crate) struct CompletionRing<T> {
    ring: Ring,
    index: u16,
    color: bool,
    _entry: PhantomData<T>,
}

impl<T: AsBytes + FromBytes + Default> CompletionRing<T> {
    /// Allocates a ring for at least `entries`. May sleep, and fails with `EINVAL` past 65,535.
    pub(crate) fn new(parent: &Arc<Parent>, entries: u32) -> Result<Self> {
        const { assert!(size_of::<T>().is_power_of_two()) };
        let geometry = Geometry::holding(entries, size_of::<T>().ilog2() as u8)?;
        Ok(Self {
            ring: Ring::new(parent, geometry)?,
            index: 0,
            color: true,
            _entry: PhantomData,
        })
    }

    /// Empties a ring that the card no longer uses.
    pub(crate) fn rewind(&mut self) {
        for index in 0..=self.ring.geometry.mask() {
            if let Ok(slot) = self.ring.slot_mut(index) {
                slot.fill(0);
            }
        }
        self.index = 0;
        self.color = true;
    }

    /// Returns the slots.
    #[inline(always)]
    pub(crate) fn ring(&self) -> &Ring {
        &self.ring
    }

    /// Returns where the next entry will be.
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
        let mut entry = T::default();
        let offset = usize::from(index) * size_of::<T>();
        self.ring.buffer.read(offset, entry.as_bytes_mut()).ok()?;
        Some(entry)
    }

    /// Returns whether the card has written the next entry.
    #[inline(always)]
    pub(crate) fn has_entry(&self) -> bool {
        self.is_written(self.index, self.color)
    }

    /// Returns where the entry before the next one starts.
    fn previous_offset(&self) -> usize {
        self.ring
            .offset(self.index.wrapping_sub(1) & self.ring.geometry.mask())
    }

    /// Marks the slot before the next entry, for [`Self::is_lapped`]. The colour stays as it is.
    pub(crate) fn mark_previous(&mut self) {
        if let Ok(byte) = self.ring.buffer.bytes_mut(self.previous_offset(), 1) {
            byte.fill(MARK);
        }
    }

    /// Returns whether the card has overwritten the mark, and so has gone a whole lap or more. The
    /// colours alone would not show an even number of laps.
    pub(crate) fn is_lapped(&self) -> bool {
        self.ring.buffer.peek(self.previous_offset()) != Ok(MARK)
    }

    /// Goes on with the card's latest lap, once the ring is lapped.
    pub(crate) fn skip_lost_laps(&mut self) {
        // The card writes the next entry before it overwrites the mark.
        dma::read_barrier();
        self.color ^= !self.has_entry();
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
        let mut index = self.index;
        let mut color = self.color;
        for _ in 0..geometry.mask() {
            let Some(mut entry) = self.read(index, color) else {
                break;
            };
            let Ok(slot) = self.ring.slot_mut(index) else {
                break;
            };
            edit(&mut entry);
            if let Some(place) = T::from_bytes_mut(slot) {
                *place = entry;
            }
            index = geometry.next(index);
            color ^= index == 0;
        }
    }
}
