// SPDX-License-Identifier: GPL-2.0

//! Fair queueing of the threads that send commands.
//!
//! A verb queues first behind the other threads of its process, and then behind other processes, each
//! time asleep and in order of arrival. So however many threads a process has, it puts only a few
//! commands in front of anyone else's.

use kernel::{
    new_spinlock,
    prelude::*,
    rbtree::RBTree,
    sync::{
        Arc,
        SpinLock, //
    },
};

use super::commands::SLEEPING;
use crate::os::{
    self,
    Semaphore, //
};

const TURNS: u8 = (SLEEPING.end - SLEEPING.start) as u8;
/// Enough for a job that connects from eight threads. A third is always left for the others.
const TURNS_OF_A_PROCESS: u8 = 2 * TURNS / 3;

struct Process {
    turns: Arc<Semaphore>,
    threads: usize,
}

/// A thread's right to have one command in flight.
pub(crate) struct Turn<'a> {
    own: Option<&'a Semaphore>,
    all: &'a Semaphore,
}

impl Turn<'_> {
    /// Takes a turn for a second command if nobody waits for it, and holds it until the drop.
    pub(super) fn try_another(&self) -> Option<impl Sized + '_> {
        self.own?.down_trylock().zip(self.all.down_trylock())
    }
}

/// The queues of the threads that wait to send a command.
#[pin_data]
pub(crate) struct Admission {
    #[pin]
    turns: Semaphore,
    /// Those that have a thread in a verb, by id.
    #[pin]
    processes: SpinLock<RBTree<i32, Process>>,
}

impl Admission {
    /// Returns an initializer with every turn free.
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            turns <- Semaphore::new(TURNS),
            processes <- new_spinlock!(RBTree::new()),
        })
    }

    /// Calls `send` in the current thread's turn. With `killable`, a fatal signal ends the wait for
    /// that with `EINTR`.
    pub(crate) fn in_turn<R>(
        &self,
        killable: bool,
        send: impl FnOnce(Turn<'_>) -> Result<R>,
    ) -> Result<R> {
        let id = os::current_process();
        // A verb that frees memory must get on without any.
        let joined = self.join(id).ok();
        let (own, all) = (joined.as_deref(), &self.turns);
        let wait_and_send = || {
            let _own = own.map(|own| own.down(killable)).transpose()?;
            let _among_all = all.down(killable)?;
            send(Turn { own, all })
        };
        let result = wait_and_send();
        if joined.is_some() {
            self.leave(id);
        }
        result
    }

    fn join(&self, id: i32) -> Result<Arc<Semaphore>> {
        let mut processes = self.processes.lock();
        if let Some(process) = processes.get_mut(&id) {
            process.threads += 1;
            return Ok(process.turns.clone());
        }
        let turns = Arc::pin_init(Semaphore::new(TURNS_OF_A_PROCESS), GFP_NOWAIT)?;
        let process = Process {
            turns: turns.clone(),
            threads: 1,
        };
        processes.try_create_and_insert(id, process, GFP_NOWAIT)?;
        Ok(turns)
    }

    fn leave(&self, id: i32) {
        let mut processes = self.processes.lock();
        match processes.get_mut(&id) {
            Some(process) if process.threads > 1 => process.threads -= 1,
            _ => drop(processes.remove(&id)),
        }
    }
}
