// SPDX-License-Identifier: GPL-2.0

//! The counters of one QP, and the sums that its deltas are added to.
//!
//! All times in this file are sequence numbers.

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

/// Values of [`Qp::runs_until`]. An enum would take a QP past 96 bytes, the size of its slab objects.
const NEVER_RAN: u64 = 0;
const STILL_RUNS: u64 = u64::MAX;

/// A QP's time in one set.
pub(crate) struct Membership {
    /// The set's id.
    pub(crate) set: u32,
    pub(super) sum: Arc<Sum>,
    /// Samples up to this sequence number may be from before the QP joined.
    pub(super) joined: u64,
    /// What the QP has counted in the set.
    pub(crate) counts: KVec<u64>,
    /// Whether all reads at the QP's bind, resets and unbind have succeeded.
    pub(crate) is_exact: bool,
}

/// How far a QP's destroy has got. Once the destroy has begun, nothing else reads the QP.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    /// No destroy has begun.
    Stays,
    /// The destroy is reading the QP. A refresh of its set waits for that read.
    InLastRead,
    /// The destroy has read the QP, or had no need to.
    Leaves,
    /// Nothing asks about the QP. A reset has removed it, or the card has no per-QP counters.
    Unreadable,
}

/// The counters of one QP.
pub(crate) struct Qp {
    /// What the QP has counted since its creation, at which the card's counters are 0.
    pub(crate) record: Record,
    pub(super) membership: Option<KBox<Membership>>,
    /// The totals of the QP's job and of its peer, if `src/jobs` keeps them.
    pub(super) job: Option<Arc<Sum>>,
    peer: Option<Arc<Sum>>,
    /// A delta that starts at or before this sequence number may include an earlier peer's traffic.
    peer_since: u64,
    /// The QP may have carried traffic after any sample up to this sequence number.
    runs_until: u64,
    pub(super) presence: Presence,
    /// The last command that gave a sample. Before the first sample, the QP's creation.
    pub(super) sampled: u64,
    /// The last command that ended, with or without a sample.
    pub(super) ended: u64,
    /// Why that command gave no sample.
    pub(super) failure: Option<Failure>,
    /// The firmware may clear the values after any sample up to this sequence number.
    reset_until: u64,
    /// Whether the job and the peer are already marked as lacking counts of this QP.
    is_unread: bool,
    /// How many samples have had only zeros since the last bind, reset or change of peer.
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

    /// Returns whether the card may still be asked about the QP.
    pub(super) fn is_present(&self) -> bool {
        matches!(self.presence, Presence::Stays | Presence::InLastRead)
    }

    /// Returns whether the QP may carry traffic now.
    pub(super) fn is_running(&self) -> bool {
        self.runs_until == STILL_RUNS
    }

    /// Returns whether the QP may ever have carried traffic.
    pub(super) fn has_run(&self) -> bool {
        self.runs_until != NEVER_RAN
    }

    /// Returns whether the QP has ever been moved to RESET.
    pub(crate) fn was_reset(&self) -> bool {
        self.reset_until != 0
    }

    /// Returns whether the last read gave a sample that can be believed.
    pub(crate) fn is_read(&self) -> bool {
        self.failure.is_none() && self.is_present() && !self.has_doubt()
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

    /// Returns whether a set or the totals by job need the QP's counts.
    pub(super) fn is_wanted(&self, keeps_totals: bool) -> bool {
        if self.presence == Presence::Leaves {
            return false;
        }
        self.membership.is_some() || keeps_totals && self.may_have_counted()
    }

    /// Notes that a reset of the card has removed the QP, and its counts since the last sample.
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

    /// Counts the traffic after command `sequence` for `peer`.
    pub(super) fn set_peer(&mut self, peer: Arc<Sum>, sequence: u64) {
        let is_same = self.peer.as_ref().is_some_and(|it| Arc::ptr_eq(it, &peer));
        if !is_same && self.may_have_counted() {
            self.peer_since = sequence;
        }
        self.peer = Some(peer);
    }

    /// Notes that the QP may carry traffic from now on.
    pub(super) fn start(&mut self) {
        self.runs_until = STILL_RUNS;
    }

    /// Notes that the firmware may clear the QP's values from now on.
    pub(super) fn begin_reset(&mut self) {
        self.reset_until = u64::MAX;
    }

    /// Notes that the reset ended after command `sequence`. Only a successful reset stops the QP.
    pub(super) fn end_reset(&mut self, sequence: u64, has_succeeded: bool) {
        self.reset_until = sequence;
        if has_succeeded {
            self.runs_until = self.runs_until.min(sequence);
        }
    }

    /// Counts a sample that has only zeros. No sum takes the first such sample as its baseline: if
    /// the answer was blank, the sum would get all that the QP has counted before.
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

    /// Adds the deltas in `block` to the QP's sums. Returns how many values fell without a reset.
    ///
    /// A delta that may span two peers goes to `no_peer`. Without memory, the call adds nothing and
    /// fails.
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
