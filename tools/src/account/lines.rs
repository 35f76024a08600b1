// SPDX-License-Identifier: GPL-2.0

//! Turns the readings of cards into lines with totals and rates.

use std::{
    collections::{BTreeSet, HashMap},
    rc::Rc,
};

use indexmap::IndexMap;

use super::{
    tally::{groups, qp_key, Grouping, Tally},
    Namer,
};
use crate::model::{
    card::Card,
    counts::{meanings, Counts, Harm, Key, Keys},
    file::{Legend, Row},
    job::{Job, NamedJob},
    name::Name,
    rings::Recording,
};

pub const OTHER: &str = "other";
pub const UNATTRIBUTED: &str = "unattributed";

#[derive(Default)]
pub struct Line<'a> {
    /// The kind of the driver's rows, or [`OTHER`] or [`UNATTRIBUTED`], which have no rows.
    pub kind: &'static str,
    pub rows: Vec<&'a Row>,
    pub job: Option<Rc<NamedJob>>,
    pub totals: Counts,
    /// In a second. They are empty for a card's first reading.
    pub rates: Vec<f64>,
    pub devices: Vec<&'a str>,
    /// An estimate of the bytes that its processes have posted in a second, if there is one.
    pub posted_rate: Option<f64>,
}

impl Line<'_> {
    pub fn rate(&self, places: &[usize]) -> f64 {
        let rates = places.iter().filter_map(|&place| self.rates.get(place));
        rates.fold(0.0, |sum, rate| sum + rate)
    }

    pub fn is_of(&self, pattern: &str) -> bool {
        self.job.as_ref().is_some_and(|job| job.matches(pattern))
    }

    pub fn qps(&self) -> u64 {
        self.rows.iter().map(|row| row.number("qps")).sum()
    }

    /// Returns the row that began first.
    pub fn first_row(&self) -> Option<&Row> {
        let rows = self.rows.iter().copied();
        rows.min_by_key(|row| row.number("start"))
    }

    /// Returns when its last QP ended, or 0 while it has one.
    pub fn end(&self) -> u64 {
        let ends = self.rows.iter().map(|row| row.number("end"));
        ends.max().filter(|_| self.qps() == 0).unwrap_or(0)
    }
}

/// The lines of one table. Their totals and rates are in the order of `keys`.
pub struct Section<'a> {
    pub cards: Vec<&'a Card>,
    /// The legend of each card.
    pub legends: Vec<&'a Legend>,
    pub keys: Keys,
    /// By the key of their group.
    pub lines: IndexMap<String, Line<'a>>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Order {
    /// The most traffic first, where mere retries count as none
    Busiest,
    /// Failed QPs first, then timeouts and losses, then RNR and congestion
    Worst,
}

impl<'a> Section<'a> {
    fn new(card: &'a Card, legend: &'a Legend) -> Self {
        Self {
            cards: vec![card],
            legends: vec![legend],
            keys: legend.keys.clone(),
            lines: IndexMap::new(),
        }
    }

    /// Has a line for each record of a failure, oldest first.
    pub fn of_failures(card: &'a Card, namer: &mut Namer<'_>) -> Self {
        let mut section = Self::new(card, &card.failures.legend);
        for (place, row) in card.failures.rows_of("failure").enumerate() {
            let line = Line {
                kind: "failure",
                rows: vec![row],
                job: Some(namer(Job::of_row(row))),
                totals: row.counts.clone(),
                rates: Vec::new(),
                devices: vec![&card.name],
                posted_rate: None,
            };
            section.lines.insert(place.to_string(), line);
        }
        section
    }

    /// Adds up the lines that several cards have of one group.
    pub fn merged(sections: Vec<Self>) -> Self {
        let mut all = Self {
            cards: Vec::new(),
            legends: Vec::new(),
            keys: Keys::of_all(sections.iter().map(|it| &it.keys)),
            lines: IndexMap::new(),
        };
        for section in sections {
            all.cards.extend(section.cards);
            all.legends.extend(section.legends);
            for (key, line) in section.lines {
                let sum = all.lines.entry(key).or_default();
                sum.kind = line.kind;
                sum.job = sum.job.take().or(line.job);
                sum.rows.extend(line.rows);
                // The sum has an estimate only if each card has one.
                let earlier = sum.posted_rate.or(sum.devices.is_empty().then_some(0.0));
                sum.posted_rate = earlier.zip(line.posted_rate).map(|(a, b)| a + b);
                sum.devices.extend(line.devices);
                sum.totals += &Counts(all.keys.arrange(&section.keys, &line.totals));
                sum.rates.resize(all.keys.len(), 0.0);
                let rates = all.keys.arrange(&section.keys, &line.rates);
                for (sum, rate) in sum.rates.iter_mut().zip(rates) {
                    *sum += rate;
                }
            }
        }
        all
    }

    /// Gives each line of a process or a job the rate that `recording` has of it on its one card.
    pub fn estimate_from(&mut self, recording: &Recording) {
        let card = self.cards.first().map(|it| Name::new(&it.name));
        let Some(card) = card.filter(|it| recording.cards.contains(it)) else {
            return;
        };
        let rates = recording.rates();
        for line in self.lines.values_mut() {
            // The driver does not sample the rings of the kernel's clients.
            let is_kernel = |row: &&Row| row.kind == "job" && row.number("pid") == 0;
            if !line.rows.is_empty() && !line.rows.iter().any(is_kernel) {
                let pids: BTreeSet<u64> = line.rows.iter().map(|it| it.number("pid")).collect();
                let rates = pids.iter().filter_map(|&pid| rates.get(&(card, pid)));
                line.posted_rate = Some(rates.fold(0.0, |sum, rate| sum + rate));
            }
        }
    }

    /// Keeps only the lines of the jobs that match `pattern`, if there is one.
    pub fn select(&mut self, pattern: Option<&str>) {
        if let Some(pattern) = pattern {
            self.lines.retain(|_, line| line.is_of(pattern));
        }
    }

    /// Returns the meanings that measure the traffic of all its cards, or else that of some.
    pub fn measure(&self) -> Option<&'static [&'static str]> {
        let cards_with = |meanings: &[&str]| {
            let legends = self.legends.iter();
            legends
                .filter(|it| !it.keys.sums(meanings).is_empty())
                .count()
        };
        let choices = || [meanings::BYTES, meanings::PACKETS].into_iter();
        let of_all = choices().find(|it| cards_with(it) == self.legends.len());
        of_all.or_else(|| choices().find(|it| cards_with(it) > 0))
    }

    /// Returns the counters that have no meaning.
    pub fn unknown(&self) -> Keys {
        let names = self.legends.iter().flat_map(|legend| &legend.unknown);
        names.map(|name| Key::counter(name)).collect()
    }

    /// The lines that belong to nobody come last.
    pub fn sort(&mut self, order: Order) {
        let keys = &self.keys;
        let traffic = match self.measure() {
            Some(meanings) => keys.sums(meanings),
            None => (self.unknown().iter().flat_map(|it| keys.get_index_of(it))).collect(),
        };
        let tries = keys.sums(&["timeouts", "rx_rnr_naks"]);
        let refusals = keys.sums(&["rx_rnr_naks"]);
        let received = keys.sums(&["rx_packets"]);
        let counts_answers = |legend: &&Legend| legend.keys.contains(&Key::sum("rx_packets"));
        let can_see_answers = self.legends.iter().all(counts_answers);
        let only_retries = |line: &Line<'_>| {
            can_see_answers
                && line.rate(&tries) > 0.0
                && line.rate(&received) <= line.rate(&refusals)
        };

        let harm = Harm::new(keys);
        self.lines.sort_by_cached_key(|_, line| {
            let harm = (order == Order::Worst).then(|| harm.of(&line.totals));
            let rate = if only_retries(line) {
                0.0
            } else {
                line.rate(&traffic)
            };
            // The bits of floats that are not negative are in the order of their values.
            let weight = (harm, rate.to_bits(), line.totals.total(&traffic));
            std::cmp::Reverse((!line.rows.is_empty()).then_some(weight))
        });
    }
}

/// Follows the cards from one reading to the next.
pub struct Meter {
    grouping: Grouping,
    /// By PCI function: the last reading, and its moment.
    earlier: HashMap<String, (Tally, Option<f64>)>,
}

impl Meter {
    pub fn new(grouping: Grouping) -> Self {
        Self {
            grouping,
            earlier: HashMap::new(),
        }
    }

    pub fn section<'a>(&mut self, card: &'a Card, namer: &mut Namer<'_>) -> Section<'a> {
        let (tally, moment) = self.earlier.entry(card.function.clone()).or_default();
        let groups = groups(card, self.grouping);
        let rises = tally.advance(card, self.grouping, &groups);
        let totals = tally.totals();
        let seconds = moment.replace(card.moment).map(|then| card.moment - then);
        let line = |kind, totals, rise: &Counts| Line {
            kind,
            totals,
            rates: seconds.map_or(Vec::new(), |it| {
                rise.iter().map(|&n| n as f64 / it).collect()
            }),
            devices: vec![&card.name],
            ..Line::default()
        };

        let outers = groups
            .values()
            .filter_map(|it| it.job.as_ref()?.outer.as_deref());
        let outers: Vec<String> = outers.map(Job::key).collect();
        let mut section = Section::new(card, &card.traffic.legend);
        let counts = totals.groups.into_iter().zip(&rises.groups);
        for ((key, group), (totals, rise)) in groups.into_iter().zip(counts) {
            // A pod has a row as soon as one of the jobs in it has expired.
            let has_only_expired = group.rows.iter().all(|row| row.kind == "cgroup");
            if has_only_expired && totals.is_zero() && outers.contains(&key) {
                continue;
            }
            let line = Line {
                rows: group.rows,
                job: group.job.map(&mut *namer),
                ..line(self.grouping.kind(), totals, rise)
            };
            section.lines.insert(key, line);
        }

        if self.grouping == Grouping::Qps {
            count_failures(&mut section, card);
        } else {
            let other = line(OTHER, totals.other, &rises.other);
            let unattributed = line(UNATTRIBUTED, totals.unattributed, &rises.unattributed);
            section.lines.insert(OTHER.to_owned(), other);
            section.lines.insert(UNATTRIBUTED.to_owned(), unattributed);
        }
        section
    }
}

/// A QP's row does not say whether it has failed, so its records are counted.
fn count_failures(qps: &mut Section<'_>, card: &Card) {
    let one = Counts(
        qps.keys
            .iter()
            .map(|it| (*it == Key::Failures).into())
            .collect(),
    );
    for record in card.failures.rows_of("failure") {
        if let Some(line) = qps.lines.get_mut(&qp_key(record)) {
            line.totals += &one;
        }
    }
}
