// SPDX-License-Identifier: GPL-2.0

//! A completion queue on the card.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    handlers::HandlerRegistration,
    object::CardObject,
    page_table::BackingMemory,
    Batch,
    Card,
    EventHandler,
    Generation,
    PageList,
    QueueId,
    QueueMemory,
    UserRing, //
};
use crate::fw::{
    admin::{
        CreateCq,
        DestroyCq,
        ANY_TABLE, //
    },
    identity::MAX_UDMAS, //
};

/// A ring for one UDMA of the card.
struct UdmaRing {
    object: CardObject<DestroyCq>,
    _handler: HandlerRegistration,
    user_ring: Option<Arc<UserRing>>,
    _memory: BackingMemory,
    id: QueueId,
}

/// What the card needs to create a [`Cq`]. Dropping it may sleep.
pub(crate) struct CqCreation {
    card: Arc<Card>,
    comp_vector: u32,
    dbid: u16,
    handler: Arc<dyn EventHandler>,
    /// The command for the ring on each UDMA, and the page list that it names.
    commands: [Option<(CreateCq, Option<PageList>)>; MAX_UDMAS],
}

impl CqCreation {
    /// Begins a CQ whose events go to `handler`.
    pub(crate) fn new(
        card: &Arc<Card>,
        comp_vector: u32,
        dbid: u16,
        handler: Arc<dyn EventHandler>,
    ) -> Self {
        Self {
            card: card.clone(),
            comp_vector,
            dbid,
            handler,
            commands: Default::default(),
        }
    }

    /// Gives `cq` a ring in `memory` on `udma`, and returns the ring's id. A process's ring comes
    /// with its `user_ring`. May sleep.
    ///
    /// # Errors
    ///
    /// `ENOSPC` if no id is free, and `ENOMEM`.
    pub(crate) fn add_ring(
        &mut self,
        cq: &mut Cq,
        udma: usize,
        memory: QueueMemory,
        user_ring: Option<Arc<UserRing>>,
    ) -> Result<u32> {
        let card = &self.card;
        let id = card.ids.take_cq(udma)?;
        let cq_id = id.get().into();
        let handler = card
            .lif
            .cq_handlers
            .register(id.get(), self.handler.clone())?;
        if let Some(ring) = &user_ring {
            handler.set_user_rings([ring.clone(), ring.clone()]);
        }
        let pages = memory.page_table.pages;
        let command = CreateCq {
            id_ver: cq_id,
            dbid_flags: self.dbid.into(),
            depth_log2: memory.geometry.depth_log2(),
            stride_log2: memory.geometry.stride_log2(),
            dma_addr: pages.dma_addr.into(),
            map_count: pages.map_count.into(),
            page_size_log2: pages.page_size_log2,
            tbl_index: ANY_TABLE,
            ..Default::default()
        };
        self.commands[udma] = Some((command, memory.page_table.list));
        cq.rings[udma] = Some(UdmaRing {
            object: CardObject::new(card, DestroyCq { cq_id }),
            _handler: handler,
            user_ring,
            _memory: memory.page_table.memory,
            id,
        });
        Ok(cq_id.get())
    }
}

/// A completion queue, which has one ring on each UDMA that it serves.
///
/// The default has no ring yet. Dropping it destroys the rings, and may sleep.
#[derive(Default)]
pub(crate) struct Cq {
    rings: [Option<UdmaRing>; MAX_UDMAS],
}

impl Cq {
    /// Sends CREATE_CQ for each ring. May sleep, and fails as [`Card::exchange`] does.
    pub(crate) fn create(&self, generation: Generation, creation: &CqCreation) -> Result {
        let ring_on = |udma: usize| {
            let object = &self.rings[udma].as_ref()?.object;
            let (command, _) = creation.commands[udma].as_ref()?;
            let command = CreateCq {
                eq_id: object.card.eq_for(creation.comp_vector, udma).into(),
                ..*command
            };
            Some((generation, (object, command)))
        };
        let Some(rings) = Batch::take(&mut (0..MAX_UDMAS).filter_map(ring_on)) else {
            return Ok(());
        };
        CardObject::create_all(&rings)
    }

    /// Returns the rings in the order in which the C driver destroys them.
    fn objects(&self) -> impl Iterator<Item = &CardObject<DestroyCq>> {
        self.rings.iter().rev().flatten().map(|ring| &ring.object)
    }

    /// Returns whether the CQ was created in an earlier generation, so that the card has lost it.
    pub(crate) fn is_lost_in(&self, generation: Generation) -> bool {
        let mut made_in = self.objects().filter_map(CardObject::generation);
        made_in.any(|other| other != generation)
    }

    /// Returns the ring on `udma`, if the CQ has one and belongs to a process.
    pub(crate) fn user_ring(&self, udma: usize) -> Option<Arc<UserRing>> {
        self.rings.get(udma)?.as_ref()?.user_ring.clone()
    }

    /// Returns the id of the ring on `udma`, if the queue has one.
    pub(crate) fn id_on(&self, udma: usize) -> Option<u32> {
        let ring = self.rings.get(udma)?.as_ref()?;
        if ring.object.is_destroyed() {
            return None;
        }
        Some(ring.id.get())
    }

    /// Sends DESTROY_CQ for each ring of `cqs`, before they are dropped. May sleep.
    ///
    /// After `EINVAL`, a CQ still works on the rings that the card has kept.
    pub(crate) fn try_destroy_all(cqs: &mut dyn Iterator<Item = &Self>) -> Result {
        CardObject::try_destroy_all(&mut cqs.flat_map(Self::objects))
    }
}

impl Drop for Cq {
    /// Destroys the rings in the C driver's order.
    fn drop(&mut self) {
        self.rings.iter_mut().rev().for_each(|ring| *ring = None);
    }
}
