// SPDX-License-Identifier: GPL-2.0

//! What is known of one QP: its owner, its connection, and whether it has failed.

use core::num::NonZeroU32;

use kernel::{
    new_mutex, new_spinlock,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        Mutex,
        MutexGuard,
        SpinLock, //
    },
};

use super::{
    connection::Connection,
    cq_ring::CqRing,
    device::Since, //
};
use crate::{
    fw::{
        cqe::CqeStatus,
        eqe::EqeEvent, //
    },
    hw::{
        Batch,
        QpQuery, //
    },
    jobs::{
        cause::{
            Cause,
            Evidence, //
        },
        Address,
        Monitor,
        Owner,
        QpLabel,
        Watched, //
    },
    os::{
        process,
        Escaped, //
    },
    rdma::{
        qp_attr::{
            QpChange,
            QpState,
            QpType, //
        },
        restrack::DriverAttrs, //
    },
    stats::{
        Meaning,
        Presence,
        Runtime, //
    },
};

/// With these limits, the longest entry of `rdma resource show` fits one netlink message.
const LISTED_CGROUP_BYTES: usize = 339;
const LISTED_COUNTERS: usize = 32;
/// The sums by meaning that show a stall. A user cannot read the meanings of names in debugfs.
const LISTED_SUMS: [(&CStr, Meaning); 5] = [
    (c"sum_tx_packets", Meaning::TxPackets),
    (c"sum_rx_packets", Meaning::RxPackets),
    (c"sum_timeouts", Meaning::Timeouts),
    (c"sum_rx_rnr_naks", Meaning::RxRnrNaks),
    (c"sum_tx_sequence_naks", Meaning::TxSequenceNaks),
];

/// No event has this code.
const NO_EVENT: u32 = u32::MAX;

/// The ways to find out whether a QP has failed, while it is on the card.
pub(super) struct Sources {
    pub(super) query: QpQuery,
    pub(super) made: Since,
    /// The ring of its send CQ, and that of its receive CQ if that is another.
    pub(super) rings: [Option<Arc<dyn CqRing>>; 2],
}

/// A time in which a QP is expected to carry traffic, and is not known to have failed.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Run {
    /// The first of a QP has 1.
    number: NonZeroU32,
    /// Where the rings were at its start.
    positions: [u32; 2],
    /// How many of the port's errors the QP is known to have had no part in.
    cleared: u64,
}

#[derive(Default)]
struct State {
    sources: Option<Sources>,
    run: Option<Run>,
    /// The number of its last run.
    runs: u32,
    /// The peer of its last run.
    peer: Option<[u8; 16]>,
    /// Why its last run has failed.
    cause: Option<Cause>,
    /// Its destroy has begun, so what the card says from now on is the owner's doing.
    is_leaving: bool,
}

impl State {
    /// Returns the run, if the QP is to be watched.
    fn watched(&self) -> Option<(Run, QpQuery)> {
        if self.is_leaving {
            return None;
        }
        Some((self.run?, self.sources.as_ref()?.query))
    }

    /// Returns each ring with the index of its position.
    fn rings(&self) -> impl Iterator<Item = (usize, &Arc<dyn CqRing>)> {
        let rings = self.sources.iter().flat_map(|sources| &sources.rings);
        rings.flatten().enumerate()
    }

    fn positions(&self) -> [u32; 2] {
        let mut positions = [0; 2];
        for (index, ring) in self.rings() {
            positions[index] = ring.position();
        }
        positions
    }
}

/// The part of a QP that the monitor and the handler of its events share. Its methods may sleep.
#[pin_data]
pub(super) struct QpRecord {
    pub(super) qp_num: u32,
    qp_type: QpType,
    owner: Arc<Owner>,
    /// The last error event of this run.
    event: Atomic<u32>,
    /// Held across each verb, so that the card gets changes in the order in which they are checked,
    /// and the owner's move to ERR is never taken for a failure.
    #[pin]
    state: Mutex<State>,
    /// Changes under `state`, but can be read without waiting for a verb.
    #[pin]
    pub(super) connection: SpinLock<Connection>,
}

impl QpRecord {
    pub(super) fn new(qp_num: u32, qp_type: QpType, owner: Arc<Owner>) -> Result<Arc<Self>> {
        let record = pin_init!(Self {
            qp_num,
            qp_type,
            owner,
            event: Atomic::new(NO_EVENT),
            state <- new_mutex!(State::default()),
            connection <- new_spinlock!(Connection::RESET),
        });
        Arc::pin_init(record, GFP_KERNEL)
    }

    /// Says that the QP is on the card, or that it no longer is.
    pub(super) fn set_sources(&self, sources: Option<Sources>) {
        self.state.lock().sources = sources;
    }

    /// Notes an event that means that the QP has failed. Works in any context.
    pub(super) fn note_event(&self, event: EqeEvent) {
        self.event.store(event as u32, Relaxed);
    }

    /// Calls `act` while no other verb runs on the QP.
    pub(super) fn alone<R>(&self, act: impl FnOnce() -> R) -> R {
        let _state = self.state.lock();
        act()
    }

    /// Has `check` say where `change` leads from the present state, and `modify` make it on the card.
    pub(super) fn modify(
        &self,
        monitor: &Monitor,
        change: &QpChange,
        check: impl FnOnce(QpState) -> Result<QpState>,
        modify: impl FnOnce(QpState) -> Result,
    ) -> Result {
        let mut state = self.lock(monitor);
        let before = *self.connection.lock();
        let after = before.after(change, check(before.state)?);
        // An owner that names SQE is taking a QP that has failed back into use.
        let is_recovery = change.cur_qp_state() == Some(QpState::Sqe);
        if !after.is_running() || is_recovery {
            if let Some(evidence) = self.check_at_end(monitor, &state, || monitor.read_errors()) {
                self.refresh_and_record(monitor, &mut state, evidence);
            }
        }

        if after.is_running() && state.runs != 0 && after.peer() != state.peer {
            monitor.stats.reader.leave_peer(self.qp_num);
        }

        let mut new_run = None;
        if after.is_running() && (!before.is_running() || is_recovery) {
            self.event.store(NO_EVENT, Relaxed);
            new_run = Some(Run {
                number: NonZeroU32::MIN.saturating_add(state.runs),
                positions: state.positions(),
                cleared: monitor.errors(),
            });
        }
        if after.state == QpState::Reset {
            let reader = &monitor.stats.reader;
            reader.reset(self.qp_num, || modify(after.state))?;
        } else {
            modify(after.state)?;
        }

        *self.connection.lock() = after;
        if let Some(run) = new_run {
            state.runs = run.number.get();
            state.cause = None;
        }
        if !after.is_running() {
            state.run = None;
        } else if new_run.is_some() || after.peer() != before.peer() {
            state.run = new_run.or(state.run);
            state.peer = after.peer();
            monitor.ledger.lock().start(self.qp_num, after.peer());
        }
        Ok(())
    }

    /// Reads QPs that are about to be destroyed, and records the failures among them. Nobody else
    /// can reach them. `errors` gives how many failures the port has counted.
    pub(super) fn read_last(records: &Batch<&Self>, monitor: &Monitor, errors: &dyn Fn() -> u64) {
        for record in records.iter() {
            record.begin_leaving(monitor, errors);
        }
        let numbers = records.map(|record| record.qp_num);
        monitor.stats.reader.read_last(&numbers, false);
        for record in records.iter() {
            monitor.note_end(record.label());
        }
    }

    /// Returns whether [`QpRecord::read_last`] has been called.
    pub(super) fn is_leaving(&self) -> bool {
        self.state.lock().is_leaving
    }

    /// Takes the QP from the monitor. One that has failed is read at once, for its record.
    fn begin_leaving(&self, monitor: &Monitor, errors: impl Fn() -> u64) {
        let mut state = self.lock(monitor);
        if let Some(evidence) = self.check_at_end(monitor, &state, errors) {
            let earlier = monitor.stats.qp_totals(self.qp_num).unwrap_or_default();
            monitor.stats.reader.read_last(&[self.qp_num], true);
            self.record(monitor, &mut state, evidence, earlier);
        }
        state.is_leaving = true;
    }

    /// Undoes [`QpRecord::read_last`], for a QP that the card has not destroyed.
    pub(super) fn stay(&self, monitor: &Monitor) {
        self.state.lock().is_leaving = false;
        monitor
            .stats
            .reader
            .lock()
            .set_presence(self.qp_num, Presence::Stays);
    }

    /// Locks the state, and first records it if a stop of the card has ended the QP.
    fn lock(&self, monitor: &Monitor) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        let has_stopped = |sources: &Sources| sources.made.has_stopped(&monitor.card);
        if self.qp_type == QpType::Gsi || !state.sources.as_ref().is_some_and(has_stopped) {
            return state;
        }

        let connection = *self.connection.lock();
        let had_ended = state.is_leaving
            || connection.state == QpState::Err
            || connection.is_running() && state.run.is_none();
        let evidence = state.run.map(|run| self.evidence(&state, run));
        match evidence {
            _ if had_ended => {}
            Some(evidence) if evidence.shows_failure() => {
                self.record(monitor, &mut state, evidence, KVec::new())
            }
            _ => state.cause = Some(monitor.record_stopped(self.label())),
        }
        state.run = None;
        state.sources = None;
        state
    }

    /// Looks for a failure at the last moment at which it can be told from the owner's own doing.
    fn check_at_end(
        &self,
        monitor: &Monitor,
        state: &State,
        errors: impl Fn() -> u64,
    ) -> Option<Evidence> {
        let (run, query) = state.watched()?;
        let evidence = self.evidence(state, run);
        if evidence.shows_failure() {
            return Some(evidence);
        }
        if errors() > run.cleared && monitor.has_failed(query)? {
            return Some(self.evidence(state, run));
        }
        None
    }

    fn evidence(&self, state: &State, run: Run) -> Evidence {
        let event = EqeEvent::from_raw(self.event.load(Relaxed));
        let errors = state.rings().filter_map(|(index, ring)| {
            let completion = ring.first_error(self.qp_num, run.positions[index])?;
            // A datagram QP goes on after a bad receive.
            if completion.is_recv && self.qp_type.is_datagram() {
                return None;
            }
            Some(completion)
        });
        // The queue that has not failed is only flushed.
        let completion = errors.min_by_key(|it| it.status == CqeStatus::WqeFlushedErr as u32);
        Evidence { completion, event }
    }

    /// Records a failure with the counts that the card has now.
    fn refresh_and_record(&self, monitor: &Monitor, state: &mut State, evidence: Evidence) {
        let earlier = monitor.stats.qp_totals(self.qp_num).unwrap_or_default();
        monitor.stats.refresh_qps(&[self.qp_num]);
        self.record(monitor, state, evidence, earlier);
    }

    fn record(&self, monitor: &Monitor, state: &mut State, evidence: Evidence, earlier: KVec<u64>) {
        if let Some(run) = state.run.take() {
            let is_first = run.number.get() == 1;
            state.cause = Some(monitor.record(self.label(), evidence, is_first, earlier));
        }
    }

    /// Writes the QP's fields for `rdma resource show`, with its counters as of their last read. Those
    /// that are 0 are left out.
    pub(super) fn describe(&self, monitor: &Monitor, attrs: &mut DriverAttrs) -> Result {
        let owner = &self.owner;
        let connection = *self.connection.lock();
        attrs.put_text(c"process", fmt!("{}", Escaped(&owner.name)))?;
        attrs.put_pid()?;
        if owner.pid() != 0 {
            if let Some(cgroup) = process::in_current_cgroup_ns(&owner.cgroup)? {
                let listed = &cgroup[..cgroup.len().min(LISTED_CGROUP_BYTES)];
                let mark = if listed == cgroup { "" } else { "..." };
                attrs.put_text(c"cgroup", fmt!("{}{}", Escaped(listed), mark))?;
            }
        }
        if let Some(attr) = connection.ah_attr {
            attrs.put_text(c"addr", fmt!("{}", Address(Some(attr.sgid))))?;
            attrs.put_text(c"peer", fmt!("{}", Address(Some(attr.dgid))))?;
            attrs.put_u64(c"traffic_class", attr.traffic_class.into())?;
            attrs.put_u64(c"timeout", connection.timeout.into())?;
            attrs.put_u64(c"retry_cnt", connection.retry_cnt.into())?;
            attrs.put_u64(c"rnr_retry", connection.rnr_retry.into())?;
            attrs.put_u64(c"udp_sport", connection.udp_sport(self.qp_num).into())?;
            if let Some(cause) = self.lock(monitor).cause {
                attrs.put_text(c"cause", fmt!("{}", cause))?;
            }
        }
        let totals = monitor.stats.qp_totals(self.qp_num)?;
        let counters = monitor.stats.qp_columns().iter().zip(totals.iter());
        for (key, meaning) in LISTED_SUMS {
            let parts = counters.clone().filter(|it| it.0.meaning == Some(meaning));
            let sum = parts.fold(0, |sum, (_, &total)| total.saturating_add(sum));
            if sum != 0 {
                attrs.put_u64(key, sum)?;
            }
        }
        for (column, &total) in counters.filter(|it| *it.1 != 0).take(LISTED_COUNTERS) {
            attrs.put_u64(column.name.as_c_str(), total)?;
        }
        Ok(())
    }
}

impl Watched<Monitor> for QpRecord {
    fn label(&self) -> QpLabel {
        let connection = *self.connection.lock();
        QpLabel {
            qp_num: self.qp_num,
            qp_type: self.qp_type.name(),
            owner: self.owner.clone(),
            sgid: connection.ah_attr.map(|attr| attr.sgid),
            dgid: connection.peer(),
            dest_qp_num: connection.dest_qp_num,
            udp_sport: connection.udp_sport(self.qp_num),
            timeout: connection.timeout,
            retry_cnt: connection.retry_cnt,
        }
    }

    fn note_stop(&self, monitor: &Monitor) {
        drop(self.lock(monitor));
    }

    fn look(&self, monitor: &Monitor, in_cqs: bool) {
        if !in_cqs && self.event.load(Relaxed) == NO_EVENT {
            return;
        }
        let mut state = self.state.lock();
        let Some((run, _)) = state.watched() else {
            return;
        };
        let evidence = self.evidence(&state, run);
        if evidence.shows_failure() {
            self.refresh_and_record(monitor, &mut state, evidence);
        }
    }

    fn ask(&self, monitor: &Monitor, only_likely: bool) {
        let errors = monitor.errors();
        let state = self.state.lock();
        let Some((run, query)) = state.watched() else {
            return;
        };
        if run.cleared >= errors || only_likely && state.positions() == run.positions {
            return;
        }
        // The owner's verbs do not wait for the answer, which counts only if the run has gone on.
        drop(state);
        let has_failed = monitor.has_failed(query);
        let mut state = self.state.lock();
        if state.watched().is_none_or(|(now, _)| now != run) {
            return;
        }
        if has_failed == Some(true) {
            let evidence = self.evidence(&state, run);
            self.refresh_and_record(monitor, &mut state, evidence);
        } else if has_failed == Some(false) {
            state.run = Some(Run {
                cleared: errors,
                ..run
            });
        }
    }
}
