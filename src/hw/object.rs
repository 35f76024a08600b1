// SPDX-License-Identifier: GPL-2.0

//! Destroying an object for which the card holds memory.

use kernel::{
    fmt,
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
    admin::{
        AdminWr,
        Wait, //
    },
    lif::{
        AtomicGeneration,
        Generation, //
    },
    lifecycle::StopCause,
    Batch,
    Buffer,
    Card, //
};
use crate::{
    fw::admin::{
        Command,
        Encoded,
        Opcode, //
    },
    os::process::Caller, //
};

/// An object for the card, with the command that destroys it.
///
/// When the drop returns, the card no longer uses the object's memory, or is wedged. So drop this
/// before that memory. The drop may sleep.
pub(super) struct CardObject<C: Command> {
    pub(super) card: Arc<Card>,
    destroy: C,
    /// The generation in which the card last created the object, or `None` if it is destroyed.
    generation: AtomicGeneration,
    is_destroyed: Atomic<bool>,
}

impl<C: Command> CardObject<C> {
    /// Returns an object that is not on the card yet.
    pub(super) fn new(card: &Arc<Card>, destroy: C) -> Self {
        Self {
            card: card.clone(),
            destroy,
            generation: AtomicGeneration::none(),
            is_destroyed: Atomic::new(false),
        }
    }

    /// Sends the object's create command. May sleep, and fails as [`Card::run`] does.
    pub(super) fn create(
        &self,
        generation: Generation,
        command: &impl Command,
        hint: fmt::Arguments<'_>,
    ) -> Result {
        self.note_create(
            generation,
            self.card.run(generation, command, Wait::Killable, hint),
        )
    }

    fn note_create(&self, generation: Generation, result: Result) -> Result {
        result.inspect(|()| self.generation.set(Some(generation)))
    }

    /// Creates several objects of one generation at once, each with its own command. May sleep, and
    /// fails as [`Card::exchange`] does.
    pub(super) fn create_all<N: Command>(batch: &Batch<(Generation, (&Self, N))>) -> Result {
        let (generation, (first, _)) = batch[0];
        let mut outcome = Ok(());
        first.card.run_all(
            N::OPCODE,
            true,
            batch,
            |(_, command)| Encoded::new(command),
            |(object, _), result| outcome = outcome.and(object.note_create(generation, result)),
        );
        outcome
    }

    /// Returns the generation for commands about the object, unless it is destroyed or was never made.
    pub(super) fn generation(&self) -> Option<Generation> {
        self.generation.get()
    }

    /// Returns whether a reset has taken the object off the card.
    pub(super) fn is_lost(&self) -> bool {
        let generation = self.generation.get();
        generation.is_some_and(|it| !self.card.lif.is_current(it))
    }

    pub(super) fn is_on_card(&self) -> bool {
        let generation = self.generation.get();
        generation.is_some_and(|it| self.card.lif.is_current(it))
    }

    /// Runs a command about the object, as [`Card::exchange`] does.
    pub(super) fn exchange<R>(
        &self,
        opcode: Opcode,
        wait: Wait,
        build: impl Fn(&mut Buffer) -> Result<Encoded>,
        read: impl FnOnce(&Buffer) -> Result<R>,
    ) -> Result<R> {
        let wr = AdminWr::new(self.generation.get().ok_or(ENODEV)?, opcode, wait);
        self.card.exchange(wr, build, read)
    }

    pub(super) fn is_destroyed(&self) -> bool {
        self.is_destroyed.load(Relaxed)
    }

    /// Destroys the object before its drop. After an error the object still works.
    pub(super) fn try_destroy(&self) -> Result {
        let Some(generation) = self.generation.get() else {
            return Ok(());
        };
        self.note_destroy(
            self.card
                .run(generation, &self.destroy, Wait::Sleep, fmt!("")),
        )
    }

    /// Destroys the object before its drop, and stops the card if the firmware refuses.
    pub(super) fn destroy(&self) {
        if let (Err(_), Some(generation)) = (self.try_destroy(), self.generation.get()) {
            let cause = StopCause {
                opcode: C::OPCODE,
                sender: Caller::current(),
                silence: None,
            };
            self.card.lifecycle.fail(generation, cause);
        }
    }

    /// Destroys objects of one card before their drops, several at once. After an error, each
    /// object that was refused still works.
    pub(super) fn try_destroy_all(objects: &mut dyn Iterator<Item = &Self>) -> Result {
        let mut on_card = objects.filter_map(|object| Some((object.generation.get()?, object)));
        let mut outcome = Ok(());
        while let Some(batch) = Batch::take(&mut on_card) {
            let (_, first) = batch[0];
            first.card.run_all(
                C::OPCODE,
                false,
                &batch,
                |object| Encoded::new(&object.destroy),
                |object, result| outcome = outcome.and(object.note_destroy(result)),
            );
        }
        outcome
    }

    fn note_destroy(&self, result: Result) -> Result {
        // `ENODEV` means that a reset has removed the object.
        if !matches!(result, Ok(()) | Err(ENODEV)) {
            return result;
        }
        self.generation.set(None);
        self.is_destroyed.store(true, Relaxed);
        Ok(())
    }
}

impl<C: Command> Drop for CardObject<C> {
    fn drop(&mut self) {
        self.destroy();
    }
}
