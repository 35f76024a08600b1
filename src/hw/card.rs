// SPDX-License-Identifier: GPL-2.0

//! The card's RDMA function as a whole, from its start to its stop.

use kernel::{
    fmt,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
    time::Delta, //
};

use super::{
    admin_queue::AdminQueue,
    admission::Admission,
    commands::{
        AdminCqHandler,
        Commands, //
    },
    counts::Counts,
    event_queue::{
        self,
        EventQueues, //
    },
    handlers::HandlerRegistration,
    ids::{
        IdPools,
        QueueId, //
    },
    lif::Lif,
    lifecycle::{
        Cause,
        Lifecycle, //
    },
    Log,
    Parent, //
};
use crate::{
    fw::identity::{
        Identity,
        Limits,
        MAX_UDMAS, //
    },
    os::{
        Coredump,
        Work,
        WorkHandler, //
    },
    params, //
};

const MAX_ADMIN_QUEUES: usize = 4;
/// How long a lost interrupt can hold up its queue.
const WATCH_PERIOD: Delta = Delta::from_secs(1);

/// Looks for what nobody else is waiting for: events whose interrupt was lost, and commands whose
/// sender has given up. Dropping it stops the card.
struct Watchdog {
    lif: Arc<Lif>,
    lifecycle: Arc<Lifecycle>,
    commands: Arc<Commands>,
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.lifecycle.stop(None);
    }
}

impl WorkHandler for Watchdog {
    fn run(self: &Work<Self>) -> Option<Delta> {
        let limit = params::admin_timeout();
        if let Some(opcode) = self.commands.overdue(limit) {
            self.lifecycle.stop(Some(Cause::Unanswered(opcode, limit)));
        }
        self.lifecycle.serve_waiting_events();
        self.lif.is_running().then_some(WATCH_PERIOD)
    }
}

/// A card whose event queues and admin queues are running. Dropping it stops the card, and may sleep.
#[pin_data]
pub(crate) struct Card {
    /// First, so that the card has let go of the rings before they are freed.
    #[pin]
    watchdog: Work<Watchdog>,
    pub(super) commands: Arc<Commands>,
    #[pin]
    pub(super) admission: Admission,
    /// One for each admin queue.
    admin_cqs: KVec<(HandlerRegistration, QueueId)>,
    /// How many the firmware has made. It is fixed once the card has started.
    eq_count: Atomic<u32>,
    /// The ids for new objects.
    pub(crate) ids: IdPools,
    pub(super) lifecycle: Arc<Lifecycle>,
    pub(super) lif: Arc<Lif>,
}

impl Card {
    /// Resets the card's RDMA function, and creates its event queues and admin queues. May sleep.
    ///
    /// No other `Card` of `parent` may be running.
    ///
    /// # Errors
    ///
    /// `EINVAL` if the firmware's identity is unusable or there are too few interrupts, `ENOMEM`, and
    /// the Ethernet driver's error for a command that failed. All but `ENOMEM` are logged.
    pub(crate) fn new(parent: Arc<Parent>) -> Result<Arc<Self>> {
        let lif = Lif::new(parent)?;
        let (lifecycle, ids) = (Lifecycle::new(&lif)?, IdPools::new(&lif)?);
        let (mut queues, mut cq_ids) = (KVec::new(), KVec::new());
        for id in lif.limits.aqs.clone().take(MAX_ADMIN_QUEUES) {
            let cq_id = ids.take_cq(0)?;
            queues.push(AdminQueue::new(&lif, id, cq_id.get())?, GFP_KERNEL)?;
            cq_ids.push(cq_id, GFP_KERNEL)?;
        }
        let commands = Commands::new(&lif, queues)?;
        let mut admin_cqs = KVec::new();
        for (queue, cq_id) in cq_ids.into_iter().enumerate() {
            let commands = commands.clone();
            let handler = Arc::new(AdminCqHandler { commands, queue }, GFP_KERNEL)?;
            let registration = lif.cq_handlers.register(cq_id.get(), handler)?;
            admin_cqs.push((registration, cq_id), GFP_KERNEL)?;
        }
        let watchdog = Watchdog {
            lif: lif.clone(),
            lifecycle: lifecycle.clone(),
            commands: commands.clone(),
        };
        let card = try_pin_init!(Self {
            watchdog <- Work::new(Some(lif.parent.workqueue().clone()), watchdog),
            commands,
            admission <- Admission::new(),
            admin_cqs,
            eq_count: Atomic::new(0),
            ids,
            lifecycle,
            lif,
        });
        let card = Arc::pin_init(card, GFP_KERNEL)?;
        let eq_count = EventQueues::available(&card.lif)?;
        // Only now does the card get the rings, so that dropping `card` takes them back.
        card.start(eq_count).inspect_err(|error| {
            card.log()
                .error(fmt!("the firmware did not create its queues: {:?}", error))
        })?;
        Ok(card)
    }

    fn start(&self, eq_count: usize) -> Result {
        self.eq_count
            .store(self.lifecycle.start(eq_count)?, Relaxed);
        self.watchdog.schedule(WATCH_PERIOD);
        for queue in 0..self.admin_cqs.len() {
            self.commands.start(queue, self.eq_for(queue as u32, 0))?;
        }
        Ok(())
    }

    /// Returns the event queue for the notifications of a CQ on `udma`.
    pub(super) fn eq_for(&self, comp_vector: u32, udma: usize) -> u32 {
        let (count, udma_count) = (self.eq_count.load(Relaxed), self.udma_count());
        event_queue::for_completions(count, udma_count as u32, comp_vector) + udma as u32
    }

    /// Returns how many UDMAs the card has: one or two.
    pub(crate) fn udma_count(&self) -> usize {
        self.limits().qps.udma_count()
    }

    /// Returns the Ethernet driver's side of the card.
    pub(crate) fn parent(&self) -> &Arc<Parent> {
        &self.lif.parent
    }

    /// Returns the card's log.
    pub(crate) fn log(&self) -> &Log {
        &self.lif.parent.log
    }

    /// Returns the firmware's identity, which has passed its check.
    pub(crate) fn identity(&self) -> &Identity {
        &self.lif.identity
    }

    /// Returns the sizes that follow from the identity.
    pub(crate) fn limits(&self) -> &Limits {
        &self.lif.limits
    }

    /// Returns what the driver has counted since the card started.
    pub(crate) fn counts(&self) -> &Arc<Counts> {
        &self.lif.counts
    }

    /// Returns how many completion vectors the event queues give.
    pub(crate) fn num_comp_vectors(&self) -> u32 {
        self.eq_count.load(Relaxed).saturating_sub(MAX_UDMAS as u32)
    }

    /// Counts and logs a completion that fits nothing. Does not sleep.
    pub(crate) fn ignore(&self, what: fmt::Arguments<'_>) {
        self.lif.ignore(what);
    }

    /// Returns false from the moment that the card fails or is told to stop.
    pub(crate) fn is_running(&self) -> bool {
        self.lif.is_running()
    }

    /// Has `report` called once the card has stopped because it failed, which may be now. May sleep.
    pub(crate) fn on_failure(&self, report: KBox<dyn Fn() + Send + Sync>) {
        self.lifecycle.on_failure(report);
    }

    /// Resets the card for good. May sleep.
    ///
    /// Creating and changing objects then fails, and destroying them needs no command.
    pub(crate) fn stop(&self) {
        self.lifecycle.stop(None);
    }

    /// Writes why the card has failed, and what its queues were doing. May sleep.
    pub(crate) fn describe_failure(&self, dump: &mut Coredump) {
        if let Some(time) = self.lifecycle.describe_failure(dump) {
            self.commands.describe(dump, time);
        }
    }
}
