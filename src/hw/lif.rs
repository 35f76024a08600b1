// SPDX-License-Identifier: GPL-2.0

//! The RDMA side of the card's logical interface (LIF), from one reset to the next.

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
};

use super::{
    counts::Counts,
    handlers::HandlerTable,
    Parent,
    Warning, //
};
use crate::fw::identity::{
    Identity,
    Limits, //
};

/// What the queues and the interrupt handlers of a card share.
pub(super) struct Lif {
    pub(super) parent: Arc<Parent>,
    pub(super) identity: Identity,
    pub(super) limits: Limits,
    pub(super) counts: Arc<Counts>,
    pub(super) cq_handlers: Arc<HandlerTable>,
    pub(super) qp_handlers: Arc<HandlerTable>,
    /// Cleared for good before the reset, so that no more commands are sent.
    running: Atomic<bool>,
}

impl Lif {
    /// Checks the firmware's identity, and resets the LIF's RDMA function.
    pub(super) fn new(parent: Arc<Parent>) -> Result<Arc<Self>> {
        let (identity, log) = (parent.identity(), &parent.log);
        let limits = identity.check().map_err(|invalid| {
            let (field, value) = (invalid.field, invalid.value);
            log.error(fmt!("cannot use this firmware: its {} is {}", field, value));
            EINVAL
        })?;
        // An earlier driver may have left objects on the card.
        parent.reset().inspect_err(|error| {
            log.error(fmt!(
                "the firmware did not reset its RDMA function ({:?})",
                error
            ))
        })?;
        let lif = Self {
            parent,
            identity,
            limits,
            counts: Arc::new(Counts::default(), GFP_KERNEL)?,
            cq_handlers: HandlerTable::new()?,
            qp_handlers: HandlerTable::new()?,
            running: Atomic::new(true),
        };
        Ok(Arc::new(lif, GFP_KERNEL)?)
    }

    pub(super) fn is_running(&self) -> bool {
        self.running.load(Relaxed)
    }

    /// Forbids further commands, and returns whether they were allowed until now.
    pub(super) fn clear_running(&self) -> bool {
        self.running.xchg(false, Relaxed)
    }

    /// Counts and logs a completion or an event that fits nothing.
    #[cold]
    pub(super) fn ignore(&self, what: fmt::Arguments<'_>) {
        self.counts.bad_entries.add(1);
        self.parent
            .log
            .warn(Warning::BadEntry, fmt!("ignoring {}", what));
    }
}
