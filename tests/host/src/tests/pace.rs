// SPDX-License-Identifier: GPL-2.0

//! Pacing, on a clock that the tests turn.

use std::{collections::VecDeque, time::Duration};

use crate::counters::pace::{Freshness, Patience, Window};

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[test]
fn values_are_reused_from_the_end_of_a_refresh_and_aged_from_its_start() {
    let mut freshness = Freshness::new(ms(0));
    assert!(freshness.is_due(ms(0)));
    freshness.sampled(ms(100));
    freshness.tried(ms(300));
    assert!(!freshness.is_due(ms(339)));
    assert!(freshness.is_due(ms(340)));

    freshness.tried(ms(400));
    assert!(!freshness.is_due(ms(410)));
    assert_eq!(freshness.age(ms(410)), ms(310));
}

#[test]
fn a_silent_source_is_waited_for_in_full_once() {
    let mut patience = Patience::default();
    let mut waits = Vec::new();
    for now in (0..20_000).step_by(10).map(ms) {
        if let Some(allowance) = patience.allowance(now, !waits.is_empty()) {
            patience.gave_up(now, allowance);
            waits.push(allowance);
        }
    }
    assert_eq!(waits[0], Patience::FULL);
    assert_eq!(waits[1..], [Patience::BRIEF; 19]);
}

#[test]
fn patience_returns_with_a_prompt_answer_or_with_time() {
    let mut patience = Patience::default();
    patience.gave_up(ms(0), Patience::FULL);
    assert_eq!(patience.allowance(ms(10), false), Some(Patience::BRIEF));
    patience.gave_up(ms(4000), Patience::BRIEF);
    assert_eq!(patience.allowance(ms(5000), false), Some(Patience::FULL));
    patience.answered();
    assert_eq!(patience.allowance(ms(10), false), Some(Patience::FULL));
}

/// Runs 1,000 commands, and returns how many were in flight at most.
fn deepest_queue(cost: Duration, serial: bool, urgent_work: bool) -> usize {
    let mut window = Window::new();
    window.begin(ms(0), 0);
    let mut flying = VecDeque::new();
    let (mut now, mut busy_until, mut deepest) = (ms(0), ms(0), 0);
    for step in 1..=1000 {
        while flying.len() < window.limit(now, if urgent_work { step } else { 0 }) {
            busy_until = if serial { busy_until.max(now) } else { now } + cost;
            flying.push_back((now, busy_until));
        }
        deepest = deepest.max(flying.len());
        let (asked, answered) = flying[0];
        now = answered;
        window.answered(answered - asked, flying.len());
        flying.pop_front();
    }
    deepest
}

#[test]
fn the_window_opens_for_a_source_that_overlaps_commands() {
    for cost in [ms(1) / 20, ms(1) / 2, ms(50)] {
        assert_eq!(deepest_queue(cost, false, false), Window::MAX);
    }
}

#[test]
fn the_window_stays_small_for_a_slow_serial_source() {
    assert!(deepest_queue(ms(1) / 2, true, false) <= 12);
    assert!(deepest_queue(ms(50), true, false) <= 6);
}

#[test]
fn the_window_yields_to_urgent_work() {
    for serial in [false, true] {
        assert_eq!(deepest_queue(ms(1) / 2, serial, true), 1);
    }
}

#[test]
fn the_window_starts_small_again_after_a_pause() {
    let mut window = Window::new();
    for _ in 0..Window::MAX {
        let in_flight = window.limit(ms(0), 0);
        window.answered(ms(1), in_flight);
    }
    window.begin(ms(5), 0);
    assert_eq!(window.limit(ms(5), 0), Window::MAX);
    window.begin(ms(500), 9);
    assert_eq!(window.limit(ms(500), 9), 2);
}
