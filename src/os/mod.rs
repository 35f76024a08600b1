// SPDX-License-Identifier: GPL-2.0

//! What the `kernel` crate lacks.

mod cgroup;
mod coredump;
mod debug;
pub(crate) mod dma;
mod dma_pages;
mod dma_pool;
pub(crate) mod endian;
mod escaped;
mod event_count;
mod ids;
pub(crate) mod irq;
mod lock;
pub(crate) mod net;
pub(crate) mod netns;
mod no_io;
pub(crate) mod plain;
pub(crate) mod process;
mod quarantine;
mod ratelimit;
mod semaphore;
mod snapshot;
mod work;
mod xarray;

pub(crate) use cgroup::Cgroup;
pub(crate) use coredump::Coredump;
pub(crate) use debug::{
    debug_fmt,
    DebugMessage,
    DebugSite, //
};
pub(crate) use dma_pages::DmaPages;
pub(crate) use dma_pool::{
    DmaBlock,
    DmaPool, //
};
pub(crate) use escaped::Escaped;
pub(crate) use event_count::EventCount;
pub(crate) use ids::{
    Id,
    IdPool, //
};
pub(crate) use lock::{
    new_irq_lock,
    IrqLock,
    IrqLockGuard, //
};
pub(crate) use no_io::{
    NoIo,
    NoIoGuard, //
};
pub(crate) use quarantine::Quarantine;
pub(crate) use ratelimit::RateLimit;
pub(crate) use semaphore::Semaphore;
pub(crate) use snapshot::{
    SnapshotDir,
    Text, //
};
pub(crate) use work::{
    Work,
    WorkHandler,
    Workqueue, //
};
pub(crate) use xarray::XArray;

use core::time::Duration;

use kernel::{
    device::Device,
    prelude::*,
    time::{
        msecs_to_jiffies,
        Delta,
        Jiffies, //
    },
};

use crate::bindings;

/// Returns the error for an operation that the device does not have.
pub(crate) fn unsupported() -> Error {
    Error::from_errno(-(bindings::EOPNOTSUPP as c_int))
}

/// Returns the error for a command that the firmware does not know.
pub(crate) fn unknown_request() -> Error {
    Error::from_errno(-(bindings::EBADRQC as c_int))
}

/// Returns the name of a device.
///
/// # Safety
///
/// The device has been added, and is not renamed while it is borrowed: that would free the name.
pub(crate) unsafe fn device_name(device: &Device) -> &CStr {
    // `Device` is a transparent wrapper.
    let raw = core::ptr::from_ref(device).cast();
    // SAFETY: The device is borrowed, and the caller vouches for its name.
    unsafe { CStr::from_char_ptr(bindings::rdma_rs_dev_name(raw)) }
}

/// Returns the id of the process that the current thread belongs to.
pub(crate) fn current_process() -> i32 {
    // SAFETY: The call reads a field of the current task.
    unsafe { bindings::rdma_rs_current_tgid() }
}

/// Returns the host's id of the user that the current thread runs for. A kernel thread has none.
pub(crate) fn current_user() -> Option<u32> {
    let mut uid = 0;
    // SAFETY: The call reads fields of the current task, and writes one `u32`.
    let is_user = unsafe { bindings::rdma_rs_current_user(&mut uid) };
    if !is_user {
        return None;
    }
    Some(uid)
}

/// Returns whether the current thread runs for the host's root, with `CAP_SYS_ADMIN`.
pub(crate) fn is_host_root() -> bool {
    // SAFETY: The call reads the current task's credentials.
    unsafe { bindings::rdma_rs_current_is_host_root() }
}

/// Returns whether the current thread has a fatal signal pending.
pub(crate) fn is_killed() -> bool {
    // SAFETY: The call reads fields of the current task.
    unsafe { bindings::rdma_rs_fatal_signal_pending() }
}

/// Returns the time of day, in milliseconds since 1970.
pub(crate) fn real_ms() -> i64 {
    // SAFETY: The call has no preconditions, and the offset is one of the kernel's.
    let nanoseconds = unsafe { bindings::ktime_get_with_offset(bindings::tk_offsets_TK_OFFS_REAL) };
    nanoseconds / 1_000_000
}

/// Returns the time of `CLOCK_MONOTONIC`.
pub(crate) fn monotonic() -> Duration {
    // SAFETY: The call has no preconditions.
    Duration::from_nanos(unsafe { bindings::ktime_get() }.unsigned_abs())
}

/// Lets other tasks run during a long loop. May sleep.
pub(crate) fn reschedule() {
    // SAFETY: `cond_resched` takes nothing, and asks only for a context that may sleep.
    unsafe { bindings::rdma_rs_cond_resched() }
}

/// Rounds up, so that a wait is never cut short.
fn jiffies(delta: Delta) -> Jiffies {
    let millis = delta.as_micros_ceil().max(0).unsigned_abs().div_ceil(1000);
    msecs_to_jiffies(millis.try_into().unwrap_or(u32::MAX))
}
