// SPDX-License-Identifier: GPL-2.0

//! Memory of a process, pinned and mapped for the device.
//!
//! A verb gets a [`Umem`] from `Udata::umem_get` or in a `UserMr`. It lists the pages for the device
//! with [`Umem::pages`], and keeps the value for as long as the device can reach them.
//!
//! C header: [`include/rdma/ib_umem.h`](srctree/include/rdma/ib_umem.h)

use core::marker::PhantomData;

use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};

use super::device::{
    Device,
    DmaDevice, //
};
use crate::{
    bindings,
    os::debug_fmt, //
};

/// A `struct ib_umem`. Dropping it unpins the memory, or hands it to the quarantine of the device's
/// parent. The drop may sleep.
///
/// The parent cannot be unbound while a `Umem` exists.
///
/// # Invariants
///
/// This owns `raw`, which was made for `device`.
pub(crate) struct Umem {
    raw: *mut bindings::ib_umem,
    device: Arc<DmaDevice>,
}

// SAFETY: A umem keeps its own reference to the address space, so any task may release it.
unsafe impl Send for Umem {}
// SAFETY: A shared reference only has C copy to and from the pages, and Rust never refers to them.
unsafe impl Sync for Umem {}

impl Umem {
    /// # Safety
    ///
    /// The current task is making a verb on `device`.
    pub(super) unsafe fn get(
        device: &Device<()>,
        addr: u64,
        len: u64,
        access: c_int,
    ) -> Result<Self> {
        let addr = addr.try_into()?;
        let size = len.try_into()?;
        // SAFETY: The caller's verb keeps the device registered. The core checks the range.
        unsafe {
            Self::adopt(
                device,
                len,
                bindings::rdma_rs_umem_get_va(device.as_raw(), addr, size, access),
            )
        }
    }

    /// # Safety
    ///
    /// `raw` is an error pointer, or a new umem of `device`.
    pub(super) unsafe fn adopt(
        device: &Device<()>,
        len: u64,
        raw: *mut bindings::ib_umem,
    ) -> Result<Self> {
        let raw = from_err_ptr(raw).inspect_err(|error| {
            device.log().debug(debug_fmt!(
                "cannot pin a range of {} bytes: {:?}",
                len,
                error
            ))
        })?;
        // INVARIANT: The caller hands over `raw`.
        Ok(Self {
            raw,
            device: device.state.dma_device.clone(),
        })
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_umem {
        self.raw
    }

    /// Cuts the memory into pages of the largest size in the bit set `sizes` that lets it appear
    /// at `iova`. Returns log2 of that size and the pages' DMA addresses, if any size fits.
    pub(crate) fn pages(
        &mut self,
        sizes: u64,
        iova: u64,
    ) -> Option<(u8, impl ExactSizeIterator<Item = u64> + '_)> {
        // SAFETY: By the type invariant the umem is ours, and `&mut self` lets the call store
        // `iova` in it.
        let size = unsafe { bindings::rdma_rs_umem_find_best_pgsz(self.raw, sizes, iova) };
        let size_log2 = size.checked_ilog2()? as u8;
        let mut pages = BlockIter {
            iter: pin_init::zeroed(),
            next: 0,
            left_in_run: 0,
            _umem: PhantomData,
        };
        // SAFETY: The umem is ours, and the size is one that it can be cut into.
        unsafe { bindings::rdma_rs_umem_block_iter_start(&mut pages.iter, self.raw, size) };
        Some((size_log2, pages))
    }

    /// Copies the bytes at `offset` into `out`, or fails past the end. The device or a process may
    /// change them at any moment.
    pub(crate) fn read(&self, offset: usize, out: &mut [u8]) -> Result {
        let start = out.as_mut_ptr().cast();
        // SAFETY: By the type invariant the umem is ours. The call checks the range, and writes no
        // more than the given length.
        to_result(unsafe { bindings::ib_umem_copy_from(start, self.raw, offset, out.len()) })
    }

    /// Copies `bytes` to `offset`. Fails past the end, and for memory that was pinned only for
    /// reading. Does not sleep.
    pub(crate) fn write(&self, offset: usize, bytes: &[u8]) -> Result {
        let start = bytes.as_ptr().cast();
        // SAFETY: By the type invariant the umem is ours. The call checks the range and the right
        // to write, and reads no more than the given length. Rust has no reference to the pages.
        to_result(unsafe { bindings::rdma_rs_umem_copy_to(self.raw, offset, start, bytes.len()) })
    }

    /// Returns a view of the first `length` bytes. May sleep.
    ///
    /// # Errors
    ///
    /// `EINVAL` if the memory is shorter, does not start on a page or is a dma-buf, and `ENOMEM`.
    pub(crate) fn view(&self, length: usize) -> Result<UmemView> {
        let count = length.div_ceil(PAGE_SIZE);
        let mut pages = KVVec::from_elem(core::ptr::null(), count, GFP_KERNEL)?;
        // SAFETY: By the type invariant the umem is ours. The call writes at most `count` pointers.
        let taken =
            unsafe { bindings::rdma_rs_umem_get_pages(self.raw, pages.as_mut_ptr(), count) };
        pages.truncate(taken);
        // INVARIANT: The call has taken a reference to each of these pages.
        let view = UmemView(pages);
        if taken != count {
            return Err(EINVAL);
        }
        Ok(view)
    }
}

/// The pages of a [`Umem`], for reads that take a few instructions. It may outlive the umem.
///
/// # Invariants
///
/// Each pointer is the kernel's address of a page, to which this owns a reference.
pub(crate) struct UmemView(KVVec<*const c_void>);

// SAFETY: Any task may drop a reference to a page.
unsafe impl Send for UmemView {}
// SAFETY: A shared reference only makes volatile reads of memory that Rust never refers to.
unsafe impl Sync for UmemView {}

impl UmemView {
    /// Returns a function that copies one of four words, which are 0 past the end. They start at
    /// `offset`, rounded down to their size. The device or a process may change them at any moment.
    #[inline(always)]
    pub(crate) fn four_words(&self, offset: usize) -> impl Fn(usize) -> [u8; 8] + '_ {
        static ZEROS: [u64; 4] = [0; 4];
        let start = match self.0.get(offset / PAGE_SIZE) {
            Some(page) => page
                .wrapping_byte_add(offset & (PAGE_SIZE - size_of_val(&ZEROS)))
                .cast(),
            None => ZEROS.as_ptr(),
        };
        // SAFETY: The word is aligned, and within `ZEROS` or a page that the borrow keeps mapped. A
        // page is in no Rust allocation, so a volatile read may race with its writers.
        move |index| unsafe { start.add(index % 4).read_volatile() }.to_ne_bytes()
    }
}

impl Drop for UmemView {
    fn drop(&mut self) {
        for &page in self.0.iter() {
            // SAFETY: By the type invariant the reference is ours.
            unsafe { bindings::rdma_rs_put_page_at(page) }
        }
    }
}

impl Drop for Umem {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the umem is ours, and was made for `device`.
        unsafe { self.device.release_umem(self.raw) }
    }
}

/// The DMA addresses of a [`Umem`]'s pages.
struct BlockIter<'a> {
    iter: bindings::ib_block_iter,
    /// The next page to return, and how many contiguous pages from there on `iter` has already
    /// passed.
    next: u64,
    left_in_run: usize,
    _umem: PhantomData<&'a Umem>,
}

impl Iterator for BlockIter<'_> {
    type Item = u64;

    #[inline]
    fn next(&mut self) -> Option<u64> {
        self.iter.__sg_numblocks = self.iter.__sg_numblocks.checked_sub(1)?;
        let size = 1 << self.iter.__pg_bit;
        if self.left_in_run == 0 {
            // SAFETY: The iterator was started on a scatter list that the borrow keeps alive.
            self.left_in_run = unsafe { bindings::rdma_rs_block_iter_next_run(&mut self.iter) };
            self.next = self.iter.__dma_addr & !(size - 1);
        }
        self.left_in_run = self.left_in_run.checked_sub(1)?;
        let page = self.next;
        self.next = page.wrapping_add(size);
        Some(page)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.iter.__sg_numblocks, Some(self.iter.__sg_numblocks))
    }
}

impl ExactSizeIterator for BlockIter<'_> {}
