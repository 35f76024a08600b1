// SPDX-License-Identifier: GPL-2.0

//! The views `jobs`, `peers` and `qps`.

use anyhow::Result;
use serde_json::{json, Value};

use super::{caveats, Context, Report, View, UNREAD_NOTE};
use crate::{
    account::{
        lines::{Line, Meter, Section, UNATTRIBUTED},
        tally::{groups, Grouping},
    },
    cli::{By, Options},
    host::{devices, names::Names, procfs, rings::Recorder},
    model::{
        card::Source,
        counts::{meanings, Key, Keys},
    },
    output::{
        json::object,
        lines::{self, BY_BYTES, BY_PACKETS, TROUBLES},
        table::fitted,
        text::printable,
    },
};

pub struct Traffic {
    /// The view's name.
    name: &'static str,
    grouping: Grouping,
    /// Whether all cards share one table.
    is_merged: bool,
    meter: Meter,
    /// The recorder samples the rings from one report to the next, if the firmware counts no bytes.
    recorder: Option<Recorder>,
}

impl Traffic {
    fn new(name: &'static str, grouping: Grouping, is_merged: bool) -> Self {
        Self {
            name,
            grouping,
            is_merged,
            meter: Meter::new(grouping),
            recorder: None,
        }
    }

    pub fn of_jobs(options: &Options) -> Self {
        // Programs read the JSON by process, since that is what it was first.
        let is_by_process = options.json && options.job.is_none();
        let default = if is_by_process { By::Process } else { By::Job };
        match options.by.unwrap_or(default) {
            By::Job => Self::new("jobs", Grouping::Jobs, true),
            By::Card => Self::new("jobs", Grouping::Jobs, false),
            By::Process => Self::new("jobs", Grouping::Processes, false),
        }
    }

    pub fn of_peers() -> Self {
        Self::new("peers", Grouping::Peers, false)
    }

    pub fn of_qps() -> Self {
        Self::new("qps", Grouping::Qps, false)
    }

    /// Gives the sections, one for each card, the estimates since the last report.
    fn estimate(&mut self, sections: &mut [Section<'_>], context: &Context) {
        if let Some(recording) = self.recorder.take().map(Recorder::stop) {
            for section in sections.iter_mut() {
                section.estimate_from(&recording);
            }
        }
        let is_by_owner = matches!(self.grouping, Grouping::Jobs | Grouping::Processes);
        let counts_bytes = |it: &Section<'_>| it.measure() == Some(meanings::BYTES);
        // The rows have the host's pids, and the samples those of the caller's namespace.
        if is_by_owner && !sections.iter().all(counts_bytes) && procfs::has_hosts_pids() {
            let found = devices::find(&context.root, &context.options.device);
            self.recorder = found.ok().map(|it| Recorder::start(&it.devices));
        }
    }

    fn labels(&self) -> &'static [&'static str] {
        match self.grouping {
            Grouping::Jobs => &["job", "user", "start", "end"],
            Grouping::Processes => &["job", "process", "pid", "qps"],
            Grouping::Peers => &["peer", "qps"],
            Grouping::Qps => &["qpn", "type", "process", "pid", "peer", "peer_qpn"],
        }
    }

    fn text(
        &self,
        mut section: Section<'_>,
        options: &Options,
        names: &mut Names<'_>,
    ) -> Result<String> {
        let is_shown = |line: &Line<'_>| !line.rows.is_empty() || !line.totals.is_zero();
        section.lines.retain(|_, line| is_shown(line));
        let traffic = match section.measure() {
            Some(meanings::BYTES) => BY_BYTES,
            _ => BY_PACKETS,
        };
        let mut table = lines::label_columns(&section, self.labels());
        table.extend(lines::sum_columns(&section, traffic));
        table.extend(lines::estimate_column(&section));
        table.extend(lines::sum_columns(&section, TROUBLES));
        table.push(lines::key_column(&section, "FAILED", &Key::Failures, 0));
        let unread = |line: &Line<'_>| section.keys.value(&Key::Unread, &line.totals);
        let lacks_counts = section.lines.values().any(|line| unread(line) > 0);
        if lacks_counts {
            table.push(lines::key_column(&section, "UNREAD", &Key::Unread, 0));
        }
        table.extend(lines::named_columns(&section, &options.counter)?);

        let mut text = vec![printable(&title(&section)), fitted(table)];
        if lacks_counts {
            text.push(format!("A line with UNREAD QPs {UNREAD_NOTE}."));
        }
        text.extend(caveats(&section));
        if section.lines.values().any(|it| it.posted_rate.is_some()) {
            text.push("~POSTED_B/s is an estimate, from samples of the send queues.".to_owned());
        }
        if let (Grouping::Processes, Some(pattern)) = (self.grouping, &options.job) {
            if has_expired_processes(&section, pattern, names) {
                text.push(
                    "Processes that ended long ago are only in the job's own line.".to_owned(),
                );
            }
        }
        Ok(text.join("\n"))
    }

    fn json(&self, section: &Section<'_>, options: &Options) -> Result<Value> {
        // A wrong name is an error here too.
        lines::named_columns(section, &options.counter)?;
        let comparable: Vec<Keys> = section
            .cards
            .iter()
            .map(|it| it.comparable_keys())
            .collect();
        let comparable = Keys::of_all(&comparable);
        let line_json = |line: &Line<'_>| {
            let mut json = object([("kind", line.kind)]);
            json.extend(match self.grouping {
                Grouping::Jobs => lines::job_fields(line, &section.keys),
                _ => lines::row_fields(line),
            });
            // The line `other` has no fields, but must not hide that it lacks something.
            let unread = section.keys.value(&Key::Unread, &line.totals);
            if unread > 0 {
                json.insert("unread".to_owned(), unread.into());
            }
            if let Some(rate) = line.posted_rate {
                json.insert("estimated_posted_bytes_rate".to_owned(), rate.into());
            }
            if self.is_merged {
                json.insert("devices".to_owned(), json!(line.devices));
            }
            let shown = match line.kind {
                UNATTRIBUTED => &comparable,
                _ => &section.keys,
            };
            json.extend(lines::totals_json(section, line, shown));
            json.extend(lines::rates_json(section, line, shown));
            json
        };
        let age_ms = section.cards.iter().map(|it| it.traffic_age_ms()).max();
        Ok(Value::Object(object([
            ("device", title(section).into()),
            ("age_ms", age_ms.into()),
            (
                self.name,
                Value::from_iter(section.lines.values().map(line_json)),
            ),
        ])))
    }
}

fn title(section: &Section<'_>) -> String {
    let names: Vec<&str> = section.cards.iter().map(|it| it.name.as_str()).collect();
    names.join(" ")
}

fn has_expired_processes(section: &Section<'_>, pattern: &str, names: &mut Names<'_>) -> bool {
    let cards = section.cards.iter();
    let jobs = cards.flat_map(|card| groups(card, Grouping::Jobs).into_values());
    let with_expired = jobs.filter(|it| it.rows.iter().any(|row| row.kind == "cgroup"));
    let mut jobs = with_expired.filter_map(|group| group.job);
    jobs.any(|job| names.of(job).matches(pattern))
}

impl View for Traffic {
    const HAS_RATES: bool = true;

    fn report(&mut self, context: &mut Context) -> Result<Report> {
        let cards = context.cards_with_traffic(match self.grouping {
            Grouping::Qps => Source::Qps,
            _ => Source::Totals,
        })?;
        let options = &context.options;
        let mut names = Names::load(&context.root);
        let of_card = |card| self.meter.section(card, &mut |job| names.of(job));
        let mut sections: Vec<Section<'_>> = cards.iter().map(of_card).collect();
        self.estimate(&mut sections, context);
        if self.is_merged {
            sections = vec![Section::merged(sections)];
        }
        for section in &mut sections {
            section.select(options.job.as_deref());
            section.sort(options.sort);
        }

        if options.json {
            let json = sections.iter().map(|it| self.json(it, options));
            return Ok(Report::Json(json.collect::<Result<_>>()?));
        }
        let texts = sections
            .into_iter()
            .map(|it| self.text(it, options, &mut names));
        Ok(Report::Text(
            texts.collect::<Result<Vec<_>>>()?.join("\n\n"),
        ))
    }
}
