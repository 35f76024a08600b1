// SPDX-License-Identifier: GPL-2.0

//! The statistics commands on the admin queue, and the buffers that they name.

use core::time::Duration;

use kernel::{
    prelude::*,
    sync::Arc,
    time::{
        Delta,
        Instant,
        Monotonic, //
    },
};

use super::engine::{
    Answers,
    Failure,
    Field,
    Firmware,
    BUFFERS, //
};
use crate::{
    fw::{
        admin::{
            Command,
            Opcode, //
        },
        stats::{
            QpStatsVals,
            StatsBuffer,
            StatsVals,
            BUFFER_SIZE, //
        },
    },
    hw::{
        Buffer,
        Card,
        BACKGROUND_COMMANDS, //
    },
};

// The command for each table of descriptors has an index of its own, in case it is lost.
static_assert!(BUFFERS + 2 <= BACKGROUND_COMMANDS);

/// A table cannot be added once the device is registered, so it is worth more than a reader's wait.
const DESCRIPTORS_TIMEOUT: Delta = Delta::from_secs(1);

fn failure(error: Error) -> Failure {
    match error {
        ENODEV => Failure::Stopped,
        _ => Failure::NoRoom,
    }
}

/// Returns the time from `start` to `moment`.
pub(super) fn since(start: Instant<Monotonic>, moment: Instant<Monotonic>) -> Duration {
    Duration::from_nanos((moment - start).as_nanos().try_into().unwrap_or(0))
}

/// Asks for a table of descriptors, before there is an engine. The outer error is lack of memory.
pub(super) fn read_descriptors<C: Command>(
    card: &Card,
    command: fn(StatsBuffer) -> C,
) -> Result<Result<KVec<u8>, Failure>> {
    let index = BUFFERS + usize::from(C::OPCODE == Opcode::QpStatsHdrs);
    let mut bytes = KVec::from_elem(0, BUFFER_SIZE, GFP_KERNEL)?;
    let buffer = Buffer::new(card.parent(), BUFFER_SIZE)?;
    let request = command(StatsBuffer::new(buffer.dma_addr(), 0));
    if let Err(error) = card.submit_background(index, &request, &buffer) {
        return Ok(Err(failure(error)));
    }
    card.ring_background();
    let start = Instant::<Monotonic>::now();
    loop {
        let (sleep, left) = (
            card.background_sleeper(),
            DESCRIPTORS_TIMEOUT - start.elapsed(),
        );
        let (answered, refused) = card.take_background_answers();
        if refused >> index & 1 != 0 {
            return Ok(Err(Failure::Refused));
        } else if answered >> index & 1 != 0 {
            return buffer.read(0, &mut bytes).map(|()| Ok(bytes));
        } else if left <= Delta::ZERO {
            card.counts().admin_timeouts.add(1);
            return Ok(Err(Failure::Silent));
        }
        sleep(left);
    }
}

/// The card, as the engine uses it.
pub(super) struct StatsQueue {
    card: Arc<Card>,
    start: Instant<Monotonic>,
    /// They are allocated as the engine first names them.
    buffers: KVec<Buffer>,
    /// A copy of the part of a buffer that has values, which the card cannot change.
    values: KVec<u8>,
}

impl StatsQueue {
    /// Serves values that lie in `fields`, and counts time from `start`.
    pub(super) fn new<'a>(
        card: Arc<Card>,
        start: Instant<Monotonic>,
        fields: impl Iterator<Item = &'a Field>,
    ) -> Result<Self> {
        let extent = fields.map(Field::end).max().unwrap_or(0);
        let mut buffers = KVec::with_capacity(BUFFERS, GFP_KERNEL)?;
        // So that reading gets on without memory.
        for _ in 0..2 {
            buffers.push(Buffer::new(card.parent(), BUFFER_SIZE)?, GFP_KERNEL)?;
        }
        Ok(Self {
            card,
            start,
            buffers,
            values: KVec::from_elem(0, extent, GFP_KERNEL)?,
        })
    }

    fn submit(&mut self, index: usize, qp: Option<u32>) -> Result {
        if index == self.buffers.len() {
            let buffer = Buffer::new(self.card.parent(), BUFFER_SIZE)?;
            self.buffers.push(buffer, GFP_KERNEL)?;
        }
        let buffer = self.buffers.get_mut(index).ok_or(EINVAL)?;
        // What the firmware does not write must not pass for this QP's values.
        buffer.bytes_mut(0, self.values.len())?.fill(0);
        let request = StatsBuffer::new(buffer.dma_addr(), qp.unwrap_or(0));
        match qp {
            Some(_) => self
                .card
                .submit_background(index, &QpStatsVals::new(request), buffer),
            None => self
                .card
                .submit_background(index, &StatsVals::new(request), buffer),
        }
    }
}

impl Firmware for StatsQueue {
    fn post(&mut self, buffer: usize, qp: Option<u32>) -> Result<(), Failure> {
        self.submit(buffer, qp).map_err(failure)
    }

    fn ring_doorbell(&mut self) {
        self.card.ring_background();
    }

    fn answers(&mut self) -> Option<Answers> {
        let (all, refused) = self.card.take_background_answers();
        self.card.is_running().then_some(Answers { all, refused })
    }

    fn values(&mut self, buffer: usize) -> &[u8] {
        match self
            .buffers
            .get(buffer)
            .map(|it| it.read(0, &mut self.values))
        {
            Some(Ok(())) => &self.values,
            _ => &[],
        }
    }

    fn last_progress(&self, buffer: usize) -> Duration {
        let moved = self.card.background_moved(buffer);
        since(self.start, moved.unwrap_or_else(Instant::now))
    }

    fn verb_commands(&self) -> u64 {
        self.card.counts().verb_commands.get()
    }
}
