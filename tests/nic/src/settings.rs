// SPDX-License-Identifier: GPL-2.0

//! What tests can choose about the card: its identity, and what is unknown of real firmware.

use crate::eth::identity::SPEED_MBPS;
use crate::firmware::Firmware;
use anyhow::{ensure, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// `docs/model.md` describes each field.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    pub(crate) version: u8,
    pub(crate) minor_version: u8,
    pub(crate) admin_opcodes: u8,
    pub(crate) stats_type: u16,
    pub(crate) qp_count: u32,
    pub(crate) cq_count: u32,
    pub(crate) mr_count: u32,
    pub(crate) ah_count: u32,
    pub(crate) eq_count: u32,
    pub(crate) eq_base: u32,
    pub(crate) aq_count: u32,
    pub(crate) page_table_entries: u32,
    pub(crate) clock: bool,
    pub(crate) udma_shift: u8,
    pub(crate) max_stride: u8,
    pub(crate) express_doorbells: bool,
    pub(crate) identity_garbage: u8,
    pub(crate) firmware_version: String,

    pub(crate) port_table: Firmware,
    pub(crate) qp_table: Firmware,
    pub(crate) payload_bytes: bool,
    pub(crate) counter_lag_us: u32,
    pub(crate) stats_read_us: u32,
    pub(crate) reuses_failed_qps: bool,
    pub(crate) port_stats_lag_ms: u32,

    pub(crate) speed_mbps: u32,
    pub(crate) pause_share: f64,

    pub(crate) checks_send_color: bool,
    pub(crate) checks_receive_index: bool,

    pub(crate) seed: u64,
    pub(crate) command_us: u32,
    pub(crate) overlap: bool,
    pub(crate) cqs_start_armed: bool,
    pub(crate) qp_reset_clears_counters: bool,
    pub(crate) link_flap_clears_counters: bool,
    pub(crate) rdma_reset_clears_counters: bool,
    pub(crate) retries_exceeded_event: bool,
    pub(crate) push_lif_stats: bool,
    pub(crate) lose_interrupts: f64,
    pub(crate) poison: Option<u8>,
    pub(crate) responder_resources: Option<u32>,
    pub(crate) checks_mr_reservation: bool,
    pub(crate) refuses_ud_qps: bool,
    pub(crate) query_fills_page: bool,
    pub(crate) max_eq_depth_log2: u8,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            version: 2,
            minor_version: 1,
            admin_opcodes: 19,
            stats_type: 3,
            qp_count: 4096,
            cq_count: 4096,
            mr_count: 65536,
            ah_count: 65536,
            eq_count: 32,
            eq_base: 0,
            aq_count: 4,
            page_table_entries: 1 << 22,
            clock: false,
            udma_shift: 3,
            max_stride: 9,
            express_doorbells: false,
            identity_garbage: 0,
            firmware_version: concat!("model-", env!("CARGO_PKG_VERSION")).into(),
            port_table: Firmware::Default,
            qp_table: Firmware::Default,
            payload_bytes: false,
            counter_lag_us: 0,
            stats_read_us: 0,
            reuses_failed_qps: true,
            port_stats_lag_ms: 0,
            speed_mbps: SPEED_MBPS,
            pause_share: 0.0,
            checks_send_color: false,
            checks_receive_index: false,
            seed: 0,
            command_us: 0,
            overlap: false,
            cqs_start_armed: true,
            qp_reset_clears_counters: false,
            link_flap_clears_counters: false,
            rdma_reset_clears_counters: false,
            retries_exceeded_event: false,
            push_lif_stats: true,
            lose_interrupts: 0.0,
            poison: None,
            responder_resources: None,
            checks_mr_reservation: false,
            refuses_ud_qps: false,
            query_fills_page: false,
            max_eq_depth_log2: 16,
        }
    }
}

impl Settings {
    /// These settings with the named ones changed. `firmware` stands for several, and comes first.
    pub(crate) fn with(&self, mut changes: Map<String, Value>) -> Result<Self> {
        let start = match changes.remove("firmware") {
            Some(name) => Firmware::deserialize(name)?.apply(self),
            None => self.clone(),
        };
        let mut merged = serde_json::to_value(start)?;
        for (name, value) in changes {
            merged[name] = value;
        }
        let settings: Self = serde_json::from_value(merged)?;
        check_share("lose_interrupts", settings.lose_interrupts)?;
        check_share("pause_share", settings.pause_share)?;
        ensure!(
            settings.firmware_version.len() <= 32,
            "firmware_version has at most 32 bytes"
        );
        Ok(settings)
    }

    /// The DMA engine that serves a QP or CQ.
    pub(crate) fn udma(&self, queue: u32) -> u32 {
        match self.udma_shift {
            0 => 0,
            shift => queue.checked_shr(shift.into()).unwrap_or(0) & 1,
        }
    }
}

pub(crate) fn check_share(name: &str, share: f64) -> Result<()> {
    ensure!((0.0..=1.0).contains(&share), "{name} must be from 0 to 1");
    Ok(())
}
