// SPDX-License-Identifier: GPL-2.0

//! Pages of the device that a process may map.
//!
//! A verb gets an [`MmapEntry`] from `Udata::mmap_io` or `Udata::mmap_page`, tells the process its
//! [`MmapEntry::offset`], and keeps it for as long as new mappings are allowed.

use core::ptr::NonNull;

use kernel::{
    error::to_result,
    mm::virt::{
        flags,
        VmaNew, //
    },
    new_mutex,
    page::{
        PAGE_SHIFT,
        PAGE_SIZE, //
    },
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
    types::Opaque, //
};

use super::{
    device,
    object::errno, //
};
use crate::{
    bindings,
    os::{
        debug_fmt,
        dma::{
            IoPages,
            PublicPage, //
        },
    },
};

/// How the processor writes to a mapping.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caching {
    /// Each write reaches the device by itself, in order.
    Uncached,
    /// Writes may be merged.
    WriteCombining,
}

enum Backing {
    Io(KBox<dyn IoPages>, Caching),
    ReadOnly(KBox<dyn PublicPage>),
}

/// The owner of the pages. The core counts one reference for the [`MmapEntry`] and one for each
/// mapping, so the pages are not reused while any process can reach them.
#[repr(C)]
struct EntryInner {
    raw: Opaque<bindings::rdma_user_mmap_entry>,
    pages: Backing,
}

/// A context, which stays alive while this pointer is in its [`MmapTable`].
struct UcontextPtr(NonNull<bindings::ib_ucontext>);

// SAFETY: Any task may add or remove an entry: the core takes the lock of the context's table.
unsafe impl Send for UcontextPtr {}

/// The offsets of one context's device file.
#[derive(Clone)]
pub(super) struct MmapTable(Arc<Mutex<Option<UcontextPtr>>>);

impl MmapTable {
    /// # Safety
    ///
    /// `context` belongs to a device with [`add_operations`], and lives until [`MmapTable::close`].
    pub(super) unsafe fn new(context: *mut bindings::ib_ucontext) -> Result<Self> {
        let context = NonNull::new(context).map(UcontextPtr);
        Arc::pin_init(new_mutex!(context), GFP_KERNEL).map(Self)
    }

    /// Forgets the context. An entry that is dropped after this leaks its pages.
    pub(super) fn close(&self) {
        *self.0.lock() = None;
    }

    pub(super) fn insert_io(&self, pages: impl IoPages, caching: Caching) -> Result<MmapEntry> {
        let range = pages.range();
        let len = usize::try_from(range.end - range.start)?;
        self.insert(Backing::Io(KBox::new(pages, GFP_KERNEL)?, caching), len)
    }

    pub(super) fn insert_page(&self, page: impl PublicPage) -> Result<MmapEntry> {
        self.insert(Backing::ReadOnly(KBox::new(page, GFP_KERNEL)?), PAGE_SIZE)
    }

    fn insert(&self, pages: Backing, len: usize) -> Result<MmapEntry> {
        let raw = Opaque::zeroed();
        let entry = KBox::new(EntryInner { raw, pages }, GFP_KERNEL)?;

        let guard = self.0.lock();
        let context = guard.as_ref().ok_or(ENODEV)?.0.as_ptr();
        let raw = KBox::into_raw(entry).cast();
        // SAFETY: The guard keeps the context alive. After a success the core owns the entry until
        // it calls `mmap_free_callback`.
        to_result(unsafe { bindings::rdma_user_mmap_entry_insert(context, raw, len) })
            // SAFETY: After a failure the core has no reference to the entry.
            .inspect_err(|_| unsafe { mmap_free_callback(raw) })?;
        // INVARIANT: Inserting gave us the first reference.
        Ok(MmapEntry {
            raw,
            table: self.clone(),
        })
    }
}

/// A `struct rdma_user_mmap_entry`: pages that a context may map until this is dropped.
///
/// Existing mappings stay after the drop, which may sleep.
///
/// # Invariants
///
/// `raw` is inserted in `table`, and this owns its first reference.
pub(crate) struct MmapEntry {
    raw: *mut bindings::rdma_user_mmap_entry,
    table: MmapTable,
}

// SAFETY: Any task may remove an entry.
unsafe impl Send for MmapEntry {}
// SAFETY: A shared reference only reads a field that is fixed once the entry is inserted.
unsafe impl Sync for MmapEntry {}

impl MmapEntry {
    /// Returns the offset to pass to `mmap`.
    pub(crate) fn offset(&self) -> u64 {
        // SAFETY: By the type invariant we own a reference to the entry.
        (unsafe { (*self.raw).start_pgoff } as u64) << PAGE_SHIFT
    }
}

impl Drop for MmapEntry {
    fn drop(&mut self) {
        let context = self.table.0.lock();
        if context.is_some() {
            // SAFETY: The guard keeps the entry's context alive, and by the type invariant the
            // reference that this gives up is ours.
            unsafe { bindings::rdma_user_mmap_entry_remove(self.raw) };
        }
    }
}

pub(super) const fn add_operations(ops: &mut bindings::ib_device_ops) {
    ops.mmap = Some(mmap_callback);
    ops.mmap_free = Some(mmap_free_callback);
}

/// # Safety
///
/// Only the core calls this, as `mmap`.
unsafe extern "C" fn mmap_callback(
    context: *mut bindings::ib_ucontext,
    vma: *mut bindings::vm_area_struct,
) -> c_int {
    // SAFETY: By the core's contract the context is ours, and so is its device.
    let device = unsafe { device::from_raw((*context).device) };
    // SAFETY: By the core's contract `context` and `vma` are valid. The call finds only entries of
    // this context, and only if the area has their size.
    let raw = unsafe { bindings::rdma_rs_mmap_entry_get(context, vma) };
    if raw.is_null() {
        let reason = "the context has nothing of that size at that offset";
        return device
            .log()
            .invalid(debug_fmt!("cannot mmap: {}", reason))
            .to_errno();
    }
    // SAFETY: Only `MmapTable::insert` inserts entries, and we hold a reference until the last line.
    let entry = unsafe { &*raw.cast::<EntryInner>() };
    let result = match &entry.pages {
        // SAFETY: `vma` is valid by the core's contract. `IoPages` vouches that a process may have
        // the range, and the mapping takes a reference to the entry that owns it.
        Backing::Io(pages, caching) => unsafe {
            let protection = match caching {
                Caching::Uncached => bindings::rdma_rs_pgprot_noncached(vma),
                Caching::WriteCombining => bindings::rdma_rs_pgprot_writecombine(vma),
            };
            let range = pages.range();
            let frame = (range.start >> PAGE_SHIFT) as usize;
            let len = (range.end - range.start) as usize;
            bindings::rdma_user_mmap_io(context, vma, frame, len, protection, raw)
        },
        Backing::ReadOnly(page) => errno(|| {
            // SAFETY: By the core's contract `vma` is being set up by this call.
            let vma = unsafe { VmaNew::from_raw(vma) };
            if vma.flags() & flags::SHARED == 0 {
                return Err(device
                    .log()
                    .invalid(debug_fmt!("cannot mmap: the page needs MAP_SHARED")));
            }
            map_page(vma, &**page)
        }),
    };
    // SAFETY: This gives back the reference that came with `raw`.
    unsafe { bindings::rdma_user_mmap_entry_put(raw) };
    result
}

fn map_page(vma: &VmaNew, page: &dyn PublicPage) -> Result {
    if vma.writable() || vma.executable() {
        return Err(EPERM);
    }
    vma.try_clear_maywrite()?;
    // SAFETY: The area is being set up, and can never be written. `PublicPage` vouches that a process
    // may read the page, and the mapping takes a reference to it.
    to_result(unsafe { bindings::vm_insert_page(vma.as_ptr(), vma.start(), page.page()) })
}

/// # Safety
///
/// `raw` was made by [`MmapTable::insert`], and has no references left.
unsafe extern "C" fn mmap_free_callback(raw: *mut bindings::rdma_user_mmap_entry) {
    // SAFETY: `raw` is the first field of a boxed `EntryInner` that nobody else uses.
    drop(unsafe { KBox::from_raw(raw.cast::<EntryInner>()) });
}
