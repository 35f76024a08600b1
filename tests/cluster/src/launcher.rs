// SPDX-License-Identifier: GPL-2.0

//! How ranks end: by errors, by their watchdog, or at the hands of their launcher.

use std::{ops::Range, time::Duration};

use crate::{
    cluster::{Cluster, Event},
    rank::State,
    scenario::{Activity, Launcher, OnError},
};

const SIGABRT: u64 = 6;
const SIGKILL: u64 = 9;
const SIGSEGV: u64 = 11;
const SIGTERM: u64 = 15;
/// From SIGTERM until SIGKILL, under both Slurm and torchrun.
pub const KILL_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Code(u64),
    Signal(u64),
}

impl Cluster<'_> {
    /// A rank learns that one of its QPs has failed, or cannot be connected.
    pub fn on_error(&mut self, id: usize) {
        let rank = &mut self.ranks[id];
        if !matches!(rank.state, State::Computes | State::Communicates(_)) {
            return;
        }
        rank.state = State::Halted(Activity::Sleeps);
        match rank.job.on_error {
            OnError::Stays => {}
            OnError::Exits => self.take_error_path(id, Exit::Code(1)),
            OnError::Aborts => self.abort(id),
        }
    }

    fn take_error_path(&mut self, id: usize, exit: Exit) {
        let crashes = self.ranks[id].job.survivors_crash && self.rng.bool();
        let exit = if crashes { Exit::Signal(SIGSEGV) } else { exit };
        let delay = self.some_ms(20, 1500);
        self.schedule(delay, Event::Exit(id, exit));
    }

    fn abort(&mut self, id: usize) {
        let delay = self.some_ms(1, 20);
        self.schedule(delay, Event::DestroyQps(id));
        self.take_error_path(id, Exit::Signal(SIGABRT));
    }

    pub fn on_watchdog(&mut self, id: usize) {
        let rank = &mut self.ranks[id];
        let Some(limit) = rank.job.watchdog else {
            return;
        };
        let waited = match rank.state {
            State::Communicates(since) | State::IsElsewhere(since) => self.now - since,
            State::Computes | State::Rests => Duration::ZERO,
            State::Halted(_) | State::Ended(..) => return,
        };
        if waited >= limit {
            rank.state = State::Halted(Activity::Sleeps);
            return self.abort(id);
        }
        // The watchdog's thread looks ten times a second.
        let delay = limit - waited + self.some_ms(0, 100);
        self.schedule(delay, Event::Watchdog(id));
    }

    /// A rank comes to the end of its program, and may destroy its QPs first.
    pub fn leave(&mut self, id: usize, code: u64) {
        self.ranks[id].state = State::Halted(Activity::Sleeps);
        let delay = self.some_ms(1, 1000);
        if self.rng.bool() {
            self.schedule(delay / 2, Event::DestroyQps(id));
        }
        self.schedule(delay, Event::Exit(id, Exit::Code(code)));
    }

    pub fn exit(&mut self, id: usize, exit: Exit) {
        let rank = &mut self.ranks[id];
        if matches!(rank.state, State::Ended(..)) || self.hosts[rank.host].is_dead {
            return;
        }
        rank.state = State::Ended(self.now, exit);
        let (job, siblings, all) = (rank.job, rank.siblings.clone(), rank.all.clone());
        let was_doomed = rank.is_doomed;
        let delay = self.some_ms(1, 20) + job.workers.unwrap_or_default();
        self.schedule(delay, Event::DestroyQps(id));
        if exit == Exit::Code(0) || was_doomed {
            return;
        }
        let (ranks, delay) = match job.launcher {
            Launcher::Srun => return,
            Launcher::SrunThatKills => (all, self.some_ms(100, 2000)),
            Launcher::Torchrun => (siblings, self.some_ms(10, 5000)),
            Launcher::Mpirun => (all, self.some_ms(900, 1100)),
        };
        self.cancel(ranks, delay);
    }

    /// Sends SIGTERM, which reaches each host a little later, and then SIGKILL.
    pub fn cancel(&mut self, ranks: Range<usize>, delay: Duration) {
        let mut host_delay = delay;
        for id in ranks {
            if id == self.ranks[id].siblings.start {
                host_delay = delay + self.some_ms(0, 300);
            }
            if !self.ranks[id].is_doomed {
                self.ranks[id].is_doomed = true;
                self.schedule(host_delay, Event::Terminate(id));
            }
        }
    }

    pub fn terminate(&mut self, id: usize) {
        let rank = &mut self.ranks[id];
        match rank.activity() {
            None => {}
            Some(Activity::Stopped | Activity::Blocked) => {
                self.schedule(KILL_WAIT, Event::Exit(id, Exit::Signal(SIGKILL)));
            }
            Some(_) if rank.job.survivors_crash => {
                rank.state = State::Halted(Activity::Sleeps);
                self.take_error_path(id, Exit::Signal(SIGTERM));
            }
            Some(_) => self.exit(id, Exit::Signal(SIGTERM)),
        }
    }

    pub fn destroy_qps(&mut self, id: usize) {
        for qp in self.ranks[id].qps.clone() {
            self.destroy(qp);
        }
    }
}
