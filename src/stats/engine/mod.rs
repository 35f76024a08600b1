// SPDX-License-Identifier: GPL-2.0

//! Decides what to ask the firmware and when, and turns its answers into totals.
//!
//! The [`Engine`] never waits, and its callers pass in the time. So the host tests can run it
//! against a simulated card. Threads drive it through a [`Runtime`]. Each call does all the work
//! that is due, for any reader.
//!
//! A time is a `Duration` since a fixed start. The order of commands and other events is given by
//! sequence numbers.

mod commands;
mod field;
mod qp;
mod qp_verbs;
mod record;
mod refresh;
mod request;
mod runtime;
mod sets;
mod sum;
mod window;

use core::{
    ops::Range,
    time::Duration, //
};

use kernel::{
    prelude::*,
    sync::Arc, //
};

pub(crate) use self::{
    commands::{
        Answers,
        Failure,
        Firmware,
        Target,
        BUFFERS, //
    },
    field::{
        Field,
        FieldError,
        Order,
        Width, //
    },
    qp::{
        Membership,
        Presence,
        Qp, //
    },
    record::{
        Delta,
        Record,
        Sample,
        View, //
    },
    refresh::Refresh,
    runtime::{
        Runtime,
        LAG, //
    },
    sets::EVERY_QP,
    sum::Sum, //
};
use self::{
    commands::{
        Purpose,
        ReadKind,
        ReadState,
        StatsRead, //
        StatsReads,
    },
    sets::Sets,
    window::Window, //
};

/// How often values that can wrap are read. The manual's rates allow one second between two reads,
/// which is enough for two periods and a sweep.
const WRAP_PERIOD: Duration = Duration::from_millis(400);

/// The most QPs that the sweep reads in one period.
const SWEEP_BUDGET: usize = 128;

/// The errors since the last [`Engine::take_errors`].
#[derive(Default)]
pub(crate) struct ErrorCounts {
    /// Failed reads of the port, of a set and of the sweep.
    pub(crate) refresh_failures: u64,
    /// Failed reads of a QP that a verb has waited for.
    pub(crate) qp_read_failures: u64,
    /// Values that fell although no reset was announced.
    pub(crate) values_fell: u64,
    /// Commands that were not answered in time.
    pub(crate) timeouts: u64,
    /// The last failure, for the log.
    pub(crate) last: Option<(Target, Failure)>,
}

/// The values of the port and of the sets, and the commands that refresh them.
pub(crate) struct Engine<F> {
    /// The port's values.
    pub(crate) port: Record,
    /// How fresh the port's values are.
    pub(crate) port_refresh: Refresh,
    port_fields: KVec<Field>,
    /// The sequence numbers of the port's last sample, and of the last sample in which a count
    /// grew.
    port_sampled: u64,
    port_grew: u64,
    /// A reset may have cleared the port's values after any sample up to this sequence number.
    port_reset_until: u64,
    /// The QPs and their sets.
    pub(crate) sets: Sets,
    /// What QPs have counted for no known peer.
    pub(crate) no_peer: Arc<Sum>,
    /// Whether QPs are read for the totals by job and by peer.
    pub(crate) keeps_totals: bool,
    /// How many readers are asleep until an answer comes.
    sleepers: usize,
    /// When the firmware's lag ends for the QP that was reset last.
    resets_shown_at: Duration,
    /// When the last teardown began, and when it is over unless another QP joins it.
    teardown: Range<Duration>,
    view: View,
    commands: StatsReads<F>,
    window: Window,
    /// The sets that are being refreshed, in order of arrival.
    refreshing: KVec<u32>,
    /// When the refreshes resume, if they are pausing for verbs.
    resume_at: Option<Duration>,
    port_wraps: bool,
    qps_wrap: bool,
    next_period: Duration,
    /// How many more QPs the sweep may read in this period, and the QP number at which it
    /// continues.
    sweep_budget: usize,
    sweep_next: u32,
    /// The sequence number at the start of this period.
    sweep_began: u64,
    sweep_went_last: bool,
    errors: ErrorCounts,
}

impl<F: Firmware> Engine<F> {
    /// Creates the engine for the values in these fields. Fails only for lack of memory.
    pub(crate) fn new(firmware: F, port: KVec<Field>, qp: KVec<Field>, view: View) -> Result<Self> {
        Ok(Self {
            port: Record::new(port.len())?,
            port_refresh: Refresh::new(Duration::ZERO),
            port_wraps: port.iter().any(Field::wraps),
            qps_wrap: qp.iter().any(Field::wraps),
            port_fields: port,
            port_sampled: 0,
            port_grew: 0,
            port_reset_until: 0,
            no_peer: Sum::new(qp.len())?,
            sets: Sets::new(qp)?,
            keeps_totals: false,
            sleepers: 0,
            resets_shown_at: Duration::ZERO,
            teardown: Range::default(),
            view,
            commands: StatsReads::new(firmware)?,
            window: Window::default(),
            refreshing: KVec::new(),
            resume_at: None,
            next_period: Duration::ZERO,
            sweep_budget: 0,
            sweep_next: 0,
            sweep_began: 0,
            sweep_went_last: false,
            errors: ErrorCounts::default(),
        })
    }

    fn run(&mut self, now: Duration) {
        self.collect(now);
        self.dispatch(now);
    }

    /// Notes a reset of the card, which is still stopped. Only `kept_qp` will be created again.
    fn note_reset(&mut self, now: Duration, kept_qp: u32) {
        self.run(now);
        self.commands.forget();
        self.port_reset_until = self.commands.sequence;
        self.sets
            .for_each_qp(|number, qp| qp.lose(number == kept_qp));
    }

    /// Prepares for a reset of the card: marks the sums of each QP as incomplete, unless the QP is
    /// idle or has a sample after `sequence`.
    pub(crate) fn check_all_read_after(&mut self, sequence: u64) {
        self.sets
            .for_each_qp(|_, qp| qp.check_read_after(sequence, self.keeps_totals));
    }

    /// Returns whether an answer is expected.
    fn is_busy(&self) -> bool {
        self.commands.in_flight().next().is_some()
    }

    /// Returns whether there is work that no reader will do.
    fn needs_worker(&self) -> bool {
        (self.is_busy() || self.resume_at.is_some()) && self.sleepers == 0
    }

    /// Returns when to read the values that can wrap, if there are any.
    fn next_period(&self) -> Option<Duration> {
        if !self.port_wraps && !self.qps_wrap {
            return None;
        }
        Some(self.next_period)
    }

    fn take_errors(&mut self) -> ErrorCounts {
        self.errors.timeouts = core::mem::take(&mut self.commands.timeouts);
        core::mem::take(&mut self.errors)
    }

    /// Processes the answers that have come, and ends the commands that will get none.
    fn collect(&mut self, now: Duration) {
        let answers = self.commands.firmware.answers();
        let Answers { all, refused } = answers.unwrap_or_default();
        let in_window = self.in_window();
        while let Some(command) = self.commands.take_answered(now, all) {
            let failure = if refused >> command.buffer & 1 != 0 {
                Some(Failure::Refused)
            } else {
                self.sample(&command).err()
            };
            if command.state == ReadState::Lost {
                continue;
            }
            if command.purpose != Purpose::Single {
                self.window.answered(now, self.commands.latency, in_window);
            }
            self.end(now, &command, failure);
        }
        let failure = answers.map_or(Failure::Stopped, |_| Failure::Silent);
        while let Some(command) = self.commands.take_lost(now, answers.is_none()) {
            self.end(now, &command, Some(failure));
            if self.commands.is_silent(ReadKind::Qp) {
                self.abandon_sets(failure);
            }
        }
    }

    fn sample(&mut self, command: &StatsRead) -> Result<(), Failure> {
        let Some(target) = command.target else {
            return Ok(());
        };
        let sequence = command.sequence;
        let block = self.commands.firmware.values(command.buffer);
        if block.iter().all(|&byte| byte == u8::MAX) {
            return Err(Failure::Blank);
        }
        if target == Target::Port {
            self.port_refresh.sampled = command.posted;
            self.port_sampled = sequence;
            let sample = Sample {
                block,
                sequence,
                reset_until: self.port_reset_until,
            };
            let note_growth = |_| self.port_grew = sequence;
            self.errors.values_fell += self.port.add(&self.port_fields, &sample, note_growth);
        } else if let Some(qp) = target.qp().and_then(|qp| self.sets.qps.get_mut(qp)) {
            let falls = qp.sample(&self.sets.fields, block, sequence, &self.no_peer);
            self.errors.values_fell += falls.map_err(|_| Failure::NoRoom)?;
        }
        Ok(())
    }

    fn end(&mut self, now: Duration, command: &StatsRead, failure: Option<Failure>) {
        let number = command.target.and_then(Target::qp);
        if let Some(qp) = number.and_then(|qp| self.sets.qps.get_mut(qp)) {
            qp.ended = command.sequence;
            qp.failure = failure;
        } else if command.target == Some(Target::Port) {
            self.end_refresh(now, Target::Port, failure);
        }
        match (command.purpose, failure) {
            (Purpose::Set(id), Some(failure)) => self.sets.miss_member(id, failure),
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
        refresh.running = Some((sequence, now));
        refresh.failure = None;
        self.commands.sequence = sequence;
        let begun = match target {
            Target::Set(id) => {
                if let Some(set) = self.sets.get_mut(id) {
                    set.next = Some(0);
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

    /// Stops the sweep and all refreshes of sets, because each further command would tie up a
    /// buffer.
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

    /// Posts the commands that are due, and rings the doorbell.
    fn dispatch(&mut self, now: Duration) {
        self.post_due(now);
        self.commands.firmware.ring_doorbell();
    }

    /// Posts as many reads as the window allows, and ends the refreshes that have all their
    /// answers.
    fn post_due(&mut self, now: Duration) {
        if self.next_period().is_some_and(|start| now >= start) {
            // Count from the start of the last period, so that the delays of the timer do not add
            // up.
            let next = self.next_period + WRAP_PERIOD;
            self.next_period = if next > now { next } else { now + WRAP_PERIOD };
            self.sweep_budget = if self.qps_wrap { SWEEP_BUDGET } else { 0 };
            self.commands.sequence += 1;
            self.sweep_began = self.commands.sequence;
            if self.port_wraps {
                self.begin_refresh(now, Target::Port);
            }
        }
        self.resume_at = None;
        if self.sweep_budget == 0 && self.refreshing.is_empty() {
            return;
        }

        let verb_commands = self.commands.firmware.verb_commands();
        for _ in 0..self.window.room(now, self.in_window(), verb_commands) {
            // The sets and the sweep alternate, so that neither starves on slow firmware.
            let next = if self.sweep_went_last {
                self.next_of_sets(now).or_else(|| self.next_of_sweep())
            } else {
                self.next_of_sweep().or_else(|| self.next_of_sets(now))
            };
            let Some((purpose, qp)) = next else { break };
            self.sweep_went_last = purpose == Purpose::Sweep;
            match self.commands.post(now, Target::Qp(qp), purpose) {
                Ok(()) => self.advance(purpose, qp),
                // An answer will make room.
                Err(_) if self.is_busy() => break,
                Err(failure) => self.abandon_sets(failure),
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
        self.sets.get(id).is_none_or(|set| set.next.is_none())
            && in_flight.all(|it| it.purpose != Purpose::Set(id))
    }

    /// Returns whether a refresh or the sweep may ask about a QP now.
    fn may_ask(&self, number: u32) -> bool {
        let qp = self.sets.qps.get(number);
        qp.is_some_and(|qp| qp.presence == Presence::Stays)
            && self.commands.find(Target::Qp(number)).is_none()
    }

    /// Returns the next QP that a refresh needs. Returns `None` while the refresh pauses for verbs,
    /// or while that QP is already being read.
    fn next_of_sets(&mut self, now: Duration) -> Option<(Purpose, u32)> {
        for &id in self.refreshing.iter() {
            if let Some(qp) = self.sets.next_to_refresh(id) {
                let (_, began) = self.sets.get(id)?.refresh.running?;
                self.resume_at = self.window.paused_until(now, began);
                if self.resume_at.is_some() || !self.may_ask(qp) {
                    return None;
                }
                return Some((Purpose::Set(id), qp));
            }
        }
        None
    }

    /// Returns the next QP, round-robin, whose counts are wanted and have no sample in this period.
    fn next_of_sweep(&mut self) -> Option<(Purpose, u32)> {
        if self.sweep_budget == 0 {
            return None;
        }
        let is_due = |number: &u32| {
            let is_old = |qp: &Qp| qp.sampled.max(qp.ended) < self.sweep_began;
            self.is_wanted(*number)
                && self.sets.qps.get(*number).is_some_and(is_old)
                && self.may_ask(*number)
        };
        let from = |first| {
            let next = |last: &u32| self.sets.next_member(EVERY_QP, last + 1);
            core::iter::successors(self.sets.next_member(EVERY_QP, first), next)
        };
        let found = Iterator::chain(from(self.sweep_next), from(0)).find(is_due);
        if found.is_none() {
            self.sweep_budget = 0;
        }
        Some((Purpose::Sweep, found?))
    }

    /// Moves a refresh or the sweep past a QP that it has asked about.
    fn advance(&mut self, purpose: Purpose, qp: u32) {
        let Purpose::Set(id) = purpose else {
            self.sweep_budget -= 1;
            self.sweep_next = qp + 1;
            return;
        };
        if let Some(set) = self.sets.get_mut(id) {
            set.next = Some(qp + 1);
        }
        // Look ahead, so that `has_answers` knows when the last member has been asked about.
        self.sets.next_to_refresh(id);
    }
}
