// SPDX-License-Identifier: GPL-2.0

//! Totals that never fall, made from raw values that may wrap, be cleared or be blank.
//!
//! A count that reads as 0 may have been cleared, may have wrapped to exactly 0, or may be missing
//! from a blank answer. Such a value is *in doubt*: it adds nothing, and the next value decides. A
//! value of all ones is in doubt too.

use kernel::prelude::*;

use super::Field;

/// Which figure a reader is given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum View {
    /// The total, which never falls.
    Total,
    /// The firmware's own value in the last sample.
    Raw,
}

/// One answer of the firmware.
pub(crate) struct Sample<'a> {
    /// The bytes in which the fields lie.
    pub(crate) block: &'a [u8],
    /// The sample's sequence number. It is above 0, and not below that of any earlier sample.
    pub(crate) sequence: u64,
    /// A reset may have cleared the values after any sample up to this sequence number.
    pub(crate) reset_until: u64,
}

/// How much one count has grown between two samples.
pub(crate) struct Delta {
    /// The index of the count's field.
    pub(crate) index: usize,
    /// The difference, which is not 0.
    pub(crate) amount: u64,
    /// The sequence number of the earlier sample.
    pub(crate) since: u64,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    /// The index of the cell's field.
    index: u32,
    total: u64,
    /// The last value that was not in doubt, and the sample that had it.
    raw: u64,
    sampled: u64,
    /// How many later samples had 0 instead.
    zeros: u8,
    /// The sample in which the total last grew, or 0.
    rose_in: u64,
}

impl Cell {
    /// Returns how much the count has grown, if `value` is the firmware's true value.
    fn growth(&self, field: &Field, value: u64, sample: &Sample<'_>) -> u64 {
        let can_have_wrapped = field.wraps() && self.sampled > sample.reset_until;
        if value >= self.raw {
            value - self.raw
        } else if can_have_wrapped && (self.zeros == 0 || self.raw > field.max() / 2) {
            value.wrapping_sub(self.raw) & field.max()
        } else if self.zeros != 0 {
            value
        } else {
            0
        }
    }

    /// Returns whether `value` is in doubt. After a reset, the second 0 in a row is not.
    fn doubts(&self, field: &Field, value: u64, sample: &Sample<'_>) -> bool {
        let is_confirmed_clear = self.zeros != 0 && self.sampled <= sample.reset_until;
        value != self.raw && (value == field.max() || value == 0 && !is_confirmed_clear)
    }

    /// Returns whether a `value` that is in doubt fits an 8-bit count that is simply running.
    ///
    /// One true 8-bit value in 128 is 0 or 255, and waiting for the next sample could miss a wrap.
    fn fits_running_byte(&self, field: &Field, value: u64, sample: &Sample<'_>) -> bool {
        let zeros = self.zeros.saturating_add(u8::from(value == 0));
        let may_be_cleared = zeros != 0 && self.sampled <= sample.reset_until;
        field.is_byte() && zeros <= 1 && !may_be_cleared
    }
}

/// The last raw value and the total for some fields of a table, in the table's order.
///
/// The default record has no field. Most counters of a QP stay 0, so a QP's record gets a field
/// only when [`Record::make_room`] finds a value in it.
#[derive(Default)]
pub(crate) struct Record(KVec<Cell>);

impl Record {
    /// Returns a record with `fields` fields, whose raw values start at 0.
    pub(crate) fn new(fields: usize) -> Result<Self> {
        let mut cells = KVec::from_elem(Cell::default(), fields, GFP_KERNEL)?;
        for (index, cell) in (0..).zip(cells.iter_mut()) {
            cell.index = index;
        }
        Ok(Self(cells))
    }

    /// Adds a cell for each field that is not 0 in `block` and has none. Such a field was still 0
    /// in the sample `last`. Fails only for lack of memory.
    pub(crate) fn make_room(&mut self, fields: &[Field], block: &[u8], last: u64) -> Result {
        let needed = (0..)
            .zip(fields)
            .filter_map(|(index, field)| match self.cell(index) {
                None if field.read(block) != Some(0) => Some(Cell {
                    index: index as u32,
                    sampled: last,
                    ..Cell::default()
                }),
                cell => cell.copied(),
            });
        let count = needed.clone().count();
        if count == self.0.len() {
            return Ok(());
        }
        let mut cells = KVec::with_capacity(count, GFP_KERNEL)?;
        for cell in needed {
            cells.push(cell, GFP_KERNEL)?;
        }
        self.0 = cells;
        Ok(())
    }

    fn cell(&self, index: usize) -> Option<&Cell> {
        // A record that has every field needs no search.
        if let Some(cell) = self.0.get(index) {
            if cell.index as usize == index {
                return Some(cell);
            }
        }
        let place = self
            .0
            .binary_search_by_key(&index, |cell| cell.index as usize);
        self.0.get(place.ok()?)
    }

    /// Adds each count's delta to its total, and passes the delta to `on_delta`. A gauge only takes
    /// its new value. Returns how many 64-bit values fell without a reset.
    pub(crate) fn add(
        &mut self,
        fields: &[Field],
        sample: &Sample<'_>,
        mut on_delta: impl FnMut(Delta),
    ) -> u64 {
        self.follow_clear(fields, sample.block);
        // A sample in which a count has grown is not blank.
        let trusts_bytes = fields.iter().any(Field::is_byte) && self.has_grown(fields, sample);
        let mut falls = 0;
        for cell in self.0.iter_mut() {
            let field = &fields[cell.index as usize];
            let Some(value) = field.read(sample.block) else {
                continue;
            };
            if field.is_gauge {
                cell.raw = value;
                cell.total = value;
                cell.sampled = sample.sequence;
                continue;
            }
            // Most counters count errors, and do not change.
            if value == cell.raw && cell.zeros == 0 {
                cell.sampled = sample.sequence;
                continue;
            }
            if value < cell.raw && cell.zeros == 0 && !field.wraps() {
                falls += u64::from(cell.sampled > sample.reset_until);
            }
            let is_trusted = trusts_bytes && cell.fits_running_byte(field, value, sample);
            if cell.doubts(field, value, sample) && !is_trusted {
                cell.zeros = cell.zeros.saturating_add(u8::from(value == 0));
                continue;
            }
            let amount = cell.growth(field, value, sample);
            if amount != 0 {
                cell.rose_in = sample.sequence;
                on_delta(Delta {
                    index: cell.index as usize,
                    amount,
                    since: cell.sampled,
                });
            }
            cell.total = cell.total.saturating_add(amount);
            cell.raw = value;
            cell.sampled = sample.sequence;
            cell.zeros = 0;
        }
        falls
    }

    /// Returns whether a count has grown beyond doubt in `sample`.
    fn has_grown(&self, fields: &[Field], sample: &Sample<'_>) -> bool {
        self.0.iter().any(|cell| {
            let field = &fields[cell.index as usize];
            let Some(value) = field.read(sample.block) else {
                return false;
            };
            let is_count = !field.is_gauge && !cell.doubts(field, value, sample);
            is_count && cell.growth(field, value, sample) != 0
        })
    }

    /// Restarts from 0 each count that has read as 0, if one of them has 64 bits and now continues
    /// below its old value. A 64-bit count cannot wrap, so the zeros came from a clear.
    fn follow_clear(&mut self, fields: &[Field], block: &[u8]) {
        let proves_clear = |cell: &Cell| {
            let field = &fields[cell.index as usize];
            !field.wraps() && field.read(block).is_some_and(|it| it != 0 && it < cell.raw)
        };
        if !self
            .0
            .iter()
            .any(|cell| cell.zeros != 0 && proves_clear(cell))
        {
            return;
        }
        for cell in self.0.iter_mut().filter(|cell| cell.zeros != 0) {
            cell.raw = 0;
        }
    }

    /// Returns whether every value has always been 0.
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether a count that was not 0 has been in doubt in the sample `last`.
    pub(crate) fn has_doubt(&self, last: u64) -> bool {
        self.0
            .iter()
            .any(|cell| cell.sampled < last && cell.raw != 0)
    }

    /// Notes that the firmware counts from 0 again.
    pub(crate) fn start_from_zero(&mut self) {
        self.0.iter_mut().for_each(|cell| cell.raw = 0);
    }

    /// Returns the sample in which the count at `index` last grew, or 0.
    pub(crate) fn rose_in(&self, index: usize) -> u64 {
        self.cell(index).map_or(0, |cell| cell.rose_in)
    }

    /// Returns the figure of the field at `index`, or 0 if the record lacks that field.
    pub(crate) fn value(&self, index: usize, view: View) -> u64 {
        match (self.cell(index), view) {
            (Some(cell), View::Total) => cell.total,
            (Some(cell), View::Raw) if cell.zeros == 0 => cell.raw,
            _ => 0,
        }
    }
}
