// SPDX-License-Identifier: GPL-2.0

//! What the verbs of a QP tell the totals and the monitor.

use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc,
        MutexGuard, //
    },
};

use super::{
    monitor::{
        Jobs,
        EVENTS,
        LIFESPAN, //
    },
    qp::{
        QpLife,
        TrackedQp, //
    },
    text::{
        Address,
        Escaped, //
    },
};
use crate::{
    hw::QpQuery,
    params,
    rdma::{
        event::QpEvent,
        qp_attr::{
            QpChange,
            QpState,
            QpType, //
        },
        restrack::DriverAttrs, //
    },
};

/// With these limits, the longest entry of `rdma resource show` fits one netlink message.
const LISTED_CGROUP_BYTES: usize = 340;
const LISTED_COUNTERS: usize = 32;

/// Passes a QP's error events on to the monitor. Dropping it may sleep.
pub(crate) struct ErrorReporter {
    qp: Arc<TrackedQp>,
    jobs: Arc<Jobs>,
}

impl ErrorReporter {
    /// Has the QP's failure recorded soon, if `event` is one. Works in any context.
    pub(crate) fn report(&self, event: QpEvent) {
        if let Some(index) = EVENTS.iter().position(|&(known, _)| known == event) {
            self.qp.event.store(index as u32 + 1, Relaxed);
            self.jobs.has_events.store(true, Relaxed);
            self.jobs.run_now();
        }
    }
}

/// A QP's place in the totals and with the monitor. Every method may sleep.
///
/// It must be dropped before the QP leaves the card, or else after [`QpAccount::destroy`].
pub(crate) struct QpAccount {
    qp: Arc<TrackedQp>,
    jobs: Arc<Jobs>,
}

impl QpAccount {
    /// Opens the account of a QP of the module `kern_name`, or else of the current process.
    ///
    /// It fails only for lack of memory.
    pub(crate) fn new(
        jobs: &Arc<Jobs>,
        qp_num: u32,
        qp_type: QpType,
        kern_name: Option<&CStr>,
    ) -> Result<Self> {
        let qp = jobs.ledger.lock().add(qp_num, qp_type, kern_name)?;
        Ok(Self {
            qp,
            jobs: jobs.clone(),
        })
    }

    /// Returns a handle for the handler of the QP's events.
    pub(crate) fn reporter(&self) -> ErrorReporter {
        ErrorReporter {
            qp: self.qp.clone(),
            jobs: self.jobs.clone(),
        }
    }

    /// Says that the QP is on the card.
    pub(crate) fn created(&self, query: QpQuery) {
        self.lock().query = Some(query);
    }

    /// Keeps other changes of the QP away, and returns what it was last told.
    pub(crate) fn lock(&self) -> MutexGuard<'_, QpLife> {
        self.qp.life.lock()
    }

    /// Looks for a failure at the last moment at which it can be told from the owner's own doing.
    fn check_before_end(&self, life: &mut QpLife) {
        if life.connection.is_running() && !life.has_failed && self.jobs.card.is_running() {
            // The verb goes on whatever becomes of this.
            let _ = self
                .jobs
                .check(&self.qp, life, self.jobs.read_errors(LIFESPAN));
        }
    }

    fn is_totalled(&self, life: &QpLife) -> bool {
        life.has_run && params::job_totals() && self.jobs.ledger.lock().watch(self.qp.qp_num)
    }

    /// Calls `modify`, which makes `change` on the card and so moves the QP to `to`.
    pub(crate) fn modify(
        &self,
        life: &mut QpLife,
        change: &QpChange,
        to: QpState,
        modify: &dyn Fn() -> Result,
    ) -> Result {
        let (jobs, qp_num, before) = (&self.jobs, self.qp.qp_num, life.connection);
        let after = before.after(change, to);
        // An owner that names SQE is taking a QP that has failed back into use.
        let is_recovery = change.cur_qp_state() == Some(QpState::Sqe);
        if !after.is_running() || is_recovery {
            self.check_before_end(life);
        }
        let round = jobs.errors.lock().round;
        match to == QpState::Reset && self.is_totalled(life) {
            true => jobs.stats.reset_watched(qp_num, modify),
            false => modify(),
        }?;

        life.connection = after;
        life.has_run = to != QpState::Reset && (life.has_run || after.is_running());
        jobs.ledger.lock().update(qp_num, after);
        if after.is_running() && (!before.is_running() || is_recovery) {
            (life.has_failed, life.checked_round) = (false, round);
            // From now on, so that narrow counters are read before they wrap.
            self.is_totalled(life);
        }
        Ok(())
    }

    /// Reads the QP for the last time, and calls `destroy`, which takes it off the card.
    pub(crate) fn destroy(&self, destroy: impl FnOnce() -> Result) -> Result {
        let mut life = self.lock();
        let (stats, qp_num) = (&self.jobs.stats, self.qp.qp_num);
        if life.query.is_none() {
            return destroy();
        }
        self.check_before_end(&mut life);
        let is_totalled = self.is_totalled(&life);
        stats.pause_qp(qp_num, true);
        if is_totalled {
            stats.read_qp(qp_num);
        }
        destroy().inspect_err(|_| stats.pause_qp(qp_num, false))?;
        life.query = None;
        Ok(())
    }

    /// Writes the QP's fields for `rdma resource show`. Counters that are 0 are left out.
    pub(crate) fn describe(&self, attrs: &mut DriverAttrs) -> Result {
        let (life, owner) = (self.lock(), &self.qp.owner);
        let connection = &life.connection;
        attrs.put_text(c"process", fmt!("{}", Escaped(&owner.name)))?;
        if owner.pid() != 0 {
            attrs.put_u64(c"pid", owner.pid().unsigned_abs().into())?;
            let cgroup = owner
                .cgroup
                .get(..LISTED_CGROUP_BYTES)
                .unwrap_or(&owner.cgroup);
            attrs.put_text(c"cgroup", fmt!("{}", Escaped(cgroup)))?;
        }
        if let Some(attr) = connection.ah_attr {
            attrs.put_text(c"addr", fmt!("{}", Address(Some(attr.sgid))))?;
            attrs.put_text(c"peer", fmt!("{}", Address(Some(attr.dgid))))?;
            attrs.put_u64(c"traffic_class", attr.traffic_class.into())?;
            attrs.put_u64(c"timeout", connection.timeout.into())?;
            attrs.put_u64(c"retry_cnt", connection.retry_cnt.into())?;
            attrs.put_u64(c"rnr_retry", connection.rnr_retry.into())?;
        }
        let totals = self.jobs.read_totals(self.qp.qp_num, &life)?;
        let counters = self.jobs.stats.qp_names().iter().zip(totals.iter());
        let mut listed = counters
            .filter(|(_, &total)| total != 0)
            .take(LISTED_COUNTERS);
        listed.try_for_each(|(name, &total)| attrs.put_u64(name.as_c_str(), total))
    }
}

impl Drop for QpAccount {
    fn drop(&mut self) {
        let _ = self.destroy(|| Ok(()));
        self.jobs.ledger.lock().remove(self.qp.qp_num);
    }
}
