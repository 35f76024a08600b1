// SPDX-License-Identifier: GPL-2.0

//! A kernel completion queue.

use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::Arc,
    time::Delta,
};

use super::{
    poster::WorkQueues,
    Notifier,
    Unexpected, //
};
use crate::{
    fw::{
        cqe::{
            Cqe,
            Kind, //
        },
        doorbell,
        identity::ENGINES,
    },
    hw::{
        Bell,
        Card,
        Inbox, //
    },
    os::{
        new_irq_lock,
        IrqLock,
        Work, //
    },
    rdma::{
        completion::Completions,
        cq::Arm, //
    },
};

/// The ring on one engine.
struct Half {
    inbox: Inbox<Cqe>,
    bell: Bell,
    /// The consumer index that the card knows.
    told: u16,
    /// How far that may lag: half of the room that the queue's owner does not count on.
    max_lag: u16,
    arms_any: u16,
    arms_solicited: u16,
}

impl Half {
    #[inline(always)]
    fn tell_index(&mut self, min_lag: u16) {
        let index = self.inbox.index();
        if self.inbox.ring().geometry().distance(self.told, index) >= min_lag {
            self.told = index;
            self.bell.ring(doorbell::Ring::Index, index);
        }
    }
}

/// A QP that completes here, and for which of its queues.
pub(super) struct Member {
    pub(super) queues: Arc<WorkQueues>,
    pub(super) sends: bool,
    pub(super) receives: bool,
}

impl Member {
    /// Returns whether it stopped for lack of room.
    fn flush(&self, out: &mut Completions<'_>) -> bool {
        let WorkQueues {
            handle,
            send,
            receive,
        } = &*self.queues;
        let sends_left = self.sends && {
            let mut send = send.lock();
            send.phase.has_stopped() && send.report(handle, out, true)
        };
        sends_left
            || self.receives && {
                let mut receive = receive.lock();
                receive.phase.has_stopped() && receive.flush(handle, out)
            }
    }
}

/// Members by QP number. Each is in one of the trees, and moves between them without allocating.
struct Members {
    quiet: RBTree<u32, Member>,
    /// Those that may have requests to flush.
    stopped: RBTree<u32, Member>,
    /// The one whose ended sends did not all fit into the last poll.
    unfinished: Option<u32>,
}

impl Members {
    #[inline(always)]
    fn get(&self, number: u32) -> Option<&Member> {
        self.quiet
            .get(&number)
            .or_else(|| self.stopped.get(&number))
    }

    #[cold]
    fn mark_stopped(&mut self, number: u32) {
        if let Some(node) = self.quiet.remove_node(&number) {
            self.stopped.insert(node);
        }
    }

    /// Lets the QP that `entry` names take it, or without one go on where it had no room.
    #[inline(always)]
    fn serve(
        &mut self,
        number: u32,
        entry: Option<&Cqe>,
        out: &mut Completions<'_>,
    ) -> Result<(), Unexpected> {
        let member = self
            .get(number)
            .ok_or(Unexpected("the QP does not use this CQ"))?;
        let WorkQueues {
            handle,
            send,
            receive,
        } = &*member.queues;

        let (result, phase, unfinished) = match entry.map(|entry| (entry.kind(), entry)) {
            Some((Some(Kind::Receive), entry)) if member.receives => {
                let mut receive = receive.lock();
                (receive.end(entry, handle, out), receive.phase, false)
            }
            kind @ (None | Some((Some(Kind::SendSequence | Kind::SendLocal), _)))
                if member.sends =>
            {
                let mut send = send.lock();
                let result = match kind {
                    Some((Some(Kind::SendSequence), entry)) => send.end_sequence(entry),
                    Some((_, entry)) => send.end_local(entry),
                    None => Ok(()),
                };
                let unfinished = send.report(handle, out, false);
                (result, send.phase, unfinished)
            }
            _ => return Err(Unexpected("it is of the wrong kind")),
        };
        if unfinished {
            self.unfinished = Some(number);
        }
        if phase.has_stopped() {
            self.mark_stopped(number);
        }
        result
    }

    #[cold]
    fn resume(&mut self, out: &mut Completions<'_>) {
        if let Some(number) = self.unfinished.take() {
            // Without an entry there is nothing to be wrong, but the QP may have left.
            let _ = self.serve(number, None, out);
        }
    }

    #[cold]
    fn flush(&mut self, out: &mut Completions<'_>) {
        while let Some(cursor) = self.stopped.cursor_front_mut() {
            if cursor.current().1.flush(out) {
                break;
            }
            self.quiet.insert(cursor.remove_current().1);
        }
    }
}

struct State {
    halves: [Half; ENGINES],
    /// The engine that goes first in the next poll, so that neither starves.
    first: usize,
    members: Members,
}

#[pin_data]
pub(crate) struct Poller {
    /// Announces flushes. A handler may not be called from within the verb that causes them.
    #[pin]
    notifier: Work<Arc<Notifier>>,
    #[pin]
    state: IrqLock<State>,
    card: Arc<Card>,
}

impl Poller {
    /// `rings` are the id and the memory on each engine, for a queue of `entries`.
    pub(crate) fn new(
        card: &Arc<Card>,
        rings: [(u32, Inbox<Cqe>); ENGINES],
        entries: u32,
        notifier: Arc<Notifier>,
    ) -> Result<Arc<Self>> {
        let halves = rings.map(|(id, inbox)| Half {
            bell: Bell::new(card.parent(), card.identity().cq.doorbell, id),
            told: 0,
            max_lag: (inbox
                .ring()
                .geometry()
                .mask()
                .saturating_sub(entries as u16)
                / 2)
            .max(1),
            arms_any: 0,
            arms_solicited: 0,
            inbox,
        });
        let members = Members {
            quiet: RBTree::new(),
            stopped: RBTree::new(),
            unfinished: None,
        };
        let poller = try_pin_init!(Self {
            notifier <- Work::new(notifier),
            state <- new_irq_lock!(State { halves, first: 0, members }),
            card: card.clone(),
        });
        Arc::pin_init(poller, GFP_KERNEL)
    }

    pub(super) fn add(&self, number: u32, member: Member) -> Result {
        let node = RBTreeNode::new(number, member, GFP_KERNEL)?;
        // Dropped after the lock is released, like every member.
        let _replaced = self.state.lock().members.quiet.insert(node);
        Ok(())
    }

    /// For a QP that the card has let go of. May sleep.
    pub(super) fn remove(&self, number: u32) {
        self.cancel(number);
        let _node = {
            let members = &mut self.state.lock().members;
            members
                .quiet
                .remove_node(&number)
                .or_else(|| members.stopped.remove_node(&number))
        };
    }

    /// Cancels the waiting completions of a QP for which the card will write no more.
    pub(super) fn cancel(&self, number: u32) {
        for half in &mut self.state.lock().halves {
            half.inbox.edit_waiting(|entry| {
                if entry.queue_id() == number {
                    entry.cancel();
                }
            });
        }
    }

    /// Has the next polls flush the stopped queues of a QP.
    #[cold]
    pub(super) fn flush(&self, number: u32) {
        self.state.lock().members.mark_stopped(number);
        self.notifier.schedule(Delta::ZERO);
    }

    #[inline(always)]
    pub(crate) fn poll(&self, out: &mut Completions<'_>) {
        let mut state = self.state.lock();
        let State {
            halves,
            first,
            members,
        } = &mut *state;
        if members.unfinished.is_some() {
            members.resume(out);
        }
        *first = (*first ^ 1) % ENGINES;
        for engine in [*first, *first ^ 1] {
            let half = &mut halves[engine];
            if half.inbox.has_entry() {
                self.drain(half, members, out);
            }
        }
        if !members.stopped.is_empty() && !out.is_full() {
            members.flush(out);
        }
    }

    fn drain(&self, half: &mut Half, members: &mut Members, out: &mut Completions<'_>) {
        // One lap at most, whatever the card writes meanwhile.
        for _ in 0..half.inbox.ring().geometry().mask() {
            let Some(entry) = (!out.is_full()).then(|| half.inbox.pop()).flatten() else {
                break;
            };
            half.tell_index(half.max_lag);
            let number = entry.queue_id();
            match members.serve(number, Some(&entry), out) {
                Err(Unexpected(why)) if number != Cqe::NO_QUEUE => self.ignore(number, why),
                _ => {}
            }
        }
    }

    #[cold]
    fn ignore(&self, number: u32, why: &str) {
        self.card
            .ignore(fmt!("a completion for QP {}: {}", number, why));
    }

    /// Returns whether a poll may find something now.
    pub(crate) fn arm(&self, arm: Arm) -> bool {
        self.notifier.arm();
        let mut state = self.state.lock();
        for half in &mut state.halves {
            // The card notifies at once if it has written beyond the index that it was told.
            half.tell_index(1);
            let (ring, count) = match arm {
                Arm::Any => (doorbell::Ring::ArmAny, &mut half.arms_any),
                Arm::Solicited => (doorbell::Ring::ArmSolicited, &mut half.arms_solicited),
            };
            *count = half.inbox.ring().geometry().next(*count);
            half.bell.ring(ring, *count);
        }
        let held_by_host = state.members.unfinished.is_some() || !state.members.stopped.is_empty();
        if held_by_host {
            self.notifier.schedule(Delta::ZERO);
        }
        held_by_host || state.halves.iter().any(|half| half.inbox.has_entry())
    }
}
