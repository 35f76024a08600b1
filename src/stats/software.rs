// SPDX-License-Identifier: GPL-2.0

//! The counters that the driver keeps itself, and their names.

use kernel::sync::Arc;

use super::engine::View;
use crate::hw::{
    counts::{
        Count,
        Counts,
        OptionalCount, //
    },
    Card, //
};

/// What all sources of counters share: the card, and the counts of failed reads.
pub(super) struct StatsContext {
    pub(super) card: Arc<Card>,
    pub(super) view: View,
    pub(super) refresh_failures: Count,
    pub(super) qp_read_failures: Count,
    pub(super) values_fell: Count,
    pub(super) binds_refused: Count,
    carrier_losses_at_start: u32,
}

impl StatsContext {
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

    fn counts(&self) -> &Counts {
        self.card.counts()
    }
}

pub(super) type Read = fn(&StatsContext) -> u64;
pub(super) type Switched = fn(&Counts) -> &OptionalCount;

pub(super) const REFRESH_FAILURES: (&str, Read) =
    ("stats_refresh_failures", |c| c.refresh_failures.get());

/// `active_qps` and `link_downed` are on the port too, if netlink has room.
pub(super) const ACTIVE_QPS: (&str, Read) = ("active_qps", |c| c.counts().qps.now());
pub(super) const LINK_DOWNED: (&str, Read) = ("link_downed", StatsContext::link_downed);

/// Counters that cost time on the data path, and are therefore optional.
pub(super) const SWITCHED: [(&str, Switched); 2] = [
    ("rdma_sends", |counts| &counts.sends),
    ("rdma_recvs", |counts| &counts.recvs),
];

/// The device's gauges.
pub(super) const DEVICE_GAUGES: &[(&str, Read)] = &[
    ("active_pds", |c| c.counts().pds.now()),
    ("active_ahs", |c| c.counts().ahs.now()),
    ("active_cqs", |c| c.counts().cqs.now()),
    ("active_mrs", |c| c.counts().mrs.now()),
    ("active_mws", |c| c.counts().mws.now()),
    ("active_mr_pages", |c| c.counts().mr_pages.now()),
    ("admin_wait_ms", |c| {
        c.card.command_wait().as_millis().unsigned_abs()
    }),
    ("watermark_pds", |c| c.counts().pds.peak()),
    ("watermark_ahs", |c| c.counts().ahs.peak()),
    ("watermark_qps", |c| c.counts().qps.peak()),
    ("watermark_cqs", |c| c.counts().cqs.peak()),
    ("watermark_mrs", |c| c.counts().mrs.peak()),
    ("watermark_mws", |c| c.counts().mws.peak()),
];

/// The device's counters.
pub(super) const DEVICE: &[(&str, Read)] = &[
    ("async_cq_errors", |c| c.counts().cq_errors.get()),
    ("async_qp_fatal_errors", |c| {
        c.counts().qp_fatal_errors.get()
    }),
    ("async_qp_request_errors", |c| {
        c.counts().qp_request_errors.get()
    }),
    ("async_qp_access_errors", |c| {
        c.counts().qp_access_errors.get()
    }),
    ("admin_commands", |c| {
        let verbs = c.counts().verb_commands.get();
        verbs.saturating_add(c.counts().background_commands.get())
    }),
    ("admin_failures", |c| c.counts().admin_failures.get()),
    ("admin_timeouts", |c| c.counts().admin_timeouts.get()),
    ("bad_queue_entries", |c| c.counts().bad_entries.get()),
    ("eq_overruns", |c| c.counts().eq_overruns.get()),
    ("device_stops", |c| c.counts().stops.get()),
    ("stats_binds_refused", |c| c.binds_refused.get()),
    ("stats_qp_read_failures", |c| c.qp_read_failures.get()),
    ("stats_values_fell", |c| c.values_fell.get()),
];
