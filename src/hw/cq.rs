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
    QueueId,
    QueueMemory, //
};
use crate::fw::admin::{
    CreateCq,
    DestroyCq,
    ANY_TABLE, //
};

/// A completion queue on one UDMA of the card. Dropping it destroys the queue, and may sleep.
pub(crate) struct Cq {
    object: CardObject<DestroyCq>,
    _handler: HandlerRegistration,
    _memory: BackingMemory,
    id: QueueId,
}

impl Cq {
    /// Sends CREATE_CQ for a ring in `memory`, whose events go to `handler`. May sleep.
    ///
    /// # Errors
    ///
    /// `ENOSPC` if no id is free, `ENOMEM`, and those of [`Card::exchange`].
    pub(crate) fn new(
        card: &Arc<Card>,
        udma: usize,
        comp_vector: u32,
        dbid: u16,
        memory: QueueMemory,
        handler: Arc<dyn EventHandler>,
    ) -> Result<Self> {
        let id = card.ids.take_cq(udma)?;
        let registration = card.lif.cq_handlers.register(id.get(), handler)?;
        let pages = memory.page_table.pages;
        let command = CreateCq {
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
        };
        card.run(&command, Wait::Killable)?;
        Ok(Self {
            object: CardObject::new(
                card,
                DestroyCq {
                    cq_id: command.id_ver,
                },
            ),
            _handler: registration,
            _memory: memory.page_table.memory,
            id,
        })
    }

    /// Returns the number that the card knows the queue by.
    pub(crate) fn id(&self) -> u32 {
        self.id.get()
    }

    /// Returns false once [`Cq::try_destroy`] has succeeded.
    pub(crate) fn exists(&self) -> bool {
        self.object.exists()
    }

    /// Sends DESTROY_CQ ahead of the drop. It may sleep. After `EINVAL` the queue is whole.
    pub(crate) fn try_destroy(&self) -> Result {
        self.object.try_destroy()
    }
}
