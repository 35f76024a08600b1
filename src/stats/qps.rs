// SPDX-License-Identifier: GPL-2.0

//! The counters of single QPs. Every method may sleep.

use core::time::Duration;

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    columns::Column,
    counters::Stats,
    engine::{
        Membership,
        Presence,
        Runtime,
        Sum,
        Target,
        View,
        EVERY_QP, //
    },
    meaning::Meaning, //
};
use crate::{
    rdma::stats::IbQp,
    trace, //
};

/// The counters of one QP, which the engine reads until this is dropped.
///
/// Calls of its methods must not overlap.
pub(crate) struct QpCounters {
    stats: Arc<Stats>,
    qp_num: u32,
}

impl QpCounters {
    /// Starts to count for a new QP. Fails only for lack of memory.
    pub(crate) fn new(stats: &Arc<Stats>, qp_num: u32) -> Result<Self> {
        stats.reader.lock().add_qp(qp_num)?;
        let stats = stats.clone();
        Ok(Self { stats, qp_num })
    }

    /// Returns the counters of the QP's card.
    pub(crate) fn stats(&self) -> &Stats {
        &self.stats
    }

    /// Notes that the QP may carry traffic from now on.
    pub(crate) fn start(&self) {
        self.stats.reader.lock().start_qp(self.qp_num);
    }

    /// Calls `modify`, which moves the QP to RESET. The firmware may clear the QP's counters then.
    pub(crate) fn reset(&self, modify: impl FnOnce() -> Result) -> Result {
        self.stats.reader.reset(self.qp_num, modify)
    }

    /// Makes the QP a member of `set`, and of no other.
    pub(crate) fn bind(&self, set: u32, qp: &IbQp) -> Result {
        if self.stats.reader.lock().set_of(self.qp_num) == Some(set) {
            return Ok(());
        }
        self.unbind(qp);
        self.stats.reader.bind(set, self.qp_num)
    }

    /// Reads the QP and takes it out of its set, if it is in one.
    pub(crate) fn unbind(&self, qp: &IbQp) {
        self.trace(qp, self.stats.reader.unbind(self.qp_num));
    }

    /// Takes the QP out of its set after [`Stats::read_last`], with no further read.
    pub(crate) fn leave_set(&self, qp: &IbQp) {
        let left = self.stats.reader.lock().sets.leave(self.qp_num);
        self.trace(qp, left);
    }

    /// Undoes [`Stats::read_last`], after the card has refused to destroy the QP.
    pub(crate) fn stay(&self) {
        let mut engine = self.stats.reader.lock();
        engine.set_presence(self.qp_num, Presence::Stays);
    }

    /// Gives the tracepoint what the QP has counted in the set that it has left.
    fn trace(&self, qp: &IbQp, left: Option<KBox<Membership>>) {
        let Some(left) = left else {
            return;
        };
        for (column, &count) in self.stats.qp_columns().iter().zip(left.counts.iter()) {
            if count != 0 {
                let name = column.name.as_c_str();
                trace::rdma_qp_counter(qp, left.set, name, count, left.is_exact);
            }
        }
    }
}

impl Drop for QpCounters {
    fn drop(&mut self) {
        self.stats.reader.lock().remove_qp(self.qp_num);
    }
}

impl Stats {
    /// Returns a QP's counters, in the order of their values.
    pub(crate) fn qp_columns(&self) -> &[Column] {
        self.sets.columns.all()
    }

    /// Returns the lowest number of a QP, from `first` on.
    pub(crate) fn next_qp(&self, first: u32) -> Option<u32> {
        self.reader.lock().sets.next_member(EVERY_QP, first)
    }

    /// Reads those of `qps` that may have counted something since their last read.
    pub(crate) fn refresh_qps(&self, qps: &[u32]) {
        self.reader.refresh_qps(qps);
    }

    /// Reads each QP that may have counted something, and returns how old the oldest value may be.
    pub(crate) fn refresh_every_qp(&self, lifespan: Duration) -> u64 {
        let engine = self.reader.read(Target::Set(EVERY_QP), lifespan);
        let every_qp = engine.sets.get(EVERY_QP);
        every_qp.map_or(0, |set| self.age_ms(&set.refresh))
    }

    /// Reads QPs that are about to be destroyed, if a set or the totals want their counts. Nothing
    /// reads those QPs afterwards, not even a second call.
    pub(crate) fn read_last(&self, qps: &[u32]) {
        self.reader.read_last(qps);
    }

    /// Returns what a QP has counted from its creation to its last read, and its gauges then.
    pub(crate) fn qp_totals(&self, qp: u32) -> Result<KVec<u64>> {
        let mut totals = KVec::from_elem(0, self.qp_columns().len(), GFP_KERNEL)?;
        if let Some(qp) = self.reader.lock().sets.qps.get(qp) {
            for (index, total) in totals.iter_mut().enumerate() {
                *total = qp.record.value(index, View::Total);
            }
        }
        Ok(totals)
    }

    /// Returns whether the reads of a QP have shown a timeout that came after its last packet.
    pub(crate) fn qp_has_timed_out(&self, qp: u32) -> bool {
        let engine = self.reader.lock();
        let Some(qp) = engine.sets.qps.get(qp) else {
            return false;
        };
        // After a reset, a timeout may be that of an earlier connection.
        if !qp.is_read() || qp.was_reset() {
            return false;
        }
        let rose_in = |meaning| {
            let columns = self.qp_columns().iter().enumerate();
            let parts = columns.filter(|(_, column)| column.meaning == Some(meaning));
            parts.map(|(index, _)| qp.record.rose_in(index)).max()
        };
        let meanings = [Meaning::TxPackets, Meaning::RxPackets, Meaning::Timeouts];
        match meanings.map(rose_in) {
            // Some firmware counts no packet of a QP.
            [None | Some(0), Some(0), _] => false,
            [_, Some(heard), Some(timed_out)] => timed_out > heard,
            _ => false,
        }
    }

    /// Adds all that a new QP counts to `sum`.
    pub(crate) fn count_for_job(&self, qp: u32, sum: Arc<Sum>) {
        self.reader.lock().set_job(qp, sum);
    }

    /// Adds what a QP counts from now on to `sum`, in place of its last peer's sum.
    pub(crate) fn count_for_peer(&self, qp: u32, sum: Arc<Sum>) {
        self.reader.lock().set_peer(qp, sum);
    }

    /// Reads a QP before its peer changes, so that the old peer gets all its counts.
    pub(crate) fn leave_peer(&self, qp: u32) {
        self.reader.leave_peer(qp);
    }

    /// Adds to `sum` what QPs count for no known peer.
    pub(crate) fn count_for_no_peer(&self, sum: Arc<Sum>) {
        self.reader.lock().no_peer = sum;
    }
}
