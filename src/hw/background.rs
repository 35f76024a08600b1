// SPDX-License-Identifier: GPL-2.0

//! Background commands, which only read. They use the last admin queue, and never stop the card.

use core::ops::Range;

use kernel::{
    prelude::*,
    time::{
        Delta,
        Instant,
        Monotonic, //
    },
};

use super::{
    admin::LOOK_PERIOD,
    commands::{
        BACKGROUND,
        SLEEPING, //
    },
    Buffer,
    Card, //
};
use crate::{
    fw::admin::{
        Command,
        Encoded,
        Opcode, //
    },
    os, //
};

/// How many reads of counters can be unanswered. They have the first indices.
pub(crate) const BACKGROUND_COMMANDS: usize = 46;
/// The commands of [`Card::run_background`]. Each has its own index, in case the other is lost.
const HEADERS: [Opcode; 2] = [Opcode::StatsHdrs, Opcode::QpStatsHdrs];
/// The indices of queries of QPs.
pub(super) const QUERIES: Range<usize> =
    BACKGROUND_COMMANDS + HEADERS.len()..BACKGROUND.end - BACKGROUND.start;

// A query takes one permit of an `Admission`, so there is an index for each permit.
static_assert!(QUERIES.end - QUERIES.start == SLEEPING.end - SLEEPING.start);

/// How long a thread waits while the firmware answers neither its command nor an earlier one.
const TIMEOUT: Delta = Delta::from_secs(1);

impl Card {
    /// Posts a command that makes the card fill `buffer`. Call [`Card::ring_background`]
    /// afterwards.
    ///
    /// `index` names the command until its answer. If the last command with that index is still
    /// unanswered, it is *written off*: its answer will be ignored. `buffer` must then be the same.
    ///
    /// Fails with `EBADRQC`, with `ENODEV`, or with `EBUSY` if a verb's lost command is in the way.
    pub(crate) fn submit_background<C: Command>(
        &self,
        index: usize,
        command: &C,
        buffer: &Buffer,
    ) -> Result {
        if !self.supports(C::OPCODE) {
            return Err(os::unknown_request());
        }
        self.commands
            .submit_background(index, &Encoded::new(command), buffer)
    }

    /// Rings one doorbell for all posted background commands.
    pub(crate) fn ring_background(&self) {
        self.commands.ring_background();
    }

    /// Returns a bit for each index whose command was answered since the last call, and a bit for
    /// each of those that was refused.
    pub(crate) fn take_background_answers(&self) -> (u64, u64) {
        self.commands
            .take_background_answers((1 << BACKGROUND_COMMANDS) - 1)
    }

    /// Returns when the command at `index` was sent, or when an older command was last answered.
    /// Returns `None` once the command has its answer.
    pub(crate) fn background_moved(&self, index: usize) -> Option<Instant<Monotonic>> {
        self.commands.background_moved(index)
    }

    /// Returns a function that sleeps until a background command is answered after this call. The
    /// function's argument limits the sleep, and it may return earlier.
    pub(crate) fn background_sleeper(&self) -> impl FnOnce(Delta) + '_ {
        let events = &self.commands.background_events;
        let seen = events.count();
        move |limit| events.wait(seen, limit.min(LOOK_PERIOD))
    }

    /// Sends a command that has the card fill `buffer`, and waits for it. May sleep.
    ///
    /// Only one thread may call this at a time. After a failure, the card may still write to
    /// `buffer`.
    ///
    /// # Errors
    ///
    /// `EINVAL` if the firmware refuses, `ETIMEDOUT`, and the errors of
    /// [`Card::submit_background`].
    pub(crate) fn run_background<C: Command>(&self, command: &C, buffer: &Buffer) -> Result {
        let position = HEADERS.iter().position(|&opcode| opcode == C::OPCODE);
        let index = BACKGROUND_COMMANDS + position.ok_or(EINVAL)?;
        self.submit_background(index, command, buffer)?;
        self.ring_background();
        self.await_background(index)
    }

    /// Waits for the command at `index`. May sleep, and fails as [`Card::run_background`] does.
    pub(super) fn await_background(&self, index: usize) -> Result {
        while self.is_running() {
            let sleep = self.background_sleeper();
            let moved = self.background_moved(index);
            let left = moved.map_or(Delta::ZERO, |moved| TIMEOUT - moved.elapsed());
            let (answered, refused) = self.commands.take_background_answers(1 << index);
            if refused != 0 {
                return Err(EINVAL);
            } else if answered != 0 {
                return Ok(());
            } else if left <= Delta::ZERO {
                self.counts().admin_timeouts.add(1);
                return Err(ETIMEDOUT);
            }
            sleep(left);
        }
        Err(ENODEV)
    }
}
