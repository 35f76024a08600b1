// SPDX-License-Identifier: GPL-2.0

//! Decides what to ask the firmware and when, and turns its answers into totals.
//!
//! The [`Engine`] never waits, and is told the time, so the host's tests run it against a simulated
//! card. A reader makes a [`Request`], and calls [`Engine::poll`] whenever an answer comes, until
//! that lets it go. Each call does all the work that is due, whoever it is for. While there is no
//! reader, [`Engine::run`] does the same.
//!
//! A moment is given as the time since any fixed earlier one.

mod commands;
mod field;
mod record;
mod refresh;
mod request;
mod sets;
mod target;
mod window;

use core::time::Duration;

use kernel::prelude::*;

pub(crate) use self::{
    commands::{
        Answers,
        Failure,
        Firmware,
        BUFFERS, //
    },
    field::{
        Field,
        FieldError,
        Order,
        Width, //
    },
    record::{
        Record,
        Sample,
        View, //
    },
    refresh::Refresh,
    request::Request,
    sets::EVERY_QP,
    target::Target, //
};
use self::{
    commands::{
        Purpose,
        ReadState,
        StatsRead,
        StatsReads, //
    },
    sets::{
        Membership,
        Sets, //
    },
    window::Window, //
};

/// How often values that can wrap are read. Two periods and a sweep fit in the second that the manual's
/// rates allow between two reads.
const WRAP_PERIOD: Duration = Duration::from_millis(400);

/// The most QPs that are read for that in each period.
const SWEEP_BUDGET: usize = 128;

/// What has gone wrong since these were last taken.
#[derive(Default)]
pub(crate) struct ErrorCounts {
    pub(crate) refresh_failures: u64,
    pub(crate) qp_read_failures: u64,
    pub(crate) values_fell: u64,
    pub(crate) timeouts: u64,
    pub(crate) last: Option<(Target, Failure)>,
}

/// The values of the port and of the sets, and the commands that refresh them.
pub(crate) struct Engine<F> {
    pub(crate) port: Record,
    pub(crate) port_refresh: Refresh,
    port_fields: KVec<Field>,
    pub(crate) sets: Sets,
    view: View,
    commands: StatsReads<F>,
    window: Window,
    /// The sets that are being refreshed, in order of arrival.
    refreshing: KVec<u32>,
    port_wraps: bool,
    qps_wrap: bool,
    next_period: Duration,
    /// How many more QPs to read in this period.
    sweep_budget: usize,
    sweep_went_last: bool,
    errors: ErrorCounts,
}

impl<F: Firmware> Engine<F> {
    pub(crate) fn new(firmware: F, port: KVec<Field>, qp: KVec<Field>, view: View) -> Result<Self> {
        Ok(Self {
            port: Record::new(&port)?,
            port_refresh: Refresh::new(Duration::ZERO),
            port_wraps: port.iter().any(Field::wraps),
            qps_wrap: qp.iter().any(Field::wraps),
            port_fields: port,
            sets: Sets::new(qp)?,
            view,
            commands: StatsReads::new(firmware)?,
            window: Window::default(),
            refreshing: KVec::new(),
            next_period: Duration::ZERO,
            sweep_budget: 0,
            sweep_went_last: false,
            errors: ErrorCounts::default(),
        })
    }

    /// Does the work that is due. Call it again at each answer while [`Self::is_busy`], and then at
    /// [`Self::next_period`].
    pub(crate) fn run(&mut self, now: Duration) {
        self.collect(now);
        self.dispatch(now);
    }

    /// Returns whether an answer is expected.
    pub(crate) fn is_busy(&self) -> bool {
        self.commands.in_flight().next().is_some()
    }

    /// Returns when to read the values that can wrap, if there are any.
    pub(crate) fn next_period(&self) -> Option<Duration> {
        let has_members = !self.sets.all.qps.is_empty();
        (self.port_wraps || self.qps_wrap && has_members).then_some(self.next_period)
    }

    pub(crate) fn take_errors(&mut self) -> ErrorCounts {
        self.errors.timeouts = core::mem::take(&mut self.commands.timeouts);
        core::mem::take(&mut self.errors)
    }

    /// Puts `qp`, which is in no set, into set `id`. It counts there from its next read on.
    pub(crate) fn join(&mut self, id: u32, qp: u32) -> Result {
        self.sets.join(id, qp, self.commands.sequence)
    }

    /// Takes `qp` out of its set, which keeps what it has counted up to its last sample.
    pub(crate) fn leave(&mut self, qp: u32) -> Option<Membership> {
        let left = self.sets.leave(qp);
        self.remove_if_unused(qp);
        left
    }

    /// Keeps the totals of `qp` only for as long as it is in a set.
    pub(crate) fn unwatch(&mut self, qp: u32) {
        self.sets.member(qp, |member| member.is_watched = false);
        self.remove_if_unused(qp);
    }

    fn remove_if_unused(&mut self, qp: u32) {
        if self.sets.remove_if_unused(qp) {
            self.commands.discard(Target::Qp(qp));
        }
    }

    /// Says that the firmware may clear the values of `qp` from now on, or that it no longer may.
    pub(crate) fn set_resetting(&mut self, qp: u32, is_resetting: bool) {
        let until = match is_resetting {
            true => u64::MAX,
            false => self.commands.sequence,
        };
        self.sets.member(qp, |member| member.reset_until = until);
    }

    /// Takes in the answers that have come, and ends the commands that will get none.
    fn collect(&mut self, now: Duration) {
        let answers = self.commands.firmware.answers();
        let Answers { all, refused } = answers.unwrap_or_default();
        let in_window = self.in_window();
        while let Some(command) = self.commands.take_answered(now, all) {
            let is_refused = refused >> command.buffer & 1 != 0;
            if !is_refused {
                self.sample(&command);
            }
            if command.state == ReadState::Lost {
                continue;
            }
            if command.purpose != Purpose::Single {
                self.window.answered(now, self.commands.latency, in_window);
            }
            self.end(now, &command, is_refused.then_some(Failure::Refused));
        }
        let failure = answers.map_or(Failure::Stopped, |_| Failure::Silent);
        while let Some(command) = self.commands.take_lost(now, answers.is_none()) {
            self.end(now, &command, Some(failure));
            if self.commands.is_silent() {
                self.abandon_sets(failure);
            }
        }
    }

    fn sample(&mut self, command: &StatsRead) {
        let block = self.commands.firmware.values(command.buffer);
        self.errors.values_fell += match command.target {
            Some(Target::Port) => {
                self.port_refresh.sampled = command.posted;
                self.port
                    .add(&self.port_fields, block, Sample::Next, &mut [])
            }
            Some(Target::Qp(qp)) => self.sets.sample(qp, command.sequence, block),
            _ => 0,
        };
    }

    fn end(&mut self, now: Duration, command: &StatsRead, failure: Option<Failure>) {
        match command.target {
            Some(Target::Port) => self.end_refresh(now, Target::Port, failure),
            Some(Target::Qp(qp)) => {
                let ended = (command.sequence, failure);
                self.sets.member(qp, |it| (it.ended, it.failure) = ended);
            }
            _ => {}
        }
        match (command.purpose, failure) {
            (Purpose::Set(id), Some(failure)) => self.sets.abandon(id, failure),
            (Purpose::Sweep, Some(_)) => self.errors.refresh_failures += 1,
            _ => {}
        }
    }

    fn refresh(&mut self, target: Target) -> Option<&mut Refresh> {
        match target {
            Target::Port => Some(&mut self.port_refresh),
            Target::Set(id) => self.sets.get_mut(id).map(|set| &mut set.refresh),
            Target::Qp(_) => None,
        }
    }

    /// Begins a refresh unless one is under way.
    fn begin_refresh(&mut self, now: Duration, target: Target) {
        let sequence = self.commands.sequence + 1;
        let Some(refresh) = self.refresh(target).filter(|it| it.running.is_none()) else {
            return;
        };
        (refresh.running, refresh.failure) = (Some((sequence, now)), None);
        self.commands.sequence = sequence;
        let begun = match target {
            Target::Set(id) => {
                if let Some(set) = self.sets.get_mut(id) {
                    set.members.left = set.members.qps.len();
                }
                let pushed = self.refreshing.push(id, GFP_KERNEL);
                pushed.map_err(|_| Some(Failure::NoRoom))
            }
            _ if self.port_fields.is_empty() => Err(None),
            _ => self
                .commands
                .post(now, target, Purpose::Single)
                .map_err(Some),
        };
        if let Err(failure) = begun {
            self.end_refresh(now, target, failure);
        }
    }

    fn end_refresh(&mut self, now: Duration, target: Target, failure: Option<Failure>) {
        let Some(refresh) = self.refresh(target) else {
            return;
        };
        let Some((sequence, began)) = refresh.running.take() else {
            return;
        };
        let was_counted = core::mem::take(&mut refresh.is_overdue);
        refresh.ended = sequence;
        match failure {
            None => (refresh.sampled, refresh.settled) = (began, Some(now)),
            Some(_) if was_counted => {}
            Some(failure) => {
                refresh.settled = Some(now);
                self.errors.refresh_failures += 1;
                self.errors.last = Some((target, failure));
            }
        }
    }

    /// Sends no more for the sets until someone asks again, as each command ties up a buffer.
    fn abandon_sets(&mut self, failure: Failure) {
        self.sweep_budget = 0;
        for &id in self.refreshing.iter() {
            self.sets.abandon(id, failure);
        }
    }

    fn in_window(&self) -> usize {
        let in_flight = self.commands.in_flight();
        in_flight.filter(|it| it.purpose != Purpose::Single).count()
    }

    /// Sends what there is room for, and all that was posted before.
    fn dispatch(&mut self, now: Duration) {
        self.post_due(now);
        self.commands.firmware.ring_doorbell();
    }

    /// Posts what there is room for, and ends the refreshes of sets that have all their answers.
    fn post_due(&mut self, now: Duration) {
        if self.next_period().is_some_and(|start| now >= start) {
            // From the start of the last period, so that a late timer does not add up.
            let next = self.next_period + WRAP_PERIOD;
            self.next_period = if next > now { next } else { now + WRAP_PERIOD };
            self.sweep_budget = usize::from(self.qps_wrap) * SWEEP_BUDGET;
            self.sweep_budget = self.sweep_budget.min(self.sets.all.qps.len());
            if self.port_wraps {
                self.begin_refresh(now, Target::Port);
            }
        }
        if self.sweep_budget == 0 && self.refreshing.is_empty() {
            return;
        }

        let verb_commands = self.commands.firmware.verb_commands();
        for _ in 0..self.window.room(now, self.in_window(), verb_commands) {
            // In turns, so that neither holds up the other on firmware that cannot keep up.
            let next = match self.sweep_went_last {
                true => self.next_of_sets().or_else(|| self.next_of_sweep()),
                false => self.next_of_sweep().or_else(|| self.next_of_sets()),
            };
            let Some((purpose, qp)) = next else { break };
            self.sweep_went_last = purpose == Purpose::Sweep;
            match (self.commands.post(now, Target::Qp(qp), purpose), purpose) {
                (Ok(()), Purpose::Set(id)) => self.sets.advance(id),
                (Ok(()), _) => self.advance_sweep(),
                // An answer will make room.
                (Err(_), _) if self.is_busy() => break,
                (Err(failure), _) => self.abandon_sets(failure),
            }
        }

        while let Some(index) = self.refreshing.iter().position(|&id| self.has_answers(id)) {
            let Ok(id) = self.refreshing.remove(index) else {
                break;
            };
            let failure = self.sets.get(id).and_then(|set| set.refresh.failure);
            if failure.is_none() {
                self.sets.publish(id, self.view);
            }
            self.end_refresh(now, Target::Set(id), failure);
        }
    }

    fn has_answers(&self, id: u32) -> bool {
        let mut in_flight = self.commands.in_flight();
        self.sets.get(id).is_none_or(|set| set.members.left == 0)
            && in_flight.all(|it| it.purpose != Purpose::Set(id))
    }

    /// Returns the next QP that a refresh needs, unless an earlier command for it must end first.
    fn next_of_sets(&mut self) -> Option<(Purpose, u32)> {
        for &id in self.refreshing.iter() {
            while let Some((qp, needs_sample)) = self.sets.peek(id) {
                if needs_sample {
                    let is_free = self.commands.find(Target::Qp(qp)).is_none();
                    return is_free.then_some((Purpose::Set(id), qp));
                }
                self.sets.advance(id);
            }
        }
        None
    }

    fn next_of_sweep(&mut self) -> Option<(Purpose, u32)> {
        while self.sweep_budget != 0 {
            if self.sets.all.left == 0 {
                self.sets.all.left = self.sets.all.qps.len();
            }
            match self.sets.all.peek() {
                Some(qp) if self.commands.find(Target::Qp(qp)).is_some() => self.advance_sweep(),
                Some(qp) if self.sets.member(qp, |it| it.is_paused) == Some(true) => {
                    self.advance_sweep()
                }
                Some(qp) => return Some((Purpose::Sweep, qp)),
                None => self.sweep_budget = 0,
            }
        }
        None
    }

    fn advance_sweep(&mut self) {
        self.sweep_budget -= 1;
        self.sets.all.left -= 1;
    }
}
