// SPDX-License-Identifier: GPL-2.0

//! Memory that is lent to the card, and the page lists that describe it.

use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};

use super::{
    buffer::Allocation,
    Buffer,
    ControllerMemory,
    Geometry,
    Parent, //
};
use crate::{
    bindings,
    fw::admin::Pages,
    os::dma::Pinned, //
};

/// Pinned memory of a process, which stays pinned for ever if the card is wedged.
pub(super) struct PinnedMemory {
    memory: Option<KBox<dyn Send + Sync>>,
    parent: Arc<Parent>,
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        if self.parent.is_wedged() {
            core::mem::forget(self.memory.take());
        }
    }
}

/// Keeps memory for as long as an object on the card refers to it. Dropping it may sleep.
#[expect(dead_code, reason = "the owners are only held")]
pub(super) enum Keeper {
    Kernel(Arc<Allocation>),
    Process(PinnedMemory),
    Controller(Arc<ControllerMemory>),
}

/// Memory for a new object on the card.
pub(crate) struct Loan {
    pub(super) pages: Pages,
    pub(super) keeper: Keeper,
    /// The card copies the list before it answers the command that names it.
    _list: Option<Buffer>,
}

impl Loan {
    pub(crate) fn kernel(buffer: &Buffer) -> Self {
        Self {
            pages: Pages::contiguous(buffer.address()),
            keeper: Keeper::Kernel(buffer.allocation()),
            _list: None,
        }
    }

    pub(crate) fn controller(memory: &Arc<ControllerMemory>) -> Self {
        Self {
            pages: Pages::contiguous(memory.offset()),
            keeper: Keeper::Controller(memory.clone()),
            _list: None,
        }
    }

    /// A process's ring, which starts on a page.
    pub(crate) fn ring(parent: &Arc<Parent>, memory: impl Pinned) -> Result<Self> {
        Self::region(parent, memory, PAGE_SIZE as u64, 0)
    }

    /// A process's memory, which is to appear at `iova`, in the largest of `page_sizes` that fits.
    pub(crate) fn region(
        parent: &Arc<Parent>,
        mut memory: impl Pinned,
        page_sizes: u64,
        iova: u64,
    ) -> Result<Self> {
        let (size_log2, mut addresses) = memory.pages(page_sizes, iova).ok_or(EINVAL)?;
        let count = addresses.len();
        let (address, list) = if count > 1 {
            let list = page_list(parent, count)?;
            for index in 0..count {
                list.set_address(index, addresses.next().ok_or(EINVAL)?)?;
            }
            (list.address(), Some(list))
        } else {
            (
                addresses.next().ok_or(EINVAL)? | iova & !(u64::MAX << size_log2),
                None,
            )
        };
        drop(addresses);
        Ok(Self {
            pages: Pages {
                address,
                count: count.try_into()?,
                size_log2,
            },
            keeper: Keeper::Process(PinnedMemory {
                memory: Some(KBox::new(memory, GFP_KERNEL)?),
                parent: parent.clone(),
            }),
            _list: list,
        })
    }
}

/// Room for the addresses of `count` pages, which the card needs in one piece.
fn page_list(parent: &Arc<Parent>, count: usize) -> Result<Buffer> {
    /// What the largest block of pages holds. Only an IOMMU can join several.
    const MAX_CONTIGUOUS: usize = bindings::RDMA_RS_MAX_CONTIGUOUS / size_of::<u64>();

    Buffer::small(parent, count.saturating_mul(size_of::<u64>())).inspect_err(|_| {
        if count > MAX_CONTIGUOUS {
            parent.warn(fmt!(
                "cannot list {} pages for the card: without an IOMMU the limit is {}; huge pages need fewer",
                count,
                MAX_CONTIGUOUS
            ));
        }
    })
}

/// A ring for a new queue on the card.
pub(crate) struct QueueMemory {
    pub(crate) geometry: Geometry,
    pub(crate) loan: Loan,
}
