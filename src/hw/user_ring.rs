// SPDX-License-Identifier: GPL-2.0

//! A ring of a process's CQ, into which the driver flushes the process's QPs after a reset.
//!
//! A card reports that a work queue has stopped with one entry in the queue's CQ. The provider then
//! fails every request of that queue, later ones too. After a reset, the driver writes those
//! entries.
//!
//! A process tells only the card how far it has polled. So the only slots that are sure to be free
//! are the spare ones, of which the provider allocates at least 100. If more entries are needed,
//! each round writes as many as there are spare slots. That can overrun a process that is not
//! polling, which then finds nothing until the next lap. So the rounds repeat for as long as the
//! QPs exist. The provider ignores an entry that comes again.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    CqRing,
    CqeBytes,
    Geometry,
    RingView, //
};
use crate::{
    compat::smp_wmb,
    fw::cqe::{
        Cqe,
        CqeStatus,
        CqeType, //
    },
    os::{
        new_irq_lock,
        plain::AsBytes,
        IrqLock, //
    },
    rdma::umem::Umem, //
};

/// How far the flush has got in a ring that the card no longer uses.
#[derive(Clone, Copy, Default)]
struct FlushProgress {
    /// How many entries the card had written, modulo two laps.
    start: u32,
    /// Where the next entry goes, modulo two laps.
    position: u32,
    /// How many slots the driver has written to.
    overwritten: u32,
    /// How many entries this round has been offered.
    offered: u32,
    /// How many of the offered entries were written by earlier rounds of this pass over the QPs.
    skipped: u32,
    /// How many passes have ended.
    passes: u32,
    is_done: bool,
}

/// The slots of a ring, as the card or the driver has left them.
struct Slots {
    memory: Arc<Umem>,
    geometry: Geometry,
}

impl CqRing for Slots {
    fn depth(&self) -> u32 {
        self.geometry.depth()
    }

    fn read(&self, first: u32, entries: &mut [CqeBytes]) {
        // A process may make a slot larger than an entry.
        let copied = if self.offset(1) == size_of::<CqeBytes>() {
            let bytes = entries.as_flattened_mut();
            self.memory.read(self.offset(first), bytes)
        } else {
            let mut slots = (first..).zip(entries.iter_mut());
            slots.try_for_each(|(slot, entry)| self.memory.read(self.offset(slot), entry))
        };
        if copied.is_err() {
            entries.fill(CqeBytes::default());
        }
    }
}

impl Slots {
    fn offset(&self, slot: u32) -> usize {
        (slot as usize) << self.geometry.stride_log2()
    }

    /// Writes the entry that stops a queue. `position` counts modulo two laps.
    fn write_flush(&self, position: u32, kind: CqeType, qp_num: u32) -> Result {
        let color = position < self.depth();
        let status = Err(CqeStatus::WqeFlushedErr as u32);
        let entry = Cqe::new(kind, qp_num, Default::default(), status, color);
        let (rest, last_byte) = entry.as_bytes().split_at(size_of::<Cqe>() - 1);
        let offset = self.offset(position % self.depth());
        self.memory.write(offset, rest)?;
        // The process reads the entry once it sees the colour, which is in the last byte.
        smp_wmb();
        self.memory.write(offset + rest.len(), last_byte)
    }
}

/// What the flusher must do after a round.
#[derive(Default)]
pub(super) struct RoundEnd {
    /// Whether to notify the CQ's owner.
    pub(super) notifies: bool,
    pub(super) needs_round: bool,
}

/// One ring of a process's CQ.
#[pin_data]
pub(crate) struct UserRing {
    slots: Slots,
    /// How many slots the ring has beyond those that the process asked for. At least one.
    spare: u32,
    /// `None` while the card may write to the ring.
    #[pin]
    progress: IrqLock<Option<FlushProgress>>,
}

impl UserRing {
    /// Returns the ring in `memory` of a CQ for `cqe` entries. Fails only for lack of memory.
    pub(crate) fn new(memory: Arc<Umem>, geometry: Geometry, cqe: u32) -> Result<Arc<Self>> {
        let slots = Slots { memory, geometry };
        let ring = pin_init!(Self {
            spare: slots.depth().saturating_sub(cqe).max(1),
            slots,
            progress <- new_irq_lock!(None),
        });
        Arc::pin_init(ring, GFP_KERNEL)
    }

    /// Lets the driver write to the ring, once the card has confirmed a reset. A second call does
    /// nothing.
    pub(super) fn take_over(&self) {
        self.progress.lock().get_or_insert_with(|| {
            let position = self.slots.position();
            FlushProgress {
                start: position,
                position,
                ..Default::default()
            }
        });
    }

    /// Writes the entry that stops a queue, if the driver has taken over the ring and the entry
    /// belongs in this round. Does not sleep.
    pub(super) fn offer(&self, kind: CqeType, qp_num: u32) {
        let mut guard = self.progress.lock();
        let Some(progress) = (*guard).as_mut().filter(|it| !it.is_done) else {
            return;
        };
        let this_round = progress.skipped..progress.skipped + self.spare;
        if this_round.contains(&progress.offered) {
            let depth = self.slots.depth();
            // The ring was checked to lie within the memory, so this does not fail.
            let _ = self.slots.write_flush(progress.position, kind, qp_num);
            progress.position = (progress.position + 1) % (2 * depth);
            progress.overwritten = (progress.overwritten + 1).min(depth);
        }
        progress.offered += 1;
    }

    /// Ends a round in which every QP has been offered. Does not sleep.
    pub(super) fn end_round(&self) -> RoundEnd {
        let mut guard = self.progress.lock();
        let Some(progress) = (*guard).as_mut().filter(|it| !it.is_done) else {
            return RoundEnd::default();
        };
        let offered = core::mem::take(&mut progress.offered);
        let is_first_round = progress.passes == 0 && progress.skipped == 0;
        progress.is_done = offered == 0 || is_first_round && offered <= self.spare;
        // The core keeps each notification until the process reads it, so notify ever more rarely.
        let notifies = offered != 0 && progress.passes.saturating_add(1).is_power_of_two();
        progress.skipped += self.spare;
        if progress.skipped >= offered {
            progress.skipped = 0;
            progress.passes = progress.passes.saturating_add(1);
        }
        RoundEnd {
            notifies,
            needs_round: !progress.is_done,
        }
    }
}

/// Shows only what the card has written, since the driver's entries say nothing of why a QP failed.
impl CqRing for UserRing {
    fn depth(&self) -> u32 {
        self.slots.depth()
    }

    fn read(&self, first: u32, entries: &mut [CqeBytes]) {
        self.slots.read(first, entries);
        let Some(progress) = *self.progress.lock() else {
            return;
        };
        for (slot, entry) in (first..).zip(entries) {
            if slot.wrapping_sub(progress.start) % self.depth() < progress.overwritten {
                *entry = CqeBytes::default();
            }
        }
    }

    fn view(&self) -> Result<RingView> {
        RingView::new(&self.slots.memory, self.slots.geometry)
    }

    fn position(&self) -> u32 {
        let position = self.slots.position();
        self.progress.lock().map_or(position, |it| it.start)
    }
}
