// SPDX-License-Identifier: GPL-2.0

//! The counters of sets of QPs, which the RDMA core calls counters. Every method may sleep.

use core::{
    num::NonZeroU32,
    time::Duration, //
};

use kernel::prelude::*;

use super::{
    counters::Stats,
    engine::{
        Refresh,
        Runtime,
        Target, //
    },
    layout::Source, //
};
use crate::rdma::stats::Sets;

impl Sets for Stats {
    fn create_set(&self) -> Result<NonZeroU32> {
        let refresh = Refresh::new(self.reader.now());
        Ok(self.reader.lock().sets.create(refresh)?.try_into()?)
    }

    fn destroy_set(&self, set: u32) {
        self.reader.lock().sets.destroy(set);
    }

    fn next_member(&self, set: u32, first: u32) -> Option<u32> {
        self.reader.lock().sets.next_member(set, first)
    }

    fn listable_qps(&self, optional: bool) -> usize {
        self.sets.capacity[usize::from(optional)]
    }

    fn count_refused_bind(&self) {
        self.reader.context.binds_refused.add(1);
    }

    fn refresh_set(&self, set: u32, lifespan: Duration) {
        drop(self.reader.read(Target::Set(set), lifespan));
    }

    fn read_set(&self, set: u32, values: &mut [u64]) {
        let engine = self.reader.lock();
        let Some(set) = engine.sets.get(set) else {
            return;
        };
        let shown = |index: usize| set.shown.get(index).copied().unwrap_or(0);
        for (value, &source) in values.iter_mut().zip(self.sets.list.sources.iter()) {
            *value = match source {
                Source::Firmware(index, _) => shown(index),
                Source::Derived(sum) => sum.sum(shown),
                Source::Age => self.age_ms(&set.refresh),
                Source::Members => set.len as u64,
                _ => 0,
            };
        }
    }
}
