// SPDX-License-Identifier: GPL-2.0

//! The driver's own fields in `rdma resource show -dd`.
//!
//! Override `fill_res_qp_entry`, `fill_res_cq_entry` or `fill_res_mr_entry`, and put each field in
//! [`DriverAttrs`]. These run only for the host's root, and for the object's own user if the
//! caller's PID namespace has the object's process. An entry must fit one netlink message of about
//! 3,700 bytes, or the listing never ends. A destroy callback first makes its object [`Hidden`].
//!
//! C header: [`include/rdma/restrack.h`](srctree/include/rdma/restrack.h)

use kernel::{
    fmt,
    prelude::*,
    str::CString, //
};

use super::object::errno;
use crate::{
    bindings,
    os, //
};

/// What a field takes beside its name and its text, at most.
const FIELD_OVERHEAD: usize = 24;
/// The fields' share of a message. The rest is for the core's attributes and for one more number.
const FIELDS_LENGTH: usize = 3300;

/// The `RDMA_NLDEV_ATTR_DRIVER` of one object.
///
/// Each method fails with `EMSGSIZE` if the message is full. The core then asks again with a new one.
///
/// # Invariants
///
/// `message` is lent to this value.
pub(crate) struct DriverAttrs {
    message: *mut bindings::sk_buff,
    /// The object's process in the caller's PID namespace, or 0.
    pid: u32,
    /// How many bytes the fields so far take, at most.
    length: usize,
}

fn fits(status: c_int) -> Result {
    if status != 0 {
        return Err(Error::from_errno(-(bindings::EMSGSIZE as c_int)));
    }
    Ok(())
}

impl DriverAttrs {
    /// Returns whether the entry fits one message with another number, whose name has up to 48
    /// bytes.
    pub(crate) fn has_room(&self) -> bool {
        self.length <= FIELDS_LENGTH
    }

    /// Adds `pid`: the id of the object's process in the caller's namespace, if it has one there.
    pub(crate) fn put_pid(&mut self) -> Result {
        self.put_unless_zero(c"pid", self.pid.into())
    }

    /// Adds a number unless it is 0. Fails as [`Self::put_text`] does.
    pub(crate) fn put_unless_zero(&mut self, name: &CStr, value: u64) -> Result {
        if value == 0 {
            return Ok(());
        }
        self.put_u64(name, value)
    }

    /// Adds a number. Fails as [`Self::put_text`] does.
    pub(crate) fn put_u64(&mut self, name: &CStr, value: u64) -> Result {
        // `rdma -j` cuts a driver's number to an `int`, and prints a text whole.
        if c_int::try_from(value).is_err() {
            return self.put_text(name, fmt!("{}", value));
        }
        self.length += FIELD_OVERHEAD + name.count_bytes();
        // SAFETY: By the type invariant the message is ours. The call copies the name.
        fits(unsafe { bindings::rdma_nl_put_driver_u64(self.message, name.as_char_ptr(), value) })
    }

    /// Adds a text, which `rdma` prints as it is. May sleep, and also fails for lack of memory.
    pub(crate) fn put_text(&mut self, name: &CStr, text: fmt::Arguments<'_>) -> Result {
        let text = CString::try_from_fmt(text)?;
        self.length += FIELD_OVERHEAD + name.count_bytes() + text.count_bytes();
        // SAFETY: By the type invariant the message is ours. The call copies both strings.
        fits(unsafe {
            bindings::rdma_nl_put_driver_string(
                self.message,
                name.as_char_ptr(),
                text.as_char_ptr(),
            )
        })
    }
}

/// Returns whether a caller may know about an object, whose process has the id `pid` in the caller's
/// namespace, or 0. The containers of different tenants often run under one user id.
pub(crate) fn may_know(is_host_root: bool, is_own: bool, pid: u32) -> bool {
    is_host_root || is_own && pid != 0
}

/// Runs the body of a `fill_res_*_entry` callback, if the caller may know about the object.
/// `former_pid` is asked if the core has no id of the object's process.
///
/// # Safety
///
/// The core has passed `message` and the object of `entry` to that callback, which is running.
pub(super) unsafe fn fill(
    message: *mut bindings::sk_buff,
    entry: *mut bindings::rdma_restrack_entry,
    former_pid: impl FnOnce() -> u32,
    body: impl FnOnce(&mut DriverAttrs) -> Result,
) -> c_int {
    // SAFETY: The caller keeps the entry alive, and the entry holds the task whose pid the call
    // reads.
    let mut pid = unsafe { bindings::rdma_rs_restrack_pid(entry) };
    if pid == 0 {
        pid = former_pid();
    }
    // SAFETY: The caller keeps the entry alive, and the entry holds the task whose user the call
    // reads.
    let is_own = unsafe { bindings::rdma_rs_restrack_is_own(entry) };
    if !may_know(os::is_host_root(), is_own, pid) {
        return 0;
    }
    errno(|| {
        // SAFETY: The caller lends the message.
        let nest = unsafe { bindings::rdma_rs_nest_start_driver(message) };
        fits(nest.is_null().into())?;
        // INVARIANT: The caller lends the message.
        body(&mut DriverAttrs {
            message,
            pid,
            length: 0,
        })?;
        // SAFETY: `nest` was started in this message.
        unsafe { bindings::rdma_rs_nest_end(message, nest) };
        Ok(())
    })
}

/// An object that netlink cannot reach, so that no listing, query or bind runs during its destroy.
///
/// # Invariants
///
/// The pointer is to the restrack entry of an object that outlives this value. It is `None` if the
/// core has already taken the object out of restrack.
pub(super) struct Hidden(Option<*mut bindings::rdma_restrack_entry>);

impl Hidden {
    /// Waits until netlink is done with the object.
    ///
    /// # Safety
    ///
    /// `entry` belongs to an object whose destroy callback or `ufile_hw_cleanup` is running. The
    /// result is dropped before that callback returns.
    pub(super) unsafe fn new(entry: *mut bindings::rdma_restrack_entry) -> Self {
        // SAFETY: The core changes the entry only before and after that callback.
        let was_visible = unsafe { bindings::rdma_rs_restrack_hide(entry) };
        if !was_visible {
            return Self(None);
        }
        // INVARIANT: The core frees the object only after that callback.
        Self(Some(entry))
    }

    /// Puts an object back into restrack, after its destroy has failed.
    pub(super) fn show(self) {
        if let Some(entry) = self.0 {
            // SAFETY: By the type invariant the entry is alive, and `new` has deleted it.
            unsafe { bindings::rdma_rs_restrack_show(entry) }
        }
    }
}
