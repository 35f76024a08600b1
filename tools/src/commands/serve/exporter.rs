// SPDX-License-Identifier: GPL-2.0

//! The pages that Prometheus gets. Each scrape reads the cards afresh.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::Mutex,
    time::{Duration, Instant},
};

use super::totals::Totals;
use crate::{
    account::health::{Looker, Trouble},
    cli::Options,
    commands::troubles_of,
    host::{background::Worker, cards, cause, monotonic, sysfs, Root},
    model::card::{name_of, Card, Source},
    output::{prometheus::Page, tell},
};

/// A note is logged again after this long.
const QUIET: Duration = Duration::from_secs(3600);
/// For the cards, and then for their totals. Prometheus gives a scrape 10 s.
const PATIENCE: Duration = Duration::from_secs(4);

/// Makes the pages. A card that is gone, or a driver that is, does not end it.
pub struct Exporter {
    root: Root,
    wanted: Vec<String>,
    /// The allocator keeps freed memory for the thread that had it, so one thread makes all pages.
    totals: Worker<Totals>,
    /// With `--enable-totals`: the instance of the module whose totals have been switched on.
    enabled_for: Option<Mutex<u64>>,
    told_at: Mutex<HashMap<String, Instant>>,
}

impl Exporter {
    pub fn new(root: Root, options: &Options) -> Self {
        let exporter = Self {
            totals: Worker::start(Totals::load(root.clone(), options)),
            root,
            wanted: options.device.clone(),
            enabled_for: options.enable_totals.then(Mutex::default),
            told_at: Mutex::default(),
        };
        exporter.enable_totals();
        exporter
    }

    /// Switches the totals on once for each load of the module, so an operator can switch them off.
    fn enable_totals(&self) {
        let Some(enabled_for) = &self.enabled_for else {
            return;
        };
        let mut enabled_for = enabled_for.lock().unwrap();
        let instance = sysfs::module_instance(&self.root);
        if instance == 0 || instance == *enabled_for {
            return;
        }
        match sysfs::enable_totals(&self.root) {
            Ok(()) => *enabled_for = instance,
            Err(error) => self.tell(&format!("cannot switch the totals on: {}", cause(&error))),
        }
    }

    /// Logs a note, unless it has done so lately.
    pub fn tell(&self, note: &str) {
        let mut told_at = self.told_at.lock().unwrap();
        told_at.retain(|_, moment| moment.elapsed() < QUIET);
        if !told_at.contains_key(note) {
            told_at.insert(note.to_owned(), Instant::now());
            tell(note);
        }
    }

    /// Adds the series that anybody may have. Returns the cards that could be read.
    fn add_cards(&self, page: &mut Page, is_authorized: bool) -> Vec<Card> {
        self.enable_totals();
        let readings = cards::read_all(&self.root, &[Source::Failures], &self.wanted, PATIENCE);
        let readings = readings.unwrap_or_else(|problem| {
            self.tell(&format!("{problem:#}"));
            Vec::new()
        });
        let none = page.labels([]);
        let is_up = !readings.is_empty() && readings.iter().all(Result::is_ok);
        page.add_gauge(
            "up",
            "Whether every card could be read.",
            none,
            is_up.into(),
        );
        let help = "Whether jobs and peers are shown.";
        page.add_gauge("authorized", help, none, is_authorized.into());

        let troubles = troubles_of(&self.root, &readings, Looker::Other);
        let driver_version = sysfs::module_version(&self.root).unwrap_or_default();
        for (reading, troubles) in readings.iter().zip(troubles) {
            for word in Trouble::WORDS {
                let labels = page.labels([("device", name_of(reading)), ("trouble", word)]);
                let has_it = troubles.iter().any(|it| it.word() == word);
                page.add_gauge("trouble", "Why a card is unfit.", labels, has_it.into());
            }
            match reading {
                Ok(card) => self.add_card(page, card, &driver_version),
                Err(absent) => self.tell(&format!("{}: {}", absent.name, absent.problem)),
            }
        }
        readings.into_iter().flatten().collect()
    }

    fn add_card(&self, page: &mut Page, card: &Card, driver_version: &str) {
        let firmware_version = sysfs::firmware_version(&self.root, card);
        let versions = page.labels([
            ("device", card.name.as_str()),
            ("driver_version", driver_version),
            ("firmware_version", &firmware_version),
        ]);
        page.add_gauge(
            "info",
            "The versions of a card's driver and firmware.",
            versions,
            1,
        );
        add_port(page, card);
        add_failures(page, card);
        if !card.keeps_totals() {
            self.tell(sysfs::TOTALS_OFF);
        }
    }

    pub fn public_page(&self) -> Page {
        let mut page = Page::default();
        self.add_cards(&mut page, false);
        page
    }

    /// Returns the page for a client, and the number to note its delivery by.
    pub fn whole_page(&self, client: SocketAddr) -> (Page, u64) {
        let mut page = Page::default();
        let mut cards = self.add_cards(&mut page, true);
        cards.retain(Card::keeps_totals);

        // A card that is too slow holds up no other. Its reading goes on, for a later scrape.
        let deadline = Instant::now() + PATIENCE;
        let (readings, cards) = self.totals.call(|it| (it.start_readings(&cards), cards));
        for reading in readings {
            reading.wait_until(deadline);
        }
        for problem in self.totals.call(Totals::take_readings) {
            self.tell(&problem);
        }
        self.totals.call(move |totals| {
            let number = totals.add_series(&mut page, &cards, client);
            (page, number)
        })
    }

    pub fn note_delivery(&self, page: u64, client: SocketAddr) {
        self.totals
            .call(move |it| it.accounts.note_delivery(page, client, monotonic()));
    }

    pub fn note_close(&self, client: SocketAddr) {
        self.totals.call(move |it| it.accounts.note_close(client));
    }
}

fn add_port(page: &mut Page, card: &Card) {
    let device = page.labels([("device", card.name.as_str())]);
    for scope in &card.port.scopes {
        let kind = &scope.row.kind;
        let prefix = if kind == "port" { "port_" } else { "" };
        let help = |name: &str| format!("The {kind}'s {name}.");
        for (name, &count) in scope.legend.counters().zip(scope.row.counts.iter()) {
            page.add_counter(&format!("{prefix}{name}"), &help(name), device, count);
        }
        for (name, &value) in scope.legend.gauges.iter().zip(&scope.row.gauges) {
            page.add_gauge(&format!("{prefix}{name}"), &help(name), device, value);
        }
    }
    for (meaning, count) in card.port_sums() {
        let help = format!("The port's {meaning}.");
        page.add_counter(&format!("by_port_{meaning}"), &help, device, count);
    }
    let speed = card.speed_mbps().saturating_mul(1_000_000 / 8);
    page.add_gauge(
        "link_speed_bytes",
        "The link's bytes in a second.",
        device,
        speed,
    );
    page.add_gauge(
        "job_totals_on",
        "Whether totals are kept.",
        device,
        card.keeps_totals().into(),
    );
}

fn add_failures(page: &mut Page, card: &Card) {
    let device = ("device", card.name.as_str());
    let labels = page.labels([device]);
    let all = card.failures.status.number("failures");
    page.add_counter("qp_failures", "QPs that have failed.", labels, all);
    for row in card.failures.rows_of("cause") {
        let labels = page.labels([device, ("cause", &row.text("cause"))]);
        let help = "QPs that have failed, by cause.";
        page.add_counter("qp_failures_by_cause", help, labels, row.number("failures"));
    }
}
