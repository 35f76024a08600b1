// SPDX-License-Identifier: GPL-2.0

//! A completion queue on the card.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    card::Pools,
    listeners::Subscription,
    memory::Keeper,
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
    _subscription: Subscription,
    _memory: Keeper,
    id: CqId,
    card: Arc<Card>,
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
        card.run(&CreateCq {
            id: id.get().into(),
            eq_id: card.event_queues.for_completions(vector, engine).into(),
            doorbell_id: doorbell_id.into(),
            depth_log2: memory.geometry.depth_log2(),
            stride_log2: memory.geometry.stride_log2(),
            address: pages.address.into(),
            page_count: pages.count.into(),
            page_size_log2: pages.size_log2,
            table_index: ANY_TABLE,
            ..Default::default()
        })?;
        Ok(Self {
            _subscription: subscription,
            _memory: memory.loan.keeper,
            id,
            card: card.clone(),
        })
    }

    pub(crate) fn id(&self) -> u32 {
        self.id.get()
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        self.card.destroy(&DestroyCq {
            id: self.id().into(),
        });
    }
}
