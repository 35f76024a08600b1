// SPDX-License-Identifier: GPL-2.0

//! What each QP has counted since its creation, whether or not it is in a set.
//!
//! Every method may sleep. On a card without per-QP counters there are no names, and none asks it.

use core::time::Duration;

use kernel::prelude::*;

use super::{
    counters::Stats,
    engine::{
        Target,
        View,
        EVERY_QP, //
    },
    name::Name, //
};

impl Stats {
    /// Returns the names of a QP's counters, in the order of their values.
    pub(crate) fn qp_names(&self) -> &[Name] {
        self.sets.columns.names()
    }

    /// Keeps the totals of `qp` until [`Stats::unwatch`]. It sends no command.
    pub(crate) fn watch(&self, qp: u32) -> Result {
        if !self.qp_names().is_empty() {
            let mut state = self.reader.lock();
            state.engine.sets.watch(qp)?;
            self.reader.follow_wraps(&state);
        }
        Ok(())
    }

    /// Forgets the totals of `qp`, unless a set needs them.
    pub(crate) fn unwatch(&self, qp: u32) {
        self.reader.lock().engine.unwatch(qp);
    }

    /// Keeps refreshes from asking about a QP that is leaving the card, or lets them again.
    pub(crate) fn pause_qp(&self, qp: u32, is_paused: bool) {
        self.reader
            .lock()
            .engine
            .sets
            .member(qp, |member| member.is_paused = is_paused);
    }

    /// Asks the card about a watched QP, and waits as a verb does.
    pub(crate) fn read_qp(&self, qp: u32) {
        drop(self.reader.read_qp(qp));
    }

    /// Brings all watched QPs up to date, and returns how old the oldest value may be.
    pub(crate) fn read_every_qp(&self, lifespan: Duration) -> u64 {
        let state = self.reader.read(Target::Set(EVERY_QP), lifespan);
        state
            .engine
            .sets
            .get(EVERY_QP)
            .map_or(0, |set| self.age_ms(&set.refresh))
    }

    /// Copies the totals of `qp` as of its last read, or zeros if it is not watched.
    pub(crate) fn qp_totals(&self, qp: u32, totals: &mut [u64]) {
        totals.fill(0);
        self.reader.lock().engine.sets.member(qp, |member| {
            for (index, total) in totals.iter_mut().enumerate() {
                *total = member.record.value(index, View::Total);
            }
        });
    }

    /// Calls `reset`, which moves `qp` to RESET, and keeps its totals. A QP's set does that itself.
    pub(crate) fn reset_watched(&self, qp: u32, reset: &dyn Fn() -> Result) -> Result {
        let is_in_set = self
            .reader
            .lock()
            .engine
            .sets
            .member(qp, |member| member.is_in_set());
        match is_in_set {
            Some(false) => self.reset_member(qp, reset),
            _ => reset(),
        }
    }
}
