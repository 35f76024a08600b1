// SPDX-License-Identifier: GPL-2.0

//! An RDMA driver for AMD Pensando (ionic) NICs.
//!
//! It binds to the auxiliary device that the Ethernet driver makes, and has the user-space ABI of
//! the C driver `ionic_rdma`.

// Only `src/jobs` uses some helpers. The build with `src/jobs` still finds code that is truly dead.
#![cfg_attr(not(CONFIG_INFINIBAND_IONIC_RS_JOBS), allow(dead_code, unused_imports))]

#[deny(unsafe_code)]
mod abi;
mod bindings;
mod bus;
mod compat;
#[forbid(unsafe_code)]
mod device;
mod fw;
mod hw;
#[cfg_attr(not(CONFIG_INFINIBAND_IONIC_RS_JOBS), path = "no_jobs.rs")]
mod jobs;
#[forbid(unsafe_code)]
mod namespaces;
mod os;
mod params;
mod rdma;
#[forbid(unsafe_code)]
mod recovery;
mod stats;
mod trace;
mod verbs;

use kernel::{
    auxiliary,
    device::Bound,
    devres,
    prelude::*, //
};

use crate::{
    hw::Parent,
    jobs::Histories,
    rdma::log::Level,
    recovery::Supervisor, //
};

module! {
    type: Ionic,
    name: "ionic_rdma_rs",
    description: "AMD Pensando RoCE driver, in Rust",
    license: "GPL",
    imports_ns: ["NET_IONIC"],
}

/// The driver. Its data for a card is a managed resource of the auxiliary device.
struct Ionic {
    /// Unbinds every card when the module is unloaded.
    _registration: bus::Registration,
    /// Dropped after the last card is unbound.
    _histories: Histories,
}

impl kernel::Module for Ionic {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        // SAFETY: The kernel initialises a module once, and the driver is not registered yet.
        let _histories = unsafe { Histories::new() };
        Ok(Self {
            // SAFETY: The kernel initialises a module once.
            _registration: unsafe { bus::Registration::new::<Self>() }?,
            _histories,
        })
    }
}

impl bus::Driver for Ionic {
    /// Starts the card, and registers its RDMA device.
    fn probe(device: &auxiliary::Device<Bound>) -> Result {
        let parent = Parent::new(device)?;
        let version = params::version();
        let firmware = parent.fw_version();
        parent.log.print(
            Level::Info,
            fmt!("version {}, firmware {:?}", version, firmware),
        );
        // Resources are released in reverse order. The supervisor must go first, as the parent's
        // resource waits for it.
        devres::register(device.as_ref(), Supervisor::new(parent)?, GFP_KERNEL)
    }
}
