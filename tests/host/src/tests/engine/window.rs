// SPDX-License-Identifier: GPL-2.0

//! The limit on the commands in flight, one answer at a time.

#[allow(clippy::duplicate_mod, reason = "the type is private to the engine")]
#[path = "../../../../../src/stats/engine/window.rs"]
mod source;

use self::source::Window;
use super::{ms, NONE};

/// Returns a window that has opened to `size` at the moment 0, on answers that took 10 ms.
fn opened(size: usize) -> Window {
    let mut window = Window::default();
    assert_eq!(window.room(NONE, 0, 0), 2);
    (2..size).for_each(|in_flight| window.answered(NONE, ms(10), in_flight));
    window
}

fn size(window: &mut Window) -> usize {
    window.room(NONE, 1, 0) + 1
}

#[test]
fn it_opens_only_while_over_half_of_it_is_in_use() {
    for (in_flight, after) in [(4, 8), (5, 9)] {
        let mut window = opened(8);
        window.answered(NONE, ms(10), in_flight);
        assert_eq!(size(&mut window), after);
    }
    assert_eq!(size(&mut opened(40)), 32);
}

#[test]
fn it_closes_once_an_answer_has_queued_for_longer_than_it_takes() {
    for (before, latency, after) in [(8, 20, 9), (8, 21, 7), (3, 21, 2)] {
        let mut window = opened(before);
        window.answered(NONE, ms(latency), before);
        assert_eq!(size(&mut window), after);
    }
}

#[test]
fn it_starts_small_again_after_20_ms_of_rest() {
    for (rest, room) in [(19, 8), (20, 2)] {
        assert_eq!(opened(8).room(ms(rest), 0, 0), room);
    }
    assert_eq!(opened(8).room(ms(20), 1, 0), 7);
}

#[test]
fn a_verb_closes_it_to_one_for_20_ms_unless_that_was_before_a_rest() {
    let mut window = opened(8);
    assert_eq!([1, 20, 21].map(|now| window.room(ms(now), 1, 1)), [0, 0, 1]);
    assert_eq!(opened(8).room(ms(20), 0, 1), 2);
}
