// SPDX-License-Identifier: GPL-2.0

//! Starting a card's event queues, and stopping the card.

use kernel::{
    fmt, new_mutex,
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

use super::{
    event_queue::EventQueues,
    flusher::Flusher,
    lif::{
        Generation,
        Lif, //
    },
};
use crate::{
    fw::admin::Opcode,
    os::{
        process::Caller,
        Coredump,
        NoIo,
        Work, //
    },
};

/// Why a card has failed.
#[derive(Clone, Copy)]
pub(super) struct StopCause {
    pub(super) opcode: Opcode,
    pub(super) sender: Caller,
    /// How long the command had no answer. `None` means that the firmware refused to destroy an
    /// object whose memory must be freed.
    pub(super) silence: Option<Delta>,
}

impl fmt::Display for StopCause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let opcode = self.opcode.name();
        match self.silence {
            Some(limit) => out.write_fmt(fmt!(
                "the firmware did not answer {} within {} ms",
                opcode,
                limit.as_millis()
            )),
            None => out.write_fmt(fmt!("the firmware would not carry out {}", opcode)),
        }
    }
}

/// Is told of each failure of a running card. Its methods may sleep, and any verb can cause a call.
///
/// Allocations in these methods start no I/O. The same must hold for any thread that holds a lock
/// which they take.
pub(crate) trait FailureHandler: Send + Sync {
    /// Runs before the reset, while counters can still be read. It must send only background
    /// commands.
    fn before_reset(&self);

    /// Runs after the reset. It must send no command.
    fn after_reset(&self);
}

struct LifecycleState {
    next_generation: Generation,
    event_queues: EventQueues,
    /// The last failure and its time, until the card runs again.
    failure: Option<(StopCause, Instant<Monotonic>)>,
    handler: Option<Arc<dyn FailureHandler>>,
}

/// What changes when a card starts and stops. Every method may sleep.
#[pin_data]
pub(super) struct Lifecycle {
    lif: Arc<Lif>,
    #[pin]
    pub(super) flusher: Work<Flusher>,
    /// A stop holds this mutex from before the card stops running until the reset is done.
    #[pin]
    state: Mutex<LifecycleState>,
}

impl Lifecycle {
    pub(super) fn new(lif: &Arc<Lif>) -> Result<Arc<Self>> {
        let state = LifecycleState {
            next_generation: Generation::FIRST,
            event_queues: EventQueues::default(),
            failure: None,
            handler: None,
        };
        let lifecycle = try_pin_init!(Self {
            lif: lif.clone(),
            flusher <- Work::new(None, Flusher::new(lif.clone())),
            state <- new_mutex!(state),
        });
        Arc::pin_init(lifecycle, GFP_KERNEL)
    }

    /// Begins a generation on a card that has been reset, and creates up to `wanted` event queues.
    /// Returns their number too. The caller must stop the card even if this fails.
    pub(super) fn start(&self, wanted: usize) -> Result<(Generation, u32)> {
        let mut state = self.state.lock();
        let generation = state.next_generation;
        state.next_generation = generation.next();
        self.lif.started.set(Some(generation));
        Ok((generation, state.event_queues.start(&self.lif, wanted)?))
    }

    /// Lets all verbs use the card, or fails with `ENODEV` if `generation` is over.
    pub(super) fn open(&self, generation: Generation) -> Result {
        let mut state = self.state.lock();
        if !self.lif.is_current(generation) {
            return Err(ENODEV);
        }
        state.failure = None;
        self.lif.running.set(Some(generation));
        Ok(())
    }

    /// Calls `announce` if the card is running. No stop begins before it has returned.
    pub(super) fn if_running(&self, announce: impl FnOnce()) {
        let _state = self.state.lock();
        if self.lif.running.get().is_some() {
            announce();
        }
    }

    /// Serves the event queues whose interrupt may have been lost.
    pub(super) fn serve_waiting_events(&self) {
        self.state.lock().event_queues.serve_waiting();
    }

    /// Returns once the card no longer uses any host memory, or is wedged.
    pub(super) fn stop(&self) {
        let mut state = self.state.lock();
        if self.lif.is_started() {
            let _no_io = NoIo::begin();
            self.end_generation(&mut state);
        }
    }

    /// Ends `generation` as [`Lifecycle::stop`] does, unless it has already ended.
    pub(super) fn fail(&self, generation: Generation, cause: StopCause) {
        // Swap or writeback over this card would wait for the flush at the end of this function.
        let _no_io = NoIo::begin();
        let lif = &self.lif;
        let mut state = self.state.lock();
        if !lif.is_current(generation) {
            return;
        }
        lif.counts
            .admin_timeouts
            .add(cause.silence.is_some().into());
        // Recovery reports a failed start itself.
        if lif.running.get().is_none() {
            return self.end_generation(&mut state);
        }

        state.failure = Some((cause, Instant::now()));
        let log = &lif.parent.log;
        log.error(fmt!("stopping the device: {}, for {}", cause, cause.sender));
        if let Some(handler) = &state.handler {
            handler.before_reset();
        }
        self.end_generation(&mut state);
        if let Some(handler) = &state.handler {
            handler.after_reset();
        }
    }

    /// Refuses all further commands, and resets the card.
    fn end_generation(&self, state: &mut LifecycleState) {
        let lif = &self.lif;
        let was_running = lif.running.get().is_some();
        lif.running.set(None);
        lif.started.set(None);
        // Count the stop only now, so that whoever sees the new count finds the card stopped.
        if was_running && state.failure.is_some() {
            lif.counts.stops.add(1);
        }
        lif.parent.reclaim_memory();
        state.event_queues.release();
        lif.cq_handlers.announce_stop();
        lif.qp_handlers.announce_stop();
        if !lif.parent.is_wedged() {
            self.flusher.begin();
        }
    }

    /// Waits until the stop that has ended a generation has reset the card.
    pub(super) fn wait_for_reset(&self) {
        drop(self.state.lock());
    }

    pub(super) fn set_handler(&self, handler: Option<Arc<dyn FailureHandler>>) {
        let mut state = self.state.lock();
        if let Some(handler) = &handler {
            if state.failure.is_some() {
                handler.after_reset();
            }
        }
        state.handler = handler;
    }

    pub(super) fn fatal_silence(&self) -> Option<Delta> {
        let (cause, _) = self.state.lock().failure?;
        cause.silence
    }

    /// Writes the cause of the failure and the state of the event queues. Returns the failure's
    /// time.
    pub(super) fn describe_failure(&self, dump: &mut Coredump) -> Option<Instant<Monotonic>> {
        let state = self.state.lock();
        let (cause, time) = state.failure?;
        dump.line(fmt!("cause: {}", cause));
        dump.line(fmt!("sender: {}", cause.sender));
        state.event_queues.describe(dump);
        Some(time)
    }
}
