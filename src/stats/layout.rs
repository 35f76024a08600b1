// SPDX-License-Identifier: GPL-2.0

//! Which counter is shown where, given what the firmware has and what netlink can carry.

use kernel::prelude::*;

use super::{
    catalog::{
        self,
        Derived, //
    },
    columns::Columns,
    meaning::Meaning,
    name::Name,
    netlink::{
        PortRoom,
        SetRoom, //
    },
    selection::Selection,
    software, //
};
use crate::{
    fw::stats::PUSHED,
    hw::Card,
    rdma::{
        log::Level,
        stats::Table, //
    },
};

/// Where a counter's value comes from.
#[derive(Clone, Copy)]
pub(super) enum Source {
    /// The firmware's counter at this index of the port's or the QPs' table, and its meaning.
    Firmware(usize, Option<Meaning>),
    /// A sum of the firmware's counters, under a name of ours.
    Derived(Selection),
    /// The age of the firmware's values.
    Age,
    /// How many members a set has.
    Members,
    /// The port's counter at this index of [`catalog::OPTIONAL`], and the counters that it sums.
    Optional(usize, Selection),
    /// The counter at this index of [`PUSHED`].
    Pushed(usize),
    Software(software::Read),
    Gauge(software::Read),
    Switched(software::Switched),
}

impl Source {
    /// Returns whether this is an optional counter of the port. Those have no sysfs file.
    fn is_optional(self) -> bool {
        matches!(self, Self::Optional(..) | Self::Switched(_))
    }

    fn meaning(self) -> Option<Meaning> {
        match self {
            Self::Firmware(_, meaning) => meaning,
            Self::Age | Self::Members | Self::Gauge(_) => Some(Meaning::Gauge),
            // A reader that sums by meaning must not get the firmware's counts twice.
            _ => Some(Meaning::Activity),
        }
    }
}

/// A table for the core, and the source of each of its counters.
#[derive(Default)]
pub(super) struct CounterList {
    pub(super) table: Table,
    pub(super) sources: KVec<Source>,
}

impl CounterList {
    fn push(&mut self, name: &Name, source: Source, optional: bool) -> Result {
        self.table.push(name.as_c_str(), optional)?;
        Ok(self.sources.push(source, GFP_KERNEL)?)
    }

    pub(super) fn files(&self) -> impl Iterator<Item = (&CStr, Option<Meaning>)> + Clone {
        let counters = self.table.names().zip(self.sources.iter());
        let files = counters.filter(|(_, source)| !source.is_optional());
        files.map(|(name, source)| (name, source.meaning()))
    }
}

/// Returns the index, name and sources of each entry of `list` that has sources in `columns`. An
/// entry is left out if the firmware has a counter of the same name.
fn derive<'a>(
    columns: &'a Columns,
    list: &'a [Derived],
) -> impl Iterator<Item = (usize, Name, Selection)> + 'a {
    list.iter()
        .enumerate()
        .filter_map(|(index, (name, meanings))| {
            let name = Name::new(name.as_bytes());
            if columns.has(&name) || columns.select(meanings.get(..1)?).is_empty() {
                return None;
            }
            Some((index, name, columns.select(meanings)))
        })
}

/// The counters of the port and of the device.
pub(super) struct PortLayout {
    pub(super) port: CounterList,
    pub(super) device: CounterList,
}

impl PortLayout {
    pub(super) fn new(card: &Card, columns: &Columns) -> Result<Self> {
        let own = |name: &str| columns.free_name(Name::new(name.as_bytes()));
        let mut port = CounterList::default();
        let mut device = CounterList::default();
        let mut room = PortRoom::new();
        // The core wants optional counters last, but they claim room before the common names.
        let mut optional = KVec::new();
        let mut dropped = 0;

        let mut place = |name: Name, source: Source| {
            let is_optional = source.is_optional();
            let has_room = room.claim(&name, is_optional);
            if has_room && is_optional {
                optional.push((name, source), GFP_KERNEL)?;
            } else if has_room {
                port.push(&name, source, false)?;
            } else if is_optional {
                dropped += 1;
            } else {
                device.push(&name, source, false)?;
            }
            Ok::<_, Error>(())
        };
        for (index, column) in columns.all().iter().enumerate() {
            place(column.name, Source::Firmware(index, column.meaning))?;
        }
        let (failures, read_failures) = software::REFRESH_FAILURES;
        place(own(failures), Source::Software(read_failures))?;
        place(own(catalog::AGE), Source::Age)?;
        let (qps, read_qps) = software::ACTIVE_QPS;
        place(own(qps), Source::Gauge(read_qps))?;
        let (downed, read_downed) = software::LINK_DOWNED;
        place(own(downed), Source::Software(read_downed))?;
        for (index, name, sum) in derive(columns, &catalog::OPTIONAL) {
            place(name, Source::Optional(index, sum))?;
        }
        for (name, count) in software::SWITCHED {
            place(own(name), Source::Switched(count))?;
        }
        for (_, name, sum) in derive(columns, &catalog::COMMON) {
            place(name, Source::Derived(sum))?;
        }
        for (name, source) in optional {
            port.push(&name, source, true)?;
        }

        if !device.sources.is_empty() || dropped != 0 {
            card.log().print(
                Level::Notice,
                fmt!(
                "netlink has no room for {} port counters, which are in the device's hw_counters \
                 directory instead, or for {} optional ones",
                device.sources.len(),
                dropped
            ),
            );
        }
        for &(name, read) in software::DEVICE_GAUGES {
            device.push(&own(name), Source::Gauge(read), false)?;
        }
        for &(name, read) in software::DEVICE {
            device.push(&own(name), Source::Software(read), false)?;
        }
        for (index, (_, name)) in PUSHED.iter().enumerate() {
            let name = Name::new(catalog::PUSHED_PREFIX.as_bytes()).join(name.as_bytes());
            device.push(&columns.free_name(name), Source::Pushed(index), false)?;
        }
        Ok(Self { port, device })
    }
}

/// The counters of every set.
pub(super) struct SetLayout {
    /// The firmware's per-QP counters for which netlink has room.
    pub(super) columns: Columns,
    pub(super) list: CounterList,
    /// How many of a set's QPs netlink can list, without and with the optional counters.
    pub(super) capacity: [usize; 2],
}

impl SetLayout {
    pub(super) fn new(card: &Card, offered: &Columns) -> Result<Self> {
        let mut room = SetRoom::new();
        let mut columns = Columns::default();
        for column in offered.all().iter().filter(|it| room.claim(&it.name)) {
            columns.0.push(*column, GFP_KERNEL)?;
        }
        if let Some(missing @ 1..) = offered.all().len().checked_sub(columns.all().len()) {
            card.log().print(
                Level::Notice,
                fmt!(
                    "netlink has no room for {} QP counters, which are left out",
                    missing
                ),
            );
        }

        let mut list = CounterList::default();
        for (index, column) in columns.all().iter().enumerate() {
            list.push(&column.name, Source::Firmware(index, column.meaning), false)?;
        }
        let age = offered.free_name(Name::new(catalog::AGE.as_bytes()));
        if !list.sources.is_empty() && room.claim(&age) {
            list.push(&age, Source::Age, false)?;
        }
        if !list.sources.is_empty() {
            // This counter claims no room. With the longest device name, it can make a full set
            // exceed the smallest reply. The core then allocates a reply of the size that the
            // reader offers.
            let members = offered.free_name(Name::new(catalog::MEMBERS.as_bytes()));
            list.push(&members, Source::Members, false)?;
        }
        for (_, name, sum) in derive(&columns, &catalog::COMMON) {
            if room.claim(&name) {
                list.push(&name, Source::Derived(sum), false)?;
            }
        }
        let capacity = room.qps();
        for (_, name, sum) in derive(&columns, &catalog::OPTIONAL) {
            if room.claim(&name) {
                list.push(&name, Source::Derived(sum), true)?;
            }
        }
        Ok(Self {
            columns,
            list,
            capacity: [capacity, room.qps()],
        })
    }
}
