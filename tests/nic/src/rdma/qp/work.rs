// SPDX-License-Identifier: GPL-2.0

//! Work requests, as read from a queue. User space writes them, so they may hold anything.

use super::{Context, Qp};
use crate::dma::Fault;
use crate::fw::cqe::{self, ReceiveOp, Status};
use crate::fw::eqe::Event;
use crate::fw::mr;
use crate::fw::qp::State;
use crate::fw::wqe::{self, flags, Base, Op, Sge};
use crate::rdma::keys::{Span, User, LOCAL_READ};
use crate::roce::packet::{Extra, Kind, Packet};
use std::ops::Range;
use zerocopy::FromBytes;

/// Reads a body of a WQE. Every slot is large enough for every body.
fn field<T: FromBytes>(slot: &[u8], at: usize) -> T {
    T::read_from_prefix(&slot[at..])
        .expect("slots have at least 64 bytes")
        .0
}

const BODY: usize = size_of::<Base>();

/// The local memory of a request.
pub(super) enum Buffers {
    Inline(Vec<u8>),
    List(Vec<Sge>),
}

impl Buffers {
    fn parse(slot: &[u8], length: u32) -> Result<Self, Status> {
        let base: Base = field(slot, 0);
        let buffers = if base.flags.get() & flags::INLINE != 0 {
            let data = slot[wqe::PAYLOAD..].get(..length as usize);
            Self::Inline(data.ok_or(Status::LocalLength)?.into())
        } else {
            Self::List(scatter_list(slot, &base).ok_or(Status::LocalScatterList)?)
        };
        match buffers.length() {
            total if total != u64::from(length) => Err(Status::LocalScatterList),
            _ if length > wqe::MAX_MESSAGE => Err(Status::LocalLength),
            _ => Ok(buffers),
        }
    }

    pub(super) fn length(&self) -> u64 {
        match self {
            Self::Inline(data) => data.len() as u64,
            Self::List(list) => list.iter().map(|sge| u64::from(sge.len.get())).sum(),
        }
    }

    /// Visits the memory behind `length` bytes from `offset`, each piece with its place in them.
    fn each_span(
        &self,
        cx: &mut Context<'_>,
        (user, access): (User, u16),
        (mut offset, length): (u64, usize),
        mut visit: impl FnMut(&mut Context<'_>, Span, Range<usize>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let Self::List(list) = self else {
            return Ok(());
        };
        let mut done = 0;
        for sge in list {
            let skipped = offset.min(sge.len.get().into());
            offset -= skipped;
            let size = (u64::from(sge.len.get()) - skipped).min((length - done) as u64);
            let va = sge.va.get().wrapping_add(skipped);
            let span = cx.keys.span(user, sge.key.get(), va, size, access)?;
            visit(cx, span, done..done + size as usize)?;
            done += size as usize;
        }
        Ok(())
    }

    pub(super) fn check(&self, cx: &mut Context<'_>, user: User, access: u16) -> Result<(), Fault> {
        self.each_span(
            cx,
            (user, access),
            (0, self.length() as usize),
            |_, _, _| Ok(()),
        )
    }

    pub(super) fn gather(
        &self,
        cx: &mut Context<'_>,
        user: User,
        offset: u64,
        length: usize,
    ) -> Result<Vec<u8>, Fault> {
        if let Self::Inline(data) = self {
            return Ok(data[offset as usize..][..length].into());
        }
        let mut data = vec![0; length];
        self.each_span(
            cx,
            (user, LOCAL_READ),
            (offset, length),
            |cx, span, part| span.read(cx.chip, &mut data[part]),
        )?;
        Ok(data)
    }

    pub(super) fn scatter(
        &self,
        cx: &mut Context<'_>,
        user: User,
        offset: u64,
        data: &[u8],
    ) -> Result<(), Fault> {
        let who = (user, mr::flags::LOCAL_WRITE);
        self.each_span(cx, who, (offset, data.len()), |cx, span, part| {
            span.write(cx.chip, &data[part])
        })
    }
}

/// The card reads ahead in the table of lengths, so that has to agree with the list.
fn scatter_list(slot: &[u8], base: &Base) -> Option<Vec<Sge>> {
    let (start, width) = match base.flags.get() & (flags::SPEC32 | flags::SPEC16) {
        0 => (wqe::PAYLOAD, 0),
        flags::SPEC32 => (wqe::SPEC_SGES, 4),
        _ => (wqe::SPEC_SGES, 2),
    };
    let (list, _) =
        <[Sge]>::ref_from_prefix_with_elems(&slot[start..], base.sge_count_or_tag.into()).ok()?;
    let lengths: Vec<u8> = list
        .iter()
        .flat_map(|sge| sge.len.to_bytes().into_iter().skip(4 - width))
        .collect();
    slot[wqe::PAYLOAD..start]
        .starts_with(&lengths)
        .then(|| list.into())
}

/// A request that goes on the wire.
pub(super) struct Message {
    /// The headers that all of its packets draw on.
    pub(super) headers: Packet<'static>,
    pub(super) buffers: Buffers,
    /// Where it goes, if it is a datagram.
    pub(super) destination: wqe::Send,
}

/// A request that changes a key.
pub(super) enum Local {
    Register(u32, wqe::Register),
    Bind(u32, wqe::BindWindow),
    Invalidate(u32),
}

pub(super) enum Request {
    Message(Message),
    Local(Local),
}

pub(super) struct SendWqe {
    pub(super) id: u64,
    pub(super) is_signalled: bool,
    pub(super) is_fenced: bool,
    pub(super) request: Result<Request, Status>,
}

fn parse_request(slot: &[u8], version: u8) -> Result<Request, Status> {
    let base: Base = field(slot, 0);
    let word = base.immediate_or_key.get();
    let retagged = mr::key(mr::index(word), base.sge_count_or_tag);
    let (kind, extra) = match Op::from_code(base.op, version).ok_or(Status::LocalOperation)? {
        Op::Register => return Ok(Request::Local(Local::Register(retagged, field(slot, BODY)))),
        Op::BindWindow => return Ok(Request::Local(Local::Bind(retagged, field(slot, BODY)))),
        Op::Invalidate => return Ok(Request::Local(Local::Invalidate(word))),
        Op::Send => (Kind::Send, Extra::None),
        Op::SendWithImmediate => (Kind::Send, Extra::Immediate(word)),
        Op::SendWithInvalidate => (Kind::Send, Extra::Invalidate(word)),
        Op::Write => (Kind::Write, Extra::None),
        Op::WriteWithImmediate => (Kind::Write, Extra::Immediate(word)),
        Op::Read => (Kind::Read, Extra::None),
        Op::CompareAndSwap => (Kind::CompareSwap, Extra::None),
        Op::FetchAndAdd => (Kind::FetchAdd, Extra::None),
    };
    if kind.fetches() && base.flags.get() & flags::INLINE != 0 {
        return Err(Status::LocalOperation);
    }
    let remote: wqe::Rdma = field(slot, BODY);
    let mut headers = Packet {
        kind,
        extra,
        solicited: base.flags.get() & flags::SOLICITED != 0,
        address: remote.remote_va.get(),
        rkey: remote.remote_key.get(),
        length: remote.length.get(),
        ..Packet::default()
    };
    let buffers = if kind.is_atomic() {
        let operands: wqe::Atomic = field(slot, BODY);
        (headers.swap_or_add, headers.compare) =
            (operands.swap_or_add.get(), operands.compare.get());
        headers.length = 8;
        Buffers::List(vec![atomic_result(slot, version)?])
    } else {
        Buffers::parse(slot, headers.length)?
    };
    Ok(Request::Message(Message {
        headers,
        buffers,
        destination: field(slot, BODY),
    }))
}

fn atomic_result(slot: &[u8], version: u8) -> Result<Sge, Status> {
    let at = BODY + size_of::<wqe::Atomic>();
    if version < 2 {
        let sge = field::<wqe::AtomicResultV1>(slot, at).sge;
        return (sge.len == 8).then_some(sge).ok_or(Status::LocalLength);
    }
    let wqe::AtomicResultV2 { key, va } = field(slot, at);
    Ok(Sge {
        va,
        len: 8.into(),
        key,
    })
}

pub(super) struct ReceiveWqe {
    id: u64,
    pub(super) buffers: Result<Buffers, Status>,
}

impl ReceiveWqe {
    /// The body of the completion for the message that `last` ends.
    pub(super) fn completion(&self, last: &Packet<'_>) -> cqe::Receive {
        let (op, word) = match (last.kind, last.extra) {
            (_, Extra::None) => (ReceiveOp::Send, 0),
            (_, Extra::Invalidate(key)) => (ReceiveOp::SendWithInvalidate, key),
            (Kind::Write, Extra::Immediate(data)) => (ReceiveOp::WriteWithImmediate, data),
            (_, Extra::Immediate(data)) => (ReceiveOp::SendWithImmediate, data),
        };
        let [_, source_qpn @ ..] = last.source_qp.to_be_bytes();
        cqe::Receive {
            wqe_id: self.id.into(),
            op_and_flags: op as u8,
            source_qpn,
            immediate_or_key: word.into(),
            ..Default::default()
        }
    }

    /// Puts data at `offset` in the buffers.
    pub(super) fn fill(
        &self,
        cx: &mut Context<'_>,
        user: User,
        offset: u64,
        data: &[u8],
    ) -> Result<(), Status> {
        let buffers = self.buffers.as_ref().map_err(|status| *status)?;
        if offset + data.len() as u64 > buffers.length() {
            return Err(Status::LocalLength);
        }
        buffers
            .scatter(cx, user, offset, data)
            .map_err(|Fault| Status::LocalProtection)
    }
}

impl Qp {
    /// The next send WQE, which stays in the queue until [`Self::take_send`].
    pub(super) fn peek_send(&self, cx: &mut Context<'_>) -> Option<SendWqe> {
        (self.state == State::Rts && self.sq.ring.has_work()).then_some(())?;
        let slot = self.sq.ring.peek(cx.chip).ok()?;
        let base: Base = field(&slot, 0);
        Some(SendWqe {
            id: base.id.get(),
            is_signalled: base.flags.get() & flags::SIGNALED != 0,
            is_fenced: base.flags.get() & flags::FENCE != 0,
            request: parse_request(&slot, cx.chip.identity.version),
        })
    }

    pub(super) fn take_send(&mut self, cx: &mut Context<'_>, wqe: &SendWqe) {
        self.sq.ring.card += 1;
        let message = match &wqe.request {
            Ok(Request::Message(message)) => Some(message),
            _ => None,
        };
        let (engine, version) = (
            cx.chip.identity.engine(self.user.qp),
            cx.chip.identity.version,
        );
        let paths = [
            ("engine_0", engine == 0),
            ("engine_1", engine == 1),
            ("v1_opcodes", version < 2),
            ("cmb_sq", self.sq.ring.is_in_cmb()),
            (
                "inline",
                message.is_some_and(|message| matches!(message.buffers, Buffers::Inline(_))),
            ),
            (
                "atomic",
                message.is_some_and(|message| message.headers.kind.is_atomic()),
            ),
        ];
        for (path, _) in paths.into_iter().filter(|&(_, taken)| taken) {
            cx.chip.paths.note(path);
        }
    }

    pub(super) fn take_receive(&mut self, cx: &mut Context<'_>) -> Option<ReceiveWqe> {
        self.rq.ring.has_work().then_some(())?;
        let slot = self.rq.ring.peek(cx.chip).ok()?;
        self.rq.ring.card += 1;
        if self.rq.ring.is_in_cmb() {
            cx.chip.paths.note("cmb_rq");
        }
        let base: Base = field(&slot, 0);
        let buffers = match Buffers::parse(&slot, base.immediate_or_key.get()) {
            Ok(Buffers::Inline(_)) => Err(Status::LocalOperation),
            other => other,
        };
        Some(ReceiveWqe {
            id: base.id.get(),
            buffers,
        })
    }

    pub(super) fn run_local(&mut self, cx: &mut Context<'_>, wqe: u64, request: Local) {
        let result = match request {
            Local::Register(key, request) => cx.keys.register(cx.chip, self.user, key, request),
            Local::Bind(key, request) => cx.keys.bind(cx.chip, self.user, key, request),
            Local::Invalidate(key) => cx
                .keys
                .invalidate(self.user, key)
                .inspect(|()| cx.chip.paths.note("local_invalidate")),
        };
        match result {
            Ok(()) => self.complete_locally(cx, wqe, Ok(())),
            Err(Fault) => self.fail_locally(cx, wqe, Status::MemoryManagement),
        }
    }

    /// To be called when nothing is outstanding.
    pub(super) fn finish_draining(&mut self, cx: &mut Context<'_>) {
        if std::mem::take(&mut self.attributes.is_draining) && self.attributes.notify_when_drained {
            self.raise(cx, Event::SqDrained);
        }
    }
}
