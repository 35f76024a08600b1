// SPDX-License-Identifier: GPL-2.0

//! Sums of the port's counters by meaning, from the firmware's table and from the pushed block.

use super::{
    columns::Columns,
    meaning::Meaning::{
        self,
        *, //
    },
    pushed::Pushed,
    selection::Selection, //
};

/// The counters that have some meanings, in each of the port's two sources.
#[derive(Clone, Copy)]
pub(crate) struct PortSum {
    pub(super) table: Selection,
    pub(super) pushed: Selection,
}

impl PortSum {
    pub(super) fn new(port: &Columns, pushed: &Pushed, meanings: &[Meaning]) -> Self {
        Self {
            table: port.select(meanings),
            pushed: pushed.columns.select(meanings),
        }
    }
}

/// The sources of the standard counters.
pub(super) struct Standard {
    /// Unicast and multicast bytes, then packets.
    pub(super) sent: [PortSum; 4],
    pub(super) received: [PortSum; 4],
    pub(super) receive_errors: PortSum,
}

impl Standard {
    pub(super) fn new(port: &Columns, pushed: &Pushed) -> Self {
        let select = |meaning| PortSum::new(port, pushed, &[meaning]);
        Self {
            sent: [TxBytes, TxMulticastBytes, TxPackets, TxMulticastPackets].map(select),
            received: [RxBytes, RxMulticastBytes, RxPackets, RxMulticastPackets].map(select),
            // InfiniBand counts a packet of a wrong length as a receive error.
            receive_errors: select(OversizeDrops),
        }
    }
}
