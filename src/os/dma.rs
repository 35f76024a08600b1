// SPDX-License-Identifier: GPL-2.0

//! Memory as a device sees it, and a device's memory as a process sees it.

use kernel::prelude::*;

use crate::bindings;

/// Orders a read of DMA memory before later ones.
#[inline]
pub(crate) fn read_barrier() {
    if cfg!(CONFIG_X86) {
        // The same as `dma_rmb` there, without a call.
        core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::Acquire);
    } else {
        // SAFETY: A barrier has no preconditions.
        unsafe { bindings::rdma_rs_dma_rmb() }
    }
}

/// Memory that a device or a process may change at any moment.
pub(crate) trait Readable: Send + Sync + 'static {
    /// Copies the bytes at `offset` into `out`, or fails past the end.
    fn read(&self, offset: usize, out: &mut [u8]) -> Result;
}

/// Memory that stays pinned and mapped for a device until it is dropped.
pub(crate) trait Pinned: Readable {
    /// Cuts the memory into pages of the largest size in the bit set `sizes` that lets it appear
    /// at `iova`. Returns log2 of that size and the pages' DMA addresses, if any size fits.
    fn pages(&mut self, sizes: u64, iova: u64) -> Option<(u8, impl ExactSizeIterator<Item = u64>)>;
}

/// Whole pages of a device's registers or memory.
///
/// # Safety
///
/// While the value lives, [`IoPages::range`] is the same range of I/O memory, given to nobody else,
/// and nothing that a process writes there can harm the kernel or another process.
pub(crate) unsafe trait IoPages: Send + Sync + 'static {
    /// Returns the physical addresses.
    fn range(&self) -> core::ops::Range<u64>;
}

/// A page of the kernel's.
///
/// # Safety
///
/// While the value lives, [`PublicPage::page`] is the same allocated page, which has a reference
/// count. Any process may read it, also after the value is gone.
pub(crate) unsafe trait PublicPage: Send + Sync + 'static {
    /// Returns the page.
    fn page(&self) -> *mut bindings::page;
}
