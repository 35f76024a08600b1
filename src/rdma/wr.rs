// SPDX-License-Identifier: GPL-2.0

//! Work requests, as a kernel user posts them.
//!
//! `post_send` iterates over a [`SendWrList`], and matches on [`SendWr::opcode`] of each request.
//! `post_recv` iterates over a [`RecvWrList`]. The driver keeps each request's [`WrId`] until it
//! reports the completion. Nothing here sleeps.
//!
//! # The caller's contract
//!
//! Only kernel code reaches these verbs: they are not in the device's `uverbs_cmd_mask`. The safety
//! comments here rely on two promises of a caller of `ib_post_send` or `ib_post_recv`. It keeps the
//! list and all that the list points to valid and unchanged during the call. And it embeds each
//! request in the struct that the opcode and the QP's type call for.

use core::{
    marker::PhantomData,
    ptr, //
};

use kernel::prelude::*;

use super::{
    ah::{
        self,
        Ah, //
    },
    mr::{
        self,
        Access,
        Mr, //
    },
};
use crate::bindings;

/// The `wr_id` or `wr_cqe` of a request, which goes back in its completion.
///
/// The id is often a pointer that the core follows, so safe code can neither forge nor copy one.
/// `WcArray::set_qp` says into which completion it may go.
pub(crate) struct WrId(u64);

impl WrId {
    #[inline]
    pub(super) fn into_raw(self) -> u64 {
        self.0
    }
}

/// A `struct ib_sge`: one piece of a request's buffer.
#[repr(transparent)]
pub(crate) struct Sge(bindings::ib_sge);

impl Sge {
    /// Returns the address, as the key's region numbers it.
    #[inline]
    pub(crate) fn addr(&self) -> u64 {
        self.0.addr
    }

    /// Returns the length in bytes. As in InfiniBand, a request says 0 for 2 GiB.
    #[inline]
    pub(crate) fn len(&self) -> u32 {
        match self.0.length {
            0 => 1 << 31,
            len => len,
        }
    }

    /// Returns the key of the region.
    #[inline]
    pub(crate) fn lkey(&self) -> u32 {
        self.0.lkey
    }

    /// # Safety
    ///
    /// Unless `count` is below 1, `list` points to that many entries throughout `'a`.
    #[inline]
    unsafe fn list<'a>(list: *const bindings::ib_sge, count: c_int) -> Result<&'a [Self]> {
        match usize::try_from(count)? {
            0 => Ok(&[]),
            // SAFETY: `Self` is a transparent wrapper, and the caller vouches for the entries.
            count => Ok(unsafe { core::slice::from_raw_parts(list.cast(), count) }),
        }
    }
}

/// A piece of data that is to be copied into the request itself.
///
/// # Invariants
///
/// The address is that of readable kernel memory of the given length.
#[repr(transparent)]
pub(crate) struct Inline(Sge);

impl Inline {
    /// Returns the data.
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        match self.0 .0.length {
            0 => &[],
            // SAFETY: By the type invariant the bytes are readable.
            len => unsafe { core::slice::from_raw_parts(self.0.addr() as *const u8, len as usize) },
        }
    }
}

/// The local data of a send request.
#[derive(Clone, Copy)]
pub(crate) enum Payload<'a> {
    /// The device fetches the data from registered memory.
    SgList(&'a [Sge]),
    /// The driver copies the data into the request.
    Inline(&'a [Inline]),
}

/// Memory of the peer.
#[derive(Clone, Copy)]
pub(crate) struct RemoteMemory {
    /// The address, as the key's region numbers it.
    pub(crate) remote_addr: u64,
    /// The key of the peer's region.
    pub(crate) rkey: u32,
}

/// A `struct ib_reg_wr`: a fast registration of the pages that were last set in `mr`.
pub(crate) struct RegWr<'a, T: ah::Operations + mr::Operations> {
    /// The driver's data for the region.
    pub(crate) mr: &'a T::Mr,
    /// The region's local key, as its user has last set it.
    pub(crate) lkey: u32,
    /// The region's new key.
    pub(crate) key: u32,
    /// The address of the region's first byte.
    pub(crate) iova: u64,
    /// The region's length in bytes.
    pub(crate) length: u64,
    /// The size of the region's pages.
    pub(crate) page_size: u32,
    /// What may be done with the region.
    pub(crate) access: Access,
}

/// The `enum ib_wr_opcode` of a send request, with its operands. Immediate data is in network
/// order.
pub(crate) enum WrOpcode<'a, T: ah::Operations + mr::Operations> {
    /// A send on a connection, perhaps with immediate data.
    Send(Option<[u8; 4]>),
    /// A send that invalidates this key of the peer.
    SendWithInv(u32),
    /// A datagram.
    UdSend {
        /// The peer's address.
        ah: &'a T::Ah,
        /// The peer's QP.
        qpn: u32,
        /// The Q_Key of that QP.
        qkey: u32,
        /// The immediate data, if any.
        immediate: Option<[u8; 4]>,
    },
    /// An RDMA write, perhaps with immediate data.
    RdmaWrite(RemoteMemory, Option<[u8; 4]>),
    /// An RDMA read.
    RdmaRead(RemoteMemory),
    /// An atomic compare and swap.
    AtomicCmpAndSwp {
        /// The word to change.
        remote: RemoteMemory,
        /// The value that the word must have.
        compare: u64,
        /// The value that the word then gets.
        swap: u64,
    },
    /// An atomic addition of this value.
    AtomicFetchAndAdd(RemoteMemory, u64),
    /// A fast registration.
    RegMr(RegWr<'a, T>),
    /// An invalidation of this local key.
    LocalInv(u32),
}

/// A `struct ib_send_wr`: a request for a send queue.
///
/// # Invariants
///
/// `raw` is under the caller's contract throughout `'a`, for a QP of `T` that is connected unless
/// `datagram` is set.
pub(crate) struct SendWr<'a, T: ah::Operations + mr::Operations> {
    raw: *const bindings::ib_send_wr,
    datagram: bool,
    _list: PhantomData<&'a T>,
}

impl<'a, T: ah::Operations + mr::Operations> SendWr<'a, T> {
    #[inline(always)]
    fn base(&self) -> &'a bindings::ib_send_wr {
        // SAFETY: By the type invariant the request is valid and unchanged for `'a`.
        unsafe { &*self.raw }
    }

    #[inline(always)]
    fn has(&self, flag: bindings::ib_send_flags) -> bool {
        self.base().send_flags & flag != 0
    }

    /// Returns whether the request waits for earlier reads and atomics.
    #[inline(always)]
    pub(crate) fn is_fenced(&self) -> bool {
        self.has(bindings::IB_SEND_FENCE)
    }

    /// Returns whether the request asks for a completion.
    #[inline(always)]
    pub(crate) fn is_signaled(&self) -> bool {
        self.has(bindings::IB_SEND_SIGNALED)
    }

    /// Returns whether the message is to notify a peer that waits for solicited ones.
    #[inline(always)]
    pub(crate) fn is_solicited(&self) -> bool {
        self.has(bindings::IB_SEND_SOLICITED)
    }

    /// Returns whether the data is to be copied into the request.
    #[inline(always)]
    pub(crate) fn is_inline(&self) -> bool {
        self.has(bindings::IB_SEND_INLINE)
    }

    /// Takes the id for the completion.
    #[inline(always)]
    pub(crate) fn into_wr_id(self) -> WrId {
        // SAFETY: The union's other member is a pointer, which has no more than these 64 bits.
        WrId(unsafe { self.base().__bindgen_anon_1.wr_id })
    }

    /// Returns the local data. Fails with `EINVAL` for an opcode without data, for which callers
    /// leave the list unset.
    #[inline(always)]
    pub(crate) fn payload(&self) -> Result<Payload<'a>> {
        if matches!(
            self.base().opcode,
            bindings::IB_WR_REG_MR | bindings::IB_WR_LOCAL_INV
        ) {
            return Err(EINVAL);
        }
        // SAFETY: By the caller's contract the list has that many entries.
        let list = unsafe { Sge::list(self.base().sg_list, self.base().num_sge) }?;
        Ok(if self.is_inline() {
            // SAFETY: `Inline` is a transparent wrapper.
            // INVARIANT: With this flag, the caller's addresses are those of kernel memory.
            Payload::Inline(unsafe { &*(ptr::from_ref(list) as *const [Inline]) })
        } else {
            Payload::SgList(list)
        })
    }

    /// Returns what the request asks for. Fails with `EINVAL` for an opcode that the QP's transport
    /// lacks.
    #[inline(always)]
    pub(crate) fn opcode(&self) -> Result<WrOpcode<'a, T>> {
        let opcode = self.base().opcode;
        // SAFETY: Both members of the union are 32 plain bits.
        let extra = unsafe { self.base().ex.invalidate_rkey };
        let immediate = |with| {
            if opcode == with {
                Some(extra.to_ne_bytes())
            } else {
                None
            }
        };

        if self.datagram {
            if !matches!(opcode, bindings::IB_WR_SEND | bindings::IB_WR_SEND_WITH_IMM) {
                return Err(EINVAL);
            }
            // SAFETY: By the caller's contract a request for a datagram QP is in an `ib_ud_wr`,
            // unless it is an `ib_drain_sq` marker, whose opcode is not one of those.
            let ud = unsafe { &*self.raw.cast::<bindings::ib_ud_wr>() };
            if ud.ah.is_null() {
                return Err(EINVAL);
            }
            return Ok(WrOpcode::UdSend {
                // SAFETY: By the caller's contract the handle is a live one of this device.
                ah: unsafe { Ah::<T>::from_raw(ud.ah) },
                qpn: ud.remote_qpn,
                qkey: ud.remote_qkey,
                immediate: immediate(bindings::IB_WR_SEND_WITH_IMM),
            });
        }
        Ok(match opcode {
            bindings::IB_WR_SEND | bindings::IB_WR_SEND_WITH_IMM => {
                WrOpcode::Send(immediate(bindings::IB_WR_SEND_WITH_IMM))
            }
            bindings::IB_WR_SEND_WITH_INV => WrOpcode::SendWithInv(extra),
            bindings::IB_WR_LOCAL_INV => WrOpcode::LocalInv(extra),
            bindings::IB_WR_RDMA_READ
            | bindings::IB_WR_RDMA_WRITE
            | bindings::IB_WR_RDMA_WRITE_WITH_IMM => {
                // SAFETY: By the caller's contract these opcodes come in an `ib_rdma_wr`.
                let rdma = unsafe { &*self.raw.cast::<bindings::ib_rdma_wr>() };
                let remote = RemoteMemory {
                    remote_addr: rdma.remote_addr,
                    rkey: rdma.rkey,
                };
                match opcode {
                    bindings::IB_WR_RDMA_READ => WrOpcode::RdmaRead(remote),
                    _ => {
                        WrOpcode::RdmaWrite(remote, immediate(bindings::IB_WR_RDMA_WRITE_WITH_IMM))
                    }
                }
            }
            bindings::IB_WR_ATOMIC_CMP_AND_SWP | bindings::IB_WR_ATOMIC_FETCH_AND_ADD => {
                // SAFETY: By the caller's contract these opcodes come in an `ib_atomic_wr`.
                let atomic = unsafe { &*self.raw.cast::<bindings::ib_atomic_wr>() };
                let remote = RemoteMemory {
                    remote_addr: atomic.remote_addr,
                    rkey: atomic.rkey,
                };
                match opcode {
                    bindings::IB_WR_ATOMIC_FETCH_AND_ADD => {
                        WrOpcode::AtomicFetchAndAdd(remote, atomic.compare_add)
                    }
                    _ => WrOpcode::AtomicCmpAndSwp {
                        remote,
                        compare: atomic.compare_add,
                        swap: atomic.swap,
                    },
                }
            }
            // SAFETY: By the caller's contract this opcode comes in an `ib_reg_wr` that names a
            // live region of this device, which the caller is not mapping anew meanwhile.
            bindings::IB_WR_REG_MR => unsafe {
                let registration = &*self.raw.cast::<bindings::ib_reg_wr>();
                let mr = registration.mr;
                WrOpcode::RegMr(RegWr {
                    mr: Mr::<T>::from_raw(mr),
                    lkey: (*mr).lkey,
                    key: registration.key,
                    iova: (*mr).iova,
                    length: (*mr).length,
                    page_size: (*mr).page_size,
                    access: Access(registration.access as u32),
                })
            },
            _ => return Err(EINVAL),
        })
    }
}

/// A list of requests for a send queue.
///
/// # Invariants
///
/// `next` is null, or meets the invariant of [`SendWr::raw`].
pub(crate) struct SendWrList<'a, T: ah::Operations + mr::Operations> {
    next: *const bindings::ib_send_wr,
    last: *const bindings::ib_send_wr,
    datagram: bool,
    _list: PhantomData<&'a T>,
}

impl<T: ah::Operations + mr::Operations> SendWrList<'_, T> {
    /// # Safety
    ///
    /// `first` is null, or under the caller's contract while the result lives, for a QP of `T` that
    /// is connected unless `datagram` is set.
    #[inline(always)]
    pub(super) unsafe fn new(first: *const bindings::ib_send_wr, datagram: bool) -> Self {
        // INVARIANT: The caller vouches for `first`.
        Self {
            next: first,
            last: first,
            datagram,
            _list: PhantomData,
        }
    }

    pub(super) fn last_taken(&self) -> *const bindings::ib_send_wr {
        self.last
    }
}

impl<'a, T: ah::Operations + mr::Operations> Iterator for SendWrList<'a, T> {
    type Item = SendWr<'a, T>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        // SAFETY: By the type invariant `next` is null or valid, and so is its successor.
        let successor = unsafe { self.next.as_ref() }?.next;
        self.last = core::mem::replace(&mut self.next, successor);
        Some(SendWr {
            raw: self.last,
            datagram: self.datagram,
            _list: PhantomData,
        })
    }
}

/// A list of requests for a receive queue, each an id and a buffer.
///
/// # Invariants
///
/// `next` is null, or under the caller's contract throughout `'a`.
pub(crate) struct RecvWrList<'a> {
    next: *const bindings::ib_recv_wr,
    last: *const bindings::ib_recv_wr,
    _list: PhantomData<&'a ()>,
}

impl RecvWrList<'_> {
    /// # Safety
    ///
    /// `first` is null, or under the caller's contract while the result lives.
    #[inline(always)]
    pub(super) unsafe fn new(first: *const bindings::ib_recv_wr) -> Self {
        // INVARIANT: The caller vouches for `first`.
        Self {
            next: first,
            last: first,
            _list: PhantomData,
        }
    }

    pub(super) fn last_taken(&self) -> *const bindings::ib_recv_wr {
        self.last
    }
}

impl<'a> Iterator for RecvWrList<'a> {
    type Item = (WrId, Result<&'a [Sge]>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        // SAFETY: By the type invariant `next` is null or valid, and so is its successor.
        let request = unsafe { self.next.as_ref() }?;
        self.last = core::mem::replace(&mut self.next, request.next);
        // SAFETY: The union's other member is a pointer, which has no more than these 64 bits. By
        // the caller's contract the list has that many entries.
        Some(unsafe {
            (
                WrId(request.__bindgen_anon_1.wr_id),
                Sge::list(request.sg_list, request.num_sge),
            )
        })
    }
}
