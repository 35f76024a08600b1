// SPDX-License-Identifier: GPL-2.0

//! Telling a CQ's owner that there is something to poll.

use kernel::{
    sync::Arc,
    time::Delta, //
};

use crate::{
    fw::eqe::Event,
    hw::Listener,
    os::Job,
    rdma::cq::Events, //
};

/// Passes on the events of a CQ's rings. As a job, it announces completions that the host made.
pub(crate) struct Notifier(pub(crate) Events);

impl Listener for Notifier {
    fn event(&self, event: Event) {
        match event {
            Event::CqError => self.0.error(),
            _ => self.0.notify(),
        }
    }
}

impl Job for Arc<Notifier> {
    fn run(&self) -> Option<Delta> {
        self.0.notify();
        None
    }
}
