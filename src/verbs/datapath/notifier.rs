// SPDX-License-Identifier: GPL-2.0

//! Telling a CQ's owner that there is something to poll.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
    time::Delta,
};

use crate::{
    fw::eqe::Event,
    hw::Listener,
    os::Job,
    rdma::cq::Events, //
};

/// Passes on the events of a CQ's rings. As a job, it announces completions that the host made.
pub(crate) struct Notifier {
    events: Events,
    /// A kernel user that only polls has a handler that warns, so it must hear nothing.
    wanted: Atomic<bool>,
}

impl Notifier {
    /// A process arms its queue without the kernel, so it counts as `armed` from the start.
    pub(crate) fn new(events: Events, armed: bool) -> Result<Arc<Self>> {
        let wanted = Atomic::new(armed);
        Ok(Arc::new(Self { events, wanted }, GFP_KERNEL)?)
    }

    pub(super) fn arm(&self) {
        self.wanted.store(true, Relaxed);
    }
}

impl Listener for Notifier {
    fn event(&self, event: Event) {
        match event {
            Event::CqError => self.events.error(),
            _ if self.wanted.load(Relaxed) => self.events.notify(),
            _ => {}
        }
    }
}

impl Job for Arc<Notifier> {
    fn run(&self) -> Option<Delta> {
        self.event(Event::CqNotify);
        None
    }
}
