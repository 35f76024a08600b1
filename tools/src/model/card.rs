// SPDX-License-Identifier: GPL-2.0

//! One reading of a card.

use indexmap::IndexMap;

use super::{
    counts::{meanings, Counts, Key, Keys},
    file::{Field, File, Scope},
};

/// The files that are read on demand. `port` is always read.
#[derive(Clone, Copy)]
pub enum Source {
    Failures,
    Totals,
    Qps,
}

impl Source {
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Failures => "failures",
            Self::Totals => "totals",
            Self::Qps => "qps",
        }
    }
}

/// A card that could be read. The files that were not asked for are empty.
#[derive(Default)]
pub struct Card {
    /// The card's PCI function.
    pub function: String,
    /// The name of the card's RDMA device.
    pub name: String,
    pub port: File,
    pub failures: File,
    /// The file `totals` or `qps`, whichever was asked for.
    pub traffic: File,
    /// When the port was read, in seconds of the monotonic clock.
    pub moment: f64,
    /// How long it took to read all the files.
    pub seconds: f64,
}

/// A card that could not be read.
pub struct Absent {
    pub function: String,
    pub name: String,
    pub problem: String,
    /// Whether the card has no device at all.
    pub is_missing: bool,
}

pub type Reading = Result<Card, Absent>;

pub fn name_of(reading: &Reading) -> &str {
    match reading {
        Ok(card) => &card.name,
        Err(absent) => &absent.name,
    }
}

/// Returns whether `--device` asks for the card.
pub fn is_wanted(wanted: &[String], name: &str, function: &str) -> bool {
    wanted.is_empty() || wanted.iter().any(|it| it == name || it == function)
}

impl Card {
    /// When the device was registered, in milliseconds of the monotonic clock.
    pub fn since_ms(&self) -> u64 {
        self.port.status.number("since")
    }

    /// When its totals began. Before 0.4.0 they did not outlast a registration.
    pub fn totals_since_ms(&self) -> u64 {
        match self.port.status.number("totals_since") {
            0 => self.since_ms(),
            since_ms => since_ms,
        }
    }

    pub fn is_running(&self) -> bool {
        self.port.status.number("running") != 0
    }

    pub fn has_link(&self) -> bool {
        self.port.status.number("link") != 0
    }

    pub fn speed_mbps(&self) -> u64 {
        self.port.status.number("speed_mbps")
    }

    pub fn keeps_totals(&self) -> bool {
        self.port.status.number("job_totals") != 0
    }

    /// The age of the oldest value in `totals` or `qps`.
    pub fn traffic_age_ms(&self) -> u64 {
        self.traffic.status.number("age_ms")
    }

    /// Returns a gauge of the port or the device, or 0 if there is none.
    pub fn gauge(&self, name: &str) -> u64 {
        let value = |scope: &Scope| {
            let place = scope.legend.gauges.iter().position(|it| it == name)?;
            scope.row.gauges.get(place).copied()
        };
        self.port.scopes.iter().find_map(value).unwrap_or(0)
    }

    pub fn port_age_ms(&self) -> u64 {
        self.gauge("stats_age_ms")
    }

    /// Returns a counter of the port or the device, or 0 if there is none.
    pub fn counter(&self, name: &str) -> u64 {
        self.count(&Key::counter(name), |scope| &scope.row.counts)
    }

    /// Returns what the rows should have: what they kept, and the port's rise since the registration.
    pub fn expected_of_rows(&self, key: &Key) -> u64 {
        let first = self.count(key, |scope| &scope.first);
        let now = self.count(key, |scope| &scope.row.counts);
        let kept = self.port.kept.as_ref();
        let kept = kept.map_or(0, |it| it.legend.keys.value(key, &it.row.counts));
        now.saturating_sub(first).saturating_add(kept)
    }

    fn count(&self, key: &Key, counts: fn(&Scope) -> &Counts) -> u64 {
        let scopes = self.port.scopes.iter();
        let values = scopes.map(|scope| scope.legend.keys.value(key, counts(scope)));
        values.fold(0, u64::saturating_add)
    }

    fn port_keys(&self) -> Keys {
        Keys::of_all(self.port.scopes.iter().map(|scope| &scope.legend.keys))
    }

    /// Returns the sums by meaning. Traffic is that of the standard counters, which every firmware has.
    pub fn port_sums(&self) -> IndexMap<String, u64> {
        let mut sums = IndexMap::new();
        for key in self.port_keys().iter() {
            if let Key::Sum(meaning) = key {
                sums.insert(meaning.clone(), self.count(key, |scope| &scope.row.counts));
            }
        }
        for (meaning, field) in self.port.rows_of("traffic").flat_map(|row| row.fields()) {
            if let Field::Number(count) = field {
                sums.insert(meaning.to_owned(), count);
            }
        }
        sums
    }

    /// Returns what both the port and the QPs count. Their tables may share no name.
    pub fn comparable_keys(&self) -> Keys {
        let traffic = [meanings::BYTES, meanings::PACKETS].concat();
        let is_comparable = |key: &&Key| match key {
            Key::Counter(_) => true,
            Key::Sum(meaning) => traffic.contains(&meaning.as_str()),
            Key::Failures | Key::Unread => false,
        };
        let of_port = self.port_keys();
        let shared = self.traffic.legend.keys.intersection(&*of_port);
        shared.filter(is_comparable).cloned().collect()
    }
}
