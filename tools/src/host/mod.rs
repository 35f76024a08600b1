// SPDX-License-Identifier: GPL-2.0

//! All that the tool reads from its host, and what it keeps there.

pub mod background;
pub mod cards;
pub mod devices;
pub mod ethtool;
pub mod input;
pub mod memory;
pub mod names;
mod nldev;
pub mod procfs;
pub mod rings;
pub mod state;
pub mod sysfs;

use std::{
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use nix::{
    errno::Errno,
    time::{clock_gettime, ClockId},
};

/// The folder that has the host's `sys`, `proc`, `run` and `var`.
#[derive(Clone)]
pub struct Root(pub PathBuf);

impl Root {
    /// Returns where the host's absolute `path` is.
    pub fn join(&self, path: &str) -> PathBuf {
        self.0.join(path.trim_start_matches('/'))
    }
}

/// Returns the seconds of the monotonic clock, which the driver's times are on too.
pub fn monotonic() -> f64 {
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has a monotonic clock");
    Duration::from(now).as_secs_f64()
}

/// Returns the time since 1970.
pub fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Returns the cause of an error without its number.
pub fn cause(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(number) => Errno::from_raw(number).desc().to_owned(),
        None => error.to_string(),
    }
}

/// Returns the names in a folder, sorted. One that cannot be read has none.
fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name());
    let mut names: Vec<String> = names.flat_map(OsString::into_string).collect();
    names.sort();
    names
}

/// Reads a file that has one line.
fn read_line(file: &Path) -> io::Result<String> {
    Ok(fs::read_to_string(file)?.trim().to_owned())
}
