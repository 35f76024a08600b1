// SPDX-License-Identifier: GPL-2.0

//! Read-only files in debugfs whose text is made once, at the first read. An open file does not
//! keep the module loaded.
//!
//! A file of `kernel::debugfs` makes its text again each time that its buffer has to grow.

use core::{
    fmt::Write,
    ptr::NonNull, //
};

use kernel::{
    device::Device,
    error::from_result,
    fmt,
    prelude::*,
    sync::aref::ARef, //
};

use crate::bindings;

/// The text of a file. Writing may sleep.
#[derive(Default)]
pub(crate) struct Text(KVVec<u8>);

impl Text {
    /// Appends `text`, or fails for lack of memory.
    pub(crate) fn put(&mut self, text: fmt::Arguments<'_>) -> Result {
        self.write_fmt(text).map_err(|_| ENOMEM)
    }
}

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0
            .extend_from_slice(text.as_bytes(), GFP_KERNEL)
            .map_err(|_| fmt::Error)
    }
}

type Fill = KBox<dyn Fn(&mut Text) -> Result + Send + Sync>;

#[repr(C)]
struct File {
    raw: bindings::rdma_rs_snapshot_source,
    fill: Fill,
}

/// A directory at the top of debugfs. Dropping it waits for files that are being read.
///
/// Without debugfs it does nothing.
///
/// # Invariants
///
/// `raw` is from `debugfs_create_dir`, and only `files` are in it.
pub(crate) struct SnapshotDir {
    raw: *mut c_void,
    files: KVec<KBox<File>>,
    /// For each file, a dummy device that owns what debugfs has allocated.
    holders: KVec<ARef<Device>>,
}

// SAFETY: Any task may remove a directory, and each `Fill` is `Send`.
unsafe impl Send for SnapshotDir {}

impl SnapshotDir {
    /// Creates an empty directory. May sleep.
    pub(crate) fn new(name: &CStr) -> Self {
        // SAFETY: The call copies the name.
        let raw = unsafe { bindings::rdma_rs_debugfs_create_dir(name.as_char_ptr()) };
        // INVARIANT: The directory is new.
        Self {
            raw,
            files: KVec::new(),
            holders: KVec::new(),
        }
    }

    /// Adds a file whose text `fill` writes. May sleep, and fails only for lack of memory.
    pub(crate) fn add(
        &mut self,
        name: &CStr,
        fill: impl Fn(&mut Text) -> Result + Send + Sync + 'static,
    ) -> Result {
        let raw = bindings::rdma_rs_snapshot_source {
            fill: Some(fill_callback),
        };
        let file = KBox::new(
            File {
                raw,
                fill: KBox::new(fill, GFP_KERNEL)?,
            },
            GFP_KERNEL,
        )?;
        self.files.push(file, GFP_KERNEL)?;
        self.holders.reserve(1, GFP_KERNEL)?;
        let file = core::ptr::from_ref::<File>(self.files.last().ok_or(EINVAL)?);
        // SAFETY: By the type invariant the directory is ours. The boxed file stays where it is until
        // `drop` has removed the directory, and the call copies the name.
        let holder =
            unsafe { bindings::rdma_rs_snapshot_create(name.as_char_ptr(), self.raw, file.cast()) };
        let holder = NonNull::new(holder).ok_or(ENOMEM)?;
        // SAFETY: The call has given us its reference, and `Device` is a transparent wrapper.
        let holder = unsafe { ARef::from_raw(holder.cast()) };
        // This cannot fail, as the room is reserved.
        self.holders.push(holder, GFP_KERNEL)?;
        Ok(())
    }
}

impl Drop for SnapshotDir {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the directory is ours.
        unsafe { bindings::rdma_rs_debugfs_remove(self.raw) }
    }
}

/// # Safety
///
/// `source` is the first field of a live `File`, and `out` is lent to this call.
unsafe extern "C" fn fill_callback(
    source: *const bindings::rdma_rs_snapshot_source,
    out: *mut bindings::rdma_rs_snapshot,
) -> c_int {
    // SAFETY: The caller vouches for the file.
    let file = unsafe { &*source.cast::<File>() };
    // SAFETY: The caller lends `out`.
    let out = unsafe { &mut *out };
    from_result(|| {
        let mut text = Text::default();
        (file.fill)(&mut text)?;
        // seq_file takes a full buffer for one that has overflowed.
        text.0.reserve(1, GFP_KERNEL)?;
        (out.text, out.len, out.size) = text.0.into_raw_parts();
        Ok(0)
    })
}
