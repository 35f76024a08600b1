// SPDX-License-Identifier: GPL-2.0

//! The logic of `src/jobs`.

mod rows {
    use std::time::Duration;

    use crate::{
        jobs::rows::{Now, Rows},
        stats::Sum,
    };

    fn at(second: u64) -> Now {
        Now {
            steady: Duration::from_secs(second),
            date: 1000 + second as i64,
        }
    }

    fn expire(rows: &mut Rows<u32, ()>, second: u64) {
        while rows.expire_one(at(second).steady).is_some() {}
    }

    /// Has a QP count in the row of `key`, and leave.
    fn visit(rows: &mut Rows<u32, ()>, key: u32, count: u64, second: u64) {
        let row = rows.join(key, at(second), || Ok(())).unwrap();
        row.totals.sum.add(0, count);
        rows.leave(key, at(second));
        expire(rows, second);
    }

    fn kept(rows: &Rows<u32, ()>) -> (Vec<u32>, u64) {
        (
            rows.rows.keys().copied().collect(),
            rows.other.sum.values().sum(),
        )
    }

    #[test]
    fn a_row_stays_for_ten_minutes_after_its_last_qp() {
        let mut rows = Rows::new(Sum::new(1).unwrap());
        rows.join(0, at(0), || Ok(())).unwrap();
        for (key, count, second) in [(0, 1, 0), (1, 2, 0), (2, 4, 0), (3, 0, 0), (2, 8, 100)] {
            visit(&mut rows, key, count, second);
        }
        for (second, keys, other) in [
            (599, vec![0, 1, 2], 0),
            (600, vec![0, 2], 2),
            (700, vec![0], 14),
        ] {
            expire(&mut rows, second);
            assert_eq!(kept(&rows), (keys, other));
        }
    }

    #[test]
    fn the_oldest_of_too_many_ended_rows_go_into_the_other() {
        let mut rows = Rows::new(Sum::new(1).unwrap());
        (0..1030).for_each(|key| visit(&mut rows, key, 1, 0));
        assert_eq!(kept(&rows), ((6..1030).collect(), 6));
    }

    #[test]
    fn a_row_has_the_times_of_its_first_and_its_last_qp() {
        let times = |rows: &Rows<u32, ()>| {
            let totals = &rows.rows.get(&0).unwrap().totals;
            (totals.number, totals.start, totals.end)
        };
        let mut rows = Rows::new(Sum::new(1).unwrap());
        visit(&mut rows, 0, 1, 5);
        rows.join(0, at(7), || Ok(())).unwrap();
        assert_eq!(times(&rows), (1, 1005, 0));
        rows.leave(0, at(9));
        assert_eq!(times(&rows), (1, 1005, 1009));
        expire(&mut rows, 700);
        visit(&mut rows, 0, 1, 700);
        assert_eq!(times(&rows), (2, 1700, 1700));
    }

    #[test]
    fn a_row_that_lacks_counts_stays_and_hands_that_on() {
        let mut rows = Rows::new(Sum::new(1).unwrap());
        let row = rows.join(0, at(0), || Ok(())).unwrap();
        row.totals.sum.add_unread(2);
        rows.leave(0, at(0));
        assert_eq!((kept(&rows).0, rows.other.sum.unread()), (vec![0], 0));
        expire(&mut rows, 600);
        assert_eq!((kept(&rows).0, rows.other.sum.unread()), (vec![], 2));
    }

    #[test]
    fn a_failure_keeps_a_row_that_has_counted_nothing() {
        let mut rows = Rows::new(Sum::new(1).unwrap());
        rows.join(0, at(0), || Ok(())).unwrap();
        rows.count_failure(0);
        rows.leave(0, at(0));
        assert_eq!((kept(&rows).0, rows.other.failures), (vec![0], 0));
        expire(&mut rows, 600);
        assert_eq!((kept(&rows).0, rows.other.failures), (vec![], 1));
    }
}

mod subtrees {
    use std::{cell::RefCell, rc::Rc, time::Duration};

    use crate::{
        jobs::{rows::Totals, subtrees::Subtrees},
        os::Cgroup,
        stats::Sum,
    };

    #[derive(Default)]
    struct Host {
        subtrees: Subtrees,
        removed: Rc<RefCell<Vec<u64>>>,
    }

    impl Host {
        /// Has the row of a process expire that began at `second`, counted 1 and failed once.
        fn add(&mut self, path: &[u64], second: u64) {
            let cgroup = Cgroup {
                path: path.to_vec(),
                removed: self.removed.clone(),
            };
            let mut totals = Totals::new(0, second as i64, Sum::new(1).unwrap());
            totals.sum.add(0, 1);
            totals.end = totals.start + 1;
            totals.failures = 1;
            self.subtrees.add(&cgroup, 0, &totals).unwrap();
            self.subtrees.expire(Duration::from_secs(second));
        }

        /// Each cgroup's id and count.
        fn at(&mut self, second: u64) -> Vec<(u64, u64)> {
            self.subtrees.expire(Duration::from_secs(second));
            let rows = self.subtrees.rows.iter();
            rows.map(|row| (row.cgroup.id(), row.totals.sum.values().sum()))
                .collect()
        }
    }

    #[test]
    fn a_job_stays_whole_for_hours_after_a_step_and_ten_minutes_after_its_end() {
        let mut host = Host::default();
        host.removed.borrow_mut().push(30);
        host.add(&[1, 20, 30], 10);
        assert_eq!(host.at(7200), [(1, 1), (20, 1)]);
        host.removed.borrow_mut().extend([20, 31]);
        host.add(&[1, 20, 31], 7200);
        assert_eq!(host.at(7799), [(1, 2), (20, 2), (31, 1)]);
        let job = &host.subtrees.rows[1].totals;
        assert_eq!((job.start, job.end, job.failures), (10, 7201, 2));
        assert_eq!(host.at(7800), [(1, 2)]);
    }

    #[test]
    fn no_job_pushes_out_another_with_cgroups_below_its_own() {
        let mut host = Host::default();
        host.removed.borrow_mut().push(20);
        host.add(&[1, 20], 0);
        (100..2200).for_each(|id| host.add(&[1, 21, id], 0));
        let rows = host.at(0);
        assert_eq!(rows.len(), 2048);
        assert_eq!(rows[..3], [(1, 2101), (20, 1), (21, 2100)]);
    }

    #[test]
    fn a_unit_with_many_cgroups_pushes_out_no_job_that_lies_deeper() {
        let mut host = Host::default();
        (100..2200).for_each(|id| host.add(&[1, 21, id], 0));
        host.add(&[1, 2, 3, 4, 5, 6], 0);
        (3000..4030).for_each(|id| host.add(&[1, 21, id], 0));
        let job = [
            (1, 3131),
            (2, 1),
            (3, 1),
            (4, 1),
            (5, 1),
            (6, 1),
            (21, 3130),
        ];
        assert_eq!(host.at(0)[..7], job);
    }
}

mod ends {
    use std::time::Duration;

    use super::records::lineage;
    use crate::jobs::{
        ends::{End, Ends},
        lineage::Lineage,
    };

    /// A job, one of its processes, and whether that is in trouble.
    type Owner = (u64, u32, bool);

    impl End for Owner {
        type Process = u32;

        fn owner(&self) -> (Lineage, u32) {
            (lineage(&[1, 10 + self.0]), self.1)
        }

        fn is_in_trouble(&self) -> bool {
            self.2
        }
    }

    /// Each burst is a minute, an owner and a count. Returns how many records `owner` keeps.
    fn kept(owner: Owner, bursts: impl IntoIterator<Item = (u64, Owner, usize)>) -> usize {
        let mut ends = Ends::new();
        for (minute, end, count) in bursts {
            for _ in 0..count {
                ends.push(Duration::from_secs(60 * minute), end).unwrap();
                assert!(ends.0.len() <= 256);
            }
        }
        ends.0.iter().filter(|it| it.1 == owner).count()
    }

    #[test]
    fn a_night_of_healthy_jobs_does_not_push_out_a_job_in_trouble() {
        let killed = (0, 0, true);
        let healthy = (1..600).map(|job| (job, (job, 1, false), 300));
        assert_eq!(
            kept(killed, [(0, killed, 190)].into_iter().chain(healthy)),
            190
        );
    }

    #[test]
    fn old_jobs_keep_no_share_from_a_new_one() {
        for (was_in_trouble, is_in_trouble, count) in [
            (false, false, 220),
            (true, true, 220),
            (false, true, 190),
            (true, false, 63),
        ] {
            let old = (1..1000).map(|job| (job, (job, 1, was_in_trouble), 2));
            let new = (0, 0, is_in_trouble);
            assert_eq!(kept(new, old.chain([(2000, new, count)])), count);
        }
    }

    #[test]
    fn a_flood_pushes_out_no_other_job_and_no_other_process() {
        let quiet = (0, 0, true);
        for flood in [(1, 1, true), (0, 1, true)] {
            assert_eq!(kept(quiet, [(0, quiet, 60), (0, flood, 5000)]), 60);
        }
        let many = (1..5000).map(|pid| (0, (1, pid, true), 1));
        assert_eq!(kept(quiet, [(0, quiet, 100)].into_iter().chain(many)), 100);
    }
}

mod records {
    use crate::{
        jobs::{
            lineage::Lineage,
            records::{LogBudget, Records},
        },
        os::Cgroup,
    };

    pub(super) fn lineage(path: &[u64]) -> Lineage {
        Lineage::of(&Cgroup {
            path: path.to_vec(),
            removed: Default::default(),
        })
    }

    /// Records are their own numbers. Each burst is a job, a process and a count.
    fn kept(bursts: impl IntoIterator<Item = (u64, u32, u64)>) -> Vec<u64> {
        let mut records = Records::new();
        for (job, process, count) in bursts {
            for _ in 0..count {
                let number = records.count;
                records
                    .push(lineage(&[1, 10 + job]), process, number)
                    .unwrap();
            }
        }
        records.in_order().iter().map(|it| it.record).collect()
    }

    #[test]
    fn a_job_gains_nothing_by_many_steps_and_what_it_loses_is_counted_for_it() {
        let mut records = Records::new();
        for _ in 0..2 {
            records.push(lineage(&[1, 2, 10, 11]), 0, "first").unwrap();
        }
        for step in 100..1100 {
            records
                .push(lineage(&[1, 2, 20, step]), 1, "second")
                .unwrap();
        }
        let entries = records.in_order();
        let (first, second) = entries.split_at(2);
        assert!(first
            .iter()
            .all(|it| (it.record, it.dropped) == ("first", 0)));
        assert_eq!(second.iter().map(|it| it.dropped).sum::<u64>(), 1000 - 254);
        assert!(second
            .iter()
            .all(|it| it.dropped == 0 || it.dropped_level == 3));
    }

    #[test]
    fn a_flood_keeps_its_first_and_its_last() {
        assert_eq!(
            kept([(0, 0, 1000)]),
            (0..128).chain(872..1000).collect::<Vec<_>>()
        );
    }

    #[test]
    fn a_flood_pushes_out_no_other_job_and_no_other_process() {
        let found = kept([(1, 1, 500), (2, 2, 3), (1, 3, 3), (1, 1, 1000)]);
        assert!((500..506).all(|number| found.contains(&number)));
    }

    #[test]
    fn a_job_gains_nothing_by_many_processes() {
        let found = kept(
            [(0, 0, 100)]
                .into_iter()
                .chain((1..1000).map(|pid| (1, pid, 1))),
        );
        assert_eq!((found.len(), found[99]), (256, 99));
    }

    #[test]
    fn of_too_many_jobs_the_oldest_go() {
        assert_eq!(
            kept((0..300).rev().map(|job| (job, 0, 1))),
            (44..300).collect::<Vec<_>>()
        );
    }

    #[test]
    fn each_job_has_its_own_share_of_the_log() {
        let mut budget = LogBudget::default();
        for _ in 0..2 {
            assert_eq!(
                (0..1000).filter(|_| budget.allows(lineage(&[1]))).count(),
                10
            );
            assert_eq!(
                (2..=101)
                    .filter(|&job| budget.allows(lineage(&[job])))
                    .count(),
                63
            );
            assert_eq!(budget.begin_minute(), 990 + 37);
        }
    }

    #[test]
    fn the_steps_of_one_job_do_not_keep_another_out_of_the_log() {
        let mut budget = LogBudget::default();
        let steps = |budget: &mut LogBudget| {
            let logged = (100..1100).filter(|&step| budget.allows(lineage(&[1, 2, step])));
            logged.count()
        };
        assert_eq!(steps(&mut budget), 64);
        assert!(budget.allows(lineage(&[1, 3, 4])));
        assert_eq!(steps(&mut budget), 63);
    }
}

mod search {
    use crate::jobs::search::{Search, BUDGET};

    fn with_errors(errors: u64) -> Search {
        let mut search = Search::new([[7; 4]; 2]);
        search.update(&[[7 + errors, 7, 7, 7], [7; 4]]);
        search
    }

    /// Returns what one period visits of the QPs from 0 to `qps`, if each is asked.
    fn period(search: &mut Search, qps: u32) -> Vec<(bool, u32)> {
        search.begin_period();
        let mut visited = Vec::new();
        while let Some(cursor) = search.next(|first| (first..qps).next()) {
            assert!(search.take_query());
            visited.push((cursor.only_likely, cursor.qp_num));
        }
        visited
    }

    #[test]
    fn a_failure_counts_once_in_however_many_counters_and_sources() {
        let mut search = Search::new([[0; 4]; 2]);
        for reading in [
            [[0; 4], [1, 0, 1, 1]],
            [[1; 4], [1, 0, 1, 1]],
            [[0; 4]; 2],
            [[1; 4], [1, 0, 1, 1]],
        ] {
            search.update(&reading);
            assert_eq!(search.errors(), 2);
        }
    }

    #[test]
    fn nobody_is_asked_if_the_records_explain_the_errors() {
        let mut search = with_errors(2);
        search.explain_one();
        assert!(search.take_query());
        search.explain_one();
        assert!(!search.take_query() && !search.counters_lag());
        assert_eq!(period(&mut search, 5), []);
    }

    #[test]
    fn a_record_explains_an_error_that_lags_but_not_one_that_is_much_later() {
        for (periods, is_explained) in [(0, true), (1, true), (2, false)] {
            let mut search = with_errors(0);
            search.explain_one();
            (0..periods).for_each(|_| search.begin_period());
            assert_eq!(search.counters_lag(), is_explained);
            search.update(&[[8, 7, 7, 7], [7; 4]]);
            assert_eq!(search.take_query(), !is_explained);
        }
    }

    #[test]
    fn an_error_that_is_nobodys_costs_one_pass_with_the_likely_qps_first() {
        let mut search = with_errors(3);
        assert_eq!(
            period(&mut search, 2),
            [(true, 0), (true, 1), (false, 0), (false, 1)]
        );
        assert_eq!(period(&mut search, 2), []);
    }

    #[test]
    fn a_pass_keeps_to_the_budget_and_an_error_during_it_gets_another() {
        let mut search = with_errors(1);
        assert_eq!(period(&mut search, 20).len(), BUDGET as usize);
        search.update(&[[9, 7, 7, 7], [7; 4]]);
        let rest = [(); 3].map(|()| period(&mut search, 20).len());
        assert_eq!(rest, [BUDGET as usize, 80 - 2 * BUDGET as usize, 0]);
    }

    #[test]
    fn no_value_of_a_counter_overflows() {
        let mut search = Search::new([[0; 4]; 2]);
        search.update(&[[u64::MAX; 4]; 2]);
        assert_eq!(period(&mut search, 1).len(), 2);
    }
}

mod cause {
    use crate::{
        fw::{cqe::CqeStatus, eqe::EqeEvent},
        hw::BadCompletion,
        jobs::cause::{Cause, Evidence},
        stats::known::meaning_of,
    };

    fn cause(status: Option<CqeStatus>, event: Option<EqeEvent>, counted: &[&str]) -> &'static str {
        let completion = status.map(|status| BadCompletion {
            is_recv: false,
            status: status as u32,
        });
        let has_counted = |meaning| {
            counted
                .iter()
                .any(|name| meaning_of(name.as_bytes()) == Some(meaning))
        };
        Evidence { completion, event }.cause(has_counted).name()
    }

    #[test]
    fn a_completion_comes_before_an_event_and_that_before_the_counters() {
        let event = Some(EqeEvent::QpErrAccess);
        let counted = ["req_rx_oper_err"];
        assert_eq!(
            cause(Some(CqeStatus::RetryExceeded), event, &counted),
            "retries_exceeded"
        );
        assert_eq!(
            cause(Some(CqeStatus::WqeFlushedErr), event, &counted),
            "access_violation_by_peer"
        );
        assert_eq!(
            cause(None, Some(EqeEvent::QpErr), &counted),
            "remote_operation_error"
        );
        assert_eq!(cause(None, Some(EqeEvent::QpErr), &[]), "fatal_event");
        assert_eq!(cause(None, None, &[]), "unknown");
    }

    #[test]
    fn the_two_kinds_of_retries_are_told_apart_or_not_named() {
        assert_eq!(
            cause(Some(CqeStatus::RnrRetryExceeded), None, &[]),
            "rnr_retries_exceeded"
        );
        let counted = ["req_tx_retry_excd_err", "req_rx_rnr_retry_err"];
        assert_eq!(cause(None, None, &counted[..1]), "retries_exceeded");
        assert_eq!(cause(None, None, &counted), "unknown");
    }

    #[test]
    fn the_manual_has_every_cause() {
        let manual = include_str!("../../../../docs/jobs.md");
        for cause in Cause::ALL {
            assert!(manual.contains(&format!("`{}`", cause.name())));
        }
    }
}

#[test]
fn the_sort_agrees_with_that_of_std() {
    let mut random = fastrand::Rng::with_seed(1);
    for len in 0..100 {
        let mut items: Vec<(u8, usize)> = (0..len).map(|at| (random.u8(..20), at)).collect();
        let mut expected = items.clone();
        expected.sort_by_key(|it| it.0);
        super::sort::sort_by_key(&mut items, |it| it.0);
        assert_eq!(items, expected);
    }
}
