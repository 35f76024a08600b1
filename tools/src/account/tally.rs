// SPDX-License-Identifier: GPL-2.0

//! Sorts a card's rows into groups, and works out how far each group rose between two readings.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::model::{
    card::Card,
    counts::{Counts, Key, Keys},
    file::Row,
    job::Job,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Grouping {
    Jobs,
    Processes,
    Peers,
    Qps,
}

impl Grouping {
    /// The kind of the rows that it groups.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Jobs | Self::Processes => "job",
            Self::Peers => "peer",
            Self::Qps => "qp",
        }
    }

    /// The kind of the row that has the rest.
    pub fn rest(self) -> Option<&'static str> {
        match self {
            Self::Jobs | Self::Processes => Some("other_jobs"),
            Self::Peers => Some("other_peers"),
            Self::Qps => None,
        }
    }
}

/// Tells a QP from the earlier ones that had its number.
pub fn qp_key(row: &Row) -> String {
    format!("{} {}", row.number("qpn"), row.number("pid"))
}

pub struct Group<'a> {
    pub job: Option<Job>,
    /// A row of the kind `cgroup` has the part of a job whose own rows have expired.
    pub rows: Vec<&'a Row>,
}

pub type Groups<'a> = IndexMap<String, Group<'a>>;

pub fn groups(card: &Card, grouping: Grouping) -> Groups<'_> {
    let mut groups = Groups::new();
    let mut add = |key, job, row| {
        let rows = Vec::new();
        groups
            .entry(key)
            .or_insert(Group { job, rows })
            .rows
            .push(row);
    };
    for row in card.traffic.rows_of(grouping.kind()) {
        let job = (grouping != Grouping::Peers).then(|| Job::of_row(row));
        let key = match (grouping, &job) {
            (Grouping::Jobs, Some(job)) => job.key(),
            // A pid can be used again, and a row's number cannot.
            (Grouping::Processes, _) => row.number("row").to_string(),
            (Grouping::Qps, _) => qp_key(row),
            _ => row.text("peer").into_owned(),
        };
        add(key, job, row);
    }
    if grouping == Grouping::Jobs {
        for row in card.traffic.rows_of("cgroup") {
            let job = Job::of_row(row);
            // The row of a cgroup includes those below it.
            if job.has_subtree() && job.cgroup == row.text("cgroup") {
                add(job.key(), Some(job), row);
            }
        }
    }
    groups
}

/// The counts of one group.
#[derive(Serialize, Deserialize)]
struct Parts {
    /// The counts of each row, sorted by the row's number.
    rows: Vec<(u64, Counts)>,
    /// The counts of the expired rows at the group's cgroup and below. For a pod, that includes the
    /// jobs in the pod.
    expired: Counts,
    /// The key of the pod or container that the job runs in.
    outer: Option<String>,
}

impl Parts {
    fn new(group: &Group<'_>) -> Self {
        let (expired, own): (Vec<&Row>, _) = group.rows.iter().partition(|it| it.kind == "cgroup");
        let own = own
            .iter()
            .map(|row| (row.number("row"), row.counts.clone()));
        let mut rows: Vec<(u64, Counts)> = own.collect();
        rows.sort_by_key(|&(number, _)| number);
        let outer = group.job.as_ref().and_then(|job| job.outer.as_deref());
        Self {
            rows,
            expired: Counts::sum_of(expired.iter().map(|row| &row.counts)),
            outer: outer.map(Job::key),
        }
    }

    fn sum_of_rows(&self) -> Counts {
        Counts::sum_of(self.rows.iter().map(|(_, counts)| counts))
    }

    fn row(&self, number: u64) -> Option<&Counts> {
        let place = self.rows.binary_search_by_key(&number, |it| it.0).ok()?;
        Some(&self.rows[place].1)
    }

    /// Returns what the rows that it has now rose by.
    fn rise_of_rows(&self, earlier: Option<&Parts>) -> Counts {
        let mut sum = Counts::default();
        for (number, counts) in &self.rows {
            let mut rise = counts.clone();
            if let Some(before) = earlier.and_then(|parts| parts.row(*number)) {
                rise -= before;
            }
            sum += &rise;
        }
        sum
    }
}

/// All that a card has counted, or what that rose by, in parts that add up to it.
#[derive(Default)]
pub struct Split {
    /// In the order of the card's [`Groups`].
    pub groups: Vec<Counts>,
    /// What rows have counted that belong to no group any more.
    pub other: Counts,
    /// What the port has counted and no row did.
    pub unattributed: Counts,
}

/// What is kept of a reading, to compare the next with.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    /// Differs for each registration of the device, whose port starts from nothing.
    since_ms: u64,
    /// Differs each time that the rows start from nothing.
    rows_since_ms: u64,
    keys: Keys,
    groups: IndexMap<String, Parts>,
    whole: Counts,
    unattributed: Counts,
}

impl Tally {
    /// Takes in a new reading. Returns how far it has risen above the last.
    pub fn advance(&mut self, card: &Card, grouping: Grouping, groups: &Groups<'_>) -> Split {
        let file = &card.traffic;
        let mut earlier = std::mem::take(self);
        let rows_since_ms = match grouping {
            Grouping::Qps => card.since_ms(),
            _ => card.totals_since_ms(),
        };
        if earlier.rows_since_ms != rows_since_ms {
            earlier = Self::default();
        }
        if earlier.since_ms != card.since_ms() {
            earlier.unattributed = Counts::default();
        }
        if earlier.keys != file.legend.keys {
            earlier.change_keys(&file.legend.keys);
        }

        let rest = grouping.rest().into_iter().flat_map(|it| file.rows_of(it));
        let rows = file.rows_of(grouping.kind()).chain(rest);
        let parts = groups.iter().map(|(key, it)| (key.clone(), Parts::new(it)));
        *self = Self {
            since_ms: card.since_ms(),
            rows_since_ms,
            keys: file.legend.keys.clone(),
            groups: parts.collect(),
            whole: Counts::sum_of(rows.map(|row| &row.counts)),
            unattributed: earlier.unattributed.clone(),
        };
        // Totals that are older than the port's values may yet get what it has counted.
        let fresh_ms = 1000.0 * card.seconds + card.port_age_ms() as f64;
        if grouping.rest().is_some() && card.traffic_age_ms() as f64 <= fresh_ms {
            // Under traffic the port is a moment behind, so the most that was ever left is the best.
            let left = self.left_of_port(card);
            self.unattributed.raise_to(&left);
        }
        self.rises(&earlier)
    }

    /// A new firmware may have other counters. Each keeps the value of its name.
    fn change_keys(&mut self, keys: &Keys) {
        let old = std::mem::replace(&mut self.keys, keys.clone());
        let arrange = |counts: &mut Counts| *counts = Counts(keys.arrange(&old, counts));
        arrange(&mut self.whole);
        arrange(&mut self.unattributed);
        for parts in self.groups.values_mut() {
            arrange(&mut parts.expired);
            for (_, counts) in &mut parts.rows {
                arrange(counts);
            }
        }
    }

    fn left_of_port(&self, card: &Card) -> Counts {
        let comparable = card.comparable_keys();
        let of_port = |key: &Key| match comparable.contains(key) {
            true => card.expected_of_rows(key),
            false => 0,
        };
        let mut left = Counts(self.keys.iter().map(of_port).collect());
        left -= &self.whole;
        left
    }

    /// Returns the place of each job that runs in a pod or container, and the place of that.
    fn nested(&self) -> impl Iterator<Item = (usize, usize)> + '_ {
        let outer = |parts: &Parts| self.groups.get_index_of(parts.outer.as_ref()?);
        let groups = self.groups.values().enumerate();
        groups.filter_map(move |(inner, parts)| Some((inner, outer(parts)?)))
    }

    pub fn totals(&self) -> Split {
        let expired = self.groups.values().map(|parts| parts.expired.clone());
        let mut groups: Vec<Counts> = expired.collect();
        for (inner, outer) in self.nested() {
            groups[outer] -= &self.groups[inner].expired;
        }
        for (total, parts) in groups.iter_mut().zip(self.groups.values()) {
            *total += &parts.sum_of_rows();
        }
        let mut other = self.whole.clone();
        other -= &Counts::sum_of(&groups);
        Split {
            groups,
            other,
            unattributed: self.unattributed.clone(),
        }
    }

    /// Returns the total of each group, with that of the jobs that run in it.
    fn totals_with_nested(&self) -> HashMap<&str, Counts> {
        let mut totals: HashMap<&str, Counts> = HashMap::new();
        for (key, parts) in &self.groups {
            let rows = parts.sum_of_rows();
            if let Some(outer) = &parts.outer {
                *totals.entry(outer).or_default() += &rows;
            }
            *totals.entry(key).or_default() += &Counts::sum_of([&rows, &parts.expired]);
        }
        totals
    }

    /// A group's rise is known in two ways, and neither is ever too much. The rises of its rows lack
    /// the last counts of rows that have expired since. The rise of its total has those, but is too
    /// little if the group has lost rows.
    fn rises(&self, earlier: &Tally) -> Split {
        let mut totals = self.totals_with_nested();
        let earlier_totals = earlier.totals_with_nested();
        let mut of_rows = Vec::new();
        let mut groups = Vec::new();
        for (key, parts) in &self.groups {
            let rise_of_rows = parts.rise_of_rows(earlier.groups.get(key));
            let mut rise = totals.remove(key.as_str()).unwrap_or_default();
            if let Some(before) = earlier_totals.get(key.as_str()) {
                rise -= before;
            }
            rise.raise_to(&rise_of_rows);
            of_rows.push(rise_of_rows);
            groups.push(rise);
        }
        for (inner, outer) in self.nested() {
            let nested_rise = groups[inner].clone();
            groups[outer] -= &nested_rise;
            groups[outer].raise_to(&of_rows[outer]);
        }

        // A row that expires brings its totals to the rest, but is no traffic.
        let mut other = self.whole.clone();
        other -= &earlier.whole;
        other -= &Counts::sum_of(&groups);
        let mut unattributed = self.unattributed.clone();
        unattributed -= &earlier.unattributed;
        Split {
            groups,
            other,
            unattributed,
        }
    }
}
