// SPDX-License-Identifier: GPL-2.0

//! An address handle on the card.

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
    admin::{
        AdminWr,
        Wait, //
    },
    lif::AtomicGeneration,
    Buffer,
    Card,
    Generation, //
};
use crate::{
    fw::{
        admin::{
            CreateAh,
            DestroyAh,
            Encoded,
            Opcode, //
        },
        header::HeaderTemplate, //
    },
    os::Id, //
};

/// Copies `template` into a command's scratch memory, and returns where the card finds it.
pub(super) fn place(template: &HeaderTemplate, scratch: &mut Buffer) -> Result<u64> {
    let bytes = template.bytes();
    scratch.bytes_mut(0, bytes.len())?.copy_from_slice(bytes);
    Ok(scratch.dma_addr())
}

/// An address handle, for which the card keeps no host memory. Dropping it does not sleep.
pub(crate) struct Ah {
    id: u32,
    /// The reservation of `id`, until the handle is destroyed.
    claim: Option<Id>,
    /// The generation in which the card has the handle, or is being asked to create it.
    generation: AtomicGeneration,
    /// Whether CREATE_AH has timed out, so that the card may still create the handle.
    has_timed_out: Atomic<bool>,
    card: Arc<Card>,
}

impl Ah {
    /// Returns a handle that is not on the card yet, or fails with `ENOSPC`. Sleeps only if
    /// `may_sleep`.
    pub(crate) fn new(card: &Arc<Card>, may_sleep: bool) -> Result<Self> {
        let claim = card.ids.ahs.take(may_sleep)?;
        Ok(Self {
            id: claim.get(),
            claim: Some(claim),
            generation: AtomicGeneration::none(),
            has_timed_out: Atomic::new(false),
            card: card.clone(),
        })
    }

    /// Notes that [`Ah::create`] will follow in `generation`. Returns false if the handle is
    /// already in that generation. Does not sleep.
    pub(crate) fn move_to(&self, generation: Generation) -> bool {
        let is_new = self.generation.get() != Some(generation);
        self.generation.set(Some(generation));
        is_new
    }

    /// Sends CREATE_AH. Sleeps only if `may_sleep` is set, and fails as [`Card::exchange`] does.
    pub(crate) fn create(
        &self,
        generation: Generation,
        pd_id: u32,
        template: &HeaderTemplate,
        may_sleep: bool,
    ) -> Result {
        let build = |scratch: &mut Buffer| {
            Ok(Encoded::new(&CreateAh {
                id_ver: self.id.into(),
                pd_id: pd_id.into(),
                dbid_flags: self.card.parent().dbid().into(),
                dma_addr: place(template, scratch)?.into(),
                length: (template.bytes().len() as u32).into(),
                csum_profile: template.profile() as u8,
                crypto: 0,
            }))
        };
        let wait = if may_sleep {
            Wait::Killable
        } else {
            Wait::Spin
        };
        let wr = AdminWr::new(generation, Opcode::CreateAh, wait);
        let result = self.card.exchange(wr, build, |_| Ok(()));
        // After `ENODEV`, recovery may already have moved the handle to the next generation.
        if !matches!(result, Ok(()) | Err(ENODEV)) {
            self.generation.set(None);
            self.has_timed_out.store(result == Err(ETIMEDOUT), Relaxed);
        }
        result
    }

    /// Returns the number by which work requests name the handle.
    pub(crate) fn id(&self) -> u32 {
        self.id
    }

    /// Destroys the handle before its drop, which would have to spin.
    ///
    /// If the card may still have the handle, its id is not reused before the next reset. On
    /// firmware without DESTROY_AH the id is reused, as the next create must replace the handle.
    pub(crate) fn destroy(&mut self, may_sleep: bool) {
        let Some(claim) = self.claim.take() else {
            return;
        };
        let mut may_be_on_card = self.has_timed_out.load(Relaxed);
        if let Some(generation) = self.generation.get() {
            let wait = if may_sleep { Wait::Sleep } else { Wait::Spin };
            let command = DestroyAh {
                ah_id: self.id.into(),
            };
            let result = self.card.run(generation, &command, wait, fmt!(""));
            may_be_on_card = matches!(result, Err(EINVAL | ETIMEDOUT));
        }
        if may_be_on_card {
            self.card.ids.retire(claim);
        }
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        self.destroy(false);
    }
}
