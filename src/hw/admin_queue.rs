// SPDX-License-Identifier: GPL-2.0

//! One admin queue: its two rings, and which command is where.
//!
//! A command in flight has a tag, which names its record and its scratch memory until both the card
//! and the sender are done with it. So a late answer lands in memory that is still the command's,
//! and a sender that is slow to look holds up nobody else.

use kernel::{
    prelude::*,
    sync::Arc,
    time::{
        Delta,
        Instant,
        Monotonic, //
    },
};

use super::{
    buffer::Allocation,
    card::Shared,
    parent::BaseQueue,
    Bell,
    Buffer,
    Geometry,
    Inbox,
    Listener,
    Ring, //
};
use crate::{
    fw::{
        admin::{
            self,
            Encoded, //
        },
        cqe::{
            Cqe,
            Kind, //
        },
        doorbell,
        eqe::Event,
    },
    os::{
        new_irq_lock,
        IrqLock,
        Wakeup, //
    },
};

const TAGS: usize = u64::BITS as usize;

/// Background commands leave the other tags to verbs.
const BACKGROUND_TAGS: u64 = (1 << 48) - 1;

/// Entries in each ring: more than the tags can fill, so completions always have room.
const ENTRIES: u32 = 255;

/// Small data that goes to or comes from the card with a command.
pub(super) type Scratch = [u8; 128];

/// The firmware's answer: success, or its status.
pub(super) type Answer = Result<(), u32>;

/// The right to one record. It goes back through [`AdminQueue::release`].
pub(super) struct Tag(usize);

#[derive(Default)]
struct Record {
    answer: Option<Answer>,
    sleeping: bool,
    abandoned: bool,
    /// What a background command lets the card write.
    memory: Option<Arc<Allocation>>,
}

/// What is known about a slot of the command ring.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    /// Free, answered, or not the first stride of its command.
    Idle,
    Awaited {
        tag: u8,
        background: bool,
    },
}

struct State {
    commands: Ring,
    slots: KVec<Slot>,
    producer: u16,
    /// The oldest command that has no answer, unless the ring is empty.
    consumer: u16,
    /// When the consumer last moved.
    progress: Instant<Monotonic>,
    completions: Inbox<Cqe>,
    arm_count: u16,
    free_tags: u64,
    records: KVec<Record>,
    scratch: Buffer,
}

impl State {
    fn room(&self) -> usize {
        let geometry = self.commands.geometry();
        usize::from(geometry.mask() - geometry.distance(self.consumer, self.producer))
    }

    fn advance_consumer(&mut self) {
        let before = self.consumer;
        while self.consumer != self.producer && self.slots[usize::from(self.consumer)] == Slot::Idle
        {
            self.consumer = self.commands.geometry().next(self.consumer);
        }
        if self.consumer != before {
            self.progress = Instant::now();
        }
    }

    /// The tags cannot fill the ring, so in a full one the card has passed over the oldest command.
    /// A verb's sender stops the card for that. A background command only loses its slot: its tag
    /// and memory stay taken.
    #[cold]
    fn write_off_oldest(&mut self) {
        let oldest = &mut self.slots[usize::from(self.consumer)];
        if matches!(oldest, Slot::Awaited { background, .. } if *background) {
            *oldest = Slot::Idle;
            self.advance_consumer();
        }
    }
}

#[pin_data]
pub(super) struct AdminQueue {
    #[pin]
    state: IrqLock<State>,
    #[pin]
    wakeups: [Wakeup; TAGS],
    id: u32,
    cq_id: u32,
    command_bell: Bell,
    completion_bell: Bell,
    shared: Arc<Shared>,
}

impl AdminQueue {
    /// Makes the rings. The card learns of them in `start`.
    pub(super) fn new(shared: &Arc<Shared>, id: u32, cq_id: u32) -> Result<Arc<Self>> {
        let parent = &shared.parent;
        let geometry = Geometry::holding(ENTRIES, admin::STRIDE.ilog2() as u8)?;
        let mut records = KVec::with_capacity(TAGS, GFP_KERNEL)?;
        for _ in 0..TAGS {
            records.push(Record::default(), GFP_KERNEL)?;
        }
        let state = State {
            commands: Ring::new(parent, geometry)?,
            slots: KVec::from_elem(Slot::Idle, usize::from(geometry.mask()) + 1, GFP_KERNEL)?,
            producer: 0,
            consumer: 0,
            progress: Instant::now(),
            completions: Inbox::new(parent, ENTRIES)?,
            arm_count: 0,
            free_tags: u64::MAX,
            records,
            scratch: Buffer::new(parent, TAGS * size_of::<Scratch>())?,
        };
        let command_bell = Bell::new(parent, shared.identity.aq.doorbell, id);
        let completion_bell = Bell::new(parent, shared.identity.cq.doorbell, cq_id);
        let queue = pin_init!(Self {
            state <- new_irq_lock!(state),
            wakeups <- pin_init::pin_init_array_from_fn(|_| Wakeup::new()),
            id,
            cq_id,
            command_bell,
            completion_bell,
            shared: shared.clone(),
        });
        Arc::pin_init(queue, GFP_KERNEL)
    }

    pub(super) fn start(&self, eq_id: u32) -> Result {
        let (completions, commands) = {
            let state = self.state.lock();
            (state.completions.ring().place(), state.commands.place())
        };
        let parent = &self.shared.parent;
        parent.create_queue(BaseQueue::AdminCompletions, self.cq_id, eq_id, completions)?;
        parent.create_queue(BaseQueue::AdminCommands, self.id, self.cq_id, commands)?;
        self.arm(&mut self.state.lock());
        Ok(())
    }

    /// Sends the command that `build` makes from the address of a copy of `scratch`. Fails with
    /// `EBUSY` if there is no room.
    pub(super) fn submit(&self, scratch: &Scratch, build: impl Fn(u64) -> Encoded) -> Result<Tag> {
        let mut state = self.state.lock();
        let tag = state.free_tags.checked_ilog2().ok_or(EBUSY)? as usize;
        let offset = tag * scratch.len();
        state
            .scratch
            .bytes_mut(offset, scratch.len())?
            .copy_from_slice(scratch);
        let command = build(state.scratch.address() + offset as u64);
        self.push(&mut state, tag, &command, false)
    }

    /// Sends a command that lets the card write to `buffer`, whose memory then stays allocated until
    /// the card has answered or is reset. Fails with `EBUSY` if there is no room. May sleep.
    pub(super) fn submit_background(&self, command: &Encoded, buffer: &Buffer) -> Result<Tag> {
        // An abandoned command's memory cannot be freed in the interrupt that ends the command. It
        // is freed here, after the lock is released.
        let _earlier;
        let mut state = self.state.lock();
        let tag = (state.free_tags & BACKGROUND_TAGS)
            .checked_ilog2()
            .ok_or(EBUSY)? as usize;
        _earlier = state.records[tag].memory.replace(buffer.allocation());
        self.push(&mut state, tag, command, true)
    }

    fn push(
        &self,
        state: &mut State,
        tag: usize,
        command: &Encoded,
        background: bool,
    ) -> Result<Tag> {
        if !self.shared.is_running() {
            return Err(ENODEV);
        }
        let geometry = state.commands.geometry();
        if state.room() < command.strides().len() {
            state.write_off_oldest();
            if state.room() < command.strides().len() {
                return Err(EBUSY);
            }
        }
        let mut index = state.producer;
        for stride in command.strides() {
            state.commands.slot_mut(index)?.copy_from_slice(stride);
            index = geometry.next(index);
        }
        state.slots[usize::from(state.producer)] = Slot::Awaited {
            tag: tag as u8,
            background,
        };
        state.producer = index;
        state.free_tags &= !(1 << tag);
        let record = &mut state.records[tag];
        (record.answer, record.sleeping, record.abandoned) = (None, false, false);
        self.command_bell.ring(doorbell::Ring::Index, index);
        Ok(Tag(tag))
    }

    /// Looks for the answer, in the ring too. Does not sleep.
    pub(super) fn poll(&self, tag: &Tag) -> Option<Answer> {
        let mut state = self.state.lock();
        if state.records[tag.0].answer.is_none() {
            self.reap(&mut state);
        }
        state.records[tag.0].answer
    }

    /// Sleeps until the answer comes, the card stops or `limit` has passed, and sometimes less.
    pub(super) fn sleep(&self, tag: &Tag, limit: Delta) {
        let mut state = self.state.lock();
        let record = &mut state.records[tag.0];
        if record.answer.is_none() && self.shared.is_running() {
            record.sleeping = true;
            drop(state);
            self.wakeups[tag.0].wait(limit);
        }
    }

    /// How long ago the oldest command in the ring was last answered.
    pub(super) fn since_progress(&self) -> Delta {
        self.state.lock().progress.elapsed()
    }

    /// Gives the tag back, now or when its answer comes, and returns its scratch memory.
    pub(super) fn release(&self, tag: Tag) -> Scratch {
        let mut scratch = [0; size_of::<Scratch>()];
        let mut state = self.state.lock();
        // Every tag's scratch memory is within the buffer.
        let _ = state.scratch.read(tag.0 * scratch.len(), &mut scratch);
        match state.records[tag.0].answer {
            Some(_) => state.free_tags |= 1 << tag.0,
            None => state.records[tag.0].abandoned = true,
        }
        scratch
    }

    fn arm(&self, state: &mut State) {
        state.arm_count = state.completions.ring().geometry().next(state.arm_count);
        self.completion_bell
            .ring(doorbell::Ring::ArmAny, state.arm_count);
    }

    /// Hands out the answers that have come, in whatever order.
    fn reap(&self, state: &mut State) {
        if !state.completions.has_entry() {
            return;
        }
        for _ in 0..ENTRIES {
            let Some(entry) = state.completions.pop() else {
                break;
            };
            self.complete(state, &entry);
        }
        self.completion_bell
            .ring(doorbell::Ring::Index, state.completions.index());
        state.advance_consumer();
    }

    fn complete(&self, state: &mut State, entry: &Cqe) {
        let index = entry.admin().index.get();
        let ours = entry.kind() == Some(Kind::Admin) && entry.queue_id() == self.id;
        let slot = state.slots.get_mut(usize::from(index)).filter(|_| ours);
        let Some(Slot::Awaited { tag, .. }) = slot.map(|slot| core::mem::replace(slot, Slot::Idle))
        else {
            self.shared.ignore(fmt!(
                "an answer for slot {} of admin queue {}, which awaits none",
                index,
                self.id
            ));
            return;
        };
        let tag = usize::from(tag);
        let answer = entry.outcome().map(|_| ());
        if answer.is_err() {
            self.shared.tally.admin_failures.add(1);
        }
        let record = &mut state.records[tag];
        record.answer = Some(answer);
        if record.abandoned {
            state.free_tags |= 1 << tag;
        } else if record.sleeping {
            self.wakeups[tag].wake();
        }
    }
}

impl Listener for AdminQueue {
    fn event(&self, event: Event) {
        if event != Event::CqNotify {
            self.shared
                .parent
                .warn(fmt!("the CQ of admin queue {} has failed", self.id));
        } else if self.shared.is_running() {
            let mut state = self.state.lock();
            self.reap(&mut state);
            self.arm(&mut state);
        }
    }

    fn stopped(&self) {
        let state = self.state.lock();
        for (record, wakeup) in state.records.iter().zip(&self.wakeups) {
            if record.sleeping && record.answer.is_none() {
                wakeup.wake();
            }
        }
    }
}
