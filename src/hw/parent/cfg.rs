// SPDX-License-Identifier: GPL-2.0

//! Reading the Ethernet driver's private structs, if it is the one that we were built for.

use kernel::{
    auxiliary,
    device::Bound,
    prelude::*, //
};

use crate::{
    bindings,
    os, //
};

/// The name of the auxiliary devices that the Ethernet driver makes, before their number.
const DEVICE_NAME: &[u8] = b"ionic.rdma.";

pub(super) fn read(device: &auxiliary::Device<Bound>) -> Result<bindings::ionic_rs_lif_cfg> {
    // SAFETY: The device is bound, and nothing renames an auxiliary device.
    let name = unsafe { os::device_name(device.as_ref()) };
    if !name.to_bytes().starts_with(DEVICE_NAME) {
        return Err(ENODEV);
    }
    // `auxiliary::Device` is a transparent wrapper.
    let raw = core::ptr::from_ref(device).cast_mut().cast();
    // SAFETY: The parent of a bound auxiliary device is bound, so it has a driver. The call reads
    // that driver's structs only in ways that cannot fault.
    let refusal = match unsafe { bindings::ionic_rs_judge_parent(raw) } {
        bindings::IONIC_RS_FITS => None,
        bindings::IONIC_RS_OUT_OF_TREE => Some(
            "the Ethernet driver is an out-of-tree module; load the kernel's own ionic, or use the RDMA driver that came with it",
        ),
        _ => Some(
            "the Ethernet driver is not the ionic.ko that ionic_rdma_rs was built for; rebuild ionic_rdma_rs against the installed kernel, and reboot if that is not the one that runs",
        ),
    };
    if let Some(why) = refusal {
        dev_err!(device.as_ref(), "{}\n", why);
        return Err(ENODEV);
    }

    let mut cfg: bindings::ionic_rs_lif_cfg = pin_init::zeroed();
    // SAFETY: The bus names a device after the module that adds it, and `ionic` embeds each of its
    // devices in an `ionic_aux_dev`. The build and the check above ensure that the layout matches.
    unsafe { bindings::ionic_rs_read_lif_cfg(raw, &mut cfg) };
    Ok(cfg)
}
