// SPDX-License-Identifier: GPL-2.0

//! Text for `/sys/class/devcoredump`.

use core::fmt::Write;

use kernel::{
    device::Device,
    fmt,
    prelude::*, //
};

use crate::bindings;

/// A dump that is being written. Writing never sleeps, and what does not fit is left out.
///
/// # Invariants
///
/// The vector has an allocation.
pub(crate) struct Coredump(VVec<u8>);

impl Coredump {
    /// Allocates an empty dump. May sleep, and fails only for lack of memory.
    pub(crate) fn with_capacity(bytes: usize) -> Result<Self> {
        // INVARIANT: A vector with no room would have no allocation.
        Ok(Self(VVec::with_capacity(bytes.max(1), GFP_KERNEL)?))
    }

    /// Appends `text` and a newline.
    pub(crate) fn line(&mut self, text: fmt::Arguments<'_>) {
        let _ = self.write_fmt(text).and_then(|()| self.write_str("\n"));
    }

    /// Appends an `earlier` dump, after an empty line.
    pub(crate) fn append(&mut self, earlier: &Self) {
        let _ = self
            .write_bytes(b"\n")
            .and_then(|()| self.write_bytes(&earlier.0));
    }

    fn write_bytes(&mut self, bytes: &[u8]) -> fmt::Result {
        bytes
            .iter()
            .try_for_each(|&byte| self.0.push_within_capacity(byte))
            .map_err(|_| fmt::Error)
    }

    /// Hands a copy of the dump to `dev_coredumpv`. May sleep, and fails only for lack of memory.
    ///
    /// The kernel keeps one dump for each device, until it is dismissed or five minutes old. The
    /// new dump replaces the old one.
    pub(crate) fn publish(&self, device: &Device) -> Result {
        let mut copy = Self::with_capacity(self.0.len())?;
        copy.0.extend_from_slice(&self.0, GFP_KERNEL)?;
        let (data, len, _) = copy.0.into_raw_parts();
        // `Device` is a transparent wrapper.
        let device = core::ptr::from_ref(device).cast_mut().cast();
        // SAFETY: The device is borrowed.
        unsafe { bindings::rdma_rs_dev_coredump_put(device) };
        // SAFETY: The device is borrowed. By the type invariant `data` is from `vmalloc`. It has
        // `len` bytes, and the call takes it over.
        unsafe { bindings::rdma_rs_dev_coredumpv(device, data.cast(), len) };
        Ok(())
    }
}

impl Write for Coredump {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.write_bytes(text.as_bytes())
    }
}
