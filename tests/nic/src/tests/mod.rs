// SPDX-License-Identifier: GPL-2.0

//! Tests that need no guest: a small driver works the card's registers, on a clock of its own.

mod admin;
mod corrections;
mod driver;
mod firmware;
mod frames;
mod link;
mod queues;
mod transport;
