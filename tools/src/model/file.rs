// SPDX-License-Identifier: GPL-2.0

//! The text of the driver's files in debugfs. `docs/jobs.md` has the format.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use anyhow::{ensure, Context, Result};
use percent_encoding::percent_decode_str;

use super::counts::{Counts, Key, Keys};

/// The keys whose values are texts even if they have only digits.
const TEXTS: [&str; 7] = [
    "addr", "cause", "cgroup", "device", "peer", "process", "type",
];

/// Undoes the driver's `%XX`. A byte that is no part of a character is written as `\xNN`.
pub fn unescape(text: &str) -> Cow<'_, str> {
    if !text.contains('%') {
        return Cow::Borrowed(text);
    }
    let bytes: Vec<u8> = percent_decode_str(text).collect();
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.push_str(&chunk.invalid().escape_ascii().to_string());
    }
    Cow::Owned(text)
}

/// Where one value of a line goes.
#[derive(Clone, Copy)]
enum Place {
    Gauge,
    Counter { own: usize, sum: Option<usize> },
}

/// The counters of a list of values. Only the driver knows what a name means.
#[derive(Default)]
pub struct Legend {
    /// The counters, then their sums, then [`Key::Failures`] and [`Key::Unread`].
    pub keys: Keys,
    pub gauges: Vec<String>,
    /// The counters that have no meaning.
    pub unknown: Vec<String>,
    places: Vec<Place>,
}

impl Legend {
    /// Builds each legend once, since the cards of a host mostly have the same few.
    fn shared(names: &str, meanings: &str) -> Result<Arc<Self>> {
        static KNOWN: Mutex<Vec<(String, String, Arc<Legend>)>> = Mutex::new(Vec::new());
        let mut known = KNOWN.lock().unwrap();
        if let Some((.., legend)) = known.iter().find(|it| it.0 == names && it.1 == meanings) {
            return Ok(legend.clone());
        }
        let legend = Arc::new(Self::new(names, meanings)?);
        known.push((names.to_owned(), meanings.to_owned(), legend.clone()));
        Ok(legend)
    }

    fn new(names: &str, meanings: &str) -> Result<Self> {
        let names: Vec<&str> = names.split_terminator(',').collect();
        let meanings: Vec<&str> = meanings.split(',').collect();
        ensure!(
            names.is_empty() || names.len() == meanings.len(),
            "it has not as many meanings as names"
        );
        let columns = || names.iter().copied().zip(meanings.iter().copied());
        let names_with = |wanted: &str| {
            let found = columns().filter(|&(_, meaning)| meaning == wanted);
            found.map(|(name, _)| name.to_owned()).collect()
        };

        let counters = columns().filter(|&(_, meaning)| meaning != "gauge");
        let mut summed: BTreeSet<&str> = meanings.iter().copied().collect();
        summed.retain(|meaning| !["", "gauge", "other"].contains(meaning));
        let keys: Keys = counters
            .map(|(name, _)| Key::counter(name))
            .chain(summed.into_iter().map(Key::sum))
            .chain([Key::Failures, Key::Unread])
            .collect();
        let place = |(name, meaning)| match keys.get_index_of(&Key::counter(name)) {
            Some(own) => Place::Counter {
                own,
                sum: keys.get_index_of(&Key::sum(meaning)),
            },
            None => Place::Gauge,
        };
        Ok(Self {
            gauges: names_with("gauge"),
            unknown: names_with(""),
            places: columns().map(place).collect(),
            keys,
        })
    }

    /// Returns the names of the counters, without the gauges.
    pub fn counters(&self) -> impl Iterator<Item = &str> {
        let counters = self.keys.iter().filter(|it| matches!(it, Key::Counter(_)));
        counters.map(Key::name)
    }

    /// Returns the counts and the gauges of a list. The list is empty if they are not known.
    fn values(&self, list: &str) -> Result<(Counts, Vec<u64>)> {
        let mut counts = vec![0_u64; self.keys.len()];
        let mut gauges = Vec::new();
        for (&place, value) in self.places.iter().zip(list.split_terminator(',')) {
            let value: u64 = value.parse().context("a count is no number")?;
            match place {
                Place::Gauge => gauges.push(value),
                Place::Counter { own, sum } => {
                    counts[own] = value;
                    if let Some(sum) = sum {
                        counts[sum] = counts[sum].saturating_add(value);
                    }
                }
            }
        }
        Ok((Counts(counts), gauges))
    }
}

pub enum Field<'a> {
    Number(u64),
    Text(Cow<'a, str>),
}

/// One line of a file.
#[derive(Default)]
pub struct Row {
    pub kind: String,
    /// The line's `key=value` words, but for the lists.
    words: String,
    /// In the order of the legend's keys.
    pub counts: Counts,
    /// In the order of the legend's gauges.
    pub gauges: Vec<u64>,
}

impl Row {
    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let words = self.words.split(' ');
        words.filter_map(|word| word.split_once('='))
    }

    fn value(&self, key: &str) -> Option<&str> {
        let mut words = self.words.split(' ');
        words.find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn has(&self, key: &str) -> bool {
        self.value(key).is_some()
    }

    /// Returns 0 if the line has no such number.
    pub fn number(&self, key: &str) -> u64 {
        self.value(key).and_then(|it| it.parse().ok()).unwrap_or(0)
    }

    pub fn text(&self, key: &str) -> Cow<'_, str> {
        unescape(self.value(key).unwrap_or_default())
    }

    /// Returns all fields, also those that a later driver adds.
    pub fn fields(&self) -> impl Iterator<Item = (&str, Field<'_>)> {
        self.pairs().map(|(key, value)| match value.parse() {
            Ok(number) if !TEXTS.contains(&key) => (key, Field::Number(number)),
            _ => (key, Field::Text(unescape(value))),
        })
    }
}

/// A line that has a legend of its own, such as the `hw_counters` of the port or of the device.
pub struct Scope {
    pub legend: Arc<Legend>,
    pub row: Row,
    /// The counts when the device was registered.
    pub first: Counts,
}

/// One reading of a file.
#[derive(Default)]
pub struct File {
    pub status: Row,
    /// The per-QP counters.
    pub legend: Arc<Legend>,
    pub rows: Vec<Row>,
    pub scopes: Vec<Scope>,
    /// What the rows had counted before the device was registered, which its port does not have.
    pub kept: Option<Scope>,
}

impl File {
    pub fn parse(text: &str) -> Result<Self> {
        let mut file = Self::default();
        for (number, line) in (1..).zip(text.lines()) {
            file.add(line).with_context(|| format!("line {number}"))?;
        }
        Ok(file)
    }

    fn add(&mut self, line: &str) -> Result<()> {
        let mut row = Row::default();
        let mut names = None;
        let [mut meanings, mut counts, mut first] = [""; 3];
        let mut words = line.split(' ');
        row.kind = words.next().unwrap_or_default().to_owned();
        for word in words {
            match word.split_once('=') {
                Some(("names", list)) => names = Some(list),
                Some(("meanings", list)) => meanings = list,
                Some(("counts", list)) => counts = list,
                Some(("first", list)) => first = list,
                _ => row.words.extend([word, " "]),
            }
        }

        match (row.kind.as_str(), names) {
            ("status", _) => self.status = row,
            ("counters", Some(names)) => self.legend = Legend::shared(names, meanings)?,
            ("port" | "device" | "kept", Some(names)) => {
                let legend = Legend::shared(names, meanings)?;
                (row.counts, row.gauges) = legend.values(counts)?;
                let (first, _) = legend.values(first)?;
                let scope = Scope { legend, row, first };
                if scope.row.kind == "kept" {
                    self.kept = Some(scope);
                } else {
                    self.scopes.push(scope);
                }
            }
            // The counts of a later kind that has names of its own are not the per-QP counters.
            (_, Some(_)) => {}
            (_, None) => {
                (row.counts, row.gauges) = self.legend.values(counts)?;
                for key in [Key::Failures, Key::Unread] {
                    if let Some(place) = self.legend.keys.get_index_of(&key) {
                        row.counts.0[place] = row.number(key.name());
                    }
                }
                self.rows.push(row);
            }
        }
        Ok(())
    }

    pub fn rows_of<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Row> {
        self.rows.iter().filter(move |row| row.kind == kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEGEND: &str = "counters names=a,level,b,odd meanings=tx_packets,gauge,tx_packets,\n";

    #[test]
    fn counters_are_summed_by_meaning_and_gauges_are_kept_apart() {
        let file =
            File::parse(&format!("{LEGEND}job failures=2 unread=3 counts=1,70,4,9")).unwrap();
        let names: Vec<&str> = file.legend.keys.iter().map(Key::name).collect();
        assert_eq!(names, ["a", "b", "odd", "tx_packets", "failures", "unread"]);
        assert_eq!(*file.rows[0].counts, [1, 4, 9, 5, 2, 3]);
        assert_eq!(file.rows[0].gauges, [70]);
        assert_eq!(file.legend.unknown, ["odd"]);
    }

    #[test]
    fn a_sum_that_overflows_stays_at_the_most() {
        let file = File::parse(&format!("{LEGEND}job counts={},0,1,0", u64::MAX)).unwrap();
        assert_eq!(file.rows[0].counts[3], u64::MAX);
    }

    #[test]
    fn a_single_name_may_have_no_meaning() {
        let file = File::parse("counters names=odd meanings=").unwrap();
        assert_eq!(file.legend.unknown, ["odd"]);
    }

    #[test]
    fn a_key_is_not_taken_for_one_that_it_begins() {
        let file = File::parse("qp peer_qpn=7 peer=a%20b%FF").unwrap();
        assert_eq!(file.rows[0].text("peer"), "a b\\xff");
    }

    #[test]
    fn a_bad_count_names_its_line() {
        let error = File::parse(&format!("{LEGEND}job counts=1,x")).err();
        assert!(format!("{:#}", error.unwrap()).starts_with("line 2: a count is no number"));
    }
}
