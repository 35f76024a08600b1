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
        Dbell,
        DbellRing, //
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
pub(crate) struct Doorbell {
    register: *mut u64,
    qid: u32,
    /// Set while the card does not have the queue. The card will get the queue with all indices at
    /// 0.
    pub(crate) is_muted: bool,
    _parent: Arc<Parent>,
}

// SAFETY: A doorbell takes a write from any processor.
unsafe impl Send for Doorbell {}
// SAFETY: Each call of `ring` is a single `writeq`.
unsafe impl Sync for Doorbell {}

impl Doorbell {
    /// Returns the doorbell of a queue, given the `qtype` from the firmware's identity.
    pub(crate) fn new(parent: &Arc<Parent>, queue_type: u8, queue_id: u32) -> Self {
        const { assert!((u8::MAX as usize) < PAGE_SIZE / size_of::<u64>()) };
        // INVARIANT: A page has a doorbell for every `u8`.
        Self {
            register: parent.cfg.doorbells.wrapping_add(queue_type.into()),
            qid: queue_id,
            is_muted: false,
            _parent: parent.clone(),
        }
    }

    /// Writes the doorbell. The card sees earlier writes to DMA memory first. Does not sleep.
    #[inline]
    pub(crate) fn ring(&self, ring: DbellRing, index: u16) {
        if self.is_muted {
            return;
        }
        let doorbell = Dbell {
            qid: self.qid,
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
        let cfg = &parent.cfg;
        let in_bar = cfg.doorbell_bar_len >> PAGE_SHIFT;
        let first = (u64::from(cfg.hw_index) * u64::from(cfg.doorbell_ids)).min(in_bar);
        let count = (in_bar - first)
            .min(cfg.doorbell_ids.into())
            .min(u16::MAX.into());
        Ok(Self {
            ids: IdPool::new(cfg.dbid.saturating_add(1)..count as u32)?,
            base: cfg.doorbell_bar + (first << PAGE_SHIFT),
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
    /// Returns the id of the kernel's doorbell page.
    pub(crate) fn dbid(&self) -> u16 {
        self.cfg.dbid as u16
    }
}

/// The doorbell page of one process. The card takes a queue's doorbells from its own page alone.
pub(crate) struct DoorbellPage {
    id: Id,
    address: u64,
    _parent: Arc<Parent>,
}

impl DoorbellPage {
    /// Returns the page's `dbid`.
    pub(crate) fn id(&self) -> u16 {
        self.id.get() as u16
    }
}

// SAFETY: The page is within the doorbell BAR of a bound device, and its id is not the kernel's. The
// pool gives each id out once.
unsafe impl IoPages for DoorbellPage {
    fn range(&self) -> Range<u64> {
        self.address..self.address + PAGE_SIZE as u64
    }
}
