// SPDX-License-Identifier: GPL-2.0

//! The pushed block: counters that the firmware writes to host memory without a command.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Mutex,
        MutexGuard, //
    },
};

use super::{
    columns::{
        Column,
        Columns, //
    },
    engine::{
        Field,
        Order,
        Record,
        Sample,
        Width, //
    },
    name::Name,
    software::StatsContext, //
};
use crate::fw::stats::{
    PUSHED,
    PUSHED_SIZE, //
};

#[pin_data]
pub(super) struct Pushed {
    #[pin]
    record: Mutex<Record>,
    /// The counters, in the order of [`PUSHED`].
    pub(super) columns: Columns,
    fields: KVec<Field>,
}

impl Pushed {
    pub(super) fn new() -> Result<impl PinInit<Self>> {
        let mut columns = Columns(KVec::with_capacity(PUSHED.len(), GFP_KERNEL)?);
        for (offset, name) in PUSHED {
            let field = Field::new(offset, Width::Bits64, Order::Little, PUSHED_SIZE);
            let column = Column::new(Name::new(name.as_bytes()), field.map_err(|_| ERANGE)?);
            columns.0.push(column, GFP_KERNEL)?;
        }
        let record = Record::new(PUSHED.len())?;
        let fields = columns.fields()?;
        Ok(pin_init!(Self { record <- new_mutex!(record), columns, fields }))
    }

    /// Returns the totals, in the order of [`PUSHED`].
    pub(super) fn refresh(&self, context: &StatsContext) -> MutexGuard<'_, Record> {
        let mut block = [0; PUSHED_SIZE];
        // Copy under the lock, or two readers could add their samples out of order.
        let mut record = self.record.lock();
        context.card.parent().read_pushed_stats(&mut block);
        // This block has no announced resets, and no sum needs the time of its deltas.
        let sample = Sample {
            block: &block,
            sequence: 1,
            reset_until: 0,
        };
        let falls = record.add(&self.fields, &sample, |_| {});
        context.values_fell.add(falls);
        record
    }
}
