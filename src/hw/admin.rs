// SPDX-License-Identifier: GPL-2.0

//! Sending commands and waiting for them: how long, and what a failure means.

use kernel::{
    fmt,
    prelude::*,
    time::{
        delay::{
            fsleep,
            udelay, //
        },
        Delta,
        Instant,
        Monotonic, //
    },
};

use super::{
    commands::{
        Tag,
        SLEEPING,
        SPINNING, //
    },
    lif::Generation,
    Buffer,
    Card,
    Warning,
    BATCH, //
};
use crate::{
    fw::admin::{
        AdminStatus,
        Command,
        Encoded,
        Opcode, //
    },
    os::{
        self,
        debug_fmt, //
    }, //
};

/// How often a sleeping sender polls the rings, in case an interrupt is lost.
pub(super) const LOOK_PERIOD: Delta = Delta::from_millis(20);

/// How often a sender that may not sleep polls, and for how long.
const SPIN_PERIOD: Delta = Delta::from_micros(20);
const SPIN_LIMIT: Delta = Delta::from_secs(2);

/// How a verb waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    /// The verb spins, for [`SPIN_LIMIT`] at most.
    Spin,
    Sleep,
    /// A fatal signal ends the wait, unless the command has been sent.
    Killable,
}

/// A verb's command, apart from its body.
#[derive(Clone, Copy)]
pub(super) struct AdminWr<'a> {
    /// The generation of the command's object. The command is never sent in another.
    pub(super) generation: Generation,
    pub(super) opcode: Opcode,
    pub(super) wait: Wait,
    /// Text for the end of the log line, if the firmware refuses the command.
    pub(super) hint: fmt::Arguments<'a>,
}

impl AdminWr<'_> {
    pub(super) fn new(generation: Generation, opcode: Opcode, wait: Wait) -> Self {
        let hint = fmt!("");
        Self {
            generation,
            opcode,
            wait,
            hint,
        }
    }
}

impl Card {
    /// Returns whether the firmware knows `opcode`.
    pub(crate) fn supports(&self, opcode: Opcode) -> bool {
        (opcode as u8) < self.identity().admin_opcodes
    }

    /// Returns how long the firmware has left a verb's command unanswered, or 0 if none waits.
    pub(crate) fn command_wait(&self) -> Delta {
        // A reset ends the commands, but their records stay until the card starts again.
        if !self.lif.is_started() {
            return Delta::ZERO;
        }
        self.commands.longest_silence()
    }

    /// Runs a command that needs no scratch memory. See [`Card::exchange`] and [`AdminWr::hint`].
    pub(super) fn run<C: Command>(
        &self,
        generation: Generation,
        command: &C,
        wait: Wait,
        hint: fmt::Arguments<'_>,
    ) -> Result {
        let wr = AdminWr {
            generation,
            opcode: C::OPCODE,
            wait,
            hint,
        };
        let build = |_: &mut Buffer| Ok(Encoded::new(command));
        self.exchange(wr, build, |_| Ok(()))
    }

    /// Runs the command that `build` returns, and then returns the result of `read`. Both get the
    /// command's scratch memory, and neither may sleep.
    ///
    /// After an error, the card no longer uses any other memory that the command names. That does
    /// not hold for [`Wait::Spin`].
    ///
    /// # Errors
    ///
    /// - `EBADRQC`: the firmware does not know the command.
    /// - `EINVAL`: the firmware refused the command.
    /// - `ENODEV`: the generation has ended, perhaps because this command got no answer.
    /// - `EINTR`: the caller was killed before the command was sent.
    /// - `ETIMEDOUT`: the caller has spun long enough. The command may still be carried out.
    pub(super) fn exchange<R>(
        &self,
        wr: AdminWr<'_>,
        build: impl Fn(&mut Buffer) -> Result<Encoded>,
        read: impl FnOnce(&Buffer) -> Result<R>,
    ) -> Result<R> {
        if !self.supports(wr.opcode) {
            return Err(os::unknown_request());
        }
        let run = || {
            let start = Instant::now();
            self.finish(wr, start, self.send(wr, start, build)?, read)
        };
        match wr.wait {
            Wait::Spin => run(),
            wait => {
                let result = self
                    .admission
                    .with_permits(wait == Wait::Killable, 1, |_| run());
                // The thread that is stopping the card may not have reset it yet.
                if matches!(result, Err(ENODEV)) {
                    self.lifecycle.wait_for_reset();
                }
                result
            }
        }
    }

    /// Runs the command that `encode` makes of each item, and passes each result to `done`. The
    /// errors are those of [`Card::exchange`]. May sleep.
    ///
    /// The commands must not depend on each other, since one is in flight for each free permit.
    /// `done` must free no memory: a stopped card is known to be reset only when this returns.
    pub(super) fn run_all<T>(
        &self,
        opcode: Opcode,
        killable: bool,
        mut items: &[(Generation, T)],
        encode: impl Fn(&T) -> Encoded,
        mut done: impl FnMut(&T, Result),
    ) {
        let mut outcome = Ok(());
        if !self.supports(opcode) {
            outcome = Err(os::unknown_request());
        }
        let mut has_stopped = false;
        while outcome.is_ok() && !items.is_empty() {
            outcome = self
                .admission
                .with_permits(killable, items.len(), |permits| {
                    let (now, later) = items.split_at(permits);
                    items = later;
                    self.run_together(opcode, now, &encode, |item, result| {
                        has_stopped |= matches!(result, Err(ENODEV));
                        done(item, result);
                    });
                    Ok(())
                });
        }
        if let Err(error) = outcome {
            items.iter().for_each(|(_, item)| done(item, Err(error)));
        }
        if has_stopped {
            self.lifecycle.wait_for_reset();
        }
    }

    /// Runs several commands at once, for a thread that has a permit for each.
    fn run_together<T>(
        &self,
        opcode: Opcode,
        items: &[(Generation, T)],
        encode: impl Fn(&T) -> Encoded,
        mut done: impl FnMut(&T, Result),
    ) {
        let start = Instant::now();
        let mut tags = [const { None }; BATCH];
        for ((generation, item), tag) in items.iter().zip(&mut tags) {
            let build = |_: &mut Buffer| Ok(encode(item));
            *tag = self
                .commands
                .submit(*generation, SLEEPING, start, build)
                .ok();
            // Wait for room only after the answers, or nobody would notice a lost command.
            if tag.is_none() {
                break;
            }
        }
        for ((generation, item), tag) in items.iter().zip(tags) {
            let wr = AdminWr::new(*generation, opcode, Wait::Sleep);
            let tag = match tag {
                Some(tag) => Ok(tag),
                None => self.send(wr, start, |_| Ok(encode(item))),
            };
            let result = tag.and_then(|tag| self.finish(wr, start, tag, |_| Ok(())));
            done(item, result);
        }
    }

    /// Rings the doorbell for the command of `tag`, waits for the answer, and releases the tag.
    fn finish<R>(
        &self,
        wr: AdminWr<'_>,
        start: Instant<Monotonic>,
        tag: Tag,
        read: impl FnOnce(&Buffer) -> Result<R>,
    ) -> Result<R> {
        self.commands.ring_for(&tag);
        let answer = self.await_answer(wr, start, &tag);
        let result = self
            .commands
            .release(tag, |scratch| answer.and_then(|()| read(scratch)));
        let opcode = wr.opcode.name();
        let us = start.elapsed().as_micros_ceil();
        let errno = result.as_ref().map_or_else(|error| error.to_errno(), |_| 0);
        self.log()
            .debug(debug_fmt!("{} returned {} after {} us", opcode, errno, us));
        result
    }

    /// Posts the command, after waiting for room in a ring if necessary. A ring is full only while
    /// a lost command blocks it, and that command's timeout then stops the card.
    fn send(
        &self,
        wr: AdminWr<'_>,
        start: Instant<Monotonic>,
        build: impl Fn(&mut Buffer) -> Result<Encoded>,
    ) -> Result<Tag> {
        let spins = wr.wait == Wait::Spin;
        loop {
            let tags = if spins { SPINNING } else { SLEEPING };
            match self.commands.submit(wr.generation, tags, start, &build) {
                Err(EBUSY) if spins => self.spin(wr, start)?,
                Err(EBUSY) => fsleep(LOOK_PERIOD),
                result => return result,
            }
        }
    }

    fn await_answer(&self, wr: AdminWr<'_>, start: Instant<Monotonic>, tag: &Tag) -> Result {
        loop {
            match wr.wait {
                Wait::Spin => self.spin(wr, start)?,
                _ => self.commands.sleep(tag, LOOK_PERIOD),
            }
            let silence = match self.commands.poll(tag) {
                Ok(answer) => return answer.map_err(|status| self.refused(wr, status)),
                Err(silence) => silence,
            };
            if !self.lif.is_current(wr.generation) {
                return Err(ENODEV);
            }
            let limit = self.lif.command_timeout();
            if silence > limit && wr.wait != Wait::Spin {
                if let Some(cause) = self.commands.overdue(limit) {
                    self.lifecycle.fail(wr.generation, cause);
                    return Err(ENODEV);
                }
            }
        }
    }

    fn spin(&self, wr: AdminWr<'_>, start: Instant<Monotonic>) -> Result {
        if start.elapsed() > SPIN_LIMIT {
            self.counts().admin_timeouts.add(1);
            self.log().warn(
                Warning::Timeout,
                fmt!(
                    "a caller that may not sleep gave up waiting for {}",
                    wr.opcode.name()
                ),
            );
            return Err(ETIMEDOUT);
        }
        udelay(SPIN_PERIOD);
        Ok(())
    }

    #[cold]
    fn refused(&self, wr: AdminWr<'_>, status: u32) -> Error {
        let opcode = wr.opcode.name();
        let name = AdminStatus::name_of(status);
        self.log().warn(
            Warning::Refused,
            fmt!(
                "the firmware refused {} with status {} ({}){}",
                opcode,
                status,
                name,
                wr.hint
            ),
        );
        EINVAL
    }
}
