// SPDX-License-Identifier: GPL-2.0

//! The link's speed, pause frames, and the port's counts.

use super::driver::Driver;
use crate::card::REGISTERS;
use crate::eth::layout::{opcode, Block};
use crate::pause_frame;
use serde_json::json;
use std::time::Duration;

/// Offsets in `struct ionic_port_info`.
const SPEED: u64 = 260;
const OCTETS_RX_OK: u64 = 608;
const FRAMES_TX_PRI_0: u64 = 1016;
const FRAMES_RX_PRI_0: u64 = 1080;
const TX_PRIPAUSE_0_1US_COUNT: u64 = 1144;
const RX_PRIPAUSE_0_1US_COUNT: u64 = 1208;

/// Returns a card on a wire, and the address of its `ionic_port_info`.
fn plugged_in() -> (Driver, u64) {
    let mut driver = Driver::new();
    let info = driver.allocate(&[0; 4096]);
    let command = Block::new(64).bytes(0, &[opcode::PORT_INIT]).u64(8, info);
    driver.card.write(REGISTERS, 0x808, &command.0);
    driver.card.write(REGISTERS, 0x800, &[1, 0, 0, 0]);
    driver.card.asic.port.has_peer = true;
    (driver, info)
}

fn number(driver: &Driver, address: u64) -> u32 {
    u32::from_le_bytes(driver.bytes(address, 4).try_into().unwrap())
}

#[test]
fn the_card_reports_the_speed_at_which_its_link_has_trained() {
    let (mut driver, info) = plugged_in();
    assert_eq!(number(&driver, info + SPEED), 100_000);
    driver.configure(json!({"speed_mbps": 25_000}));
    assert_eq!(number(&driver, info + SPEED), 25_000);
    driver.control(json!({"op": "restore_defaults"}));
    assert_eq!(number(&driver, info + SPEED), 100_000);
}

#[test]
fn a_card_that_cannot_keep_up_sends_pause_frames_and_counts_them() {
    let (mut driver, info) = plugged_in();
    driver.configure(json!({"pause_share": 0.25}));
    driver.run_for(Duration::from_millis(99));
    let sent = driver.card.asic.port.to_wire.iter();
    let times: Vec<_> = sent.map(|frame| pause_frame::parse(frame)).collect();
    assert_eq!(times, [Some(Duration::from_millis(5)); 5]);
    assert_eq!(number(&driver, info + FRAMES_TX_PRI_0), 5);
    assert_eq!(number(&driver, info + TX_PRIPAUSE_0_1US_COUNT), 25_000);
}

#[test]
fn a_card_obeys_pause_frames_and_counts_each_microsecond_once() {
    let (mut driver, info) = plugged_in();
    let pause = pause_frame::build([2, 0, 0, 0, 1, 0], Duration::from_millis(10));
    for _ in 0..2 {
        driver.card.receive(&pause);
        driver.run_for(Duration::from_millis(6));
        assert!(driver.card.asic.port.is_paused());
    }
    driver.run_for(Duration::from_millis(4));
    assert!(!driver.card.asic.port.is_paused());
    assert_eq!(number(&driver, info + FRAMES_RX_PRI_0), 2);
    assert_eq!(number(&driver, info + RX_PRIPAUSE_0_1US_COUNT), 16_000);
}

#[test]
fn the_port_counts_the_octets_of_each_frame_with_its_check_sequence() {
    let (mut driver, info) = plugged_in();
    driver.card.receive(&[0; 60]);
    driver.card.receive(&[0; 1514]);
    driver.run_for(Duration::from_millis(1));
    assert_eq!(number(&driver, info + OCTETS_RX_OK), 64 + 1518);
}

#[test]
fn the_reported_firmware_shows_pauses_5_s_late() {
    let (mut driver, info) = plugged_in();
    driver.configure(json!({"firmware": "reported", "pause_share": 0.5}));
    driver.configure(json!({"pause_share": 0}));
    for (ms, frames) in [(4_999, 0), (1, 1)] {
        driver.run_for(Duration::from_millis(ms));
        assert_eq!(number(&driver, info + FRAMES_TX_PRI_0), frames);
    }
}
