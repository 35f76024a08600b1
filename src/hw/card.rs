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
        Mutex,
        SetOnce, //
    },
    time::Delta,
};

use super::{
    admin_queue::AdminQueue,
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
        identity::{
            Identity,
            Limits,
            ENGINES, //
        },
        qp::GSI_ID,
    },
    os::{
        IdPool,
        Job,
        Work, //
    },
};

const MAX_ADMIN_QUEUES: usize = 4;

/// The part of a [`Card`] that its queues and interrupt handlers use too.
#[pin_data]
pub(super) struct Shared {
    pub(super) parent: Arc<Parent>,
    pub(super) identity: Identity,
    pub(super) limits: Limits,
    pub(super) tally: Arc<Tally>,
    pub(super) cq_listeners: Arc<Listeners>,
    pub(super) qp_listeners: Arc<Listeners>,
    /// Cleared for good before the reset, so that no more commands are sent.
    running: Atomic<bool>,
    /// Whether the reset has been done.
    #[pin]
    stopped: Mutex<bool>,
    on_failure: SetOnce<KBox<dyn Fn() + Send + Sync>>,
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

    /// Returns once the card has let go of all memory, or is wedged.
    fn stop(&self, failed: bool) {
        self.running.store(false, Relaxed);
        let mut stopped = self.stopped.lock();
        if core::mem::replace(&mut *stopped, true) {
            return;
        }
        // The parent logs a failure, and keeps all memory from then on.
        let _ = self.parent.reset();
        self.cq_listeners.announce_stop();
        self.qp_listeners.announce_stop();
        if let Some(report) = self.on_failure.as_ref().filter(|_| failed) {
            report();
        }
    }
}

/// Stops the card when it is dropped. As a job, stops a failed card for a caller that may not sleep.
struct Stopper(Arc<Shared>);

impl Drop for Stopper {
    fn drop(&mut self) {
        self.0.stop(false);
    }
}

impl Job for Stopper {
    fn run(&self) -> Option<Delta> {
        self.0.stop(true);
        None
    }
}

/// An admin queue and what it has taken from the card's pools.
pub(super) struct AdminSlot {
    pub(super) queue: Arc<AdminQueue>,
    _subscription: Subscription,
    _cq_id: CqId,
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
        let (cqs, qps) = (limits.cqs.per_engine(), limits.qps.per_engine());
        Ok(Self {
            cqs: [IdPool::new(0..cqs)?, IdPool::new(0..cqs)?],
            // InfiniBand keeps QPs 0 and 1 for management, and index 0 is that of `DMA_KEY`.
            qps: [IdPool::new(GSI_ID + 1..qps)?, IdPool::new(0..qps)?],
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
    stopper: Work<Stopper>,
    #[pin]
    pub(super) event_queues: Work<EventQueues>,
    /// Not empty.
    pub(super) admin_queues: KVec<AdminSlot>,
    pub(super) pools: Pools,
    pub(super) shared: Arc<Shared>,
}

impl Card {
    pub(crate) fn new(parent: Arc<Parent>) -> Result<Arc<Self>> {
        let identity = parent.identity();
        let limits = identity.check().map_err(|invalid| {
            let (field, value) = (invalid.field, invalid.value);
            dev_err!(
                parent.device(),
                "cannot use this firmware: its {} is {}\n",
                field,
                value
            );
            EINVAL
        })?;
        // Whoever had the card before may have left objects on it.
        parent.reset()?;

        let shared = try_pin_init!(Shared {
            parent,
            identity,
            limits,
            tally: Arc::new(Tally::default(), GFP_KERNEL)?,
            cq_listeners: Listeners::new()?,
            qp_listeners: Listeners::new()?,
            running: Atomic::new(true),
            stopped <- new_mutex!(false),
            on_failure: SetOnce::new(),
        });
        let shared = Arc::pin_init(shared, GFP_KERNEL)?;
        let pools = Pools::new(&shared)?;
        let event_queues = EventQueues::new(&shared)?;
        let mut admin_queues = KVec::new();
        for id in shared.limits.aqs.clone().take(MAX_ADMIN_QUEUES) {
            let cq_id = CqId::take(&pools, &shared.limits, 0)?;
            let queue = AdminQueue::new(&shared, id, cq_id.get())?;
            let slot = AdminSlot {
                _subscription: shared.cq_listeners.subscribe(cq_id.get(), queue.clone())?,
                queue,
                _cq_id: cq_id,
            };
            admin_queues.push(slot, GFP_KERNEL)?;
        }
        let card = try_pin_init!(Self {
            stopper <- Work::new(Stopper(shared.clone())),
            event_queues <- Work::new(event_queues),
            admin_queues,
            pools,
            shared,
        });
        let card = Arc::pin_init(card, GFP_KERNEL)?;

        // Only now does the card get the rings, so that dropping `card` takes them back.
        card.start().inspect_err(|error| {
            dev_err!(
                card.parent().device(),
                "the firmware did not create its queues: {:?}\n",
                error
            )
        })?;
        Ok(card)
    }

    fn start(&self) -> Result {
        self.event_queues.start()?;
        self.event_queues.schedule(event_queue::WATCH_PERIOD);
        for (vector, slot) in (0..).zip(&self.admin_queues) {
            slot.queue
                .start(self.event_queues.for_completions(vector, 0))?;
        }
        Ok(())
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
        self.event_queues.completion_vectors()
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

    /// Has `report` called once the card has stopped because it failed.
    pub(crate) fn on_failure(&self, report: impl Fn() + Send + Sync + 'static) -> Result {
        self.shared
            .on_failure
            .populate(KBox::new(report, GFP_KERNEL)?);
        self.is_running().then_some(()).ok_or(ENODEV)
    }

    /// Resets the card for good. Creating and changing objects then fails, and destroying them
    /// needs no command.
    pub(crate) fn stop(&self) {
        self.shared.stop(false);
    }

    /// Stops the card because of `cause`, which is logged if it is the first. With `may_sleep`,
    /// returns once the card has let go of all memory or is wedged.
    pub(super) fn fail(&self, cause: fmt::Arguments<'_>, may_sleep: bool) {
        let first = self.shared.running.xchg(false, Relaxed);
        if first {
            dev_err!(self.parent().device(), "stopping the device: {}\n", cause);
        }
        if may_sleep {
            self.shared.stop(true);
        } else if first {
            self.stopper.schedule(Delta::ZERO);
        }
    }
}
