// SPDX-License-Identifier: GPL-2.0

//! The last admin commands that were answered, for the dump of a stopped card.

use kernel::{
    prelude::*,
    time::{
        Delta,
        Instant,
        Monotonic, //
    },
};

use crate::{
    fw::admin::{
        AdminStatus,
        Opcode, //
    },
    os::Coredump, //
};

const LENGTH: usize = 64;

/// The firmware's answer: success, or its status.
pub(super) type Answer = Result<(), u32>;

/// The parts of a command that a dump may show. The body has addresses and keys of processes.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    pub(super) opcode: Opcode,
    pub(super) object: u32,
    pub(super) queue: usize,
    pub(super) slot: u16,
    pub(super) posted: Instant<Monotonic>,
}

impl Summary {
    /// Writes one line to `dump`, with the time relative to `end`.
    pub(super) fn describe(
        &self,
        dump: &mut Coredump,
        end: Instant<Monotonic>,
        outcome: kernel::fmt::Arguments<'_>,
    ) {
        dump.line(fmt!(
            "  {} us before the stop, queue {} slot {}: {} {}: {}",
            (end - self.posted).as_micros_ceil(),
            self.queue,
            self.slot,
            self.opcode.name(),
            self.object,
            outcome
        ));
    }
}

pub(super) struct History {
    entries: KVec<Option<(Summary, Answer, Delta)>>,
    oldest: usize,
}

impl History {
    pub(super) fn new() -> Result<Self> {
        let entries = KVec::from_elem(None, LENGTH, GFP_KERNEL)?;
        Ok(Self { entries, oldest: 0 })
    }

    pub(super) fn push(&mut self, command: Summary, answer: Answer, now: Instant<Monotonic>) {
        self.entries[self.oldest] = Some((command, answer, now - command.posted));
        self.oldest = (self.oldest + 1) % LENGTH;
    }

    pub(super) fn describe(&self, dump: &mut Coredump, end: Instant<Monotonic>) {
        let (newer, older) = self.entries.split_at(self.oldest);
        for (command, answer, took) in [older, newer].into_iter().flatten().flatten() {
            let us = took.as_micros_ceil();
            match *answer {
                Ok(()) => command.describe(dump, end, fmt!("done after {} us", us)),
                Err(status) => {
                    let name = AdminStatus::name_of(status);
                    let outcome = fmt!("status {} ({}) after {} us", status, name, us);
                    command.describe(dump, end, outcome)
                }
            }
        }
    }
}
