// SPDX-License-Identifier: GPL-2.0

//! A borrowed network device.

use kernel::types::Opaque;

use crate::bindings;

/// A `struct net_device` of type Ethernet.
#[repr(transparent)]
pub(crate) struct Device(Opaque<bindings::net_device>);

// SAFETY: Every accessor reads a field that is atomic, read once, or fixed after registration.
unsafe impl Sync for Device {}

impl Device {
    /// Borrows a network device.
    ///
    /// # Safety
    ///
    /// `raw` is an Ethernet device that stays allocated for `'a`.
    pub(crate) unsafe fn from_raw<'a>(raw: *mut bindings::net_device) -> &'a Self {
        // SAFETY: `Self` is a transparent wrapper, and the caller vouches for the lifetime.
        unsafe { &*raw.cast() }
    }

    /// Returns the C struct.
    pub(crate) fn as_raw(&self) -> *mut bindings::net_device {
        self.0.get()
    }

    /// Returns a number that no other network device has had since boot, or 0 if it is not registered.
    pub(crate) fn serial_number(&self) -> u64 {
        // SAFETY: The borrow keeps the device allocated, and the call takes the lock that it needs.
        unsafe { bindings::rdma_rs_netdev_serial_number(self.as_raw()) }
    }

    /// Returns whether the administrator has brought the interface up.
    pub(crate) fn is_up(&self) -> bool {
        // SAFETY: The borrow keeps the device allocated, and this tests one atomic bit.
        unsafe { bindings::rdma_rs_netif_running(self.as_raw()) }
    }

    /// Returns false while the device's driver has detached it.
    pub(crate) fn is_present(&self) -> bool {
        // SAFETY: The borrow keeps the device allocated, and the call tests one bit, atomically.
        unsafe { bindings::rdma_rs_netif_device_present(self.as_raw()) }
    }

    /// Returns whether the interface is up and has a carrier.
    pub(crate) fn has_link(&self) -> bool {
        // SAFETY: The borrow keeps the device allocated, and this tests one atomic bit.
        let has_carrier = unsafe { bindings::rdma_rs_netif_carrier_ok(self.as_raw()) };
        self.is_up() && has_carrier
    }

    /// Returns how often the link has gone down. The count wraps.
    pub(crate) fn carrier_losses(&self) -> u32 {
        // SAFETY: The borrow keeps the device allocated, and this reads an `atomic_t`.
        unsafe { bindings::rdma_rs_netdev_carrier_downs(self.as_raw()) }
    }

    /// Returns the MTU in bytes.
    pub(crate) fn mtu(&self) -> u32 {
        // SAFETY: The borrow keeps the device allocated, and writers use `WRITE_ONCE`.
        unsafe { bindings::rdma_rs_netdev_mtu(self.as_raw()) }
    }

    /// Returns the largest MTU that can be set.
    pub(crate) fn max_mtu(&self) -> u32 {
        // SAFETY: The borrow keeps the device allocated, and its driver sets this before it
        // registers the device.
        unsafe { bindings::rdma_rs_netdev_max_mtu(self.as_raw()) }
    }

    /// Returns the modified EUI-64 of the MAC address, in network order.
    pub(crate) fn eui64(&self) -> [u8; 8] {
        let mut eui = [0; 8];
        // SAFETY: The borrow keeps the device allocated, and the call writes eight bytes.
        unsafe { bindings::rdma_rs_netdev_eui64(eui.as_mut_ptr(), self.as_raw()) };
        eui
    }
}
