// SPDX-License-Identifier: GPL-2.0

//! The lines of jobs, peers, QPs and failures, as the columns of a table and as JSON.

use anyhow::{bail, ensure, Result};
use indexmap::IndexSet;
use serde_json::Value;

use super::{
    json::{object, Object},
    table::{Column, MOST_SPARE},
    text::{clock, local_time, short, user_name},
};
use crate::{
    account::lines::{Line, Section},
    model::{
        counts::{meanings::*, Key, Keys},
        file::Field,
        job::NamedJob,
    },
};

/// A column of sums by meaning.
pub struct Sums {
    title: &'static str,
    meanings: &'static [&'static str],
    is_rate: bool,
    spare: u8,
}

const fn total(title: &'static str, meanings: &'static [&str], spare: u8) -> Sums {
    Sums {
        title,
        meanings,
        is_rate: false,
        spare,
    }
}

const fn rate(title: &'static str, meanings: &'static [&str], spare: u8) -> Sums {
    Sums {
        is_rate: true,
        ..total(title, meanings, spare)
    }
}

pub const BY_BYTES: &[Sums] = &[
    rate("TX_B/s", &["tx_bytes"], 2),
    rate("RX_B/s", &["rx_bytes"], 4),
    total("TX_BYTES", &["tx_bytes"], 0),
    total("RX_BYTES", &["rx_bytes"], 1),
    total("PKTS", PACKETS, 5),
];
pub const BY_PACKETS: &[Sums] = &[
    rate("TX_P/s", &["tx_packets"], 2),
    rate("RX_P/s", &["rx_packets"], 4),
    total("TX_PKTS", &["tx_packets"], 0),
    total("RX_PKTS", &["rx_packets"], 1),
];
pub const TROUBLES: &[Sums] = &[
    total("RETX", RETRANSMISSIONS, 1),
    total("TIMEOUTS", TIMEOUTS, 1),
    total("LOSSES", LOSSES, 1),
    total("RNR", RNR, 3),
    total("CONG", CONGESTION, 3),
];

/// Returns those of the columns for which a card has a counter.
pub fn sum_columns(section: &Section<'_>, columns: &[Sums]) -> Vec<Column> {
    let column = |sums: &Sums| {
        let places = section.keys.sums(sums.meanings);
        let value = |line: &Line<'_>| match sums.is_rate {
            true => line.rate(&places),
            false => line.totals.total(&places) as f64,
        };
        let texts = section.lines.values().map(|line| short(value(line)));
        (!places.is_empty()).then(|| Column::numbers(sums.title, texts, sums.spare))
    };
    columns.iter().filter_map(column).collect()
}

/// Returns the column of the estimates, if a line has one.
pub fn estimate_column(section: &Section<'_>) -> Option<Column> {
    let rates = || section.lines.values().map(|line| line.posted_rate);
    let texts = rates().map(|rate| rate.map_or("-".to_owned(), short));
    let has_any = rates().any(|rate| rate.is_some());
    has_any.then(|| Column::numbers("~POSTED_B/s", texts, 2))
}

pub fn key_column(section: &Section<'_>, title: &str, key: &Key, spare: u8) -> Column {
    let value = |line: &Line<'_>| short(section.keys.value(key, &line.totals) as f64);
    Column::numbers(title, section.lines.values().map(value), spare)
}

/// Returns the gauges of a QP or a failure. Other lines are sums, which have none.
fn gauges<'a>(section: &'a Section<'_>, line: &'a Line<'_>) -> Vec<(&'a str, u64)> {
    match (line.kind, &*section.legends, &*line.rows) {
        ("qp" | "failure", [legend], [row]) => {
            let names = legend.gauges.iter().map(String::as_str);
            names.zip(row.gauges.iter().copied()).collect()
        }
        _ => Vec::new(),
    }
}

/// Returns the counters that were `asked` for, and those without a meaning that have counted.
pub fn named_columns(section: &Section<'_>, asked: &[String]) -> Result<Vec<Column>> {
    let legends = || section.legends.iter();
    let lines = || section.lines.values();
    let all_gauges = || legends().flat_map(|it| &it.gauges).map(String::as_str);
    let mut columns = Vec::new();
    for name in asked.iter().collect::<IndexSet<_>>() {
        let key = Key::counter(name);
        if section.keys.contains(&key) {
            columns.push(key_column(section, name, &key, 0));
        } else if all_gauges().any(|it| it == name) {
            ensure!(
                !lines().any(|line| matches!(line.kind, "job" | "peer")),
                "{name} is a gauge, which has no sum; the view qps shows it"
            );
            let value = |line| gauges(section, line).into_iter().find(|it| it.0 == name);
            let texts = lines().map(|line| short(value(line).map_or(0, |it| it.1) as f64));
            columns.push(Column::numbers(name, texts, 0));
        } else {
            let counters = legends().flat_map(|legend| legend.counters());
            let others: IndexSet<&str> = counters.chain(all_gauges()).collect();
            let others = Vec::from_iter(others).join(", ");
            let others = if others.is_empty() { "none" } else { &others };
            bail!("QPs have no counter '{name}'; they have {others}");
        }
    }
    for key in section.unknown().iter() {
        let has_counted = lines().any(|line| section.keys.value(key, &line.totals) != 0);
        if has_counted && !asked.iter().any(|name| name == key.name()) {
            columns.push(key_column(section, key.name(), key, MOST_SPARE));
        }
    }
    Ok(columns)
}

/// A line of nobody's shows its kind in the first column.
pub fn label_columns(section: &Section<'_>, labels: &[&str]) -> Vec<Column> {
    let column = |(place, &label): (usize, &&str)| {
        let text = |line: &Line<'_>| match label_text(line, label) {
            Some(text) if text.is_empty() => "-".to_owned(),
            Some(text) => text,
            None if place == 0 => format!("({})", line.kind),
            None => String::new(),
        };
        Column::labels(label, section.lines.values().map(text))
    };
    labels.iter().enumerate().map(column).collect()
}

fn label_text(line: &Line<'_>, label: &str) -> Option<String> {
    let row = line.first_row()?;
    Some(match label {
        "job" => line.job.as_ref()?.title(),
        "user" => user_name(row.number("uid")),
        "start" => clock(row.number("start")),
        "end" => clock(line.end()),
        "time" => local_time(row.number("time"), "%m-%d %T"),
        "pid" if row.number("pid") == 0 => "kernel".to_owned(),
        _ => row.text(label).into_owned(),
    })
}

pub fn job_names(job: &NamedJob) -> Object {
    let mut names = object([
        ("job", job.id().as_str()),
        ("manager", job.job.manager.word()),
    ]);
    if let Some(pod) = &job.pod {
        names.extend(object([
            ("namespace", &*pod.namespace),
            ("pod", &*pod.name),
        ]));
    }
    names
}

/// Returns the fields of a line that has one row: a process, a peer, a QP or a failure.
pub fn row_fields(line: &Line<'_>) -> Object {
    let value = |field| match field {
        Field::Number(number) => Value::from(number),
        Field::Text(text) => Value::from(text),
    };
    let fields = line.rows.iter().take(1).flat_map(|row| row.fields());
    let mut fields = object(fields.map(|(key, field)| (key, value(field))));
    fields.extend(line.job.iter().flat_map(|job| job_names(job)));
    fields
}

/// Returns the fields of a line that is a whole job.
pub fn job_fields(line: &Line<'_>, keys: &Keys) -> Object {
    let (Some(job), Some(first)) = (&line.job, line.first_row()) else {
        return Object::new();
    };
    let mut fields = job_names(job);
    fields.insert("cgroup".to_owned(), job.job.cgroup.as_str().into());
    fields.extend(object([
        ("uid", first.number("uid")),
        ("start", first.number("start")),
        ("end", line.end()),
        ("qps", line.qps()),
        ("failures", keys.value(&Key::Failures, &line.totals)),
        ("unread", keys.value(&Key::Unread, &line.totals)),
    ]));
    fields
}

/// Returns the counters and the sums among `values`, which are in the order of `keys`.
fn by_name<T: Copy + Default + Into<Value>>(
    keys: &Keys,
    shown: &Keys,
    values: &[T],
) -> [Object; 2] {
    let mut counters = Object::new();
    let mut sums = Object::new();
    for key in shown.iter() {
        let value = keys.value(key, values).into();
        match key {
            Key::Counter(name) => counters.insert(name.clone(), value),
            Key::Sum(meaning) => sums.insert(meaning.clone(), value),
            Key::Failures | Key::Unread => None,
        };
    }
    [counters, sums]
}

pub fn totals_json(section: &Section<'_>, line: &Line<'_>, shown: &Keys) -> Object {
    let [mut totals, sums] = by_name(&section.keys, shown, &line.totals);
    totals.extend(object(gauges(section, line)));
    object([("totals", totals), ("sums", sums)])
}

pub fn rates_json(section: &Section<'_>, line: &Line<'_>, shown: &Keys) -> Object {
    let [rates, sum_rates] = by_name(&section.keys, shown, &line.rates);
    object([("rates", rates), ("sum_rates", sum_rates)])
}
