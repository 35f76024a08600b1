// SPDX-License-Identifier: GPL-2.0

//! Doorbells: the kernel's, and the page that each process gets.

use core::ops::Range;

use kernel::{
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
    fw::doorbell::{
        Doorbell,
        Ring, //
    },
    os::{
        dma::IoPages,
        Id,
        IdPool, //
    },
};

/// The kernel's doorbell for one queue.
///
/// # Invariants
///
/// `register` is in the kernel's doorbell page of `_parent`.
pub(crate) struct Bell {
    register: *mut u64,
    queue_id: u32,
    _parent: Arc<Parent>,
}

// SAFETY: A doorbell takes a write from any processor.
unsafe impl Send for Bell {}
// SAFETY: Each ring is one write of its own.
unsafe impl Sync for Bell {}

impl Bell {
    pub(crate) fn new(parent: &Arc<Parent>, queue_type: u8, queue_id: u32) -> Self {
        const_assert!((u8::MAX as usize) < PAGE_SIZE / size_of::<u64>());
        // INVARIANT: A page has a doorbell for every `u8`.
        Self {
            register: parent.facts.doorbells.wrapping_add(queue_type.into()),
            queue_id,
            _parent: parent.clone(),
        }
    }

    /// The card sees earlier writes to DMA memory first.
    #[inline]
    pub(crate) fn ring(&self, ring: Ring, index: u16) {
        let doorbell = Doorbell {
            queue_id: self.queue_id,
            ring,
            index,
        };
        // SAFETY: By the type invariant the register is in a page that the parent keeps mapped.
        unsafe { bindings::writeq(doorbell.encode(), self.register.cast()) }
    }
}

/// The doorbell pages that are not the kernel's.
pub(crate) struct DoorbellPages {
    ids: Arc<IdPool>,
    /// The physical address of the page with id 0.
    base: u64,
    parent: Arc<Parent>,
}

impl DoorbellPages {
    /// Offers only the pages that lie within the BAR, whatever the firmware claims.
    pub(in crate::hw) fn new(parent: &Arc<Parent>) -> Result<Self> {
        let facts = &parent.facts;
        let in_bar = facts.doorbell_bar_len >> PAGE_SHIFT;
        let first = (u64::from(facts.hw_index) * u64::from(facts.doorbell_ids)).min(in_bar);
        let count = (in_bar - first)
            .min(facts.doorbell_ids.into())
            .min(u16::MAX.into());
        Ok(Self {
            ids: IdPool::new(facts.doorbell_id.saturating_add(1)..count as u32)?,
            base: facts.doorbell_bar + (first << PAGE_SHIFT),
            parent: parent.clone(),
        })
    }

    pub(in crate::hw) fn take(&self) -> Result<DoorbellPage> {
        let id = self.ids.take(true)?;
        Ok(DoorbellPage {
            address: self.base + (u64::from(id.get()) << PAGE_SHIFT),
            id,
            _parent: self.parent.clone(),
        })
    }
}

impl Parent {
    /// The id of the kernel's doorbell page.
    pub(crate) fn doorbell_id(&self) -> u16 {
        self.facts.doorbell_id as u16
    }
}

/// The doorbell page of one process. The card takes a queue's doorbells from its own page alone.
pub(crate) struct DoorbellPage {
    id: Id,
    address: u64,
    _parent: Arc<Parent>,
}

impl DoorbellPage {
    pub(crate) fn id(&self) -> u16 {
        self.id.get() as u16
    }
}

// SAFETY: The page is within the doorbell BAR of a bound device, and is neither the kernel's nor,
// as the card has one pool of ids, anyone else's.
unsafe impl IoPages for DoorbellPage {
    fn range(&self) -> Range<u64> {
        self.address..self.address + PAGE_SIZE as u64
    }
}
