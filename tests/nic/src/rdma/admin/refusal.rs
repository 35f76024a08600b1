// SPDX-License-Identifier: GPL-2.0

//! Why a command was refused, and whether the driver should have known better.

use crate::chip::Chip;
use crate::dma::Fault;
use crate::fw::admin::Status;
use std::collections::BTreeMap;
use std::ops::Range;

pub(crate) struct Refusal {
    pub(super) status: Status,
    /// What the driver did wrong, if no correct driver can get this refusal.
    violation: Option<String>,
}

impl Refusal {
    pub(crate) const BAD_INDEX: Self = Self::blameless(Status::BadIndex);
    pub(crate) const BAD_STATE: Self = Self::blameless(Status::BadState);
    pub(crate) const BAD_TYPE: Self = Self::blameless(Status::BadType);
    pub(crate) const BAD_ATTRIBUTE: Self = Self::blameless(Status::BadAttribute);
    pub(crate) const TOO_BIG: Self = Self::blameless(Status::TooBig);

    const fn blameless(status: Status) -> Self {
        Self {
            status,
            violation: None,
        }
    }

    pub(crate) fn violation(status: Status, what: String) -> Self {
        Self {
            status,
            violation: Some(what),
        }
    }

    pub(crate) fn malformed(what: String) -> Self {
        Self::violation(Status::BadAttribute, what)
    }

    pub(crate) fn missing(kind: &str, id: u32) -> Self {
        Self::violation(Status::BadIndex, format!("there is no {kind} {id}"))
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
        Err(Self::violation(Status::BadIndex, what))
    }

    pub(crate) fn report(&self, chip: &mut Chip, command: &str) {
        if let Some(what) = &self.violation {
            chip.violation(format!("{command}: {what}"));
        }
    }
}

/// The fault itself is already on record.
impl From<Fault> for Refusal {
    fn from(_: Fault) -> Self {
        Self::BAD_ATTRIBUTE
    }
}
