// SPDX-License-Identifier: GPL-2.0

//! The card's counters as the RDMA core asks for them.

use core::time::Duration;

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
};

use super::{
    catalog,
    columns::Columns,
    engine::{
        Engine,
        Refresh,
        Runtime,
        Target,
        View,
        LAG, //
    },
    firmware::StatsQueue,
    layout::{
        CounterList,
        PortLayout,
        SetLayout,
        Source, //
    },
    meaning::Meaning,
    optional::Optional,
    port_sums::Standard,
    pushed::Pushed,
    reader::Reader,
    selection::Selection,
    software::StatsContext, //
};
use crate::{
    fw::{
        admin::Opcode,
        identity::Identity,
        qp::GSI_ID,
        stats::{
            QpStatsHdrs,
            StatsHdrs, //
        },
    },
    hw::Card,
    os::Work,
    params,
    rdma::stats::{
        Counters,
        PmaCounters,
        Scope,
        Table, //
    },
};

/// Finds out what `card` counts. If the firmware does not say, the device has fewer counters.
pub(crate) fn probe(card: &Arc<Card>) -> Result<Arc<Stats>> {
    let view = if params::raw_counters() {
        View::Raw
    } else {
        View::Total
    };
    let offers =
        |table, values| card.identity().stats_type.get() & table != 0 && card.supports(values);
    let mut port = Columns::default();
    let mut qp = Columns::default();
    if offers(Identity::STAT_GLOBAL, Opcode::StatsVals) {
        port = Columns::fetch(card, "port", StatsHdrs::new)?;
    }
    if offers(Identity::STAT_QP, Opcode::QpStatsVals) {
        qp = Columns::fetch(card, "QP", QpStatsHdrs::new)?;
    }

    let layout = PortLayout::new(card, &port)?;
    let sets = SetLayout::new(card, &qp)?;
    let context = StatsContext::new(card.clone(), view);
    let reader = Reader::new(context, port.fields()?, sets.columns.fields()?)?;
    let stats = try_pin_init!(Stats {
        reader <- Work::new(None, reader),
        pushed <- Pushed::new()?,
        optional <- new_mutex!(catalog::OPTIONAL.map(|_| Optional::default())),
        layout,
        sets,
        standard: Standard::new(&port, &pushed),
        port,
    });
    let stats = Arc::pin_init(stats, GFP_KERNEL)?;
    // The worker reschedules itself if any value can wrap.
    stats.reader.run_now();
    Ok(stats)
}

/// All the counters of one card.
#[pin_data]
pub(crate) struct Stats {
    #[pin]
    pub(super) reader: Work<Reader>,
    #[pin]
    pub(super) pushed: Pushed,
    /// The optional counters, in the order of [`catalog::OPTIONAL`].
    #[pin]
    optional: Mutex<[Optional; catalog::OPTIONAL.len()]>,
    layout: PortLayout,
    pub(super) sets: SetLayout,
    pub(super) standard: Standard,
    pub(super) port: Columns,
}

impl Stats {
    /// Reads the counters that a reset of the card is about to clear. May sleep.
    pub(crate) fn read_before_reset(&self) {
        self.reader.read_before_reset();
    }

    /// Notes that the card has been reset. Only QP 1 will be created again. May sleep.
    pub(crate) fn note_reset(&self) {
        self.reader.note_reset(GSI_ID);
    }

    /// Resumes reading, once the card runs again. May sleep.
    pub(crate) fn resume(&self) {
        self.reader.resume();
    }

    fn list(&self, scope: Scope) -> &CounterList {
        match scope {
            Scope::Device => &self.layout.device,
            Scope::Port => &self.layout.port,
            Scope::Set => &self.sets.list,
        }
    }

    /// Returns each file of the `hw_counters` directory of the port or the device, and its meaning.
    pub(crate) fn files(
        &self,
        scope: Scope,
    ) -> impl Iterator<Item = (&CStr, Option<Meaning>)> + Clone {
        self.list(scope).files()
    }

    fn optional_value(&self, engine: &Engine<StatsQueue>, index: usize, sum: Selection) -> u64 {
        let total = sum.sum_in(&engine.port, self.reader.context.view);
        let sampled = engine.port_refresh.sampled;
        let mut optional = self.optional.lock();
        optional
            .get_mut(index)
            .map_or(0, |it| it.follow(total, sampled))
    }

    pub(super) fn age_ms(&self, refresh: &Refresh) -> u64 {
        self.reader
            .now()
            .saturating_sub(refresh.sampled)
            .as_millis() as u64
    }
}

impl Counters for Stats {
    fn table(&self, scope: Scope) -> Option<&Table> {
        Some(&self.list(scope).table)
    }

    fn get_hw_stats(&self, scope: Scope, lifespan: Duration, first: usize, values: &mut [u64]) {
        let sources = self
            .list(scope)
            .sources
            .iter()
            .skip(first)
            .take(values.len());
        let is_ports = |source: &Source| {
            matches!(
                source,
                Source::Firmware(..) | Source::Derived(_) | Source::Age | Source::Optional(..)
            )
        };
        let arrived = self.reader.now();
        // The port is refreshed even for the driver's own counters, which count failed refreshes.
        let engine = if scope == Scope::Port || sources.clone().any(is_ports) {
            self.reader.read(Target::Port, lifespan)
        } else {
            self.reader.lock()
        };
        let context = &self.reader.context;
        let mut pushed = None;
        for (value, &source) in values.iter_mut().zip(sources) {
            *value = match source {
                Source::Firmware(index, _) => engine.port.value(index, context.view),
                Source::Derived(sum) => sum.sum_in(&engine.port, context.view),
                Source::Optional(index, sum) => self.optional_value(&engine, index, sum),
                // Values that this read has fetched have the age 0, however long the card took.
                Source::Age => arrived
                    .saturating_sub(engine.port_refresh.sampled)
                    .as_millis() as u64,
                Source::Pushed(index) => pushed
                    .get_or_insert_with(|| self.pushed.refresh(context))
                    .value(index, context.view),
                Source::Software(read) | Source::Gauge(read) => read(context),
                Source::Switched(count) => count(context.card.counts()).get(),
                Source::Members => 0,
            };
        }
    }

    fn modify_hw_stat(&self, index: usize, on: bool) -> Result {
        match self.layout.port.sources.get(index) {
            Some(&Source::Optional(index, sum)) => {
                // Wait out the firmware's lag, or earlier traffic would be counted after the
                // switch.
                self.reader.sleep_until(self.reader.now() + LAG);
                let moment = self.reader.now();
                let engine = self.reader.read(Target::Port, Duration::ZERO);
                self.optional_value(&engine, index, sum);
                self.optional
                    .lock()
                    .get_mut(index)
                    .ok_or(EINVAL)?
                    .switch(on, moment);
                self.optional_value(&engine, index, sum);
            }
            Some(Source::Switched(count)) => count(self.reader.context.card.counts()).switch(on),
            _ => return Err(EINVAL),
        }
        Ok(())
    }

    fn pma(&self) -> Option<&dyn PmaCounters> {
        Some(self)
    }
}
