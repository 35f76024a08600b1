// SPDX-License-Identifier: GPL-2.0

//! The Ethernet driver, which owns the PCI function and lends us parts of it.

mod clock;
mod doorbell;
mod facts;
mod interrupt;
mod memory;

pub(super) use doorbell::DoorbellPages;
pub(crate) use doorbell::{
    Bell,
    DoorbellPage, //
};
pub(super) use interrupt::Interrupt;
pub(crate) use memory::ControllerMemory;

use kernel::{
    auxiliary,
    device::{
        Bound,
        Device, //
    },
    devres,
    error::to_result,
    fmt,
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

use super::{
    tally::Count,
    Geometry, //
};
use crate::{
    bindings,
    fw::identity::Identity,
    os::{
        net,
        DmaPool,
        RateLimit,
        Workqueue, //
    },
};

/// The smallest block of DMA memory, which is a cache line.
const MIN_BLOCK_LOG2: usize = 6;

/// The queues that are made through the Ethernet driver, and that only a reset removes.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(super) enum BaseQueue {
    Events = bindings::IONIC_RS_EQ,
    AdminCompletions = bindings::IONIC_RS_ADMIN_CQ,
    AdminCommands = bindings::IONIC_RS_ADMIN_QUEUE,
}

/// Signals when it is dropped.
struct Presence(Arc<Completion>);

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.complete_all();
    }
}

/// Waits for a [`Presence`] to end when it is dropped.
struct Farewell(Arc<Completion>);

impl Drop for Farewell {
    fn drop(&mut self) {
        self.0.wait_for_completion();
    }
}

/// The Ethernet driver's side of one card.
///
/// # Invariants
///
/// The auxiliary device is bound, and so is its PCI parent: unbinding waits until this is dropped.
/// The Ethernet driver keeps all that `facts` points to until it has deleted that device.
#[pin_data]
pub(crate) struct Parent {
    facts: bindings::ionic_rs_facts,
    pci: ARef<Device>,
    auxiliary: ARef<Device>,
    /// By the size of their blocks, from the smallest up to half a page.
    pools: KVec<Arc<DmaPool>>,
    workqueue: Arc<Workqueue>,
    /// How often the device has failed since the probe.
    pub(crate) stops: Count,
    wedged: Atomic<bool>,
    quiet: Atomic<bool>,
    #[pin]
    warnings: RateLimit,
    _presence: Presence,
}

// SAFETY: The Ethernet driver's exported calls and the card's registers work from any task.
unsafe impl Send for Parent {}
// SAFETY: `facts` never changes. Of the exported calls, `ionic_intr_alloc` alone takes no lock, and
// `Interrupt` serialises it.
unsafe impl Sync for Parent {}

impl Parent {
    pub(crate) fn new(device: &auxiliary::Device<Bound>) -> Result<Arc<Self>> {
        let facts = facts::read(device)?;
        let workqueue = Workqueue::for_reclaim(c"ionic_rdma_rs")?;
        let mut pools = KVec::new();
        for size_log2 in MIN_BLOCK_LOG2..PAGE_SHIFT {
            // SAFETY: Only the new parent keeps the pool, and each `Buffer` with a block of it keeps
            // the parent. By the type invariant the PCI device is then bound.
            let pool = unsafe { DmaPool::new(c"ionic_rdma_rs", device.parent(), 1 << size_log2) }?;
            pools.push(pool, GFP_KERNEL)?;
        }
        let gone = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        let presence = Presence(gone.clone());
        let parent = pin_init!(Self {
            facts,
            pci: ARef::from(&**device.parent()),
            auxiliary: ARef::from(&**device.as_ref()),
            pools,
            workqueue,
            stops: Count::default(),
            wedged: Atomic::new(false),
            quiet: Atomic::new(false),
            warnings <- RateLimit::new(10, 60),
            _presence: presence,
        });
        let parent = Arc::pin_init(parent, GFP_KERNEL)?;

        // A `Farewell` that is dropped here, on an error, would wait for `parent` for ever.
        let farewell = Arc::new(kernel::sync::SetOnce::new(), GFP_KERNEL)?;
        devres::register(device.as_ref(), farewell.clone(), GFP_KERNEL)?;
        // INVARIANT: The driver core drops this before unbinding ends.
        farewell.populate(Farewell(gone));
        Ok(parent)
    }

    /// The device that does the DMA.
    pub(crate) fn pci(&self) -> &Device<Bound> {
        // SAFETY: By the type invariant it is bound.
        unsafe { self.pci.as_bound() }
    }

    /// The device under whose name this driver logs.
    pub(crate) fn device(&self) -> &Device {
        &self.auxiliary
    }

    pub(crate) fn netdev(&self) -> &net::Device {
        // SAFETY: By the type invariant the Ethernet driver keeps its device.
        unsafe { net::Device::from_raw(self.facts.netdev) }
    }

    /// Logs something that firmware or a process can repeat, at most ten times a minute.
    #[cold]
    pub(crate) fn warn(&self, message: fmt::Arguments<'_>) {
        if !self.quiet.load(Relaxed) && self.warnings.allows() {
            dev_warn!(self.device(), "{}\n", message);
        }
    }

    /// Logs why the card does not work, unless that has been said.
    #[cold]
    pub(crate) fn error(&self, message: fmt::Arguments<'_>) {
        if !self.quiet.load(Relaxed) {
            dev_err!(self.device(), "{}\n", message);
        }
    }

    /// Switches the log off while a card that has failed is tried again.
    pub(crate) fn set_quiet(&self, quiet: bool) {
        self.quiet.store(quiet, Relaxed);
    }

    /// For work that the kernel's storage clients wait for, also while they are freeing memory.
    pub(crate) fn workqueue(&self) -> &Arc<Workqueue> {
        &self.workqueue
    }

    /// The pool of the smallest blocks that hold `len` bytes.
    pub(super) fn pool_for(&self, len: usize) -> Option<&Arc<DmaPool>> {
        self.pools.iter().find(|pool| pool.block_size() >= len)
    }

    /// Unchecked, as the firmware gave it.
    pub(crate) fn identity(&self) -> Identity {
        zerocopy::transmute!(self.facts.identity)
    }

    pub(crate) fn firmware_version(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.facts.firmware_version).unwrap_or_default()
    }

    pub(crate) fn asic_revision(&self) -> u8 {
        self.facts.asic_revision
    }

    /// The PCI vendor and device.
    pub(crate) fn pci_id(&self) -> (u16, u16) {
        (self.facts.vendor, self.facts.device)
    }

    /// The PCI subsystem vendor and device, which name the board.
    pub(crate) fn subsystem_id(&self) -> (u16, u16) {
        (self.facts.subsystem_vendor, self.facts.subsystem_device)
    }

    /// How many interrupts the Ethernet driver has set aside for RDMA.
    pub(super) fn interrupts(&self) -> u32 {
        self.facts.event_queues
    }

    /// Copies the start of the `ionic_lif_stats` that firmware refreshes by DMA. Each 64-bit value
    /// is read whole, but they are not from one moment.
    pub(crate) fn read_pushed_stats(&self, out: &mut [u8]) {
        let words = 0..self.facts.pushed_stats_words as usize;
        for (index, bytes) in words.zip(out.chunks_exact_mut(size_of::<u64>())) {
            // SAFETY: By the type invariant the block is allocated, and `index` is within it. It is
            // 320 bytes into a page, so its words are aligned.
            let word = unsafe { self.facts.pushed_stats.add(index).read_volatile() };
            bytes.copy_from_slice(&word.to_ne_bytes());
        }
    }

    /// `target` is the interrupt of an event queue, the event queue of a CQ, or the CQ of an admin
    /// queue. The ring must be kept until [`Parent::reset`].
    pub(super) fn create_queue(
        &self,
        kind: BaseQueue,
        id: u32,
        target: u32,
        (address, geometry): (u64, Geometry),
    ) -> Result {
        // SAFETY: By the type invariant the LIF is alive, and `kind` is one of the C enum's values.
        to_result(unsafe {
            bindings::ionic_rs_create_queue(
                self.facts.lif,
                kind as u32,
                id,
                target,
                geometry.depth_log2(),
                geometry.stride_log2(),
                address,
            )
        })
    }

    /// Makes the card forget all RDMA objects and end their DMA.
    pub(super) fn reset(&self) -> Result {
        // SAFETY: By the type invariant the LIF is alive.
        to_result(unsafe { bindings::ionic_rs_reset(self.facts.lif) })
            .or_else(|error| {
                // SAFETY: By the type invariant the LIF is alive.
                let is_reset = unsafe { bindings::ionic_rs_reset_by_register(self.facts.lif) };
                is_reset.then_some(()).ok_or(error)
            })
            .inspect(|()| self.wedged.store(false, Relaxed))
    }

    /// Resets a card that has been given memory. If it does not confirm that, it is wedged until a
    /// later reset succeeds.
    pub(super) fn reclaim_memory(&self) {
        if let Err(error) = self.reset() {
            self.wedged.store(true, Relaxed);
            self.error(fmt!(
                "the firmware did not reset its RDMA function ({:?}); memory that it was given stays allocated",
                error
            ));
        }
    }

    /// Whether the card may still use any memory that it was ever given.
    pub(super) fn is_wedged(&self) -> bool {
        self.wedged.load(Relaxed)
    }
}
