// SPDX-License-Identifier: GPL-2.0

//! A ring that is read a word at a time. The host tests build this file too.

/// The slots of a ring.
pub(crate) trait Words {
    /// Returns how many slots there are, which is a power of two.
    fn depth(&self) -> u32;

    /// Copies one of the first four words of a slot.
    fn word(&self, slot: u32, index: usize) -> [u8; 8];
}
