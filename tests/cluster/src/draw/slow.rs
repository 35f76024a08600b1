// SPDX-License-Identifier: GPL-2.0

//! The second family of seeds: jobs that move, most of them with one fault that slows them.

use std::{ops::Range, time::Duration};

use fastrand::Rng;

use super::{shortest_compute, Dice};
use crate::{
    pattern::{self, Step},
    scenario::{CardFault, Course, Direction, Fault, Job, Library, Pattern, RankFault, Scenario},
    transport::BURST_BYTES,
};

const INTERVAL: Duration = Duration::from_secs(10);
const LARGEST_MESSAGE: u64 = 1 << 30;
const RARE_LOSS: f64 = 1.0 / 3000.0;

pub fn scenario(seed: u64) -> Scenario {
    let mut dice = Dice(Rng::with_seed(!seed));
    let mut job = dice.job();
    let mut scenario = dice.cluster(&job);
    scenario.interval = INTERVAL;
    scenario.latency = Duration::from_micros(dice.pick(&[5, 50]));
    scenario.is_root = dice.0.bool();

    let fault = dice.chance(0.8).then(|| dice.slowing_fault(&job));
    let name = fault.map(|it| it.name());
    scenario.has_ecn = name == Some("congested") || dice.chance(0.7);
    // The watch must have several steps, and several in which a rank is late.
    let longest = match name {
        Some("very_slow_rank" | "late_rank") => 0.2,
        _ => 0.5,
    };
    // The mildest faults need a job that feels them. A loss costs the more, the faster the link.
    let ratios = match name {
        Some("slow_rank") => 0.2..0.5,
        Some("rare_loss") => {
            scenario.speed_mbps = 400_000;
            0.6..1.0
        }
        _ => 0.4..1.0,
    };
    dice.size_job(&mut job, scenario.speed_mbps, longest, ratios);

    let mut stage = dice.stage(&scenario, &job, Vec::new());
    stage.moment = 0.0;
    match fault {
        Some(fault) => stage.faults.push(fault),
        None => stage.course = dice.blameless_course(),
    }
    scenario.stages.push(stage);
    scenario
}

/// Returns about how many messages cross a link one after another in a round.
fn serial_messages(job: &Job) -> usize {
    let sends = |place| {
        let steps = pattern::round(job, place).into_iter();
        steps.filter(|it| matches!(it, Step::Send(_))).count()
    };
    let most_sends = (0..job.hosts.len()).map(sends).max().unwrap_or(0);
    let levels = match job.pattern {
        Pattern::Tree => job.hosts.len().ilog2().div_ceil(2) as usize,
        // A stage waits for the message that it receives, and again for the one that it sends.
        Pattern::Pipeline { .. } => 2,
        _ => 1,
    };
    most_sends * levels * job.qps * job.ranks.div_ceil(job.cards.len())
}

impl Dice {
    /// Has the job communicate for one of `ratios` times as long as it computes.
    fn size_job(
        &mut self,
        job: &mut Job,
        speed_mbps: u64,
        longest_compute: f64,
        ratios: Range<f64>,
    ) {
        // A pipeline has enough microbatches to keep its stages at work.
        if let Pattern::Pipeline { replicas } = job.pattern {
            if job.library != Library::Plain {
                job.microbatches = (job.hosts.len() / replicas).clamp(6, 32);
            }
        }
        let compute = self
            .seconds(0.1, longest_compute)
            .max(shortest_compute(job));
        let compute = compute.as_secs_f64().min(longest_compute);
        let ratio = ratios.start + (ratios.end - ratios.start) * self.0.f64();
        let bytes_per_second = speed_mbps as f64 * 1e6 / 8.0 / serial_messages(job) as f64;
        let bytes = (compute * ratio * bytes_per_second) as u64;
        let bytes = bytes.clamp(2 * BURST_BYTES, LARGEST_MESSAGE);
        job.bytes = bytes.next_multiple_of(job.mtu);
        job.compute = Duration::from_secs_f64(compute.min(bytes as f64 / bytes_per_second / ratio));
    }

    fn slowing_fault(&mut self, job: &Job) -> Fault {
        let hosts = job.hosts.len();
        let mut places = [self.0.usize(..hosts); 2];
        // A tree waits only for the computing of its deepest leaves, and the links of a longest branch.
        if job.pattern == Pattern::Tree {
            let first_of_level = |level: u32| (1 << level) - 1;
            let leaf = self.0.usize(first_of_level(hosts.ilog2())..hosts);
            places = [leaf, first_of_level(self.0.u32(..=hosts.ilog2()))];
        }
        let [host, host_of_card] = places.map(|it| job.hosts[it]);
        let rank = self.0.usize(..job.ranks);
        let card = self.0.usize(job.cards.clone());
        let of_rank = |fault| Fault::Rank { host, rank, fault };
        let of_card = |fault| Fault::Card {
            host: host_of_card,
            card,
            fault,
        };
        let share = self.pick(&[0.1, 0.25, 0.25]);
        match self.0.u32(..9) {
            0 => of_rank(RankFault::Slow(1.5)),
            1 => of_rank(RankFault::Slow(10.0)),
            2 => of_rank(RankFault::Late(self.pick(&[3.0, 4.0, 6.0]))),
            3 => of_card(CardFault::TrainedAt(self.pick(&[0.25, 0.25, 0.5]))),
            4 => of_card(CardFault::Throttled(share)),
            5 => of_card(CardFault::Congested(share)),
            6 => of_card(CardFault::Pauses(share)),
            7 => {
                let direction = self.pick(&[Direction::Tx, Direction::Rx, Direction::Both]);
                of_card(CardFault::Loses(direction, RARE_LOSS))
            }
            _ => Fault::SlowPath {
                card,
                paths: self.pick(&[4, 8, 16]),
                // Few jobs fill a path, so it must be slower than a link to hold them up.
                share: share / 2.0,
            },
        }
    }

    fn blameless_course(&mut self) -> Course {
        match self.0.u32(..8) {
            0 => Course::Moves,
            1..4 => Course::Jitters(self.pick(&[0.2, 0.5, 1.0])),
            4 => Course::ComputesSlowly(self.pick(&[1.5, 4.0])),
            5 => Course::SendsSlowly(0.25),
            _ => Course::Saves {
                lasts: self.seconds(1.0, 5.0),
                is_by_one_rank: self.0.bool(),
            },
        }
    }
}
