// SPDX-License-Identifier: GPL-2.0

//! How lists of counters are written.

use kernel::{
    fmt,
    prelude::*, //
};

use crate::{
    os::Text,
    stats::{
        Column,
        Meaning, //
    },
};

/// Formats ` name=value` for each counter that is not 0, unless it is known to count normal
/// traffic.
pub(super) struct ErrorValues<'a>(pub(super) &'a [Column], pub(super) &'a [u64]);

impl fmt::Display for ErrorValues<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counters = self.0.iter().zip(self.1);
        let shown = counters.filter(|(column, &value)| {
            value != 0 && column.meaning.is_none_or(Meaning::is_trouble)
        });
        for (column, value) in shown.take(16) {
            out.write_fmt(fmt!(" {}={}", column.name.as_c_str(), value))?;
        }
        Ok(())
    }
}

/// Writes ` key=` and `items`, with commas between them.
pub(super) fn list(
    text: &mut Text,
    key: &str,
    items: impl Iterator<Item = impl fmt::Display>,
) -> Result {
    text.put(fmt!(" {}=", key))?;
    for (index, item) in items.enumerate() {
        let comma = if index == 0 { "" } else { "," };
        text.put(fmt!("{}{}", comma, item))?;
    }
    Ok(())
}

/// Begins a line of `kind` with the name and the meaning of each of `counters`.
pub(super) fn legend<'a>(
    text: &mut Text,
    kind: &str,
    counters: impl Iterator<Item = (&'a CStr, Option<Meaning>)> + Clone,
) -> Result {
    text.put(fmt!("{}", kind))?;
    list(text, "names", counters.clone().map(|(name, _)| name))?;
    let words = counters.map(|(_, meaning)| meaning.map_or("", Meaning::word));
    list(text, "meanings", words)
}
