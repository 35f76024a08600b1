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
    admin_queue::Scratch,
    ah::scratch_with,
    listeners::Subscription,
    memory::Keeper,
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
        identity::ENGINES,
        qp::{
            ReceiveReport,
            SendReport,
            Type, //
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
        let turn = card.pools.qp_turn.fetch_add(1, Relaxed) as usize;
        let mut result = Err(EINVAL);
        for engine in (turn..turn + ENGINES)
            .map(|turn| turn % ENGINES)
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
    id: u32,
    _subscription: Subscription,
    _memory: [Keeper; 2],
    /// Where the card keeps a connected QP's header template.
    ah_id: Option<Id>,
    card: Arc<Card>,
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
        let ah_id = (setup.kind != Type::Ud)
            .then(|| card.pools.address_handles.take(true))
            .transpose()?;
        let subscription = card.shared.qp_listeners.subscribe(id, setup.listener)?;
        card.run(&CreateQp {
            id: id.into(),
            qp_type: setup.kind as u8,
            pd_id: setup.pd_id.into(),
            doorbell_id: setup.doorbell_id.into(),
            flags: u32::from(setup.flags).into(),
            sq: work_queue(&setup.send, setup.send_cq_id),
            rq: work_queue(&setup.receive, setup.receive_cq_id),
            reserved: 0,
        })?;
        Ok(Self {
            id,
            _subscription: subscription,
            _memory: [setup.send.loan.keeper, setup.receive.loan.keeper],
            ah_id,
            card: card.clone(),
        })
    }

    /// Sends `command`, with the QP's id and the place of `template` filled in.
    pub(crate) fn modify(&self, mut command: ModifyQp, template: Option<&Template>) -> Result {
        command.id = self.id.into();
        let Some(template) = template else {
            return self.card.run(&command);
        };
        let ah_id = self.ah_id.as_ref().ok_or(EINVAL)?.get();
        command.ah_id_and_len = (ah_id | (template.bytes().len() as u32) << 24).into();
        command.header_profile = template.profile() as u8;
        let build = |address: u64| {
            Encoded::new(&ModifyQp {
                header_address: address.into(),
                ..command
            })
        };
        self.card
            .exchange(Opcode::ModifyQp, &scratch_with(template), true, build)
            .map(|_| ())
    }

    pub(crate) fn query(&self) -> Result<(SendReport, ReceiveReport)> {
        const HALF: usize = size_of::<Scratch>() / 2;
        let scratch = self
            .card
            .exchange(Opcode::QueryQp, &[0; _], true, |address| {
                Encoded::new(&QueryQp {
                    id: self.id.into(),
                    ah_id: self.ah_id.as_ref().map_or(0, Id::get).into(),
                    send_report_address: address.into(),
                    receive_report_address: (address + HALF as u64).into(),
                    ..Default::default()
                })
            })?;
        let (send, _) = SendReport::read_from_prefix(&scratch).map_err(|_| EIO)?;
        let (receive, _) = ReceiveReport::read_from_prefix(&scratch[HALF..]).map_err(|_| EIO)?;
        Ok((send, receive))
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        self.card.destroy(&DestroyQp { id: self.id.into() });
    }
}
