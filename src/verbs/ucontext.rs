// SPDX-License-Identifier: GPL-2.0

//! A process's context: its doorbell page, and the card's clock.
//!
//! The card keeps nothing about a context, so a context survives a stop. librdmacm needs that,
//! since it opens a device only once.

use kernel::{
    page::PAGE_SHIFT,
    prelude::*, //
};

use super::Device;
use crate::{
    abi,
    fw::{
        flag,
        wqe, //
    },
    rdma::{
        mmap::{
            Caching,
            MmapEntry, //
        },
        ucontext::{
            self,
            Udata, //
        },
    },
};

/// The driver's data for a `struct ib_ucontext`.
pub(crate) struct Ucontext {
    dbid: u16,
    _doorbells: MmapEntry,
    clock: Option<MmapEntry>,
}

impl Device {
    /// Returns the id of the doorbell page for a process's queues, or else for the kernel's.
    pub(super) fn dbid(&self, udata: Option<&Udata<'_, Ucontext>>) -> u16 {
        udata.map_or_else(|| self.card.parent().dbid(), |udata| udata.context.dbid)
    }
}

#[vtable]
impl ucontext::Operations for Device {
    type Ucontext = Ucontext;

    const UVERBS_ABI_VER: u32 = abi::VERSION;

    fn alloc_ucontext(&self, udata: &Udata<'_, ()>) -> Result<Ucontext> {
        udata.copy_in::<abi::CtxReq>(size_of::<abi::CtxReq>())?;
        let identity = self.card.identity();
        let parent = self.card.parent();
        let page = self.card.ids.take_doorbell_page()?;
        let context = Ucontext {
            dbid: page.id(),
            // The provider maps offset 0, so this must be the first entry.
            _doorbells: udata.mmap_io(page, Caching::Uncached)?,
            clock: parent
                .clock_page()
                .map(|page| udata.mmap_page(page))
                .transpose()?,
        };

        let (expdb_sq, expdb_rq) = parent.expdb_qtypes();
        let response = abi::CtxResp {
            page_shift: PAGE_SHIFT as u32,
            version: identity.version.into(),
            qp_opcodes: identity.qp_opcodes,
            admin_opcodes: identity.admin_opcodes,
            sq_qtype: identity.sq_qtype.qtype,
            rq_qtype: identity.rq_qtype.qtype,
            cq_qtype: identity.cq_qtype.qtype,
            admin_qtype: identity.aq_qtype.qtype,
            max_stride: identity.max_stride,
            max_spec: wqe::MAX_SGES,
            udma_count: self.card.udma_count() as u8,
            expdb_mask: parent.expdb_mask(),
            expdb_qtypes: flag(abi::EXPDB_SQ, expdb_sq) | flag(abi::EXPDB_RQ, expdb_rq),
            comp_mask: abi::CTX_QP_FLAGS,
            phc_offset: context.clock.as_ref().map_or(0, MmapEntry::offset),
            ..Default::default()
        };
        udata.respond(&response)?;
        Ok(context)
    }
}
