// SPDX-License-Identifier: GPL-2.0

//! Makes a scenario of a seed. Large clusters are rare, since they are dear to simulate.

pub mod slow;

use std::time::Duration;

use fastrand::Rng;

use crate::{
    pattern::{self, Step},
    scenario::{
        Activity, CardFault, Course, Direction, Fault, Job, Launcher, Library, OnError, Pattern,
        RankFault, Scenario, Stage,
    },
};

/// A job gets fewer QPs, ranks and cards while a round has more messages than this.
const MOST_MESSAGES: usize = 12_000;
/// A job computes for at least this long for each message, so that few rounds fill a snapshot.
const TIME_FOR_MESSAGE: Duration = Duration::from_micros(500);
const LONGEST_COMPUTE: Duration = Duration::from_secs(15);
/// PyTorch's default for NCCL.
const WATCHDOG: Duration = Duration::from_secs(600);
const JOB_ID: u64 = 4711;

struct Dice(Rng);

pub fn scenario(seed: u64) -> Scenario {
    let mut dice = Dice(Rng::with_seed(seed));
    let job = dice.job();
    let mut scenario = dice.cluster(&job);
    match dice.0.u32(..100) {
        0..12 => dice.add_healthy_job(&mut scenario, job),
        12..16 => dice.add_small_jobs(&mut scenario, job),
        16..28 => dice.add_faulty_job(&mut scenario, job, 2),
        _ => dice.add_faulty_job(&mut scenario, job, 1),
    }
    scenario
}

fn messages_in_round(job: &Job) -> usize {
    let steps = (0..job.hosts.len()).flat_map(|place| pattern::round(job, place));
    let sends = steps.filter(|it| matches!(it, Step::Send(_))).count();
    sends * job.ranks.max(job.cards.len()) * job.qps
}

fn shortest_compute(job: &Job) -> Duration {
    LONGEST_COMPUTE.min(TIME_FOR_MESSAGE * messages_in_round(job) as u32)
}

/// Returns whether the job goes on in spite of the fault, or may.
fn is_survivable(fault: &Fault) -> bool {
    matches!(fault.name(), "loses" | "flaps")
}

/// Returns whether the driver's records keep a trace of the fault once the job has ended.
fn leaves_records(fault: &Fault) -> bool {
    !matches!(fault.name(), "loses" | "wrong_rail")
}

/// Returns whether only root's snapshots show the fault.
fn needs_root(fault: &Fault) -> bool {
    matches!(fault.name(), "killed" | "leaves" | "flaps" | "firmware")
}

impl Dice {
    fn chance(&mut self, share: f64) -> bool {
        self.0.f64() < share
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    /// Short times are as likely as long ones, by their order of magnitude.
    fn seconds(&mut self, least: f64, most: f64) -> Duration {
        Duration::from_secs_f64(least * (most / least).powf(self.0.f64()))
    }

    /// Returns a scenario without stages.
    fn cluster(&mut self, job: &Job) -> Scenario {
        let has_totals = self.chance(0.7);
        Scenario {
            seed: self.0.u64(..),
            hosts: job.hosts.len(),
            cards: job.cards.len(),
            speed_mbps: self.pick(&[100_000, 400_000]),
            latency: Duration::from_micros(self.pick(&[5, 50, 1000])),
            has_ecn: true,
            timer_factor: self.pick(&[1.0, 2.0, 2.0, 4.0]),
            skew: Duration::from_millis(self.pick(&[2, 50, 50, 3000, 600_000])),
            has_pods: self.chance(0.25),
            has_totals,
            is_scraped: has_totals && self.chance(0.5),
            stages: Vec::new(),
            is_root: true,
            spread: Duration::from_millis(self.pick(&[100, 100, 500, 8000])),
            interval: Duration::from_secs(1),
        }
    }

    fn pattern_and_hosts(&mut self) -> (Pattern, usize) {
        let hosts = match self.0.u32(..1000) {
            0..100 => self.0.usize(2..4),
            100..400 => 4,
            400..780 => self.0.usize(5..=8),
            780..940 => self.0.usize(9..=16),
            940..992 => self.0.usize(17..=64),
            992..998 => self.0.usize(65..256),
            _ => 256,
        };
        match self.0.u32(..20) {
            0..7 => (Pattern::Ring, hosts),
            7..11 => (Pattern::Tree, hosts),
            11..14 => (Pattern::AllToAll, hosts),
            14 => (Pattern::Doubling, 1 << hosts.ilog2()),
            15..18 if hosts >= 4 => {
                let replicas = self.0.usize(2..=hosts / 2);
                (Pattern::Pipeline { replicas }, hosts - hosts % replicas)
            }
            _ => (Pattern::Pipeline { replicas: 1 }, hosts),
        }
    }

    fn job(&mut self) -> Job {
        use Library::{Gloo, Lockstep, Nccl, Plain};
        let (pattern, hosts) = self.pattern_and_hosts();
        let library = match hosts {
            ..=32 => self.pick(&[Nccl, Nccl, Nccl, Nccl, Lockstep, Gloo, Gloo, Plain]),
            _ => self.pick(&[Nccl, Nccl, Lockstep]),
        };
        let (ranks, cards) = match self.0.u32(..10) {
            0..4 => (1, 1),
            4..8 => self.pick(&[(2, 2), (2, 2), (3, 3), (4, 4), (8, 8), (8, 8)]),
            _ => self.pick(&[(2, 1), (4, 2), (8, 4), (8, 1), (1, 2), (1, 8), (2, 4)]),
        };
        let ring_slots = match library {
            Nccl => 512,
            Gloo => 128,
            Lockstep | Plain => self.pick(&[8, 32]),
        };
        let workers = match self.0.u32(..10) {
            0..2 => Some(self.seconds(0.5, 5.0)),
            2 => Some(Duration::from_secs(3600)),
            _ => None,
        };
        let mut job = Job {
            id: JOB_ID,
            hosts: (0..hosts).collect(),
            cards: 0..cards,
            ranks,
            qps: self.pick(&[1, 1, 1, 2, 2, 3, 4]),
            pattern,
            microbatches: 3,
            library,
            slices: if matches!(library, Gloo | Nccl) { 2 } else { 1 },
            meets_first: self.chance(0.4),
            has_second_ring: hosts <= 32 && self.chance(0.25),
            bytes: 4096 * self.pick(&[2, 8, 16, 32]),
            mtu: 4096,
            compute: Duration::ZERO,
            timeout: self.pick(&[14, 14, 15, 16, 17, 18, 18, 19, 20, 20, 20, 21, 22, 23]),
            posted_modulus: if self.chance(0.9) { 2 * ring_slots } else { 0 },
            spins: self.chance(if library == Nccl { 0.9 } else { 0.4 }),
            on_error: self.pick(&[OnError::Stays, OnError::Exits, OnError::Aborts]),
            survivors_crash: self.chance(0.15),
            workers,
            launcher: self.pick(&[
                Launcher::Srun,
                Launcher::SrunThatKills,
                Launcher::Torchrun,
                Launcher::Mpirun,
            ]),
            watchdog: (library != Plain && self.chance(0.7)).then_some(WATCHDOG),
            is_bystander: false,
        };
        // The order of the ranks need not be that of the hosts' names.
        if self.chance(0.3) {
            self.0.shuffle(&mut job.hosts);
        }
        while messages_in_round(&job) > MOST_MESSAGES && job.qps * job.ranks * job.cards.end > 1 {
            if job.qps > 1 {
                job.qps = 1;
            } else {
                job.ranks = (job.ranks / 2).max(1);
                job.cards.end = (job.cards.end / 2).max(1);
            }
        }
        job.compute = self.seconds(0.03, 1.0).max(shortest_compute(&job));
        job
    }

    fn rank_fault(&mut self) -> RankFault {
        use Activity::{Blocked, Sleeps, Spins};
        match self.0.u32(..16) {
            0..2 => RankFault::Stopped,
            2..6 => RankFault::Killed {
                signal: self.pick(&[9, 9, 11, 6]),
            },
            6 => RankFault::PostsNoReceives,
            7 => RankFault::LocalError,
            8..12 => RankFault::NeverEnters(self.pick(&[Sleeps, Sleeps, Spins, Blocked])),
            12 => RankFault::EntersAnother,
            _ => self.pick(&[
                RankFault::Exits { code: 0 },
                RankFault::Exits { code: 0 },
                RankFault::Exits { code: 1 },
                RankFault::DestroysQps,
            ]),
        }
    }

    fn card_fault(&mut self, other_host: usize) -> CardFault {
        let direction = self.pick(&[Direction::Tx, Direction::Rx, Direction::Both]);
        match self.0.u32(..15) {
            0..2 => CardFault::LinkDown,
            2 => CardFault::Flaps {
                times: self.0.u32(3..=6),
                down: self.seconds(0.3, 2.0),
                up: self.seconds(0.5, 3.0),
            },
            3..8 => CardFault::Drops(direction),
            8..10 => CardFault::Loses(direction, self.pick(&[0.005, 0.01, 0.02, 0.05])),
            10 => CardFault::Stops,
            11 => CardFault::FirmwareRestarts,
            12 => CardFault::WrongRail,
            13 => CardFault::WrongGid,
            _ => CardFault::AddressOf(other_host),
        }
    }

    fn fault(&mut self, job: &Job) -> Fault {
        let hosts = job.hosts.len();
        let host = self.0.usize(..hosts);
        let other_host = (host + self.0.usize(1..hosts)) % hosts;
        let card = self.0.usize(job.cards.clone());
        match self.0.u32(..37) {
            0..16 => Fault::Rank {
                host,
                rank: self.0.usize(..job.ranks),
                fault: self.rank_fault(),
            },
            16..31 => Fault::Card {
                host,
                card,
                fault: self.card_fault(other_host),
            },
            31..33 => Fault::DeadHost { host },
            33 => Fault::SmallMtu { host },
            34 => Fault::Rail {
                card,
                keeps_links: self.chance(0.5),
            },
            _ => Fault::Path {
                card,
                paths: self.pick(&[4, 8, 16]),
            },
        }
    }

    /// Draws faults until one is as wanted.
    fn fault_that(&mut self, job: &Job, is_wanted: impl Fn(&Fault) -> bool) -> Fault {
        loop {
            let fault = self.fault(job);
            // Where data waits for a notice, a rank that posts no receives has not entered.
            let can_happen = fault.name() != "no_receives" || job.library == Library::Plain;
            if can_happen && is_wanted(&fault) {
                return fault;
            }
        }
    }

    /// The stage lasts until each rank has come to its next collective, and timers have run out.
    fn stage(&mut self, scenario: &Scenario, job: &Job, faults: Vec<Fault>) -> Stage {
        let mut lasts = 3 * job.compute + self.seconds(2.0, 10.0);
        if faults.is_empty() {
            lasts = self.seconds(0.5, 3.0);
        } else if faults.iter().any(|it| it.name() != "flaps") {
            let timeouts = self.pick(&[1, 2, 2, 4, 9]);
            lasts += timeouts * job.timer(scenario.timer_factor);
        }
        for fault in &faults {
            if let Fault::Card {
                fault: CardFault::Flaps { times, down, up },
                ..
            } = *fault
            {
                lasts += times * (down + up);
            }
        }
        Stage {
            jobs: vec![job.clone()],
            first_qpn: 2,
            address_shift: 0,
            rounds: 10_f64.powf(4.0 * self.0.f64()) as u32,
            moment: if self.chance(0.3) { 0.0 } else { self.0.f64() },
            course: Course::Moves,
            faults,
            between_faults: self.seconds(0.0001, 3.0),
            lasts,
            idle_after: None,
            is_repaired: true,
        }
    }

    /// Gives the job time to die of its errors or its watchdog, and then cancels the rest.
    fn let_die(&mut self, scenario: &Scenario, stage: &mut Stage) {
        let job = &stage.jobs[0];
        if !stage.faults.iter().all(is_survivable) {
            stage.lasts += 9 * job.timer(scenario.timer_factor) + self.seconds(5.0, 60.0);
            stage.lasts += job.watchdog.unwrap_or_default();
        }
        stage.idle_after = Some(self.seconds(1.0, 20_000.0));
    }

    /// Adds earlier attempts of the job, or earlier jobs that had its addresses on other hosts.
    fn add_history(&mut self, scenario: &mut Scenario, job: &Job) {
        for number in 0..self.pick(&[0, 0, 0, 0, 0, 0, 1, 1, 2]) {
            let is_passing = |fault: &Fault| {
                let names = ["killed", "never_enters", "leaves", "link_down", "drops"];
                names.contains(&fault.name())
            };
            let faults = match self.chance(0.7) {
                true => vec![self.fault_that(job, is_passing)],
                false => Vec::new(),
            };
            let mut stage = self.stage(scenario, job, faults);
            if stage.faults.is_empty() {
                stage.course = self.pick(&[Course::IsCancelled, Course::EndsWell]);
            }
            self.let_die(scenario, &mut stage);
            stage.idle_after = Some(self.seconds(1.0, 600.0));
            stage.first_qpn = self.pick(&[2, 2, 2, 10]);
            if self.chance(0.4) {
                stage.jobs[0].id = JOB_ID - 10 + number;
                if scenario.has_pods {
                    stage.address_shift = self.0.usize(1..scenario.hosts);
                }
            }
            scenario.stages.push(stage);
        }
    }

    fn add_bystander(&mut self, stage: &mut Stage) {
        if self.chance(0.1) {
            let job = &stage.jobs[0];
            stage.jobs.push(Job {
                id: JOB_ID + 1,
                hosts: job.hosts.iter().copied().take(3).collect(),
                pattern: Pattern::Ring,
                is_bystander: true,
                ..job.clone()
            });
        }
    }

    fn add_healthy_job(&mut self, scenario: &mut Scenario, job: Job) {
        use Course::{Checkpoints, EndsWell, Idles, IsCancelled, Moves};
        self.add_history(scenario, &job);
        let mut stage = self.stage(scenario, &job, Vec::new());
        stage.course = self.pick(&[Moves, Moves, Idles, Checkpoints, IsCancelled, EndsWell]);
        if stage.course != Moves {
            stage.lasts = self.seconds(0.2, 300.0);
        }
        self.add_bystander(&mut stage);
        scenario.is_root = self.chance(0.7);
        scenario.stages.push(stage);
    }

    fn add_faulty_job(&mut self, scenario: &mut Scenario, mut job: Job, count: usize) {
        let mut faults = vec![self.fault(&job)];
        if faults[0].name() == "no_receives" {
            if job.hosts.len() <= 32 {
                (job.library, job.slices, job.watchdog) = (Library::Plain, 1, None);
            }
            faults[0] = match job.library {
                Library::Plain => faults[0],
                _ => self.fault_that(&job, |_| true),
            };
        }
        if count == 2 {
            faults.push(self.fault_that(&job, |fault| !fault.is_of_setup()));
        }
        // Real jobs send far more than these, so none of them escapes a lossy link.
        if faults[0].name() == "loses" {
            job.bytes = 32 * job.mtu;
            job.compute = shortest_compute(&job).max(Duration::from_millis(20));
        }
        // A process whose QPs were never connected leaves nothing behind.
        if faults[0].name() == "wrong_rail" {
            job.on_error = OnError::Stays;
        }
        self.add_history(scenario, &job);
        let mut stage = self.stage(scenario, &job, faults);
        self.add_bystander(&mut stage);
        if stage.faults.iter().all(leaves_records) && self.chance(0.35) {
            self.let_die(scenario, &mut stage);
            stage.is_repaired = self.chance(0.5);
            if !stage.faults.iter().all(is_survivable) {
                scenario.spread = self.seconds(0.1, 300.0);
            }
        } else if job.on_error == OnError::Stays && !stage.faults.iter().any(needs_root) {
            scenario.is_root = job.watchdog.is_some_and(|it| it < 2 * stage.lasts) || self.0.bool();
        }
        scenario.stages.push(stage);
    }

    /// One card drops the packets of several jobs of two hosts, at once or one after another.
    fn add_small_jobs(&mut self, scenario: &mut Scenario, model: Job) {
        scenario.hosts = self.0.usize(4..=6);
        let host = self.0.usize(..scenario.hosts);
        let card = self.0.usize(..scenario.cards);
        let direction = self.pick(&[Direction::Tx, Direction::Rx, Direction::Both]);
        let fault = Fault::Card {
            host,
            card,
            fault: CardFault::Drops(direction),
        };
        let small_job = |peer| Job {
            id: JOB_ID + peer as u64,
            hosts: vec![host, peer],
            cards: card..card + 1,
            ranks: 1,
            pattern: Pattern::Ring,
            ..model.clone()
        };
        let peers = (0..scenario.hosts).filter(|&peer| peer != host);
        let jobs: Vec<Job> = peers.map(small_job).collect();
        let at_once = self.pick(&[1, jobs.len()]);
        for jobs in jobs.chunks(at_once) {
            let mut stage = self.stage(scenario, &jobs[0], vec![fault]);
            stage.jobs = jobs.to_vec();
            self.let_die(scenario, &mut stage);
            scenario.stages.push(stage);
        }
    }
}
