// SPDX-License-Identifier: GPL-2.0

//! The handlers of the events of CQs and QPs.

use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::Arc, //
};

use super::UserRing;
use crate::{
    fw::eqe::EqeEvent,
    os::{
        new_irq_lock,
        IrqLock, //
    },
};

/// Handles the events of one queue. Its methods run with interrupts off, never two at once for that
/// queue.
pub(crate) trait EventHandler: Send + Sync {
    /// Handles an event that the card has raised.
    fn event(&self, event: EqeEvent);

    /// Handles the stop of the card, which will complete nothing more. Any verb can cause this
    /// call.
    fn stopped(&self) {}
}

/// With this many locks, the interrupts of different CPUs seldom contend.
const SHARDS: usize = 32;

/// The rings that get the completions of a process's queue. For a QP they are the send CQ's and the
/// receive CQ's. For a CQ, both are its own ring.
pub(super) type UserRings = [Arc<UserRing>; 2];

struct HandlerEntry {
    handler: Arc<dyn EventHandler>,
    user_rings: Option<UserRings>,
}

// With the tree's links and key, an entry just fits an allocation of 64 bytes.
static_assert!(size_of::<HandlerEntry>() <= 32);

type Shard = IrqLock<RBTree<u32, HandlerEntry>>;

/// The handlers of one type of queue, by queue id.
#[pin_data]
pub(super) struct HandlerTable {
    #[pin]
    shards: [Shard; SHARDS],
}

impl HandlerTable {
    pub(super) fn new() -> Result<Arc<Self>> {
        let handlers = pin_init!(Self {
            shards <- pin_init::pin_init_array_from_fn(|_| new_irq_lock!(RBTree::new())),
        });
        Arc::pin_init(handlers, GFP_KERNEL)
    }

    fn shard(&self, id: u32) -> &Shard {
        &self.shards[id as usize % SHARDS]
    }

    pub(super) fn register(
        self: &Arc<Self>,
        id: u32,
        handler: Arc<dyn EventHandler>,
    ) -> Result<HandlerRegistration> {
        let entry = HandlerEntry {
            handler,
            user_rings: None,
        };
        let node = RBTreeNode::new(id, entry, GFP_KERNEL)?;
        // A handler must be dropped after the lock is released.
        let _replaced = self.shard(id).lock().insert(node);
        Ok(HandlerRegistration {
            id,
            table: self.clone(),
        })
    }

    /// Calls the handler of queue `id`. An event can outlive its queue, so an unknown `id` is no
    /// error.
    pub(super) fn deliver(&self, id: u32, event: EqeEvent) {
        if let Some(entry) = self.shard(id).lock().get(&id) {
            entry.handler.event(event);
        }
    }

    pub(super) fn broadcast(&self, event: EqeEvent) {
        self.for_each(|_, entry| entry.handler.event(event));
    }

    pub(super) fn announce_stop(&self) {
        self.for_each(|_, entry| entry.handler.stopped());
    }

    /// Calls `visit` for each queue that has [`UserRings`], always in the same order. `visit` runs
    /// with interrupts off.
    pub(super) fn for_each_of_a_process(
        &self,
        mut visit: impl FnMut(u32, &dyn EventHandler, &UserRings),
    ) {
        self.for_each(|id, entry| {
            if let Some(rings) = &entry.user_rings {
                visit(id, &*entry.handler, rings);
            }
        });
    }

    fn for_each(&self, mut visit: impl FnMut(u32, &HandlerEntry)) {
        for shard in &self.shards {
            shard
                .lock()
                .iter()
                .for_each(|(&id, entry)| visit(id, entry));
            crate::os::reschedule();
        }
    }
}

/// A handler's entry in a table. Dropping it waits for a running handler, and may sleep.
pub(super) struct HandlerRegistration {
    pub(super) id: u32,
    table: Arc<HandlerTable>,
}

impl HandlerRegistration {
    /// Includes the queue in the flush after a reset. Call this once at most.
    pub(super) fn set_user_rings(&self, rings: UserRings) {
        if let Some(entry) = self.table.shard(self.id).lock().get_mut(&self.id) {
            entry.user_rings = Some(rings);
        }
    }
}

impl Drop for HandlerRegistration {
    fn drop(&mut self) {
        let _node = self.table.shard(self.id).lock().remove_node(&self.id);
    }
}
