// SPDX-License-Identifier: GPL-2.0

//! The values of the port's sums, for the monitor of failures and the standard counters.

use core::time::Duration;

use super::{
    counters::Stats,
    engine::{
        Runtime,
        Target,
        View, //
    },
    meaning::Meaning,
    port_sums::PortSum, //
};
use crate::rdma::stats::{
    PmaCounters,
    PortCounters,
    Traffic, //
};

impl Stats {
    /// Selects the port's counters that have one of `meanings`.
    pub(crate) fn select(&self, meanings: &[Meaning]) -> PortSum {
        PortSum::new(&self.port, &self.pushed, meanings)
    }

    /// Returns the values of `sums` in the port's table, and in the pushed block. With a
    /// `lifespan`, older values of the table are refreshed first. May sleep.
    pub(crate) fn totals<const N: usize>(
        &self,
        sums: &[PortSum; N],
        lifespan: Option<Duration>,
    ) -> [[u64; N]; 2] {
        let is_in_table = sums.iter().any(|sum| !sum.table.is_empty());
        let engine = match lifespan {
            Some(lifespan) if is_in_table => self.reader.read(Target::Port, lifespan),
            _ => self.reader.lock(),
        };
        let block = self.pushed.refresh(&self.reader.context);
        [
            sums.map(|sum| sum.table.sum_in(&engine.port, View::Total)),
            sums.map(|sum| sum.pushed.sum_in(&block, View::Total)),
        ]
    }
}

impl PmaCounters for Stats {
    fn port_counters(&self, lifespan: Duration) -> PortCounters {
        let context = &self.reader.context;
        let engine = self.reader.read(Target::Port, lifespan);
        // The pushed block stands in where the table has no such counter.
        let value = |sum: PortSum| {
            if sum.table.is_empty() && !sum.pushed.is_empty() {
                let block = self.pushed.refresh(context);
                return sum.pushed.sum_in(&block, context.view);
            }
            sum.table.sum_in(&engine.port, context.view)
        };
        let traffic = |sums: [PortSum; 4]| {
            let [unicast_bytes, multicast_bytes, unicast_packets, multicast_packets] =
                sums.map(value);
            Traffic {
                bytes: unicast_bytes.saturating_add(multicast_bytes),
                unicast_packets,
                multicast_packets,
            }
        };
        PortCounters {
            xmit: traffic(self.standard.sent),
            rcv: traffic(self.standard.received),
            rcv_errors: value(self.standard.receive_errors),
            link_downed: context.link_downed(),
        }
    }
}
