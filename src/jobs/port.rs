// SPDX-License-Identifier: GPL-2.0

//! The file `port`: the state of a card and its `hw_counters`, which sysfs shows only in the
//! device's own network namespace.

use core::time::Duration;

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    monitor::{
        Jobs,
        LIFESPAN, //
    },
    text::{
        legend,
        list, //
    },
};
use crate::{
    os::{
        self,
        Escaped,
        Text, //
    },
    params,
    rdma::{
        log::Log,
        stats::{
            Counters,
            PmaCounters,
            Scope, //
        },
    },
    stats::Sum, //
};

const SCOPES: [(&str, Scope); 2] = [("port", Scope::Port), ("device", Scope::Device)];
/// A lifespan that is long enough to reuse the values that the core read at the registration.
const FIRST_LIFESPAN: Duration = Duration::from_secs(60);

/// What the file `port` remembers from the device's registration.
pub(super) struct PortLines {
    device: Log,
    /// The time of the registration, in milliseconds of the monotonic clock.
    since: u64,
    /// The counters at the registration, in the order of [`SCOPES`]. They include the card's
    /// earlier traffic.
    first: [KVec<u64>; 2],
    /// What the rows by job had counted on earlier devices of the function, which the port's
    /// counters lack.
    kept: Arc<Sum>,
}

fn read(jobs: &Jobs, scope: Scope, lifespan: Duration) -> Result<KVec<u64>> {
    let mut values = KVec::from_elem(0, jobs.stats.files(scope).count(), GFP_KERNEL)?;
    jobs.stats.get_hw_stats(scope, lifespan, 0, &mut values);
    Ok(values)
}

impl PortLines {
    /// Reads the counters of a `device` that has just been registered. May sleep, and fails only
    /// for lack of memory.
    pub(super) fn new(jobs: &Jobs, device: Log) -> Result<Self> {
        let [port, whole] = SCOPES.map(|(_, scope)| read(jobs, scope, FIRST_LIFESPAN));
        let kept = Sum::new(jobs.stats.qp_columns().len())?;
        for totals in jobs.history.ledger.lock().jobs.all_totals() {
            kept.add_all(&totals.sum);
        }
        Ok(Self {
            kept,
            device,
            since: os::monotonic().as_millis() as u64,
            first: [port?, whole?],
        })
    }

    pub(super) fn write(&self, jobs: &Jobs, text: &mut Text) -> Result {
        let parent = jobs.card.parent();
        let has_link = parent.netdev().has_link();
        text.put(fmt!(
            "status device={} since={} totals_since={} running={} link={} speed_mbps={} job_totals={} firmware={}",
            Escaped(self.device.name()?.to_bytes()),
            self.since,
            jobs.history.since,
            u8::from(jobs.card.is_running()),
            u8::from(has_link),
            if has_link { parent.link_speed() } else { 0 },
            u8::from(params::job_totals()),
            Escaped(parent.fw_version().to_bytes())
        ))?;
        let losses = jobs.note_link_losses().into_iter();
        list(text, "link_lost_at", losses.filter(|&time| time != 0))?;
        text.put(fmt!("\n"))?;
        for ((kind, scope), first) in SCOPES.into_iter().zip(&self.first) {
            legend(text, kind, jobs.stats.files(scope))?;
            list(text, "first", first.iter())?;
            list(text, "counts", read(jobs, scope, LIFESPAN)?.iter())?;
            text.put(fmt!("\n"))?;
        }
        let columns = jobs.stats.qp_columns().iter();
        legend(
            text,
            "kept",
            columns.map(|it| (it.name.as_c_str(), it.meaning)),
        )?;
        list(text, "counts", self.kept.values())?;
        text.put(fmt!("\n"))?;
        let standard = jobs.stats.port_counters(LIFESPAN);
        let sent = standard.xmit;
        let received = standard.rcv;
        text.put(fmt!(
            "traffic tx_bytes={} rx_bytes={} tx_packets={} rx_packets={}\n",
            sent.bytes,
            received.bytes,
            sent.packets(),
            received.packets()
        ))
    }
}
