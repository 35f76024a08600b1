// SPDX-License-Identifier: GPL-2.0

//! The steps that a rank takes in one round of each pattern.

use crate::{
    cluster::Time,
    scenario::{Job, Library, Pattern},
    transport::BURST_BYTES,
};

/// A pattern names a peer by its place among the job's hosts. A rank has the channel's number there.
#[derive(Clone, Copy)]
pub enum Step {
    /// Computes for this share of the round's time. A collective begins after it.
    Compute(f32),
    /// Computes until that time.
    Until(Time),
    /// The messages that it sends from now on have so many bytes for each QP.
    Size(u64),
    /// Waits for the other ranks of the host.
    Meet,
    /// Posts a receive, and a notice if the library has them.
    Expect(usize),
    /// Waits for a message.
    Receive(usize),
    /// Has a message posted as soon as the receiver's notice is there, and does not wait for that.
    Send(usize),
    /// Waits until no more than so many messages are unacknowledged.
    Finish(usize, usize),
}

impl Library {
    /// Returns how many receives may be posted and not yet taken.
    pub(crate) fn window(self) -> usize {
        match self {
            Self::Lockstep => 1,
            Self::Gloo => 2,
            Self::Nccl | Self::Plain => 4,
        }
    }
}

pub struct Program<'a> {
    job: &'a Job,
    meets_within: bool,
    pub steps: Vec<Step>,
}

/// Returns a round of the ranks of the host that has this place in the job.
pub fn round(job: &Job, me: usize) -> Vec<Step> {
    let hosts = job.hosts.len();
    let mut program = Program::new(job, job.ranks > 1 && !job.meets_first);
    program.steps.push(Step::Size(job.bytes));
    if !matches!(job.pattern, Pattern::Pipeline { .. }) {
        program.compute(1.0);
    }
    match job.pattern {
        Pattern::Ring => program.ring(me, 1, hosts),
        Pattern::Tree => program.tree(me, hosts),
        Pattern::AllToAll => {
            let peers: Vec<usize> = (1..hosts).map(|step| (me + step) % hosts).collect();
            program.exchange(&peers, &peers);
        }
        Pattern::Shift => program.exchange(&[(me + hosts - 1) % hosts], &[(me + 1) % hosts]),
        Pattern::Doubling => {
            for bit in 0..hosts.ilog2() {
                let peer = [me ^ (1 << bit)];
                program.exchange(&peer, &peer);
            }
        }
        Pattern::Pipeline { replicas } => {
            program.pipeline(me, hosts / replicas);
            if replicas > 1 {
                program.ring(me, hosts / replicas, replicas);
            }
        }
    }
    program.meet_within();
    program.steps
}

/// Returns a barrier on the job's second communicator.
pub fn barrier(job: &Job, me: usize) -> Vec<Step> {
    let mut program = Program::new(job, false);
    program.steps.push(Step::Size(job.bytes.min(BURST_BYTES)));
    program.ring(me, 1, job.hosts.len());
    program.steps
}

impl<'a> Program<'a> {
    pub fn new(job: &'a Job, meets_within: bool) -> Self {
        Self {
            job,
            meets_within,
            steps: Vec::new(),
        }
    }

    fn is_plain(&self) -> bool {
        self.job.library == Library::Plain
    }

    fn compute(&mut self, share: f32) {
        self.steps.push(Step::Compute(share));
        if self.job.ranks > 1 && self.job.meets_first {
            self.steps.push(Step::Meet);
        }
    }

    fn meet_within(&mut self) {
        if self.meets_within {
            self.steps.push(Step::Meet);
        }
    }

    fn expect(&mut self, peer: usize) {
        if !self.is_plain() {
            self.steps.push(Step::Expect(peer));
        }
    }

    fn receive(&mut self, peer: usize) {
        self.steps.push(Step::Receive(peer));
        if self.is_plain() {
            self.steps.push(Step::Expect(peer));
        }
    }

    fn send(&mut self, peer: usize) {
        if self.is_plain() {
            self.steps.push(Step::Finish(peer, 0));
        }
        self.steps.push(Step::Send(peer));
    }

    fn finish(&mut self, peer: usize, unacknowledged: usize) {
        if !self.is_plain() {
            self.steps.push(Step::Finish(peer, unacknowledged));
        }
    }

    fn for_each_slice(&mut self, peers: &[usize], step: fn(&mut Self, usize)) {
        for _ in 0..self.job.slices {
            peers.iter().for_each(|&peer| step(self, peer));
        }
    }

    /// A rank sends its own piece, and then passes on each piece that it receives.
    pub fn ring(&mut self, me: usize, stride: usize, members: usize) {
        let hosts = stride * members;
        let (next, previous) = ((me + stride) % hosts, (me + hosts - stride) % hosts);
        let (window, slices) = (self.job.library.window(), self.job.slices);
        let messages = (members - 1) * slices;
        for _ in 0..window.min(messages) {
            self.expect(previous);
        }
        self.meet_within();
        for _ in 0..slices {
            self.send(next);
        }
        for message in 0..messages {
            self.receive(previous);
            self.finish(next, window - 1);
            if message + window < messages {
                self.expect(previous);
            }
            if message + slices < messages {
                self.send(next);
            }
        }
        self.finish(next, 0);
    }

    /// The sums go up a binary tree, and the result comes down.
    fn tree(&mut self, me: usize, hosts: usize) {
        let children: Vec<usize> = (2 * me + 1..hosts).take(2).collect();
        let parent: Vec<usize> = me.checked_sub(1).map(|it| it / 2).into_iter().collect();
        let peers = [&children[..], &parent].concat();
        self.for_each_slice(&peers, Self::expect);
        self.meet_within();
        self.for_each_slice(&children, Self::receive);
        self.for_each_slice(&parent, Self::send);
        self.for_each_slice(&parent, Self::receive);
        self.for_each_slice(&children, Self::send);
        peers.iter().for_each(|&peer| self.finish(peer, 0));
    }

    pub fn exchange(&mut self, from: &[usize], to: &[usize]) {
        from.iter().for_each(|&peer| self.expect(peer));
        self.meet_within();
        to.iter().for_each(|&peer| self.send(peer));
        from.iter().for_each(|&peer| self.receive(peer));
        to.iter().for_each(|&peer| self.finish(peer, 0));
    }

    /// All microbatches go forward through the stages, and then all go back.
    fn pipeline(&mut self, me: usize, stages: usize) {
        let stage = me % stages;
        let before: Vec<usize> = (stage > 0).then(|| me - 1).into_iter().collect();
        let after: Vec<usize> = (stage + 1 < stages).then_some(me + 1).into_iter().collect();
        let share = 0.5 / (stages + self.job.microbatches) as f32;
        for (from, to) in [(&before, &after), (&after, &before)] {
            for _ in 0..self.job.microbatches {
                self.exchange(from, &[]);
                self.compute(share);
                self.exchange(&[], to);
            }
        }
    }
}
