// SPDX-License-Identifier: GPL-2.0

//! The attributes of a queue pair: changes to them, and reports of them.

use kernel::prelude::*;

use super::{
    ah::Route,
    mr::Access,
    qp::Type,
    PORT, //
};
use crate::bindings;

core_enum! {
    /// The state of a QP.
    State {
        Reset = IB_QPS_RESET,
        Init = IB_QPS_INIT,
        ReadyToReceive = IB_QPS_RTR,
        ReadyToSend = IB_QPS_RTS,
        SendQueueDrained = IB_QPS_SQD,
        SendQueueError = IB_QPS_SQE,
        Error = IB_QPS_ERR,
    }
}

/// The core numbers path MTUs from 1, for 256 bytes.
const MTU_LOG2_OFFSET: u8 = 7;

/// How much a QP holds.
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    pub(crate) sends: u32,
    pub(crate) receives: u32,
    pub(crate) send_sges: u32,
    pub(crate) receive_sges: u32,
    pub(crate) inline_bytes: u32,
}

impl Capacity {
    pub(super) fn from_raw(raw: &bindings::ib_qp_cap) -> Self {
        Self {
            sends: raw.max_send_wr,
            receives: raw.max_recv_wr,
            send_sges: raw.max_send_sge,
            receive_sges: raw.max_recv_sge,
            inline_bytes: raw.max_inline_data,
        }
    }

    pub(super) fn write_to(self, raw: &mut bindings::ib_qp_cap) {
        raw.max_send_wr = self.sends;
        raw.max_recv_wr = self.receives;
        raw.max_send_sge = self.send_sges;
        raw.max_recv_sge = self.receive_sges;
        raw.max_inline_data = self.inline_bytes;
    }
}

/// The values that can be both set and reported.
#[derive(Clone, Copy, Default)]
pub(crate) struct Values {
    pub(crate) access: Access,
    pub(crate) notify_when_drained: bool,
    pub(crate) qkey: u32,
    pub(crate) dest_qpn: u32,
    pub(crate) route: Option<Route>,
    pub(crate) mtu_log2: u8,
    pub(crate) send_psn: u32,
    pub(crate) receive_psn: u32,
    pub(crate) ack_timeout: u8,
    pub(crate) rnr_timer: u8,
    pub(crate) retries: u8,
    pub(crate) rnr_retries: u8,
    /// Reads and atomics that this QP keeps in flight.
    pub(crate) requester_depth: u8,
    /// Reads and atomics that the peer may keep in flight.
    pub(crate) responder_depth: u8,
    pub(crate) rate_limit_kbps: u32,
}

/// A change to a QP. The values are the caller's, in or out of the range that InfiniBand gives them.
pub(crate) struct Change {
    /// The `enum ib_qp_attr_mask` of what changes.
    pub(crate) mask: u32,
    /// Those that the mask leaves out are whatever the caller had there, but for the route.
    pub(crate) values: Values,
    pub(crate) kind: Type,
    /// The caller's current and next state, masked or not, if they are states.
    pub(crate) states: (Option<State>, Option<State>),
}

impl Change {
    fn has(&self, bit: u32) -> bool {
        self.mask & bit != 0
    }

    pub(super) fn is_reset(&self) -> bool {
        self.has(bindings::IB_QP_STATE) && self.states.1 == Some(State::Reset)
    }

    pub(crate) fn qkey(&self) -> Option<u32> {
        self.has(bindings::IB_QP_QKEY).then_some(self.values.qkey)
    }

    pub(crate) fn requester_depth(&self) -> Option<u8> {
        self.has(bindings::IB_QP_MAX_QP_RD_ATOMIC)
            .then_some(self.values.requester_depth)
    }

    pub(crate) fn responder_depth(&self) -> Option<u8> {
        self.has(bindings::IB_QP_MAX_DEST_RD_ATOMIC)
            .then_some(self.values.responder_depth)
    }

    /// # Safety
    ///
    /// The core has passed `attr` and `mask` to `modify_qp`, which is still running.
    pub(super) unsafe fn from_raw(
        attr: &bindings::ib_qp_attr,
        mask: u32,
        kind: Type,
    ) -> Result<Self> {
        let values = Values {
            access: Access(attr.qp_access_flags as u32),
            notify_when_drained: attr.en_sqd_async_notify != 0,
            qkey: attr.qkey,
            dest_qpn: attr.dest_qp_num,
            route: (mask & bindings::IB_QP_AV != 0)
                // SAFETY: With this bit the core has filled in the source GID.
                .then(|| unsafe { Route::from_raw(&attr.ah_attr) })
                .transpose()?,
            mtu_log2: (attr.path_mtu as u8).wrapping_add(MTU_LOG2_OFFSET),
            send_psn: attr.sq_psn,
            receive_psn: attr.rq_psn,
            ack_timeout: attr.timeout,
            rnr_timer: attr.min_rnr_timer,
            retries: attr.retry_cnt,
            rnr_retries: attr.rnr_retry,
            requester_depth: attr.max_rd_atomic,
            responder_depth: attr.max_dest_rd_atomic,
            rate_limit_kbps: attr.rate_limit,
        };
        let state = |raw| State::try_from(raw).ok();
        Ok(Self {
            mask,
            values,
            kind,
            states: (state(attr.cur_qp_state), state(attr.qp_state)),
        })
    }

    /// The state afterwards, for a QP that was last moved to `last`. Fails with `EINVAL`
    /// unless the transition exists and has the attributes that it needs and no others.
    pub(crate) fn transition(&self, last: State) -> Result<State> {
        let masked = |bit, state: Option<State>| self.has(bit).then_some(state.ok_or(EINVAL));
        let assumed = masked(bindings::IB_QP_CUR_STATE, self.states.0).transpose()?;
        let from = match (assumed, last) {
            (None, _) => last,
            // A device enters this state by itself.
            (Some(State::SendQueueError), State::ReadyToSend | State::SendQueueDrained) => {
                State::SendQueueError
            }
            (Some(assumed), _) if assumed == last => last,
            _ => return Err(EINVAL),
        };
        let to = masked(bindings::IB_QP_STATE, self.states.1).unwrap_or(Ok(from))?;
        // SAFETY: The call indexes tables by state and type, and these enums hold only valid ones.
        let legal = unsafe {
            bindings::ib_modify_qp_is_ok(from as u32, to as u32, self.kind as u32, self.mask)
        };
        // The core leaves it to drivers when a rate limit may be set.
        let may_limit =
            self.kind == Type::Rc && matches!(to, State::ReadyToReceive | State::ReadyToSend);
        if legal
            && !self.has(bindings::IB_QP_CAP)
            && (may_limit || !self.has(bindings::IB_QP_RATE_LIMIT))
        {
            Ok(to)
        } else {
            Err(EINVAL)
        }
    }
}

/// The answer to a query.
pub(crate) struct Report {
    pub(crate) state: State,
    pub(crate) draining: bool,
    pub(crate) values: Values,
}

impl Report {
    pub(super) fn to_raw(&self) -> bindings::ib_qp_attr {
        let values = &self.values;
        let mut attr: bindings::ib_qp_attr = pin_init::zeroed();
        attr.qp_state = self.state as u32;
        attr.cur_qp_state = attr.qp_state;
        attr.sq_draining = self.draining.into();
        attr.port_num = PORT;
        attr.path_mig_state = bindings::IB_MIG_MIGRATED;
        attr.qp_access_flags = values.access.0 as c_int;
        attr.en_sqd_async_notify = values.notify_when_drained.into();
        attr.qkey = values.qkey;
        attr.dest_qp_num = values.dest_qpn;
        if let Some(route) = values.route {
            attr.ah_attr = route.to_raw();
        }
        attr.path_mtu = values.mtu_log2.saturating_sub(MTU_LOG2_OFFSET).into();
        attr.sq_psn = values.send_psn;
        attr.rq_psn = values.receive_psn;
        attr.timeout = values.ack_timeout;
        attr.min_rnr_timer = values.rnr_timer;
        attr.retry_cnt = values.retries;
        attr.rnr_retry = values.rnr_retries;
        attr.max_rd_atomic = values.requester_depth;
        attr.max_dest_rd_atomic = values.responder_depth;
        attr.rate_limit = values.rate_limit_kbps;
        attr
    }
}
