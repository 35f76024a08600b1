// SPDX-License-Identifier: GPL-2.0

//! Finds what holds a job up, from the snapshots of its hosts.

#![allow(dead_code)]

pub mod codec;
