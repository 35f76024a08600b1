// SPDX-License-Identifier: GPL-2.0

//! PCI configuration space. QEMU emulates the BAR addresses and the MSI-X table itself.

use crate::interrupts::VECTORS;

pub(crate) const CONFIG_SIZE: usize = 256;
pub(crate) const REGISTERS_SIZE: u64 = 0x1_0000;
pub(crate) const PAGE: u64 = 4096;
pub(crate) const DOORBELL_PAGES: u32 = 1024;

const VENDOR: u16 = 0x1dd8;
const DEVICE: u16 = 0x1002;
const COMMAND: usize = 0x04;
const BUS_MASTER: u8 = 1 << 2;
const BAR_64_BIT: u8 = 0b0100;
const BAR_PREFETCHABLE: u8 = 0b1000;
const MSIX: usize = 0x40;
const EXPRESS: usize = 0x60;
const DEVICE_CONTROL: usize = EXPRESS + 8;
const START_FLR: u8 = 0x80;

pub(crate) struct Config([u8; CONFIG_SIZE]);

impl Config {
    pub(crate) fn new(has_cmb: bool) -> Self {
        let mut bytes = [0; CONFIG_SIZE];
        let mut put = |at: usize, value: &[u8]| bytes[at..][..value.len()].copy_from_slice(value);
        for ids in [0x00, 0x2c] {
            put(ids, &VENDOR.to_le_bytes());
            put(ids + 2, &DEVICE.to_le_bytes());
        }
        put(0x06, &[0x10]); // There is a list of capabilities,
        put(0x34, &[MSIX as u8]); // which starts here.
        put(0x0b, &[0x02]); // Ethernet controller.
        put(0x10, &[BAR_64_BIT]);
        put(0x18, &[BAR_64_BIT]);
        if has_cmb {
            put(0x20, &[BAR_64_BIT | BAR_PREFETCHABLE]);
        }

        put(MSIX, &[0x11, EXPRESS as u8, VECTORS as u8 - 1]);
        put(MSIX + 4, &0x8000u32.to_le_bytes()); // The table and
        put(MSIX + 8, &0x9000u32.to_le_bytes()); // the pending bits, both in BAR0.

        put(EXPRESS, &[0x10, 0, 2]); // An endpoint
        put(EXPRESS + 4, &(1u32 << 28).to_le_bytes()); // with function level reset,
        for link in [EXPRESS + 0x0c, EXPRESS + 0x12] {
            put(link, &0x104u16.to_le_bytes()); // and 16 lanes of 16 GT/s.
        }
        Self(bytes)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Returns whether the write asks for a function level reset.
    pub(crate) fn write(&mut self, offset: usize, data: &[u8]) -> bool {
        let mut reset = false;
        for (at, &byte) in (offset..).zip(data) {
            let writable = match at {
                COMMAND => 0x46,
                0x05 => 0x05,
                0x0c | 0x3c | DEVICE_CONTROL => 0xff,
                _ if at == MSIX + 3 => 0xc0,
                _ if at == DEVICE_CONTROL + 1 => {
                    reset = byte & START_FLR != 0;
                    !START_FLR
                }
                _ => continue,
            };
            self.0[at] = self.0[at] & !writable | byte & writable;
        }
        reset
    }

    pub(crate) fn bus_master(&self) -> bool {
        self.0[COMMAND] & BUS_MASTER != 0
    }
}
