// SPDX-License-Identifier: GPL-2.0

//! Which QP sends next, and whose timer runs out next.

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

/// What the schedule knows of one QP. It may also hold stale entries, which do no harm.
#[derive(Default)]
pub(super) struct ScheduleEntry {
    pub(super) is_ready: bool,
    pub(super) alarm: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Schedule {
    /// QPs that may have a packet to send, each of which gets one turn at a time.
    pub(super) ready: VecDeque<u32>,
    /// QPs that wait for the wire.
    pub(super) paused: VecDeque<u32>,
    alarms: BTreeSet<(Instant, u32)>,
}

impl Schedule {
    pub(super) fn wake(&mut self, qp: u32, entry: &mut ScheduleEntry) {
        if !std::mem::replace(&mut entry.is_ready, true) {
            self.ready.push_back(qp);
        }
    }

    pub(super) fn set_alarm(&mut self, qp: u32, entry: &mut ScheduleEntry, alarm: Option<Instant>) {
        if let Some(old) = std::mem::replace(&mut entry.alarm, alarm) {
            self.alarms.remove(&(old, qp));
        }
        self.alarms.extend(alarm.map(|new| (new, qp)));
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.alarms.first().map(|&(due, _)| due)
    }

    pub(super) fn pop_due(&mut self, now: Instant) -> Option<u32> {
        self.deadline().filter(|&due| due <= now)?;
        self.alarms.pop_first().map(|(_, qp)| qp)
    }
}
