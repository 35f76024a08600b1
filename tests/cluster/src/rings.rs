// SPDX-License-Identifier: GPL-2.0

//! What a host makes of its samples of the rings. Only those that show a change are taken.

use std::{fmt::Write, ops::Range, time::Duration};

use crate::cluster::Cluster;

pub const TICK_MS: u64 = 5;
const LONGEST_TIMELINE: usize = 600;

/// What a QP's rings show.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Rings {
    /// The data that is posted and not completed.
    pub incomplete: u64,
    /// The announcements that were posted, less the data that was received.
    pub unanswered: i64,
}

#[derive(Clone, Copy)]
pub struct Change {
    /// The first sample that shows it.
    tick: u64,
    rings: Rings,
}

/// The ticks in which a QP was busy, and those in which it waited.
#[derive(Default)]
pub struct Spans {
    pub busy: Vec<Range<u64>>,
    pub waiting: Vec<Range<u64>>,
}

/// A letter of a timeline, and for how many ticks it holds.
type Run = (u64, char);

pub fn ticks_in(time: Duration) -> u64 {
    time.as_millis() as u64 / TICK_MS
}

pub fn total_ms(spans: &[Range<u64>]) -> u64 {
    TICK_MS * spans.iter().map(|it| it.end - it.start).sum::<u64>()
}

impl Cluster<'_> {
    /// Has the next sample see the QP's rings as they are now, if its host is being watched.
    pub fn sample_rings(&mut self, id: usize) {
        let qp = &mut self.qps[id];
        let Some(start) = self.hosts[self.cards[qp.card].host].watched_since else {
            return;
        };
        let tick = ((self.now - start).as_nanos() as u64).div_ceil(TICK_MS * 1_000_000);
        // The first sample was taken before all else that happens at its time.
        let tick = tick.max(u64::from(!qp.changes.is_empty()));
        qp.changes.pop_if(|it| it.tick == tick);
        let rings = qp.rings;
        if qp.changes.last().is_none_or(|it| it.rings != rings) {
            qp.changes.push(Change { tick, rings });
        }
    }
}

impl Spans {
    /// The watch has the samples from 0 to `ticks`.
    pub fn of(changes: &[Change], ticks: u64) -> Self {
        let changes = &changes[..changes.partition_point(|it| it.tick <= ticks)];
        let mut open = vec![0; changes.len()];
        for (index, pair) in changes.windows(2).enumerate() {
            let rise = pair[1].rings.unanswered - pair[0].rings.unanswered;
            open[index + 1] = (open[index] + rise).max(0);
        }

        // An announcement counts only if data answers it later in the watch.
        let mut spans = Self::default();
        let (mut end, mut least_open) = (ticks, i64::MAX);
        for (change, open) in changes.iter().zip(open).rev() {
            least_open = least_open.min(open);
            if open > least_open {
                spans.waiting.push(change.tick..end);
            }
            if change.rings.incomplete > 0 {
                spans.busy.push(change.tick..end);
            }
            end = change.tick;
        }
        spans
    }
}

/// Returns the `timeline` and the `waited_ms` of a process that has these QPs.
pub fn timeline<'a>(qps: impl Iterator<Item = &'a Spans>, ticks: u64) -> (String, u64) {
    // Each has a tick, and how the numbers of busy and of waiting QPs change in it.
    let mut edges = vec![(ticks, 0, 0)];
    for Spans { busy, waiting } in qps {
        edges.extend(
            busy.iter()
                .flat_map(|it| [(it.start, 1, 0), (it.end, -1, 0)]),
        );
        edges.extend(
            waiting
                .iter()
                .flat_map(|it| [(it.start, 0, 1), (it.end, 0, -1)]),
        );
    }
    edges.sort_unstable_by_key(|it| it.0);

    let mut runs = Vec::new();
    let (mut now, mut busy, mut waiting, mut waited) = (0, 0, 0, 0);
    for (tick, more_busy, more_waiting) in edges {
        let letter = match (busy, waiting) {
            (0, 0) => 'i',
            (0, _) => 'w',
            _ => 's',
        };
        append(&mut runs, (tick - now, letter));
        if waiting > 0 {
            waited += tick - now;
        }
        (now, busy, waiting) = (tick, busy + more_busy, waiting + more_waiting);
    }

    let (mut text, mut grain) = (text_of(&runs), 1);
    while text.len() > LONGEST_TIMELINE {
        grain *= 2;
        text = text_of(&coarser(&runs, grain));
    }
    (text, waited * TICK_MS)
}

fn append(runs: &mut Vec<Run>, (ticks, letter): Run) {
    match runs.last_mut() {
        Some(last) if last.1 == letter => last.0 += ticks,
        _ if ticks > 0 => runs.push((ticks, letter)),
        _ => {}
    }
}

/// Gives each `grain` ticks the letter that has had the least of its due, so each keeps its share.
fn coarser(runs: &[Run], grain: usize) -> Vec<Run> {
    let letters = |&(ticks, letter): &Run| std::iter::repeat_n(letter, ticks as usize);
    let letters: Vec<char> = runs.iter().flat_map(letters).collect();
    let mut due = [('i', 0), ('w', 0), ('s', 0)];
    let mut coarse = Vec::new();
    for chunk in letters.chunks(grain) {
        for (letter, ticks) in &mut due {
            *ticks += chunk.iter().filter(|&it| it == letter).count() as i64;
        }
        let (letter, ticks) = due
            .iter_mut()
            .max_by_key(|it| it.1)
            .expect("there are three");
        *ticks -= chunk.len() as i64;
        append(&mut coarse, (chunk.len() as u64, *letter));
    }
    coarse
}

fn text_of(runs: &[Run]) -> String {
    let mut text = String::new();
    for (ticks, letter) in runs {
        write!(text, "{ticks}{letter}").expect("a string takes all");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(changes: &[(u64, u64, i64)], ticks: u64) -> Spans {
        let change = |&(tick, incomplete, unanswered)| Change {
            tick,
            rings: Rings {
                incomplete,
                unanswered,
            },
        };
        Spans::of(&changes.iter().map(change).collect::<Vec<_>>(), ticks)
    }

    #[test]
    fn only_announcements_that_the_watch_sees_posted_and_answered_are_waits() {
        let receiver = spans(
            &[(0, 0, 2), (3, 0, 0), (10, 0, 1), (14, 0, 0), (18, 0, 1)],
            20,
        );
        assert_eq!(
            timeline([&receiver].into_iter(), 20),
            ("10i4w6i".to_owned(), 20)
        );
    }

    #[test]
    fn sending_hides_a_wait_in_the_timeline_but_not_in_its_sum() {
        let receiver = spans(&[(0, 0, 0), (2, 0, 1), (8, 0, 0)], 10);
        let sender = spans(&[(0, 0, 0), (5, 1, 0), (11, 0, 0)], 10);
        let both = [&receiver, &sender].into_iter();
        assert_eq!(timeline(both, 10), ("2i3w5s".to_owned(), 30));
    }

    #[test]
    fn a_long_timeline_is_made_coarser_and_keeps_its_length() {
        let changes: Vec<_> = (0..9000).map(|tick| (tick, tick / 3 % 2, 0)).collect();
        let (text, _) = timeline([&spans(&changes, 9000)].into_iter(), 9000);
        let counts = text.split_terminator(['i', 's']);
        assert_eq!(
            counts.map(|it| it.parse::<u64>().unwrap()).sum::<u64>(),
            9000
        );
        assert!(text.len() <= LONGEST_TIMELINE);
    }
}
