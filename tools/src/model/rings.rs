// SPDX-License-Identifier: GPL-2.0

//! The samples of the QPs' rings. `docs/jobs.md` describes the driver's records.

use std::time::Duration;

use foldhash::HashMap;

use super::{name::Name, snapshot::TICK_MS};

/// A minute, since a recording grows with each change of a QP.
const MOST_TICKS: u16 = 12_000;

/// One sample of a QP. Only the rise of a count has a meaning.
#[derive(Clone, Copy, Default)]
pub struct Record {
    pub qpn: u32,
    pub pid: u32,
    /// The low half of that time.
    pub connected_at: u32,
    pub is_busy: bool,
    pub bytes: u64,
    pub announcements: u32,
    pub received: u32,
}

impl Record {
    pub const SIZE: usize = 32;

    /// Returns `None` for a QP that is not the caller's to see.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let number = |at: usize| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
        Some(Self {
            qpn: number(0).filter(|&it| it != 0)?,
            pid: number(4)?,
            connected_at: number(8)?,
            is_busy: number(12)? != 0,
            bytes: u64::from_ne_bytes(*bytes.get(16..)?.first_chunk()?),
            announcements: number(24)?,
            received: number(28)?,
        })
    }
}

/// What a QP does from one tick until its next state.
#[derive(Clone, Copy, Default)]
pub struct State {
    pub tick: u16,
    pub is_busy: bool,
    /// How many of the QP's announcements no data has answered.
    pub open: u32,
}

/// What the samples have shown of one connection.
#[derive(Default)]
pub struct Track {
    pub last: Record,
    /// The tick of that sample.
    pub last_tick: u16,
    pub bytes: u64,
    /// Each differs from the one before it. Before the first, the QP is idle.
    pub states: Vec<State>,
}

#[derive(Default)]
pub struct Recording {
    /// The cards that were sampled all the time.
    pub cards: Vec<Name>,
    /// The tick of the last sample. The first has 0.
    pub ticks: u16,
    /// By card, number and [`Record::connected_at`].
    pub tracks: HashMap<(Name, u32, u32), Track>,
}

impl Recording {
    pub fn is_full(&self) -> bool {
        self.ticks == MOST_TICKS
    }

    pub fn length_ms(&self) -> u64 {
        u64::from(self.ticks) * TICK_MS
    }

    /// Begins a sample, at that time since the first.
    pub fn advance_to(&mut self, time: Duration) {
        let tick = time.as_millis() / u128::from(TICK_MS);
        self.ticks = tick.min(MOST_TICKS.into()) as u16;
    }

    pub fn add(&mut self, card: Name, record: Record) {
        let first = || Track {
            last: record,
            ..Track::default()
        };
        let key = (card, record.qpn, record.connected_at);
        let track = self.tracks.entry(key).or_insert_with(first);
        let last = std::mem::replace(&mut track.last, record);
        track.last_tick = self.ticks;

        // The driver's counts start again after a long pause between two samples.
        track.bytes += record.bytes.saturating_sub(last.bytes);
        let announced = record.announcements.saturating_sub(last.announcements);
        let answered = record.received.saturating_sub(last.received);
        let before = track.states.last().copied().unwrap_or_default();
        let open = before
            .open
            .saturating_add(announced)
            .saturating_sub(answered);
        if (open, record.is_busy) != (before.open, before.is_busy) {
            track.states.push(State {
                tick: self.ticks,
                is_busy: record.is_busy,
                open,
            });
        }
    }

    /// Returns the bytes that each process has posted in a second, by card and pid.
    pub fn rates(&self) -> HashMap<(Name, u64), f64> {
        let seconds = self.length_ms().max(TICK_MS) as f64 / 1000.0;
        let mut rates = HashMap::default();
        for ((card, ..), track) in &self.tracks {
            let key = (*card, track.last.pid.into());
            *rates.entry(key).or_default() += track.bytes as f64 / seconds;
        }
        rates
    }
}
