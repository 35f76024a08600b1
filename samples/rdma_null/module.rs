// SPDX-License-Identifier: GPL-2.0

//! A sample RDMA driver with no hardware. [`device`] is the driver, and the rest is what it builds on.

#![allow(
    dead_code,
    unused_imports,
    unused_macros,
    reason = "the sample uses a small part"
)]

#[path = "../../src/bindings.rs"]
mod bindings;
#[path = "../../src/compat/mod.rs"]
mod compat;
#[forbid(unsafe_code)]
mod device;
#[path = "../../src/os/mod.rs"]
mod os;
#[path = "../../src/rdma/mod.rs"]
mod rdma;

use kernel::prelude::*;

module! {
    type: RdmaNull,
    name: "rdma_null",
    description: "A sample RDMA driver in Rust, with no hardware",
    license: "GPL",
}

struct RdmaNull {
    _registration: rdma::Registration<device::Device>,
}

impl kernel::Module for RdmaNull {
    fn init(module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            _registration: device::register(module)?,
        })
    }
}
