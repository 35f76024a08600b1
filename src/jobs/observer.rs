// SPDX-License-Identifier: GPL-2.0

//! What the verbs tell this module about a QP. All methods but [`ErrorEvents::note`] may sleep.

use core::cell::OnceCell;

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed,
            Release, //
        },
        Arc, //
    },
};

use super::{
    ledger::Ledger,
    monitor::Jobs,
    qp::{
        PeerKey,
        Qp,
        RunPhase,
        NO_EVENT, //
    },
    report::Ended, //
};
use crate::{
    fw::eqe::EqeEvent,
    hw::{
        self,
        CqRings, //
    },
    os::{
        self,
        process::{
            self,
            ExitWatch, //
        },
        Escaped, //
    },
    params,
    rdma::{
        qp_attr::QpState,
        restrack::DriverAttrs, //
    },
};

/// With this limit, an entry of `rdma resource show` has room for the longest escaped path.
const LISTED_CGROUP_BYTES: usize = 339;

/// Receives the events that mean that a QP has failed.
#[derive(Clone)]
pub(crate) struct ErrorEvents {
    jobs: Arc<Jobs>,
    last: Arc<Atomic<u32>>,
}

impl ErrorEvents {
    /// Returns the receiver for a new QP. Fails only for lack of memory.
    pub(crate) fn new(jobs: &Arc<Jobs>) -> Result<Self> {
        Ok(Self {
            jobs: jobs.clone(),
            last: Arc::new(Atomic::new(NO_EVENT), GFP_KERNEL)?,
        })
    }

    /// Notes an event, and schedules the monitor. Works in any context.
    pub(crate) fn note(&self, event: EqeEvent) {
        self.last.store(event as u32, Relaxed);
        self.jobs.notice_event();
    }
}

/// One read of the port's error counters, which QPs that stop together share.
#[derive(Default)]
pub(crate) struct PortErrors(OnceCell<u64>);

/// Observes a QP until the drop. The calls that change the QP must not overlap.
pub(crate) struct ObservedQp {
    jobs: Arc<Jobs>,
    qp_num: u32,
}

impl ObservedQp {
    /// Notes that the module `kern_name`, or else the current process, is creating a QP. The QP
    /// must already have its counters. Fails only for lack of memory.
    pub(crate) fn new(
        hardware: &Arc<hw::Qp>,
        rings: CqRings,
        events: ErrorEvents,
        kern_name: Option<&CStr>,
    ) -> Result<Self> {
        let ErrorEvents { jobs, last } = events;
        let qp_num = hardware.qp_num();
        let mut ledger = jobs.history.ledger.lock();
        let (owner, sum) = ledger.join_job(kern_name)?;
        jobs.stats.count_for_job(qp_num, sum);
        let qp = Qp {
            hardware: hardware.clone(),
            rings,
            owner,
            peer: None,
            phase: RunPhase::Idle,
            run: 0,
            is_first_run: false,
            positions: [0; 2],
            event: last,
            cleared: 0,
            queries: 0,
            pending: None,
            cause: None,
        };
        ledger.insert(qp_num, qp)?;
        drop(ledger);
        Ok(Self { jobs, qp_num })
    }

    fn with<R>(&self, visit: impl FnOnce(&mut Qp) -> R) -> Option<R> {
        self.jobs
            .history
            .ledger
            .lock()
            .qps
            .get_mut(self.qp_num)
            .map(visit)
    }

    /// Notes that the owner is about to let the QP carry traffic for `peer`.
    pub(crate) fn on_connecting(&self, peer: PeerKey, is_new_run: bool) {
        let changes_peer = self.with(|qp| {
            if is_new_run && !qp.is_lost() {
                qp.event.store(NO_EVENT, Relaxed);
                qp.positions = qp.present_positions();
                qp.cleared = self.jobs.errors();
                qp.cause = None;
            }
            qp.peer.as_deref().is_some_and(|earlier| *earlier != peer)
        });
        if changes_peer == Some(true) {
            self.jobs.stats.leave_peer(self.qp_num);
        }
    }

    /// Notes that the owner is about to take the QP out of use. Afterwards, a failure could not be
    /// told from the owner's own move to ERR or RESET.
    pub(crate) fn on_stopping(&self, errors: &PortErrors) {
        let jobs = &self.jobs;
        match self.with(|qp| (qp.is_lost(), qp.phase)) {
            Some((true, _)) => jobs.record_lost(self.qp_num),
            Some((false, RunPhase::Running)) => {
                if !jobs.look_at(self.qp_num, true) {
                    let errors = *errors.0.get_or_init(|| jobs.read_errors());
                    jobs.ask_about(self.qp_num, errors, false);
                }
                // The card may have stopped during those reads.
                jobs.record_lost(self.qp_num);
                self.with(|qp| {
                    qp.phase = RunPhase::Idle;
                    qp.pending = None;
                });
            }
            _ => {}
        }
    }

    /// Notes that a modify has succeeded or failed, or that a destroy has failed.
    pub(crate) fn on_settled(&self) {
        let ledger = &mut *self.jobs.history.ledger.lock();
        let Some(qp) = ledger.qps.get_mut(self.qp_num).filter(|qp| !qp.is_lost()) else {
            return;
        };
        self.jobs.have_runs_changed.store(true, Relaxed);
        let connection = qp.hardware.connection();
        if connection.state == QpState::Reset {
            qp.cause = None;
        }
        if !connection.is_running() || qp.cause.is_some() {
            qp.phase = RunPhase::Idle;
        } else if qp.phase != RunPhase::Running {
            ledger.runs = ledger.runs.wrapping_add(1).max(1);
            qp.is_first_run = qp.run == 0;
            qp.run = ledger.runs;
            qp.phase = RunPhase::Running;
        }
        if connection.is_running() {
            ledger.join_peer(self.qp_num, &self.jobs.stats);
        }
    }

    /// Notes that the card has moved the QP to RESET. [`hw::Qp`] still has the old connection.
    pub(crate) fn on_reset(&self) {
        self.record_end(&self.jobs.history.ledger.lock());
    }

    /// Notes that the QP has had its last read, and is about to be destroyed.
    pub(crate) fn on_destroying(&self) {
        let ledger = &mut *self.jobs.lock_after_queries(self.qp_num);
        let Some(qp) = ledger.qps.get_mut(self.qp_num) else {
            return;
        };
        if core::mem::replace(&mut qp.phase, RunPhase::Destroying) != RunPhase::Destroying {
            self.record_end(ledger);
        }
    }

    /// Records the end of the QP's connection, if it has one and belongs to a process.
    fn record_end(&self, ledger: &Ledger) {
        let Some(qp) = ledger.qps.get(self.qp_num) else {
            return;
        };
        if qp.hardware.connection().peer().is_none() || qp.owner.pid() == 0 {
            return;
        }
        // The first call that finds the process ended fixes the time of its end. Make that call
        // now, so that the process does not seem to end after its QPs.
        qp.owner.exit();
        // Without the totals by job, the QP may not have been read.
        let mut totals = KVec::new();
        if params::job_totals() {
            totals = self.jobs.stats.qp_totals(self.qp_num).unwrap_or_default();
        }
        let row = ledger.jobs.rows.get(&qp.owner.key);
        let ended = Ended {
            time_ms: os::real_ms(),
            qp: qp.label(),
            follows_failure: row.is_some_and(|row| row.totals.failures != 0),
            totals,
        };
        // Without memory the record is left out.
        let _ = self.jobs.history.ended.lock().push(os::monotonic(), ended);
    }

    /// Returns the id that the QP's process has or had in the caller's namespace, or 0.
    pub(crate) fn visible_pid(&self) -> u32 {
        let pid = self.with(|qp| qp.owner.watch.as_ref().map(ExitWatch::visible_pid));
        pid.flatten().unwrap_or(0)
    }

    /// Writes the QP's owner, its history and the cause of its failure, for `rdma resource show`.
    pub(crate) fn describe(&self, attrs: &mut DriverAttrs) -> Result {
        let (qp, cause) = self.with(|qp| (qp.label(), qp.cause)).ok_or(EINVAL)?;
        attrs.put_text(c"process", fmt!("{}", Escaped(&qp.owner.name)))?;
        if qp.owner.pid() != 0 {
            if let Some(cgroup) = process::in_current_cgroup_ns(&qp.owner.cgroup)? {
                let listed = &cgroup[..cgroup.len().min(LISTED_CGROUP_BYTES)];
                let mark = if listed == cgroup { "" } else { "..." };
                attrs.put_text(c"cgroup", fmt!("{}{}", Escaped(listed), mark))?;
            }
        }
        for (key, value) in qp.numbers() {
            attrs.put_unless_zero(key, value)?;
        }
        if let (Some(cause), Some(_)) = (cause, qp.connection.peer()) {
            attrs.put_text(c"cause", fmt!("{}", cause.name()))?;
        }
        Ok(())
    }
}

impl Drop for ObservedQp {
    fn drop(&mut self) {
        self.jobs.history.ledger.lock().remove(self.qp_num);
        self.jobs.have_runs_changed.store(true, Release);
    }
}
