// SPDX-License-Identifier: GPL-2.0

//! An RDMA device as a whole.
//!
//! Implement [`Operations`] for the driver's type first. The traits of all other objects build on it.

use kernel::{
    error::VTABLE_DEFAULT_ERROR,
    prelude::*,
    str::CString,
    sync::{
        aref::ARef,
        Arc, //
    },
};

use super::{
    log::Log,
    object::{
        errno,
        Object, //
    },
    read_buffer::ReadBuffer,
    stats,
    udata, //
};
use crate::{
    bindings, compat,
    os::{
        self,
        dma::Binding, //
    },
};

/// The size of the P_Key table. RoCE has only the default partition.
pub(super) const PKEYS: u16 = 1;

/// The verbs of a device. The implementing type is the driver's data for one device.
#[vtable]
pub(crate) trait Operations: Sized + Send + Sync + 'static {
    /// The `enum rdma_driver_id` by which rdma-core picks a provider.
    const DRIVER_ID: u32 = bindings::RDMA_DRIVER_UNKNOWN;

    /// Returns the device's identity, capabilities and limits.
    fn query_device(&self) -> DeviceAttr;

    /// Reads the device's binary file `rings` in sysfs from `offset` on. Any user can call this.
    /// May sleep.
    fn read_rings(&self, _offset: usize, _out: &mut ReadBuffer<'_>) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }
}

/// The bits of [`DeviceAttr::device_cap_flags`], from `enum ib_device_cap_flags`.
pub(crate) mod cap_flags {
    use crate::bindings;

    /// The device has memory windows of type 1.
    pub(crate) const MEM_WINDOW: u64 = bindings::IB_DEVICE_MEM_WINDOW as u64;
    /// The device has memory windows of type 2B.
    pub(crate) const MEM_WINDOW_TYPE_2B: u64 = bindings::IB_DEVICE_MEM_WINDOW_TYPE_2B as u64;
    /// The device has fast registration, and local and remote invalidation.
    pub(crate) const MEM_MGT_EXTENSIONS: u64 = bindings::IB_DEVICE_MEM_MGT_EXTENSIONS as u64;
}

/// The identity, capabilities and limits of a device, as in `struct ib_device_attr`.
///
/// The default is a device that has none of the optional features.
#[derive(Default)]
pub(crate) struct DeviceAttr {
    /// The vendor's PCI id.
    pub(crate) vendor_id: u16,
    /// The device's PCI id.
    pub(crate) vendor_part_id: u16,
    /// The revision of the hardware.
    pub(crate) hw_ver: u8,
    /// The GUID of the whole system, in network order.
    pub(crate) sys_image_guid: [u8; 8],
    /// The optional features, from [`cap_flags`].
    pub(crate) device_cap_flags: u64,
    /// Whether the device has plain and masked atomic operations, as `IB_ATOMIC_GLOB` promises.
    pub(crate) has_atomics: bool,
    /// The page sizes of memory regions. Each set bit is one size.
    pub(crate) page_size_cap: u64,
    /// The most bytes in a memory region.
    pub(crate) max_mr_size: u64,
    /// The most pages in a fast registration.
    pub(crate) max_fast_reg_page_list_len: u32,
    /// The most protection domains.
    pub(crate) max_pd: u32,
    /// The most address handles.
    pub(crate) max_ah: u32,
    /// The most memory regions.
    pub(crate) max_mr: u32,
    /// The most memory windows.
    pub(crate) max_mw: u32,
    /// The most completion queues.
    pub(crate) max_cq: u32,
    /// The most entries in a completion queue.
    pub(crate) max_cqe: u32,
    /// The most queue pairs.
    pub(crate) max_qp: u32,
    /// The most work requests in a send or receive queue.
    pub(crate) max_qp_wr: u32,
    /// The most SGEs in a send or a write.
    pub(crate) max_send_sge: u32,
    /// The most SGEs in a receive.
    pub(crate) max_recv_sge: u32,
    /// The most SGEs in a read. 0 counts as 1.
    pub(crate) max_sge_rd: u32,
    /// The most reads and atomics that a QP serves at once.
    pub(crate) max_qp_rd_atom: u8,
    /// The most reads and atomics that a QP has in flight as the requester.
    pub(crate) max_qp_init_rd_atom: u8,
    /// The device's resources for serving reads and atomics.
    pub(crate) max_res_rd_atom: u32,
}

/// A umem that only waits to be released. It holds no reference to the parent, because the parent's
/// quarantine may hold the umem.
///
/// # Invariants
///
/// This value owns `raw`, which was made for `_device`. It is dropped only while the parent of
/// `_device` is bound.
struct UnusedUmem {
    raw: *mut bindings::ib_umem,
    _device: ARef<kernel::device::Device>,
}

// SAFETY: A umem keeps its own reference to the address space, so any task may release it.
unsafe impl Send for UnusedUmem {}

impl Drop for UnusedUmem {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the umem is ours, its device is allocated, and the parent
        // is bound.
        unsafe { bindings::ib_umem_release(self.raw) }
    }
}

/// Keeps an RDMA device allocated and its parent bound, as the release of a umem requires.
pub(super) struct DmaDevice {
    device: ARef<kernel::device::Device>,
    parent: Option<Arc<dyn Binding>>,
}

impl DmaDevice {
    /// Releases a umem, now or when the parent's quarantine ends. May sleep.
    ///
    /// # Safety
    ///
    /// `raw` was made for this device, and the caller gives it up.
    pub(super) unsafe fn release_umem(&self, raw: *mut bindings::ib_umem) {
        // INVARIANT: The caller hands over `raw`. The owner is dropped here or by the parent.
        let owner = UnusedUmem {
            raw,
            _device: self.device.clone(),
        };
        if let Some(parent) = &self.parent {
            parent.quarantine().free(owner);
        }
    }

    /// # Safety
    ///
    /// `raw` is allocated, and `parent` is the device that it is going to be registered with.
    pub(super) unsafe fn new(
        raw: *mut bindings::ib_device,
        parent: Option<Arc<dyn Binding>>,
    ) -> Result<Arc<Self>> {
        let this = Self {
            // SAFETY: The device is allocated, so its reference count is not zero.
            device: unsafe { kernel::device::Device::get_device(bindings::rdma_rs_device_of(raw)) },
            parent,
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }
}

/// What the callbacks keep about a device, beside the driver's data.
pub(super) struct DeviceState {
    pub(super) fw_version: CString,
    pub(super) board_id: CString,
    pub(super) stats: stats::CounterState,
    pub(super) dma_device: Arc<DmaDevice>,
}

pub(super) type Device<T> = Object<bindings::ib_device, T, DeviceState>;

impl<T> Device<T> {
    /// Returns the device without its driver's data.
    pub(super) fn untyped(&self) -> &Device<()> {
        // SAFETY: Only callbacks get a `Device`, and the borrow ends before the device is freed.
        unsafe { from_raw(self.as_raw()) }
    }

    pub(super) fn log(&self) -> Log {
        // SAFETY: Only callbacks get a `Device`, and they run during or after the registration.
        unsafe { Log::from_raw(self.as_raw()) }
    }
}

/// Returns a device without its driver's data, for code that is the same for all drivers.
///
/// # Safety
///
/// A `Registration` is registering or has registered `raw`, throughout `'a`.
pub(super) unsafe fn from_raw<'a>(raw: *mut bindings::ib_device) -> &'a Device<()> {
    // SAFETY: `Object` is `repr(C)`, so what precedes the driver's data does not depend on it.
    unsafe { Device::from_raw(raw) }
}

/// Copies as much of `text` as leaves room for a NUL, and clears the rest.
pub(super) fn copy_text(field: &mut [u8], text: &[u8]) {
    let len = text.len().min(field.len().saturating_sub(1));
    field.fill(0);
    field[..len].copy_from_slice(&text[..len]);
}

pub(super) const fn add_operations<T: Operations>(ops: &mut bindings::ib_device_ops) {
    ops.driver_id = T::DRIVER_ID;
    ops.query_device = Some(query_device_callback::<T>);
    ops.modify_device = Some(modify_device_callback);
    ops.get_dev_fw_str = Some(get_dev_fw_str_callback);
}

/// # Safety
///
/// Only the core calls this, as `query_device`.
unsafe extern "C" fn query_device_callback<T: Operations>(
    device: *mut bindings::ib_device,
    out: *mut bindings::ib_device_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // User space reads the limits as `int`.
    let int = |limit: u32| limit.min(c_int::MAX as u32) as compat::Limit;
    errno(|| {
        // SAFETY: By the core's contract `udata` is null or belongs to the current verb.
        unsafe { udata::read(udata, &mut []) }?;
        // SAFETY: By the core's contract the device is ours.
        let device = unsafe { Device::<T>::from_raw(device) };
        // SAFETY: By the core's contract `out` is zeroed and lent to us.
        let out = unsafe { &mut *out };
        let attr = device.query_device();
        out.sys_image_guid = u64::from_ne_bytes(attr.sys_image_guid);
        out.vendor_id = attr.vendor_id.into();
        out.vendor_part_id = attr.vendor_part_id.into();
        out.hw_ver = attr.hw_ver.into();
        out.device_cap_flags = attr.device_cap_flags;
        if attr.has_atomics {
            out.atomic_cap = bindings::IB_ATOMIC_GLOB;
            out.masked_atomic_cap = bindings::IB_ATOMIC_GLOB;
        }
        out.page_size_cap = attr.page_size_cap;
        out.max_mr_size = attr.max_mr_size;
        out.max_fast_reg_page_list_len = attr.max_fast_reg_page_list_len;
        out.max_pd = int(attr.max_pd);
        out.max_ah = int(attr.max_ah);
        out.max_mr = int(attr.max_mr);
        out.max_mw = int(attr.max_mw);
        out.max_cq = int(attr.max_cq);
        out.max_cqe = int(attr.max_cqe);
        out.max_qp = int(attr.max_qp);
        out.max_qp_wr = int(attr.max_qp_wr);
        out.max_send_sge = int(attr.max_send_sge);
        out.max_recv_sge = int(attr.max_recv_sge);
        // `rdma_rw_mr_factor` divides by `max_sge_rd`.
        out.max_sge_rd = int(attr.max_sge_rd.max(1));
        out.max_qp_rd_atom = attr.max_qp_rd_atom.into();
        out.max_qp_init_rd_atom = attr.max_qp_init_rd_atom.into();
        out.max_res_rd_atom = int(attr.max_res_rd_atom);
        out.max_pkeys = PKEYS;
        // SAFETY: By the core's contract `udata` is null or belongs to the current verb.
        unsafe { udata::write(udata, &[]) }
    })
}

/// # Safety
///
/// Only the core calls this, as `modify_device`.
unsafe extern "C" fn modify_device_callback(
    device: *mut bindings::ib_device,
    mask: c_int,
    change: *mut bindings::ib_device_modify,
) -> c_int {
    const NODE_DESC: c_int = bindings::IB_DEVICE_MODIFY_NODE_DESC as c_int;
    if mask & !NODE_DESC != 0 {
        return os::unsupported().to_errno();
    }
    if mask == NODE_DESC {
        // SAFETY: By the core's contract `device` and `change` are valid. Rust never reads this
        // text. The core's readers take no lock, but stop at the array's end.
        unsafe { (&raw mut (*device).node_desc).write_volatile((*change).node_desc) };
    }
    0
}

/// # Safety
///
/// Only the core calls this, as `get_dev_fw_str`.
unsafe extern "C" fn get_dev_fw_str_callback(device: *mut bindings::ib_device, out: *mut c_char) {
    let mut text = [0; bindings::IB_FW_VERSION_NAME_MAX as usize];
    // SAFETY: By the core's contract the device is ours.
    let device = unsafe { from_raw(device) };
    copy_text(&mut text, device.state.fw_version.to_bytes());
    // SAFETY: `ib_get_device_fw_str` takes a buffer of `IB_FW_VERSION_NAME_MAX` bytes.
    unsafe { out.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
}
