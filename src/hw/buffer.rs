// SPDX-License-Identifier: GPL-2.0

//! Kernel memory that the card reads or writes.

use core::sync::atomic::{
    compiler_fence,
    Ordering, //
};

use kernel::{
    dma::Coherent,
    prelude::*,
    sync::Arc, //
};

use super::Parent;
use crate::{
    compat,
    os::DmaBlock, //
};

#[expect(dead_code, reason = "the owners are only held")]
enum Memory {
    Pages(Coherent<[u8]>),
    Block(DmaBlock),
}

/// Keeps a [`Buffer`]'s memory allocated, and gives no access to it. Dropping the last may sleep.
pub(super) struct Allocation {
    memory: Option<Memory>,
    parent: Arc<Parent>,
}

// SAFETY: Nothing reaches the memory through a shared `Allocation`.
unsafe impl Sync for Allocation {}

impl Allocation {
    fn new(parent: &Arc<Parent>, memory: Memory) -> Result<Arc<Self>> {
        let (memory, parent) = (Some(memory), parent.clone());
        Ok(Arc::new(Self { memory, parent }, GFP_KERNEL)?)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.parent.is_wedged() {
            core::mem::forget(self.memory.take());
        }
    }
}

/// Coherent DMA memory, zeroed at first. Dropping it may sleep.
///
/// The card can change it at any moment, so readers get a copy, and check that.
///
/// # Invariants
///
/// `start` points to `len` bytes, aligned to a word, that `allocation` keeps. No other `Buffer`
/// has them.
pub(crate) struct Buffer {
    start: *mut u8,
    len: usize,
    address: u64,
    allocation: Arc<Allocation>,
}

// SAFETY: The memory belongs to no task.
unsafe impl Send for Buffer {}
// SAFETY: A shared reference only copies plain bytes in or out, as the card does too.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// A buffer that starts on a page.
    pub(crate) fn new(parent: &Arc<Parent>, len: usize) -> Result<Self> {
        // A process can ask for a page list that is too long to allocate.
        let pages = Coherent::<u8>::zeroed_slice(parent.pci(), len, GFP_KERNEL | __GFP_NOWARN)?;
        // INVARIANT: `dma_alloc_coherent` gives new, whole pages.
        Ok(Self {
            start: pages.as_mut_ptr().cast(),
            len,
            address: compat::dma_address(&pages),
            allocation: Allocation::new(parent, Memory::Pages(pages))?,
        })
    }

    /// A buffer that shares its page with others if it is small enough.
    pub(crate) fn small(parent: &Arc<Parent>, len: usize) -> Result<Self> {
        let Some(pool) = parent.pool_for(len) else {
            return Self::new(parent, len);
        };
        let block = pool.take()?;
        // INVARIANT: The block is new, has `len` bytes at least, and is aligned to its size.
        Ok(Self {
            start: block.start(),
            len,
            address: block.address(),
            allocation: Allocation::new(parent, Memory::Block(block))?,
        })
    }

    /// Where the card finds the memory.
    pub(crate) fn address(&self) -> u64 {
        self.address
    }

    pub(super) fn allocation(&self) -> Arc<Allocation> {
        self.allocation.clone()
    }

    #[inline(always)]
    fn at(&self, offset: usize, len: usize) -> Result<*mut u8> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => Ok(self.start.wrapping_add(offset)),
            _ => Err(ERANGE),
        }
    }

    /// Copies the bytes at `offset` into `out`.
    #[inline(always)]
    pub(crate) fn read(&self, offset: usize, out: &mut [u8]) -> Result {
        let source = self.at(offset, out.len())?;
        // SAFETY: `at` has checked the range, and `out` cannot borrow from it while `self` is
        // shared.
        unsafe { source.copy_to_nonoverlapping(out.as_mut_ptr(), out.len()) };
        // Keeps the compiler from reading the source again in place of the copy.
        compiler_fence(Ordering::Acquire);
        Ok(())
    }

    /// Reads a byte that the card may have changed since the last look.
    #[inline(always)]
    pub(super) fn peek(&self, offset: usize) -> Result<u8> {
        // SAFETY: `at` has checked the range.
        self.at(offset, 1)
            .map(|byte| unsafe { byte.read_volatile() })
    }

    /// Sets entry `index` of an array of little-endian addresses.
    #[inline]
    pub(crate) fn set_address(&self, index: usize, address: u64) -> Result {
        let entry = self.at(index.saturating_mul(size_of::<u64>()), size_of::<u64>())?;
        // SAFETY: `at` has checked the range, and the buffer's start is aligned. A volatile word is
        // `WRITE_ONCE`, which may race with other copies.
        unsafe { entry.cast::<u64>().write_volatile(address.to_le()) };
        Ok(())
    }

    /// Lends bytes to be written. The caller's protocol with the card must make them the host's.
    #[inline(always)]
    pub(crate) fn bytes_mut(&mut self, offset: usize, len: usize) -> Result<&mut [u8]> {
        let start = self.at(offset, len)?;
        // SAFETY: `at` has checked the range, and `&mut self` keeps other processors away. A card
        // that wrote here out of turn could change only the values of plain bytes.
        Ok(unsafe { core::slice::from_raw_parts_mut(start, len) })
    }
}
