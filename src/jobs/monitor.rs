// SPDX-License-Identifier: GPL-2.0

//! Finding the QPs that have failed.
//!
//! A card may raise an event for a failure, but need not. So when the port's error counters grow,
//! the monitor searches the QPs' CQs, which costs no command. If errors are still unexplained then,
//! [`Search`] decides which QPs to query.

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
        Mutex,
        MutexGuard, //
    },
    time::Delta, //
};

use super::{
    cause::{
        self,
        Cause, //
    },
    history::History,
    ledger::Ledger,
    owner::Owner,
    qp::{
        Pending,
        Qp,
        RunPhase, //
    },
    report::Report,
    sampler::Sampler,
    search::{
        self,
        Search, //
    },
};
use crate::{
    hw::{
        Card,
        Queries, //
    },
    os::{
        self,
        EventCount,
        Work,
        WorkHandler, //
    },
    rdma::{
        log::Level,
        qp_attr::QpState, //
    },
    stats::{
        Meaning,
        PortSum,
        Stats, //
    },
};

/// How often the monitor checks the error counters that cost no command.
const PERIOD: Delta = Delta::from_secs(1);
/// How many seconds pass between two looks at what the QPs have posted.
const POSTED_SECONDS: u64 = 2;
/// How long values are reused, so that ending thousands of QPs costs a few reads of the port.
pub(super) const LIFESPAN: Duration = Duration::from_millis(40);

/// The owners, totals and failures of one device's QPs.
pub(crate) type Jobs = Work<Monitor>;

/// What [`Jobs`] holds, and its periodic work. Every method may sleep.
#[pin_data]
pub(crate) struct Monitor {
    pub(super) card: Arc<Card>,
    pub(super) stats: Arc<Stats>,
    queries: Arc<Queries>,
    pub(super) history: Arc<History>,
    /// Signalled when a query has ended.
    #[pin]
    answers: EventCount,
    #[pin]
    search: Mutex<Search>,
    counters: [PortSum; search::COUNTERS.len()],
    /// The number of errors when all CQs were last searched.
    looked_at: Atomic<u64>,
    /// Whether a QP has an event that the monitor has not handled.
    has_events: Atomic<bool>,
    /// The time of the last run, in seconds. Events cause extra runs, which must not renew the
    /// budget.
    second: Atomic<u64>,
    /// The network device's count of link losses at the last check.
    link_losses: Atomic<u32>,
    #[pin]
    pub(super) sampler: Mutex<Sampler>,
    /// Whether a QP's run may have begun or ended since the sampler has listed the QPs.
    pub(super) have_runs_changed: Atomic<bool>,
}

impl Jobs {
    /// Creates the records of a device that has no QP yet. Fails only for lack of memory.
    pub(crate) fn create(
        card: Arc<Card>,
        stats: Arc<Stats>,
        queries: Arc<Queries>,
    ) -> Result<Arc<Self>> {
        let history = History::open(card.parent().pci_name(), &stats)?;
        let monitor = pin_init!(Monitor {
            counters: search::COUNTERS.map(|meanings| stats.select(meanings)),
            link_losses: Atomic::new(card.parent().netdev().carrier_losses()),
            card,
            stats,
            queries,
            history,
            answers <- EventCount::new(),
            search <- new_mutex!(Search::default()),
            looked_at: Atomic::new(0),
            has_events: Atomic::new(false),
            second: Atomic::new(0),
            sampler <- new_mutex!(Sampler::default()),
            have_runs_changed: Atomic::new(false),
        });
        Arc::pin_init(Work::new(None, monitor), GFP_KERNEL)
    }

    /// Starts to look for failures. The core must have read the port, as it does at registration.
    pub(super) fn start(&self) {
        let reading = self.stats.totals(&self.counters, None);
        *self.search.lock() = Search::new(reading);
        self.schedule(PERIOD);
    }

    /// Schedules the monitor to handle a QP's event. Works in any context.
    pub(super) fn notice_event(&self) {
        self.has_events.store(true, Release);
        self.run_now();
    }
}

impl Monitor {
    /// Returns how many failures the port had counted when it was last read.
    pub(super) fn errors(&self) -> u64 {
        self.search.lock().errors()
    }

    /// Reads the port, and returns how many failures it has counted.
    pub(super) fn read_errors(&self) -> u64 {
        self.update(Some(LIFESPAN));
        self.errors()
    }

    fn update(&self, lifespan: Option<Duration>) {
        let reading = self.stats.totals(&self.counters, lifespan);
        self.search.lock().update(&reading);
    }

    /// Gives the present time to each new loss of the link, and returns the times of the last
    /// losses.
    pub(super) fn note_link_losses(&self) -> [i64; 8] {
        let mut times = self.history.link_lost_at.lock();
        let losses = self.card.parent().netdev().carrier_losses();
        let new = losses.wrapping_sub(self.link_losses.xchg(losses, Relaxed));
        for _ in 0..times.len().min(new as usize) {
            times[0] = os::real_ms();
            times.rotate_left(1);
        }
        *times
    }

    /// Returns the numbers of the QPs in order, and holds no lock between two of them.
    pub(super) fn qp_numbers(&self) -> impl Iterator<Item = u32> + '_ {
        let next = |first| {
            os::reschedule();
            self.history.ledger.lock().qps.find(first)
        };
        core::iter::successors(next(0), move |last| next(last + 1))
    }

    /// Records a QP's failure if the QP has had an error event or, with `in_cqs`, a bad completion.
    /// Returns whether it had.
    pub(super) fn look_at(&self, qp_num: u32, in_cqs: bool) -> bool {
        let run = match self.history.ledger.lock().watched(qp_num) {
            Some(qp) if qp.has_event() || qp.pending.is_some() => qp.run,
            Some(qp) if in_cqs && qp.evidence().shows_failure() => qp.run,
            _ => return false,
        };
        self.read_and_record(qp_num, run, false);
        true
    }

    /// Queries whether a QP has failed, if the QP may have caused one of the port's `errors` and
    /// the budget allows. With `only_likely`, a QP whose CQs have been idle is skipped.
    pub(super) fn ask_about(&self, qp_num: u32, errors: u64, only_likely: bool) {
        let run = match self.history.ledger.lock().watched(qp_num) {
            Some(qp) if only_likely && qp.present_positions() == qp.positions => return,
            Some(qp) if qp.cleared < errors => qp.run,
            _ => return,
        };
        if !self.search.lock().take_query() {
            return;
        }
        match self.query(qp_num, run) {
            Some(true) => self.read_and_record(qp_num, run, true),
            Some(false) => {
                self.in_run(qp_num, run, |qp| qp.cleared = errors);
            }
            None => {}
        }
    }

    /// Records the failure of a QP's `run`, with the counts that the card has now. A verb and the
    /// monitor can call this at once, and the first to finish makes the record.
    ///
    /// A process can write its own completions. So a failure explains one of the port's errors only
    /// if the card confirms it: by an event, by the QP's counters or by a query.
    fn read_and_record(&self, qp_num: u32, run: u32, was_queried: bool) {
        self.in_run(qp_num, run, |qp| {
            if qp.pending.is_none() {
                let pending = Pending {
                    completion: qp.evidence().completion,
                    earlier: self.stats.qp_totals(qp_num).unwrap_or_default(),
                };
                qp.pending = KBox::new(pending, GFP_KERNEL).ok();
            }
        });
        self.stats.refresh_qps(&[qp_num]);
        let totals = self.stats.qp_totals(qp_num).unwrap_or_default();
        // An event can come after its completions, so check for one after the read.
        let facts = self.in_run(qp_num, run, |qp| (qp.evidence(), qp.is_first_run));
        let Some((evidence, is_first_run)) = facts else {
            return;
        };
        let has_counted = |meaning| is_first_run && self.has_counted(&totals, meaning);
        let cause = evidence.cause(has_counted);
        let is_confirmed = was_queried
            || evidence.event.is_some()
            || cause::counters_show_failure(has_counted)
            || self.query(qp_num, run) == Some(true);
        self.record(qp_num, totals, |qp| {
            if qp.phase != RunPhase::Running || qp.run != run {
                return None;
            }
            if is_confirmed {
                self.search.lock().explain_one();
            }
            Some(cause)
        });
    }

    /// Calls `visit` with a QP, unless its `run` has ended. The QP may be gone by then.
    pub(super) fn in_run<R>(
        &self,
        qp_num: u32,
        run: u32,
        visit: impl FnOnce(&mut Qp) -> R,
    ) -> Option<R> {
        let mut ledger = self.history.ledger.lock();
        ledger.watched(qp_num).filter(|qp| qp.run == run).map(visit)
    }

    /// Asks the card whether a QP has failed in its `run`.
    fn query(&self, qp_num: u32, run: u32) -> Option<bool> {
        let query = self.in_run(qp_num, run, |qp| {
            qp.queries = qp.queries.checked_add(1)?;
            Some(qp.hardware.query_handle())
        })??;
        let has_failed = self.queries.has_failed(query);
        if let Some(qp) = self.history.ledger.lock().qps.get_mut(qp_num) {
            qp.queries -= 1;
        }
        self.answers.signal();
        has_failed
    }

    /// Locks the ledger once no thread is querying the QP, whose run must have ended. The QP's
    /// destroy goes to another admin queue, and could overtake a query.
    pub(super) fn lock_after_queries(&self, qp_num: u32) -> MutexGuard<'_, Ledger> {
        loop {
            let seen = self.answers.count();
            let ledger = self.history.ledger.lock();
            if ledger.qps.get(qp_num).is_none_or(|qp| qp.queries == 0) {
                return ledger;
            }
            drop(ledger);
            self.answers.wait(seen, PERIOD);
        }
    }

    fn has_counted(&self, totals: &[u64], meaning: Meaning) -> bool {
        let mut counters = self.stats.qp_columns().iter().zip(totals);
        counters.any(|(column, &total)| total != 0 && column.meaning == Some(meaning))
    }

    /// Records a QP's failure if a stop of the card has ended the QP while it was in use.
    pub(super) fn record_lost(&self, qp_num: u32) {
        if !self
            .history
            .ledger
            .lock()
            .qps
            .get(qp_num)
            .is_some_and(Qp::is_lost)
        {
            return;
        }
        let totals = self.stats.qp_totals(qp_num).unwrap_or_default();
        self.record(qp_num, totals, |qp| {
            let is_in_error = qp.hardware.connection().state == QpState::Err;
            if !qp.is_lost()
                || qp.cause.is_some()
                || qp.phase == RunPhase::Destroying
                || is_in_error
            {
                return None;
            }
            if qp.phase == RunPhase::Running {
                let earlier_cause = qp.evidence().cause(|_| false);
                if earlier_cause != Cause::Unknown {
                    return Some(earlier_cause);
                }
            }
            // The Ethernet driver detaches its network device when the firmware goes down.
            if !self.card.parent().netdev().is_present() {
                return Some(Cause::FirmwareRestarted);
            }
            Some(Cause::DeviceStopped)
        });
    }

    /// Records each QP that a stop of the card has ended.
    pub(crate) fn on_card_stopped(&self) {
        self.qp_numbers().for_each(|qp| self.record_lost(qp));
    }

    /// Records a failure of a QP that has counted `totals`, if `judge` gives a cause for it.
    fn record(&self, qp_num: u32, totals: KVec<u64>, judge: impl FnOnce(&Qp) -> Option<Cause>) {
        // Note link losses first, or one could seem to come after the failure that it caused.
        self.note_link_losses();
        let mut failures = self.history.failures.lock();
        let mut guard = self.history.ledger.lock();
        let ledger = &mut *guard;
        let Some(qp) = ledger.qps.get_mut(qp_num) else {
            return;
        };
        let Some(cause) = judge(qp) else {
            return;
        };
        qp.cause = Some(cause);
        qp.phase = RunPhase::Idle;
        self.have_runs_changed.store(true, Release);
        ledger.jobs.count_failure(qp.owner.key);
        if let Some(peer) = &qp.peer {
            ledger.peers.count_failure(**peer);
        }
        let pending = qp.pending.take().map(KBox::into_inner);
        let report = Report {
            time_ms: os::real_ms(),
            qp: qp.label(),
            cause,
            totals,
            earlier: pending.map(|it| it.earlier).unwrap_or_default(),
            has_link: self.card.parent().netdev().has_link(),
        };
        // A slow console must not hold up the verbs of other QPs.
        drop(guard);

        let Owner { lineage, key, .. } = *report.qp.owner;
        failures.by_cause[cause as usize] += 1;
        let may_log = failures.log.allows(lineage);
        // Without memory the failure is still logged and counted.
        let _ = report.announce(&self.card, self.stats.qp_columns(), may_log);
        let _ = failures.records.push(lineage, key, report);
    }

    /// Checks each QP for an event and, if the port has new errors, for a bad completion. Stops at
    /// `deadline`, and the monitor's next run does the rest.
    pub(super) fn look(&self, deadline: Duration) {
        let errors = self.errors();
        let has_new_errors = errors > self.looked_at.load(Relaxed);
        if !has_new_errors && !self.has_events.load(Acquire) {
            return;
        }
        for qp_num in self.qp_numbers() {
            self.look_at(qp_num, has_new_errors);
            if os::monotonic() > deadline {
                return;
            }
        }
        self.looked_at.store(errors, Relaxed);
    }

    fn ask_about_unexplained(&self) {
        while self.card.is_running() {
            let ledger = self.history.ledger.lock();
            let Some(position) = self.search.lock().next(|first| ledger.qps.find(first)) else {
                return;
            };
            drop(ledger);
            self.ask_about(position.qp_num, self.errors(), position.only_likely);
            os::reschedule();
        }
    }

    /// Looks at the send ring of each QP that runs, so that its `quiet_since` is never much too late.
    fn look_at_send_rings(&self) {
        for qp_num in self.qp_numbers() {
            if let Some(qp) = self.history.ledger.lock().watched(qp_num) {
                qp.hardware.look_at_posted();
            }
        }
    }

    /// Drops the rows that are too old, with the cgroups that they hold, and renews the log's budget.
    fn begin_minute(&self) {
        let mut ledger = self.history.ledger.lock();
        ledger.expire_rows();
        ledger.subtrees.expire(os::monotonic());
        drop(ledger);

        let suppressed = self.history.failures.lock().log.begin_minute();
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
        self.note_link_losses();
        let second = os::monotonic().as_secs();
        let last = self.second.xchg(second, Relaxed);
        // The firmware may push no counters. Read the table, so that an error is seen while its
        // recorded failure can still explain it.
        let needs_table = second != last && self.search.lock().counters_lag();
        let lifespan = if needs_table { Some(LIFESPAN) } else { None };
        self.update(lifespan);
        if second != last {
            self.search.lock().begin_period();
        }
        if second / POSTED_SECONDS != last / POSTED_SECONDS {
            self.look_at_send_rings();
            self.sampler.lock().expire();
        }
        if second / 60 != last / 60 {
            self.begin_minute();
        }
        if self.has_events.xchg(false, Acquire) {
            for qp_num in self.qp_numbers() {
                self.look_at(qp_num, false);
            }
        }
        self.look(Duration::MAX);
        self.ask_about_unexplained();
        Some(PERIOD)
    }
}
