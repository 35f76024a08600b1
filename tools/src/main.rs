// SPDX-License-Identifier: GPL-2.0

//! `ionic-rdma-jobs`: shows whose RDMA traffic it was, and why a QP failed or a job hangs.
//!
//! `host` reads, `model` holds what was read, `account` works on it, and `output` writes it.
//! `commands` has one file for each view, which puts those together.

mod account;
mod blame;
mod cli;
mod commands;
mod host;
mod model;
mod output;

use std::{io, process::ExitCode};

/// What a shell reports of a filter that a closed pipe has ended.
const PIPE_CLOSED: u8 = 141;

fn main() -> ExitCode {
    let error = match cli::run() {
        Ok(status) => return status,
        Err(error) => error,
    };
    match error.downcast_ref::<io::Error>() {
        Some(error) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::from(PIPE_CLOSED),
        _ => {
            output::tell(&format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}
