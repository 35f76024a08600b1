// SPDX-License-Identifier: GPL-2.0

//! The ids that the host hands out on the card's behalf.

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
    lif::Lif,
    parent::DoorbellPages,
    DoorbellPage, //
};
use crate::{
    fw::{
        identity::{
            UdmaIds,
            MAX_UDMAS, //
        },
        mr,
        qp::GSI_ID, //
    },
    os::{
        new_irq_lock,
        Id,
        IdPool,
        IrqLock, //
    },
};

/// The id of a QP or a CQ. Dropping it frees the id, so it must outlive the queue on the card and
/// any completions that name the queue.
pub(crate) struct QueueId {
    value: u32,
    udma: u8,
    _nth: Id,
}

impl QueueId {
    /// Returns the number that the card knows the queue by.
    pub(crate) fn get(&self) -> u32 {
        self.value
    }

    /// Returns the UDMA that serves the queue.
    pub(crate) fn udma(&self) -> usize {
        self.udma.into()
    }
}

/// The ids of one type of queue.
struct QueuePools {
    ids: UdmaIds,
    by_udma: [Arc<IdPool>; MAX_UDMAS],
}

impl QueuePools {
    /// Leaves out the first `reserved` ids of the first UDMA.
    fn new(ids: UdmaIds, reserved: u32) -> Result<Self> {
        let count = ids.per_udma();
        let second = if ids.udma_count() > 1 { count } else { 0 };
        let by_udma = [IdPool::new(reserved..count)?, IdPool::new(0..second)?];
        Ok(Self { ids, by_udma })
    }

    fn take(&self, udma: usize) -> Result<QueueId> {
        let nth = self.by_udma.get(udma).ok_or(EINVAL)?.take(true)?;
        Ok(self.queue_id(udma, nth))
    }

    fn queue_id(&self, udma: usize, nth: Id) -> QueueId {
        QueueId {
            value: self.ids.id(udma, nth.get()),
            udma: udma as u8,
            _nth: nth,
        }
    }
}

/// The free ids of a card. Taking one may sleep, and fails with `ENOSPC` if there is none.
pub(crate) struct IdPools {
    cqs: QueuePools,
    qps: QueuePools,
    gsi: Arc<IdPool>,
    mrs: Arc<IdPool>,
    pub(super) ahs: Arc<IdPool>,
    /// Ids of address handles that the card may still have.
    retired: Pin<KBox<IrqLock<KVec<Id>>>>,
    doorbells: DoorbellPages,
    next_udma: Atomic<u32>,
    next_key_tag: Atomic<u32>,
}

impl IdPools {
    pub(super) fn new(lif: &Lif) -> Result<Self> {
        let limits = &lif.limits;
        Ok(Self {
            cqs: QueuePools::new(limits.cqs, 0)?,
            // InfiniBand reserves QPs 0 and 1 for management, and `DMA_LKEY` has MR index 0.
            qps: QueuePools::new(limits.qps, GSI_ID + 1)?,
            gsi: IdPool::new(GSI_ID..GSI_ID + 1)?,
            mrs: IdPool::new(1..limits.mrs)?,
            ahs: IdPool::new(0..limits.ahs)?,
            retired: KBox::pin_init(new_irq_lock!(KVec::new()), GFP_KERNEL)?,
            doorbells: DoorbellPages::new(&lif.parent)?,
            next_udma: Atomic::new(0),
            next_key_tag: Atomic::new(1),
        })
    }

    /// Keeps an id from being used before the next reset. Does not sleep.
    pub(super) fn retire(&self, id: Id) {
        let mut retired = self.retired.lock();
        if retired.reserve(1, GFP_ATOMIC).is_err() {
            return id.leak();
        }
        // The room is reserved, so this cannot fail.
        let _ = retired.push_within_capacity(id);
    }

    /// Frees the retired ids, and makes new QPs skip the numbers used so far. A peer that has not
    /// heard of the reset would take a reused number for its old connection.
    pub(super) fn after_reset(&self) {
        self.retired.lock().clear();
        self.qps.by_udma.iter().for_each(|pool| pool.skip_used());
    }

    pub(super) fn take_cq(&self, udma: usize) -> Result<QueueId> {
        self.cqs.take(udma)
    }

    /// Takes a QP number, round-robin among the UDMAs that are `allowed`.
    pub(crate) fn take_qp(&self, allowed: impl Fn(usize) -> bool) -> Result<QueueId> {
        let count = self.qps.ids.udma_count();
        let turn = self.next_udma.fetch_add(1, Relaxed) as usize;
        let udmas = (turn..turn + count).map(|turn| turn % count);
        udmas
            .filter(|&udma| allowed(udma))
            .map(|udma| self.qps.take(udma))
            .find(|result| !matches!(result, Err(ENOSPC)))
            .unwrap_or(Err(ENOSPC))
    }

    /// Takes the number of QP 1.
    pub(crate) fn take_gsi(&self) -> Result<QueueId> {
        Ok(self.qps.queue_id(0, self.gsi.take(true)?))
    }

    /// Takes the index of a region or a window, and returns it with a key for this use of it.
    pub(super) fn take_mr(&self) -> Result<(Id, u32)> {
        let index = self.mrs.take(true)?;
        let key = mr::key(index.get(), self.next_key_tag.fetch_add(1, Relaxed) as u8);
        Ok((index, key))
    }

    /// Takes a doorbell page for a process.
    pub(crate) fn take_doorbell_page(&self) -> Result<DoorbellPage> {
        self.doorbells.take()
    }
}
