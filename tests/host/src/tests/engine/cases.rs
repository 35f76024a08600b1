// SPDX-License-Identifier: GPL-2.0

//! What the manual says of the engine, one claim at a time.

use std::time::Duration;

use super::{
    card::{Card, Fate},
    count_on_all, counts, ms, with_set, with_set_in, Host, NONE, WIDE,
};
use crate::stats::engine::{Presence, Runtime, Target, View, Width, BUFFERS};

#[test]
fn a_set_of_20_000_is_summed_in_the_firmwares_time_and_the_port_takes_one_command() {
    let (mut host, set) = with_set(20_000, ms(1), WIDE);
    count_on_all(&host, 3);
    assert_eq!(host.read(Target::Set(set), NONE), ms(20_000));
    assert_eq!(host.read(Target::Port, NONE), ms(1));
    assert_eq!((host.set(set), host.port()), ([60_000; 2], [3; 2]));
    let card = host.card();
    assert_eq!((card.qp_commands, card.port_commands), (20_000, 1));
}

#[test]
fn values_are_reused_for_their_lifespan_from_the_end_of_a_refresh() {
    let (mut host, set) = with_set(1, ms(100), WIDE);
    for target in [Target::Port, Target::Set(set)] {
        assert_eq!(host.read(target, ms(40)), ms(100));
        host.pass(ms(39));
        assert_eq!(host.read(target, ms(40)), NONE);
        assert_eq!(host.read(target, NONE), ms(100));
        host.pass(ms(40));
        assert_eq!(host.read(target, ms(40)), ms(100));
    }
}

#[test]
fn the_age_of_values_runs_from_the_start_of_their_refresh() {
    let (mut host, _) = with_set(0, ms(100), WIDE);
    let start = host.now();
    host.read(Target::Port, NONE);
    host.card().fates.push_back(Fate::Refused);
    host.read(Target::Port, NONE);
    assert_eq!(host.engine().port_refresh.sampled, start);
}

#[test]
fn a_silent_card_is_waited_for_in_full_once() {
    let (mut host, _) = with_set(0, ms(1), WIDE);
    host.card().fates.extend([Fate::Lost; 100]);
    let mut waits = Vec::new();
    while host.now() < ms(20_000) {
        waits.extend(Some(host.read(Target::Port, NONE)).filter(|wait| !wait.is_zero()));
        host.pass(ms(10));
    }
    assert_eq!(waits[0], ms(200));
    assert_eq!(waits[1..], [ms(20); 15]);
}

#[test]
fn a_spell_of_losses_that_uses_up_the_buffers_ends_like_any_other() {
    let (mut host, set) = with_set(3, ms(50), WIDE);
    host.card().fates.extend([Fate::Lost; 10 * BUFFERS]);
    while !host.card().fates.is_empty() {
        count_on_all(&host, 1);
        host.read(Target::Port, NONE);
        host.read(Target::Set(set), NONE);
        host.pass(ms(100));
    }
    assert_eq!((host.port(), host.set(set)), ([0; 2], [0; 2]));
    let end = host.now();
    let count = host.card().port[0];
    while (host.port(), host.set(set)) != ([count; 2], [3 * count; 2]) {
        host.pass(ms(100));
        host.read(Target::Port, NONE);
        host.read(Target::Set(set), NONE);
        assert!(host.now() - end < ms(2000));
    }
}

#[test]
fn the_port_moves_with_the_first_answer_after_a_stall_and_the_backlog_drains() {
    // Nobody waits for an answer that was given up on, so the next period of 400 ms finds it.
    for (stall, moves_at) in [(10_000, 11_400), (100_000, 300_000)] {
        let (mut host, _) = with_set(0, ms(1000), [Width::Bits8; 2]);
        host.pass(ms(300));
        host.card().fates.push_back(Fate::Late(ms(stall)));
        host.pass(ms(1300));
        count_on_all(&host, 5);
        host.pass(ms(moves_at));
        assert_eq!(host.port(), [5; 2], "{stall}");
        host.pass(ms(stall));
        assert!(host.card().backlog() <= 1);
    }
}

#[test]
fn a_stopped_card_keeps_nobody_waiting() {
    let (mut host, set) = with_set(3, ms(50), WIDE);
    host.card().is_stopped = true;
    for target in [Target::Port, Target::Set(set), Target::Qp(0)] {
        assert_eq!(host.read(target, NONE), NONE);
    }
}

#[test]
fn a_narrow_port_counter_keeps_its_rate_whatever_the_sets_do() {
    for latency in [ms(1), ms(10), ms(50), ms(100)] {
        let (mut host, set) = with_set(256, latency, [Width::Bits8; 2]);
        for _ in 0..250 * 30 {
            if host.is_idle() {
                host.begin(Target::Set(set), NONE);
            }
            host.card().port[1] += 1;
            host.pass(ms(4));
        }
        host.pass(ms(1000));
        assert_eq!(host.port()[1], 250 * 30, "at {latency:?} a command");
    }
}

#[test]
fn narrow_qp_counters_keep_their_rate_over_the_number_of_qps() {
    for (qps, per_second) in [(1, 250), (128, 250), (256, 250), (512, 125), (1024, 62)] {
        let (mut host, set) = with_set(qps, ms(1), [Width::Bits64, Width::Bits8]);
        for _ in 0..20 * per_second {
            count_on_all(&host, 1);
            host.pass(ms(1000) / per_second);
        }
        host.read(Target::Set(set), NONE);
        assert_eq!(
            host.set(set),
            [u64::from(20 * per_second * qps); 2],
            "{qps} QPs"
        );
    }
}

#[test]
fn no_timer_runs_without_narrow_values() {
    let (mut host, _) = with_set(5, ms(1), WIDE);
    host.pass(ms(5000));
    let card = host.card();
    assert_eq!(
        (
            card.port_commands,
            card.qp_commands,
            host.world.work_due.get()
        ),
        (0, 0, None)
    );
}

#[test]
fn the_raw_view_of_a_set_sums_its_present_members() {
    let (mut host, set) = with_set_in(View::Raw, 2, ms(1), [Width::Bits64, Width::Bits8]);
    host.card().qps = vec![[7, 256 + 3], [1, 40]];
    host.read(Target::Set(set), NONE);
    assert_eq!(host.set(set), [8, 43]);
    host.engine().sets.leave(1);
    host.read(Target::Set(set), NONE);
    assert_eq!(host.set(set), [7, 3]);
}

/// Dumps 1,000 QPs, and returns how many commands were in flight at most.
fn deepest_queue(latency: Duration, overlaps: bool, beside_verbs: bool) -> usize {
    let (mut host, set) = with_set(1000, latency, WIDE);
    host.card().overlaps = overlaps;
    host.begin(Target::Set(set), NONE);
    for step in 0.. {
        if host.is_idle() {
            break;
        } else if step < 5 {
            host.card().deepest_queue = 0;
        }
        host.card().verb_commands += u64::from(beside_verbs);
        host.step(Duration::MAX);
    }
    let deepest = host.card().deepest_queue;
    deepest
}

#[test]
fn a_dump_uses_a_deep_queue_only_on_firmware_that_overlaps_commands() {
    for latency in [ms(1) / 20, ms(1) / 2, ms(50)] {
        assert_eq!(deepest_queue(latency, true, false), 32);
    }
    assert!(deepest_queue(ms(1) / 2, false, false) <= 12);
    assert!(deepest_queue(ms(50), false, false) <= 6);
}

#[test]
fn a_dump_gives_way_to_verbs() {
    for overlaps in [false, true] {
        assert_eq!(deepest_queue(ms(1) / 2, overlaps, true), 1);
    }
}

#[test]
fn beside_verbs_a_dump_pauses_for_its_first_second_with_or_without_its_reader() {
    for is_killed in [false, true] {
        let (mut host, set) = with_set(1000, ms(1), WIDE);
        host.card().overlaps = true;
        host.world.is_killed.set(is_killed);
        host.begin(Target::Set(set), NONE);
        let mut commands_in = |time| {
            host.card().qp_commands = 0;
            for _ in 0..time {
                host.card().verb_commands += 1;
                host.pass(ms(1));
            }
            let commands = host.card().qp_commands;
            commands
        };
        assert_eq!([500, 500, 500].map(&mut commands_in), [100, 100, 500]);
    }
}

/// Stops the card as the driver does, and starts it again with QP 0 alone.
fn restart(host: &mut Host, clears_the_port: bool) {
    host.call(|thread| thread.read_before_reset());
    host.card().is_stopped = true;
    host.call(|thread| thread.note_reset(0));
    host.pass(ms(1000));
    let mut card = host.card();
    // The card fails a test that asks about a QP which it does not have.
    card.qps = vec![[0; 2]];
    if clears_the_port {
        card.port = [0; 2];
    }
    card.is_stopped = false;
    drop(card);
    host.call(|thread| thread.resume());
}

#[test]
fn each_event_is_counted_once_across_a_restart() {
    for (clears_the_port, width) in [false, true]
        .into_iter()
        .flat_map(|clears| [(clears, Width::Bits64), (clears, Width::Bits8)])
    {
        let (mut host, set) = with_set(3, ms(1), [width; 2]);
        count_on_all(&host, 5);
        restart(&mut host, clears_the_port);
        count_on_all(&host, 7);
        host.read(Target::Port, NONE);
        host.read(Target::Set(set), NONE);
        assert_eq!((host.port(), host.set(set)), ([12; 2], [22; 2]));
        assert_eq!(host.call(|thread| thread.read_last(&[1])), NONE);
        assert!(!host.engine().sets.leave(1).unwrap().is_exact);
        let errors = host.take_errors();
        assert_eq!((errors.values_fell, errors.qp_read_failures), (0, 0));
    }
}

#[test]
fn a_qp_that_a_restart_has_removed_is_never_asked_about() {
    let (mut host, _) = with_set(2, ms(1), WIDE);
    restart(&mut host, false);
    host.engine().set_presence(1, Presence::Stays);
    assert_eq!(host.read(Target::Qp(1), NONE), NONE);
}

/// Returns the time of the reads before a reset, and how many QPs the job and the peer then lack.
fn read_before_reset(host: &mut Host) -> (Duration, [u64; 2]) {
    host.engine().keeps_totals = true;
    let time = host.call(|thread| thread.read_before_reset());
    (time, [host.job.unread(), host.peer.unread()])
}

#[test]
fn a_reset_waits_for_a_firmware_that_answers_for_ten_seconds() {
    let (mut host, _) = with_set(3000, ms(1), WIDE);
    count_on_all(&host, 1);
    assert_eq!(read_before_reset(&mut host), (ms(3002), [0; 2]));
    assert_eq!(counts(&host.job), [3000; 2]);

    let (mut host, _) = with_set(1500, ms(10), WIDE);
    count_on_all(&host, 1);
    let (time, [unread, _]) = read_before_reset(&mut host);
    assert!((ms(10_000)..ms(10_100)).contains(&time), "{time:?}");
    assert_eq!(counts(&host.job)[0] + unread, 1500);
}

#[test]
fn a_reset_does_not_wait_for_a_mute_firmware_and_marks_what_is_lost() {
    let (mut host, _) = with_set(100, ms(1), WIDE);
    host.card().fates.extend([Fate::Lost; 200]);
    assert_eq!(read_before_reset(&mut host), (ms(400), [100; 2]));
}

#[test]
fn a_refused_qp_keeps_no_other_from_its_last_read() {
    let (mut host, _) = with_set(100, ms(1), WIDE);
    count_on_all(&host, 1);
    host.card().fates = [Fate::Answered, Fate::Refused].into();
    assert_eq!(read_before_reset(&mut host).1, [1; 2]);
    assert_eq!(counts(&host.job), [99; 2]);
}

#[test]
fn traffic_during_the_last_reads_marks_every_qp_that_runs() {
    let (mut host, _) = with_set(10, ms(1), WIDE);
    host.add_idle_qp();
    host.engine().keeps_totals = true;
    host.spawn(|thread| thread.read_before_reset());
    host.pass(ms(5));
    count_on_all(&host, 1);
    host.pass(ms(100));
    assert_eq!(host.job.unread(), 10);
}

#[test]
fn a_read_of_the_port_from_before_the_last_answer_shows_no_idle_card() {
    let (mut host, _) = with_set(1, ms(10), WIDE);
    count_on_all(&host, 1);
    host.engine().keeps_totals = true;
    host.spawn(|thread| thread.read_before_reset());
    host.pass(ms(15));
    host.begin(Target::Port, NONE);
    host.card().fates.push_back(Fate::Refused);
    host.pass(ms(100));
    assert_eq!(host.job.unread(), 1);
}

#[test]
fn what_was_lost_before_a_restart_does_not_cut_the_waits_after_it() {
    let (mut host, _) = with_set(1, ms(1), WIDE);
    host.card().fates.extend([Fate::Lost; 2]);
    restart(&mut host, false);
    host.card().fates.push_back(Fate::Late(ms(100)));
    count_on_all(&host, 5);
    host.read(Target::Qp(0), NONE);
    assert_eq!(host.qp(0)[0], 5);
}
