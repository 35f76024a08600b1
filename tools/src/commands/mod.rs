// SPDX-License-Identifier: GPL-2.0

//! The views, and what they have in common.

mod blame;
mod check;
mod failures;
mod ports;
mod serve;
mod snapshot;
mod stalls;
mod summary;
mod traffic;

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
    thread::sleep,
};

use anyhow::{bail, ensure, Result};
use serde_json::Value;

use crate::{
    account::{
        health::{Health, Looker, Trouble},
        lines::Section,
    },
    cli::{Options, ViewName},
    host::{cards, state, sysfs, Root},
    model::{
        card::{Card, Reading, Source},
        counts::meanings,
    },
    output::{json, tell, text::printable},
};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
const STALE_MS: u64 = 2000;
const UNREAD_NOTE: &str = "may lack counts, which the card lost before they could be read";

/// What a view works with.
struct Context {
    root: Root,
    options: Options,
    /// What the report lacks. It goes to standard error, so that it spoils no JSON.
    notes: Vec<String>,
    /// Whether the exit status is 1, though there is a report.
    has_failed: bool,
}

enum Report {
    Text(String),
    Json(Value),
}

/// One of the tool's views. Under `--watch` it reports again and again.
trait View {
    /// Whether its first report is only there to take rates from.
    const HAS_RATES: bool = false;

    fn report(&mut self, context: &mut Context) -> Result<Report>;
}

impl Context {
    fn leave_out(&mut self, device: &str, problem: &str) {
        self.notes.push(format!("{device} is left out: {problem}"));
        self.has_failed = true;
    }

    fn readings(&self, sources: &[Source]) -> Result<Vec<Reading>> {
        cards::read_all(&self.root, sources, &self.options.device, cards::PATIENCE)
    }

    /// Returns the cards that can be read, and notes each of the others.
    fn cards(&mut self, sources: &[Source]) -> Result<Vec<Card>> {
        let readings = self.readings(sources)?;
        if let (Some(Err(first)), true) = (readings.first(), readings.iter().all(Result::is_err)) {
            bail!(first.problem.clone());
        }
        let mut cards = Vec::new();
        for reading in readings {
            match reading {
                Ok(card) => cards.push(card),
                Err(absent) => self.leave_out(&absent.name, &absent.problem),
            }
        }
        Ok(cards)
    }

    /// Like [`Self::cards`], for the views that need the totals.
    fn cards_with_traffic(&mut self, source: Source) -> Result<Vec<Card>> {
        // Reading the failures has the driver find the latest, which the totals then count.
        let cards = self.cards(&[Source::Failures, source])?;
        ensure!(cards.iter().all(Card::keeps_totals), sysfs::TOTALS_OFF);
        Ok(cards)
    }
}

/// Returns the troubles of each card, and keeps what it has seen for later runs.
fn troubles_of(root: &Root, readings: &[Reading], looker: Looker) -> Vec<Vec<Trouble>> {
    state::update(root, "health", |health: &mut Health| {
        health.note_module(sysfs::module_instance(root));
        readings.iter().map(|it| health.look(it, looker)).collect()
    })
}

/// Says what the numbers of a section's cards lack.
fn caveats(section: &Section<'_>) -> Vec<String> {
    let mut caveats = Vec::new();
    for card in &section.cards {
        let name = printable(&card.name);
        if card.traffic.legend.counters().next().is_none() {
            caveats.push(format!("{name} has no per-QP counters."));
        } else if card.traffic_age_ms() > STALE_MS {
            let seconds = card.traffic_age_ms() as f64 / 1000.0;
            caveats.push(format!(
                "Some values of {name} are up to {seconds:.0} s old."
            ));
        }
    }
    if section.measure() == Some(meanings::PACKETS) {
        let caveat = "The firmware counts no bytes for a QP, so packets measure the traffic.";
        caveats.push(caveat.to_owned());
    }
    caveats
}

fn print(report: Report, is_watching: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let text = match report {
        Report::Json(value) => json::to_text(&value),
        Report::Text(text) if is_watching && out.is_terminal() => format!("{CLEAR_SCREEN}{text}"),
        Report::Text(text) => text,
    };
    // One write for each line, since a pipe that several hosts share keeps a short write whole.
    let mut lines = text.split('\n');
    lines.try_for_each(|line| out.write_all(format!("{line}\n").as_bytes()))
}

fn next_report(view: &mut impl View, context: &mut Context) -> Result<Report> {
    context.notes.clear();
    context.has_failed = false;
    match view.report(context) {
        // The cards may be back by the next interval.
        Err(problem) if context.options.watch => {
            context.notes = vec![format!("{problem:#}")];
            Ok(match context.options.json {
                true => Report::Json(Value::Array(Vec::new())),
                false => Report::Text(String::new()),
            })
        }
        result => result,
    }
}

fn show<V: View>(mut view: V, mut context: Context) -> Result<ExitCode> {
    if V::HAS_RATES {
        next_report(&mut view, &mut context)?;
        sleep(context.options.interval);
    }
    loop {
        let report = next_report(&mut view, &mut context)?;
        print(report, context.options.watch)?;
        for note in &context.notes {
            tell(note);
        }
        if !context.options.watch {
            return Ok(ExitCode::from(u8::from(context.has_failed)));
        }
        sleep(context.options.interval);
    }
}

pub fn run(view: ViewName, options: Options) -> Result<ExitCode> {
    let context = Context {
        root: Root(options.root.clone()),
        options,
        notes: Vec::new(),
        has_failed: false,
    };
    match view {
        ViewName::Jobs => show(traffic::Traffic::of_jobs(&context.options), context),
        ViewName::Peers => show(traffic::Traffic::of_peers(), context),
        ViewName::Qps => show(traffic::Traffic::of_qps(), context),
        ViewName::Failures => show(failures::Failures, context),
        ViewName::Summary => show(summary::Summary, context),
        ViewName::Ports => show(ports::Ports::default(), context),
        ViewName::Check => show(check::Check, context),
        ViewName::Stalls => show(stalls::Stalls::default(), context),
        ViewName::Snapshot => show(snapshot::TakeSnapshot, context),
        ViewName::Blame => blame::run(&context.options),
        ViewName::Serve => serve::run(context.root, context.options),
    }
}
