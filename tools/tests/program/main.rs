// SPDX-License-Identifier: GPL-2.0

//! The program on made-up hosts. `tests/tool` has the tests that need other programs.

mod host;
mod inputs;
mod options;
mod server;
mod state;
mod views;
