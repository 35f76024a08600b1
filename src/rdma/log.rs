// SPDX-License-Identifier: GPL-2.0

//! Messages that carry the name of an RDMA device.
//!
//! Get a [`Log`] from `Registration::log`, and call [`Log::print`]. A verb that refuses its
//! arguments returns [`Log::invalid`], so that dynamic debug can show the reason.

use core::ptr::NonNull;

use kernel::{
    device,
    fmt,
    prelude::*,
    str::CString,
    sync::aref::ARef, //
};

use crate::{
    bindings,
    os::DebugMessage, //
};

/// The level of a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Level {
    /// `ibdev_err`.
    Err,
    /// `ibdev_warn`.
    Warn,
    /// `ibdev_notice`.
    Notice,
    /// `ibdev_info`.
    Info,
}

/// Prints messages for one `struct ib_device`, also after it is unregistered.
///
/// Printing does not sleep. Dropping a `Log` may.
///
/// # Invariants
///
/// The device is the `dev` of an `ib_device` whose `dev.parent`, if any, is `_parent`.
#[derive(Clone)]
pub(crate) struct Log {
    device: ARef<device::Device>,
    _parent: Option<ARef<device::Device>>,
}

impl Log {
    /// Takes references to a device and to its parent, whose name is in each message too.
    ///
    /// # Safety
    ///
    /// `raw` is registered, or `ib_register_device` or `ib_unregister_device` is running for it.
    pub(super) unsafe fn from_raw(raw: *mut bindings::ib_device) -> Self {
        // SAFETY: The registration holds a reference to the device, and keeps its parent.
        unsafe {
            let device = bindings::rdma_rs_device_of(raw);
            let parent = (*device).parent;
            // INVARIANT: Nothing changes the parent of an `ib_device`.
            Self {
                device: device::Device::get_device(device),
                _parent: NonNull::new(parent).map(|it| device::Device::get_device(it.as_ptr())),
            }
        }
    }

    /// Returns the `ib_device`. It and its parent stay allocated for as long as `self` lives.
    fn as_raw(&self) -> *mut bindings::ib_device {
        // `Device` is a transparent wrapper.
        let device = core::ptr::from_ref(&*self.device).cast_mut().cast();
        // SAFETY: By the type invariant the device is in an `ib_device`.
        unsafe { bindings::rdma_rs_device_to_ibdev(device) }
    }

    /// Returns the name that the device has now. May sleep, and fails only for lack of memory.
    pub(crate) fn name(&self) -> Result<CString> {
        // SAFETY: The device is allocated. A rename rewrites this array in place, so the copy is
        // volatile, and at worst a mix of two names.
        let name = unsafe { (&raw const (*self.as_raw()).name).read_volatile() };
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(name.try_into()?)
    }

    /// Prints `message` as one line.
    pub(crate) fn print(&self, level: Level, message: fmt::Arguments<'_>) {
        let device = self.as_raw();
        let format = c"%pA\n".as_char_ptr();
        let message = (&raw const message).cast::<c_void>();
        // SAFETY: The device and its parent are allocated. `%pA` takes a pointer to `fmt::Arguments`.
        unsafe {
            match level {
                Level::Err => bindings::ibdev_err(device, format, message),
                Level::Warn => bindings::ibdev_warn(device, format, message),
                Level::Notice => bindings::ibdev_notice(device, format, message),
                Level::Info => bindings::ibdev_info(device, format, message),
            }
        }
    }

    /// Prints `message` as one line, if dynamic debug has switched it on.
    pub(crate) fn debug(&self, message: DebugMessage<'_>) {
        if message.site.is_on() {
            let text = (&raw const message.text).cast();
            // SAFETY: The site is static, and the device and its parent are allocated. The last
            // argument is a pointer to `fmt::Arguments`.
            unsafe { bindings::rdma_rs_ibdev_dbg(message.site.as_raw(), self.as_raw(), text) };
        }
    }

    /// Prints `reason` as [`Log::debug`] does, and returns `EINVAL`.
    #[cold]
    pub(crate) fn invalid(&self, reason: DebugMessage<'_>) -> Error {
        self.debug(reason);
        EINVAL
    }
}
