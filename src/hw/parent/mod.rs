// SPDX-License-Identifier: GPL-2.0

//! The Ethernet driver, which owns the PCI function and shares parts of it with us.

mod cfg;
mod clock;
mod cmb;
mod doorbell;
mod interrupt;
#[deny(unsafe_code)]
mod log;

pub(crate) use cmb::Cmb;
pub(super) use doorbell::DoorbellPages;
pub(crate) use doorbell::{
    Doorbell,
    DoorbellPage, //
};
pub(super) use interrupt::Interrupt;
pub(crate) use log::{
    CardLog,
    Warning, //
};

use kernel::{
    auxiliary,
    device::{
        Bound,
        Device, //
    },
    devres,
    error::to_result,
    page::PAGE_SHIFT,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        Completion, //
    },
};

use crate::{
    bindings,
    fw::{
        self,
        identity::Identity, //
    },
    os::{
        self,
        dma::Binding,
        net,
        DmaPool,
        Quarantine,
        Workqueue, //
    },
};

/// The smallest block of DMA memory, which is a cache line.
const MIN_BLOCK_LOG2: usize = 6;

/// The queues that are made through the Ethernet driver, and that only a reset removes.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(super) enum BaseQueue {
    Eq = bindings::IONIC_RS_EQ,
    AdminCq = bindings::IONIC_RS_ADMIN_CQ,
    AdminQueue = bindings::IONIC_RS_ADMIN_QUEUE,
}

/// The ring of a [`BaseQueue`].
pub(super) struct BaseRing {
    pub(super) dma_addr: u64,
    pub(super) depth_log2: u8,
    pub(super) stride_log2: u8,
}

/// Keeps the auxiliary device from being unbound until it is dropped.
struct UnbindGuard(Arc<Completion>);

impl Drop for UnbindGuard {
    fn drop(&mut self) {
        self.0.complete_all();
    }
}

/// Waits for the [`UnbindGuard`] when the driver core drops it.
struct UnbindWaiter(Arc<Completion>);

impl Drop for UnbindWaiter {
    fn drop(&mut self) {
        self.0.wait_for_completion();
    }
}

/// The Ethernet driver's side of one card.
///
/// # Invariants
///
/// The auxiliary device is bound, and so is its PCI parent: unbinding waits until this is dropped.
/// The Ethernet driver keeps all that `cfg` points to until it has deleted that device.
#[pin_data(PinnedDrop)]
pub(crate) struct Parent {
    cfg: bindings::ionic_rs_lif_cfg,
    pci: ARef<Device>,
    auxiliary: ARef<Device>,
    /// The DMA pools, by block size from the smallest up to half a page.
    pools: KVec<Arc<DmaPool>>,
    workqueue: Arc<Workqueue>,
    /// Whether the last reset has failed.
    awaits_reset: Atomic<bool>,
    /// Holds freed memory while the card is wedged.
    #[pin]
    pub(super) quarantine: Quarantine,
    /// The card's messages.
    #[pin]
    pub(crate) log: CardLog,
    _unbind_guard: UnbindGuard,
}

// SAFETY: Only `cfg` is not `Send`. What it points to belongs to the Ethernet driver and to no task,
// and dropping it does nothing.
unsafe impl Send for Parent {}
// SAFETY: `cfg` never changes, and Rust makes no reference to what it points to. Each use of one of its
// pointers says why it may run beside any other.
unsafe impl Sync for Parent {}

// SAFETY: `pci` never changes, and by the type invariant its unbinding waits until this is dropped.
unsafe impl Binding for Parent {
    fn device(&self) -> &Device<Bound> {
        self.pci()
    }

    fn quarantine(&self) -> &Quarantine {
        &self.quarantine
    }
}

#[pinned_drop]
impl PinnedDrop for Parent {
    /// Tries once more to reset a wedged card. A firmware that is being restarted may be down by
    /// now.
    fn drop(self: Pin<&mut Self>) {
        if self.is_wedged() {
            // The failure that has wedged the card was logged.
            let _ = self.reset();
        }
    }
}

impl Parent {
    /// Reads the Ethernet driver's configuration. Unbinding waits until the result is dropped. May
    /// sleep.
    ///
    /// # Errors
    ///
    /// `ENODEV` if the Ethernet driver is not the one that this module was built for, and `ENOMEM`.
    pub(crate) fn new(device: &auxiliary::Device<Bound>) -> Result<Arc<Self>> {
        let cfg = cfg::read(device)?;
        let workqueue = Workqueue::for_reclaim(c"ionic_rdma_rs")?;
        let mut pools = KVec::new();
        for size_log2 in MIN_BLOCK_LOG2..PAGE_SHIFT {
            // SAFETY: Only the new parent keeps the pool, and each `Buffer` with a block of it keeps
            // the parent. By the type invariant the PCI device is then bound.
            let pool = unsafe { DmaPool::new(c"ionic_rdma_rs", device.parent(), 1 << size_log2) }?;
            pools.push(pool, GFP_KERNEL)?;
        }
        let gone = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        let guard = UnbindGuard(gone.clone());
        let parent = pin_init!(Self {
            cfg,
            pci: ARef::from(&**device.parent()),
            auxiliary: ARef::from(&**device.as_ref()),
            pools,
            workqueue,
            awaits_reset: Atomic::new(false),
            quarantine <- Quarantine::new(),
            log <- CardLog::new(device.as_ref()),
            _unbind_guard: guard,
        });
        let parent = Arc::pin_init(parent, GFP_KERNEL)?;

        // Register an empty cell first. If this failed with an `UnbindWaiter` inside, its drop
        // would wait for `parent` for ever.
        let waiter = Arc::new(kernel::sync::SetOnce::new(), GFP_KERNEL)?;
        devres::register(device.as_ref(), waiter.clone(), GFP_KERNEL)?;
        // INVARIANT: The driver core drops this before unbinding ends.
        waiter.populate(UnbindWaiter(gone));
        Ok(parent)
    }

    /// Returns the device that does the DMA.
    pub(crate) fn pci(&self) -> &Device<Bound> {
        // SAFETY: By the type invariant the PCI device is bound.
        unsafe { self.pci.as_bound() }
    }

    /// Returns the name of the PCI function.
    pub(crate) fn pci_name(&self) -> &CStr {
        // SAFETY: The device is bound, and nothing renames a PCI function.
        unsafe { os::device_name(&self.pci) }
    }

    /// Returns the name of the auxiliary device.
    pub(super) fn auxiliary_name(&self) -> &CStr {
        // SAFETY: The device is bound, and nothing renames an auxiliary device.
        unsafe { os::device_name(&self.auxiliary) }
    }

    /// Returns the Ethernet interface.
    pub(crate) fn netdev(&self) -> &net::Device {
        // SAFETY: By the type invariant the Ethernet driver keeps its device.
        unsafe { net::Device::from_raw(self.cfg.netdev) }
    }

    /// Returns the workqueue for work that storage clients wait for, even during memory reclaim.
    pub(crate) fn workqueue(&self) -> &Arc<Workqueue> {
        &self.workqueue
    }

    /// Returns the pool of the smallest blocks that hold `len` bytes.
    pub(super) fn pool_for(&self, len: usize) -> Option<&Arc<DmaPool>> {
        self.pools.iter().find(|pool| pool.block_size() >= len)
    }

    /// Returns the RDMA part of the LIF's identity, unchecked.
    pub(crate) fn identity(&self) -> Identity {
        fw::decode(&self.cfg.identity)
    }

    /// Returns the firmware's version, which may have any bytes.
    pub(crate) fn fw_version(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.cfg.firmware_version).unwrap_or_default()
    }

    /// Returns the revision of the ASIC.
    pub(crate) fn asic_rev(&self) -> u8 {
        self.cfg.asic_revision
    }

    /// Returns the PCI vendor and device.
    pub(crate) fn pci_id(&self) -> (u16, u16) {
        (self.cfg.vendor, self.cfg.device)
    }

    /// Returns the PCI subsystem vendor and device, which name the board.
    pub(crate) fn subsystem_id(&self) -> (u16, u16) {
        (self.cfg.subsystem_vendor, self.cfg.subsystem_device)
    }

    /// Returns how many interrupts the Ethernet driver has set aside for RDMA.
    pub(super) fn eq_count(&self) -> u32 {
        self.cfg.event_queues
    }

    /// Copies the start of the `ionic_lif_stats` that firmware refreshes by DMA. Each 64-bit value
    /// is read whole, but they are not from one moment.
    pub(crate) fn read_pushed_stats(&self, out: &mut [u8]) {
        let words = 0..self.cfg.pushed_stats_words as usize;
        for (index, bytes) in words.zip(out.chunks_exact_mut(size_of::<u64>())) {
            // SAFETY: By the type invariant the block is allocated, and `index` is within it. It is
            // 320 bytes into a page, so its words are aligned.
            let word = unsafe { self.cfg.pushed_stats.add(index).read_volatile() };
            bytes.copy_from_slice(&word.to_ne_bytes());
        }
    }

    /// Returns the link's speed in Mbit/s, as ethtool has it, but without its lock.
    pub(crate) fn link_speed(&self) -> u32 {
        // SAFETY: By the type invariant the field is allocated, and it is aligned within its page.
        u32::from_le(unsafe { self.cfg.link_speed.read_volatile() })
    }

    /// Asks the Ethernet driver to create a queue. The caller must keep the ring until
    /// [`Parent::reset`].
    ///
    /// `target` is the interrupt of an event queue, the event queue of a CQ, or the CQ of an admin
    /// queue.
    pub(super) fn create_queue(
        &self,
        kind: BaseQueue,
        id: u32,
        target: u32,
        ring: BaseRing,
    ) -> Result {
        // SAFETY: By the type invariant the LIF is alive, and `kind` is one of the C enum's values. The
        // Ethernet driver's admin queue has its own lock.
        to_result(unsafe {
            bindings::ionic_rs_create_queue(
                self.cfg.lif,
                kind as u32,
                id,
                target,
                ring.depth_log2,
                ring.stride_log2,
                ring.dma_addr,
            )
        })
    }

    /// Makes the card forget all RDMA objects and end their DMA. Then frees the quarantined memory.
    ///
    /// After a failed reset, the command is sent in a way that the Ethernet driver does not log.
    pub(super) fn reset(&self) -> Result {
        let result = to_result(if self.awaits_reset.load(Relaxed) {
            // SAFETY: By the type invariant the LIF is alive, and the call takes `dev_cmd_lock`.
            unsafe { bindings::ionic_rs_reset_again(self.cfg.lif) }
        } else {
            // SAFETY: By the type invariant the LIF is alive, and its admin queue has its own lock.
            unsafe { bindings::ionic_rs_reset(self.cfg.lif) }
        });
        self.awaits_reset.store(result.is_err(), Relaxed);
        result.inspect(|()| self.quarantine.end())
    }

    /// Resets a card that has been given memory. If the card does not confirm the reset, it is
    /// wedged until a later reset succeeds.
    pub(super) fn reclaim_memory(&self) {
        if let Err(error) = self.reset() {
            self.quarantine.begin();
            self.log.error(fmt!(
                "the firmware did not reset its RDMA function ({:?}); memory that it was given stays allocated until it does",
                error
            ));
        }
    }

    /// Returns whether the card may still use any memory that it was ever given.
    pub(super) fn is_wedged(&self) -> bool {
        self.quarantine.is_on()
    }
}
