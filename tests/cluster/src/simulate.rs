// SPDX-License-Identifier: GPL-2.0

//! Plays a scenario from its first job to its snapshots.

use std::{ops::Range, time::Duration};

use crate::{
    cluster::{usual_address, Cluster, Link},
    launcher::KILL_WAIT,
    pattern,
    rank::State,
    scenario::{Activity, Course, Fault, Scenario, Stage},
    start::CONNECTING,
    truth::{Culprit, Truth},
    watch,
};

/// No healthy round takes this long.
const LONGEST_ROUND: Duration = Duration::from_secs(300);

pub struct Simulation {
    /// The lines of all hosts.
    pub snapshots: String,
    pub truth: Truth,
}

pub fn simulate(scenario: &Scenario) -> Simulation {
    let mut cluster = Cluster::new(scenario);
    let mut truth = Truth::default();
    for stage in &scenario.stages {
        truth.earlier.append(&mut truth.culprits);
        truth.culprits = cluster.play(stage);
    }
    let snapshots = watch::all_hosts(&mut cluster);
    if scenario.last_stage().faults.iter().any(Fault::only_slows) {
        truth.cost = Some(cluster.cost());
    }
    Simulation { snapshots, truth }
}

impl<'a> Cluster<'a> {
    pub(crate) fn prepare_cards(&mut self, address_shift: usize, first_qpn: u64) {
        for card in &mut self.cards {
            let place = (card.host + address_shift) % self.hosts.len();
            card.address = usual_address(place, card.rail);
            card.next_qpn = first_qpn;
        }
    }

    /// Compares the rounds of the last rank with its healthy one.
    fn cost(&self) -> f64 {
        let rank = self.ranks.last().expect("a job has ranks");
        let later_rounds = (rank.rounds - 1) as f64;
        let since_healthy = |time: Duration| time.saturating_sub(self.healthy_until).as_secs_f64();
        let of_whole_rounds = since_healthy(rank.round_ended_at) / later_rounds.max(1.0);
        // The round that has not ended may be the longest by far.
        let round = of_whole_rounds.max(since_healthy(self.now) / (later_rounds + 1.0));
        1.0 - self.healthy_round.as_secs_f64() / round
    }

    fn play(&mut self, stage: &'a Stage) -> Vec<Culprit> {
        self.prepare_cards(stage.address_shift, stage.first_qpn);
        let job = &stage.jobs[0];
        let (of_setup, later): (Vec<Fault>, _) =
            stage.faults.iter().partition(|it| it.is_of_setup());
        let mut culprits = Vec::new();
        for &fault in &of_setup {
            culprits.extend(self.inject(fault, job));
        }

        let first_rank = self.ranks.len();
        for job in &stage.jobs {
            self.start(job, |place| pattern::round(job, place));
        }
        let ranks = first_rank..self.ranks.len();
        self.run_for(CONNECTING);
        if of_setup.is_empty() {
            let messages = self.play_healthy_rounds(ranks.clone(), stage.rounds);
            self.take_course(ranks.clone(), stage, messages);
        } else {
            self.release(ranks.clone(), false);
        }

        for (index, &fault) in later.iter().enumerate() {
            if index + of_setup.len() > 0 {
                self.run_for(stage.between_faults);
            }
            culprits.extend(self.inject(fault, job));
        }
        self.run_for(stage.lasts);
        if let Some(idle) = stage.idle_after {
            self.end_jobs(ranks);
            if stage.is_repaired {
                self.bad_paths.clear();
                for card in &mut self.cards {
                    card.link = Link::default();
                }
            }
            self.run_for(idle);
        }
        culprits
    }

    /// Has the ranks begin a round. A bystander never has more than one.
    pub(crate) fn release(&mut self, ranks: Range<usize>, is_last_round: bool) {
        for id in ranks {
            let rank = &mut self.ranks[id];
            if rank.job.is_bystander && rank.is_last_round {
                continue;
            }
            rank.is_last_round = is_last_round || rank.job.is_bystander;
            rank.state = State::Communicates(self.now);
            let is_unconnected = |&qp: &usize| self.qps[qp].connected_at.is_none();
            if rank.qps.iter().any(is_unconnected) {
                self.on_error(id);
            }
            self.advance(id);
        }
    }

    /// Plays one round and counts it for all. Returns how many messages the next one will have.
    fn play_healthy_rounds(&mut self, ranks: Range<usize>, rounds: u32) -> u64 {
        let start = self.now;
        self.release(ranks.clone(), true);
        for id in ranks.clone() {
            self.run_until(LONGEST_ROUND, |it| it.ranks[id].state == State::Rests);
            assert!(self.ranks[id].state == State::Rests, "a healthy job hangs");
        }
        let round = self.now - start;
        // The last acknowledgements may still be under way.
        self.run_for(round * (rounds - 1) + 4 * self.scenario.latency);
        (self.healthy_round, self.healthy_until) = (round, self.now);

        let mut messages = 0;
        for rank in &self.ranks[ranks] {
            for &qp in &rank.qps {
                let qp = &mut self.qps[qp];
                if !qp.is_in_rounds {
                    continue;
                }
                if !rank.job.is_bystander {
                    messages += qp.counts.posted;
                }
                qp.heard_at = qp.heard_at.and(Some(self.now));
                if qp.counts.posted != 0 {
                    qp.posted_at = self.now;
                }
                qp.repeat_round(rounds.into());
            }
        }
        messages
    }

    /// Runs until the stage's moment.
    fn take_course(&mut self, ranks: Range<usize>, stage: &Stage, messages: u64) {
        self.set_pace(ranks.clone(), stage);
        if !matches!(
            stage.course,
            Course::Idles | Course::Checkpoints | Course::EndsWell
        ) {
            let moment = self.posted + (messages as f64 * stage.moment) as u64;
            self.release(ranks.clone(), false);
            self.run_until(LONGEST_ROUND, |it| it.posted >= moment);
        }
        match stage.course {
            Course::IsCancelled => self.cancel(ranks, Duration::ZERO),
            Course::EndsWell => ranks.for_each(|id| self.leave(id, 0)),
            Course::Checkpoints => {
                for id in ranks {
                    let ways = [Activity::Blocked, Activity::Spins, Activity::Sleeps];
                    self.ranks[id].state = State::Halted(ways[self.rng.usize(..ways.len())]);
                }
            }
            _ => {}
        }
    }

    fn set_pace(&mut self, ranks: Range<usize>, stage: &Stage) {
        match stage.course {
            Course::Jitters(jitter) => ranks.for_each(|id| self.ranks[id].pace.jitter = jitter),
            Course::ComputesSlowly(factor) => {
                ranks.for_each(|id| self.ranks[id].pace.factor = factor);
            }
            Course::SendsSlowly(share) => {
                (0..self.cards.len()).for_each(|card| self.throttle(card, share));
            }
            Course::Saves {
                lasts,
                is_by_one_rank,
            } => {
                let in_watch = self.scenario.interval.mul_f64(0.1 + 0.6 * self.rng.f64());
                let due = stage.lasts + self.scenario.spread / 2 + in_watch;
                let round = 1 + due.div_duration_f64(self.healthy_round) as u64;
                let writers = if is_by_one_rank { 1 } else { ranks.len() };
                for id in ranks.take(writers) {
                    let lasts = lasts.mul_f64(0.7 + 0.3 * self.rng.f64());
                    self.ranks[id].pace.checkpoint = Some((round, lasts));
                }
            }
            _ => {}
        }
    }

    fn end_jobs(&mut self, ranks: Range<usize>) {
        self.cancel(ranks.clone(), Duration::ZERO);
        for id in ranks.clone() {
            if !self.hosts[self.ranks[id].host].is_dead {
                self.run_until(2 * KILL_WAIT, |it| it.ranks[id].activity().is_none());
            }
        }
        // The workers that are left go with the job's cgroup.
        self.run_for(Duration::from_millis(100));
        ranks.for_each(|id| self.destroy_qps(id));
    }
}
