// SPDX-License-Identifier: GPL-2.0

//! Short texts that millions of QPs share, such as addresses. Each is stored once.

use std::{
    borrow::Cow,
    fmt,
    sync::{LazyLock, RwLock},
};

use indexmap::IndexSet;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Every name that has been made. The first is the empty one.
static ALL: LazyLock<RwLock<IndexSet<&'static str>>> = LazyLock::new(|| RwLock::new([""].into()));

/// A text that is as cheap to copy and to compare as a number. Names sort in no useful order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(u32);

impl Name {
    pub fn new(text: &str) -> Self {
        let known = ALL.read().unwrap().get_index_of(text);
        let add = || ALL.write().unwrap().insert_full(text.to_owned().leak()).0;
        Self(known.unwrap_or_else(add) as u32)
    }

    pub fn as_str(self) -> &'static str {
        ALL.read().unwrap()[self.0 as usize]
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.as_str())
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(Self::new(&Cow::<str>::deserialize(input)?))
    }
}
