// SPDX-License-Identifier: GPL-2.0

//! The names of some counters, and the core's array of their values.
//!
//! Start with an empty [`Table`], and [`Table::push`] each name in the order of the values.

use core::{
    ops::Range,
    ptr,
    slice,
    time::Duration, //
};

use kernel::{
    prelude::*,
    str::CString, //
};

use crate::bindings;

/// The default `lifespan`, which is long enough for a pass over the files of a directory.
const LIFESPAN_MS: c_ulong = 40;

/// The names of some counters, in order.
///
/// The core registers no device with a name that is repeated or is `lifespan`.
///
/// # Invariants
///
/// Each descriptor's name points into one of `names`.
#[derive(Default)]
pub(crate) struct Table {
    descriptors: KVec<bindings::rdma_stat_desc>,
    names: KVec<CString>,
}

// SAFETY: The descriptors point only to strings that the table owns.
unsafe impl Send for Table {}
// SAFETY: Nothing changes through a shared reference.
unsafe impl Sync for Table {}

fn is_optional(descriptor: &bindings::rdma_stat_desc) -> bool {
    descriptor.flags & bindings::IB_STAT_FLAG_OPTIONAL != 0
}

impl Table {
    /// Adds a counter.
    ///
    /// # Errors
    ///
    /// `EINVAL` if a counter that is not optional follows an optional one, which sysfs would get
    /// wrong.
    pub(crate) fn push(&mut self, name: &CStr, optional: bool) -> Result {
        if !optional && self.descriptors.last().is_some_and(is_optional) {
            return Err(EINVAL);
        }
        self.push_anywhere(name, optional)
    }

    pub(in crate::rdma) fn push_anywhere(&mut self, name: &CStr, optional: bool) -> Result {
        let name = CString::try_from(name)?;
        let descriptor = bindings::rdma_stat_desc {
            name: name.as_char_ptr(),
            flags: u32::from(optional) * bindings::IB_STAT_FLAG_OPTIONAL,
            priv_: ptr::null(),
        };
        // INVARIANT: Moving a `CString` leaves its characters where they are.
        self.names.push(name, GFP_KERNEL)?;
        Ok(self.descriptors.push(descriptor, GFP_KERNEL)?)
    }

    /// Adds all the counters of `other`, even if that puts optional counters before others.
    pub(in crate::rdma) fn append(&mut self, other: &Self) -> Result {
        for (name, descriptor) in other.names.iter().zip(other.descriptors.iter()) {
            self.push_anywhere(name, is_optional(descriptor))?;
        }
        Ok(())
    }

    /// Returns the names, in order.
    pub(crate) fn names(&self) -> impl Iterator<Item = &CStr> + Clone {
        self.names.iter().map(|name| &**name)
    }

    pub(in crate::rdma) fn len(&self) -> usize {
        self.descriptors.len()
    }

    /// Returns zeroed values, or null without memory. Netlink shows only those in `listed`, and the
    /// optional ones among them only if `optional` is set.
    ///
    /// # Safety
    ///
    /// The table is neither changed nor dropped while the core reads names through the result.
    pub(in crate::rdma) unsafe fn alloc_values(
        &self,
        listed: Range<usize>,
        optional: bool,
    ) -> *mut bindings::rdma_hw_stats {
        let Ok(count) = c_int::try_from(self.len()) else {
            return ptr::null_mut();
        };
        // SAFETY: There are `count` descriptors, which the caller keeps valid. Nobody else knows
        // the new values yet.
        unsafe {
            let descriptors = self.descriptors.as_ptr();
            let stats = bindings::rdma_alloc_hw_stats_struct(descriptors, count, LIFESPAN_MS);
            if !stats.is_null() {
                self.list(stats, listed, optional);
            }
            stats
        }
    }

    /// Sets which of `stats` netlink lists, as [`Self::alloc_values`] does.
    ///
    /// # Safety
    ///
    /// `stats` is from [`Self::alloc_values`] of this table, and nobody else uses it now.
    pub(in crate::rdma) unsafe fn list(
        &self,
        stats: *mut bindings::rdma_hw_stats,
        listed: Range<usize>,
        optional: bool,
    ) {
        const BITS: usize = c_ulong::BITS as usize;

        // SAFETY: The core has given `stats` a bit for each counter, which the caller lends.
        let disabled =
            unsafe { slice::from_raw_parts_mut((*stats).is_disabled, self.len().div_ceil(BITS)) };
        disabled.fill(0);
        for (index, descriptor) in self.descriptors.iter().enumerate() {
            let is_listed = listed.contains(&index) && (optional || !is_optional(descriptor));
            disabled[index / BITS] |= c_ulong::from(!is_listed) << (index % BITS);
        }
    }
}

/// Returns the values of `stats` that are in `range`.
///
/// # Safety
///
/// `stats` is from [`Table::alloc_values`] of a table that has `range`, and nobody else uses those
/// values during `'a`.
pub(in crate::rdma) unsafe fn values<'a>(
    stats: *mut bindings::rdma_hw_stats,
    range: Range<usize>,
) -> &'a mut [u64] {
    // SAFETY: A zeroed value for each counter follows the struct, and the caller lends these.
    unsafe {
        let first = (&raw mut (*stats).value).cast::<u64>().add(range.start);
        slice::from_raw_parts_mut(first, range.len())
    }
}

/// Returns what the file `lifespan` says of `stats`.
///
/// # Safety
///
/// The core has not freed `stats`.
pub(in crate::rdma) unsafe fn lifespan(stats: *mut bindings::rdma_hw_stats) -> Duration {
    // SAFETY: The call reads one word of the values, atomically.
    Duration::from_millis(unsafe { bindings::rdma_rs_lifespan_ms(stats) }.into())
}
