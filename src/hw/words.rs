// SPDX-License-Identifier: GPL-2.0

//! A ring that is read a word at a time. The host tests build this file too.

/// The slots of a ring.
pub(crate) trait Words {
    /// Returns how many slots there are, which is a power of two.
    fn depth(&self) -> u32;

    /// Returns a function that copies one of the first four words of a slot.
    fn slot(&self, slot: u32) -> impl Fn(usize) -> [u8; 8];
}
