// SPDX-License-Identifier: GPL-2.0

//! Address handles, and the address attributes that they and connected QPs hold.
//!
//! Override [`Operations::create_ah`] if the device sends datagrams. Otherwise set `Ah` to `()`.

use core::net::Ipv6Addr;

use kernel::{
    error::{
        to_result,
        VTABLE_DEFAULT_ERROR, //
    },
    fmt,
    prelude::*, //
};

use super::{
    device::Device,
    object::{
        errno,
        Object, //
    },
    pd,
    ucontext::Udata,
    udata,
    PORT, //
};
use crate::{
    bindings,
    os::debug_fmt, //
};

/// The `struct rdma_ah_attr` of a RoCE peer, with the Ethernet fields of its source GID.
#[derive(Clone, Copy)]
pub(crate) struct AhAttr {
    /// The source MAC address.
    pub(crate) smac: [u8; 6],
    /// The MAC address of the peer or of the next router.
    pub(crate) dmac: [u8; 6],
    /// The VLAN of the source GID, if it has one.
    pub(crate) vlan_id: Option<u16>,
    /// Whether both GIDs are IPv4-mapped.
    pub(crate) ipv4: bool,
    /// The source GID.
    pub(crate) sgid: [u8; 16],
    /// The peer's GID.
    pub(crate) dgid: [u8; 16],
    /// The service level, which is the priority in a VLAN tag.
    pub(crate) sl: u8,
    /// The DSCP and ECN bits of the IP header.
    pub(crate) traffic_class: u8,
    /// The flow label, or 0.
    pub(crate) flow_label: u32,
    /// The hop limit, or IPv4's time to live.
    pub(crate) hop_limit: u8,
    sgid_index: u8,
}

impl AhAttr {
    /// # Safety
    ///
    /// The core has passed `attr`, with its source GID filled in, to a callback that is still
    /// running.
    pub(super) unsafe fn from_raw<T>(
        device: &Device<T>,
        attr: &bindings::rdma_ah_attr,
    ) -> Result<Self> {
        const NO_VLAN: u16 = 0xffff;
        let source = attr.grh.sgid_attr;
        if attr.type_ != bindings::RDMA_AH_ATTR_TYPE_ROCE
            || u32::from(attr.ah_flags) != bindings::IB_AH_GRH
            || source.is_null()
        {
            return Err(device
                .log()
                .invalid(debug_fmt!("a RoCE address needs a GRH with a source GID")));
        }
        let mut vlan_id = NO_VLAN;
        let mut smac = [0; 6];
        // SAFETY: The core holds a reference to the source GID during the callback. The call
        // writes one `u16` and six bytes. Every member of both unions is plain bytes.
        unsafe {
            to_result(bindings::rdma_read_gid_l2_fields(
                source,
                &mut vlan_id,
                smac.as_mut_ptr(),
            ))?;
            Ok(Self {
                smac,
                dmac: attr.__bindgen_anon_1.roce.dmac,
                vlan_id: match vlan_id {
                    NO_VLAN => None,
                    id => Some(id),
                },
                ipv4: bindings::rdma_rs_gid_network_type(source) == bindings::RDMA_NETWORK_IPV4,
                sgid: (*source).gid.raw,
                dgid: attr.grh.dgid.raw,
                sl: attr.sl,
                traffic_class: attr.grh.traffic_class,
                flow_label: attr.grh.flow_label,
                hop_limit: attr.grh.hop_limit,
                sgid_index: attr.grh.sgid_index,
            })
        }
    }

    pub(super) fn to_raw(self) -> bindings::rdma_ah_attr {
        let mut attr: bindings::rdma_ah_attr = pin_init::zeroed();
        attr.type_ = bindings::RDMA_AH_ATTR_TYPE_ROCE;
        attr.ah_flags = bindings::IB_AH_GRH as u8;
        attr.port_num = PORT;
        attr.sl = self.sl;
        attr.__bindgen_anon_1.roce.dmac = self.dmac;
        attr.grh.dgid.raw = self.dgid;
        attr.grh.sgid_index = self.sgid_index;
        attr.grh.traffic_class = self.traffic_class;
        attr.grh.flow_label = self.flow_label;
        attr.grh.hop_limit = self.hop_limit;
        attr
    }

    /// Returns the UDP source port of a connection, as `rdma_get_udp_sport` does.
    pub(crate) fn udp_sport(&self, local_qpn: u32, remote_qpn: u32) -> u16 {
        // SAFETY: The call only does arithmetic.
        unsafe { bindings::rdma_rs_get_udp_sport(self.flow_label, local_qpn, remote_qpn) }
    }
}

/// Formats a GID as its IP address, and `None` as an empty text.
pub(crate) struct Address(pub(crate) Option<[u8; 16]>);

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.0.map(|gid| Ipv6Addr::from(gid).to_canonical());
        address.map_or(Ok(()), |address| core::fmt::Display::fmt(&address, out))
    }
}

/// The verbs of address handles. They may sleep only if `may_sleep` is set.
#[vtable]
pub(crate) trait Operations: pd::Operations {
    /// The driver's data for a `struct ib_ah`. Dropping it must not sleep.
    type Ah: Send + Sync + Unpin;

    /// Creates an address handle, for a process if there is a `udata`.
    fn create_ah(
        &self,
        _pd: &Self::Pd,
        _attr: &AhAttr,
        _may_sleep: bool,
        _udata: Option<&Udata<'_, Self::Ucontext>>,
    ) -> Result<Self::Ah> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Runs just before the drop, for a driver that needs to know whether it may sleep.
    fn destroy_ah(_ah: &mut Self::Ah, _may_sleep: bool) {}
}

pub(super) type Ah<T> = Object<bindings::ib_ah, <T as Operations>::Ah, AhAttr>;

pub(super) const fn add_operations<T: Operations>(ops: &mut bindings::ib_device_ops) {
    if T::HAS_CREATE_AH {
        ops.size_ib_ah = Ah::<T>::SIZE;
        ops.create_ah = Some(create_ah_callback::<T>);
        ops.create_user_ah = Some(create_ah_callback::<T>);
        ops.query_ah = Some(query_ah_callback::<T>);
        ops.destroy_ah = Some(destroy_ah_callback::<T>);
    }
}

/// # Safety
///
/// Only the core calls this, as `create_ah` or `create_user_ah`.
unsafe extern "C" fn create_ah_callback<T: Operations>(
    raw: *mut bindings::ib_ah,
    init: *mut bindings::rdma_ah_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract `udata` is null or belongs to the current verb.
        unsafe { udata::expect_no_request(udata) }?;
        // SAFETY: The core sets `pd` before this call, and by its contract the PD is ours.
        let (device, pd) = unsafe { pd::with_device::<T>((*raw).pd) };
        // SAFETY: By the core's contract `init` is valid.
        let flags = unsafe { (*init).flags };
        // SAFETY: By the core's contract `ah_attr` is valid, and the core has filled in its source
        // GID.
        let attr = unsafe { AhAttr::from_raw(device, &*(*init).ah_attr) }?;
        // SAFETY: The core has passed `udata` to this create callback of `device`.
        let udata = unsafe { Udata::from_raw(device.as_raw(), udata) };
        let may_sleep = flags & bindings::RDMA_CREATE_AH_SLEEPABLE != 0;
        let data = device.create_ah(pd, &attr, may_sleep, udata.as_ref());
        // SAFETY: By the core's contract `raw` is new, and is freed only after a failure or
        // `destroy_ah_callback`.
        unsafe { Ah::<T>::init(raw, attr, data) }
    })
}

/// # Safety
///
/// Only the core calls this, as `query_ah`.
unsafe extern "C" fn query_ah_callback<T: Operations>(
    raw: *mut bindings::ib_ah,
    out: *mut bindings::rdma_ah_attr,
) -> c_int {
    // SAFETY: By the core's contract the handle is ours, and `out` is lent to us.
    unsafe { out.write(Ah::<T>::from_raw(raw).state.to_raw()) };
    0
}

/// # Safety
///
/// Only the core calls this, as `destroy_ah`.
unsafe extern "C" fn destroy_ah_callback<T: Operations>(
    raw: *mut bindings::ib_ah,
    flags: u32,
) -> c_int {
    let may_sleep = flags & bindings::RDMA_DESTROY_AH_SLEEPABLE != 0;
    // SAFETY: By the core's contract the handle is ours, and this is the last call on it.
    unsafe {
        T::destroy_ah(Ah::<T>::data_mut(raw), may_sleep);
        Ah::<T>::destroy(raw);
    }
    0
}
