// SPDX-License-Identifier: GPL-2.0

//! The buffer that a driver fills when a binary file in sysfs is read.

use core::mem::MaybeUninit;

use crate::os::plain::AsBytes;

/// The buffer of one read of a binary file.
pub(crate) struct ReadBuffer<'a> {
    bytes: &'a mut [MaybeUninit<u8>],
    /// How many of them have been written.
    length: usize,
}

impl<'a> ReadBuffer<'a> {
    pub(super) fn new(bytes: &'a mut [MaybeUninit<u8>]) -> Self {
        Self { bytes, length: 0 }
    }

    /// Returns how many bytes have been written.
    pub(super) fn length(&self) -> usize {
        self.length
    }

    /// Returns how many bytes it can take in all.
    pub(crate) fn capacity(&self) -> usize {
        self.bytes.len()
    }

    /// Appends `record`, if there is room for it.
    #[inline(always)]
    pub(crate) fn put<T: AsBytes>(&mut self, record: &T) {
        let end = self.length.wrapping_add(size_of::<T>());
        if let Some(place) = self.bytes.get_mut(self.length..end) {
            for (to, &byte) in place.iter_mut().zip(record.as_bytes()) {
                to.write(byte);
            }
            self.length = end;
        }
    }
}
