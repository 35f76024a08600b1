// SPDX-License-Identifier: GPL-2.0

//! The side of the card that the Ethernet driver talks to. It has one queue pair and no offloads.

pub(crate) mod identity;
pub(crate) mod layout;
mod pushed;
mod queue;

use crate::asic::Asic;
use crate::port::is_multicast;
use crate::rdma::admin::faults::Kind;
use crate::rdma::Rdma;
use layout::{opcode, queue_type, view, Block, Command, Completion, Refusal};
use pushed::{LifInfo, PortStats};
use queue::Queue;
use std::time::Instant;

const ATTRIBUTE_MAC: u8 = 3;
const ATTRIBUTE_FEATURES: u8 = 4;
const MATCH_MAC: u16 = 1;
const MODE_PROMISCUOUS: u16 = 1 << 3;
const QUEUE_ENABLE: u8 = 1;
const EVENT_LINK_CHANGE: u16 = 1;
const EVENT_RESET: u16 = 2;

/// The logical interface: all that LIF_RESET drops.
#[derive(Default)]
struct Lif {
    info: Option<LifInfo>,
    /// By queue type.
    queues: [Option<Queue>; 4],
    promiscuous: bool,
    last_filter: u32,
    /// Whether the admin queue waits behind a held command.
    is_held: bool,
}

#[derive(Default)]
pub(crate) struct Ethernet {
    lif: Lif,
    port_info: Option<u64>,
    port_stats: PortStats,
    link_downs: u16,
    /// The speed that the driver was last given.
    speed_mbps: u32,
}

/// The data area that answers a device command, if the command is one that has it.
pub(crate) fn identify(asic: &mut Asic, command: &Command) -> Option<Block> {
    Some(match command[0] {
        opcode::IDENTIFY => {
            asic.identity = asic.settings.clone();
            identity::device(asic)
        }
        opcode::PORT_IDENTIFY => identity::port(),
        opcode::LIF_IDENTIFY => identity::lif(asic),
        opcode::Q_IDENTIFY => identity::queue(asic, command[4]),
        opcode::DISCOVER_CMB if asic.cmb.is_some() => identity::cmb_regions(asic),
        _ => return None,
    })
}

impl Ethernet {
    fn queue(&mut self, kind: u8) -> Option<&mut Queue> {
        self.lif.queues.get_mut(usize::from(kind))?.as_mut()
    }

    pub(crate) fn reset(&mut self, asic: &mut Asic, rdma: &mut Rdma) {
        self.reset_lif(asic, rdma);
        self.port_info = None;
    }

    fn reset_lif(&mut self, asic: &mut Asic, rdma: &mut Rdma) {
        self.lif = Lif::default();
        asic.port.mac = asic.port.factory_mac;
        asic.port.filters.clear();
        rdma.reset(asic);
    }

    /// Runs a command from the registers or the admin queue.
    pub(crate) fn execute(
        &mut self,
        asic: &mut Asic,
        rdma: &mut Rdma,
        command: &Command,
    ) -> Result<[u8; 8], Refusal> {
        let mut reply = [0; 8];
        match command[0] {
            opcode::NOP | opcode::INIT | opcode::PORT_SETATTR | opcode::LIF_SETPHC => {}
            opcode::RESET => self.reset(asic, rdma),
            opcode::PORT_INIT => {
                self.port_info = Some(view::<layout::InfoInit>(command).address.get());
                self.port_stats = PortStats::default();
                self.push_link(asic);
            }
            opcode::PORT_RESET => self.port_info = None,
            opcode::LIF_INIT => {
                let address = view::<layout::InfoInit>(command).address.get();
                self.lif.info = Some(LifInfo::new(address));
                asic.lif_counters.clear();
                self.push_link(asic);
            }
            opcode::LIF_RESET => self.reset_lif(asic, rdma),
            opcode::LIF_SETATTR if command[1] == ATTRIBUTE_FEATURES => {
                let wanted = view::<layout::LifFeatures>(command).features.get();
                let granted = wanted & identity::features(asic);
                asic.stamps_completions = granted != 0;
                reply = granted.to_le_bytes();
            }
            opcode::LIF_GETATTR | opcode::LIF_SETATTR => {
                let request: layout::LifAttribute = view(command);
                if request.attribute == ATTRIBUTE_MAC {
                    if command[0] == opcode::LIF_SETATTR {
                        asic.port.mac = request.mac;
                    }
                    reply[..6].copy_from_slice(&asic.port.mac);
                }
            }
            opcode::RX_MODE_SET => {
                let mode = view::<layout::RxMode>(command).mode.get();
                self.lif.promiscuous = mode & MODE_PROMISCUOUS != 0;
            }
            opcode::RX_FILTER_ADD => {
                let filter: layout::Filter = view(command);
                self.lif.last_filter += 1;
                if filter.matches == MATCH_MAC {
                    asic.port.filters.insert(self.lif.last_filter, filter.mac);
                }
                reply[..4].copy_from_slice(&self.lif.last_filter.to_le_bytes());
            }
            opcode::RX_FILTER_DEL => {
                asic.port
                    .filters
                    .remove(&view::<layout::Filter>(command).id.get());
            }
            opcode::Q_INIT => reply[4] = self.init_queue(view(command))?,
            opcode::Q_CONTROL => {
                let control: layout::QueueControl = view(command);
                let queue = self.queue(control.queue_type).ok_or(Refusal::QueueId)?;
                queue.enabled = control.operation == QUEUE_ENABLE;
            }
            opcode::RDMA_RESET_LIF..=opcode::RDMA_CREATE_ADMINQ => rdma.set_up(asic, command)?,
            _ => return Err(Refusal::Opcode),
        }
        Ok(reply)
    }

    /// Returns the slot of the queue's doorbell.
    fn init_queue(&mut self, init: layout::QueueInit) -> Result<u8, Refusal> {
        let kind = init.queue_type;
        let slot = self.lif.queues.get_mut(usize::from(kind));
        let slot = slot.ok_or(Refusal::QueueType)?;
        if init.index != 0 {
            return Err(Refusal::QueueId);
        }
        *slot = Some(Queue::new(init).ok_or(Refusal::Invalid)?);
        Ok(kind)
    }

    pub(crate) fn ring(&mut self, asic: &mut Asic, rdma: &mut Rdma, kind: u8, index: u16) {
        asic.doorbells.note("eth");
        if let Some(queue) = self.queue(kind) {
            queue.ring(index);
        }
        self.serve_admin_queue(asic, rdma);
        if let Some(queue) = self.queue(queue_type::TX) {
            queue.transmit(asic);
        }
    }

    fn serve_admin_queue(&mut self, asic: &mut Asic, rdma: &mut Rdma) {
        while !self.lif.is_held {
            let Some(queue) = self.queue(queue_type::ADMIN) else {
                return;
            };
            let Some(command) = queue.peek::<Command>(asic) else {
                return;
            };
            match rdma.admin.withholds(command[0]) {
                Some(Kind::Drop) => queue.drop_next(),
                Some(_) => self.lif.is_held = true,
                None => self.answer(asic, rdma, &command),
            }
        }
    }

    fn answer(&mut self, asic: &mut Asic, rdma: &mut Rdma, command: &Command) {
        let completion = Completion::new(self.execute(asic, rdma, command));
        if let Some(queue) = self.queue(queue_type::ADMIN) {
            queue.complete(asic, completion);
        }
    }

    /// Runs a held command, and those behind it.
    pub(crate) fn release(&mut self, asic: &mut Asic, rdma: &mut Rdma) {
        if !std::mem::take(&mut self.lif.is_held) {
            return;
        }
        if let Some(command) = self.queue(queue_type::ADMIN).and_then(|it| it.peek(asic)) {
            self.answer(asic, rdma, &command);
        }
        self.serve_admin_queue(asic, rdma);
    }

    pub(crate) fn receive(&mut self, asic: &mut Asic, frame: &[u8]) {
        if self.lif.promiscuous || is_multicast(frame) || asic.port.is_for_us(frame) {
            if let Some(queue) = self.queue(queue_type::RX) {
                queue.receive(asic, frame);
            }
        }
    }

    pub(crate) fn set_link(&mut self, asic: &mut Asic, up: bool) {
        if std::mem::replace(&mut asic.port.link_up, up) == up {
            return;
        }
        if !up {
            self.link_downs = self.link_downs.wrapping_add(1);
            if asic.settings.link_flap_clears_counters {
                asic.clear_counters();
            }
        }
        self.push_link(asic);
        self.notify(asic, EVENT_LINK_CHANGE);
    }

    pub(crate) fn announce_restart(&mut self, asic: &mut Asic) {
        self.notify(asic, EVENT_RESET);
    }

    fn notify(&mut self, asic: &mut Asic, code: u16) {
        if let Some(queue) = self.queue(queue_type::NOTIFY) {
            queue.notify(asic, code);
        }
    }

    fn push_link(&mut self, asic: &mut Asic) {
        self.speed_mbps = asic.settings.speed_mbps;
        if let Some(address) = self.port_info {
            pushed::port_status(asic, address, self.link_downs);
        }
        if let Some(info) = &self.lif.info {
            info.push_status(asic, self.link_downs);
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.port_info.and(self.port_stats.due)
    }

    pub(crate) fn push_stats(&mut self, asic: &mut Asic) {
        if self.speed_mbps != asic.settings.speed_mbps {
            self.push_link(asic);
        }
        if let Some(address) = self.port_info {
            self.port_stats.push(asic, address);
        }
        if let Some(info) = &mut self.lif.info {
            info.push_stats(asic);
        }
    }
}
