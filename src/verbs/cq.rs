// SPDX-License-Identifier: GPL-2.0

//! A completion queue. It has one ring on each UDMA, since a QP completes on its own UDMA.

use kernel::{
    prelude::*,
    sync::{
        Arc,
        UniqueArc, //
    },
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
        KeptCq,
        KeptGuard, //
    },
    ucontext::Ucontext,
    Device, //
};
use crate::{
    abi,
    fw::cqe::Cqe,
    hw::{
        self,
        counts::GaugeGuard,
        CompletionRing,
        CqCreation,
        CqRing,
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
    /// Makes a restart of the card create a kernel CQ again.
    _kept: Option<KeptGuard>,
    pub(super) hardware: Arc<hw::Cq>,
    /// The data path of a kernel CQ. A process polls its own CQs.
    kernel: Option<Arc<KernelCq>>,
    comp_vector: u32,
    _count: GaugeGuard,
}

impl Cq {
    /// Returns the ring on `udma`, in which `src/jobs` looks for failures.
    pub(super) fn ring(&self, udma: usize) -> Result<Arc<dyn CqRing>> {
        let Some(cq) = self.kernel.clone() else {
            return Ok(self.hardware.user_ring(udma).ok_or(EINVAL)?);
        };
        let depth = cq.depth();
        Ok(Arc::new(KernelRing { cq, udma, depth }, GFP_KERNEL)?)
    }

    #[inline]
    pub(super) fn kernel(&self) -> Result<&Arc<KernelCq>> {
        self.kernel.as_ref().ok_or(EINVAL)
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

    /// Pins the rings that a process asks for, which are to hold `cqe` entries each.
    fn add_user_rings(
        &self,
        hardware: &mut hw::Cq,
        creation: &mut CqCreation,
        udata: &Udata<'_, Ucontext>,
        cqe: u32,
    ) -> Result<abi::CqResp> {
        let card = &self.card;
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
            let memory = QueueMemory {
                geometry,
                page_table,
            };
            response.cqid[udma] = creation.add_ring(hardware, udma, memory, Some(ring))?;
            response.udma_mask |= 1 << udma;
        }
        if response.udma_mask == 0 {
            let mask = request.udma_mask;
            return Err(self.invalid(debug_fmt!("the CQ's udma_mask {:#x} names no UDMA", mask)));
        }
        Ok(response)
    }

    /// Allocates a ring of the kernel for `cqe` entries on each UDMA.
    fn add_kernel_rings(
        &self,
        hardware: &mut hw::Cq,
        creation: &mut CqCreation,
        handler: Arc<CqHandler>,
        cqe: u32,
    ) -> Result<Arc<KernelCq>> {
        let card = &self.card;
        let mut add = |udma| -> Result<_> {
            let cqes = CompletionRing::new(card.parent(), cqe + SPARE_CQE)?;
            Ok((
                creation.add_ring(hardware, udma, cqes.ring().memory(), None)?,
                cqes,
            ))
        };
        let first = add(0)?;
        let mut second = None;
        if card.udma_count() > 1 {
            second = Some(add(1)?);
        }
        KernelCq::new(card, (first, second), cqe, handler)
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
        let card = &self.card;
        let handler = Arc::new(CqHandler(attr.events), GFP_KERNEL)?;
        let dbid = self.dbid(attr.udata.as_ref());
        let mut creation = CqCreation::new(card, attr.comp_vector, dbid, handler.clone());
        let mut hardware = UniqueArc::new(hw::Cq::default(), GFP_KERNEL)?;
        let mut kernel = None;
        if let Some(udata) = &attr.udata {
            let generation = card.generation()?;
            // As with the C driver, the card gets the first ring even if the second cannot be prepared.
            let response = self.add_user_rings(&mut hardware, &mut creation, udata, cqe);
            hardware.create(generation, &creation)?;
            udata.respond(&response?)?;
        } else {
            kernel = Some(self.add_kernel_rings(&mut hardware, &mut creation, handler, cqe)?);
        }
        let hardware = Arc::from(hardware);
        let mut kept = None;
        if let Some(queues) = kernel.clone() {
            let cq = KeptCq {
                hardware: hardware.clone(),
                creation,
                queues,
            };
            kept = Some(self.kept.add_cq(cq)?);
        }
        Ok(Ok(Cq {
            _kept: kept,
            hardware,
            kernel,
            comp_vector: attr.comp_vector,
            _count: card.counts().track(|counts| &counts.cqs),
        }))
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
            .filter_map(|(udma, name)| Some((name, cq.hardware.id_on(udma)?)));
        ids.try_for_each(|(name, id)| attrs.put_u64(name, id.into()))
    }

    /// Destroys both rings. If the card keeps one of them, new QPs go to that ring's UDMA.
    fn destroy_cq(cq: &Cq) -> Result {
        hw::Cq::try_destroy_all(&mut core::iter::once(&*cq.hardware))
    }
}
