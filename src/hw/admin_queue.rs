// SPDX-License-Identifier: GPL-2.0

//! One admin queue: its two rings, and which command starts in which slot.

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
    doorbell, //
};

/// The sizes of the rings, which are those that the C driver gives the card.
pub(super) const COMMANDS: u32 = 511;
pub(super) const COMPLETIONS: u32 = 255;

pub(super) struct AdminQueue {
    pub(super) id: u32,
    pub(super) cq_id: u32,
    pub(super) commands: Ring,
    pub(super) completions: CompletionRing<Cqe>,
    pub(super) producer: u16,
    /// By slot: the tag of the command that started there, while it has no answer.
    awaited: KVec<Option<u8>>,
    arm_count: u16,
    aq_doorbell: Doorbell,
    cq_doorbell: Doorbell,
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
            arm_count: 0,
            aq_doorbell: Doorbell::new(parent, lif.identity.aq_qtype.qtype, id),
            cq_doorbell: Doorbell::new(parent, lif.identity.cq_qtype.qtype, cq_id),
        })
    }

    /// Returns the tag of the command that awaits an answer for `slot`.
    pub(super) fn awaited(&self, slot: u16) -> Option<usize> {
        self.awaited.get(usize::from(slot))?.map(usize::from)
    }

    /// Gives the card `command`, under `tag`, in the next slots.
    pub(super) fn post(&mut self, tag: usize, command: &Encoded) -> Result {
        let mut index = self.producer;
        for stride in command.strides() {
            self.commands.slot_mut(index)?.copy_from_slice(stride);
            index = self.commands.geometry().next(index);
        }
        self.awaited[usize::from(self.producer)] = Some(tag.try_into()?);
        self.producer = index;
        self.aq_doorbell.ring(doorbell::DbellRing::Index, index);
        Ok(())
    }

    /// Lets another command start in `slot`.
    pub(super) fn free(&mut self, slot: u16) {
        if let Some(awaited) = self.awaited.get_mut(usize::from(slot)) {
            *awaited = None;
        }
    }

    /// Tells the card how far its answers have been read.
    pub(super) fn acknowledge(&self) {
        self.cq_doorbell
            .ring(doorbell::DbellRing::Index, self.completions.index());
    }

    pub(super) fn arm(&mut self) {
        self.arm_count = self.completions.ring().geometry().next(self.arm_count);
        self.cq_doorbell
            .ring(doorbell::DbellRing::ArmAny, self.arm_count);
    }
}
