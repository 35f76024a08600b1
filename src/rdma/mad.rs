// SPDX-License-Identifier: GPL-2.0

//! The standard port counters, which sysfs asks for with performance management datagrams.
//!
//! A driver gives them by implementing [`PmaCounters`]. Only sysfs is answered: a datagram from the
//! wire goes on to the core.
//!
//! C header: [`include/rdma/ib_pma.h`](srctree/include/rdma/ib_pma.h)

use core::time::Duration;

use kernel::prelude::*;

use super::{
    device,
    stats::{
        PmaCounters,
        PortCounters,
        Traffic, //
    },
    PORT, //
};
use crate::bindings;

// The header defines these through `cpu_to_be16`, which bindgen cannot evaluate.
const CLASS_PORT_INFO: u16 = 0x0001;
const PORT_COUNTERS: u16 = 0x0012;
const PORT_COUNTERS_EXTENDED: u16 = 0x001d;
const HAS_EXTENDED_WIDTH: u16 = 1 << 9;

impl Traffic {
    fn words(&self) -> u64 {
        self.bytes / 4
    }
}

impl PortCounters {
    /// Returns the 32-bit form of the counters, in which a field that is full stays full.
    fn narrow(&self) -> bindings::ib_pma_portcounters {
        let be32 = |value| u32::try_from(value).unwrap_or(u32::MAX).to_be();
        bindings::ib_pma_portcounters {
            port_select: PORT as u8,
            link_downed_counter: self.link_downed.try_into().unwrap_or(u8::MAX),
            port_rcv_errors: self.rcv_errors.try_into().unwrap_or(u16::MAX).to_be(),
            port_xmit_data: be32(self.xmit.words()),
            port_rcv_data: be32(self.rcv.words()),
            port_xmit_packets: be32(self.xmit.packets()),
            port_rcv_packets: be32(self.rcv.packets()),
            ..pin_init::zeroed()
        }
    }

    fn extended(&self) -> bindings::ib_pma_portcounters_ext {
        bindings::ib_pma_portcounters_ext {
            port_select: PORT as u8,
            port_xmit_data: self.xmit.words().to_be(),
            port_rcv_data: self.rcv.words().to_be(),
            port_xmit_packets: self.xmit.packets().to_be(),
            port_rcv_packets: self.rcv.packets().to_be(),
            port_unicast_xmit_packets: self.xmit.unicast_packets.to_be(),
            port_unicast_rcv_packets: self.rcv.unicast_packets.to_be(),
            port_multicast_xmit_packets: self.xmit.multicast_packets.to_be(),
            port_multicast_rcv_packets: self.rcv.multicast_packets.to_be(),
            ..pin_init::zeroed()
        }
    }
}

pub(super) const fn add_operations(ops: &mut bindings::ib_device_ops) {
    ops.process_mad = Some(process_mad_callback);
}

/// Writes the answer to a request for `attribute`, and returns whether there is one.
fn answer(
    pma: &dyn PmaCounters,
    lifespan: Duration,
    attribute: u16,
    reply: &mut bindings::ib_pma_mad,
) -> bool {
    fn put<A, const N: usize>(data: &mut [u8; N], attribute: A) {
        const { assert!(size_of::<A>() <= N) };
        // SAFETY: The assertion checks that the attribute fits. None of the three attributes has
        // padding.
        unsafe { data.as_mut_ptr().cast::<A>().write_unaligned(attribute) }
    }

    let read = || pma.port_counters(lifespan);
    match attribute {
        CLASS_PORT_INFO => {
            let info = bindings::ib_class_port_info {
                capability_mask: HAS_EXTENDED_WIDTH.to_be(),
                ..pin_init::zeroed()
            };
            put(&mut reply.data, info);
        }
        PORT_COUNTERS => put(&mut reply.data, read().narrow()),
        PORT_COUNTERS_EXTENDED => put(&mut reply.data, read().extended()),
        _ => return false,
    }
    true
}

/// # Safety
///
/// Only the core calls this, as `process_mad`.
unsafe extern "C" fn process_mad_callback(
    device: *mut bindings::ib_device,
    _flags: c_int,
    _port: u32,
    completion: *const bindings::ib_wc,
    _grh: *const bindings::ib_grh,
    request: *const bindings::ib_mad,
    reply: *mut bindings::ib_mad,
    _reply_size: *mut usize,
    _pkey_index: *mut u16,
) -> c_int {
    const PASS: c_int = bindings::IB_MAD_RESULT_SUCCESS as c_int;
    const ANSWERED: c_int = PASS | bindings::IB_MAD_RESULT_REPLY as c_int;
    const { assert!(size_of::<bindings::ib_pma_mad>() == size_of::<bindings::ib_mad>()) };

    // Every caller but sysfs has a completion.
    if !completion.is_null() {
        return PASS;
    }
    // SAFETY: By the core's contract the device is ours.
    let state = unsafe { &device::from_raw(device).state.stats };
    // SAFETY: Sysfs passes a whole MAD as the request.
    let header = unsafe { &(*request).mad_hdr };
    // SAFETY: Sysfs passes a whole zeroed MAD for the reply, and `ib_pma_mad` is packed.
    let reply = unsafe { &mut *reply.cast() };
    if u32::from(header.mgmt_class) != bindings::IB_MGMT_CLASS_PERF_MGMT
        || u32::from(header.method) != bindings::IB_MGMT_METHOD_GET
    {
        return PASS;
    }
    let Some(pma) = state.counters.pma() else {
        return PASS;
    };
    if answer(pma, state.lifespan(), u16::from_be(header.attr_id), reply) {
        ANSWERED
    } else {
        PASS
    }
}
