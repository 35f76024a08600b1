// SPDX-License-Identifier: GPL-2.0

//! What sysfs says of the module and of the PCI functions.

use std::{fs, io, os::unix::fs::MetadataExt, path::PathBuf};

use anyhow::{bail, Result};

use super::{names_in, read_line, Root};
use crate::model::card::Card;

const PCI: &str = "/sys/bus/pci/devices";
const MODULE: &str = "/sys/module/ionic_rdma_rs";
const MODULE_NAME: &str = "ionic_rdma_rs";
const PENSANDO: &str = "0x1dd8";
/// The first release of the module whose files this tool can read.
const NEEDS_MODULE: &str = "0.3.0";

pub const TOTALS_OFF: &str = "the totals by job are off; switch them on with: \
    echo 1 | sudo tee /sys/module/ionic_rdma_rs/parameters/job_totals";

fn folder_of(root: &Root, function: &str) -> PathBuf {
    root.join(PCI).join(function)
}

/// Returns the folder that has the function's RDMA device, in the network namespace of this sysfs.
pub(super) fn devices_folder(root: &Root, function: &str) -> PathBuf {
    folder_of(root, function).join("infiniband")
}

/// Returns the auxiliary device by which the Ethernet driver offers the function's RDMA.
fn offer(root: &Root, function: &str) -> Option<PathBuf> {
    let folder = folder_of(root, function);
    let mut names = names_in(&folder).into_iter();
    Some(folder.join(names.find(|name| name.starts_with("ionic.rdma."))?))
}

/// Returns the PCI functions that offer RDMA, whichever driver has them.
pub(super) fn offering_functions(root: &Root) -> Vec<String> {
    let mut functions = pensando_functions(root);
    functions.retain(|function| offer(root, function).is_some());
    functions
}

fn pensando_functions(root: &Root) -> Vec<String> {
    let vendor = |function: &str| read_line(&folder_of(root, function).join("vendor"));
    let mut functions = names_in(&root.join(PCI));
    functions.retain(|function| vendor(function).is_ok_and(|it| it == PENSANDO));
    functions
}

/// Returns whether the function's RDMA driver is ours, or `None` if it has none.
pub(super) fn has_our_driver(root: &Root, function: &str) -> Option<bool> {
    let module = fs::read_link(offer(root, function)?.join("driver/module")).ok()?;
    Some(module.ends_with(MODULE_NAME))
}

pub(super) fn is_virtual(root: &Root, function: &str) -> bool {
    folder_of(root, function).join("physfn").exists()
}

/// Returns the firmware's version. The module of 0.3.0 has it only in sysfs, which lacks the devices
/// of other network namespaces.
pub fn firmware_version(root: &Root, card: &Card) -> String {
    if card.port.status.has("firmware") {
        return card.port.status.text("firmware").into_owned();
    }
    let device = devices_folder(root, &card.function).join(&card.name);
    read_line(&device.join("fw_ver")).unwrap_or_default()
}

pub fn module_version(root: &Root) -> Option<String> {
    let module = root.join(MODULE);
    // The first release had no such file.
    let first = || module.join("initstate").exists().then(|| "0.1.0".into());
    read_line(&module.join("version")).ok().or_else(first)
}

/// Returns a number that differs each time that the module is loaded, and 0 while it is not.
pub fn module_instance(root: &Root) -> u64 {
    fs::metadata(root.join(MODULE)).map_or(0, |it| it.ino())
}

pub fn enable_totals(root: &Root) -> io::Result<()> {
    fs::write(root.join(MODULE).join("parameters/job_totals"), "1")
}

/// An upgrade of the package leaves the old module loaded.
pub(super) fn check_module_version(root: &Root) -> Result<()> {
    let numbers = |version: &str| -> Vec<u64> {
        let parts = version.split(|c: char| !c.is_ascii_digit());
        parts.flat_map(str::parse).collect()
    };
    match module_version(root) {
        Some(loaded) if numbers(&loaded) < numbers(NEEDS_MODULE) => bail!(
            "the loaded module is {loaded}, and this tool needs {NEEDS_MODULE}; when no job is \
             running, run: sudo rmmod ionic_rdma_rs && sudo modprobe ionic_rdma_rs"
        ),
        _ => Ok(()),
    }
}

/// Says why a function has no device of ours, or with `None` why none has.
pub(super) fn why_missing(root: &Root, function: Option<&str>) -> String {
    let mut functions = pensando_functions(root);
    functions.retain(|it| function.is_none_or(|wanted| wanted == it));
    let has_other_driver = |it: &String| has_our_driver(root, it) == Some(false);
    if functions.is_empty() {
        let place = function.map_or("on this host".to_owned(), |it| format!("at {it}"));
        format!("there is no AMD Pensando card {place}; check with: lspci -d 1dd8:")
    } else if functions.iter().any(has_other_driver) {
        let swap = "sudo rmmod ionic_rdma && sudo modprobe ionic_rdma_rs";
        format!("the card has another RDMA driver; run: {swap}")
    } else if !root.join(MODULE).exists() {
        "the driver is not loaded; run: sudo modprobe ionic_rdma_rs".to_owned()
    } else {
        "the driver is loaded but has no device; dmesg says why".to_owned()
    }
}
