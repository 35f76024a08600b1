// SPDX-License-Identifier: GPL-2.0

//! Keeping an RDMA device on a card: the first one, and a new one after each that fails.
//!
//! A device that has failed stays registered, so that it can be seen to be down, until the card has
//! been started again and has carried out a verb.

use kernel::{
    new_mutex,
    prelude::*,
    str::CString,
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
    device::{
        IbDevice,
        DEFAULT_NAME, //
    },
    fw::mr::flags,
    hw::{
        Card,
        Mr,
        Parent, //
    },
    os::{
        Work,
        WorkHandler, //
    },
    params,
    rdma::log::Level, //
};

const FIRST_PAUSE: Delta = Delta::from_secs(1);

/// The most time from the start of one attempt to that of the next, if the card does not answer.
const MAX_PERIOD: Delta = Delta::from_secs(8);

/// How often the first pause doubles at most, for a device that keeps failing as soon as it is back.
const MAX_DOUBLINGS: u32 = 8;

fn doubled(times: u32) -> Delta {
    Delta::from_millis(FIRST_PAUSE.as_millis() << times.min(MAX_DOUBLINGS))
}

/// The time between a failure and the next device.
struct Outage {
    name: CString,
    attempts: u32,
    next_attempt: Instant<Monotonic>,
}

struct RecoveryState {
    /// For the next device to report its failure to.
    work: Arc<Work<Recovery>>,
    device: Option<IbDevice>,
    registered: Instant<Monotonic>,
    /// How many devices in a row have failed as soon as they could.
    early_failures: u32,
    outage: Option<Outage>,
}

impl RecoveryState {
    fn register(&mut self, card: &Arc<Card>, name: &CStr) -> Result {
        self.registered = Instant::now();
        let device = IbDevice::new(card, name)?;
        let (events, work) = (device.registration.events(), self.work.clone());
        let report = move || {
            work.parent.count_stop();
            events.fatal();
            work.schedule(Delta::ZERO);
        };
        card.on_failure(KBox::new(report, GFP_KERNEL)?);
        self.device = Some(device);
        Ok(())
    }

    /// Returns the pause before the first attempt.
    fn first_pause(&mut self) -> Delta {
        let limit = params::admin_timeout();
        let is_early = self.registered.elapsed() < limit + limit + FIRST_PAUSE;
        self.early_failures = if is_early {
            self.early_failures.saturating_add(1)
        } else {
            0
        };
        doubled(self.early_failures.saturating_sub(1))
    }

    fn begin_outage(&mut self) -> Option<Outage> {
        let device = self.device.as_ref().filter(|it| !it.card.is_running())?;
        if let Err(error) = device.dump() {
            device
                .card
                .log()
                .print(Level::Warn, fmt!("cannot leave a devcoredump: {:?}", error));
        }
        let name = device.registration.name().ok();
        Some(Outage {
            name: name.or_else(|| DEFAULT_NAME.try_into().ok())?,
            attempts: 0,
            next_attempt: Instant::now() + self.first_pause(),
        })
    }

    /// Returns the pause before the next attempt if this one fails.
    fn attempt(&mut self, parent: &Arc<Parent>, outage: &mut Outage) -> Result<(), Delta> {
        let start = Instant::<Monotonic>::now();
        outage.attempts = outage.attempts.saturating_add(1);
        parent.log.set_quiet(true);
        let card = working_card(parent);
        parent.log.set_quiet(false);
        let card = card.map_err(|error| {
            if outage.attempts == 1 {
                parent.log.error(fmt!(
                    "the card does not work yet ({:?}); it is tried again without further notice",
                    error
                ));
            }
            let pause = doubled(outage.attempts).min(MAX_PERIOD - start.elapsed());
            pause.max(FIRST_PAUSE)
        })?;

        self.device = None;
        match self.register(&card, &outage.name) {
            // Another device has taken the name meanwhile.
            Err(ENFILE) => self.register(&card, DEFAULT_NAME),
            result => result,
        }
        .map_err(|error| {
            parent
                .log
                .error(fmt!("cannot register the device again: {:?}", error));
            self.first_pause()
        })
    }
}

/// Starts the card, and has it make and destroy a memory window, which needs no memory.
fn working_card(parent: &Arc<Parent>) -> Result<Arc<Card>> {
    let card = Card::new(parent.clone())?;
    Mr::empty(&card, 0, flags::IS_MW | flags::UKEY_EN, None)?.try_destroy()?;
    card.is_running().then_some(card).ok_or(ENODEV)
}

#[pin_data]
struct Recovery {
    parent: Arc<Parent>,
    /// Empty once the driver is being unbound.
    #[pin]
    state: Mutex<Option<RecoveryState>>,
}

impl WorkHandler for Recovery {
    fn run(self: &Work<Self>) -> Option<Delta> {
        let mut state = self.state.lock();
        let state = (*state).as_mut()?;
        let mut outage = state.outage.take().or_else(|| state.begin_outage())?;
        let mut pause = outage.next_attempt - Instant::now();
        if !params::recover() {
            pause = FIRST_PAUSE;
        } else if pause <= Delta::ZERO {
            let Err(next) = state.attempt(&self.parent, &mut outage) else {
                self.parent
                    .log
                    .print(Level::Info, fmt!("the device is back"));
                return None;
            };
            (pause, outage.next_attempt) = (next, Instant::now() + next);
        }
        state.outage = Some(outage);
        Some(pause)
    }
}

/// A card with its RDMA device. Dropping it ends both, and may sleep.
pub(crate) struct Supervisor(Arc<Work<Recovery>>);

impl Supervisor {
    /// Starts the card and registers its first device. It may sleep, and fails as [`Card::new`] and
    /// [`IbDevice::new`] do.
    pub(crate) fn new(parent: Arc<Parent>) -> Result<Self> {
        let card = Card::new(parent.clone())?;
        let recovery = pin_init!(Recovery {
            parent,
            state <- new_mutex!(None),
        });
        let this = Self(Arc::pin_init(Work::new(None, recovery), GFP_KERNEL)?);
        let state = RecoveryState {
            work: this.0.clone(),
            device: None,
            registered: Instant::now(),
            early_failures: 0,
            outage: None,
        };
        this.0
            .state
            .lock()
            .insert(state)
            .register(&card, DEFAULT_NAME)?;
        Ok(this)
    }
}

impl Drop for Supervisor {
    /// Waits for an attempt that is under way, and removes the device for good.
    fn drop(&mut self) {
        let state = self.0.state.lock().take();
        drop(state);
        self.0.parent.log.flush();
    }
}
