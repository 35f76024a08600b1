// SPDX-License-Identifier: GPL-2.0

//! The statistics commands on the admin queue, and the buffers that they name.

use core::time::Duration;

use kernel::{
    prelude::*,
    sync::Arc,
    time::{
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
    fw::stats::{
        QpStatsVals,
        StatsBuffer,
        StatsVals,
        BUFFER_SIZE, //
    },
    hw::{
        Buffer,
        Card,
        BACKGROUND_COMMANDS, //
    },
};

static_assert!(BUFFERS <= BACKGROUND_COMMANDS);

/// Returns the time from `start` to `moment`.
pub(super) fn since(start: Instant<Monotonic>, moment: Instant<Monotonic>) -> Duration {
    Duration::from_nanos((moment - start).as_nanos().try_into().unwrap_or(0))
}

/// The card, as the engine uses it.
pub(crate) struct StatsQueue {
    card: Arc<Card>,
    start: Instant<Monotonic>,
    /// The buffers, each allocated when the engine first uses it.
    buffers: KVec<Buffer>,
    /// A copy of a buffer's values, which the card cannot change.
    values: KVec<u8>,
}

impl StatsQueue {
    /// Returns a queue for reading `fields`. Its times count from `start`.
    pub(super) fn new<'a>(
        card: Arc<Card>,
        start: Instant<Monotonic>,
        fields: impl Iterator<Item = &'a Field>,
    ) -> Result<Self> {
        let extent = fields.map(Field::end).max().unwrap_or(0);
        let mut buffers = KVec::with_capacity(BUFFERS, GFP_KERNEL)?;
        // With these buffers, reads work even when memory has run out.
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
        // Fill with ones, so that an unwritten value looks neither like an earlier answer nor like
        // 0.
        buffer.bytes_mut(0, self.values.len())?.fill(u8::MAX);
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
        self.submit(buffer, qp).map_err(|error| match error {
            ENODEV => Failure::Stopped,
            _ => Failure::NoRoom,
        })
    }

    fn ring_doorbell(&mut self) {
        self.card.ring_background();
    }

    fn answers(&mut self) -> Option<Answers> {
        let (all, refused) = self.card.take_background_answers();
        if !self.card.is_running() {
            return None;
        }
        Some(Answers { all, refused })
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
