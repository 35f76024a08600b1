// SPDX-License-Identifier: GPL-2.0

//! Pages of the device that a process may map.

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
    types::Opaque,
};

use super::object::errno;
use crate::{
    bindings,
    os::dma::{
        IoPages,
        PublicPage, //
    },
};

/// How the processor writes to a mapping.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caching {
    Uncached,
    WriteCombining,
}

enum Pages {
    Io(KBox<dyn IoPages>, Caching),
    ReadOnly(KBox<dyn PublicPage>),
}

/// The core counts references to this: one for the [`Offer`], and one for each mapping. So it is
/// the entry that owns the pages, and they are not reused while any process can reach them.
#[repr(C)]
struct Entry {
    raw: Opaque<bindings::rdma_user_mmap_entry>,
    pages: Pages,
}

/// A context, which stays alive while this is in its [`Space`].
struct Context(NonNull<bindings::ib_ucontext>);

// SAFETY: Any task may add or remove an entry: the core takes the lock of the context's table.
unsafe impl Send for Context {}

/// The offsets of one context's device file.
#[derive(Clone)]
pub(super) struct Space(Arc<Mutex<Option<Context>>>);

impl Space {
    /// # Safety
    ///
    /// `context` belongs to a device with [`add_operations`], and lives until [`Space::close`].
    pub(super) unsafe fn new(context: *mut bindings::ib_ucontext) -> Result<Self> {
        let context = NonNull::new(context).map(Context);
        Arc::pin_init(new_mutex!(context), GFP_KERNEL).map(Self)
    }

    /// An offer that is dropped after this leaks its pages.
    pub(super) fn close(&self) {
        *self.0.lock() = None;
    }

    pub(super) fn offer_io(&self, pages: impl IoPages, caching: Caching) -> Result<Offer> {
        let range = pages.range();
        let len = usize::try_from(range.end - range.start)?;
        self.offer(Pages::Io(KBox::new(pages, GFP_KERNEL)?, caching), len)
    }

    pub(super) fn offer_to_read(&self, page: impl PublicPage) -> Result<Offer> {
        self.offer(Pages::ReadOnly(KBox::new(page, GFP_KERNEL)?), PAGE_SIZE)
    }

    fn offer(&self, pages: Pages, len: usize) -> Result<Offer> {
        let raw = Opaque::zeroed();
        let entry = KBox::new(Entry { raw, pages }, GFP_KERNEL)?;

        let guard = self.0.lock();
        let context = guard.as_ref().ok_or(ENODEV)?.0.as_ptr();
        let raw = KBox::into_raw(entry).cast();
        // SAFETY: The guard keeps the context alive. After a success the core owns the entry until
        // it calls `free_callback`.
        to_result(unsafe { bindings::rdma_user_mmap_entry_insert(context, raw, len) })
            // SAFETY: After a failure the core has no reference to the entry.
            .inspect_err(|_| unsafe { free_callback(raw) })?;
        // INVARIANT: Inserting gave us the first reference.
        Ok(Offer {
            raw,
            space: self.clone(),
        })
    }
}

/// Pages that a context may map until this is dropped. Mappings made by then stay.
///
/// # Invariants
///
/// `raw` is inserted in `space`, and this owns its first reference.
pub(crate) struct Offer {
    raw: *mut bindings::rdma_user_mmap_entry,
    space: Space,
}

// SAFETY: Any task may remove an entry.
unsafe impl Send for Offer {}
// SAFETY: A shared reference only reads a field that is fixed once the entry is inserted.
unsafe impl Sync for Offer {}

impl Offer {
    /// The offset to pass to `mmap`.
    pub(crate) fn offset(&self) -> u64 {
        // SAFETY: By the type invariant we own a reference to the entry.
        (unsafe { (*self.raw).start_pgoff } as u64) << PAGE_SHIFT
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        let context = self.space.0.lock();
        if context.is_some() {
            // SAFETY: The guard keeps the entry's context alive, and by the type invariant the
            // reference that this gives up is ours.
            unsafe { bindings::rdma_user_mmap_entry_remove(self.raw) };
        }
    }
}

pub(super) const fn add_operations(ops: &mut bindings::ib_device_ops) {
    ops.mmap = Some(mmap_callback);
    ops.mmap_free = Some(free_callback);
}

/// # Safety
///
/// Only the core calls this, as `mmap`.
unsafe extern "C" fn mmap_callback(
    context: *mut bindings::ib_ucontext,
    vma: *mut bindings::vm_area_struct,
) -> c_int {
    // SAFETY: Both are valid by the core's contract. The call finds only entries of this context,
    // and only if the area has their size.
    let raw = unsafe { bindings::rdma_rs_mmap_entry_get(context, vma) };
    if raw.is_null() {
        return EINVAL.to_errno();
    }
    // SAFETY: Only `Space::offer` inserts entries, and we hold a reference until the last line.
    let entry = unsafe { &*raw.cast::<Entry>() };
    let result = match &entry.pages {
        // SAFETY: `vma` is valid by the core's contract. `IoPages` vouches that a process may have
        // the range, and the mapping takes a reference to the entry that owns it.
        Pages::Io(pages, caching) => unsafe {
            let protection = match caching {
                Caching::Uncached => bindings::rdma_rs_pgprot_noncached(vma),
                Caching::WriteCombining => bindings::rdma_rs_pgprot_writecombine(vma),
            };
            let range = pages.range();
            let frame = (range.start >> PAGE_SHIFT) as usize;
            let len = (range.end - range.start) as usize;
            bindings::rdma_user_mmap_io(context, vma, frame, len, protection, raw)
        },
        // SAFETY: By the core's contract `vma` is being set up by this call.
        Pages::ReadOnly(page) => errno(|| map_to_read(unsafe { VmaNew::from_raw(vma) }, &**page)),
    };
    // SAFETY: This gives back the reference that came with `raw`.
    unsafe { bindings::rdma_user_mmap_entry_put(raw) };
    result
}

fn map_to_read(vma: &VmaNew, page: &dyn PublicPage) -> Result {
    if vma.flags() & flags::SHARED == 0 {
        return Err(EINVAL);
    }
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
/// `raw` was made by [`Space::offer`], and has no references left.
unsafe extern "C" fn free_callback(raw: *mut bindings::rdma_user_mmap_entry) {
    // SAFETY: `raw` is the first field of a boxed `Entry` that nobody else uses.
    drop(unsafe { KBox::from_raw(raw.cast::<Entry>()) });
}
