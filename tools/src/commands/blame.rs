// SPDX-License-Identifier: GPL-2.0

//! The view `blame`: reads the snapshots of a job's hosts, and says what holds the job up.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::{ensure, Result};

use super::{print, Report};
use crate::{
    blame::{
        cluster::Cluster,
        codec::{self, Input},
        verdict::Verdict,
    },
    cli::Options,
    model::job::matcher,
    output::{picture, tell, verdict::Writer},
};

/// The exit statuses under `--exit-status`. 1 is for bad input, and 2 for a bad option.
const BLAMED: u8 = 3;
const UNDECIDED: u8 = 4;

pub fn run(options: &Options) -> Result<ExitCode> {
    ensure!(
        !options.files.is_empty() || !io::stdin().is_terminal(),
        "try: srun ionic-rdma-jobs snapshot | ionic-rdma-jobs blame"
    );
    let job = options.job.as_deref();
    let Input {
        mut snapshots,
        mut problems,
    } = codec::read(&options.files, job)?;
    ensure!(!snapshots.is_empty(), problems.join("; "));

    let cluster = Cluster::new(&mut snapshots);
    let is_match = job.map(matcher);
    let verdict = Verdict::new(&cluster, |id| is_match.as_ref().is_none_or(|it| it(id)));
    if let (Some(job), []) = (job, &verdict.attempts[..]) {
        problems.push(format!("no snapshot has a job '{job}'"));
    }
    let writer = Writer { verdict: &verdict };
    if let Some(path) = &options.picture {
        problems.extend(picture::save(&writer, path).err());
    }
    let report = match options.json {
        true => Report::Json(writer.to_json(&problems)),
        false => Report::Text(writer.to_text()),
    };
    print(report, false)?;
    problems.iter().for_each(|problem| tell(problem));

    let first = verdict.findings.first().filter(|_| options.exit_status);
    Ok(ExitCode::from(match first {
        Some(finding) if finding.doubt.is_none() => BLAMED,
        Some(_) => UNDECIDED,
        None => u8::from(!problems.is_empty()),
    }))
}
