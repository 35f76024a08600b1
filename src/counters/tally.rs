// SPDX-License-Identifier: GPL-2.0

//! Totals that never fall, made from samples that may wrap or be cleared.

use core::ops::DerefMut;

use super::Field;

/// What a [`Tally`] keeps for one field.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cell {
    last: u64,
    total: u64,
}

/// Which figure a reader is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum View {
    /// The total, which never falls.
    Total,
    /// The source's own value in the last sample.
    Raw,
}

/// How the next sample relates to the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Next {
    /// The source has gone on counting.
    Follows,
    /// The source may have been cleared, so a smaller value is no wrap.
    MayBeCleared,
    /// There is no sample before it.
    Baseline,
}

/// The totals of one source, with a [`Cell`] for each field of its table.
pub(crate) struct Tally<S> {
    cells: S,
    next: Next,
    clearing: bool,
}

impl<S: DerefMut<Target = [Cell]>> Tally<S> {
    /// Counts all that the source has ever counted.
    pub(crate) fn from_zero(cells: S) -> Self {
        Self::new(cells, Next::Follows)
    }

    /// Counts what the source counts after its next sample.
    pub(crate) fn from_next_sample(cells: S) -> Self {
        Self::new(cells, Next::Baseline)
    }

    fn new(mut cells: S, next: Next) -> Self {
        cells.fill(Cell::default());
        Self {
            cells,
            next,
            clearing: false,
        }
    }

    /// Adds what was counted up to `block`, and returns how many values fell unannounced.
    ///
    /// Samples must come in the order in which the source took them.
    pub(crate) fn sample(&mut self, table: &[Field], block: &[u8]) -> u64 {
        self.sample_with(table, block, |_, _| {})
    }

    /// Like [`Self::sample`], and tells `rose` the index and the rise of each field.
    pub(super) fn sample_with(
        &mut self,
        table: &[Field],
        block: &[u8],
        mut rose: impl FnMut(usize, u64),
    ) -> u64 {
        let next = self.next;
        let mut falls = 0;
        for (index, (field, cell)) in table.iter().zip(self.cells.iter_mut()).enumerate() {
            let Some(value) = field.read(block) else {
                if next == Next::Baseline {
                    // No later value exceeds this, so the first good one adds nothing.
                    cell.last = u64::MAX;
                }
                continue;
            };
            let rise = match next {
                Next::Baseline => 0,
                Next::MayBeCleared => value.saturating_sub(cell.last),
                Next::Follows if field.wraps() => value.wrapping_sub(cell.last) & field.max(),
                Next::Follows => {
                    falls += u64::from(value < cell.last && cell.last != u64::MAX);
                    value.saturating_sub(cell.last)
                }
            };
            cell.last = value;
            cell.total = cell.total.saturating_add(rise);
            rose(index, rise);
        }
        self.next = if self.clearing {
            Next::MayBeCleared
        } else {
            Next::Follows
        };
        falls
    }

    /// Announces that the source may be cleared at any time before [`Self::end_clear`].
    ///
    /// Otherwise a narrow value that is cleared would be taken to have wrapped.
    pub(crate) fn begin_clear(&mut self) {
        self.clearing = true;
        if self.next == Next::Follows {
            self.next = Next::MayBeCleared;
        }
    }

    /// Announces that the samples after the next one follow each other again.
    pub(crate) fn end_clear(&mut self) {
        self.clearing = false;
    }

    /// Returns the figure of the field at `index`, or 0 if there is no such field.
    pub(crate) fn value(&self, index: usize, view: View) -> u64 {
        match (self.cells.get(index), view) {
            (Some(cell), View::Total) => cell.total,
            (Some(cell), View::Raw) if cell.last != u64::MAX => cell.last,
            _ => 0,
        }
    }

    /// Returns the figure of each field, in the table's order.
    pub(crate) fn values(&self, view: View) -> impl Iterator<Item = u64> + '_ {
        (0..self.cells.len()).map(move |index| self.value(index, view))
    }
}
