// SPDX-License-Identifier: GPL-2.0

//! Memory that the card may access, and the page lists that describe it.

use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};

use super::{
    buffer::Allocation,
    Buffer,
    Cmb,
    Geometry,
    PageList,
    Parent,
    Warning, //
};
use crate::{
    bindings,
    fw::admin::Pages,
    os::debug_fmt,
    rdma::{
        dmabuf::DmabufPages,
        umem::Umem, //
    },
};

/// Keeps memory for as long as an object on the card refers to it. Dropping it may sleep.
#[expect(dead_code, reason = "the owners are only held")]
pub(super) enum BackingMemory {
    Kernel(Arc<Allocation>),
    User(Umem),
    /// Memory of a process that the driver reads too.
    SharedUser(Arc<Umem>),
    /// Controller memory, and the process's own copy of the ring if the driver can read that.
    Cmb(Arc<Cmb>, Option<KBox<Umem>>),
    /// A dma-buf. The `ib_mr` keeps it until the object has been destroyed.
    Dmabuf,
}

/// The memory of a new object, and its description for the card. The C driver has `struct
/// ionic_tbl_buf`.
pub(crate) struct PageTable {
    pub(super) pages: Pages,
    pub(super) memory: BackingMemory,
    /// The card copies the list before it answers the command that names it.
    pub(super) list: Option<PageList>,
}

impl PageTable {
    /// Describes contiguous memory of the kernel.
    pub(crate) fn kernel(buffer: &Buffer) -> Self {
        Self {
            pages: Pages::contiguous(buffer.dma_addr()),
            memory: BackingMemory::Kernel(buffer.allocation()),
            list: None,
        }
    }

    /// Returns the table and a shared reference to its memory. Fails unless that is a process's
    /// memory.
    pub(crate) fn share_user_memory(self) -> Result<(Self, Arc<Umem>)> {
        let BackingMemory::User(umem) = self.memory else {
            return Err(EINVAL);
        };
        let umem = Arc::new(umem, GFP_KERNEL)?;
        let memory = BackingMemory::SharedUser(umem.clone());
        Ok((Self { memory, ..self }, umem))
    }

    /// Describes controller memory, into which a process copies the ring in `original`.
    pub(crate) fn cmb(memory: &Arc<Cmb>, original: Option<KBox<Umem>>) -> Self {
        Self {
            pages: Pages::contiguous(memory.offset()),
            memory: BackingMemory::Cmb(memory.clone(), original),
            list: None,
        }
    }

    /// Lists the pages of a process's ring, which starts on a page. Fails as [`Self::user_mr`]
    /// does.
    pub(crate) fn user_queue(parent: &Arc<Parent>, memory: Umem) -> Result<Self> {
        Self::user_mr(parent, memory, PAGE_SIZE as u64, 0)
    }

    /// Lists the pages of memory that is to appear at `iova`, in the largest of `page_sizes` that
    /// fits. May sleep.
    ///
    /// # Errors
    ///
    /// `EINVAL` if no size fits, and `ENOMEM` if the list cannot be allocated.
    pub(crate) fn user_mr(
        parent: &Arc<Parent>,
        mut memory: Umem,
        page_sizes: u64,
        iova: u64,
    ) -> Result<Self> {
        let (pages, list) = describe(parent, memory.pages(page_sizes, iova), page_sizes, iova)?;
        Ok(Self {
            pages,
            memory: BackingMemory::User(memory),
            list,
        })
    }

    /// Lists the pages of a dma-buf as [`Self::user_mr`] does.
    pub(crate) fn dmabuf(
        parent: &Arc<Parent>,
        mut memory: DmabufPages<'_>,
        page_sizes: u64,
        iova: u64,
    ) -> Result<Self> {
        let (pages, list) = describe(parent, memory.pages(page_sizes, iova), page_sizes, iova)?;
        Ok(Self {
            pages,
            memory: BackingMemory::Dmabuf,
            list,
        })
    }
}

/// Describes `pages`: log2 of the page size, and the addresses. `None` means that no size of
/// `page_sizes` fits.
fn describe(
    parent: &Arc<Parent>,
    pages: Option<(u8, impl ExactSizeIterator<Item = u64>)>,
    page_sizes: u64,
    iova: u64,
) -> Result<(Pages, Option<PageList>)> {
    let (size_log2, mut addresses) = pages.ok_or_else(|| {
        parent.log.invalid(debug_fmt!(
            "no page size in {:#x} fits the memory at its iova",
            page_sizes
        ))
    })?;
    let count = addresses.len();
    let (address, list) = if count > 1 {
        let list = page_list(parent, count)?;
        for index in 0..count {
            list.set(index, addresses.next().ok_or(EINVAL)?)?;
        }
        (list.dma_addr(), Some(list))
    } else {
        (
            addresses.next().ok_or(EINVAL)? | iova & !(u64::MAX << size_log2),
            None,
        )
    };
    let pages = Pages {
        dma_addr: address,
        map_count: count.try_into()?,
        page_size_log2: size_log2,
    };
    Ok((pages, list))
}

/// Allocates the list of `count` pages, which the card needs in one piece.
fn page_list(parent: &Arc<Parent>, count: usize) -> Result<PageList> {
    /// How many addresses the page allocator's largest block holds. Only an IOMMU can join blocks.
    const MAX_CONTIGUOUS: usize = bindings::RDMA_RS_MAX_CONTIGUOUS / size_of::<u64>();

    PageList::new(parent, count).inspect_err(|_| {
        if count > MAX_CONTIGUOUS {
            parent.log.warn(Warning::PageList, fmt!(
                "cannot list {} pages for the card: without an IOMMU the limit is {}; huge pages need fewer",
                count,
                MAX_CONTIGUOUS
            ));
        }
    })
}

/// A ring for a new queue on the card.
pub(crate) struct QueueMemory {
    /// The shape of the ring.
    pub(crate) geometry: Geometry,
    /// Where the ring is.
    pub(crate) page_table: PageTable,
}
