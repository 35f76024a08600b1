// SPDX-License-Identifier: GPL-2.0

//! Event queues, each with an interrupt of its own.

use kernel::{
    prelude::*,
    str::CString,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
};

use super::{
    lif::Lif,
    parent::{
        BaseQueue,
        Interrupt, //
    },
    CompletionRing,
    QueueMemory,
    Warning, //
};
use crate::{
    fw::eqe::{
        Eqe,
        EqeEvent, //
    },
    os::{
        self,
        irq,
        new_irq_lock,
        Coredump,
        IrqLock, //
    },
};

/// The ring size of the C driver, and the largest size that a ring can have.
const MIN_ENTRIES: u32 = 1023;
const MAX_ENTRIES: u32 = u16::MAX as u32;

/// Events that are served with interrupts off before the interrupt's thread takes over.
const INTERRUPT_BUDGET: usize = 16;

/// Two UDMAs each have one queue for the events of their QPs, and at least one for completions.
const MIN_QUEUES: usize = 4;
const MAX_QUEUES: usize = 32;

/// Returns the first of the queues, one for each UDMA, that serve a completion `vector`.
///
/// A CQ names its event queue by this number. As in the C driver, the identity's `qid_base` is not
/// added.
pub(super) fn for_completions(queues: u32, udma_count: u32, vector: u32) -> u32 {
    let groups = queues
        .checked_div(udma_count)
        .unwrap_or(0)
        .saturating_sub(1);
    (vector.checked_rem(groups).unwrap_or(0) + 1) * udma_count
}

#[pin_data]
struct EventQueue {
    #[pin]
    eqes: IrqLock<CompletionRing<Eqe>>,
    interrupt: Interrupt,
    /// Events have been lost, and the interrupt's thread has yet to notify every CQ.
    overrun: Atomic<bool>,
    id: u32,
    lif: Arc<Lif>,
}

impl EventQueue {
    /// Takes the next event, and notes an overrun. The card is not told what has been consumed, so
    /// it can overwrite events.
    fn pop(&self) -> Option<Eqe> {
        let mut eqes = self.eqes.lock();
        if eqes.is_lapped() {
            eqes.skip_lost_laps();
            self.overrun.store(true, Relaxed);
        }
        eqes.pop().inspect(|_| eqes.mark_previous())
    }

    /// Serves a budget of events, and returns whether there may be more.
    fn serve(&self) -> bool {
        for _ in 0..INTERRUPT_BUDGET {
            let Some(entry) = self.pop() else {
                self.interrupt.unmask();
                return false;
            };
            let Some(event) = entry.event() else {
                self.lif
                    .ignore(fmt!("unknown event {:#x}", entry.evt.get()));
                continue;
            };
            self.lif.counts.count_event(event);
            match event {
                EqeEvent::CqNotify | EqeEvent::CqErr => &self.lif.cq_handlers,
                _ => &self.lif.qp_handlers,
            }
            .deliver(entry.qid(), event);
        }
        true
    }
}

impl irq::Handler for EventQueue {
    fn handle(&self) -> bool {
        self.serve() || self.overrun.load(Relaxed)
    }

    fn finish(&self) {
        loop {
            let more = self.serve();
            if self.overrun.xchg(false, Relaxed) {
                let lif = &self.lif;
                lif.counts.eq_overruns.add(1);
                lif.parent.log.warn(Warning::EqOverrun, fmt!(
                    "event queue {} has overrun; every CQ is notified, but events of QPs may be lost",
                    self.id
                ));
                lif.cq_handlers.broadcast(EqeEvent::CqNotify);
            }
            if !more || !self.lif.is_started() {
                break;
            }
            os::reschedule();
        }
    }
}

impl AsRef<Interrupt> for EventQueue {
    fn as_ref(&self) -> &Interrupt {
        &self.interrupt
    }
}

/// The event queues of a card.
#[derive(Default)]
pub(super) struct EventQueues {
    queues: KVec<irq::Registration<EventQueue>>,
    /// Every ring that was offered to the card. The card may use a ring although its create has
    /// failed.
    rings: KVec<QueueMemory>,
    /// The id, size and consumer index of each queue when it was released.
    last_seen: [Option<(u32, u16, u16)>; MAX_QUEUES],
}

impl EventQueues {
    /// Returns how many queues the card and the host have room for, or logs that there are too few.
    pub(super) fn available(lif: &Lif) -> Result<usize> {
        let parent = &lif.parent;
        let limits = &lif.limits;
        let count = limits.eqs.len().min(parent.eq_count() as usize);
        if count < MIN_QUEUES {
            parent.log.error(fmt!(
                "RDMA needs {} event queues, each with a CPU and an interrupt; there are {}",
                MIN_QUEUES,
                count
            ));
            return Err(EINVAL);
        }
        Ok(count.min(MAX_QUEUES))
    }

    /// Creates up to `wanted` queues, and returns how many. Even if this fails, the caller must
    /// reset the card and call [`EventQueues::release`].
    pub(super) fn start(&mut self, lif: &Arc<Lif>, wanted: usize) -> Result<u32> {
        let limits = &lif.limits;
        // Room for a notification and an error from every queue of a UDMA.
        let queues = limits.cqs.per_udma().max(limits.qps.per_udma());
        let mut entries = (2 * queues - 1).clamp(MIN_ENTRIES, MAX_ENTRIES);
        for id in limits.eqs.clone().take(wanted) {
            let mut added = self.add(lif, id, entries);
            if added.is_err() && entries > MIN_ENTRIES {
                entries = MIN_ENTRIES;
                added = self.add(lif, id, entries);
            }
            match added {
                Err(_) if self.queues.len() >= MIN_QUEUES => break,
                added => added?,
            }
        }
        Ok(self.queues.len() as u32)
    }

    fn add(&mut self, lif: &Arc<Lif>, id: u32, entries: u32) -> Result {
        let parent = &lif.parent;
        let interrupt = Interrupt::new(parent)?;
        let mut eqes = CompletionRing::new(parent, entries)?;
        eqes.mark_previous();
        let index = interrupt.index();
        let ring = eqes.ring().base();
        self.rings.push(eqes.ring().memory(), GFP_KERNEL)?;
        self.queues.reserve(1, GFP_KERNEL)?;
        let queue = pin_init!(EventQueue {
            eqes <- new_irq_lock!(eqes),
            interrupt,
            overrun: Atomic::new(false),
            id,
            lif: lif.clone(),
        });
        let name = CString::try_from_fmt(fmt!("{}-eq{}", parent.auxiliary_name(), id))?;
        let queue = Interrupt::serve(name, KBox::pin_init(queue, GFP_KERNEL)?)?;
        parent.create_queue(BaseQueue::Eq, id, index, ring)?;
        queue.interrupt.unmask();
        Ok(self.queues.push(queue, GFP_KERNEL)?)
    }

    /// Wakes the thread of each queue that has events, in case its interrupt was lost.
    pub(super) fn serve_waiting(&self) {
        for queue in &self.queues {
            let eqes = queue.eqes.lock();
            if eqes.has_entry() || eqes.is_lapped() {
                queue.wake_thread();
            }
        }
    }

    /// Frees the interrupts and the rings, after a reset of the card.
    pub(super) fn release(&mut self) {
        self.last_seen = Default::default();
        for (seen, queue) in self.last_seen.iter_mut().zip(&self.queues) {
            let eqes = queue.eqes.lock();
            *seen = Some((queue.id, eqes.ring().geometry().mask(), eqes.index()));
        }
        self.queues.clear();
        self.rings.clear();
    }

    pub(super) fn describe(&self, dump: &mut Coredump) {
        for (id, entries, index) in self.last_seen.iter().flatten() {
            dump.line(fmt!(
                "event queue {}: {} entries, consumer {}",
                id,
                entries,
                index
            ));
        }
    }
}
