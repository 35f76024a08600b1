// SPDX-License-Identifier: GPL-2.0

//! The blocks of host memory that firmware keeps up to date unasked.

use super::layout::Block;
use crate::asic::Asic;
use crate::counters::{Key, Stat, Stat::*};
use crate::flow_control::FlowControl;
use std::time::{Duration, Instant};

/// Both blocks start with 256 bytes of configuration, and their status follows.
const STATUS: u64 = 256;
const LIF_STATS: u64 = STATUS + 64;
const PORT_STATS: u64 = STATUS + 320;
const LIF_STATS_WORDS: usize = 128;

/// The runs of `struct ionic_lif_stats` that are filled, each with the index of its first word.
#[rustfmt::skip]
const RUNS: [(usize, &[Stat]); 7] = [
    (0, &[RxUcastBytes, RxUcastPackets, RxMcastBytes, RxMcastPackets, RxBcastBytes, RxBcastPackets]),
    (16, &[TxUcastBytes, TxUcastPackets, TxMcastBytes, TxMcastPackets, TxBcastBytes, TxBcastPackets]),
    (33, &[RxQueueEmpty]),
    (48, &[TxRdmaUcastBytes, TxRdmaUcastPkts, TxRdmaMcastBytes, TxRdmaMcastPkts, TxRdmaCnpPkts]),
    (56, &[
        RxRdmaUcastBytes, RxRdmaUcastPkts, RxRdmaMcastBytes, RxRdmaMcastPkts, RxRdmaCnpPkts,
        RxRdmaEcnPkts,
    ]),
    (96, &[
        ReqRxPktSeqErr, ReqRxRnrRetryErr, ReqRxRmtAccErr, ReqRxRmtReqErr, ReqRxOperErr,
        ReqRxImplNakSeqErr, ReqRxCqeErr, ReqRxCqeFlush, ReqRxDupResponse, ReqRxInvalPkts,
        ReqTxLocAccErr, ReqTxLocOperErr, ReqTxMemMgmtErr,
    ]),
    (112, &[
        RespRxDupRequest, RespRxOutofBuf, RespRxOutoufSeq, RespRxCqeErr, RespRxCqeFlush,
        RespRxLocLenErr, RespRxInvalRequest, RespRxLocOperErr, RespRxOutofAtomic, RespTxPktSeqErr,
        RespTxRmtInvalReqErr, RespTxRmtAccErr, RespTxRmtOperErr, RespTxRnrRetryErr,
    ]),
];
const FIRST_RDMA_WORD: usize = 48;

/// The operational status and speed, as both blocks give them.
fn link(asic: &Asic) -> (u8, u32) {
    if asic.port.link_up {
        (1, asic.settings.speed_mbps)
    } else {
        (2, 0)
    }
}

/// Fills `ionic_port_info.status`.
pub(super) fn port_status(asic: &mut Asic, address: u64, link_downs: u16) {
    const COPPER_100G_CABLE: [u8; 3] = [3, 1, 1];
    let (status, speed) = link(asic);
    let block = Block::new(64)
        .u32(4, speed)
        .bytes(8, &[status])
        .u16(9, link_downs)
        .bytes(
            60,
            if asic.port.link_up {
                &COPPER_100G_CABLE
            } else {
                &[]
            },
        );
    asic.post(address.wrapping_add(STATUS), &block.0);
}

/// The words of `ionic_port_info.stats` that the model counts: `frames_tx_pripause`,
/// `frames_tx_pri_0`, `tx_pripause_0_1us_count`, the same three for `rx`, and `octets_rx_ok`.
const PORT_WORDS: [u64; 7] = [41, 55, 71, 15, 63, 79, 4];

/// `ionic_port_info.stats`. All but [`PORT_WORDS`] stay 0.
#[derive(Default)]
pub(super) struct PortStats {
    /// What was last written.
    written: [u64; PORT_WORDS.len()],
    /// When the counts that have changed since will be written.
    pub(super) due: Option<Instant>,
}

impl PortStats {
    pub(super) fn push(&mut self, asic: &mut Asic, address: u64) {
        let FlowControl { sent, received, .. } = asic.port.flow_control;
        let counts = [
            sent.frames,
            sent.frames,
            sent.time.as_micros() as u64,
            received.frames,
            received.frames,
            received.time.as_micros() as u64,
            asic.port.octets_received,
        ];
        if counts != self.written {
            let lag = Duration::from_millis(asic.settings.port_stats_lag_ms.into());
            self.due.get_or_insert(asic.now + lag);
        }
        if self.due.take_if(|due| *due <= asic.now).is_none() {
            return;
        }
        for ((word, count), written) in PORT_WORDS.into_iter().zip(counts).zip(self.written) {
            if count != written {
                let address = address.wrapping_add(PORT_STATS + 8 * word);
                asic.post(address, &count.to_le_bytes());
            }
        }
        self.written = counts;
    }
}

/// `struct ionic_lif_info`.
pub(super) struct LifInfo {
    address: u64,
    written: [u64; LIF_STATS_WORDS],
}

impl LifInfo {
    pub(super) fn new(address: u64) -> Self {
        Self {
            address,
            written: [0; LIF_STATS_WORDS],
        }
    }

    pub(super) fn push_status(&self, asic: &mut Asic, link_downs: u16) {
        let (status, speed) = link(asic);
        let block = Block::new(18)
            .u16(10, status.into())
            .u32(12, speed)
            .u16(16, link_downs);
        asic.publish(self.address.wrapping_add(STATUS), &block.0, 10..12);
    }

    /// Writes each word that has changed, whole.
    pub(super) fn push_stats(&mut self, asic: &mut Asic) {
        for (first, stats) in RUNS {
            let filled = first < FIRST_RDMA_WORD || asic.settings.push_lif_stats;
            for (word, &stat) in (first..).zip(stats) {
                let value = u64::from(filled) * asic.lif_counters.value(&Key::Known(stat));
                if std::mem::replace(&mut self.written[word], value) != value
                    && asic.is_live("the pushed block", self.address.wrapping_add(STATUS))
                {
                    let address = self.address.wrapping_add(LIF_STATS + 8 * word as u64);
                    asic.post(address, &value.to_le_bytes());
                }
            }
        }
    }
}
