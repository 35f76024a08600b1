// SPDX-License-Identifier: GPL-2.0

//! Picks the snapshots out of text.

use std::{collections::BTreeMap, fs, path::PathBuf};

use anyhow::Result;
use serde_json::from_str;

use crate::model::snapshot::Snapshot;

pub struct Input {
    pub snapshots: Vec<Snapshot>,
    pub problems: Vec<String>,
}

pub fn read(files: &[PathBuf], _job: Option<&str>) -> Result<Input> {
    let mut hosts = BTreeMap::<String, Snapshot>::new();
    let standard_input = [PathBuf::from("/dev/stdin")];
    for file in if files.is_empty() {
        &standard_input
    } else {
        files
    } {
        for line in fs::read_to_string(file)?.lines() {
            let [_, tag, kind, text] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
                continue;
            };
            let snapshot = hosts.entry(tag.to_owned()).or_default();
            match kind {
                "host" => snapshot.host = from_str(text)?,
                "card" => snapshot.cards.push(from_str(text)?),
                "address" => snapshot.addresses.push(from_str(text)?),
                "process" => snapshot.processes.push(from_str(text)?),
                "qp" => snapshot.qps.push(from_str(text)?),
                "foreign" => snapshot.foreign.push(from_str(text)?),
                "unconnected" => snapshot.unconnected.push(from_str(text)?),
                _ => {}
            }
        }
    }
    Ok(Input {
        snapshots: hosts.into_values().collect(),
        problems: Vec::new(),
    })
}
