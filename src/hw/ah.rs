// SPDX-License-Identifier: GPL-2.0

//! An address handle on the card.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    admin_queue::Scratch,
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

pub(super) fn scratch_with(template: &Template) -> Scratch {
    const_assert!(Template::MAX_LEN <= size_of::<Scratch>());
    let mut scratch = [0; _];
    scratch[..template.bytes().len()].copy_from_slice(template.bytes());
    scratch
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
        card.exchange(
            Opcode::CreateAh,
            &scratch_with(template),
            may_sleep,
            |address| {
                Encoded::new(&CreateAh {
                    id: claim.get().into(),
                    pd_id: pd_id.into(),
                    doorbell_id: card.parent().doorbell_id().into(),
                    header_address: address.into(),
                    header_len: (template.bytes().len() as u32).into(),
                    header_profile: template.profile() as u8,
                    crypto: 0,
                })
            },
        )?;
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
    /// An id that the firmware refuses to give up is not used again. Firmware without the command
    /// can only mean for the next create to replace the handle.
    pub(crate) fn destroy(&mut self, may_sleep: bool) {
        let Some(claim) = self.claim.take() else {
            return;
        };
        let build = |_| Encoded::new(&DestroyAh { id: self.id.into() });
        if self
            .card
            .exchange(Opcode::DestroyAh, &[0; _], may_sleep, build)
            == Err(EINVAL)
        {
            claim.retire();
        }
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        self.destroy(false);
    }
}
