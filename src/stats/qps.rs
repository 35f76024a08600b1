// SPDX-License-Identifier: GPL-2.0

//! The counters of QPs and of their sets, as they are shown. Every method may sleep.

use core::time::Duration;

use kernel::prelude::*;

use super::{
    columns::Column,
    counters::Stats,
    engine::{
        Engine,
        Membership,
        Qp,
        Refresh,
        Runtime,
        Target,
        View,
        EVERY_QP, //
    },
    layout::Source, //
};
use crate::{
    rdma::stats::IbQp,
    trace, //
};

impl Stats {
    /// Returns a QP's counters, in the order of their values.
    pub(crate) fn qp_columns(&self) -> &[Column] {
        self.sets.columns.all()
    }

    /// Reads those of `qps` that may have counted something since their last read.
    pub(crate) fn refresh_qps(&self, qps: &[u32]) {
        let is_stale =
            |engine: &Engine<_>, qp| engine.sets.qps.get(&qp).is_some_and(Qp::may_have_counted);
        self.reader.read_qps(qps, is_stale, None);
    }

    /// Reads all QPs of which that is true, and returns how old the oldest value may be.
    pub(crate) fn refresh_every_qp(&self, lifespan: Duration) -> u64 {
        let engine = self.reader.read(Target::Set(EVERY_QP), lifespan);
        let every_qp = engine.sets.get(EVERY_QP);
        every_qp.map_or(0, |set| self.age_ms(&set.refresh))
    }

    /// Returns what a QP has counted from its creation to its last read, and its gauges then.
    pub(crate) fn qp_totals(&self, qp: u32) -> Result<KVec<u64>> {
        let mut totals = KVec::from_elem(0, self.qp_columns().len(), GFP_KERNEL)?;
        if let Some(qp) = self.reader.lock().sets.qps.get(&qp) {
            for (index, total) in totals.iter_mut().enumerate() {
                *total = qp.record.value(index, View::Total);
            }
        }
        Ok(totals)
    }

    /// Gives the tracepoint what a QP has counted in the set that it has left.
    pub(crate) fn trace_counts(&self, qp: &IbQp, left: &Membership) {
        for (column, &count) in self.qp_columns().iter().zip(left.counts.iter()) {
            if count != 0 {
                let name = column.name.as_c_str();
                trace::rdma_qp_counter(qp, left.set, name, count, left.is_exact);
            }
        }
    }

    /// Makes an empty set, and returns its id.
    pub(crate) fn create_set(&self) -> Result<u32> {
        let refresh = Refresh::new(self.reader.now());
        self.reader.lock().sets.create(refresh)
    }

    /// Returns how many QPs netlink can list in a set, with or without the optional counters.
    pub(crate) fn listable_qps(&self, optional: bool) -> usize {
        self.sets.capacity(optional)
    }

    /// Counts a bind that was refused because the set's list was full.
    pub(crate) fn count_refused_bind(&self) {
        self.reader.context.binds_refused.add(1);
    }

    /// Fills in the values of a set as of its last refresh.
    pub(crate) fn read_set(&self, set: u32, values: &mut [u64]) {
        let engine = self.reader.lock();
        let Some(set) = engine.sets.get(set) else {
            return;
        };
        let shown = |index: usize| set.shown.get(index).copied().unwrap_or(0);
        for (value, &source) in values.iter_mut().zip(self.sets.listing.sources()) {
            *value = match source {
                Source::Firmware(index) => shown(index),
                Source::Derived(sum) => sum.sum(shown),
                Source::Age => self.age_ms(&set.refresh),
                Source::Members => set.len as u64,
                _ => 0,
            };
        }
    }
}
