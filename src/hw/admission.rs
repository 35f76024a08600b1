// SPDX-License-Identifier: GPL-2.0

//! Fair queueing of the threads that send commands.
//!
//! A thread needs one *permit* for each command in flight. It takes a permit from three semaphores:
//! that of its process, that of its user, and the card's. Each wakes its waiters in order of
//! arrival. So however many threads and processes a user has, they put only a few commands in front
//! of another user's.

use kernel::{
    new_spinlock,
    prelude::*,
    rbtree::RBTree,
    sync::{
        Arc,
        SpinLock, //
    },
};

use super::{
    commands::SLEEPING,
    BATCH, //
};
use crate::os::{
    self,
    Semaphore, //
};

const PERMITS: u8 = (SLEEPING.end - SLEEPING.start) as u8;
/// The most permits of one process or user. It is enough for a job that connects from eight
/// threads, and leaves a third of the permits to others.
const PERMITS_PER_SHARE: u8 = 2 * PERMITS / 3;

/// Who has a share of the permits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Holder {
    Process(i32),
    User(u32),
}

struct Share {
    permits: Arc<Semaphore>,
    threads: usize,
}

/// The shares of the processes and users that have a thread in a verb.
struct Shares {
    by_holder: RBTree<Holder, Share>,
    /// The last process and the last user to have left. They keep their shares, so that consecutive
    /// verbs allocate nothing.
    last_process: Option<Holder>,
    last_user: Option<Holder>,
}

impl Shares {
    fn leave(&mut self, holder: Holder) {
        if let Some(share) = self.by_holder.get_mut(&holder) {
            share.threads -= 1;
        }
        let earlier = match holder {
            Holder::Process(_) => self.last_process.replace(holder),
            Holder::User(_) => self.last_user.replace(holder),
        };
        let Some(earlier) = earlier else {
            return;
        };
        let share = self.by_holder.get(&earlier);
        if earlier != holder && share.is_some_and(|it| it.threads == 0) {
            self.by_holder.remove(&earlier);
        }
    }
}

/// A thread's reference to a share.
struct Joined<'a> {
    admission: &'a Admission,
    holder: Holder,
    permits: Arc<Semaphore>,
}

impl Drop for Joined<'_> {
    fn drop(&mut self) {
        self.admission.shares.lock().leave(self.holder);
    }
}

/// The semaphores from which a thread takes each permit.
struct Queues<'a> {
    process: Option<&'a Semaphore>,
    user: Option<&'a Semaphore>,
    all: &'a Semaphore,
}

impl Queues<'_> {
    /// Takes a permit if one is free. Dropping the result returns the permit.
    fn try_permit(&self) -> Option<impl Sized + '_> {
        let in_process = self.process?.down_trylock()?;
        let in_user = match self.user {
            Some(user) => Some(user.down_trylock()?),
            None => None,
        };
        Some((self.all.down_trylock()?, in_user, in_process))
    }
}

/// The permits for one kind of command.
#[pin_data]
pub(crate) struct Admission {
    #[pin]
    permits: Semaphore,
    #[pin]
    shares: SpinLock<Shares>,
}

impl Admission {
    /// Returns an initializer with every permit free.
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            permits <- Semaphore::new(PERMITS),
            shares <- new_spinlock!(Shares {
                by_holder: RBTree::new(),
                last_process: None,
                last_user: None,
            }),
        })
    }

    /// Waits for one permit, takes free ones up to `wanted` in all, and calls `send` with their
    /// number. With `killable`, a fatal signal ends the wait with `EINTR`.
    pub(crate) fn with_permits<R>(
        &self,
        killable: bool,
        wanted: usize,
        send: impl FnOnce(usize) -> Result<R>,
    ) -> Result<R> {
        // Without memory for a share, go on without the share: the verb may be one that frees
        // memory.
        let process = self.join(Holder::Process(os::current_process())).ok();
        let user = os::current_user().and_then(|uid| self.join(Holder::User(uid)).ok());
        let queues = Queues {
            process: process.as_ref().map(|it| &*it.permits),
            user: user.as_ref().map(|it| &*it.permits),
            all: &self.permits,
        };
        let _in_process = queues.process.map(|it| it.down(killable)).transpose()?;
        let _in_user = queues.user.map(|it| it.down(killable)).transpose()?;
        let _among_all = queues.all.down(killable)?;
        if wanted <= 1 {
            return send(1);
        }

        let mut further = [const { None }; BATCH - 1];
        for permit in further.iter_mut().take(wanted - 1) {
            *permit = queues.try_permit();
        }
        send(1 + further.iter().flatten().count())
    }

    fn join(&self, holder: Holder) -> Result<Joined<'_>> {
        let shares = &mut self.shares.lock().by_holder;
        if shares.get(&holder).is_none() {
            let share = Share {
                permits: Arc::pin_init(Semaphore::new(PERMITS_PER_SHARE), GFP_NOWAIT)?,
                threads: 0,
            };
            shares.try_create_and_insert(holder, share, GFP_NOWAIT)?;
        }
        let share = shares.get_mut(&holder).ok_or(EINVAL)?;
        share.threads += 1;
        Ok(Joined {
            admission: self,
            holder,
            permits: share.permits.clone(),
        })
    }
}
