// SPDX-License-Identifier: GPL-2.0

//! Lets tests/replay.rs skip the tests that need the traces, which only an attribute can do.

fn main() {
    println!("cargo::rerun-if-env-changed=STRAGGLER_TRACES");
    println!("cargo::rustc-check-cfg=cfg(has_traces)");
    if std::env::var_os("STRAGGLER_TRACES").is_some() {
        println!("cargo::rustc-cfg=has_traces");
    }
}
