// SPDX-License-Identifier: GPL-2.0

//! What the verbs of a QP cost, and whom its counts go to.

use super::{
    card::{Card, Fate},
    count_on_all, counts, ms, with_set, Host, NONE, WIDE,
};
use crate::{
    prelude::{KVec, EINVAL},
    stats::engine::{Field, Order, Presence, Runtime, Sum, Target, View, Width, EVERY_QP, LAG},
};

const NARROW: [Width; 2] = [Width::Bits64, Width::Bits32];

/// Returns a host with one running QP, number 0, which is in no set.
fn with_qp(keeps_totals: bool, widths: [Width; 2]) -> Host {
    let (mut host, _) = with_set(0, ms(1), widths);
    host.engine().keeps_totals = keeps_totals;
    host.add_qp();
    host
}

fn scrape(host: &mut Host) {
    host.read(Target::Set(EVERY_QP), NONE);
}

/// Returns how many reads of QPs `act` causes.
fn cost(host: &mut Host, act: impl FnOnce(&mut Host)) -> usize {
    host.card().qp_commands = 0;
    act(host);
    let commands = host.card().qp_commands;
    commands
}

fn reset(host: &mut Host, clears: bool) {
    host.call(move |thread| {
        let clear = || {
            if clears {
                thread.world.card.borrow_mut().qps[0] = [0; 2];
            }
            Ok(())
        };
        thread.reset(0, clear).unwrap();
    });
}

#[test]
fn one_read_serves_the_set_the_job_and_the_peer() {
    let (mut host, set) = with_set(2, ms(1), WIDE);
    host.engine().keeps_totals = true;
    count_on_all(&host, 5);
    let end = |host: &mut Host| _ = host.call(|thread| thread.read_last(&[0]));
    assert_eq!(cost(&mut host, end), 1);
    let left = host.engine().sets.leave(0).unwrap();
    assert_eq!(
        (left.set, &left.counts[..], left.is_exact),
        (set, &[5, 5][..], true)
    );
    assert_eq!((counts(&host.job), counts(&host.peer)), ([5; 2], [5; 2]));
    host.read(Target::Set(set), NONE);
    assert_eq!(
        (host.set(set), host.engine().sets.get(set).unwrap().len),
        ([10; 2], 1)
    );
}

#[test]
fn the_end_of_a_qp_is_read_only_if_somebody_wants_it() {
    for (keeps_totals, reads) in [(false, 0), (true, 1)] {
        let mut host = with_qp(keeps_totals, WIDE);
        let end = |host: &mut Host| _ = host.call(move |thread| thread.read_last(&[0]));
        assert_eq!(cost(&mut host, end), reads);
    }
}

#[test]
fn the_last_reads_of_many_qps_overlap_and_one_that_fails_spoils_no_other() {
    let (mut host, _) = with_set(0, ms(10), WIDE);
    host.engine().keeps_totals = true;
    let mut qps = vec![host.add_idle_qp()];
    qps.extend((0..11).map(|_| host.add_qp()));
    count_on_all(&host, 5);
    host.card().overlaps = true;
    host.card().fates = [Fate::Answered, Fate::Refused].into();
    let again = qps.clone();
    assert_eq!(host.call(move |it| it.read_last(&qps)), LAG + ms(20));
    host.call(move |thread| thread.read_last(&again));
    assert_eq!(host.card().qp_commands, 11);
    assert_eq!(host.card().deepest_queue, 7);
    assert_eq!(host.take_errors().qp_read_failures, 1);
    assert_eq!(counts(&host.job), [50; 2]);
}

#[test]
fn the_end_of_a_qp_leaves_no_read_of_it_in_flight() {
    let mut host = with_qp(false, WIDE);
    for _ in 0..2 {
        host.spawn(|thread| thread.refresh_qps(&[0]));
    }
    host.call(|thread| thread.read_last(&[0]));
    assert_eq!(host.card().backlog(), 0);
    assert_eq!(cost(&mut host, |host| host.pass(ms(100))), 0);
}

#[test]
fn a_qp_that_is_leaving_is_passed_over_until_it_stays() {
    let mut host = with_qp(true, NARROW);
    host.call(|thread| thread.read_last(&[0]));
    let watch = |host: &mut Host| {
        scrape(host);
        host.pass(ms(400));
    };
    assert_eq!(cost(&mut host, watch), 0);
    let ask = |host: &mut Host| _ = host.call(|thread| thread.refresh_qps(&[0]));
    assert_eq!(cost(&mut host, ask), 0);
    host.engine().set_presence(0, Presence::Stays);
    assert_eq!(cost(&mut host, watch), 2);
}

#[test]
fn a_dump_waits_for_a_last_read_and_then_goes_on_without_its_reader() {
    let (mut host, set) = with_set(3, ms(10), WIDE);
    count_on_all(&host, 1);
    host.spawn(|thread| thread.read_last(&[0]));
    host.pass(LAG);
    host.world.is_killed.set(true);
    host.read(Target::Set(set), NONE);
    host.pass(ms(31));
    assert_eq!((host.set(set), host.card().qp_commands), ([3; 2], 3));
}

#[test]
fn a_qp_that_cannot_have_counted_costs_nothing() {
    let mut host = with_qp(true, WIDE);
    let idle = host.add_idle_qp();
    let ask = |host: &mut Host| _ = host.call(move |thread| thread.refresh_qps(&[idle]));
    assert_eq!(cost(&mut host, ask), 0);
    assert_eq!(cost(&mut host, scrape), 1);
    assert_eq!(cost(&mut host, |host| reset(host, true)), 2);
    assert_eq!(cost(&mut host, |host| reset(host, true)), 0);
    assert_eq!(cost(&mut host, scrape), 0);
}

#[test]
fn a_qp_whose_reset_has_failed_goes_on_counting() {
    let mut host = with_qp(true, WIDE);
    host.call(|thread| assert!(thread.reset(0, || Err(EINVAL)).is_err()));
    count_on_all(&host, 3);
    scrape(&mut host);
    assert_eq!(counts(&host.peer), [3; 2]);
}

#[test]
fn totals_that_are_off_send_no_command() {
    let mut host = with_qp(true, NARROW);
    assert_eq!(cost(&mut host, |host| host.pass(ms(2000))), 5);
    host.engine().keeps_totals = false;
    assert_eq!(cost(&mut host, |host| host.pass(ms(2000))), 0);
    assert_eq!(cost(&mut host, |host| reset(host, true)), 0);
}

#[test]
fn a_clear_while_the_totals_are_off_is_no_wrap() {
    let mut host = with_qp(true, NARROW);
    count_on_all(&host, 20);
    scrape(&mut host);
    host.engine().keeps_totals = false;
    reset(&mut host, true);
    host.engine().keeps_totals = true;
    scrape(&mut host);
    assert_eq!(counts(&host.job), [20; 2]);
}

#[test]
fn a_clear_that_a_scrape_sees_during_the_reset_is_no_wrap() {
    let mut host = with_qp(true, NARROW);
    count_on_all(&host, 20);
    host.call(|thread| {
        let clear_and_scrape = || {
            thread.world.card.borrow_mut().qps[0] = [0; 2];
            drop(thread.read(Target::Set(EVERY_QP), NONE));
            Ok(())
        };
        thread.reset(0, clear_and_scrape).unwrap();
    });
    assert_eq!(
        (counts(&host.job), host.take_errors().values_fell),
        ([20; 2], 0)
    );
}

#[test]
fn traffic_that_may_be_an_earlier_peers_goes_to_no_peer() {
    let mut host = with_qp(false, WIDE);
    let later = Sum::new(2).unwrap();
    count_on_all(&host, 20);
    reset(&mut host, false);
    host.start_qp(0, &later);
    for rise in [1, 2] {
        count_on_all(&host, rise);
        scrape(&mut host);
    }
    let no_peer = counts(&host.engine().no_peer);
    assert_eq!(
        [counts(&host.job), no_peer, counts(&later)],
        [[23; 2], [21; 2], [2; 2]]
    );
}

#[test]
fn a_qp_that_comes_back_to_its_peer_keeps_all_for_that() {
    let mut host = with_qp(false, WIDE);
    count_on_all(&host, 20);
    reset(&mut host, false);
    host.start_qp(0, &host.peer);
    scrape(&mut host);
    assert_eq!(counts(&host.peer), [20; 2]);
}

#[test]
fn a_value_that_is_unreadable_at_the_bind_adds_nothing_to_the_set_later() {
    let (mut host, set) = with_set(0, ms(1), WIDE);
    let qp = host.add_qp();
    host.card().qps[0] = [u64::MAX, 7];
    host.call(move |thread| thread.bind(set, qp).unwrap());
    for (values, shown) in [
        ([50, 8], [0, 1]),
        ([u64::MAX, 8], [0, 1]),
        ([53, 8], [3, 1]),
    ] {
        host.card().qps[0] = values;
        host.read(Target::Set(set), NONE);
        assert_eq!(host.set(set), shown);
    }
}

#[test]
fn a_set_that_is_gone_leaves_its_members_counting_and_its_id_unused() {
    let (mut host, set) = with_set(1, ms(1), WIDE);
    host.engine().sets.destroy(set);
    assert!(host.engine().sets.get(set).is_none());
    assert_eq!(host.read(Target::Set(set), NONE), NONE);
    assert_eq!(host.create_set(), set + 1);
    count_on_all(&host, 4);
    host.call(|thread| assert_eq!(thread.unbind(0).unwrap().counts[..], [4, 4]));
    assert_eq!(
        host.call(|thread| assert!(thread.unbind(0).is_none())),
        NONE
    );
}

#[test]
fn a_card_that_lacks_a_table_is_not_asked_for_it() {
    let table = || KVec(vec![Field::new(0, Width::Bits64, Order::Little, 8).unwrap()]);
    let mut host = Host::with_fields(Card::default(), table(), KVec::new(), View::Total);
    host.engine().keeps_totals = true;
    host.add_qp();
    assert_eq!(cost(&mut host, scrape), 0);

    let mut host = Host::with_fields(Card::default(), KVec::new(), table(), View::Total);
    host.read(Target::Port, NONE);
    assert_eq!(
        (
            host.card().port_commands,
            host.take_errors().refresh_failures
        ),
        (0, 0)
    );
}

#[test]
fn a_sum_stops_at_its_maximum() {
    let sum = Sum::new(2).unwrap();
    for index in [0, 0, 2] {
        sum.add(index, u64::MAX - 1);
    }
    assert_eq!(counts(&sum), [u64::MAX, 0]);
}

#[test]
fn a_sum_takes_over_the_totals_and_the_marks_of_another() {
    let [sum, other] = [(); 2].map(|()| Sum::new(2).unwrap());
    sum.add(0, 1);
    other.add(0, 2);
    other.add_unread(4);
    sum.add_all(&other);
    assert_eq!((counts(&sum), sum.unread()), ([3, 0], 4));
}

#[test]
fn a_gauge_is_in_no_sum_and_a_set_shows_the_highest() {
    let count = Field::new(0, Width::Bits64, Order::Little, 16).unwrap();
    let mut gauge = Field::new(8, Width::Bits32, Order::Little, 16).unwrap();
    gauge.is_gauge = true;
    let table = KVec(vec![count, gauge]);
    let mut host = Host::with_fields(Card::default(), KVec::new(), table, View::Total);
    assert!(!gauge.wraps());
    let set = host.create_set();
    for qp in 0..2 {
        host.add_qp();
        host.call(move |thread| thread.bind(set, qp).unwrap());
    }
    for (round, levels) in [(1, [90, 40]), (2, [7, 30])] {
        host.card().qps = levels.map(|level| [round, level]).into();
        host.read(Target::Set(set), NONE);
        assert_eq!(host.set(set), [2 * round, levels[0].max(levels[1])]);
        assert_eq!(counts(&host.job), [2 * round, 0]);
        let engine = host.engine();
        let record = &engine.sets.qps.get(0).unwrap().record;
        assert_eq!(record.value(1, View::Total), levels[0]);
    }
}

#[test]
fn a_bind_waits_only_for_traffic_that_the_card_may_not_show_yet() {
    // Whether the QP is reset, how long before the bind, and the wait. A read takes 1 ms.
    for (reset_ago, wait) in [(None, LAG), (Some(ms(4)), LAG - ms(4)), (Some(LAG), NONE)] {
        let mut host = with_qp(false, WIDE);
        count_on_all(&host, 1);
        if let Some(time) = reset_ago {
            reset(&mut host, false);
            host.call(move |thread| thread.sleep_until(thread.now() + time));
        }
        let set = host.create_set();
        assert_eq!(
            host.call(move |thread| thread.bind(set, 0).unwrap()),
            wait + ms(1)
        );
    }
}

#[test]
fn the_bind_of_a_new_qp_does_not_wait_for_the_reset_of_another() {
    let mut host = with_qp(false, WIDE);
    reset(&mut host, false);
    let (set, qp) = (host.create_set(), host.add_idle_qp());
    assert_eq!(host.call(move |it| it.bind(set, qp).unwrap()), ms(1));
}

#[test]
fn an_unbind_waits_until_the_card_shows_all_traffic() {
    let (mut host, _) = with_set(1, ms(1), WIDE);
    count_on_all(&host, 5);
    assert_eq!(host.call(|thread| drop(thread.unbind(0))), LAG + ms(1));
}

#[test]
fn a_teardown_waits_once_until_the_card_shows_all_traffic() {
    let (mut host, _) = with_set(5, ms(1), WIDE);
    count_on_all(&host, 5);
    let mut destroy_after = |pause, qp| {
        host.pass(pause);
        host.call(move |thread| thread.read_last(&[qp]))
    };
    assert_eq!(destroy_after(NONE, 0), LAG + ms(1));
    assert_eq!(destroy_after(NONE, 1), ms(1));
    assert_eq!(destroy_after(ms(98), 2), ms(1));
    assert_eq!(destroy_after(ms(99), 3), LAG + ms(1));
}

#[test]
fn a_reset_waits_for_the_lag_and_the_destroy_after_it_does_not() {
    let (mut host, _) = with_set(1, ms(1), WIDE);
    count_on_all(&host, 5);
    let time = host.call(|thread| thread.reset(0, || Ok(())).unwrap());
    assert_eq!(time, LAG + ms(2));
    host.pass(LAG);
    assert_eq!(host.call(|thread| thread.read_last(&[0])), ms(1));
}

#[test]
fn a_destroy_that_need_not_wait_begins_no_teardown() {
    let mut host = with_qp(false, WIDE);
    host.add_qp();
    count_on_all(&host, 5);
    reset(&mut host, false);
    host.pass(LAG);
    host.engine().keeps_totals = true;
    assert_eq!(host.call(|thread| thread.read_last(&[0])), ms(1));
    assert_eq!(host.call(|thread| thread.read_last(&[1])), LAG + ms(1));
}

#[test]
fn a_peer_is_left_with_a_late_read_if_the_qp_is_followed() {
    for (keeps_totals, time, count) in [(false, NONE, 0), (true, LAG + ms(1), 5)] {
        let mut host = with_qp(keeps_totals, WIDE);
        count_on_all(&host, 5);
        assert_eq!(host.call(|thread| thread.leave_peer(0)), time);
        assert_eq!(counts(&host.peer), [count; 2]);
    }
    let (mut host, _) = with_set(1, ms(1), WIDE);
    count_on_all(&host, 5);
    assert_eq!(host.call(|thread| thread.leave_peer(0)), LAG + ms(1));
}

#[test]
fn a_qp_is_not_read_after_a_refusal_after_zeros_or_once_it_leaves() {
    let mut host = with_qp(false, WIDE);
    count_on_all(&host, 5);
    let is_read = |host: &Host| host.engine().sets.qps.get(0).unwrap().is_read();
    for fate in [
        Fate::Answered,
        Fate::Refused,
        Fate::Answered,
        Fate::Zeros,
        Fate::Answered,
    ] {
        host.card().fates = [fate; 8].into();
        host.call(|thread| thread.refresh_qps(&[0]));
        assert_eq!(is_read(&host), fate == Fate::Answered, "{fate:?}");
    }
    host.engine().set_presence(0, Presence::Leaves);
    assert!(!is_read(&host));
}

#[test]
fn a_qp_knows_whether_it_was_ever_reset() {
    let mut host = with_qp(true, WIDE);
    let was_reset = |host: &Host| host.engine().sets.qps.get(0).unwrap().was_reset();
    assert!(!was_reset(&host));
    reset(&mut host, false);
    assert!(was_reset(&host));
}
