// SPDX-License-Identifier: GPL-2.0

//! Memory as a device sees it, and a device's memory as a process sees it.

use kernel::device::{
    Bound,
    Device, //
};

use super::Quarantine;
use crate::bindings;

/// Orders a read of DMA memory before later ones.
#[inline]
pub(crate) fn read_barrier() {
    if cfg!(CONFIG_X86) {
        // On x86 this is all that `dma_rmb` does, and it saves a call.
        core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::Acquire);
    } else {
        // SAFETY: A barrier has no preconditions.
        unsafe { bindings::rdma_rs_dma_rmb() }
    }
}

/// Keeps a device bound to its driver, without which nothing may be mapped for it or unmapped.
///
/// # Safety
///
/// [`Binding::device`] always returns the same device, whose unbinding waits until the value is
/// dropped. The value owns its quarantine.
pub(crate) unsafe trait Binding: Send + Sync + 'static {
    /// Returns the device.
    fn device(&self) -> &Device<Bound>;

    /// Returns the quarantine through which the device's DMA memory is freed.
    fn quarantine(&self) -> &Quarantine;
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
