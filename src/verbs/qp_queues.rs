// SPDX-License-Identifier: GPL-2.0

//! The two rings of a new QP: in a process's memory, on the card, or in the kernel's.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    ucontext::Ucontext,
    Device, //
};
use crate::{
    abi::{
        self,
        cmb, //
    },
    fw::{
        flag,
        qp::flags,
        wqe::{
            self,
            Format, //
        },
    },
    hw::{
        Cmb,
        Geometry,
        PageTable,
        QueueMemory,
        Ring, //
    },
    os::debug_fmt,
    rdma::{
        mmap::{
            Caching,
            MmapEntry, //
        },
        qp_attr::QpCap,
        ucontext::Udata, //
    },
};

/// One ring, and how its slots are used.
pub(super) struct Queue {
    pub(super) memory: QueueMemory,
    pub(super) format: Format,
}

/// A send ring in controller memory, as its process is to see it.
pub(super) struct CmbMapping {
    pub(super) entry: MmapEntry,
    /// The bits of [`abi::cmb`] that were granted.
    pub(super) flags: u8,
}

pub(super) struct Queues {
    pub(super) sq: Queue,
    pub(super) rq: Queue,
    pub(super) sq_cmb: Option<CmbMapping>,
}

impl Queues {
    /// Fails unless the card can have a QP of that capacity.
    pub(super) fn check(device: &Device, wanted: &QpCap) -> Result {
        let max_wr = u16::MAX.into();
        let max_sge = device.max_sge();
        let limits = [
            ("max_send_wr", wanted.max_send_wr, max_wr),
            ("max_recv_wr", wanted.max_recv_wr, max_wr),
            ("max_send_sge", wanted.max_send_sge, max_sge),
            ("max_recv_sge", wanted.max_recv_sge, max_sge),
            (
                "max_inline_data",
                wanted.max_inline_data,
                device.largest_wqe().max_inline(),
            ),
        ];
        match limits.into_iter().find(|(_, value, limit)| value > limit) {
            Some((name, value, limit)) => Err(device.invalid(debug_fmt!(
                "{} is {}, and the limit is {}",
                name,
                value,
                limit
            ))),
            None => Ok(()),
        }
    }

    /// Allocates the send ring and the receive ring, for a capacity that has passed
    /// [`Queues::check`].
    pub(super) fn for_kernel(device: &Device, wanted: &QpCap) -> Result<(Self, Ring, Ring)> {
        let make = |requests, sges: u32, inline: u32| -> Result<_> {
            let format = Format::fitting(sges.try_into()?, inline.try_into()?);
            let geometry = Geometry::holding(requests, format.stride_log2)?;
            let ring = Ring::new(device.card.parent(), geometry)?;
            let memory = ring.memory();
            Ok((Queue { memory, format }, ring))
        };
        let (send, send_ring) = make(
            wanted.max_send_wr,
            wanted.max_send_sge,
            wanted.max_inline_data,
        )?;
        let (receive, receive_ring) = make(wanted.max_recv_wr, wanted.max_recv_sge, 0)?;
        let queues = Self {
            sq: send,
            rq: receive,
            sq_cmb: None,
        };
        Ok((queues, send_ring, receive_ring))
    }

    /// Checks and pins the rings that a process describes. Only the send ring ever goes into
    /// controller memory.
    pub(super) fn for_user(
        device: &Device,
        udata: &Udata<'_, Ucontext>,
        request: &abi::QpReq,
    ) -> Result<Self> {
        let send = request
            .sq
            .geometry(device.card.log(), "SQ", wqe::MIN_STRIDE_LOG2)?;
        let receive = request
            .rq
            .geometry(device.card.log(), "RQ", wqe::MIN_STRIDE_LOG2)?;
        let pin = |queue: &abi::Qdesc| {
            let get = |writable| udata.umem_get(queue.addr, queue.size.into(), writable);
            // The card only reads the ring, but pinning for writing is faster. To pin untouched
            // memory for reading, the kernel maps the zero page and later replaces it, which
            // interrupts every CPU that runs the process.
            match get(true) {
                Err(EFAULT) => get(false),
                umem => umem,
            }
        };
        let list = |queue| PageTable::user_queue(device.card.parent(), pin(queue)?);
        let queue = |geometry: Geometry, page_table, spec, expdb| Queue {
            memory: QueueMemory {
                geometry,
                page_table,
            },
            format: Format {
                stride_log2: geometry.stride_log2(),
                spec,
                expdb,
            },
        };

        let (page_table, sq_cmb) = match alloc_sq_cmb(device, &request.sq, request.sq_cmb) {
            None => (list(&request.sq)?, None),
            Some((memory, flags)) => {
                let memory = Arc::new(memory, GFP_KERNEL)?;
                let caching = match flags & cmb::UC {
                    0 => Caching::WriteCombining,
                    _ => Caching::Uncached,
                };
                // Only `src/jobs` reads the process's own ring, so the QP works without it.
                let mut original = None;
                if cfg!(CONFIG_INFINIBAND_IONIC_RS_JOBS) {
                    let ring = pin(&request.sq).ok();
                    original = ring.and_then(|ring| KBox::new(ring, GFP_KERNEL).ok());
                }
                let page_table = PageTable::cmb(&memory, original);
                let entry = udata.mmap_io(memory, caching)?;
                (page_table, Some(CmbMapping { entry, flags }))
            }
        };
        let expdb = sq_cmb
            .as_ref()
            .is_some_and(|mapping| mapping.flags & cmb::EXPDB != 0);
        Ok(Self {
            sq: queue(send, page_table, request.sq_spec, expdb),
            rq: queue(receive, list(&request.rq)?, request.rq_spec, false),
            sq_cmb,
        })
    }

    pub(super) fn cap(&self) -> QpCap {
        QpCap {
            max_send_wr: self.sq.memory.geometry.mask().into(),
            max_recv_wr: self.rq.memory.geometry.mask().into(),
            max_send_sge: self.sq.format.max_sge(),
            max_recv_sge: self.rq.format.max_sge(),
            max_inline_data: self.sq.format.max_inline(),
        }
    }

    /// Returns what the QP's flags say about its rings.
    pub(super) fn qp_flags(&self) -> u16 {
        flag(flags::SQ_SPEC, self.sq.format.spec != 0)
            | flag(flags::RQ_SPEC, self.rq.format.spec != 0)
            | flag(flags::SQ_CMB, self.sq_cmb.is_some())
    }
}

/// Takes controller memory for a send ring, and returns it with its flags. Returns `None` if the
/// process requires flags that it cannot have.
fn alloc_sq_cmb(device: &Device, queue: &abi::Qdesc, wanted: u8) -> Option<(Cmb, u8)> {
    const CACHING: u8 = cmb::WC | cmb::UC;

    if wanted & cmb::ENABLE == 0 {
        return None;
    }
    let parent = device.card.parent();
    let try_expdb = wanted & cmb::EXPDB != 0 && parent.expdb_qtypes().0;
    let expdb_stride = if try_expdb {
        Some(queue.stride_log2)
    } else {
        None
    };
    let memory = Cmb::new(parent, queue.size, expdb_stride).ok()?;

    let expdb = flag(cmb::EXPDB, memory.has_expdb());
    let granted = wanted & (cmb::ENABLE | cmb::REQUIRE) | expdb;
    if wanted & cmb::REQUIRE != 0 && wanted & !CACHING != granted {
        return None;
    }
    let caching = match wanted & CACHING {
        cmb::UC => cmb::UC,
        _ => cmb::WC,
    };
    Some((memory, granted | caching))
}
