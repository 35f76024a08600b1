// SPDX-License-Identifier: GPL-2.0

//! A protection domain, which the card knows only as a number in other objects.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
};

use super::Device;
use crate::{
    fw::qp::flags,
    hw::tally::Live,
    os::Id,
    rdma::pd::{
        BusAccess,
        Operations, //
    },
};

pub(crate) struct Pd {
    id: Id,
    bus_access: BusAccess,
    windows: Arc<Atomic<u32>>,
    _live: Live,
}

impl Pd {
    pub(super) fn id(&self) -> u32 {
        self.id.get()
    }

    /// The privileges of the domain's QPs.
    pub(super) fn qp_flags(&self) -> u16 {
        match self.bus_access {
            BusAccess::Nobody => 0,
            BusAccess::Local => flags::PRIVILEGED,
            BusAccess::Remote => flags::PRIVILEGED | flags::REMOTE_PRIVILEGED,
        }
    }

    pub(super) fn has_windows(&self) -> bool {
        self.windows.load(Relaxed) != 0
    }

    /// Counts a window for as long as the result lives.
    pub(super) fn count_window(&self) -> WindowCount {
        self.windows.add(1, Relaxed);
        WindowCount(self.windows.clone())
    }
}

/// One window's share of [`Pd::has_windows`].
pub(super) struct WindowCount(Arc<Atomic<u32>>);

impl Drop for WindowCount {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Operations<Device> for Pd {
    fn new(device: &Device, bus_access: BusAccess) -> Result<impl PinInit<Self, Error>> {
        Ok(Ok(Self {
            id: device.pd_ids.take(true)?,
            bus_access,
            windows: Arc::new(Atomic::new(0), GFP_KERNEL)?,
            _live: device.card.tally().live(|tally| &tally.pds),
        }))
    }
}
