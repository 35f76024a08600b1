// SPDX-License-Identifier: GPL-2.0

//! Starting a card again after it has failed, under the same RDMA device.
//!
//! The core ties the namespace, `rdma.max`, the defaults of `rdma_cm`, listeners and the order of
//! devices to one `struct ib_device`, and lets a driver restore almost none of them.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
    time::{
        Delta,
        Instant,
        Monotonic, //
    },
};

use crate::{
    device::IbDevice,
    fw::mr::flags,
    hw::{
        Card,
        FailureHandler,
        Generation,
        Mr,
        Parent, //
    },
    os::{
        Coredump,
        Work,
        WorkHandler, //
    },
    params,
    rdma::{
        event::DeviceEvents,
        log::Level, //
    },
    stats::Stats, //
};

const FIRST_PAUSE: Delta = Delta::from_secs(1);

/// The most time from the start of one attempt to that of the next, if the card does not answer.
const MAX_PERIOD: Delta = Delta::from_secs(8);

/// How often the pause between attempts doubles at most.
const MAX_DOUBLINGS: u32 = 8;

fn doubled(times: u32) -> Delta {
    Delta::from_millis(FIRST_PAUSE.as_millis() << times.min(MAX_DOUBLINGS))
}

/// The time between a failure and the card's return.
struct Outage {
    attempts: u32,
    next_attempt: Instant<Monotonic>,
}

/// The step at which an attempt has failed.
enum Setback {
    Reset(Error),
    /// The Ethernet driver logs each such failure, so its pause is not limited to [`MAX_PERIOD`].
    Queues(Error),
    Objects(Error),
}

struct RecoveryState {
    device: IbDevice,
    started: Instant<Monotonic>,
    /// How many times in a row the card has failed right after its start.
    early_failures: u32,
    outage: Option<Outage>,
    last_dump: Option<Coredump>,
}

impl RecoveryState {
    /// Replaces the last devcoredump. The new dump includes the old, whose failure may have led to
    /// this one.
    fn leave_dump(&mut self) -> Result {
        let mut dump = self.device.dump()?;
        if let Some(earlier) = &self.last_dump {
            dump.append(earlier);
        }
        // A dump holds a reference to its device, and the auxiliary device must not outlive its
        // module.
        let pci = self.device.card.parent().pci();
        self.last_dump.insert(dump).publish(pci)
    }

    fn begin_outage(&mut self) -> Outage {
        if let Err(error) = self.leave_dump() {
            let log = self.device.card.log();
            log.print(Level::Warn, fmt!("cannot leave a devcoredump: {:?}", error));
        }
        self.device.stats.note_reset();
        self.device.jobs.on_card_stopped();

        // The time that the driver waited for the missing answer does not count as time that the
        // card worked.
        let brief = params::start_timeout();
        let waited = self.device.card.fatal_silence().unwrap_or(brief);
        if self.started.elapsed() < waited + brief + FIRST_PAUSE {
            self.early_failures = self.early_failures.saturating_add(1);
        } else {
            self.early_failures = 0;
        }
        Outage {
            attempts: 0,
            next_attempt: Instant::now() + doubled(self.early_failures.saturating_sub(1)),
        }
    }

    /// Tries to restart the card. On failure, returns the pause before the next attempt.
    fn attempt(&self, outage: &mut Outage) -> Result<(), Delta> {
        let card = &self.device.card;
        let start = Instant::<Monotonic>::now();
        outage.attempts = outage.attempts.saturating_add(1);
        card.log().set_quiet(true);
        let result = self.restart().inspect_err(|_| card.stop());
        card.log().set_quiet(false);
        let Err(setback) = result else {
            return Ok(());
        };

        let (Setback::Reset(error) | Setback::Queues(error) | Setback::Objects(error)) = setback;
        if outage.attempts == 1 {
            card.log().error(fmt!(
                "the card does not work yet ({:?}); it is tried again without further notice",
                error
            ));
        }
        let mut pause = doubled(outage.attempts);
        if !matches!(setback, Setback::Queues(_)) {
            pause = pause.min(MAX_PERIOD - start.elapsed());
        }
        Err(pause.max(FIRST_PAUSE))
    }

    fn restart(&self) -> Result<(), Setback> {
        let card = &self.device.card;
        card.reset().map_err(Setback::Reset)?;
        let generation = card.start().map_err(Setback::Queues)?;
        try_a_verb(card, generation).map_err(Setback::Objects)?;
        let kept = &self.device.kept;
        kept.restore_and_open(generation).map_err(Setback::Objects)
    }

    fn end_outage(&mut self) {
        let device = &self.device;
        self.started = Instant::now();
        device.stats.resume();
        // The card may have stopped again during that read, and reported its port as down.
        device.card.if_running(|| {
            // If the link is down, the core sends this event when the link comes up.
            if device.card.parent().netdev().has_link() {
                device.registration.events().port_active();
            }
            let log = device.card.log();
            log.print(Level::Info, fmt!("the device is back"));
        });
    }
}

/// Tests the card by creating and destroying a memory window, which needs no memory.
fn try_a_verb(card: &Arc<Card>, generation: Generation) -> Result {
    Mr::window(card, generation, 0, flags::IS_MW | flags::UKEY_EN)?.try_destroy()
}

#[pin_data]
struct Recovery {
    /// `None` once the driver is being unbound. The mutex comes before all other locks of the
    /// driver.
    #[pin]
    state: Mutex<Option<RecoveryState>>,
}

impl WorkHandler for Recovery {
    fn run(self: &Work<Self>) -> Option<Delta> {
        let mut state = self.state.lock();
        let state = (*state).as_mut()?;
        if state.device.card.is_running() {
            return None;
        }
        let mut outage = state.outage.take().unwrap_or_else(|| state.begin_outage());
        let mut pause = outage.next_attempt - Instant::now();
        if !params::recover() {
            pause = FIRST_PAUSE;
        } else if pause <= Delta::ZERO {
            let Err(next) = state.attempt(&mut outage) else {
                state.end_outage();
                return None;
            };
            pause = next;
            outage.next_attempt = Instant::now() + next;
        }
        state.outage = Some(outage);
        Some(pause)
    }
}

/// Passes a failure of the card on to the counters, the RDMA core and recovery.
struct Failed {
    stats: Arc<Stats>,
    events: DeviceEvents,
    recovery: Arc<Work<Recovery>>,
}

impl FailureHandler for Failed {
    fn before_reset(&self) {
        self.stats.read_before_reset();
    }

    fn after_reset(&self) {
        self.events.fatal();
        self.recovery.run_now();
    }
}

/// A card with its RDMA device. Dropping it ends both, and may sleep.
pub(crate) struct Supervisor {
    recovery: Arc<Work<Recovery>>,
    parent: Arc<Parent>,
}

impl Supervisor {
    /// Starts the card and registers its device. May sleep, and fails as [`Card::new`] and
    /// [`IbDevice::new`] do.
    pub(crate) fn new(parent: Arc<Parent>) -> Result<Self> {
        let card = Card::new(parent.clone())?;
        let state = RecoveryState {
            started: Instant::now(),
            device: IbDevice::new(&card)?,
            early_failures: 0,
            outage: None,
            last_dump: None,
        };
        let stats = state.device.stats.clone();
        let events = state.device.registration.events();
        let recovery = pin_init!(Recovery {
            state <- new_mutex!(Some(state)),
        });
        let recovery = Arc::pin_init(Work::new(None, recovery), GFP_KERNEL)?;
        let handler = Failed {
            stats,
            events,
            recovery: recovery.clone(),
        };
        card.set_failure_handler(Some(Arc::new(handler, GFP_KERNEL)?));
        Ok(Self { recovery, parent })
    }
}

impl Drop for Supervisor {
    /// Waits for an attempt that is under way, and removes the device.
    fn drop(&mut self) {
        let state = self.recovery.state.lock().take();
        drop(state);
        self.parent.log.flush();
    }
}
