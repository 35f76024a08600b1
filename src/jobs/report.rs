// SPDX-License-Identifier: GPL-2.0

//! The records of a QP that has failed, and of a connection that has ended.

use kernel::{
    fmt,
    prelude::*,
    str::CString, //
};

use super::{
    cause::Cause,
    ends::End,
    lineage::Lineage,
    owner::OwnerKey,
    qp::QpLabel,
    text::ErrorValues, //
};
use crate::{
    hw::Card,
    os::{
        debug_fmt,
        Escaped, //
    },
    rdma::{
        ah::Address,
        log::Level, //
    },
    stats::{
        Column,
        Meaning, //
    },
    trace, //
};

pub(super) struct Report {
    /// When the driver found out, in milliseconds since 1970.
    pub(super) time_ms: i64,
    pub(super) qp: QpLabel,
    pub(super) cause: Cause,
    /// What the QP had counted since its creation, or empty if that is not known.
    pub(super) totals: KVec<u64>,
    /// The totals at the read before that, or empty if the QP could not be read again.
    pub(super) earlier: KVec<u64>,
    pub(super) has_link: bool,
}

/// The end of a process's connection, by a destroy or a move to RESET. The peer may then wait or
/// fail, and only this record tells that from a fault of the network.
pub(super) struct Ended {
    /// When the connection ended, in milliseconds since 1970.
    pub(super) time_ms: i64,
    pub(super) qp: QpLabel,
    /// Whether a QP of the same process had failed by then.
    pub(super) follows_failure: bool,
    /// What the QP had counted since its creation, or empty if that is not known.
    pub(super) totals: KVec<u64>,
}

impl End for Ended {
    type Process = OwnerKey;

    fn owner(&self) -> (Lineage, OwnerKey) {
        (self.qp.owner.lineage, self.qp.owner.key)
    }

    fn is_in_trouble(&self) -> bool {
        let exit = self.qp.owner.exit();
        self.follows_failure || exit.signal != 0 || exit.code != 0
    }
}

/// Formats `name:delta`, with commas between, for each counter that grew between a report's two
/// reads.
pub(super) struct Deltas<'a>(pub(super) &'a [Column], pub(super) &'a Report);

impl fmt::Display for Deltas<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(columns, report) = self;
        let values = report.totals.iter().zip(report.earlier.iter());
        let mut comma = "";
        for (Column { name, meaning, .. }, (total, earlier)) in columns.iter().zip(values) {
            if total > earlier && *meaning != Some(Meaning::Gauge) {
                out.write_fmt(fmt!("{}{}:{}", comma, name.as_c_str(), total - earlier))?;
                comma = ",";
            }
        }
        Ok(())
    }
}

impl Report {
    pub(super) fn announce(&self, card: &Card, columns: &[Column], may_log: bool) -> Result {
        let qp = &self.qp;
        let errors = ErrorValues(columns, &self.totals);
        let log = |line: fmt::Arguments<'_>| {
            if may_log {
                card.log()
                    .print(Level::Notice, fmt!("a QP has failed: {}", line));
            } else {
                card.log().debug(debug_fmt!("a QP has failed: {}", line));
            }
        };
        log(fmt!("cause={} {}{}", self.cause.name(), qp, errors));
        trace::rdma_qp_failure(&trace::QpFailure {
            card: card.parent().pci_name(),
            qp_num: qp.qp_num,
            pid: qp.owner.pid(),
            process: &CString::try_from_fmt(fmt!("{}", Escaped(&qp.owner.name)))?,
            cgroup: &CString::try_from_fmt(fmt!("{}", Escaped(&qp.owner.cgroup)))?,
            peer: &CString::try_from_fmt(fmt!("{}", Address(qp.connection.peer())))?,
            peer_qpn: qp.connection.dest_qp_num,
            cause: &CString::try_from_fmt(fmt!("{}", self.cause.name()))?,
            counts: &CString::try_from_fmt(fmt!("{}", errors))?,
        });
        Ok(())
    }
}
