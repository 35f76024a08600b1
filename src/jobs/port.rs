// SPDX-License-Identifier: GPL-2.0

//! The file `port`: the state of a card and its `hw_counters`. Only the device's own network namespace
//! has those in sysfs.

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
/// Long enough to take the values that the core has just read.
const FIRST_LIFESPAN: Duration = Duration::from_secs(60);

/// What the file says of a device's registration.
pub(super) struct PortLines {
    device: Log,
    /// When that was, in milliseconds of the monotonic clock.
    since: u64,
    /// The counters then, which have all that the card did before. In the order of [`SCOPES`].
    first: [KVec<u64>; 2],
    /// What the rows by job had from earlier devices of the function. The port has none of that.
    kept: Arc<Sum>,
}

fn read(jobs: &Jobs, scope: Scope, lifespan: Duration) -> Result<KVec<u64>> {
    let mut values = KVec::from_elem(0, jobs.stats.files(scope).count(), GFP_KERNEL)?;
    jobs.stats.get_hw_stats(scope, lifespan, 0, &mut values);
    Ok(values)
}

impl PortLines {
    /// For a `device` that has just been registered. It may sleep, and fails only for lack of memory.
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
        let has_link = parent.netdev().is_up() && parent.netdev().has_carrier();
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
            sent.unicast_packets.saturating_add(sent.multicast_packets),
            received
                .unicast_packets
                .saturating_add(received.multicast_packets)
        ))
    }
}
