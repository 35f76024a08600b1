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

/// A total for each per-QP counter. Rises are added as they are read, so a QP that leaves takes
/// nothing away. It can be read without the engine.
pub(crate) struct Sum(KVec<Atomic<u64>>);

impl Sum {
    /// Returns `counters` zeros. It fails only for lack of memory.
    pub(crate) fn new(counters: usize) -> Result<Arc<Self>> {
        let mut totals = KVec::with_capacity(counters, GFP_KERNEL)?;
        for _ in 0..counters {
            totals.push(Atomic::new(0), GFP_KERNEL)?;
        }
        Ok(Arc::new(Self(totals), GFP_KERNEL)?)
    }

    /// Adds `rise` to the total at `index`, which stops at its maximum.
    pub(crate) fn add(&self, index: usize, rise: u64) {
        let Some(total) = self.0.get(index) else {
            return;
        };
        let mut old = 0u64;
        while let Err(found) = total.cmpxchg(old, old.saturating_add(rise), Relaxed) {
            old = found;
        }
    }

    /// Returns the totals.
    pub(crate) fn values(&self) -> impl Iterator<Item = u64> + '_ {
        self.0.iter().map(|total| total.load(Relaxed))
    }
}
