// SPDX-License-Identifier: GPL-2.0

//! Memory regions and windows.

use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
};

use super::{
    pd::WindowCount,
    Device,
    Pd, //
};
use crate::{
    fw::{
        mr::{
            flags,
            DMA_KEY, //
        },
        wqe,
    },
    hw::{
        self,
        tally::Live,
        Buffer,
        Loan, //
    },
    rdma::{
        mr::{
            self,
            Access,
            Source, //
        },
        mw,
        request::Registration,
    },
};

#[inline]
fn access_flags(access: Access) -> u16 {
    [
        (Access::LOCAL_WRITE, flags::LOCAL_WRITE),
        (Access::REMOTE_WRITE, flags::REMOTE_WRITE),
        (Access::REMOTE_READ, flags::REMOTE_READ),
        (Access::REMOTE_ATOMIC, flags::REMOTE_ATOMIC),
        (Access::WINDOW_BIND, flags::WINDOW_BIND),
        (Access::ZERO_BASED, flags::ZERO_BASED),
    ]
    .into_iter()
    .fold(0, |all, (right, flag)| {
        all | super::flag(flag, access.has(right))
    })
}

/// The pages of the next fast registration. Its one user maps and posts in turn.
struct FastPages {
    list: Buffer,
    count: Atomic<u32>,
    first: Atomic<u64>,
}

pub(crate) struct Mr {
    /// Unless the region is that of all bus addresses, which the card always has.
    hardware: Option<(hw::Mr, Live)>,
    fast: Option<FastPages>,
}

impl Mr {
    /// The body of the work request for `request`.
    pub(super) fn registration(&self, request: &Registration<'_, Device>) -> Result<wqe::Register> {
        let fast = self.fast.as_ref().ok_or(EINVAL)?;
        let page_size = u64::from(request.page_size).next_power_of_two();
        let (count, in_page) = (fast.count.load(Relaxed), request.iova & (page_size - 1));
        let (address, offset) = match count {
            0 => return Err(EINVAL),
            1 => (fast.first.load(Relaxed) | in_page, 0),
            _ => (fast.list.address(), in_page),
        };
        Ok(wqe::Register {
            va: request.iova.into(),
            length: request.len.into(),
            offset: offset.into(),
            address: address.into(),
            page_count: count.into(),
            flags: access_flags(request.access).into(),
            directory_size_log2: 0,
            page_size_log2: page_size.trailing_zeros() as u8,
        })
    }
}

impl mr::Operations<Device> for Mr {
    fn new(device: &Device, pd: &Pd, source: Source) -> Result<impl PinInit<Self, Error>> {
        let card = &device.card;
        let page_sizes = card.limits().page_sizes;
        let (hardware, fast) = match source {
            Source::Bus => (None, None),
            Source::Pinned {
                umem,
                iova,
                len,
                access,
            } => {
                let loan = Loan::region(card.parent(), umem, page_sizes, iova)?;
                (
                    Some(hw::Mr::over(
                        card,
                        pd.id(),
                        access_flags(access),
                        loan,
                        iova,
                        len,
                    )?),
                    None,
                )
            }
            Source::Fast { max_pages } => {
                if !(1..=i32::MAX as u32).contains(&max_pages) {
                    return Err(EINVAL);
                }
                let fast = FastPages {
                    list: Buffer::small(card.parent(), max_pages as usize * size_of::<u64>())?,
                    count: Atomic::new(0),
                    first: Atomic::new(0),
                };
                let (flags, list) = (flags::RETAG | flags::INVALIDATE, Loan::kernel(&fast.list));
                (
                    Some(hw::Mr::empty(card, pd.id(), flags, Some(list))?),
                    Some(fast),
                )
            }
        };
        Ok(Ok(Self {
            hardware: hardware.map(|mr| (mr, card.tally().live(|tally| &tally.mrs))),
            fast,
        }))
    }

    fn key(&self) -> u32 {
        self.hardware.as_ref().map_or(DMA_KEY, |(mr, _)| mr.key())
    }

    fn clear_pages(&self) -> Result {
        self.fast.as_ref().ok_or(EINVAL)?.count.store(0, Relaxed);
        Ok(())
    }

    fn add_page(&self, address: u64) -> Result {
        let fast = self.fast.as_ref().ok_or(EINVAL)?;
        let count = fast.count.load(Relaxed);
        fast.list
            .set_address(count as usize, address)
            .map_err(|_| ENOMEM)?;
        if count == 0 {
            fast.first.store(address, Relaxed);
        }
        fast.count.store(count + 1, Relaxed);
        Ok(())
    }

    /// A card may keep a region that a window is bound to. When the core cleans up after a process,
    /// it tries such a region again once the windows are gone.
    fn release(&self, pd: &Pd, may_refuse: bool) -> Result {
        match &self.hardware {
            Some((mr, _)) if may_refuse || pd.has_windows() => mr.try_destroy(),
            _ => Ok(()),
        }
    }
}

pub(crate) struct Mw {
    hardware: hw::Mr,
    _in_pd: WindowCount,
    _live: Live,
}

impl mw::Operations<Device> for Mw {
    fn new(device: &Device, pd: &Pd, kind: mw::Type) -> Result<impl PinInit<Self, Error>> {
        let flags = match kind {
            mw::Type::One => flags::WINDOW | flags::RETAG,
            mw::Type::Two => flags::WINDOW | flags::RETAG | flags::INVALIDATE,
        };
        let in_pd = pd.count_window();
        Ok(Ok(Self {
            hardware: hw::Mr::empty(&device.card, pd.id(), flags, None)?,
            _in_pd: in_pd,
            _live: device.card.tally().live(|tally| &tally.mws),
        }))
    }

    fn key(&self) -> u32 {
        self.hardware.key()
    }
}
