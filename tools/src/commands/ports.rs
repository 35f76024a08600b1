// SPDX-License-Identifier: GPL-2.0

//! The view `ports`.

use std::collections::HashMap;

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::{json, Value};

use super::{troubles_of, Context, Report, View};
use crate::{
    account::health::{Looker, Trouble},
    model::{
        card::{name_of, Card, Reading},
        counts::meanings::{CONGESTION, ERRORS, LOSSES, RNR},
    },
    output::{
        table::{fitted, Column},
        text::short,
    },
};

/// A column's title, and how a port's cell is made. A port may have nothing to show there.
type Cell = (&'static str, fn(&Port) -> Option<String>);

const CELLS: [Cell; 11] = [
    ("LINK_Gb/s", |it| Some(it.link_gbps()?.to_string())),
    ("TX_Gb/s", |it| Some(format!("{:.3}", it.gbps("tx_bytes")?))),
    ("RX_Gb/s", |it| Some(format!("{:.3}", it.gbps("rx_bytes")?))),
    ("USE%", |it| Some(format!("{:.0}", it.percent_used()?))),
    ("CONG/s", |it| it.rate(CONGESTION).map(short)),
    ("LOSSES/s", |it| it.rate(LOSSES).map(short)),
    ("LOSSES", |it| it.total(LOSSES).map(short)),
    ("RNR", |it| it.total(RNR).map(short)),
    ("ERRORS", |it| it.total(ERRORS).map(short)),
    ("LINK_DOWNS", |it| it.total(&["link_downed"]).map(short)),
    ("STOPS", |it| it.total(&["device_stops"]).map(short)),
];

#[derive(Clone)]
struct Port {
    since_ms: u64,
    moment: f64,
    speed_mbps: u64,
    /// By meaning, and two counters by name.
    totals: IndexMap<String, u64>,
    /// The rates, of which a device's first reading has none.
    rates: IndexMap<String, f64>,
}

impl Port {
    fn new(card: &Card, earlier: Option<&Port>) -> Self {
        let mut totals = card.port_sums();
        for name in ["link_downed", "device_stops"] {
            totals.insert(name.to_owned(), card.counter(name));
        }
        let mut rates = IndexMap::new();
        if let Some(earlier) = earlier.filter(|it| it.since_ms == card.since_ms()) {
            for (key, total) in &totals {
                let rise = total.saturating_sub(earlier.totals.get(key).copied().unwrap_or(0));
                rates.insert(key.clone(), rise as f64 / (card.moment - earlier.moment));
            }
        }
        Self {
            since_ms: card.since_ms(),
            moment: card.moment,
            speed_mbps: card.speed_mbps(),
            totals,
            rates,
        }
    }

    fn total(&self, keys: &[&str]) -> Option<f64> {
        let totals = keys.iter().filter_map(|&key| self.totals.get(key));
        totals.map(|&total| total as f64).reduce(|a, b| a + b)
    }

    fn rate(&self, keys: &[&str]) -> Option<f64> {
        let rates = keys.iter().filter_map(|&key| self.rates.get(key));
        rates.copied().reduce(|a, b| a + b)
    }

    fn gbps(&self, bytes: &str) -> Option<f64> {
        Some(self.rate(&[bytes])? * 8.0 / 1e9)
    }

    fn link_gbps(&self) -> Option<f64> {
        (self.speed_mbps > 0).then(|| self.speed_mbps as f64 / 1000.0)
    }

    fn percent_used(&self) -> Option<f64> {
        let busier = self.gbps("tx_bytes")?.max(self.gbps("rx_bytes")?);
        Some(100.0 * busier / self.link_gbps()?)
    }
}

fn state_of(troubles: &[Trouble]) -> String {
    let words: Vec<&str> = troubles.iter().map(|it| it.word()).collect();
    if words.is_empty() {
        return "up".to_owned();
    }
    words.join(",")
}

#[derive(Default)]
pub struct Ports {
    /// The latest reading of each PCI function.
    ports: HashMap<String, Port>,
}

impl Ports {
    fn port(&self, reading: &Reading) -> Option<&Port> {
        self.ports.get(&reading.as_ref().ok()?.function)
    }

    fn json(&self, reading: &Reading, state: &str) -> Value {
        match reading {
            Ok(card) => {
                let port = &self.ports[&card.function];
                json!({
                    "device": card.name,
                    "function": card.function,
                    "state": state,
                    "speed_mbps": port.speed_mbps,
                    "sums": port.totals,
                    "sum_rates": port.rates,
                })
            }
            Err(absent) => json!({
                "device": absent.name,
                "function": absent.function,
                "state": state,
                "problem": absent.problem,
            }),
        }
    }
}

impl View for Ports {
    const HAS_RATES: bool = true;

    fn report(&mut self, context: &mut Context) -> Result<Report> {
        let readings = context.readings(&[])?;
        let troubles = troubles_of(&context.root, &readings, Looker::Other);
        let states = troubles.iter().map(|it| state_of(it));
        for reading in &readings {
            match reading {
                Ok(card) => {
                    let port = Port::new(card, self.ports.get(&card.function));
                    self.ports.insert(card.function.clone(), port);
                }
                Err(absent) => context
                    .notes
                    .push(format!("{}: {}", absent.name, absent.problem)),
            }
        }

        if context.options.json {
            let pairs = readings.iter().zip(states);
            let json = pairs.map(|(reading, state)| self.json(reading, &state));
            return Ok(Report::Json(json.collect()));
        }
        let mut table = vec![
            Column::labels("device", readings.iter().map(|it| name_of(it).to_owned())),
            Column::labels("state", states),
        ];
        for (title, cell) in CELLS {
            let text = |reading| self.port(reading).and_then(cell).unwrap_or("-".to_owned());
            table.push(Column::numbers(title, readings.iter().map(text), 0));
        }
        Ok(Report::Text(fitted(table)))
    }
}
