// SPDX-License-Identifier: GPL-2.0

//! The counters of sets of QPs, which the RDMA core calls counters. Every method may sleep.

use core::time::Duration;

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

impl Stats {
    /// Makes an empty set, and returns its id.
    pub(crate) fn create_set(&self) -> Result<u32> {
        let refresh = Refresh::new(self.reader.now());
        self.reader.lock().sets.create(refresh)
    }

    /// Forgets a set.
    pub(crate) fn destroy_set(&self, set: u32) {
        self.reader.lock().sets.destroy(set);
    }

    /// Returns the lowest number of a member of `set`, from `first` on.
    pub(crate) fn next_member(&self, set: u32, first: u32) -> Option<u32> {
        self.reader.lock().sets.next_member(set, first)
    }

    /// Returns how many QPs netlink can list in a set, with or without the optional counters.
    pub(crate) fn listable_qps(&self, optional: bool) -> usize {
        self.sets.capacity(optional)
    }

    /// Counts a bind that was refused because the set's list was full.
    pub(crate) fn count_refused_bind(&self) {
        self.reader.context.binds_refused.add(1);
    }

    /// Reads every member of a set, unless the set's values are no older than `lifespan`.
    pub(crate) fn refresh_set(&self, set: u32, lifespan: Duration) {
        drop(self.reader.read(Target::Set(set), lifespan));
    }

    /// Fills in the values of a set as of its last refresh.
    pub(crate) fn read_set(&self, set: u32, values: &mut [u64]) {
        let engine = self.reader.lock();
        let Some(set) = engine.sets.get(set) else {
            return;
        };
        let shown = |index: usize| set.shown.get(index).copied().unwrap_or(0);
        for (value, &source) in values.iter_mut().zip(self.sets.list.sources()) {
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
