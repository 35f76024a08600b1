// SPDX-License-Identifier: GPL-2.0

//! The two queues of a kernel QP, joined to their CQs.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    encode::Encoder,
    members::Member,
    receive::ReceiveQueue,
    send::SendQueue,
    Phase,
    Poller, //
};
use crate::{
    fw::wqe::Format,
    hw::{
        tally::Tally,
        Bell,
        Card,
        Ring, //
    },
    os::{
        new_irq_lock,
        IrqLock, //
    },
    rdma::{
        qp::{
            Creation,
            Handle, //
        },
        qp_attributes::State,
        request::{
            ReceiveRequests,
            SendRequests, //
        },
    },
    verbs::Device,
};

/// What a QP shares with its pollers.
#[pin_data]
pub(super) struct WorkQueues {
    pub(super) handle: Handle,
    #[pin]
    pub(super) send: IrqLock<SendQueue>,
    #[pin]
    pub(super) receive: IrqLock<ReceiveQueue>,
}

/// Dropping it cancels the QP's completions, so the card must have let go of the QP. It may sleep.
pub(crate) struct Poster {
    number: u32,
    queues: Arc<WorkQueues>,
    send_cq: Arc<Poller>,
    receive_cq: Arc<Poller>,
    tally: Arc<Tally>,
}

impl Poster {
    pub(crate) fn new(
        card: &Card,
        number: u32,
        creation: &Creation<'_, Device>,
        (send_ring, send_format): (Ring, Format),
        (receive_ring, receive_format): (Ring, Format),
    ) -> Result<Arc<Self>> {
        let identity = card.identity();
        let bell = |queue_type| Bell::new(card.parent(), queue_type, number);
        let encoder = Encoder::new(identity.version, send_format, creation.signal_all);
        let send = SendQueue::new(send_ring, bell(identity.sq.doorbell), encoder)?;
        let datagram = creation.kind.is_datagram();
        let receive = ReceiveQueue::new(
            receive_ring,
            bell(identity.rq.doorbell),
            receive_format,
            datagram,
        )?;
        let queues = pin_init!(WorkQueues {
            handle: creation.handle.clone(),
            send <- new_irq_lock!(send),
            receive <- new_irq_lock!(receive),
        });

        let poster = Self {
            number,
            queues: Arc::pin_init(queues, GFP_KERNEL)?,
            send_cq: creation.send_cq.poller()?.clone(),
            receive_cq: creation.receive_cq.poller()?.clone(),
            tally: card.tally().clone(),
        };
        for poller in poster.pollers() {
            let member = Member {
                queues: poster.queues.clone(),
                sends: Arc::ptr_eq(poller, &poster.send_cq),
                receives: Arc::ptr_eq(poller, &poster.receive_cq),
            };
            poller.add(number, member)?;
        }
        Ok(Arc::new(poster, GFP_KERNEL)?)
    }

    /// Each of them once.
    fn pollers(&self) -> impl Iterator<Item = &Arc<Poller>> {
        let other = !Arc::ptr_eq(&self.send_cq, &self.receive_cq);
        [&self.send_cq, &self.receive_cq]
            .into_iter()
            .take(1 + usize::from(other))
    }

    #[inline(always)]
    pub(crate) fn send(&self, requests: &mut SendRequests<'_, Device>) -> Result {
        let ((posted, result), phase) = {
            let mut queue = self.queues.send.lock();
            (queue.post(requests), queue.phase)
        };
        self.tally.sends.add(posted.into());
        if phase.has_stopped() {
            self.send_cq.flush(self.number);
        }
        result
    }

    #[inline(always)]
    pub(crate) fn receive(&self, requests: &mut ReceiveRequests<'_>) -> Result {
        let ((posted, result), phase) = {
            let mut queue = self.queues.receive.lock();
            (queue.post(requests), queue.phase)
        };
        self.tally.receives.add(posted.into());
        if phase.has_stopped() {
            self.receive_cq.flush(self.number);
        }
        result
    }

    /// Follows the card into `state`.
    pub(crate) fn enter(&self, state: State) {
        let open = |phase: &mut Phase| {
            if *phase == Phase::Closed {
                *phase = Phase::Open;
            }
        };
        match state {
            State::Reset => {
                self.pollers().for_each(|poller| poller.cancel(self.number));
                self.queues.send.lock().reset();
                self.queues.receive.lock().reset();
            }
            State::Init => open(&mut self.queues.receive.lock().phase),
            State::ReadyToSend => open(&mut self.queues.send.lock().phase),
            State::Error => self.flush(),
            State::ReadyToReceive | State::SendQueueDrained | State::SendQueueError => {}
        }
    }

    /// The card has let go of both queues. Does not sleep.
    pub(crate) fn flush(&self) {
        self.queues.send.lock().phase.stop();
        self.queues.receive.lock().phase.stop();
        self.pollers().for_each(|poller| poller.flush(self.number));
    }
}

impl Drop for Poster {
    fn drop(&mut self) {
        self.pollers().for_each(|poller| poller.remove(self.number));
    }
}
