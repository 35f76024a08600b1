// SPDX-License-Identifier: GPL-2.0

//! When to look for QPs that have failed, and which to query. The host tests build this file too.
//!
//! The port counts errors, but does not say whose they are. Each failure that the card confirms
//! explains one error. Other QPs are queried only while some errors are unexplained.

use crate::stats::Meaning;

/// How many QPs may be queried in one period.
pub(super) const BUDGET: u32 = 32;

/// The groups of counters that grow when a QP fails. One failure can count in both groups of its
/// side.
pub(super) const COUNTERS: [&[Meaning]; 4] = [
    // The requester's side.
    &[Meaning::RequesterErrors],
    &[
        Meaning::RetriesExceeded,
        Meaning::RxAccessNaks,
        Meaning::RxInvalidRequestNaks,
        Meaning::RxOperationNaks,
        Meaning::LocalAccessErrors,
        Meaning::LocalOperationErrors,
        Meaning::MemoryManagementErrors,
        Meaning::BadScatterLists,
    ],
    // The responder's side.
    &[Meaning::ResponderErrors],
    &[
        Meaning::TxAccessNaks,
        Meaning::TxInvalidRequestNaks,
        Meaning::TxOperationNaks,
    ],
];

/// The total of each group of [`COUNTERS`], in the port's table and in the pushed block.
pub(super) type Reading = [[u64; COUNTERS.len()]; 2];

/// Where a pass over the QPs continues. A pass first visits the QPs whose CQs were active, and then
/// all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PassPosition {
    pub(super) only_likely: bool,
    pub(super) qp_num: u32,
}

#[derive(Default)]
pub(super) struct Search {
    last: Reading,
    /// How many failures the table and the pushed block have counted. Both count the same failures,
    /// at different times.
    counted: [u64; 2],
    /// The errors less the recorded failures, which is negative while the counters lag.
    unexplained: i64,
    recorded_in_period: i64,
    budget: u32,
    /// The pass that is under way, and [`Search::errors`] at its start.
    pass: Option<(PassPosition, u64)>,
}

impl Search {
    /// Returns a search that ignores the errors in `last`, which are from before the probe.
    pub(super) fn new(last: Reading) -> Self {
        Self {
            last,
            budget: BUDGET,
            ..Self::default()
        }
    }

    /// Returns how many failures the card has counted.
    pub(super) fn errors(&self) -> u64 {
        self.counted[0].max(self.counted[1])
    }

    /// Counts the new errors in a reading, which may be older than the last.
    pub(super) fn update(&mut self, reading: &Reading) {
        let before = self.errors();
        for ((last, now), counted) in self.last.iter_mut().zip(reading).zip(&mut self.counted) {
            let deltas: [u64; 4] = core::array::from_fn(|at| now[at].saturating_sub(last[at]));
            *last = core::array::from_fn(|at| now[at].max(last[at]));
            let of_requesters = deltas[0].max(deltas[1]);
            let of_responders = deltas[2].max(deltas[3]);
            *counted = counted
                .saturating_add(of_requesters)
                .saturating_add(of_responders);
        }
        self.unexplained = self
            .unexplained
            .saturating_add_unsigned(self.errors() - before);
    }

    /// Notes that a failure which the card has confirmed has been recorded.
    pub(super) fn explain_one(&mut self) {
        self.unexplained -= 1;
        self.recorded_in_period += 1;
    }

    /// Returns whether failures have been recorded that the counters do not show yet.
    pub(super) fn counters_lag(&self) -> bool {
        self.unexplained < 0
    }

    /// Renews the budget. A failure that the counters have not shown within a whole period will
    /// never show, and must not explain a later error.
    pub(super) fn begin_period(&mut self) {
        self.unexplained = self.unexplained.max(-self.recorded_in_period);
        self.recorded_in_period = 0;
        self.budget = BUDGET;
    }

    /// Returns whether a QP may be asked now.
    fn may_ask(&self) -> bool {
        self.unexplained > 0 && self.budget > 0
    }

    /// Takes one query from the budget, if a QP may be asked.
    pub(super) fn take_query(&mut self) -> bool {
        let may_ask = self.may_ask();
        self.budget -= u32::from(may_ask);
        may_ask
    }

    /// Returns the next QP to visit, if any may be asked. `first_from` gives the lowest number of a QP
    /// from its argument on.
    pub(super) fn next(&mut self, first_from: impl Fn(u32) -> Option<u32>) -> Option<PassPosition> {
        if self.unexplained <= 0 {
            self.pass = None;
        }
        while self.may_ask() {
            let first = PassPosition {
                only_likely: true,
                qp_num: 0,
            };
            let errors = self.errors();
            let (position, errors_at_start) = self.pass.get_or_insert((first, errors));
            if let Some(qp_num) = first_from(position.qp_num) {
                position.qp_num = qp_num + 1;
                return Some(PassPosition {
                    qp_num,
                    ..*position
                });
            }
            position.qp_num = 0;
            if !core::mem::take(&mut position.only_likely) {
                // No remaining QP has caused the errors from before this pass.
                let newer = i64::try_from(errors - *errors_at_start).unwrap_or(i64::MAX);
                self.unexplained = self.unexplained.min(newer);
                self.pass = None;
            }
        }
        None
    }
}
