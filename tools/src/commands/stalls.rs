// SPDX-License-Identifier: GPL-2.0

//! The view `stalls`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{json, Value};

use super::{snapshot::watch, Context, Report, View};
use crate::{
    host::state,
    model::{
        job::NamedJob,
        snapshot::{Process, ProcessState, QpRecord, Snapshot, Stall},
    },
    output::{
        json::{object, Object},
        lines::job_names,
        table::{fitted, Column},
    },
};

const QP_LABELS: [&str; 10] = [
    "device",
    "qpn",
    "job",
    "process",
    "pid",
    "peer",
    "peer_qpn",
    "udp_sport",
    "for",
    "why",
];
const PROCESS_LABELS: [&str; 4] = ["job", "process", "pid", "state"];

/// When each stall was first seen, in milliseconds since 1970.
type FirstSeen = BTreeMap<String, u64>;

/// A QP whose PSN is the same in a later run has been stalled all the while.
fn stall_key(qp: &QpRecord) -> String {
    format!(
        "{} {} {} {} {}",
        qp.card, qp.qpn, qp.peer, qp.peer_qpn, qp.sq_psn
    )
}

fn owner_fields(process: &Process) -> Object {
    let mut fields = process
        .named_job
        .as_ref()
        .map(job_names)
        .unwrap_or_default();
    fields.insert("process".to_owned(), json!(process.name));
    fields.insert("pid".to_owned(), json!(process.pid));
    fields
}

fn table(rows: &[(&Process, Object)], labels: &[&str]) -> String {
    let column = |&label: &&str| {
        let text = |(process, fields): &(&Process, Object)| match label {
            "job" => process
                .named_job
                .as_ref()
                .map(NamedJob::title)
                .unwrap_or_default(),
            "for" => format!(">{} s", fields["seconds"]),
            _ => match &fields[label] {
                Value::String(text) => text.clone(),
                number => number.to_string(),
            },
        };
        Column::labels(label, rows.iter().map(text))
    };
    fitted(labels.iter().map(column).collect())
}

#[derive(Default)]
pub struct Stalls {
    /// The stalls of the last report. Only root can leave them for the next run.
    first_seen: FirstSeen,
}

impl Stalls {
    fn note(&mut self, context: &Context, snapshot: &Snapshot, stalled: &[&QpRecord]) {
        let options = &context.options;
        let is_whole_host =
            options.job.is_none() && options.device.is_empty() && !context.has_failed;
        state::update(&context.root, "stalls", |saved: &mut FirstSeen| {
            let first_seen = |key: String| {
                let earlier = self.first_seen.get(&key).or(saved.get(&key));
                let time = earlier.copied().unwrap_or(snapshot.host.start);
                (key, time)
            };
            let keys = stalled.iter().map(|qp| stall_key(qp));
            self.first_seen = keys.map(first_seen).collect();
            if is_whole_host {
                saved.clear();
            }
            saved.extend(self.first_seen.clone());
        });
    }

    fn qp_fields(&self, qp: &QpRecord, process: &Process, now_ms: u64) -> Object {
        let seconds = now_ms.saturating_sub(self.first_seen[&stall_key(qp)]) / 1000;
        let mut fields = object([("device", json!(qp.card)), ("qpn", json!(qp.qpn))]);
        fields.extend(owner_fields(process));
        fields.extend(object([
            ("peer", json!(qp.peer)),
            ("peer_qpn", json!(qp.peer_qpn)),
            ("udp_sport", json!(qp.udp_sport)),
            ("seconds", json!(seconds)),
            ("why", json!(qp.stall)),
        ]));
        fields
    }
}

impl View for Stalls {
    fn report(&mut self, context: &mut Context) -> Result<Report> {
        let snapshot = watch(context, false)?;
        let stalled = snapshot.qps.iter().filter(|qp| qp.stall != Stall::None);
        let stalled: Vec<&QpRecord> = stalled.collect();
        self.note(context, &snapshot, &stalled);

        let mut qps = Vec::new();
        for qp in stalled {
            if let Some(process) = snapshot.processes.iter().find(|it| it.number == qp.process) {
                qps.push((process, self.qp_fields(qp, process, snapshot.host.end)));
            }
        }
        let mut processes = Vec::new();
        for process in &snapshot.processes {
            if matches!(process.state, ProcessState::Stopped | ProcessState::Blocked) {
                let mut fields = owner_fields(process);
                fields.insert("state".to_owned(), json!(process.state));
                processes.push((process, fields));
            }
        }

        if context.options.json {
            let rows = [("stalls", qps), ("processes", processes)];
            let rows =
                rows.map(|(key, rows)| (key, Value::from_iter(rows.into_iter().map(|it| it.1))));
            return Ok(Report::Json(object(rows).into()));
        }
        let mut text = match (qps.is_empty(), context.has_failed) {
            (false, _) => table(&qps, &QP_LABELS),
            (true, false) => "No QP is stalled.".to_owned(),
            (true, true) => "No stall is seen on the cards that could be watched.".to_owned(),
        };
        if !processes.is_empty() {
            text += &format!("\n\n{}", table(&processes, &PROCESS_LABELS));
        }
        Ok(Report::Text(text))
    }
}
