// SPDX-License-Identifier: GPL-2.0

//! The files in debugfs: `totals`, `qps`, `failures` and `port`. `docs/jobs.md` has their format.

use core::time::Duration;

use kernel::{
    prelude::*,
    str::CString,
    sync::Arc, //
};

use super::{
    cause::Cause,
    monitor::{
        Jobs,
        LIFESPAN, //
    },
    port::PortLines,
    qp::{
        Qp,
        QpLabel, //
    },
    report::Deltas,
    rows::Totals,
    text::{
        legend,
        list, //
    },
};
use crate::{
    os::{
        self,
        Escaped,
        SnapshotDir,
        Text, //
    },
    params,
    rdma::{
        ah::Address,
        log::Log, //
    },
};

/// How long a reader of the failures searches the CQs for new ones.
const LOOK_TIME: Duration = Duration::from_millis(200);

/// The files of one device, which exist until this is dropped.
pub(crate) type Files = SnapshotDir;

/// Starts the monitor of a `device` that has just been registered, and creates its files.
///
/// May sleep, and fails only for lack of memory.
pub(crate) fn start(jobs: &Arc<Jobs>, device: Log) -> Result<Files> {
    jobs.start();
    let name = CString::try_from_fmt(fmt!("ionic_rdma_rs-{}", jobs.card.parent().pci_name()))?;
    let mut dir = SnapshotDir::new(&name);
    let mut add = |name, fill: fn(&Jobs, &mut Text) -> Result| {
        let jobs = jobs.clone();
        dir.add(name, move |text| fill(&jobs, text))
    };
    add(c"totals", totals)?;
    add(c"qps", qps)?;
    add(c"failures", failures)?;
    let port = PortLines::new(jobs, device)?;
    let jobs = jobs.clone();
    dir.add(c"port", move |text| port.write(&jobs, text))?;
    Ok(dir)
}

fn names(jobs: &Jobs, text: &mut Text) -> Result {
    let columns = jobs.stats.qp_columns().iter();
    let counters = columns.map(|column| (column.name.as_c_str(), column.meaning));
    legend(text, "counters", counters)?;
    text.put(fmt!("\n"))
}

/// Ends a line with its values.
fn counts(text: &mut Text, values: impl Iterator<Item = u64>) -> Result {
    list(text, "counts", values)?;
    text.put(fmt!("\n"))
}

/// Ends the line of a row.
fn row_totals(text: &mut Text, totals: &Totals) -> Result {
    text.put(fmt!(
        " row={} start={} end={}",
        totals.number,
        totals.start,
        totals.end
    ))?;
    sums(text, "", totals)
}

/// Writes `start`, and ends the line with what `totals` have summed.
fn sums(text: &mut Text, start: &str, totals: &Totals) -> Result {
    let unread = totals.sum.unread();
    text.put(fmt!(
        "{} failures={} unread={}",
        start,
        totals.failures,
        unread
    ))?;
    counts(text, totals.sum.values())
}

/// Reads every QP if the totals are on, and writes the first two lines.
fn refresh(jobs: &Jobs, text: &mut Text) -> Result {
    let is_on = params::job_totals();
    let age_ms = if is_on {
        jobs.stats.refresh_every_qp(LIFESPAN)
    } else {
        0
    };
    text.put(fmt!(
        "status job_totals={} age_ms={}\n",
        u8::from(is_on),
        age_ms
    ))?;
    names(jobs, text)
}

fn totals(jobs: &Jobs, text: &mut Text) -> Result {
    refresh(jobs, text)?;
    let ledger = jobs.history.ledger.lock();
    for row in ledger.jobs.rows.values() {
        let owner = &*row.label.owner;
        text.put(fmt!("job {} qps={} uid={}", owner, row.qps, owner.uid))?;
        row_totals(text, &row.totals)?;
    }
    sums(text, "other_jobs", &ledger.jobs.other)?;
    for row in ledger.subtrees.rows.iter() {
        let path = row.cgroup.path()?;
        text.put(fmt!("cgroup cgroup={} uid={}", Escaped(&path), row.uid))?;
        row_totals(text, &row.totals)?;
    }
    for (&peer, row) in ledger.peers.rows.iter() {
        text.put(fmt!("peer peer={} qps={}", Address(peer), row.qps))?;
        row_totals(text, &row.totals)?;
    }
    sums(text, "other_peers", &ledger.peers.other)
}

fn qps(jobs: &Jobs, text: &mut Text) -> Result {
    refresh(jobs, text)?;
    for qp_num in jobs.qp_numbers() {
        let Some(label) = jobs.history.ledger.lock().qps.get(qp_num).map(Qp::label) else {
            continue;
        };
        text.put(fmt!("qp {}", label))?;
        counts(text, jobs.stats.qp_totals(label.qp_num)?.into_iter())?;
    }
    Ok(())
}

/// Ends the line of a record with what every record has.
fn end_record(text: &mut Text, qp: &QpLabel, totals: &[u64]) -> Result {
    text.put(fmt!(
        " timeout={} retry_cnt={}",
        qp.connection.timeout,
        qp.connection.retry_cnt
    ))?;
    for (key, value) in qp.numbers() {
        text.put(fmt!(" {}={}", key, value))?;
    }
    counts(text, totals.iter().copied())
}

fn failures(jobs: &Jobs, text: &mut Text) -> Result {
    jobs.read_errors();
    jobs.look(os::monotonic() + LOOK_TIME);
    let mut failures = jobs.history.failures.lock();
    text.put(fmt!("status failures={}\n", failures.records.count))?;
    names(jobs, text)?;
    for (cause, count) in Cause::ALL.iter().zip(failures.by_cause) {
        text.put(fmt!("cause cause={} failures={}\n", cause.name(), count))?;
    }
    for entry in failures.records.in_order() {
        let report = &entry.record;
        text.put(fmt!(
            "failure time={} cause={} {} time_ms={} link={} rose={}",
            report.time_ms / 1000,
            report.cause.name(),
            report.qp,
            report.time_ms,
            u8::from(report.has_link),
            Deltas(jobs.stats.qp_columns(), report)
        ))?;
        end_record(text, &report.qp, &report.totals)?;
        if entry.dropped != 0 {
            let cgroup = Escaped(report.qp.owner.ancestor(entry.dropped_level));
            text.put(fmt!(
                "dropped cgroup={} failures={}\n",
                cgroup,
                entry.dropped
            ))?;
        }
    }
    drop(failures);
    for (_, ended) in jobs.history.ended.lock().0.iter() {
        text.put(fmt!("ended time_ms={} {}", ended.time_ms, ended.qp))?;
        end_record(text, &ended.qp, &ended.totals)?;
    }
    Ok(())
}
