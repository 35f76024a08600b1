// SPDX-License-Identifier: GPL-2.0

//! Interrupts of the card.

use kernel::{
    error::to_result,
    prelude::*,
    str::CString,
    sync::Arc, //
};

use super::Parent;
use crate::{
    bindings,
    os::irq, //
};

/// One of the card's interrupt blocks. It starts masked, and masks itself each time that it fires.
///
/// # Invariants
///
/// `parent` has allocated the block `index` to this value, and the block raises interrupt `number`.
pub(in crate::hw) struct Interrupt {
    index: u32,
    number: u32,
    parent: Arc<Parent>,
}

impl Interrupt {
    /// Call this only while starting a card: the Ethernet driver takes no lock around its bitmap of
    /// blocks.
    pub(in crate::hw) fn new(parent: &Arc<Parent>) -> Result<Self> {
        let mut index = 0;
        let mut number = 0;
        // SAFETY: The parent keeps the LIF alive. The bitmap is changed with atomic operations, so
        // a race could at worst hand out a block twice, which `request_irq` then refuses.
        to_result(unsafe {
            bindings::ionic_rs_intr_alloc(parent.cfg.lif, &mut index, &mut number)
        })?;
        // INVARIANT: The call has succeeded.
        Ok(Self {
            index,
            number,
            parent: parent.clone(),
        })
    }

    pub(in crate::hw) fn index(&self) -> u32 {
        self.index
    }

    /// Unmasks the block. An event that came while it was masked raises the interrupt now.
    pub(in crate::hw) fn unmask(&self) {
        // SAFETY: By the type invariant the block is ours, and the parent keeps it mapped.
        unsafe { bindings::ionic_rs_intr_unmask(self.parent.cfg.lif, self.index) }
    }

    /// Requests the interrupt of the block that `handler` owns.
    pub(in crate::hw) fn serve<T: irq::Handler + AsRef<Self>>(
        name: CString,
        handler: Pin<KBox<T>>,
    ) -> Result<irq::Registration<T>> {
        let number = T::as_ref(&handler).number;
        // SAFETY: The handler owns the `Interrupt`, and by the type invariant that keeps `number`
        // allocated.
        unsafe { irq::Registration::new(number, name, handler) }
    }
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the block is ours.
        unsafe { bindings::ionic_rs_intr_free(self.parent.cfg.lif, self.index) }
    }
}
