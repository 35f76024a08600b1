// SPDX-License-Identifier: GPL-2.0

//! The card's RDMA function as a whole: bringing it up, its ids, and stopping it.

use kernel::{
    fmt, new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        Mutex, //
    },
    time::{
        Delta,
        Instant,
        Monotonic, //
    },
};

use super::{
    admin_queue::AdminQueue,
    admission::Admission,
    commands::{
        AdminListener,
        Commands, //
    },
    cq::CqId,
    event_queue::{
        self,
        EventQueues, //
    },
    listeners::{
        Listeners,
        Subscription, //
    },
    parent::DoorbellPages,
    tally::Tally,
    DoorbellPage,
    Parent, //
};
use crate::{
    fw::{
        admin::Opcode,
        identity::{
            EngineIds,
            Identity,
            Limits,
            ENGINES, //
        },
        qp::GSI_ID,
    },
    os::{
        module,
        Coredump,
        IdPool,
        Job,
        Work, //
    },
};

const MAX_ADMIN_QUEUES: usize = 4;

/// How long a lost interrupt can hold up its queue.
const WATCH_PERIOD: Delta = Delta::from_secs(1);

/// Why a card has failed.
#[derive(Clone, Copy)]
pub(super) enum Cause {
    Unanswered(Opcode, Delta),
    /// A destroy, for an object whose memory has to go.
    Refused(Opcode),
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unanswered(opcode, limit) => out.write_fmt(fmt!(
                "the firmware did not answer {:?} within {} ms",
                opcode,
                limit.as_millis()
            )),
            Self::Refused(opcode) => {
                out.write_fmt(fmt!("the firmware would not carry out {:?}", opcode))
            }
        }
    }
}

/// What changes when a card starts and stops.
#[derive(Default)]
struct Life {
    event_queues: EventQueues,
    failure: Option<(Cause, Instant<Monotonic>)>,
    on_failure: Option<KBox<dyn Fn() + Send + Sync>>,
}

/// The part of a [`Card`] that its queues and interrupt handlers use too.
#[pin_data]
pub(super) struct Shared {
    pub(super) parent: Arc<Parent>,
    pub(super) identity: Identity,
    pub(super) limits: Limits,
    pub(super) tally: Arc<Tally>,
    pub(super) cq_listeners: Arc<Listeners>,
    pub(super) qp_listeners: Arc<Listeners>,
    /// Cleared for good before the reset, so that no more commands are sent. `life` is held from
    /// then until the reset is done.
    running: Atomic<bool>,
    #[pin]
    life: Mutex<Life>,
}

impl Shared {
    pub(super) fn is_running(&self) -> bool {
        self.running.load(Relaxed)
    }

    /// Counts and logs a completion or an event that makes no sense.
    #[cold]
    pub(super) fn ignore(&self, what: fmt::Arguments<'_>) {
        self.tally.bad_entries.add(1);
        self.parent.warn(fmt!("ignoring {}", what));
    }

    /// Returns once the card has let go of all memory, or is wedged. Only the first call counts.
    pub(super) fn stop(&self, failure: Option<Cause>) {
        let mut life = self.life.lock();
        if !self.running.xchg(false, Relaxed) {
            return;
        }
        if let Some(cause) = failure {
            life.failure = Some((cause, Instant::now()));
            let unanswered = matches!(cause, Cause::Unanswered(..));
            self.tally.admin_timeouts.add(unanswered.into());
            self.parent.error(fmt!("stopping the device: {}", cause));
        }
        self.parent.reclaim_memory();
        // The card that follows needs the interrupts, while this one still has users.
        life.event_queues.release();
        self.cq_listeners.announce_stop();
        self.qp_listeners.announce_stop();
        if let Some(report) = life.on_failure.take().filter(|_| failure.is_some()) {
            report();
        }
    }
}

/// Stops the card when it is dropped. As a job, it looks for what nobody else is waiting for: events
/// whose interrupt was lost, and commands whose sender has given up.
struct Watchdog {
    shared: Arc<Shared>,
    commands: Arc<Commands>,
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.shared.stop(None);
    }
}

impl Job for Watchdog {
    fn run(&self) -> Option<Delta> {
        let limit = module::admin_timeout();
        if let Some(opcode) = self.commands.overdue(limit) {
            self.shared.stop(Some(Cause::Unanswered(opcode, limit)));
        }
        self.shared.life.lock().event_queues.serve_waiting();
        self.shared.is_running().then_some(WATCH_PERIOD)
    }
}

/// The ids that the host hands out on the card's behalf.
pub(super) struct Pools {
    pub(super) cqs: [Arc<IdPool>; ENGINES],
    pub(super) qps: [Arc<IdPool>; ENGINES],
    pub(super) gsi: Arc<IdPool>,
    pub(super) regions: Arc<IdPool>,
    pub(super) address_handles: Arc<IdPool>,
    doorbells: DoorbellPages,
    /// Count up, to spread QPs over the engines and to tell the uses of a region's index apart.
    pub(super) qp_turn: Atomic<u32>,
    pub(super) key_turn: Atomic<u32>,
}

impl Pools {
    fn new(shared: &Shared) -> Result<Self> {
        let limits = &shared.limits;
        let pools = |ids: &EngineIds, first| -> Result<_> {
            let count = ids.per_engine();
            let second = if ids.engines() > 1 { count } else { 0 };
            Ok([IdPool::new(first..count)?, IdPool::new(0..second)?])
        };
        Ok(Self {
            cqs: pools(&limits.cqs, 0)?,
            // InfiniBand keeps QPs 0 and 1 for management, and index 0 is that of `DMA_KEY`.
            qps: pools(&limits.qps, GSI_ID + 1)?,
            gsi: IdPool::new(GSI_ID..GSI_ID + 1)?,
            regions: IdPool::new(1..limits.regions)?,
            address_handles: IdPool::new(0..limits.address_handles)?,
            doorbells: DoorbellPages::new(&shared.parent)?,
            qp_turn: Atomic::new(0),
            key_turn: Atomic::new(1),
        })
    }
}

/// A card whose event queues and admin queues are running. Dropping it stops the card.
#[pin_data]
pub(crate) struct Card {
    /// First, so that the card has let go of the rings before they are freed.
    #[pin]
    watchdog: Work<Watchdog>,
    pub(super) commands: Arc<Commands>,
    #[pin]
    pub(super) admission: Admission,
    /// One for each admin queue.
    admin_cqs: KVec<(Subscription, CqId)>,
    /// How many the firmware has made. It is fixed once the card has started.
    event_queues: Atomic<u32>,
    pub(super) pools: Pools,
    pub(super) shared: Arc<Shared>,
}

impl Card {
    /// No other `Card` of `parent` may be running.
    pub(crate) fn new(parent: Arc<Parent>) -> Result<Arc<Self>> {
        let identity = parent.identity();
        let limits = identity.check().map_err(|invalid| {
            let (field, value) = (invalid.field, invalid.value);
            parent.error(fmt!("cannot use this firmware: its {} is {}", field, value));
            EINVAL
        })?;
        // Whoever had the card before may have left objects on it.
        parent.reset().inspect_err(|error| {
            parent.error(fmt!(
                "the firmware did not reset its RDMA function ({:?})",
                error
            ))
        })?;

        let shared = try_pin_init!(Shared {
            parent,
            identity,
            limits,
            tally: Arc::new(Tally::default(), GFP_KERNEL)?,
            cq_listeners: Listeners::new()?,
            qp_listeners: Listeners::new()?,
            running: Atomic::new(true),
            life <- new_mutex!(Life::default()),
        });
        let shared = Arc::pin_init(shared, GFP_KERNEL)?;
        let pools = Pools::new(&shared)?;
        let (mut queues, mut cq_ids) = (KVec::new(), KVec::new());
        for id in shared.limits.aqs.clone().take(MAX_ADMIN_QUEUES) {
            let cq_id = CqId::take(&pools, &shared.limits, 0)?;
            queues.push(AdminQueue::new(&shared, id, cq_id.get())?, GFP_KERNEL)?;
            cq_ids.push(cq_id, GFP_KERNEL)?;
        }
        let commands = Commands::new(&shared, queues)?;
        let mut admin_cqs = KVec::new();
        for (queue, cq_id) in cq_ids.into_iter().enumerate() {
            let commands = commands.clone();
            let listener = Arc::new(AdminListener { commands, queue }, GFP_KERNEL)?;
            let subscription = shared.cq_listeners.subscribe(cq_id.get(), listener)?;
            admin_cqs.push((subscription, cq_id), GFP_KERNEL)?;
        }
        let card = try_pin_init!(Self {
            watchdog <- Work::new(
                Some(shared.parent.workqueue().clone()),
                Watchdog { shared: shared.clone(), commands: commands.clone() },
            ),
            commands,
            admission <- Admission::new(),
            admin_cqs,
            event_queues: Atomic::new(0),
            pools,
            shared,
        });
        let card = Arc::pin_init(card, GFP_KERNEL)?;

        let event_queues = EventQueues::available(&card.shared)?;
        // Only now does the card get the rings, so that dropping `card` takes them back.
        card.start(event_queues).inspect_err(|error| {
            card.parent()
                .error(fmt!("the firmware did not create its queues: {:?}", error))
        })?;
        Ok(card)
    }

    fn start(&self, event_queues: usize) -> Result {
        let mut life = self.shared.life.lock();
        let count = life.event_queues.start(&self.shared, event_queues)?;
        drop(life);
        self.event_queues.store(count, Relaxed);
        self.watchdog.schedule(WATCH_PERIOD);
        for queue in 0..self.admin_cqs.len() {
            self.commands.start(queue, self.eq_for(queue as u32, 0))?;
        }
        Ok(())
    }

    /// The event queue for the notifications of a CQ on `engine`.
    pub(super) fn eq_for(&self, vector: u32, engine: usize) -> u32 {
        let (count, engines) = (self.event_queues.load(Relaxed), self.engines());
        event_queue::for_completions(count, engines as u32, vector) + engine as u32
    }

    pub(crate) fn engines(&self) -> usize {
        self.limits().qps.engines()
    }

    pub(crate) fn parent(&self) -> &Arc<Parent> {
        &self.shared.parent
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.shared.identity
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.shared.limits
    }

    pub(crate) fn tally(&self) -> &Arc<Tally> {
        &self.shared.tally
    }

    pub(crate) fn completion_vectors(&self) -> u32 {
        self.event_queues
            .load(Relaxed)
            .saturating_sub(ENGINES as u32)
    }

    pub(crate) fn take_doorbell_page(&self) -> Result<DoorbellPage> {
        self.pools.doorbells.take()
    }

    /// Counts and logs a completion that makes no sense.
    pub(crate) fn ignore(&self, what: fmt::Arguments<'_>) {
        self.shared.ignore(what);
    }

    /// False from the moment that the card fails or is told to stop.
    pub(crate) fn is_running(&self) -> bool {
        self.shared.is_running()
    }

    /// Has `report` called once the card has stopped because it failed, which may be now.
    pub(crate) fn on_failure(&self, report: KBox<dyn Fn() + Send + Sync>) {
        let mut life = self.shared.life.lock();
        match life.failure {
            Some(_) => report(),
            None => life.on_failure = Some(report),
        }
    }

    /// Resets the card for good. Creating and changing objects then fails, and destroying them
    /// needs no command.
    pub(crate) fn stop(&self) {
        self.shared.stop(None);
    }

    /// Says why the card has failed, and what its queues were doing.
    pub(crate) fn describe_failure(&self, dump: &mut Coredump) {
        let life = self.shared.life.lock();
        let Some((cause, time)) = life.failure else {
            return;
        };
        dump.line(fmt!("cause: {}", cause));
        life.event_queues.describe(dump);
        self.commands.describe(dump, time);
    }
}
