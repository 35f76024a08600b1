// SPDX-License-Identifier: GPL-2.0

//! A completion queue: one ring on each engine, since a QP completes on its own engine.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    abi,
    datapath::{
        Notifier,
        Poller, //
    },
    Device, //
};
use crate::{
    fw::{
        cqe::Cqe,
        identity::ENGINES, //
    },
    hw::{
        self,
        tally::Live,
        Inbox,
        Loan,
        QueueMemory, //
    },
    rdma::{
        completion::Completions,
        context::User,
        cq::{
            Arm,
            Events,
            Operations, //
        },
    },
};

/// Entries that a ring has beyond those asked for: for flushes, and for the card's lagging view of
/// the consumer index.
const SPARE_ENTRIES: u32 = 100;

pub(super) const MAX_ENTRIES: u32 = u16::MAX as u32 - SPARE_ENTRIES;

pub(crate) struct Cq {
    rings: [Option<hw::Cq>; ENGINES],
    /// For a queue of the kernel; a process polls its own.
    poller: Option<Arc<Poller>>,
    _live: Live,
}

impl Cq {
    /// The id of the ring on `engine`, if the queue has one.
    pub(super) fn id_on(&self, engine: usize) -> Option<u32> {
        let ring = self.rings.get(engine)?.as_ref()?;
        ring.exists().then(|| ring.id())
    }

    #[inline]
    pub(super) fn poller(&self) -> Result<&Arc<Poller>> {
        self.poller.as_ref().ok_or(EINVAL)
    }
}

impl Operations<Device> for Cq {
    fn new(
        device: &Device,
        entries: u32,
        vector: u32,
        events: Events,
        user: Option<&User<'_, Device>>,
    ) -> Result<impl PinInit<Self, Error>> {
        if !(1..=MAX_ENTRIES).contains(&entries) {
            return Err(EINVAL);
        }
        let card = &device.card;
        let notifier = Arc::new(Notifier(events), GFP_KERNEL)?;
        let create = |engine, memory| {
            hw::Cq::new(
                card,
                engine,
                vector,
                device.doorbell_id(user),
                memory,
                notifier.clone(),
            )
        };
        let mut rings = [None, None];

        let poller = if let Some(user) = user {
            let request: abi::CqRequest = user.request()?;
            let mut response = abi::CqResponse::default();
            for engine in
                (0..card.engines()).filter(|engine| request.engine_mask >> engine & 1 != 0)
            {
                let queue = &request.queues[engine];
                let geometry = queue.geometry(size_of::<Cqe>().ilog2() as u8)?;
                let memory = user.pin(queue.address, queue.size.into(), true)?;
                let loan = Loan::ring(card.parent(), memory)?;
                let ring = create(engine, QueueMemory { geometry, loan })?;
                response.ids[engine] = ring.id();
                response.engine_mask |= 1 << engine;
                rings[engine] = Some(ring);
            }
            if response.engine_mask == 0 {
                return Err(EINVAL);
            }
            user.respond(&response)?;
            None
        } else {
            let mut inbox_on = |engine: usize| -> Result<_> {
                let inbox = Inbox::new(card.parent(), entries + SPARE_ENTRIES)?;
                let id = rings[engine]
                    .insert(create(engine, inbox.ring().lend())?)
                    .id();
                Ok((id, inbox))
            };
            let first = inbox_on(0)?;
            let second = (card.engines() > 1).then(|| inbox_on(1)).transpose()?;
            Some(Poller::new(card, (first, second), entries, notifier)?)
        };
        Ok(Ok(Self {
            rings,
            poller,
            _live: card.tally().live(|tally| &tally.cqs),
        }))
    }

    #[inline]
    fn poll(&self, out: &mut Completions<'_>) -> Result {
        self.poller().map(|poller| poller.poll(out))
    }

    fn arm(&self, arm: Arm) -> Result<bool> {
        self.poller().map(|poller| poller.arm(arm))
    }

    /// If the card keeps one ring only, new QPs go to that ring's engine.
    fn release(&self) -> Result {
        let mut rings = self.rings.iter().rev().flatten();
        rings.try_for_each(hw::Cq::try_destroy)
    }
}

impl Drop for Cq {
    /// In the C driver's order.
    fn drop(&mut self) {
        self.rings.iter_mut().rev().for_each(|ring| *ring = None);
    }
}
