// SPDX-License-Identifier: GPL-2.0

//! Random schedules of reads, binds, resets and faults, against a reference that counts events.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;

use super::{
    card::{Card, Counts, Fate},
    ms, Host,
};
use crate::{
    stats::engine::{Target, View, Width, EVERY_QP},
    tests::for_seeds,
};

/// What a reader is in the middle of.
#[derive(Clone, Copy, PartialEq, Debug)]
enum Step {
    Port,
    Dump(usize),
    Scrape,
    Bind(usize),
    Unbind(usize),
    BeforeReset(usize),
    AfterReset(usize),
}

impl Step {
    fn qp(self) -> Option<usize> {
        match self {
            Self::Port | Self::Dump(_) | Self::Scrape => None,
            Self::Bind(qp) | Self::Unbind(qp) | Self::BeforeReset(qp) | Self::AfterReset(qp) => {
                Some(qp)
            }
        }
    }
}

/// The port, a set or a watched QP.
#[derive(Clone, Default)]
struct Sum {
    /// Every event, with its time. A set has those of its QPs while they were members.
    truth: Vec<(Duration, u64)>,
    seen: Counts,
    /// A read at a bind, unbind or reset has failed, so it may be short.
    is_short: bool,
}

impl Sum {
    fn total_before(&self, moment: Duration) -> u64 {
        self.truth
            .iter()
            .filter(|event| event.0 < moment)
            .map(|event| event.1)
            .sum()
    }

    /// `shown` claims to have all that was counted before `sampled`.
    fn check(&mut self, shown: Counts, sampled: Duration) {
        for (now, before) in shown.iter().zip(self.seen) {
            assert!(*now >= before, "a count fell");
            assert!(
                *now <= self.total_before(Duration::MAX),
                "an event was counted twice"
            );
        }
        // The second column may have wrapped unseen.
        assert!(
            self.is_short || shown[0] >= self.total_before(sampled),
            "an event was lost"
        );
        self.seen = shown;
    }
}

struct Schedule<'a> {
    rng: &'a mut Rng,
    host: Host,
    has_faults: bool,
    port: Sum,
    sets: Vec<(u32, Sum)>,
    /// By QP: its set, and what it has counted there.
    members: Vec<Option<(usize, u64)>>,
    /// The QPs whose totals since their creation are kept, in a set or not.
    watched: BTreeMap<usize, Sum>,
    steps: BTreeMap<usize, (Step, Duration)>,
    last_reader: usize,
}

impl<'a> Schedule<'a> {
    fn new(rng: &'a mut Rng, has_faults: bool) -> Self {
        let mut card = Card::default();
        card.latency = rng
            .choice([ms(1) / 20, ms(1), ms(50), ms(190), ms(300), ms(1000)])
            .unwrap();
        (card.overlaps, card.qps) = (rng.bool(), vec![[0; 2]; rng.usize(1..12)]);
        let members = vec![None; card.qps.len()];
        let widths = [(); 2].map(|()| rng.choice([Width::Bits8, Width::Bits64]).unwrap());
        let mut host = Host::new(card, widths, View::Total);
        let watched: BTreeMap<_, _> = (0..members.len())
            .filter(|_| rng.bool())
            .map(|qp| (qp, Sum::default()))
            .collect();
        for &qp in watched.keys() {
            host.engine.sets.watch(qp as u32).unwrap();
        }
        let sets = (0..rng.usize(1..4)).map(|_| (host.create_set(), Sum::default()));
        Self {
            sets: sets.collect(),
            rng,
            host,
            has_faults,
            port: Sum::default(),
            members,
            watched,
            steps: BTreeMap::new(),
            last_reader: 0,
        }
    }

    fn begin(&mut self, step: Step) {
        let target = match (step, step.qp()) {
            (Step::Dump(set), _) => Target::Set(self.sets[set].0),
            (Step::Scrape, _) => Target::Set(EVERY_QP),
            (_, Some(qp)) => Target::Qp(qp as u32),
            _ => Target::Port,
        };
        let lifespan = ms(self
            .rng
            .choice([0, 40])
            .filter(|_| step.qp().is_none())
            .unwrap_or(0));
        self.last_reader += 1;
        self.steps.insert(self.last_reader, (step, self.host.now()));
        self.host.begin(self.last_reader, target, lifespan);
    }

    /// Takes the next step for each reader that has got its values.
    fn finish(&mut self) {
        while let Some(reader) = self.host.done.pop() {
            let (step, began) = self.steps.remove(&reader).unwrap();
            let waited = self.host.now() - began;
            match step {
                Step::Port => assert!(waited <= ms(200), "the port took {waited:?}"),
                Step::Unbind(qp) => self.leave(qp),
                Step::BeforeReset(qp) => {
                    self.host.engine.set_resetting(qp as u32, true);
                    if self.rng.bool() {
                        self.host.card().qps[qp] = [0; 2];
                    }
                    self.host.engine.set_resetting(qp as u32, false);
                    self.begin(Step::AfterReset(qp));
                }
                _ => {}
            }
        }
        let errors = self.host.engine.take_errors();
        assert_eq!(errors.values_fell, 0);
        assert!(
            self.has_faults || errors.qp_read_failures == 0,
            "a verb gave up on a good card"
        );
        if errors.qp_read_failures != 0 {
            self.sets
                .iter_mut()
                .for_each(|(_, sum)| sum.is_short = true);
        }
        self.port
            .check(self.host.port(), self.host.engine.port_refresh.sampled);
        let sets = &self.host.engine.sets;
        for (&qp, sum) in &mut self.watched {
            let totals = sets.member(qp as u32, |it| {
                [0, 1].map(|at| it.record.value(at, View::Total))
            });
            sum.check(totals.unwrap(), sets.get(EVERY_QP).unwrap().refresh.sampled);
        }
        for (id, sum) in &mut self.sets {
            sum.check(
                self.host.set(*id),
                self.host.engine.sets.get(*id).unwrap().refresh.sampled,
            );
        }
    }

    fn leave(&mut self, qp: usize) {
        let member = self.host.engine.leave(qp as u32).unwrap();
        let (counted, (_, truth)) = (member.counts[0], self.members[qp].take().unwrap());
        assert!(counted == truth || counted < truth && !member.is_exact);
    }

    fn pass(&mut self, time: Duration) {
        let end = self.host.now() + time;
        self.finish();
        while self.host.now() < end {
            self.host.step(end);
            self.finish();
        }
    }

    fn count(&mut self, qp: usize) {
        let (now, rise) = (self.host.now(), self.rng.u64(1..200));
        let card = &mut *self.host.card.borrow_mut();
        for counts in [&mut card.port, &mut card.qps[qp]] {
            *counts = counts.map(|count| count + rise);
        }
        self.port.truth.push((now, rise));
        if let Some(sum) = self.watched.get_mut(&qp) {
            sum.truth.push((now, rise));
        }
        if let Some((set, counted)) = &mut self.members[qp] {
            *counted += rise;
            self.sets[*set].1.truth.push((now, rise));
        }
    }

    fn act(&mut self) {
        let (qp, set) = (
            self.rng.usize(..self.members.len()),
            self.rng.usize(..self.sets.len()),
        );
        // What a QP counts during its own verb may fall on either side of it.
        let is_free = self.steps.values().all(|(step, _)| step.qp() != Some(qp));
        match (self.rng.u8(..16), self.members[qp]) {
            (0..=4, _) if is_free => self.count(qp),
            (5..=7, None) if is_free => {
                self.host.engine.join(self.sets[set].0, qp as u32).unwrap();
                self.members[qp] = Some((set, 0));
                self.begin(Step::Bind(qp));
            }
            (7, Some(_)) if is_free => self.begin(Step::Unbind(qp)),
            (8, Some(_)) if is_free => {
                if let Some(sum) = self.watched.get_mut(&qp) {
                    // A read around the reset may fail.
                    sum.is_short = self.has_faults;
                }
                self.begin(Step::BeforeReset(qp));
            }
            (12, _) if self.rng.bool() => self.begin(Step::Scrape),
            (9 | 10, _) => self.begin(Step::Port),
            (11 | 12, _) => self.begin(Step::Dump(set)),
            (13, _) => self.host.card().verb_commands += 1,
            (14, _) if self.has_faults => {
                let late = Fate::Late(ms(self.rng.u64(..4000)));
                let (fate, spell) =
                    match self.rng.choice([Fate::Refused, Fate::Lost, late]).unwrap() {
                        Fate::Late(_) => (late, 1),
                        fate => (fate, self.rng.choice([1, 1, 3, 60]).unwrap()),
                    };
                self.host.card().fates = vec![fate; spell].into();
            }
            _ => {}
        }
    }

    /// With a scraper that asks five times a second, everything is soon exact again.
    fn recover(&mut self) {
        self.host.card().fates.clear();
        let limit = self.host.now() + ms(600_000);
        while !self.steps.is_empty() || self.host.card().has_faults_queued() {
            assert!(self.host.now() < limit, "the card never catches up");
            self.pass(ms(50));
        }
        (0..self.members.len()).for_each(|qp| self.count(qp));
        self.pass(ms(1));
        let (start, latency) = (self.host.now(), self.host.card().latency);
        // The firmware's own time is for what it still has to do, and for the QPs. The timer for
        // narrow values can take as much again.
        let commands = self.host.card().backlog() + 4 * (self.members.len() + 1);
        let limit = ms(2000) + latency * commands as u32;
        loop {
            let sets = self
                .sets
                .iter()
                .map(|(id, _)| &self.host.engine.sets.get(*id).unwrap().refresh);
            if sets
                .chain([&self.host.engine.port_refresh])
                .all(|it| it.sampled >= start)
            {
                return;
            }
            assert!(self.host.now() - start <= limit, "the values do not move");
            for step in (0..self.sets.len()).map(Step::Dump).chain([Step::Port]) {
                if self.steps.values().all(|under_way| under_way.0 != step) {
                    self.begin(step);
                }
            }
            self.pass(ms(200));
        }
    }

    fn run(mut self) {
        for _ in 0..150 {
            self.act();
            let (latency, pause) = (self.host.card().latency, ms(self.rng.u64(..1500)));
            let pause = self
                .rng
                .choice([ms(0), ms(0), latency / 2, latency, pause])
                .unwrap();
            self.pass(pause);
        }
        self.recover();
    }
}

#[test]
fn a_good_card_of_any_speed_gives_exact_counts() {
    for_seeds(1000, |rng| Schedule::new(rng, false).run());
}

#[test]
fn no_fault_makes_a_count_fall_double_or_go_missing_unsaid() {
    for_seeds(3000, |rng| Schedule::new(rng, true).run());
}
