// SPDX-License-Identifier: GPL-2.0

//! An RDMA driver for AMD Pensando (ionic) NICs.
//!
//! It binds to the auxiliary device that the Ethernet driver makes, and has the user-space ABI of
//! the C driver `ionic_rdma`.

mod bindings;
mod compat;
#[forbid(unsafe_code)]
mod device;
#[expect(dead_code, reason = "the model of the card uses the other half")]
mod fw;
mod hw;
mod os;
mod rdma;
#[forbid(unsafe_code)]
mod recovery;
mod stats;
mod verbs;

use kernel::{
    auxiliary,
    device::Core,
    prelude::*, //
};

use crate::{
    hw::Parent,
    os::module,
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
    _supervisor: Supervisor,
}

impl Ionic {
    fn new(device: &auxiliary::Device<Core<'_>>) -> Result<Self> {
        let parent = Parent::new(device)?;
        dev_info!(
            parent.device(),
            "version {}, firmware {:?}\n",
            module::version(),
            parent.firmware_version()
        );
        Ok(Self {
            _supervisor: Supervisor::new(parent)?,
        })
    }
}

impl auxiliary::Driver for Ionic {
    type IdInfo = ();
    type Data<'bound> = Self;

    const ID_TABLE: auxiliary::IdTable<()> = &DEVICES;

    fn probe<'bound>(
        device: &'bound auxiliary::Device<Core<'_>>,
        (): &'bound (),
    ) -> impl PinInit<Self, Error> + 'bound {
        Self::new(device)
    }
}
