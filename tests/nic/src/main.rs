// SPDX-License-Identifier: GPL-2.0

//! A model of an AMD Pensando RoCE card, served to QEMU over vfio-user. See `docs/model.md`.

#![forbid(unsafe_code)]

mod asic;
mod card;
mod cmb;
mod control;
mod counters;
mod dma;
mod eth;
mod firmware;
mod flow_control;
#[allow(dead_code, unreachable_pub, unused_imports)] // The driver uses the other half.
#[path = "../../../src/fw/mod.rs"]
mod fw;
mod interrupts;
#[path = "../../host/src/os.rs"]
mod os;
mod pause_frame;
mod pci;
mod port;
mod rdma;
mod report;
mod roce;
mod serve;
mod settings;
#[cfg(test)]
mod tests;
mod trace;

use anyhow::{bail, Context, Result};
use argh::FromArgs;
use card::Card;
use cmb::Cmb;
use port::Mac;
use serve::wire::Peer;
use std::path::PathBuf;

/// A model of an ionic RoCE card. It serves one QEMU, and exits when that disconnects.
#[derive(FromArgs)]
struct Flags {
    /// the vfio-user socket to make; it appears once the model is ready
    #[argh(option)]
    socket: PathBuf,
    /// the control socket to make
    #[argh(option)]
    control: PathBuf,
    /// the card's MAC address (default 02:00:00:00:00:01)
    #[argh(option, default = "[2, 0, 0, 0, 0, 1]", from_str_fn(parse_mac))]
    mac: Mac,
    /// the socket on which to wait for the other end of the wire
    #[argh(option)]
    wire_listen: Option<PathBuf>,
    /// the socket on which the other end of the wire waits
    #[argh(option)]
    wire_connect: Option<PathBuf>,
    /// capture the port's frames in this file
    #[argh(option)]
    pcap: Option<PathBuf>,
    /// give the card controller memory
    #[argh(switch)]
    cmb: bool,
    /// the firmware to start as: default, reported or emulator
    #[argh(option)]
    firmware: Option<String>,
    /// start as the card that this file of card-report describes
    #[argh(option)]
    report: Option<PathBuf>,
}

fn parse_mac(text: &str) -> Result<Mac, String> {
    text.split(':')
        .map(|byte| u8::from_str_radix(byte, 16).ok())
        .collect::<Option<Vec<u8>>>()
        .and_then(|bytes| Mac::try_from(bytes).ok())
        .filter(|mac| !port::is_multicast(mac))
        .ok_or_else(|| "expected a unicast address such as 02:00:00:00:00:01".into())
}

fn main() -> Result<()> {
    let flags: Flags = argh::from_env();
    let peer = match (flags.wire_listen, flags.wire_connect) {
        (Some(_), Some(_)) => bail!("give --wire-listen or --wire-connect, not both"),
        (Some(path), None) => Some(Peer::Listen(serve::listen(&path)?)),
        (None, Some(path)) => Some(Peer::Connect(path)),
        (None, None) => None,
    };
    let cmb = if flags.cmb {
        Some(Cmb::new().context("cannot make controller memory")?)
    } else {
        None
    };
    let mut card = Card::new(flags.mac, cmb);
    card.asic.port.capture(flags.pcap.as_deref())?;
    match (flags.firmware, flags.report) {
        (Some(_), Some(_)) => bail!("give --firmware or --report, not both"),
        (Some(name), None) => {
            let settings = [("firmware".into(), name.into())];
            control::configure(&mut card, settings.into_iter().collect())?;
        }
        (None, Some(path)) => {
            let text =
                std::fs::read_to_string(&path).with_context(|| format!("cannot read {path:?}"))?;
            report::load(&mut card, &text).with_context(|| format!("cannot load {path:?}"))?;
        }
        (None, None) => {}
    }
    serve::run(card, &flags.socket, &flags.control, peer)
}
