// SPDX-License-Identifier: GPL-2.0

//! What rdma-core's ionic provider sends and expects.
//!
//! C header: [`include/uapi/rdma/ionic-abi.h`](srctree/include/uapi/rdma/ionic-abi.h)

use core::mem::offset_of;

use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

use crate::{
    bindings,
    fw::identity::MAX_UDMAS,
    hw::{
        CardLog,
        Geometry, //
    },
    os::{
        debug_fmt,
        plain::plain_struct, //
    },
};

/// Which provider serves the device.
pub(crate) const DRIVER_ID: u32 = bindings::RDMA_DRIVER_IONIC;
/// The version of this ABI.
pub(crate) const VERSION: u32 = bindings::IONIC_ABI_VERSION;

/// In `expdb_qtypes`: send queues have express doorbells.
pub(crate) const EXPDB_SQ: u8 = bindings::IONIC_EXPDB_SQ as u8;
/// In `expdb_qtypes`: receive queues have express doorbells.
pub(crate) const EXPDB_RQ: u8 = bindings::IONIC_EXPDB_RQ as u8;

/// The flags with which a queue asks for controller memory (CMB), and is granted it.
pub(crate) mod cmb {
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

/// In `comp_mask` of the context: the driver takes `ionic_flags` in the request for a QP.
pub(crate) const CTX_QP_FLAGS: u16 = 1 << 0;

/// Declares a struct of the ABI, and asserts that it has the layout of the C one.
///
/// The fields after `later` are as in Linux 7.4. The headers of older versions lack some of them.
macro_rules! abi {
    ($name:ident = $c_name:ident { $($field:ident: $type:ty,)* }
        $(later { $($later_field:ident: $later_type:ty,)* })?
    ) => {
        plain_struct! {
            #[doc = concat!("`struct ", stringify!($c_name), "`.")]
            #[derive(Clone, Copy, Default)]
            pub(crate) struct $name {
                $(pub(crate) $field: $type,)*
                $($(pub(crate) $later_field: $later_type,)*)?
            }
        }

        static_assert!(size_of::<$name>() >= size_of::<bindings::$c_name>());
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
    }
    later {
        rcq_sign_bit: u8,
        comp_mask: u16,
        phc_offset: u64,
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
    pub(crate) fn geometry(
        &self,
        log: &CardLog,
        name: &str,
        min_stride_log2: u8,
    ) -> Result<Geometry> {
        let fault = match Geometry::new(self.depth_log2, self.stride_log2) {
            Err(_) => "has a depth or a stride that is out of range",
            _ if self.addr == 0 || self.addr % PAGE_SIZE as u64 != 0 => "does not start on a page",
            _ if self.stride_log2 < min_stride_log2 => "has a stride that is smaller than an entry",
            Ok(ring) if self.mask != ring.mask() => "has a mask that does not match its depth",
            Ok(ring) if u64::from(self.size) < ring.bytes() => "is larger than its memory",
            Ok(ring) => return Ok(ring),
        };
        Err(log.invalid(debug_fmt!(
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
    later {
        ionic_flags: u32,
        rsvd_pad: u32,
    }
}

impl QpReq {
    /// The size of the request of a provider that knows no `ionic_flags`.
    pub(crate) const MIN_LEN: usize = offset_of!(Self, ionic_flags);

    /// Returns the flags that are for the firmware. The low 16 bits are the driver's to set.
    pub(crate) fn firmware_flags(&self, log: &CardLog) -> Result<u32> {
        if self.ionic_flags & u32::from(u16::MAX) != 0 || self.rsvd_pad != 0 {
            return Err(log.invalid(debug_fmt!(
                "a QP takes only bits 16 to 31 of ionic_flags: flags {:#x}, padding {:#x}",
                self.ionic_flags,
                self.rsvd_pad
            )));
        }
        Ok(self.ionic_flags)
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
