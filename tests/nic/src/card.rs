// SPDX-License-Identifier: GPL-2.0

//! The whole card: its BARs, its firmware's life cycle, and the loop that does its work.

use crate::asic::Asic;
use crate::cmb::{self, Cmb};
use crate::eth::layout::{queue_type, Block, Command, Completion};
use crate::eth::{self, identity, Ethernet};
use crate::fw::doorbell::Dbell;
use crate::pause_frame;
use crate::pci::{self, PAGE};
use crate::port::{self, Mac};
use crate::rdma::admin::faults::Kind;
use crate::rdma::Rdma;
use crate::roce::frame::Frame;
use std::time::{Duration, Instant};
use zerocopy::IntoBytes;

pub(crate) const REGISTERS: u32 = 0;
pub(crate) const DOORBELLS: u32 = 2;
pub(crate) const CMB: u32 = 4;
pub(crate) const CONFIG: u32 = 7;

const FIRMWARE_STATUS: usize = 7;
const VERSION: usize = 12;
const VERSION_END: usize = VERSION + 32;
const CLOCK: usize = 0x400;
const CLOCK_END: usize = CLOCK + size_of::<u64>();
const COMMAND_DOORBELL: usize = 0x800;
const COMMAND_DONE: usize = 0x804;
const COMMAND: usize = 0x808;
const COMMAND_COMPLETION: usize = 0x848;
const COMMAND_DATA: usize = 0x888;
const COMMAND_END: usize = COMMAND_DATA + identity::SIZE;
const INTERRUPT_BLOCKS: usize = 0x2000;

/// The check sequence at the end of an Ethernet frame, which the wire leaves out.
const FCS_BYTES: u64 = 4;
const RUNNING: u8 = 1;
const GENERATION_STEP: u8 = 0x10;
/// How many packets one call of [`Card::work`] moves, so that registers stay responsive.
const PACKETS_PER_TURN: usize = 64;

pub(crate) struct Card {
    pub(crate) asic: Asic,
    pub(crate) ethernet: Ethernet,
    pub(crate) rdma: Rdma,
    config: pci::Config,
    registers: Vec<u8>,
    /// When restarting firmware runs again.
    back_at: Option<Instant>,
    is_present: bool,
    /// A command from the registers that is held. The firmware takes no other meanwhile.
    held: Option<Command>,
}

impl Card {
    pub(crate) fn new(mac: Mac, cmb: Option<Cmb>) -> Self {
        const SALINA: u8 = 4;
        let registers = Block::new(COMMAND_END)
            .bytes(0, b"IVED")
            .bytes(4, &[1, SALINA, 0, RUNNING])
            .bytes(44, b"MODEL");
        Self {
            config: pci::Config::new(cmb.is_some()),
            asic: Asic::new(mac, cmb),
            ethernet: Ethernet::default(),
            rdma: Rdma::default(),
            registers: registers.0,
            back_at: None,
            is_present: true,
            held: None,
        }
    }

    pub(crate) fn read(&self, region: u32, offset: u64, data: &mut [u8]) {
        if !self.is_present {
            return data.fill(0xff);
        }
        if let (CMB, Some(cmb)) = (region, &self.asic.cmb) {
            if cmb.read(offset % cmb::SIZE, data).is_ok() {
                return;
            }
        }
        let ticks = self.asic.ticks().to_le_bytes();
        let version = self.asic.settings.firmware_version.as_bytes();
        for (at, byte) in (offset as usize..).zip(data) {
            *byte = match (region, at.checked_sub(INTERRUPT_BLOCKS)) {
                (CONFIG, _) => self.config.bytes().get(at).copied().unwrap_or(0),
                (REGISTERS, _) if (CLOCK..CLOCK_END).contains(&at) => ticks[at - CLOCK],
                (REGISTERS, _) if (VERSION..VERSION_END).contains(&at) => {
                    version.get(at - VERSION).copied().unwrap_or(0)
                }
                (REGISTERS, None) => self.registers.get(at).copied().unwrap_or(0),
                (REGISTERS, Some(at)) => self.asic.interrupts.read(at & !3).to_le_bytes()[at & 3],
                _ => 0,
            };
        }
    }

    pub(crate) fn write(&mut self, region: u32, offset: u64, data: &[u8]) {
        match region {
            _ if !self.is_present => {}
            CONFIG => {
                if self.config.write(offset as usize, data) {
                    self.reset();
                }
                self.asic.bus_master = self.config.bus_master();
            }
            REGISTERS => self.write_registers(offset as usize, data),
            DOORBELLS => {
                if let (Ok(word), 0) = (data.try_into(), offset % 8) {
                    self.ring(offset, u64::from_le_bytes(word));
                }
            }
            CMB => {
                if let Some(express) = self
                    .asic
                    .cmb
                    .as_ref()
                    .and_then(|cmb| cmb.write(offset, data))
                {
                    self.rdma.ring_express(&mut self.asic, &express);
                }
            }
            _ => {}
        }
    }

    fn write_registers(&mut self, offset: usize, data: &[u8]) {
        if let (Some(at), Ok(word)) = (offset.checked_sub(INTERRUPT_BLOCKS), data.try_into()) {
            self.asic.interrupts.write(at, u32::from_le_bytes(word));
        } else if offset >= COMMAND_DOORBELL && offset + data.len() <= COMMAND_END {
            self.put(offset, data);
            if offset == COMMAND_DOORBELL && data.first() == Some(&1) {
                self.take_command();
            }
        }
    }

    fn take_command(&mut self) {
        if self.back_at.is_some() || self.held.is_some() {
            return;
        }
        let command: Command = std::array::from_fn(|index| self.registers[COMMAND + index]);
        match self.rdma.admin.withholds(command[0]) {
            None => self.run_command(command),
            Some(Kind::Hold) => {
                self.asic.paths.note("held_in_registers");
                self.held = Some(command);
            }
            Some(_) => {}
        }
    }

    fn put(&mut self, offset: usize, data: &[u8]) {
        self.registers[offset..][..data.len()].copy_from_slice(data);
    }

    /// Runs the commands that are held now.
    pub(crate) fn release(&mut self) {
        self.rdma.admin.release();
        self.ethernet.release(&mut self.asic, &mut self.rdma);
        let Some(command) = self.held.take() else {
            return;
        };
        // An answer in the registers does not name its command.
        let waiting = self.registers[COMMAND];
        if self.registers[COMMAND_DOORBELL] == 1 && waiting != command[0] {
            self.asic.violation(format!(
                "the answer to opcode {} completes opcode {waiting}, which was written over it",
                command[0]
            ));
        }
        self.run_command(command);
    }

    fn run_command(&mut self, command: Command) {
        let result = match eth::identify(&mut self.asic, &command) {
            Some(data) => {
                self.put(COMMAND_DATA, &data.0);
                Ok([0; 8])
            }
            None => self
                .ethernet
                .execute(&mut self.asic, &mut self.rdma, &command),
        };
        self.put(COMMAND_COMPLETION, Completion::new(result).as_bytes());
        self.put(COMMAND_DONE, &1u32.to_le_bytes());
    }

    fn ring(&mut self, offset: u64, word: u64) {
        let page = (offset / PAGE) as u16;
        let slot = offset % PAGE / 8;
        let Some(doorbell) = Dbell::decode(word) else {
            return;
        };
        match u8::try_from(slot) {
            Ok(kind @ queue_type::RDMA_ADMIN..) => {
                self.rdma.ring(&mut self.asic, page, kind, doorbell)
            }
            Ok(kind) if page == 0 && doorbell.qid == 0 => {
                self.ethernet
                    .ring(&mut self.asic, &mut self.rdma, kind, doorbell.index);
            }
            _ => self.asic.paths.note("foreign_doorbell"),
        }
    }

    /// A reset of the PCI function.
    pub(crate) fn reset(&mut self) {
        self.ethernet.reset(&mut self.asic, &mut self.rdma);
        self.asic.interrupts.reset();
        self.asic.bus_master = false;
        self.config = pci::Config::new(self.asic.cmb.is_some());
        self.registers[COMMAND_DOORBELL..].fill(0);
        self.held = None;
    }

    /// Pulls the card out of its slot without warning, or puts it back.
    pub(crate) fn set_present(&mut self, present: bool) {
        if std::mem::replace(&mut self.is_present, present) && !present {
            self.reset();
            self.asic.clear_counters();
        }
    }

    pub(crate) fn restart_firmware(&mut self, down_for: Duration) {
        self.registers[FIRMWARE_STATUS] &= !RUNNING;
        self.ethernet.announce_restart(&mut self.asic);
        self.ethernet.reset(&mut self.asic, &mut self.rdma);
        self.asic.clear_counters();
        self.held = None;
        self.back_at = Some(self.asic.now + down_for);
    }

    /// Takes a frame from the wire.
    pub(crate) fn receive(&mut self, bytes: &[u8]) {
        if !self.asic.port.link_up || bytes.len() > port::MAX_FRAME {
            return;
        }
        self.asic.port.record(bytes);
        self.asic.port.octets_received += bytes.len() as u64 + FCS_BYTES;
        if let Some(time) = pause_frame::parse(bytes) {
            return self.asic.port.flow_control.obey(time, self.asic.now);
        }
        match Frame::new(bytes) {
            Some(frame) if self.asic.port.is_for_us(bytes) => {
                self.rdma.receive(&mut self.asic, &frame)
            }
            _ => self.ethernet.receive(&mut self.asic, bytes),
        }
    }

    /// Does some of what is due at `chip.now`, and returns when there will be more.
    pub(crate) fn work(&mut self) -> Option<Instant> {
        let asic = &mut self.asic;
        let rdma = &mut self.rdma;
        if self.back_at.take_if(|at| *at <= asic.now).is_some() {
            let status = &mut self.registers[FIRMWARE_STATUS];
            *status = status.wrapping_add(GENERATION_STEP) | RUNNING;
        }
        if asic.next_update.take_if(|at| *at <= asic.now).is_some() {
            asic.port_counters.update();
            asic.lif_counters.update();
            rdma.update_counters();
        }
        asic.port.tick(asic.settings.pause_share, asic.now);
        rdma.tick(asic);

        let busy = (0..PACKETS_PER_TURN).all(|_| {
            let sent = rdma.transmit(asic);
            let looped = !asic.port.looped.is_empty();
            while let Some(bytes) = asic.port.looped.pop_front() {
                if let Some(frame) = Frame::new(&bytes) {
                    rdma.receive(asic, &frame);
                }
            }
            sent || looped
        });
        self.ethernet.push_stats(asic);

        let deadlines = [
            if busy { Some(asic.now) } else { None },
            self.back_at,
            asic.next_update,
            asic.port.deadline(),
            self.ethernet.deadline(),
            rdma.deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }
}
