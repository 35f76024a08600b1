// SPDX-License-Identifier: GPL-2.0

//! How long each kind of reader waits for a sick card, and what is counted then.

use std::time::Duration;

use super::{card::Fate, count_on_all, ms, with_set, Host, NONE, WIDE};
use crate::stats::engine::{Failure, Runtime, Target, View, Width};

/// Returns the failed refreshes, the failed reads of QPs and the timeouts since the last call.
fn failures(host: &Host) -> [u64; 3] {
    let errors = host.take_errors();
    [
        errors.refresh_failures,
        errors.qp_read_failures,
        errors.timeouts,
    ]
}

fn read_qp(host: &mut Host, qp: u32) -> Duration {
    host.call(move |thread| _ = thread.read_qp(qp))
}

#[test]
fn lost_reads_of_qps_are_waited_for_once_though_the_port_answers() {
    let (mut host, _) = with_set(1000, ms(1), WIDE);
    let mut waits = Vec::new();
    for qp in 0..1000 {
        host.card().fates.clear();
        assert_eq!(host.read(Target::Port, NONE), ms(1));
        host.card().fates.push_back(Fate::Lost);
        waits.push(read_qp(&mut host, qp));
    }
    assert_eq!(waits[0], ms(1250));
    assert!(waits[1..].iter().all(|&wait| wait <= ms(20)));

    host.read(Target::Port, NONE);
    read_qp(&mut host, 0);
    host.card().fates.push_back(Fate::Late(ms(500)));
    assert_eq!(
        read_qp(&mut host, 1),
        ms(501),
        "one answer restores the patience"
    );
}

#[test]
fn a_silent_port_shortens_the_wait_for_qps_until_anything_is_answered() {
    for (is_answered, wait) in [(false, 20), (true, 1250)] {
        let (mut host, _) = with_set(2, ms(1), WIDE);
        host.card().fates.push_back(Fate::Lost);
        host.read(Target::Port, NONE);
        host.pass(ms(2000));
        if is_answered {
            read_qp(&mut host, 0);
        }
        host.card().fates.push_back(Fate::Lost);
        assert_eq!(read_qp(&mut host, 1), ms(wait));
    }
}

#[test]
fn each_failure_is_counted_once_and_named() {
    for (fate, failure, timeouts) in [
        (Fate::Refused, Failure::Refused, 0),
        (Fate::Lost, Failure::Silent, 1),
    ] {
        for (target, counted) in [
            (Target::Port, [1, 0]),
            (Target::Set(1), [1, 0]),
            (Target::Qp(0), [0, 1]),
        ] {
            let (mut host, _) = with_set(1, ms(1), WIDE);
            host.card().fates.push_back(fate);
            host.read(target, NONE);
            host.pass(ms(5000));
            assert_eq!(host.world.errors.borrow().last, Some((target, failure)));
            assert_eq!(
                failures(&host),
                [counted[0], counted[1], timeouts],
                "{fate:?} {target:?}"
            );
        }
    }
}

#[test]
fn a_refusal_is_named_in_any_buffer() {
    let (mut host, set) = with_set(2, ms(1), WIDE);
    host.card().fates = [Fate::Answered, Fate::Refused].into();
    host.read(Target::Set(set), NONE);
    let last = host.world.errors.borrow().last;
    assert_eq!(last, Some((Target::Set(set), Failure::Refused)));
}

#[test]
fn a_failed_read_of_the_timer_is_counted() {
    for (fate, timeouts) in [(Fate::Refused, 0), (Fate::Lost, 1)] {
        let (mut host, _) = with_set(1, ms(1), [Width::Bits64, Width::Bits8]);
        host.card().fates.push_back(fate);
        host.pass(ms(5000));
        assert_eq!(failures(&host), [1, 0, timeouts]);
    }
}

#[test]
fn a_stop_ends_the_waits_and_is_no_timeout() {
    let (mut host, set) = with_set(3, ms(100), WIDE);
    for target in [Target::Port, Target::Set(set)] {
        host.begin(target, NONE);
    }
    host.card().is_stopped = true;
    host.pass(ms(21));
    assert!(host.is_idle());
    assert_eq!(failures(&host), [2, 0, 0]);
}

#[test]
fn a_dump_without_room_waits_for_an_answer_or_else_fails() {
    let (mut host, set) = with_set(5, ms(10), WIDE);
    count_on_all(&host, 1);
    host.begin(Target::Set(set), NONE);
    host.card().has_no_room = true;
    host.pass(ms(15));
    host.card().has_no_room = false;
    host.pass(ms(100));
    assert_eq!((host.set(set), failures(&host)), ([5; 2], [0; 3]));

    host.card().has_no_room = true;
    for target in [Target::Port, Target::Set(set), Target::Qp(0)] {
        assert_eq!(host.read(target, NONE), NONE);
        assert_eq!(host.take_errors().last, Some((target, Failure::NoRoom)));
    }
}

#[test]
fn a_dump_on_a_silent_card_sends_no_more() {
    let (mut host, set) = with_set(100, ms(1), WIDE);
    host.card().fates.extend([Fate::Lost; 100]);
    assert_eq!(host.read(Target::Set(set), NONE), ms(200));
    host.pass(ms(10_000));
    assert_eq!(host.card().qp_commands, 2);
}

#[test]
fn a_slow_card_is_waited_for_twice_its_last_time() {
    let (mut host, set) = with_set(1, ms(300), WIDE);
    read_qp(&mut host, 0);
    host.card().fates.push_back(Fate::Lost);
    assert_eq!(host.read(Target::Set(set), NONE), ms(600));
}

#[test]
fn a_verb_waits_for_as_long_as_the_backlog_in_front_of_it_moves() {
    let (mut host, _) = with_set(5, ms(1), WIDE);
    host.card().fates.extend([Fate::Late(ms(999)); 4]);
    for qp in 0..4 {
        host.spawn(move |thread| _ = thread.read_qp(qp));
    }
    assert_eq!(read_qp(&mut host, 4), ms(4001));
    assert_eq!(failures(&host), [0; 3]);
}

#[test]
fn a_kill_ends_a_dump_and_no_other_wait() {
    let (mut host, set) = with_set(10, ms(10), WIDE);
    count_on_all(&host, 1);
    host.world.is_killed.set(true);
    assert_eq!(host.read(Target::Set(set), NONE), NONE);
    host.pass(ms(200));
    assert_eq!(host.set(set), [10; 2], "the worker finishes it");
    assert_eq!(
        [host.read(Target::Port, NONE), read_qp(&mut host, 0)],
        [ms(10); 2]
    );
}

#[test]
fn values_that_fall_unannounced_are_counted() {
    let (mut host, set) = with_set(1, ms(1), WIDE);
    for values in [[9, 9], [1, 2]] {
        host.card().port = values;
        host.card().qps[0] = values;
        host.read(Target::Port, NONE);
        host.read(Target::Set(set), NONE);
    }
    assert_eq!((host.take_errors().values_fell, host.set(set)), (4, [9; 2]));
}

#[test]
fn a_late_answer_is_not_given_to_the_next_qp_with_that_number() {
    let (mut host, set) = with_set(1, ms(1), WIDE);
    count_on_all(&host, 5);
    host.card().fates.push_back(Fate::Late(ms(2000)));
    read_qp(&mut host, 0);
    host.pass(ms(1000));
    host.engine().remove_qp(0);
    assert_eq!(host.engine().sets.get(set).unwrap().len, 0);
    host.card().qps.clear();
    let successor = host.add_qp();
    read_qp(&mut host, successor);
    assert_eq!(host.qp(0)[0], 0);
}

#[test]
fn the_patience_of_a_verb_runs_from_the_last_answer_in_front_of_it() {
    let (mut host, _) = with_set(2, ms(1), WIDE);
    host.card()
        .fates
        .extend([Fate::Late(ms(99)), Fate::Late(ms(1199))]);
    host.spawn(|thread| _ = thread.read_qp(0));
    assert_eq!((read_qp(&mut host, 1), failures(&host)), (ms(1300), [0; 3]));
}

#[test]
fn a_command_that_a_reader_gives_up_on_is_a_timeout_even_if_it_is_answered() {
    let (mut host, _) = with_set(2, ms(1), WIDE);
    host.card().fates.push_back(Fate::Late(ms(500)));
    host.begin(Target::Port, NONE);
    for qp in 0..2 {
        host.spawn(move |thread| _ = thread.read_qp(qp));
    }
    host.pass(ms(1000));
    assert_eq!(failures(&host), [1, 0, 1]);
}

#[test]
fn verbs_send_a_silent_card_one_command_at_a_time() {
    let (mut host, _) = with_set(10, ms(1), WIDE);
    host.card().fates.extend([Fate::Lost; 10]);
    let waits: Duration = (0..10).map(|qp| read_qp(&mut host, qp)).sum();
    assert_eq!((waits, host.card().qp_commands), (ms(1270), 2));
}
