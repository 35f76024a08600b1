// SPDX-License-Identifier: GPL-2.0

//! Event queues.

use super::admin::Refusal;
use super::memory::{Geometry, Ring};
use crate::asic::Asic;
use crate::fw::admin::Pages;
use crate::fw::eqe::{Eqe, EqeEvent};
use crate::interrupts::{Source, VECTORS};
use std::collections::BTreeMap;
use zerocopy::IntoBytes;

/// The driver never says what it has consumed, so the card cannot see an overflow.
pub(super) struct Eq {
    ring: Ring,
    pub(super) vector: usize,
}

impl Eq {
    pub(super) fn push(&mut self, asic: &mut Asic, mut entry: Eqe) {
        self.ring.push(asic, entry.as_mut_bytes());
        if asic.random.f64() < asic.settings.lose_interrupts {
            asic.paths.note("lost_interrupt");
        } else {
            asic.interrupts.raise(self.vector, Source::Rdma);
        }
    }
}

#[derive(Default)]
pub(super) struct EqTable(pub(super) BTreeMap<u32, Eq>);

impl EqTable {
    pub(super) fn create(
        &mut self,
        asic: &mut Asic,
        id: u32,
        pages: Pages,
        shape: Geometry,
        vector: u32,
    ) -> Result<(), Refusal> {
        // All else names an event queue without the base, as the C driver does.
        let id = id.wrapping_sub(asic.identity.eq_base);
        Refusal::check_new(id, 0..asic.identity.eq_count, &self.0)?;
        if shape.depth_log2 > asic.settings.max_eq_depth_log2 {
            return Err(Refusal::TOO_BIG);
        }
        let vector = vector as usize;
        if vector >= VECTORS {
            return Err(Refusal::malformed(format!("there is no vector {vector}")));
        }
        let ring = Ring::of::<Eqe>(asic, pages, shape)?;
        self.0.insert(id, Eq { ring, vector });
        Ok(())
    }

    pub(super) fn raise(&mut self, asic: &mut Asic, eq: u32, event: EqeEvent, queue: u32) {
        if let Some(eq) = self.0.get_mut(&eq) {
            eq.push(asic, Eqe::new(event, queue, false));
        }
    }

    /// The first two event queues carry the events of their engine's QPs.
    pub(super) fn raise_for_qp(&mut self, asic: &mut Asic, event: EqeEvent, qp: u32) {
        self.raise(asic, asic.identity.udma(qp), event, qp);
    }
}
