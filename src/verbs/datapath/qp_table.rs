// SPDX-License-Identifier: GPL-2.0

//! The QPs that complete into one kernel CQ, and the dispatch of the CQ's entries to them.

use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::Arc, //
};

use super::{
    queue::{
        Phase,
        Unexpected, //
    },
    work_queues::WorkQueues, //
};
use crate::{
    fw::cqe::{
        Cqe,
        CqeType, //
    },
    hw::{
        Card,
        CompletionRing, //
    },
    rdma::wc::WcArray, //
};

/// A QP, and which of its queues complete into this CQ.
pub(super) struct QpEntry {
    pub(super) queues: Arc<WorkQueues>,
    pub(super) is_send_cq: bool,
    pub(super) is_recv_cq: bool,
}

impl QpEntry {
    /// Names the QP for the completions that its queues push next.
    #[inline(always)]
    #[expect(
        unsafe_code,
        reason = "types cannot tie a request's id to its queue for free"
    )]
    fn name_in(&self, wc: &mut WcArray<'_>) {
        // SAFETY: This file gives `wc` only to the queues of the entry that it has named last, and only
        // as `is_send_cq` and `is_recv_cq` allow. A queue keeps an id once nothing can refuse the
        // request, and forgets it at a reset. `SendQueue::report` looks at `signaled`, and
        // `RecvQueue::received` at the length.
        unsafe { wc.set_qp(&self.queues.events) };
    }

    /// Flushes the QP's stopped queues. Returns whether `wc` was too small for all their requests.
    fn flush(&self, wc: &mut WcArray<'_>) -> bool {
        self.name_in(wc);
        let sends_left = self.is_send_cq && {
            let mut send = self.queues.sq.lock();
            send.phase.has_stopped() && send.report(wc, true)
        };
        sends_left
            || self.is_recv_cq && {
                let mut receive = self.queues.rq.lock();
                receive.phase.has_stopped() && receive.flush(wc)
            }
    }
}

/// Takes a ring's entries during one poll. Consecutive entries for one queue share one lookup and
/// one lock.
struct RingReader<'a> {
    ring: &'a mut CompletionRing<Cqe>,
    /// How many more entries to take. A poll takes one lap at most, whatever the card writes
    /// meanwhile.
    budget: u16,
    card: &'a Card,
}

impl RingReader<'_> {
    #[inline(always)]
    fn next_if(&mut self, wc: &WcArray<'_>, wanted: impl FnOnce(&Cqe) -> bool) -> Option<Cqe> {
        if self.budget == 0 || wc.is_full() {
            return None;
        }
        let entry = self.ring.pop_if(wanted)?;
        self.budget -= 1;
        Some(entry)
    }

    /// Calls `take` for `first`, and for the following entries of the same kind and queue.
    #[inline(always)]
    fn run(
        &mut self,
        first: Cqe,
        wc: &mut WcArray<'_>,
        mut take: impl FnMut(&Cqe, &mut WcArray<'_>) -> Result<(), Unexpected>,
    ) {
        let mut next = Some(first);
        while let Some(entry) = next {
            if let Err(why) = take(&entry, wc) {
                ignore(self.card, first.qid(), why);
            }
            next = self.next_if(wc, |entry| entry.is_like(&first));
        }
    }
}

#[cold]
fn ignore(card: &Card, qp_num: u32, Unexpected(why): Unexpected) {
    if qp_num != Cqe::NO_QID {
        card.ignore(fmt!("a completion for QP {}: {}", qp_num, why));
    }
}

/// The QPs by number. Each is in one of the trees, and moves between them without allocating.
pub(super) struct QpTable {
    quiet: RBTree<u32, QpEntry>,
    /// The QPs that may have requests to flush.
    stopped: RBTree<u32, QpEntry>,
    /// The QP whose finished sends did not all fit into the last poll.
    unfinished: Option<u32>,
}

impl QpTable {
    pub(super) fn new() -> Self {
        Self {
            quiet: RBTree::new(),
            stopped: RBTree::new(),
            unfinished: None,
        }
    }

    pub(super) fn insert(
        &mut self,
        node: RBTreeNode<u32, QpEntry>,
    ) -> Option<RBTreeNode<u32, QpEntry>> {
        self.quiet.insert(node)
    }

    pub(super) fn remove(&mut self, qp_num: u32) -> Option<RBTreeNode<u32, QpEntry>> {
        self.quiet
            .remove_node(&qp_num)
            .or_else(|| self.stopped.remove_node(&qp_num))
    }

    #[inline(always)]
    fn get(&self, qp_num: u32) -> Option<&QpEntry> {
        self.quiet
            .get(&qp_num)
            .or_else(|| self.stopped.get(&qp_num))
    }

    #[cold]
    pub(super) fn mark_stopped(&mut self, qp_num: u32) {
        if let Some(node) = self.quiet.remove_node(&qp_num) {
            self.stopped.insert(node);
        }
    }

    /// Returns whether a poll may find something even if the rings are empty.
    pub(super) fn hold_completions(&self) -> bool {
        self.unfinished.is_some() || !self.stopped.is_empty()
    }

    #[inline(always)]
    fn note(&mut self, qp_num: u32, phase: Phase, unfinished: bool) {
        if unfinished {
            self.unfinished = Some(qp_num);
        }
        if phase.has_stopped() {
            self.mark_stopped(qp_num);
        }
    }

    /// Reports the finished sends for which the last poll had no room.
    #[inline(always)]
    pub(super) fn resume(&mut self, wc: &mut WcArray<'_>) {
        if let Some(qp_num) = self.unfinished {
            self.resume_at(qp_num, wc);
        }
    }

    #[cold]
    fn resume_at(&mut self, qp_num: u32, wc: &mut WcArray<'_>) {
        self.unfinished = None;
        // The QP may have left since, and its number may be another's.
        let Some(qp) = self.get(qp_num).filter(|qp| qp.is_send_cq) else {
            return;
        };
        qp.name_in(wc);
        let mut send = qp.queues.sq.lock();
        let unfinished = send.report(wc, false);
        let phase = send.phase;
        drop(send);
        self.note(qp_num, phase, unfinished);
    }

    /// Dispatches the entries of `ring` while `wc` has room.
    #[inline(always)]
    pub(super) fn serve(
        &mut self,
        ring: &mut CompletionRing<Cqe>,
        wc: &mut WcArray<'_>,
        card: &Card,
    ) {
        let budget = ring.ring().geometry().mask();
        let mut entries = RingReader { ring, budget, card };
        while let Some(first) = entries.next_if(wc, |_| true) {
            let qp_num = first.qid();
            let Some(qp) = self.get(qp_num) else {
                ignore(card, qp_num, Unexpected("the QP does not use this CQ"));
                continue;
            };
            qp.name_in(wc);
            let mut unfinished = false;
            let phase = match first.cqe_type() {
                Some(CqeType::Recv) if qp.is_recv_cq => {
                    let mut receive = qp.queues.rq.lock();
                    entries.run(first, wc, |entry, wc| receive.complete(entry, wc));
                    receive.phase
                }
                Some(kind @ (CqeType::SendMsn | CqeType::SendNpg)) if qp.is_send_cq => {
                    let mut send = qp.queues.sq.lock();
                    entries.run(first, wc, |entry, wc| {
                        let result = match kind {
                            CqeType::SendMsn => send.complete_msn(entry),
                            _ => send.complete_npg(entry),
                        };
                        unfinished = send.report(wc, false);
                        result
                    });
                    send.phase
                }
                _ => {
                    ignore(card, qp_num, Unexpected("it is of the wrong kind"));
                    continue;
                }
            };
            self.note(qp_num, phase, unfinished);
        }
    }

    /// Flushes stopped queues while `wc` has room. The rings must have been served.
    #[inline(always)]
    pub(super) fn flush(&mut self, wc: &mut WcArray<'_>) {
        if !self.stopped.is_empty() && !wc.is_full() {
            self.flush_stopped(wc);
        }
    }

    #[cold]
    fn flush_stopped(&mut self, wc: &mut WcArray<'_>) {
        while let Some(cursor) = self.stopped.cursor_front_mut() {
            if cursor.current().1.flush(wc) {
                break;
            }
            self.quiet.insert(cursor.remove_current().1);
        }
    }
}
