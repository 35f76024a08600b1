// SPDX-License-Identifier: GPL-2.0

//! Coherent DMA memory in whole pages. `kernel::dma` has another type for it in each version.

use core::ptr::NonNull;

use kernel::{
    device::{
        Bound,
        Device, //
    },
    prelude::*,
    sync::aref::ARef, //
};

use crate::bindings;

/// Pages from `dma_alloc_coherent`, zeroed at first. Dropping them may sleep.
///
/// # Invariants
///
/// `start`, `len` and `dma_addr` name an allocation for `device` that this owns. `device` is bound.
pub(crate) struct DmaPages {
    start: NonNull<u8>,
    len: usize,
    dma_addr: u64,
    device: ARef<Device>,
}

// SAFETY: The memory belongs to no task.
unsafe impl Send for DmaPages {}

/// Returns the C struct, of which `Device` is a transparent wrapper.
fn as_raw(device: &Device) -> *mut bindings::device {
    core::ptr::from_ref(device).cast_mut().cast()
}

impl DmaPages {
    /// Allocates `len` bytes. May sleep, and fails without a warning for lack of memory.
    ///
    /// # Safety
    ///
    /// `device` stays bound until the pages are dropped.
    pub(crate) unsafe fn new(device: &Device<Bound>, len: usize) -> Result<Self> {
        if len == 0 {
            return Err(EINVAL);
        }
        let device: &Device = device;
        let mut dma_addr = 0;
        // SAFETY: The device is borrowed.
        let start = unsafe { bindings::rdma_rs_dma_alloc(as_raw(device), len, &mut dma_addr) };
        // INVARIANT: The allocation is new, and the caller vouches for the device.
        Ok(Self {
            start: NonNull::new(start.cast()).ok_or(ENOMEM)?,
            len,
            dma_addr,
            device: device.into(),
        })
    }

    /// Returns where the kernel finds the pages.
    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// Returns where the device finds the pages.
    pub(crate) fn dma_addr(&self) -> u64 {
        self.dma_addr
    }
}

impl Drop for DmaPages {
    fn drop(&mut self) {
        let device = as_raw(&self.device);
        // SAFETY: By the type invariant the allocation is ours.
        unsafe { bindings::rdma_rs_dma_free(device, self.len, self.start().cast(), self.dma_addr) }
    }
}
