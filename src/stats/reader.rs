// SPDX-License-Identifier: GPL-2.0

//! The engine's [`Runtime`] in the kernel.

use core::time::Duration;

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Mutex, //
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
        ErrorCounts,
        Failure,
        Field,
        Runtime,
        Target, //
    },
    firmware::{
        since,
        StatsQueue, //
    },
    software::StatsContext, //
};
use crate::{
    hw::Admission,
    os::{
        self,
        NoIoGuard,
        Work,
        WorkHandler, //
    },
    params,
    rdma::log::Level, //
};

/// The least number of seconds between two logged failures.
const LOG_PERIOD: u64 = 600;

/// The engine of one card. `Work<Reader>` is the engine's [`Runtime`].
#[pin_data]
pub(super) struct Reader {
    #[pin]
    engine: Mutex<Engine<StatsQueue>>,
    /// Verbs queue for their reads as fairly as for their own commands.
    #[pin]
    admission: Admission,
    start: Instant<Monotonic>,
    /// The time, in seconds, before which no further failure is logged.
    next_log: Atomic<u64>,
    pub(super) context: StatsContext,
}

impl Reader {
    pub(super) fn new(
        context: StatsContext,
        port: KVec<Field>,
        qp: KVec<Field>,
    ) -> Result<impl PinInit<Self>> {
        let start = Instant::now();
        let fields = Iterator::chain(port.iter(), qp.iter());
        let firmware = StatsQueue::new(context.card.clone(), start, fields)?;
        let engine = Engine::new(firmware, port, qp, context.view)?;
        Ok(pin_init!(Self {
            engine <- new_mutex!(engine),
            admission <- Admission::new(),
            start,
            next_log: Atomic::new(0),
            context,
        }))
    }

    fn until(&self, moment: Duration) -> Delta {
        let left = moment.saturating_sub(since(self.start, Instant::now()));
        Delta::from_micros(left.as_micros().try_into().unwrap_or(i64::MAX))
    }
}

impl Runtime for Work<Reader> {
    type Firmware = StatsQueue;
    type Guard<'a> = NoIoGuard<'a, Engine<StatsQueue>>;

    fn now(&self) -> Duration {
        since(self.start, Instant::now())
    }

    fn lock(&self) -> Self::Guard<'_> {
        // A stop of the card takes this lock, and only then flushes the QPs that swap or writeback
        // may be waiting for. So the lock's holder must start no I/O.
        let mut engine = NoIoGuard::lock(&self.engine);
        engine.keeps_totals = params::job_totals();
        engine
    }

    fn sleeper(&self) -> impl FnOnce(Duration) {
        let sleep = self.context.card.background_sleeper();
        move |moment| sleep(self.until(moment))
    }

    fn is_killed(&self) -> bool {
        os::is_killed()
    }

    fn wake_worker(&self) {
        self.run_now();
    }

    fn with_permits(&self, wanted: usize, read: impl FnOnce(usize)) {
        // Only a killable wait can fail.
        let _ = self.admission.with_permits(false, wanted, |permits| {
            read(permits);
            Ok(())
        });
    }

    fn report(&self, errors: ErrorCounts) {
        let context = &self.context;
        context.refresh_failures.add(errors.refresh_failures);
        context.qp_read_failures.add(errors.qp_read_failures);
        context.values_fell.add(errors.values_fell);
        context.card.counts().admin_timeouts.add(errors.timeouts);
        let (target, cause) = match errors.last {
            Some((target, Failure::Refused)) => (target, "the firmware refused"),
            Some((target, Failure::Blank)) => (target, "the firmware gave no values"),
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
        let now = self.now().as_secs();
        if now >= self.next_log.load(Relaxed) {
            self.next_log.store(now + LOG_PERIOD, Relaxed);
            let log = context.card.log();
            log.print(
                Level::Warn,
                fmt!("cannot read {} counters: {}", whose, cause),
            );
        }
    }
}

impl WorkHandler for Reader {
    fn run(self: &Work<Self>) -> Option<Delta> {
        let next = self.work()?;
        if !self.context.card.is_running() {
            return None;
        }
        Some(self.until(next))
    }
}
