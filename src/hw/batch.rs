// SPDX-License-Identifier: GPL-2.0

//! A few objects whose commands are sent together. A batch allocates nothing, so a destroy can use
//! it.

use core::ops::Deref;

/// The most commands that one thread has in flight.
pub(crate) const BATCH: usize = 8;

/// From 1 to [`BATCH`] items.
pub(crate) struct Batch<T> {
    /// The elements from `len` on are copies of the first.
    items: [T; BATCH],
    len: usize,
}

impl<T: Copy> Batch<T> {
    /// Returns a batch of one.
    pub(crate) fn of(item: T) -> Self {
        Self {
            items: [item; BATCH],
            len: 1,
        }
    }

    /// Takes the next batch from `items`, or returns `None` if they are exhausted.
    pub(crate) fn take(items: &mut dyn Iterator<Item = T>) -> Option<Self> {
        let mut batch = Self::of(items.next()?);
        for item in items.take(BATCH - 1) {
            batch.items[batch.len] = item;
            batch.len += 1;
        }
        Some(batch)
    }

    /// Returns what `convert` makes of each item.
    pub(crate) fn map<U>(&self, convert: impl FnMut(T) -> U) -> Batch<U> {
        Batch {
            items: self.items.map(convert),
            len: self.len,
        }
    }
}

impl<T> Deref for Batch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items[..self.len]
    }
}
