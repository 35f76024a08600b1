// SPDX-License-Identifier: GPL-2.0

//! A completion queue. It has one ring on each UDMA, since a QP completes on its own UDMA.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    datapath::{
        CqHandler,
        KernelCq, //
    },
    device::{
        MAX_CQE,
        SPARE_CQE, //
    },
    kept::{
        KeptCq, //
        KeptGuard,
    },
    ucontext::Ucontext,
    Device, //
};
use crate::{
    abi,
    fw::{
        cqe::Cqe,
        identity::MAX_UDMAS, //
    },
    hw::{
        self,
        counts::GaugeGuard,
        Card,
        CompletionRing,
        CqRing,
        CqSetup,
        CqeBytes,
        Generation,
        PageTable,
        QueueMemory,
        UserRing, //
    },
    os::debug_fmt,
    rdma::{
        cq::{
            self,
            CqInitAttr,
            Notify, //
        },
        restrack::DriverAttrs,
        ucontext::Udata,
        wc::WcArray, //
    },
};

/// The ring of a kernel CQ on one UDMA.
struct KernelRing {
    cq: Arc<KernelCq>,
    udma: usize,
    depth: u32,
}

impl CqRing for KernelRing {
    fn depth(&self) -> u32 {
        self.depth
    }

    fn read(&self, first: u32, entries: &mut [CqeBytes]) {
        let bytes = entries.as_flattened_mut();
        if self.cq.read(self.udma, first as u16, bytes).is_err() {
            entries.fill(CqeBytes::default());
        }
    }
}

/// The driver's data for a `struct ib_cq`.
pub(crate) struct Cq {
    /// The ring on each UDMA.
    pub(super) rings: [Option<Arc<dyn CqRing>>; MAX_UDMAS],
    /// Makes a restart of the card create a kernel CQ again.
    _kept: Option<KeptGuard>,
    pub(super) hardware: Arc<hw::Cq>,
    /// The data path of a kernel CQ. A process polls its own CQs.
    kernel: Option<Arc<KernelCq>>,
    comp_vector: u32,
    _count: GaugeGuard,
}

impl Cq {
    /// Returns the id of the ring on `udma`, if the CQ has one.
    pub(super) fn id_on(&self, udma: usize) -> Option<u32> {
        self.hardware.id_on(udma)
    }

    #[inline]
    pub(super) fn kernel(&self) -> Result<&Arc<KernelCq>> {
        self.kernel.as_ref().ok_or(EINVAL)
    }
}

/// The rings of a new CQ, before the card gets them.
struct Rings<'a> {
    card: &'a Arc<Card>,
    comp_vector: u32,
    dbid: u16,
    handler: Arc<CqHandler>,
    setups: [Option<CqSetup>; MAX_UDMAS],
    shared: [Option<Arc<dyn CqRing>>; MAX_UDMAS],
}

impl Rings<'_> {
    /// Adds a ring on `udma`.
    fn add(&mut self, udma: usize, memory: QueueMemory) -> Result<&mut CqSetup> {
        let handler = self.handler.clone();
        let setup = CqSetup::new(
            self.card,
            udma,
            self.comp_vector,
            self.dbid,
            memory,
            handler,
        )?;
        Ok(self.setups[udma].insert(setup))
    }

    /// Pins and adds the rings that a process asks for, which are to hold `cqe` entries each.
    fn add_users(&mut self, udata: &Udata<'_, Ucontext>, cqe: u32) -> Result<abi::CqResp> {
        let card = self.card;
        let request: abi::CqReq = udata.copy_in(size_of::<abi::CqReq>())?;
        let mut response = abi::CqResp::default();
        for udma in 0..card.udma_count() {
            if request.udma_mask >> udma & 1 == 0 {
                continue;
            }
            let qdesc = &request.cq[udma];
            let geometry = qdesc.geometry(card.log(), "CQ", size_of::<Cqe>().ilog2() as u8)?;
            let umem = udata.umem_get(qdesc.addr, qdesc.size.into(), true)?;
            let page_table = PageTable::user_queue(card.parent(), umem)?;
            let (page_table, entries) = page_table.share_user_memory()?;
            let ring = UserRing::new(entries, geometry, cqe)?;
            self.shared[udma] = Some(ring.clone());
            let memory = QueueMemory {
                geometry,
                page_table,
            };
            let setup = self.add(udma, memory)?;
            setup.set_user_ring(ring);
            response.cqid[udma] = setup.id();
            response.udma_mask |= 1 << udma;
        }
        if response.udma_mask == 0 {
            let mask = request.udma_mask;
            let log = card.log();
            return Err(log.invalid(debug_fmt!("the CQ's udma_mask {:#x} names no UDMA", mask)));
        }
        Ok(response)
    }

    /// Allocates and adds a ring of the kernel for `cqe` entries, and returns it with its id.
    fn add_kernels(&mut self, udma: usize, cqe: u32) -> Result<(u32, CompletionRing<Cqe>)> {
        let cqes = CompletionRing::new(self.card.parent(), cqe + SPARE_CQE)?;
        Ok((self.add(udma, cqes.ring().memory())?.id(), cqes))
    }

    fn into_cq(self, hardware: Arc<hw::Cq>) -> Cq {
        Cq {
            rings: self.shared,
            _kept: None,
            hardware,
            kernel: None,
            comp_vector: self.comp_vector,
            _count: self.card.counts().track(|counts| &counts.cqs),
        }
    }
}

impl Device {
    /// Returns the generation for a new QP on these CQs. Fails with `ENODEV` if the card is not
    /// running, or has lost one of them in a stop.
    pub(super) fn generation_of_cqs(&self, send_cq: &Cq, recv_cq: &Cq) -> Result<Generation> {
        let generation = self.card.generation()?;
        if send_cq.hardware.is_lost_in(generation) || recv_cq.hardware.is_lost_in(generation) {
            return Err(ENODEV);
        }
        Ok(generation)
    }

    fn create_user_cq(
        &self,
        mut rings: Rings<'_>,
        udata: &Udata<'_, Ucontext>,
        cqe: u32,
    ) -> Result<Cq> {
        let generation = self.card.generation()?;
        // As with the C driver, the card gets the first ring even if the second cannot be prepared.
        let response = rings.add_users(udata, cqe);
        let (hardware, creation) = hw::Cq::new(core::mem::take(&mut rings.setups));
        hardware.create(generation, &creation)?;
        udata.respond(&response?)?;
        Ok(rings.into_cq(Arc::new(hardware, GFP_KERNEL)?))
    }

    fn create_kernel_cq(&self, mut rings: Rings<'_>, cqe: u32) -> Result<Cq> {
        let card = &self.card;
        let first = rings.add_kernels(0, cqe)?;
        let mut second = None;
        if card.udma_count() > 1 {
            second = Some(rings.add_kernels(1, cqe)?);
        }
        let id = first.0;
        let depth = u32::from(first.1.ring().geometry().mask()) + 1;
        let kernel = KernelCq::new(card, (first, second), cqe, rings.handler.clone())?;
        for udma in 0..card.udma_count() {
            let cq = kernel.clone();
            rings.shared[udma] = Some(Arc::new(KernelRing { cq, udma, depth }, GFP_KERNEL)?);
        }

        let (hardware, creation) = hw::Cq::new(core::mem::take(&mut rings.setups));
        let hardware = Arc::new(hardware, GFP_KERNEL)?;
        let kept = KeptCq {
            hardware: hardware.clone(),
            creation,
            queues: kernel.clone(),
        };
        Ok(Cq {
            _kept: Some(self.kept.add_cq(id, kept)?),
            kernel: Some(kernel),
            ..rings.into_cq(hardware)
        })
    }
}

#[vtable]
impl cq::Operations for Device {
    type Cq = Cq;

    fn create_cq(&self, attr: CqInitAttr<'_, Self>) -> Result<impl PinInit<Cq, Error>> {
        let cqe = attr.cqe;
        if !(1..=MAX_CQE).contains(&cqe) {
            return Err(self.invalid(debug_fmt!("a CQ has 1 to {} entries, not {}", MAX_CQE, cqe)));
        }
        let rings = Rings {
            card: &self.card,
            comp_vector: attr.comp_vector,
            dbid: self.dbid(attr.udata.as_ref()),
            handler: Arc::new(CqHandler(attr.events), GFP_KERNEL)?,
            setups: Default::default(),
            shared: Default::default(),
        };
        let cq = match &attr.udata {
            Some(udata) => self.create_user_cq(rings, udata, cqe)?,
            None => self.create_kernel_cq(rings, cqe)?,
        };
        Ok(Ok(cq))
    }

    #[inline]
    fn poll_cq(cq: &Cq, wc: &mut WcArray<'_>) -> Result {
        cq.kernel().map(|cq| cq.poll_cq(wc))
    }

    fn req_notify_cq(cq: &Cq, notify: Notify) -> Result<bool> {
        cq.kernel().map(|cq| cq.req_notify_cq(notify))
    }

    fn fill_res_cq_entry(cq: &Cq, attrs: &mut DriverAttrs) -> Result {
        attrs.put_pid()?;
        attrs.put_u64(c"comp_vector", cq.comp_vector.into())?;
        let mut ids = [c"cqid_0", c"cqid_1"]
            .into_iter()
            .enumerate()
            .filter_map(|(udma, name)| Some((name, cq.id_on(udma)?)));
        ids.try_for_each(|(name, id)| attrs.put_u64(name, id.into()))
    }

    /// Destroys both rings. If the card keeps one of them, new QPs go to that ring's UDMA.
    fn destroy_cq(cq: &Cq) -> Result {
        hw::Cq::try_destroy_all(&mut core::iter::once(&*cq.hardware))
    }
}
