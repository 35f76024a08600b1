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
    bindings, compat,
    fw::identity::MAX_UDMAS,
    hw::{
        Geometry,
        Log, //
    },
};

pub(super) const DRIVER_ID: u32 = bindings::RDMA_DRIVER_IONIC;
pub(super) const VERSION: u32 = bindings::IONIC_ABI_VERSION;

pub(super) const EXPDB_SQ: u8 = bindings::IONIC_EXPDB_SQ as u8;
pub(super) const EXPDB_RQ: u8 = bindings::IONIC_EXPDB_RQ as u8;

/// How a queue is to use controller memory (CMB), and how it does.
pub(super) mod cmb {
    use crate::bindings;

    /// The queue is in controller memory.
    pub(crate) const ENABLE: u8 = bindings::IONIC_CMB_ENABLE as u8;
    /// The queue gets all that is asked for, or stays in host memory.
    pub(crate) const REQUIRE: u8 = bindings::IONIC_CMB_REQUIRE as u8;
    /// Writing a WQE rings the doorbell.
    pub(crate) const EXPDB: u8 = bindings::IONIC_CMB_EXPDB as u8;
    /// The mapping is write-combining.
    pub(crate) const WC: u8 = bindings::IONIC_CMB_WC as u8;
    /// The mapping is uncached.
    pub(crate) const UC: u8 = bindings::IONIC_CMB_UC as u8;
}

/// Declares a struct of the ABI, and asserts that it has the layout of the C one.
macro_rules! abi {
    ($name:ident = $c_name:ident { $($field:ident: $type:ty,)* }) => {
        #[doc = concat!("`struct ", stringify!($c_name), "`.")]
        #[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        pub(super) struct $name {
            $(pub(super) $field: $type,)*
        }

        static_assert!(size_of::<$name>() == size_of::<bindings::$c_name>());
        $(static_assert!(offset_of!($name, $field) == offset_of!(bindings::$c_name, $field));)*
    };
}

abi! {
    CtxReq = ionic_ctx_req {
        rsvd: [u32; 2],
    }
}

abi! {
    CtxResp = ionic_ctx_resp {
        rsvd: u32,
        page_shift: u32,
        dbell_offset: u64,
        version: u16,
        qp_opcodes: u8,
        admin_opcodes: u8,
        sq_qtype: u8,
        rq_qtype: u8,
        cq_qtype: u8,
        admin_qtype: u8,
        max_stride: u8,
        max_spec: u8,
        udma_count: u8,
        expdb_mask: u8,
        expdb_qtypes: u8,
        rsvd2: [u8; 3 + compat::PHC_OFFSET_SIZE],
    }
}

impl CtxResp {
    /// Sets `phc_offset`, which follows `rsvd2` where this version of the ABI has it.
    pub(super) fn set_phc_offset(&mut self, offset: u64) {
        let (_, field) = self.rsvd2.split_at_mut(3);
        field.copy_from_slice(&offset.to_ne_bytes()[..compat::PHC_OFFSET_SIZE]);
    }
}

abi! {
    Qdesc = ionic_qdesc {
        addr: u64,
        size: u32,
        mask: u16,
        depth_log2: u8,
        stride_log2: u8,
    }
}

impl Qdesc {
    /// Checks that the ring lies within the memory that is named. A slot must hold a whole entry, or
    /// the card would reach past the end of that memory. `name` is the queue's in the log.
    pub(super) fn geometry(&self, log: &Log, name: &str, min_stride_log2: u8) -> Result<Geometry> {
        let fault = match Geometry::new(self.depth_log2, self.stride_log2) {
            Err(_) => "has a depth or a stride that is out of range",
            _ if self.addr == 0 || self.addr % PAGE_SIZE as u64 != 0 => "does not start on a page",
            _ if self.stride_log2 < min_stride_log2 => "has a stride that is smaller than an entry",
            Ok(ring) if self.mask != ring.mask() => "has a mask that does not match its depth",
            Ok(ring) if u64::from(self.size) < ring.bytes() => "is larger than its memory",
            Ok(ring) => return Ok(ring),
        };
        Err(log.invalid(fmt!(
            "the {} {}: size {}, mask {:#x}, depth_log2 {}, stride_log2 {}",
            name,
            fault,
            self.size,
            self.mask,
            self.depth_log2,
            self.stride_log2
        )))
    }
}

abi! {
    AhResp = ionic_ah_resp {
        ahid: u32,
        pad: u32,
    }
}

abi! {
    CqReq = ionic_cq_req {
        cq: [Qdesc; MAX_UDMAS],
        udma_mask: u8,
        rsvd: [u8; 7],
    }
}

abi! {
    CqResp = ionic_cq_resp {
        cqid: [u32; MAX_UDMAS],
        udma_mask: u8,
        rsvd: [u8; 7],
    }
}

abi! {
    QpReq = ionic_qp_req {
        sq: Qdesc,
        rq: Qdesc,
        sq_spec: u8,
        rq_spec: u8,
        sq_cmb: u8,
        rq_cmb: u8,
        udma_mask: u8,
        rsvd: [u8; 3],
    }
}

abi! {
    QpResp = ionic_qp_resp {
        qpid: u32,
        sq_cmb: u8,
        rq_cmb: u8,
        udma_idx: u8,
        rsvd: u8,
        sq_cmb_offset: u64,
        rq_cmb_offset: u64,
    }
}
