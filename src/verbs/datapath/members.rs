// SPDX-License-Identifier: GPL-2.0

//! The QPs that complete into one kernel CQ, and handing each its entries.

use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::Arc,
};

use super::{
    poster::WorkQueues,
    Phase,
    Unexpected, //
};
use crate::{
    fw::cqe::{
        Cqe,
        Kind, //
    },
    hw::{
        Card,
        Inbox, //
    },
    rdma::completion::Completions,
};

/// A QP that completes here, and for which of its queues.
pub(super) struct Member {
    pub(super) queues: Arc<WorkQueues>,
    pub(super) sends: bool,
    pub(super) receives: bool,
}

impl Member {
    /// Returns whether it stopped for lack of room.
    fn flush(&self, out: &mut Completions<'_>) -> bool {
        out.turn_to(&self.queues.handle);
        let sends_left = self.sends && {
            let mut send = self.queues.send.lock();
            send.phase.has_stopped() && send.report(out, true)
        };
        sends_left
            || self.receives && {
                let mut receive = self.queues.receive.lock();
                receive.phase.has_stopped() && receive.flush(out)
            }
    }
}

/// A ring's entries during one poll. Those that follow each other for one queue are served under
/// one lookup and one lock.
struct Entries<'a> {
    inbox: &'a mut Inbox<Cqe>,
    /// One lap at most, whatever the card writes meanwhile.
    budget: u16,
    card: &'a Card,
}

impl Entries<'_> {
    #[inline(always)]
    fn next_if(&mut self, out: &Completions<'_>, wanted: impl FnOnce(&Cqe) -> bool) -> Option<Cqe> {
        let budget = self.budget.checked_sub(1).filter(|_| !out.is_full())?;
        self.inbox.pop_if(wanted).inspect(|_| self.budget = budget)
    }

    /// Lets `take` have `first`, and the entries like it that follow.
    #[inline(always)]
    fn run(
        &mut self,
        first: Cqe,
        out: &mut Completions<'_>,
        mut take: impl FnMut(&Cqe, &mut Completions<'_>) -> Result<(), Unexpected>,
    ) {
        let mut next = Some(first);
        while let Some(entry) = next {
            if let Err(why) = take(&entry, out) {
                ignore(self.card, first.queue_id(), why);
            }
            next = self.next_if(out, |entry| entry.is_like(&first));
        }
    }
}

#[cold]
fn ignore(card: &Card, number: u32, Unexpected(why): Unexpected) {
    if number != Cqe::NO_QUEUE {
        card.ignore(fmt!("a completion for QP {}: {}", number, why));
    }
}

/// Members by QP number. Each is in one of the trees, and moves between them without allocating.
pub(super) struct Members {
    quiet: RBTree<u32, Member>,
    /// Those that may have requests to flush.
    stopped: RBTree<u32, Member>,
    /// The one whose ended sends did not all fit into the last poll.
    unfinished: Option<u32>,
}

impl Members {
    pub(super) fn new() -> Self {
        Self {
            quiet: RBTree::new(),
            stopped: RBTree::new(),
            unfinished: None,
        }
    }

    pub(super) fn insert(
        &mut self,
        node: RBTreeNode<u32, Member>,
    ) -> Option<RBTreeNode<u32, Member>> {
        self.quiet.insert(node)
    }

    pub(super) fn remove(&mut self, number: u32) -> Option<RBTreeNode<u32, Member>> {
        self.quiet
            .remove_node(&number)
            .or_else(|| self.stopped.remove_node(&number))
    }

    #[inline(always)]
    fn get(&self, number: u32) -> Option<&Member> {
        self.quiet
            .get(&number)
            .or_else(|| self.stopped.get(&number))
    }

    #[cold]
    pub(super) fn mark_stopped(&mut self, number: u32) {
        if let Some(node) = self.quiet.remove_node(&number) {
            self.stopped.insert(node);
        }
    }

    /// Whether a poll may find something even if the rings are empty.
    pub(super) fn hold_completions(&self) -> bool {
        self.unfinished.is_some() || !self.stopped.is_empty()
    }

    #[inline(always)]
    fn note(&mut self, number: u32, phase: Phase, unfinished: bool) {
        if unfinished {
            self.unfinished = Some(number);
        }
        if phase.has_stopped() {
            self.mark_stopped(number);
        }
    }

    /// Goes on where the last poll had no room.
    #[inline(always)]
    pub(super) fn resume(&mut self, out: &mut Completions<'_>) {
        if let Some(number) = self.unfinished {
            self.resume_at(number, out);
        }
    }

    #[cold]
    fn resume_at(&mut self, number: u32, out: &mut Completions<'_>) {
        self.unfinished = None;
        // The QP may have left since, and its number may be another's.
        let Some(member) = self.get(number).filter(|member| member.sends) else {
            return;
        };
        out.turn_to(&member.queues.handle);
        let mut send = member.queues.send.lock();
        let (unfinished, phase) = (send.report(out, false), send.phase);
        drop(send);
        self.note(number, phase, unfinished);
    }

    /// Hands out the entries of `inbox` while `out` has room.
    #[inline(always)]
    pub(super) fn serve(&mut self, inbox: &mut Inbox<Cqe>, out: &mut Completions<'_>, card: &Card) {
        let budget = inbox.ring().geometry().mask();
        let mut entries = Entries {
            inbox,
            budget,
            card,
        };
        while let Some(first) = entries.next_if(out, |_| true) {
            let number = first.queue_id();
            let Some(member) = self.get(number) else {
                ignore(card, number, Unexpected("the QP does not use this CQ"));
                continue;
            };
            out.turn_to(&member.queues.handle);
            let mut unfinished = false;
            let phase = match first.kind() {
                Some(Kind::Receive) if member.receives => {
                    let mut receive = member.queues.receive.lock();
                    entries.run(first, out, |entry, out| receive.end(entry, out));
                    receive.phase
                }
                Some(kind @ (Kind::SendSequence | Kind::SendLocal)) if member.sends => {
                    let mut send = member.queues.send.lock();
                    entries.run(first, out, |entry, out| {
                        let result = match kind {
                            Kind::SendSequence => send.end_sequence(entry),
                            _ => send.end_local(entry),
                        };
                        unfinished = send.report(out, false);
                        result
                    });
                    send.phase
                }
                _ => {
                    ignore(card, number, Unexpected("it is of the wrong kind"));
                    continue;
                }
            };
            self.note(number, phase, unfinished);
        }
    }

    /// Flushes stopped queues while `out` has room. The rings must have been served.
    #[inline(always)]
    pub(super) fn flush(&mut self, out: &mut Completions<'_>) {
        if !self.stopped.is_empty() && !out.is_full() {
            self.flush_stopped(out);
        }
    }

    #[cold]
    fn flush_stopped(&mut self, out: &mut Completions<'_>) {
        while let Some(cursor) = self.stopped.cursor_front_mut() {
            if cursor.current().1.flush(out) {
                break;
            }
            self.quiet.insert(cursor.remove_current().1);
        }
    }
}
