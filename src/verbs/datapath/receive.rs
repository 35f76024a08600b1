// SPDX-License-Identifier: GPL-2.0

//! A kernel receive queue.

use kernel::prelude::*;

use super::{
    encode,
    Phase,
    Unexpected,
    FLUSHED, //
};
use crate::{
    fw::{
        cqe::{
            self,
            Cqe,
            ReceiveOp, //
        },
        doorbell,
        wqe, //
    },
    hw::{
        Bell,
        Ring, //
    },
    rdma::{
        completion::{
            Completions,
            Message,
            Origin,
            Received,
            Status, //
        },
        request::{
            ReceiveRequests,
            RequestId,
            Sge, //
        },
    },
};

struct Request {
    id: RequestId,
    room: u32,
}

pub(super) struct ReceiveQueue {
    ring: Ring,
    tails_used: bool,
    bell: Bell,
    max_sges: usize,
    datagram: bool,
    /// By slot, which is also the id that the card echoes.
    requests: KVVec<Option<Request>>,
    producer: u16,
    /// The oldest request that is still posted, unless there is none.
    consumer: u16,
    pub(super) phase: Phase,
}

impl ReceiveQueue {
    pub(super) fn new(ring: Ring, bell: Bell, format: wqe::Format, datagram: bool) -> Result<Self> {
        Ok(Self {
            requests: super::empty_slots(&ring)?,
            ring,
            tails_used: false,
            bell,
            max_sges: format.max_sges() as usize,
            datagram,
            producer: 0,
            consumer: 0,
            phase: Phase::Closed,
        })
    }

    /// Forgets all requests, as the card has.
    pub(super) fn reset(&mut self) {
        self.requests.fill_with(|| None);
        (self.producer, self.consumer, self.phase) = (0, 0, Phase::Closed);
    }

    /// Returns how many requests it took, and why it took no more.
    #[inline(always)]
    pub(super) fn post(&mut self, requests: &mut ReceiveRequests<'_>) -> (u16, Result) {
        if self.phase == Phase::Closed {
            return (0, Err(EINVAL));
        }
        let first = self.producer;
        let result = requests.try_for_each(|(id, list)| self.push(id, list?));
        if self.producer != first {
            self.bell.ring(doorbell::Ring::Index, self.producer);
        }
        (self.ring.geometry().distance(first, self.producer), result)
    }

    #[inline(always)]
    fn push(&mut self, id: RequestId, list: &[Sge]) -> Result {
        let index = self.producer;
        let next = self.ring.geometry().next(index);
        let record = self
            .requests
            .get_mut(usize::from(index))
            .filter(|_| next != self.consumer)
            .ok_or(ENOMEM)?;
        let room = encode::receive(
            self.ring.slot_mut(index)?,
            index,
            list,
            self.max_sges,
            &mut self.tails_used,
        )?;
        *record = Some(Request { id, room });
        self.producer = next;
        Ok(())
    }

    #[inline(always)]
    fn take(&mut self, index: u16) -> Option<Request> {
        let request = self.requests.get_mut(usize::from(index))?.take()?;
        while self.consumer != self.producer
            && matches!(self.requests.get(usize::from(self.consumer)), Some(None))
        {
            self.consumer = self.ring.geometry().next(self.consumer);
        }
        Some(request)
    }

    /// Reports the request that the entry names, or notes that the queue has stopped. `out` has
    /// room.
    #[inline(always)]
    pub(super) fn end(&mut self, entry: &Cqe, out: &mut Completions<'_>) -> Result<(), Unexpected> {
        if entry.outcome() == Err(FLUSHED) || self.phase == Phase::Flushing {
            self.phase.stop();
            return Ok(());
        }
        let body = entry.receive();
        // Newer firmware has a use for the bits above the id.
        let request = self
            .take(body.wqe_id.get() as u16)
            .ok_or(Unexpected("no such request is posted"))?;
        let (status, detail) = match entry.outcome() {
            Ok(len) => match self.received(&body, len, request.room) {
                Some(received) => {
                    out.received(request.id, received);
                    return Ok(());
                }
                None => {
                    out.failed(request.id, Status::General, 0);
                    return Err(Unexpected("it is longer than its buffer"));
                }
            },
            Err(status) => (super::status(status), status),
        };
        out.failed(request.id, status, detail);
        self.phase = Phase::Flushing;
        Ok(())
    }

    /// Kernel users take the length on trust, so it is checked against the buffer here.
    #[inline(always)]
    fn received(&self, body: &cqe::Receive, len: u32, room: u32) -> Option<Received> {
        let extra = body.immediate_or_key;
        let message = match body.op() {
            Some(ReceiveOp::Send) | None => Message::Send,
            Some(ReceiveOp::SendWithImmediate) => Message::SendWithImmediate(extra.to_bytes()),
            Some(ReceiveOp::SendWithInvalidate) => Message::SendWithInvalidate(extra.get()),
            Some(ReceiveOp::WriteWithImmediate) => Message::WriteWithImmediate(extra.to_bytes()),
        };
        // The data of a write does not go into the buffer, but users of datagrams expect none.
        if len > room && (self.datagram || !matches!(message, Message::WriteWithImmediate(_))) {
            return None;
        }
        let tag = body.vlan_tag.get();
        Some(Received {
            message,
            len,
            source_qpn: body.source_qpn(),
            origin: self.datagram.then_some(Origin {
                mac: body.source_mac,
                ipv4: body.op_and_flags & cqe::Receive::IPV4 != 0,
                tagged: body.op_and_flags & cqe::Receive::VLAN != 0,
                vlan_id: tag & 0xfff,
                priority: (tag >> 13) as u8,
            }),
        })
    }

    /// Flushes what is posted, oldest first. Returns whether it stopped for lack of room.
    pub(super) fn flush(&mut self, out: &mut Completions<'_>) -> bool {
        self.phase = Phase::Flushing;
        while !out.is_full() {
            let Some(request) = self.take(self.consumer) else {
                break;
            };
            out.failed(request.id, Status::Flushed, 0);
        }
        self.consumer != self.producer
    }
}
