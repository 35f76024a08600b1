// SPDX-License-Identifier: GPL-2.0

//! What is kept about each QP whose rings are sampled, and how one sample is taken.

use core::{
    cell::Cell,
    mem,
    sync::atomic::{
        AtomicU32,
        Ordering::Relaxed, //
    },
};

use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::Arc, //
};

use super::{
    owner::Owner,
    qp::Qp, //
};
use crate::{
    hw::{
        progress::{
            self,
            Completion,
            Sends, //
        },
        CqRing,
        RingView, //
    },
    os::plain::plain_struct,
    rdma::qp_attr::QpType, //
};

plain_struct! {
    /// One QP's part of the file `rings`. A record is all zeros if the reader may not see the QP.
    #[derive(Default)]
    pub(super) struct Record {
        qp_num: u32,
        pid: u32,
        /// The low 32 bits of the time at which the QP moved to RTR.
        connected_at: u32,
        is_busy: u32,
        bytes: u64,
        announcements: u32,
        received: u32,
    }
}

/// A CQ's ring, which its QPs share. Its counts change only under the sampler's lock.
///
/// The counts use the atomics of `core`, because each use of the `kernel` crate's is a call.
pub(super) struct SampledCq {
    ring: RingView,
    position: AtomicU32,
    /// How many samples have missed completions.
    misses: AtomicU32,
}

/// The CQs by the addresses of their rings. The tree holds each ring, so that no other ring gets
/// the same address.
pub(super) type Cqs = RBTree<usize, (Arc<SampledCq>, Arc<dyn CqRing>)>;

impl SampledCq {
    /// Returns the entry for `ring` in `cqs`. If there is none, adds `old` or else a new entry.
    pub(super) fn of(
        ring: &Arc<dyn CqRing>,
        old: Option<&Arc<Self>>,
        cqs: &mut Cqs,
    ) -> Result<Arc<Self>> {
        let key = Arc::as_ptr(ring).addr();
        if let Some((cq, _)) = cqs.get(&key) {
            return Ok(cq.clone());
        }
        let cq = match old {
            Some(old) => old.clone(),
            None => {
                let ring = ring.view()?;
                let cq = Self {
                    position: AtomicU32::new(progress::cq_position(&ring)),
                    misses: AtomicU32::new(0),
                    ring,
                };
                Arc::new(cq, GFP_KERNEL)?
            }
        };
        cqs.try_create_and_insert(key, (cq.clone(), ring.clone()), GFP_KERNEL)?;
        Ok(cq)
    }

    /// Gives each new completion to its QP, which is `likely` or another of `qps`.
    #[inline(always)]
    fn follow(&self, likely: &SampledQp, qps: &[SampledQp]) {
        let last = self.position.load(Relaxed);
        let (position, has_missed) = progress::follow_cq(
            &self.ring,
            last,
            #[inline(always)]
            |qp_num, completion| {
                if likely.qp_num == qp_num {
                    likely.take(completion);
                } else if let Some(qp) = self.find(qp_num, qps) {
                    qp.take(completion);
                }
            },
        );
        self.position.store(position, Relaxed);
        if has_missed {
            self.misses.fetch_add(1, Relaxed);
        }
    }

    /// Returns the QP `qp_num`, if that QP uses this CQ. A process can write any QP's number to
    /// its own CQ.
    #[inline(never)]
    fn find<'a>(&self, qp_num: u32, qps: &'a [SampledQp]) -> Option<&'a SampledQp> {
        let place = qps.binary_search_by_key(&qp_num, |qp| qp.qp_num).ok()?;
        let is_user = |qp: &&SampledQp| qp.cqs().any(|cq| core::ptr::eq(&**cq, self));
        qps.get(place).filter(is_user)
    }
}

/// One run of a process's QP.
pub(super) struct SampledQp {
    pub(super) qp_num: u32,
    /// The number of the run.
    pub(super) run: u32,
    connected_at: u32,
    pub(super) owner: Arc<Owner>,
    ring: RingView,
    send_cq: Arc<SampledCq>,
    /// The receive CQ, or `None` if the receives complete to `send_cq` too.
    recv_cq: Option<Arc<SampledCq>>,
    sends: Sends,
    /// The message sequence number of the QP's last completion.
    completed: Cell<u32>,
    /// How many messages of data the QP has received.
    received: Cell<u32>,
    /// The `misses` of `send_cq` at the QP's last sample.
    misses: u32,
}

impl SampledQp {
    /// Starts to follow a QP. `version` is the firmware's major version. Fails if a ring cannot be
    /// read.
    pub(super) fn new(qp: &Qp, version: u8, cqs: &mut Cqs) -> Result<Self> {
        let ring = qp.hardware.send_ring_view()?;
        let [send_cq, recv_cq] = &qp.rings;
        let send_cq = SampledCq::of(send_cq.as_ref().ok_or(EINVAL)?, None, cqs)?;
        let recv_cq = recv_cq.as_ref().map(|ring| SampledCq::of(ring, None, cqs));
        let sends = Sends::new(&ring, version, qp.hardware.qp_type() == QpType::Rc);
        Ok(Self {
            qp_num: qp.hardware.qp_num(),
            run: qp.run,
            connected_at: qp.hardware.connection().connected_at as u32,
            owner: qp.owner.clone(),
            ring,
            misses: send_cq.misses.load(Relaxed),
            send_cq,
            recv_cq: recv_cq.transpose()?,
            completed: Cell::new(sends.last_msn()),
            sends,
            received: Cell::new(0),
        })
    }

    pub(super) fn cqs(&self) -> impl Iterator<Item = &Arc<SampledCq>> {
        Iterator::chain(core::iter::once(&self.send_cq), &self.recv_cq)
    }

    #[inline(always)]
    fn take(&self, completion: Completion) {
        match completion {
            Completion::Sent(msn) => self.completed.set(msn),
            Completion::ReceivedData => self.received.set(self.received.get().wrapping_add(1)),
        }
    }

    #[inline(always)]
    fn follow_cqs(&self, qps: &[Self]) {
        self.send_cq.follow(self, qps);
        if let Some(cq) = &self.recv_cq {
            cq.follow(self, qps);
        }
    }

    #[inline(always)]
    fn follow_sends(&mut self, pid: u32) -> Record {
        let sends = &mut self.sends;
        sends.follow(&self.ring);
        let misses = self.send_cq.misses.load(Relaxed);
        if mem::replace(&mut self.misses, misses) != misses {
            sends.forget_data();
        }
        Record {
            qp_num: self.qp_num,
            pid,
            connected_at: self.connected_at,
            is_busy: sends.is_busy(&self.ring, self.completed.get()).into(),
            bytes: sends.bytes,
            announcements: sends.announcements,
            received: self.received.get(),
        }
    }
}

/// The QPs whose rings are being sampled.
#[derive(Default)]
pub(super) struct Sampler {
    /// The QPs, in the order of their numbers.
    pub(super) qps: KVVec<SampledQp>,
    /// Whether the file has been read since [`Sampler::expire`] was last called.
    pub(super) is_in_use: bool,
}

impl Sampler {
    /// Samples the QP at `place` of the list, whose process has the id `pid` for the reader.
    #[inline(always)]
    pub(super) fn sample(&mut self, place: usize, pid: u32) -> Record {
        // The CQs come first, so that no completion is for a request that has not been seen.
        self.qps[place].follow_cqs(&self.qps);
        self.qps[place].follow_sends(pid)
    }

    /// Drops the list if nobody has read the file since the last call.
    pub(super) fn expire(&mut self) {
        if !mem::take(&mut self.is_in_use) {
            self.qps = KVVec::new();
        }
    }
}
