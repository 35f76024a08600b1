// SPDX-License-Identifier: GPL-2.0

//! What is known of one QP: its owner, its connection, and whether it has failed.

use kernel::{
    fmt, new_mutex,
    prelude::*,
    sync::{
        atomic::Atomic,
        Arc,
        Mutex, //
    },
};

use super::{
    owner::Owner,
    text::Address, //
};
use crate::{
    hw::QpQuery,
    rdma::{
        ah::AhAttr,
        qp_attr::{
            QpChange,
            QpState,
            QpType, //
        },
    },
};

/// What a QP's owner has last told it to be. The card can move on to an error state by itself.
#[derive(Clone, Copy)]
pub(crate) struct Connection {
    /// The state.
    pub(crate) state: QpState,
    /// The peer's address, for a connected QP from RTR on.
    pub(crate) ah_attr: Option<AhAttr>,
    pub(super) dest_qp_num: u32,
    pub(super) timeout: u8,
    pub(super) retry_cnt: u8,
    pub(super) rnr_retry: u8,
}

impl Connection {
    pub(super) const RESET: Self = Self {
        state: QpState::Reset,
        ah_attr: None,
        dest_qp_num: 0,
        timeout: 0,
        retry_cnt: 0,
        rnr_retry: 0,
    };

    /// Returns the connection after `change`, which leads to `state`.
    pub(super) fn after(self, change: &QpChange, state: QpState) -> Self {
        match state {
            QpState::Reset => Self::RESET,
            _ => Self {
                state,
                ah_attr: change.attr.ah_attr.or(self.ah_attr),
                dest_qp_num: change.dest_qp_num().unwrap_or(self.dest_qp_num),
                timeout: change.timeout().unwrap_or(self.timeout),
                retry_cnt: change.retry_cnt().unwrap_or(self.retry_cnt),
                rnr_retry: change.rnr_retry().unwrap_or(self.rnr_retry),
            },
        }
    }

    /// Returns whether the owner expects the QP to carry traffic.
    pub(super) fn is_running(&self) -> bool {
        matches!(self.state, QpState::Rtr | QpState::Rts | QpState::Sqd)
    }

    pub(super) fn peer(&self) -> Option<[u8; 16]> {
        self.ah_attr.map(|attr| attr.dgid)
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (own, peer) = (
            Address(self.ah_attr.map(|attr| attr.sgid)),
            Address(self.peer()),
        );
        out.write_fmt(fmt!(
            "addr={} peer={} peer_qpn={}",
            own,
            peer,
            self.dest_qp_num
        ))
    }
}

/// The part of a [`TrackedQp`] that changes.
pub(crate) struct QpLife {
    /// What the owner has last told the QP.
    pub(crate) connection: Connection,
    /// For asking the card about the QP. It is set only while the QP is on the card.
    pub(super) query: Option<QpQuery>,
    /// Whether the QP has been able to carry traffic since its last reset.
    pub(super) has_run: bool,
    /// Whether its failure has been recorded since it last began to run.
    pub(super) has_failed: bool,
    /// The last round of the port's errors that the QP is known to have had no part in.
    pub(super) checked_round: u64,
}

#[pin_data]
pub(super) struct TrackedQp {
    pub(super) qp_num: u32,
    pub(super) qp_type: QpType,
    pub(super) owner: Arc<Owner>,
    /// One more than the last error event that has not been looked at, or 0.
    pub(super) event: Atomic<u32>,
    /// Held across a change, so that the card gets changes in the order in which they are checked,
    /// and the owner's move to ERR is never taken for a failure.
    #[pin]
    pub(super) life: Mutex<QpLife>,
}

impl TrackedQp {
    pub(super) fn new(qp_num: u32, qp_type: QpType, owner: Arc<Owner>) -> Result<Arc<Self>> {
        let life = QpLife {
            connection: Connection::RESET,
            query: None,
            has_run: false,
            has_failed: false,
            checked_round: 0,
        };
        let qp = pin_init!(Self { qp_num, qp_type, owner, event: Atomic::new(0), life <- new_mutex!(life) });
        Arc::pin_init(qp, GFP_KERNEL)
    }
}

impl fmt::Display for TrackedQp {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_fmt(fmt!(
            "qpn={} type={} {}",
            self.qp_num,
            self.qp_type.name(),
            &*self.owner
        ))
    }
}
