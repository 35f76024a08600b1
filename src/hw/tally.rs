// SPDX-License-Identifier: GPL-2.0

//! What only the driver sees, counted without locks.

use kernel::sync::{
    atomic::{
        Atomic,
        Relaxed, //
    },
    Arc, //
};

use crate::fw::eqe::Event;

/// A number of events.
pub(crate) struct Count(Atomic<u64>);

impl Default for Count {
    fn default() -> Self {
        Self(Atomic::new(0))
    }
}

impl Count {
    #[inline]
    pub(crate) fn add(&self, events: u64) {
        self.0.add(events, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A [`Count`] on the data path, which costs nothing but a test while it is off.
pub(crate) struct Optional {
    on: Atomic<bool>,
    count: Count,
}

impl Default for Optional {
    fn default() -> Self {
        Self {
            on: Atomic::new(false),
            count: Count::default(),
        }
    }
}

impl Optional {
    #[inline]
    pub(crate) fn add(&self, events: u64) {
        if self.on.load(Relaxed) {
            self.count.add(events);
        }
    }

    pub(crate) fn switch(&self, on: bool) {
        self.on.store(on, Relaxed);
    }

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
    pub(crate) fn now(&self) -> u64 {
        self.now.get()
    }

    pub(crate) fn peak(&self) -> u64 {
        self.peak.get()
    }
}

/// The counts of one card.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) pds: Gauge,
    pub(crate) ahs: Gauge,
    pub(crate) qps: Gauge,
    pub(crate) cqs: Gauge,
    pub(crate) mrs: Gauge,
    pub(crate) mws: Gauge,
    /// The pages of the regions of processes, whatever their size.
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
    pub(crate) eq_overruns: Count,

    pub(crate) cq_errors: Count,
    pub(crate) qp_fatal_errors: Count,
    pub(crate) qp_request_errors: Count,
    pub(crate) qp_access_errors: Count,

    /// Requests posted to the send queues of kernel QPs.
    pub(crate) sends: Optional,
    /// Requests posted to the receive queues of kernel QPs.
    pub(crate) receives: Optional,
}

impl Tally {
    pub(super) fn count_event(&self, event: Event) {
        match event {
            Event::CqError => self.cq_errors.add(1),
            Event::QpFatal => self.qp_fatal_errors.add(1),
            Event::QpRequestError => self.qp_request_errors.add(1),
            Event::QpAccessError => self.qp_access_errors.add(1),
            Event::CqNotify | Event::SqDrained | Event::QpEstablished | Event::QpLastWqe => {}
        }
    }

    /// Counts one object in `gauge` for as long as the result lives.
    pub(crate) fn live(self: &Arc<Self>, gauge: fn(&Self) -> &Gauge) -> Live {
        self.live_many(gauge, 1)
    }

    pub(super) fn live_many(self: &Arc<Self>, gauge: fn(&Self) -> &Gauge, amount: u64) -> Live {
        let Gauge { now, peak } = gauge(self);
        let count = now.0.fetch_add(amount, Relaxed).wrapping_add(amount);
        let mut known = peak.get();
        while known < count {
            known = peak
                .0
                .cmpxchg(known, count, Relaxed)
                .map_or_else(|seen| seen, |_| count);
        }
        Live {
            tally: self.clone(),
            gauge,
            amount,
        }
    }
}

/// One object's share of a [`Gauge`].
pub(crate) struct Live {
    tally: Arc<Tally>,
    gauge: fn(&Tally) -> &Gauge,
    amount: u64,
}

impl Drop for Live {
    fn drop(&mut self) {
        (self.gauge)(&self.tally)
            .now
            .0
            .fetch_sub(self.amount, Relaxed);
    }
}
