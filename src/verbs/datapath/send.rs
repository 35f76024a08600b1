// SPDX-License-Identifier: GPL-2.0

//! A kernel send queue: what has been posted, and how far each request has got.

use kernel::prelude::*;

use super::{
    encode::{
        Driver,
        Encoder, //
    },
    queue::{
        self,
        Phase,
        Unexpected,
        FLUSHED, //
    },
};
use crate::{
    fw::{
        cqe::Cqe,
        doorbell, //
    },
    hw::{
        Doorbell,
        Ring, //
    },
    rdma::{
        wc::{
            SendOpcode,
            WcArray,
            WcStatus, //
        },
        wr::{
            SendWr,
            SendWrList,
            WrId, //
        },
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum WqeState {
    /// The request ends with a completion that has its message sequence number, or a later one.
    AwaitsPeer,
    /// The request ends with a completion of its own.
    AwaitsCard,
    Done,
    Failed,
}

struct PostedSend {
    id: WrId,
    /// The length, or after a failure the card's status.
    detail: u32,
    opcode: SendOpcode,
    signaled: bool,
    progress: WqeState,
}

pub(super) struct SendQueue {
    ring: Ring,
    tails_used: bool,
    pub(super) doorbell: Doorbell,
    encoder: Encoder,
    /// The request in each slot. The slots from `consumer` up to `producer` are filled.
    posted: KVVec<Option<PostedSend>>,
    producer: u16,
    consumer: u16,
    /// The colour of the producer's lap, by which the card tells a new request from an old one.
    color: bool,
    /// The sequence numbers of the last message posted and of the last one that has ended. Only as
    /// many bits count as an index has.
    posted_msn: u16,
    ended_msn: u16,
    pub(super) phase: Phase,
}

impl SendQueue {
    pub(super) fn new(ring: Ring, doorbell: Doorbell, encoder: Encoder) -> Result<Self> {
        Ok(Self {
            posted: queue::empty_slots(&ring)?,
            ring,
            tails_used: false,
            doorbell,
            encoder,
            producer: 0,
            consumer: 0,
            color: true,
            posted_msn: 0,
            ended_msn: 0,
            phase: Phase::Closed,
        })
    }

    /// Forgets all requests, after the QP's move to RESET.
    pub(super) fn reset(&mut self) {
        self.posted.fill_with(|| None);
        self.producer = 0;
        self.consumer = 0;
        self.color = true;
        self.posted_msn = 0;
        self.ended_msn = 0;
        self.phase = Phase::Closed;
    }

    /// Returns whether every request has been reported.
    pub(super) fn is_empty(&self) -> bool {
        self.consumer == self.producer
    }

    /// Posts `wrs`. Returns how many were posted, and the error of the first that was not.
    #[inline(always)]
    pub(super) fn post<T: Driver>(&mut self, wrs: &mut SendWrList<'_, T>) -> (u16, Result) {
        if self.phase == Phase::Closed {
            return (0, Err(EINVAL));
        }
        let first = self.producer;
        let result = wrs.try_for_each(|request| self.push(request));
        if self.producer != first {
            self.doorbell
                .ring(doorbell::DbellRing::Index, self.producer);
        }
        (self.ring.geometry().distance(first, self.producer), result)
    }

    #[inline(always)]
    fn push<T: Driver>(&mut self, request: SendWr<'_, T>) -> Result {
        let index = self.producer;
        let next = self.ring.geometry().next(index);
        if next == self.consumer {
            return Err(ENOMEM);
        }
        let record = self.posted.get_mut(usize::from(index)).ok_or(ENOMEM)?;
        let encoded = self.encoder.send(
            self.ring.slot_mut(index)?,
            index,
            self.color,
            &request,
            &mut self.tails_used,
        )?;
        *record = Some(PostedSend {
            id: request.into_wr_id(),
            detail: encoded.len,
            opcode: encoded.opcode,
            signaled: encoded.signaled,
            progress: if encoded.sequenced {
                WqeState::AwaitsPeer
            } else {
                WqeState::AwaitsCard
            },
        });
        self.posted_msn = self.posted_msn.wrapping_add(encoded.sequenced.into());
        self.producer = next;
        if next == 0 {
            self.color = !self.color;
        }
        Ok(())
    }

    /// Ends all messages up to the entry's sequence number. An error applies only to the last of
    /// them.
    #[inline(always)]
    pub(super) fn complete_msn(&mut self, entry: &Cqe) -> Result<(), Unexpected> {
        if self.phase == Phase::Flushing {
            return Ok(());
        }
        let geometry = self.ring.geometry();
        let msn = entry.send().msg_msn.get() as u16;
        let mut left = geometry.distance(self.ended_msn, msn);
        if left == 0 || left > geometry.distance(self.ended_msn, self.posted_msn) {
            return Err(Unexpected("its sequence number is not in flight"));
        }
        self.ended_msn = msn;

        let mut index = self.consumer;
        while let Some(Some(request)) = self.posted.get_mut(usize::from(index)) {
            if request.progress == WqeState::AwaitsPeer {
                left -= 1;
                if left == 0 {
                    request.end(entry);
                    break;
                }
                request.progress = WqeState::Done;
            }
            index = geometry.next(index);
        }
        Ok(())
    }

    /// Ends the one request that the entry names, or notes that the queue has stopped.
    #[inline(always)]
    pub(super) fn complete_npg(&mut self, entry: &Cqe) -> Result<(), Unexpected> {
        if entry.outcome() == Err(FLUSHED) || self.phase == Phase::Flushing {
            self.phase.stop();
            return Ok(());
        }
        let index = entry.send().npg_wqe_id.get() as u16 & self.ring.geometry().mask();
        let Some(Some(request)) = self.posted.get_mut(usize::from(index)) else {
            return Err(Unexpected("no such request is posted"));
        };
        match (request.progress, entry.outcome()) {
            (WqeState::AwaitsCard, _) | (WqeState::AwaitsPeer, Err(_)) => request.end(entry),
            // The card is done with its part, but the peer has yet to answer.
            (WqeState::AwaitsPeer, Ok(_)) => {}
            _ => return Err(Unexpected("its request has already ended")),
        }
        Ok(())
    }

    /// Reports the requests that have ended, in order. With `flush`, reports the others too.
    /// Returns whether `wc` was too small for all.
    #[inline(always)]
    pub(super) fn report(&mut self, wc: &mut WcArray<'_>, flush: bool) -> bool {
        let is_due = |request: &PostedSend| {
            flush || matches!(request.progress, WqeState::Done | WqeState::Failed)
        };
        while let Some(record) = self.posted.get_mut(usize::from(self.consumer)) {
            if !record.as_ref().is_some_and(is_due) {
                break;
            }
            if wc.is_full() {
                return true;
            }
            let Some(request) = record.take() else { break };
            self.consumer = self.ring.geometry().next(self.consumer);
            let is_flushing = self.phase == Phase::Flushing;
            match request.progress {
                WqeState::Done if !is_flushing => {
                    if request.signaled {
                        wc.push_send(request.id, request.opcode, request.detail);
                    }
                }
                WqeState::Failed if !is_flushing => {
                    wc.push_error(request.id, queue::status(request.detail), request.detail);
                    self.phase = Phase::Flushing;
                }
                // Report a datagram of QP 1 as sent, as on a dead link, so that it is sent again
                // later. The connection manager would take a flush for its own cancel, and tell
                // nobody.
                _ if self.doorbell.is_muted => {
                    if request.signaled {
                        wc.push_send(request.id, request.opcode, request.detail);
                    }
                }
                _ => {
                    wc.push_error(request.id, WcStatus::WrFlushErr, 0);
                    self.phase = Phase::Flushing;
                }
            }
        }
        false
    }
}

impl PostedSend {
    #[inline(always)]
    fn end(&mut self, entry: &Cqe) {
        match entry.outcome() {
            Ok(_) => self.progress = WqeState::Done,
            Err(status) => {
                self.progress = WqeState::Failed;
                self.detail = status;
            }
        }
    }
}
