// SPDX-License-Identifier: GPL-2.0

//! The process and the cgroup of the current thread.

use core::ptr::NonNull;

use kernel::{
    fmt,
    prelude::*, //
};

use super::{
    cgroup::MAX_PATH,
    Cgroup,
    Escaped, //
};
use crate::bindings;

/// Identifies a process in a cgroup, uniquely since boot.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Process {
    cgroup_id: u64,
    /// The id of the process, not of the thread, in the initial namespace.
    pub(crate) pid: i32,
    /// When the process started, in nanoseconds of the monotonic clock.
    pub(crate) start_time: u64,
}

impl Process {
    /// Returns the process of the current thread. Does not sleep.
    pub(crate) fn current() -> Self {
        // SAFETY: The call reads a field of the leader of the current task's group.
        let start_time = unsafe { bindings::rdma_rs_current_start_time() };
        Self {
            cgroup_id: Cgroup::current().map_or(0, |cgroup| cgroup.id()),
            pid: super::current_process(),
            start_time,
        }
    }
}

/// The id and the name of a process, for a message.
#[derive(Clone, Copy)]
pub(crate) struct Caller {
    pid: i32,
    comm: [u8; 16],
}

impl Caller {
    /// Returns the process of the current thread. Does not sleep.
    pub(crate) fn current() -> Self {
        let mut comm = [0; 16];
        // SAFETY: The call writes at most the given length.
        unsafe { bindings::rdma_rs_current_comm(comm.as_mut_ptr(), comm.len()) };
        let pid = super::current_process();
        Self { pid, comm }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comm = CStr::from_bytes_until_nul(&self.comm).unwrap_or_default();
        out.write_fmt(fmt!(
            "pid={} process={}",
            self.pid,
            Escaped(comm.to_bytes())
        ))
    }
}

pub(super) fn until_nul(mut bytes: KVec<u8>) -> Result<KVec<u8>> {
    bytes.truncate(
        bytes
            .iter()
            .position(|&byte| byte == 0)
            .unwrap_or(bytes.len()),
    );
    let mut exact = KVec::new();
    exact.extend_from_slice(&bytes, GFP_KERNEL)?;
    Ok(exact)
}

/// The end of a process. The default stands for a process that lives.
#[derive(Clone, Copy, Default)]
pub(crate) struct Exit {
    /// When the process ended, in milliseconds since 1970.
    pub(crate) time_ms: u64,
    /// The signal that killed the process, or 0.
    pub(crate) signal: u8,
    /// The status that the process passed to `exit`, or 0.
    pub(crate) code: u8,
}

/// Learns how a process ends, and holds only its `struct pid`. Only [`ExitWatch::current`] sleeps.
///
/// # Invariants
///
/// This owns the pointer, which is from `rdma_rs_exit_watch_new`.
pub(crate) struct ExitWatch(NonNull<c_void>);

// SAFETY: Any task may free a watch.
unsafe impl Send for ExitWatch {}
// SAFETY: A shared reference changes only an atomic word of the watch.
unsafe impl Sync for ExitWatch {}

impl ExitWatch {
    /// Watches the current process. Fails only for lack of memory.
    pub(crate) fn current() -> Result<Self> {
        // SAFETY: The call takes its own reference to the id of the current process.
        let raw = unsafe { bindings::rdma_rs_exit_watch_new() };
        // INVARIANT: The call has made the watch.
        NonNull::new(raw).map(Self).ok_or(ENOMEM)
    }

    /// Returns how the process has ended. That is known once all its threads are exiting.
    pub(crate) fn exit(&self) -> Exit {
        // SAFETY: By the type invariant the watch is allocated.
        let end = unsafe { bindings::rdma_rs_exit_watch_read(self.0.as_ptr()) };
        Exit {
            time_ms: end >> 16,
            signal: end as u8 & 0x7f,
            code: (end >> 8) as u8,
        }
    }

    /// Returns the id that the process has or had in the current thread's namespace, or 0.
    pub(crate) fn visible_pid(&self) -> u32 {
        // SAFETY: By the type invariant the watch is allocated, and it holds the id.
        unsafe { bindings::rdma_rs_exit_watch_pid(self.0.as_ptr()) }
    }
}

impl Drop for ExitWatch {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the watch is ours to free.
        unsafe { bindings::rdma_rs_exit_watch_free(self.0.as_ptr()) }
    }
}

/// Returns the name of the current process, which can have any bytes. May sleep.
pub(crate) fn current_comm() -> Result<KVec<u8>> {
    let mut name = KVec::from_elem(0, 64, GFP_KERNEL)?;
    // SAFETY: The call writes at most the given length.
    unsafe { bindings::rdma_rs_current_comm(name.as_mut_ptr(), name.len()) };
    until_nul(name)
}

/// Returns a cgroup's `path` relative to the current cgroup namespace, or `None` if the cgroup is
/// outside that namespace. May sleep.
pub(crate) fn in_current_cgroup_ns(path: &[u8]) -> Result<Option<&[u8]>> {
    let mut root = KVec::from_elem(0, MAX_PATH, GFP_KERNEL)?;
    // SAFETY: The call writes at most the given length.
    let has_namespace =
        unsafe { bindings::rdma_rs_current_cgroup_ns_path(root.as_mut_ptr(), root.len()) };
    if !has_namespace {
        return Ok(None);
    }
    let root = until_nul(root)?;
    let root = root.strip_suffix(b"/").unwrap_or(&root);
    Ok(match path.strip_prefix(root) {
        Some([]) => Some(b"/"),
        Some(rest @ [b'/', ..]) => Some(rest),
        _ => None,
    })
}
