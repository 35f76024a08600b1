// SPDX-License-Identifier: GPL-2.0

//! What the verbs of a QP tell the engine. Nothing here sends a command.

use core::time::Duration;

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    Engine,
    Firmware,
    Presence,
    Qp,
    Sum,
    Target, //
};

impl<F: Firmware> Engine<F> {
    /// Starts the record of a new QP.
    pub(crate) fn add_qp(&mut self, number: u32) -> Result {
        let presence = if self.sets.fields.is_empty() {
            Presence::Unreadable
        } else {
            Presence::Stays
        };
        self.commands.sequence += 1;
        let qp = Qp::new(self.commands.sequence, presence);
        self.sets.qps.insert(number, qp)?;
        Ok(())
    }

    /// Forgets a QP, and any answer that is still owed for it.
    pub(crate) fn remove_qp(&mut self, number: u32) {
        self.sets.leave(number);
        self.sets.qps.remove(number);
        self.commands.discard(Target::Qp(number));
    }

    /// Notes that a QP may carry traffic from now on.
    pub(crate) fn start_qp(&mut self, number: u32) {
        if let Some(qp) = self.sets.qps.get_mut(number) {
            qp.start();
        }
    }

    /// Adds all that a new QP counts to `job`.
    pub(crate) fn set_job(&mut self, number: u32, job: Arc<Sum>) {
        if let Some(qp) = self.sets.qps.get_mut(number) {
            qp.job = Some(job);
        }
    }

    /// Adds what a QP counts from now on to `peer`.
    pub(crate) fn set_peer(&mut self, number: u32, peer: Arc<Sum>) {
        if let Some(qp) = self.sets.qps.get_mut(number) {
            qp.set_peer(peer, self.commands.sequence);
        }
    }

    /// Notes how far a QP's destroy has got.
    pub(crate) fn set_presence(&mut self, number: u32, presence: Presence) {
        match self.sets.qps.get_mut(number) {
            Some(qp) if qp.presence != Presence::Unreadable => qp.presence = presence,
            _ => {}
        }
    }

    /// Returns the set that a QP is in.
    pub(crate) fn set_of(&self, number: u32) -> Option<u32> {
        Some(self.sets.qps.get(number)?.membership.as_ref()?.set)
    }

    /// Makes the first sample after command `sequence` the baseline of a set's new member.
    pub(super) fn begin_counting(&mut self, number: u32, sequence: u64) {
        let Some(qp) = self.sets.qps.get_mut(number) else {
            return;
        };
        let has_doubt = qp.has_doubt();
        if let Some(membership) = &mut qp.membership {
            membership.joined = sequence;
            membership.is_exact &= !has_doubt;
        }
    }

    /// Returns whether the last read of a QP has been answered, and may have been blank.
    pub(super) fn may_be_blank(&self, number: u32) -> bool {
        let qp = self.sets.qps.get(number);
        qp.is_some_and(|qp| qp.ended == qp.sampled && qp.may_be_blank())
    }

    /// Requires two more samples of zeros before the engine believes that a QP has counted nothing.
    pub(super) fn forget_empty_samples(&mut self, number: u32) {
        let qp = self.sets.qps.get_mut(number);
        if let Some(qp) = qp.filter(|qp| qp.may_have_counted()) {
            qp.empty_samples = 0;
        }
    }

    pub(super) fn check_read_after(&mut self, number: u32, sequence: u64) {
        if let Some(qp) = self.sets.qps.get_mut(number) {
            qp.check_read_after(sequence, self.keeps_totals);
        }
    }

    /// Returns whether the card may still be asked about a QP.
    pub(super) fn is_present(&self, number: u32) -> bool {
        self.sets.qps.get(number).is_some_and(Qp::is_present)
    }

    pub(super) fn is_wanted(&self, number: u32) -> bool {
        let qp = self.sets.qps.get(number);
        qp.is_some_and(|qp| qp.is_wanted(self.keeps_totals))
    }

    /// Returns when the firmware's lag ends for a QP, which is never while the QP runs.
    pub(super) fn complete_at(&self, number: u32) -> Duration {
        match self.sets.qps.get(number).filter(|qp| qp.is_present()) {
            Some(qp) if qp.is_running() => Duration::MAX,
            Some(qp) if qp.has_run() => self.resets_shown_at,
            _ => Duration::ZERO,
        }
    }

    pub(super) fn begin_reset(&mut self, number: u32) {
        if let Some(qp) = self.sets.qps.get_mut(number) {
            qp.begin_reset();
        }
    }

    pub(super) fn end_reset(&mut self, number: u32, has_succeeded: bool, shown_at: Duration) {
        if let Some(qp) = self.sets.qps.get_mut(number) {
            if qp.is_running() {
                self.resets_shown_at = shown_at;
            }
            qp.end_reset(self.commands.sequence, has_succeeded);
        }
    }
}
