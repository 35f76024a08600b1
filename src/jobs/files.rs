// SPDX-License-Identifier: GPL-2.0

//! The files in debugfs: `totals`, `qps` and `failures`. `docs/jobs.md` has their format.

use kernel::{
    prelude::*,
    str::CString,
    sync::Arc, //
};

use super::{
    monitor::{
        Jobs,
        LIFESPAN, //
    },
    text::{
        Address,
        Values, //
    },
};
use crate::{
    os::{
        self,
        SnapshotDir,
        Text, //
    },
    params, //
};

/// Creates the files of a device. It may sleep, and fails only for lack of memory.
pub(crate) fn create_files(jobs: &Arc<Jobs>) -> Result<SnapshotDir> {
    let name = CString::try_from_fmt(fmt!(
        "ionic_rdma_rs-{}",
        os::device_name(jobs.card.parent().pci())
    ))?;
    let mut dir = SnapshotDir::new(&name);
    let mut add = |name, fill: fn(&Jobs, &mut Text) -> Result| {
        let jobs = jobs.clone();
        dir.add(name, move |text| fill(&jobs, text))
    };
    add(c"totals", totals)?;
    add(c"qps", qps)?;
    add(c"failures", failures)?;
    Ok(dir)
}

fn names(jobs: &Jobs, text: &mut Text) -> Result {
    text.put(fmt!("counters names="))?;
    for (index, name) in jobs.stats.qp_names().iter().enumerate() {
        let comma = if index == 0 { "" } else { "," };
        text.put(fmt!("{}{}", comma, name.as_c_str()))?;
    }
    text.put(fmt!("\n"))
}

/// Reads every QP if the totals are on, and writes the first two lines.
fn refresh(jobs: &Jobs, text: &mut Text) -> Result {
    let (is_on, mut age_ms) = (params::job_totals(), 0);
    if is_on {
        jobs.ledger.lock().watch_all();
        age_ms = jobs.stats.read_every_qp(LIFESPAN);
    }
    text.put(fmt!(
        "status job_totals={} age_ms={}\n",
        u8::from(is_on),
        age_ms
    ))?;
    names(jobs, text)
}

fn totals(jobs: &Jobs, text: &mut Text) -> Result {
    refresh(jobs, text)?;
    let mut ledger = jobs.ledger.lock();
    ledger.sum();
    for row in ledger.jobs.rows.values() {
        text.put(fmt!(
            "job {} qps={} counts={}\n",
            &*row.label,
            row.qps,
            Values(&row.totals.shown)
        ))?;
    }
    text.put(fmt!(
        "other_jobs counts={}\n",
        Values(&ledger.jobs.other.shown)
    ))?;
    for (&peer, row) in ledger.peers.rows.iter() {
        text.put(fmt!(
            "peer peer={} qps={} counts={}\n",
            Address(peer),
            row.qps,
            Values(&row.totals.shown)
        ))?;
    }
    text.put(fmt!(
        "other_peers counts={}\n",
        Values(&ledger.peers.other.shown)
    ))
}

fn qps(jobs: &Jobs, text: &mut Text) -> Result {
    refresh(jobs, text)?;
    jobs.ledger.lock().for_each(|entry, totals| {
        text.put(fmt!(
            "qp {} {} counts={}\n",
            &*entry.qp,
            entry.connection,
            Values(totals)
        ))
    })
}

fn failures(jobs: &Jobs, text: &mut Text) -> Result {
    jobs.sweep(jobs.read_errors(LIFESPAN));
    let failures = jobs.failures.lock();
    text.put(fmt!("status failures={}\n", failures.count))?;
    names(jobs, text)?;
    failures.last.iter().try_for_each(|it| {
        let counts = Values(&it.totals);
        text.put(fmt!(
            "failure time={} cause={} {} {} counts={}\n",
            it.time,
            it.cause,
            &*it.qp,
            it.connection,
            counts
        ))
    })
}
