// SPDX-License-Identifier: GPL-2.0

//! The end of a process that leaves objects behind.
//!
//! The core destroys the objects one by one, and each destroy would wait for the firmware. So the
//! driver first removes them from the card, several at once. Each keeps its memory and its id until
//! the core destroys it, which then needs a command only if the card has refused the first.

use kernel::prelude::*;

use super::{
    qp::Qp,
    Device, //
};
use crate::{
    hw::{
        self,
        Batch, //
    },
    jobs::PortErrors,
    rdma::cleanup::{
        self,
        UfileObjects, //
    },
};

impl Device {
    /// Peers may still send to these QPs, so each batch is destroyed right after its last read.
    fn destroy_qps(&self, qps: &mut dyn Iterator<Item = &Qp>) -> Result {
        // The process posts nothing more, so one read of the port's errors serves all QPs.
        let errors = PortErrors::default();
        while let Some(batch) = Batch::take(qps) {
            Qp::read_last(&batch, &errors);
            hw::Qp::try_destroy_all(&mut batch.iter().map(|qp| &*qp.hardware))?;
        }
        Ok(())
    }
}

#[vtable]
impl cleanup::Operations for Device {
    fn ufile_hw_cleanup(&self, objects: &UfileObjects<'_, Self>) -> Result {
        self.destroy_qps(&mut objects.qps())?;
        // A card may keep a region that a window is bound to.
        let mrs = objects.mrs().filter(|(_, pd)| !pd.has_windows());
        // A revocation sends the same command, and only the core's destroy of the region locks it
        // out.
        let mrs = mrs.filter(|(mr, _)| !mr.is_dmabuf());
        hw::Mr::try_destroy_all(&mut mrs.filter_map(|(mr, _)| mr.hardware()))?;
        hw::Cq::try_destroy_all(&mut objects.cqs().map(|cq| &*cq.hardware))
    }
}
