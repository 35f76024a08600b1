// SPDX-License-Identifier: GPL-2.0

//! A queue pair on the card.

use core::mem::offset_of;

use kernel::{
    new_spinlock,
    prelude::*,
    sync::{
        Arc,
        SpinLock, //
    },
};

use super::{
    admin::Wait,
    ah,
    cq_ring::position_since,
    handlers::HandlerRegistration,
    object::CardObject,
    page_table::BackingMemory,
    Buffer,
    Card,
    Connection,
    Cq,
    EventHandler,
    Generation,
    Geometry,
    PageList,
    QueueId,
    QueueMemory,
    RingView, //
};
use crate::{
    fw::{
        admin::{
            CreateQp,
            CreateWq,
            DestroyQp,
            Encoded,
            ModifyQp,
            Opcode,
            QueryQp,
            ANY_TABLE, //
        },
        header::HeaderTemplate,
        qp::{
            QueryQpRq,
            QueryQpSq,
            Type,
            GSI_ID, //
        },
        wqe::{
            self,
            BaseHdr, //
        },
    },
    os::{
        self,
        plain::AsBytes,
        Id, //
    },
    rdma::{
        qp_attr::{
            QpState,
            QpType, //
        },
        umem::Umem, //
    },
};

/// What a new QP is made of.
pub(crate) struct QpSetup {
    /// The transport.
    pub(crate) qp_type: QpType,
    /// The protection domain.
    pub(crate) pd_id: u32,
    /// The doorbell page from which the card takes the QP's doorbells.
    pub(crate) dbid: u16,
    /// [`crate::fw::qp::flags`] in the low 16 bits, and the process's flags for the firmware above
    /// them.
    pub(crate) priv_flags: u32,
    /// The send queue.
    pub(crate) sq: QueueMemory,
    /// The CQ of the send queue, on the QP's UDMA.
    pub(crate) send_cq_id: u32,
    /// The receive queue.
    pub(crate) rq: QueueMemory,
    /// The CQ of the receive queue, on the QP's UDMA.
    pub(crate) recv_cq_id: u32,
    /// The handler of the QP's events.
    pub(crate) handler: Arc<dyn EventHandler>,
}

/// How many requests have been posted to a send ring.
#[derive(Clone, Copy, Default)]
pub(crate) struct Posted {
    /// The number of requests, modulo `modulus`.
    pub(crate) count: u32,
    /// Two laps of the ring, or 0 if it cannot be read.
    pub(crate) modulus: u32,
    /// None has been posted since this time, in milliseconds since 1970. It is 0 if that is not known.
    pub(crate) quiet_since: i64,
}

/// What the card needs to create a [`Qp`]. Dropping it may sleep.
pub(crate) struct QpCreation {
    command: CreateQp,
    _lists: [Option<PageList>; 2],
}

/// A queue pair. Dropping it destroys the QP, and may sleep.
#[pin_data]
pub(crate) struct Qp {
    object: CardObject<DestroyQp>,
    /// The QP's entry in the handler table, which also has its number.
    handler: HandlerRegistration,
    /// The send ring and the receive ring.
    memory: [BackingMemory; 2],
    send_geometry: Geometry,
    /// When the QP was created, in milliseconds since 1970.
    pub(crate) created_at: i64,
    /// Where the card keeps an RC QP's header template.
    ah_id: Option<Id>,
    /// A kernel user must be able to drain its QP even with a fatal signal pending.
    modify_wait: Wait,
    qp_type: QpType,
    /// The lock is never held during a command, so a reader does not wait for a verb.
    #[pin]
    connection: SpinLock<Connection>,
}

fn work_queue(memory: &QueueMemory, cq_id: u32) -> CreateWq {
    let pages = memory.page_table.pages;
    CreateWq {
        cq_id: cq_id.into(),
        depth_log2: memory.geometry.depth_log2(),
        stride_log2: memory.geometry.stride_log2(),
        dma_addr: pages.dma_addr.into(),
        map_count: pages.map_count.into(),
        page_size_log2: pages.page_size_log2,
        tbl_index: ANY_TABLE,
        rsvd: 0,
    }
}

impl Qp {
    /// Returns a QP that is not on the card yet. May sleep.
    ///
    /// # Errors
    ///
    /// `ENOSPC` if an RC QP finds no free AH id, and `ENOMEM`.
    pub(crate) fn new(
        card: &Arc<Card>,
        id: &QueueId,
        setup: QpSetup,
    ) -> Result<(Arc<Self>, QpCreation)> {
        let id = id.get();
        let mut ah_id = None;
        if setup.qp_type == QpType::Rc {
            ah_id = Some(card.ids.ahs.take(true)?);
        }
        let registration = card.lif.qp_handlers.register(id, setup.handler)?;
        let command = CreateQp {
            id_ver: id.into(),
            type_state: match setup.qp_type {
                QpType::Rc => Type::Rc,
                QpType::Uc => Type::Uc,
                QpType::Ud | QpType::Gsi => Type::Ud,
            } as u8,
            pd_id: setup.pd_id.into(),
            dbid_flags: setup.dbid.into(),
            priv_flags: setup.priv_flags.into(),
            sq: work_queue(&setup.sq, setup.send_cq_id),
            rq: work_queue(&setup.rq, setup.recv_cq_id),
            rsvd: 0,
        };
        let memory = [setup.sq.page_table.memory, setup.rq.page_table.memory];
        let _lists = [setup.sq.page_table.list, setup.rq.page_table.list];
        let qp = pin_init!(Self {
            object: CardObject::new(card, DestroyQp { qp_id: id.into() }),
            handler: registration,
            memory,
            send_geometry: setup.sq.geometry,
            created_at: os::real_ms(),
            ah_id,
            modify_wait: if setup.dbid == card.parent().dbid() {
                Wait::Sleep
            } else {
                Wait::Killable
            },
            qp_type: setup.qp_type,
            connection <- new_spinlock!(Connection::RESET),
        });
        Ok((
            Arc::pin_init(qp, GFP_KERNEL)?,
            QpCreation { command, _lists },
        ))
    }

    /// Returns the QP's number.
    pub(crate) fn qp_num(&self) -> u32 {
        self.handler.id
    }

    /// Returns the QP's transport.
    pub(crate) fn qp_type(&self) -> QpType {
        self.qp_type
    }

    /// Returns the attributes that the owner has last set.
    pub(crate) fn connection(&self) -> Connection {
        *self.connection.lock()
    }

    /// Notes what a modify has led to.
    pub(crate) fn set_connection(&self, mut connection: Connection) {
        if connection.state == QpState::Reset {
            connection.has_old_requests = self.send_position(0).is_some_and(|it| it != 0);
        }
        *self.connection.lock() = connection;
    }

    /// Looks at how many send requests a process has posted since the QP was connected. The process
    /// can write its ring, so the number is only its own claim.
    pub(crate) fn look_at_posted(&self) -> Posted {
        let before = self.connection();
        if before.has_old_requests {
            return Posted::default();
        }
        let Some(count) = self.send_position(before.posted) else {
            return Posted::default();
        };
        let mut connection = self.connection.lock();
        if count != connection.posted {
            connection.posted = count;
            connection.quiet_since = os::real_ms();
        }
        Posted {
            count,
            modulus: 2 << self.send_geometry.depth_log2(),
            quiet_since: connection.quiet_since,
        }
    }

    /// Returns a view of a process's send ring. It may sleep, and fails if that cannot be read.
    pub(crate) fn send_ring_view(&self) -> Result<RingView> {
        if self.connection().has_old_requests {
            return Err(EINVAL);
        }
        RingView::new(self.user_send_ring().ok_or(EINVAL)?, self.send_geometry)
    }

    /// Returns the send ring in a process's memory, if the driver can read one.
    fn user_send_ring(&self) -> Option<&Umem> {
        match &self.memory[0] {
            BackingMemory::User(ring) => Some(ring),
            BackingMemory::Cmb(_, Some(ring)) => Some(ring),
            _ => None,
        }
    }

    /// Returns the position of that ring, which was `last` at the previous look.
    fn send_position(&self, last: u32) -> Option<u32> {
        let ring = self.user_send_ring()?;
        Some(position_since(self.send_geometry.depth(), last, |slot| {
            let start = (slot as usize) << self.send_geometry.stride_log2();
            let mut flags = [0; 2];
            // The ring was checked to lie within the memory, so this does not fail.
            let _ = ring.read(start + offset_of!(BaseHdr, flags), &mut flags);
            u16::from_be_bytes(flags) & wqe::flags::COLOR != 0
        }))
    }

    /// Sends CREATE_QP. May sleep, and fails as [`Card::exchange`] does.
    pub(crate) fn create(&self, generation: Generation, creation: &QpCreation) -> Result {
        let hint = match self.qp_num() {
            GSI_ID => ": without QP 1, rdma_cm cannot connect, nor can NVMe or NFS over RDMA; programs that connect RC QPs themselves work",
            _ => "",
        };
        self.object
            .create(generation, &creation.command, fmt!("{}", hint))
    }

    /// Includes a process's QP in the flush after a reset, into its CQs' rings on `udma`.
    ///
    /// Call this only once the create can no longer fail. The provider would never remove an entry
    /// about a QP that it did not get, and would take it for one of the next QP with that number.
    pub(crate) fn flush_after_reset(&self, send_cq: &Cq, recv_cq: &Cq, udma: usize) {
        if let (Some(send), Some(recv)) = (send_cq.user_ring(udma), recv_cq.user_ring(udma)) {
            self.handler.set_user_rings([send, recv]);
        }
    }

    /// Returns whether the card has the QP.
    pub(crate) fn is_on_card(&self) -> bool {
        self.object.is_on_card()
    }

    /// Returns whether a stop of the card has ended the QP.
    pub(crate) fn is_lost(&self) -> bool {
        self.object.is_lost()
    }

    /// Sends MODIFY_QP, with the QP's id and the place of `template` filled in. May sleep.
    ///
    /// # Errors
    ///
    /// `ENOMEM` for a template on a QP that is not RC, and those of [`Card::exchange`].
    pub(crate) fn modify(&self, command: ModifyQp, template: Option<&HeaderTemplate>) -> Result {
        let build = |scratch: &mut Buffer| {
            let mut command = command;
            command.id_ver = self.qp_num().into();
            if let Some(template) = template {
                // Only an RC QP has an AH id for a template. The C driver returns the same error.
                let ah_id = self.ah_id.as_ref().ok_or(ENOMEM)?.get();
                command.ah_id_len = (ah_id | (template.bytes().len() as u32) << 24).into();
                command.tfp_csum_profile = template.profile() as u8;
                command.dma_addr = ah::place(template, scratch)?.into();
            }
            Ok(Encoded::new(&command))
        };
        self.object
            .exchange(Opcode::ModifyQp, self.modify_wait, build, |_| Ok(()))
    }

    /// Sends QUERY_QP for a verb. May sleep, and fails as [`Card::exchange`] does.
    ///
    /// With `with_header`, the card is also asked for the header template, as the C driver does.
    /// Neither driver reads it.
    pub(crate) fn query(&self, with_header: bool) -> Result<QpAnswer> {
        let query = self.query_handle();
        let build = |scratch: &mut Buffer| Ok(Encoded::new(&query.command(scratch, with_header)?));
        self.object
            .exchange(Opcode::QueryQp, Wait::Killable, build, QpQuery::answer)
    }

    /// Returns a handle for querying the QP. The card refuses a query once the QP is destroyed.
    pub(crate) fn query_handle(&self) -> QpQuery {
        QpQuery {
            id: self.qp_num(),
            ah_id: self.ah_id.as_ref().map_or(0, Id::get),
        }
    }

    /// Sends DESTROY_QP before the drop. After `EINVAL` the QP still works. May sleep.
    pub(crate) fn try_destroy(&self) -> Result {
        self.object.try_destroy()
    }

    /// Does what [`Qp::try_destroy`] does for several QPs at once.
    pub(crate) fn try_destroy_all(qps: &mut dyn Iterator<Item = &Self>) -> Result {
        CardObject::try_destroy_all(&mut qps.map(|qp| &qp.object))
    }
}

/// What QUERY_QP says of the two queues.
pub(crate) type QpAnswer = (QueryQpSq, QueryQpRq);

/// What QUERY_QP needs to know of a QP.
#[derive(Clone, Copy)]
pub(crate) struct QpQuery {
    id: u32,
    ah_id: u32,
}

impl QpQuery {
    /// The offsets at which the card writes the receive queue's part and the header.
    const RECEIVE: usize = QueryQp::BUFFER_SIZE;
    const HEADER: usize = 2 * QueryQp::BUFFER_SIZE;

    /// The size of the memory for a query without the header.
    pub(super) const ANSWER_SIZE: usize = Self::HEADER;

    pub(super) fn qp_num(self) -> u32 {
        self.id
    }

    /// Clears `memory`, and returns the command that fills it.
    pub(super) fn command(self, memory: &mut Buffer, with_header: bool) -> Result<QueryQp> {
        memory.bytes_mut(0, Self::HEADER)?.fill(0);
        let at = |offset| memory.dma_addr() + offset as u64;
        Ok(QueryQp {
            id_ver: self.id.into(),
            ah_id: self.ah_id.into(),
            sq_dma_addr: at(0).into(),
            rq_dma_addr: at(Self::RECEIVE).into(),
            hdr_dma_addr: if with_header { at(Self::HEADER) } else { 0 }.into(),
            dbid_flags: 0.into(),
        })
    }

    pub(super) fn answer(memory: &Buffer) -> Result<QpAnswer> {
        let (mut send, mut receive) = QpAnswer::default();
        memory.read(0, send.as_bytes_mut())?;
        memory.read(Self::RECEIVE, receive.as_bytes_mut())?;
        Ok((send, receive))
    }
}
