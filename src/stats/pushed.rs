// SPDX-License-Identifier: GPL-2.0

//! The block of counters that firmware writes to host memory unasked.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Mutex,
        MutexGuard, //
    },
};

use super::{
    engine::{
        Field,
        Order,
        Record,
        Sample,
        Width, //
    },
    known::meaning_of,
    meaning::Meaning,
    selection::Selection,
    software::Shared, //
};
use crate::fw::stats::{
    PUSHED,
    PUSHED_SIZE, //
};

#[pin_data]
pub(super) struct Pushed {
    #[pin]
    record: Mutex<Record>,
    fields: KVec<Field>,
    /// Looked up once, as a probe selects many times and each lookup reads every known name.
    meanings: [Option<Meaning>; PUSHED.len()],
}

impl Pushed {
    pub(super) fn new() -> Result<impl PinInit<Self>> {
        let mut fields = KVec::with_capacity(PUSHED.len(), GFP_KERNEL)?;
        for (offset, _) in PUSHED {
            let field = Field::new(offset, Width::Bits64, Order::Little, PUSHED_SIZE);
            fields.push(field.map_err(|_| ERANGE)?, GFP_KERNEL)?;
        }
        let record = Record::new(&fields)?;
        let meanings = PUSHED.map(|(_, name)| meaning_of(name.as_bytes()));
        Ok(pin_init!(Self { record <- new_mutex!(record), fields, meanings }))
    }

    /// Returns the totals, in the order of [`PUSHED`].
    pub(super) fn refresh(&self, context: &Shared) -> MutexGuard<'_, Record> {
        let mut block = [0; PUSHED_SIZE];
        // Copied under the lock, or two readers could hand in their samples out of order.
        let mut record = self.record.lock();
        context.card.parent().read_pushed_stats(&mut block);
        let falls = record.add(&self.fields, &block, Sample::Next, |_, _| {});
        context.values_fell.add(falls);
        record
    }

    /// Selects the fields that have one of `meanings`.
    pub(super) fn select(&self, meanings: &[Meaning]) -> Selection {
        Selection::new(self.meanings.iter().copied(), meanings)
    }
}
