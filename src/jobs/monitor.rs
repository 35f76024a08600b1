// SPDX-License-Identifier: GPL-2.0

//! Finding the QPs that have failed.
//!
//! A card may raise an event for a failure, but need not. So the monitor also follows the port's
//! error counters, and asks QPs for their state only after those have risen.

use core::time::Duration;

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        Mutex, //
    },
    time::Delta, //
};

use super::{
    failures::{
        Failure,
        Failures, //
    },
    ledger::Ledger,
    port_errors::{
        self,
        ErrorCounters,
        PortErrors, //
    },
    qp::{
        QpLife,
        TrackedQp, //
    },
};
use crate::{
    hw::Card,
    os::{
        self,
        Work,
        WorkHandler, //
    },
    params,
    rdma::event::QpEvent,
    stats::Stats, //
};

/// How often the monitor looks at the errors that cost no command.
const PERIOD: Delta = Delta::from_secs(1);
/// How long values are reused, so that ending thousands of QPs costs a few reads of the port.
pub(super) const LIFESPAN: Duration = Duration::from_millis(40);

/// The events that mean that a QP has failed, and what each says about the cause.
pub(super) const EVENTS: [(QpEvent, &str); 3] = [
    (QpEvent::QpFatal, "fatal_event"),
    (QpEvent::QpReqErr, "invalid_request_by_peer"),
    (QpEvent::QpAccessErr, "access_violation_by_peer"),
];

/// The owners, totals and failures of one device's QPs.
pub(crate) type Jobs = Work<Monitor>;

/// What [`Jobs`] holds, and its periodic work.
#[pin_data]
pub(crate) struct Monitor {
    pub(super) card: Arc<Card>,
    pub(super) stats: Arc<Stats>,
    #[pin]
    pub(super) ledger: Mutex<Ledger>,
    error_counters: ErrorCounters,
    #[pin]
    pub(super) errors: Mutex<PortErrors>,
    #[pin]
    pub(super) failures: Mutex<Failures>,
    /// The last round of errors for which every QP has been checked.
    swept_round: Atomic<u64>,
    /// Whether a QP has an event that nobody has looked at.
    pub(super) has_events: Atomic<bool>,
}

impl Jobs {
    /// Creates the records of a device that has no QP yet. It may sleep, and fails only for lack of
    /// memory.
    pub(crate) fn create(card: Arc<Card>, stats: Arc<Stats>) -> Result<Arc<Self>> {
        let ledger = Ledger::new(stats.clone())?;
        let monitor = pin_init!(Monitor {
            card,
            error_counters: ErrorCounters::new(&stats),
            stats,
            ledger <- new_mutex!(ledger),
            errors <- new_mutex!(PortErrors::default()),
            failures <- new_mutex!(Failures::default()),
            swept_round: Atomic::new(0),
            has_events: Atomic::new(false),
        });
        Arc::pin_init(Work::new(None, monitor), GFP_KERNEL)
    }

    /// Starts to look for failures. The core must have read the port, as it does at registration.
    pub(crate) fn start(&self) {
        let reading = self.error_counters.read(&self.stats, None);
        self.errors.lock().start(reading);
        self.schedule(PERIOD);
    }
}

impl Monitor {
    /// Reads the port's errors, and returns their round.
    pub(super) fn read_errors(&self, lifespan: Duration) -> u64 {
        let mut reading = self.error_counters.read(&self.stats, Some(lifespan));
        // The pushed block can be ahead of values that were reused, and only those tell the cause.
        if !lifespan.is_zero() && self.errors.lock().is_news(&reading) {
            reading = self.error_counters.read(&self.stats, Some(Duration::ZERO));
        }
        let mut errors = self.errors.lock();
        errors.update(&reading);
        errors.round
    }

    /// Returns what a QP has counted since its creation, by one command.
    pub(super) fn read_totals(&self, qp_num: u32, life: &QpLife) -> Result<KVec<u64>> {
        let mut totals = KVec::from_elem(0, self.stats.qp_names().len(), GFP_KERNEL)?;
        let mut ledger = self.ledger.lock();
        let stays_watched = ledger.is_watched(qp_num)
            || life.has_run && params::job_totals() && ledger.watch(qp_num);
        drop(ledger);
        if life.has_run {
            self.stats.watch(qp_num)?;
            self.stats.read_qp(qp_num);
        }
        self.stats.qp_totals(qp_num, &mut totals);
        if !stays_watched {
            // Under the lock, or this could undo the watch of totals that were just switched on.
            let ledger = self.ledger.lock();
            if !ledger.is_watched(qp_num) {
                self.stats.unwatch(qp_num);
            }
        }
        Ok(totals)
    }

    /// Records the QP's failure if it has had an event, or the card says so after the errors of `round`.
    pub(super) fn check(&self, qp: &Arc<TrackedQp>, life: &mut QpLife, round: u64) -> Result {
        let event = (qp.event.xchg(0, Relaxed) as usize)
            .checked_sub(1)
            .and_then(|at| EVENTS.get(at));
        let Some(query) = life
            .query
            .filter(|_| life.connection.is_running() && !life.has_failed)
        else {
            return Ok(());
        };
        if event.is_none() && (life.checked_round >= round || !query.has_failed(&self.card)?) {
            life.checked_round = life.checked_round.max(round);
            return Ok(());
        }
        life.has_failed = true;

        let (names, totals) = (
            self.stats.qp_names(),
            self.read_totals(qp.qp_num, life).unwrap_or_default(),
        );
        let of_event = event.map(|&(_, cause)| cause);
        let is_vague = event.is_none_or(|(event, _)| *event == QpEvent::QpFatal);
        let cause = of_event
            .filter(|_| !is_vague)
            .or_else(|| port_errors::cause_in(names, &totals))
            .or_else(|| {
                self.errors
                    .lock()
                    .cause
                    .filter(|_| life.checked_round < round)
            })
            .or(of_event);
        let failure = Failure::new(qp, life.connection, cause.unwrap_or("unknown"), totals);
        let announced = failure.announce(&self.card, names);
        self.failures.lock().push(failure).and(announced)
    }

    /// Checks every QP, if there have been events or errors since that was last done.
    pub(super) fn sweep(&self, round: u64) {
        if !self.has_events.xchg(false, Relaxed) && self.swept_round.load(Relaxed) >= round {
            return;
        }
        let mut next = 0;
        loop {
            let Some(qp) = self.ledger.lock().next_qp(next) else {
                return self.swept_round.store(round, Relaxed);
            };
            next = qp.qp_num + 1;
            // A QP that cannot be asked now is asked again at its end.
            let _ = self.check(&qp, &mut qp.life.lock(), round);
            if !self.card.is_running() || os::is_killed() {
                return;
            }
            os::reschedule();
        }
    }
}

impl WorkHandler for Monitor {
    fn run(&self) -> Option<Delta> {
        let reading = self.error_counters.read(&self.stats, None);
        let errors = self.errors.lock();
        let (has_news, round) = (errors.is_news(&reading), errors.round);
        drop(errors);
        self.sweep(match has_news || self.has_events.load(Relaxed) {
            true => self.read_errors(Duration::ZERO),
            false => round,
        });
        self.card.is_running().then_some(PERIOD)
    }
}
