// SPDX-License-Identifier: GPL-2.0

//! The threads that run the engine: the readers that wait for it, or else a worker.

use core::{
    ops::DerefMut,
    time::Duration, //
};

use kernel::prelude::*;

use super::{
    request::Request,
    Engine,
    ErrorCounts,
    Firmware,
    Membership,
    Presence,
    Target,
    EVERY_QP, //
};

/// How long the firmware may take to show an event in its counters. Users report 11 ms.
pub(crate) const LAG: Duration = Duration::from_millis(15);

/// Destroys and resets with less than this between them are one *teardown*, which waits for the lag
/// only once.
const TEARDOWN_GAP: Duration = Duration::from_millis(100);
/// How long the reset of a failed card waits for the last values, while the firmware answers.
const BEFORE_RESET: Duration = Duration::from_secs(10);

/// The most QPs that one verb asks about at once.
const READS_OF_A_VERB: usize = 8;

/// The clock, lock and sleep that the engine needs, and the blocking operations built on them.
///
/// Calls about the same QP must not overlap, unless they only read it.
pub(crate) trait Runtime {
    /// The card.
    type Firmware: Firmware;
    /// The engine, locked.
    type Guard<'a>: DerefMut<Target = Engine<Self::Firmware>>
    where
        Self: 'a;

    /// Returns the present time.
    fn now(&self) -> Duration;

    /// Locks the engine. The lock is never held during a wait.
    fn lock(&self) -> Self::Guard<'_>;

    /// Returns a function that sleeps until an answer comes after this call, or until the given
    /// time. The function may return earlier.
    fn sleeper(&self) -> impl FnOnce(Duration);

    /// Returns whether the thread has a fatal signal pending.
    fn is_killed(&self) -> bool;

    /// Schedules [`Runtime::work`] at once.
    fn wake_worker(&self);

    /// Waits for a permit, and calls `read` with how many commands it may have in flight: from 1 to
    /// `wanted`.
    fn with_permits(&self, wanted: usize, read: impl FnOnce(usize));

    /// Counts and logs what has gone wrong.
    fn report(&self, errors: ErrorCounts);

    /// Runs the engine while no reader does. Returns when the worker should run next.
    fn work(&self) -> Option<Duration> {
        let sleep = self.sleeper();
        let mut engine = self.lock();
        engine.run(self.now());
        self.report(engine.take_errors());
        let next_period = engine.next_period();
        if !engine.needs_worker() {
            return next_period;
        }
        let moments = [next_period, engine.resume_at];
        drop(engine);
        sleep(moments.into_iter().flatten().min().unwrap_or(Duration::MAX));
        Some(Duration::ZERO)
    }

    /// Waits until the values of `target` are fresh or the deadline passes. Returns the locked
    /// engine.
    fn read(&self, target: Target, lifespan: Duration) -> Self::Guard<'_> {
        // A dump of many QPs can take minutes, so a fatal signal ends it.
        let is_set = matches!(target, Target::Set(_));
        self.read_unless(target, lifespan, || is_set && self.is_killed())
    }

    /// Waits as [`Runtime::read`] does, but stops as soon as `must_end` returns true.
    fn read_unless(
        &self,
        target: Target,
        lifespan: Duration,
        must_end: impl Fn() -> bool,
    ) -> Self::Guard<'_> {
        let engine = self.lock();
        let request = engine.request(self.now(), target, lifespan);
        self.wait(engine, &request, must_end)
    }

    /// Runs the engine until `request` is served, its deadline passes, or `must_end` returns true.
    fn wait<'a>(
        &'a self,
        mut engine: Self::Guard<'a>,
        request: &Request,
        must_end: impl Fn() -> bool,
    ) -> Self::Guard<'a> {
        // In a pass over the port's sysfs files, all reads but the first end here.
        if engine.is_served(request) {
            return engine;
        }
        loop {
            let sleep = self.sleeper();
            let Some(deadline) = engine.poll(self.now(), request) else {
                break;
            };
            if must_end() {
                break;
            }
            engine.sleepers += 1;
            drop(engine);
            sleep(deadline);
            engine = self.lock();
            engine.sleepers -= 1;
        }
        self.report(engine.take_errors());
        if engine.needs_worker() {
            self.wake_worker();
        }
        engine
    }

    /// Reads what a reset is about to clear: the port, and as many QPs as there is time for.
    ///
    /// A QP can carry traffic after its read. So the port is read again at the end, and the reads
    /// of the QPs count as complete only if no count of the port has grown meanwhile.
    fn read_before_reset(&self) {
        let end = self.now() + BEFORE_RESET;
        let began = self.read(Target::Port, Duration::ZERO).commands.sequence;
        let every_qp = Target::Set(EVERY_QP);
        let engine = self.read_unless(every_qp, Duration::ZERO, || self.now() >= end);
        let ended = engine.commands.sequence;
        drop(engine);

        let mut engine = self.read(Target::Port, Duration::ZERO);
        let is_port_read = engine.port_sampled > ended || engine.port_fields.is_empty();
        let was_idle = is_port_read && engine.port_grew <= began;
        engine.check_all_read_after(if was_idle { began } else { u64::MAX });
    }

    /// Notes a reset of the card, which is still stopped. Only `kept_qp` will be created again.
    fn note_reset(&self, kept_qp: u32) {
        self.lock().note_reset(self.now(), kept_qp);
    }

    /// Resumes reading, once the card runs again. The port comes first, as the reset may have
    /// cleared its values.
    fn resume(&self) {
        let engine = self.read(Target::Port, Duration::ZERO);
        let has_doubt = engine.port.has_doubt(engine.port_sampled);
        drop(engine);
        if has_doubt {
            drop(self.read(Target::Port, Duration::ZERO));
        }
        self.wake_worker();
    }

    /// Reads a QP at a bind, an unbind or a reset. A later read cannot replace this one, so it waits
    /// longer. Returns the number of the last command before the read.
    fn read_qp(&self, qp: u32) -> u64 {
        let sequence = self.lock().commands.sequence;
        self.read_qps(&[qp], |_, _| true, None);
        sequence
    }

    /// Reads the baseline from which a sum starts, as [`Runtime::read_qp`] does. A read that may be
    /// blank is repeated, or the sum would get earlier counts.
    fn read_baseline(&self, qp: u32) -> u64 {
        self.lock().forget_empty_samples(qp);
        let sequence = self.read_qp(qp);
        if !self.lock().may_be_blank(qp) {
            return sequence;
        }
        self.read_qp(qp)
    }

    /// Reads those of `qps` that may have counted something since their last read.
    fn refresh_qps(&self, qps: &[u32]) {
        let is_stale = |engine: &Engine<_>, qp| {
            let qp = engine.sets.qps.get(qp);
            qp.is_some_and(|qp| qp.presence == Presence::Stays && qp.may_have_counted())
        };
        self.read_qps(qps, is_stale, None);
    }

    /// Reads each of `qps` for which `is_wanted` returns true, several at once. If `presence` is
    /// given, each QP gets it just before its read.
    fn read_qps(
        &self,
        mut qps: &[u32],
        is_wanted: impl Fn(&Engine<Self::Firmware>, u32) -> bool,
        presence: Option<Presence>,
    ) {
        while qps.iter().any(|&qp| is_wanted(&self.lock(), qp)) {
            self.with_permits(qps.len().min(READS_OF_A_VERB), |permits| {
                let (now, later) = qps.split_at(permits);
                qps = later;
                let mut engine = self.lock();
                let mut requests = [const { None }; READS_OF_A_VERB];
                for (&qp, request) in now.iter().zip(&mut requests) {
                    if !is_wanted(&engine, qp) {
                        continue;
                    }
                    if let Some(presence) = presence {
                        engine.set_presence(qp, presence);
                    }
                    *request = Some(engine.request_qp(self.now(), qp));
                }
                engine.commands.firmware.ring_doorbell();
                for request in requests.iter().flatten() {
                    engine = self.wait(engine, request, || false);
                }
            });
        }
    }

    /// Sleeps until `moment` at least.
    fn sleep_until(&self, moment: Duration) {
        while self.now() < moment {
            self.sleeper()(moment);
        }
    }

    /// Waits until the card shows all that a QP has counted so far. After an earlier read, the
    /// QP's latest counts would go to the wrong set or peer, or to none.
    fn wait_out_lag(&self, qp: u32) {
        let complete_at = self.lock().complete_at(qp);
        self.sleep_until(complete_at.min(self.now() + LAG));
    }

    /// Waits out the lag before the card loses the counters of `qps`, if any of them are wanted.
    ///
    /// A job stops its traffic and then destroys thousands of QPs, and a wait for each would take
    /// minutes. So the lag counts from the start of the teardown.
    fn wait_before_teardown(&self, qps: &[u32]) {
        let mut engine = self.lock();
        let wanted = qps.iter().filter(|&&qp| engine.is_wanted(qp));
        let complete_at = wanted.map(|&qp| engine.complete_at(qp)).max();
        let now = self.now();
        let Some(complete_at) = complete_at.filter(|&it| it > now) else {
            return;
        };
        if now >= engine.teardown.end {
            engine.teardown.start = now;
        }
        engine.teardown.end = now + TEARDOWN_GAP;
        let shown_at = engine.teardown.start + LAG;
        drop(engine);
        self.sleep_until(complete_at.min(shown_at));
    }

    /// Reads a QP before its peer changes, so that the old peer gets all its counts.
    fn leave_peer(&self, qp: u32) {
        let engine = self.lock();
        let is_followed = engine.keeps_totals || engine.set_of(qp).is_some();
        drop(engine);
        if is_followed {
            self.wait_out_lag(qp);
            self.read_baseline(qp);
        }
    }

    /// Puts a QP that is in no set into `set`.
    fn bind(&self, set: u32, qp: u32) -> Result {
        self.wait_out_lag(qp);
        self.lock().sets.join(set, qp)?;
        let sequence = self.read_baseline(qp);
        self.lock().begin_counting(qp, sequence);
        Ok(())
    }

    /// Takes a QP out of its set, if it is in one.
    fn unbind(&self, qp: u32) -> Option<KBox<Membership>> {
        self.lock().set_of(qp)?;
        self.wait_out_lag(qp);
        self.read_qp(qp);
        self.lock().sets.leave(qp)
    }

    /// Calls `reset`, which tries to move `qp` to RESET and may clear its counters.
    fn reset(&self, qp: u32, reset: impl FnOnce() -> Result) -> Result {
        let is_wanted = self.lock().is_wanted(qp);
        self.lock().forget_empty_samples(qp);
        if is_wanted {
            self.wait_before_teardown(&[qp]);
            let sequence = self.read_qp(qp);
            self.lock().check_read_after(qp, sequence);
        }
        self.lock().begin_reset(qp);
        let outcome = reset();
        self.lock().end_reset(qp, outcome.is_ok(), self.now() + LAG);
        if is_wanted {
            self.read_qp(qp);
            // One answer of zeros does not tell a clear from a blank answer.
            self.read_qps(&[qp], Engine::may_be_blank, None);
        }
        outcome
    }

    /// Reads QPs that are about to be destroyed, if their counts are wanted. A QP that another
    /// thread is reading is read too, or its destroy could overtake that thread's command.
    fn read_last(&self, qps: &[u32]) {
        let mut engine = self.lock();
        let mut needs_read = false;
        for &qp in qps {
            if engine.is_wanted(qp) || engine.commands.find(Target::Qp(qp)).is_some() {
                needs_read = true;
            } else {
                engine.set_presence(qp, Presence::Leaves);
            }
        }
        if needs_read {
            drop(engine);
            self.wait_before_teardown(qps);
            let sequence = self.lock().commands.sequence;
            self.read_qps(qps, Engine::is_present, Some(Presence::InLastRead));
            engine = self.lock();
            for &qp in qps {
                if engine.is_wanted(qp) {
                    engine.check_read_after(qp, sequence);
                }
                engine.set_presence(qp, Presence::Leaves);
            }
        }
        if !engine.refreshing.is_empty() {
            self.wake_worker();
        }
    }
}
