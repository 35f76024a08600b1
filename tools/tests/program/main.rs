// SPDX-License-Identifier: GPL-2.0

//! The program on made-up hosts. `tests/tool/test_rust.py` compares it with the installed tool.

mod host;
mod inputs;
mod options;
mod server;
mod state;
mod views;
