// SPDX-License-Identifier: GPL-2.0

//! Runs the engine: in the thread of whoever waits for it, and else in a work item.

use core::time::Duration;

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Mutex,
        MutexGuard, //
    },
    time::{
        Delta,
        Instant,
        Monotonic, //
    },
};

use super::{
    engine::{
        Engine,
        Failure,
        Field,
        Request,
        Target, //
    },
    firmware::{
        since,
        StatsQueue, //
    },
    software::Shared, //
};
use crate::{
    hw::Admission,
    os::{
        self,
        Work,
        WorkHandler, //
    },
    rdma::log::Level, //
};

/// One failure is logged in this time.
const LOG_PERIOD: Duration = Duration::from_secs(600);

pub(super) struct ReaderState {
    pub(super) engine: Engine<StatsQueue>,
    /// How many threads are asleep in [`Work::read`].
    sleepers: usize,
    logged: Option<Duration>,
}

#[pin_data]
pub(super) struct Reader {
    /// Never held during a wait for the card.
    #[pin]
    state: Mutex<ReaderState>,
    /// Verbs queue for their reads as they do for their own commands.
    #[pin]
    admission: Admission,
    start: Instant<Monotonic>,
    pub(super) context: Shared,
}

impl Reader {
    pub(super) fn new(
        context: Shared,
        port: KVec<Field>,
        qp: KVec<Field>,
    ) -> Result<impl PinInit<Self>> {
        let start = Instant::now();
        let fields = Iterator::chain(port.iter(), qp.iter());
        let firmware = StatsQueue::new(context.card.clone(), start, fields)?;
        let state = ReaderState {
            engine: Engine::new(firmware, port, qp, context.view)?,
            sleepers: 0,
            logged: None,
        };
        Ok(pin_init!(Self {
            state <- new_mutex!(state),
            admission <- Admission::new(),
            start,
            context,
        }))
    }

    pub(super) fn now(&self) -> Duration {
        since(self.start, Instant::now())
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, ReaderState> {
        self.state.lock()
    }

    fn until(&self, moment: Duration) -> Delta {
        Delta::from_micros(moment.saturating_sub(self.now()).as_micros() as i64)
    }

    /// Counts and logs what has gone wrong in the engine.
    fn report(&self, state: &mut ReaderState) {
        let (context, errors) = (&self.context, state.engine.take_errors());
        context.refresh_failures.add(errors.refresh_failures);
        context.qp_read_failures.add(errors.qp_read_failures);
        context.values_fell.add(errors.values_fell);
        context.card.counts().admin_timeouts.add(errors.timeouts);
        let (target, cause) = match errors.last {
            Some((target, Failure::Refused)) => (target, "the firmware refused"),
            Some((target, Failure::Silent)) => (target, "the firmware did not answer in time"),
            Some((target, Failure::NoRoom)) => (target, "no memory, or no room in the admin queue"),
            // A stop is logged where it happens.
            Some((_, Failure::Stopped)) | None => return,
        };
        let whose = match target {
            Target::Port => "the port's",
            Target::Set(_) => "a set's",
            Target::Qp(_) => "a QP's",
        };
        let now = self.now();
        if state.logged.is_none_or(|then| now >= then + LOG_PERIOD) {
            state.logged = Some(now);
            let card = &context.card;
            card.log().print(
                Level::Warn,
                fmt!("cannot read {} counters: {}", whose, cause),
            );
        }
    }
}

impl WorkHandler for Reader {
    fn run(&self) -> Option<Delta> {
        let card = &self.context.card;
        let (sleep, mut state) = (card.background_sleeper(), self.lock());
        state.engine.run(self.now());
        self.report(&mut state);
        let next = state.engine.next_period().filter(|_| card.is_running());
        if !state.engine.is_busy() || state.sleepers != 0 {
            return next.map(|moment| self.until(moment));
        }
        drop(state);
        sleep(next.map_or(Delta::from_secs(1), |moment| self.until(moment)));
        Some(Delta::ZERO)
    }
}

impl Work<Reader> {
    /// Waits until the values of `target` are fresh or the engine says to go on, and returns it.
    pub(super) fn read(&self, target: Target, lifespan: Duration) -> MutexGuard<'_, ReaderState> {
        let mut state = self.lock();
        let mut now = self.now();
        let request: Request = state.engine.request(now, target, lifespan);
        // So it is for all but the first file of a pass over the port's files.
        if state.engine.is_served(&request) {
            return state;
        }
        loop {
            let sleep = self.context.card.background_sleeper();
            let deadline = state.engine.poll(now, &request);
            // A dump of many QPs can take minutes.
            let is_wanted = || !matches!(target, Target::Set(_)) || !os::is_killed();
            let Some(deadline) = deadline.filter(|_| is_wanted()) else {
                break;
            };
            state.sleepers += 1;
            drop(state);
            sleep(self.until(deadline));
            state = self.lock();
            state.sleepers -= 1;
            now = self.now();
        }
        self.report(&mut state);
        if state.sleepers == 0 && state.engine.is_busy() {
            self.run_now();
        }
        state
    }

    /// Reads a member at a moment that will not come again.
    pub(super) fn read_qp(&self, qp: u32) -> MutexGuard<'_, ReaderState> {
        let read = || self.read(Target::Qp(qp), Duration::ZERO);
        let state = self.admission.in_turn(false, |_| Ok(read()));
        state.unwrap_or_else(|_| self.lock())
    }

    /// Starts the timer if there are values that can wrap.
    pub(super) fn follow_wraps(&self, state: &ReaderState) {
        if let Some(moment) = state.engine.next_period() {
            self.schedule(self.until(moment));
        }
    }
}
