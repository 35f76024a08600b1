// SPDX-License-Identifier: GPL-2.0

//! Who is to hear about the events of each queue.

use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::Arc,
};

use crate::{
    fw::eqe::Event,
    os::{
        new_irq_lock,
        IrqLock, //
    },
};

/// Hears about one queue. Its methods run with interrupts off, never two at once for that queue.
pub(crate) trait Listener: Send + Sync {
    fn event(&self, event: Event);

    /// The card has stopped, and will complete nothing more. This can come within any verb.
    fn stopped(&self) {}
}

/// Enough that the interrupts of different processors seldom meet.
const SHARDS: usize = 32;

type Shard = IrqLock<RBTree<u32, Arc<dyn Listener>>>;

/// The listeners of one type of queue, by queue id.
#[pin_data]
pub(super) struct Listeners {
    #[pin]
    shards: [Shard; SHARDS],
}

impl Listeners {
    pub(super) fn new() -> Result<Arc<Self>> {
        let listeners = pin_init!(Self {
            shards <- pin_init::pin_init_array_from_fn(|_| new_irq_lock!(RBTree::new())),
        });
        Arc::pin_init(listeners, GFP_KERNEL)
    }

    fn shard(&self, id: u32) -> &Shard {
        &self.shards[id as usize % SHARDS]
    }

    pub(super) fn subscribe(
        self: &Arc<Self>,
        id: u32,
        listener: Arc<dyn Listener>,
    ) -> Result<Subscription> {
        let node = RBTreeNode::new(id, listener, GFP_KERNEL)?;
        // Dropped after the lock is released, like every listener.
        let _replaced = self.shard(id).lock().insert(node);
        Ok(Subscription {
            id,
            listeners: self.clone(),
        })
    }

    /// An event can outlive its queue, so an unknown `id` is no error.
    pub(super) fn deliver(&self, id: u32, event: Event) {
        if let Some(listener) = self.shard(id).lock().get(&id) {
            listener.event(event);
        }
    }

    pub(super) fn broadcast(&self, event: Event) {
        self.for_each(|listener| listener.event(event));
    }

    pub(super) fn announce_stop(&self) {
        self.for_each(|listener| listener.stopped());
    }

    fn for_each(&self, tell: impl Fn(&dyn Listener)) {
        for shard in &self.shards {
            shard.lock().values().for_each(|listener| tell(&**listener));
            crate::os::reschedule();
        }
    }
}

/// Dropping it waits for a running listener, and may sleep.
pub(super) struct Subscription {
    id: u32,
    listeners: Arc<Listeners>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let _node = self.listeners.shard(self.id).lock().remove_node(&self.id);
    }
}
