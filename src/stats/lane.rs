// SPDX-License-Identifier: GPL-2.0

//! Asking the firmware for values: many commands at once, a bounded wait, and late answers.

use core::time::Duration;

use kernel::{
    prelude::*,
    time::Delta, //
};

use super::software::Context;
use crate::{
    counters::pace::{
        Patience,
        Window, //
    },
    fw::{
        admin::Command,
        stats::{
            Request,
            BUFFER_SIZE, //
        },
    },
    hw::{
        Buffer,
        Ticket, //
    },
};

/// A lane can fill its window, and still ask again a few times if none of that is answered.
const MAX_BUFFERS: usize = Window::MAX + 4;

/// A lane logs one failure in this time.
const LOG_PERIOD: Duration = Duration::from_secs(600);

/// Why some values were not read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Failure {
    Refused,
    Silent,
    /// There is no buffer, or no room in the admin queue.
    Crowded,
    /// The card has been stopped, which is logged where it happens.
    Stopped,
}

/// A command that has been sent. `key` is the caller's name for it.
struct Question {
    key: usize,
    ticket: Ticket,
    asked: Duration,
}

/// The buffers and the health of one stream of statistics commands.
///
/// A buffer is in `idle` only when the card is done with it, so a late answer spoils nothing.
pub(super) struct Lane {
    /// What the log calls the values.
    subject: &'static str,
    idle: KVec<Buffer>,
    flying: KVec<Question>,
    /// Commands that nobody waits for any more, oldest first.
    overdue: KVec<Question>,
    /// Whether the last of `overdue` is also the last command sent.
    last_is_overdue: bool,
    /// A copy of the last answer, which the card cannot change.
    answer: KVec<u8>,
    patience: Patience,
    window: Window,
    logged: Option<Duration>,
}

impl Lane {
    /// Makes a lane for values that lie in the first `extent` bytes of an answer.
    pub(super) fn new(context: &Context, subject: &'static str, extent: usize) -> Result<Self> {
        let mut idle = KVec::with_capacity(MAX_BUFFERS, GFP_KERNEL)?;
        // The others are allocated as the window opens, and a lane can do without them.
        if extent != 0 {
            idle.push(Buffer::new(context.card.parent(), BUFFER_SIZE)?, GFP_KERNEL)?;
        }
        Ok(Self {
            subject,
            idle,
            flying: KVec::with_capacity(Window::MAX, GFP_KERNEL)?,
            overdue: KVec::with_capacity(MAX_BUFFERS, GFP_KERNEL)?,
            last_is_overdue: false,
            answer: KVec::from_elem(0, extent, GFP_KERNEL)?,
            patience: Patience::default(),
            window: Window::new(),
            logged: None,
        })
    }

    /// Copies the values out of an answered command's buffer, and makes that idle.
    fn land(&mut self, ticket: Ticket, answer: Result) -> Result<(), Failure> {
        let buffer = ticket.into_buffer();
        let outcome = answer.and_then(|()| buffer.read(0, &mut self.answer));
        // There is room for every buffer.
        let _ = self.idle.push_within_capacity(buffer);
        outcome.map_err(|error| match error {
            ENODEV => Failure::Stopped,
            _ => Failure::Refused,
        })
    }

    /// Takes back the buffers of overdue commands that have been answered since.
    ///
    /// If the last command sent is among them, returns when it was sent and its values. Those of
    /// any other could be older than values that the caller has seen.
    pub(super) fn collect_late(&mut self) -> Option<(Duration, &[u8])> {
        let mut latest = None;
        let mut index = 0;
        while let Some(question) = self.overdue.get(index) {
            let Some(answer) = question.ticket.wait(Delta::ZERO) else {
                index += 1;
                continue;
            };
            let Question { ticket, asked, .. } = self.overdue.remove(index).ok()?;
            let landed = self.land(ticket, answer);
            if index == self.overdue.len() && core::mem::take(&mut self.last_is_overdue) {
                latest = landed.ok().map(|()| asked);
            }
        }
        Some((latest?, &self.answer))
    }

    fn send<C: Command>(
        &mut self,
        context: &Context,
        command: fn(Request) -> C,
        (key, qp_number): (usize, u32),
    ) -> Result<(), Failure> {
        let card = &context.card;
        let mut buffer = match self.idle.pop() {
            Some(buffer) => buffer,
            None if self.flying.len() + self.overdue.len() >= MAX_BUFFERS => {
                return Err(Failure::Crowded)
            }
            None => Buffer::new(card.parent(), BUFFER_SIZE).map_err(|_| Failure::Crowded)?,
        };
        // What the firmware does not write must not pass for this QP's values.
        if let Ok(bytes) = buffer.bytes_mut(0, self.answer.len()) {
            bytes.fill(0);
        }
        let asked = context.now();
        match card.submit_background(&command(Request::new(buffer.address(), qp_number)), buffer) {
            Ok(ticket) => {
                self.last_is_overdue = false;
                let question = Question { key, ticket, asked };
                self.flying
                    .push_within_capacity(question)
                    .map_err(|_| Failure::Crowded)
            }
            Err((error, buffer)) => {
                let _ = self.idle.push_within_capacity(buffer);
                Err(match error {
                    ENODEV => Failure::Stopped,
                    _ => Failure::Crowded,
                })
            }
        }
    }

    /// Stops waiting for the commands in flight.
    fn give_up(&mut self, context: &Context, allowance: Duration) {
        self.patience.gave_up(context.now(), allowance);
        let timeouts = &context.card.tally().admin_timeouts;
        for question in self.flying.drain_all() {
            timeouts.add(1);
            // There is room for every buffer.
            self.last_is_overdue = self.overdue.push_within_capacity(question).is_ok();
        }
    }

    /// Sends `command` once for each key and QP number of `subjects`, and hands `answered` the key
    /// and the values of each good answer. Goes on after a refusal, but not after silence.
    pub(super) fn ask<C: Command>(
        &mut self,
        context: &Context,
        command: fn(Request) -> C,
        subjects: impl Iterator<Item = (usize, u32)>,
        answered: impl FnMut(usize, &[u8]),
    ) -> Result<(), Failure> {
        self.collect_late();
        self.pipeline(context, command, subjects, answered)
            .inspect_err(|&failure| self.log(context, failure))
    }

    fn pipeline<C: Command>(
        &mut self,
        context: &Context,
        command: fn(Request) -> C,
        subjects: impl Iterator<Item = (usize, u32)>,
        mut answered: impl FnMut(usize, &[u8]),
    ) -> Result<(), Failure> {
        let mut subjects = subjects.peekable();
        let mut now = context.now();
        let mut outcome = Ok(());
        let mut allowance = self
            .patience
            .allowance(now, !self.overdue.is_empty())
            .ok_or(Failure::Silent)?;
        self.window.begin(now, context.verb_commands());
        loop {
            let limit = self.window.limit(now, context.verb_commands());
            while let Some(&subject) = subjects.peek().filter(|_| self.flying.len() < limit) {
                match self.send(context, command, subject) {
                    Ok(()) => subjects.next(),
                    Err(failure) if self.flying.is_empty() => return Err(failure),
                    // An answer will make room.
                    Err(_) => break,
                };
            }

            let Some(oldest) = self.flying.first() else {
                return outcome;
            };
            let wait = Delta::from_micros(allowance.as_micros() as i64);
            let Some(answer) = oldest.ticket.wait(wait) else {
                self.give_up(context, allowance);
                return Err(Failure::Silent);
            };
            now = context.now();
            self.window
                .answered(now.saturating_sub(oldest.asked), self.flying.len());
            self.patience.answered();
            allowance = Patience::FULL;
            if let Ok(Question { key, ticket, .. }) = self.flying.remove(0) {
                let landed = self.land(ticket, answer);
                outcome = outcome.and(landed.map(|()| answered(key, &self.answer)));
            }
        }
    }

    fn log(&mut self, context: &Context, failure: Failure) {
        let cause = match failure {
            Failure::Refused => "the firmware refused",
            Failure::Silent => "the firmware did not answer in time",
            Failure::Crowded => "there is no memory or no room in the admin queue",
            Failure::Stopped => return,
        };
        let now = context.now();
        if self
            .logged
            .is_none_or(|then| now.saturating_sub(then) >= LOG_PERIOD)
        {
            self.logged = Some(now);
            let device = context.card.parent().device();
            dev_warn!(device, "cannot read {}: {}\n", self.subject, cause);
        }
    }
}
