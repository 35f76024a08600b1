// SPDX-License-Identifier: GPL-2.0

//! A verdict as one SVG: who waits when, and beside that the traffic between the same hosts.

mod rows;

use std::{fs, io::Read, path::Path};

use self::rows::{Row, Rows, COLUMNS};
use super::{
    snapshot::MARK,
    text::{printable, short},
    verdict::Writer,
};
use crate::host::{cause, input};

const WIDTH: usize = 1110;
const MARGIN: usize = 16;
/// Where the timelines and the matrix begin and end.
const TIMES: usize = 200;
const TIMES_END: usize = TIMES + 2 * COLUMNS;
const MATRIX: usize = TIMES_END + 54;
const MATRIX_SIDE: usize = 440;
const TALLEST_ROW: usize = 64;
/// The most characters of a host's name.
const LONGEST_NAME: usize = 18;

/// The picture has its own background, so a dark page changes none of these.
const STYLE: &str = "text{fill:#1f2328}.title{font-size:16px;font-weight:bold}\
    .head{font-weight:bold}.end{text-anchor:end}.middle{text-anchor:middle}\
    .waits{fill:#f0a030}.sends{fill:#5b9bd5}.idle{fill:#eceff2}.traffic{fill:#45b09a}\
    .stuck{fill:#1f2328}.named{fill:#d1121f;font-weight:bold}\
    .blamed,.candidate{fill:none;stroke:#d1121f;stroke-width:2}.candidate{stroke-dasharray:5 3}";

fn escaped(text: &str) -> String {
    let text = printable(text).replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;")
}

/// Cuts the middle out of a long text, since either end can have a host's number.
fn shortened(text: &str, most: usize) -> String {
    let mut characters: Vec<char> = printable(text).chars().collect();
    if characters.len() > most {
        characters.splice(most / 2..characters.len() + 1 - most / 2, ['…']);
    }
    characters.into_iter().collect()
}

/// SVG does not break lines.
fn wrapped(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < width => *line += &format!(" {word}"),
            _ => lines.push(shortened(word, width)),
        }
    }
    lines
}

#[derive(Default)]
struct Svg(Vec<String>);

impl Svg {
    fn text(&mut self, class: &str, x: usize, y: usize, text: &str) {
        let text = escaped(text);
        self.0.push(format!(
            r#"<text class="{class}" x="{x}" y="{y}">{text}</text>"#
        ));
    }

    fn rect(&mut self, class: &str, [x, y, width, height]: [usize; 4]) {
        self.0.push(format!(
            r#"<rect class="{class}" x="{x}" y="{y}" width="{width}" height="{height}"/>"#
        ));
    }

    /// Fills each column of a timeline from `bottom` up, by its share of `height`.
    fn area(&mut self, class: &str, bottom: usize, height: usize, shares: [f64; COLUMNS]) {
        let mut path = format!("M{TIMES} {bottom}");
        let mut last = bottom;
        for (x, share) in (TIMES..).step_by(2).zip(shares) {
            let y = bottom - (share * height as f64).round() as usize;
            if y != last {
                path += &format!("H{x}V{y}");
            }
            last = y;
        }
        self.0.push(format!(
            r#"<path class="{class}" d="{path}H{TIMES_END}V{bottom}"/>"#
        ));
    }

    fn timeline(&mut self, row: &Row<'_>, y: usize, side: usize) {
        let class = if row.is_named { "end named" } else { "end" };
        let mut label = shortened(row.name, LONGEST_NAME);
        if row.hosts > 1 {
            label += &format!(" and {} more", row.hosts - 1);
        }
        let baseline = y + side / 2 + 4;
        self.text(class, TIMES - 6, baseline, &label);
        let height = side - 1 - side / 16;
        let top = y + (side - height) / 2;
        self.rect("idle", [TIMES, top, TIMES_END - TIMES, height]);
        if let Some(share) = row.waiting_share() {
            self.area(
                "sends",
                top + height,
                height,
                row.shares(|it| it.waits + it.sends),
            );
            self.area("waits", top + height, height, row.shares(|it| it.waits));
            self.text(
                "end",
                MATRIX - 14,
                baseline,
                &format!("{:.0}%", 100.0 * share),
            );
        }
        self.text("", TIMES + 6, baseline, &row.note());
    }

    fn cells(&mut self, row: &Row<'_>, y: usize, side: usize, most: f64, mark: &str) {
        for (x, cell) in (MATRIX..).step_by(side).zip(&row.cells) {
            let Some(amount) = cell.mean() else {
                continue;
            };
            let opacity = 0.1 + 0.9 * amount / most;
            let inner = side - 1;
            self.0.push(format!(
                r#"<path class="traffic" opacity="{opacity:.2}" d="M{x} {y}h{inner}v{inner}H{x}"/>"#
            ));
            let has_number = side >= 44;
            if has_number && amount > 0.0 {
                self.text("middle", x + side / 2, y + side / 2 + 4, &short(amount));
            }
            if cell.is_stuck {
                let dot = (side / 3).min(8);
                let offset = if has_number { 4 } else { (side - dot) / 2 };
                self.rect("stuck", [x + offset, y + offset, dot, dot]);
            }
            if cell.is_named {
                self.rect(mark, [x + 1, y + 1, side - 3, side - 3]);
            }
        }
    }

    /// Draws both panels from `top` down, and returns where they end.
    fn panels(&mut self, all: &Rows<'_>, top: usize, mark: &str) -> usize {
        let rows = &all.rows;
        let side = (MATRIX_SIDE / rows.len()).min(TALLEST_ROW);
        let whole = side * rows.len();
        let bottom = top + whole;
        let means = rows
            .iter()
            .flat_map(|it| &it.cells)
            .filter_map(|it| it.mean());
        let most = means.fold(0.0, f64::max);
        let unit = all.unit;
        let subject = if all.span_ms == 0 {
            "The processes"
        } else {
            "Who waits when"
        };
        let job = shortened(all.job, 2 * LONGEST_NAME);
        self.text("head", TIMES, top - 10, &format!("{subject} in job {job}"));
        self.text(
            "head",
            MATRIX,
            top - 10,
            &format!("{unit}, from row to column"),
        );

        self.0
            .push(format!(r#"<g font-size="{}">"#, side.clamp(10, 11)));
        self.rect("idle", [MATRIX, top, whole, whole]);
        for (place, row) in rows.iter().enumerate() {
            self.timeline(row, top + place * side, side);
            self.cells(row, top + place * side, side, most.max(1.0), mark);
            let [x, y] = [MATRIX + place * side + side / 2 + 4, bottom + 7];
            self.0
                .push(format!(r#"<g transform="rotate(-75 {x} {y})">"#));
            let class = if row.is_named { "end named" } else { "end" };
            self.text(class, x, y, &shortened(row.name, LONGEST_NAME));
            self.0.push("</g>".to_owned());
        }
        for (place, _) in rows.iter().enumerate().filter(|it| it.1.is_named) {
            self.rect(
                mark,
                [TIMES, top + place * side, MATRIX + whole - TIMES, side],
            );
            self.rect(mark, [MATRIX + place * side, top, side, whole]);
        }
        self.0.push("</g>".to_owned());

        if all.span_ms != 0 {
            self.text("end", MATRIX - 14, top - 10, "only waits");
            self.text("", TIMES, bottom + 16, "0");
            let middle = (TIMES + TIMES_END) / 2;
            self.text(
                "middle",
                middle,
                bottom + 16,
                "from the start of each host's snapshot",
            );
            let seconds = format!("{:.1} s", all.span_ms as f64 / 1000.0);
            self.text("end", TIMES_END, bottom + 16, &seconds);
        }
        self.legend(all, bottom + 36, most, mark);
        bottom + 112
    }

    fn legend(&mut self, all: &Rows<'_>, top: usize, most: f64, mark: &str) {
        let cells = || all.rows.iter().flat_map(|it| &it.cells);
        let has_times = all.span_ms != 0;
        let has_mark = all.rows.iter().any(|it| it.is_named) || cells().any(|it| it.is_named);
        let traffic = match most > 0.0 {
            true => format!("{} for each connected pair of hosts", short(most)),
            false => "connected".to_owned(),
        };
        let left = [
            (has_times, "waits", "only waits for a peer"),
            (has_times, "sends", "has data under way"),
            (has_times, "idle", "neither"),
        ];
        let right = [
            (true, "traffic", traffic.as_str()),
            (
                cells().any(|it| it.is_stuck),
                "stuck",
                "a QP has stalled or failed",
            ),
            (has_mark, mark, mark),
        ];
        for (x, entries) in [(TIMES, left), (TIMES + 160, right)] {
            let shown = entries.into_iter().filter(|it| it.0);
            for (y, (_, class, meaning)) in (top..).step_by(18).zip(shown) {
                self.rect(class, [x, y, 12, 12]);
                self.text("", x + 18, y + 10, meaning);
            }
        }
    }
}

/// Draws the attempt of the first finding, or else the first attempt.
fn to_svg(writer: &Writer<'_>) -> String {
    let verdict = writer.verdict;
    let finding = verdict.findings.first();
    // The text begins with that finding's sentence, and indents its details.
    let text = writer.to_text();
    let mut lines = text.lines();
    let title = lines.next().unwrap_or_default();
    let details = lines.take_while(|it| it.starts_with(' ')).take(6);

    let mut svg = Svg::default();
    let mut y = MARGIN / 2;
    for line in wrapped(title, 110) {
        y += 22;
        svg.text("title", MARGIN, y, &line);
    }
    y += 4;
    for line in details.flat_map(|it| wrapped(it, 160)) {
        y += 17;
        svg.text("", MARGIN, y, &line);
    }
    let place = finding.map_or(0, |it| it.attempts[0]);
    if let Some(attempt) = verdict.attempts.get(place) {
        let suspects = finding.map_or(&[][..], |it| &it.suspects);
        let mark = match finding.and_then(|it| it.doubt) {
            Some(_) => "candidate",
            None => "blamed",
        };
        y = svg.panels(&Rows::new(attempt, suspects), y + 42, mark);
    }
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="Helvetica,Arial,sans-serif" font-size="12">
<title>{title}</title>
<style>{STYLE}</style>
<rect width="100%" height="100%" rx="8" fill="#fff"/>
{body}
</svg>
"##,
        height = y + MARGIN,
        title = escaped(title),
        body = svg.0.join("\n"),
    )
}

/// Whoever forgets the picture's name gives that of the first snapshot in its place.
fn has_snapshot(path: &Path) -> bool {
    let mut head = Vec::new();
    let is_read = path.is_file()
        && input::open(path)
            .and_then(|it| it.take(1 << 16).read_to_end(&mut head))
            .is_ok();
    is_read && !head.starts_with(b"<svg") && String::from_utf8_lossy(&head).contains(MARK)
}

/// Writes the picture, or returns the problem.
pub fn save(writer: &Writer<'_>, path: &Path) -> Result<(), String> {
    let problem = |cause: &str| format!("cannot write the picture to {}: {cause}", path.display());
    if has_snapshot(path) {
        return Err(problem("it has a snapshot"));
    }
    fs::write(path, to_svg(writer)).map_err(|error| problem(&cause(&error)))
}
