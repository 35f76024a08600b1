// SPDX-License-Identifier: GPL-2.0

//! Writes a host's snapshot in format 1.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
};

use crate::{
    cluster::{Cluster, MacCounts, Time},
    launcher::Exit,
    rank::State,
    rings::{self, Spans, TICK_MS},
    scenario::{card_name, host_name, Activity, Library},
    transport::{Cause, Counts, RETRIES},
    watch::{stall_of, Sample},
};

/// The driver looks at each send queue this often.
const LOOK_SECONDS: u64 = 2;
const PSN_MODULUS: u64 = 1 << 24;
const LINK_LOSSES_KEPT: usize = 8;

/// Appends the lines of a host whose last sample has just been taken.
pub fn write(cluster: &Cluster, host: usize, samples: &[Sample], text: &mut String) {
    Writer::new(cluster, host, samples).write(text);
}

/// A kind and its JSON object, without zeros. No text of the simulator needs escapes.
struct Line(String);

impl Line {
    fn new(kind: &str) -> Self {
        let mut line = String::with_capacity(512);
        line.push_str(kind);
        line.push_str(" {");
        Self(line)
    }

    fn json(&mut self, key: &str, value: impl std::fmt::Display) {
        if !self.0.ends_with('{') {
            self.0.push(',');
        }
        write!(self.0, "\"{key}\":{value}").expect("a string takes all");
    }

    fn text(&mut self, key: &str, value: impl std::fmt::Display) {
        self.json(key, format_args!("\"{value}\""));
    }

    fn number(&mut self, key: &str, value: u64) {
        if value != 0 {
            self.json(key, value);
        }
    }

    fn flag(&mut self, key: &str, value: bool) {
        if value {
            self.json(key, value);
        }
    }
}

fn cause_name(cause: Cause) -> &'static str {
    match cause {
        Cause::RetriesExceeded => "retries_exceeded",
        Cause::RemoteInvalidRequest => "remote_invalid_request",
        Cause::InvalidRequestByPeer => "invalid_request_by_peer",
        Cause::LocalAccessError => "local_access_error",
        Cause::DeviceStopped => "device_stopped",
        Cause::FirmwareRestarted => "firmware_restarted",
    }
}

/// Returns whether a QP exists, and the caller may see more of it than its numbers.
fn is_listed(cluster: &Cluster, id: usize) -> bool {
    let qp = &cluster.qps[id];
    let is_foreign = cluster.ranks[qp.rank].job.is_bystander && !cluster.scenario.is_root;
    qp.ended_at.is_none() && !is_foreign
}

struct Writer<'a> {
    cluster: &'a Cluster<'a>,
    host: usize,
    samples: &'a [Sample],
    /// The QPs whose failure or end still has a record that the caller can read.
    failures: BTreeSet<usize>,
    ends: BTreeSet<usize>,
    /// The ranks that have a line, by their numbers in the snapshot.
    processes: Vec<usize>,
    /// How often the rings were sampled, and what that showed of each QP whose rings can be read.
    ticks: u64,
    spans: BTreeMap<usize, Spans>,
}

impl<'a> Writer<'a> {
    fn new(cluster: &'a Cluster, host: usize, samples: &'a [Sample]) -> Self {
        let cards = cluster.cards.iter();
        let cards = cards.filter(|it| it.host == host && cluster.scenario.is_root);
        let ticks = rings::ticks_in(cluster.now - samples[0].time);
        let is_sampled = |&id: &usize| {
            let job = cluster.ranks[cluster.qps[id].rank].job;
            job.posted_modulus != 0 && is_listed(cluster, id)
        };
        let sampled = samples[0].qps.keys().copied().filter(is_sampled);
        Self {
            ticks,
            spans: sampled
                .map(|id| (id, Spans::of(&cluster.qps[id].changes, ticks)))
                .collect(),
            cluster,
            host,
            samples,
            failures: cards.clone().flat_map(|it| it.failures.qps()).collect(),
            ends: cards.flat_map(|it| it.ends.qps()).collect(),
            processes: Vec::new(),
        }
    }

    /// Returns what the host's clock read at that time.
    fn ms(&self, time: Time) -> u64 {
        (self.cluster.hosts[self.host].clock + time).as_millis() as u64
    }

    fn write(mut self, text: &mut String) {
        let name = host_name(self.host);
        let mut host = Line::new("host");
        host.text("name", &name);
        host.number("start", self.ms(self.samples[0].time));
        host.number("end", self.ms(self.cluster.now));
        host.flag("has_records", self.cluster.scenario.is_root);
        if !self.spans.is_empty() {
            host.number("sampled_ms", self.ticks * TICK_MS);
        }

        let mut lines = vec![host];
        let mut qps = Vec::new();
        for rail in 0..self.cluster.scenario.cards {
            lines.extend(self.card_lines(rail));
            qps.extend(self.qp_lines(rail));
        }
        lines.extend((0..self.processes.len()).map(|number| self.process(number)));
        lines.extend(qps);
        lines.extend(
            self.samples[0]
                .qps
                .keys()
                .filter_map(|&id| self.progress(id)),
        );

        let id = self.cluster.now.subsec_nanos();
        let prefix = format!("ionic-snapshot/1 {name}/{id:08x} ");
        let mut crc = crc32fast::Hasher::new();
        for Line(mut line) in lines {
            line.push('}');
            crc.update(line.as_bytes());
            text.extend([&prefix, &line, "\n"]);
        }
        text.push_str(&format!("{prefix}end {{\"crc\":{}}}\n", crc.finalize()));
    }

    fn card_lines(&self, rail: usize) -> Vec<Line> {
        let card = &self.cluster.cards[self.cluster.card_of(self.host, rail)];
        let mut line = Line::new("card");
        line.text("name", card_name(rail));
        let guid = format!("0000:{rail:02x}ff:fe00:{:04x}", self.host + 1);
        line.text("guid", guid);
        line.flag("has_link", !card.link.is_down);
        if !card.link.is_down {
            line.number("speed_mbps", card.speed_mbps);
        }
        let dropped = card.link_lost_at.len().saturating_sub(LINK_LOSSES_KEPT);
        let losses = card.link_lost_at[dropped..].iter();
        let losses: Vec<u64> = losses.map(|&time| self.ms(time)).collect();
        if self.cluster.scenario.is_root && !losses.is_empty() {
            line.json("link_lost_at", serde_json::json!(losses));
        }
        let first = &self.samples[0];
        let rise = |count: fn(&MacCounts) -> f64| {
            count(&card.mac) as u64 - count(&first.macs[rail]) as u64
        };
        line.number("new_tx_pauses", rise(|it| it.tx_pauses));
        line.number("new_rx_pauses", rise(|it| it.rx_pauses));
        let room = (self.cluster.now - first.time).as_micros() as u64 * card.speed_mbps / 8;
        let of_others = (card.link.other_traffic * room as f64) as u64;
        line.number("new_rx_bytes", rise(|it| it.rx_bytes) + of_others);

        let mut lines = vec![line];
        let addresses = card.other_addresses.iter().chain([&card.address]);
        let link_local = format!("fe80::{:x}ff:fe00:{:x}", 0x20 + rail, self.host + 1);
        for address in addresses.map(ToString::to_string).chain([link_local]) {
            let mut line = Line::new("address");
            line.text("card", card_name(rail));
            line.text("address", address);
            lines.push(line);
        }
        lines
    }

    fn qp_lines(&mut self, rail: usize) -> Vec<Line> {
        let cluster = self.cluster;
        let mut lines = Vec::new();
        let mut unconnected: BTreeMap<usize, u64> = BTreeMap::new();
        for &id in &cluster.cards[cluster.card_of(self.host, rail)].qps {
            let qp = &cluster.qps[id];
            let exists = qp.ended_at.is_none();
            if cluster.ranks[qp.rank].job.is_bystander && !cluster.scenario.is_root {
                if qp.is_running() {
                    let mut line = Line::new("foreign");
                    line.text("card", card_name(rail));
                    line.number("qpn", qp.qpn);
                    line.number("peer_qpn", cluster.qps[qp.far].qpn);
                    lines.push(line);
                }
            } else if exists && qp.connected_at.is_none() {
                *unconnected.entry(qp.rank).or_default() += 1;
            } else if exists || self.failures.contains(&id) || self.ends.contains(&id) {
                lines.push(self.qp(id, rail));
            }
        }
        for (rank, qps) in unconnected {
            let mut line = Line::new("unconnected");
            line.text("card", card_name(rail));
            line.number("process", self.number_of(rank));
            line.number("qps", qps);
            lines.push(line);
        }
        lines
    }

    fn number_of(&mut self, rank: usize) -> u64 {
        let known = self.processes.iter().position(|&it| it == rank);
        let number = known.unwrap_or_else(|| {
            self.processes.push(rank);
            self.processes.len() - 1
        });
        number as u64
    }

    fn process(&self, number: usize) -> Line {
        let id = self.processes[number];
        let rank = &self.cluster.ranks[id];
        let mut line = Line::new("process");
        line.number("number", number as u64);
        line.number("pid", rank.pid);
        match rank.job.library {
            Library::Nccl | Library::Gloo => line.text("name", "python3"),
            Library::Lockstep | Library::Plain => line.text("name", "rank"),
        }
        if self.cluster.scenario.has_pods {
            line.text("manager", "k8s");
            let uid = format!("{:08x}-0000-4000-8000-{:012x}", rank.job.id, self.host + 1);
            line.text("job", uid);
        } else {
            line.text("manager", "slurm");
            line.text("job", rank.job.id);
        }

        let mut ranks = self.cluster.hosts[self.host].ranks.iter();
        let place = ranks.position(|&it| it == id).expect("it is this host's");
        let always = |activity| {
            let mut samples = self.samples.iter();
            samples.all(|it| it.activities[place] == Some(activity))
        };
        let is_gone = |&qp: &usize| self.cluster.qps[qp].ended_at.is_some();
        if let State::Ended(time, exit) = rank.state {
            line.text("state", "left");
            line.number("ended_at", self.ms(time));
            match exit {
                Exit::Signal(signal) => line.number("signal", signal),
                Exit::Code(code) => line.number("exit_code", code),
            }
        } else if rank.qps.iter().all(is_gone) {
            line.text("state", "left");
        } else if always(Activity::Stopped) {
            line.text("state", "stopped");
        } else if always(Activity::Blocked) {
            line.text("state", "blocked");
        } else {
            line.text("state", "running");
            line.flag("spins", always(Activity::Spins));
        }

        let mut spans = rank
            .qps
            .iter()
            .filter_map(|it| self.spans.get(it))
            .peekable();
        if spans.peek().is_some() {
            let (timeline, waited_ms) = rings::timeline(spans, self.ticks);
            line.text("timeline", timeline);
            line.number("waited_ms", waited_ms);
        }
        line
    }

    fn progress(&self, id: usize) -> Option<Line> {
        let qp = &self.cluster.qps[id];
        let first = self.samples[0].qps[&id].counts;
        let rise = |count: fn(&Counts) -> u64| count(&qp.counts) - count(&first);
        let has_moved = rise(|it| it.posted + it.rq_psn) > 0;
        let spans = self.spans.get(&id).filter(|_| has_moved);
        let is_congested = rise(|it| it.ecn_marks + it.cnps) > 0;
        if !is_listed(self.cluster, id) || spans.is_none() && !is_congested {
            return None;
        }
        let mut line = Line::new("progress");
        line.text("card", card_name(self.cluster.cards[qp.card].rail));
        line.number("qpn", qp.qpn);
        if let Some(spans) = spans {
            line.number("bytes", rise(|it| it.posted_bytes));
            line.number("busy_ms", rings::total_ms(&spans.busy));
            line.number("waited_ms", rings::total_ms(&spans.waiting));
        }
        line.number("ecn_marks", rise(|it| it.ecn_marks));
        line.number("cnps", rise(|it| it.cnps));
        Some(line)
    }

    fn qp(&mut self, id: usize, rail: usize) -> Line {
        let cluster = self.cluster;
        let qp = &cluster.qps[id];
        let far = &cluster.qps[qp.far];
        let job = cluster.ranks[qp.rank].job;
        let mut line = Line::new("qp");
        line.text("card", card_name(rail));
        line.number("qpn", qp.qpn);
        line.number("process", self.number_of(qp.rank));
        line.text("addr", qp.address);
        line.text("peer", far.address);
        line.number("peer_qpn", far.qpn);
        line.number("udp_sport", qp.udp_sport);
        line.number("timeout", job.timeout.into());
        line.number("retry_cnt", RETRIES);
        line.number("mtu", qp.mtu);
        line.number("created_at", self.ms(qp.created_at));
        line.number("connected_at", qp.connected_at.map_or(0, |it| self.ms(it)));
        let posted = qp.counts.posted.checked_rem(job.posted_modulus);
        line.number("posted", posted.unwrap_or(0));
        line.number("posted_modulus", job.posted_modulus);
        if job.posted_modulus != 0 {
            let look = (qp.posted_at.as_secs() + 1).next_multiple_of(LOOK_SECONDS);
            let look = Time::from_secs(look).min(qp.ended_at.unwrap_or(cluster.now));
            let mut listings = self.samples.iter().map(|it| it.time);
            let listing = listings.find(|&it| it >= qp.posted_at).unwrap_or(look);
            line.number("quiet_since", self.ms(look.min(listing)));
        }

        let exists = qp.ended_at.is_none();
        let has_failure_record = self.failures.contains(&id);
        // Firmware that has restarted has lost its counts.
        let has_counts = qp
            .failure
            .is_none_or(|it| it.cause != Cause::FirmwareRestarted);
        if has_counts && (exists || cluster.scenario.has_totals || has_failure_record) {
            line.number("tx_packets", qp.counts.tx_packets);
            line.number("rx_packets", qp.counts.rx_packets);
            line.number("timeouts", qp.counts.timeouts);
        }
        if exists {
            self.add_watched(&mut line, id);
        }
        if let Some(failure) = qp.failure.filter(|_| exists || has_failure_record) {
            line.text("cause", cause_name(failure.cause));
            if has_failure_record {
                line.number("failed_at", self.ms(failure.at));
                line.flag("failed_without_link", !failure.had_link);
            }
        }
        if let Some(time) = qp.ended_at.filter(|_| self.ends.contains(&id)) {
            line.number("ended_at", self.ms(time));
        }
        line
    }

    /// Adds what the samples show of a QP that exists.
    fn add_watched(&self, line: &mut Line, id: usize) {
        let qp = &self.cluster.qps[id];
        let (first, last) = (self.samples[0].qps[&id].counts, qp.counts);
        line.text("state", if qp.is_running() { "RTS" } else { "ERR" });
        // A card that has stopped answers no query.
        if qp.failure.is_none_or(|it| it.cause != Cause::DeviceStopped) {
            let first_rq_psn = self.cluster.qps[qp.far].first_psn;
            line.number("sq_psn", (qp.first_psn + last.sq_psn) % PSN_MODULUS);
            line.number("rq_psn", (first_rq_psn + last.rq_psn) % PSN_MODULUS);
        }
        let rise = |count: fn(&Counts) -> u64| count(&last) - count(&first);
        line.number("sent", rise(|it| it.sq_psn) % PSN_MODULUS);
        line.number("received", rise(|it| it.rq_psn) % PSN_MODULUS);
        line.number("new_rx_packets", rise(|it| it.rx_packets));
        line.number("new_timeouts", rise(|it| it.timeouts));
        line.number("new_rx_rnr_naks", rise(|it| it.rx_rnr_naks));
        line.number("new_tx_sequence_naks", rise(|it| it.tx_sequence_naks));
        if let Some(stall) = stall_of(self.samples, id).filter(|_| qp.is_running()) {
            line.text("stall", stall);
        }
    }
}
