// SPDX-License-Identifier: GPL-2.0

//! The attributes that a QP's owner has last set. The card can enter an error state by itself.

use crate::{
    os,
    rdma::{
        ah::AhAttr,
        qp_attr::{
            QpChange,
            QpState, //
        },
    },
};

/// The attributes of a QP that the driver needs without asking the card.
#[derive(Clone, Copy)]
pub(crate) struct Connection {
    /// The state that the last modify has led to.
    pub(crate) state: QpState,
    /// The peer's address, for a connected QP from RTR on.
    pub(crate) ah_attr: Option<AhAttr>,
    /// The peer's QP number.
    pub(crate) dest_qp_num: u32,
    /// The exponent of the acknowledgement timer.
    pub(crate) timeout: u8,
    /// How often a packet is sent again after a timeout.
    pub(crate) retry_cnt: u8,
    /// How often a packet is sent again after an RNR NAK.
    pub(crate) rnr_retry: u8,
    /// The path MTU in bytes, or 0.
    pub(crate) mtu: u16,
    /// When the QP moved to RTR, in milliseconds since 1970, or 0.
    pub(crate) connected_at: i64,
    /// Whether the send ring has requests from before the last move to RESET. The provider then
    /// starts again at the first slot with the colour that it had, so the colours no longer count
    /// its requests.
    pub(super) has_old_requests: bool,
    /// The send ring's position at the last look, and the time of the first look that found it.
    pub(super) posted: u32,
    pub(super) quiet_since: i64,
}

impl Connection {
    pub(super) const RESET: Self = Self {
        state: QpState::Reset,
        ah_attr: None,
        dest_qp_num: 0,
        timeout: 0,
        retry_cnt: 0,
        rnr_retry: 0,
        mtu: 0,
        connected_at: 0,
        has_old_requests: false,
        posted: 0,
        quiet_since: 0,
    };

    /// Returns the connection after `change`, which leads to `state`.
    pub(crate) fn after(self, change: &QpChange, state: QpState) -> Self {
        if state == QpState::Reset {
            return Self::RESET;
        }
        let mut connected_at = self.connected_at;
        if state == QpState::Rtr {
            connected_at = os::real_ms();
        }
        Self {
            state,
            ah_attr: change.attr.ah_attr.or(self.ah_attr),
            dest_qp_num: change.dest_qp_num().unwrap_or(self.dest_qp_num),
            timeout: change.timeout().unwrap_or(self.timeout),
            retry_cnt: change.retry_cnt().unwrap_or(self.retry_cnt),
            rnr_retry: change.rnr_retry().unwrap_or(self.rnr_retry),
            mtu: change.path_mtu().unwrap_or(self.mtu),
            connected_at,
            quiet_since: self.quiet_since.max(connected_at),
            ..self
        }
    }

    /// Returns whether the owner expects the QP to carry traffic.
    pub(crate) fn is_running(&self) -> bool {
        matches!(self.state, QpState::Rtr | QpState::Rts | QpState::Sqd)
    }

    /// Returns the UDP source port of the QP `qp_num`, or 0 if it is not connected.
    pub(crate) fn udp_sport(&self, qp_num: u32) -> u16 {
        let port = self
            .ah_attr
            .map(|attr| attr.udp_sport(qp_num, self.dest_qp_num));
        port.unwrap_or(0)
    }

    /// Returns the peer's GID, if the QP is connected.
    pub(crate) fn peer(&self) -> Option<[u8; 16]> {
        self.ah_attr.map(|attr| attr.dgid)
    }
}
