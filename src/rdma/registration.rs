// SPDX-License-Identifier: GPL-2.0

//! Registering a device with the RDMA core.
//!
//! Fill in a [`Config`], pass it to [`Registration::new`] with the driver's data, and keep the
//! result for as long as the device is to exist.

use core::{
    marker::PhantomData,
    num::NonZeroU32,
    ptr::{
        self,
        NonNull, //
    },
};

use kernel::{
    error::to_result,
    prelude::*,
    str::CString,
    sync::Arc,
    types::ScopeGuard, //
};

use super::{
    ah,
    cleanup,
    counter,
    cq,
    device::{
        self,
        Device,
        DmaDevice, //
    },
    event::DeviceEvents,
    hw_stats,
    log::Log,
    mad,
    mr,
    mw,
    pd,
    port,
    qp,
    stats,
    sysfs,
    ucontext,
    PORT, //
};
use crate::{
    bindings, compat,
    os::{
        dma::Binding,
        net,
        netns::{
            Namespace,
            NetCookie, //
        },
    },
};

/// A type that implements the `Operations` of every kind of object.
pub(crate) trait Driver:
    port::Operations + mw::Operations + counter::Operations + cleanup::Operations
{
}

impl<T: port::Operations + mw::Operations + counter::Operations + cleanup::Operations> Driver
    for T
{
}

/// What the core needs to know before it calls the driver.
pub(crate) struct Config<'a> {
    /// The module that has the driver's code.
    pub(crate) module: &'static ThisModule,
    /// The device that does the DMA. Without one, DMA addresses are kernel addresses.
    pub(crate) parent: Option<Arc<dyn Binding>>,
    /// The network device of the port, from which the core takes the GIDs.
    pub(crate) netdev: Option<&'a net::Device>,
    /// The device's network namespace in exclusive mode, if that is not the initial namespace.
    pub(crate) namespace: Option<&'a Namespace>,
    /// The start of the device's name, to which the core adds a free number.
    pub(crate) name_prefix: &'a str,
    /// The text of the sysfs files `node_desc` and `hca_type`.
    pub(crate) node_desc: &'a str,
    /// The node's GUID, in network order.
    pub(crate) node_guid: [u8; 8],
    /// How many completion vectors a CQ can choose from. The core divides by it.
    pub(crate) num_comp_vectors: NonZeroU32,
    /// The text of the sysfs file `fw_ver`.
    pub(crate) fw_version: CString,
    /// The text of the sysfs file `board_id`.
    pub(crate) board_id: CString,
    /// The device's counters.
    pub(crate) counters: Arc<dyn stats::Counters>,
}

/// A registered `struct ib_device`.
///
/// Dropping it destroys every object on the device and then the driver's data, and may sleep.
/// The device's parent cannot be unbound until then.
///
/// # Invariants
///
/// `raw` is a registered `Device<T>`, whose allocation this owns.
pub(crate) struct Registration<T: Driver> {
    raw: NonNull<bindings::ib_device>,
    events: DeviceEvents,
    _driver: PhantomData<T>,
}

// SAFETY: Any task may unregister a device, and a `Driver` is `Send`.
unsafe impl<T: Driver> Send for Registration<T> {}
// SAFETY: A shared reference only reads the namespace and counts references, which any task may do.
unsafe impl<T: Driver> Sync for Registration<T> {}

impl<T: Driver> Registration<T> {
    const OPERATIONS: bindings::ib_device_ops = {
        let mut ops: bindings::ib_device_ops = pin_init::zeroed();
        device::add_operations::<T>(&mut ops);
        port::add_operations::<T>(&mut ops);
        ucontext::add_operations::<T>(&mut ops);
        pd::add_operations::<T>(&mut ops);
        ah::add_operations::<T>(&mut ops);
        mr::add_operations::<T>(&mut ops);
        mw::add_operations::<T>(&mut ops);
        cq::add_operations::<T>(&mut ops);
        qp::add_operations::<T>(&mut ops);
        counter::add_operations::<T>(&mut ops);
        cleanup::add_operations::<T>(&mut ops);
        ops
    };

    /// Builds `data` in a new device, and calls `ib_register_device`. May sleep.
    ///
    /// The core and its clients call the driver's verbs before this returns.
    ///
    /// # Errors
    ///
    /// `EINVAL` if the name has a `%`, `ENOMEM`, and the errors of `data` and of the driver's verbs.
    pub(crate) fn new(config: Config<'_>, data: impl PinInit<T, Error>) -> Result<Self> {
        // The core uses the name as a format string.
        if config.name_prefix.contains('%') {
            return Err(EINVAL);
        }
        let name = CString::try_from_fmt(fmt!("{}%d", config.name_prefix))?;
        let events = DeviceEvents::new()?;
        let stats = stats::CounterState::new(config.counters)?;
        let parent = match &config.parent {
            // `kernel::device::Device` is a transparent wrapper.
            Some(parent) => ptr::from_ref(parent.device()).cast_mut().cast(),
            None => ptr::null_mut(),
        };
        let netdev = config.netdev.map_or(ptr::null_mut(), net::Device::as_raw);
        let namespace = config.namespace.map_or(ptr::null_mut(), Namespace::as_raw);

        // SAFETY: The size is that of an `ib_device` at least. The namespace is borrowed until the
        // device is registered, and from then on the core takes the device out of one that ends.
        let device = unsafe { bindings::rdma_rs_alloc_device(Device::<T>::SIZE, namespace) };
        let raw = NonNull::new(device).ok_or(ENOMEM)?;
        // SAFETY: The guard runs only if registration has not succeeded, as the core requires.
        let allocation = ScopeGuard::new(move || unsafe { bindings::ib_dealloc_device(device) });

        let mut ops = Self::OPERATIONS;
        ops.owner = config.module.as_ptr();
        compat::declare_strict_user_data(&mut ops);
        ops.device_group = sysfs::group::<T>();
        hw_stats::add_operations(&mut ops, &stats.layout);
        if stats.counters.pma().is_some() {
            mad::add_operations(&mut ops);
        }
        // SAFETY: Nobody else knows the new device. The core copies `ops`, whose callbacks all
        // expect objects of `T`, and takes its own reference to the network device, if any.
        to_result(unsafe {
            (*bindings::rdma_rs_device_of(device)).parent = parent;
            (*device).node_type = bindings::RDMA_NODE_IB_CA as u8;
            (*device).phys_port_cnt = PORT;
            (*device).num_comp_vectors = config.num_comp_vectors.get().try_into()?;
            (*device).node_guid = u64::from_ne_bytes(config.node_guid);
            device::copy_text(&mut (*device).node_desc, config.node_desc.as_bytes());
            bindings::ib_set_device_ops(device, &ops);
            bindings::ib_device_set_netdev(device, netdev, PORT)
        })?;

        let state = device::DeviceState {
            fw_version: config.fw_version,
            board_id: config.board_id,
            stats,
            // SAFETY: `allocation` keeps the device, which is registered with this parent below.
            dma_device: unsafe { DmaDevice::new(device, config.parent) }?,
        };
        // SAFETY: The allocation is new and has the right size. `contents` or `drop` destroys it.
        unsafe { Device::<T>::init(device, state, data) }?;
        // SAFETY: After a failed registration the core makes no more calls.
        let contents = ScopeGuard::new(|| unsafe { Device::<T>::destroy(device) });
        // SAFETY: The device is complete, and its state keeps the parent bound. The name is a format
        // for one number, which the core copies.
        to_result(unsafe { bindings::ib_register_device(device, name.as_char_ptr(), parent) })?;
        contents.dismiss();
        allocation.dismiss();

        // SAFETY: `drop` revokes the pointer first.
        unsafe { events.0.set(device) };
        // INVARIANT: The device has just been registered.
        Ok(Self {
            raw,
            events,
            _driver: PhantomData,
        })
    }

    /// Returns the namespace that the device is in now.
    pub(crate) fn namespace(&self) -> NetCookie {
        // SAFETY: By the type invariant the device is registered.
        NetCookie(unsafe { bindings::rdma_rs_device_net_cookie(self.raw.as_ptr()) })
    }

    /// Returns a handle for reporting the device's events.
    pub(crate) fn events(&self) -> DeviceEvents {
        self.events.clone()
    }

    /// Returns a handle for printing messages under the device's name.
    pub(crate) fn log(&self) -> Log {
        // SAFETY: By the type invariant the device is registered.
        unsafe { Log::from_raw(self.raw.as_ptr()) }
    }
}

impl<T: Driver> Drop for Registration<T> {
    fn drop(&mut self) {
        let device = self.raw.as_ptr();
        self.events.0.revoke();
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
