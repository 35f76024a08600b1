// SPDX-License-Identifier: GPL-2.0

//! A queue pair on the card.

use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
};

use super::{
    admin::{
        Call,
        Wait, //
    },
    ah,
    listeners::Subscription,
    memory::Keeper,
    object::Object,
    Buffer,
    Card,
    Listener,
    QueueMemory, //
};
use crate::{
    fw::{
        admin::{
            CreateQp,
            DestroyQp,
            Encoded,
            ModifyQp,
            Opcode,
            QueryQp,
            WorkQueue,
            ANY_TABLE, //
        },
        header::Template,
        qp::{
            ReceiveReport,
            SendReport,
            Type,
            GSI_ID, //
        },
    },
    os::Id,
};

/// The number of a QP. It is reused as soon as this is dropped, so it must outlive the [`Qp`] and
/// any completions that name it.
pub(crate) struct QpId {
    value: u32,
    engine: usize,
    _nth: Id,
}

impl QpId {
    /// Takes turns among the engines that are `allowed`.
    pub(crate) fn take(card: &Card, allowed: impl Fn(usize) -> bool) -> Result<Self> {
        let engines = card.engines();
        if !(0..engines).any(&allowed) {
            return Err(EINVAL);
        }
        let turn = card.pools.qp_turn.fetch_add(1, Relaxed) as usize;
        let mut result = Err(EINVAL);
        for engine in (turn..turn + engines)
            .map(|turn| turn % engines)
            .filter(|&e| allowed(e))
        {
            result = card.pools.qps[engine]
                .take(true)
                .map(|nth| Self::new(card, engine, nth));
            if !matches!(result, Err(ENOSPC)) {
                break;
            }
        }
        result
    }

    pub(crate) fn take_gsi(card: &Card) -> Result<Self> {
        card.pools.gsi.take(true).map(|nth| Self::new(card, 0, nth))
    }

    fn new(card: &Card, engine: usize, nth: Id) -> Self {
        Self {
            value: card.limits().qps.id(engine, nth.get()),
            engine,
            _nth: nth,
        }
    }

    pub(crate) fn get(&self) -> u32 {
        self.value
    }

    pub(crate) fn engine(&self) -> usize {
        self.engine
    }
}

/// What a new QP is made of.
pub(crate) struct QpSetup {
    pub(crate) kind: Type,
    pub(crate) pd_id: u32,
    pub(crate) doorbell_id: u16,
    /// See [`crate::fw::qp::flags`].
    pub(crate) flags: u16,
    pub(crate) send: QueueMemory,
    pub(crate) send_cq_id: u32,
    pub(crate) receive: QueueMemory,
    pub(crate) receive_cq_id: u32,
    pub(crate) listener: Arc<dyn Listener>,
}

/// Dropping it destroys the QP, and may sleep.
pub(crate) struct Qp {
    object: Object<DestroyQp>,
    id: u32,
    _subscription: Subscription,
    _memory: [Keeper; 2],
    /// Where the card keeps an RC QP's header template.
    ah_id: Option<Id>,
    /// The kernel's users count on being able to drain a QP, whatever signals they have.
    modify_wait: Wait,
}

fn work_queue(memory: &QueueMemory, cq_id: u32) -> WorkQueue {
    let pages = memory.loan.pages;
    WorkQueue {
        cq_id: cq_id.into(),
        depth_log2: memory.geometry.depth_log2(),
        stride_log2: memory.geometry.stride_log2(),
        address: pages.address.into(),
        page_count: pages.count.into(),
        page_size_log2: pages.size_log2,
        table_index: ANY_TABLE,
        reserved: 0,
    }
}

impl Qp {
    pub(crate) fn new(card: &Arc<Card>, id: &QpId, setup: QpSetup) -> Result<Self> {
        let id = id.get();
        let ah_id = (setup.kind == Type::Rc)
            .then(|| card.pools.address_handles.take(true))
            .transpose()?;
        let subscription = card.shared.qp_listeners.subscribe(id, setup.listener)?;
        let command = CreateQp {
            id: id.into(),
            qp_type: setup.kind as u8,
            pd_id: setup.pd_id.into(),
            doorbell_id: setup.doorbell_id.into(),
            flags: u32::from(setup.flags).into(),
            sq: work_queue(&setup.send, setup.send_cq_id),
            rq: work_queue(&setup.receive, setup.receive_cq_id),
            reserved: 0,
        };
        let hint = match id {
            GSI_ID => ": without QP 1, rdma_cm cannot connect, nor can NVMe or NFS over RDMA; programs that connect RC QPs themselves work",
            _ => "",
        };
        card.run_with_hint(&command, Wait::Killable, fmt!("{}", hint))?;
        Ok(Self {
            object: Object::new(card, DestroyQp { id: id.into() }),
            id,
            _subscription: subscription,
            _memory: [setup.send.loan.keeper, setup.receive.loan.keeper],
            ah_id,
            modify_wait: match setup.doorbell_id == card.parent().doorbell_id() {
                true => Wait::Sleep,
                false => Wait::Killable,
            },
        })
    }

    /// Sends `command`, with the QP's id and the place of `template` filled in.
    pub(crate) fn modify(&self, command: ModifyQp, template: Option<&Template>) -> Result {
        let build = |scratch: &mut Buffer| {
            let mut command = command;
            command.id = self.id.into();
            if let Some(template) = template {
                // Only an RC QP has a place for one. The error is the C driver's.
                let ah_id = self.ah_id.as_ref().ok_or(ENOMEM)?.get();
                command.ah_id_and_len = (ah_id | (template.bytes().len() as u32) << 24).into();
                command.header_profile = template.profile() as u8;
                command.header_address = ah::place(template, scratch)?.into();
            }
            Ok(Encoded::new(&command))
        };
        let call = Call::new(Opcode::ModifyQp, self.modify_wait);
        self.object.card.exchange(call, build, |_| Ok(()))
    }

    /// With `with_header`, the card is also asked for the header template, as the C driver does.
    /// Neither driver reads it.
    pub(crate) fn query(&self, with_header: bool) -> Result<(SendReport, ReceiveReport)> {
        const RECEIVE: usize = QueryQp::BUFFER_SIZE;
        const HEADER: usize = 2 * QueryQp::BUFFER_SIZE;
        let build = |scratch: &mut Buffer| {
            scratch.bytes_mut(0, HEADER)?.fill(0);
            let at = |offset| scratch.address() + offset as u64;
            Ok(Encoded::new(&QueryQp {
                id: self.id.into(),
                ah_id: self.ah_id.as_ref().map_or(0, Id::get).into(),
                send_report_address: at(0).into(),
                receive_report_address: at(RECEIVE).into(),
                header_address: if with_header { at(HEADER) } else { 0 }.into(),
                doorbell_id: 0.into(),
            }))
        };
        let read = |scratch: &Buffer| {
            let (mut send, mut receive) = <(SendReport, ReceiveReport)>::default();
            scratch.read(0, send.as_mut_bytes())?;
            scratch.read(RECEIVE, receive.as_mut_bytes())?;
            Ok((send, receive))
        };
        let call = Call::new(Opcode::QueryQp, Wait::Killable);
        self.object.card.exchange(call, build, read)
    }

    /// Destroys the QP ahead of the drop. After an error it is whole.
    pub(crate) fn try_destroy(&self) -> Result {
        self.object.try_destroy()
    }
}
