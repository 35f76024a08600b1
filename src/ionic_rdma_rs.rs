// SPDX-License-Identifier: GPL-2.0

//! An RDMA driver for AMD Pensando (ionic) NICs.
//!
//! It binds to the auxiliary device that the Ethernet driver makes, and has the user-space ABI of
//! the C driver `ionic_rdma`.

mod bindings;
mod compat;
mod counters;
#[expect(dead_code, reason = "the model of the card uses the other half")]
mod fw;
mod hw;
mod os;
mod rdma;
mod stats;
mod verbs;

use kernel::{
    auxiliary,
    device::Core,
    prelude::*,
    str::CString,
    sync::Arc, //
};

use crate::{
    counters::View,
    hw::{
        Card,
        Parent, //
    },
    rdma::{
        device::{
            Description,
            Labels, //
        },
        Registration,
    },
};

kernel::module_auxiliary_driver! {
    type: Ionic,
    name: "ionic_rdma_rs",
    description: "AMD Pensando RoCE driver, in Rust",
    license: "GPL",
    imports_ns: ["NET_IONIC"],
    params: {
        raw_counters: u8 {
            default: 0,
            description: "1 shows the firmware's counters as they are, so that they can wrap and fall",
        },
    },
}

compat::auxiliary_device_table!(
    DEVICES,
    (),
    [(auxiliary::DeviceId::new(c"ionic", c"rdma"), ())]
);

/// One card with its RDMA device.
struct Ionic {
    _registration: Registration<verbs::Device>,
    card: Arc<Card>,
}

impl Ionic {
    fn new(device: &auxiliary::Device<Core<'_>>) -> Result<Self> {
        let card = Card::new(Parent::new(device)?)?;
        let parent = card.parent();
        let (board_vendor, board) = parent.subsystem_id();
        let view = match module_parameters::raw_counters.value() {
            0 => View::Total,
            _ => View::Raw,
        };
        let description = Description {
            module: compat::this_module(),
            parent: parent.pci(),
            netdev: parent.netdev(),
            name_prefix: "ionic_",
            node_description: "AMD Pensando RoCE HCA",
            completion_vectors: card.completion_vectors(),
            labels: Labels {
                firmware_version: parent.firmware_version().try_into()?,
                board_id: CString::try_from_fmt(fmt!("{:04x}:{:04x}", board_vendor, board))?,
            },
            counters: stats::probe(&card, view)?,
        };
        let registration = Registration::new(description, verbs::Device::new(card.clone()))?;
        let events = registration.events();
        card.on_failure(move || events.fatal())?;
        Ok(Self {
            _registration: registration,
            card,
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

    /// Resets the card before the device is unregistered, so that destroying its objects takes no
    /// commands, which a firmware that is going down would not answer.
    fn unbind<'bound>(_: &'bound auxiliary::Device<Core<'_>>, this: Pin<&Self>) {
        this.card.stop();
    }
}
