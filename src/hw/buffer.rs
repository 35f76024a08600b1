// SPDX-License-Identifier: GPL-2.0

//! Kernel memory that the card reads or writes.
//!
//! # The card and the memory model
//!
//! A device that does DMA is outside Rust's guarantees, as in `kernel::dma`. The safety comments
//! here rule out races between CPUs only. Memory that the card writes is copied with volatile
//! reads, and the copy is checked. Memory that the card only reads is exposed as plain bytes, on
//! which no index or pointer depends.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::Parent;
use crate::os::{
    DmaBlock,
    DmaPages, //
};

const WORD: usize = size_of::<u64>();

#[expect(dead_code, reason = "the owners are only held")]
enum Memory {
    Pages(DmaPages),
    Block(DmaBlock),
}

/// Keeps a [`Buffer`]'s memory allocated, and gives no access to it. Dropping it may sleep.
pub(super) struct Allocation {
    memory: Option<Memory>,
    parent: Arc<Parent>,
}

// SAFETY: Nothing reaches the memory through a shared `Allocation`.
unsafe impl Sync for Allocation {}

impl Allocation {
    fn new(parent: &Arc<Parent>, memory: Memory) -> Result<Arc<Self>> {
        let memory = Some(memory);
        let parent = parent.clone();
        Ok(Arc::new(Self { memory, parent }, GFP_KERNEL)?)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.parent.quarantine.free(self.memory.take());
    }
}

/// Coherent DMA memory, zeroed at first. Dropping it may sleep.
///
/// The card can change the memory at any time, so readers get a copy and check the copy.
///
/// # Invariants
///
/// `start` points to `len` bytes, aligned to a word, that `allocation` keeps allocated. No other
/// `Buffer` refers to those bytes.
pub(crate) struct Buffer {
    start: *mut u8,
    len: usize,
    dma_addr: u64,
    allocation: Arc<Allocation>,
}

// SAFETY: The memory belongs to no task.
unsafe impl Send for Buffer {}
// SAFETY: A shared reference only reads. The one exception is `PageList`, which never reads and
// never exposes its buffer.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Allocates a buffer that starts on a page. May sleep, and fails only for lack of memory.
    pub(crate) fn new(parent: &Arc<Parent>, len: usize) -> Result<Self> {
        // SAFETY: The parent keeps the device bound. The `Allocation` holds the parent, and frees
        // the pages before it or hands them to the parent's quarantine.
        let pages = unsafe { DmaPages::new(parent.pci(), len) }?;
        // INVARIANT: `dma_alloc_coherent` gives new, whole pages.
        Ok(Self {
            start: pages.start(),
            len,
            dma_addr: pages.dma_addr(),
            allocation: Allocation::new(parent, Memory::Pages(pages))?,
        })
    }

    /// Allocates as [`Buffer::new`] does, but a small buffer shares its page with others.
    pub(crate) fn small(parent: &Arc<Parent>, len: usize) -> Result<Self> {
        let Some(pool) = parent.pool_for(len) else {
            return Self::new(parent, len);
        };
        let block = pool.take()?;
        // INVARIANT: The block is new, has `len` bytes at least, and is aligned to its size.
        Ok(Self {
            start: block.start(),
            len,
            dma_addr: block.dma_addr(),
            allocation: Allocation::new(parent, Memory::Block(block))?,
        })
    }

    /// Returns where the card finds the memory.
    pub(crate) fn dma_addr(&self) -> u64 {
        self.dma_addr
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

    /// Copies the bytes at `offset` into `out`, or fails with `ERANGE` past the end.
    #[inline(always)]
    pub(crate) fn read(&self, offset: usize, out: &mut [u8]) -> Result {
        let source = self.at(offset, out.len())?;
        // A completion is copied in words. Its offset is then known to be aligned at compile time.
        let in_words = if offset % WORD == 0 {
            out.len() / WORD * WORD
        } else {
            0
        };
        let (words, bytes) = out.split_at_mut(in_words);
        for (index, word) in words.chunks_exact_mut(WORD).enumerate() {
            // SAFETY: `at` has checked the range, and both the start and `offset` are aligned. No
            // processor writes while `self` is shared.
            word.copy_from_slice(
                &unsafe { source.cast::<u64>().add(index).read_volatile() }.to_ne_bytes(),
            );
        }
        for (index, byte) in bytes.iter_mut().enumerate() {
            // SAFETY: `at` has checked the range, and no processor writes while `self` is shared.
            *byte = unsafe { source.add(in_words + index).read_volatile() };
        }
        Ok(())
    }

    /// Reads a byte that the card may have changed since the last look.
    #[inline(always)]
    pub(super) fn peek(&self, offset: usize) -> Result<u8> {
        // SAFETY: `at` has checked the range.
        self.at(offset, 1)
            .map(|byte| unsafe { byte.read_volatile() })
    }

    /// Returns bytes to write. The caller must know that the card is not using them.
    #[inline(always)]
    pub(crate) fn bytes_mut(&mut self, offset: usize, len: usize) -> Result<&mut [u8]> {
        let start = self.at(offset, len)?;
        // SAFETY: `at` has checked the range, the bytes are initialised, and by the type invariant
        // `&mut self` keeps all other processors away from them.
        Ok(unsafe { core::slice::from_raw_parts_mut(start, len) })
    }
}

/// An array of little-endian page addresses, which the host only writes and the card only reads.
///
/// Dropping it may sleep.
pub(crate) struct PageList(Buffer);

impl PageList {
    /// Allocates room for `count` addresses. May sleep, and fails only for lack of memory.
    pub(crate) fn new(parent: &Arc<Parent>, count: usize) -> Result<Self> {
        Buffer::small(parent, count.saturating_mul(WORD)).map(Self)
    }

    /// Returns where the card finds the list.
    pub(crate) fn dma_addr(&self) -> u64 {
        self.0.dma_addr()
    }

    pub(super) fn allocation(&self) -> Arc<Allocation> {
        self.0.allocation()
    }

    /// Sets entry `index`, or fails with `ERANGE` if the list is too short. Does not sleep.
    #[inline]
    pub(crate) fn set(&self, index: usize, dma_addr: u64) -> Result {
        let entry = self.0.at(index.saturating_mul(WORD), WORD)?;
        // SAFETY: `at` has checked the range, and the buffer's start is aligned. This is the only
        // access that processors make to the list, and an aligned volatile word is `WRITE_ONCE`,
        // which the kernel's memory model lets race with itself.
        unsafe { entry.cast::<u64>().write_volatile(dma_addr.to_le()) };
        Ok(())
    }
}
