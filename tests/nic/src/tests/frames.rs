// SPDX-License-Identifier: GPL-2.0

//! Frames, against some that Linux's Soft-RoCE sent.

use crate::roce::frame::{mark_congestion, Frame, Route};
use crate::roce::packet::{widen_psn, Kind, Packet};

const IPV4_ACK: &str = "0200000000010200000000020800450000304dff4000401168bac0000202c0000201\
    c02212b7001c00001100ffff0000000200f83e9b1f000001d4d41b12";
const IPV6_ACK: &str = "02000000000102000000000286dd60000000001c114020010db800000000000000000000\
    000220010db8000000000000000000000001c09012b7001c00001100ffff0000000800f819441f0000013038c24f";
const DATAGRAM: &str = "02000000000102000000000208004500003c4ee44000401167c9c0000202c0000201\
    d07812b7002800006430ffff0000000200027b1e11111111000000137b7b7b7b7b000000c535ad1c";

fn bytes(hex: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    (0..hex.len()).step_by(2).map(byte).collect()
}

#[test]
fn frames_are_built_as_soft_roce_builds_them() {
    let ack = Packet {
        kind: Kind::Ack,
        msn: 1,
        ..Packet::default()
    };
    let datagram = Packet {
        kind: Kind::Datagram,
        dest_qp: 2,
        psn: 0x2_7b1e,
        qkey: 0x1111_1111,
        source_qp: 0x13,
        payload: b"{{{{{",
        ..Packet::default()
    };
    let cases = [
        (
            IPV4_ACK,
            42,
            &[16, 17, 24, 25, 38, 39][..],
            Packet {
                dest_qp: 2,
                psn: 0xf8_3e9b,
                ..ack
            },
        ),
        (
            IPV6_ACK,
            62,
            &[18, 19, 58, 59],
            Packet {
                dest_qp: 8,
                psn: 0xf8_1944,
                ..ack
            },
        ),
        (DATAGRAM, 42, &[16, 17, 24, 25, 38, 39], datagram),
    ];
    for (hex, size, placeholders, packet) in cases {
        let theirs = bytes(hex);
        let mut template = theirs[..size].to_vec();
        placeholders.iter().for_each(|&at| template[at] = 0xff);
        assert_eq!(Route::new(template).unwrap().frame(&packet), theirs);
        assert_eq!(Frame::new(&theirs).unwrap().packet(), Some(packet));
    }
}

#[test]
fn the_icrc_covers_all_but_what_a_router_may_change() {
    // Type of service, time to live, both checksums, and the BTH's congestion bits.
    let variant = [15, 22, 24, 25, 40, 41, 46];
    for at in 14..DATAGRAM.len() / 2 {
        let mut frame = bytes(DATAGRAM);
        frame[at] ^= 1;
        let passes = Frame::new(&frame).is_some_and(|frame| frame.is_intact());
        assert_eq!(passes, variant.contains(&at), "byte {at}");
    }
}

#[test]
fn only_senders_that_do_ecn_are_marked() {
    for (hex, size) in [(IPV4_ACK, 42), (IPV6_ACK, 62)] {
        let mut plain = bytes(hex);
        assert!(!mark_congestion(&mut plain));
        let route = Route::new(plain[..size].into()).unwrap();
        let mut capable = route.with_traffic_class(2).frame(&Packet::default());
        assert!(mark_congestion(&mut capable));
        assert_eq!(
            capable,
            route.with_traffic_class(3).frame(&Packet::default())
        );
    }
}

#[test]
fn a_cut_frame_is_never_taken() {
    for frame in [IPV4_ACK, IPV6_ACK, DATAGRAM].map(bytes) {
        assert!((0..frame.len()).all(|size| Frame::new(&frame[..size]).is_none()));
    }
}

#[test]
fn sequence_numbers_are_widened_across_the_wrap() {
    assert_eq!(widen_psn(1, 0x1ff_fffe), 0x200_0001);
    assert_eq!(widen_psn(0xff_fffe, 0x200_0001), 0x1ff_fffe);
}
