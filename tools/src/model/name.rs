// SPDX-License-Identifier: GPL-2.0

//! Short texts that millions of QPs share, such as addresses. Each is stored once.

use std::{
    fmt,
    sync::{LazyLock, OnceLock, RwLock},
};

use foldhash::HashMap;
use serde::{de, Deserialize, Deserializer, Serialize, Serializer};

/// Every name that has been made. The first is the empty one.
static NAMES: LazyLock<RwLock<Names>> = LazyLock::new(|| {
    let mut names = Names::default();
    names.add("");
    RwLock::new(names)
});

/// Every word that has been made, but for the empty one and `unknown`.
static WORDS: [OnceLock<String>; 254] = [const { OnceLock::new() }; 254];

/// An `IndexSet` would cost each search one more miss of the processor's cache.
#[derive(Default)]
struct Names {
    by_text: HashMap<&'static str, Name>,
    texts: Vec<&'static str>,
}

impl Names {
    fn add(&mut self, text: &'static str) -> Name {
        *self.by_text.entry(text).or_insert_with(|| {
            self.texts.push(text);
            Name(self.texts.len() as u32 - 1)
        })
    }
}

/// A text that is as cheap to copy and to compare as a number. Names sort in no useful order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(u32);

impl Name {
    pub fn new(text: &str) -> Self {
        let known = NAMES.read().unwrap().by_text.get(text).copied();
        known.unwrap_or_else(|| NAMES.write().unwrap().add(text.to_owned().leak()))
    }

    pub fn as_str(self) -> &'static str {
        NAMES.read().unwrap().texts[self.0 as usize]
    }
}

/// A name in one byte, for a state or a cause, of which there are few.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Word(u8);

impl Word {
    const UNKNOWN: Self = Self(u8::MAX);

    /// A word for which there is no room becomes `unknown`.
    pub fn new(text: &str) -> Self {
        match text {
            "" => Self(0),
            "unknown" => Self::UNKNOWN,
            _ => WORDS
                .iter()
                .position(|word| word.get_or_init(|| text.to_owned()) == text)
                .map_or(Self::UNKNOWN, |place| Self(place as u8 + 1)),
        }
    }

    pub fn as_str(self) -> &'static str {
        let Some(place) = usize::from(self.0).checked_sub(1) else {
            return "";
        };
        let word = WORDS.get(place).and_then(OnceLock::get);
        word.map_or("unknown", String::as_str)
    }
}

/// Makes a name or a word of a text that is only borrowed.
struct Visitor<T>(fn(&str) -> T);

impl<T> de::Visitor<'_> for Visitor<T> {
    type Value = T;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a string")
    }

    fn visit_str<E>(self, text: &str) -> Result<T, E> {
        Ok(self.0(text))
    }
}

macro_rules! impl_text {
    ($type:ty) => {
        impl $type {
            pub fn is_empty(self) -> bool {
                self.0 == 0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.as_str().fmt(out)
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.as_str().fmt(out)
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.serialize_str(self.as_str())
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_str(Visitor(Self::new))
            }
        }
    };
}

impl_text!(Name);
impl_text!(Word);
