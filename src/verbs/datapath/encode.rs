// SPDX-License-Identifier: GPL-2.0

//! Writing a work request into a slot.

use kernel::prelude::*;

use crate::{
    fw::{
        flag,
        wqe::{
            self,
            flags,
            Op, //
        },
    },
    os::{
        endian::be,
        plain::{
            AsBytes,
            FromBytes, //
        },
    },
    rdma::{
        qp,
        wc::SendOpcode,
        wr::{
            Payload,
            RegWr,
            RemoteMemory,
            SendWr,
            Sge,
            WrOpcode, //
        },
    },
};

/// The driver whose address handles and regions a request names.
pub(in crate::verbs) trait Driver: qp::Operations {
    /// Returns the id of an address handle on the card.
    fn ah_id(ah: &Self::Ah) -> u32;

    /// Returns the body of a fast registration.
    fn reg_wqe(wr: &RegWr<'_, Self>) -> Result<wqe::RegMr>;
}

/// What every slot has room for: the base, any body, and a short scatter list.
type Head = [u8; wqe::SPEC_SGES];

const BODY: usize = size_of::<wqe::BaseHdr>();

#[inline(always)]
fn put<T: AsBytes>(head: &mut Head, offset: usize, value: &T) {
    head[offset..offset + size_of::<T>()].copy_from_slice(value.as_bytes());
}

#[inline(always)]
fn sge(piece: &Sge) -> wqe::Sge {
    wqe::Sge {
        va: piece.addr().into(),
        len: piece.len().into(),
        lkey: piece.lkey().into(),
    }
}

/// A cleared slot, and the base header that is written to it last.
struct Wqe<'a> {
    head: &'a mut Head,
    tail: &'a mut [u8],
    /// Whether any request of the queue has written past its head. Until then, no tail needs
    /// clearing.
    tails_used: &'a mut bool,
    base: wqe::BaseHdr,
    flags: u16,
}

impl<'a> Wqe<'a> {
    #[inline(always)]
    fn new(bytes: &'a mut [u8], id: u16, tails_used: &'a mut bool) -> Result<Self> {
        let (head, tail): (&mut Head, _) = bytes.split_first_chunk_mut().ok_or(EIO)?;
        *head = [0; _];
        if *tails_used {
            tail.fill(0);
        }
        let base = wqe::BaseHdr {
            wqe_id: u64::from(id).into(),
            ..Default::default()
        };
        Ok(Self {
            head,
            tail,
            tails_used,
            base,
            flags: 0,
        })
    }

    /// Writes a scatter list, and returns the total length.
    #[inline(always)]
    fn scatter(&mut self, list: &[Sge], max_sge: usize) -> Result<u32> {
        const SECOND: usize = wqe::PAYLOAD + size_of::<wqe::Sge>();
        self.base.num_sge_key = list.len() as u8;
        let total = match list {
            [] => 0,
            [only] => {
                put(self.head, wqe::PAYLOAD, &sge(only));
                only.len().into()
            }
            [first, second] => {
                put(self.head, wqe::PAYLOAD, &sge(first));
                put(self.head, SECOND, &sge(second));
                u64::from(first.len()) + u64::from(second.len())
            }
            _ if list.len() > max_sge => return Err(EINVAL),
            _ => {
                self.flags |= flags::SPEC32;
                *self.tails_used = true;
                long_list(self.head, self.tail, list)
            }
        };
        if total > wqe::MAX_MESSAGE.into() {
            return Err(EINVAL);
        }
        Ok(total as u32)
    }

    /// Writes a scatter list or inline data, and returns the total length.
    #[inline(always)]
    fn payload(&mut self, payload: Payload<'_>, max_sge: usize) -> Result<u32> {
        match payload {
            Payload::SgList(list) => self.scatter(list, max_sge),
            Payload::Inline(pieces) => {
                self.flags |= flags::INL;
                *self.tails_used = true;
                inline(
                    self.head,
                    self.tail,
                    pieces.iter().map(|piece| piece.bytes()),
                )
            }
        }
    }

    #[inline(always)]
    fn finish(mut self) {
        self.base.flags = self.flags.into();
        put(self.head, 0, &self.base);
    }
}

/// Writes a table of lengths and then the list, both of which fit. Returns the total length.
fn long_list(head: &mut Head, tail: &mut [u8], list: &[Sge]) -> u64 {
    let lengths = head[wqe::PAYLOAD..].chunks_exact_mut(size_of::<be::U32>());
    let entries = tail.chunks_exact_mut(size_of::<wqe::Sge>());
    let mut total = 0u64;
    for ((piece, length), entry) in list.iter().zip(lengths).zip(entries) {
        length.copy_from_slice(&piece.len().to_be_bytes());
        entry.copy_from_slice(sge(piece).as_bytes());
        total = total.saturating_add(piece.len().into());
    }
    total
}

/// Writes inline data, and returns the total length.
fn inline<'a>(
    head: &mut Head,
    tail: &mut [u8],
    pieces: impl Iterator<Item = &'a [u8]>,
) -> Result<u32> {
    let mut room = &mut head[wqe::PAYLOAD..];
    let mut more_room = Some(tail);
    let mut total = 0;
    for mut piece in pieces {
        while !piece.is_empty() {
            if room.is_empty() {
                room = more_room.take().ok_or(EINVAL)?;
            }
            let len = piece.len().min(room.len());
            let (filled, rest) = room.split_at_mut(len);
            filled.copy_from_slice(&piece[..len]);
            room = rest;
            piece = &piece[len..];
            total += len as u32;
        }
    }
    Ok(total)
}

/// Writes a receive request, and returns how many bytes it has room for.
#[inline(always)]
pub(super) fn receive(
    bytes: &mut [u8],
    id: u16,
    list: &[Sge],
    max_sge: usize,
    tails_used: &mut bool,
) -> Result<u32> {
    // The card sets this flag in a slot that it is still using.
    let (old, _) = wqe::BaseHdr::from_bytes_prefix(bytes).ok_or(EIO)?;
    if old.flags.get() & flags::FENCE != 0 {
        return Err(EAGAIN);
    }
    let mut slot = Wqe::new(bytes, id, tails_used)?;
    let len = slot.scatter(list, max_sge)?;
    slot.base.imm_data_key = len.into();
    slot.finish();
    Ok(len)
}

/// What is the same for all requests of a send queue.
pub(super) struct Encoder {
    codes: [u8; Op::ALL.len()],
    version: u8,
    max_sge: usize,
    sq_sig_all: bool,
}

/// What the completion of a send request needs.
pub(super) struct EncodedWr {
    pub(super) opcode: SendOpcode,
    pub(super) len: u32,
    pub(super) signaled: bool,
    /// Whether the request is a message on a connection, which ends when the peer has answered.
    pub(super) sequenced: bool,
}

impl Encoder {
    pub(super) fn new(version: u8, format: wqe::Format, sq_sig_all: bool) -> Self {
        Self {
            codes: Op::ALL.map(|op| op.code(version)),
            version,
            max_sge: format.max_sge() as usize,
            sq_sig_all,
        }
    }

    #[inline(always)]
    pub(super) fn send<T: Driver>(
        &self,
        bytes: &mut [u8],
        id: u16,
        color: bool,
        request: &SendWr<'_, T>,
        tails_used: &mut bool,
    ) -> Result<EncodedWr> {
        let mut slot = Wqe::new(bytes, id, tails_used)?;
        let signaled = self.sq_sig_all || request.is_signaled();
        slot.flags = flag(flags::COLOR, color)
            | flag(flags::SIG, signaled)
            | flag(flags::FENCE, request.is_fenced())
            | flag(flags::SOL, request.is_solicited());
        let refuse = |refused: bool| if refused { Err(EINVAL) } else { Ok(()) };
        let only_for_messages = || refuse(request.is_solicited() || request.is_inline());
        let mut sequenced = true;

        let (op, opcode, len) = match request.opcode()? {
            WrOpcode::Send(immediate) => {
                self.message(&mut slot, request, immediate, Default::default())?
            }
            WrOpcode::SendWithInv(key) => {
                let (_, opcode, len) =
                    self.message(&mut slot, request, None, Default::default())?;
                slot.base.imm_data_key = key.into();
                (Op::SendInv, opcode, len)
            }
            WrOpcode::UdSend {
                ah,
                qpn,
                qkey,
                immediate,
            } => {
                sequenced = false;
                let body = wqe::Send {
                    ah_id: T::ah_id(ah).into(),
                    dest_qpn: qpn.into(),
                    dest_qkey: qkey.into(),
                    length: 0.into(),
                };
                self.message(&mut slot, request, immediate, body)?
            }
            WrOpcode::RdmaWrite(remote, None) => {
                refuse(request.is_solicited())?;
                (
                    Op::RdmaWrite,
                    SendOpcode::RdmaWrite,
                    self.rdma(&mut slot, request, remote)?,
                )
            }
            WrOpcode::RdmaWrite(remote, Some(immediate)) => {
                slot.base.imm_data_key = be::U32::from_bytes(immediate);
                (
                    Op::RdmaWriteImm,
                    SendOpcode::RdmaWrite,
                    self.rdma(&mut slot, request, remote)?,
                )
            }
            WrOpcode::RdmaRead(remote) => {
                only_for_messages()?;
                (
                    Op::RdmaRead,
                    SendOpcode::RdmaRead,
                    self.rdma(&mut slot, request, remote)?,
                )
            }
            WrOpcode::AtomicCmpAndSwp {
                remote,
                compare,
                swap,
            } => {
                only_for_messages()?;
                let len = self.atomic(&mut slot, request, remote, swap, compare)?;
                (Op::AtomicCs, SendOpcode::CompSwap, len)
            }
            WrOpcode::AtomicFetchAndAdd(remote, add) => {
                only_for_messages()?;
                let len = self.atomic(&mut slot, request, remote, add, 0)?;
                (Op::AtomicFa, SendOpcode::FetchAdd, len)
            }
            WrOpcode::RegMr(registration) => {
                only_for_messages()?;
                sequenced = false;
                put(slot.head, BODY, &T::reg_wqe(&registration)?);
                slot.base.imm_data_key = registration.lkey.into();
                slot.base.num_sge_key = registration.key as u8;
                (Op::RegMr, SendOpcode::RegMr, 0)
            }
            WrOpcode::LocalInv(key) => {
                only_for_messages()?;
                sequenced = false;
                slot.base.imm_data_key = key.into();
                (Op::LocalInv, SendOpcode::LocalInv, 0)
            }
        };
        slot.base.op = self.codes[op as usize];
        slot.finish();
        Ok(EncodedWr {
            opcode,
            len,
            signaled,
            sequenced,
        })
    }

    #[inline(always)]
    fn message<T: Driver>(
        &self,
        slot: &mut Wqe<'_>,
        request: &SendWr<'_, T>,
        immediate: Option<[u8; 4]>,
        mut body: wqe::Send,
    ) -> Result<(Op, SendOpcode, u32)> {
        let len = slot.payload(request.payload()?, self.max_sge)?;
        body.length = len.into();
        put(slot.head, BODY, &body);
        slot.base.imm_data_key = be::U32::from_bytes(immediate.unwrap_or_default());
        let op = if immediate.is_some() {
            Op::SendImm
        } else {
            Op::Send
        };
        Ok((op, SendOpcode::Send, len))
    }

    #[inline(always)]
    fn rdma<T: Driver>(
        &self,
        slot: &mut Wqe<'_>,
        request: &SendWr<'_, T>,
        remote: RemoteMemory,
    ) -> Result<u32> {
        let len = slot.payload(request.payload()?, self.max_sge)?;
        let body = wqe::Rdma {
            remote_va: remote.remote_addr.into(),
            remote_rkey: remote.rkey.into(),
            length: len.into(),
        };
        put(slot.head, BODY, &body);
        Ok(len)
    }

    #[inline(always)]
    fn atomic<T: Driver>(
        &self,
        slot: &mut Wqe<'_>,
        request: &SendWr<'_, T>,
        remote: RemoteMemory,
        swap_or_add: u64,
        compare: u64,
    ) -> Result<u32> {
        const RESULT: usize = BODY + size_of::<wqe::Atomic>();
        let result = match request.payload()? {
            Payload::SgList([result]) if result.len() as usize == size_of::<u64>() => result,
            _ => return Err(EINVAL),
        };
        let body = wqe::Atomic {
            remote_va: remote.remote_addr.into(),
            remote_rkey: remote.rkey.into(),
            swap_or_add: swap_or_add.into(),
            compare: compare.into(),
        };
        put(slot.head, BODY, &body);
        let sge = sge(result);
        if self.version < 2 {
            put(
                slot.head,
                RESULT,
                &wqe::AtomicResultV1 { rsvd: [0; _], sge },
            );
        } else {
            put(
                slot.head,
                RESULT,
                &wqe::AtomicResultV2 {
                    lkey: sge.lkey,
                    va: sge.va,
                },
            );
        }
        slot.base.num_sge_key = 1;
        Ok(result.len())
    }
}

/// Gives a receive's slot another `id`, and clears the flag that the card set before its reset.
pub(super) fn renumber(bytes: &mut [u8], id: u16) -> Result {
    let (base, _) = wqe::BaseHdr::from_bytes_mut_prefix(bytes).ok_or(EIO)?;
    base.wqe_id = u64::from(id).into();
    base.flags = (base.flags.get() & !flags::FENCE).into();
    Ok(())
}
