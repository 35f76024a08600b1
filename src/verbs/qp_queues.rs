// SPDX-License-Identifier: GPL-2.0

//! The two rings of a new QP: in a process's memory, on the card, or in the kernel's.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    abi::{
        self,
        cmb, //
    },
    flag,
    Device, //
};
use crate::{
    fw::{
        qp::flags,
        wqe::{
            self,
            Format, //
        },
    },
    hw::{
        ControllerMemory,
        Geometry,
        Loan,
        QueueMemory,
        Ring, //
    },
    rdma::{
        context::Call,
        mmap::{
            Caching,
            Offer, //
        },
        qp_attributes::Capacity,
    },
};

/// One ring, and how its slots are used.
pub(super) struct Queue {
    pub(super) memory: QueueMemory,
    pub(super) format: Format,
}

/// A send ring in controller memory, as its process is to see it.
pub(super) struct Placement {
    pub(super) offer: Offer,
    /// See [`abi::cmb`].
    pub(super) flags: u8,
}

pub(super) struct Queues {
    pub(super) send: Queue,
    pub(super) receive: Queue,
    pub(super) placement: Option<Placement>,
}

impl Queues {
    /// Fails unless the card can have a QP of that capacity.
    pub(super) fn check(device: &Device, wanted: &Capacity) -> Result {
        let fits = wanted.sends.max(wanted.receives) <= u16::MAX.into()
            && wanted.send_sges.max(wanted.receive_sges) <= device.max_sges()
            && wanted.inline_bytes <= device.largest_slot().max_inline();
        fits.then_some(()).ok_or(EINVAL)
    }

    /// New rings of a capacity that has passed [`Queues::check`], to send and to receive.
    pub(super) fn for_kernel(device: &Device, wanted: &Capacity) -> Result<(Self, Ring, Ring)> {
        let make = |requests, sges: u32, inline: u32| -> Result<_> {
            let format = Format::fitting(sges.try_into()?, inline.try_into()?);
            let geometry = Geometry::holding(requests, format.stride_log2)?;
            let ring = Ring::new(device.card.parent(), geometry)?;
            let memory = ring.lend();
            Ok((Queue { memory, format }, ring))
        };
        let (send, send_ring) = make(wanted.sends, wanted.send_sges, wanted.inline_bytes)?;
        let (receive, receive_ring) = make(wanted.receives, wanted.receive_sges, 0)?;
        let queues = Self {
            send,
            receive,
            placement: None,
        };
        Ok((queues, send_ring, receive_ring))
    }

    /// The rings that a process describes. Only the send ring ever goes into controller memory.
    pub(super) fn for_process(
        device: &Device,
        call: &Call<'_>,
        request: &abi::QpRequest,
    ) -> Result<Self> {
        let send = request.sq.geometry(wqe::MIN_STRIDE_LOG2)?;
        let receive = request.rq.geometry(wqe::MIN_STRIDE_LOG2)?;
        let pin = |queue: &abi::Queue| {
            Loan::ring(
                device.card.parent(),
                call.pin(queue.address, queue.size.into(), false)?,
            )
        };
        let queue = |geometry: Geometry, loan, spec, express| Queue {
            memory: QueueMemory { geometry, loan },
            format: Format {
                stride_log2: geometry.stride_log2(),
                spec,
                express,
            },
        };

        let (loan, placement) = match place_on_card(device, &request.sq, request.sq_cmb) {
            None => (pin(&request.sq)?, None),
            Some((memory, flags)) => {
                let memory = Arc::new(memory, GFP_KERNEL)?;
                let caching = match flags & cmb::UNCACHED {
                    0 => Caching::WriteCombining,
                    _ => Caching::Uncached,
                };
                let loan = Loan::controller(&memory);
                let offer = call.offer(memory, caching)?;
                (loan, Some(Placement { offer, flags }))
            }
        };
        let express = placement
            .as_ref()
            .is_some_and(|placed| placed.flags & cmb::EXPRESS != 0);
        Ok(Self {
            send: queue(send, loan, request.sq_spec, express),
            receive: queue(receive, pin(&request.rq)?, request.rq_spec, false),
            placement,
        })
    }

    pub(super) fn capacity(&self) -> Capacity {
        Capacity {
            sends: self.send.memory.geometry.mask().into(),
            receives: self.receive.memory.geometry.mask().into(),
            send_sges: self.send.format.max_sges(),
            receive_sges: self.receive.format.max_sges(),
            inline_bytes: self.send.format.max_inline(),
        }
    }

    /// What the QP's flags say about its rings.
    pub(super) fn qp_flags(&self) -> u16 {
        flag(flags::SQ_SPEC, self.send.format.spec != 0)
            | flag(flags::RQ_SPEC, self.receive.format.spec != 0)
            | flag(flags::SQ_CMB, self.placement.is_some())
    }
}

/// Controller memory for a send ring, and the flags that it comes with, if as much of what is
/// `wanted` can be had as the process insists on.
fn place_on_card(
    device: &Device,
    queue: &abi::Queue,
    wanted: u8,
) -> Option<(ControllerMemory, u8)> {
    const CACHING: u8 = cmb::WRITE_COMBINING | cmb::UNCACHED;

    if wanted & cmb::ENABLE == 0 {
        return None;
    }
    let parent = device.card.parent();
    let try_express = wanted & cmb::EXPRESS != 0 && parent.express_queues().0;
    let memory =
        ControllerMemory::new(parent, queue.size, try_express.then_some(queue.stride_log2)).ok()?;

    let express = flag(cmb::EXPRESS, memory.is_express());
    let granted = wanted & (cmb::ENABLE | cmb::REQUIRE) | express;
    if wanted & cmb::REQUIRE != 0 && wanted & !CACHING != granted {
        return None;
    }
    let caching = match wanted & CACHING {
        cmb::UNCACHED => cmb::UNCACHED,
        _ => cmb::WRITE_COMBINING,
    };
    Some((memory, granted | caching))
}
