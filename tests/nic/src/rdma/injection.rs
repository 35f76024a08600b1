// SPDX-License-Identifier: GPL-2.0

//! Events, interrupts and ring entries that nothing caused, for tests of the driver's defences.

use super::Rdma;
use crate::asic::Asic;
use crate::fw::cqe::{Cqe, CqeType};
use crate::fw::eqe::Eqe;
use crate::interrupts::Source;
use anyhow::{ensure, Context, Result};
use serde::Deserialize;
use zerocopy::{FromZeros, IntoBytes};

/// Every event that firmware defines, as the low byte of its entry.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EventName {
    CqNotify = 0x00,
    CqErr = 0x80,
    SrqLevel = 0x02,
    SqDrain = 0x12,
    QpCommEst = 0x22,
    QpLastWqe = 0x32,
    QpErr = 0x82,
    QpErrRequest = 0x92,
    QpErrAccess = 0xa2,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(crate) enum GarbageTarget {
    Eq,
    Cq,
    AdminCq,
}

/// Bytes to overwrite in the next completion of a send queue or of a receive queue.
#[derive(Deserialize)]
pub(crate) struct CqeCorruption {
    receive: bool,
    /// Each is an offset and a value.
    bytes: Vec<(usize, u8)>,
}

impl CqeCorruption {
    pub(super) fn is_for(&self, entry: &Cqe) -> bool {
        let kind = entry.cqe_type();
        kind != Some(CqeType::Admin) && (kind == Some(CqeType::Recv)) == self.receive
    }

    pub(super) fn apply(&self, entry: &mut Cqe) {
        for &(offset, value) in &self.bytes {
            entry.as_mut_bytes()[offset] = value;
        }
    }
}

impl Rdma {
    pub(crate) fn spoil_completion(&mut self, corruption: CqeCorruption) -> Result<()> {
        let size = size_of::<Cqe>();
        let fits = corruption.bytes.iter().all(|&(offset, _)| offset < size);
        ensure!(fits, "a completion has {size} bytes");
        self.objects.shared.completions.corruption = Some(corruption);
        Ok(())
    }

    pub(crate) fn raise_event(
        &mut self,
        asic: &mut Asic,
        event: EventName,
        queue: u32,
    ) -> Result<()> {
        let completions = &mut self.objects.shared.completions;
        let eq = match (event, completions.queues.get(&queue)) {
            (EventName::CqNotify | EventName::CqErr, Some(cq)) => cq.eq,
            _ => asic.identity.udma(queue),
        };
        let eq = completions
            .events
            .0
            .get_mut(&eq)
            .context("the driver has made no event queue")?;
        eq.push(
            asic,
            Eqe {
                evt: (queue << 8 | event as u32).into(),
            },
        );
        Ok(())
    }

    pub(crate) fn interrupt_spuriously(&self, asic: &mut Asic) {
        for eq in self.objects.shared.completions.events.0.values() {
            asic.interrupts.raise(eq.vector, Source::Rdma);
        }
    }

    /// Posts one random entry to each queue of a kind.
    pub(crate) fn post_garbage(
        &mut self,
        asic: &mut Asic,
        target: GarbageTarget,
        random: &mut fastrand::Rng,
    ) {
        let completions = &mut self.objects.shared.completions;
        // A wholly random id would rarely get past the driver's first check.
        let mut live: Vec<u32> = self.objects.qps.keys().copied().collect();
        live.extend(completions.queues.keys());
        live.extend(0..self.admin.queue_count() as u32);
        let last_word = |random: &mut fastrand::Rng| match random.choice(&live) {
            Some(id) if random.bool() => id << 8 | u32::from(random.u8(..)),
            _ => random.u32(..),
        };

        if target == GarbageTarget::Eq {
            for eq in completions.events.0.values_mut() {
                eq.push(
                    asic,
                    Eqe {
                        evt: last_word(random).into(),
                    },
                );
            }
            return;
        }
        let wanted = completions
            .queues
            .iter()
            .filter(|(_, cq)| cq.is_admin == (target == GarbageTarget::AdminCq));
        for id in wanted.map(|(&id, _)| id).collect::<Vec<_>>() {
            let mut entry = Cqe::new_zeroed();
            // Zero bytes leave indices small enough to be plausible.
            let density = random.f32();
            entry
                .as_mut_bytes()
                .fill_with(|| random.u8(..) * u8::from(random.f32() < density));
            entry.qid_type_flags = last_word(random).into();
            completions.push(asic, id, entry, false);
        }
    }
}
