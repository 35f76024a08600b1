// SPDX-License-Identifier: GPL-2.0

//! The address handles, which the driver creates again when a stopped card restarts.
//!
//! The kernel can create handles while the card is stopped. The connection manager needs one to end
//! a connection, and otherwise never tells the owner that the connection is over. The verbs of
//! address handles may not sleep, so these are not under the mutex of `kept.rs`.

use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::Arc, //
};

use crate::{
    fw::header::HeaderTemplate,
    hw::{
        self,
        Generation, //
    },
    os::{
        new_irq_lock,
        IrqLock, //
    },
};

/// An address handle, with all that the card needs to create it.
pub(super) struct KeptAh {
    pub(super) hardware: hw::Ah,
    pub(super) pd_id: u32,
    pub(super) template: HeaderTemplate,
}

impl KeptAh {
    fn create(&self, generation: Generation, may_sleep: bool) -> Result {
        self.hardware
            .create(generation, self.pd_id, &self.template, may_sleep)
    }
}

struct AhTable {
    /// The generation in which [`KeptAhs::add`] creates a new handle on the card.
    generation: Option<Generation>,
    /// The handles, by id. Dropping the last reference to one destroys it.
    addresses: RBTree<u32, Arc<KeptAh>>,
}

#[pin_data]
pub(super) struct KeptAhs {
    #[pin]
    state: IrqLock<AhTable>,
}

impl KeptAhs {
    pub(super) fn new(generation: Option<Generation>) -> impl PinInit<Self> {
        let state = AhTable {
            generation,
            addresses: RBTree::new(),
        };
        pin_init!(Self {
            state <- new_irq_lock!(state),
        })
    }

    /// Creates a handle on the card, now or at its next start. Fails as [`hw::Ah::create`] does.
    pub(super) fn add(&self, address: &Arc<KeptAh>, may_sleep: bool) -> Result {
        let flags = if may_sleep { GFP_KERNEL } else { GFP_ATOMIC };
        let node = RBTreeNode::new(address.hardware.id(), address.clone(), flags)?;
        let mut state = self.state.lock();
        state.addresses.insert(node);
        let Some(generation) = state.generation else {
            return Ok(());
        };
        address.hardware.move_to(generation);
        drop(state);
        match address.create(generation, may_sleep) {
            Err(ENODEV) => Ok(()),
            result => result.inspect_err(|_| self.remove(address.hardware.id())),
        }
    }

    /// Forgets a handle. The caller must hold another reference to it. Does not sleep.
    pub(super) fn remove(&self, id: u32) {
        self.state.lock().addresses.remove(&id);
    }

    /// Creates all handles on a card that has been started. May sleep.
    pub(super) fn restore(&self, generation: Generation) -> Result {
        self.state.lock().generation = Some(generation);
        let mut first = 0;
        while let Some(address) = self.move_next(first, generation) {
            address.create(generation, true)?;
            first = address.hardware.id() + 1;
        }
        Ok(())
    }

    /// Moves the next handle from id `first` on to `generation`. Returns `None` if all are in it
    /// already.
    fn move_next(&self, mut first: u32, generation: Generation) -> Option<Arc<KeptAh>> {
        let state = self.state.lock();
        loop {
            let cursor = state.addresses.cursor_lower_bound(&first)?;
            let (&id, address) = cursor.current();
            if address.hardware.move_to(generation) {
                return Some(address.clone());
            }
            first = id + 1;
        }
    }
}
