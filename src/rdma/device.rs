// SPDX-License-Identifier: GPL-2.0

//! An RDMA device: its driver, its registration, and the operations on it as a whole.

use core::{
    marker::PhantomData,
    ptr::NonNull, //
};

use kernel::{
    device,
    error::to_result,
    prelude::*,
    str::CString,
    sync::Arc,
    types::ScopeGuard, //
};

use super::{
    ah,
    context,
    cq,
    gate::Gate,
    mad,
    mmap,
    mr,
    mw,
    object::{
        errno,
        Object, //
    },
    pd,
    port,
    qp,
    request,
    stats,
    sysfs,
    PORT, //
};
use crate::{
    bindings, compat,
    os::{
        self,
        net, //
    },
};

/// The data of a device, and the types of its objects.
pub(crate) trait Driver: Sized + Send + Sync + 'static {
    /// The `enum rdma_driver_id` by which rdma-core picks a provider.
    const ID: u32;
    /// The version of the driver's user-space ABI.
    const ABI_VERSION: u32;
    /// Entries in the port's GID table.
    const GIDS: u16;

    type Context: context::Operations<Self>;
    type Pd: pd::Operations<Self>;
    type Ah: ah::Operations<Self>;
    type Mr: mr::Operations<Self>;
    type Mw: mw::Operations<Self>;
    type Cq: cq::Operations<Self>;
    type Qp: qp::Operations<Self>;

    fn attributes(&self) -> Attributes;

    /// The port of a device that has stopped is down, whatever its link does.
    fn has_stopped(&self) -> bool;
}

/// What a device is and how much it holds. It has atomics, fast registration and both types of
/// memory window.
pub(crate) struct Attributes {
    pub(crate) vendor: u16,
    pub(crate) part: u16,
    pub(crate) hardware_revision: u8,
    pub(crate) system_guid: [u8; 8],
    /// Each set bit is a page size.
    pub(crate) page_sizes: u64,
    pub(crate) max_mr_size: u64,
    pub(crate) max_fast_pages: u32,
    pub(crate) max_pds: u32,
    pub(crate) max_ahs: u32,
    /// Regions and windows together.
    pub(crate) max_mrs: u32,
    pub(crate) max_cqs: u32,
    pub(crate) max_cq_entries: u32,
    pub(crate) max_qps: u32,
    pub(crate) max_qp_requests: u32,
    pub(crate) max_sges: u32,
    /// Reads and atomics in flight on one QP, each way.
    pub(crate) max_reads: u8,
}

/// What the core needs to know before it calls the driver.
pub(crate) struct Description<'a> {
    pub(crate) module: &'static ThisModule,
    /// The device that does the DMA.
    pub(crate) parent: &'a device::Device<device::Bound>,
    pub(crate) netdev: &'a net::Device,
    /// The core replaces `%d` with a free number.
    pub(crate) name: &'a CStr,
    pub(crate) node_description: &'a str,
    pub(crate) completion_vectors: u32,
    pub(crate) labels: Labels,
    pub(crate) counters: Arc<dyn stats::Counters>,
}

/// Texts that sysfs shows.
pub(crate) struct Labels {
    pub(crate) firmware_version: CString,
    pub(crate) board_id: CString,
}

/// What this module keeps about a device.
pub(super) struct State {
    pub(super) labels: Labels,
    pub(super) stats: stats::State,
}

pub(super) type Device<T> = Object<bindings::ib_device, T, State>;

/// Tells the device's users about events. Does nothing once the device is unregistered.
#[derive(Clone)]
pub(crate) struct Events(Arc<Gate<bindings::ib_device>>);

impl Events {
    /// The device has stopped for good, and its port with it. May be called in any context.
    pub(crate) fn fatal(&self) {
        self.0.pass(|device| {
            let mut event: bindings::ib_event = pin_init::zeroed();
            event.device = device;
            event.element.port_num = PORT;
            for what in [bindings::IB_EVENT_DEVICE_FATAL, bindings::IB_EVENT_PORT_ERR] {
                event.event = what;
                // SAFETY: The gate is open only while the device is registered. The core copies
                // `event`.
                unsafe { bindings::ib_dispatch_event(&event) }
            }
        });
    }
}

/// A registered device. Dropping it destroys every object on the device, and then its data.
///
/// # Invariants
///
/// `raw` is a registered `Device<T>`, whose allocation this owns.
pub(crate) struct Registration<T: Driver> {
    raw: NonNull<bindings::ib_device>,
    events: Events,
    _driver: PhantomData<T>,
}

// SAFETY: Any task may unregister a device, and a `Driver` is `Send`.
unsafe impl<T: Driver> Send for Registration<T> {}

impl<T: Driver> Registration<T> {
    const OPERATIONS: bindings::ib_device_ops = {
        let mut ops: bindings::ib_device_ops = pin_init::zeroed();
        ops.driver_id = T::ID;
        ops.uverbs_abi_ver = T::ABI_VERSION;
        ops.query_device = Some(query_callback::<T>);
        ops.modify_device = Some(modify_callback);
        ops.get_dev_fw_str = Some(firmware_version_callback);
        port::add_operations::<T>(&mut ops);
        context::add_operations::<T>(&mut ops);
        mmap::add_operations(&mut ops);
        pd::add_operations::<T>(&mut ops);
        ah::add_operations::<T>(&mut ops);
        mr::add_operations::<T>(&mut ops);
        mw::add_operations::<T>(&mut ops);
        cq::add_operations::<T>(&mut ops);
        qp::add_operations::<T>(&mut ops);
        request::add_operations::<T>(&mut ops);
        stats::add_operations(&mut ops);
        mad::add_operations(&mut ops);
        ops
    };

    /// Builds `data` in a new device, and registers it. The core calls the driver from here on.
    pub(crate) fn new(description: Description<'_>, data: impl PinInit<T, Error>) -> Result<Self> {
        let events = Events(Gate::closed()?);
        let name = description.name;
        // The Rust and the C `struct device` are the same: the wrapper is transparent.
        let parent = core::ptr::from_ref(description.parent).cast_mut().cast();

        // SAFETY: The size is that of an `ib_device` at least, which is all that the call asks.
        let device = unsafe { bindings::rdma_rs_alloc_device(Device::<T>::SIZE) };
        let raw = NonNull::new(device).ok_or(ENOMEM)?;
        // SAFETY: The guard runs only if registration has not succeeded, as the core requires.
        let allocation = ScopeGuard::new(move || unsafe { bindings::ib_dealloc_device(device) });

        let mut ops = Self::OPERATIONS;
        ops.owner = description.module.as_ptr();
        ops.set_uverbs_robust_udata(compat::STRICT_USER_DATA.into());
        ops.device_group = sysfs::group();
        // SAFETY: Nobody else knows the new device. The core copies `ops`, whose callbacks all
        // expect objects of `T`, and takes its own reference to the network device.
        to_result(unsafe {
            (*bindings::rdma_rs_device_of(device)).parent = parent;
            (*device).node_type = bindings::RDMA_NODE_IB_CA as u8;
            (*device).phys_port_cnt = PORT;
            (*device).num_comp_vectors = description.completion_vectors.try_into()?;
            (*device).node_guid = u64::from_ne_bytes(description.netdev.eui64());
            copy_text(
                &mut (*device).node_desc,
                description.node_description.as_bytes(),
            );
            bindings::ib_set_device_ops(device, &ops);
            bindings::ib_device_set_netdev(device, description.netdev.as_raw(), PORT)
        })?;

        let state = State {
            labels: description.labels,
            stats: stats::State::new(description.counters)?,
        };
        // SAFETY: The allocation is new and has the right size. `contents` or `drop` destroys it.
        unsafe { Device::<T>::init(device, state, data) }?;
        // SAFETY: After a failed registration the core makes no more calls.
        let contents = ScopeGuard::new(|| unsafe { Device::<T>::destroy(device) });

        // SAFETY: The device is complete, and the core copies the name.
        to_result(unsafe { bindings::ib_register_device(device, name.as_char_ptr(), parent) })?;
        contents.dismiss();
        allocation.dismiss();
        // SAFETY: `drop` closes the gate first.
        unsafe { events.0.open(device) };
        // INVARIANT: The device has just been registered.
        Ok(Self {
            raw,
            events,
            _driver: PhantomData,
        })
    }

    /// The name that the device has now, which udev or an operator may have changed.
    pub(crate) fn name(&self) -> Result<CString> {
        // SAFETY: By the type invariant the device is alive. A rename rewrites this array in place,
        // so the copy is volatile, and at worst a mix of two names.
        let name = unsafe { (&raw const (*self.raw.as_ptr()).name).read_volatile() };
        Ok(CStr::from_bytes_until_nul(&name)
            .map_err(|_| EINVAL)?
            .try_into()?)
    }

    pub(crate) fn events(&self) -> Events {
        self.events.clone()
    }
}

impl<T: Driver> Drop for Registration<T> {
    fn drop(&mut self) {
        let device = self.raw.as_ptr();
        self.events.0.close();
        // SAFETY: By the type invariant the device is registered. Unregistering waits for all
        // calls and destroys all objects, those of processes too since contexts can be
        // disassociated, so nothing uses the data afterwards.
        unsafe {
            bindings::ib_unregister_device(device);
            Device::<T>::destroy(device);
            bindings::ib_dealloc_device(device);
        }
    }
}

/// The state of a device, whatever its driver.
///
/// # Safety
///
/// `device` is being registered or is registered by a [`Registration`], throughout `'a`.
pub(super) unsafe fn state<'a>(device: *mut bindings::ib_device) -> &'a State {
    // SAFETY: `Object` is `repr(C)`, so what precedes the driver's data does not depend on it.
    &unsafe { Device::<()>::from_raw(device) }.state
}

/// Copies as much of `text` as leaves room for a NUL, and clears the rest.
fn copy_text(field: &mut [u8], text: &[u8]) {
    let len = text.len().min(field.len().saturating_sub(1));
    field.fill(0);
    field[..len].copy_from_slice(&text[..len]);
}

/// # Safety
///
/// Only the core calls this, as `query_device`.
unsafe extern "C" fn query_callback<T: Driver>(
    device: *mut bindings::ib_device,
    out: *mut bindings::ib_device_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // User space takes them for an `int`.
    let int = |limit: u32| limit.min(c_int::MAX as u32) as compat::Limit;
    errno(|| {
        // SAFETY: `udata` is null or valid by the core's contract, and the call takes both.
        to_result(unsafe { bindings::rdma_rs_is_udata_in_empty(udata) })?;
        // SAFETY: By the core's contract the device is ours, and `out` is zeroed and lent to us.
        let (from, out) = unsafe { (Device::<T>::from_raw(device).attributes(), &mut *out) };
        out.sys_image_guid = u64::from_ne_bytes(from.system_guid);
        out.vendor_id = from.vendor.into();
        out.vendor_part_id = from.part.into();
        out.hw_ver = from.hardware_revision.into();
        out.device_cap_flags = (bindings::IB_DEVICE_MEM_WINDOW
            | bindings::IB_DEVICE_MEM_WINDOW_TYPE_2B
            | bindings::IB_DEVICE_MEM_MGT_EXTENSIONS) as u64;
        out.atomic_cap = bindings::IB_ATOMIC_GLOB;
        out.masked_atomic_cap = bindings::IB_ATOMIC_GLOB;
        out.page_size_cap = from.page_sizes;
        out.max_mr_size = from.max_mr_size;
        out.max_fast_reg_page_list_len = from.max_fast_pages;
        out.max_pd = int(from.max_pds);
        out.max_ah = int(from.max_ahs);
        out.max_mr = int(from.max_mrs);
        out.max_mw = out.max_mr;
        out.max_cq = int(from.max_cqs);
        out.max_cqe = int(from.max_cq_entries);
        out.max_qp = int(from.max_qps);
        out.max_qp_wr = int(from.max_qp_requests);
        out.max_send_sge = int(from.max_sges);
        out.max_recv_sge = out.max_send_sge;
        out.max_sge_rd = out.max_send_sge;
        out.max_qp_rd_atom = from.max_reads.into();
        out.max_qp_init_rd_atom = out.max_qp_rd_atom;
        out.max_res_rd_atom = out.max_qp_rd_atom;
        out.max_pkeys = port::PKEYS;
        // SAFETY: `udata` is null or valid by the core's contract, and the call takes both.
        to_result(unsafe { bindings::rdma_rs_respond_empty_udata(udata) })
    })
}

/// # Safety
///
/// Only the core calls this, as `modify_device`.
unsafe extern "C" fn modify_callback(
    device: *mut bindings::ib_device,
    mask: c_int,
    change: *mut bindings::ib_device_modify,
) -> c_int {
    const DESCRIPTION: c_int = bindings::IB_DEVICE_MODIFY_NODE_DESC as c_int;
    if mask & !DESCRIPTION != 0 {
        return os::unsupported().to_errno();
    }
    if mask == DESCRIPTION {
        // SAFETY: Both are valid by the core's contract. The core takes no lock around this text:
        // its readers bound it by the array's length, so a torn one is harmless, and the write is
        // volatile for their sake.
        unsafe { (&raw mut (*device).node_desc).write_volatile((*change).node_desc) };
    }
    0
}

/// # Safety
///
/// Only the core calls this, as `get_dev_fw_str`.
unsafe extern "C" fn firmware_version_callback(device: *mut bindings::ib_device, out: *mut c_char) {
    let mut text = [0; bindings::IB_FW_VERSION_NAME_MAX as usize];
    // SAFETY: By the core's contract the device is ours.
    copy_text(
        &mut text,
        unsafe { state(device) }.labels.firmware_version.to_bytes(),
    );
    // SAFETY: `ib_get_device_fw_str` takes a buffer of `IB_FW_VERSION_NAME_MAX` bytes.
    unsafe { out.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
}
