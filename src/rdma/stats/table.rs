// SPDX-License-Identifier: GPL-2.0

//! The names of some counters, and the core's array of their values.

use core::{
    ptr,
    slice, //
};

use kernel::{
    prelude::*,
    str::CString, //
};

use crate::bindings;

/// The names of some counters, in order.
///
/// The core registers no device with a name that is repeated or is `lifespan`.
///
/// # Invariants
///
/// Each descriptor's name points into one of `names`. Optional counters come last.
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
    /// `EINVAL` if it is not optional and follows one that is, which sysfs would get wrong.
    pub(crate) fn push(&mut self, name: &CStr, optional: bool) -> Result {
        if !optional && self.descriptors.last().is_some_and(is_optional) {
            return Err(EINVAL);
        }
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

    /// Returns zeroed values with the optional ones off, or null if there are none or no memory.
    ///
    /// # Safety
    ///
    /// The table is neither changed nor dropped while the core reads names through the result.
    pub(super) unsafe fn alloc_values(&self) -> *mut bindings::rdma_hw_stats {
        // The driver decides how long values are reused. Sysfs still keeps them for a jiffy.
        const LIFESPAN_MS: c_ulong = 0;

        let Ok(count @ 1..) = c_int::try_from(self.descriptors.len()) else {
            return ptr::null_mut();
        };
        // SAFETY: There are `count` descriptors, which the caller keeps valid. Nobody else knows
        // the new values yet.
        unsafe {
            let descriptors = self.descriptors.as_ptr();
            let stats = bindings::rdma_alloc_hw_stats_struct(descriptors, count, LIFESPAN_MS);
            if !stats.is_null() {
                list_optional(stats, false);
            }
            stats
        }
    }
}

/// Sets whether netlink lists the optional counters of `stats`.
///
/// # Safety
///
/// `stats` is from [`Table::alloc_values`], its table is alive, and nobody else uses it now.
pub(super) unsafe fn list_optional(stats: *mut bindings::rdma_hw_stats, listed: bool) {
    const BITS: usize = c_ulong::BITS as usize;

    // SAFETY: The core has given `stats` a descriptor and a bit for each counter, and the caller
    // vouches that they are ours alone.
    let (descriptors, disabled) = unsafe {
        let count = (*stats).num_counters as usize;
        (
            slice::from_raw_parts((*stats).descs, count),
            slice::from_raw_parts_mut((*stats).is_disabled, count.div_ceil(BITS)),
        )
    };
    for (word, descriptors) in disabled.iter_mut().zip(descriptors.chunks(BITS)) {
        *word = descriptors.iter().rev().fold(0, |word, descriptor| {
            word << 1 | c_ulong::from(!listed && is_optional(descriptor))
        });
    }
}

/// Returns the values of `stats`.
///
/// # Safety
///
/// `stats` is from [`Table::alloc_values`], and nobody else uses its values during `'a`.
pub(super) unsafe fn values<'a>(stats: *mut bindings::rdma_hw_stats) -> &'a mut [u64] {
    // SAFETY: At least `num_counters` zeroed values follow the struct, and the caller lends them.
    unsafe {
        slice::from_raw_parts_mut(
            (&raw mut (*stats).value).cast(),
            (*stats).num_counters as usize,
        )
    }
}
