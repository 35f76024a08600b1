// SPDX-License-Identifier: GPL-2.0

//! Controller memory: memory on the card, in which a process can keep a send queue.

use core::ops::Range;

use kernel::{
    error::to_result,
    page::{
        PAGE_SHIFT,
        PAGE_SIZE, //
    },
    prelude::*,
    sync::Arc, //
};

use super::Parent;
use crate::{
    bindings,
    os::dma::IoPages, //
};

/// Cleared pages of controller memory.
///
/// # Invariants
///
/// `parent` has allocated the `1 << order` pages from `page` to this value, and they appear at
/// `address`. They hold at least `len` bytes, and `len` is a multiple of the page size.
pub(crate) struct Cmb {
    page: u32,
    order: c_int,
    address: u64,
    len: u64,
    expdb: bool,
    parent: Arc<Parent>,
}

impl Cmb {
    /// Larger queues stay in host memory, as with the C driver.
    const MAX_LEN: u32 = 16 * PAGE_SIZE as u32;

    /// Takes `len` bytes of controller memory, as `ionic_get_cmb` does. May sleep, and fails
    /// with `ENOMEM` if there is none.
    ///
    /// With `express_stride_log2`, it asks for an express doorbell for WQEs of that size.
    pub(crate) fn new(
        parent: &Arc<Parent>,
        len: u32,
        express_stride_log2: Option<u8>,
    ) -> Result<Self> {
        if !(1..=Self::MAX_LEN).contains(&len) {
            return Err(ENOMEM);
        }
        let pages = len.div_ceil(PAGE_SIZE as u32);
        let order = pages.next_power_of_two().ilog2() as c_int;
        let mut page = 0;
        let mut address = 0;
        let mut express = false;
        // SAFETY: The parent keeps the LIF alive, and the Ethernet driver locks its bitmap of pages. A
        // card without such memory has an empty bitmap.
        to_result(unsafe {
            bindings::ionic_rs_cmb_get(
                parent.cfg.lif,
                order,
                express_stride_log2.unwrap_or(0),
                &mut page,
                &mut address,
                &mut express,
            )
        })?;
        // INVARIANT: The call has succeeded.
        Ok(Self {
            page,
            order,
            address,
            len: u64::from(pages) << PAGE_SHIFT,
            expdb: express,
            parent: parent.clone(),
        })
    }

    /// Returns whether writing a WQE here rings the doorbell.
    pub(crate) fn has_expdb(&self) -> bool {
        self.expdb
    }

    /// Where the pages start within controller memory.
    pub(in crate::hw) fn offset(&self) -> u64 {
        u64::from(self.page) << PAGE_SHIFT
    }
}

// SAFETY: By the type invariant the pages are ours alone, and the Ethernet driver has cleared them.
unsafe impl IoPages for Arc<Cmb> {
    fn range(&self) -> Range<u64> {
        self.address..self.address + self.len
    }
}

impl Drop for Cmb {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the pages are ours.
        unsafe { bindings::ionic_rs_cmb_put(self.parent.cfg.lif, self.page, self.order) }
    }
}

impl Parent {
    /// Returns a mask in which bit n says that WQEs of `64 << n` bytes can have express doorbells.
    pub(crate) fn expdb_mask(&self) -> u8 {
        self.cfg.express_sizes
    }

    /// Returns whether send queues, and whether receive queues, can have express doorbells.
    pub(crate) fn expdb_qtypes(&self) -> (bool, bool) {
        (self.cfg.express_sq, self.cfg.express_rq)
    }
}
