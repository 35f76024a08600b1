// SPDX-License-Identifier: GPL-2.0

//! Looking back in a ring, against a list of all that was written to it.

use zerocopy::transmute;

use super::cq_ring::{position_since, CqRing, CqeBytes};
use crate::{
    fw::cqe::{Cqe, CqeType},
    hw::cq_ring::BadCompletion,
    tests::for_seeds,
};

struct Ring {
    slots: Vec<CqeBytes>,
    /// Each completion's QP, and its error.
    written: Vec<(u32, Option<BadCompletion>)>,
}

impl Ring {
    fn push(&mut self, qp: u32, error: Option<BadCompletion>) {
        let count = self.written.len();
        let depth = self.slots.len();
        let kind = if error.is_some_and(|it| it.is_recv) {
            CqeType::Recv
        } else {
            CqeType::SendMsn
        };
        let outcome = error.map_or(Ok(11), |it| Err(it.status));
        let entry = Cqe::new(
            kind,
            qp,
            [0xff; 24],
            outcome,
            (count / depth).is_multiple_of(2),
        );
        self.slots[count % depth] = transmute!(entry);
        self.written.push((qp, error));
    }
}

impl CqRing for Ring {
    fn depth(&self) -> u32 {
        self.slots.len() as u32
    }

    fn read(&self, first: u32, entries: &mut [CqeBytes]) {
        entries.copy_from_slice(&self.slots[first as usize..][..entries.len()]);
    }
}

#[test]
fn it_finds_the_first_error_of_this_qp_and_this_run_among_the_last_128() {
    for_seeds(300, |rng| {
        let depth = 1 << rng.usize(1..10);
        let mut ring = Ring {
            slots: vec![CqeBytes::default(); depth],
            written: Vec::new(),
        };
        let mut start = 0;
        let mut since = ring.position();
        for _ in 0..5 * depth {
            let error = BadCompletion {
                is_recv: rng.bool(),
                status: rng.u32(1..15),
            };
            ring.push(
                rng.u32(2..4),
                if rng.usize(..depth.min(150)) == 0 {
                    Some(error)
                } else {
                    None
                },
            );
            let count = ring.written.len();
            assert_eq!(ring.position() as usize, count % (2 * depth));
            if rng.usize(..2 * depth) == 0 {
                start = count;
                since = ring.position();
            }
            let visible = ((count - start) % (2 * depth)).min(depth).min(128);
            let latest = ring.written[count - visible..].iter();
            let expected = latest
                .filter(|(qp, _)| *qp == 2)
                .find_map(|&(_, error)| error);
            assert_eq!(ring.first_error(2, since), expected);
        }
    });
}

#[test]
fn a_position_is_found_from_any_earlier_one() {
    let depth = 8;
    for written in 0..4 * depth {
        // A slot has been written once in each lap that has reached it.
        let color = |slot| (written + depth - 1 - slot) / depth % 2 == 1;
        for last in 0..2 * depth {
            assert_eq!(position_since(depth, last, color), written % (2 * depth));
        }
    }
}

#[test]
fn any_bytes_that_a_process_writes_are_harmless() {
    for_seeds(300, |rng| {
        let mut slots = vec![CqeBytes::default(); 1 << rng.usize(..8)];
        rng.fill(slots.as_flattened_mut());
        let ring = Ring {
            slots,
            written: Vec::new(),
        };
        assert!(ring.position() < 2 * ring.depth());
        assert_eq!(ring.first_error(1 << 24, rng.u32(..)), None);
    });
}
