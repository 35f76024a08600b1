// SPDX-License-Identifier: GPL-2.0

//! A completion queue on the card.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    admin::Wait,
    card::Pools,
    listeners::Subscription,
    memory::Keeper,
    object::Object,
    Card,
    Listener,
    QueueMemory, //
};
use crate::{
    fw::{
        admin::{
            CreateCq,
            DestroyCq,
            ANY_TABLE, //
        },
        identity::Limits,
    },
    os::Id,
};

/// The id of a CQ on one engine.
pub(super) struct CqId {
    value: u32,
    _nth: Id,
}

impl CqId {
    pub(super) fn take(pools: &Pools, limits: &Limits, engine: usize) -> Result<Self> {
        let nth = pools.cqs.get(engine).ok_or(EINVAL)?.take(true)?;
        Ok(Self {
            value: limits.cqs.id(engine, nth.get()),
            _nth: nth,
        })
    }

    pub(super) fn get(&self) -> u32 {
        self.value
    }
}

/// Dropping it destroys the queue, and may sleep.
pub(crate) struct Cq {
    object: Object<DestroyCq>,
    _subscription: Subscription,
    _memory: Keeper,
    id: CqId,
}

impl Cq {
    pub(crate) fn new(
        card: &Arc<Card>,
        engine: usize,
        vector: u32,
        doorbell_id: u16,
        memory: QueueMemory,
        listener: Arc<dyn Listener>,
    ) -> Result<Self> {
        let id = CqId::take(&card.pools, card.limits(), engine)?;
        let subscription = card.shared.cq_listeners.subscribe(id.get(), listener)?;
        let pages = memory.loan.pages;
        let command = CreateCq {
            id: id.get().into(),
            eq_id: card.eq_for(vector, engine).into(),
            doorbell_id: doorbell_id.into(),
            depth_log2: memory.geometry.depth_log2(),
            stride_log2: memory.geometry.stride_log2(),
            address: pages.address.into(),
            page_count: pages.count.into(),
            page_size_log2: pages.size_log2,
            table_index: ANY_TABLE,
            ..Default::default()
        };
        card.run(&command, Wait::Killable)?;
        Ok(Self {
            object: Object::new(card, DestroyCq { id: command.id }),
            _subscription: subscription,
            _memory: memory.loan.keeper,
            id,
        })
    }

    pub(crate) fn id(&self) -> u32 {
        self.id.get()
    }

    pub(crate) fn exists(&self) -> bool {
        self.object.exists()
    }

    /// Destroys the queue ahead of the drop. After an error it is whole.
    pub(crate) fn try_destroy(&self) -> Result {
        self.object.try_destroy()
    }
}
