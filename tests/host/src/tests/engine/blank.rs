// SPDX-License-Identifier: GPL-2.0

//! Answers that have no values add nothing to the port, a set, a job or a peer.

use super::{card::Fate, count_on_all, counts, ms, with_set, Host, NONE, WIDE};
use crate::stats::engine::{Failure, Runtime, Sum, Target, Width};

const WIDTHS: [Width; 4] = [Width::Bits8, Width::Bits16, Width::Bits32, Width::Bits64];

fn each_case() -> impl Iterator<Item = ([Width; 2], Fate)> {
    let fates = |width| [Fate::Zeros, Fate::Unwritten].map(|fate| ([width; 2], fate));
    WIDTHS.into_iter().flat_map(fates)
}

fn read_all(host: &mut Host, set: u32) -> [[u64; 2]; 4] {
    host.read(Target::Port, NONE);
    host.read(Target::Set(set), NONE);
    [
        host.port(),
        host.set(set),
        counts(&host.job),
        counts(&host.peer),
    ]
}

#[test]
fn a_spell_of_blank_answers_adds_nothing_and_loses_nothing() {
    for (widths, fate) in each_case() {
        let (mut host, set) = with_set(1, ms(1), widths);
        host.card().repeats_zeros = true;
        count_on_all(&host, 200);
        assert_eq!(read_all(&mut host, set), [[200; 2]; 4]);
        host.card().fates.extend([fate; 6]);
        for _ in 0..3 {
            assert_eq!(read_all(&mut host, set), [[200; 2]; 4]);
        }
        count_on_all(&host, 5);
        assert_eq!(
            read_all(&mut host, set),
            [[205; 2]; 4],
            "{widths:?} {fate:?}"
        );
    }
}

#[test]
fn an_unwritten_answer_is_a_failure_and_keeps_the_age() {
    let (mut host, _) = with_set(0, ms(1), [Width::Bits64; 2]);
    host.card().fates.push_back(Fate::Unwritten);
    host.read(Target::Port, NONE);
    let errors = host.take_errors();
    assert_eq!(errors.last, Some((Target::Port, Failure::Blank)));
    assert_eq!(host.engine().port_refresh.sampled, NONE);
}

#[test]
fn a_blank_answer_at_a_bind_gives_the_set_no_earlier_counts() {
    for ((widths, fate), was_read) in each_case().flat_map(|it| [(it, false), (it, true)]) {
        let (mut host, set) = with_set(0, ms(1), widths);
        let qp = host.add_qp();
        count_on_all(&host, 50);
        if was_read {
            host.read(Target::Qp(qp), NONE);
        }
        count_on_all(&host, 50);
        host.card().fates.push_back(fate);
        host.call(move |thread| thread.bind(set, qp).unwrap());
        assert_eq!(read_all(&mut host, set)[1], [0; 2], "{widths:?} {fate:?}");
        count_on_all(&host, 5);
        assert_eq!(read_all(&mut host, set)[1..3], [[5; 2], [105; 2]]);
    }
}

#[test]
fn a_blank_answer_after_a_reset_is_no_clear() {
    for (widths, fate) in each_case() {
        let (mut host, set) = with_set(1, ms(1), widths);
        count_on_all(&host, 20);
        host.card().fates = [Fate::Answered, fate].into();
        host.call(|thread| thread.reset(0, || Ok(())).unwrap());
        count_on_all(&host, 5);
        assert_eq!(
            read_all(&mut host, set),
            [[25; 2]; 4],
            "{widths:?} {fate:?}"
        );
    }
}

#[test]
fn a_blank_answer_gives_the_next_peer_nothing_of_the_last() {
    for (widths, fate) in each_case() {
        let (mut host, set) = with_set(1, ms(1), widths);
        count_on_all(&host, 20);
        host.card().fates.push_back(fate);
        host.call(|thread| thread.leave_peer(0));
        let next = Sum::new(2).unwrap();
        host.start_qp(0, &next);
        read_all(&mut host, set);
        assert_eq!(counts(&next), [0; 2], "{widths:?} {fate:?}");
    }
}

#[test]
fn a_last_read_that_gives_nothing_marks_the_sums() {
    for (fate, unread) in [
        (Fate::Answered, 0),
        (Fate::Zeros, 1),
        (Fate::Unwritten, 1),
        (Fate::Refused, 1),
        (Fate::Lost, 1),
    ] {
        let (mut host, set) = with_set(1, ms(1), [Width::Bits64; 2]);
        host.engine().keeps_totals = true;
        count_on_all(&host, 20);
        read_all(&mut host, set);
        host.card().fates.push_back(fate);
        host.call(|thread| thread.read_last(&[0]));
        assert_eq!([host.job.unread(), host.peer.unread()], [unread; 2]);
        let left = host.engine().sets.leave(0).unwrap();
        assert_eq!(left.is_exact, unread == 0, "{fate:?}");
    }
}

#[test]
fn a_qp_marks_the_totals_once_and_only_while_they_are_on() {
    for (keeps_totals, unread) in [(false, 0), (true, 1)] {
        let (mut host, _) = with_set(1, ms(1), WIDE);
        host.engine().keeps_totals = keeps_totals;
        host.card().fates.extend([Fate::Refused; 3]);
        host.call(|thread| thread.reset(0, || Ok(())).unwrap());
        host.call(|thread| thread.read_last(&[0]));
        assert_eq!(host.job.unread(), unread);
    }
}

#[test]
fn a_new_peer_counts_from_the_second_answer_of_zeros() {
    for (zeros, count) in [(1, 0), (2, 20)] {
        let (mut host, _) = with_set(0, ms(1), WIDE);
        let qp = host.add_qp();
        let next = Sum::new(2).unwrap();
        host.start_qp(qp, &next);
        for _ in 0..zeros {
            host.read(Target::Qp(qp), NONE);
        }
        count_on_all(&host, 20);
        host.read(Target::Qp(qp), NONE);
        let no_peer = counts(&host.engine().no_peer);
        assert_eq!([counts(&next), no_peer], [[count; 2], [20 - count; 2]]);
    }
}

#[test]
fn true_zeros_before_a_bind_do_not_confirm_a_blank_answer_at_it() {
    let (mut host, set) = with_set(0, ms(1), WIDE);
    let qp = host.add_qp();
    for _ in 0..2 {
        host.read(Target::Qp(qp), NONE);
    }
    count_on_all(&host, 50);
    host.card().repeats_zeros = true;
    host.card().fates.push_back(Fate::Zeros);
    host.call(move |thread| thread.bind(set, qp).unwrap());
    assert_eq!(read_all(&mut host, set)[1], [0; 2]);
}
