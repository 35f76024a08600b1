// SPDX-License-Identifier: GPL-2.0

//! The QPs of a device, and the rows of totals, by job and by peer, that they count for.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    owner::{
        Owner,
        OwnerKey, //
    },
    qp::{
        PeerKey,
        Qp, //
    },
    rows::{
        Now,
        Rows,
        Totals, //
    },
    subtrees::Subtrees, //
};
use crate::{
    os::{
        self,
        Cgroup,
        XArray, //
    },
    stats::{
        Stats,
        Sum, //
    },
};

/// The label of an owner's row. The row holds the cgroup's reference, because the [`Owner`] of a
/// record can outlast the cgroup by months.
pub(super) struct OwnerLabel {
    pub(super) owner: Arc<Owner>,
    cgroup: Option<Cgroup>,
}

impl OwnerLabel {
    fn new(key: OwnerKey, kern_name: Option<&CStr>) -> Result<Self> {
        if let Some(name) = kern_name {
            return Ok(Self {
                owner: Owner::module(key, name)?,
                cgroup: None,
            });
        }
        let cgroup = Cgroup::current();
        Ok(Self {
            owner: Owner::current(key, cgroup.as_ref())?,
            cgroup,
        })
    }
}

fn now() -> Now {
    Now {
        steady: os::monotonic(),
        date: os::real_ms() / 1000,
    }
}

/// The QPs and their rows. Every method may sleep, and none waits for the card.
pub(super) struct Ledger {
    pub(super) qps: XArray<Qp>,
    /// The last number that was given to a run.
    pub(super) runs: u32,
    pub(super) jobs: Rows<OwnerKey, OwnerLabel>,
    pub(super) subtrees: Subtrees,
    pub(super) peers: Rows<PeerKey, Arc<PeerKey>>,
}

impl Ledger {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            qps: XArray::new()?,
            runs: 0,
            jobs: Rows::new(Sum::new(0)?),
            subtrees: Subtrees::default(),
            peers: Rows::new(Sum::new(0)?),
        })
    }

    /// Returns the totals of every row.
    pub(super) fn all_totals(&mut self) -> impl Iterator<Item = &mut Totals> {
        let subtrees = self.subtrees.rows.iter_mut().map(|row| &mut row.totals);
        let rows = Iterator::chain(self.jobs.all_totals(), self.peers.all_totals());
        Iterator::chain(rows, subtrees)
    }

    /// Puts a QP into the row of the module `kern_name`, or else of the current process. Returns the
    /// row's owner and sum. Fails only for lack of memory.
    pub(super) fn join_job(&mut self, kern_name: Option<&CStr>) -> Result<(Arc<Owner>, Arc<Sum>)> {
        let key = OwnerKey::new(kern_name);
        let label = || OwnerLabel::new(key, kern_name);
        let row = self.jobs.join(key, now(), label)?;
        Ok((row.label.owner.clone(), row.totals.sum.clone()))
    }

    /// Adds a QP that has joined its owner's row. Without memory, the QP leaves that row again.
    pub(super) fn insert(&mut self, qp_num: u32, qp: Qp) -> Result {
        let key = qp.owner.key;
        let result = self.qps.insert(qp_num, qp);
        if result.is_err() {
            self.jobs.leave(key, now());
        }
        result
    }

    /// Moves a QP to the row of its present peer, unless the QP is already there.
    pub(super) fn join_peer(&mut self, qp_num: u32, stats: &Stats) {
        let Some(qp) = self.qps.get_mut(qp_num) else {
            return;
        };
        let peer = qp.hardware.connection().peer();
        if qp.peer.as_deref() == Some(&peer) {
            return;
        }
        let label = || Ok(Arc::new(peer, GFP_KERNEL)?);
        let (joined, sum) = match self.peers.join(peer, now(), label) {
            Ok(row) => (Some(row.label.clone()), row.totals.sum.clone()),
            Err(_) => (None, self.peers.other.sum.clone()),
        };
        stats.count_for_peer(qp_num, sum);
        if let Some(earlier) = core::mem::replace(&mut qp.peer, joined) {
            self.peers.leave(*earlier, now());
            self.expire_rows();
        }
    }

    /// Removes a QP that has stopped counting. Its rows keep what it had counted at its last read.
    pub(super) fn remove(&mut self, qp_num: u32) {
        let Some(qp) = self.qps.remove(qp_num) else {
            return;
        };
        let now = now();
        self.jobs.leave(qp.owner.key, now);
        if let Some(peer) = &qp.peer {
            self.peers.leave(**peer, now);
        }
        self.expire_rows();
    }

    /// Removes the rows of owners and peers that are too old or too many.
    pub(super) fn expire_rows(&mut self) {
        let now = os::monotonic();
        while self.peers.expire_one(now).is_some() {}
        while let Some(row) = self.jobs.expire_one(now) {
            if let Some(cgroup) = &row.label.cgroup {
                // Without memory, these totals are only in `other_jobs`.
                let _ = self.subtrees.add(cgroup, row.label.owner.uid, &row.totals);
            }
        }
    }

    /// Returns a QP if the monitor should look for its failure.
    pub(super) fn watched(&mut self, qp_num: u32) -> Option<&mut Qp> {
        self.qps.get_mut(qp_num).filter(|qp| qp.is_watched())
    }
}
