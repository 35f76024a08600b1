// SPDX-License-Identifier: GPL-2.0

//! What some QPs have counted together.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
};

/// A total for each per-QP counter, which can be read without the engine's lock. Deltas are added
/// as they are read, so a QP that leaves takes nothing away.
pub(crate) struct Sum {
    totals: KVec<Atomic<u64>>,
    unread: Atomic<u64>,
}

fn saturating_add(total: &Atomic<u64>, amount: u64) {
    let mut old = 0u64;
    while let Err(found) = total.cmpxchg(old, old.saturating_add(amount), Relaxed) {
        old = found;
    }
}

impl Sum {
    /// Returns a sum of `counters` zeros. Fails only for lack of memory.
    pub(crate) fn new(counters: usize) -> Result<Arc<Self>> {
        let mut totals = KVec::with_capacity(counters, GFP_KERNEL)?;
        for _ in 0..counters {
            totals.push(Atomic::new(0), GFP_KERNEL)?;
        }
        let unread = Atomic::new(0);
        Ok(Arc::new(Self { totals, unread }, GFP_KERNEL)?)
    }

    /// Adds `amount` to the total at `index`, which stops at its maximum.
    pub(crate) fn add(&self, index: usize, amount: u64) {
        if let Some(total) = self.totals.get(index) {
            saturating_add(total, amount);
        }
    }

    /// Adds all that `other` has.
    pub(crate) fn add_all(&self, other: &Self) {
        for (index, total) in other.values().enumerate() {
            self.add(index, total);
        }
        self.add_unread(other.unread());
    }

    /// Returns the totals.
    pub(crate) fn values(&self) -> impl Iterator<Item = u64> + '_ {
        self.totals.iter().map(|total| total.load(Relaxed))
    }

    /// Notes that the totals may lack counts of `qps` more QPs.
    pub(crate) fn add_unread(&self, qps: u64) {
        saturating_add(&self.unread, qps);
    }

    /// Returns how many QPs have lost counts that belong in these totals.
    pub(crate) fn unread(&self) -> u64 {
        self.unread.load(Relaxed)
    }
}
