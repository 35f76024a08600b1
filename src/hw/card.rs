// SPDX-License-Identifier: GPL-2.0

//! The card's RDMA function as a whole: starting it, stopping it, and starting it again.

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
    lif::{
        Generation,
        Lif, //
    },
    lifecycle::{
        FailureHandler,
        Lifecycle, //
    },
    CardLog,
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
};

const MAX_ADMIN_QUEUES: usize = 4;
/// The longest time for which a lost interrupt holds up its queue.
const WATCH_PERIOD: Delta = Delta::from_secs(1);

/// Finds events whose interrupt was lost, and overdue commands whose sender has given up. Dropping
/// the watchdog stops the card.
struct Watchdog {
    lif: Arc<Lif>,
    lifecycle: Arc<Lifecycle>,
    commands: Arc<Commands>,
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.lifecycle.stop();
    }
}

impl WorkHandler for Watchdog {
    fn run(self: &Work<Self>) -> Option<Delta> {
        let generation = self.lif.started.get()?;
        if let Some(cause) = self.commands.overdue(self.lif.command_timeout()) {
            self.lifecycle.fail(generation, cause);
        }
        self.lifecycle.serve_waiting_events();
        Some(WATCH_PERIOD)
    }
}

/// A card with its event queues and admin queues. Dropping it stops the card, and may sleep.
#[pin_data]
pub(crate) struct Card {
    /// Dropped first, so that the card is reset before its rings are freed.
    #[pin]
    watchdog: Work<Watchdog>,
    pub(super) commands: Arc<Commands>,
    #[pin]
    pub(super) admission: Admission,
    /// The handler and the id of each admin queue's CQ.
    admin_cqs: KVec<(HandlerRegistration, QueueId)>,
    /// How many event queues the firmware created at the last start.
    eq_count: Atomic<u32>,
    /// The ids for new objects.
    pub(crate) ids: IdPools,
    pub(super) lifecycle: Arc<Lifecycle>,
    pub(super) lif: Arc<Lif>,
}

impl Card {
    /// Returns a running card. May sleep, and fails as [`Card::reset`] and [`Card::start`] do, or
    /// with `EINVAL` if the firmware's identity is unusable.
    ///
    /// `parent` must have no other `Card`.
    pub(crate) fn new(parent: Arc<Parent>) -> Result<Arc<Self>> {
        let lif = Lif::new(parent)?;
        let lifecycle = Lifecycle::new(&lif)?;
        let ids = IdPools::new(&lif)?;
        let mut queues = KVec::new();
        let mut cq_ids = KVec::new();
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
        // An earlier driver may have left objects on the card.
        card.reset()?;
        // Start only now, so that dropping `card` after an error takes the rings back from the
        // firmware.
        let generation = card.start()?;
        card.open(generation)?;
        Ok(card)
    }

    /// Resets the RDMA function of a card that is not started. May sleep.
    ///
    /// # Errors
    ///
    /// `EBUSY` if a verb from before the last stop still has its tag, and the Ethernet driver's
    /// error, which is logged.
    pub(crate) fn reset(&self) -> Result {
        self.parent().reset().inspect_err(|error| {
            self.log().error(fmt!(
                "the firmware did not reset its RDMA function ({:?})",
                error
            ))
        })?;
        // The reset at the stop may have failed, and then the flush has not begun.
        self.lifecycle.flusher.begin();
        self.commands.rewind()?;
        self.ids.after_reset();
        Ok(())
    }

    /// Creates the event queues and admin queues of a card that has been reset. May sleep.
    ///
    /// Until [`Card::open`], only the caller can send commands. The caller must stop the card even
    /// if this fails.
    ///
    /// # Errors
    ///
    /// `EINVAL` if there are too few interrupts, `ENOMEM`, and the Ethernet driver's error for a
    /// command that failed. All are logged.
    pub(crate) fn start(&self) -> Result<Generation> {
        let wanted = EventQueues::available(&self.lif)?;
        self.create_queues(wanted).inspect_err(|error| {
            self.log()
                .error(fmt!("the firmware did not create its queues: {:?}", error))
        })
    }

    fn create_queues(&self, wanted_eqs: usize) -> Result<Generation> {
        let (generation, eq_count) = self.lifecycle.start(wanted_eqs)?;
        self.eq_count.store(eq_count, Relaxed);
        self.watchdog.schedule(WATCH_PERIOD);
        for queue in 0..self.admin_cqs.len() {
            self.commands.start(queue, self.eq_for(queue as u32, 0))?;
        }
        Ok(generation)
    }

    /// Lets all verbs use the card, or fails with `ENODEV` if it has stopped again. May sleep.
    pub(crate) fn open(&self, generation: Generation) -> Result {
        self.lifecycle.open(generation)
    }

    /// Returns the event queue for the notifications of a CQ on `udma`.
    pub(super) fn eq_for(&self, comp_vector: u32, udma: usize) -> u32 {
        let count = self.eq_count.load(Relaxed);
        let udma_count = self.udma_count();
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
    pub(crate) fn log(&self) -> &CardLog {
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

    /// Returns what the driver has counted since the probe.
    pub(crate) fn counts(&self) -> &Arc<Counts> {
        &self.lif.counts
    }

    /// Returns how many completion vectors the event queues give.
    pub(crate) fn num_comp_vectors(&self) -> u32 {
        self.eq_count.load(Relaxed).saturating_sub(MAX_UDMAS as u32)
    }

    /// Counts and logs a completion that matches no request. Does not sleep.
    pub(crate) fn ignore(&self, what: fmt::Arguments<'_>) {
        self.lif.ignore(what);
    }

    /// Returns false from the moment that the card stops until it is open again.
    pub(crate) fn is_running(&self) -> bool {
        self.lif.running.get().is_some()
    }

    /// Calls `announce` if the card is running, and keeps the card from stopping meanwhile.
    /// `announce` must therefore send no command. May sleep.
    pub(crate) fn if_running(&self, announce: impl FnOnce()) {
        self.lifecycle.if_running(announce);
    }

    /// Returns how long the firmware was silent, if that is why the card is stopped. May sleep.
    pub(crate) fn fatal_silence(&self) -> Option<Delta> {
        self.lifecycle.fatal_silence()
    }

    /// Returns the generation for a new object, or fails with `ENODEV` if the card is not running.
    pub(crate) fn generation(&self) -> Result<Generation> {
        self.lif.running.get().ok_or(ENODEV)
    }

    /// Sets the handler of failures, and calls it at once if the card has already failed. May
    /// sleep.
    pub(crate) fn set_failure_handler(&self, handler: Option<Arc<dyn FailureHandler>>) {
        self.lifecycle.set_handler(handler);
    }

    /// Resets the card if it is started. May sleep.
    ///
    /// Afterwards, modifying an object fails, and destroying one needs no command.
    pub(crate) fn stop(&self) {
        self.lifecycle.stop();
    }

    /// Writes why the card has failed, and what its queues were doing. May sleep.
    pub(crate) fn describe_failure(&self, dump: &mut Coredump) {
        if let Some(time) = self.lifecycle.describe_failure(dump) {
            self.commands.describe(dump, time);
        }
    }
}
