// SPDX-License-Identifier: GPL-2.0

//! What rdma-core's ionic provider sends and expects.
//!
//! C header: [`include/uapi/rdma/ionic-abi.h`](srctree/include/uapi/rdma/ionic-abi.h)

use core::mem::offset_of;

use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};
use zerocopy_derive::Immutable;

use crate::{
    bindings,
    compat,
    fw::identity::ENGINES,
    hw::Geometry, //
};

pub(super) const DRIVER_ID: u32 = bindings::RDMA_DRIVER_IONIC;
pub(super) const VERSION: u32 = bindings::IONIC_ABI_VERSION;

pub(super) const EXPRESS_SQ: u8 = bindings::IONIC_EXPDB_SQ as u8;
pub(super) const EXPRESS_RQ: u8 = bindings::IONIC_EXPDB_RQ as u8;

/// How a queue is to use controller memory, and how it does.
pub(super) mod cmb {
    use crate::bindings;

    pub(crate) const ENABLE: u8 = bindings::IONIC_CMB_ENABLE as u8;
    /// All that is asked for, or nothing.
    pub(crate) const REQUIRE: u8 = bindings::IONIC_CMB_REQUIRE as u8;
    pub(crate) const EXPRESS: u8 = bindings::IONIC_CMB_EXPDB as u8;
    pub(crate) const WRITE_COMBINING: u8 = bindings::IONIC_CMB_WC as u8;
    pub(crate) const UNCACHED: u8 = bindings::IONIC_CMB_UC as u8;
}

/// Declares a struct of the ABI, and asserts that it has the layout of the C one.
macro_rules! abi {
    ($name:ident = $c_name:ident { $($field:ident = $c_field:ident: $type:ty,)* }) => {
        #[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        pub(super) struct $name {
            $(pub(super) $field: $type,)*
        }

        static_assert!(size_of::<$name>() == size_of::<bindings::$c_name>());
        $(static_assert!(offset_of!($name, $field) == offset_of!(bindings::$c_name, $c_field));)*
    };
}

abi! {
    ContextRequest = ionic_ctx_req {
        reserved = rsvd: [u32; 2],
    }
}

abi! {
    ContextResponse = ionic_ctx_resp {
        reserved = rsvd: u32,
        page_shift = page_shift: u32,
        doorbell_offset = dbell_offset: u64,
        version = version: u16,
        qp_opcodes = qp_opcodes: u8,
        admin_opcodes = admin_opcodes: u8,
        sq_doorbell = sq_qtype: u8,
        rq_doorbell = rq_qtype: u8,
        cq_doorbell = cq_qtype: u8,
        admin_doorbell = admin_qtype: u8,
        max_stride_log2 = max_stride: u8,
        max_spec = max_spec: u8,
        engines = udma_count: u8,
        express_sizes = expdb_mask: u8,
        express_queues = expdb_qtypes: u8,
        tail = rsvd2: [u8; 3 + compat::CLOCK_OFFSET_SIZE],
    }
}

impl ContextResponse {
    /// Sets `phc_offset`, where this version of the ABI has it.
    pub(super) fn set_clock_offset(&mut self, offset: u64) {
        let (_, field) = self.tail.split_at_mut(3);
        field.copy_from_slice(&offset.to_ne_bytes()[..compat::CLOCK_OFFSET_SIZE]);
    }
}

abi! {
    Queue = ionic_qdesc {
        address = addr: u64,
        size = size: u32,
        mask = mask: u16,
        depth_log2 = depth_log2: u8,
        stride_log2 = stride_log2: u8,
    }
}

impl Queue {
    /// Checks that the ring lies within the memory that is named. A slot must hold a whole entry, or
    /// the card would reach past the end of that memory.
    pub(super) fn geometry(&self, min_stride_log2: u8) -> Result<Geometry> {
        let geometry = Geometry::new(self.depth_log2, self.stride_log2)?;
        let valid = self.address != 0
            && self.address % PAGE_SIZE as u64 == 0
            && self.mask == geometry.mask()
            && u64::from(self.size) >= geometry.bytes()
            && self.stride_log2 >= min_stride_log2;
        valid.then_some(geometry).ok_or(EINVAL)
    }
}

abi! {
    AhResponse = ionic_ah_resp {
        id = ahid: u32,
        reserved = pad: u32,
    }
}

abi! {
    CqRequest = ionic_cq_req {
        queues = cq: [Queue; ENGINES],
        engine_mask = udma_mask: u8,
        reserved = rsvd: [u8; 7],
    }
}

abi! {
    CqResponse = ionic_cq_resp {
        ids = cqid: [u32; ENGINES],
        engine_mask = udma_mask: u8,
        reserved = rsvd: [u8; 7],
    }
}

abi! {
    QpRequest = ionic_qp_req {
        sq = sq: Queue,
        rq = rq: Queue,
        sq_spec = sq_spec: u8,
        rq_spec = rq_spec: u8,
        sq_cmb = sq_cmb: u8,
        rq_cmb = rq_cmb: u8,
        engine_mask = udma_mask: u8,
        reserved = rsvd: [u8; 3],
    }
}

abi! {
    QpResponse = ionic_qp_resp {
        id = qpid: u32,
        sq_cmb = sq_cmb: u8,
        rq_cmb = rq_cmb: u8,
        engine = udma_idx: u8,
        reserved = rsvd: u8,
        sq_cmb_offset = sq_cmb_offset: u64,
        rq_cmb_offset = rq_cmb_offset: u64,
    }
}
