// SPDX-License-Identifier: GPL-2.0

//! Event queues.

use super::admin::Refusal;
use super::memory::{Ring, Shape};
use crate::chip::Chip;
use crate::fw::admin::Pages;
use crate::fw::eqe::{Eqe, Event};
use crate::interrupts::{Source, VECTORS};
use std::collections::BTreeMap;
use zerocopy::IntoBytes;

/// The driver never says what it has consumed, so the card cannot see an overflow.
pub(super) struct Eq {
    ring: Ring,
    pub(super) vector: usize,
}

impl Eq {
    pub(super) fn push(&mut self, chip: &mut Chip, mut entry: Eqe) {
        self.ring.push(chip, entry.as_mut_bytes());
        if chip.random.f64() < chip.settings.lose_interrupts {
            chip.paths.note("lost_interrupt");
        } else {
            chip.interrupts.raise(self.vector, Source::Rdma);
        }
    }
}

#[derive(Default)]
pub(super) struct Events(pub(super) BTreeMap<u32, Eq>);

impl Events {
    pub(super) fn create(
        &mut self,
        chip: &mut Chip,
        id: u32,
        pages: Pages,
        shape: Shape,
        vector: u32,
    ) -> Result<(), Refusal> {
        // All else names an event queue without the base, as the C driver does.
        let id = id.wrapping_sub(chip.identity.eq_base);
        Refusal::check_new(id, 0..chip.identity.eq_count, &self.0)?;
        if shape.depth_log2 > chip.settings.max_eq_depth_log2 {
            return Err(Refusal::TOO_BIG);
        }
        let vector = vector as usize;
        if vector >= VECTORS {
            return Err(Refusal::malformed(format!("there is no vector {vector}")));
        }
        let ring = Ring::of::<Eqe>(chip, pages, shape)?;
        self.0.insert(id, Eq { ring, vector });
        Ok(())
    }

    pub(super) fn raise(&mut self, chip: &mut Chip, eq: u32, event: Event, queue: u32) {
        if let Some(eq) = self.0.get_mut(&eq) {
            eq.push(chip, Eqe::new(event, queue, false));
        }
    }

    /// The first two event queues carry the events of their engine's QPs.
    pub(super) fn raise_for_qp(&mut self, chip: &mut Chip, event: Event, qp: u32) {
        self.raise(chip, chip.identity.engine(qp), event, qp);
    }
}
