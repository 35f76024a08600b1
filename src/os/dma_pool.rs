// SPDX-License-Identifier: GPL-2.0

//! Coherent DMA memory in blocks that are smaller than a page.

use core::ptr::NonNull;

use kernel::{
    device::{
        Bound,
        Device, //
    },
    prelude::*,
    sync::Arc, //
};

use crate::bindings;

/// A `struct dma_pool` of blocks that are aligned to their size. Dropping it may sleep.
///
/// # Invariants
///
/// This owns `raw`, whose device is bound.
pub(crate) struct DmaPool {
    raw: NonNull<bindings::dma_pool>,
    size: usize,
}

// SAFETY: A pool belongs to no task.
unsafe impl Send for DmaPool {}
// SAFETY: A pool takes its own lock.
unsafe impl Sync for DmaPool {}

impl DmaPool {
    /// Creates a pool of blocks of `size` bytes. May sleep, and fails only for lack of memory.
    ///
    /// # Safety
    ///
    /// `device` stays bound until the pool and its blocks are dropped.
    pub(crate) unsafe fn new(
        name: &CStr,
        device: &Device<Bound>,
        size: usize,
    ) -> Result<Arc<Self>> {
        // `Device` is a transparent wrapper.
        let device = core::ptr::from_ref(device).cast_mut().cast();
        // SAFETY: The device is borrowed, and the call copies the name and checks the size.
        let raw = unsafe { bindings::rdma_rs_dma_pool_create(name.as_char_ptr(), device, size) };
        // INVARIANT: The pool is new, and the caller vouches for the device.
        let raw = NonNull::new(raw).ok_or(ENOMEM)?;
        Ok(Arc::new(Self { raw, size }, GFP_KERNEL)?)
    }

    /// Returns the bytes in a block.
    pub(crate) fn block_size(&self) -> usize {
        self.size
    }

    /// Allocates a zeroed block. May sleep, and fails only for lack of memory.
    pub(crate) fn take(self: &Arc<Self>) -> Result<DmaBlock> {
        let mut address = 0;
        // SAFETY: By the type invariant the pool is alive.
        let start = unsafe { bindings::rdma_rs_dma_pool_zalloc(self.raw.as_ptr(), &mut address) };
        // INVARIANT: The pool has just handed out the block.
        Ok(DmaBlock {
            start: NonNull::new(start.cast()).ok_or(ENOMEM)?,
            dma_addr: address,
            pool: self.clone(),
        })
    }
}

impl Drop for DmaPool {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the pool is ours, and each block would have kept it.
        unsafe { bindings::rdma_rs_dma_pool_destroy(self.raw.as_ptr()) }
    }
}

/// A block of a [`DmaPool`], which goes back when it is dropped.
///
/// # Invariants
///
/// `start` and `dma_addr` name a block of `pool` that this owns.
pub(crate) struct DmaBlock {
    start: NonNull<u8>,
    dma_addr: u64,
    pool: Arc<DmaPool>,
}

// SAFETY: The memory belongs to no task.
unsafe impl Send for DmaBlock {}

impl DmaBlock {
    /// Returns where the kernel finds the block.
    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// Returns where the device finds the block.
    pub(crate) fn dma_addr(&self) -> u64 {
        self.dma_addr
    }
}

impl Drop for DmaBlock {
    fn drop(&mut self) {
        let pool = self.pool.raw.as_ptr();
        // SAFETY: By the type invariant the block is ours.
        unsafe { bindings::rdma_rs_dma_pool_free(pool, self.start().cast(), self.dma_addr) }
    }
}
