// SPDX-License-Identifier: GPL-2.0

//! Following rings, against what a test has written to them.

use zerocopy::transmute;

use super::progress::{cq_position, follow_cq, Completion, Sends};
use super::words::Words;
use crate::{
    fw::{
        cqe::{Cqe, CqeType, RecvCqe, RecvOp, SendCqe},
        wqe::{flags, BaseHdr, Op, Rdma},
    },
    tests::for_seeds,
};

struct Ring {
    slots: Vec<[u8; 32]>,
    written: usize,
}

impl Words for Ring {
    fn depth(&self) -> u32 {
        self.slots.len() as u32
    }

    fn slot(&self, slot: u32) -> impl Fn(usize) -> [u8; 8] {
        move |index| self.slots[slot as usize].as_chunks().0[index]
    }
}

impl Ring {
    fn new(depth: usize) -> Self {
        Self {
            slots: vec![[0; 32]; depth],
            written: 0,
        }
    }

    /// Writes the entry that `entry` makes of the next slot's number and colour.
    fn push(&mut self, entry: impl FnOnce(usize, bool) -> [u8; 32]) {
        let depth = self.slots.len();
        let slot = self.written % depth;
        self.slots[slot] = entry(slot, (self.written / depth).is_multiple_of(2));
        self.written += 1;
    }

    fn post(&mut self, op: u8, length: u32, other_flags: u16) {
        self.push(|slot, color| {
            let header = BaseHdr {
                wqe_id: (slot as u64).into(),
                op,
                flags: (other_flags | crate::fw::flag(flags::COLOR, color)).into(),
                ..Default::default()
            };
            let body = Rdma {
                length: length.into(),
                ..Default::default()
            };
            let halves: [[u8; 16]; 2] = [transmute!(header), transmute!(body)];
            transmute!(halves)
        });
    }

    fn write(&mut self, length: u32, flags: u16) {
        self.post(Op::RdmaWrite.code(2), length, flags);
    }

    fn complete(&mut self, kind: CqeType, qp: u32, body: [u8; 24], outcome: Result<u32, u32>) {
        self.push(|_, color| transmute!(Cqe::new(kind, qp, body, outcome, color)));
    }
}

#[test]
fn up_to_a_lap_of_requests_is_counted_exactly() {
    for_seeds(200, |rng| {
        let (depth, version) = (1 << rng.usize(1..8), rng.u8(1..3));
        let mut ring = Ring::new(depth);
        (0..rng.usize(..3 * depth)).for_each(|_| ring.write(7, 0));
        let mut sends = Sends::new(&ring, version, true);
        let (mut bytes, mut announcements) = (0, 0);
        for _ in 0..20 {
            for _ in 0..rng.usize(..=depth) {
                let op = Op::ALL[rng.usize(..Op::ALL.len())];
                let length = [0, 512, 513, u32::MAX][rng.usize(..4)];
                ring.post(op.code(version), length, 0);
                if op as u8 <= Op::RdmaWriteImm as u8 {
                    bytes += u64::from(length);
                    announcements += u32::from(length <= 512);
                }
            }
            sends.follow(&ring);
            assert_eq!((sends.bytes, sends.announcements), (bytes, announcements));
        }
    });
}

#[test]
fn requests_that_cannot_be_read_count_as_the_mean_of_the_others() {
    for (depth, count) in [(64, 100), (64, 127), (4096, 3000)] {
        let mut ring = Ring::new(depth);
        let mut sends = Sends::new(&ring, 2, true);
        (0..count).for_each(|_| ring.write(1000, 0));
        sends.follow(&ring);
        assert_eq!(sends.bytes, 1000 * count);
    }
}

#[test]
fn a_slot_that_the_provider_has_only_cleared_is_no_request_yet() {
    let mut ring = Ring::new(8);
    (0..10).for_each(|_| ring.write(1000, 0));
    let mut sends = Sends::new(&ring, 2, true);
    ring.slots[2] = [0; 32];
    sends.follow(&ring);
    ring.write(2000, 0);
    sends.follow(&ring);
    assert_eq!((sends.bytes, sends.announcements), (2000, 0));
}

#[test]
fn a_qp_is_busy_until_the_signalled_request_that_ends_its_data_completes() {
    let mut ring = Ring::new(8);
    (0..14).for_each(|_| ring.write(1000, flags::SIG));
    let mut sends = Sends::new(&ring, 2, true);
    let mut is_busy_after = |op: Op, length, flags, msn| {
        ring.post(op.code(2), length, flags);
        sends.follow(&ring);
        sends.is_busy(&ring, msn)
    };
    assert!(!is_busy_after(Op::Send, 8, flags::SIG, 14));
    // No completion may ever come for this one.
    assert!(!is_busy_after(Op::RdmaWrite, 1000, 0, 15));
    assert!(is_busy_after(Op::RdmaWriteImm, 0, flags::SIG, 15));
    assert!(is_busy_after(Op::Send, 8, 0, 16));
    assert!(!is_busy_after(Op::Send, 8, flags::SIG, 17));
    assert!(!is_busy_after(Op::BindMw, 0, 0, 19));
    assert!(!is_busy_after(Op::Send, 1000, flags::SIG, 20));
}

#[test]
fn a_cq_shows_what_was_sent_and_what_data_was_received() {
    let mut ring = Ring::new(8);
    let receive = |op: RecvOp| -> [u8; 24] {
        transmute!(RecvCqe {
            op_and_flags: op as u8 | RecvCqe::IS_IPV4,
            ..Default::default()
        })
    };
    let sent = transmute!(SendCqe {
        msg_msn: 77.into(),
        ..Default::default()
    });
    (0..13).for_each(|_| ring.complete(CqeType::SendMsn, 1, sent, Ok(0)));
    let start = cq_position(&ring);
    ring.complete(CqeType::SendMsn, 2, sent, Ok(0));
    ring.complete(CqeType::Recv, 3, receive(RecvOp::Send), Ok(513));
    ring.complete(CqeType::Recv, 4, receive(RecvOp::RdmaImm), Ok(0));
    ring.complete(CqeType::Recv, 5, receive(RecvOp::RdmaImm), Ok(512));
    ring.complete(CqeType::Recv, 6, receive(RecvOp::SendImm), Ok(0));
    ring.complete(CqeType::Recv, 7, receive(RecvOp::Send), Err(600));
    let mut found = Vec::new();
    assert_eq!(
        follow_cq(&ring, start, |qp, it| found.push((qp, it))),
        (3, false)
    );
    let data = Completion::ReceivedData;
    assert_eq!(found, [(2, Completion::Sent(77)), (3, data), (4, data)]);

    (0..9).for_each(|_| ring.complete(CqeType::SendMsn, 1, sent, Ok(0)));
    assert_eq!(follow_cq(&ring, 3, |_, _| ()), (12, true));
}

#[test]
fn no_bytes_in_a_ring_make_a_sample_long_or_panic() {
    for_seeds(100, |rng| {
        let mut ring = Ring::new(1 << rng.usize(1..12));
        let mut sends = Sends::new(&ring, rng.u8(..), true);
        let mut position = 0;
        for _ in 0..6 {
            match rng.bool() {
                true => rng.fill(ring.slots.as_flattened_mut()),
                false => ring.slots.fill([rng.u8(..); 32]),
            }
            sends.follow(&ring);
            sends.is_busy(&ring, rng.u32(..));
            let mut taken = 0;
            position = follow_cq(&ring, position, |_, _| taken += 1).0;
            assert!(position.max(sends.last_msn()) < 2 * ring.depth());
            assert!(taken <= ring.depth().min(1024));
        }
    });
}
