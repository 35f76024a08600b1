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
    qp::{
        Connection,
        TrackedQp, //
    },
    rows::{
        self,
        Rows, //
    },
};
use crate::{
    os,
    rdma::qp_attr::QpType,
    stats::Stats, //
};

/// A peer's GID. A QP that has no single peer is in the row of `None`.
type PeerKey = Option<[u8; 16]>;

pub(super) struct Entry {
    pub(super) qp: Arc<TrackedQp>,
    /// A copy, which can be read without waiting for the QP's verbs.
    pub(super) connection: Connection,
    /// The row of its peer, once it has run and unless there was no memory for one.
    peer: Option<PeerKey>,
    /// What it had counted for earlier peers. It is empty for a QP that has had only one.
    peer_base: KVec<u64>,
    /// Whether the engine keeps its totals.
    is_watched: bool,
}

pub(super) struct Ledger {
    pub(super) qps: RBTree<u32, Entry>,
    pub(super) jobs: Rows<OwnerKey, Arc<Owner>>,
    pub(super) peers: Rows<PeerKey, ()>,
    /// Room for one QP's totals.
    totals: KVec<u64>,
    stats: Arc<Stats>,
}

impl Ledger {
    pub(super) fn new(stats: Arc<Stats>) -> Result<Self> {
        let counters = stats.qp_names().len();
        Ok(Self {
            qps: RBTree::new(),
            jobs: Rows::new(counters)?,
            peers: Rows::new(counters)?,
            totals: KVec::from_elem(0, counters, GFP_KERNEL)?,
            stats,
        })
    }

    /// Adds a new QP of the module `kern_name`, or else of the current process.
    pub(super) fn add(
        &mut self,
        qp_num: u32,
        qp_type: QpType,
        kern_name: Option<&CStr>,
    ) -> Result<Arc<TrackedQp>> {
        let (key, node) = (
            OwnerKey::new(kern_name),
            RBTreeNodeReservation::new(GFP_KERNEL)?,
        );
        let owner = self.jobs.join(key, || Owner::new(key, kern_name))?.clone();
        let qp = TrackedQp::new(qp_num, qp_type, owner)
            .inspect_err(|_| self.jobs.leave(Some(key), &[], &[]))?;
        let entry = Entry {
            qp: qp.clone(),
            connection: Connection::RESET,
            peer: None,
            peer_base: KVec::new(),
            is_watched: false,
        };
        self.qps.insert(node.into_node(qp_num, entry));
        Ok(qp)
    }

    /// Has the engine keep the totals of a QP that has run, and returns whether it does.
    pub(super) fn watch(&mut self, qp_num: u32) -> bool {
        let entry = self.qps.get_mut(&qp_num);
        entry.is_some_and(|entry| Self::watch_entry(&self.stats, entry))
    }

    fn watch_entry(stats: &Stats, entry: &mut Entry) -> bool {
        entry.is_watched = entry.is_watched || stats.watch(entry.qp.qp_num).is_ok();
        entry.is_watched
    }

    pub(super) fn is_watched(&self, qp_num: u32) -> bool {
        self.qps.get(&qp_num).is_some_and(|entry| entry.is_watched)
    }

    /// Watches every QP that has run, for totals that were switched on after they began.
    pub(super) fn watch_all(&mut self) {
        for entry in self.qps.values_mut().filter(|entry| entry.peer.is_some()) {
            Self::watch_entry(&self.stats, entry);
        }
    }

    /// Follows a QP into `connection`. What it counts from now on is for that peer.
    pub(super) fn update(&mut self, qp_num: u32, connection: Connection) {
        let Some(entry) = self.qps.get_mut(&qp_num) else {
            return;
        };
        entry.connection = connection;
        let peer = connection.peer();
        if !connection.is_running() || entry.peer == Some(peer) {
            return;
        }
        if entry.peer.is_some() {
            Self::copy_totals(&self.stats, entry, &mut self.totals);
            entry
                .peer_base
                .reserve(self.totals.len() - entry.peer_base.len(), GFP_KERNEL)
                .ok();
            // Without memory for a new base, the QP stays with its old peer.
            if entry.peer_base.capacity() < self.totals.len() {
                return;
            }
            self.peers.leave(entry.peer, &self.totals, &entry.peer_base);
            entry.peer_base.clear();
            entry
                .peer_base
                .extend_from_slice(&self.totals, GFP_KERNEL)
                .ok();
        }
        entry.peer = self.peers.join(peer, || Ok(())).ok().map(|()| peer);
    }

    fn copy_totals(stats: &Stats, entry: &Entry, totals: &mut [u64]) {
        match entry.is_watched {
            true => stats.qp_totals(entry.qp.qp_num, totals),
            false => totals.fill(0),
        }
    }

    /// Removes a QP. Its rows keep what it had counted at its last read.
    pub(super) fn remove(&mut self, qp_num: u32) {
        let Some(entry) = self.qps.remove(&qp_num) else {
            return;
        };
        Self::copy_totals(&self.stats, &entry, &mut self.totals);
        self.jobs.leave(Some(entry.qp.owner.key), &self.totals, &[]);
        self.peers.leave(entry.peer, &self.totals, &entry.peer_base);
        if entry.is_watched {
            self.stats.unwatch(qp_num);
        }
    }

    /// Calls `visit` with each QP and its totals, in the order of their numbers.
    pub(super) fn for_each(&mut self, mut visit: impl FnMut(&Entry, &[u64]) -> Result) -> Result {
        for entry in self.qps.values() {
            Self::copy_totals(&self.stats, entry, &mut self.totals);
            visit(entry, &self.totals)?;
            os::reschedule();
        }
        Ok(())
    }

    /// Works out the shown totals of all rows.
    pub(super) fn sum(&mut self) {
        self.jobs.begin_summing();
        self.peers.begin_summing();
        for entry in self.qps.values().filter(|entry| entry.is_watched) {
            Self::copy_totals(&self.stats, entry, &mut self.totals);
            rows::add(
                &mut self.jobs.totals(Some(entry.qp.owner.key)).shown,
                &self.totals,
                &[],
            );
            rows::add(
                &mut self.peers.totals(entry.peer).shown,
                &self.totals,
                &entry.peer_base,
            );
            os::reschedule();
        }
    }

    /// Returns the QP with the lowest number from `qp_num` on.
    pub(super) fn next_qp(&mut self, qp_num: u32) -> Option<Arc<TrackedQp>> {
        Some(
            self.qps
                .cursor_lower_bound_mut(&qp_num)?
                .current()
                .1
                .qp
                .clone(),
        )
    }
}
