// SPDX-License-Identifier: GPL-2.0

//! The handler of a CQ's events, which notifies the CQ's owner.

use kernel::{
    sync::Arc,
    time::Delta, //
};

use crate::{
    fw::eqe::EqeEvent,
    hw::EventHandler,
    os::{
        Work,
        WorkHandler, //
    },
    rdma::event::CqEvents, //
};

/// Passes on the events of a CQ's rings. As a job, it announces completions that the host made.
pub(in crate::verbs) struct CqHandler(pub(in crate::verbs) CqEvents);

impl EventHandler for CqHandler {
    fn event(&self, event: EqeEvent) {
        match event {
            EqeEvent::CqErr => self.0.error(),
            _ => self.0.comp(),
        }
    }
}

impl WorkHandler for Arc<CqHandler> {
    fn run(self: &Work<Self>) -> Option<Delta> {
        self.0.comp();
        None
    }
}
