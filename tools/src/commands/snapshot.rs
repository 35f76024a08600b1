// SPDX-License-Identifier: GPL-2.0

//! The view `snapshot`: watches this host for a moment, and says what it knows of its connections.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{bail, Result};
use nix::unistd::gethostname;
use serde_json::json;

use super::{Context, Report, View};
use crate::{
    account::{
        progress::add_progress,
        stalls::{seconds_needed, Builder},
    },
    host::{
        background::side_by_side,
        cards,
        devices::{self, Found},
        ethtool::MacCounts,
        names::Names,
        procfs,
        rings::Recorder,
        wall_clock, Root,
    },
    model::{
        card::{self, Source},
        name::Name,
        sample::Sample,
        snapshot::{Address, Card, Host, Snapshot},
    },
    output,
};

/// Lists the QPs of all devices. A device that fails is left out from then on.
fn take_sample(root: &Root, found: &mut Found) -> Sample {
    let mut sample = Sample::default();
    for (device, list) in found.devices.iter().zip(devices::list_qps(&found.devices)) {
        match list {
            Ok(qps) => {
                let keyed = qps
                    .into_iter()
                    .map(|qp| ((device.name.clone(), qp.qpn), qp));
                sample.qps.extend(keyed);
            }
            Err(problem) => {
                let name = device.name.clone();
                found.left_out.insert(name, problem.to_string());
            }
        }
    }
    found
        .devices
        .retain(|it| !found.left_out.contains_key(&it.name));
    sample.time_ms = wall_clock().as_millis() as u64;
    let pids: BTreeSet<u64> = sample.qps.values().map(|qp| qp.owner.pid).collect();
    for pid in pids.into_iter().filter(|&pid| pid != 0) {
        sample.threads.insert(pid, procfs::threads_of(root, pid));
    }
    sample
}

/// Samples until every QP that has had trouble can be judged. The pauses grow, since each sample costs
/// commands.
fn take_samples(root: &Root, found: &mut Found, first: Sample, interval: Duration) -> Vec<Sample> {
    let mut samples = vec![first];
    let start = Instant::now();
    let mut pause = interval;
    loop {
        sleep(pause);
        let watched = start.elapsed();
        samples.push(take_sample(root, found));
        let needed = Duration::from_secs_f64(seconds_needed(&samples));
        if needed <= watched {
            return samples;
        }
        let left = needed.saturating_sub(start.elapsed());
        pause = left.min(start.elapsed()).max(interval);
    }
}

/// Returns the counts of each device's port, by the device's name.
fn mac_counts(found: &Found) -> BTreeMap<String, MacCounts> {
    let devices = found.devices.iter();
    devices
        .filter_map(|it| Some((it.name.clone(), it.mac_counts()?)))
        .collect()
}

/// Reads each device's records of its QPs and its link. Only root can.
fn read_records(root: &Root, functions: Vec<String>) -> Vec<Option<card::Card>> {
    let root = root.clone();
    let read = move |function: String| cards::read_one(&root, &function, &[Source::Failures], &[]);
    let deadline = Instant::now() + cards::PATIENCE;
    let cards = side_by_side(functions, cards::HEAD_START, deadline, read);
    cards.into_iter().map(|card| card?.ok()).collect()
}

/// A card that cannot be watched is left out as a whole, so that nobody takes its QPs for gone.
pub(super) fn watch(context: &mut Context, samples_rings: bool) -> Result<Snapshot> {
    let root = &context.root.clone();
    let mut found = devices::find(root, &context.options.device)?;
    let first = take_sample(root, &mut found);
    let first_counts = mac_counts(&found);
    let recorder = samples_rings.then(|| Recorder::start(&found.devices));
    let mut samples = take_samples(root, &mut found, first, context.options.interval);
    let recording = recorder.map(Recorder::stop);
    let last_counts = mac_counts(&found);

    let mut snapshot = Snapshot::default();
    let mut functions = Vec::new();
    for device in &found.devices {
        let name = device.name.clone();
        match device.port() {
            Ok(port) => {
                let addresses = port.addresses.into_iter();
                snapshot.addresses.extend(addresses.map(|address| Address {
                    card: Name::new(&name),
                    address: Name::new(&address),
                }));
                let new_counts = match (first_counts.get(&name), last_counts.get(&name)) {
                    (Some(&first), Some(last)) => last.since(first),
                    _ => MacCounts::default(),
                };
                snapshot.cards.push(Card {
                    name: Name::new(&name),
                    guid: port.guid,
                    has_link: port.has_link,
                    speed_mbps: port.speed_mbps,
                    new_tx_pauses: new_counts.tx_pauses,
                    new_rx_pauses: new_counts.rx_pauses,
                    new_rx_bytes: new_counts.rx_bytes,
                    ..Card::default()
                });
                functions.push(device.function.clone());
            }
            Err(problem) => {
                found.left_out.insert(name, problem.to_string());
            }
        }
    }
    if let (Some(problem), []) = (found.left_out.values().next(), &*snapshot.cards) {
        bail!(problem.clone());
    }
    for (name, problem) in &found.left_out {
        context.leave_out(name, problem);
    }
    for sample in &mut samples {
        sample
            .qps
            .retain(|(card, _), _| !found.left_out.contains_key(card));
    }

    let records = read_records(root, functions);
    snapshot.host = Host {
        name: gethostname()?.to_string_lossy().into_owned(),
        start: samples.first().map_or(0, |sample| sample.time_ms),
        end: samples.last().map_or(0, |sample| sample.time_ms),
        has_records: records.iter().all(Option::is_some),
        sampled_ms: 0,
    };
    let mut names = Names::load(root);
    let namer = &mut |job| names.of(job);
    let mut builder = Builder::new(context.options.job.as_deref(), namer);
    builder.add_listed(&samples);
    for (card, read) in snapshot.cards.iter_mut().zip(&records) {
        if let Some(read) = read {
            let losses = read.port.status.text("link_lost_at");
            card.link_lost_at = losses.split(',').flat_map(str::parse).collect();
            builder.add_records(card.name.as_str(), &read.failures);
        }
    }
    builder.finish(&mut snapshot);
    if let Some(recording) = recording {
        add_progress(&mut snapshot, &recording);
    }
    Ok(snapshot)
}

pub struct TakeSnapshot;

impl View for TakeSnapshot {
    fn report(&mut self, context: &mut Context) -> Result<Report> {
        let snapshot = watch(context, true)?;
        Ok(match context.options.json {
            true => Report::Json(json!(snapshot)),
            false => Report::Text(output::snapshot::to_lines(&snapshot, fastrand::u32(..))),
        })
    }
}
