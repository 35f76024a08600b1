// SPDX-License-Identifier: GPL-2.0

//! Destroying an object for which the card holds memory.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
};

use super::{
    admin::Wait,
    lifecycle::Cause,
    Card, //
};
use crate::fw::admin::Command;

/// An object on the card, with the command that destroys it.
///
/// When the drop returns, the card has let go of the object's memory or is wedged. So this must be
/// dropped before that memory, and may sleep.
pub(super) struct CardObject<C: Command> {
    pub(super) card: Arc<Card>,
    destroy: C,
    exists: Atomic<bool>,
}

impl<C: Command> CardObject<C> {
    pub(super) fn new(card: &Arc<Card>, destroy: C) -> Self {
        Self {
            card: card.clone(),
            destroy,
            exists: Atomic::new(true),
        }
    }

    pub(super) fn exists(&self) -> bool {
        self.exists.load(Relaxed)
    }

    /// Destroys the object ahead of the drop. After an error it is whole.
    pub(super) fn try_destroy(&self) -> Result {
        match self.exists() {
            true => self.note_destroy(self.card.run(&self.destroy, Wait::Sleep)),
            false => Ok(()),
        }
    }

    /// Destroys this object and `other` at once. After an error, each that was refused is whole.
    pub(super) fn try_destroy_with(&self, other: &Self) -> Result {
        if !self.exists() || !other.exists() {
            return self.try_destroy().and(other.try_destroy());
        }
        let [own, others] = self.card.run_both([&self.destroy, &other.destroy], false);
        self.note_destroy(own).and(other.note_destroy(others))
    }

    fn note_destroy(&self, result: Result) -> Result {
        match result {
            // The reset has taken it off the card.
            Ok(()) | Err(ENODEV) => self.exists.store(false, Relaxed),
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl<C: Command> Drop for CardObject<C> {
    fn drop(&mut self) {
        if self.try_destroy().is_err() {
            self.card.lifecycle.stop(Some(Cause::Refused(C::OPCODE)));
        }
    }
}
