// SPDX-License-Identifier: GPL-2.0

//! Memory regions.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
};

use super::{
    device::error_for_owner,
    kept::KeptGuard,
    pd::Pd,
    Device, //
};
use crate::{
    fw::{
        self,
        mr::{
            flags,
            DMA_LKEY, //
        },
        wqe, //
    },
    hw::{
        self,
        counts::GaugeGuard,
        PageList,
        PageTable,
        Parent, //
    },
    os::debug_fmt,
    rdma::{
        dmabuf::DmabufPages,
        mr::{
            self,
            Access,
            UserMr, //
        },
        restrack::DriverAttrs,
        wr::RegWr, //
    },
};

#[inline]
fn access_flags(access: Access) -> u16 {
    [
        (Access::LOCAL_WRITE, flags::LOCAL_WRITE),
        (Access::REMOTE_WRITE, flags::REMOTE_WRITE),
        (Access::REMOTE_READ, flags::REMOTE_READ),
        (Access::REMOTE_ATOMIC, flags::REMOTE_ATOMIC),
        (Access::MW_BIND, flags::MW_BIND),
        (Access::ZERO_BASED, flags::ZERO_BASED),
    ]
    .into_iter()
    .fold(0, |all, (right, flag)| {
        all | fw::flag(flag, access.has(right))
    })
}

/// A fast-registration region, with the pages for its next registration. Its user never maps and
/// posts at the same time.
struct FastMr {
    _kept: KeptGuard,
    hardware: Arc<hw::Mr>,
    list: PageList,
    count: Atomic<u32>,
    first: Atomic<u64>,
}

enum Kind {
    /// The region of all DMA addresses, which the card always has.
    Dma,
    User(hw::Mr),
    /// A region over a dma-buf, whose exporter can revoke it at any time.
    Dmabuf(hw::Mr),
    Fast(FastMr),
}

/// The driver's data for a `struct ib_mr`.
pub(crate) struct Mr {
    kind: Kind,
    /// `None` for [`Kind::Dma`].
    _count: Option<GaugeGuard>,
}

impl Mr {
    pub(super) fn hardware(&self) -> Option<&hw::Mr> {
        match &self.kind {
            Kind::Dma => None,
            Kind::User(hardware) | Kind::Dmabuf(hardware) => Some(hardware),
            Kind::Fast(fast) => Some(&fast.hardware),
        }
    }

    pub(super) fn is_dmabuf(&self) -> bool {
        matches!(self.kind, Kind::Dmabuf(_))
    }

    fn fast(&self) -> Result<&FastMr> {
        match &self.kind {
            Kind::Fast(fast) => Ok(fast),
            _ => Err(EINVAL),
        }
    }

    /// Returns the body of the work request for `wr`.
    pub(super) fn reg_wqe(&self, wr: &RegWr<'_, Device>) -> Result<wqe::RegMr> {
        let fast = self.fast()?;
        let page_size = u64::from(wr.page_size).next_power_of_two();
        let count = fast.count.load(Relaxed);
        let in_page = wr.iova & (page_size - 1);
        let (address, offset) = match count {
            0 => return Err(EINVAL),
            1 => (fast.first.load(Relaxed) | in_page, 0),
            _ => (fast.list.dma_addr(), in_page),
        };
        Ok(wqe::RegMr {
            va: wr.iova.into(),
            length: wr.length.into(),
            offset: offset.into(),
            dma_addr: address.into(),
            map_count: count.into(),
            flags: access_flags(wr.access).into(),
            dir_size_log2: 0,
            page_size_log2: page_size.trailing_zeros() as u8,
        })
    }
}

impl Device {
    fn counted_mr(&self, kind: Kind) -> Mr {
        let _count = Some(self.card.counts().track(|counts| &counts.mrs));
        Mr { kind, _count }
    }

    /// Registers a process's memory of either kind, whose pages `list_pages` lists.
    fn register<M>(
        &self,
        pd: &Pd,
        mr: UserMr<M>,
        list_pages: impl FnOnce(&Arc<Parent>, M, u64, u64) -> Result<PageTable>,
        kind: impl FnOnce(hw::Mr) -> Kind,
    ) -> Result<(Mr, u32)> {
        let card = &self.card;
        let flags = access_flags(mr.access);
        let pages = list_pages(card.parent(), mr.umem, card.limits().page_size_cap, mr.iova)?;
        let generation = card.generation()?;
        let hardware =
            hw::Mr::with_pages(card, generation, pd.id(), flags, pages, mr.iova, mr.length)?;
        let key = hardware.key();
        Ok((self.counted_mr(kind(hardware)), key))
    }
}

#[vtable]
impl mr::Operations for Device {
    type Mr = Mr;

    fn get_dma_mr(&self, _pd: &Pd) -> Result<(Mr, u32)> {
        let mr = Mr {
            kind: Kind::Dma,
            _count: None,
        };
        Ok((mr, DMA_LKEY))
    }

    fn reg_user_mr(&self, pd: &Pd, mr: UserMr) -> Result<(Mr, u32)> {
        self.register(pd, mr, PageTable::user_mr, Kind::User)
    }

    fn reg_user_mr_dmabuf(&self, pd: &Pd, mr: UserMr<DmabufPages<'_>>) -> Result<(Mr, u32)> {
        self.register(pd, mr, PageTable::dmabuf, Kind::Dmabuf)
    }

    fn revoke_mr(mr: &Mr) {
        if let Some(hardware) = mr.hardware() {
            hardware.destroy();
        }
    }

    fn alloc_mr(&self, pd: &Pd, max_num_sg: u32) -> Result<(Mr, u32)> {
        if !(1..=i32::MAX as u32).contains(&max_num_sg) {
            return Err(self.invalid(debug_fmt!("a region cannot have {} pages", max_num_sg)));
        }
        let flags = flags::UKEY_EN | flags::INV_EN;
        let list = PageList::new(self.card.parent(), max_num_sg as usize)?;
        let (hardware, creation) = hw::Mr::fast_reg(&self.card, pd.id(), flags, &list, max_num_sg)?;
        let hardware = Arc::new(hardware, GFP_KERNEL)?;
        let key = hardware.key();
        let kept = self.kept.add_mr(hardware.clone(), creation);
        let fast = FastMr {
            _kept: kept.map_err(|error| error_for_owner(error, true))?,
            hardware,
            list,
            count: Atomic::new(0),
            first: Atomic::new(0),
        };
        Ok((self.counted_mr(Kind::Fast(fast)), key))
    }

    fn clear_pages(mr: &Mr) -> Result {
        mr.fast()?.count.store(0, Relaxed);
        Ok(())
    }

    fn set_page(mr: &Mr, dma_addr: u64) -> Result {
        let fast = mr.fast()?;
        let count = fast.count.load(Relaxed);
        fast.list
            .set(count as usize, dma_addr)
            .map_err(|_| ENOMEM)?;
        if count == 0 {
            fast.first.store(dma_addr, Relaxed);
        }
        fast.count.store(count + 1, Relaxed);
        Ok(())
    }

    fn fill_res_mr_entry(mr: &Mr, attrs: &mut DriverAttrs) -> Result {
        let (Kind::User(hardware) | Kind::Dmabuf(hardware)) = &mr.kind else {
            return Ok(());
        };
        let (pages, page_size_log2) = hardware.pages;
        attrs.put_pid()?;
        attrs.put_u64(c"pages", pages.into())?;
        attrs.put_u64(c"page_size", 1 << page_size_log2)
    }

    /// Destroys the region before its drop, if the core can handle a refusal.
    ///
    /// A card may keep a region that a window is bound to. When the core cleans up after a process,
    /// it tries such a region again once the windows are gone.
    fn dereg_mr(mr: &Mr, pd: &Pd, may_refuse: bool) -> Result {
        match mr.hardware() {
            Some(mr) if may_refuse || pd.has_windows() => mr.try_destroy(),
            _ => Ok(()),
        }
    }
}
