// SPDX-License-Identifier: GPL-2.0

//! Work requests, as a kernel user posts them.
//!
//! Only kernel code reaches these operations: they are not in the device's `uverbs_cmd_mask`. Its
//! side of `ib_post_send` is to keep the list and all that it points to valid and unchanged during
//! the call, and to embed each request in the struct that its opcode and the QP's type call for.
//! The safety comments here call that *the poster's contract*.

use core::{
    marker::PhantomData,
    ptr, //
};

use kernel::prelude::*;

use super::{
    ah::Ah,
    mr::{
        Access,
        Mr, //
    },
    object::errno,
    qp::{
        Operations,
        Qp, //
    },
    Driver, //
};
use crate::bindings;

/// What the poster gets back in the completion. It is often a pointer that the core follows, so it
/// can be neither made up nor copied.
pub(crate) struct RequestId(u64);

impl RequestId {
    #[inline]
    pub(super) fn into_raw(self) -> u64 {
        self.0
    }
}

/// One piece of a request's buffer.
#[repr(transparent)]
pub(crate) struct Sge(bindings::ib_sge);

impl Sge {
    #[inline]
    pub(crate) fn address(&self) -> u64 {
        self.0.addr
    }

    /// As in InfiniBand, a request says 0 for 2 GiB.
    #[inline]
    pub(crate) fn len(&self) -> u32 {
        match self.0.length {
            0 => 1 << 31,
            len => len,
        }
    }

    #[inline]
    pub(crate) fn key(&self) -> u32 {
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
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        match self.0 .0.length {
            0 => &[],
            // SAFETY: By the type invariant the bytes are readable.
            len => unsafe {
                core::slice::from_raw_parts(self.0.address() as *const u8, len as usize)
            },
        }
    }
}

/// The local data of a send request.
#[derive(Clone, Copy)]
pub(crate) enum Payload<'a> {
    Scattered(&'a [Sge]),
    Inline(&'a [Inline]),
}

/// Memory of the peer.
#[derive(Clone, Copy)]
pub(crate) struct Remote {
    pub(crate) address: u64,
    pub(crate) key: u32,
}

/// A fast registration of the pages that were last added to `region`.
pub(crate) struct Registration<'a, T: Driver> {
    pub(crate) region: &'a T::Mr,
    /// The region's local key, as its user has last set it.
    pub(crate) local_key: u32,
    pub(crate) key: u32,
    pub(crate) iova: u64,
    pub(crate) len: u64,
    pub(crate) page_size: u32,
    pub(crate) access: Access,
}

/// What a send request asks for. Immediate data is in network order.
pub(crate) enum Operation<'a, T: Driver> {
    Send(Option<[u8; 4]>),
    SendWithInvalidate(u32),
    Datagram {
        ah: &'a T::Ah,
        qpn: u32,
        qkey: u32,
        immediate: Option<[u8; 4]>,
    },
    Write(Remote, Option<[u8; 4]>),
    Read(Remote),
    CompareAndSwap {
        remote: Remote,
        compare: u64,
        swap: u64,
    },
    FetchAndAdd(Remote, u64),
    Register(Registration<'a, T>),
    Invalidate(u32),
}

/// A request for a send queue.
///
/// # Invariants
///
/// `raw` is under the poster's contract throughout `'a`, for a QP of `T` that is connected unless
/// `datagram` is set.
pub(crate) struct SendRequest<'a, T: Driver> {
    raw: *const bindings::ib_send_wr,
    datagram: bool,
    _list: PhantomData<&'a T>,
}

impl<'a, T: Driver> SendRequest<'a, T> {
    #[inline(always)]
    fn base(&self) -> &'a bindings::ib_send_wr {
        // SAFETY: By the type invariant the request is valid and unchanged for `'a`.
        unsafe { &*self.raw }
    }

    #[inline(always)]
    fn has(&self, flag: bindings::ib_send_flags) -> bool {
        self.base().send_flags & flag != 0
    }

    #[inline(always)]
    pub(crate) fn is_fenced(&self) -> bool {
        self.has(bindings::IB_SEND_FENCE)
    }

    #[inline(always)]
    pub(crate) fn is_signaled(&self) -> bool {
        self.has(bindings::IB_SEND_SIGNALED)
    }

    #[inline(always)]
    pub(crate) fn is_solicited(&self) -> bool {
        self.has(bindings::IB_SEND_SOLICITED)
    }

    #[inline(always)]
    pub(crate) fn is_inline(&self) -> bool {
        self.has(bindings::IB_SEND_INLINE)
    }

    #[inline(always)]
    pub(crate) fn into_id(self) -> RequestId {
        // SAFETY: The union's other member is a pointer, which has no more than these 64 bits.
        RequestId(unsafe { self.base().__bindgen_anon_1.wr_id })
    }

    /// Fails for a request that moves no data, whose list posters leave unset.
    #[inline(always)]
    pub(crate) fn payload(&self) -> Result<Payload<'a>> {
        if matches!(
            self.base().opcode,
            bindings::IB_WR_REG_MR | bindings::IB_WR_LOCAL_INV
        ) {
            return Err(EINVAL);
        }
        // SAFETY: By the poster's contract the list has that many entries.
        let list = unsafe { Sge::list(self.base().sg_list, self.base().num_sge) }?;
        Ok(if self.is_inline() {
            // SAFETY: `Inline` is a transparent wrapper.
            // INVARIANT: With this flag, the poster's addresses are those of kernel memory.
            Payload::Inline(unsafe { &*(ptr::from_ref(list) as *const [Inline]) })
        } else {
            Payload::Scattered(list)
        })
    }

    /// Fails with `EINVAL` for an opcode that the QP's transport does not have.
    #[inline(always)]
    pub(crate) fn operation(&self) -> Result<Operation<'a, T>> {
        let opcode = self.base().opcode;
        // SAFETY: Both members of the union are 32 plain bits.
        let extra = unsafe { self.base().ex.invalidate_rkey };
        let immediate = |with| (opcode == with).then_some(extra.to_ne_bytes());

        if self.datagram {
            // SAFETY: By the poster's contract a request for a datagram QP is in an `ib_ud_wr`,
            // unless it is an `ib_drain_sq` marker, whose opcode is not one of these.
            let ud = matches!(opcode, bindings::IB_WR_SEND | bindings::IB_WR_SEND_WITH_IMM)
                .then(|| unsafe { &*self.raw.cast::<bindings::ib_ud_wr>() })
                .filter(|ud| !ud.ah.is_null())
                .ok_or(EINVAL)?;
            return Ok(Operation::Datagram {
                // SAFETY: By the poster's contract the handle is a live one of this device.
                ah: unsafe { Ah::<T>::from_raw(ud.ah) },
                qpn: ud.remote_qpn,
                qkey: ud.remote_qkey,
                immediate: immediate(bindings::IB_WR_SEND_WITH_IMM),
            });
        }
        Ok(match opcode {
            bindings::IB_WR_SEND | bindings::IB_WR_SEND_WITH_IMM => {
                Operation::Send(immediate(bindings::IB_WR_SEND_WITH_IMM))
            }
            bindings::IB_WR_SEND_WITH_INV => Operation::SendWithInvalidate(extra),
            bindings::IB_WR_LOCAL_INV => Operation::Invalidate(extra),
            bindings::IB_WR_RDMA_READ
            | bindings::IB_WR_RDMA_WRITE
            | bindings::IB_WR_RDMA_WRITE_WITH_IMM => {
                // SAFETY: By the poster's contract these opcodes come in an `ib_rdma_wr`.
                let rdma = unsafe { &*self.raw.cast::<bindings::ib_rdma_wr>() };
                let remote = Remote {
                    address: rdma.remote_addr,
                    key: rdma.rkey,
                };
                match opcode {
                    bindings::IB_WR_RDMA_READ => Operation::Read(remote),
                    _ => Operation::Write(remote, immediate(bindings::IB_WR_RDMA_WRITE_WITH_IMM)),
                }
            }
            bindings::IB_WR_ATOMIC_CMP_AND_SWP | bindings::IB_WR_ATOMIC_FETCH_AND_ADD => {
                // SAFETY: By the poster's contract these opcodes come in an `ib_atomic_wr`.
                let atomic = unsafe { &*self.raw.cast::<bindings::ib_atomic_wr>() };
                let remote = Remote {
                    address: atomic.remote_addr,
                    key: atomic.rkey,
                };
                match opcode {
                    bindings::IB_WR_ATOMIC_FETCH_AND_ADD => {
                        Operation::FetchAndAdd(remote, atomic.compare_add)
                    }
                    _ => Operation::CompareAndSwap {
                        remote,
                        compare: atomic.compare_add,
                        swap: atomic.swap,
                    },
                }
            }
            // SAFETY: By the poster's contract this opcode comes in an `ib_reg_wr` that names a
            // live region of this device, which the poster is not mapping anew meanwhile.
            bindings::IB_WR_REG_MR => unsafe {
                let registration = &*self.raw.cast::<bindings::ib_reg_wr>();
                let mr = registration.mr;
                Operation::Register(Registration {
                    region: Mr::<T>::from_raw(mr),
                    local_key: (*mr).lkey,
                    key: registration.key,
                    iova: (*mr).iova,
                    len: (*mr).length,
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
/// `next` is null, or as the `raw` of a [`SendRequest`].
pub(crate) struct SendRequests<'a, T: Driver> {
    next: *const bindings::ib_send_wr,
    last: *const bindings::ib_send_wr,
    datagram: bool,
    _list: PhantomData<&'a T>,
}

impl<'a, T: Driver> Iterator for SendRequests<'a, T> {
    type Item = SendRequest<'a, T>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        // SAFETY: By the type invariant `next` is null or valid, and so is its successor.
        let successor = unsafe { self.next.as_ref() }?.next;
        self.last = core::mem::replace(&mut self.next, successor);
        Some(SendRequest {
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
/// `next` is null, or under the poster's contract throughout `'a`.
pub(crate) struct ReceiveRequests<'a> {
    next: *const bindings::ib_recv_wr,
    last: *const bindings::ib_recv_wr,
    _list: PhantomData<&'a ()>,
}

impl<'a> Iterator for ReceiveRequests<'a> {
    type Item = (RequestId, Result<&'a [Sge]>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        // SAFETY: By the type invariant `next` is null or valid, and so is its successor.
        let request = unsafe { self.next.as_ref() }?;
        self.last = core::mem::replace(&mut self.next, request.next);
        // SAFETY: The union's other member is a pointer, which has no more than these 64 bits. By
        // the poster's contract the list has that many entries.
        Some(unsafe {
            (
                RequestId(request.__bindgen_anon_1.wr_id),
                Sge::list(request.sg_list, request.num_sge),
            )
        })
    }
}

pub(super) const fn add_operations<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.post_send = Some(send_callback::<T>);
    ops.post_recv = Some(receive_callback::<T>);
}

/// # Safety
///
/// Only `ib_post_send` calls this.
unsafe extern "C" fn send_callback<T: Driver>(
    raw: *mut bindings::ib_qp,
    first: *const bindings::ib_send_wr,
    failed: *mut *const bindings::ib_send_wr,
) -> c_int {
    // SAFETY: By the core's contract the QP is ours.
    let qp = unsafe { Qp::<T>::from_raw(raw) };
    // INVARIANT: The list is under the poster's contract until this returns.
    let mut requests = SendRequests {
        next: first,
        last: first,
        datagram: qp.state.kind.is_datagram(),
        _list: PhantomData,
    };
    let result = qp.post_send(&mut requests);
    // SAFETY: `ib_post_send` lends a place for the pointer even if its caller has none.
    errno(|| result.inspect_err(|_| unsafe { failed.write(requests.last) }))
}

/// # Safety
///
/// Only `ib_post_recv` calls this.
unsafe extern "C" fn receive_callback<T: Driver>(
    raw: *mut bindings::ib_qp,
    first: *const bindings::ib_recv_wr,
    failed: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // INVARIANT: The list is under the poster's contract until this returns.
    let mut requests = ReceiveRequests {
        next: first,
        last: first,
        _list: PhantomData,
    };
    // SAFETY: By the core's contract the QP is ours.
    let result = unsafe { Qp::<T>::from_raw(raw) }.post_receive(&mut requests);
    // SAFETY: `ib_post_recv` lends a place for the pointer even if its caller has none.
    errno(|| result.inspect_err(|_| unsafe { failed.write(requests.last) }))
}
