// SPDX-License-Identifier: GPL-2.0

//! Finding the QPs that have failed.
//!
//! A card may raise an event for a failure, but need not. So when the port's error counters rise, the
//! monitor looks at the QPs' completions, which costs no command. [`Search`] decides whom to ask about
//! the errors that are then left.

use core::time::Duration;

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Relaxed,
            Release, //
        },
        Arc,
        Mutex, //
    },
    time::Delta, //
};

use super::{
    cause::{
        self,
        Cause,
        Evidence, //
    },
    failures::Failures,
    ledger::Ledger,
    owner::OwnerKey,
    qp::{
        QpLabel,
        Watched, //
    },
    report::{
        Ended,
        Report, //
    },
    search::{
        self,
        Search, //
    },
};
use crate::{
    fw::qp::GSI_ID,
    hw::{
        Buffer,
        Card,
        QpQuery, //
    },
    os::{
        self,
        process::Exit,
        Work,
        WorkHandler, //
    },
    params,
    rdma::log::Level,
    stats::{
        PortSum,
        Runtime,
        Stats, //
    },
};

/// How often the monitor looks at the errors that cost no command.
const PERIOD: Delta = Delta::from_secs(1);
/// How long values are reused, so that ending thousands of QPs costs a few reads of the port.
pub(super) const LIFESPAN: Duration = Duration::from_millis(40);

/// The owners, totals and failures of one device's QPs.
pub(crate) type Jobs = Work<Monitor>;

/// What [`Jobs`] holds, and its periodic work. Every method may sleep.
#[pin_data]
pub(crate) struct Monitor {
    /// The card.
    pub(crate) card: Arc<Card>,
    /// The card's counters.
    pub(crate) stats: Arc<Stats>,
    /// The QPs and their rows.
    #[pin]
    pub(crate) ledger: Mutex<Ledger<Monitor>>,
    #[pin]
    pub(super) failures: Mutex<Failures<OwnerKey, OwnerKey, Report>>,
    #[pin]
    pub(super) ended: Mutex<Failures<OwnerKey, OwnerKey, Ended>>,
    #[pin]
    search: Mutex<Search>,
    #[pin]
    query_buffer: Mutex<Buffer>,
    counters: [PortSum; search::COUNTERS.len()],
    /// How many errors there had been when all completions were last looked at.
    looked_at: Atomic<u64>,
    /// Whether a QP has an event that nobody has looked at.
    has_events: Atomic<bool>,
    /// The second of the last periodic run. Events cause more runs.
    second: Atomic<u64>,
}

impl Jobs {
    /// Creates the records of a device that has no QP yet. It fails only for lack of memory.
    pub(crate) fn create(card: Arc<Card>, stats: Arc<Stats>) -> Result<Arc<Self>> {
        let ledger = Ledger::new(stats.clone())?;
        let query_buffer = QpQuery::background_buffer(&card)?;
        let monitor = pin_init!(Monitor {
            counters: search::COUNTERS.map(|meanings| stats.select(meanings)),
            card,
            stats,
            ledger <- new_mutex!(ledger),
            failures <- new_mutex!(Failures::new()),
            ended <- new_mutex!(Failures::new()),
            search <- new_mutex!(Search::default()),
            query_buffer <- new_mutex!(query_buffer),
            looked_at: Atomic::new(0),
            has_events: Atomic::new(false),
            second: Atomic::new(0),
        });
        Arc::pin_init(Work::new(None, monitor), GFP_KERNEL)
    }

    /// Starts to look for failures. The core must have read the port, as it does at registration.
    pub(crate) fn start(&self) {
        let reading = self.stats.totals(&self.counters, None);
        *self.search.lock() = Search::new(reading);
        self.schedule(PERIOD);
    }

    /// Has the QPs' events looked at soon. Works in any context.
    pub(crate) fn notice_event(&self) {
        self.has_events.store(true, Release);
        self.run_now();
    }
}

impl Monitor {
    /// Returns how many failures the port had counted when it was last read.
    pub(crate) fn errors(&self) -> u64 {
        self.search.lock().errors()
    }

    /// The same, by values that are fresh.
    pub(crate) fn read_errors(&self) -> u64 {
        self.update(Some(LIFESPAN));
        self.errors()
    }

    fn update(&self, lifespan: Option<Duration>) {
        let reading = self.stats.totals(&self.counters, lifespan);
        self.search.lock().update(&reading);
    }

    /// Asks the card whether a QP has failed, if there is a reason and room in the budget.
    pub(crate) fn has_failed(&self, query: QpQuery) -> Option<bool> {
        if !self.search.lock().take_query() {
            return None;
        }
        let answer = query.has_failed(&self.card, &mut self.query_buffer.lock());
        if answer == Err(ETIMEDOUT) {
            self.search.lock().back_off();
        }
        answer.ok()
    }

    /// Records the failure of a QP that has just been read, and had the totals `earlier` before that.
    /// Its counters name the cause only in its `first_run`, as they may be those of an earlier failure
    /// otherwise.
    pub(crate) fn record(
        &self,
        qp: QpLabel,
        evidence: Evidence,
        first_run: bool,
        earlier: KVec<u64>,
    ) -> Cause {
        self.search.lock().explain_one();
        let columns = self.stats.qp_columns();
        let totals = self.stats.qp_totals(qp.qp_num).unwrap_or_default();
        let cause = evidence.cause(|wanted| {
            let mut counters = columns.iter().zip(totals.iter());
            first_run && counters.any(|(column, &n)| n != 0 && column.meaning == Some(wanted))
        });
        self.keep(qp, cause, totals, earlier);
        cause
    }

    /// Records the failure of a QP that a stop of the card has ended.
    pub(crate) fn record_stopped(&self, qp: QpLabel) -> Cause {
        let totals = self.stats.qp_totals(qp.qp_num).unwrap_or_default();
        self.keep(qp, cause::DEVICE_STOPPED, totals, KVec::new());
        cause::DEVICE_STOPPED
    }

    /// Records the end of a QP that has had its last read, if its process is in trouble.
    pub(crate) fn note_end(&self, qp: QpLabel) {
        if qp.dgid.is_none() || qp.owner.pid() == 0 {
            return;
        }
        let process = qp.owner.key;
        // A child that has inherited the QP may be the last to let go of it.
        let exit = if os::current_process() == qp.owner.pid() {
            Exit::current()
        } else {
            Exit::default()
        };
        if exit == Exit::default() && !self.failures.lock().has(process) {
            return;
        }
        // Without the totals by job, the QP may not have been read.
        let totals = if params::job_totals() {
            self.stats.qp_totals(qp.qp_num).unwrap_or_default()
        } else {
            KVec::new()
        };
        let ended = Ended {
            time_ms: os::real_ms(),
            qp,
            exit,
            totals,
        };
        // Without memory there is only less evidence.
        let _ = self.ended.lock().push(process.job(), process, ended);
    }

    /// Reads the counters that a reset is about to clear, for a second at most.
    pub(crate) fn read_before_reset(&self) {
        self.stats.reader.read_before_reset();
        self.update(None);
    }

    /// Records all that a stop of the card has ended, and asks no more about it.
    pub(crate) fn note_stop(&self) {
        self.stats.reader.note_reset(GSI_ID);
        self.qps().for_each(|qp| qp.note_stop(self));
    }

    fn keep(&self, qp: QpLabel, cause: Cause, totals: KVec<u64>, earlier: KVec<u64>) {
        self.ledger.lock().count_failure(qp.qp_num);
        let process = qp.owner.key;
        let netdev = self.card.parent().netdev();
        let report = Report {
            time_ms: os::real_ms(),
            qp,
            cause,
            totals,
            earlier,
            has_link: netdev.is_up() && netdev.has_carrier(),
        };
        let mut failures = self.failures.lock();
        failures.count_cause(cause);
        let may_log = failures.may_log(process.job());
        // Without memory the failure is still logged and counted.
        let _ = report.announce(&self.card, self.stats.qp_columns(), may_log);
        let _ = failures.push(process.job(), process, report);
    }

    /// Returns the QPs in the order of their numbers, and holds no lock between two of them.
    pub(super) fn qps(&self) -> impl Iterator<Item = Arc<dyn Watched<Self>>> + '_ {
        let mut next = 0;
        core::iter::from_fn(move || {
            os::reschedule();
            let (qp_num, qp) = self.ledger.lock().first_from(next)?;
            next = qp_num + 1;
            Some(qp)
        })
    }

    /// Looks at the events, and at the completions if there are new errors, until `deadline` at most.
    /// The monitor's next run does what is left.
    pub(super) fn look(&self, deadline: Duration) {
        let errors = self.errors();
        let has_new_errors = errors > self.looked_at.load(Relaxed);
        if !has_new_errors && !self.has_events.load(Acquire) {
            return;
        }
        for qp in self.qps() {
            qp.look(self, has_new_errors);
            if self.stats.reader.now() > deadline {
                return;
            }
        }
        self.looked_at.store(errors, Relaxed);
    }

    fn ask_about_unexplained(&self) {
        while self.card.is_running() {
            let ledger = self.ledger.lock();
            let first_from = |first| Some(ledger.first_from(first)?.0);
            let Some(cursor) = self.search.lock().next(first_from) else {
                return;
            };
            let found = ledger.first_from(cursor.qp_num);
            drop(ledger);
            if let Some((_, qp)) = found {
                qp.ask(self, cursor.only_likely);
            }
            os::reschedule();
        }
    }

    fn begin_minute(&self) {
        let suppressed = self.failures.lock().begin_minute();
        if suppressed != 0 {
            let log = self.card.log();
            log.print(
                Level::Info,
                fmt!("suppressed {} notices about failed QPs", suppressed),
            );
        }
    }
}

impl WorkHandler for Monitor {
    fn run(self: &Work<Self>) -> Option<Delta> {
        let second = self.stats.reader.now().as_secs();
        let last = self.second.xchg(second, Relaxed);
        // Firmware may push nothing, and an error must be seen while its failure can explain it.
        let needs_table = second != last && self.search.lock().counters_lag();
        let lifespan = if needs_table { Some(LIFESPAN) } else { None };
        self.update(lifespan);
        if second != last {
            self.search.lock().begin_period();
        }
        if second / 60 != last / 60 {
            self.begin_minute();
        }
        if self.has_events.xchg(false, Acquire) {
            self.qps().for_each(|qp| qp.look(self, false));
        }
        self.look(Duration::MAX);
        self.ask_about_unexplained();
        Some(PERIOD)
    }
}
