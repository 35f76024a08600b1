// SPDX-License-Identifier: GPL-2.0

//! Picks the snapshots out of any text.
//!
//! `lines` finds their lines, `gather` puts each snapshot together and checks it, and `latest`
//! drops those that later ones supersede. `hosts` refuses too many.

mod gather;
mod hosts;
mod latest;
mod lines;

use std::path::{Path, PathBuf};

use anyhow::{bail, Result};
use indexmap::IndexSet;

use self::{gather::Gatherer, hosts::Hosts, latest::Latest, lines::Blocks};
use crate::{
    host::{
        cause,
        input::{self, STANDARD_INPUT},
        memory::Allowance,
        Root,
    },
    model::snapshot::Snapshot,
};

/// Enough for 16,000 hosts of 2,048 QPs.
const MOST_BYTES: u64 = 4 << 30;
/// How much input is read between two looks at the memory.
const MOST_UNCHECKED_BYTES: usize = 512 << 10;

pub struct Input {
    /// By their host's name. With a `job`, a host can have several, which share no process.
    pub snapshots: Vec<Snapshot>,
    pub problems: Vec<String>,
}

struct Reader<'a> {
    allowance: Allowance,
    hosts: Hosts,
    latest: Latest<'a>,
    problems: IndexSet<String>,
}

fn check_memory(allowance: &Allowance) -> Result<()> {
    if let Some(limit) = allowance.passed() {
        bail!(
            "the snapshots need more than the {} MiB of memory that blame may use here; give \
             it only the hosts of one job",
            limit >> 20
        );
    }
    Ok(())
}

impl Reader<'_> {
    fn read(&mut self, path: &Path) -> Result<()> {
        let source = match path == Path::new(STANDARD_INPUT) {
            true => "the input".into(),
            false => path.to_string_lossy(),
        };
        let mut gatherer = Gatherer::new(&mut self.latest);
        let outcome = match input::open(path) {
            Ok(file) => {
                let mut blocks = Blocks::new(file);
                let mut unchecked_bytes = 0;
                while let Some(block) = blocks.next() {
                    lines::find(block, &mut |line| {
                        self.hosts.count(&line);
                        gatherer.take(line);
                    });
                    self.hosts.check()?;
                    unchecked_bytes += block.len();
                    if unchecked_bytes >= MOST_UNCHECKED_BYTES {
                        unchecked_bytes = 0;
                        check_memory(&self.allowance)?;
                    }
                }
                check_memory(&self.allowance)?;
                blocks.finish()
            }
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            let cause = cause(&error);
            self.problems
                .insert(format!("cannot read {source}: {cause}"));
        } else if gatherer.is_empty() {
            self.problems.insert(format!("{source} has no snapshot"));
        }
        for (host, damage) in gatherer.finish() {
            let problem = format!("the snapshot of {host} in {source} {damage}");
            self.problems.insert(problem);
        }
        Ok(())
    }
}

/// Reads the files, or standard input if there are none, and keeps each host's latest snapshot.
///
/// With `job`, an id or a shell pattern, it keeps for each job that matches the latest that has it.
pub fn read(files: &[PathBuf], job: Option<&str>) -> Result<Input> {
    let mut reader = Reader {
        allowance: Allowance::new(Root("/".into()), MOST_BYTES),
        hosts: Hosts::default(),
        latest: Latest::new(job),
        problems: IndexSet::new(),
    };
    reader.hosts.probe(files)?;
    if files.is_empty() {
        reader.read(Path::new(STANDARD_INPUT))?;
    }
    for file in files {
        reader.read(file)?;
    }
    Ok(Input {
        snapshots: reader.latest.finish(),
        problems: reader.problems.into_iter().collect(),
    })
}
