// SPDX-License-Identifier: GPL-2.0

//! A card as an RDMA device.

use core::num::NonZeroU32;

use kernel::{
    prelude::*,
    str::CString,
    sync::Arc, //
};

use crate::{
    compat,
    hw::{
        Card,
        Queries, //
    },
    jobs::{
        self,
        Jobs, //
    },
    namespaces,
    os::Coredump,
    params,
    rdma::{
        Config,
        Registration, //
    },
    stats::{
        self,
        Stats, //
    },
    verbs::{
        self,
        Kept, //
    },
};

/// How the name of a new device starts, as with the C driver.
const NAME_PREFIX: &str = "ionic_";

/// The size of a devcoredump. One failure needs less, and earlier failures get the rest.
const DUMP_SIZE: usize = 32 << 10;

/// A card that is registered with the RDMA core. Dropping it unregisters the device, and may sleep.
pub(crate) struct IbDevice {
    _files: jobs::Files,
    /// The device as the core knows it.
    pub(crate) registration: Registration<verbs::Device>,
    /// The card, which may have stopped.
    pub(crate) card: Arc<Card>,
    /// The card's counters.
    pub(crate) stats: Arc<Stats>,
    /// The observer of the card's QPs.
    pub(crate) jobs: Arc<Jobs>,
    /// The objects that are created again when the card restarts.
    pub(crate) kept: Arc<Kept>,
}

impl IbDevice {
    /// Reads the names of the card's counters, and registers it. May sleep.
    ///
    /// Fails as [`Registration::new`] does.
    pub(crate) fn new(card: &Arc<Card>) -> Result<Self> {
        let parent = card.parent();
        let (board_vendor, board) = parent.subsystem_id();
        let stats = stats::probe(card)?;
        let queries = Queries::new(card.clone())?;
        let jobs = Jobs::create(card.clone(), stats.clone(), queries.clone())?;
        let kept = Kept::new(card.clone())?;
        let namespace = namespaces::recall(parent.netdev());
        let config = Config {
            module: compat::this_module(),
            parent: Some(parent.clone()),
            netdev: Some(parent.netdev()),
            namespace: namespace.as_ref(),
            name_prefix: NAME_PREFIX,
            node_desc: "AMD Pensando RoCE HCA",
            node_guid: parent.netdev().eui64(),
            num_comp_vectors: NonZeroU32::new(card.num_comp_vectors()).ok_or(ENODEV)?,
            fw_version: parent.fw_version().try_into()?,
            board_id: CString::try_from_fmt(fmt!("{:04x}:{:04x}", board_vendor, board))?,
            counters: stats.clone(),
        };
        let registration = Registration::new(
            config,
            verbs::Device::new(
                card.clone(),
                stats.clone(),
                queries,
                jobs.clone(),
                kept.clone(),
            ),
        )?;
        card.log().set_device(registration.log());
        Ok(Self {
            _files: jobs::start(&jobs, registration.log())?,
            registration,
            card: card.clone(),
            stats,
            jobs,
            kept,
        })
    }

    /// Describes a card that has failed.
    pub(crate) fn dump(&self) -> Result<Coredump> {
        let parent = self.card.parent();
        let counts = self.card.counts();
        let mut dump = Coredump::with_capacity(DUMP_SIZE)?;
        dump.line(fmt!("driver: ionic_rdma_rs {}", params::version()));
        dump.line(fmt!("firmware: {:?}", parent.fw_version()));
        dump.line(fmt!("device: {:?}", &*self.registration.log().name()?));
        dump.line(fmt!("stops: {}", counts.stops.get()));
        dump.line(fmt!(
            "objects: {} QPs, {} CQs, {} MRs, {} MWs, {} AHs",
            counts.qps.now(),
            counts.cqs.now(),
            counts.mrs.now(),
            counts.mws.now(),
            counts.ahs.now()
        ));
        self.card.describe_failure(&mut dump);
        Ok(dump)
    }
}

impl Drop for IbDevice {
    /// Resets the card before the device is unregistered. Destroying the device's objects then
    /// needs no commands, which a firmware that is going down would not answer.
    fn drop(&mut self) {
        self.card.set_failure_handler(None);
        self.card.stop();
        self.jobs.on_card_stopped();
        namespaces::remember(self.card.parent().netdev(), self.registration.namespace());
    }
}
