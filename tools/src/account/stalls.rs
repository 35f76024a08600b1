// SPDX-License-Identifier: GPL-2.0

//! Compares samples of the QPs and their processes, and makes a snapshot of them.

use std::collections::{BTreeSet, HashSet};

use indexmap::IndexMap;

use super::Namer;
use crate::model::{
    counts::{Key, Keys},
    file::{File, Row},
    job::Job,
    name::{Name, Word},
    narrow::capped,
    sample::{is_running, ListedQp, Sample, Sums, Threads},
    snapshot::{Foreign, Process, ProcessState, Qp, Snapshot, Stall},
};

/// A card's timer may run four times as long as its QP has asked.
const TIMER_SLACK: f64 = 4.5;
const LONGEST_SECONDS: f64 = 10.0;
/// For a rate of loss, and for a receive that may only be late.
const LOSS_SECONDS: f64 = 4.0;
const RNR_SECONDS: f64 = 2.0;
/// A job may take some minutes to die of its first failure, and is then blamed for ten more.
const RECORDS_KEPT_MS: u64 = 15 * 60_000;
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

/// Returns for how long the host must be watched. Only a QP that has had trouble needs time.
pub fn seconds_needed(sample: &Sample) -> f64 {
    let mut needed: f64 = 0.0;
    for qp in sample.qps.values().filter(|qp| is_running(qp.state)) {
        if qp.sums.timeouts > 0 {
            needed = needed.max(LONGEST_SECONDS.min(TIMER_SLACK * timer_seconds(qp.timeout)));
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
    if !is_running(last.state) || last.sq_psn != first.sq_psn {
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

/// `history` has the QP in each sample in which it was connected, and ends with `last`.
fn listed_qp(card: &str, last: &ListedQp, history: &[&ListedQp], process: u32) -> Qp {
    let first = history.first().unwrap_or(&last);
    Qp {
        card: Name::new(card),
        qpn: capped(last.qpn),
        process,
        addr: Name::new(&last.addr),
        peer: Name::new(&last.peer),
        peer_qpn: capped(last.peer_qpn),
        udp_sport: capped(last.udp_sport),
        timeout: capped(last.timeout),
        retry_cnt: capped(last.retry_cnt),
        state: Word::new(last.state),
        sq_psn: capped(last.sq_psn),
        rq_psn: capped(last.rq_psn),
        tx_packets: last.sums.tx_packets,
        rx_packets: last.sums.rx_packets,
        sent: capped(last.sq_psn.wrapping_sub(first.sq_psn) & PSN_MASK),
        received: capped(last.rq_psn.wrapping_sub(first.rq_psn) & PSN_MASK),
        new_rx_packets: capped(rise(first, last, |it| it.rx_packets)),
        new_timeouts: capped(rise(first, last, |it| it.timeouts)),
        new_rx_rnr_naks: capped(rise(first, last, |it| it.rx_rnr_naks)),
        new_tx_sequence_naks: capped(rise(first, last, |it| it.tx_sequence_naks)),
        stall: stall_of(history),
        cause: Word::new(&last.cause),
        ..Qp::default()
    }
}

fn recorded_qp(card: &str, row: &Row, keys: &Keys, process: u32) -> Qp {
    Qp {
        card: Name::new(card),
        qpn: capped(row.number("qpn")),
        process,
        addr: Name::new(&row.text("addr")),
        peer: Name::new(&row.text("peer")),
        peer_qpn: capped(row.number("peer_qpn")),
        udp_sport: capped(row.number("udp_sport")),
        timeout: capped(row.number("timeout")),
        retry_cnt: capped(row.number("retry_cnt")),
        tx_packets: keys.value(&Key::sum("tx_packets"), &row.counts),
        rx_packets: keys.value(&Key::sum("rx_packets"), &row.counts),
        ..Qp::default()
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
    /// By pid, name and cgroup. A process's number is its place here.
    processes: IndexMap<(u64, String, String), Process>,
    /// By card, number and the peer's number.
    qps: IndexMap<(String, u64, u64), Qp>,
    foreign: Vec<Foreign>,
}

impl<'a, 'n> Builder<'a, 'n> {
    pub fn new(pattern: Option<&'a str>, namer: &'a mut Namer<'n>) -> Self {
        Self {
            pattern,
            namer,
            processes: IndexMap::new(),
            qps: IndexMap::new(),
            foreign: Vec::new(),
        }
    }

    /// Returns `None` for a process of another job.
    fn process(&mut self, pid: u64, name: &str, cgroup: &str) -> Option<&mut Process> {
        let key = (pid, name.to_owned(), cgroup.to_owned());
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
                signal: 0,
                exit_code: 0,
                spins: false,
                ended_at: 0,
                named_job: Some((*job).clone()),
            };
            self.processes.insert(key.clone(), process);
        }
        self.processes.get_mut(&key)
    }

    /// Adds the QPs of the last sample.
    pub fn add_listed(&mut self, samples: &[Sample]) {
        for (key, last) in samples.last().into_iter().flat_map(|sample| &sample.qps) {
            let (card, qpn) = key.clone();
            let peer_qpn = last.peer_qpn;
            let process = match last.is_connected() {
                true => self.process(last.pid, &last.process, &last.cgroup),
                false => None,
            };
            let Some(process) = process else {
                if is_running(last.state) {
                    self.foreign.push(Foreign {
                        card: Name::new(&card),
                        qpn: capped(qpn),
                        peer_qpn: capped(peer_qpn),
                    });
                }
                continue;
            };
            if process.state == ProcessState::Left {
                (process.state, process.spins) = activity(last.pid, samples);
            }
            let history = samples.iter().filter_map(|sample| sample.qps.get(key));
            let history: Vec<&ListedQp> = history.filter(|it| it.is_connected()).collect();
            let qp = listed_qp(&card, last, &history, process.number);
            self.qps.insert((card, qpn, peer_qpn), qp);
        }
    }

    /// Adds the recent failures and ends in a card's file `failures`.
    pub fn add_records(&mut self, card: &str, failures: &File, now_ms: u64) {
        let since_ms = now_ms.saturating_sub(RECORDS_KEPT_MS);
        let rows = failures.rows_of("failure").chain(failures.rows_of("ended"));
        let mut rows: Vec<&Row> = rows.filter(|it| it.number("time_ms") > since_ms).collect();
        rows.sort_by_key(|row| row.number("time_ms"));
        for row in rows {
            self.add_record(card, row, &failures.legend.keys);
        }
    }

    /// A QP can have a record of its failure and one of its end, and still be listed.
    fn add_record(&mut self, card: &str, row: &Row, keys: &Keys) {
        let key = (card.to_owned(), row.number("qpn"), row.number("peer_qpn"));
        // A QP that runs has been connected again, or has the number of one that is gone.
        if row.text("peer").is_empty() || self.qps.get(&key).is_some_and(Qp::is_running) {
            return;
        }
        let process = self.process(row.number("pid"), &row.text("process"), &row.text("cgroup"));
        let Some(process) = process else {
            return;
        };
        for (value, key) in [
            (&mut process.signal, "signal"),
            (&mut process.exit_code, "exit_code"),
        ] {
            if row.number(key) != 0 {
                *value = row.number(key);
            }
        }

        let number = process.number;
        let new = || recorded_qp(card, row, keys, number);
        let qp = self.qps.entry(key).or_insert_with(new);
        if qp.state.is_empty() && qp.process != number {
            *qp = new();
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
        let owners: HashSet<u32> = self.qps.values().map(|qp| qp.process).collect();
        let processes = self.processes.into_values();
        snapshot.processes = processes.filter(|it| owners.contains(&it.number)).collect();
        snapshot.qps = self.qps.into_values().collect();
        snapshot.foreign = self.foreign;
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
            pid: 50,
            cgroup: CGROUP.to_owned(),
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
        builder.add_records("ionic_0", &File::parse(failures).unwrap(), 1_000_000);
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
    fn only_a_qp_that_has_had_trouble_is_watched_for_longer() {
        for (timeouts, expected) in [(0, 0.0), (1, LONGEST_SECONDS)] {
            let qp = qp(|qp| (qp.timeout, qp.sums.timeouts) = (20, timeouts));
            assert_eq!(seconds_needed(&sample(qp, Threads::default())), expected);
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
    fn a_snapshot_has_recent_records_and_only_the_numbers_of_other_jobs() {
        let foreign = qp(|qp| qp.cgroup = "/other".to_owned());
        let owner = format!("pid=60 cgroup={CGROUP} peer=192.0.2.2");
        let failures = format!(
            "failure time_ms=100000 qpn=6 cause=unknown {owner}\n\
             failure time_ms=100001 qpn=5 cause=retries_exceeded {owner}\n\
             ended time_ms=100002 qpn=5 signal=9 {owner}"
        );
        let found = snapshot(&[sample(foreign, Threads::default())], &failures);
        let ([qp], [process], [foreign]) = (&*found.qps, &*found.processes, &*found.foreign) else {
            panic!("there is not one of each");
        };
        assert_eq!(
            (qp.qpn, qp.failed_at.ms(), qp.ended_at.ms()),
            (5, 100_001, 100_002)
        );
        assert_eq!((process.state, process.signal), (ProcessState::Left, 9));
        assert_eq!((foreign.qpn, foreign.peer_qpn), (0, 9));
    }
}
