// SPDX-License-Identifier: GPL-2.0

//! The RDMA side of the card's logical interface (LIF), and whether it takes commands.

use core::num::NonZeroU32;

use kernel::{
    fmt,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Release, //
        },
        Arc, //
    },
    time::Delta,
};

use super::{
    counts::Counts,
    handlers::HandlerTable,
    Parent,
    Warning, //
};
use crate::{
    fw::identity::{
        Identity,
        Limits, //
    },
    params, //
};

/// The time from one start of the card to the next reset. An object is on the card for that long at
/// most.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Generation(NonZeroU32);

impl Generation {
    pub(super) const FIRST: Self = Self(NonZeroU32::MIN);

    pub(super) fn next(self) -> Self {
        self.0.checked_add(1).map_or(Self::FIRST, Self)
    }
}

/// An `Option<Generation>` that needs no lock.
pub(super) struct AtomicGeneration(Atomic<u32>);

impl AtomicGeneration {
    pub(super) fn none() -> Self {
        Self(Atomic::new(0))
    }

    #[inline]
    pub(super) fn get(&self) -> Option<Generation> {
        NonZeroU32::new(self.0.load(Acquire)).map(Generation)
    }

    pub(super) fn set(&self, generation: Option<Generation>) {
        self.0.store(generation.map_or(0, |it| it.0.get()), Release);
    }
}

/// What the queues and the interrupt handlers of a card share.
pub(super) struct Lif {
    pub(super) parent: Arc<Parent>,
    pub(super) identity: Identity,
    pub(super) limits: Limits,
    pub(super) counts: Arc<Counts>,
    pub(super) cq_handlers: Arc<HandlerTable>,
    pub(super) qp_handlers: Arc<HandlerTable>,
    /// The generation that accepts admin commands, or `None` from just before the reset.
    pub(super) started: AtomicGeneration,
    /// The generation that is open to all verbs, or `None` while the card is stopped or starting.
    pub(super) running: AtomicGeneration,
}

impl Lif {
    /// Checks the firmware's identity.
    pub(super) fn new(parent: Arc<Parent>) -> Result<Arc<Self>> {
        let identity = parent.identity();
        let log = &parent.log;
        let limits = identity.check().map_err(|invalid| {
            let field = invalid.field;
            let value = invalid.value;
            log.error(fmt!("cannot use this firmware: its {} is {}", field, value));
            EINVAL
        })?;
        let lif = Self {
            parent,
            identity,
            limits,
            counts: Arc::new(Counts::default(), GFP_KERNEL)?,
            cq_handlers: HandlerTable::new()?,
            qp_handlers: HandlerTable::new()?,
            started: AtomicGeneration::none(),
            running: AtomicGeneration::none(),
        };
        Ok(Arc::new(lif, GFP_KERNEL)?)
    }

    /// Returns whether the card still has the objects of `generation`.
    #[inline]
    pub(super) fn is_current(&self, generation: Generation) -> bool {
        self.started.get() == Some(generation)
    }

    pub(super) fn is_started(&self) -> bool {
        self.started.get().is_some()
    }

    /// Returns how long the firmware may now leave a verb's command unanswered.
    pub(super) fn command_timeout(&self) -> Delta {
        match self.running.get() {
            Some(_) => params::admin_timeout(),
            None => params::start_timeout(),
        }
    }

    /// Counts and logs a completion or an event that matches nothing.
    #[cold]
    pub(super) fn ignore(&self, what: fmt::Arguments<'_>) {
        self.counts.bad_entries.add(1);
        self.parent
            .log
            .warn(Warning::BadEntry, fmt!("ignoring {}", what));
    }
}
