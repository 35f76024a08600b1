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
    lif::Lif, //
};
use crate::{
    fw::admin::Opcode,
    os::Coredump, //
};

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
                "the firmware did not answer {} within {} ms",
                opcode.name(),
                limit.as_millis()
            )),
            Self::Refused(opcode) => {
                out.write_fmt(fmt!("the firmware would not carry out {}", opcode.name()))
            }
        }
    }
}

#[derive(Default)]
struct LifecycleState {
    event_queues: EventQueues,
    failure: Option<(Cause, Instant<Monotonic>)>,
    on_failure: Option<KBox<dyn Fn() + Send + Sync>>,
}

/// What changes when a card starts and stops. Every method may sleep.
#[pin_data]
pub(super) struct Lifecycle {
    lif: Arc<Lif>,
    /// Held from the moment that the card is no longer running until its reset is done.
    #[pin]
    state: Mutex<LifecycleState>,
}

impl Lifecycle {
    pub(super) fn new(lif: &Arc<Lif>) -> Result<Arc<Self>> {
        let lifecycle = pin_init!(Self {
            lif: lif.clone(),
            state <- new_mutex!(LifecycleState::default()),
        });
        Arc::pin_init(lifecycle, GFP_KERNEL)
    }

    /// Makes up to `wanted` event queues, and returns how many. After an error too, the card must
    /// be stopped.
    pub(super) fn start(&self, wanted: usize) -> Result<u32> {
        self.state.lock().event_queues.start(&self.lif, wanted)
    }

    /// Serves the event queues whose interrupt may have been lost.
    pub(super) fn serve_waiting_events(&self) {
        self.state.lock().event_queues.serve_waiting();
    }

    /// Returns once the card has let go of all memory, or is wedged. Only the first call counts.
    pub(super) fn stop(&self, failure: Option<Cause>) {
        let (lif, mut state) = (&self.lif, self.state.lock());
        if !lif.clear_running() {
            return;
        }
        if let Some(cause) = failure {
            state.failure = Some((cause, Instant::now()));
            let unanswered = matches!(cause, Cause::Unanswered(..));
            lif.counts.admin_timeouts.add(unanswered.into());
            lif.parent.log.error(fmt!("stopping the device: {}", cause));
        }
        lif.parent.reclaim_memory();
        // The card that follows needs the interrupts, while this one still has users.
        state.event_queues.release();
        lif.cq_handlers.announce_stop();
        lif.qp_handlers.announce_stop();
        if let Some(report) = state.on_failure.take().filter(|_| failure.is_some()) {
            report();
        }
    }

    pub(super) fn on_failure(&self, report: KBox<dyn Fn() + Send + Sync>) {
        let mut state = self.state.lock();
        match state.failure {
            Some(_) => report(),
            None => state.on_failure = Some(report),
        }
    }

    /// Writes the cause of the failure and the state of the event queues, and returns its time.
    pub(super) fn describe_failure(&self, dump: &mut Coredump) -> Option<Instant<Monotonic>> {
        let state = self.state.lock();
        let (cause, time) = state.failure?;
        dump.line(fmt!("cause: {}", cause));
        state.event_queues.describe(dump);
        Some(time)
    }
}
