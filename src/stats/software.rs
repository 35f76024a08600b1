// SPDX-License-Identifier: GPL-2.0

//! What the driver counts by itself, and the names that those counts go by.

use kernel::sync::Arc;

use super::View;
use crate::hw::{
    tally::{
        Count,
        Optional,
        Tally, //
    },
    Card,
};

/// What all the sources share: the card, and the counts of their own troubles.
pub(super) struct Context {
    pub(super) card: Arc<Card>,
    pub(super) view: View,
    pub(super) refresh_failures: Count,
    pub(super) qp_read_failures: Count,
    pub(super) values_fell: Count,
    pub(super) binds_refused: Count,
    carrier_losses_at_start: u32,
}

impl Context {
    pub(super) fn new(card: Arc<Card>, view: View) -> Self {
        Self {
            view,
            refresh_failures: Count::default(),
            qp_read_failures: Count::default(),
            values_fell: Count::default(),
            binds_refused: Count::default(),
            carrier_losses_at_start: card.parent().netdev().carrier_losses(),
            card,
        }
    }

    pub(super) fn link_downed(&self) -> u64 {
        let losses = self.card.parent().netdev().carrier_losses();
        losses.wrapping_sub(self.carrier_losses_at_start).into()
    }

    fn tally(&self) -> &Tally {
        self.card.tally()
    }
}

pub(super) type Read = fn(&Context) -> u64;
pub(super) type Switched = fn(&Tally) -> &Optional;

pub(super) const REFRESH_FAILURES: (&str, Read) =
    ("stats_refresh_failures", |c| c.refresh_failures.get());

/// Those that the port has, if netlink has room.
pub(super) const PORT: [(&str, Read); 2] = [
    ("active_qps", |c| c.tally().qps.now()),
    ("link_downed", Context::link_downed),
];

/// Those that cost time on the data path, and so are optional.
pub(super) const SWITCHED: [(&str, Switched); 2] = [
    ("rdma_sends", |tally| &tally.sends),
    ("rdma_recvs", |tally| &tally.receives),
];

/// Those that the device has.
pub(super) const DEVICE: [(&str, Read); 25] = [
    ("active_pds", |c| c.tally().pds.now()),
    ("active_ahs", |c| c.tally().ahs.now()),
    ("active_cqs", |c| c.tally().cqs.now()),
    ("active_mrs", |c| c.tally().mrs.now()),
    ("active_mws", |c| c.tally().mws.now()),
    ("active_mr_pages", |c| c.tally().mr_pages.now()),
    ("watermark_pds", |c| c.tally().pds.peak()),
    ("watermark_ahs", |c| c.tally().ahs.peak()),
    ("watermark_qps", |c| c.tally().qps.peak()),
    ("watermark_cqs", |c| c.tally().cqs.peak()),
    ("watermark_mrs", |c| c.tally().mrs.peak()),
    ("watermark_mws", |c| c.tally().mws.peak()),
    ("async_cq_errors", |c| c.tally().cq_errors.get()),
    ("async_qp_fatal_errors", |c| c.tally().qp_fatal_errors.get()),
    ("async_qp_request_errors", |c| {
        c.tally().qp_request_errors.get()
    }),
    ("async_qp_access_errors", |c| {
        c.tally().qp_access_errors.get()
    }),
    ("admin_commands", |c| {
        let verbs = c.tally().verb_commands.get();
        verbs.saturating_add(c.tally().background_commands.get())
    }),
    ("admin_failures", |c| c.tally().admin_failures.get()),
    ("admin_timeouts", |c| c.tally().admin_timeouts.get()),
    ("bad_queue_entries", |c| c.tally().bad_entries.get()),
    ("eq_overruns", |c| c.tally().eq_overruns.get()),
    ("device_stops", |c| c.card.parent().stops.get()),
    ("stats_binds_refused", |c| c.binds_refused.get()),
    ("stats_qp_read_failures", |c| c.qp_read_failures.get()),
    ("stats_values_fell", |c| c.values_fell.get()),
];
