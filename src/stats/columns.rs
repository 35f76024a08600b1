// SPDX-License-Identifier: GPL-2.0

//! A table of the firmware's counters, once its descriptors have been checked and named.

use kernel::prelude::*;

use super::{
    descriptors,
    engine::Field,
    known::meaning_of,
    meaning::Meaning,
    name::{
        name_table,
        Name, //
    },
    selection::Selection, //
};
use crate::{
    fw::{
        admin::Command,
        stats::{
            StatsBuffer,
            BUFFER_SIZE, //
        },
    },
    hw::{
        Buffer,
        Card, //
    },
    rdma::log::Level, //
};

/// How many bad descriptors of a table get a log line of their own.
const NAMED_IN_LOG: usize = 16;

/// A counter of the firmware.
#[derive(Clone, Copy)]
pub(crate) struct Column {
    /// The name, which is unique in its table.
    pub(crate) name: Name,
    /// What the counter means, or `None` if the driver does not know its name.
    pub(crate) meaning: Option<Meaning>,
    field: Field,
}

impl Column {
    pub(super) fn new(name: Name, mut field: Field) -> Self {
        let meaning = meaning_of(name.as_bytes());
        field.is_gauge = meaning == Some(Meaning::Gauge);
        Self {
            name,
            meaning,
            field,
        }
    }
}

/// The counters of one table, in the firmware's order.
#[derive(Default)]
pub(super) struct Columns(pub(super) KVec<Column>);

impl Columns {
    /// Asks the firmware for a table's descriptors. `scope` names the table in the log. Fails only
    /// for lack of memory.
    pub(super) fn fetch<C: Command>(
        card: &Card,
        scope: &str,
        command: fn(StatsBuffer) -> C,
    ) -> Result<Self> {
        let mut bytes = KVec::from_elem(0, BUFFER_SIZE, GFP_KERNEL)?;
        let buffer = Buffer::new(card.parent(), BUFFER_SIZE)?;
        let request = command(StatsBuffer::new(buffer.dma_addr(), 0));
        let trouble = match card.run_background(&request, &buffer) {
            Ok(()) => {
                buffer.read(0, &mut bytes)?;
                return Self::parse(card, scope, &bytes);
            }
            Err(EINVAL) => "refused to give",
            Err(ETIMEDOUT) => "took too long to give",
            Err(_) => "could not be asked for",
        };
        card.log().print(
            Level::Warn,
            fmt!(
                "going on without {} counters: the firmware {} their names",
                scope,
                trouble
            ),
        );
        Ok(Self::default())
    }

    fn parse(card: &Card, scope: &str, bytes: &[u8]) -> Result<Self> {
        let described = descriptors::parse(bytes);
        let mut bad = 0;
        for (index, counter) in described.clone().enumerate() {
            let Err(error) = counter.field else {
                continue;
            };
            bad += 1;
            if bad <= NAMED_IN_LOG {
                card.log().print(
                    Level::Warn,
                    fmt!(
                        "{} counter {} ({:?}) is left out: {}",
                        scope,
                        index,
                        Name::new(counter.text),
                        error.reason()
                    ),
                );
            }
        }
        if let Some(more @ 1..) = bad.checked_sub(NAMED_IN_LOG) {
            card.log().print(
                Level::Warn,
                fmt!("{} more {} counters are left out", more, scope),
            );
        }

        let good = described.filter_map(|counter| Some((counter.text, counter.field.ok()?)));
        let mut names = KVec::from_elem(Name::EMPTY, good.clone().count(), GFP_KERNEL)?;
        name_table(good.clone().map(|(text, _)| text), &mut names);
        let mut columns = KVec::with_capacity(names.len(), GFP_KERNEL)?;
        for (&name, (_, field)) in names.iter().zip(good) {
            columns.push(Column::new(name, field), GFP_KERNEL)?;
        }
        Ok(Self(columns))
    }

    pub(super) fn all(&self) -> &[Column] {
        &self.0
    }

    pub(super) fn has(&self, name: &Name) -> bool {
        self.0.iter().any(|column| column.name == *name)
    }

    /// Returns where the values lie, which is all that the engine needs to know of a table.
    pub(super) fn fields(&self) -> Result<KVec<Field>> {
        let mut fields = KVec::with_capacity(self.0.len(), GFP_KERNEL)?;
        for column in self.0.iter() {
            fields.push(column.field, GFP_KERNEL)?;
        }
        Ok(fields)
    }

    /// Selects the columns that have one of `meanings`.
    pub(super) fn select(&self, meanings: &[Meaning]) -> Selection {
        Selection::new(self.0.iter().map(|column| column.meaning), meanings)
    }

    /// Returns `wanted`, with a number added if the firmware already uses that name.
    pub(super) fn free_name(&self, wanted: Name) -> Name {
        wanted.or_numbered(2, |name| self.has(name))
    }
}
