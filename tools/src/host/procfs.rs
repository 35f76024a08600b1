// SPDX-License-Identifier: GPL-2.0

//! The state of a process's threads.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use super::{names_in, Root};
use crate::model::sample::Threads;

/// Returns a thread's state, and how often it has gone to sleep.
fn status(file: &Path) -> Option<(char, u64)> {
    // The thread's name can be any bytes, but the kernel escapes a newline in it.
    let bytes = fs::read(file).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let value = |key: &str| text.lines().find_map(|line| line.strip_prefix(key));
    let state = value("State:\t")?.chars().next()?;
    Some((state, value("voluntary_ctxt_switches:\t")?.parse().ok()?))
}

/// Any thread can end at any moment, and is then left out.
pub fn threads_of(root: &Root, pid: u64) -> Threads {
    let folder = root.join(&format!("/proc/{pid}/task"));
    let mut threads = Threads::default();
    let mut states = Vec::new();
    for name in names_in(&folder) {
        let status = status(&folder.join(&name).join("status"));
        let (Ok(thread), Some((state, sleeps))) = (name.parse(), status) else {
            continue;
        };
        states.push(state);
        if state == 'D' {
            threads.blocked.insert((thread, sleeps));
        }
        if state == 'R' {
            threads.busy.insert(thread);
        }
    }
    // A tracer such as strace stops single threads all the time, and a debugger stops them all.
    let is_in_debugger = !states.is_empty() && states.iter().all(|&state| state == 't');
    threads.are_stopped = states.contains(&'T') || is_in_debugger;
    threads
}

/// Returns whether the caller is in the host's own PID namespace.
pub fn has_hosts_pids() -> bool {
    /// From `nsfs.h`.
    const PID_NS_INIT_INO: u64 = 0xEFFF_FFFC;
    fs::metadata("/proc/self/ns/pid").is_ok_and(|it| it.ino() == PID_NS_INIT_INO)
}
