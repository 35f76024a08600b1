// SPDX-License-Identifier: GPL-2.0

//! An address handle on the card.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    admin::{
        Call,
        Wait, //
    },
    Buffer,
    Card, //
};
use crate::{
    fw::{
        admin::{
            CreateAh,
            DestroyAh,
            Encoded,
            Opcode, //
        },
        header::Template,
    },
    os::Id,
};

/// Copies `template` into a command's scratch memory, and returns where the card finds it.
pub(super) fn place(template: &Template, scratch: &mut Buffer) -> Result<u64> {
    let bytes = template.bytes();
    scratch.bytes_mut(0, bytes.len())?.copy_from_slice(bytes);
    Ok(scratch.address())
}

/// The card keeps no host memory for a handle. Dropping it does not sleep.
pub(crate) struct Ah {
    id: u32,
    /// Until the handle is destroyed.
    claim: Option<Id>,
    card: Arc<Card>,
}

impl Ah {
    pub(crate) fn new(
        card: &Arc<Card>,
        pd_id: u32,
        template: &Template,
        may_sleep: bool,
    ) -> Result<Self> {
        let claim = card.pools.address_handles.take(may_sleep)?;
        let build = |scratch: &mut Buffer| {
            Ok(Encoded::new(&CreateAh {
                id: claim.get().into(),
                pd_id: pd_id.into(),
                doorbell_id: card.parent().doorbell_id().into(),
                header_address: place(template, scratch)?.into(),
                header_len: (template.bytes().len() as u32).into(),
                header_profile: template.profile() as u8,
                crypto: 0,
            }))
        };
        let wait = if may_sleep {
            Wait::Killable
        } else {
            Wait::Spin
        };
        if let Err(error) = card.exchange(Call::new(Opcode::CreateAh, wait), build, |_| Ok(())) {
            // The card may yet make the handle.
            if error == ETIMEDOUT {
                claim.retire();
            }
            return Err(error);
        }
        Ok(Self {
            id: claim.get(),
            claim: Some(claim),
            card: card.clone(),
        })
    }

    #[inline]
    pub(crate) fn id(&self) -> u32 {
        self.id
    }

    /// Destroys the handle ahead of the drop, which would have to spin.
    ///
    /// An id that the firmware may not have given up is not used again. Firmware without the command
    /// can only mean for the next create to replace the handle.
    pub(crate) fn destroy(&mut self, may_sleep: bool) {
        let Some(claim) = self.claim.take() else {
            return;
        };
        let wait = if may_sleep { Wait::Sleep } else { Wait::Spin };
        if let Err(EINVAL | ETIMEDOUT) = self.card.run(&DestroyAh { id: self.id.into() }, wait) {
            claim.retire();
        }
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        self.destroy(false);
    }
}
