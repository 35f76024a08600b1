// SPDX-License-Identifier: GPL-2.0

//! What this module keeps about one QP. The QP's state and peer are read from [`hw::Qp`].

use kernel::{
    fmt,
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
    cause::{
        Cause,
        Evidence, //
    },
    owner::Owner, //
};
use crate::{
    fw::{
        cqe::CqeStatus,
        eqe::EqeEvent, //
    },
    hw::{
        self,
        BadCompletion,
        Connection,
        CqRings,
        Posted, //
    },
    rdma::{
        ah::Address,
        qp_attr::QpType, //
    },
};

/// No event has this code.
pub(super) const NO_EVENT: u32 = u32::MAX;

/// A peer's GID. A QP that has no single peer is in the row of `None`.
pub(super) type PeerKey = Option<[u8; 16]>;

/// What the owner expects of a QP. A *run* is a period in which the owner expects the QP to carry
/// traffic.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RunPhase {
    /// The QP is in no run, or has failed in its run.
    Idle,
    /// The QP is in a run, so an error is a failure.
    Running,
    /// The QP is about to be destroyed.
    Destroying,
}

/// A failure that has been found, and whose record waits for a read of the QP.
pub(super) struct Pending {
    /// The bad completion, which later ones may push out of its ring.
    pub(super) completion: Option<BadCompletion>,
    /// The QP's totals from before the failure was found.
    pub(super) earlier: KVec<u64>,
}

pub(super) struct Qp {
    pub(super) hardware: Arc<hw::Qp>,
    pub(super) rings: CqRings,
    /// The labels of the QP's rows. The QP has a peer's row once it has run, unless memory was
    /// short.
    pub(super) owner: Arc<Owner>,
    pub(super) peer: Option<Arc<PeerKey>>,
    pub(super) phase: RunPhase,
    /// The number of the QP's latest run, unique among all QPs. It is 0 before the first run.
    pub(super) run: u32,
    /// The QP's counters can name a cause only in the first run, because they are never cleared.
    pub(super) is_first_run: bool,
    /// The positions of the CQ rings at the start of the run.
    pub(super) positions: [u32; 2],
    /// The last error event of the run.
    pub(super) event: Arc<Atomic<u32>>,
    /// The port's count of errors when the QP was last known to be healthy.
    pub(super) cleared: u64,
    /// How many threads are asking the card for the QP's state.
    pub(super) queries: u8,
    pub(super) pending: Option<KBox<Pending>>,
    /// Why the run has failed.
    pub(super) cause: Option<Cause>,
}

impl Qp {
    /// Returns whether a stop of the card has ended the QP. QP 1 is created again, and never lost.
    pub(super) fn is_lost(&self) -> bool {
        self.hardware.qp_type() != QpType::Gsi && self.hardware.is_lost()
    }

    /// Returns whether to look for a failure of the QP.
    pub(super) fn is_watched(&self) -> bool {
        self.phase == RunPhase::Running && self.hardware.is_on_card()
    }

    pub(super) fn present_positions(&self) -> [u32; 2] {
        let rings = self.rings.each_ref();
        rings.map(|ring| ring.as_ref().map_or(0, |ring| ring.position()))
    }

    pub(super) fn has_event(&self) -> bool {
        self.event.load(Relaxed) != NO_EVENT
    }

    /// Returns what the card has reported about the QP by itself in this run.
    pub(super) fn evidence(&self) -> Evidence {
        let seen = self.pending.as_ref().and_then(|it| it.completion);
        Evidence {
            completion: seen.or_else(|| self.bad_completion()),
            event: EqeEvent::from_raw(self.event.load(Relaxed)),
        }
    }

    fn bad_completion(&self) -> Option<BadCompletion> {
        let rings = self.rings.iter().zip(self.positions);
        let errors = rings.filter_map(|(ring, since)| {
            let completion = ring.as_ref()?.first_error(self.hardware.qp_num(), since)?;
            // A datagram QP goes on after a bad receive.
            if completion.is_recv && self.hardware.qp_type().is_datagram() {
                return None;
            }
            Some(completion)
        });
        // Prefer an error to a flush, which the queue that has not failed gets too.
        errors.min_by_key(|it| it.status == CqeStatus::WqeFlushedErr as u32)
    }

    pub(super) fn label(&self) -> QpLabel {
        QpLabel {
            qp_num: self.hardware.qp_num(),
            qp_type: self.hardware.qp_type(),
            owner: self.owner.clone(),
            connection: self.hardware.connection(),
            created_at: self.hardware.created_at,
            posted: self.hardware.look_at_posted(),
        }
    }
}

/// A copy of a QP's facts at one time, for a line or a record that may outlast the QP.
pub(super) struct QpLabel {
    pub(super) qp_num: u32,
    qp_type: QpType,
    pub(super) owner: Arc<Owner>,
    pub(super) connection: Connection,
    created_at: i64,
    posted: Posted,
}

impl QpLabel {
    /// Returns the numbers that a listing and a record both have. The process's end is read now,
    /// since the process may end long after its QP.
    pub(super) fn numbers(&self) -> [(&'static CStr, u64); 10] {
        let exit = self.owner.exit();
        [
            (c"created_at", self.created_at as u64),
            (c"connected_at", self.connection.connected_at as u64),
            (c"mtu", self.connection.mtu.into()),
            (c"posted", self.posted.count.into()),
            (c"posted_modulus", self.posted.modulus.into()),
            (c"quiet_since", self.posted.quiet_since as u64),
            (c"process_start", self.owner.start_ms()),
            (c"process_ended_at", exit.time_ms),
            (c"signal", exit.signal.into()),
            (c"exit_code", exit.code.into()),
        ]
    }
}

impl fmt::Display for QpLabel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let connection = &self.connection;
        out.write_fmt(fmt!(
            "qpn={} type={} {} addr={} peer={} peer_qpn={} udp_sport={}",
            self.qp_num,
            self.qp_type.name(),
            &*self.owner,
            Address(connection.ah_attr.map(|attr| attr.sgid)),
            Address(connection.peer()),
            connection.dest_qp_num,
            connection.udp_sport(self.qp_num)
        ))
    }
}
