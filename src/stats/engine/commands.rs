// SPDX-License-Identifier: GPL-2.0

//! The unanswered statistics commands, and what they show about the firmware's health.

use core::time::Duration;

use kernel::prelude::*;

/// How many buffers the card can own at once.
pub(crate) const BUFFERS: usize = 46;

/// A command counts as lost after this much silence. Some firmware takes a second to answer.
pub(crate) const LOST_AFTER: Duration = Duration::from_millis(1250);

/// Whose values are wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    /// The port.
    Port,
    /// All members of the set with this id.
    Set(u32),
    /// The QP with this number.
    Qp(u32),
}

impl Target {
    pub(super) fn qp(self) -> Option<u32> {
        match self {
            Self::Qp(qp) => Some(qp),
            _ => None,
        }
    }

    pub(super) fn table(self) -> ReadKind {
        match self {
            Self::Port => ReadKind::Port,
            _ => ReadKind::Qp,
        }
    }
}

/// Which of the two read commands is meant. Firmware that fails one may still answer the other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReadKind {
    Port,
    Qp,
}

/// Why some values were not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// The firmware has answered with an error.
    Refused,
    /// The firmware has answered, but has written nothing or all ones.
    Blank,
    /// The firmware has not answered in time.
    Silent,
    /// There is no memory for a buffer, or no room in the admin queue.
    NoRoom,
    /// The card has been stopped.
    Stopped,
}

/// A bit for each buffer whose command has been answered.
#[derive(Clone, Copy, Default)]
pub(crate) struct Answers {
    /// The buffers whose commands have any answer.
    pub(crate) all: u64,
    /// The buffers whose commands the firmware has refused.
    pub(crate) refused: u64,
}

/// The admin queue, with numbered buffers. No method waits for the card.
pub(crate) trait Firmware {
    /// Posts a read of `qp`, or of the port for `None`. If the last command for `buffer` is still
    /// unanswered, its answer will be ignored.
    fn post(&mut self, buffer: usize, qp: Option<u32>) -> Result<(), Failure>;

    /// Tells the card about all posted commands.
    fn ring_doorbell(&mut self);

    /// Returns the answers that have come since the last call, or `None` if the card has stopped.
    fn answers(&mut self) -> Option<Answers>;

    /// Returns a copy of what an answered command has left in `buffer`. A byte that the firmware has
    /// not written is all ones.
    fn values(&mut self, buffer: usize) -> &[u8];

    /// Returns when the command for `buffer` was sent, or when an older command was last answered.
    fn last_progress(&self, buffer: usize) -> Duration;

    /// Returns how many commands verbs have sent.
    fn verb_commands(&self) -> u64;
}

/// Why a command was sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// To read the port, or one QP for a verb.
    Single,
    /// To refresh this set.
    Set(u32),
    /// For the sweep, which reads each QP before its values can wrap twice.
    Sweep,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReadState {
    Awaited,
    /// A reader has stopped waiting for the answer.
    Overdue,
    /// No answer is expected, but the buffer is still the card's.
    Lost,
}

#[derive(Clone, Copy)]
pub(super) struct StatsRead {
    /// Whose values the command reads, or `None` if the answer is to be ignored.
    pub(super) target: Option<Target>,
    pub(super) table: ReadKind,
    pub(super) purpose: Purpose,
    pub(super) state: ReadState,
    pub(super) sequence: u64,
    pub(super) posted: Duration,
    pub(super) buffer: usize,
}

pub(super) struct StatsReads<F> {
    pub(super) firmware: F,
    /// The commands, oldest first. Only the newest for each target can be in flight.
    unanswered: KVec<StatsRead>,
    /// The last sequence number. Each command and each start of a refresh takes the next one.
    pub(super) sequence: u64,
    /// The sequence numbers of the newest answered and lost commands, by [`ReadKind`].
    last_answered: [u64; 2],
    last_lost: [u64; 2],
    /// The latency of the last answer that came in time.
    pub(super) latency: Duration,
    pub(super) timeouts: u64,
}

impl<F: Firmware> StatsReads<F> {
    pub(super) fn new(firmware: F) -> Result<Self> {
        Ok(Self {
            firmware,
            unanswered: KVec::with_capacity(BUFFERS, GFP_KERNEL)?,
            sequence: 0,
            last_answered: [0; 2],
            last_lost: [0; 2],
            latency: Duration::ZERO,
            timeouts: 0,
        })
    }

    /// Returns the commands that are not lost, oldest first.
    pub(super) fn in_flight(&self) -> impl Iterator<Item = &StatsRead> {
        self.unanswered
            .iter()
            .filter(|it| it.state != ReadState::Lost)
    }

    pub(super) fn find(&self, target: Target) -> Option<&StatsRead> {
        self.in_flight().find(|it| it.target == Some(target))
    }

    fn newest_answered(&self) -> u64 {
        self.last_answered[0].max(self.last_answered[1])
    }

    /// Returns whether a command is lost and no later one has been answered. A lost command of
    /// `table` is cleared only by an answer of the same kind.
    pub(super) fn is_silent(&self, table: ReadKind) -> bool {
        let newest_lost = self.last_lost[0].max(self.last_lost[1]);
        self.last_lost[table as usize] > self.last_answered[table as usize]
            || newest_lost > self.newest_answered()
    }

    /// Forgets all commands, after a reset of the card.
    pub(super) fn forget(&mut self) {
        self.unanswered.retain(|_| false);
        self.last_lost = [0; 2];
    }

    /// Ignores the answers that are still to come for `target`.
    pub(super) fn discard(&mut self, target: Target) {
        for command in self.unanswered.iter_mut() {
            command.target.take_if(|it| *it == target);
        }
    }

    pub(super) fn post(
        &mut self,
        now: Duration,
        target: Target,
        purpose: Purpose,
    ) -> Result<(), Failure> {
        if self.unanswered.len() == BUFFERS {
            // Reuse the buffer of the oldest lost command, or many losses would end all reading.
            // The card works in order, so it finishes the old command before the new one.
            let lost = self
                .unanswered
                .iter()
                .find(|it| it.state == ReadState::Lost);
            let lost = lost.ok_or(Failure::NoRoom)?.sequence;
            self.unanswered.retain(|it| it.sequence != lost);
        }
        let used = self.unanswered.iter().map(|it| 1 << it.buffer).sum::<u64>();
        let buffer = used.trailing_ones() as usize;
        self.firmware.post(buffer, target.qp())?;
        self.sequence += 1;
        let command = StatsRead {
            target: Some(target),
            table: target.table(),
            purpose,
            state: ReadState::Awaited,
            sequence: self.sequence,
            posted: now,
            buffer,
        };
        let pushed = self.unanswered.push_within_capacity(command);
        pushed.map_err(|_| Failure::NoRoom)
    }

    /// Removes and returns the oldest command whose bit is set in `answers`.
    pub(super) fn take_answered(&mut self, now: Duration, answers: u64) -> Option<StatsRead> {
        let is_answered = |it: &StatsRead| answers >> it.buffer & 1 != 0;
        let index = self.unanswered.iter().position(is_answered)?;
        let mut command = self.unanswered.remove(index).ok()?;
        // Samples must be added in order, but the firmware may have run a lost command after a
        // later one. Ignore each answer whose order is not certain.
        for (at, other) in self.unanswered.iter_mut().enumerate() {
            if other.target == command.target && at < index {
                other.target = None;
            } else if other.target == command.target && is_answered(other) {
                command.target = None;
            }
        }
        let last_answered = &mut self.last_answered[command.table as usize];
        *last_answered = command.sequence.max(*last_answered);
        if command.state != ReadState::Lost {
            self.latency = now.saturating_sub(command.posted);
        }
        Some(command)
    }

    /// Marks the oldest command in flight as lost, if the card has stopped, has answered a later
    /// command or has been silent too long. Returns the command with its earlier state.
    pub(super) fn take_lost(&mut self, now: Duration, is_stopped: bool) -> Option<StatsRead> {
        let newest_answered = self.newest_answered();
        let mut commands = self.unanswered.iter_mut();
        let oldest = commands.find(|it| it.state != ReadState::Lost)?;
        let is_old = |moment| now >= moment + LOST_AFTER;
        let is_silent = is_old(oldest.posted) && is_old(self.firmware.last_progress(oldest.buffer));
        if !is_stopped && !is_silent && oldest.sequence > newest_answered {
            return None;
        }
        let command = *oldest;
        oldest.state = ReadState::Lost;
        self.last_lost[command.table as usize] = command.sequence;
        self.timeouts += u64::from(command.state == ReadState::Awaited && !is_stopped);
        Some(command)
    }

    /// Notes that a reader has stopped waiting for the commands of `table`.
    pub(super) fn give_up(&mut self, table: ReadKind) {
        for command in self.unanswered.iter_mut() {
            if command.state == ReadState::Awaited && command.table == table {
                command.state = ReadState::Overdue;
                self.timeouts += 1;
            }
        }
    }
}
