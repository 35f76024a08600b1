// SPDX-License-Identifier: GPL-2.0

//! A kernel completion queue.

use kernel::{
    prelude::*,
    rbtree::RBTreeNode,
    sync::Arc,
    time::Delta, //
};

use super::{
    members::{
        Member,
        Members, //
    },
    Notifier,
};
use crate::{
    fw::{
        cqe::Cqe,
        doorbell, //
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

struct State {
    lower: Half,
    /// Unless the card has one engine.
    upper: Option<Half>,
    /// Which engine goes first changes with each poll, so that neither starves.
    swapped: bool,
    members: Members,
}

impl State {
    fn halves(&mut self) -> impl Iterator<Item = &mut Half> {
        [Some(&mut self.lower), self.upper.as_mut()]
            .into_iter()
            .flatten()
    }
}

/// The id and the memory of a ring.
type Memory = (u32, Inbox<Cqe>);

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
    /// A queue of `entries`, with a ring on each engine.
    pub(crate) fn new(
        card: &Arc<Card>,
        (lower, upper): (Memory, Option<Memory>),
        entries: u32,
        notifier: Arc<Notifier>,
    ) -> Result<Arc<Self>> {
        let half = |(id, inbox): Memory| Half {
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
        };
        let state = State {
            lower: half(lower),
            upper: upper.map(half),
            swapped: false,
            members: Members::new(),
        };
        let poller = try_pin_init!(Self {
            notifier <- Work::new(Some(card.parent().workqueue().clone()), notifier),
            state <- new_irq_lock!(state),
            card: card.clone(),
        });
        Arc::pin_init(poller, GFP_KERNEL)
    }

    pub(super) fn add(&self, number: u32, member: Member) -> Result {
        let node = RBTreeNode::new(number, member, GFP_KERNEL)?;
        // Dropped after the lock is released, like every member.
        let _replaced = self.state.lock().members.insert(node);
        Ok(())
    }

    /// For a QP that the card has let go of. May sleep.
    pub(super) fn remove(&self, number: u32) {
        self.cancel(number);
        let _node = self.state.lock().members.remove(number);
    }

    /// Cancels the waiting completions of a QP for which the card will write no more.
    pub(super) fn cancel(&self, number: u32) {
        for half in self.state.lock().halves() {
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
            lower,
            upper,
            swapped,
            members,
        } = &mut *state;
        members.resume(out);
        *swapped = !*swapped;
        let (mut half, mut next) = match upper {
            Some(upper) if *swapped => (upper, Some(lower)),
            upper => (lower, upper.as_mut()),
        };
        // A `for` over an array of the two costs each poll more instructions.
        loop {
            if half.inbox.has_entry() {
                members.serve(&mut half.inbox, out, &self.card);
                half.tell_index(half.max_lag);
                if out.is_full() {
                    return;
                }
            }
            let Some(other) = next.take() else { break };
            half = other;
        }
        members.flush(out);
    }

    /// Returns whether a poll may find something now.
    pub(crate) fn arm(&self, arm: Arm) -> bool {
        let mut state = self.state.lock();
        for half in state.halves() {
            // The card notifies at once if it has written beyond the index that it was told.
            half.tell_index(1);
            let (ring, count) = match arm {
                Arm::Any => (doorbell::Ring::ArmAny, &mut half.arms_any),
                Arm::Solicited => (doorbell::Ring::ArmSolicited, &mut half.arms_solicited),
            };
            *count = half.inbox.ring().geometry().next(*count);
            half.bell.ring(ring, *count);
        }
        let held_by_host = state.members.hold_completions();
        if held_by_host {
            self.notifier.schedule(Delta::ZERO);
        }
        held_by_host || state.halves().any(|half| half.inbox.has_entry())
    }
}
