// SPDX-License-Identifier: GPL-2.0

//! Finds the cards and reads them through debugfs, which has those of every namespace.

use std::{
    collections::BTreeMap,
    fs, io,
    time::{Duration, Instant},
};

use anyhow::{anyhow, bail, ensure, Context, Result};
use nix::{
    fcntl::{openat, OFlag},
    sys::stat::Mode,
};

use super::{background::side_by_side, cause, monotonic, state, sysfs, Root};
use crate::model::{
    card::{is_wanted, name_of, Absent, Card, Reading, Source},
    file::File,
};

const DEBUGFS: &str = "/sys/kernel/debug";
const FOLDER_PREFIX: &str = "ionic_rdma_rs-";

/// The totals take a command for each QP, which is 10 s for 20,000 on slow firmware.
pub const PATIENCE: Duration = Duration::from_secs(45);
/// Without the totals, healthy cards have all been read after this time.
pub const HEAD_START: Duration = Duration::from_millis(250);
pub(super) const TOO_SLOW: &str = "the device has not answered in time";

fn gone(error: io::Error) -> anyhow::Error {
    anyhow!("the device has gone, or cannot be read: {}", cause(&error))
}

fn read_file(folder: &fs::File, name: &str) -> Result<File> {
    let file = openat(folder, name, OFlag::O_RDONLY, Mode::empty());
    let file = fs::File::from(file.map_err(|errno| gone(errno.into()))?);
    let text = io::read_to_string(file).map_err(gone)?;
    File::parse(&text).with_context(|| format!("the driver's file {name} is not understood"))
}

/// Reads a card's port, and also its `sources` if it is `wanted`.
pub fn read_one(
    root: &Root,
    function: &str,
    sources: &[Source],
    wanted: &[String],
) -> Result<Card> {
    // Through one handle, so that all files are those of one registration of the device.
    let folder = root.join(&format!("{DEBUGFS}/{FOLDER_PREFIX}{function}"));
    let folder = fs::File::open(folder).map_err(gone)?;
    // The port is first, so that it never has traffic that the jobs have yet to show.
    let moment = monotonic();
    let port = read_file(&folder, "port")?;
    ensure!(port.status.has("device"), "the driver names no device");
    let mut card = Card {
        function: function.to_owned(),
        name: port.status.text("device").into_owned(),
        port,
        moment,
        ..Card::default()
    };
    if is_wanted(wanted, &card.name, function) {
        for source in sources {
            let file = read_file(&folder, source.file_name())?;
            match source {
                Source::Failures => card.failures = file,
                Source::Totals | Source::Qps => card.traffic = file,
            }
        }
    }
    card.seconds = monotonic() - moment;
    Ok(card)
}

/// Reads the `wanted` cards side by side. Those that are missing are listed too.
pub fn read_all(
    root: &Root,
    sources: &[Source],
    wanted: &[String],
    patience: Duration,
) -> Result<Vec<Reading>> {
    let present = present_functions(root)?;
    sysfs::check_module_version(root)?;
    let read = {
        let (root, sources, wanted) = (root.clone(), sources.to_vec(), wanted.to_vec());
        move |function: String| read_one(&root, &function, &sources, &wanted)
    };
    let head_start = match sources {
        [Source::Failures] => HEAD_START,
        _ => Duration::ZERO,
    };
    let results = side_by_side(present.clone(), head_start, Instant::now() + patience, read);
    let mut expected = expected_cards(root, results.iter().flatten().flatten());

    let mut readings = BTreeMap::new();
    for (function, result) in present.into_iter().zip(results) {
        let name = expected.remove(&function).unwrap_or(function.clone());
        let result = result.unwrap_or_else(|| Err(anyhow!(TOO_SLOW)));
        let absent = |error| Absent {
            function: function.clone(),
            name,
            problem: format!("{error:#}"),
            is_missing: false,
        };
        readings.insert(function.clone(), result.map_err(absent));
    }
    for (function, name) in expected {
        let absent = missing(&function, &name, sysfs::why_missing(root, Some(&function)));
        readings.insert(function, Err(absent));
    }

    let readings = chosen(readings, wanted);
    ensure!(!readings.is_empty(), sysfs::why_missing(root, None));
    Ok(readings)
}

fn missing(function: &str, name: &str, problem: String) -> Absent {
    Absent {
        function: function.to_owned(),
        name: name.to_owned(),
        problem,
        is_missing: true,
    }
}

/// Says that `--device` names none of the `known` cards.
pub(super) fn no_such_device<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.collect();
    if known.is_empty() {
        return format!("there is no device '{name}'; there is none");
    }
    format!("there is no device '{name}'; there is {}", known.join(", "))
}

/// Keeps the `wanted` ones of the readings, and adds one for each name that no card has.
fn chosen(by_function: BTreeMap<String, Reading>, wanted: &[String]) -> Vec<Reading> {
    let names = || by_function.values().map(name_of);
    let is_known = |name: &str| by_function.contains_key(name) || names().any(|it| it == name);
    let unknown = wanted.iter().filter(|name| !is_known(name));
    let unknown: Vec<Reading> = unknown
        .map(|name| Err(missing(name, name, no_such_device(name, names()))))
        .collect();
    let all = by_function.into_iter();
    all.filter(|(function, reading)| is_wanted(wanted, name_of(reading), function))
        .map(|(_, reading)| reading)
        .chain(unknown)
        .collect()
}

/// Returns the PCI functions that have a device of ours.
fn present_functions(root: &Root) -> Result<Vec<String>> {
    let entries: Vec<fs::DirEntry> = match fs::read_dir(root.join(DEBUGFS)) {
        Ok(entries) => entries.flatten().collect(),
        Err(error) => match error.kind() {
            io::ErrorKind::PermissionDenied => {
                bail!("only root may read {DEBUGFS}; run this with sudo")
            }
            io::ErrorKind::NotFound => bail!("this kernel has no debugfs"),
            _ => bail!("cannot read {DEBUGFS}: {}", cause(&error)),
        },
    };
    ensure!(
        !entries.is_empty(),
        "debugfs is not mounted; run: sudo mount -t debugfs debugfs {DEBUGFS}"
    );
    let function = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        Some(name.to_str()?.strip_prefix(FOLDER_PREFIX)?.to_owned())
    };
    Ok(entries.iter().filter_map(function).collect())
}

/// Returns the last name of each PCI function that offers RDMA, or has had a device since boot.
fn expected_cards<'a>(
    root: &Root,
    read: impl Iterator<Item = &'a Card>,
) -> BTreeMap<String, String> {
    // Virtual functions come and go on purpose.
    let lasting = read.filter(|card| !sysfs::is_virtual(root, &card.function));
    let mut names = state::update(root, "cards", |names: &mut BTreeMap<String, String>| {
        names.extend(lasting.map(|card| (card.function.clone(), card.name.clone())));
        names.clone()
    });
    for function in sysfs::offering_functions(root) {
        names.entry(function.clone()).or_insert(function);
    }
    names
}
