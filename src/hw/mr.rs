// SPDX-License-Identifier: GPL-2.0

//! A memory region or window on the card.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
};

use super::{
    memory::Keeper,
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
    key: u32,
    on_card: Atomic<bool>,
    _memory: Option<Keeper>,
    _index: Id,
    card: Arc<Card>,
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
        card.run(&CreateMr {
            key: key.into(),
            pd_id: pd_id.into(),
            flags: flags.into(),
            table_index: ANY_TABLE,
            ..command
        })?;
        Ok(Self {
            key,
            on_card: Atomic::new(true),
            _memory: memory,
            _index: index,
            card: card.clone(),
        })
    }

    /// The key that the region was created with.
    #[inline]
    pub(crate) fn key(&self) -> u32 {
        self.key
    }

    /// Destroys the region ahead of the drop, where the firmware may have a good reason to refuse.
    /// It is whole after an error.
    pub(crate) fn try_destroy(&self) -> Result {
        match self.card.run(&DestroyMr {
            key: self.key.into(),
        }) {
            Ok(()) => self.on_card.store(false, Relaxed),
            Err(ENODEV) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        if self.on_card.load(Relaxed) {
            self.card.destroy(&DestroyMr {
                key: self.key.into(),
            });
        }
    }
}
