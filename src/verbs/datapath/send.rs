// SPDX-License-Identifier: GPL-2.0

//! A kernel send queue: what has been posted, and how far each request has got.

use kernel::prelude::*;

use super::{
    encode::Encoder,
    Phase,
    Unexpected,
    FLUSHED, //
};
use crate::{
    fw::{
        cqe::Cqe,
        doorbell, //
    },
    hw::{
        Bell,
        Ring, //
    },
    rdma::{
        completion::{
            Completions,
            SendOpcode,
            Status, //
        },
        request::{
            RequestId,
            SendRequest,
            SendRequests, //
        },
    },
    verbs::Device,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// It ends with a sequence number.
    AwaitsPeer,
    /// It ends with a completion of its own.
    AwaitsCard,
    Done,
    Failed,
}

struct Request {
    id: RequestId,
    /// The length, or after a failure the card's status.
    detail: u32,
    opcode: SendOpcode,
    signaled: bool,
    progress: Progress,
}

pub(super) struct SendQueue {
    ring: Ring,
    tails_used: bool,
    bell: Bell,
    encoder: Encoder,
    /// By slot. Those from `consumer` up to `producer` are filled.
    requests: KVVec<Option<Request>>,
    producer: u16,
    consumer: u16,
    /// The sequence numbers of the last message posted and of the last one that has ended. Only as
    /// many bits count as an index has.
    posted_msn: u16,
    ended_msn: u16,
    pub(super) phase: Phase,
}

impl SendQueue {
    pub(super) fn new(ring: Ring, bell: Bell, encoder: Encoder) -> Result<Self> {
        Ok(Self {
            requests: super::empty_slots(&ring)?,
            ring,
            tails_used: false,
            bell,
            encoder,
            producer: 0,
            consumer: 0,
            posted_msn: 0,
            ended_msn: 0,
            phase: Phase::Closed,
        })
    }

    /// Forgets all requests, as the card has.
    pub(super) fn reset(&mut self) {
        self.requests.fill_with(|| None);
        (
            self.producer,
            self.consumer,
            self.posted_msn,
            self.ended_msn,
        ) = (0, 0, 0, 0);
        self.phase = Phase::Closed;
    }

    /// Returns how many requests it took, and why it took no more.
    #[inline(always)]
    pub(super) fn post(&mut self, requests: &mut SendRequests<'_, Device>) -> (u16, Result) {
        if self.phase == Phase::Closed {
            return (0, Err(EINVAL));
        }
        let first = self.producer;
        let result = requests.try_for_each(|request| self.push(request));
        if self.producer != first {
            self.bell.ring(doorbell::Ring::Index, self.producer);
        }
        (self.ring.geometry().distance(first, self.producer), result)
    }

    #[inline(always)]
    fn push(&mut self, request: SendRequest<'_, Device>) -> Result {
        let index = self.producer;
        let next = self.ring.geometry().next(index);
        let record = self
            .requests
            .get_mut(usize::from(index))
            .filter(|_| next != self.consumer)
            .ok_or(ENOMEM)?;
        let encoded = self.encoder.send(
            self.ring.slot_mut(index)?,
            index,
            &request,
            &mut self.tails_used,
        )?;
        *record = Some(Request {
            id: request.into_id(),
            detail: encoded.len,
            opcode: encoded.opcode,
            signaled: encoded.signaled,
            progress: if encoded.sequenced {
                Progress::AwaitsPeer
            } else {
                Progress::AwaitsCard
            },
        });
        self.posted_msn = self.posted_msn.wrapping_add(encoded.sequenced.into());
        self.producer = next;
        Ok(())
    }

    /// Ends all messages up to the entry's sequence number. A failure is that of the last.
    #[inline(always)]
    pub(super) fn end_sequence(&mut self, entry: &Cqe) -> Result<(), Unexpected> {
        if self.phase == Phase::Flushing {
            return Ok(());
        }
        let geometry = self.ring.geometry();
        let msn = entry.send().msn.get() as u16;
        let mut left = geometry.distance(self.ended_msn, msn);
        if left == 0 || left > geometry.distance(self.ended_msn, self.posted_msn) {
            return Err(Unexpected("its sequence number is not in flight"));
        }
        self.ended_msn = msn;

        let mut index = self.consumer;
        while let Some(Some(request)) = self.requests.get_mut(usize::from(index)) {
            if request.progress == Progress::AwaitsPeer {
                left -= 1;
                if left == 0 {
                    request.end(entry);
                    break;
                }
                request.progress = Progress::Done;
            }
            index = geometry.next(index);
        }
        Ok(())
    }

    /// Ends the one request that the entry names, or notes that the queue has stopped.
    #[inline(always)]
    pub(super) fn end_local(&mut self, entry: &Cqe) -> Result<(), Unexpected> {
        if entry.outcome() == Err(FLUSHED) || self.phase == Phase::Flushing {
            self.phase.stop();
            return Ok(());
        }
        let index = entry.send().wqe_id.get() as u16 & self.ring.geometry().mask();
        let Some(Some(request)) = self.requests.get_mut(usize::from(index)) else {
            return Err(Unexpected("no such request is posted"));
        };
        match (request.progress, entry.outcome()) {
            (Progress::AwaitsCard, _) | (Progress::AwaitsPeer, Err(_)) => request.end(entry),
            // The card is done with its part, but the peer has yet to answer.
            (Progress::AwaitsPeer, Ok(_)) => {}
            _ => return Err(Unexpected("its request has already ended")),
        }
        Ok(())
    }

    /// Reports the requests that have ended, in order; with `flush`, the others too. Returns whether
    /// it stopped for lack of room.
    #[inline(always)]
    pub(super) fn report(&mut self, out: &mut Completions<'_>, flush: bool) -> bool {
        let is_due = |request: &Request| {
            flush || matches!(request.progress, Progress::Done | Progress::Failed)
        };
        while let Some(record) = self.requests.get_mut(usize::from(self.consumer)) {
            if !record.as_ref().is_some_and(is_due) {
                break;
            }
            let Some(request) = record.take_if(|_| !out.is_full()) else {
                return true;
            };
            self.consumer = self.ring.geometry().next(self.consumer);
            match (request.progress, self.phase == Phase::Flushing) {
                (Progress::Done, false) if request.signaled => {
                    out.sent(request.id, request.opcode, request.detail)
                }
                (Progress::Done, false) => {}
                (Progress::Failed, false) => {
                    out.failed(request.id, super::status(request.detail), request.detail);
                    self.phase = Phase::Flushing;
                }
                _ => {
                    out.failed(request.id, Status::Flushed, 0);
                    self.phase = Phase::Flushing;
                }
            }
        }
        false
    }
}

impl Request {
    #[inline(always)]
    fn end(&mut self, entry: &Cqe) {
        match entry.outcome() {
            Ok(_) => self.progress = Progress::Done,
            Err(status) => (self.progress, self.detail) = (Progress::Failed, status),
        }
    }
}
