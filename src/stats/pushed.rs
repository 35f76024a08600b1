// SPDX-License-Identifier: GPL-2.0

//! The block of counters that firmware writes to host memory unasked.

use core::ops::Deref;

use kernel::{
    new_mutex,
    prelude::*,
    sync::Mutex, //
};

use super::software::Context;
use crate::{
    counters::{
        Cell,
        Field,
        Order,
        Tally,
        Width, //
    },
    fw::stats::{
        PUSHED,
        PUSHED_SIZE, //
    },
};

#[pin_data]
pub(super) struct Pushed {
    #[pin]
    tally: Mutex<Tally<KVec<Cell>>>,
    fields: KVec<Field>,
}

impl Pushed {
    pub(super) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            tally <- new_mutex!(Tally::from_zero(
                KVec::from_elem(Cell::default(), PUSHED.len(), GFP_KERNEL)?
            )),
            fields: {
                let mut fields = KVec::with_capacity(PUSHED.len(), GFP_KERNEL)?;
                for (offset, _) in PUSHED {
                    let field = Field::new(offset, Width::Bits64, Order::Little, PUSHED_SIZE);
                    fields.push(field.map_err(|_| ERANGE)?, GFP_KERNEL)?;
                }
                fields
            },
        })
    }

    /// Returns the totals, in the order of [`PUSHED`].
    pub(super) fn refresh(&self, context: &Context) -> impl Deref<Target = Tally<KVec<Cell>>> + '_ {
        let mut block = [0; PUSHED_SIZE];
        // Copied under the lock, or two readers could hand in their samples out of order.
        let mut tally = self.tally.lock();
        context.card.parent().read_pushed_stats(&mut block);
        context.values_fell.add(tally.sample(&self.fields, &block));
        tally
    }

    /// Returns the total of the field called `name`.
    pub(super) fn value_of(&self, context: &Context, name: &str) -> u64 {
        let index = PUSHED.iter().position(|&(_, known)| known == name);
        index.map_or(0, |index| self.refresh(context).value(index, context.view))
    }
}
