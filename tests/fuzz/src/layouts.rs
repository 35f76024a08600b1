// SPDX-License-Identifier: GPL-2.0

//! The targets that take one block of bytes.

use std::collections::HashSet;

use zerocopy::FromBytes;

use crate::{
    fw::{
        cqe::Cqe,
        eqe::Eqe,
        identity::{EngineIds, Identity, QueueType},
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
        assert!(!ids.is_empty() && ids.end <= Cqe::NO_QUEUE);
    }
    check_ids(&limits.qps, &identity.sq);
    check_ids(&limits.cqs, &identity.cq);
    let largest = Format {
        stride_log2: identity.max_stride_log2,
        spec: 0,
        express: false,
    };
    assert!(largest.max_sges() > 0 && largest.max_inline() > 0);
}

fn check_ids(ids: &EngineIds, offered: &QueueType) {
    let count = ids.per_engine();
    assert!(count >= 2, "QPs 0 and 1 are both on the first engine");
    let mut places = vec![0, 1, count / 2, count - 1];
    places.dedup();
    let mut seen = HashSet::new();
    for engine in 0..ids.engines() {
        for &nth in &places {
            let id = ids.id(engine, nth);
            assert!(id < Cqe::NO_QUEUE && id - offered.base.get() < offered.count.get());
            assert!(seen.insert(id));
        }
    }
}

/// An event that is understood has no bit that was not.
pub fn events(data: &[u8]) {
    let Ok((entry, _)) = Eqe::read_from_prefix(data) else {
        return;
    };
    if let Some(event) = entry.event() {
        let color = entry.word.get() & 1 != 0;
        assert_eq!(Eqe::new(event, entry.queue_id(), color), entry);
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

    let mut record = Record::new(&fields).unwrap();
    let mut totals = vec![0; fields.len()];
    for _ in 0..3 {
        record.add(&fields, &buffer, Sample::Next, &mut []);
        for (index, total) in totals.iter_mut().enumerate() {
            assert!(record.value(index, View::Total) >= *total);
            *total = record.value(index, View::Total);
        }
        buffer.rotate_left(7);
    }
}
