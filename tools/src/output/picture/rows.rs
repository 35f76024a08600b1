// SPDX-License-Identifier: GPL-2.0

//! Sums an attempt's hosts into the few rows that a picture has room for.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashMapExt};
use indexmap::IndexSet;

use crate::{
    blame::{
        attempt::{quiet_from, Attempt, State},
        cluster::{time, End, HostId, PortId},
        finding::{counted, Suspect},
    },
    model::snapshot::{runs_of, ProcessState, Stall},
};

/// The parts of a timeline.
pub const COLUMNS: usize = 200;
const MOST_GROUPS: usize = 32;
/// This many of the finding's hosts have rows of their own. Each can also cut a group in two.
const MOST_APART: usize = 4;

/// The time that a row's processes have spent in one column.
#[derive(Clone, Copy, Default)]
pub struct Column {
    pub waits: u64,
    pub sends: u64,
    all: u64,
}

/// What the hosts of one row send to those of another.
#[derive(Clone, Default)]
pub struct Cell {
    amount: f64,
    pairs: u32,
    pub is_stuck: bool,
    pub is_named: bool,
}

impl Cell {
    /// The mean over the connected pairs of hosts lets a group be compared with one host.
    pub fn mean(&self) -> Option<f64> {
        (self.pairs != 0).then(|| self.amount / f64::from(self.pairs))
    }
}

#[derive(Default)]
pub struct Row<'a> {
    /// The name of the row's first host.
    pub name: &'a str,
    pub hosts: usize,
    /// Whether the finding names one of its hosts.
    pub is_named: bool,
    pub cells: Vec<Cell>,
    is_missing: bool,
    columns: Vec<Column>,
    /// How many of the row's processes are in each state but running.
    states: BTreeMap<&'static str, usize>,
    stuck_qps: usize,
    /// For how long none of its live processes has posted, if the attempt is silent.
    silent_ms: Option<i64>,
}

impl Row<'_> {
    pub fn shares(&self, part: fn(Column) -> u64) -> [f64; COLUMNS] {
        let share = |column: Column| part(column) as f64 / column.all.max(1) as f64;
        std::array::from_fn(|place| share(self.columns[place]))
    }

    pub fn waiting_share(&self) -> Option<f64> {
        let waits: f64 = self.columns.iter().map(|it| it.waits as f64).sum();
        let all: f64 = self.columns.iter().map(|it| it.all as f64).sum();
        (all > 0.0).then(|| waits / all)
    }

    /// Says what a timeline cannot show.
    pub fn note(&self) -> String {
        let states = self.states.iter();
        let mut notes: Vec<String> = states.map(|(state, it)| format!("{it} {state}")).collect();
        if self.stuck_qps != 0 {
            notes.push(format!(
                "{} stalled or failed",
                counted(self.stuck_qps, "QP")
            ));
        }
        if let Some(ms) = self.silent_ms {
            notes.push(format!("silent for at least {} s", ms / 1000));
        }
        if self.is_missing {
            notes.push("no snapshot".to_owned());
        } else if notes.is_empty() && self.waiting_share().is_none() {
            notes.push("no timeline".to_owned());
        }
        notes.join(", ")
    }

    /// Times are multiplied by [`COLUMNS`] here, so that a column is `span_ms` long.
    fn add_timeline(&mut self, timeline: &str, span_ms: u64) {
        let mut now = 0;
        for (letter, ms) in runs_of(timeline) {
            let end = (now + ms * COLUMNS as u64).min(span_ms * COLUMNS as u64);
            while now < end {
                let length = (span_ms - now % span_ms).min(end - now);
                let column = &mut self.columns[(now / span_ms) as usize];
                column.all += length;
                match letter {
                    'w' => column.waits += length,
                    's' => column.sends += length,
                    _ => {}
                }
                now += length;
            }
        }
    }
}

pub struct Rows<'a> {
    pub job: &'a str,
    pub rows: Vec<Row<'a>>,
    /// The length of the timelines, which is 0 if there are none.
    pub span_ms: u64,
    pub unit: &'static str,
}

/// Returns the rows, and each host's place among them.
fn group<'a>(
    attempt: &Attempt<'a>,
    suspects: &[Suspect],
) -> (Vec<Row<'a>>, HashMap<HostId, usize>) {
    let cluster = attempt.cluster;
    let port_of = |suspect: &Suspect| match suspect {
        Suspect::Process(rank) => vec![cluster[*rank].port],
        Suspect::Card(port, _) => vec![*port],
        Suspect::Host(ports) => ports.clone(),
        Suspect::Rail(_) | Suspect::Paths(_) => Vec::new(),
    };
    let named: Vec<PortId> = suspects.iter().flat_map(port_of).collect();
    let own = attempt.ranks.iter().map(|&it| cluster[it].port);
    let ports = own.chain(attempt.ends().map(|it| it.far_port));
    let hosts: HashMap<HostId, PortId> = ports
        .chain(named.clone())
        .map(|it| (cluster[it].host, it))
        .collect();
    let named: IndexSet<HostId> = named.iter().map(|&it| cluster[it].host).collect();
    let mut hosts = Vec::from_iter(hosts);
    // The length puts node9 before node10.
    hosts.sort_by_key(|&(host, port)| {
        let name = cluster.host_text(port);
        (cluster[port].is_missing(), name.len(), name, host)
    });

    let size = hosts.len().div_ceil(MOST_GROUPS);
    let mut rows: Vec<Row<'a>> = Vec::new();
    let mut places = HashMap::new();
    let mut last_key = None;
    for (place, &(host, port)) in hosts.iter().enumerate() {
        let is_missing = cluster[port].is_missing();
        let apart = named.get_index_of(&host).filter(|&it| it < MOST_APART);
        let key = Some((place / size, apart, is_missing));
        if key != last_key {
            rows.push(Row {
                name: cluster.host_text(port),
                is_missing,
                columns: vec![Column::default(); COLUMNS],
                ..Row::default()
            });
        }
        last_key = key;
        let last = rows.len() - 1;
        rows[last].hosts += 1;
        rows[last].is_named |= named.contains(&host);
        places.insert(host, last);
    }
    (rows, places)
}

impl<'a> Rows<'a> {
    pub fn new(attempt: &Attempt<'a>, suspects: &[Suspect]) -> Self {
        let cluster = attempt.cluster;
        let (rows, places) = group(attempt, suspects);
        let ranks = attempt.ranks.iter().map(|&it| &cluster[it]);
        let timed = ranks.filter(|it| !it.process.timeline.is_empty());
        let span_ms = timed.map(|it| it.snapshot.host.sampled_ms).max();
        // A timeline has only the waits that have ended, so that of a hung job would show none.
        let span_ms = span_ms.filter(|_| attempt.state == State::Moves);
        let mut all = Self {
            job: attempt.jobs[0],
            rows,
            span_ms: span_ms.unwrap_or(0).min(u32::MAX.into()),
            unit: "",
        };
        all.add_processes(attempt, suspects, &places);
        all.add_traffic(attempt, suspects, &places);
        all
    }

    fn add_processes(
        &mut self,
        attempt: &Attempt<'a>,
        suspects: &[Suspect],
        places: &HashMap<HostId, usize>,
    ) {
        let cluster = attempt.cluster;
        for &id in &attempt.ranks {
            let rank = &cluster[id];
            let row = &mut self.rows[places[&rank.host]];
            let state = match rank.process.state {
                ProcessState::Running => None,
                ProcessState::Stopped => Some("stopped"),
                ProcessState::Blocked => Some("blocked"),
                ProcessState::Left => Some("ended"),
            };
            if let Some(state) = state {
                *row.states.entry(state).or_default() += 1;
            }
            // A straggler would vanish in the mean over its host's processes, which wait for it too.
            let hides_blamed = matches!(suspects, &[Suspect::Process(blamed)]
                if blamed != id && cluster[blamed].host == rank.host);
            if !hides_blamed {
                row.add_timeline(&rank.process.timeline, self.span_ms);
            }
        }
    }

    fn add_traffic(
        &mut self,
        attempt: &Attempt<'a>,
        suspects: &[Suspect],
        places: &HashMap<HostId, usize>,
    ) {
        let cluster = attempt.cluster;
        let mut rails: BTreeSet<PortId> = BTreeSet::new();
        let mut paths: BTreeSet<u16> = BTreeSet::new();
        for suspect in suspects {
            match suspect {
                Suspect::Rail(ports) => rails.extend(ports),
                Suspect::Paths(ports) => paths.extend(ports),
                _ => {}
            }
        }
        let moves = attempt.state == State::Moves;
        let is_read = |end: &End| end.qp.sent == 0 || cluster.progress(end).is_some();
        let has_bytes = attempt.ends().all(is_read);
        self.unit = match (moves, has_bytes) {
            (true, true) => "Bytes a second (an estimate)",
            (true, false) => "Packets a second",
            (false, _) => "Packets since the start",
        };
        let cells = vec![Cell::default(); self.rows.len()];
        for row in &mut self.rows {
            row.cells = cells.clone();
        }
        // The ends of one host follow each other, so a pair is new if its receiver had another sender last.
        let mut senders = HashMap::new();
        for end in attempt.ends() {
            let [near, far] = [end.port, end.far_port].map(|it| cluster[it].host);
            let host = &cluster[end.rank].snapshot.host;
            let seconds = host.end.saturating_sub(host.start).max(1) as f64 / 1000.0;
            let is_stuck = end.qp.stall != Stall::None || !end.qp.cause.is_empty();
            let row = &mut self.rows[places[&near]];
            row.stuck_qps += usize::from(is_stuck);
            if attempt.state == State::Silent && cluster[end.rank].is_live() {
                let ms = (time(host.end) - quiet_from(end, time(host.start))).max(0);
                row.silent_ms = Some(row.silent_ms.unwrap_or(ms).min(ms));
            }
            let cell = &mut row.cells[places[&far]];
            cell.pairs += u32::from(senders.insert(far, near) != Some(near));
            cell.amount += match (moves, has_bytes) {
                (true, true) => cluster.progress(end).map_or(0, |it| it.bytes) as f64 / seconds,
                (true, false) => f64::from(end.qp.sent) / seconds,
                (false, _) => end.qp.tx_packets as f64,
            };
            cell.is_stuck |= is_stuck;
            cell.is_named |= rails.contains(&end.port) || paths.contains(&end.qp.udp_sport);
        }
    }
}
