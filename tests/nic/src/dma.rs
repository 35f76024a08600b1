// SPDX-License-Identifier: GPL-2.0

//! The guest's memory, as far as it is mapped for the card.

use std::collections::{hash_map::Entry, BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use vm_memory::{Bytes, FileOffset, MmapRegion, VolatileMemory, VolatileSlice};

/// An access that the card could not make.
#[derive(Debug)]
pub(crate) struct Fault;

struct Mapping {
    memory: Arc<MmapRegion>,
    offset: u64,
    size: u64,
    writable: bool,
}

#[derive(Default)]
pub(crate) struct Dma {
    mappings: BTreeMap<u64, Mapping>,
    /// Each file is mapped once, since behind an IOMMU every page is announced by itself.
    files: HashMap<(u64, u64), Arc<MmapRegion>>,
}

impl Dma {
    pub(crate) fn map(
        &mut self,
        address: u64,
        size: u64,
        file: File,
        offset: u64,
        writable: bool,
    ) -> io::Result<()> {
        let metadata = file.metadata()?;
        let memory = match self.files.entry((metadata.dev(), metadata.ino())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let whole = MmapRegion::from_file(FileOffset::new(file, 0), metadata.len() as _);
                new.insert(Arc::new(whole.map_err(io::Error::other)?))
            }
        };
        let mapping = Mapping {
            memory: memory.clone(),
            offset,
            size,
            writable,
        };
        self.mappings.insert(address, mapping);
        Ok(())
    }

    pub(crate) fn unmap(&mut self, address: u64, size: u64) {
        let range = address..address.saturating_add(size);
        while let Some((&start, _)) = self.mappings.range(range.clone()).next() {
            self.mappings.remove(&start);
        }
    }

    pub(crate) fn read(&self, address: u64, data: &mut [u8]) -> Result<(), Fault> {
        self.each_piece(address, data.len(), false, |memory, part| {
            memory.read_slice(&mut data[part], 0).is_ok()
        })
    }

    pub(crate) fn write(&self, address: u64, data: &[u8]) -> Result<(), Fault> {
        self.each_piece(address, data.len(), true, |memory, part| {
            memory.write_slice(&data[part], 0).is_ok()
        })
    }

    fn each_piece(
        &self,
        address: u64,
        length: usize,
        write: bool,
        mut copy: impl FnMut(VolatileSlice<'_>, Range<usize>) -> bool,
    ) -> Result<(), Fault> {
        let mut done = 0;
        while done < length {
            let at = address.checked_add(done as u64).ok_or(Fault)?;
            let (start, mapping) = self.mappings.range(..=at).next_back().ok_or(Fault)?;
            let within = at - start;
            if within >= mapping.size || (write && !mapping.writable) {
                return Err(Fault);
            }
            let size = (length - done).min((mapping.size - within) as usize);
            let offset = (mapping.offset + within) as usize;
            let memory = mapping.memory.get_slice(offset, size).map_err(|_| Fault)?;
            if !copy(memory, done..done + size) {
                return Err(Fault);
            }
            done += size;
        }
        Ok(())
    }
}
