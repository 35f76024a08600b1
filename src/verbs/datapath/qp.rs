// SPDX-License-Identifier: GPL-2.0

//! The two queues of a kernel QP, joined to their CQs.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    encode::{
        Driver,
        Encoder, //
    },
    qp_table::QpEntry,
    queue::Phase,
    recv::RecvQueue,
    send::SendQueue,
    work_queues::WorkQueues,
    KernelCq, //
};
use crate::{
    fw::wqe::Format,
    hw::{
        counts::Counts,
        Card,
        Doorbell,
        Ring, //
    },
    os::new_irq_lock,
    rdma::{
        qp::QpInitAttr,
        qp_attr::QpState,
        wr::{
            RecvWrList,
            SendWrList, //
        },
    },
};

/// What the send queue or the receive queue of a new [`KernelQp`] is made of.
pub(in crate::verbs) struct WorkQueue {
    pub(in crate::verbs) ring: Ring,
    pub(in crate::verbs) format: Format,
    pub(in crate::verbs) cq: Arc<KernelCq>,
}

/// The data path of a QP that the kernel posts to.
///
/// Dropping it cancels the QP's completions, so the QP must be off the card first. The drop may
/// sleep.
pub(in crate::verbs) struct KernelQp {
    qp_num: u32,
    queues: Arc<WorkQueues>,
    send_cq: Arc<KernelCq>,
    recv_cq: Arc<KernelCq>,
    counts: Arc<Counts>,
}

impl KernelQp {
    /// Builds both queues, and adds the QP to their CQs. May sleep.
    pub(in crate::verbs) fn new<T: Driver>(
        card: &Card,
        qp_num: u32,
        attr: &QpInitAttr<'_, T>,
        sq: WorkQueue,
        rq: WorkQueue,
    ) -> Result<Arc<Self>> {
        let identity = card.identity();
        let doorbell = |qtype| Doorbell::new(card.parent(), qtype, qp_num);
        let encoder = Encoder::new(identity.version, sq.format, attr.sq_sig_all);
        let send = SendQueue::new(sq.ring, doorbell(identity.sq_qtype.qtype), encoder)?;
        let datagram = attr.qp_type.is_datagram();
        let recv = RecvQueue::new(
            rq.ring,
            doorbell(identity.rq_qtype.qtype),
            rq.format,
            datagram,
        )?;
        let queues = pin_init!(WorkQueues {
            events: attr.events.clone(),
            sq <- new_irq_lock!(send),
            rq <- new_irq_lock!(recv),
        });
        let qp = Self {
            qp_num,
            queues: Arc::pin_init(queues, GFP_KERNEL)?,
            send_cq: sq.cq,
            recv_cq: rq.cq,
            counts: card.counts().clone(),
        };
        for cq in qp.cqs() {
            let entry = QpEntry {
                queues: qp.queues.clone(),
                is_send_cq: Arc::ptr_eq(cq, &qp.send_cq),
                is_recv_cq: Arc::ptr_eq(cq, &qp.recv_cq),
            };
            cq.add(qp_num, entry)?;
        }
        Ok(Arc::new(qp, GFP_KERNEL)?)
    }

    /// Returns each of the QP's CQs once.
    fn cqs(&self) -> impl Iterator<Item = &Arc<KernelCq>> {
        let differ = !Arc::ptr_eq(&self.send_cq, &self.recv_cq);
        [&self.send_cq, &self.recv_cq]
            .into_iter()
            .take(1 + usize::from(differ))
    }

    #[inline(always)]
    pub(in crate::verbs) fn post_send<T: Driver>(&self, wrs: &mut SendWrList<'_, T>) -> Result {
        let ((posted, result), phase) = {
            let mut sq = self.queues.sq.lock();
            (sq.post(wrs), sq.phase)
        };
        self.counts.sends.add(posted.into());
        if phase.has_stopped() {
            self.send_cq.flush(self.qp_num);
        }
        result
    }

    #[inline(always)]
    pub(in crate::verbs) fn post_recv(&self, wrs: &mut RecvWrList<'_>) -> Result {
        let ((posted, result), phase) = {
            let mut rq = self.queues.rq.lock();
            (rq.post(wrs), rq.phase)
        };
        self.counts.recvs.add(posted.into());
        if phase.has_stopped() {
            self.recv_cq.flush(self.qp_num);
        }
        result
    }

    /// Opens, flushes or resets the queues, once the card has moved the QP to `state`.
    pub(in crate::verbs) fn enter(&self, state: QpState) {
        let open = |phase: &mut Phase| {
            if *phase == Phase::Closed {
                *phase = Phase::Open;
            }
        };
        match state {
            QpState::Reset => {
                self.cqs().for_each(|cq| cq.cancel(self.qp_num));
                self.queues.sq.lock().reset();
                self.queues.rq.lock().reset();
            }
            QpState::Init => open(&mut self.queues.rq.lock().phase),
            QpState::Rts => open(&mut self.queues.sq.lock().phase),
            QpState::Err => self.flush(),
            QpState::Rtr | QpState::Sqd | QpState::Sqe => {}
        }
    }

    /// Flushes both queues, which the card no longer uses. Does not sleep.
    pub(in crate::verbs) fn flush(&self) {
        self.queues.sq.lock().phase.stop();
        self.queues.rq.lock().phase.stop();
        self.cqs().for_each(|cq| cq.flush(self.qp_num));
    }

    /// Prepares QP 1 to be created again: drops the sends, keeps the receives, and mutes the
    /// doorbells. Does not sleep.
    pub(in crate::verbs) fn suspend(&self) {
        self.queues.rq.lock().doorbell.is_muted = true;
        let mut sq = self.queues.sq.lock();
        sq.doorbell.is_muted = true;
        sq.phase.stop();
        drop(sq);
        self.send_cq.flush(self.qp_num);
    }

    /// Resumes once the card has created the QP again. `may_send` says that the QP is in RTS.
    ///
    /// Fails with `EBUSY` if the owner has yet to poll the sends that were dropped.
    pub(in crate::verbs) fn resume(&self, may_send: bool) -> Result {
        let mut sq = self.queues.sq.lock();
        if !sq.is_empty() {
            return Err(EBUSY);
        }
        sq.reset();
        sq.doorbell.is_muted = false;
        if may_send {
            sq.phase = Phase::Open;
        }
        drop(sq);
        self.queues.rq.lock().resume()
    }
}

impl Drop for KernelQp {
    fn drop(&mut self) {
        self.cqs().for_each(|cq| cq.remove(self.qp_num));
    }
}
