// SPDX-License-Identifier: GPL-2.0

//! Tables of descriptors, and the buffers in which firmware serves counts cut to their widths.

use fastrand::Rng;
use zerocopy::IntoBytes;

use crate::{
    fw::stats::{Descriptor, BUFFER_SIZE},
    stats::{descriptors, engine::Field},
};

/// Type code, size in bytes, and whether it is big-endian.
pub const TYPES: [(u8, usize, bool); 7] = [
    (1, 1, false),
    (2, 2, false),
    (3, 4, false),
    (4, 8, false),
    (5, 2, true),
    (6, 4, true),
    (7, 8, true),
];

pub fn descriptor(code: u8, offset: usize, name: &[u8]) -> Vec<u8> {
    let mut padded = [0; 28];
    padded[..name.len()].copy_from_slice(name);
    Descriptor::new(code, offset as u32, padded)
        .as_bytes()
        .to_vec()
}

pub struct Column {
    pub size: usize,
    offset: usize,
    big_endian: bool,
}

impl Column {
    /// The largest rise between two samples that can be told from a smaller one.
    pub fn span(&self) -> u64 {
        match self.size {
            8 => 1 << 40,
            size => (1 << (8 * size)) - 1,
        }
    }
}

pub struct Table {
    pub columns: Vec<Column>,
    /// What the driver makes of the descriptors.
    pub fields: Vec<Field>,
}

impl Table {
    pub fn of(types: &[(u8, usize, bool)], offsets: impl IntoIterator<Item = usize>) -> Self {
        let mut page = Vec::new();
        let mut columns = Vec::new();
        for (&(code, size, big_endian), offset) in types.iter().zip(offsets) {
            page.extend(descriptor(code, offset, b"c"));
            columns.push(Column {
                size,
                offset,
                big_endian,
            });
        }
        let fields = descriptors::parse(&page).map(|entry| entry.field.unwrap());
        Self {
            fields: fields.collect(),
            columns,
        }
    }

    pub fn random(rng: &mut Rng) -> Self {
        let len = if rng.u8(..16) == 0 {
            128
        } else {
            rng.usize(1..12)
        };
        let types: Vec<_> = (0..len).map(|_| rng.choice(TYPES).unwrap()).collect();
        let mut slots: Vec<_> = (0..BUFFER_SIZE).step_by(8).collect();
        rng.shuffle(&mut slots);
        let offsets = types.iter().zip(slots);
        Self::of(
            &types,
            offsets.map(|(&(_, size, _), slot)| slot + size * rng.usize(..8 / size)),
        )
    }

    pub fn len(&self) -> usize {
        self.columns.len()
    }

    /// The buffer of values, with junk between them.
    pub fn serve(&self, values: &[u64]) -> Vec<u8> {
        let mut block = vec![0xa5; BUFFER_SIZE];
        for (column, value) in self.columns.iter().zip(values) {
            let bytes = &mut block[column.offset..][..column.size];
            bytes.copy_from_slice(&value.to_le_bytes()[..column.size]);
            if column.big_endian {
                bytes.reverse();
            }
        }
        block
    }
}
