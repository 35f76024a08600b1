// SPDX-License-Identifier: GPL-2.0

//! One admin queue: its two rings, which command starts in which slot, and which doorbells are due.
//!
//! The CQ is armed only while answers are outstanding. So the interrupt for a single command only
//! wakes the sender, and the next command arms the CQ while the firmware is busy.

use kernel::prelude::*;

use super::{
    lif::Lif,
    CompletionRing,
    Doorbell,
    Geometry,
    Ring, //
};
use crate::fw::{
    admin::{
        self,
        Encoded, //
    },
    cqe::Cqe,
    doorbell::DbellRing, //
};

/// The sizes of the rings, as in the C driver.
pub(super) const COMMANDS: u32 = 511;
pub(super) const COMPLETIONS: u32 = 255;

/// How many answers the driver may consume before it reports its consumer index. Arming reports it
/// too.
pub(super) const UNACKNOWLEDGED: u16 = 64;

/// The values of the doorbells that are due.
pub(super) struct Due {
    producer: Option<u16>,
    consumer: Option<u16>,
    pub(super) arm: Option<u16>,
}

/// The doorbells of an admin queue and of its CQ.
pub(super) struct AdminDoorbells {
    aq: Doorbell,
    cq: Doorbell,
}

impl AdminDoorbells {
    pub(super) fn new(lif: &Lif, queue: &AdminQueue) -> Self {
        Self {
            aq: Doorbell::new(&lif.parent, lif.identity.aq_qtype.qtype, queue.id),
            cq: Doorbell::new(&lif.parent, lif.identity.cq_qtype.qtype, queue.cq_id),
        }
    }

    pub(super) fn ring(&self, due: &Due) {
        let rings = [
            (&self.aq, DbellRing::Index, due.producer),
            (&self.cq, DbellRing::Index, due.consumer),
            (&self.cq, DbellRing::ArmAny, due.arm),
        ];
        for (doorbell, ring, value) in rings {
            if let Some(value) = value {
                doorbell.ring(ring, value);
            }
        }
    }
}

pub(super) struct AdminQueue {
    pub(super) id: u32,
    pub(super) cq_id: u32,
    pub(super) commands: Ring,
    pub(super) completions: CompletionRing<Cqe>,
    pub(super) producer: u16,
    /// For each slot, the tag of the unanswered command that starts there.
    awaited: KVec<Option<u8>>,
    awaited_count: usize,
    /// The values of the last doorbells.
    rung_producer: u16,
    rung_consumer: u16,
    arm_count: u16,
    /// Set from the doorbell that arms the CQ until the CQ's event.
    pub(super) is_armed: bool,
}

impl AdminQueue {
    pub(super) fn new(lif: &Lif, id: u32, cq_id: u32) -> Result<Self> {
        let parent = &lif.parent;
        let geometry = Geometry::holding(COMMANDS, admin::STRIDE.ilog2() as u8)?;
        Ok(Self {
            id,
            cq_id,
            commands: Ring::new(parent, geometry)?,
            completions: CompletionRing::new(parent, COMPLETIONS)?,
            producer: 0,
            awaited: KVec::from_elem(None, usize::from(geometry.mask()) + 1, GFP_KERNEL)?,
            awaited_count: 0,
            rung_producer: 0,
            rung_consumer: 0,
            arm_count: 0,
            is_armed: false,
        })
    }

    /// Empties both rings, after a reset of the card.
    pub(super) fn rewind(&mut self) {
        self.completions.rewind();
        self.producer = 0;
        self.awaited.fill(None);
        self.awaited_count = 0;
        self.rung_producer = 0;
        self.rung_consumer = 0;
        self.arm_count = 0;
        self.is_armed = false;
    }

    /// Returns the tag of the command that awaits an answer for `slot`.
    pub(super) fn awaited(&self, slot: u16) -> Option<usize> {
        self.awaited.get(usize::from(slot))?.map(usize::from)
    }

    /// Writes `command`, under `tag`, to the next slots. The card learns of it by a doorbell.
    pub(super) fn post(&mut self, tag: usize, command: &Encoded) -> Result {
        let mut index = self.producer;
        for stride in command.strides() {
            self.commands.slot_mut(index)?.copy_from_slice(stride);
            index = self.commands.geometry().next(index);
        }
        let earlier = self.awaited[usize::from(self.producer)].replace(tag.try_into()?);
        self.awaited_count += usize::from(earlier.is_none());
        self.producer = index;
        Ok(())
    }

    /// Returns the tags of the unanswered commands for which no doorbell has been rung.
    pub(super) fn unrung_tags(&self) -> impl Iterator<Item = usize> + '_ {
        let next = |&slot: &u16| Some(self.commands.geometry().next(slot));
        core::iter::successors(Some(self.rung_producer), next)
            .take_while(|&slot| slot != self.producer)
            .filter_map(|slot| self.awaited(slot))
    }

    /// Lets another command start in `slot`.
    pub(super) fn free(&mut self, slot: u16) {
        let freed = self
            .awaited
            .get_mut(usize::from(slot))
            .and_then(Option::take);
        self.awaited_count -= usize::from(freed.is_some());
    }

    /// Returns whether the consumer index must be reported to the card.
    pub(super) fn needs_acknowledgement(&self) -> bool {
        let unacknowledged = self.completions.index().wrapping_sub(self.rung_consumer);
        unacknowledged & self.completions.ring().geometry().mask() >= UNACKNOWLEDGED
    }

    /// Returns whether no answer is awaited, and none has to be acknowledged.
    pub(super) fn is_idle(&self) -> bool {
        self.awaited_count == 0 && !self.needs_acknowledgement()
    }

    /// Returns the doorbells that are due, which the caller must ring. `is_owed_more` says that
    /// answers to written-off commands may still come.
    pub(super) fn take_due(&mut self, is_owed_more: bool) -> Due {
        let changed = |rung: &mut u16, now| {
            if *rung == now {
                return None;
            }
            *rung = now;
            Some(now)
        };
        let arms = !self.is_armed && (self.awaited_count != 0 || is_owed_more);
        if arms {
            self.is_armed = true;
            self.arm_count = self.completions.ring().geometry().next(self.arm_count);
        }
        // Report the consumer index before arming the CQ, as the C driver does.
        let consumer = if arms || self.needs_acknowledgement() {
            self.completions.index()
        } else {
            self.rung_consumer
        };
        Due {
            producer: changed(&mut self.rung_producer, self.producer),
            consumer: changed(&mut self.rung_consumer, consumer),
            arm: if arms { Some(self.arm_count) } else { None },
        }
    }
}
