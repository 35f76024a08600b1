// SPDX-License-Identifier: GPL-2.0

//! A kernel completion queue.

use kernel::{
    prelude::*,
    rbtree::RBTreeNode,
    sync::Arc,
    time::Delta, //
};

use super::qp_table::{
    QpEntry,
    QpTable, //
};
use crate::{
    fw::{
        cqe::Cqe,
        doorbell,
        eqe::EqeEvent, //
    },
    hw::{
        Card,
        CompletionRing,
        Doorbell,
        EventHandler, //
    },
    os::{
        new_irq_lock,
        IrqLock,
        Work,
        WorkHandler, //
    },
    rdma::{
        cq::Notify,
        event::CqEvents,
        wc::WcArray, //
    },
};

/// Passes on the events of a CQ's rings. As a work item, it announces the driver's own flushes.
pub(in crate::verbs) struct CqHandler(pub(in crate::verbs) CqEvents);

impl EventHandler for CqHandler {
    fn event(&self, event: EqeEvent) {
        match event {
            EqeEvent::CqErr => self.0.error(),
            _ => self.0.comp(),
        }
    }
}

impl WorkHandler for Arc<CqHandler> {
    fn run(self: &Work<Self>) -> Option<Delta> {
        self.0.comp();
        None
    }
}

/// The ring on one UDMA.
struct UdmaCq {
    ring: CompletionRing<Cqe>,
    doorbell: Doorbell,
    /// The consumer index that the card knows.
    reported_index: u16,
    /// How far `reported_index` may lag: half of the entries beyond those that the owner asked for.
    max_lag: u16,
    arms_any: u16,
    arms_solicited: u16,
}

impl UdmaCq {
    #[inline(always)]
    fn report_index(&mut self, min_lag: u16) {
        let index = self.ring.index();
        if self
            .ring
            .ring()
            .geometry()
            .distance(self.reported_index, index)
            >= min_lag
        {
            self.reported_index = index;
            self.doorbell.ring(doorbell::DbellRing::Index, index);
        }
    }
}

struct CqState {
    lower: UdmaCq,
    /// The second ring, if the card has two UDMAs.
    upper: Option<UdmaCq>,
    /// Whether `upper` is polled first. This alternates, so that neither ring starves.
    swapped: bool,
    qps: QpTable,
}

impl CqState {
    fn udmas(&mut self) -> impl Iterator<Item = &mut UdmaCq> {
        [Some(&mut self.lower), self.upper.as_mut()]
            .into_iter()
            .flatten()
    }
}

/// The id and the memory of a ring.
type Memory = (u32, CompletionRing<Cqe>);

#[pin_data]
pub(in crate::verbs) struct KernelCq {
    /// Notifies the owner of flushes. A verb that causes a flush must not call the handler itself.
    #[pin]
    comp_work: Work<Arc<CqHandler>>,
    #[pin]
    state: IrqLock<CqState>,
    card: Arc<Card>,
}

impl KernelCq {
    /// Returns a CQ for `entries` completions, with a ring on each UDMA.
    pub(in crate::verbs) fn new(
        card: &Arc<Card>,
        (lower, upper): (Memory, Option<Memory>),
        entries: u32,
        handler: Arc<CqHandler>,
    ) -> Result<Arc<Self>> {
        let udma_cq = |(id, ring): Memory| UdmaCq {
            doorbell: Doorbell::new(card.parent(), card.identity().cq_qtype.qtype, id),
            reported_index: 0,
            max_lag: (ring.ring().geometry().mask().saturating_sub(entries as u16) / 2).max(1),
            arms_any: 0,
            arms_solicited: 0,
            ring,
        };
        let state = CqState {
            lower: udma_cq(lower),
            upper: upper.map(udma_cq),
            swapped: false,
            qps: QpTable::new(),
        };
        let cq = try_pin_init!(Self {
            comp_work <- Work::new(Some(card.parent().workqueue().clone()), handler),
            state <- new_irq_lock!(state),
            card: card.clone(),
        });
        Arc::pin_init(cq, GFP_KERNEL)
    }

    /// Empties the rings after a reset of the card, and mutes the doorbells until
    /// [`KernelCq::resume`]. The requests of the lost entries are flushed or posted again.
    pub(in crate::verbs) fn suspend(&self) {
        for udma_cq in self.state.lock().udmas() {
            udma_cq.doorbell.is_muted = true;
            udma_cq.ring.rewind();
        }
    }

    /// Resumes once the card has created the rings again. The owner is notified, so that it rearms
    /// the CQ.
    pub(in crate::verbs) fn resume(&self) {
        for udma_cq in self.state.lock().udmas() {
            udma_cq.doorbell.is_muted = false;
            udma_cq.reported_index = 0;
            udma_cq.arms_any = 0;
            udma_cq.arms_solicited = 0;
        }
        self.comp_work.schedule(Delta::ZERO);
    }

    /// Returns how many slots each ring has.
    pub(in crate::verbs) fn depth(&self) -> u32 {
        self.state.lock().lower.ring.ring().geometry().depth()
    }

    /// Copies the entries of the ring on `udma`, from slot `first` on.
    pub(in crate::verbs) fn read(&self, udma: usize, first: u16, out: &mut [u8]) -> Result {
        let mut state = self.state.lock();
        let udma_cq = state.udmas().nth(udma).ok_or(EINVAL)?;
        udma_cq.ring.ring().read(first, out)
    }

    pub(super) fn add(&self, qp_num: u32, qp: QpEntry) -> Result {
        let node = RBTreeNode::new(qp_num, qp, GFP_KERNEL)?;
        // An entry must be dropped after the lock is released.
        let _replaced = self.state.lock().qps.insert(node);
        Ok(())
    }

    /// Forgets a QP that is no longer on the card. May sleep.
    pub(super) fn remove(&self, qp_num: u32) {
        self.cancel(qp_num);
        let _node = self.state.lock().qps.remove(qp_num);
    }

    /// Cancels the waiting completions of a QP for which the card will write no more.
    pub(super) fn cancel(&self, qp_num: u32) {
        for udma_cq in self.state.lock().udmas() {
            udma_cq.ring.edit_waiting(|entry| {
                if entry.qid() == qp_num {
                    entry.cancel();
                }
            });
        }
    }

    /// Makes the next polls flush the stopped queues of a QP.
    #[cold]
    pub(super) fn flush(&self, qp_num: u32) {
        self.state.lock().qps.mark_stopped(qp_num);
        self.comp_work.schedule(Delta::ZERO);
    }

    #[inline(always)]
    pub(in crate::verbs) fn poll_cq(&self, wc: &mut WcArray<'_>) {
        let mut state = self.state.lock();
        let CqState {
            lower,
            upper,
            swapped,
            qps,
        } = &mut *state;
        qps.resume(wc);
        *swapped = !*swapped;
        let (mut udma_cq, mut next) = match upper {
            Some(upper) if *swapped => (upper, Some(lower)),
            upper => (lower, upper.as_mut()),
        };
        // A `for` over an array of the two costs each poll more instructions.
        loop {
            if udma_cq.ring.has_entry() {
                qps.serve(&mut udma_cq.ring, wc, &self.card);
                udma_cq.report_index(udma_cq.max_lag);
                if wc.is_full() {
                    return;
                }
            }
            let Some(other) = next.take() else { break };
            udma_cq = other;
        }
        qps.flush(wc);
    }

    /// Returns whether a poll may find something now.
    pub(in crate::verbs) fn req_notify_cq(&self, notify: Notify) -> bool {
        let mut state = self.state.lock();
        for udma_cq in state.udmas() {
            // The card notifies at once if it has written beyond the index that it was told.
            udma_cq.report_index(1);
            let (ring, count) = match notify {
                Notify::NextComp => (doorbell::DbellRing::ArmAny, &mut udma_cq.arms_any),
                Notify::Solicited => (
                    doorbell::DbellRing::ArmSolicited,
                    &mut udma_cq.arms_solicited,
                ),
            };
            *count = udma_cq.ring.ring().geometry().next(*count);
            udma_cq.doorbell.ring(ring, *count);
        }
        let held_by_host = state.qps.hold_completions();
        if held_by_host {
            self.comp_work.schedule(Delta::ZERO);
        }
        held_by_host || state.udmas().any(|udma_cq| udma_cq.ring.has_entry())
    }
}
