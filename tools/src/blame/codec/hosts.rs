// SPDX-License-Identifier: GPL-2.0

//! The limit on the number of hosts, and a quick way to find that files are past it.
//!
//! A file's size says nothing of that, since a log can have many snapshots of each host.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::PathBuf,
    str,
};

use anyhow::{ensure, Result};
use foldhash::HashSet;

use super::lines::{self, Content, Line, Record};

const MOST_HOSTS: usize = 16_384;
/// A probe reads a few lines in each stride, which is the snapshot of about 200 QPs.
const PROBE_BYTES: usize = 2 << 10;
const STRIDE_BYTES: usize = 64 << 10;

/// The names of the hosts that have been seen, as their tags have them.
#[derive(Default)]
pub struct Hosts(HashSet<String>);

impl Hosts {
    fn add(&mut self, tag: &str) {
        self.0
            .insert(tag.split('/').next().unwrap_or(tag).to_owned());
    }

    pub fn count(&mut self, line: &Line) {
        if let Content::Record(Record::Host(_), _) = line.content {
            self.add(line.tag);
        }
    }

    pub fn check(&self) -> Result<()> {
        ensure!(
            self.0.len() <= MOST_HOSTS,
            "blame takes the snapshots of at most {MOST_HOSTS} hosts; give it only those of one job"
        );
        Ok(())
    }

    /// Counts the hosts in small parts of large plain files. Errors are left to the full read.
    pub fn probe(&mut self, files: &[PathBuf]) -> Result<()> {
        // To open a pipe would take its data.
        let size_of = |path| {
            fs::metadata(path)
                .ok()
                .filter(|it| it.is_file())
                .map_or(0, |it| it.len())
        };
        if files.iter().map(size_of).sum::<u64>() < (MOST_HOSTS * STRIDE_BYTES) as u64 {
            return Ok(());
        }
        let mut part = [0; PROBE_BYTES];
        for path in files.iter().filter(|path| size_of(path) != 0) {
            let Ok(file) = File::open(path) else {
                continue;
            };
            for offset in (0..size_of(path)).step_by(STRIDE_BYTES) {
                let length = file.read_at(&mut part, offset).unwrap_or(0);
                let text = str::from_utf8(&part[..length]).ok();
                lines::find(text.filter(|it| it.is_ascii()).unwrap_or(""), &mut |line| {
                    if let Content::Record(..) = line.content {
                        self.add(line.tag);
                    }
                });
                self.check()?;
            }
        }
        Ok(())
    }
}
