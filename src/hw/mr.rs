// SPDX-License-Identifier: GPL-2.0

//! A memory region or window on the card.

use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
};

use super::{
    admin::Wait,
    memory::Keeper,
    object::Object,
    tally::Live,
    Card,
    Loan, //
};
use crate::{
    fw::{
        admin::{
            CreateMr,
            DestroyMr,
            ANY_TABLE, //
        },
        mr,
    },
    os::Id,
};

/// Dropping it destroys the region, and may sleep.
pub(crate) struct Mr {
    object: Object<DestroyMr>,
    key: u32,
    _memory: Option<Keeper>,
    _index: Id,
    _pages: Live,
}

impl Mr {
    /// A region over `loan`, which appears as `len` bytes at `iova`.
    pub(crate) fn over(
        card: &Arc<Card>,
        pd_id: u32,
        flags: u16,
        loan: Loan,
        iova: u64,
        len: u64,
    ) -> Result<Self> {
        let command = CreateMr {
            va: iova.into(),
            length: len.into(),
            address: loan.pages.address.into(),
            page_count: loan.pages.count.into(),
            page_size_log2: loan.pages.size_log2,
            ..Default::default()
        };
        Self::new(card, pd_id, flags, command, Some(loan.keeper))
    }

    /// A window, or a region for fast registration with the page list in `list`.
    pub(crate) fn empty(
        card: &Arc<Card>,
        pd_id: u32,
        flags: u16,
        list: Option<Loan>,
    ) -> Result<Self> {
        Self::new(
            card,
            pd_id,
            flags,
            CreateMr::default(),
            list.map(|list| list.keeper),
        )
    }

    fn new(
        card: &Arc<Card>,
        pd_id: u32,
        flags: u16,
        command: CreateMr,
        memory: Option<Keeper>,
    ) -> Result<Self> {
        let index = card.pools.regions.take(true)?;
        let key = mr::key(index.get(), card.pools.key_turn.fetch_add(1, Relaxed) as u8);
        let command = CreateMr {
            key: key.into(),
            pd_id: pd_id.into(),
            flags: flags.into(),
            table_index: ANY_TABLE,
            ..command
        };
        let (tally, pages) = (card.tally(), command.page_count.get());
        match pages {
            0 => card.run(&command, Wait::Killable),
            // The likeliest cause is that the card's page table is full.
            _ => card.run_with_hint(
                &command,
                Wait::Killable,
                fmt!(
                    ": {} pages were asked for and {} are in use; huge pages need fewer",
                    pages,
                    tally.mr_pages.now()
                ),
            ),
        }?;
        Ok(Self {
            object: Object::new(card, DestroyMr { key: key.into() }),
            key,
            _memory: memory,
            _index: index,
            _pages: tally.live_many(|tally| &tally.mr_pages, pages.into()),
        })
    }

    /// The key that the region was created with.
    #[inline]
    pub(crate) fn key(&self) -> u32 {
        self.key
    }

    /// Destroys the region ahead of the drop. After an error it is whole.
    pub(crate) fn try_destroy(&self) -> Result {
        self.object.try_destroy()
    }
}
