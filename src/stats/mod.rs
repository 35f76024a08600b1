// SPDX-License-Identifier: GPL-2.0

//! Where counters come from on this card, and what the RDMA core is told.
//!
//! There are four sources, and none depends on another: the firmware's port table, its per-QP
//! table, the block that it pushes by DMA, and the driver's own counts.
//!
//! # Locks
//!
//! All are mutexes but the XArray of a set. A set's state is taken before its XArray, and before a
//! lane. The port, the pushed block and the list of sets are each taken alone.

#![forbid(unsafe_code)]

mod catalog;
mod columns;
mod descriptors;
mod lane;
mod layout;
mod port;
mod pushed;
mod qps;
mod set;
mod software;

use kernel::{
    prelude::*,
    sync::Arc,
    time::Delta, //
};

use self::{
    columns::Columns,
    layout::{
        Layout,
        Listing,
        Row, //
    },
    port::Port,
    pushed::Pushed,
    qps::Sets,
    software::Context, //
};
use crate::{
    counters::View,
    fw::{
        admin::Opcode,
        identity::Identity,
        stats::{
            QpStatsHeaders,
            StatsHeaders, //
        },
    },
    hw::Card,
    os::{
        Job,
        Work, //
    },
    rdma::{
        mad::{
            PortCounters,
            Traffic, //
        },
        stats::{
            Counters,
            Scope,
            Set,
            Table, //
        },
    },
};

/// How often values that can wrap are read, whether or not anyone asks for them.
const WRAP_PERIOD: Delta = Delta::from_secs(1);

/// Finds out what `card` counts. A firmware that will not say only has fewer counters.
pub(crate) fn probe(card: &Arc<Card>, view: View) -> Result<Arc<dyn Counters>> {
    let offers = |table, values| card.identity().stats.get() & table != 0 && card.supports(values);
    let (mut port, mut qp) = (Columns::default(), Columns::default());
    if offers(Identity::PORT_STATS, Opcode::StatsValues) {
        port = Columns::fetch(card, "port", StatsHeaders)?;
    }
    if offers(Identity::QP_STATS, Opcode::QpStatsValues) {
        qp = Columns::fetch(card, "QP", QpStatsHeaders)?;
    }

    let context = Arc::new(Context::new(card.clone(), view), GFP_KERNEL)?;
    let sources = try_pin_init!(Sources {
        layout: Layout::new(card, &port)?,
        port <- Port::new(&context, port),
        pushed <- Pushed::new(),
        sets <- Sets::new(&context, qp),
        context: context.clone(),
    });
    let stats = Arc::pin_init(Work::new(None, sources), GFP_KERNEL)?;
    if stats.port.columns().wrap() {
        stats.schedule(WRAP_PERIOD);
    }
    Ok(stats)
}

#[pin_data]
struct Sources {
    layout: Layout,
    #[pin]
    port: Port,
    #[pin]
    pushed: Pushed,
    #[pin]
    sets: Sets,
    context: Arc<Context>,
}

impl Job for Sources {
    fn run(&self) -> Option<Delta> {
        let context = &self.context;
        let port_wraps = self.port.columns().wrap();
        if port_wraps {
            self.port.refresh(context);
        }
        let sets_wrap = self.sets.follow_wraps();
        ((port_wraps || sets_wrap) && context.card.is_running()).then_some(WRAP_PERIOD)
    }
}

impl Sources {
    /// Fills in `values`, and asks only the sources that `listing` has a use for.
    fn fill(&self, listing: &Listing, values: &mut [u64]) {
        let context = &self.context;
        if listing.needs_port() {
            let port = self.port.refresh(context);
            listing.fill(values, |row| match row {
                Row::Firmware(sum) => Some(sum.of(|index| port.value(index))),
                Row::Gated(gate) => Some(port.gated(gate)),
                Row::Age => Some(port.age_ms()),
                _ => None,
            });
        }
        if listing.needs_pushed() {
            let pushed = self.pushed.refresh(context);
            listing.fill(values, |row| match row {
                Row::Pushed(index) => Some(pushed.value(index, context.view)),
                _ => None,
            });
        }
        // Last, so that a refresh that has just failed is counted.
        listing.fill(values, |row| match row {
            Row::Software(read) => Some(read(context)),
            Row::Switched(count) => Some(count(context.card.tally()).get()),
            _ => None,
        });
    }

    fn port_value(&self, port: &port::Reading<'_>, name: &str) -> Option<u64> {
        Some(port.value(self.port.columns().find(name)?))
    }

    fn traffic(&self, from_port: [Option<u64>; 4], names: &catalog::Direction) -> Traffic {
        let mut counts = [0; 4];
        for ((count, value), (_, name)) in counts.iter_mut().zip(from_port).zip(names) {
            *count = value.unwrap_or_else(|| self.pushed.value_of(&self.context, name));
        }
        let [unicast_bytes, multicast_bytes, unicast_packets, multicast_packets] = counts;
        Traffic {
            bytes: unicast_bytes.saturating_add(multicast_bytes),
            unicast_packets,
            multicast_packets,
        }
    }
}

impl Counters for Work<Sources> {
    fn table(&self, scope: Scope) -> &Table {
        match scope {
            Scope::Device => self.layout.device.table(),
            Scope::Port => self.layout.port.table(),
            Scope::Set => self.sets.table(),
        }
    }

    fn read_device(&self, values: &mut [u64]) {
        self.fill(&self.layout.device, values);
    }

    fn read_port(&self, values: &mut [u64]) {
        self.fill(&self.layout.port, values);
    }

    fn read_standard(&self) -> PortCounters {
        let port = self.port.refresh(&self.context);
        let [sent, received] = [catalog::SENT, catalog::RECEIVED]
            .map(|direction| direction.map(|(name, _)| self.port_value(&port, name)));
        let receive_errors = self.port_value(&port, catalog::RECEIVE_ERRORS);
        drop(port);
        PortCounters {
            sent: self.traffic(sent, &catalog::SENT),
            received: self.traffic(received, &catalog::RECEIVED),
            receive_errors: receive_errors.unwrap_or(0),
            link_downed: self.context.link_downed(),
        }
    }

    fn switch(&self, index: usize, on: bool) -> Result {
        match self.layout.port.row(index) {
            Some(Row::Gated(gate)) => self.port.switch(&self.context, gate, on),
            Some(Row::Switched(count)) => count(self.context.card.tally()).switch(on),
            _ => return Err(EINVAL),
        }
        Ok(())
    }

    fn create_set(&self, optional: bool) -> Result<Arc<dyn Set>> {
        let set = self.sets.create(optional)?;
        if self.sets.wrap() {
            self.schedule(WRAP_PERIOD);
        }
        Ok(set)
    }

    fn destroy_set(&self, id: u32) {
        self.sets.destroy(id);
    }
}
