// SPDX-License-Identifier: GPL-2.0

//! Why a command was refused, and whether the driver should have known better.

use crate::asic::Asic;
use crate::dma::Fault;
use crate::fw::admin::AdminStatus;
use std::collections::BTreeMap;
use std::ops::Range;

pub(crate) struct Refusal {
    pub(super) status: AdminStatus,
    /// What the driver did wrong, if no correct driver can get this refusal.
    violation: Option<String>,
}

impl Refusal {
    pub(crate) const BAD_INDEX: Self = Self::blameless(AdminStatus::BadIndex);
    pub(crate) const BAD_STATE: Self = Self::blameless(AdminStatus::BadState);
    pub(crate) const BAD_TYPE: Self = Self::blameless(AdminStatus::BadType);
    pub(crate) const BAD_ATTRIBUTE: Self = Self::blameless(AdminStatus::BadAttr);
    pub(crate) const TOO_BIG: Self = Self::blameless(AdminStatus::MsgTooBig);

    const fn blameless(status: AdminStatus) -> Self {
        Self {
            status,
            violation: None,
        }
    }

    pub(crate) fn violation(status: AdminStatus, what: String) -> Self {
        Self {
            status,
            violation: Some(what),
        }
    }

    pub(crate) fn malformed(what: String) -> Self {
        Self::violation(AdminStatus::BadAttr, what)
    }

    pub(crate) fn missing(kind: &str, id: u32) -> Self {
        Self::violation(AdminStatus::BadIndex, format!("there is no {kind} {id}"))
    }

    /// Checks the id of a new object.
    pub(crate) fn check_new<T>(
        id: u32,
        range: Range<u32>,
        live: &BTreeMap<u32, T>,
    ) -> Result<(), Self> {
        let what = if !range.contains(&id) {
            format!("id {id} is outside {range:?}")
        } else if live.contains_key(&id) {
            format!("id {id} is still in use")
        } else {
            return Ok(());
        };
        Err(Self::violation(AdminStatus::BadIndex, what))
    }

    pub(crate) fn report(&self, asic: &mut Asic, command: &str) {
        if let Some(what) = &self.violation {
            asic.violation(format!("{command}: {what}"));
        }
    }
}

/// The fault itself is already on record.
impl From<Fault> for Refusal {
    fn from(_: Fault) -> Self {
        Self::BAD_ATTRIBUTE
    }
}
