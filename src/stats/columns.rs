// SPDX-License-Identifier: GPL-2.0

//! One of the firmware's two tables, once its descriptors have been checked and named.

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
    /// Unique in its table.
    pub(crate) name: Name,
    /// `None` if the name is not a known one.
    pub(crate) meaning: Option<Meaning>,
}

/// The column and the field of each good descriptor, in the firmware's order.
#[derive(Default)]
pub(super) struct Columns {
    columns: KVec<Column>,
    fields: KVec<Field>,
}

impl Columns {
    /// Asks the firmware for the table that the log calls `scope`. Fails only for lack of memory.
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
        let mut fields = KVec::new();
        let mut bad = 0;
        for (index, counter) in described.clone().enumerate() {
            match counter.field {
                Ok(field) => fields.push(field, GFP_KERNEL)?,
                Err(_) if bad >= NAMED_IN_LOG => bad += 1,
                Err(error) => {
                    bad += 1;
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
        }
        if let Some(more @ 1..) = bad.checked_sub(NAMED_IN_LOG) {
            card.log().print(
                Level::Warn,
                fmt!("{} more {} counters are left out", more, scope),
            );
        }

        let mut names = KVec::from_elem(Name::EMPTY, fields.len(), GFP_KERNEL)?;
        let good = described.filter(|counter| counter.field.is_ok());
        name_table(good.map(|counter| counter.text), &mut names);
        let mut columns = KVec::with_capacity(names.len(), GFP_KERNEL)?;
        for (&name, field) in names.iter().zip(fields.iter_mut()) {
            let meaning = meaning_of(name.as_bytes());
            field.is_gauge = meaning == Some(Meaning::Gauge);
            columns.push(Column { name, meaning }, GFP_KERNEL)?;
        }
        Ok(Self { columns, fields })
    }

    /// Returns the columns whose name `keep` accepts.
    pub(super) fn filter(&self, mut keep: impl FnMut(&Name) -> bool) -> Result<Self> {
        let mut kept = Self::default();
        for (column, field) in self.columns.iter().zip(self.fields.iter()) {
            if keep(&column.name) {
                kept.columns.push(*column, GFP_KERNEL)?;
                kept.fields.push(*field, GFP_KERNEL)?;
            }
        }
        Ok(kept)
    }

    pub(super) fn all(&self) -> &[Column] {
        &self.columns
    }

    pub(super) fn has(&self, name: &Name) -> bool {
        self.columns.iter().any(|column| column.name == *name)
    }

    /// Moves the fields out, and leaves the columns.
    pub(super) fn take_fields(&mut self) -> KVec<Field> {
        core::mem::take(&mut self.fields)
    }

    /// Selects the columns that have one of `meanings`.
    pub(super) fn select(&self, meanings: &[Meaning]) -> Selection {
        Selection::new(self.columns.iter().map(|column| column.meaning), meanings)
    }

    /// Returns `wanted` as the name of a counter of ours, numbered if the firmware has taken it.
    pub(super) fn free_name(&self, wanted: Name) -> Name {
        wanted.or_numbered(2, |name| self.has(name))
    }
}
