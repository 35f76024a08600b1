// SPDX-License-Identifier: GPL-2.0

//! What is simulated: a cluster, its jobs, their faults, and how the snapshots are taken.
//!
//! Hosts, cards and ranks count from 0. Host 0 is named `host1`, and card 0 `ionic_0`.

use std::{fmt, ops::Range, time::Duration};

#[derive(Clone)]
pub struct Scenario {
    /// Decides what the scenario leaves open, such as jitter and which packets are lost.
    pub seed: u64,
    pub hosts: usize,
    /// The cards of each host. The cards with one number are a rail.
    pub cards: usize,
    pub speed_mbps: u64,
    /// How long a message or an answer is under way.
    pub latency: Duration,
    /// Whether a switch whose queue fills marks packets. Otherwise it sends pause frames.
    pub has_ecn: bool,
    /// A card's timer runs one to four times as long as its QP has asked.
    pub timer_factor: f64,
    /// How far a host's clock may be ahead or behind.
    pub skew: Duration,
    /// Whether jobs run in pods, each with an id of its own, or under Slurm.
    pub has_pods: bool,
    pub has_totals: bool,
    /// Whether Prometheus has the QPs read once a minute.
    pub is_scraped: bool,
    /// The snapshots follow the last stage. The others leave only records.
    pub stages: Vec<Stage>,
    pub is_root: bool,
    /// The hosts begin their snapshots within this time.
    pub spread: Duration,
    /// The `--interval` of the snapshots.
    pub interval: Duration,
}

/// Jobs that start together, and what becomes of them.
#[derive(Clone)]
pub struct Stage {
    pub jobs: Vec<Job>,
    pub first_qpn: u64,
    /// Each host has the addresses that are usually those of the host so much further.
    pub address_shift: usize,
    /// The healthy rounds before the faults. Only the first of them is played.
    pub rounds: u32,
    /// The share of the next round's messages that are posted before the first fault.
    pub moment: f64,
    pub course: Course,
    /// A fault of a rank is one of the first job.
    pub faults: Vec<Fault>,
    pub between_faults: Duration,
    /// The time from the last fault until the end of the stage.
    pub lasts: Duration,
    /// What is left of the jobs is then cancelled, and the hosts stay idle for this time.
    pub idle_after: Option<Duration>,
    /// Whether the network works again once the jobs have ended.
    pub is_repaired: bool,
}

/// What the jobs do after their healthy rounds, unless a fault keeps them from it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Course {
    Moves,
    Idles,
    /// Every rank writes to a file.
    Checkpoints,
    IsCancelled,
    EndsWell,
    /// In each step, each rank computes for up to this share longer.
    Jitters(f64),
    /// Every rank computes so many times as long.
    ComputesSlowly(f64),
    /// Every link carries this share of its speed.
    SendsSlowly(f64),
    /// The job writes one checkpoint while it is watched, and goes on.
    Saves {
        lasts: Duration,
        is_by_one_rank: bool,
    },
}

#[derive(Clone)]
pub struct Job {
    pub id: u64,
    pub hosts: Vec<usize>,
    /// The cards that it uses on each host.
    pub cards: Range<usize>,
    /// The ranks on each host. Each talks to those that have the same place on the other hosts.
    pub ranks: usize,
    /// The QPs of a connection on each of its cards.
    pub qps: usize,
    pub pattern: Pattern,
    /// How many pieces of a round go through a pipeline.
    pub microbatches: usize,
    pub library: Library,
    /// Into how many messages a ring or a tree cuts a piece of data.
    pub slices: usize,
    /// Whether a host's ranks meet before a collective, as in tensor parallelism. Otherwise they
    /// meet within it, after each has posted its receives, and again at its end.
    pub meets_first: bool,
    /// Whether it has a second communicator, a ring that it uses once when it starts.
    pub has_second_ring: bool,
    /// What a message has for each QP.
    pub bytes: u64,
    pub mtu: u64,
    /// How long a rank computes in a round.
    pub compute: Duration,
    pub timeout: u32,
    /// Two laps of a send ring, or 0 if the driver cannot read the rings.
    pub posted_modulus: u64,
    /// Whether a rank that waits spins.
    pub spins: bool,
    pub on_error: OnError,
    /// Whether ranks may crash in their error paths.
    pub survivors_crash: bool,
    /// How long a rank's forked workers outlive it, and keep its QPs alive.
    pub workers: Option<Duration>,
    pub launcher: Launcher,
    /// A rank that has waited so long destroys its QPs and aborts.
    pub watchdog: Option<Duration>,
    /// Whether it is another user's job, which is idle after its healthy rounds.
    pub is_bystander: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pattern {
    Ring,
    Tree,
    AllToAll,
    /// One step of a ring in each round, as some jobs of the rig have it.
    Shift,
    /// Recursive doubling. The hosts are a power of two.
    Doubling,
    /// Each replica is a pipeline of hosts. A ring joins the same stage of all replicas.
    Pipeline {
        replicas: usize,
    },
}

/// How a job uses its QPs. Under all but `Plain`, data waits for the receiver's notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Library {
    /// Each direction has its own QPs, and a receiver is up to four messages ahead.
    Nccl,
    /// As `Nccl`, but one message at a time.
    Lockstep,
    /// Both directions share QPs, all pairs are connected, and the PSNs start at random.
    Gloo,
    /// Sends go into four receives that were posted beforehand, as in tests/guest/harness/rank.c.
    Plain,
}

/// What a rank does when one of its QPs fails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnError {
    Stays,
    Exits,
    /// It destroys its QPs, and aborts a little later.
    Aborts,
}

/// Who is sent SIGTERM when a rank ends badly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Launcher {
    /// Nobody.
    Srun,
    /// All ranks, as under `srun --kill-on-bad-exit`.
    SrunThatKills,
    /// The ranks of that host.
    Torchrun,
    /// All ranks, at once.
    Mpirun,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Rank {
        host: usize,
        rank: usize,
        fault: RankFault,
    },
    Card {
        host: usize,
        card: usize,
        fault: CardFault,
    },
    /// The host answers nobody, and sends no snapshot.
    DeadHost { host: usize },
    /// The host's cards have an MTU of 1,500, and its ranks take their port's.
    SmallMtu { host: usize },
    /// A rail's switch forwards nothing.
    Rail { card: usize, keeps_links: bool },
    /// One of so many paths through a rail drops everything.
    Path { card: usize, paths: u64 },
    /// One of so many paths through a rail carries this share of what it should.
    SlowPath { card: usize, paths: u64, share: f64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RankFault {
    Stopped,
    Killed {
        signal: u64,
    },
    PostsNoReceives,
    /// Its card refuses the next data that it sends.
    LocalError,
    /// It computes so many times as long.
    Slow(f64),
    /// It computes so many times as long in one round of five.
    Late(f64),
    /// This and the following happen in place of the rank's next collective.
    NeverEnters(Activity),
    EntersAnother,
    Exits {
        code: u64,
    },
    DestroysQps,
}

/// What `/proc` shows of a process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Sleeps,
    Spins,
    Blocked,
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CardFault {
    LinkDown,
    Flaps {
        times: u32,
        down: Duration,
        up: Duration,
    },
    Drops(Direction),
    Loses(Direction, f64),
    Stops,
    FirmwareRestarts,
    /// ARP gets no answer, so no QP of the card can be connected.
    WrongRail,
    /// Its ranks use an address to which the fabric has no route.
    WrongGid,
    /// It has the address of the same card of that host.
    AddressOf(usize),
    /// Its link has this share of the others' speed, and says so.
    TrainedAt(f64),
    /// Its link carries this share of the speed that it reports.
    Throttled(f64),
    /// Other traffic to the card leaves the job this share of the link.
    Congested(f64),
    /// It takes in this share of its link's speed, and pauses the link for the rest.
    Pauses(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Tx,
    Rx,
    Both,
}

impl Scenario {
    pub fn last_stage(&self) -> &Stage {
        self.stages.last().expect("a scenario has a stage")
    }
}

impl Job {
    /// Returns a job of one rank on each host, which sends without notices and stays on any error.
    pub fn plain(hosts: Vec<usize>, pattern: Pattern) -> Self {
        Self {
            id: 4711,
            hosts,
            cards: 0..1,
            ranks: 1,
            qps: 1,
            pattern,
            microbatches: 3,
            library: Library::Plain,
            slices: 1,
            meets_first: false,
            has_second_ring: false,
            bytes: 32 * 1024,
            mtu: 1024,
            compute: Duration::from_millis(20),
            timeout: 17,
            posted_modulus: 0,
            spins: false,
            on_error: OnError::Stays,
            survivors_crash: false,
            workers: None,
            launcher: Launcher::Srun,
            watchdog: None,
            is_bystander: false,
        }
    }

    /// Returns how long its QPs wait for an answer.
    pub fn timer(&self, factor: f64) -> Duration {
        Duration::from_nanos(4096 << self.timeout).mul_f64(factor)
    }
}

impl Fault {
    /// Returns whether it is there before the job starts.
    pub fn is_of_setup(&self) -> bool {
        use CardFault::{AddressOf, WrongGid, WrongRail};
        match self {
            Self::Card { fault, .. } => matches!(fault, WrongRail | WrongGid | AddressOf(_)),
            _ => matches!(self, Self::SmallMtu { .. }),
        }
    }

    /// Returns whether it is one of the faults of `draw::slow`.
    pub fn only_slows(&self) -> bool {
        use CardFault::{Congested, Pauses, Throttled, TrainedAt};
        match self {
            Self::Rank { fault, .. } => matches!(fault, RankFault::Slow(_) | RankFault::Late(_)),
            Self::Card { fault, .. } => {
                matches!(
                    fault,
                    TrainedAt(_) | Throttled(_) | Congested(_) | Pauses(_)
                ) || self.name() == "rare_loss"
            }
            _ => matches!(self, Self::SlowPath { .. }),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Rank { fault, .. } => match fault {
                RankFault::Stopped => "stopped",
                RankFault::Killed { .. } => "killed",
                RankFault::PostsNoReceives => "no_receives",
                RankFault::LocalError => "local_error",
                RankFault::Slow(..2.0) => "slow_rank",
                RankFault::Slow(_) => "very_slow_rank",
                RankFault::Late(_) => "late_rank",
                RankFault::NeverEnters(_) => "never_enters",
                RankFault::EntersAnother => "enters_another",
                RankFault::Exits { .. } | RankFault::DestroysQps => "leaves",
            },
            Self::Card { fault, .. } => match fault {
                CardFault::LinkDown => "link_down",
                CardFault::Flaps { .. } => "flaps",
                CardFault::Drops(Direction::Both) => "drops_both",
                CardFault::Drops(_) => "drops",
                CardFault::Loses(_, ..0.001) => "rare_loss",
                CardFault::Loses(..) => "loses",
                CardFault::Stops => "card_stops",
                CardFault::FirmwareRestarts => "firmware",
                CardFault::WrongRail => "wrong_rail",
                CardFault::WrongGid => "wrong_gid",
                CardFault::AddressOf(_) => "same_address",
                CardFault::TrainedAt(_) => "low_speed",
                CardFault::Throttled(_) => "throttled",
                CardFault::Congested(_) => "congested",
                CardFault::Pauses(_) => "pauses",
            },
            Self::DeadHost { .. } => "dead_host",
            Self::SmallMtu { .. } => "mtu",
            Self::Rail { .. } => "rail",
            Self::Path { .. } => "path",
            Self::SlowPath { .. } => "slow_path",
        }
    }
}

impl Course {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Moves => "moves",
            Self::Idles => "idles",
            Self::Checkpoints => "checkpoints",
            Self::IsCancelled => "is_cancelled",
            Self::EndsWell => "ends_well",
            Self::Jitters(_) => "jitters",
            Self::ComputesSlowly(_) | Self::SendsSlowly(_) => "evenly_slow",
            Self::Saves { .. } => "saves",
        }
    }
}

impl Pattern {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ring => "ring",
            Self::Tree => "tree",
            Self::AllToAll => "alltoall",
            Self::Shift => "shift",
            Self::Doubling => "doubling",
            Self::Pipeline { replicas: 1 } => "pipeline",
            Self::Pipeline { .. } => "pipelines",
        }
    }
}

pub fn host_name(host: usize) -> String {
    format!("host{}", host + 1)
}

pub fn card_name(card: usize) -> String {
    format!("ionic_{card}")
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Rank { host, rank, fault } => {
                write!(f, "{} rank {rank}: {fault:?}", host_name(host))
            }
            Self::Card { host, card, fault } => {
                write!(f, "{} {}: ", host_name(host), card_name(card))?;
                match fault {
                    CardFault::AddressOf(owner) => write!(f, "the address of {}", host_name(owner)),
                    _ => write!(f, "{fault:?}"),
                }
            }
            Self::DeadHost { host } => write!(f, "{} is dead", host_name(host)),
            Self::SmallMtu { host } => write!(f, "{} has a small MTU", host_name(host)),
            Self::Rail { card, keeps_links } => {
                let links = if keeps_links { "up" } else { "down" };
                write!(f, "rail {card} fails, with its links {links}")
            }
            Self::Path { card, paths } => write!(f, "one of {paths} paths of rail {card} drops"),
            Self::SlowPath { card, paths, share } => {
                write!(f, "one of {paths} paths of rail {card} carries {share}")
            }
        }
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "  Job {}: {:?} under {:?} on {} hosts, with {} ranks on cards {:?}, {} QPs, timeout {}",
            self.id,
            self.pattern,
            self.library,
            self.hosts.len(),
            self.ranks,
            self.cards,
            self.qps,
            self.timeout,
        )?;
        writeln!(
            f,
            "    computes {:.2?}, spins: {}, meets first: {}, second ring: {}, bystander: {}",
            self.compute, self.spins, self.meets_first, self.has_second_ring, self.is_bystander,
        )?;
        writeln!(
            f,
            "    messages of {} bytes, posted_modulus {}",
            self.bytes, self.posted_modulus
        )?;
        writeln!(
            f,
            "    {:?}, on an error: {:?}, survivors crash: {}, workers: {:.1?}, watchdog: {:?}",
            self.launcher, self.on_error, self.survivors_crash, self.workers, self.watchdog,
        )
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} hosts of {} cards, timers x{}, clocks within {:?}, pods: {}, totals: {}",
            self.hosts, self.cards, self.timer_factor, self.skew, self.has_pods, self.has_totals,
        )?;
        writeln!(
            f,
            "{} Mb/s, {:?} of latency, ECN: {}",
            self.speed_mbps, self.latency, self.has_ecn
        )?;
        for (stage, number) in self.stages.iter().zip(1..) {
            let shift = stage.address_shift;
            writeln!(f, "Stage {number}, with addresses shifted by {shift}:")?;
            stage.jobs.iter().try_for_each(|job| job.fmt(f))?;
            let rounds = f64::from(stage.rounds) + stage.moment;
            writeln!(f, "  After {rounds:.2} rounds: {:?}", stage.course)?;
            for fault in &stage.faults {
                writeln!(f, "  Fault: {fault}")?;
            }
            if stage.faults.len() > 1 {
                writeln!(f, "  The faults are {:.1?} apart", stage.between_faults)?;
            }
            write!(f, "  That lasts {:.1?}", stage.lasts)?;
            if let Some(idle) = stage.idle_after {
                write!(f, ", then the rest is cancelled, and {idle:.1?} pass")?;
            }
            writeln!(f)?;
        }
        let who = if self.is_root { "Root" } else { "The user" };
        writeln!(f, "{who} takes the snapshots within {:.1?}", self.spread)
    }
}
