// SPDX-License-Identifier: GPL-2.0

//! The port of a RoCEv2 device, whose state is that of its network device until the device stops.

use kernel::{
    error::to_result,
    prelude::*,
    types::ScopeGuard, //
};

use super::{
    device::Device,
    object::errno,
    Driver,
    PORT, //
};
use crate::{
    bindings,
    os::net, //
};

/// RoCE has only the default partition.
pub(super) const PKEYS: u16 = 1;

pub(super) const fn add_operations<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.query_port = Some(query_callback::<T>);
    ops.get_port_immutable = Some(immutable_callback::<T>);
    ops.get_link_layer = Some(link_layer_callback);
    ops.query_pkey = Some(pkey_callback);
}

/// The largest path MTU whose packets fit in an Ethernet MTU of `bytes`.
fn path_mtu(bytes: u32) -> bindings::ib_mtu {
    // SAFETY: The call only does arithmetic.
    unsafe { bindings::rdma_rs_iboe_get_mtu(bytes.try_into().unwrap_or(c_int::MAX)) }
}

/// # Safety
///
/// Only the core calls this, as `query_port`.
unsafe extern "C" fn query_callback<T: Driver>(
    device: *mut bindings::ib_device,
    port: u32,
    out: *mut bindings::ib_port_attr,
) -> c_int {
    errno(|| {
        // SAFETY: The device is valid by the core's contract, and the call checks the port.
        let raw = unsafe { bindings::ib_device_get_netdev(device, port) };
        if raw.is_null() {
            return Err(ENODEV);
        }
        // SAFETY: This gives back the reference that came with `raw`.
        let reference = ScopeGuard::new(|| unsafe { bindings::rdma_rs_dev_put(raw) });
        // SAFETY: `reference` outlives the uses of `netdev`, which is the Ethernet device that the
        // registration set. By the core's contract `out` is zeroed and lent to us.
        let (netdev, out) = unsafe { (net::Device::from_raw(raw), &mut *out) };

        // SAFETY: By the core's contract the device is ours.
        let is_enabled = netdev.is_up() && !unsafe { Device::<T>::from_raw(device) }.has_stopped();
        let (state, physical) = match (is_enabled, netdev.has_carrier()) {
            (true, true) => (
                bindings::IB_PORT_ACTIVE,
                bindings::IB_PORT_PHYS_STATE_LINK_UP,
            ),
            (true, false) => (bindings::IB_PORT_DOWN, bindings::IB_PORT_PHYS_STATE_POLLING),
            (false, _) => (
                bindings::IB_PORT_DOWN,
                bindings::IB_PORT_PHYS_STATE_DISABLED,
            ),
        };
        out.state = state;
        out.phys_state = physical as u8;
        out.max_mtu = path_mtu(netdev.max_mtu());
        out.active_mtu = path_mtu(netdev.mtu()).min(out.max_mtu);
        drop(reference);

        out.gid_tbl_len = T::GIDS.into();
        out.set_ip_gids(1);
        out.pkey_tbl_len = PKEYS;
        out.max_msg_sz = 1 << 31;
        out.max_vl_num = 1;
        out.subnet_prefix = 0xfe80 << 48;
        // SAFETY: The device is valid by the core's contract, and both outputs are borrowed.
        to_result(unsafe {
            bindings::ib_get_eth_speed(device, port, &mut out.active_speed, &mut out.active_width)
        })
    })
}

/// # Safety
///
/// Only the core calls this, as `get_port_immutable`.
unsafe extern "C" fn immutable_callback<T: Driver>(
    _: *mut bindings::ib_device,
    _port: u32,
    out: *mut bindings::ib_port_immutable,
) -> c_int {
    // SAFETY: By the core's contract `out` is lent to us.
    let out = unsafe { &mut *out };
    out.core_cap_flags = bindings::RDMA_RS_CORE_PORT_ROCE_V2;
    out.pkey_tbl_len = PKEYS.into();
    out.gid_tbl_len = T::GIDS.into();
    out.max_mad_size = bindings::IB_MGMT_MAD_SIZE;
    0
}

extern "C" fn link_layer_callback(
    _: *mut bindings::ib_device,
    _: u32,
) -> bindings::rdma_link_layer {
    bindings::rdma_link_layer(bindings::RDMA_RS_LINK_LAYER_ETHERNET)
}

/// # Safety
///
/// Only the core calls this, as `query_pkey`.
unsafe extern "C" fn pkey_callback(
    _: *mut bindings::ib_device,
    port: u32,
    index: u16,
    out: *mut u16,
) -> c_int {
    if port != PORT || index >= PKEYS {
        return EINVAL.to_errno();
    }
    // SAFETY: By the core's contract `out` is lent to us.
    unsafe { out.write(bindings::IB_DEFAULT_PKEY_FULL as u16) };
    0
}
