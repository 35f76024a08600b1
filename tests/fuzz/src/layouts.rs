// SPDX-License-Identifier: GPL-2.0

//! The targets that take one block of bytes.

use std::collections::HashSet;

use zerocopy::FromBytes;

use crate::{
    fw::{
        cqe::Cqe,
        identity::{Identity, QueueType, UdmaIds},
        stats::BUFFER_SIZE,
        wqe::Format,
    },
    stats::{
        descriptors::parse,
        engine::{Record, Sample, View},
        name::{name_table, Name},
    },
};

/// An identity that passes gives ids that are in range and differ, and slots that hold a request.
pub fn identity(data: &[u8]) {
    let Ok((identity, _)) = Identity::read_from_prefix(data) else {
        return;
    };
    let Ok(limits) = identity.check() else {
        return;
    };
    for ids in [&limits.aqs, &limits.eqs] {
        assert!(!ids.is_empty() && ids.end <= Cqe::NO_QID);
    }
    check_ids(&limits.qps, &identity.sq_qtype);
    check_ids(&limits.cqs, &identity.cq_qtype);
    let largest = Format {
        stride_log2: identity.max_stride,
        spec: 0,
        expdb: false,
    };
    assert!(largest.max_sge() > 0 && largest.max_inline() > 0);
}

fn check_ids(ids: &UdmaIds, offered: &QueueType) {
    let count = ids.per_udma();
    assert!(count >= 2, "QPs 0 and 1 are both on the first engine");
    let mut places = vec![0, 1, count / 2, count - 1];
    places.dedup();
    let mut seen = HashSet::new();
    for udma in 0..ids.udma_count() {
        for &nth in &places {
            let id = ids.id(udma, nth);
            assert!(id < Cqe::NO_QID && id - offered.qid_base.get() < offered.qid_count.get());
            assert!(seen.insert(id));
        }
    }
}

/// Any table gives unique file names, and values that lie in the buffer and never fall.
pub fn descriptors(data: &[u8]) {
    let mut buffer = data.to_vec();
    buffer.resize(BUFFER_SIZE, 0);
    let usable = parse(&buffer).filter_map(|row| Some((row.text, row.field.ok()?)));
    let (texts, fields): (Vec<_>, Vec<_>) = usable.unzip();
    assert!(fields.iter().all(|field| field.end() <= BUFFER_SIZE));

    let mut names = vec![Name::EMPTY; texts.len()];
    name_table(texts.iter().copied(), &mut names);
    let mut seen = HashSet::from([&b"lifespan"[..], b""]);
    for name in names.iter().map(Name::as_bytes) {
        assert!(name.iter().all(|&c| c.is_ascii_alphanumeric() || c == b'_'));
        assert!(seen.insert(name));
    }

    let mut record = Record::new(fields.len()).unwrap();
    let mut totals = vec![0; fields.len()];
    for sequence in 1..=3 {
        let sample = Sample {
            block: &buffer,
            sequence,
            reset_until: 0,
        };
        record.add(&fields, &sample, |_| {});
        for (index, total) in totals.iter_mut().enumerate() {
            assert!(record.value(index, View::Total) >= *total);
            *total = record.value(index, View::Total);
        }
        buffer.rotate_left(7);
    }
}
