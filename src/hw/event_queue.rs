// SPDX-License-Identifier: GPL-2.0

//! Event queues, each with an interrupt of its own.

use kernel::{
    prelude::*,
    str::CString,
    sync::Arc,
    time::Delta, //
};

use super::{
    card::Shared,
    parent::{
        BaseQueue,
        Interrupt, //
    },
    Inbox, //
};
use crate::{
    fw::{
        eqe::{
            Eqe,
            Event, //
        },
        identity::ENGINES,
    },
    os::{
        self,
        irq,
        new_irq_lock,
        IrqLock,
        Job, //
    },
};

const ENTRIES: u32 = 1023;

/// Events that are served with interrupts off before the interrupt's thread takes over.
const INTERRUPT_BUDGET: usize = 16;

/// Each engine has one queue for the events of its QPs, and at least one for completions.
const MIN_QUEUES: usize = 2 * ENGINES;
const MAX_QUEUES: usize = 32;

/// How long a lost interrupt can hold up its queue.
pub(super) const WATCH_PERIOD: Delta = Delta::from_secs(1);

#[pin_data]
struct EventQueue {
    #[pin]
    inbox: IrqLock<Inbox<Eqe>>,
    interrupt: Interrupt,
    shared: Arc<Shared>,
}

impl EventQueue {
    /// Serves a budget of events, and returns whether there may be more.
    fn serve(&self) -> bool {
        for _ in 0..INTERRUPT_BUDGET {
            let Some(entry) = self.inbox.lock().pop() else {
                self.interrupt.unmask();
                return false;
            };
            let Some(event) = entry.event() else {
                self.shared
                    .ignore(fmt!("unknown event {:#x}", entry.word.get()));
                continue;
            };
            self.shared.tally.count_event(event);
            match event {
                Event::CqNotify | Event::CqError => &self.shared.cq_listeners,
                _ => &self.shared.qp_listeners,
            }
            .deliver(entry.queue_id(), event);
        }
        true
    }
}

impl irq::Handler for EventQueue {
    fn handle(&self) -> bool {
        self.serve()
    }

    fn finish(&self) {
        while self.serve() && self.shared.is_running() {
            os::reschedule();
        }
    }
}

impl AsRef<Interrupt> for EventQueue {
    fn as_ref(&self) -> &Interrupt {
        &self.interrupt
    }
}

/// The event queues of a card. As a job, it looks for events whose interrupt was lost.
pub(super) struct EventQueues {
    queues: KVec<irq::Registration<EventQueue>>,
    first_id: u32,
}

impl EventQueues {
    /// Makes the rings and takes the interrupts. The card learns of them in `start`.
    pub(super) fn new(shared: &Arc<Shared>) -> Result<Self> {
        let parent = &shared.parent;
        let ids = &shared.limits.eqs;
        let wanted = ids.len().min(parent.interrupts() as usize).min(MAX_QUEUES);
        if wanted < MIN_QUEUES {
            dev_err!(
                parent.device(),
                "RDMA needs {} event queues, each with a CPU and an interrupt; there are {}\n",
                MIN_QUEUES,
                wanted
            );
            return Err(EINVAL);
        }

        let mut queues = KVec::with_capacity(wanted, GFP_KERNEL)?;
        for id in ids.clone().take(wanted) {
            let interrupt = match Interrupt::new(parent) {
                Err(ENOSPC) if queues.len() >= MIN_QUEUES => break,
                other => other?,
            };
            let inbox = Inbox::new(parent, ENTRIES)?;
            let queue = pin_init!(EventQueue {
                inbox <- new_irq_lock!(inbox),
                interrupt,
                shared: shared.clone(),
            });
            let name = CString::try_from_fmt(fmt!("{}-eq{}", parent.device().name(), id))?;
            let queue = Interrupt::serve(name, KBox::pin_init(queue, GFP_KERNEL)?)?;
            queues.push(queue, GFP_KERNEL)?;
        }
        Ok(Self {
            queues,
            first_id: ids.start,
        })
    }

    pub(super) fn start(&self) -> Result {
        for (id, queue) in (self.first_id..).zip(&self.queues) {
            let ring = queue.inbox.lock().ring().place();
            let interrupt = &queue.interrupt;
            queue
                .shared
                .parent
                .create_queue(BaseQueue::Events, id, interrupt.index(), ring)?;
            interrupt.unmask();
        }
        Ok(())
    }

    pub(super) fn completion_vectors(&self) -> u32 {
        (self.queues.len() - ENGINES) as u32
    }

    /// The queue for the notifications of a CQ on `engine`.
    pub(super) fn for_completions(&self, vector: u32, engine: usize) -> u32 {
        let groups = self.queues.len() / ENGINES - 1;
        self.first_id + ((vector as usize % groups + 1) * ENGINES + engine) as u32
    }
}

impl Job for EventQueues {
    fn run(&self) -> Option<Delta> {
        for queue in &self.queues {
            if queue.shared.is_running() && queue.inbox.lock().has_entry() {
                queue.wake_thread();
            }
        }
        Some(WATCH_PERIOD)
    }
}
