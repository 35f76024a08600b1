// SPDX-License-Identifier: GPL-2.0

//! Stands in for `src/jobs` without `CONFIG_INFINIBAND_IONIC_RS_JOBS`. It observes nothing.

#![allow(missing_docs, reason = "src/jobs describes each item")]

use kernel::{
    prelude::*,
    sync::Arc, //
};

use crate::{
    fw::eqe::EqeEvent,
    hw::{
        self,
        Card,
        CqRings,
        Queries, //
    },
    rdma::{
        log::Log,
        read_buffer::ReadBuffer,
        restrack::DriverAttrs, //
    },
    stats::Stats, //
};

pub(crate) struct Histories;
pub(crate) struct Jobs;
pub(crate) struct Files;
#[derive(Clone)]
pub(crate) struct ErrorEvents;
#[derive(Default)]
pub(crate) struct PortErrors;
pub(crate) struct ObservedQp;

impl Histories {
    /// # Safety
    ///
    /// There are no requirements. The function is unsafe only to match `src/jobs`.
    pub(crate) unsafe fn new() -> Self {
        Self
    }
}

impl Jobs {
    pub(crate) fn create(_: Arc<Card>, _: Arc<Stats>, _: Arc<Queries>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self, GFP_KERNEL)?)
    }

    pub(crate) fn on_card_stopped(&self) {}

    pub(crate) fn read_rings(&self, _: usize, _: &mut ReadBuffer<'_>) -> Result {
        Err(crate::os::unsupported())
    }
}

pub(crate) fn start(_: &Arc<Jobs>, _: Log) -> Result<Files> {
    Ok(Files)
}

impl ErrorEvents {
    pub(crate) fn new(_: &Arc<Jobs>) -> Result<Self> {
        Ok(Self)
    }

    pub(crate) fn note(&self, _: EqeEvent) {}
}

impl ObservedQp {
    pub(crate) fn new(
        _: &Arc<hw::Qp>,
        _: CqRings,
        _: ErrorEvents,
        _: Option<&CStr>,
    ) -> Result<Self> {
        Ok(Self)
    }

    pub(crate) fn on_connecting(&self, _: Option<[u8; 16]>, _: bool) {}
    pub(crate) fn on_stopping(&self, _: &PortErrors) {}
    pub(crate) fn on_settled(&self) {}
    pub(crate) fn on_reset(&self) {}
    pub(crate) fn on_destroying(&self) {}

    pub(crate) fn visible_pid(&self) -> u32 {
        0
    }

    pub(crate) fn describe(&self, _: &mut DriverAttrs) -> Result {
        Ok(())
    }
}
