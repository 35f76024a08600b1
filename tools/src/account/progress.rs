// SPDX-License-Identifier: GPL-2.0

//! Reduces the samples of the rings to what a snapshot says of progress.

use std::{collections::BTreeMap, ops::Range};

use crate::model::{
    name::Name,
    narrow::capped,
    rings::{Recording, Track},
    snapshot::{Progress, Snapshot, TICK_MS},
};

/// The most characters of a timeline. `srun` may put another host's output into a line that has more
/// than 1,024 bytes.
const TIMELINE_LENGTH: usize = 600;
/// The most characters of all timelines of a snapshot.
const ALL_TIMELINES_LENGTH: usize = 256 << 10;
/// One run of any length has fewer.
const SHORTEST_LIMIT: usize = 8;
const LETTERS: [char; 3] = ['i', 'w', 's'];

/// What a QP does in a tick, or any QP of a process.
#[derive(Clone, Copy, Default)]
struct Activity {
    is_busy: bool,
    waits: bool,
}

impl Activity {
    /// Returns its place in [`LETTERS`].
    fn letter(self) -> usize {
        match (self.is_busy, self.waits) {
            (true, _) => 2,
            (false, true) => 1,
            (false, false) => 0,
        }
    }
}

/// Returns the ticks of each state of a QP, latest first, with what it did in them.
///
/// Announcements that are never answered are no wait: they may be a program's small messages.
fn activities(track: &Track) -> impl Iterator<Item = (Range<usize>, Activity)> + '_ {
    let mut end = track.last_tick;
    let mut least_open = u32::MAX;
    track.states.iter().rev().map(move |state| {
        least_open = least_open.min(state.open);
        let activity = Activity {
            is_busy: state.is_busy,
            waits: state.open > least_open,
        };
        let end = std::mem::replace(&mut end, state.tick);
        (state.tick.into()..end.into(), activity)
    })
}

/// Gives each `step` ticks one letter, such that each letter keeps its share of the whole time.
fn timeline_by(ticks: &[Activity], step: usize) -> String {
    let mut owed = [0_isize; LETTERS.len()];
    let mut runs: Vec<(usize, char)> = Vec::new();
    for part in ticks.chunks(step) {
        for activity in part {
            owed[activity.letter()] += 1;
        }
        let most = (0..LETTERS.len()).max_by_key(|&it| owed[it]).unwrap_or(0);
        owed[most] -= part.len() as isize;
        match runs.last_mut() {
            Some((count, letter)) if *letter == LETTERS[most] => *count += part.len(),
            _ => runs.push((part.len(), LETTERS[most])),
        }
    }
    let runs = runs
        .iter()
        .map(|(count, letter)| format!("{count}{letter}"));
    runs.collect()
}

fn timeline(ticks: &[Activity], limit: usize) -> String {
    let mut step = 1;
    loop {
        let text = timeline_by(ticks, step);
        if text.len() <= limit.max(SHORTEST_LIMIT) {
            return text;
        }
        step *= 2;
    }
}

/// Adds what `recording` shows of a snapshot's listed QPs and their processes. The snapshot may
/// already have the counters' part of a QP's progress.
pub fn add_progress(snapshot: &mut Snapshot, recording: &Recording) {
    let is_sampled = |card: &Name| recording.cards.contains(card);
    if snapshot.cards.iter().all(|it| is_sampled(&it.name)) {
        snapshot.host.sampled_ms = recording.length_ms();
    }
    let lines = snapshot.progress.drain(..);
    let mut lines: BTreeMap<_, _> = lines.map(|it| ((it.card, it.qpn), it)).collect();
    let mut processes: BTreeMap<u32, Vec<Activity>> = BTreeMap::new();
    for qp in &snapshot.qps {
        let key = (qp.card, qp.qpn, u64::from(qp.connected_at) as u32);
        let is_listed = !qp.state.is_empty() && is_sampled(&qp.card);
        let Some(track) = recording.tracks.get(&key).filter(|_| is_listed) else {
            continue;
        };
        let idle = || vec![Activity::default(); recording.ticks.into()];
        let process = processes.entry(qp.process).or_insert_with(idle);
        if track.bytes == 0 && track.states.is_empty() && qp.sent == 0 && qp.received == 0 {
            continue;
        }
        let line = lines.entry((qp.card, qp.qpn)).or_insert(Progress {
            card: qp.card,
            qpn: qp.qpn,
            ..Progress::default()
        });
        line.bytes = track.bytes;
        for (ticks, activity) in activities(track) {
            let ms: u32 = capped(ticks.len() as u64 * TICK_MS);
            line.busy_ms += ms * u32::from(activity.is_busy);
            line.waited_ms += ms * u32::from(activity.waits);
            for tick in &mut process[ticks] {
                tick.is_busy |= activity.is_busy;
                tick.waits |= activity.waits;
            }
        }
    }
    snapshot.progress = lines.into_values().collect();

    let limit = TIMELINE_LENGTH.min(ALL_TIMELINES_LENGTH / processes.len().max(1));
    for process in &mut snapshot.processes {
        if let Some(ticks) = processes.get(&process.number) {
            process.timeline = timeline(ticks, limit);
            process.waited_ms = ticks.iter().filter(|it| it.waits).count() as u64 * TICK_MS;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{
        model::{
            name::Word,
            rings::Record,
            snapshot::{Card, Process, QpRecord},
        },
        output::snapshot::to_lines,
    };

    /// Returns the snapshot of QPs with those scripts, of which a process has `share`. In its tick, `a`
    /// is an announcement, `d` data received, and `s` 1,000 bytes that are being sent.
    fn snapshot(scripts: &[&str], share: u32) -> Snapshot {
        let card = Name::new("ionic_0");
        let mut snapshot = Snapshot::default();
        snapshot.cards.push(Card {
            name: card,
            ..Card::default()
        });
        let mut recording = Recording {
            cards: vec![card],
            ..Recording::default()
        };
        for (place, script) in (0..).zip(scripts) {
            let mut record = Record {
                qpn: place + 2,
                bytes: 77,
                announcements: 5,
                ..Record::default()
            };
            for (tick, event) in (0..).zip(script.chars()) {
                record.is_busy = event == 's';
                record.bytes += 1000 * u64::from(event == 's');
                record.announcements += u32::from(event == 'a');
                record.received += u32::from(event == 'd');
                recording.advance_to(Duration::from_millis(TICK_MS * tick));
                recording.add(card, record);
            }
            snapshot.qps.push(QpRecord {
                card,
                qpn: record.qpn,
                process: place / share,
                state: Word::new("RTS"),
                ..QpRecord::default()
            });
            snapshot
                .processes
                .extend((place % share == 0).then(|| Process {
                    number: place / share,
                    ..Process::default()
                }));
        }
        add_progress(&mut snapshot, &recording);
        snapshot
    }

    #[test]
    fn a_qp_waits_from_an_announcement_until_the_data_that_answers_it() {
        for (script, timeline, waited_ms) in [
            ("..a..d..", "2i3w2i", 15),
            (".aa.d.d.", "1i5w1i", 25),
            // The data of an announcement from before the watch answers no later one.
            (".d.a.d.", "3i2w1i", 10),
            // Small messages that get no answer.
            (".a.a.a.", "6i", 0),
            (".a.a.d.", "3i2w1i", 10),
            (".a.ss.d", "1i2w2s1w", 25),
        ] {
            let found = snapshot(&[script], 1);
            assert_eq!(found.processes[0].timeline, timeline, "{script}");
            assert_eq!(found.processes[0].waited_ms, waited_ms, "{script}");
            assert_eq!(
                u64::from(found.progress[0].waited_ms),
                waited_ms,
                "{script}"
            );
        }
    }

    #[test]
    fn a_process_does_what_any_of_its_qps_does_and_an_idle_qp_has_no_line() {
        let found = snapshot(&[".a..d....", "...a..d..", ".....ss..", "........."], 4);
        let process = &found.processes[0];
        assert_eq!((&*process.timeline, process.waited_ms), ("1i4w2s1i", 25));
        let lines = found.progress.iter();
        let lines = lines.map(|it| (it.qpn, it.bytes, it.busy_ms, it.waited_ms));
        assert_eq!(
            Vec::from_iter(lines),
            [(2, 0, 0, 15), (3, 0, 0, 15), (4, 2000, 10, 0)]
        );
        assert_eq!(found.host.sampled_ms, 40);
    }

    #[test]
    fn a_coarser_timeline_keeps_each_letters_share() {
        let found = snapshot(&[&".ads".repeat(2500)], 1);
        let timeline = &found.processes[0].timeline;
        assert!((TIMELINE_LENGTH / 3..=TIMELINE_LENGTH).contains(&timeline.len()));
        let ticks = |letter| -> usize {
            let runs = timeline.split_inclusive(LETTERS);
            runs.filter_map(|run| run.strip_suffix(letter)?.parse::<usize>().ok())
                .sum()
        };
        assert_eq!(LETTERS.map(ticks).iter().sum::<usize>(), 9999);
        assert!(ticks('w').abs_diff(2500) <= 64 && ticks('s').abs_diff(2500) <= 64);
        assert_eq!(found.processes[0].waited_ms, 2500 * TICK_MS);
    }

    #[test]
    fn a_snapshot_of_2048_busy_qps_stays_under_2_mib() {
        let script = ".ads".repeat(100);
        for share in [1, 8] {
            let mut found = snapshot(&[script.as_str(); 2048], share);
            found.host.name = "gpu-node-1024.cluster.example".to_owned();
            let time = 1_798_617_600_000_u64.into();
            for qp in &mut found.qps {
                (qp.addr, qp.peer) = (Name::new("198.51.100.200"), Name::new("198.51.100.201"));
                (qp.peer_qpn, qp.udp_sport, qp.timeout, qp.retry_cnt) = (4000, 50_000, 20, 7);
                (qp.mtu, qp.posted, qp.posted_modulus) = (4096, 1000, 2048);
                (qp.created_at, qp.connected_at, qp.quiet_since) = (time, time, time);
                [qp.sq_psn, qp.rq_psn, qp.sent, qp.received] = [16_000_000; 4];
                qp.new_rx_packets = 16_000_000;
                [qp.tx_packets, qp.rx_packets] = [1 << 40; 2];
            }
            for process in &mut found.processes {
                (process.pid, process.name) = (4_000_000, "pt_main_thread".to_owned());
                (process.manager, process.job) = (Name::new("slurm"), "12345678".to_owned());
            }
            let length = to_lines(&found, u32::MAX).len();
            assert!(length < 2 << 20, "{length}");
        }
    }
}
