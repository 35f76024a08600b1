// SPDX-License-Identifier: GPL-2.0

//! The RDMA devices whose QPs the caller may list, in whichever network namespace they are.
//!
//! Netlink and sysfs show a device only in its own namespace. So for a card that a pod has, a thread
//! enters that namespace and opens both. They stay usable after the thread has ended.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File},
    io,
    net::Ipv6Addr,
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{anyhow, ensure, Result};
use nix::{
    mount::{mount, MsFlags},
    sched::{setns, unshare, CloneFlags},
    unistd::geteuid,
};

use super::{
    background::side_by_side,
    cards::{self, no_such_device, PATIENCE, TOO_SLOW},
    cause, ethtool, names_in,
    nldev::Nldev,
    read_line, sysfs, Root,
};
use crate::model::{card::is_wanted, job::is_number, sample::ListedQp};

const OWN_NAMESPACE: &str = "/proc/self/ns/net";
/// The inode of the host's own network namespace, from `nsfs.h`.
const NET_NS_INIT_INO: u64 = 0xEFFF_FFF9;
const NO_TEXT: Option<&str> = None;

pub struct Device {
    pub function: String,
    pub name: String,
    index: u32,
    netlink: Nldev,
    /// The device's folder in the sysfs of its namespace.
    folder: File,
}

/// What sysfs says of a device.
pub struct Port {
    pub guid: String,
    pub has_link: bool,
    /// The link's speed, or 0 without a link.
    pub speed_mbps: u64,
    pub addresses: Vec<String>,
}

impl Device {
    /// Opens a function's device, if the calling thread's namespace has it.
    fn open(root: &Root, function: &str) -> io::Result<Option<Self>> {
        let folder = sysfs::devices_folder(root, function);
        let Some(name) = names_in(&folder).pop() else {
            return Ok(None);
        };
        let netlink = Nldev::open()?;
        let Some((_, index)) = netlink.devices()?.into_iter().find(|it| it.0 == name) else {
            return Ok(None);
        };
        Ok(Some(Self {
            function: function.to_owned(),
            folder: File::open(folder.join(&name))?,
            name,
            index,
            netlink,
        }))
    }

    fn folder(&self) -> PathBuf {
        PathBuf::from(format!("/proc/self/fd/{}", self.folder.as_raw_fd()))
    }

    pub fn open_rings(&self) -> io::Result<File> {
        File::open(self.folder().join("rings"))
    }

    /// Returns the counts of the device's Ethernet port, if that is in the device's namespace.
    pub fn mac_counts(&self) -> Option<ethtool::MacCounts> {
        let netdev = names_in(&self.folder().join("device/net")).pop()?;
        ethtool::mac_counts(self.netlink.0.as_fd(), &netdev)
    }

    pub fn port(&self) -> Result<Port> {
        let folder = self.folder();
        let read = |name: &str| read_line(&folder.join(name));
        let gone = |error| anyhow!("the device has gone: {}", cause(&error));
        let address = |index: &String| {
            let gid: Ipv6Addr = read(&format!("ports/1/gids/{index}")).ok()?.parse().ok()?;
            (!gid.is_unspecified()).then(|| gid.to_canonical().to_string())
        };
        let indices = names_in(&folder.join("ports/1/gids"));
        let has_link = read("ports/1/state").map_err(gone)?.contains("ACTIVE");
        // The file has a text such as `100 Gb/sec (4X EDR)`, also without a link.
        let rate = read("ports/1/rate").ok().filter(|_| has_link);
        let gbps: Option<f64> = rate.and_then(|it| it.split(' ').next()?.parse().ok());
        Ok(Port {
            guid: read("node_guid").map_err(gone)?,
            has_link,
            speed_mbps: (gbps.unwrap_or(0.0) * 1000.0) as u64,
            addresses: indices.iter().filter_map(address).collect(),
        })
    }
}

/// Lists the RC QPs of each device, side by side.
pub fn list_qps(devices: &[Arc<Device>]) -> Vec<Result<Vec<ListedQp>>> {
    let list = |device: Arc<Device>| {
        let qps = device.netlink.qps(device.index);
        qps.map_err(|error| anyhow!("its QPs cannot be listed: {}", cause(&error)))
    };
    let lists = side_by_side(
        devices.to_vec(),
        Duration::ZERO,
        Instant::now() + PATIENCE,
        list,
    );
    let in_time = |list: Option<_>| list.unwrap_or_else(|| Err(anyhow!(TOO_SLOW)));
    lists.into_iter().map(in_time).collect()
}

/// The devices that were found, and why each of the others is left out, by its name.
#[derive(Default)]
pub struct Found {
    pub devices: Vec<Arc<Device>>,
    pub left_out: BTreeMap<String, String>,
}

/// Finds the `wanted` devices: those of the caller's namespace, and for the node's root all others.
pub fn find(root: &Root, wanted: &[String]) -> Result<Found> {
    sysfs::check_module_version(root)?;
    let mut ours = sysfs::offering_functions(root);
    ours.retain(|function| sysfs::has_our_driver(root, function) == Some(true));
    ensure!(!ours.is_empty(), sysfs::why_missing(root, None));

    let sees_all = is_root_of_node();
    let mut found = Found::default();
    let mut known = BTreeMap::new();
    let mut elsewhere = BTreeMap::new();
    for function in ours {
        let name = match names_in(&sysfs::devices_folder(root, &function)).pop() {
            Some(name) => name,
            None if sees_all => {
                let card = cards::read_one(root, &function, &[], &[]);
                card.map_or(function.clone(), |card| card.name)
            }
            None => continue,
        };
        known.insert(function.clone(), name.clone());
        if !is_wanted(wanted, &name, &function) {
            continue;
        }
        match Device::open(root, &function) {
            Ok(Some(device)) => found.devices.push(Arc::new(device)),
            Ok(None) => {
                elsewhere.insert(function, name);
            }
            Err(error) => {
                found
                    .left_out
                    .insert(name, format!("it cannot be opened: {}", cause(&error)));
            }
        }
    }
    ensure!(
        !known.is_empty(),
        "this network namespace has no device; run this in the job's, or as root on the node"
    );
    for name in wanted {
        if !known.contains_key(name) && !known.values().any(|it| it == name) {
            let problem = no_such_device(name, known.values().map(String::as_str));
            found.left_out.insert(name.clone(), problem);
        }
    }

    search_namespaces(root, elsewhere, &mut found);
    found.devices.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(found)
}

fn inode(namespace: &Path) -> Option<u64> {
    Some(fs::metadata(namespace).ok()?.ino())
}

fn is_root_of_node() -> bool {
    geteuid().is_root() && inode(Path::new(OWN_NAMESPACE)) == Some(NET_NS_INIT_INO)
}

/// Returns a file for each other network namespace that has a name or a process.
fn other_namespaces(root: &Root) -> impl Iterator<Item = PathBuf> + '_ {
    let named = names_in(&root.join("/run/netns")).into_iter();
    let named = named.map(|name| format!("/run/netns/{name}"));
    let pids = names_in(&root.join("/proc")).into_iter();
    let of_processes = pids.filter(|it| is_number(it));
    let of_processes = of_processes.map(|pid| format!("/proc/{pid}/ns/net"));
    let mut seen: HashSet<u64> = inode(Path::new(OWN_NAMESPACE)).into_iter().collect();
    let files = named.chain(of_processes).map(|file| root.join(&file));
    files.filter(move |file| inode(file).is_some_and(|it| seen.insert(it)))
}

/// Looks for the devices of `missing`, which has their names by their functions.
fn search_namespaces(root: &Root, mut missing: BTreeMap<String, String>, found: &mut Found) {
    if missing.is_empty() {
        return;
    }
    let mut problem = "no network namespace that can be seen has its device".to_owned();
    for namespace in other_namespaces(root) {
        let opened = thread::scope(|scope| {
            let thread = scope.spawn(|| open_in(root, &namespace, &missing));
            thread.join().expect("the thread has not panicked")
        });
        match opened {
            Ok(devices) => {
                missing.retain(|function, _| devices.iter().all(|it| it.function != *function));
                found.devices.extend(devices.into_iter().map(Arc::new));
            }
            // The namespace has ended meanwhile.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => problem = format!("cannot enter its namespace: {}", cause(&error)),
        }
        if missing.is_empty() {
            return;
        }
    }
    let names = missing.into_values();
    found.left_out.extend(names.map(|it| (it, problem.clone())));
}

/// Moves the calling thread into `namespace` for good, and opens those of `missing` that are there.
fn open_in(
    root: &Root,
    namespace: &Path,
    missing: &BTreeMap<String, String>,
) -> io::Result<Vec<Device>> {
    setns(File::open(namespace)?, CloneFlags::CLONE_NEWNET)?;
    if Nldev::open()?.devices()?.is_empty() {
        return Ok(Vec::new());
    }
    // A sysfs shows the namespace of whoever has mounted it. No other thread sees this mount.
    let sys = root.join("/sys");
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(NO_TEXT, &sys, NO_TEXT, MsFlags::MS_PRIVATE, NO_TEXT)?;
    mount(
        Some("sysfs"),
        &sys,
        Some("sysfs"),
        MsFlags::MS_RDONLY,
        NO_TEXT,
    )?;
    let opened = missing.keys().map(|function| Device::open(root, function));
    opened.filter_map(Result::transpose).collect()
}
