// SPDX-License-Identifier: GPL-2.0

//! An RDMA driver for AMD Pensando (ionic) NICs.
//!
//! It binds to the auxiliary device that the Ethernet driver makes, and has the user-space ABI of
//! the C driver `ionic_rdma`.

#[deny(unsafe_code)]
mod abi;
mod bindings;
mod compat;
#[forbid(unsafe_code)]
mod device;
mod fw;
mod hw;
mod jobs;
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
    prelude::*, //
};

use crate::{
    hw::Parent,
    rdma::log::Level,
    recovery::Supervisor, //
};

kernel::module_auxiliary_driver! {
    type: Ionic,
    name: "ionic_rdma_rs",
    description: "AMD Pensando RoCE driver, in Rust",
    license: "GPL",
    imports_ns: ["NET_IONIC"],
}

compat::auxiliary_device_table!(
    DEVICES,
    (),
    [(auxiliary::DeviceId::new(c"ionic", c"rdma"), ())]
);

/// The driver's data for one card.
struct Ionic {
    /// Dropping it removes the RDMA device.
    _supervisor: Supervisor,
}

impl Ionic {
    /// Starts the card, and registers its RDMA device.
    fn new(device: &auxiliary::Device<Bound>) -> Result<Self> {
        let parent = Parent::new(device)?;
        let (version, firmware) = (params::version(), parent.fw_version());
        parent.log.print(
            Level::Info,
            fmt!("version {}, firmware {:?}", version, firmware),
        );
        Ok(Self {
            _supervisor: Supervisor::new(parent)?,
        })
    }
}

impl auxiliary::Driver for Ionic {
    type IdInfo = ();

    const ID_TABLE: auxiliary::IdTable<()> = &DEVICES;

    compat::auxiliary_probe!(Self::new);
}
