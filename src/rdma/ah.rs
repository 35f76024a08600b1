// SPDX-License-Identifier: GPL-2.0

//! Address handles, and the routes that they and connected QPs hold.

use kernel::{
    error::to_result,
    prelude::*, //
};

use super::{
    context::{
        self,
        User, //
    },
    object::{
        errno,
        Object, //
    },
    pd,
    Driver,
    PORT, //
};
use crate::bindings;

/// The way to a peer, resolved down to Ethernet.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub(crate) source_mac: [u8; 6],
    pub(crate) dest_mac: [u8; 6],
    pub(crate) vlan_id: Option<u16>,
    /// Both GIDs are IPv4-mapped.
    pub(crate) ipv4: bool,
    pub(crate) source_gid: [u8; 16],
    pub(crate) dest_gid: [u8; 16],
    pub(crate) service_level: u8,
    pub(crate) traffic_class: u8,
    pub(crate) flow_label: u32,
    pub(crate) hop_limit: u8,
    source_gid_index: u8,
}

impl Route {
    /// # Safety
    ///
    /// The core has passed `attr` to a callback that is still running, with its source GID filled
    /// in.
    pub(super) unsafe fn from_raw(attr: &bindings::rdma_ah_attr) -> Result<Self> {
        const NO_VLAN: u16 = 0xffff;

        let source = attr.grh.sgid_attr;
        if attr.type_ != bindings::RDMA_AH_ATTR_TYPE_ROCE
            || u32::from(attr.ah_flags) != bindings::IB_AH_GRH
            || source.is_null()
        {
            return Err(EINVAL);
        }
        let (mut vlan_id, mut source_mac) = (NO_VLAN, [0; 6]);
        // SAFETY: The core holds a reference to the source GID during the callback. The call
        // writes one `u16` and six bytes. Every member of both unions is plain bytes.
        unsafe {
            to_result(bindings::rdma_read_gid_l2_fields(
                source,
                &mut vlan_id,
                source_mac.as_mut_ptr(),
            ))?;
            Ok(Self {
                source_mac,
                dest_mac: attr.__bindgen_anon_1.roce.dmac,
                vlan_id: (vlan_id != NO_VLAN).then_some(vlan_id),
                ipv4: bindings::rdma_rs_gid_network_type(source) == bindings::RDMA_NETWORK_IPV4,
                source_gid: (*source).gid.raw,
                dest_gid: attr.grh.dgid.raw,
                service_level: attr.sl,
                traffic_class: attr.grh.traffic_class,
                flow_label: attr.grh.flow_label,
                hop_limit: attr.grh.hop_limit,
                source_gid_index: attr.grh.sgid_index,
            })
        }
    }

    pub(super) fn to_raw(self) -> bindings::rdma_ah_attr {
        let mut attr: bindings::rdma_ah_attr = pin_init::zeroed();
        attr.type_ = bindings::RDMA_AH_ATTR_TYPE_ROCE;
        attr.ah_flags = bindings::IB_AH_GRH as u8;
        attr.port_num = PORT;
        attr.sl = self.service_level;
        attr.__bindgen_anon_1.roce.dmac = self.dest_mac;
        attr.grh.dgid.raw = self.dest_gid;
        attr.grh.sgid_index = self.source_gid_index;
        attr.grh.traffic_class = self.traffic_class;
        attr.grh.flow_label = self.flow_label;
        attr.grh.hop_limit = self.hop_limit;
        attr
    }

    /// The UDP source port of a connection on this route, which spreads flows over paths.
    pub(crate) fn source_port(&self, local_qpn: u32, remote_qpn: u32) -> u16 {
        // SAFETY: The call only does arithmetic.
        unsafe { bindings::rdma_rs_get_udp_sport(self.flow_label, local_qpn, remote_qpn) }
    }
}

/// The driver's data for an address handle. Dropping it must not sleep.
pub(crate) trait Operations<T: Driver>: Sized + Send + Sync + Unpin {
    fn new(
        device: &T,
        pd: &T::Pd,
        route: &Route,
        may_sleep: bool,
        user: Option<&User<'_, T>>,
    ) -> Result<impl PinInit<Self, Error>>;

    /// Called just before the drop, with the one thing that a drop cannot know.
    fn release(&mut self, may_sleep: bool);
}

pub(super) type Ah<T> = Object<bindings::ib_ah, <T as Driver>::Ah, Route>;

pub(super) const fn add_operations<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_ah = Ah::<T>::SIZE;
    ops.create_ah = Some(create_callback::<T>);
    ops.create_user_ah = Some(create_callback::<T>);
    ops.query_ah = Some(query_callback::<T>);
    ops.destroy_ah = Some(destroy_callback::<T>);
}

/// # Safety
///
/// Only the core calls this, as `create_ah` or `create_user_ah`.
unsafe extern "C" fn create_callback<T: Driver>(
    raw: *mut bindings::ib_ah,
    init: *mut bindings::rdma_ah_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: By the core's contract `udata` is null or that of the current call.
        unsafe { context::expect_no_request(udata) }?;
        // SAFETY: By the core's contract the arguments are valid and the domain is ours. It sets
        // `device` and `pd`, and fills in the source GID, before this call.
        let ((device, pd), user, route, flags) = unsafe {
            (
                pd::with_device::<T>((*raw).pd),
                User::from_raw((*raw).device, udata),
                Route::from_raw(&*(*init).ah_attr)?,
                (*init).flags,
            )
        };
        let may_sleep = flags & bindings::RDMA_CREATE_AH_SLEEPABLE != 0;
        let data = T::Ah::new(device, pd, &route, may_sleep, user.as_ref())?;
        // SAFETY: By the core's contract `raw` is new, and is freed only after a failure or
        // `destroy_callback`.
        unsafe { Ah::<T>::init(raw, route, data) }
    })
}

/// # Safety
///
/// Only the core calls this, as `query_ah`.
unsafe extern "C" fn query_callback<T: Driver>(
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
unsafe extern "C" fn destroy_callback<T: Driver>(raw: *mut bindings::ib_ah, flags: u32) -> c_int {
    let may_sleep = flags & bindings::RDMA_DESTROY_AH_SLEEPABLE != 0;
    // SAFETY: By the core's contract the handle is ours, and this is the last call on it.
    unsafe {
        Ah::<T>::data_mut(raw).release(may_sleep);
        Ah::<T>::destroy(raw);
    }
    0
}
