// SPDX-License-Identifier: GPL-2.0

//! A reader's request for values: when it is served, and how long the reader waits.

use core::time::Duration;

use kernel::prelude::*;

use super::{
    commands::{
        Purpose,
        LOST_AFTER, //
    },
    Engine,
    Failure,
    Firmware,
    Refresh,
    Target, //
};

/// The longest wait for the port. The manual promises 250 ms, and timers round up.
const FULL_WAIT: Duration = Duration::from_millis(200);

/// The wait for firmware that was quick before, and has gone silent.
const BRIEF_WAIT: Duration = Duration::from_millis(20);

/// One reader's need for values.
pub(crate) struct Request {
    target: Target,
    lifespan: Duration,
    arrived: Duration,
    sequence: u64,
}

impl Refresh {
    fn serves(&self, request: &Request) -> bool {
        let is_reused = |settled| settled + request.lifespan > request.arrived;
        self.ended > request.sequence
            || !request.lifespan.is_zero() && self.settled.is_some_and(is_reused)
    }
}

impl<F: Firmware> Engine<F> {
    /// Returns a request for values no older than `lifespan`. For a QP, or with a lifespan of 0,
    /// only a command that is posted from now on serves it.
    pub(super) fn request(&self, now: Duration, target: Target, lifespan: Duration) -> Request {
        Request {
            target,
            lifespan,
            arrived: now,
            sequence: self.commands.sequence,
        }
    }

    /// Returns a request for a QP's values, and posts the command without ringing the doorbell.
    pub(super) fn request_qp(&mut self, now: Duration, qp: u32) -> Request {
        let request = self.request(now, Target::Qp(qp), Duration::ZERO);
        if !self.is_served(&request) {
            // `poll` tries again, and reports the failure.
            let _ = self.ask_for_verb(now, &request, qp);
        }
        request
    }

    /// Works on `request`. Returns until when the reader should sleep, or `None` if the reader
    /// should go on with the present values.
    pub(super) fn poll(&mut self, now: Duration, request: &Request) -> Option<Duration> {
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
            // The refresh that has just ended began before the request. Poll again at once.
            return Some(now);
        }
        let deadline = self.deadline(now, request);
        if now >= deadline {
            self.commands.give_up(request.target.table());
        } else if posted.is_ok() {
            return Some(deadline.min(self.resume_at.unwrap_or(deadline)));
        }
        self.give_up(now, request.target, posted.err().unwrap_or(Failure::Silent));
        None
    }

    /// Returns whether the present values satisfy `request`.
    pub(super) fn is_served(&mut self, request: &Request) -> bool {
        if let Target::Qp(number) = request.target {
            let qp = self.sets.qps.get(number);
            return qp.is_none_or(|qp| qp.sampled > request.sequence || !qp.is_present());
        }
        let refresh = self.refresh(request.target);
        refresh.is_none_or(|refresh| refresh.serves(request))
    }

    /// Posts the read that a verb waits for. A read that has failed is not repeated.
    fn ask_for_verb(&mut self, now: Duration, request: &Request, qp: u32) -> Result<(), Failure> {
        match self.sets.qps.get(qp) {
            Some(qp) if qp.ended > request.sequence => qp.failure.map_or(Ok(()), Err),
            // On a silent card, one command in flight is enough to notice that the card is back.
            _ if now >= self.deadline(now, request) => Err(Failure::Silent),
            _ if self.commands.find(request.target).is_some() => Ok(()),
            _ => self.commands.post(now, request.target, Purpose::Single),
        }
    }

    /// Returns when the reader gives up. A read of the port has a fixed limit. Other reads wait
    /// while the firmware makes progress. A verb waits longest, because no later read can replace
    /// its read.
    fn deadline(&self, now: Duration, request: &Request) -> Duration {
        let table = request.target.table();
        let patience = match (self.commands.is_silent(table), request.target) {
            (true, _) => BRIEF_WAIT,
            (false, Target::Qp(_)) => LOST_AFTER,
            (false, _) => FULL_WAIT,
        };
        let patience = patience.max(2 * self.commands.latency);
        let mut in_flight = self.commands.in_flight();
        let oldest = in_flight.find(|command| command.table == table);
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
        self.errors.last = Some((target, failure));
        if let Target::Qp(qp) = target {
            self.errors.qp_read_failures += 1;
            let qp = self.sets.qps.get_mut(qp);
            if let Some(membership) = qp.and_then(|qp| qp.membership.as_mut()) {
                membership.is_exact = false;
            }
        } else if let Some(refresh) = self.refresh(target) {
            refresh.is_overdue = true;
            refresh.settled = Some(now);
            self.errors.refresh_failures += 1;
        }
    }
}
