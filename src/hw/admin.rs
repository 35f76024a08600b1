// SPDX-License-Identifier: GPL-2.0

//! Sending commands and waiting for them: which queue, how long, and what a failure means.

use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::Arc,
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
    admin_queue::{
        AdminQueue,
        Answer,
        Scratch,
        Tag, //
    },
    card::Shared,
    Buffer,
    Card, //
};
use crate::{
    fw::admin::{
        Command,
        Encoded,
        Opcode,
        Status, //
    },
    os,
};

/// How long a queue may go without an answer before the card counts as dead.
const TIMEOUT: Delta = Delta::from_secs(2);

/// How often a sleeper looks at the ring itself, in case an interrupt is lost.
const LOOK_PERIOD: Delta = Delta::from_millis(20);

/// How often a sender tries again that waits for room, or that may not sleep.
const RETRY_PERIOD: Delta = Delta::from_micros(20);

impl Card {
    /// Whether the firmware knows `opcode`.
    pub(crate) fn supports(&self, opcode: Opcode) -> bool {
        (opcode as u8) < self.identity().admin_opcodes
    }

    /// Answers come in order, so statistics have the last queue to themselves unless it is the only
    /// one.
    fn queue_for_verbs(&self) -> &AdminQueue {
        let choices = (self.admin_queues.len() - 1).max(1);
        &self.admin_queues[CpuId::current().as_u32() as usize % choices].queue
    }

    /// Runs a command for a verb, and sleeps meanwhile. See [`Card::exchange`].
    pub(super) fn run<C: Command>(&self, command: &C) -> Result {
        self.exchange(C::OPCODE, &[0; _], true, |_| Encoded::new(command))
            .map(|_| ())
    }

    /// Runs the command that `build` makes from the address of a copy of `scratch`, and returns
    /// what the card left there.
    ///
    /// With `may_sleep`, the card has let go of any other memory that the command names when this
    /// returns an error.
    ///
    /// # Errors
    ///
    /// - `EOPNOTSUPP`: the firmware does not know the command.
    /// - `EINVAL`: the firmware refused it.
    /// - `ENODEV`: the card has stopped, perhaps since it did not answer this command.
    pub(super) fn exchange(
        &self,
        opcode: Opcode,
        scratch: &Scratch,
        may_sleep: bool,
        build: impl Fn(u64) -> Encoded,
    ) -> Result<Scratch> {
        if !self.supports(opcode) {
            return Err(os::unsupported());
        }
        let queue = self.queue_for_verbs();
        let start = Instant::<Monotonic>::now();
        let is_late = || start.elapsed() > TIMEOUT && queue.since_progress() > TIMEOUT;
        let pause = || {
            if may_sleep {
                fsleep(RETRY_PERIOD)
            } else {
                udelay(RETRY_PERIOD)
            }
        };

        let tag = loop {
            match queue.submit(scratch, &build) {
                Ok(tag) => break tag,
                Err(EBUSY) if self.is_running() && !is_late() => pause(),
                Err(_) => return Err(self.give_up(opcode, may_sleep)),
            }
        };
        self.tally().verb_commands.add(1);
        let answer = loop {
            if may_sleep {
                queue.sleep(&tag, LOOK_PERIOD);
            } else {
                pause();
            }
            // Decided before the look, so that a sender that was held up still finds its answer.
            let hopeless = !self.is_running() || is_late();
            match queue.poll(&tag) {
                None if !hopeless => {}
                answer => break answer,
            }
        };
        let scratch = queue.release(tag);
        match answer {
            Some(Ok(())) => Ok(scratch),
            Some(Err(status)) => {
                self.parent().warn(fmt!(
                    "the firmware refused {:?} with status {} ({:?})",
                    opcode,
                    status,
                    Status::from_raw(status)
                ));
                Err(EINVAL)
            }
            None => Err(self.give_up(opcode, may_sleep)),
        }
    }

    #[cold]
    fn give_up(&self, opcode: Opcode, may_sleep: bool) -> Error {
        if self.is_running() {
            self.tally().admin_timeouts.add(1);
        }
        self.fail(
            fmt!("the firmware did not answer {:?} within 2 s", opcode),
            may_sleep,
        );
        ENODEV
    }

    /// Destroys an object whose memory is about to be freed. When this returns, the card has let go
    /// of that memory or is wedged.
    pub(super) fn destroy<C: Command>(&self, command: &C) {
        if self.run(command).is_err() {
            self.fail(
                fmt!("the firmware would not carry out {:?}", C::OPCODE),
                true,
            );
        }
    }

    /// Sends a statistics command that has the card fill `buffer`, and does not wait. Nothing that
    /// happens to it stops the card.
    ///
    /// Fails, and gives the buffer back, with `EOPNOTSUPP`, with `ENODEV`, or with `EBUSY` if 48 of
    /// them are unanswered.
    pub(crate) fn submit_background<C: Command>(
        &self,
        command: &C,
        buffer: Buffer,
    ) -> Result<Ticket, (Error, Buffer)> {
        let Some(last) = self
            .admin_queues
            .last()
            .filter(|_| self.supports(C::OPCODE))
        else {
            return Err((os::unsupported(), buffer));
        };
        match last
            .queue
            .submit_background(&Encoded::new(command), &buffer)
        {
            Ok(tag) => {
                self.tally().background_commands.add(1);
                Ok(Ticket {
                    claim: Claim {
                        tag: Some(tag),
                        queue: last.queue.clone(),
                    },
                    shared: self.shared.clone(),
                    buffer,
                })
            }
            Err(error) => Err((error, buffer)),
        }
    }
}

/// Gives a tag back when it is dropped.
struct Claim {
    tag: Option<Tag>,
    queue: Arc<AdminQueue>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(tag) = self.tag.take() {
            self.queue.release(tag);
        }
    }
}

/// A background command. It may be dropped unanswered: the queue keeps the buffer's memory.
pub(crate) struct Ticket {
    claim: Claim,
    shared: Arc<Shared>,
    buffer: Buffer,
}

impl Ticket {
    /// Waits up to `limit` for the answer; with zero, only looks. Returns `None` if it may still
    /// come, `EINVAL` if the firmware refused, and `ENODEV` if the card has stopped. Logs nothing.
    pub(crate) fn wait(&self, limit: Delta) -> Option<Result> {
        let Claim { tag, queue } = &self.claim;
        let tag = tag.as_ref()?;
        let start = Instant::<Monotonic>::now();
        loop {
            let left = limit - start.elapsed();
            let answer: Option<Answer> = queue.poll(tag);
            match answer {
                Some(answer) => return Some(answer.map_err(|_| EINVAL)),
                None if !self.shared.is_running() => return Some(Err(ENODEV)),
                None if left <= Delta::ZERO => return None,
                None => queue.sleep(tag, left.min(LOOK_PERIOD)),
            }
        }
    }

    /// The buffer. Unless [`Ticket::wait`] has returned something, the card may still write to it.
    pub(crate) fn into_buffer(self) -> Buffer {
        self.buffer
    }
}
