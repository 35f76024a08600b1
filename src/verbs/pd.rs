// SPDX-License-Identifier: GPL-2.0

//! A protection domain. The card knows it only as a number in other objects, so it survives a stop.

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
    hw::counts::GaugeGuard,
    os::Id,
    rdma::pd::{
        self,
        PdKind, //
    },
};

/// The driver's data for a `struct ib_pd`.
pub(crate) struct Pd {
    id: Id,
    kind: PdKind,
    windows: Arc<Atomic<u32>>,
    _count: GaugeGuard,
}

impl Pd {
    pub(super) fn id(&self) -> u32 {
        self.id.get()
    }

    /// Returns the privileges of the domain's QPs.
    pub(super) fn qp_flags(&self) -> u16 {
        match self.kind {
            PdKind::User => 0,
            PdKind::Kernel => flags::PRIVILEGED,
            PdKind::UnsafeGlobalRkey => flags::PRIVILEGED | flags::REMOTE_PRIVILEGED,
        }
    }

    pub(super) fn has_windows(&self) -> bool {
        self.windows.load(Relaxed) != 0
    }

    /// Counts a window until the result is dropped.
    pub(super) fn count_window(&self) -> WindowCount {
        self.windows.add(1, Relaxed);
        WindowCount(self.windows.clone())
    }
}

/// One window's share of [`Pd::has_windows`].
pub(super) struct WindowCount(Arc<Atomic<u32>>);

impl Drop for WindowCount {
    fn drop(&mut self) {
        self.0.add(1u32.wrapping_neg(), Relaxed);
    }
}

#[vtable]
impl pd::Operations for Device {
    type Pd = Pd;

    fn alloc_pd(&self, kind: PdKind) -> Result<Pd> {
        Ok(Pd {
            id: self.pd_ids.take(true)?,
            kind,
            windows: Arc::new(Atomic::new(0), GFP_KERNEL)?,
            _count: self.card.counts().track(|counts| &counts.pds),
        })
    }
}
