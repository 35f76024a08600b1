// SPDX-License-Identifier: GPL-2.0

//! A completion queue on the card.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    admin::Wait,
    handlers::HandlerRegistration,
    object::CardObject,
    page_table::BackingMemory,
    Card,
    EventHandler,
    PageTable,
    QueueId,
    QueueMemory, //
};
use crate::fw::{
    admin::{
        CreateCq,
        DestroyCq,
        ANY_TABLE, //
    },
    identity::MAX_UDMAS, //
};

/// A ring on one UDMA of the card.
struct CqRing {
    object: CardObject<DestroyCq>,
    _handler: HandlerRegistration,
    _memory: BackingMemory,
    id: QueueId,
}

/// A ring that has an id and a handler, and is not yet on the card. Dropping it may sleep.
pub(crate) struct CqSetup {
    command: CreateCq,
    page_table: PageTable,
    handler: HandlerRegistration,
    id: QueueId,
}

impl CqSetup {
    /// Prepares a ring in `memory` for `udma`, whose events go to `handler`. May sleep.
    ///
    /// # Errors
    ///
    /// `ENOSPC` if no id is free, and `ENOMEM`.
    pub(crate) fn new(
        card: &Card,
        udma: usize,
        comp_vector: u32,
        dbid: u16,
        memory: QueueMemory,
        handler: Arc<dyn EventHandler>,
    ) -> Result<Self> {
        let id = card.ids.take_cq(udma)?;
        let pages = memory.page_table.pages;
        Ok(Self {
            command: CreateCq {
                id_ver: id.get().into(),
                eq_id: card.eq_for(comp_vector, udma).into(),
                dbid_flags: dbid.into(),
                depth_log2: memory.geometry.depth_log2(),
                stride_log2: memory.geometry.stride_log2(),
                dma_addr: pages.dma_addr.into(),
                map_count: pages.map_count.into(),
                page_size_log2: pages.page_size_log2,
                tbl_index: ANY_TABLE,
                ..Default::default()
            },
            page_table: memory.page_table,
            handler: card.lif.cq_handlers.register(id.get(), handler)?,
            id,
        })
    }

    /// Returns the number that the card will know the ring by.
    pub(crate) fn id(&self) -> u32 {
        self.id.get()
    }

    fn created(self, card: &Arc<Card>) -> CqRing {
        let cq_id = self.command.id_ver;
        CqRing {
            object: CardObject::new(card, DestroyCq { cq_id }),
            _handler: self.handler,
            _memory: self.page_table.memory,
            id: self.id,
        }
    }
}

/// A completion queue on the card: one ring on each of some UDMAs.
///
/// Dropping it destroys the rings, and may sleep.
pub(crate) struct Cq {
    rings: [Option<CqRing>; MAX_UDMAS],
}

impl Cq {
    /// Sends CREATE_CQ for each UDMA that has a setup. It may sleep, and fails as
    /// [`Card::exchange`] does.
    pub(crate) fn new(card: &Arc<Card>, setups: [Option<CqSetup>; MAX_UDMAS]) -> Result<Self> {
        let results = match &setups {
            [Some(first), Some(second)] => card.run_both([&first.command, &second.command], true),
            [Some(only), None] | [None, Some(only)] => {
                [card.run(&only.command, Wait::Killable); MAX_UDMAS]
            }
            [None, None] => [Ok(()); MAX_UDMAS],
        };
        let mut cq = Self {
            rings: [None, None],
        };
        for ((ring, setup), result) in cq.rings.iter_mut().zip(setups).zip(results) {
            *ring = setup.filter(|_| result.is_ok()).map(|it| it.created(card));
        }
        results
            .into_iter()
            .try_fold(cq, |cq, result| result.map(|()| cq))
    }

    /// Returns the id of the ring on `udma`, if the card has one.
    pub(crate) fn id_on(&self, udma: usize) -> Option<u32> {
        let ring = self.rings.get(udma)?.as_ref()?;
        ring.object.exists().then(|| ring.id.get())
    }

    /// Sends DESTROY_CQ ahead of the drop, in the C driver's order. May sleep.
    ///
    /// After `EINVAL` the queue still works, on the rings that the card has kept.
    pub(crate) fn try_destroy(&self) -> Result {
        match &self.rings {
            [Some(first), Some(second)] => second.object.try_destroy_with(&first.object),
            [Some(only), None] | [None, Some(only)] => only.object.try_destroy(),
            [None, None] => Ok(()),
        }
    }
}

impl Drop for Cq {
    /// Destroys the rings in the C driver's order.
    fn drop(&mut self) {
        self.rings.iter_mut().rev().for_each(|ring| *ring = None);
    }
}
