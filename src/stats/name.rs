// SPDX-License-Identifier: GPL-2.0

//! Counter names that are safe as file names and unique in their table.

use core::{
    ffi::CStr,
    fmt::{
        self,
        Write, //
    },
};

/// The file that the RDMA core adds to every directory of counters.
const RESERVED: &[u8] = b"lifespan";

/// The longest name before a suffix is added.
const STEM_MAX: usize = 41;

/// A name made of `[A-Za-z0-9_]`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Name {
    len: u8,
    /// The characters, followed by at least one NUL.
    bytes: [u8; STEM_MAX + 7],
}

impl Name {
    /// The name with no characters, which stands for one that is not chosen yet.
    pub(crate) const EMPTY: Self = Self {
        len: 0,
        bytes: [0; STEM_MAX + 7],
    };

    /// Makes a name of `text`, with `_` in place of each byte that a name cannot hold.
    pub(crate) fn new(text: &[u8]) -> Self {
        Self::EMPTY.join(text)
    }

    /// Appends `text`, with the same replacements as [`Self::new`].
    pub(crate) fn join(mut self, text: &[u8]) -> Self {
        self.append(text, STEM_MAX);
        self
    }

    fn append(&mut self, text: &[u8], limit: usize) {
        let free = self.bytes.iter_mut().take(limit).skip(self.len.into());
        for (slot, &byte) in free.zip(text) {
            *slot = if byte.is_ascii_alphanumeric() {
                byte
            } else {
                b'_'
            };
            self.len += 1;
        }
    }

    /// Returns this name if it is free, or else the first free `name_N` with N from `number` up.
    pub(crate) fn or_numbered(self, number: u16, taken: impl Fn(&Name) -> bool) -> Self {
        if self.is_usable() && !taken(&self) {
            return self;
        }
        let stem = if self == Self::EMPTY {
            Self::new(b"counter")
        } else {
            self
        };
        (number..=u16::MAX)
            .map(|number| {
                let mut name = stem;
                // Writing to a name cannot fail.
                let _ = write!(name, "_{number}");
                name
            })
            .find(|name| !taken(name))
            .unwrap_or(stem)
    }

    fn is_usable(&self) -> bool {
        self.len != 0 && self.as_bytes() != RESERVED
    }

    /// Returns the characters.
    pub(crate) fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.len.into()).unwrap_or_default()
    }

    /// Returns the name as a C string.
    pub(crate) fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }
}

impl Write for Name {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.append(text.as_bytes(), self.bytes.len() - 1);
        Ok(())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.as_bytes().escape_ascii())
    }
}

/// Gives each of `texts` a unique name, at the same position in `names`.
///
/// A well-formed text keeps its spelling, unless an earlier one has the same. The other texts are
/// repaired, and get their position as a suffix if they are still not unique.
pub(crate) fn name_table<'a>(texts: impl Iterator<Item = &'a [u8]> + Clone, names: &mut [Name]) {
    names.fill(Name::EMPTY);
    for (index, text) in texts.clone().enumerate() {
        let name = Name::new(text);
        if name.as_bytes() == text && name.is_usable() && !names.contains(&name) {
            if let Some(slot) = names.get_mut(index) {
                *slot = name;
            }
        }
    }
    for (number, text) in (0..=u16::MAX).zip(texts) {
        let index = usize::from(number);
        if names.get(index) == Some(&Name::EMPTY) {
            let name = Name::new(text).or_numbered(number, |name| names.contains(name));
            if let Some(slot) = names.get_mut(index) {
                *slot = name;
            }
        }
    }
}
