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
    handler: HandlerRegistration,
    user_ring: Option<Arc<UserRing>>,
    _memory: BackingMemory,
    id: QueueId,
}

/// What the card needs to create a ring.
struct RingCreation {
    command: CreateCq,
    comp_vector: u32,
    _list: Option<PageList>,
}

/// A ring that has an id and a handler, and is in no [`Cq`] yet. Dropping it may sleep.
pub(crate) struct CqSetup {
    creation: RingCreation,
    ring: UdmaRing,
}

impl CqSetup {
    /// Prepares a ring in `memory` for `udma`, whose events go to `handler`. May sleep.
    ///
    /// # Errors
    ///
    /// `ENOSPC` if no id is free, and `ENOMEM`.
    pub(crate) fn new(
        card: &Arc<Card>,
        udma: usize,
        comp_vector: u32,
        dbid: u16,
        memory: QueueMemory,
        handler: Arc<dyn EventHandler>,
    ) -> Result<Self> {
        let id = card.ids.take_cq(udma)?;
        let pages = memory.page_table.pages;
        let cq_id = id.get().into();
        let command = CreateCq {
            id_ver: cq_id,
            dbid_flags: dbid.into(),
            depth_log2: memory.geometry.depth_log2(),
            stride_log2: memory.geometry.stride_log2(),
            dma_addr: pages.dma_addr.into(),
            map_count: pages.map_count.into(),
            page_size_log2: pages.page_size_log2,
            tbl_index: ANY_TABLE,
            ..Default::default()
        };
        Ok(Self {
            creation: RingCreation {
                command,
                comp_vector,
                _list: memory.page_table.list,
            },
            ring: UdmaRing {
                object: CardObject::new(card, DestroyCq { cq_id }),
                handler: card.lif.cq_handlers.register(id.get(), handler)?,
                user_ring: None,
                _memory: memory.page_table.memory,
                id,
            },
        })
    }

    /// Notes that the ring belongs to a process.
    pub(crate) fn set_user_ring(&mut self, ring: Arc<UserRing>) {
        self.ring
            .handler
            .set_user_rings([ring.clone(), ring.clone()]);
        self.ring.user_ring = Some(ring);
    }

    /// Returns the number that the card will know the ring by.
    pub(crate) fn id(&self) -> u32 {
        self.ring.id.get()
    }
}

/// What the card needs to create a [`Cq`], for each UDMA. Dropping it may sleep.
pub(crate) struct CqCreation([Option<RingCreation>; MAX_UDMAS]);

/// A completion queue, which has one ring on each UDMA that it serves.
///
/// Dropping it destroys the rings, and may sleep.
pub(crate) struct Cq {
    rings: [Option<UdmaRing>; MAX_UDMAS],
}

impl Cq {
    /// Returns a queue that is not on the card yet, with a ring for each UDMA that has a setup.
    pub(crate) fn new(setups: [Option<CqSetup>; MAX_UDMAS]) -> (Self, CqCreation) {
        let [first, second] = setups.map(|setup| setup.map(|it| (it.ring, it.creation)).unzip());
        let rings = [first.0, second.0];
        (Self { rings }, CqCreation([first.1, second.1]))
    }

    /// Sends CREATE_CQ for each ring. May sleep, and fails as [`Card::exchange`] does.
    pub(crate) fn create(&self, generation: Generation, creation: &CqCreation) -> Result {
        let ring_on = |udma: usize| {
            let object = &self.rings[udma].as_ref()?.object;
            let creation = creation.0[udma].as_ref()?;
            let command = CreateCq {
                eq_id: object.card.eq_for(creation.comp_vector, udma).into(),
                ..creation.command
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
    pub(super) fn user_ring(&self, udma: usize) -> Option<Arc<UserRing>> {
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
