// SPDX-License-Identifier: GPL-2.0

//! A queue pair.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    ah,
    datapath::{
        KernelQp,
        WorkQueue, //
    },
    qp_attr,
    qp_queues::Queues,
    Device, //
};
use crate::{
    abi,
    fw::{
        self,
        eqe::EqeEvent, //
    },
    hw::{
        self,
        counts::GaugeGuard,
        EventHandler,
        QpSetup,
        QueueId, //
    },
    jobs::{
        ErrorReporter,
        QpAccount, //
    },
    rdma::{
        event::{
            QpEvent,
            QpEvents, //
        },
        mmap::MmapEntry,
        qp::{
            self,
            QpInitAttr, //
        },
        qp_attr::{
            QpCap,
            QpChange,
            QpState,
            QpStatus,
            QpType, //
        },
        restrack::DriverAttrs,
        wr::{
            RecvWrList,
            SendWrList, //
        },
    },
};

/// Q_Keys with this bit are for the kernel's management traffic.
const PRIVILEGED_QKEY: u32 = 1 << 31;

/// Passes a QP's events on to its owner.
struct QpHandler {
    events: QpEvents,
    errors: ErrorReporter,
    kernel: Option<Arc<KernelQp>>,
}

impl EventHandler for QpHandler {
    fn event(&self, event: EqeEvent) {
        let event = match event {
            EqeEvent::SqDrain => QpEvent::SqDrained,
            EqeEvent::QpCommEst => QpEvent::CommEst,
            EqeEvent::QpLastWqe => QpEvent::QpLastWqeReached,
            EqeEvent::QpErr => QpEvent::QpFatal,
            EqeEvent::QpErrRequest => QpEvent::QpReqErr,
            EqeEvent::QpErrAccess => QpEvent::QpAccessErr,
            EqeEvent::CqNotify | EqeEvent::CqErr => return,
        };
        // First, as the owner may destroy the QP as soon as it knows.
        self.errors.report(event);
        self.events.report(event);
    }

    fn stopped(&self) {
        if let Some(kernel) = &self.kernel {
            kernel.flush();
        }
    }
}

/// The driver's data for a `struct ib_qp`.
///
/// The fields drop in this order: the QP is read for the last time, the card lets go of it, its
/// completions are cancelled, and only then can its number be reused.
pub(crate) struct Qp {
    account: QpAccount,
    /// Boxed, or the core's allocation would be rounded up from 512 bytes to 1 KiB.
    hardware: KBox<hw::Qp>,
    /// For a QP of the kernel. A process posts for itself.
    kernel: Option<Arc<KernelQp>>,
    _sq_cmb: Option<MmapEntry>,
    id: QueueId,
    flags: u16,
    cap: QpCap,
    _count: GaugeGuard,
}

impl Device {
    /// Takes a number on a UDMA that both CQs have a ring on, and returns it with those rings' ids.
    /// A `udma_mask` of 0 allows any UDMA.
    fn take_qp_id(
        &self,
        attr: &QpInitAttr<'_, Self>,
        udma_mask: u8,
    ) -> Result<(QueueId, u32, u32)> {
        let cq_ids = |udma| attr.send_cq.id_on(udma).zip(attr.recv_cq.id_on(udma));
        let allowed =
            |udma| cq_ids(udma).is_some() && (udma_mask == 0 || udma_mask >> udma & 1 != 0);
        let no_udma = || self.invalid(fmt!("no UDMA in udma_mask {:#x} has both CQs", udma_mask));
        let id = match attr.qp_type {
            QpType::Gsi => self.card.ids.take_gsi()?,
            _ if !(0..self.card.udma_count()).any(allowed) => return Err(no_udma()),
            _ => self.card.ids.take_qp(allowed)?,
        };
        let (send_cq_id, recv_cq_id) = cq_ids(id.udma()).ok_or_else(no_udma)?;
        Ok((id, send_cq_id, recv_cq_id))
    }
}

#[vtable]
impl qp::Operations for Device {
    type Qp = Qp;

    fn create_qp(&self, attr: QpInitAttr<'_, Self>) -> Result<impl PinInit<Qp, Error>> {
        let (card, udata) = (&self.card, attr.udata.as_ref());
        let request = udata
            .map(|udata| udata.copy_in::<abi::QpReq>(abi::QpReq::MIN_LEN))
            .transpose()?;
        let firmware_flags = match request {
            Some(request) => request.firmware_flags(&card.parent().log)?,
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
        let (flags, cap) = (attr.pd.qp_flags() | queues.qp_flags(), queues.cap());
        let account = QpAccount::new(&self.jobs, id.get(), attr.qp_type, attr.kern_name)?;
        let handler = QpHandler {
            errors: account.reporter(),
            events: attr.events.clone(),
            kernel: kernel.clone(),
        };
        let setup = QpSetup {
            qp_type: match attr.qp_type {
                QpType::Rc => fw::qp::Type::Rc,
                QpType::Uc => fw::qp::Type::Uc,
                QpType::Ud | QpType::Gsi => fw::qp::Type::Ud,
            },
            pd_id: attr.pd.id(),
            dbid: self.dbid(udata),
            priv_flags: u32::from(flags) | firmware_flags,
            sq: queues.sq.memory,
            send_cq_id,
            rq: queues.rq.memory,
            recv_cq_id,
            handler: Arc::new(handler, GFP_KERNEL)?,
        };
        let hardware = KBox::new(hw::Qp::new(card, &id, setup)?, GFP_KERNEL)?;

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
        account.created(hardware.query());
        Ok(Ok(Qp {
            account,
            hardware,
            kernel,
            _sq_cmb: sq_cmb.map(|mapping| mapping.entry),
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
        let (mut life, qp_num, attr) = (qp.account.lock(), qp.id.get(), &change.attr);
        let to = change.transition(life.connection.state).map_err(|reason| {
            let (state, mask) = (life.connection.state.name(), change.attr_mask);
            self.invalid(fmt!(
                "cannot modify QP {} in {} with attr_mask {:#x}: {}",
                qp_num,
                state,
                mask,
                reason
            ))
        })?;
        if qp.kernel.is_none() && change.qkey().is_some_and(|key| key & PRIVILEGED_QKEY != 0) {
            return Err(EPERM);
        }
        let template = attr.ah_attr.map(|ah_attr| {
            let udp_sport = ah_attr.udp_sport(qp_num, attr.dest_qp_num);
            ah::template(&ah_attr, ah::ECN_CAPABLE, udp_sport)
        });
        let command = qp_attr::command(change, qp.flags);
        let modify = || match qp.hardware.modify(command, template.as_ref()) {
            // A stopped card has done as much, and a kernel user cannot drain its QP otherwise.
            Err(ENODEV) if to == QpState::Err => Ok(()),
            result => result,
        };
        qp.account.modify(&mut life, change, to, &modify)?;
        if let Some(kernel) = &qp.kernel {
            kernel.enter(to);
        }
        Ok(())
    }

    fn query_qp(qp: &Qp, with_ah_attr: bool) -> Result<QpStatus> {
        let (sq, rq) = qp.hardware.query().run(qp.hardware.card(), with_ah_attr)?;
        qp_attr::report(&sq, &rq, qp.account.lock().connection.ah_attr)
    }

    fn destroy_qp(qp: &Qp) -> Result {
        qp.account.destroy(|| qp.hardware.try_destroy())
    }

    fn fill_res_qp_entry(qp: &Qp, attrs: &mut DriverAttrs) -> Result {
        qp.account.describe(attrs)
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
