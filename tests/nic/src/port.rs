// SPDX-License-Identifier: GPL-2.0

//! The Ethernet port: its addresses, its link, loopback, and the wire's bad habits.

use crate::flow_control::FlowControl;
use crate::pause_frame;
use crate::roce::frame;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};
use zerocopy::IntoBytes;

pub(crate) type Mac = [u8; 6];

pub(crate) const MAX_FRAME: usize = 9216;
/// With this many frames waiting for the wire, QPs pause, as under flow control.
const PAUSE_AT: usize = 64;
/// With this many, the Ethernet side's frames are dropped.
const DROP_AT: usize = 4096;
/// How long a late frame waits for another to overtake it.
const REORDER_WAIT: Duration = Duration::from_millis(1);

pub(crate) fn is_multicast(frame: &[u8]) -> bool {
    frame.first().is_some_and(|byte| byte & 1 != 0)
}

/// The shares of RoCE frames that the wire spoils.
#[derive(Default, Deserialize)]
pub(crate) struct Impairment {
    pub(crate) loss: f64,
    pub(crate) reorder: f64,
    pub(crate) ecn: f64,
    pub(crate) seed: u64,
}

#[derive(Default, Serialize)]
pub(crate) struct ImpairedPackets {
    pub(crate) lost: u64,
    pub(crate) reordered: u64,
    pub(crate) marked: u64,
}

pub(crate) struct Port {
    pub(crate) factory_mac: Mac,
    pub(crate) mac: Mac,
    /// The further addresses that the driver asked for, by filter id.
    pub(crate) filters: BTreeMap<u32, Mac>,
    pub(crate) link_up: bool,
    pub(crate) has_peer: bool,
    pub(crate) to_wire: Vec<Vec<u8>>,
    pub(crate) looped: VecDeque<Vec<u8>>,
    pub(crate) spoiled: ImpairedPackets,
    pub(crate) flow_control: FlowControl,
    pub(crate) octets_received: u64,
    impairment: Impairment,
    random: fastrand::Rng,
    late: Option<(Instant, Vec<u8>)>,
    pcap: Option<File>,
}

impl Port {
    pub(crate) fn new(mac: Mac) -> Self {
        Self {
            factory_mac: mac,
            mac,
            filters: BTreeMap::new(),
            link_up: true,
            has_peer: false,
            to_wire: Vec::new(),
            looped: VecDeque::new(),
            spoiled: ImpairedPackets::default(),
            flow_control: FlowControl::default(),
            octets_received: 0,
            impairment: Impairment::default(),
            random: fastrand::Rng::with_seed(0),
            late: None,
            pcap: None,
        }
    }

    /// Whether a frame is addressed to this card alone.
    pub(crate) fn is_for_us(&self, frame: &[u8]) -> bool {
        let mut ours = std::iter::once(&self.mac).chain(self.filters.values());
        !is_multicast(frame) && ours.any(|mac| frame.starts_with(mac))
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.to_wire.len() >= PAUSE_AT || self.flow_control.is_paused()
    }

    pub(crate) fn impair(&mut self, impairment: Impairment) {
        self.random.seed(impairment.seed);
        self.impairment = impairment;
    }

    pub(crate) fn send_ethernet(&mut self, frame: Vec<u8>) {
        self.record(&frame);
        self.put_on_wire(frame);
    }

    pub(crate) fn send_roce(&mut self, mut frame: Vec<u8>, now: Instant) {
        self.record(&frame);
        if self.random.f64() < self.impairment.loss {
            self.spoiled.lost += 1;
            return;
        }
        if self.random.f64() < self.impairment.ecn && frame::mark_congestion(&mut frame) {
            self.spoiled.marked += 1;
        }
        if let Some((_, overtaken)) = self.late.take() {
            self.spoiled.reordered += 1;
            self.forward(frame);
            self.forward(overtaken);
        } else if self.random.f64() < self.impairment.reorder {
            self.late = Some((now + REORDER_WAIT, frame));
        } else {
            self.forward(frame);
        }
    }

    fn forward(&mut self, frame: Vec<u8>) {
        if self.is_for_us(&frame) {
            self.looped.push_back(frame);
        } else {
            self.put_on_wire(frame);
        }
    }

    fn put_on_wire(&mut self, frame: Vec<u8>) {
        if self.link_up && self.has_peer && self.to_wire.len() < DROP_AT {
            self.to_wire.push(frame);
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let late = self.late.as_ref().map(|&(due, _)| due);
        late.into_iter().chain(self.flow_control.deadline()).min()
    }

    pub(crate) fn tick(&mut self, pause_share: f64, now: Instant) {
        if let Some(time) = self.flow_control.tick(pause_share, now) {
            self.send_ethernet(pause_frame::build(self.factory_mac, time));
        }
        if let Some((_, frame)) = self.late.take_if(|(due, _)| *due <= now) {
            self.forward(frame);
        }
    }

    /// Starts a capture in `path`, or ends it.
    pub(crate) fn capture(&mut self, path: Option<&Path>) -> Result<()> {
        const MAGIC: u32 = 0xa1b2_c3d4;
        const VERSION: u32 = u32::from_ne_bytes(zerocopy::transmute!([2u16, 4]));
        const ETHERNET: u32 = 1;

        self.pcap = None;
        if let Some(path) = path {
            let mut file = File::create(path).with_context(|| format!("cannot make {path:?}"))?;
            file.write_all([MAGIC, VERSION, 0, 0, 0xffff, ETHERNET].as_bytes())?;
            self.pcap = Some(file);
        }
        Ok(())
    }

    pub(crate) fn record(&mut self, frame: &[u8]) {
        let Some(file) = &mut self.pcap else { return };
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let length = frame.len() as u32;
        let header = [time.as_secs() as u32, time.subsec_micros(), length, length];
        if let Err(error) = file.write_all(&[header.as_bytes(), frame].concat()) {
            eprintln!("ionic-model: the capture has stopped: {error}");
            self.pcap = None;
        }
    }
}
