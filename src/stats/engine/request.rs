// SPDX-License-Identifier: GPL-2.0

//! What a reader asks of the engine, when it is served, and how long it waits for that.

use core::time::Duration;

use kernel::prelude::*;

use super::{
    commands::{
        Command,
        Purpose,
        LOST_AFTER, //
    },
    Engine,
    Failure,
    Firmware, //
};

/// The longest wait for the port. Timers round up, and 250 ms is the promise.
const FULL_WAIT: Duration = Duration::from_millis(200);

/// The wait for firmware that has gone silent, and was quick before.
const BRIEF_WAIT: Duration = Duration::from_millis(20);

/// Whose values are wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Port,
    /// Those of all the members of the set with this id.
    Set(u32),
    /// Those of the member with this number, for a verb.
    Qp(u32),
}

impl Target {
    pub(super) fn qp(self) -> Option<u32> {
        match self {
            Self::Qp(qp) => Some(qp),
            _ => None,
        }
    }
}

/// How fresh the values of the port or of a set are.
#[derive(Default)]
pub(crate) struct Refresh {
    /// The values include all that was counted up to this moment.
    pub(crate) sampled: Duration,
    /// The sequence number and the start of the refresh that is under way.
    running: Option<(u64, Duration)>,
    /// What has gone wrong in it so far.
    pub(super) failure: Option<Failure>,
    /// A reader has given up on it, which was counted as its failure.
    is_overdue: bool,
    /// The sequence number of the last one that ended.
    ended: u64,
    /// When the last one ended or a reader gave up. Reuse runs from here, so that however slow the
    /// firmware is, a reader gets many values for each wait.
    settled: Option<Duration>,
}

impl Refresh {
    pub(crate) fn new(now: Duration) -> Self {
        Self {
            sampled: now,
            ..Self::default()
        }
    }

    pub(super) fn has_begun_after(&self, sequence: u64) -> bool {
        self.running.is_some_and(|(began, _)| began > sequence)
    }

    fn serves(&self, request: &Request) -> bool {
        let is_reused = |settled| settled + request.lifespan > request.arrived;
        self.ended > request.sequence
            || !request.lifespan.is_zero() && self.settled.is_some_and(is_reused)
    }
}

/// One reader's need for values.
pub(crate) struct Request {
    target: Target,
    lifespan: Duration,
    arrived: Duration,
    sequence: u64,
}

impl<F: Firmware> Engine<F> {
    /// Asks for values that were refreshed within `lifespan`. With none, and for a QP, they must be
    /// asked for after `now`.
    pub(crate) fn request(&self, now: Duration, target: Target, lifespan: Duration) -> Request {
        Request {
            target,
            lifespan,
            arrived: now,
            sequence: self.commands.sequence,
        }
    }

    /// Works on `request`. Returns until when to wait for an answer, or `None` if the reader is to go
    /// on with the values that there are.
    pub(crate) fn poll(&mut self, now: Duration, request: &Request) -> Option<Duration> {
        if self.is_served(request) {
            return None;
        }
        self.collect(now);
        let posted = match request.target {
            Target::Qp(qp) => self.ask_for_verb(now, request, qp),
            _ => Ok(()),
        };
        if !self.is_served(request) {
            self.begin_refresh(now, request.target);
        }
        self.dispatch(now);
        if self.is_served(request) {
            return None;
        }
        let refresh = self.refresh(request.target);
        if refresh.is_some_and(|it| it.running.is_none()) {
            // The one that has just ended began too early to serve.
            return Some(now);
        }
        let deadline = self.deadline(now, request);
        if now >= deadline {
            self.commands.give_up(|it| waits_for(request.target, it));
        } else if posted.is_ok() {
            return Some(deadline);
        }
        self.give_up(now, request.target, posted.err().unwrap_or(Failure::Silent));
        None
    }

    fn refresh(&mut self, target: Target) -> Option<&mut Refresh> {
        match target {
            Target::Port => Some(&mut self.port_refresh),
            Target::Set(id) => self.sets.get_mut(id).map(|set| &mut set.refresh),
            Target::Qp(_) => None,
        }
    }

    fn is_served(&mut self, request: &Request) -> bool {
        match request.target {
            Target::Qp(qp) => self.sets.member(qp, |it| it.sampled > request.sequence),
            target => self.refresh(target).map(|it| it.serves(request)),
        }
        .unwrap_or(true)
    }

    /// Sends the command of a verb, which gets one try.
    fn ask_for_verb(&mut self, now: Duration, request: &Request, qp: u32) -> Result<(), Failure> {
        match self.sets.member(qp, |it| (it.ended, it.failure)) {
            Some((ended, failure)) if ended > request.sequence => failure.map_or(Ok(()), Err),
            // On a silent card, one command at a time is enough to find out that it is back.
            _ if now >= self.deadline(now, request) => Err(Failure::Silent),
            _ if self.commands.find(request.target).is_some() => Ok(()),
            _ => self.commands.post(now, request.target, Purpose::Single),
        }
    }

    /// Begins a refresh unless one is under way.
    pub(super) fn begin_refresh(&mut self, now: Duration, target: Target) {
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

    pub(super) fn end_refresh(&mut self, now: Duration, target: Target, failure: Option<Failure>) {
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
                self.troubles.refresh_failures += 1;
                self.troubles.last = Some((target, failure));
            }
        }
    }

    /// A read of the port has a fixed time. The others wait for as long as the firmware makes
    /// progress, and a verb waits longest, since its moment will not come again.
    fn deadline(&self, now: Duration, request: &Request) -> Duration {
        let patience = match (self.commands.is_silent(), request.target) {
            (true, _) => BRIEF_WAIT,
            (false, Target::Qp(_)) => LOST_AFTER,
            (false, _) => FULL_WAIT,
        };
        let patience = patience.max(2 * self.commands.latency);
        let mut in_flight = self.commands.in_flight();
        let oldest = in_flight.find(|command| waits_for(request.target, command));
        match (request.target, oldest) {
            (Target::Port, Some(it)) => {
                (it.posted + patience.min(FULL_WAIT)).min(request.arrived + FULL_WAIT)
            }
            (_, Some(it)) if now >= it.posted + patience => {
                self.commands.firmware.last_progress(it.buffer) + patience
            }
            _ => oldest.map_or(now, |it| it.posted) + patience,
        }
    }

    fn give_up(&mut self, now: Duration, target: Target, failure: Failure) {
        self.troubles.last = Some((target, failure));
        if let Target::Qp(qp) = target {
            self.troubles.qp_read_failures += 1;
            self.sets.member(qp, |member| member.is_exact = false);
        } else if let Some(refresh) = self.refresh(target) {
            (refresh.is_overdue, refresh.settled) = (true, Some(now));
            self.troubles.refresh_failures += 1;
        }
    }
}

/// Firmware that fails one kind of command may still answer the other.
fn waits_for(target: Target, command: &Command) -> bool {
    (target == Target::Port) == (command.target == Some(Target::Port))
}
