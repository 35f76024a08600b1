// SPDX-License-Identifier: GPL-2.0

//! The firmware's descriptors, well formed and not.

use super::{for_seeds, table::descriptor};
use crate::{
    fw::stats::BUFFER_SIZE,
    stats::{
        descriptors::{parse, DescriptorError},
        engine::{FieldError, Record, Sample},
    },
};

#[test]
fn each_flaw_is_told_and_spoils_only_its_own_descriptor() {
    let page = [
        descriptor(4, 4088, b"last"),
        descriptor(9, 0, b"unknown"),
        descriptor(4, 4092, b"across"),
        descriptor(1, 0x0fff_ffff, b"far"),
        descriptor(3, 2, b"odd"),
        descriptor(1, 4095, &[b'n'; 28]),
        descriptor(0, 0, b"end"),
        descriptor(4, 0, b"after"),
    ]
    .concat();
    let found: Vec<_> = parse(&page)
        .map(|entry| (entry.text, entry.field.err()))
        .collect();
    assert_eq!(
        found,
        [
            (&b"last"[..], None),
            (b"unknown", Some(DescriptorError::UnknownType)),
            (b"across", Some(DescriptorError::Field(FieldError::Outside))),
            (b"far", Some(DescriptorError::Field(FieldError::Outside))),
            (b"odd", Some(DescriptorError::Field(FieldError::Misaligned))),
            (&[b'n'; 28], None),
        ]
    );
}

#[test]
fn any_bytes_give_fields_inside_the_buffer() {
    for_seeds(500, |rng| {
        let mut page = vec![0; rng.usize(..=BUFFER_SIZE)];
        rng.fill(&mut page);
        // Few random offsets would lie anywhere near the buffer.
        for descriptor in page.chunks_exact_mut(32) {
            descriptor[0] &= 0xf0;
            descriptor[1] = 0;
            descriptor[2] &= 0x1f;
        }
        let fields: Vec<_> = parse(&page).filter_map(|entry| entry.field.ok()).collect();
        assert!(fields.iter().all(|field| field.end() <= BUFFER_SIZE));
        let sample = Sample {
            block: &page,
            sequence: 1,
            reset_until: 0,
        };
        Record::new(fields.len())
            .unwrap()
            .add(&fields, &sample, |_| {});
    });
}
