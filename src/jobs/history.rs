// SPDX-License-Identifier: GPL-2.0

//! The totals and records of each PCI function. They stay until the module is unloaded.
//!
//! When the firmware restarts, the Ethernet driver removes the auxiliary device, and later adds
//! another. The new RDMA device goes on with the [`History`] of the old one.

use kernel::{
    new_mutex,
    prelude::*,
    str::CString,
    sync::{
        Arc,
        Mutex, //
    },
};

use super::{
    cause::Cause,
    ends::Ends,
    ledger::Ledger,
    owner::OwnerKey,
    records::{
        LogBudget,
        Records, //
    },
    report::{
        Ended,
        Report, //
    },
};
use crate::{
    os,
    stats::{
        Column,
        Stats,
        Sum, //
    },
};

kernel::sync::global_lock! {
    // SAFETY: `Histories::new` initialises the lock before any card is probed.
    unsafe(uninit) static ALL: Mutex<KVec<Arc<History>>> = KVec::new();
}

/// Owns the history of every PCI function. It must outlive the driver's registration.
pub(crate) struct Histories(());

impl Histories {
    /// # Safety
    ///
    /// The module calls this once, before it registers its driver.
    pub(crate) unsafe fn new() -> Self {
        // SAFETY: The caller makes this the first use of the lock.
        unsafe { ALL.init() };
        Self(())
    }
}

impl Drop for Histories {
    fn drop(&mut self) {
        *ALL.lock() = KVec::new();
    }
}

/// The failures of a function's QPs.
pub(super) struct Failures {
    pub(super) records: Records<OwnerKey, Report>,
    /// In the order of [`Cause::ALL`].
    pub(super) by_cause: [u64; Cause::ALL.len()],
    pub(super) log: LogBudget,
}

/// What is known of the QPs that one PCI function has had.
#[pin_data]
pub(super) struct History {
    function: CString,
    /// When the function's first device was probed, in milliseconds of the monotonic clock.
    pub(super) since: u64,
    /// The per-QP counters, in the order of the values in the totals and the records.
    #[pin]
    columns: Mutex<KVec<Column>>,
    #[pin]
    pub(super) ledger: Mutex<Ledger>,
    #[pin]
    pub(super) failures: Mutex<Failures>,
    #[pin]
    pub(super) ended: Mutex<Ends<Ended>>,
    /// When the link was last lost, in milliseconds since 1970. The oldest is first, and 0 is no
    /// loss.
    #[pin]
    pub(super) link_lost_at: Mutex<[i64; 8]>,
}

impl History {
    /// Returns the history of `function` for its new device, whose counters are `stats`.
    ///
    /// May sleep, and fails only for lack of memory.
    pub(super) fn open(function: &CStr, stats: &Stats) -> Result<Arc<Self>> {
        let mut all = ALL.lock();
        all.reserve(1, GFP_KERNEL)?;
        // Take the history out first. If its conversion fails halfway, it must be dropped.
        let place = all.iter().position(|it| *it.function == *function);
        let history = match place.and_then(|place| all.remove(place).ok()) {
            Some(history) => history,
            None => Self::new(function)?,
        };
        history.convert(stats)?;
        all.push(history.clone(), GFP_KERNEL)?;
        Ok(history)
    }

    fn new(function: &CStr) -> Result<Arc<Self>> {
        let failures = Failures {
            records: Records::new(),
            by_cause: Default::default(),
            log: LogBudget::default(),
        };
        let history = try_pin_init!(Self {
            function: function.try_into()?,
            since: os::monotonic().as_millis() as u64,
            columns <- new_mutex!(KVec::new()),
            ledger <- new_mutex!(Ledger::new()?),
            failures <- new_mutex!(failures),
            ended <- new_mutex!(Ends::new()),
            link_lost_at <- new_mutex!([0; 8]),
        });
        Arc::pin_init(history, GFP_KERNEL)
    }

    /// Reorders all values for the counters of `stats`, since a new firmware can have another
    /// table. Counters are matched by name.
    fn convert(&self, stats: &Stats) -> Result {
        let mut columns = self.columns.lock();
        let mut old_places = KVec::new();
        for column in stats.qp_columns() {
            let place = columns.iter().position(|old| old.name == column.name);
            old_places.push(place, GFP_KERNEL)?;
        }
        let convert = |values: &mut KVec<u64>| -> Result {
            let old = core::mem::take(values);
            // An empty list stands for values that are not known.
            for place in old_places.iter().filter(|_| !old.is_empty()) {
                let value = place.and_then(|place| old.get(place));
                values.push(value.copied().unwrap_or(0), GFP_KERNEL)?;
            }
            Ok(())
        };
        for entry in self.failures.lock().records.in_order() {
            convert(&mut entry.record.totals)?;
            convert(&mut entry.record.earlier)?;
        }
        for (_, ended) in self.ended.lock().0.iter_mut() {
            convert(&mut ended.totals)?;
        }

        let mut ledger = self.ledger.lock();
        for totals in ledger.all_totals() {
            let sum = Sum::new(old_places.len())?;
            for (old_place, value) in totals.sum.values().enumerate() {
                if let Some(place) = old_places.iter().position(|&it| it == Some(old_place)) {
                    sum.add(place, value);
                }
            }
            sum.add_unread(totals.sum.unread());
            totals.sum = sum;
        }
        stats.count_for_no_peer(ledger.peers.other.sum.clone());

        columns.clear();
        Ok(columns.extend_from_slice(stats.qp_columns(), GFP_KERNEL)?)
    }
}
