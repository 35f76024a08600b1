// SPDX-License-Identifier: GPL-2.0

//! The counters of one QP, and the sums that their rises go to.
//!
//! Moments are given as sequence numbers of commands.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    Delta,
    Failure,
    Field,
    Record,
    Sample,
    Sum, //
};

/// Values of [`Qp::runs_until`]. An enum would take a QP's tree node past 128 bytes.
const NEVER_RAN: u64 = 0;
const STILL_RUNS: u64 = u64::MAX;

/// A QP's time in one set.
pub(crate) struct Membership {
    /// The set's id.
    pub(crate) set: u32,
    pub(super) sum: Arc<Sum>,
    /// Samples up to this command may be from before the QP joined.
    pub(super) joined: u64,
    /// What it has counted in the set.
    pub(crate) counts: KVec<u64>,
    /// No read at its bind, reset or unbind has failed.
    pub(crate) is_exact: bool,
}

/// How far a QP's destroy has got. Once that has begun, only the destroy asks about the QP.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    /// No destroy has begun.
    Stays,
    /// A refresh waits for this read.
    InLastRead,
    /// It has been read for the last time, if that was wanted.
    Leaves,
    /// Nothing asks about the QP. A reset has removed it, or the card has no per-QP counters.
    Unreadable,
}

/// The counters of one QP.
pub(crate) struct Qp {
    /// What it has counted since its creation, when the card's counters are 0.
    pub(crate) record: Record,
    pub(super) membership: Option<KBox<Membership>>,
    /// The totals of its job and of its peer, if somebody keeps those.
    pub(super) job: Option<Arc<Sum>>,
    peer: Option<Arc<Sum>>,
    /// Samples up to this command may have traffic of an earlier peer after them.
    peer_since: u64,
    /// It may carry traffic after any sample up to this one.
    runs_until: u64,
    pub(super) presence: Presence,
    /// The last command that gave a sample, or else its creation.
    pub(super) sampled: u64,
    /// The last command that ended.
    pub(super) ended: u64,
    /// Why that gave no sample.
    pub(super) failure: Option<Failure>,
    /// The firmware may clear the values after any sample up to this one.
    reset_until: u64,
    /// Its job and its peer have been told that they may lack some of its counts.
    is_unread: bool,
    /// How many samples have had only zeros since its last bind, reset or change of peer.
    pub(super) empty_samples: u8,
}

impl Qp {
    pub(super) fn new(created: u64, presence: Presence) -> Self {
        Self {
            record: Record::default(),
            membership: None,
            job: None,
            peer: None,
            peer_since: 0,
            runs_until: NEVER_RAN,
            presence,
            sampled: created,
            ended: 0,
            failure: None,
            reset_until: 0,
            is_unread: false,
            empty_samples: 0,
        }
    }

    /// Returns whether the card may still be asked about it.
    pub(super) fn is_present(&self) -> bool {
        matches!(self.presence, Presence::Stays | Presence::InLastRead)
    }

    /// Returns whether it may carry traffic now.
    pub(super) fn is_running(&self) -> bool {
        self.runs_until == STILL_RUNS
    }

    /// Returns whether it ever may have.
    pub(super) fn has_run(&self) -> bool {
        self.runs_until != NEVER_RAN
    }

    /// Returns whether a count was in doubt in the last sample.
    pub(super) fn has_doubt(&self) -> bool {
        self.record.has_doubt(self.sampled)
    }

    /// Returns whether the last sample may have been a blank answer.
    pub(super) fn may_be_blank(&self) -> bool {
        self.has_doubt() || self.has_run() && self.record.is_empty() && self.empty_samples < 2
    }

    /// Returns whether the card may have counts that no sample has.
    pub(crate) fn may_have_counted(&self) -> bool {
        self.presence != Presence::Unreadable
            && (self.sampled <= self.runs_until || self.may_be_blank())
    }

    /// Returns whether a set needs its counts, or the totals by job if those are kept.
    pub(super) fn is_wanted(&self, keeps_totals: bool) -> bool {
        if self.presence == Presence::Leaves {
            return false;
        }
        self.membership.is_some() || keeps_totals && self.may_have_counted()
    }

    /// Notes that a reset of the card has removed it, with what it has counted since its last sample.
    pub(super) fn lose(&mut self, comes_back: bool) {
        if let Some(membership) = &mut self.membership {
            membership.is_exact = false;
        }
        if comes_back {
            self.record.start_from_zero();
        } else {
            self.presence = Presence::Unreadable;
        }
    }

    /// Notes that the card is about to lose the QP's counts. Unless a sample after command `sequence`
    /// has them all, the QP's sums are marked as incomplete.
    pub(super) fn check_read_after(&mut self, sequence: u64, keeps_totals: bool) {
        let is_read = self.sampled > sequence && !self.has_doubt();
        if is_read || !self.may_have_counted() {
            return;
        }
        if let Some(membership) = &mut self.membership {
            membership.is_exact = false;
        }
        if keeps_totals && !self.is_unread {
            self.is_unread = true;
            for sum in [&self.job, &self.peer].into_iter().flatten() {
                sum.add_unread(1);
            }
        }
    }

    /// Has the traffic after command `sequence` counted for `peer`.
    pub(super) fn set_peer(&mut self, peer: Arc<Sum>, sequence: u64) {
        let is_same = self.peer.as_ref().is_some_and(|it| Arc::ptr_eq(it, &peer));
        if !is_same && self.may_have_counted() {
            self.peer_since = sequence;
        }
        self.peer = Some(peer);
    }

    /// Notes that it may carry traffic from now on.
    pub(super) fn start(&mut self) {
        self.runs_until = STILL_RUNS;
    }

    /// Notes that the firmware may clear its values from now on.
    pub(super) fn begin_reset(&mut self) {
        self.reset_until = u64::MAX;
    }

    /// Notes that it no longer may after command `sequence`. A reset that has failed stops nothing.
    pub(super) fn end_reset(&mut self, sequence: u64, has_succeeded: bool) {
        self.reset_until = sequence;
        if has_succeeded {
            self.runs_until = self.runs_until.min(sequence);
        }
    }

    /// Counts a sample that has only zeros. No sum starts from the first such sample. If that was a
    /// blank answer, the sum would get all that the QP has counted before.
    fn note_empty_sample(&mut self, sequence: u64) {
        self.empty_samples = self.empty_samples.saturating_add(1);
        if self.empty_samples > 1 {
            return;
        }
        if self.sampled <= self.peer_since {
            self.peer_since = sequence;
        }
        if let Some(member) = self
            .membership
            .as_mut()
            .filter(|it| self.sampled <= it.joined)
        {
            member.joined = member.joined.max(sequence);
        }
    }

    /// Adds what command `sequence` has read to each sum. Returns how many values fell unannounced.
    ///
    /// A rise that may be from two peers goes to `no_peer`. Without memory, it fails and adds nothing.
    pub(super) fn sample(
        &mut self,
        fields: &[Field],
        block: &[u8],
        sequence: u64,
        no_peer: &Sum,
    ) -> Result<u64> {
        self.record.make_room(fields, block, self.sampled)?;
        if self.record.is_empty() && self.has_run() {
            self.note_empty_sample(sequence);
        }
        self.sampled = sequence;
        let sample = Sample {
            block,
            sequence,
            reset_until: self.reset_until,
        };
        Ok(self.record.add(fields, &sample, |delta| {
            let Delta { index, amount, .. } = delta;
            if let Some(job) = &self.job {
                job.add(index, amount);
            }
            match &self.peer {
                Some(peer) if delta.since > self.peer_since => peer.add(index, amount),
                _ => no_peer.add(index, amount),
            }
            match &mut self.membership {
                Some(member) if delta.since > member.joined => {
                    member.sum.add(index, amount);
                    member.counts[index] = member.counts[index].saturating_add(amount);
                }
                _ => {}
            }
        }))
    }
}
