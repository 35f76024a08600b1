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
    rows::Rows, //
};
use crate::stats::{
    Runtime,
    Stats,
    Sum, //
};

/// A peer's GID. A QP that has no single peer is in the row of `None`.
type PeerKey = Option<[u8; 16]>;

struct Entry<M> {
    qp: Arc<dyn Watched<M>>,
    /// Its rows. It has one for its peer once it has run, unless there was no memory.
    job: OwnerKey,
    peer: Option<PeerKey>,
}

/// The QPs that the monitor `M` follows, and their rows. Every method may sleep.
pub(crate) struct Ledger<M> {
    qps: RBTree<u32, Entry<M>>,
    pub(super) jobs: Rows<OwnerKey, Arc<Owner>>,
    pub(super) peers: Rows<PeerKey, ()>,
    stats: Arc<Stats>,
}

impl<M> Ledger<M> {
    pub(super) fn new(stats: Arc<Stats>) -> Result<Self> {
        let no_peer = stats.reader.lock().no_peer.clone();
        Ok(Self {
            qps: RBTree::new(),
            jobs: Rows::new(Sum::new(stats.qp_names().len())?),
            peers: Rows::new(no_peer),
            stats,
        })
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
        let reader = &self.stats.reader;
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let job = OwnerKey::new(kern_name);
        let row = self.jobs.join(job, || Owner::new(job, kern_name))?;
        let made = make(row.label.clone()).and_then(|qp| {
            reader.lock().add_qp(qp_num, row.sum.clone())?;
            Ok(qp)
        });
        let qp = made.inspect_err(|_| self.jobs.leave(job, reader.now()))?;
        let entry = Entry {
            qp: qp.clone(),
            job,
            peer: None,
        };
        self.qps.insert(node.into_node(qp_num, entry));
        Ok(qp)
    }

    /// Notes that a QP carries traffic from now on, and has that counted for `peer`.
    pub(crate) fn start(&mut self, qp_num: u32, peer: PeerKey) {
        let Some(entry) = self.qps.get_mut(&qp_num) else {
            return;
        };
        let (joined, sum) = match self.peers.join(peer, || Ok(())) {
            Ok(row) => (Some(peer), row.sum.clone()),
            Err(_) => (None, self.peers.other.clone()),
        };
        self.stats.reader.lock().start_qp(qp_num, sum);
        if let Some(earlier) = core::mem::replace(&mut entry.peer, joined) {
            self.peers.leave(earlier, self.stats.reader.now());
        }
    }

    /// Removes a QP. Its rows keep what it had counted at its last read.
    pub(crate) fn remove(&mut self, qp_num: u32) {
        let Some(entry) = self.qps.remove(&qp_num) else {
            return;
        };
        self.stats.reader.lock().remove_qp(qp_num);
        let now = self.stats.reader.now();
        self.jobs.leave(entry.job, now);
        if let Some(peer) = entry.peer {
            self.peers.leave(peer, now);
        }
    }

    /// Returns the QP with the lowest number from `first` on, and that number.
    pub(super) fn first_from(&self, first: u32) -> Option<(u32, Arc<dyn Watched<M>>)> {
        let cursor = self.qps.cursor_lower_bound(&first)?;
        let (&qp_num, entry) = cursor.current();
        Some((qp_num, entry.qp.clone()))
    }
}
