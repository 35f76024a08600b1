// SPDX-License-Identifier: GPL-2.0

//! Lays out tables within the width of a screen.

use super::text::printable;

const WIDTH: usize = 120;
/// Names are cut to this width before a column is left out.
const SHORT_NAME: usize = 16;
/// Names are cut to this width if leaving columns out is not enough.
const SHORTEST_NAME: usize = 6;
/// The `spare` of a column that goes before any name is cut.
pub const MOST_SPARE: u8 = 6;
/// The labels whose texts can be cut.
const NAMES: [&str; 4] = ["job", "user", "process", "device"];

#[derive(Clone)]
pub struct Column {
    title: String,
    texts: Vec<String>,
    width: usize,
    is_label: bool,
    can_be_cut: bool,
    /// Of the columns that do not fit, those with the highest go first. One with 0 always stays.
    spare: u8,
}

impl Column {
    pub fn numbers(title: &str, texts: impl IntoIterator<Item = String>, spare: u8) -> Self {
        let title = printable(title);
        let texts: Vec<String> = texts.into_iter().map(|it| printable(&it)).collect();
        let widths = texts.iter().chain([&title]).map(|it| it.chars().count());
        Self {
            width: widths.max().unwrap_or(0),
            title,
            texts,
            is_label: false,
            can_be_cut: false,
            spare,
        }
    }

    pub fn labels(label: &str, texts: impl IntoIterator<Item = String>) -> Self {
        Self {
            is_label: true,
            can_be_cut: NAMES.contains(&label),
            ..Self::numbers(&label.to_uppercase(), texts, 0)
        }
    }

    fn padded(&self, text: &str) -> String {
        let width = self.width;
        let length = text.chars().count();
        if length > width {
            // `--job` takes this as a pattern.
            let head = text.chars().take(width / 2);
            let tail = text.chars().skip(length - (width - 1) / 2);
            head.chain(['*']).chain(tail).collect()
        } else if self.is_label {
            format!("{text:<width$}")
        } else {
            format!("{text:>width$}")
        }
    }
}

fn width_of(table: &[Column], gap: usize) -> usize {
    let widths = table.iter().map(|column| column.width + gap);
    widths.sum::<usize>().saturating_sub(gap)
}

/// Narrows the widest names until the table fits, but none below `least`.
fn cut_names(table: &mut [Column], least: usize) {
    while width_of(table, 1) > WIDTH {
        let can_lose = |it: &&mut Column| it.can_be_cut && it.width > least.max(it.title.len());
        let Some(widest) = table
            .iter_mut()
            .rev()
            .filter(can_lose)
            .max_by_key(|it| it.width)
        else {
            return;
        };
        widest.width -= 1;
    }
}

/// Leaves out the most spare columns until the table fits, but none below `least_spare`.
fn leave_out(table: &mut Vec<Column>, least_spare: u8) {
    while width_of(table, 1) > WIDTH {
        match (0..table.len()).max_by_key(|&place| table[place].spare) {
            Some(place) if table[place].spare >= least_spare => table.remove(place),
            _ => return,
        };
    }
}

/// Lays the columns out, and names those that it leaves out.
pub fn fitted(mut table: Vec<Column>) -> String {
    let widths: Vec<(String, usize)> = table
        .iter()
        .map(|it| (it.title.clone(), it.width))
        .collect();
    leave_out(&mut table, MOST_SPARE);
    cut_names(&mut table, SHORT_NAME);
    leave_out(&mut table, 1);
    let mut left_out = Vec::new();
    for (title, width) in widths {
        match table.iter_mut().find(|column| column.title == title) {
            // Leaving columns out may have made room for the names.
            Some(column) => column.width = width,
            None => left_out.push(title),
        }
    }
    cut_names(&mut table, SHORTEST_NAME);

    let gap = if width_of(&table, 2) <= WIDTH {
        "  "
    } else {
        " "
    };
    let line = |cell: &dyn Fn(&Column) -> &str| {
        let cells: Vec<String> = table.iter().map(|it| it.padded(cell(it))).collect();
        cells.join(gap).trim_end().to_owned()
    };
    let mut lines = vec![line(&|column| &column.title)];
    let rows = table.first().map_or(0, |column| column.texts.len());
    lines.extend((0..rows).map(|row| line(&|column| &column.texts[row])));
    if !left_out.is_empty() {
        if left_out.len() > 2 {
            left_out.splice(2.., ["...".to_owned()]);
        }
        let some = left_out.join(", ");
        lines.push(format!("No room for {some}; --json has every counter."));
    }
    lines.join("\n")
}
