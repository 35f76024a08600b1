// SPDX-License-Identifier: GPL-2.0

//! A memory region or window on the card.

use kernel::{
    fmt,
    prelude::*,
    sync::{
        Arc,
        SetOnce, //
    },
};

use super::{
    counts::GaugeGuard,
    object::CardObject,
    page_table::BackingMemory,
    Batch,
    Card,
    Generation,
    PageList,
    PageTable, //
};
use crate::{
    fw::admin::{
        CreateMr,
        DestroyMr,
        ANY_TABLE, //
    },
    os::Id, //
};

/// A memory region or window on the card. Dropping it destroys it, and may sleep.
pub(crate) struct Mr {
    object: CardObject<DestroyMr>,
    key: u32,
    /// How many pages the card was given or has reserved, and log2 of their size.
    pub(crate) pages: (u32, u8),
    _memory: Option<BackingMemory>,
    _index: Id,
    /// Set once the card has created the region.
    counted_pages: SetOnce<GaugeGuard>,
}

/// What the card needs to create an [`Mr`].
pub(crate) struct MrCreation(CreateMr);

impl Mr {
    /// Sends CREATE_MR for `page_table`, which appears as `len` bytes at `iova`. May sleep.
    ///
    /// # Errors
    ///
    /// `ENOSPC` if no id is free, and those of [`Card::exchange`].
    pub(crate) fn with_pages(
        card: &Arc<Card>,
        generation: Generation,
        pd_id: u32,
        flags: u16,
        page_table: PageTable,
        iova: u64,
        len: u64,
    ) -> Result<Self> {
        let command = CreateMr {
            va: iova.into(),
            length: len.into(),
            dma_addr: page_table.pages.dma_addr.into(),
            map_count: page_table.pages.map_count.into(),
            page_size_log2: page_table.pages.page_size_log2,
            ..Default::default()
        };
        let (mr, creation) = Self::new(card, pd_id, flags, command, Some(page_table.memory))?;
        mr.create(generation, &creation)?;
        Ok(mr)
    }

    /// Sends CREATE_MR for a window. May sleep, and fails as [`Mr::with_pages`] does.
    pub(crate) fn window(
        card: &Arc<Card>,
        generation: Generation,
        pd_id: u32,
        flags: u16,
    ) -> Result<Self> {
        let (mr, creation) = Self::new(card, pd_id, flags, CreateMr::default(), None)?;
        mr.create(generation, &creation)?;
        Ok(mr)
    }

    /// Returns a region that is not on the card yet, for fast registrations of up to `max_pages` from
    /// `list`. May sleep, and fails with `ENOSPC` if no id is free.
    pub(crate) fn fast_reg(
        card: &Arc<Card>,
        pd_id: u32,
        flags: u16,
        list: &PageList,
        max_pages: u32,
    ) -> Result<(Self, MrCreation)> {
        // Without a count, the firmware reserves a default number of entries in its page table, and
        // fails a larger registration.
        let command = CreateMr {
            map_count: max_pages.into(),
            ..Default::default()
        };
        let memory = BackingMemory::Kernel(list.allocation());
        Self::new(card, pd_id, flags, command, Some(memory))
    }

    fn new(
        card: &Arc<Card>,
        pd_id: u32,
        flags: u16,
        command: CreateMr,
        memory: Option<BackingMemory>,
    ) -> Result<(Self, MrCreation)> {
        let (index, key) = card.ids.take_mr()?;
        let command = CreateMr {
            id_ver: key.into(),
            pd_id: pd_id.into(),
            dbid_flags: flags.into(),
            tbl_index: ANY_TABLE,
            ..command
        };
        let mr = Self {
            object: CardObject::new(card, DestroyMr { mr_id: key.into() }),
            key,
            pages: (command.map_count.get(), command.page_size_log2),
            _memory: memory,
            _index: index,
            counted_pages: SetOnce::new(),
        };
        Ok((mr, MrCreation(command)))
    }

    /// Sends CREATE_MR. May sleep, and fails as [`Card::exchange`] does.
    pub(crate) fn create(&self, generation: Generation, creation: &MrCreation) -> Result {
        let counts = self.object.card.counts();
        let (pages, _) = self.pages;
        let create = |hint: fmt::Arguments<'_>| self.object.create(generation, &creation.0, hint);
        match pages {
            0 => create(fmt!(""))?,
            // The likeliest cause is that the card's page table is full.
            _ => create(fmt!(
                ": {} pages were asked for and {} are in use; huge pages need fewer",
                pages,
                counts.mr_pages.now()
            ))?,
        }
        self.counted_pages
            .populate(counts.track_many(|counts| &counts.mr_pages, pages.into()));
        Ok(())
    }

    /// Creates regions again on a card that has been reset, several at once. May sleep, and fails
    /// as [`Card::exchange`] does.
    pub(crate) fn restore_all(
        generation: Generation,
        mrs: &mut dyn Iterator<Item = (&Self, &MrCreation)>,
    ) -> Result {
        let mut commands = mrs.map(|(mr, creation)| (generation, (&mr.object, creation.0)));
        while let Some(batch) = Batch::take(&mut commands) {
            CardObject::create_all(&batch)?;
        }
        Ok(())
    }

    /// Returns the key that the region was created with.
    #[inline]
    pub(crate) fn key(&self) -> u32 {
        self.key
    }

    /// Sends DESTROY_MR before the drop. After `EINVAL` the region still works. May sleep.
    pub(crate) fn try_destroy(&self) -> Result {
        self.object.try_destroy()
    }

    /// Takes the memory back from the card, by stopping the card if necessary. The key stays taken.
    /// May sleep.
    pub(crate) fn destroy(&self) {
        self.object.destroy();
    }

    /// Does what [`Mr::try_destroy`] does for several regions at once.
    pub(crate) fn try_destroy_all(mrs: &mut dyn Iterator<Item = &Self>) -> Result {
        CardObject::try_destroy_all(&mut mrs.map(|mr| &mr.object))
    }
}
