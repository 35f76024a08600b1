// SPDX-License-Identifier: GPL-2.0

//! Who has created a QP: a process in a cgroup, or a kernel module.

use kernel::{
    fmt,
    prelude::*,
    sync::Arc, //
};

use super::lineage::Lineage;
use crate::os::{
    self,
    process::{
        self,
        Exit,
        ExitWatch,
        Process, //
    },
    Cgroup,
    Escaped, //
};

/// What tells one owner from another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum OwnerKey {
    Process(Process),
    /// The start of a module's name.
    Module([u8; 24]),
}

impl OwnerKey {
    /// Returns the key of the module called `kern_name`, or else of the current process.
    pub(super) fn new(kern_name: Option<&CStr>) -> Self {
        match kern_name.map(CStr::to_bytes) {
            Some(name) => Self::Module(core::array::from_fn(|at| {
                name.get(at).copied().unwrap_or(0)
            })),
            None => Self::Process(Process::current()),
        }
    }
}

/// An owner as it was when it created its first QP.
pub(super) struct Owner {
    pub(super) key: OwnerKey,
    pub(super) lineage: Lineage,
    /// The name of the process or of the module.
    pub(super) name: KVec<u8>,
    /// The path of the cgroup.
    pub(super) cgroup: KVec<u8>,
    /// The user's id in the initial namespace, or 0 for the kernel.
    pub(super) uid: u32,
    /// Watches for the end of the process. A module has no watch.
    pub(super) watch: Option<ExitWatch>,
}

impl Owner {
    /// Describes the module called `name`.
    pub(super) fn module(key: OwnerKey, name: &CStr) -> Result<Arc<Self>> {
        let mut owner = Self {
            key,
            lineage: Lineage::of_module(name.to_bytes()),
            name: KVec::new(),
            cgroup: KVec::new(),
            uid: 0,
            watch: None,
        };
        owner.name.extend_from_slice(name.to_bytes(), GFP_KERNEL)?;
        Ok(Arc::new(owner, GFP_KERNEL)?)
    }

    /// Describes the current process, which is in `cgroup`.
    pub(super) fn current(key: OwnerKey, cgroup: Option<&Cgroup>) -> Result<Arc<Self>> {
        let owner = Self {
            key,
            lineage: cgroup.map_or(Lineage::default(), Lineage::of),
            name: process::current_comm()?,
            cgroup: cgroup.map_or(Ok(KVec::new()), Cgroup::path)?,
            uid: os::current_user().unwrap_or(0),
            watch: Some(ExitWatch::current()?),
        };
        Ok(Arc::new(owner, GFP_KERNEL)?)
    }

    /// Returns the path of the cgroup's ancestor at `level`, which is empty for the kernel.
    pub(super) fn ancestor(&self, level: usize) -> &[u8] {
        let mut slashes = (0..)
            .zip(self.cgroup.iter())
            .filter(|(_, &byte)| byte == b'/');
        let end = slashes
            .nth(level)
            .map_or(self.cgroup.len(), |(at, _)| usize::max(at, 1));
        self.cgroup.get(..end).unwrap_or_default()
    }

    /// Returns how the process has ended, which is the default if it has not.
    pub(super) fn exit(&self) -> Exit {
        self.watch.as_ref().map(ExitWatch::exit).unwrap_or_default()
    }

    /// Returns when the process started, in milliseconds of the monotonic clock, or 0 for the
    /// kernel.
    pub(super) fn start_ms(&self) -> u64 {
        match self.key {
            OwnerKey::Process(process) => process.start_time / 1_000_000,
            OwnerKey::Module(_) => 0,
        }
    }

    /// Returns the id of the process, or 0 for the kernel.
    pub(super) fn pid(&self) -> i32 {
        match self.key {
            OwnerKey::Process(process) => process.pid,
            OwnerKey::Module(_) => 0,
        }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = Escaped(&self.name);
        let cgroup = Escaped(&self.cgroup);
        out.write_fmt(fmt!(
            "pid={} process={} cgroup={}",
            self.pid(),
            name,
            cgroup
        ))
    }
}
