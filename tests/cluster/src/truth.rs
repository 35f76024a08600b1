// SPDX-License-Identifier: GPL-2.0

//! What is really at fault, in the terms that a verdict has.

use std::collections::BTreeSet;

use crate::scenario::Direction;

#[derive(Clone, Debug)]
pub struct Culprit {
    pub part: Part,
    /// The direction in which a card drops or loses packets.
    pub direction: Option<Direction>,
    /// The `fault` that a finding must have, where naming the part is not enough.
    pub fault: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub enum Part {
    Process {
        host: String,
        pid: u64,
    },
    Card {
        host: String,
        device: String,
    },
    /// A host with all its cards. One that is dead is known by its addresses.
    Host {
        host: String,
        addresses: Vec<String>,
    },
    Rail {
        addresses: BTreeSet<String>,
    },
    Paths {
        udp_sports: BTreeSet<u64>,
    },
}

#[derive(Debug, Default)]
pub struct Truth {
    /// The verdict should name one of these.
    pub culprits: Vec<Culprit>,
    /// Those of earlier stages, which it may name.
    pub earlier: Vec<Culprit>,
    /// The share of the job's time that a fault which only slows it has taken.
    pub cost: Option<f64>,
}

impl From<Part> for Culprit {
    fn from(part: Part) -> Self {
        Self {
            part,
            direction: None,
            fault: None,
        }
    }
}

impl Culprit {
    pub(crate) fn named(part: Part, fault: &'static str) -> Self {
        Self {
            fault: Some(fault),
            ..part.into()
        }
    }
}
