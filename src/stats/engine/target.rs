// SPDX-License-Identifier: GPL-2.0

//! Whose counters a read or a command is about.

/// Whose values are wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Port,
    /// Those of all the members of the set with this id.
    Set(u32),
    /// Those of the member with this number, for a verb.
    Qp(u32),
}

impl Target {
    pub(super) fn qp(self) -> Option<u32> {
        match self {
            Self::Qp(qp) => Some(qp),
            _ => None,
        }
    }
}
