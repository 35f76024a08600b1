// SPDX-License-Identifier: GPL-2.0

//! Compares samples of the QPs and their processes, and makes a snapshot of them.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::Namer;
use crate::model::{
    counts::{Key, Keys},
    file::{File, Row},
    job::Job,
    name::{Name, Word},
    narrow::capped,
    sample::{is_running, ListedQp, Owner, Sample, Sums, Threads},
    snapshot::{
        Foreign, Process, ProcessState, Progress, Qp, QpRecord, Snapshot, Stall, Unconnected,
        GREATEST_MODULUS,
    },
};

/// A card's timer may run four times as long as its QP has asked.
const TIMER_SLACK: f64 = 4.5;
const LONGEST_SECONDS: f64 = 10.0;
/// For a rate of loss, and for a receive that may only be late.
const LOSS_SECONDS: f64 = 4.0;
const RNR_SECONDS: f64 = 2.0;
/// A launcher may cut a long line, and put another host's in between.
const JOB_LENGTH: usize = 120;
const PSN_MASK: u64 = (1 << 24) - 1;

/// A card uses the low five bits of a QP's `timeout`. 0 stands for no timer.
fn timer_seconds(timeout: u64) -> f64 {
    match timeout % 32 {
        0 => 0.0,
        exponent => 4.096e-6 * (1_u64 << exponent) as f64,
    }
}

/// Returns what each sample has of the connection that a QP has in the `last` of them.
fn history_of<'a>(
    key: &(String, u64),
    last: &ListedQp,
    samples: &'a [Sample],
) -> Vec<&'a ListedQp> {
    let history = samples.iter().filter_map(|sample| sample.qps.get(key));
    history
        .filter(|it| it.is_connected() && it.connected_at == last.connected_at)
        .collect()
}

/// Returns for how long the host must be watched. Only a QP that has had trouble needs time.
pub fn seconds_needed(samples: &[Sample]) -> f64 {
    let mut needed: f64 = 0.0;
    let qps = samples.last().into_iter().flat_map(|sample| &sample.qps);
    for (key, qp) in qps.filter(|(_, qp)| is_running(qp.state)) {
        let history = history_of(key, qp, samples);
        if qp.sums.timeouts > 0 && stall_of(&history) != Stall::NoAnswer {
            let has_moved = history.iter().any(|it| it.sq_psn != qp.sq_psn);
            let longest = if has_moved {
                LOSS_SECONDS
            } else {
                LONGEST_SECONDS
            };
            needed = needed.max(longest.min(TIMER_SLACK * timer_seconds(qp.timeout)));
        }
        if qp.sums.tx_sequence_naks > 0 {
            needed = needed.max(LOSS_SECONDS);
        }
        if qp.sums.rx_rnr_naks > 0 {
            needed = needed.max(RNR_SECONDS);
        }
    }
    needed
}

fn rise(before: &ListedQp, after: &ListedQp, sum: fn(&Sums) -> u64) -> u64 {
    sum(&after.sums).saturating_sub(sum(&before.sums))
}

/// A QP is stalled if it has tried again and again, and has begun nothing new.
fn stall_of(history: &[&ListedQp]) -> Stall {
    let (&[first, ..], &[.., previous, last]) = (history, history) else {
        return Stall::None;
    };
    if !is_running(last.state) {
        return Stall::None;
    }
    // The driver may have seen the timeout long before this watch.
    if previous.has_timed_out && rise(previous, last, |it| it.rx_packets) == 0 {
        return Stall::NoAnswer;
    }
    if last.sq_psn != first.sq_psn {
        return Stall::None;
    }
    if rise(previous, last, |it| it.rx_rnr_naks) > 0 {
        return Stall::NoBuffer;
    }
    // One timeout and then an answer is a lost packet, and no stall.
    let has_heard = rise(first, last, |it| it.rx_packets) > 0;
    if rise(first, last, |it| it.timeouts) > u64::from(has_heard) {
        return Stall::NoAnswer;
    }
    Stall::None
}

fn listed_qp(card: &str, last: &ListedQp, history: &[&ListedQp], process: u32) -> QpRecord {
    let first = history.first().unwrap_or(&last);
    QpRecord {
        card: Name::new(card),
        qpn: capped(last.qpn),
        process,
        addr: Name::new(&last.addr),
        peer: Name::new(&last.peer),
        peer_qpn: capped(last.peer_qpn),
        udp_sport: capped(last.udp_sport),
        timeout: capped(last.timeout),
        retry_cnt: capped(last.retry_cnt),
        mtu: capped(last.mtu),
        created_at: last.created_at.into(),
        connected_at: last.connected_at.into(),
        posted: (last.posted % GREATEST_MODULUS) as u16,
        posted_modulus: last.posted_modulus.min(GREATEST_MODULUS) as u16,
        quiet_since: last.quiet_since.into(),
        state: Word::new(last.state),
        sq_psn: capped(last.sq_psn),
        rq_psn: capped(last.rq_psn),
        tx_packets: last.sums.tx_packets,
        rx_packets: last.sums.rx_packets,
        timeouts: capped(last.sums.timeouts),
        sent: capped(last.sq_psn.wrapping_sub(first.sq_psn) & PSN_MASK),
        received: capped(last.rq_psn.wrapping_sub(first.rq_psn) & PSN_MASK),
        new_rx_packets: capped(rise(first, last, |it| it.rx_packets)),
        new_timeouts: capped(rise(first, last, |it| it.timeouts)),
        new_rx_rnr_naks: capped(rise(first, last, |it| it.rx_rnr_naks)),
        new_tx_sequence_naks: capped(rise(first, last, |it| it.tx_sequence_naks)),
        stall: stall_of(history),
        cause: Word::new(&last.cause),
        ..QpRecord::default()
    }
}

/// Returns the part of a QP's progress that its counters give, unless that is empty.
fn congestion(qp: &QpRecord, history: &[&ListedQp]) -> Option<Progress> {
    let (first, last) = (history.first()?, history.last()?);
    let progress = Progress {
        card: qp.card,
        qpn: qp.qpn,
        ecn_marks: capped(rise(first, last, |it| it.rx_ecn_marks)),
        cnps: capped(rise(first, last, |it| it.rx_cnps)),
        ..Progress::default()
    };
    (progress.ecn_marks != 0 || progress.cnps != 0).then_some(progress)
}

fn recorded_qp(card: &str, row: &Row, keys: &Keys, process: u32) -> QpRecord {
    QpRecord {
        card: Name::new(card),
        qpn: capped(row.number("qpn")),
        process,
        addr: Name::new(&row.text("addr")),
        peer: Name::new(&row.text("peer")),
        peer_qpn: capped(row.number("peer_qpn")),
        udp_sport: capped(row.number("udp_sport")),
        timeout: capped(row.number("timeout")),
        retry_cnt: capped(row.number("retry_cnt")),
        mtu: capped(row.number("mtu")),
        created_at: row.number("created_at").into(),
        connected_at: row.number("connected_at").into(),
        posted: (row.number("posted") % GREATEST_MODULUS) as u16,
        posted_modulus: row.number("posted_modulus").min(GREATEST_MODULUS) as u16,
        quiet_since: row.number("quiet_since").into(),
        timeouts: capped(keys.value(&Key::sum("timeouts"), &row.counts)),
        tx_packets: keys.value(&Key::sum("tx_packets"), &row.counts),
        rx_packets: keys.value(&Key::sum("rx_packets"), &row.counts),
        ..QpRecord::default()
    }
}

fn recorded_owner(row: &Row) -> Owner {
    Owner {
        pid: row.number("pid"),
        name: row.text("process").into_owned(),
        cgroup: row.text("cgroup").into_owned(),
        start: row.number("process_start"),
        ended_at: row.number("process_ended_at"),
        signal: row.number("signal"),
        exit_code: row.number("exit_code"),
    }
}

/// Returns whether some thread is in the same one of its process's sets in every sample.
fn lasts<T: Ord>(history: &[&Threads], set: fn(&Threads) -> &BTreeSet<T>) -> bool {
    let is_in_all = |thread| history.iter().all(|it| set(it).contains(thread));
    history
        .first()
        .is_some_and(|it| set(it).iter().any(is_in_all))
}

/// Returns a listed process's state, and whether it spins.
fn activity(pid: u64, samples: &[Sample]) -> (ProcessState, bool) {
    let history: Option<Vec<&Threads>> = samples.iter().map(|it| it.threads.get(&pid)).collect();
    let Some(history) = history else {
        return (ProcessState::Running, false);
    };
    let state = if history.iter().all(|threads| threads.are_stopped) {
        ProcessState::Stopped
    } else if lasts(&history, |threads| &threads.blocked) {
        ProcessState::Blocked
    } else {
        ProcessState::Running
    };
    (state, lasts(&history, |threads| &threads.busy))
}

/// Gathers the QPs and processes of the jobs that match a pattern.
pub struct Builder<'a, 'n> {
    pattern: Option<&'a str>,
    namer: &'a mut Namer<'n>,
    /// By pid, start, name and cgroup. A process's number is its place here.
    processes: IndexMap<(u64, u64, String, String), Process>,
    /// By card, number, and the times of its creation and connection.
    qps: IndexMap<(Name, u64, u64, u64), QpRecord>,
    /// How many there are, by card and process.
    unconnected: IndexMap<(Name, u32), u64>,
    foreign: Vec<Foreign>,
    /// Of the QPs that have met congestion.
    progress: Vec<Progress>,
}

impl<'a, 'n> Builder<'a, 'n> {
    pub fn new(pattern: Option<&'a str>, namer: &'a mut Namer<'n>) -> Self {
        Self {
            pattern,
            namer,
            processes: IndexMap::new(),
            qps: IndexMap::new(),
            unconnected: IndexMap::new(),
            foreign: Vec::new(),
            progress: Vec::new(),
        }
    }

    /// Returns `None` for a process of another job.
    fn process(&mut self, owner: &Owner) -> Option<&mut Process> {
        let (pid, name, cgroup) = (owner.pid, owner.name.as_str(), owner.cgroup.as_str());
        let key = (pid, owner.start, name.to_owned(), cgroup.to_owned());
        if !self.processes.contains_key(&key) {
            let job = (self.namer)(match (pid, cgroup) {
                (0, "") => Job::of_module(name),
                _ => Job::of_cgroup(cgroup),
            });
            if self.pattern.is_some_and(|pattern| !job.matches(pattern)) {
                return None;
            }
            let id = job.id();
            let excess = id.chars().count().saturating_sub(JOB_LENGTH);
            let process = Process {
                number: self.processes.len() as u32,
                pid,
                name: name.to_owned(),
                manager: Name::new(job.job.manager.word()),
                job: id.chars().skip(excess).collect(),
                state: ProcessState::Left,
                named_job: Some((*job).clone()),
                ..Process::default()
            };
            self.processes.insert(key.clone(), process);
        }
        let process = self.processes.get_mut(&key)?;
        if owner.ended_at != 0 {
            process.state = ProcessState::Left;
            process.spins = false;
            process.ended_at = owner.ended_at;
            process.signal = owner.signal;
            process.exit_code = owner.exit_code;
        }
        Some(process)
    }

    /// Adds the QPs of the last sample.
    pub fn add_listed(&mut self, samples: &[Sample]) {
        for (key, last) in samples.last().into_iter().flat_map(|sample| &sample.qps) {
            let card = Name::new(&key.0);
            let process = match last.is_connected() || last.is_unconnected() {
                true => self.process(&last.owner),
                false => None,
            };
            let Some(process) = process else {
                if is_running(last.state) {
                    self.foreign.push(Foreign {
                        card,
                        qpn: capped(last.qpn),
                        peer_qpn: capped(last.peer_qpn),
                    });
                }
                continue;
            };
            if process.state == ProcessState::Left && process.ended_at == 0 {
                (process.state, process.spins) = activity(last.owner.pid, samples);
            }
            let number = process.number;
            if last.is_unconnected() {
                *self.unconnected.entry((card, number)).or_default() += 1;
                continue;
            }
            let history = history_of(key, last, samples);
            let qp = listed_qp(&key.0, last, &history, number);
            self.progress.extend(congestion(&qp, &history));
            let key = (card, last.qpn, last.created_at, last.connected_at);
            self.qps.insert(key, qp);
        }
    }

    /// Adds the failures and ends in a card's file `failures`.
    pub fn add_records(&mut self, card: &str, failures: &File) {
        for row in failures.rows_of("failure").chain(failures.rows_of("ended")) {
            self.add_record(card, row, &failures.legend.keys);
        }
    }

    /// A QP can have a record of its failure and one of its end, and still be listed.
    fn add_record(&mut self, card: &str, row: &Row, keys: &Keys) {
        if row.text("peer").is_empty() {
            return;
        }
        let Some(process) = self.process(&recorded_owner(row)) else {
            return;
        };
        let number = process.number;
        let [qpn, created_at, connected_at] =
            ["qpn", "created_at", "connected_at"].map(|it| row.number(it));
        let key = (Name::new(card), qpn, created_at, connected_at);
        let new = || recorded_qp(card, row, keys, number);
        let qp = self.qps.entry(key).or_insert_with(new);
        // The record is newer than the last sample, and the rest of the snapshot.
        if Qp::from(&*qp).is_running() {
            return;
        }
        if row.kind == "failure" {
            qp.cause = Word::new(&row.text("cause"));
            qp.failed_at = row.number("time_ms").into();
            qp.failed_without_link = row.number("link") == 0;
        } else {
            qp.ended_at = row.number("time_ms").into();
        }
    }

    pub fn finish(self, snapshot: &mut Snapshot) {
        let unconnected = self.unconnected.into_iter();
        let unconnected =
            unconnected.map(|((card, process), qps)| Unconnected { card, process, qps });
        snapshot.unconnected = unconnected.collect();
        snapshot.processes = self.processes.into_values().collect();
        snapshot.qps = self.qps.into_values().collect();
        snapshot.foreign = self.foreign;
        snapshot.progress = self.progress;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::account::unnamed;

    const CGROUP: &str = "/system.slice/slurmstepd.scope/job_7/step_0";

    fn qp(change: impl FnOnce(&mut ListedQp)) -> ListedQp {
        let mut qp = ListedQp {
            state: "RTS",
            peer_qpn: 9,
            owner: Owner {
                pid: 50,
                cgroup: CGROUP.to_owned(),
                ..Owner::default()
            },
            peer: "192.0.2.2".to_owned(),
            ..ListedQp::default()
        };
        change(&mut qp);
        qp
    }

    fn sample(qp: ListedQp, threads: Threads) -> Sample {
        Sample {
            time_ms: 0,
            qps: [(("ionic_0".to_owned(), qp.qpn), qp)].into(),
            threads: [(50, threads)].into(),
        }
    }

    fn snapshot(samples: &[Sample], failures: &str) -> Snapshot {
        let mut snapshot = Snapshot::default();
        let namer = &mut unnamed;
        let mut builder = Builder::new(Some("7"), namer);
        builder.add_listed(samples);
        builder.add_records("ionic_0", &File::parse(failures).unwrap());
        builder.finish(&mut snapshot);
        snapshot
    }

    #[test]
    fn a_qp_is_stalled_if_it_tries_in_vain_and_begins_nothing() {
        for (timeouts, rx_rnr_naks, rx_packets, sq_psn, expected) in [
            (0, 0, 0, 0, Stall::None),
            (1, 0, 0, 0, Stall::NoAnswer),
            (1, 0, 1, 0, Stall::None),
            (2, 0, 1, 0, Stall::NoAnswer),
            (0, 1, 1, 0, Stall::NoBuffer),
            (2, 1, 0, 1, Stall::None),
        ] {
            let last = qp(|qp| {
                qp.sq_psn = sq_psn;
                qp.sums.timeouts = timeouts;
                qp.sums.rx_rnr_naks = rx_rnr_naks;
                qp.sums.rx_packets = rx_packets;
            });
            assert_eq!(stall_of(&[&qp(|_| {}), &last]), expected);
            assert_eq!(stall_of(&[&last]), Stall::None);
        }
    }

    #[test]
    fn a_timeout_that_the_driver_saw_after_the_last_packet_needs_no_other() {
        let unanswered = qp(|qp| qp.has_timed_out = true);
        let answered = qp(|qp| qp.sums.rx_packets = 1);
        assert_eq!(stall_of(&[&unanswered, &unanswered]), Stall::NoAnswer);
        assert_eq!(stall_of(&[&unanswered, &answered]), Stall::None);
        assert_eq!(stall_of(&[&answered, &answered]), Stall::None);
    }

    #[test]
    fn only_a_qp_that_has_had_trouble_and_cannot_be_judged_is_watched_for_longer() {
        for (timeouts, sq_psn, expected) in [
            ([0, 0], 0, 0.0),
            ([1, 1], 0, LONGEST_SECONDS),
            ([1, 1], 1, LOSS_SECONDS),
            ([1, 2], 0, 0.0),
        ] {
            let mut qps = timeouts.map(|it| qp(|qp| (qp.timeout, qp.sums.timeouts) = (20, it)));
            qps[1].sq_psn = sq_psn;
            let samples = qps.map(|qp| sample(qp, Threads::default()));
            assert_eq!(seconds_needed(&samples), expected);
        }
    }

    #[test]
    fn a_psn_may_wrap() {
        let qps = [PSN_MASK, 2].map(|psn| qp(|qp| qp.sq_psn = psn));
        let samples = qps.map(|qp| sample(qp, Threads::default()));
        assert_eq!(snapshot(&samples, "").qps[0].sent, 3);
    }

    #[test]
    fn a_process_is_stopped_blocked_or_spins_only_if_every_sample_says_so() {
        let threads = |are_stopped, blocked: &[(u64, u64)], busy: &[u64]| Threads {
            are_stopped,
            blocked: blocked.iter().copied().collect(),
            busy: busy.iter().copied().collect(),
        };
        let stopped = threads(true, &[], &[]);
        let blocked = threads(false, &[(51, 0)], &[]);
        let blocked_again = threads(false, &[(51, 1)], &[]);
        let busy = threads(false, &[], &[51]);
        for (history, expected) in [
            ([&stopped, &stopped], (ProcessState::Stopped, false)),
            ([&busy, &stopped], (ProcessState::Running, false)),
            ([&blocked, &blocked], (ProcessState::Blocked, false)),
            ([&blocked, &blocked_again], (ProcessState::Running, false)),
            ([&busy, &busy], (ProcessState::Running, true)),
        ] {
            let samples = history.map(|threads| sample(qp(|_| {}), threads.clone()));
            assert_eq!(activity(50, &samples), expected);
        }
    }

    #[test]
    fn a_snapshot_has_records_and_only_the_numbers_of_other_jobs() {
        let foreign = qp(|qp| qp.owner.cgroup = "/other".to_owned());
        let owner = format!("pid=60 cgroup={CGROUP} peer=192.0.2.2 process_ended_at=3 signal=9");
        let failures = format!(
            "failure time_ms=1 qpn=5 cause=retries_exceeded {owner}\n\
             ended time_ms=2 qpn=5 {owner}"
        );
        let found = snapshot(&[sample(foreign, Threads::default())], &failures);
        let ([qp], [process], [foreign]) = (&*found.qps, &*found.processes, &*found.foreign) else {
            panic!("there is not one of each");
        };
        assert_eq!((qp.qpn, qp.failed_at.ms(), qp.ended_at.ms()), (5, 1, 2));
        assert_eq!((process.state, process.signal), (ProcessState::Left, 9));
        assert_eq!((foreign.qpn, foreign.peer_qpn), (0, 9));
    }

    #[test]
    fn an_earlier_process_with_the_same_pid_and_qp_number_is_kept_apart() {
        let listed = qp(|qp| (qp.created_at, qp.owner.start) = (20, 2));
        let failures = format!(
            "ended time_ms=15 created_at=10 pid=50 cgroup={CGROUP} peer=192.0.2.2 peer_qpn=9 \
             process_start=1 process_ended_at=15 signal=9"
        );
        let found = snapshot(&[sample(listed, Threads::default())], &failures);
        let state = |qp: &QpRecord| found.processes[qp.process as usize].state;
        let qps: Vec<_> = found
            .qps
            .iter()
            .map(|it| (it.created_at.ms(), state(it)))
            .collect();
        assert_eq!(qps, [(20, ProcessState::Running), (10, ProcessState::Left)]);
    }
}
