// SPDX-License-Identifier: GPL-2.0

//! A job's processes as they take their steps, and the channels between them.

use std::{ops::Range, time::Duration};

use crate::{
    cluster::{Cluster, Event, Time},
    launcher::Exit,
    pattern::Step,
    scenario::{Activity, Job, Library, RankFault},
    transport::{Cause, Payload},
};

const USUAL_JITTER: f64 = 0.05;
/// A rank that is late is so in one of this many rounds.
const LATE_PERIOD: u64 = 5;
const NOTICE_BYTES: u64 = 64;

pub struct Rank<'a> {
    pub job: &'a Job,
    pub host: usize,
    pub pid: u64,
    /// The job's ranks on this host, and those on all hosts.
    pub siblings: Range<usize>,
    pub all: Range<usize>,
    pub qps: Vec<usize>,
    pub timer: Duration,
    /// The barrier on the second ring, if the job has one, and from `round_start` on a round.
    pub steps: Vec<Step>,
    pub round_start: usize,
    pub next_step: usize,
    /// Whether it rests at the end of this round.
    pub is_last_round: bool,
    /// How many rounds it has played, and when the last one ended.
    pub rounds: u64,
    pub round_ended_at: Time,
    /// What its messages have for each QP.
    pub bytes: u64,
    pub pace: Pace,
    /// How many meetings of its host it has come to, and how many it has left.
    pub meetings: (u64, u64),
    pub state: State,
    /// A fault that waits for its step.
    pub fault: Option<RankFault>,
    /// Whether one of its QPs has failed.
    pub has_failure: bool,
    /// Whether the launcher has decided to end it.
    pub is_doomed: bool,
}

/// How a rank's computing differs from the job's time without a fault of its own.
pub struct Pace {
    pub factor: f64,
    /// By up to this share it computes for longer.
    pub jitter: f64,
    /// The round that begins with a checkpoint, and how long that takes.
    pub checkpoint: Option<(u64, Duration)>,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            factor: 1.0,
            jitter: USUAL_JITTER,
            checkpoint: None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Computes,
    /// It is in a collective that it entered at that time.
    Communicates(Time),
    /// It waits in a collective that uses none of its QPs.
    IsElsewhere(Time),
    /// It has finished its last round.
    Rests,
    /// It takes no more steps.
    Halted(Activity),
    Ended(Time, Exit),
}

/// One direction between two ranks. Each message is spread over all its lanes.
#[derive(Default)]
pub struct Channel {
    pub sender: usize,
    pub receiver: usize,
    pub lanes: Vec<Lane>,
    /// The receives that were posted, and the notices of them that have reached the sender.
    pub receives: usize,
    pub notices: usize,
    /// The messages that the sender wanted to send, that it has posted, and that were taken.
    pub wanted: usize,
    pub sent: usize,
    pub taken: usize,
}

pub struct Lane {
    pub sender_qp: usize,
    pub arrived: usize,
    pub completed: usize,
}

impl Rank<'_> {
    pub fn is_in_trouble(&self) -> bool {
        self.has_failure || matches!(self.state, State::Ended(_, exit) if exit != Exit::Code(0))
    }

    /// Returns how long it now computes for this share of a round. `chance` is from 0 to 1.
    fn compute(&mut self, share: f32, chance: f64) -> Duration {
        let slowdown = match self.fault {
            Some(RankFault::Slow(factor)) => factor,
            Some(RankFault::Late(factor)) if self.rounds.is_multiple_of(LATE_PERIOD) => factor,
            _ => self.pace.factor,
        };
        let factor = f64::from(share) * (1.0 + self.pace.jitter * chance) * slowdown;
        let checkpoint = self.pace.checkpoint.take_if(|it| it.0 == self.rounds);
        self.job.compute.mul_f64(factor) + checkpoint.map_or(Duration::ZERO, |it| it.1)
    }

    /// Returns `None` once it has ended.
    pub fn activity(&self) -> Option<Activity> {
        match self.state {
            State::Ended(..) => None,
            State::Halted(activity) => Some(activity),
            State::Rests => Some(Activity::Sleeps),
            _ if self.job.spins => Some(Activity::Spins),
            _ => Some(Activity::Sleeps),
        }
    }
}

impl Cluster<'_> {
    /// Has a rank take all the steps for which it need not wait.
    pub fn advance(&mut self, id: usize) {
        while let State::Communicates(_) = self.ranks[id].state {
            let rank = &mut self.ranks[id];
            if rank.next_step == rank.steps.len() {
                rank.next_step = rank.round_start;
                rank.rounds += 1;
                rank.round_ended_at = self.now;
                if rank.is_last_round {
                    rank.state = State::Rests;
                    return;
                }
            }
            let step = rank.steps[rank.next_step];
            if !self.take_step(id, step) {
                return;
            }
            self.ranks[id].next_step += 1;
        }
    }

    /// Returns false if the rank has to wait.
    fn take_step(&mut self, id: usize, step: Step) -> bool {
        match step {
            Step::Compute(share) => {
                self.ranks[id].state = State::Computes;
                let time = self.ranks[id].compute(share, self.rng.f64());
                self.schedule(time, Event::Computed(id));
            }
            Step::Until(time) => {
                self.ranks[id].state = State::Computes;
                self.schedule(time.saturating_sub(self.now), Event::Computed(id));
            }
            Step::Size(bytes) => self.ranks[id].bytes = bytes,
            Step::Meet => return self.meet(id),
            Step::Expect(channel) => self.post_receive(channel),
            Step::Receive(channel) => {
                let channel = &mut self.channels[channel];
                if channel.lanes.iter().any(|it| it.arrived == channel.taken) {
                    return false;
                }
                channel.taken += 1;
            }
            Step::Send(channel) => {
                self.channels[channel].wanted += 1;
                self.post_data(channel);
            }
            Step::Finish(channel, allowed) => {
                let Channel { lanes, wanted, .. } = &self.channels[channel];
                return lanes.iter().all(|it| wanted - it.completed <= allowed);
            }
        }
        true
    }

    fn meet(&mut self, id: usize) -> bool {
        let (come, left) = self.ranks[id].meetings;
        let meeting = left + 1;
        self.ranks[id].meetings.0 = meeting;
        let siblings = self.ranks[id].siblings.clone();
        let is_missing = |rank: &Rank| rank.meetings.0 < meeting;
        if self.ranks[siblings.clone()].iter().any(is_missing) {
            return false;
        }
        if come < meeting {
            for sibling in siblings.filter(|&it| it != id) {
                self.schedule(Duration::from_micros(2), Event::Met(sibling));
            }
        }
        self.ranks[id].meetings.1 = meeting;
        true
    }

    pub fn enter_collective(&mut self, id: usize) {
        let rank = &mut self.ranks[id];
        if rank.state != State::Computes {
            return;
        }
        rank.state = State::Communicates(self.now);
        match rank.fault {
            Some(RankFault::NeverEnters(activity)) => rank.state = State::Halted(activity),
            Some(RankFault::EntersAnother) if rank.job.has_second_ring => rank.next_step = 0,
            Some(RankFault::EntersAnother) => rank.state = State::IsElsewhere(self.now),
            Some(RankFault::Exits { code }) => self.leave(id, code),
            Some(RankFault::DestroysQps) => {
                rank.state = State::Halted(Activity::Sleeps);
                self.destroy_qps(id);
            }
            _ => {}
        }
        self.advance(id);
    }

    fn post_receive(&mut self, id: usize) {
        let channel = &mut self.channels[id];
        let receiver = &self.ranks[channel.receiver];
        if receiver.fault == Some(RankFault::PostsNoReceives) {
            return;
        }
        channel.receives += 1;
        if receiver.job.library != Library::Plain {
            let qp = self.qps[channel.lanes[0].sender_qp].far;
            self.post(qp, Payload::Notice { channel: id }, NOTICE_BYTES);
        }
    }

    /// Posts the messages that the sender wants to send and may.
    fn post_data(&mut self, id: usize) {
        let channel = &mut self.channels[id];
        let sender = &self.ranks[channel.sender];
        let allowed = match sender.job.library {
            Library::Plain => channel.wanted,
            _ => channel.wanted.min(channel.notices),
        };
        if allowed == channel.sent || !matches!(sender.state, State::Communicates(_)) {
            return;
        }
        if sender.fault == Some(RankFault::LocalError) {
            let qp = channel.lanes[0].sender_qp;
            self.qps[qp].counts.posted += 1;
            return self.fail(qp, Cause::LocalAccessError);
        }
        let (messages, lanes) = (allowed - channel.sent, channel.lanes.len());
        let bytes = sender.bytes;
        channel.sent = allowed;
        for _ in 0..messages {
            for lane in 0..lanes {
                let qp = self.channels[id].lanes[lane].sender_qp;
                self.post(qp, Payload::Data { channel: id, lane }, bytes);
            }
        }
    }

    pub fn has_receive(&self, payload: Payload) -> bool {
        let Payload::Data { channel, lane } = payload else {
            return true;
        };
        let channel = &self.channels[channel];
        channel.lanes[lane].arrived < channel.receives
    }

    pub fn on_arrival(&mut self, payload: Payload) {
        match payload {
            Payload::Notice { channel } => {
                self.channels[channel].notices += 1;
                self.post_data(channel);
            }
            Payload::Data { channel, lane } => {
                self.channels[channel].lanes[lane].arrived += 1;
                self.advance(self.channels[channel].receiver);
            }
        }
    }

    pub fn on_completion(&mut self, payload: Payload) {
        if let Payload::Data { channel, lane } = payload {
            self.channels[channel].lanes[lane].completed += 1;
            self.advance(self.channels[channel].sender);
        }
    }
}
