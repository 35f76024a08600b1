// SPDX-License-Identifier: GPL-2.0

//! The sum of what several sources counted while they were members.

use core::ops::DerefMut;

use super::{
    Cell,
    Field,
    Tally,
    View, //
};

/// A sum over members that come and go.
///
/// A member is a [`Tally`] made by [`Tally::from_next_sample`], which the caller keeps. Each of
/// its rises is added to the set at once, so a member leaves by being dropped.
pub(crate) struct Set<S> {
    running: S,
    shown: S,
}

impl<S: DerefMut<Target = [u64]>> Set<S> {
    /// Makes an empty set in two slices, each with one value for each field of the table.
    pub(crate) fn new(mut running: S, mut shown: S) -> Self {
        running.fill(0);
        shown.fill(0);
        Self { running, shown }
    }

    /// Adds a sample of `member`, and returns how many of its values fell unannounced.
    pub(crate) fn sample<C: DerefMut<Target = [Cell]>>(
        &mut self,
        member: &mut Tally<C>,
        table: &[Field],
        block: &[u8],
    ) -> u64 {
        member.sample_with(table, block, |index, rise| {
            if let Some(sum) = self.running.get_mut(index) {
                *sum = sum.saturating_add(rise);
            }
        })
    }

    /// Shows the sums. Call it only when every member has just been sampled.
    pub(crate) fn publish(&mut self) {
        for (shown, running) in self.shown.iter_mut().zip(self.running.iter()) {
            *shown = *running;
        }
    }

    /// Shows zeros, to which [`Self::publish_raw`] then adds each member.
    pub(crate) fn begin_raw(&mut self) {
        self.shown.fill(0);
    }

    /// Adds the raw values of `member` to what is shown.
    pub(crate) fn publish_raw<C: DerefMut<Target = [Cell]>>(&mut self, member: &Tally<C>) {
        for (shown, raw) in self.shown.iter_mut().zip(member.values(View::Raw)) {
            *shown = shown.saturating_add(raw);
        }
    }

    /// Returns the sums as last published.
    pub(crate) fn shown(&self) -> &[u64] {
        &self.shown
    }
}
