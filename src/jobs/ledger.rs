// SPDX-License-Identifier: GPL-2.0

//! The QPs of a device, and the rows by job and by peer that they count for.

use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::Arc, //
};

use super::{
    owner::{
        Owner,
        OwnerKey, //
    },
    qp::Watched,
    rows::{
        Now,
        Rows, //
    },
    subtrees::Subtrees, //
};
use crate::{
    os::{
        self,
        Cgroup, //
    },
    stats::{
        Runtime,
        Stats,
        Sum, //
    },
};

/// A peer's GID. A QP that has no single peer is in the row of `None`.
type PeerKey = Option<[u8; 16]>;

/// The label of an owner's row. Only the row holds the cgroup, as a record can outlast it by months.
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

struct Entry<M> {
    qp: Arc<dyn Watched<M>>,
    /// The labels of its rows. It has one for its peer once it has run, unless there was no memory.
    owner: Arc<Owner>,
    peer: Option<Arc<PeerKey>>,
}

/// The QPs that the monitor `M` follows, and their rows. Every method may sleep.
pub(crate) struct Ledger<M> {
    qps: RBTree<u32, Entry<M>>,
    pub(super) jobs: Rows<OwnerKey, OwnerLabel>,
    pub(super) subtrees: Subtrees,
    pub(super) peers: Rows<PeerKey, Arc<PeerKey>>,
    stats: Arc<Stats>,
}

impl<M> Ledger<M> {
    pub(super) fn new(stats: Arc<Stats>) -> Result<Self> {
        let no_peer = stats.reader.lock().no_peer.clone();
        Ok(Self {
            qps: RBTree::new(),
            jobs: Rows::new(Sum::new(stats.qp_columns().len())?),
            subtrees: Subtrees::default(),
            peers: Rows::new(no_peer),
            stats,
        })
    }

    fn now(&self) -> Now {
        Now {
            steady: self.stats.reader.now(),
            date: os::real_seconds(),
        }
    }

    /// Adds the QP that `make` makes, for the module `kern_name` or else for the current process.
    ///
    /// It fails only for lack of memory.
    pub(crate) fn add<Q: Watched<M> + 'static>(
        &mut self,
        qp_num: u32,
        kern_name: Option<&CStr>,
        make: impl FnOnce(Arc<Owner>) -> Result<Arc<Q>>,
    ) -> Result<Arc<Q>> {
        let now = self.now();
        let reader = &self.stats.reader;
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let job = OwnerKey::new(kern_name);
        let row = self
            .jobs
            .join(job, now, || OwnerLabel::new(job, kern_name))?;
        let owner = row.label.owner.clone();
        let made = make(owner.clone()).and_then(|qp| {
            reader.lock().add_qp(qp_num, row.totals.sum.clone())?;
            Ok(qp)
        });
        let qp = made.inspect_err(|_| self.jobs.leave(job, now))?;
        let entry = Entry {
            qp: qp.clone(),
            owner,
            peer: None,
        };
        self.qps.insert(node.into_node(qp_num, entry));
        Ok(qp)
    }

    /// Notes that a QP carries traffic from now on, and has that counted for `peer`.
    pub(crate) fn start(&mut self, qp_num: u32, peer: PeerKey) {
        let now = self.now();
        let Some(entry) = self.qps.get_mut(&qp_num) else {
            return;
        };
        let (joined, sum) = match self
            .peers
            .join(peer, now, || Ok(Arc::new(peer, GFP_KERNEL)?))
        {
            Ok(row) => (Some(row.label.clone()), row.totals.sum.clone()),
            Err(_) => (None, self.peers.other.sum.clone()),
        };
        self.stats.reader.lock().start_qp(qp_num, sum);
        if let Some(earlier) = core::mem::replace(&mut entry.peer, joined) {
            self.peers.leave(*earlier, now);
            self.expire_rows();
        }
    }

    /// Removes a QP. Its rows keep what it had counted at its last read.
    pub(crate) fn remove(&mut self, qp_num: u32) {
        let Some(entry) = self.qps.remove(&qp_num) else {
            return;
        };
        self.stats.reader.lock().remove_qp(qp_num);
        let now = self.now();
        self.jobs.leave(entry.owner.key, now);
        if let Some(peer) = entry.peer {
            self.peers.leave(*peer, now);
        }
        self.expire_rows();
    }

    /// Counts a QP's failure in its rows.
    pub(super) fn count_failure(&mut self, qp_num: u32) {
        let Some(entry) = self.qps.get(&qp_num) else {
            return;
        };
        self.jobs.count_failure(entry.owner.key);
        if let Some(peer) = &entry.peer {
            self.peers.count_failure(**peer);
        }
    }

    /// Removes the rows of owners and peers that are too old or too many.
    pub(super) fn expire_rows(&mut self) {
        let now = self.stats.reader.now();
        while self.peers.expire_one(now).is_some() {}
        while let Some(row) = self.jobs.expire_one(now) {
            if let Some(cgroup) = &row.label.cgroup {
                // Without memory, only the row of the others has these totals.
                let _ = self.subtrees.add(cgroup, row.label.owner.uid, &row.totals);
                self.subtrees.expire(now);
            }
        }
    }

    /// Returns the QP with the lowest number from `first` on, and that number.
    pub(crate) fn first_from(&self, first: u32) -> Option<(u32, Arc<dyn Watched<M>>)> {
        let cursor = self.qps.cursor_lower_bound(&first)?;
        let (&qp_num, entry) = cursor.current();
        Some((qp_num, entry.qp.clone()))
    }
}
