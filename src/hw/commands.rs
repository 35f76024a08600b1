// SPDX-License-Identifier: GPL-2.0

//! The commands that are in flight on all admin queues of a card.
//!
//! Each command has a *tag*, which reserves a record and scratch memory until both the card and the
//! sender are done. So a late answer cannot overwrite another command's memory, and a slow sender
//! holds up no other.

use core::ops::Range;

use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::Arc,
    time::{
        Delta,
        Instant,
        Monotonic, //
    },
};

use super::{
    admin_queue::{
        self,
        AdminDoorbells,
        AdminQueue, //
    },
    buffer::Allocation,
    history::{
        Answer,
        History,
        Summary, //
    },
    lif::{
        Generation,
        Lif, //
    },
    lifecycle::StopCause,
    parent::BaseQueue,
    Buffer,
    EventHandler,
    Warning, //
};
use crate::{
    fw::{
        admin::{
            Encoded,
            QueryQp,
            MAX_STRIDES, //
        },
        cqe::{
            Cqe,
            CqeType, //
        },
        eqe::EqeEvent,
        header::HeaderTemplate, //
    },
    os::{
        new_irq_lock,
        process::Caller,
        Coredump,
        EventCount,
        IrqLock,
        IrqLockGuard, //
    },
};

/// The tags of verbs that sleep, of verbs that spin, and of background commands.
pub(super) const SLEEPING: Range<usize> = 0..12;
pub(super) const SPINNING: Range<usize> = 12..20;
pub(super) const BACKGROUND: Range<usize> = 20..80;
const VERBS: Range<usize> = 0..BACKGROUND.start;
const TAGS: usize = BACKGROUND.end;

// The card fetches a queue in order, so each unfetched command has a tag or is a repeat. Neither
// ring can fill, unless the card fetches nothing while hundreds of commands are written off.
static_assert!(TAGS * MAX_STRIDES + TAGS <= admin_queue::COMMANDS as usize);
static_assert!(
    2 * TAGS + admin_queue::UNACKNOWLEDGED as usize <= admin_queue::COMPLETIONS as usize
);

/// A reserved record. Pass it to [`Commands::release`] when done.
pub(super) struct Tag {
    index: usize,
    queue: usize,
}

struct InFlight {
    command: Encoded,
    summary: Summary,
    sender: Caller,
    sequence: u64,
    /// When the command was sent, or when an earlier command was last answered.
    moved: Instant<Monotonic>,
    /// Whether a doorbell has told the card about the command.
    is_rung: bool,
    /// How many answers the card owes: more than one if the command was repeated.
    owed: u32,
    answer: Option<Answer>,
    abandoned: bool,
}

struct AdminState {
    /// One queue at least. A queue answers in order, so background commands have the last queue to
    /// themselves, unless it is the only one.
    queues: KVec<AdminQueue>,
    /// The command of each tag.
    records: KVec<Option<InFlight>>,
    /// The scratch memory of each verb's tag.
    scratch: KVec<Buffer>,
    /// For each background tag, the memory that the card may write.
    buffers: KVec<Option<Arc<Allocation>>>,
    /// A bit for each background tag whose answer has not been taken.
    answered: u64,
    /// A bit for each of those answers that is a refusal.
    refused: u64,
    /// How many answers may still come for commands that were written off.
    written_off: u32,
    /// A bit for each verb's tag to wake once the lock is released. The next bit is for background
    /// commands.
    to_wake: u32,
    sequence: u64,
    history: History,
}

impl AdminState {
    fn free_tag(&self, mut tags: Range<usize>) -> Result<usize> {
        tags.find(|&tag| self.records[tag].is_none()).ok_or(EBUSY)
    }

    /// Returns the commands of verbs whose answers the firmware owes.
    fn unanswered(&self) -> impl Iterator<Item = &InFlight> {
        let verbs = self.records[VERBS].iter().flatten();
        verbs.filter(|it| it.is_rung && it.answer.is_none())
    }

    /// Returns the oldest verb's command that is silent past `limit`. Later commands only wait
    /// behind it.
    fn oldest_unanswered(&self, now: Instant<Monotonic>, limit: Delta) -> Option<StopCause> {
        let late = self.unanswered().filter(|it| now - it.moved > limit);
        let oldest = late.min_by_key(|it| it.sequence)?;
        Some(StopCause {
            opcode: oldest.summary.opcode,
            sender: oldest.sender,
            silence: Some(limit),
        })
    }

    /// Starts the timeouts of the new commands in `queue` now. Their sender may have slept since it
    /// posted them, and that delay is not the firmware's.
    fn mark_rung(&mut self, queue: usize) {
        for tag in self.queues[queue].unrung_tags() {
            if let Some(record) = self.records[tag].as_mut().filter(|it| !it.is_rung) {
                record.moved = Instant::now();
                record.is_rung = true;
            }
        }
    }
}

#[pin_data]
pub(super) struct Commands {
    #[pin]
    state: IrqLock<AdminState>,
    /// The doorbells of each queue. They are locked before `state`, so that `state` can be released
    /// while a doorbell is rung.
    doorbells: KVec<Pin<KBox<IrqLock<AdminDoorbells>>>>,
    #[pin]
    wakeups: [EventCount; VERBS.end],
    /// Signalled at each answer to a background command, and when the card stops.
    #[pin]
    pub(super) background_events: EventCount,
    lif: Arc<Lif>,
}

impl Commands {
    /// Allocates the tags and their memory. The card learns of `queues` in [`Commands::start`].
    pub(super) fn new(lif: &Arc<Lif>, queues: KVec<AdminQueue>) -> Result<Arc<Self>> {
        let mut records = KVec::new();
        let mut scratch = KVec::new();
        for _ in 0..TAGS {
            records.push(None, GFP_KERNEL)?;
        }
        for tag in VERBS {
            let len = if SLEEPING.contains(&tag) {
                3 * QueryQp::BUFFER_SIZE
            } else {
                HeaderTemplate::MAX_LEN
            };
            scratch.push(Buffer::small(&lif.parent, len)?, GFP_KERNEL)?;
        }
        let mut doorbells = KVec::new();
        for queue in queues.iter() {
            let lock = new_irq_lock!(AdminDoorbells::new(lif, queue));
            doorbells.push(KBox::pin_init(lock, GFP_KERNEL)?, GFP_KERNEL)?;
        }
        let state = AdminState {
            queues,
            records,
            scratch,
            buffers: KVec::from_elem(None, TAGS, GFP_KERNEL)?,
            answered: 0,
            refused: 0,
            written_off: 0,
            to_wake: 0,
            sequence: 0,
            history: History::new()?,
        };
        let commands = pin_init!(Self {
            state <- new_irq_lock!(state),
            doorbells,
            wakeups <- pin_init::pin_init_array_from_fn(|_| EventCount::new()),
            background_events <- EventCount::new(),
            lif: lif.clone(),
        });
        Arc::pin_init(commands, GFP_KERNEL)
    }

    /// Forgets all commands, after a reset of the card. Fails with `EBUSY` if a verb still has its
    /// tag.
    pub(super) fn rewind(&self) -> Result {
        let mut state = self.state.lock();
        if state.records[VERBS]
            .iter()
            .flatten()
            .any(|it| !it.abandoned)
        {
            return Err(EBUSY);
        }
        state.records.fill_with(|| None);
        state.answered = 0;
        state.refused = 0;
        state.written_off = 0;
        state.queues.iter_mut().for_each(AdminQueue::rewind);
        Ok(())
    }

    pub(super) fn start(&self, queue: usize, eq_id: u32) -> Result {
        let (id, cq_id, completions, commands) = {
            let state = self.state.lock();
            let queue = state.queues.get(queue).ok_or(EINVAL)?;
            let completions = queue.completions.ring().base();
            (queue.id, queue.cq_id, completions, queue.commands.base())
        };
        let parent = &self.lif.parent;
        parent.create_queue(BaseQueue::AdminCq, cq_id, eq_id, completions)?;
        parent.create_queue(BaseQueue::AdminQueue, id, cq_id, commands)
    }

    /// Reserves one of `tags`, and posts the command that `build` makes with its scratch memory.
    /// Call [`Commands::ring_for`] afterwards. Fails with `EBUSY` if there is no room now, and with
    /// `ENODEV` if `generation` has ended.
    pub(super) fn submit(
        &self,
        generation: Generation,
        tags: Range<usize>,
        now: Instant<Monotonic>,
        build: impl Fn(&mut Buffer) -> Result<Encoded>,
    ) -> Result<Tag> {
        let mut state = self.state.lock();
        if !self.lif.is_current(generation) {
            return Err(ENODEV);
        }
        let tag = state.free_tag(tags)?;
        let command = build(&mut state.scratch[tag])?;
        let choices = (state.queues.len() - 1).max(1);
        let first = CpuId::current().as_u32() as usize;
        let posted = (first..first + choices)
            .map(|queue| queue % choices)
            .map(|queue| {
                self.post(&mut state, queue, tag, &command, now)
                    .map(|()| queue)
            })
            .find(|posted| !matches!(posted, Err(EBUSY)));
        drop(state);
        let Some(queue) = posted else {
            // If there is only one queue, `post` may have repeated background commands on it.
            self.ring(0);
            return Err(EBUSY);
        };
        let queue = queue?;
        self.lif.counts.verb_commands.add(1);
        Ok(Tag { index: tag, queue })
    }

    /// Rings the doorbell for the command of `tag`, and for all others in its queue.
    pub(super) fn ring_for(&self, tag: &Tag) {
        self.ring(tag.queue);
    }

    /// Posts a command under the background tag at `index`, and writes off the tag's last command
    /// if that is unanswered. The memory of `buffer` stays allocated until the tag's next use. May
    /// sleep.
    pub(super) fn submit_background(
        &self,
        index: usize,
        command: &Encoded,
        buffer: &Buffer,
    ) -> Result {
        let tag = BACKGROUND.clone().nth(index).ok_or(EINVAL)?;
        // Memory cannot be freed with interrupts off, so this is dropped after the lock.
        let _earlier;
        let mut state = self.state.lock();
        if self.lif.running.get().is_none() {
            return Err(ENODEV);
        }
        _earlier = state.buffers[tag].replace(buffer.allocation());
        if let Some(InFlight { summary, owed, .. }) = state.records[tag].take() {
            state.queues[summary.queue].free(summary.slot);
            state.written_off = state.written_off.saturating_add(owed);
        }
        state.answered &= !(1 << index);
        state.refused &= !(1 << index);
        let last = state.queues.len() - 1;
        self.post(&mut state, last, tag, command, Instant::now())?;
        self.lif.counts.background_commands.add(1);
        Ok(())
    }

    /// Rings the doorbell for the posted background commands.
    pub(super) fn ring_background(&self) {
        self.ring(self.doorbells.len() - 1);
    }

    /// Rings all doorbells of `queue` that are due, also those for other threads' commands.
    fn ring(&self, queue: usize) {
        let doorbells = self.doorbells[queue].lock();
        // A card that has been reset has no such queue.
        if !self.lif.is_started() {
            return;
        }
        let mut state = self.state.lock();
        let is_owed_more = state.written_off != 0 && queue + 1 == state.queues.len();
        state.mark_rung(queue);
        let due = state.queues[queue].take_due(is_owed_more);
        drop(state);
        doorbells.ring(&due);
        drop(doorbells);
        if due.arm.is_some() {
            // An answer from before the CQ was armed need not raise an event.
            let mut state = self.state.lock();
            self.reap(&mut state, queue);
            self.unlock_and_wake(state);
        }
    }

    /// Releases the lock, and only then wakes the senders whose answers have come: they take it at
    /// once.
    fn unlock_and_wake(&self, mut state: IrqLockGuard<'_, AdminState>) {
        let mut tags = core::mem::take(&mut state.to_wake);
        drop(state);
        while tags != 0 {
            match self.wakeups.get(tags.trailing_zeros() as usize) {
                Some(verb) => verb.signal(),
                None => self.background_events.signal(),
            }
            tags &= tags - 1;
        }
    }

    /// Reaps all queues, and returns the result of `look`. `look` gets the time from before the
    /// reaping, so that a delay of the host does not count as the firmware's silence.
    fn after_reaping<R>(&self, look: impl FnOnce(&mut AdminState, Instant<Monotonic>) -> R) -> R {
        let mut state = self.state.lock();
        let now = Instant::now();
        for queue in 0..state.queues.len() {
            self.reap(&mut state, queue);
        }
        let seen = look(&mut state, now);
        let behind = state
            .queues
            .iter()
            .position(AdminQueue::needs_acknowledgement);
        self.unlock_and_wake(state);
        if let Some(queue) = behind {
            self.ring(queue);
        }
        seen
    }

    /// Reaps the rings, and takes the background answers among the bits of `wanted`. Returns a bit
    /// for each answer, and a bit for each refusal.
    pub(super) fn take_background_answers(&self, wanted: u64) -> (u64, u64) {
        self.after_reaping(|state, _| {
            let taken = (state.answered & wanted, state.refused & wanted);
            state.answered &= !wanted;
            state.refused &= !wanted;
            taken
        })
    }

    /// Returns [`InFlight::moved`] of the background command at `index`, if it is unanswered.
    pub(super) fn background_moved(&self, index: usize) -> Option<Instant<Monotonic>> {
        let state = self.state.lock();
        Some(state.records[BACKGROUND].get(index)?.as_ref()?.moved)
    }

    fn post(
        &self,
        state: &mut AdminState,
        queue: usize,
        tag: usize,
        command: &Encoded,
        posted: Instant<Monotonic>,
    ) -> Result {
        // An answer names only a slot, so no command may start in a slot whose answer is
        // outstanding. Repeating a lost background command there does no harm, and gets the ring
        // past that slot.
        let ring = &mut state.queues[queue];
        for _ in BACKGROUND {
            let Some(lost) = ring.awaited(ring.producer) else {
                break;
            };
            if !BACKGROUND.contains(&lost) {
                return Err(EBUSY);
            }
            let record = state.records[lost].as_mut().ok_or(EBUSY)?;
            ring.post(lost, &record.command)?;
            record.owed = record.owed.saturating_add(1);
            self.lif.counts.background_commands.add(1);
        }
        if ring.awaited(ring.producer).is_some() {
            return Err(EBUSY);
        }

        let summary = Summary {
            opcode: command.opcode(),
            object: command.object(),
            queue,
            slot: ring.producer,
            posted,
        };
        ring.post(tag, command)?;
        state.sequence += 1;
        state.records[tag] = Some(InFlight {
            command: *command,
            summary,
            sender: Caller::current(),
            sequence: state.sequence,
            moved: posted,
            is_rung: false,
            owed: 1,
            answer: None,
            abandoned: false,
        });
        Ok(())
    }

    /// Returns the command's answer, or else for how long the firmware has answered neither it nor
    /// an earlier command. Does not sleep.
    pub(super) fn poll(&self, tag: &Tag) -> Result<Answer, Delta> {
        let answer = |state: &AdminState| state.records[tag.index].as_ref()?.answer;
        // The interrupt has usually reaped the answer.
        if let Some(answer) = answer(&self.state.lock()) {
            return Ok(answer);
        }
        self.after_reaping(|state, now| {
            let record = state.records[tag.index].as_ref();
            answer(state).ok_or(record.map_or(Delta::ZERO, |it| now - it.moved))
        })
    }

    /// Returns why to stop the card, if a verb's command is silent past `limit`.
    pub(super) fn overdue(&self, limit: Delta) -> Option<StopCause> {
        self.after_reaping(|state, now| state.oldest_unanswered(now, limit))
    }

    /// Returns the longest time for which a verb's command has been silent.
    pub(super) fn longest_silence(&self) -> Delta {
        self.after_reaping(|state, now| {
            let silences = state.unanswered().map(|it| now - it.moved);
            silences.fold(Delta::ZERO, Delta::max)
        })
    }

    /// Sleeps until the answer comes, the card stops or `limit` has passed, and sometimes less.
    pub(super) fn sleep(&self, tag: &Tag, limit: Delta) {
        let state = self.state.lock();
        let wakeup = &self.wakeups[tag.index];
        let seen = wakeup.count();
        let record = state.records[tag.index].as_ref();
        if record.is_some_and(|it| it.answer.is_none()) && self.lif.is_started() {
            drop(state);
            wakeup.wait(seen, limit);
        }
    }

    /// Frees the tag, now or when its answer comes, and calls `read` with its scratch memory.
    pub(super) fn release<R>(&self, tag: Tag, read: impl FnOnce(&Buffer) -> R) -> R {
        let state = &mut *self.state.lock();
        match &mut state.records[tag.index] {
            Some(record) if record.answer.is_none() => record.abandoned = true,
            record => *record = None,
        }
        read(&state.scratch[tag.index])
    }

    /// Matches the answers in the CQ to their commands. The caller must then call
    /// [`Self::unlock_and_wake`].
    fn reap(&self, state: &mut AdminState, queue: usize) {
        if !state.queues[queue].completions.has_entry() {
            return;
        }
        for _ in 0..admin_queue::COMPLETIONS {
            let Some(entry) = state.queues[queue].completions.pop() else {
                break;
            };
            if self.complete(state, queue, &entry).is_none() {
                self.lif.ignore(fmt!(
                    "an answer for slot {} of admin queue {}, which awaits none",
                    entry.admin().cmd_idx.get(),
                    state.queues[queue].id
                ));
            }
        }
    }

    fn complete(&self, state: &mut AdminState, queue: usize, entry: &Cqe) -> Option<()> {
        let is_background = queue + 1 == state.queues.len();
        let queue = &mut state.queues[queue];
        let slot = entry.admin().cmd_idx.get();
        if entry.cqe_type() != Some(CqeType::Admin) || entry.qid() != queue.id {
            return None;
        }
        let Some(tag) = queue.awaited(slot) else {
            if !is_background {
                return None;
            }
            // A late answer shows that the firmware is alive. Restart the timeouts, or we would
            // resend faster than the firmware answers.
            state.written_off = state.written_off.checked_sub(1)?;
            for waiting in state.records.iter_mut().flatten() {
                waiting.moved = Instant::now();
            }
            return Some(());
        };
        let record = state.records[tag].as_mut()?;
        let answer = entry.outcome().map(|_| ());
        self.lif.counts.admin_failures.add(answer.is_err().into());
        record.owed = record.owed.checked_sub(1)?;
        let now = Instant::now();
        let sequence = record.sequence;
        let is_last = record.owed == 0;
        if is_last {
            queue.free(slot);
            state.history.push(record.summary, answer, now);
            record.answer = Some(answer);
            if let Some(index) = tag.checked_sub(BACKGROUND.start) {
                state.records[tag] = None;
                state.answered |= 1 << index;
                state.refused |= u64::from(answer.is_err()) << index;
                state.to_wake |= 1 << BACKGROUND.start;
            } else if record.abandoned {
                state.records[tag] = None;
            } else {
                state.to_wake |= 1 << tag;
            }
        }
        // Usually no later command is waiting.
        if sequence == state.sequence {
            return Some(());
        }
        // Repeats can go on for ever, so their answers do not restart a verb's timeout.
        let waiting = if is_last { 0..TAGS } else { BACKGROUND };
        for later in state.records[waiting].iter_mut().flatten() {
            if later.sequence > sequence {
                later.moved = now;
            }
        }
        Some(())
    }

    /// Writes the queues and their commands to `dump`, with times relative to `end`.
    pub(super) fn describe(&self, dump: &mut Coredump, end: Instant<Monotonic>) {
        let state = self.state.lock();
        for (index, queue) in state.queues.iter().enumerate() {
            dump.line(fmt!(
                "admin queue {}: id {}, producer {}, CQ {}, consumer {}",
                index,
                queue.id,
                queue.producer,
                queue.cq_id,
                queue.completions.index()
            ));
        }
        dump.line(fmt!("commands in flight:"));
        for record in state.records.iter().flatten() {
            if record.answer.is_none() {
                record.summary.describe(dump, end, fmt!("no answer"));
            }
        }
        dump.line(fmt!("last commands answered, oldest first:"));
        state.history.describe(dump, end);
    }
}

/// Handles the events of one admin queue's CQ.
pub(super) struct AdminCqHandler {
    pub(super) commands: Arc<Commands>,
    pub(super) queue: usize,
}

impl EventHandler for AdminCqHandler {
    fn event(&self, event: EqeEvent) {
        let Self { commands, queue } = self;
        if event != EqeEvent::CqNotify {
            let log = &commands.lif.parent.log;
            return log.warn(
                Warning::AdminCqError,
                fmt!("the CQ of admin queue {} has failed", queue),
            );
        }
        let mut state = commands.state.lock();
        state.queues[*queue].is_armed = false;
        commands.reap(&mut state, *queue);
        let is_idle = state.queues[*queue].is_idle() && state.written_off == 0;
        commands.unlock_and_wake(state);
        if !is_idle {
            commands.ring(*queue);
        }
    }

    fn stopped(&self) {
        // Wait for a doorbell that another CPU is ringing.
        drop(self.commands.doorbells[self.queue].lock());
        self.commands.background_events.signal();
        // Under the lock, so that a verb sees either the stop or the signal.
        let _state = self.commands.state.lock();
        self.commands.wakeups.iter().for_each(EventCount::signal);
    }
}
