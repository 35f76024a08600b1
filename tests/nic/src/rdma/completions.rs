// SPDX-License-Identifier: GPL-2.0

//! Completion queues, and when they raise an event.

use super::admin::Refusal;
use super::events::Events;
use super::memory::Ring;
use super::Spoiler;
use crate::chip::Chip;
use crate::fw::cqe::{Cqe, Kind};
use crate::fw::doorbell::{self, Doorbell};
use crate::fw::eqe::Event;
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};
use zerocopy::IntoBytes;

/// The driver reports its progress lazily, so a ring may look full for this long and not be.
const OVERFLOW_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Armed {
    No,
    Solicited,
    Any,
}

pub(super) struct Cq {
    pub(super) ring: Ring,
    pub(super) eq: u32,
    pub(super) doorbell_page: u16,
    /// Work queues and admin queues that complete here.
    pub(super) users: u32,
    pub(super) is_admin: bool,
    armed: Armed,
    /// The last index rung on each of the two arming rings.
    arm_counts: [u16; 2],
    /// The position after the newest entry that was solicited or an error.
    solicited_end: u64,
    overflowed: bool,
}

/// Entries that wait for room, each with whether it is solicited.
struct Backlog {
    entries: VecDeque<(Cqe, bool)>,
    deadline: Instant,
}

#[derive(Default)]
pub(super) struct Completions {
    pub(super) queues: BTreeMap<u32, Cq>,
    pub(super) events: Events,
    pub(super) spoiler: Option<Spoiler>,
    backlogs: BTreeMap<u32, Backlog>,
}

impl Completions {
    pub(super) fn create(
        &mut self,
        chip: &Chip,
        id: u32,
        ring: Ring,
        eq: u32,
        doorbell_page: u16,
    ) -> Result<(), Refusal> {
        Refusal::check_new(id, 0..chip.identity.cq_count, &self.queues)?;
        if !self.events.0.contains_key(&eq) {
            return Err(Refusal::missing("event queue", eq));
        }
        let cq = Cq {
            ring,
            eq,
            doorbell_page,
            users: 0,
            is_admin: false,
            armed: if chip.settings.cqs_start_armed {
                Armed::Any
            } else {
                Armed::No
            },
            arm_counts: [0; 2],
            solicited_end: 0,
            overflowed: false,
        };
        self.queues.insert(id, cq);
        Ok(())
    }

    pub(super) fn get(&mut self, id: u32) -> Result<&mut Cq, Refusal> {
        self.queues
            .get_mut(&id)
            .ok_or_else(|| Refusal::missing("CQ", id))
    }

    pub(super) fn destroy(&mut self, id: u32) -> Result<(), Refusal> {
        if self.get(id)?.users != 0 {
            return Err(Refusal::malformed(format!("CQ {id} is still in use")));
        }
        self.queues.remove(&id);
        self.backlogs.remove(&id);
        Ok(())
    }

    pub(super) fn has_room(&self, id: u32) -> bool {
        self.queues.get(&id).is_some_and(|cq| !cq.ring.is_full())
    }

    pub(super) fn push(&mut self, chip: &mut Chip, id: u32, mut entry: Cqe, solicited: bool) {
        let Some(cq) = self.queues.get_mut(&id).filter(|cq| !cq.overflowed) else {
            return;
        };
        if let Some(spoiler) = self.spoiler.take_if(|spoiler| spoiler.is_for(&entry)) {
            spoiler.apply(&mut entry);
        }
        if cq.ring.is_full() {
            let backlog = self.backlogs.entry(id).or_insert(Backlog {
                entries: VecDeque::new(),
                deadline: chip.now + OVERFLOW_AFTER,
            });
            return backlog.entries.push_back((entry, solicited));
        }
        cq.ring.push(chip, entry.as_mut_bytes());
        if solicited || entry.outcome().is_err() {
            cq.solicited_end = cq.ring.card;
        }
        self.notify(chip, id);
    }

    fn notify(&mut self, chip: &mut Chip, id: u32) {
        let Some(cq) = self.queues.get_mut(&id) else {
            return;
        };
        let end = match cq.armed {
            Armed::No => return,
            Armed::Solicited => cq.solicited_end,
            Armed::Any => cq.ring.card,
        };
        if end > cq.ring.host {
            cq.armed = Armed::No;
            self.events.raise(chip, cq.eq, Event::CqNotify, id);
        }
    }

    pub(super) fn ring(&mut self, chip: &mut Chip, page: u16, doorbell: Doorbell) {
        let id = doorbell.queue_id;
        chip.doorbells
            .note(if doorbell.ring == doorbell::Ring::Index {
                "cq"
            } else {
                "arm"
            });
        let Some(cq) = self
            .queues
            .get_mut(&id)
            .filter(|cq| cq.doorbell_page == page)
        else {
            return chip.paths.note("foreign_doorbell");
        };
        let (which, wanted) = match doorbell.ring {
            doorbell::Ring::ArmAny => (0, Armed::Any),
            doorbell::Ring::ArmSolicited => (1, Armed::Solicited),
            doorbell::Ring::Index => {
                cq.ring.consumed(doorbell.index);
                let waiting = self.backlogs.remove(&id).into_iter();
                for (entry, solicited) in waiting.flat_map(|backlog| backlog.entries) {
                    self.push(chip, id, entry, solicited);
                }
                return;
            }
        };
        let is_new = std::mem::replace(&mut cq.arm_counts[which], doorbell.index) != doorbell.index;
        if is_new && wanted > cq.armed {
            cq.armed = wanted;
        }
        self.notify(chip, id);
    }

    /// Drops what a QP has waiting, since the driver scrubs its CQs only once.
    pub(super) fn forget(&mut self, qp: u32) {
        self.backlogs.retain(|_, backlog| {
            let is_other =
                |entry: &Cqe| entry.queue_id() != qp || entry.kind() == Some(Kind::Admin);
            backlog.entries.retain(|(entry, _)| is_other(entry));
            !backlog.entries.is_empty()
        });
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.backlogs.values().map(|backlog| backlog.deadline).min()
    }

    pub(super) fn tick(&mut self, chip: &mut Chip) {
        self.backlogs.retain(|&id, backlog| {
            let waits = chip.now < backlog.deadline;
            if let (false, Some(cq)) = (waits, self.queues.get_mut(&id)) {
                cq.overflowed = true;
                self.events.raise(chip, cq.eq, Event::CqError, id);
            }
            waits
        });
    }
}
