// SPDX-License-Identifier: GPL-2.0

//! A running card as an RDMA device.

use kernel::{
    prelude::*,
    str::CString,
    sync::Arc, //
};

use crate::{
    compat,
    hw::Card,
    os::{
        module,
        Coredump, //
    },
    rdma::{
        device::{
            Description,
            Labels, //
        },
        Registration,
    },
    stats::{
        self,
        View, //
    },
    verbs, //
};

pub(crate) const DEFAULT_NAME: &CStr = c"ionic_%d";

/// More than the longest description of a failure.
const DUMP_SIZE: usize = 32 << 10;

/// Dropping it unregisters the device, and may sleep.
pub(crate) struct Device {
    pub(crate) registration: Registration<verbs::Device>,
    pub(crate) card: Arc<Card>,
}

impl Device {
    pub(crate) fn new(card: &Arc<Card>, name: &CStr) -> Result<Self> {
        let parent = card.parent();
        let (board_vendor, board) = parent.subsystem_id();
        let view = match module::raw_counters() {
            true => View::Raw,
            false => View::Total,
        };
        let description = Description {
            module: compat::this_module(),
            parent: parent.pci(),
            netdev: parent.netdev(),
            name,
            node_description: "AMD Pensando RoCE HCA",
            completion_vectors: card.completion_vectors(),
            labels: Labels {
                firmware_version: parent.firmware_version().try_into()?,
                board_id: CString::try_from_fmt(fmt!("{:04x}:{:04x}", board_vendor, board))?,
            },
            counters: stats::probe(card, view)?,
        };
        Ok(Self {
            registration: Registration::new(description, verbs::Device::new(card.clone()))?,
            card: card.clone(),
        })
    }

    /// Leaves a devcoredump of a card that has failed.
    pub(crate) fn dump(&self) -> Result {
        let (parent, tally) = (self.card.parent(), self.card.tally());
        let mut dump = Coredump::with_capacity(DUMP_SIZE)?;
        dump.line(fmt!("driver: ionic_rdma_rs {}", module::version()));
        dump.line(fmt!("firmware: {:?}", parent.firmware_version()));
        dump.line(fmt!("device: {:?}", &*self.registration.name()?));
        dump.line(fmt!("stops: {}", parent.stops.get()));
        dump.line(fmt!(
            "objects: {} QPs, {} CQs, {} MRs, {} MWs, {} AHs",
            tally.qps.now(),
            tally.cqs.now(),
            tally.mrs.now(),
            tally.mws.now(),
            tally.ahs.now()
        ));
        self.card.describe_failure(&mut dump);
        // A dump holds on to its device, and the auxiliary one must not outlive its module.
        dump.publish(parent.pci());
        Ok(())
    }
}

impl Drop for Device {
    /// Resets the card before the device is unregistered, so that destroying its objects takes no
    /// commands, which a firmware that is going down would not answer.
    fn drop(&mut self) {
        self.card.stop();
    }
}
