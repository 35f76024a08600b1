// SPDX-License-Identifier: GPL-2.0

//! The side of the card that the RDMA driver and user space talk to.

mod addresses;
pub(crate) mod admin;
mod completions;
mod events;
mod keys;
mod memory;
mod mischief;
mod qp;
mod schedule;
pub(crate) mod tables;

pub(crate) use mischief::{EventName, GarbageTarget, Spoiler};

use crate::chip::Chip;
use crate::cmb::Express;
use crate::counters::{Counters, Stat};
use crate::eth::layout::{self as eth, opcode, queue_type};
use crate::fw::doorbell::Doorbell;
use crate::roce::frame::Frame;
use crate::roce::packet::Kind;
use crate::trace::Entry;
use addresses::Addresses;
use admin::Admin;
use completions::Completions;
use keys::Keys;
use qp::Qp;
use schedule::Schedule;
use std::collections::BTreeMap;
use std::time::Instant;

/// The objects that QPs share.
#[derive(Default)]
struct Shared {
    keys: Keys,
    addresses: Addresses,
    completions: Completions,
}

/// All that a QP works on besides itself.
struct Context<'a> {
    chip: &'a mut Chip,
    keys: &'a mut Keys,
    addresses: &'a mut Addresses,
    completions: &'a mut Completions,
}

impl Shared {
    fn context<'a>(&'a mut self, chip: &'a mut Chip) -> Context<'a> {
        let Self {
            keys,
            addresses,
            completions,
        } = self;
        Context {
            chip,
            keys,
            addresses,
            completions,
        }
    }
}

#[derive(Default)]
struct Objects {
    qps: BTreeMap<u32, Box<Qp>>,
    shared: Shared,
    schedule: Schedule,
}

impl Objects {
    /// Acts on a QP, if it exists, and then gives it a turn to send.
    fn with_qp<T>(
        &mut self,
        chip: &mut Chip,
        id: u32,
        act: impl FnOnce(&mut Qp, &mut Context<'_>) -> T,
    ) -> Option<T> {
        let qp = self.qps.get_mut(&id)?;
        let result = act(qp, &mut self.shared.context(chip));
        let alarm = qp.deadline();
        self.schedule.set_alarm(id, &mut qp.booking, alarm);
        self.schedule.wake(id, &mut qp.booking);
        Some(result)
    }
}

#[derive(Default)]
pub(crate) struct Rdma {
    pub(crate) admin: Admin,
    objects: Objects,
}

impl Rdma {
    /// Drops every object, and so ends all DMA.
    pub(crate) fn reset(&mut self, chip: &mut Chip) {
        self.admin.reset();
        self.objects = Objects::default();
        if chip.settings.rdma_reset_clears_counters {
            chip.clear_counters();
        }
    }

    /// Runs one of the RDMA commands that come by way of the Ethernet side.
    pub(crate) fn set_up(
        &mut self,
        chip: &mut Chip,
        command: &eth::Command,
    ) -> Result<(), eth::Refusal> {
        chip.trace.record(|| Entry::Command {
            op: admin::faults::name(command[0]),
            bytes: command.into(),
        });
        if self.admin.fails(command[0]) {
            return Err(eth::Refusal::Rdma);
        }
        if command[0] == opcode::RDMA_RESET_LIF {
            self.reset(chip);
            return Ok(());
        }
        self.admin
            .create_queue(chip, &mut self.objects, command)
            .map_err(|refusal| {
                refusal.report(chip, admin::faults::name(command[0]));
                eth::Refusal::Invalid
            })
    }

    pub(crate) fn ring(&mut self, chip: &mut Chip, page: u16, kind: u8, doorbell: Doorbell) {
        if chip.trace.is_on() {
            self.trace_doorbell(chip, page, kind, doorbell);
        }
        match kind {
            queue_type::RDMA_ADMIN => self.admin.ring(chip, page, doorbell),
            queue_type::RDMA_COMPLETION => {
                self.objects.shared.completions.ring(chip, page, doorbell)
            }
            queue_type::RDMA_SEND | queue_type::RDMA_RECEIVE => {
                chip.doorbells.note(if kind == queue_type::RDMA_SEND {
                    "sq"
                } else {
                    "rq"
                });
                let ring = |qp: &mut Qp, _: &mut Context<'_>| qp.ring(page, kind, doorbell.index);
                if self.objects.with_qp(chip, doorbell.queue_id, ring) != Some(true) {
                    chip.paths.note("foreign_doorbell");
                }
            }
            _ => {}
        }
    }

    /// Those of the admin queues follow the timing of interrupts, and their commands are on record.
    fn trace_doorbell(&mut self, chip: &mut Chip, page: u16, kind: u8, doorbell: Doorbell) {
        let Objects { qps, shared, .. } = &mut self.objects;
        let id = doorbell.queue_id;
        let is_admin_cq = shared.completions.get(id).is_ok_and(|cq| cq.is_admin);
        let queue = match kind {
            queue_type::RDMA_ADMIN => return,
            queue_type::RDMA_COMPLETION if is_admin_cq => return,
            queue_type::RDMA_COMPLETION => "cq",
            queue_type::RDMA_SEND => "sq",
            queue_type::RDMA_RECEIVE => "rq",
            _ => "unknown",
        };
        let qp = qps.get_mut(&id).filter(|_| page == 0 && queue != "cq");
        let requests = qp.map_or(Vec::new(), |qp| qp.new_requests(chip, kind, doorbell.index));
        chip.trace.record(|| Entry::Doorbell {
            queue,
            page,
            id,
            ring: doorbell.ring as u8,
            index: doorbell.index,
            requests,
        });
    }

    pub(crate) fn ring_express(&mut self, chip: &mut Chip, express: &Express) {
        let taken = self
            .objects
            .with_qp(chip, express.doorbell.queue_id, |qp, _| {
                qp.ring_express(express)
            });
        chip.paths.note(if taken == Some(true) {
            "express_doorbell"
        } else {
            "foreign_doorbell"
        });
    }

    pub(crate) fn receive(&mut self, chip: &mut Chip, frame: &Frame<'_>) {
        if !frame.is_intact() {
            return chip.count(Stat::RxIcrcErrors, 1);
        }
        let packet = frame.packet();
        let mut counts = match packet {
            Some(packet) if packet.kind == Kind::Cnp => vec![(Stat::RxRdmaCnpPkts, 1)],
            _ => vec![
                (Stat::RxRdmaUcastPkts, 1),
                (Stat::RxRdmaUcastBytes, frame.size() as u64),
            ],
        };
        counts.extend(frame.met_congestion().then_some((Stat::RxRdmaEcnPkts, 1)));
        counts
            .iter()
            .for_each(|&(stat, amount)| chip.count(stat, amount));
        if let Some(packet) = packet {
            self.objects.with_qp(chip, packet.dest_qp, |qp, cx| {
                counts
                    .iter()
                    .for_each(|&(stat, amount)| qp.counters.add(stat, amount));
                qp.receive(cx, frame, &packet);
            });
        }
    }

    /// Gives the next QP its turn. Returns false if none wants one.
    pub(crate) fn transmit(&mut self, chip: &mut Chip) -> bool {
        let Objects {
            qps,
            shared,
            schedule,
        } = &mut self.objects;
        if !chip.port.is_paused() {
            schedule.ready.append(&mut schedule.paused);
        }
        let Some(id) = schedule.ready.pop_front() else {
            return false;
        };
        let Some(qp) = qps.get_mut(&id) else {
            return true;
        };
        if chip.port.is_paused() && !qp.loops_back(chip) {
            schedule.paused.push_back(id);
            return true;
        }
        qp.booking.is_ready = false;
        if qp.transmit(&mut shared.context(chip)) {
            schedule.wake(id, &mut qp.booking);
        }
        let alarm = qp.deadline();
        schedule.set_alarm(id, &mut qp.booking, alarm);
        true
    }

    pub(crate) fn tick(&mut self, chip: &mut Chip) {
        self.admin.tick(chip, &mut self.objects);
        self.objects.shared.completions.tick(chip);
        while let Some(id) = self.objects.schedule.pop_due(chip.now) {
            self.objects.with_qp(chip, id, Qp::tick);
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let Objects {
            shared, schedule, ..
        } = &self.objects;
        let deadlines = [
            self.admin.deadline(&self.objects),
            shared.completions.deadline(),
            schedule.deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub(crate) fn qp_counters(&mut self, id: u32) -> Option<&mut Counters> {
        Some(&mut self.objects.qps.get_mut(&id)?.counters)
    }

    pub(crate) fn census(&self) -> BTreeMap<&'static str, usize> {
        let Shared {
            keys,
            addresses,
            completions,
        } = &self.objects.shared;
        BTreeMap::from([
            ("eq", completions.events.0.len()),
            ("aq", self.admin.queue_count()),
            ("cq", completions.queues.len()),
            ("qp", self.objects.qps.len()),
            ("mr", keys.count(false)),
            ("mw", keys.count(true)),
            ("ah", addresses.count()),
        ])
    }
}
