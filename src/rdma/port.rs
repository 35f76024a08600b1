// SPDX-License-Identifier: GPL-2.0

//! The port of a RoCEv2 device.
//!
//! Implement [`Operations`]. If the port has a network device, `query_port` can return what
//! [`Port::query_netdev`] finds.

use kernel::{
    error::to_result,
    prelude::*,
    types::ScopeGuard, //
};

use super::{
    device::{
        self,
        Device,
        PKEYS, //
    },
    object::errno,
    PORT, //
};
use crate::{
    bindings,
    os::net, //
};

/// The verbs of the port.
#[vtable]
pub(crate) trait Operations: device::Operations {
    /// The number of entries in the GID table, which the core keeps.
    const GID_TBL_LEN: u16;
    /// The longest message, in bytes.
    const MAX_MSG_SZ: u32;

    /// Returns the state of the port.
    fn query_port(&self, port: &Port<'_>) -> Result<PortAttr>;
}

core_enum! {
    /// The physical state of a port. Its logical state is ACTIVE if the link is up, and else DOWN.
    PhysState {
        Disabled = IB_PORT_PHYS_STATE_DISABLED,
        Polling = IB_PORT_PHYS_STATE_POLLING,
        LinkUp = IB_PORT_PHYS_STATE_LINK_UP,
    }
}

/// The part of `struct ib_port_attr` that differs between RoCE ports.
pub(crate) struct PortAttr {
    /// Whether the port is enabled and has a link.
    pub(crate) phys_state: PhysState,
    /// The Ethernet MTU now, in bytes.
    pub(crate) mtu: u32,
    /// The largest Ethernet MTU, in bytes.
    pub(crate) max_mtu: u32,
    /// The speed of one lane, as an `enum ib_port_speed`.
    pub(crate) active_speed: u16,
    /// The number of lanes, as an `enum ib_port_width`.
    pub(crate) active_width: u8,
}

impl PortAttr {
    /// A port that is switched off, with one lane of the lowest speed.
    pub(crate) const DISABLED: Self = Self {
        phys_state: PhysState::Disabled,
        mtu: 1500,
        max_mtu: 1500,
        active_speed: bindings::IB_SPEED_SDR as u16,
        active_width: bindings::IB_WIDTH_1X as u8,
    };
}

/// The port that the core is asking about.
pub(crate) struct Port<'a> {
    device: &'a Device<()>,
    number: u32,
}

impl Port<'_> {
    /// Returns the state of the port's network device. May sleep.
    ///
    /// # Errors
    ///
    /// `ENODEV` if the port has no network device, or no longer has one.
    pub(crate) fn query_netdev(&self) -> Result<PortAttr> {
        let device = self.device.as_raw();
        let port = self.number;
        // SAFETY: The device is borrowed, and the call checks the port.
        let raw = unsafe { bindings::ib_device_get_netdev(device, port) };
        if raw.is_null() {
            return Err(ENODEV);
        }
        // SAFETY: This gives back the reference that came with `raw`.
        let reference = ScopeGuard::new(|| unsafe { bindings::rdma_rs_dev_put(raw) });
        // SAFETY: `reference` outlives the uses of `netdev`, which is the Ethernet device that the
        // registration set.
        let netdev = unsafe { net::Device::from_raw(raw) };
        let phys_state = if !netdev.is_up() {
            PhysState::Disabled
        } else if netdev.has_link() {
            PhysState::LinkUp
        } else {
            PhysState::Polling
        };
        let mut attr = PortAttr {
            phys_state,
            mtu: netdev.mtu(),
            max_mtu: netdev.max_mtu(),
            ..PortAttr::DISABLED
        };
        drop(reference);

        // SAFETY: The device and both outputs are borrowed.
        to_result(unsafe {
            bindings::ib_get_eth_speed(device, port, &mut attr.active_speed, &mut attr.active_width)
        })?;
        Ok(attr)
    }
}

pub(super) const fn add_operations<T: Operations>(ops: &mut bindings::ib_device_ops) {
    ops.query_port = Some(query_port_callback::<T>);
    ops.get_port_immutable = Some(get_port_immutable_callback::<T>);
    ops.get_link_layer = Some(get_link_layer_callback);
    ops.query_pkey = Some(query_pkey_callback);
}

/// Returns the largest path MTU whose packets fit in an Ethernet MTU of `bytes`.
fn path_mtu(bytes: u32) -> bindings::ib_mtu {
    // SAFETY: The call only does arithmetic.
    unsafe { bindings::rdma_rs_iboe_get_mtu(bytes.try_into().unwrap_or(c_int::MAX)) }
}

/// # Safety
///
/// Only the core calls this, as `query_port`.
unsafe extern "C" fn query_port_callback<T: Operations>(
    raw: *mut bindings::ib_device,
    number: u32,
    out: *mut bindings::ib_port_attr,
) -> c_int {
    // SAFETY: By the core's contract the device is ours.
    let driver = unsafe { Device::<T>::from_raw(raw) };
    let device = driver.untyped();
    // SAFETY: By the core's contract `out` is zeroed and lent to us.
    let out = unsafe { &mut *out };
    errno(|| {
        let attr = driver.query_port(&Port { device, number })?;
        out.state = match attr.phys_state {
            PhysState::LinkUp => bindings::IB_PORT_ACTIVE,
            _ => bindings::IB_PORT_DOWN,
        };
        out.phys_state = attr.phys_state as u8;
        out.max_mtu = path_mtu(attr.max_mtu);
        out.active_mtu = path_mtu(attr.mtu).min(out.max_mtu);
        out.active_speed = attr.active_speed;
        out.active_width = attr.active_width;
        out.gid_tbl_len = T::GID_TBL_LEN.into();
        out.set_ip_gids(1);
        out.pkey_tbl_len = PKEYS;
        out.max_msg_sz = T::MAX_MSG_SZ;
        out.max_vl_num = 1;
        out.subnet_prefix = 0xfe80 << 48;
        Ok(())
    })
}

/// # Safety
///
/// Only the core calls this, as `get_port_immutable`.
unsafe extern "C" fn get_port_immutable_callback<T: Operations>(
    _: *mut bindings::ib_device,
    _port: u32,
    out: *mut bindings::ib_port_immutable,
) -> c_int {
    // SAFETY: By the core's contract `out` is lent to us.
    let out = unsafe { &mut *out };
    out.core_cap_flags = bindings::RDMA_RS_CORE_PORT_ROCE_V2;
    out.pkey_tbl_len = PKEYS.into();
    out.gid_tbl_len = T::GID_TBL_LEN.into();
    out.max_mad_size = bindings::IB_MGMT_MAD_SIZE;
    0
}

extern "C" fn get_link_layer_callback(
    _: *mut bindings::ib_device,
    _: u32,
) -> bindings::rdma_link_layer {
    bindings::rdma_link_layer(bindings::RDMA_RS_LINK_LAYER_ETHERNET)
}

/// # Safety
///
/// Only the core calls this, as `query_pkey`.
unsafe extern "C" fn query_pkey_callback(
    _: *mut bindings::ib_device,
    port: u32,
    index: u16,
    out: *mut u16,
) -> c_int {
    // Programs read the core's cache, so no program sees this error.
    if port != PORT || index >= PKEYS {
        return EINVAL.to_errno();
    }
    // SAFETY: By the core's contract `out` is lent to us.
    unsafe { out.write(bindings::IB_DEFAULT_PKEY_FULL as u16) };
    0
}
