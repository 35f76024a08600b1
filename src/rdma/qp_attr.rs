// SPDX-License-Identifier: GPL-2.0

//! The types, states and attributes of a queue pair.
//!
//! `modify_qp` gets a [`QpChange`], and `query_qp` returns a [`QpStatus`]. Both hold a [`QpAttr`].

use kernel::prelude::*;

use super::{
    ah::AhAttr,
    device::Device,
    mr::Access,
    PORT, //
};
use crate::bindings;

core_enum! {
    /// The transport of a QP. GSI is the datagram QP that carries management traffic.
    QpType {
        Gsi = IB_QPT_GSI,
        Rc = IB_QPT_RC,
        Uc = IB_QPT_UC,
        Ud = IB_QPT_UD,
    }
}

impl QpType {
    /// Returns the name that the `rdma` tool gives the transport.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Gsi => "GSI",
            Self::Rc => "RC",
            Self::Uc => "UC",
            Self::Ud => "UD",
        }
    }

    /// Returns whether each work request names its own peer.
    #[inline]
    pub(crate) fn is_datagram(self) -> bool {
        matches!(self, Self::Gsi | Self::Ud)
    }
}

core_enum! {
    /// The state of a QP.
    QpState {
        Reset = IB_QPS_RESET,
        Init = IB_QPS_INIT,
        Rtr = IB_QPS_RTR,
        Rts = IB_QPS_RTS,
        Sqd = IB_QPS_SQD,
        Sqe = IB_QPS_SQE,
        Err = IB_QPS_ERR,
    }
}

impl QpState {
    /// Returns the name that the InfiniBand specification and the `rdma` tool give the state.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Reset => "RESET",
            Self::Init => "INIT",
            Self::Rtr => "RTR",
            Self::Rts => "RTS",
            Self::Sqd => "SQD",
            Self::Sqe => "SQE",
            Self::Err => "ERR",
        }
    }
}

/// The core numbers path MTUs from 1, for 256 bytes.
const MTU_LOG2_OFFSET: u8 = 7;

/// How much a QP holds, as in `struct ib_qp_cap`.
#[derive(Clone, Copy)]
pub(crate) struct QpCap {
    /// The most requests in the send queue.
    pub(crate) max_send_wr: u32,
    /// The most requests in the receive queue.
    pub(crate) max_recv_wr: u32,
    /// The most SGEs in a send request.
    pub(crate) max_send_sge: u32,
    /// The most SGEs in a receive request.
    pub(crate) max_recv_sge: u32,
    /// The most bytes that a send request can carry itself.
    pub(crate) max_inline_data: u32,
}

impl QpCap {
    pub(super) fn from_raw(raw: &bindings::ib_qp_cap) -> Self {
        Self {
            max_send_wr: raw.max_send_wr,
            max_recv_wr: raw.max_recv_wr,
            max_send_sge: raw.max_send_sge,
            max_recv_sge: raw.max_recv_sge,
            max_inline_data: raw.max_inline_data,
        }
    }

    pub(super) fn write_to(self, raw: &mut bindings::ib_qp_cap) {
        raw.max_send_wr = self.max_send_wr;
        raw.max_recv_wr = self.max_recv_wr;
        raw.max_send_sge = self.max_send_sge;
        raw.max_recv_sge = self.max_recv_sge;
        raw.max_inline_data = self.max_inline_data;
    }
}

/// The fields of `struct ib_qp_attr` that can be both set and queried.
#[derive(Clone, Copy, Default)]
pub(crate) struct QpAttr {
    /// What the peer may do.
    pub(crate) qp_access_flags: Access,
    /// Whether the owner gets an event when the send queue has drained.
    pub(crate) en_sqd_async_notify: bool,
    /// The Q_Key of a datagram QP.
    pub(crate) qkey: u32,
    /// The peer's QP.
    pub(crate) dest_qp_num: u32,
    /// The peer's address.
    pub(crate) ah_attr: Option<AhAttr>,
    /// Log2 of the path MTU in bytes.
    pub(crate) path_mtu_log2: u8,
    /// The next packet sequence number to send.
    pub(crate) sq_psn: u32,
    /// The next packet sequence number to expect.
    pub(crate) rq_psn: u32,
    /// The wait for an acknowledgement, as log2 of a multiple of 4.096 us.
    pub(crate) timeout: u8,
    /// The code for how long the peer is to wait after an RNR NAK.
    pub(crate) min_rnr_timer: u8,
    /// How often a request is sent again for lack of an acknowledgement.
    pub(crate) retry_cnt: u8,
    /// How often a request is sent again after an RNR NAK. 7 means for ever.
    pub(crate) rnr_retry: u8,
    /// Reads and atomics that this QP keeps in flight.
    pub(crate) max_rd_atomic: u8,
    /// Reads and atomics that the peer may keep in flight.
    pub(crate) max_dest_rd_atomic: u8,
    /// The most that the QP sends, in kbit/s, or 0.
    pub(crate) rate_limit: u32,
}

/// A change to a QP. The values are the caller's, and may be outside InfiniBand's ranges.
pub(crate) struct QpChange {
    /// The `enum ib_qp_attr_mask` of what changes.
    pub(crate) attr_mask: u32,
    /// The new values. Those that the mask leaves out are whatever the caller had there, except
    /// `ah_attr`.
    pub(crate) attr: QpAttr,
    /// The transport of the QP.
    pub(crate) qp_type: QpType,
    /// The caller's `cur_qp_state` and `qp_state`, whatever the mask says. `None` is an invalid
    /// state.
    pub(crate) states: (Option<QpState>, Option<QpState>),
}

impl QpChange {
    fn has(&self, bit: u32) -> bool {
        self.attr_mask & bit != 0
    }

    /// Returns `value` if the mask has `bit`.
    fn masked<T>(&self, bit: u32, value: T) -> Option<T> {
        if !self.has(bit) {
            return None;
        }
        Some(value)
    }

    /// Returns the new `dest_qp_num`, if the mask has it.
    pub(crate) fn dest_qp_num(&self) -> Option<u32> {
        self.masked(bindings::IB_QP_DEST_QPN, self.attr.dest_qp_num)
    }

    /// Returns the new path MTU in bytes, if the mask has it and it is below 64 KiB.
    pub(crate) fn path_mtu(&self) -> Option<u16> {
        let bytes = 1_u16.checked_shl(self.attr.path_mtu_log2.into())?;
        self.masked(bindings::IB_QP_PATH_MTU, bytes)
    }

    /// Returns the new `timeout`, if the mask has it.
    pub(crate) fn timeout(&self) -> Option<u8> {
        self.masked(bindings::IB_QP_TIMEOUT, self.attr.timeout)
    }

    /// Returns the new `retry_cnt`, if the mask has it.
    pub(crate) fn retry_cnt(&self) -> Option<u8> {
        self.masked(bindings::IB_QP_RETRY_CNT, self.attr.retry_cnt)
    }

    /// Returns the new `rnr_retry`, if the mask has it.
    pub(crate) fn rnr_retry(&self) -> Option<u8> {
        self.masked(bindings::IB_QP_RNR_RETRY, self.attr.rnr_retry)
    }

    /// Returns the state that the caller takes the QP to be in, if the mask has it.
    pub(crate) fn cur_qp_state(&self) -> Option<QpState> {
        self.masked(bindings::IB_QP_CUR_STATE, self.states.0?)
    }

    /// Returns the new Q_Key, if the mask has it.
    pub(crate) fn qkey(&self) -> Option<u32> {
        self.masked(bindings::IB_QP_QKEY, self.attr.qkey)
    }

    /// Returns the new `max_rd_atomic`, if the mask has it.
    pub(crate) fn max_rd_atomic(&self) -> Option<u8> {
        self.masked(bindings::IB_QP_MAX_QP_RD_ATOMIC, self.attr.max_rd_atomic)
    }

    /// Returns the new `max_dest_rd_atomic`, if the mask has it.
    pub(crate) fn max_dest_rd_atomic(&self) -> Option<u8> {
        self.masked(
            bindings::IB_QP_MAX_DEST_RD_ATOMIC,
            self.attr.max_dest_rd_atomic,
        )
    }

    /// # Safety
    ///
    /// The core has passed `attr` and `mask` to `modify_qp`, which is still running.
    pub(super) unsafe fn from_raw<T>(
        device: &Device<T>,
        attr: &bindings::ib_qp_attr,
        mask: u32,
        qp_type: QpType,
    ) -> Result<Self> {
        let mut ah_attr = None;
        if mask & bindings::IB_QP_AV != 0 {
            // SAFETY: With this bit the core has filled in the source GID.
            ah_attr = Some(unsafe { AhAttr::from_raw(device, &attr.ah_attr) }?);
        }
        let values = QpAttr {
            qp_access_flags: Access(attr.qp_access_flags as u32),
            en_sqd_async_notify: attr.en_sqd_async_notify != 0,
            qkey: attr.qkey,
            dest_qp_num: attr.dest_qp_num,
            ah_attr,
            path_mtu_log2: (attr.path_mtu as u8).wrapping_add(MTU_LOG2_OFFSET),
            sq_psn: attr.sq_psn,
            rq_psn: attr.rq_psn,
            timeout: attr.timeout,
            min_rnr_timer: attr.min_rnr_timer,
            retry_cnt: attr.retry_cnt,
            rnr_retry: attr.rnr_retry,
            max_rd_atomic: attr.max_rd_atomic,
            max_dest_rd_atomic: attr.max_dest_rd_atomic,
            rate_limit: attr.rate_limit,
        };
        let state = |raw| QpState::try_from(raw).ok();
        Ok(Self {
            attr_mask: mask,
            attr: values,
            qp_type,
            states: (state(attr.cur_qp_state), state(attr.qp_state)),
        })
    }

    /// Checks the change for a QP that was last moved to `last`, and returns the state afterwards.
    ///
    /// # Errors
    ///
    /// The reason, if the transition does not exist or the mask has the wrong attributes for it.
    /// The verb should then fail with `EINVAL`.
    pub(crate) fn transition(&self, last: QpState) -> Result<QpState, &'static str> {
        let masked =
            |bit, state: Option<QpState>| self.masked(bit, state.ok_or("there is no such state"));
        let assumed = masked(bindings::IB_QP_CUR_STATE, self.states.0).transpose()?;
        let from = match (assumed, last) {
            (None, _) => last,
            // A device enters this state by itself.
            (Some(QpState::Sqe), QpState::Rts | QpState::Sqd) => QpState::Sqe,
            (Some(assumed), _) if assumed == last => last,
            _ => return Err("cur_qp_state names another state"),
        };
        let to = masked(bindings::IB_QP_STATE, self.states.1).unwrap_or(Ok(from))?;
        // SAFETY: The call indexes tables by state and type, and these enums hold only valid ones.
        let is_ok = unsafe {
            bindings::ib_modify_qp_is_ok(
                from as u32,
                to as u32,
                self.qp_type as u32,
                self.attr_mask,
            )
        };
        // The core leaves it to drivers when a rate limit may be set.
        let may_limit = self.qp_type == QpType::Rc && matches!(to, QpState::Rtr | QpState::Rts);
        if !is_ok {
            Err("the transition does not exist, or takes other attributes")
        } else if self.has(bindings::IB_QP_CAP) {
            Err("a QP cannot be resized")
        } else if self.has(bindings::IB_QP_RATE_LIMIT) && !may_limit {
            Err("only an RC QP in RTR or RTS takes a rate limit")
        } else {
            Ok(to)
        }
    }
}

/// The answer to a query.
pub(crate) struct QpStatus {
    /// The state that the device has the QP in.
    pub(crate) qp_state: QpState,
    /// Whether the QP is in SQD and still has requests in flight.
    pub(crate) sq_draining: bool,
    /// The attributes.
    pub(crate) attr: QpAttr,
}

impl QpStatus {
    pub(super) fn to_raw(&self) -> bindings::ib_qp_attr {
        let values = &self.attr;
        let mut attr: bindings::ib_qp_attr = pin_init::zeroed();
        attr.qp_state = self.qp_state as u32;
        attr.cur_qp_state = attr.qp_state;
        attr.sq_draining = self.sq_draining.into();
        attr.port_num = PORT;
        attr.path_mig_state = bindings::IB_MIG_MIGRATED;
        attr.qp_access_flags = values.qp_access_flags.0 as c_int;
        attr.en_sqd_async_notify = values.en_sqd_async_notify.into();
        attr.qkey = values.qkey;
        attr.dest_qp_num = values.dest_qp_num;
        if let Some(route) = values.ah_attr {
            attr.ah_attr = route.to_raw();
        }
        attr.path_mtu = values.path_mtu_log2.saturating_sub(MTU_LOG2_OFFSET).into();
        attr.sq_psn = values.sq_psn;
        attr.rq_psn = values.rq_psn;
        attr.timeout = values.timeout;
        attr.min_rnr_timer = values.min_rnr_timer;
        attr.retry_cnt = values.retry_cnt;
        attr.rnr_retry = values.rnr_retry;
        attr.max_rd_atomic = values.max_rd_atomic;
        attr.max_dest_rd_atomic = values.max_dest_rd_atomic;
        attr.rate_limit = values.rate_limit;
        attr
    }
}
