// SPDX-License-Identifier: GPL-2.0

//! The records of the last QPs that failed.

use kernel::{
    fmt,
    prelude::*,
    str::CString,
    sync::Arc, //
};

use super::{
    qp::{
        Connection,
        TrackedQp, //
    },
    text::{
        Address,
        ErrorValues,
        Escaped, //
    },
};
use crate::{
    hw::{
        Card,
        Warning, //
    },
    os,
    stats::Name,
    trace, //
};

const KEPT: usize = 256;

pub(super) struct Failure {
    /// When the driver found out, in seconds since 1970.
    pub(super) time: i64,
    pub(super) qp: Arc<TrackedQp>,
    pub(super) connection: Connection,
    pub(super) cause: &'static str,
    /// What the QP had counted since its creation. It is empty if that is not known.
    pub(super) totals: KVec<u64>,
}

impl Failure {
    pub(super) fn new(
        qp: &Arc<TrackedQp>,
        connection: Connection,
        cause: &'static str,
        totals: KVec<u64>,
    ) -> Self {
        Self {
            time: os::real_seconds(),
            qp: qp.clone(),
            connection,
            cause,
            totals,
        }
    }

    /// Gives the record to the log and to the tracepoint.
    pub(super) fn announce(&self, card: &Card, names: &[Name]) -> Result {
        let errors = ErrorValues(names, &self.totals);
        card.log().warn(
            Warning::QpFailed,
            fmt!(
                "a QP has failed: cause={} {} {}{}",
                self.cause,
                &*self.qp,
                self.connection,
                errors
            ),
        );
        let (owner, text) = (&self.qp.owner, |text: fmt::Arguments<'_>| {
            CString::try_from_fmt(text)
        });
        trace::rdma_qp_failure(&trace::QpFailure {
            card: os::device_name(card.parent().pci()),
            qp_num: self.qp.qp_num,
            pid: owner.pid(),
            process: &text(fmt!("{}", Escaped(&owner.name)))?,
            cgroup: &text(fmt!("{}", Escaped(&owner.cgroup)))?,
            peer: &text(fmt!("{}", Address(self.connection.peer())))?,
            peer_qpn: self.connection.dest_qp_num,
            cause: &text(fmt!("{}", self.cause))?,
            counts: &text(fmt!("{}", errors))?,
        });
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Failures {
    /// Oldest first.
    pub(super) last: KVec<Failure>,
    /// How many there have been.
    pub(super) count: u64,
}

impl Failures {
    pub(super) fn push(&mut self, failure: Failure) -> Result {
        self.count += 1;
        if self.last.len() == KEPT {
            self.last.remove(0)?;
        }
        Ok(self.last.push(failure, GFP_KERNEL)?)
    }
}
