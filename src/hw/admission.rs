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

/// A thread's reference to a share.
type Member = (Holder, Arc<Semaphore>);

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
    /// Returns the permits of `holder`, which the caller must [`Shares::leave`] again.
    fn join(&mut self, holder: Holder) -> Result<Member> {
        if let Some(share) = self.by_holder.get_mut(&holder) {
            share.threads += 1;
            return Ok((holder, share.permits.clone()));
        }
        let permits = Arc::pin_init(Semaphore::new(PERMITS_PER_SHARE), GFP_NOWAIT)?;
        let share = Share {
            permits: permits.clone(),
            threads: 1,
        };
        self.by_holder
            .try_create_and_insert(holder, share, GFP_NOWAIT)?;
        Ok((holder, permits))
    }

    fn leave(&mut self, holder: Holder) {
        if let Some(share) = self.by_holder.get_mut(&holder) {
            share.threads -= 1;
        }
        let earlier = match holder {
            Holder::Process(_) => self.last_process.replace(holder),
            Holder::User(_) => self.last_user.replace(holder),
        };
        let Some(earlier) = earlier.filter(|&it| it != holder) else {
            return;
        };
        if self
            .by_holder
            .get(&earlier)
            .is_some_and(|it| it.threads == 0)
        {
            self.by_holder.remove(&earlier);
        }
    }
}

/// A thread in a verb, with the shares of its process and of its user.
struct Joined<'a> {
    admission: &'a Admission,
    process: Option<Member>,
    user: Option<Member>,
}

impl Joined<'_> {
    /// Takes a permit from each semaphore with `down`. Dropping the result returns them.
    fn permit<'a, P, E>(
        &'a self,
        down: impl Fn(&'a Semaphore) -> Result<P, E>,
    ) -> Result<(P, Option<P>, Option<P>), E> {
        let in_process = self.process.as_ref().map(|it| down(&it.1)).transpose()?;
        let in_user = self.user.as_ref().map(|it| down(&it.1)).transpose()?;
        Ok((down(&self.admission.permits)?, in_user, in_process))
    }
}

impl Drop for Joined<'_> {
    fn drop(&mut self) {
        let mut shares = self.admission.shares.lock();
        for &(holder, _) in [&self.process, &self.user].into_iter().flatten() {
            shares.leave(holder);
        }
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
        let joined = self.join();
        let _first = joined.permit(|it| it.down(killable))?;
        if wanted <= 1 {
            return send(1);
        }

        let mut further = [const { None }; BATCH - 1];
        for permit in further.iter_mut().take(wanted - 1) {
            *permit = joined.permit(|it| it.down_trylock().ok_or(EBUSY)).ok();
        }
        send(1 + further.iter().flatten().count())
    }

    fn join(&self) -> Joined<'_> {
        let mut shares = self.shares.lock();
        // Without memory for a share, go on without the share: the verb may be one that frees
        // memory.
        Joined {
            admission: self,
            process: shares.join(Holder::Process(os::current_process())).ok(),
            user: os::current_user().and_then(|uid| shares.join(Holder::User(uid)).ok()),
        }
    }
}
