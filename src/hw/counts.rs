// SPDX-License-Identifier: GPL-2.0

//! What the driver counts by itself, without locks.

use kernel::sync::{
    atomic::{
        Atomic,
        Relaxed, //
    },
    Arc, //
};

use crate::fw::eqe::EqeEvent;

/// A number of events.
pub(crate) struct Count(Atomic<u64>);

impl Default for Count {
    fn default() -> Self {
        Self(Atomic::new(0))
    }
}

impl Count {
    /// Counts `events` more.
    #[inline]
    pub(crate) fn add(&self, events: u64) {
        self.0.add(events, Relaxed);
    }

    /// Returns the count.
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A [`Count`] on the data path. While it is off, it costs only a test.
pub(crate) struct OptionalCount {
    on: Atomic<bool>,
    count: Count,
}

impl Default for OptionalCount {
    fn default() -> Self {
        Self {
            on: Atomic::new(false),
            count: Count::default(),
        }
    }
}

impl OptionalCount {
    /// Counts `events` more, if counting is on.
    #[inline]
    pub(crate) fn add(&self, events: u64) {
        if self.on.load(Relaxed) {
            self.count.add(events);
        }
    }

    /// Switches counting on or off. The count stays.
    pub(crate) fn switch(&self, on: bool) {
        self.on.store(on, Relaxed);
    }

    /// Returns the count.
    pub(crate) fn get(&self) -> u64 {
        self.count.get()
    }
}

/// How many objects of one kind exist, and the most that ever did.
#[derive(Default)]
pub(crate) struct Gauge {
    now: Count,
    peak: Count,
}

impl Gauge {
    /// Returns how many exist.
    pub(crate) fn now(&self) -> u64 {
        self.now.get()
    }

    /// Returns the most that have existed at once.
    pub(crate) fn peak(&self) -> u64 {
        self.peak.get()
    }
}

/// The counts of one card.
#[derive(Default)]
pub(crate) struct Counts {
    /// Protection domains.
    pub(crate) pds: Gauge,
    /// Address handles.
    pub(crate) ahs: Gauge,
    /// Queue pairs.
    pub(crate) qps: Gauge,
    /// Completion queues.
    pub(crate) cqs: Gauge,
    /// Memory regions.
    pub(crate) mrs: Gauge,
    /// Memory windows.
    pub(crate) mws: Gauge,
    /// The pages of user regions, whatever their size, and those that kernel regions reserve.
    pub(crate) mr_pages: Gauge,

    /// Commands sent for verbs.
    pub(crate) verb_commands: Count,
    /// Commands sent for statistics.
    pub(crate) background_commands: Count,
    /// Commands of either kind that the firmware refused.
    pub(crate) admin_failures: Count,
    /// Commands of either kind that were not answered in time.
    pub(crate) admin_timeouts: Count,
    /// Completions and events that made no sense, and were ignored.
    pub(crate) bad_entries: Count,
    /// Times that an event queue lost events.
    pub(crate) eq_overruns: Count,
    /// Times that the running card has failed.
    pub(crate) stops: Count,

    /// `IB_EVENT_CQ_ERR` events.
    pub(crate) cq_errors: Count,
    /// `IB_EVENT_QP_FATAL` events.
    pub(crate) qp_fatal_errors: Count,
    /// `IB_EVENT_QP_REQ_ERR` events.
    pub(crate) qp_request_errors: Count,
    /// `IB_EVENT_QP_ACCESS_ERR` events.
    pub(crate) qp_access_errors: Count,

    /// Requests posted to the send queues of kernel QPs.
    pub(crate) sends: OptionalCount,
    /// Requests posted to the receive queues of kernel QPs.
    pub(crate) recvs: OptionalCount,
}

impl Counts {
    pub(super) fn count_event(&self, event: EqeEvent) {
        match event {
            EqeEvent::CqErr => self.cq_errors.add(1),
            EqeEvent::QpErr => self.qp_fatal_errors.add(1),
            EqeEvent::QpErrRequest => self.qp_request_errors.add(1),
            EqeEvent::QpErrAccess => self.qp_access_errors.add(1),
            EqeEvent::CqNotify | EqeEvent::SqDrain | EqeEvent::QpCommEst | EqeEvent::QpLastWqe => {}
        }
    }

    /// Counts one object in `gauge` until the result is dropped.
    pub(crate) fn track(self: &Arc<Self>, gauge: fn(&Self) -> &Gauge) -> GaugeGuard {
        self.track_many(gauge, 1)
    }

    pub(super) fn track_many(
        self: &Arc<Self>,
        gauge: fn(&Self) -> &Gauge,
        amount: u64,
    ) -> GaugeGuard {
        let Gauge { now, peak } = gauge(self);
        let count = now.0.fetch_add(amount, Relaxed).wrapping_add(amount);
        let mut known = peak.get();
        while known < count {
            match peak.0.cmpxchg(known, count, Relaxed) {
                Ok(_) => break,
                Err(seen) => known = seen,
            }
        }
        GaugeGuard {
            counts: self.clone(),
            gauge,
            amount,
        }
    }
}

/// One object's share of a [`Gauge`].
pub(crate) struct GaugeGuard {
    counts: Arc<Counts>,
    gauge: fn(&Counts) -> &Gauge,
    amount: u64,
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        (self.gauge)(&self.counts)
            .now
            .0
            .add(self.amount.wrapping_neg(), Relaxed);
    }
}
