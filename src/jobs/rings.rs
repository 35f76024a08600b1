// SPDX-License-Identifier: GPL-2.0

//! The file `rings` in sysfs, each read of which samples the rings of the QPs that run.
//!
//! The first read builds a list of those QPs, and the monitor drops it soon after the last. The list
//! holds only the rings' pages, so no verb waits for a sample. The counts only rise, so any number of
//! readers can share the list. `docs/jobs.md` has the format.

use core::mem;

use kernel::{
    prelude::*,
    sync::{
        atomic::Full,
        Arc, //
    },
};

use super::{
    monitor::Monitor,
    sampler::{
        Cqs,
        Record,
        SampledCq,
        SampledQp, //
    },
};
use crate::{
    os::{
        self,
        process::ExitWatch, //
    },
    rdma::{
        read_buffer::ReadBuffer,
        restrack, //
    },
};

impl Monitor {
    /// Returns a list of the QPs that run, with the counts that `old` has of them.
    #[cold]
    fn list_sampled(&self, mut old: KVVec<SampledQp>) -> Result<KVVec<SampledQp>> {
        let mut cqs = Cqs::new();
        old.retain(|qp| {
            let Some(rings) = self.in_run(qp.qp_num, qp.run, |qp| qp.rings.clone()) else {
                return false;
            };
            let mut pairs = rings.iter().flatten().zip(qp.cqs());
            pairs.all(|(ring, cq)| SampledCq::of(ring, Some(cq), &mut cqs).is_ok())
        });

        let version = self.card.identity().version;
        let mut old = old.into_iter().peekable();
        let mut qps = KVVec::new();
        for qp_num in self.qp_numbers() {
            while old.next_if(|qp| qp.qp_num < qp_num).is_some() {}
            let new = || {
                let mut ledger = self.history.ledger.lock();
                SampledQp::new(ledger.watched(qp_num)?, version, &mut cqs).ok()
            };
            if let Some(qp) = old.next_if(|qp| qp.qp_num == qp_num).or_else(new) {
                qps.push(qp, GFP_KERNEL)?;
            }
        }
        Ok(qps)
    }

    /// Samples the QPs whose records are at `offset` of the file, as many as fit `out`. May sleep.
    ///
    /// # Errors
    ///
    /// `EINVAL` for a read that starts within a record or has no room for one, and `ENOMEM`.
    pub(crate) fn read_rings(&self, offset: usize, out: &mut ReadBuffer<'_>) -> Result {
        const SIZE: usize = size_of::<Record>();
        if offset % SIZE != 0 || out.capacity() < SIZE {
            return Err(EINVAL);
        }
        let mut sampler = self.sampler.lock();
        sampler.is_in_use = true;
        if offset == 0 && (self.have_runs_changed.xchg(false, Full) || sampler.qps.is_empty()) {
            sampler.qps = self.list_sampled(mem::take(&mut sampler.qps))?;
        }

        let (is_root, user) = (os::is_host_root(), os::current_user());

        // A process's QPs often follow each other.
        let (mut owner, mut pid, mut may_know) = (core::ptr::null(), 0, false);
        for place in (offset / SIZE..sampler.qps.len()).take(out.capacity() / SIZE) {
            let qp = &sampler.qps[place];
            if Arc::as_ptr(&qp.owner) != owner {
                owner = Arc::as_ptr(&qp.owner);
                pid = qp.owner.watch.as_ref().map_or(0, ExitWatch::visible_pid);
                may_know = restrack::may_know(is_root, user == Some(qp.owner.uid), pid);
            }
            if may_know {
                out.put(&sampler.sample(place, pid));
            } else {
                out.put(&Record::default());
            }
        }
        drop(sampler);
        os::reschedule();
        Ok(())
    }
}
