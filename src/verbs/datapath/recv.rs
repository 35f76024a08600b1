// SPDX-License-Identifier: GPL-2.0

//! A kernel receive queue.

use kernel::prelude::*;

use super::{
    encode,
    queue::{
        self,
        Phase,
        Unexpected,
        FLUSHED, //
    },
};
use crate::{
    fw::{
        cqe::{
            self,
            Cqe,
            RecvOp, //
        },
        doorbell,
        wqe, //
    },
    hw::{
        Doorbell,
        Ring, //
    },
    rdma::{
        wc::{
            RecvOpcode,
            RecvWc,
            UdSource,
            WcArray,
            WcStatus, //
        },
        wr::{
            RecvWrList,
            Sge,
            WrId, //
        },
    },
};

struct PostedRecv {
    id: WrId,
    room: u32,
}

pub(super) struct RecvQueue {
    ring: Ring,
    tails_used: bool,
    pub(super) doorbell: Doorbell,
    max_sge: usize,
    datagram: bool,
    /// The request in each slot. A completion names its request by the slot's index.
    posted: KVVec<Option<PostedRecv>>,
    producer: u16,
    /// The slot of the oldest posted request, or `producer` if there is none.
    consumer: u16,
    pub(super) phase: Phase,
}

impl RecvQueue {
    pub(super) fn new(
        ring: Ring,
        doorbell: Doorbell,
        format: wqe::Format,
        datagram: bool,
    ) -> Result<Self> {
        Ok(Self {
            posted: queue::empty_slots(&ring)?,
            ring,
            tails_used: false,
            doorbell,
            max_sge: format.max_sge() as usize,
            datagram,
            producer: 0,
            consumer: 0,
            phase: Phase::Closed,
        })
    }

    /// Forgets all requests, after the QP's move to RESET.
    pub(super) fn reset(&mut self) {
        self.posted.fill_with(|| None);
        self.producer = 0;
        self.consumer = 0;
        self.phase = Phase::Closed;
    }

    /// Posts the outstanding requests again, from the first slot on, after the card has created the
    /// queue again. The order of the requests can change.
    pub(super) fn resume(&mut self) -> Result {
        let mut count = 0;
        for index in 0..=self.ring.geometry().mask() {
            if self.posted[usize::from(index)].is_some() {
                self.ring.swap(count, index)?;
                self.posted.swap(count.into(), index.into());
                count += 1;
            }
        }
        self.consumer = 0;
        self.producer = count;
        for index in 0..=self.ring.geometry().mask() {
            encode::renumber(self.ring.slot_mut(index)?, index)?;
        }
        self.doorbell.is_muted = false;
        if count != 0 {
            self.doorbell.ring(doorbell::DbellRing::Index, count);
        }
        Ok(())
    }

    /// Posts `wrs`. Returns how many were posted, and the error of the first that was not.
    #[inline(always)]
    pub(super) fn post(&mut self, wrs: &mut RecvWrList<'_>) -> (u16, Result) {
        if self.phase == Phase::Closed {
            return (0, Err(EINVAL));
        }
        let first = self.producer;
        let result = wrs.try_for_each(|(id, list)| self.push(id, list?));
        if self.producer != first {
            self.doorbell
                .ring(doorbell::DbellRing::Index, self.producer);
        }
        (self.ring.geometry().distance(first, self.producer), result)
    }

    #[inline(always)]
    fn push(&mut self, id: WrId, list: &[Sge]) -> Result {
        let index = self.producer;
        let next = self.ring.geometry().next(index);
        if next == self.consumer {
            return Err(ENOMEM);
        }
        let record = self.posted.get_mut(usize::from(index)).ok_or(ENOMEM)?;
        let room = encode::receive(
            self.ring.slot_mut(index)?,
            index,
            list,
            self.max_sge,
            &mut self.tails_used,
        )?;
        *record = Some(PostedRecv { id, room });
        self.producer = next;
        Ok(())
    }

    #[inline(always)]
    fn take(&mut self, index: u16) -> Option<PostedRecv> {
        let request = self.posted.get_mut(usize::from(index))?.take()?;
        while self.consumer != self.producer
            && matches!(self.posted.get(usize::from(self.consumer)), Some(None))
        {
            self.consumer = self.ring.geometry().next(self.consumer);
        }
        Some(request)
    }

    /// Reports the request that the entry names, or notes that the queue has stopped. `wc` has
    /// room.
    #[inline(always)]
    pub(super) fn complete(&mut self, entry: &Cqe, wc: &mut WcArray<'_>) -> Result<(), Unexpected> {
        if entry.outcome() == Err(FLUSHED) || self.phase == Phase::Flushing {
            self.phase.stop();
            return Ok(());
        }
        let body = entry.recv();
        // Newer firmware uses the bits above the id.
        let request = self
            .take(body.wqe_id.get() as u16)
            .ok_or(Unexpected("no such request is posted"))?;
        let (status, detail) = match entry.outcome() {
            Ok(len) => match self.received(&body, len, request.room) {
                Some(received) => {
                    wc.push_recv(request.id, received);
                    return Ok(());
                }
                None => {
                    wc.push_error(request.id, WcStatus::GeneralErr, 0);
                    return Err(Unexpected("it is longer than its buffer"));
                }
            },
            Err(status) => (queue::status(status), status),
        };
        wc.push_error(request.id, status, detail);
        self.phase = Phase::Flushing;
        Ok(())
    }

    /// Decodes a completion, unless it is longer than its buffer. Kernel users take the length on
    /// trust.
    #[inline(always)]
    fn received(&self, body: &cqe::RecvCqe, len: u32, room: u32) -> Option<RecvWc> {
        let extra = body.imm_data_rkey;
        let message = match body.op() {
            Some(RecvOp::Send) | None => RecvOpcode::Send,
            Some(RecvOp::SendImm) => RecvOpcode::SendWithImm(extra.to_bytes()),
            Some(RecvOp::SendInv) => RecvOpcode::SendWithInv(extra.get()),
            Some(RecvOp::RdmaImm) => RecvOpcode::RdmaWriteWithImm(extra.to_bytes()),
        };
        // The data of an RDMA write does not go into the buffer. A datagram QP gets no such writes.
        if len > room && (self.datagram || !matches!(message, RecvOpcode::RdmaWriteWithImm(_))) {
            return None;
        }
        let tag = body.vlan_tag.get();
        let source = UdSource {
            smac: body.src_mac,
            ipv4: body.op_and_flags & cqe::RecvCqe::IS_IPV4 != 0,
            with_vlan: body.op_and_flags & cqe::RecvCqe::IS_VLAN != 0,
            vlan_id: tag & 0xfff,
            sl: (tag >> 13) as u8,
        };
        Some(RecvWc {
            opcode: message,
            byte_len: len,
            src_qp: body.src_qpn(),
            ud: if self.datagram { Some(source) } else { None },
        })
    }

    /// Flushes the posted requests, oldest first. Returns whether `wc` was too small for all.
    pub(super) fn flush(&mut self, wc: &mut WcArray<'_>) -> bool {
        self.phase = Phase::Flushing;
        while !wc.is_full() {
            let Some(request) = self.take(self.consumer) else {
                break;
            };
            wc.push_error(request.id, WcStatus::WrFlushErr, 0);
        }
        self.consumer != self.producer
    }
}
