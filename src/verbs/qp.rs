// SPDX-License-Identifier: GPL-2.0

//! A queue pair.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    ah,
    datapath::{
        self,
        KernelQp,
        WorkQueue, //
    },
    device::error_for_owner,
    kept::KeptGuard,
    qp_attr,
    qp_queues::Queues,
    Device, //
};
use crate::{
    abi,
    fw::{
        self,
        eqe::EqeEvent,
        qp::GSI_ID, //
    },
    hw::{
        self,
        counts::GaugeGuard,
        Batch,
        EventHandler,
        QpSetup,
        QueueId,
        Warning,
        BATCH, //
    },
    jobs::{
        ErrorEvents,
        ObservedQp,
        PortErrors, //
    },
    os::debug_fmt,
    rdma::{
        event::{
            QpEvent,
            QpEvents, //
        },
        mmap::MmapEntry,
        qp::{
            self,
            QpInitAttr,
            QpRef,
            Qps,
            QueryMask, //
        },
        qp_attr::{
            QpCap,
            QpChange,
            QpState,
            QpStatus,
            QpType, //
        },
        restrack::DriverAttrs,
        stats::IbQp,
        wr::{
            RecvWrList,
            RegWr,
            SendWrList, //
        },
    },
    stats::QpCounters, //
};

/// Q_Keys with this bit are for the kernel's management traffic.
const PRIVILEGED_QKEY: u32 = 1 << 31;

/// Passes a QP's events on to its owner.
struct QpHandler {
    events: QpEvents,
    errors: ErrorEvents,
}

impl EventHandler for QpHandler {
    fn event(&self, event: EqeEvent) {
        // Note the error first: the owner may destroy the QP as soon as it hears of the event.
        if matches!(
            event,
            EqeEvent::QpErr | EqeEvent::QpErrRequest | EqeEvent::QpErrAccess
        ) {
            self.errors.note(event);
        }
        let event = match event {
            EqeEvent::SqDrain => QpEvent::SqDrained,
            EqeEvent::QpCommEst => QpEvent::CommEst,
            EqeEvent::QpLastWqe => QpEvent::QpLastWqeReached,
            EqeEvent::QpErr => QpEvent::QpFatal,
            EqeEvent::QpErrRequest => QpEvent::QpReqErr,
            EqeEvent::QpErrAccess => QpEvent::QpAccessErr,
            EqeEvent::CqNotify | EqeEvent::CqErr => return,
        };
        self.events.report(event);
    }
}

/// Passes on the events of a kernel QP, and flushes its queues when the card stops.
struct KernelQpHandler {
    handler: QpHandler,
    queues: Arc<KernelQp>,
    is_gsi: bool,
}

impl EventHandler for KernelQpHandler {
    fn event(&self, event: EqeEvent) {
        self.handler.event(event);
    }

    fn stopped(&self) {
        // The MAD layer posts no new receive after a flush.
        if self.is_gsi {
            self.queues.suspend();
        } else {
            self.queues.flush();
        }
    }
}

/// What only a few QPs hold.
#[expect(dead_code, reason = "the owners are only held")]
enum QpExtra {
    /// QP 1 is created again after a stop.
    Kept(KeptGuard),
    /// The mapping of a send ring in controller memory.
    Cmb(MmapEntry),
}

/// The driver's data for a `struct ib_qp`.
///
/// The order of the fields matters. The drop ends counting and observing, destroys the QP on the
/// card, cancels its completions, and only then frees its number.
pub(crate) struct Qp {
    pub(super) counters: QpCounters,
    observed: ObservedQp,
    /// Boxed, or the core's allocation would be rounded up from 512 bytes to 1 KiB.
    _extra: Option<KBox<QpExtra>>,
    pub(super) hardware: Arc<hw::Qp>,
    /// The data path of a kernel QP. A process posts to its own QPs.
    kernel: Option<Arc<KernelQp>>,
    id: QueueId,
    flags: u16,
    cap: QpCap,
    _count: GaugeGuard,
}

impl Qp {
    /// Reads QPs that are about to be destroyed. A second call for the same QP does nothing.
    pub(super) fn read_last(qps: &Batch<&Self>, errors: &PortErrors) {
        qps.iter().for_each(|qp| qp.observed.on_stopping(errors));
        let stats = qps[0].counters.stats();
        stats.read_last(&qps.map(|qp| qp.id.get()));
        qps.iter().for_each(|qp| qp.observed.on_destroying());
    }
}

impl datapath::Driver for Device {
    #[inline(always)]
    fn ah_id(ah: &Self::Ah) -> u32 {
        ah.id()
    }

    fn reg_wqe(wr: &RegWr<'_, Self>) -> Result<fw::wqe::RegMr> {
        wr.mr.reg_wqe(wr)
    }
}

impl Device {
    /// Takes a number on a UDMA that both CQs have a ring on, and returns it with those rings' ids.
    /// A `udma_mask` of 0 allows any UDMA.
    fn take_qp_id(
        &self,
        attr: &QpInitAttr<'_, Self>,
        udma_mask: u8,
    ) -> Result<(QueueId, u32, u32)> {
        let (send_cq, recv_cq) = (&attr.send_cq.hardware, &attr.recv_cq.hardware);
        let cq_ids = |udma| send_cq.id_on(udma).zip(recv_cq.id_on(udma));
        let allowed =
            |udma| cq_ids(udma).is_some() && (udma_mask == 0 || udma_mask >> udma & 1 != 0);
        let no_udma = || {
            self.invalid(debug_fmt!(
                "no UDMA in udma_mask {:#x} has both CQs",
                udma_mask
            ))
        };
        let id = match attr.qp_type {
            QpType::Gsi => self.card.ids.take_gsi()?,
            _ if !(0..self.card.udma_count()).any(allowed) => return Err(no_udma()),
            _ => self.card.ids.take_qp(allowed)?,
        };
        let (send_cq_id, recv_cq_id) = cq_ids(id.udma()).ok_or_else(no_udma)?;
        Ok((id, send_cq_id, recv_cq_id))
    }

    /// Returns the state that `change` leads to, if the QP's owner may make that change in `from`.
    fn check_change(&self, qp: &Qp, change: &QpChange, from: QpState) -> Result<QpState> {
        let to = change.transition(from).map_err(|reason| {
            self.invalid(debug_fmt!(
                "cannot modify QP {} in {} with attr_mask {:#x}: {}",
                qp.id.get(),
                from.name(),
                change.attr_mask,
                reason
            ))
        })?;
        if qp.kernel.is_none() && change.qkey().is_some_and(|key| key & PRIVILEGED_QKEY != 0) {
            return Err(EPERM);
        }
        Ok(to)
    }

    /// Sends the command for a `change` that leads to the state `to`.
    fn send_change(&self, qp: &Qp, change: &QpChange, to: QpState) -> Result {
        let qp_num = qp.id.get();
        let template = change.attr.ah_attr.map(|ah_attr| {
            let udp_sport = ah_attr.udp_sport(qp_num, change.attr.dest_qp_num);
            ah::template(&ah_attr, ah::ECN_CAPABLE, udp_sport)
        });
        let command = qp_attr::command(change, qp.flags);
        if qp_num == GSI_ID && template.is_none() {
            return self.kept.modify_gsi(command, to);
        }
        match qp.hardware.modify(command, template.as_ref()) {
            // A stopped card's QPs are as good as in ERR, and a kernel user needs this move to
            // drain its QP.
            Err(ENODEV) if to == QpState::Err => {}
            result => result.map_err(|error| error_for_owner(error, qp.kernel.is_some()))?,
        }
        if let Some(kernel) = &qp.kernel {
            kernel.enter(to);
        }
        Ok(())
    }

    /// Asks the card for all that a listing needs of the QPs that come after `last`.
    fn read_ahead(&self, mut last: u32, qps: &Qps<'_, Self>) {
        let held: [Option<QpRef<'_, Self>>; BATCH] = core::array::from_fn(|_| {
            last = self.stats.next_qp(last + 1)?;
            qps.get(last)
        });
        // A QP in RESET may have no port, and the listing of a port leaves it out.
        let is_listed = |qp: &&hw::Qp| qp.is_on_card() && qp.connection().state != QpState::Reset;
        let qps = held.iter().flatten().map(|qp| &*qp.hardware);
        if let Some(batch) = Batch::take(&mut qps.filter(is_listed)) {
            self.listings.read_ahead(&batch);
        }
    }
}

#[vtable]
impl qp::Operations for Device {
    type Qp = Qp;

    fn create_qp(&self, attr: QpInitAttr<'_, Self>) -> Result<impl PinInit<Qp, Error>> {
        let card = &self.card;
        let udata = attr.udata.as_ref();
        // Take the generation before the QP has counters, so that a stop in between fails the
        // create.
        let generation = self.generation_of_cqs(attr.send_cq, attr.recv_cq);
        let request = udata
            .map(|udata| udata.copy_in::<abi::QpReq>(abi::QpReq::MIN_LEN))
            .transpose()?;
        let firmware_flags = match request {
            Some(request) => request.firmware_flags(card.log())?,
            None => 0,
        };
        let udma_mask = request.map_or(0, |request| request.udma_mask);
        let (id, send_cq_id, recv_cq_id) = self.take_qp_id(&attr, udma_mask)?;

        Queues::check(self, &attr.cap)?;
        let (queues, kernel) = match udata.zip(request) {
            Some((udata, request)) => (Queues::for_user(self, udata, &request)?, None),
            None => {
                let (queues, sq_ring, rq_ring) = Queues::for_kernel(self, &attr.cap)?;
                let sq = WorkQueue {
                    ring: sq_ring,
                    format: queues.sq.format,
                    cq: attr.send_cq.kernel()?.clone(),
                };
                let rq = WorkQueue {
                    ring: rq_ring,
                    format: queues.rq.format,
                    cq: attr.recv_cq.kernel()?.clone(),
                };
                (queues, Some(KernelQp::new(card, id.get(), &attr, sq, rq)?))
            }
        };
        let flags = attr.pd.qp_flags() | queues.qp_flags();
        let cap = queues.cap();
        let errors = ErrorEvents::new(&self.jobs)?;
        let handler = QpHandler {
            errors: errors.clone(),
            events: attr.events.clone(),
        };
        let is_gsi = attr.qp_type == QpType::Gsi;
        let handler: Arc<dyn EventHandler> = match kernel.clone() {
            Some(queues) => Arc::new(
                KernelQpHandler {
                    handler,
                    queues,
                    is_gsi,
                },
                GFP_KERNEL,
            )?,
            None => Arc::new(handler, GFP_KERNEL)?,
        };
        let setup = QpSetup {
            qp_type: attr.qp_type,
            pd_id: attr.pd.id(),
            dbid: self.dbid(udata),
            priv_flags: u32::from(flags) | firmware_flags,
            sq: queues.sq.memory,
            send_cq_id,
            rq: queues.rq.memory,
            recv_cq_id,
            handler,
        };
        let (hardware, creation) = hw::Qp::new(card, &id, setup)?;
        let mut rings = [Some(attr.send_cq.ring(id.udma())?), None];
        if recv_cq_id != send_cq_id {
            rings[1] = Some(attr.recv_cq.ring(id.udma())?);
        }
        let counters = QpCounters::new(&self.stats, id.get())?;
        let observed = ObservedQp::new(&hardware, rings, errors, attr.kern_name)?;
        let mut extra = None;
        match &kernel {
            Some(kernel) if is_gsi => {
                let added = self
                    .kept
                    .add_gsi(hardware.clone(), creation, kernel.clone())?;
                extra = Some(KBox::new(QpExtra::Kept(added), GFP_KERNEL)?);
            }
            _ => generation
                .and_then(|generation| hardware.create(generation, &creation))
                .map_err(|error| error_for_owner(error, kernel.is_some()))?,
        }

        let sq_cmb = queues.sq_cmb;
        if let Some(udata) = udata {
            udata.respond(&abi::QpResp {
                qpid: id.get(),
                udma_idx: id.udma() as u8,
                sq_cmb: sq_cmb.as_ref().map_or(0, |mapping| mapping.flags),
                sq_cmb_offset: sq_cmb.as_ref().map_or(0, |mapping| mapping.entry.offset()),
                ..Default::default()
            })?;
        }
        if let Some(mapping) = sq_cmb {
            extra = Some(KBox::new(QpExtra::Cmb(mapping.entry), GFP_KERNEL)?);
        }
        hardware.flush_after_reset(&attr.send_cq.hardware, &attr.recv_cq.hardware, id.udma());
        self.listings.forget(id.get());
        Ok(Ok(Qp {
            counters,
            observed,
            _extra: extra,
            hardware,
            kernel,
            id,
            flags,
            cap,
            _count: card.counts().track(|counts| &counts.qps),
        }))
    }

    fn qp_num(qp: &Qp) -> u32 {
        qp.id.get()
    }

    fn qp_cap(qp: &Qp) -> QpCap {
        qp.cap
    }

    fn modify_qp(&self, qp: &Qp, change: &QpChange) -> Result {
        let before = qp.hardware.connection();
        let after = before.after(change, self.check_change(qp, change, before.state)?);
        // An owner that names SQE is taking a QP that has failed back into use.
        let is_recovery = change.cur_qp_state() == Some(QpState::Sqe);
        let is_new_run = after.is_running() && (!before.is_running() || is_recovery);
        if !after.is_running() || is_recovery {
            qp.observed.on_stopping(&PortErrors::default());
        }
        if after.is_running() {
            qp.observed.on_connecting(after.peer(), is_new_run);
        }

        let send = || self.send_change(qp, change, after.state);
        let result = if after.state == QpState::Reset {
            qp.counters.reset(send)
        } else {
            send()
        };

        if result.is_ok() {
            if after.state == QpState::Reset {
                qp.observed.on_reset();
            }
            qp.hardware.set_connection(after);
        }
        self.listings.forget(qp.id.get());
        qp.observed.on_settled();
        if result.is_ok() && is_new_run {
            qp.counters.start();
        }
        result
    }

    fn query_qp(&self, qp: &Qp, mask: QueryMask) -> Result<QpStatus> {
        let hardware = &qp.hardware;
        if mask.is_empty() && hardware.is_on_card() {
            if let Some(status) = self.listings.query(hardware) {
                return Ok(status);
            }
        }
        // An error would end the listing of all QPs.
        let connection = hardware.connection();
        if !hardware.is_on_card() {
            return Ok(qp_attr::known(&connection, QpState::Err));
        }
        if mask.is_empty() {
            let message = "cannot read a QP's state, so a listing shows what its owner has set";
            self.card.log().warn(Warning::Refused, fmt!("{}", message));
            return Ok(qp_attr::known(&connection, connection.state));
        }
        let (sq, rq) = hardware.query(mask.has_ah_attr())?;
        qp_attr::report(&sq, &rq, connection.ah_attr)
    }

    fn pre_destroy_qp(qp: &Qp, ib_qp: &IbQp) {
        Qp::read_last(&Batch::of(qp), &PortErrors::default());
        qp.counters.leave_set(ib_qp);
    }

    fn destroy_qp(qp: &Qp) -> Result {
        qp.hardware.try_destroy().inspect_err(|_| {
            qp.counters.stay();
            qp.observed.on_settled();
        })
    }

    fn qp_pid(qp: &Qp) -> u32 {
        qp.observed.visible_pid()
    }

    fn fill_res_qp_entry(
        &self,
        qp: &Qp,
        attrs: &mut DriverAttrs,
        others: &Qps<'_, Self>,
    ) -> Result {
        qp.observed.describe(attrs)?;
        self.listings.describe(&qp.hardware, attrs)?;
        if self.listings.advance(qp.id.get()) {
            self.read_ahead(qp.id.get(), others);
        }
        Ok(())
    }

    #[inline]
    fn post_send(qp: &Qp, wrs: &mut SendWrList<'_, Self>) -> Result {
        qp.kernel.as_ref().ok_or(EINVAL)?.post_send(wrs)
    }

    #[inline]
    fn post_recv(qp: &Qp, wrs: &mut RecvWrList<'_>) -> Result {
        qp.kernel.as_ref().ok_or(EINVAL)?.post_recv(wrs)
    }
}
