// SPDX-License-Identifier: GPL-2.0

//! A queue pair.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
};

use super::{
    abi,
    ah,
    datapath::Poster,
    qp_attributes,
    qp_queues::Queues,
    Device, //
};
use crate::{
    fw::{
        self,
        eqe, //
    },
    hw::{
        self,
        tally::Live,
        Listener,
        QpId,
        QpSetup, //
    },
    rdma::{
        ah::Route,
        mmap::Offer,
        qp::{
            Creation,
            Event,
            Handle,
            Operations,
            Type, //
        },
        qp_attributes::{
            Capacity,
            Change,
            Report,
            State, //
        },
        request::{
            ReceiveRequests,
            SendRequests, //
        },
    },
};

/// Q_Keys with this bit are for the kernel's management traffic.
const PRIVILEGED_QKEY: u32 = 1 << 31;

/// Passes a QP's events on to its owner.
struct Relay {
    handle: Handle,
    poster: Option<Arc<Poster>>,
}

impl Listener for Relay {
    fn event(&self, event: eqe::Event) {
        self.handle.report(match event {
            eqe::Event::SqDrained => Event::SendQueueDrained,
            eqe::Event::QpEstablished => Event::Established,
            eqe::Event::QpLastWqe => Event::LastRequestReached,
            eqe::Event::QpFatal => Event::Fatal,
            eqe::Event::QpRequestError => Event::InvalidRequest,
            eqe::Event::QpAccessError => Event::AccessViolation,
            eqe::Event::CqNotify | eqe::Event::CqError => return,
        });
    }

    fn stopped(&self) {
        if let Some(poster) = &self.poster {
            poster.flush();
        }
    }
}

/// What the QP was last told to be. The card can move on to an error state by itself.
struct Settings {
    state: State,
    route: Option<Route>,
}

/// The fields drop in this order: the card lets go of the QP, then its completions are cancelled,
/// and only then can its number be reused.
#[pin_data]
pub(crate) struct Qp {
    hardware: hw::Qp,
    /// For a QP of the kernel; a process posts for itself.
    poster: Option<Arc<Poster>>,
    _controller_memory: Option<Offer>,
    id: QpId,
    /// Held across a change, so that the card gets changes in the order in which they are checked.
    #[pin]
    settings: Mutex<Settings>,
    flags: u16,
    capacity: Capacity,
    _live: Live,
}

impl Operations<Device> for Qp {
    fn new(device: &Device, creation: Creation<'_, Device>) -> Result<impl PinInit<Self, Error>> {
        let card = &device.card;
        let Creation {
            pd,
            send_cq,
            receive_cq,
            kind,
            ..
        } = creation;
        let user = creation.user.as_ref();
        let request = user
            .map(|user| user.request::<abi::QpRequest>())
            .transpose()?;

        let engine_mask = request
            .map(|request| request.engine_mask)
            .filter(|&mask| mask != 0);
        let cq_ids = |engine| send_cq.id_on(engine).zip(receive_cq.id_on(engine));
        let id = match kind {
            Type::Gsi => QpId::take_gsi(card)?,
            _ => QpId::take(card, |engine| {
                cq_ids(engine).is_some() && engine_mask.is_none_or(|mask| mask >> engine & 1 != 0)
            })?,
        };
        let (send_cq_id, receive_cq_id) = cq_ids(id.engine()).ok_or(EINVAL)?;
        Queues::check(device, &creation.capacity)?;

        let (queues, poster) = match user.zip(request) {
            Some((user, request)) => (Queues::for_process(device, user, &request)?, None),
            None => {
                let (queues, send, receive) = Queues::for_kernel(device, &creation.capacity)?;
                let (send, receive) =
                    ((send, queues.send.format), (receive, queues.receive.format));
                (
                    queues,
                    Some(Poster::new(card, id.get(), &creation, send, receive)?),
                )
            }
        };
        let (flags, capacity) = (pd.qp_flags() | queues.qp_flags(), queues.capacity());
        let relay = Relay {
            handle: creation.handle.clone(),
            poster: poster.clone(),
        };
        let setup = QpSetup {
            kind: match kind {
                Type::Rc => fw::qp::Type::Rc,
                Type::Uc => fw::qp::Type::Uc,
                Type::Ud | Type::Gsi => fw::qp::Type::Ud,
            },
            pd_id: pd.id(),
            doorbell_id: device.doorbell_id(user),
            flags,
            send: queues.send.memory,
            send_cq_id,
            receive: queues.receive.memory,
            receive_cq_id,
            listener: Arc::new(relay, GFP_KERNEL)?,
        };
        let hardware = hw::Qp::new(card, &id, setup)?;

        let placement = queues.placement;
        if let Some(user) = user {
            user.respond(&abi::QpResponse {
                id: id.get(),
                engine: id.engine() as u8,
                sq_cmb: placement.as_ref().map_or(0, |placed| placed.flags),
                sq_cmb_offset: placement.as_ref().map_or(0, |placed| placed.offer.offset()),
                ..Default::default()
            })?;
        }
        Ok(try_pin_init!(Self {
            hardware,
            poster,
            _controller_memory: placement.map(|placed| placed.offer),
            id,
            settings <- new_mutex!(Settings { state: State::Reset, route: None }),
            flags,
            capacity,
            _live: card.tally().live(|tally| &tally.qps),
        }))
    }

    fn number(&self) -> u32 {
        self.id.get()
    }

    fn capacity(&self) -> Capacity {
        self.capacity
    }

    fn modify(&self, _device: &Device, change: &Change) -> Result {
        let mut settings = self.settings.lock();
        let to = change.transition(settings.state)?;
        let values = &change.values;
        if self.poster.is_none() && change.qkey().is_some_and(|key| key & PRIVILEGED_QKEY != 0) {
            return Err(EPERM);
        }
        let command = qp_attributes::command(change, self.flags);
        let route = values
            .route
            .map(|route| ah::with_ecn(route, ah::ECN_CAPABLE));
        let template = route
            .map(|route| ah::template(&route, route.source_port(self.number(), values.dest_qpn)));
        match self.hardware.modify(command, template.as_ref()) {
            // A stopped card has done as much, and a kernel user cannot drain its QP otherwise.
            Err(ENODEV) if to == State::Error => {}
            result => result?,
        }

        settings.state = to;
        settings.route = values
            .route
            .or(settings.route)
            .filter(|_| to != State::Reset);
        if let Some(poster) = &self.poster {
            poster.enter(to);
        }
        Ok(())
    }

    fn query(&self, with_route: bool) -> Result<Report> {
        let (send, receive) = self.hardware.query(with_route)?;
        qp_attributes::report(&send, &receive, self.settings.lock().route)
    }

    fn release(&self) -> Result {
        self.hardware.try_destroy()
    }

    #[inline]
    fn post_send(&self, requests: &mut SendRequests<'_, Device>) -> Result {
        self.poster.as_ref().ok_or(EINVAL)?.send(requests)
    }

    #[inline]
    fn post_receive(&self, requests: &mut ReceiveRequests<'_>) -> Result {
        self.poster.as_ref().ok_or(EINVAL)?.receive(requests)
    }
}
