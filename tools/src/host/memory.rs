// SPDX-License-Identifier: GPL-2.0

//! How much memory this process may use, so that it can stop before the kernel ends it.

use std::{fs, path::Path};

use nix::sys::resource::{getrlimit, Resource};

use super::{read_line, Root};

pub struct Allowance {
    root: Root,
    /// In bytes, as is `mapped`.
    resident: u64,
    mapped: u64,
}

/// Returns the bytes of a line such as `VmRSS: 12 kB`.
fn bytes_of(text: &str, key: &str) -> Option<u64> {
    let line = text.lines().find_map(|line| line.strip_prefix(key))?;
    let kib: u64 = line.split_whitespace().next()?.parse().ok()?;
    Some(kib * 1024)
}

/// Returns the least `memory.max` of this process's cgroup and of those above it.
fn cgroup_limit(root: &Root) -> Option<u64> {
    let cgroups = fs::read_to_string(root.join("/proc/self/cgroup")).ok()?;
    let own = cgroups.lines().find_map(|line| line.strip_prefix("0::"))?;
    let limit = |cgroup: &Path| {
        let file = root.join(&format!("/sys/fs/cgroup{}/memory.max", cgroup.display()));
        read_line(&file).ok()?.parse().ok()
    };
    Path::new(own).ancestors().filter_map(limit).min()
}

impl Allowance {
    /// Allows `most` bytes, or less if the host has less to give.
    pub fn new(root: Root, most: u64) -> Self {
        let meminfo = fs::read_to_string(root.join("/proc/meminfo")).unwrap_or_default();
        let limits = [bytes_of(&meminfo, "MemAvailable:"), cgroup_limit(&root)];
        // A quarter is left for the work on what has been read.
        let resident = limits.into_iter().flatten().map(|limit| limit / 4 * 3);
        let limits = [Resource::RLIMIT_AS, Resource::RLIMIT_DATA].map(getrlimit);
        // All vectors may double between two looks.
        let mapped = limits.into_iter().flatten().map(|(soft, _)| soft / 2);
        Self {
            root,
            resident: resident.fold(most, u64::min),
            mapped: mapped.fold(u64::MAX, u64::min),
        }
    }

    /// Returns the limit that the process has passed, if any.
    pub fn passed(&self) -> Option<u64> {
        let status = fs::read_to_string(self.root.join("/proc/self/status")).ok()?;
        let limits = [("VmRSS:", self.resident), ("VmSize:", self.mapped)];
        let is_passed = |&(key, limit): &(&str, u64)| bytes_of(&status, key) > Some(limit);
        limits.into_iter().find(is_passed).map(|(_, limit)| limit)
    }
}

#[cfg(test)]
mod tests {
    use std::{env, process};

    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn the_least_of_the_stated_limit_the_free_memory_and_the_cgroups_holds() {
        let root = Root(env::temp_dir().join(format!("allowance-{}", process::id())));
        let write = |path: &str, text: String| {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        };
        write("/proc/self/status", "VmRSS:\t  102400 kB\n".to_owned());
        write("/proc/self/cgroup", "0::/user/login\n".to_owned());
        write("/sys/fs/cgroup/user/login/memory.max", "max\n".to_owned());
        for (most, free, cgroup, expected) in [
            (100, 200, 200, None),
            (99, 200, 200, Some(99)),
            (100, 120, 200, Some(90)),
            (100, 200, 80, Some(60)),
        ] {
            write("/proc/meminfo", format!("MemAvailable: {} kB", free * 1024));
            write("/sys/fs/cgroup/user/memory.max", (cgroup * MIB).to_string());
            let passed = Allowance::new(root.clone(), most * MIB).passed();
            assert_eq!(passed.map(|it| it / MIB), expected);
        }
        fs::remove_dir_all(root.0).unwrap();
    }
}
