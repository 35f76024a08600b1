// SPDX-License-Identifier: GPL-2.0

//! The part of a page that needs the token: the series of jobs and peers.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
};

use anyhow::Result;

use crate::{
    account::series::{Accounts, Book},
    cli::Options,
    host::{background::Background, cards, monotonic, names::Names, state, Root},
    model::{
        card::{Card, Source},
        counts::Key,
    },
    output::prometheus::{Metric, Page},
};

pub struct Totals {
    root: Root,
    max_series: usize,
    /// This exporter's section of the state file.
    section: String,
    pub accounts: Accounts,
    /// By PCI function: the one reading that is not yet in the accounts, which must get them in order.
    readings: BTreeMap<String, Background<Result<Card>>>,
    /// By PCI function: the moment of the oldest value in the accounts.
    sampled_at: HashMap<String, f64>,
}

impl Totals {
    pub fn load(root: Root, options: &Options) -> Self {
        let section = format!("exporter-{}", options.port);
        let mut accounts: Accounts = state::load(&root, &section);
        accounts.resume(monotonic());
        Self {
            root,
            max_series: options.max_series,
            section,
            accounts,
            readings: BTreeMap::new(),
            sampled_at: HashMap::new(),
        }
    }

    /// Starts to read the totals of each card that is not being read. Returns all readings.
    pub fn start_readings(&mut self, cards: &[Card]) -> Vec<Background<Result<Card>>> {
        for card in cards {
            let (root, function) = (self.root.clone(), card.function.clone());
            let read = move || cards::read_one(&root, &function, &[Source::Totals], &[]);
            let reading = self.readings.entry(card.function.clone());
            reading.or_insert_with(|| Background::start(read));
            self.sampled_at
                .entry(card.function.clone())
                .or_insert(card.moment);
        }
        self.readings.values().cloned().collect()
    }

    /// Puts the readings that have ended into the accounts. Returns why some have failed.
    pub fn take_readings(&mut self) -> Vec<String> {
        let mut names = Names::load(&self.root);
        let mut problems = Vec::new();
        self.readings.retain(|function, reading| {
            match reading.take() {
                None => return true,
                Some(Err(problem)) => problems.push(format!("{function}: {problem:#}")),
                Some(Ok(card)) if card.traffic.status.number("job_totals") == 0 => {}
                Some(Ok(card)) => {
                    let age = card.traffic_age_ms() as f64 / 1000.0;
                    self.sampled_at
                        .insert(function.clone(), card.moment + card.seconds - age);
                    self.accounts
                        .add(&card, &mut |job| names.of(job), monotonic());
                }
            }
            false
        });
        problems
    }

    /// Fills the room that is left on a page. Returns the page's number.
    pub fn add_series(&mut self, page: &mut Page, cards: &[Card], client: SocketAddr) -> u64 {
        let now = monotonic();
        for card in cards {
            let labels = page.labels([("device", card.name.as_str())]);
            let age_ms = 1000.0 * (now - self.sampled_at[&card.function]);
            page.add_gauge(
                "job_totals_age_ms",
                "The totals' age.",
                labels,
                age_ms as u64,
            );
        }
        let room = self.max_series.saturating_sub(page.series());
        let number = self.accounts.turn_page(client, room, now);
        state::save(&self.root, &self.section, &self.accounts);
        let books = self.accounts.books();
        for book in books {
            let alike = books.iter().filter(|it| it.grouping == book.grouping);
            add_book(page, book, alike.map(Book::entry_count).sum());
        }
        number
    }
}

/// All books of its kind have `all_entries` together.
fn add_book(page: &mut Page, book: &Book, all_entries: usize) {
    let scope = book.grouping.kind();
    let qps = page.gauge(
        &format!("{scope}_qps"),
        &format!("The QPs of a {scope} now."),
    );
    let metric_of = |key: &Key| {
        let name = key.name();
        if let Key::Counter(_) = key {
            let help = format!("The per-QP counter {name} by {scope}.");
            return page.counter(&format!("{scope}_{name}"), &help);
        }
        page.counter(
            &format!("by_{scope}_{name}"),
            &format!("A {scope}'s {name}."),
        )
    };
    let metrics: Vec<Metric> = book.keys.iter().map(metric_of).collect();
    for &metric in &metrics {
        page.reserve(metric, all_entries);
    }
    for entry in book.entries() {
        let own = entry
            .labels
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()));
        let labels = page.labels(own.chain([("device", book.device.as_str())]));
        if let Some(number) = entry.qps {
            page.add(qps, labels, number);
        }
        for (place, (key, &metric)) in book.keys.iter().zip(&metrics).enumerate() {
            if entry.only.is_none_or(|keys| keys.contains(key)) {
                page.add(
                    metric,
                    labels,
                    entry.values.get(place).copied().unwrap_or(0),
                );
            }
        }
    }
}
