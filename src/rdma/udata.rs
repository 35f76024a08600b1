// SPDX-License-Identifier: GPL-2.0

//! The driver's part of a verb that a process makes, as the core passes it to a callback.

use kernel::{
    error::to_result,
    prelude::*, //
};

use crate::{
    bindings,
    compat, //
};

/// Fills `request` from the process. Fails with `EOPNOTSUPP` if the process has sent more than
/// zeros after the request.
///
/// # Safety
///
/// `udata` is null, or belongs to a verb that the current task is making.
pub(super) unsafe fn read(udata: *mut bindings::ib_udata, request: &mut [u8]) -> Result {
    if udata.is_null() {
        return Ok(());
    }
    let start = request.as_mut_ptr().cast();
    // SAFETY: The caller vouches for `udata`, and the call writes no more than the given length.
    to_result(unsafe { bindings::rdma_rs_udata_read(udata, start, request.len()) })
}

/// Gives `response` to the process, and clears the rest of the process's buffer.
///
/// # Safety
///
/// `udata` is null, or belongs to a verb that the current task is making.
pub(super) unsafe fn write(udata: *mut bindings::ib_udata, response: &[u8]) -> Result {
    if udata.is_null() {
        return Ok(());
    }
    let start = response.as_ptr().cast();
    // SAFETY: The caller vouches for `udata`, and the call reads no more than the given length.
    to_result(unsafe { bindings::rdma_rs_udata_write(udata, start, response.len()) })
}

/// Refuses a verb that brings data for the driver. A newer provider may rely on that refusal.
///
/// # Safety
///
/// `udata` is null, or belongs to a verb that the current task is making.
pub(super) unsafe fn expect_no_request(udata: *mut bindings::ib_udata) -> Result {
    if !compat::STRICT_USER_DATA {
        return Ok(());
    }
    // SAFETY: The caller vouches for `udata`.
    unsafe { read(udata, &mut []) }
}

/// Refuses data as [`expect_no_request`] does, and clears the verb's buffer for a response.
///
/// # Safety
///
/// `udata` is null, or belongs to a verb that the current task is making.
pub(super) unsafe fn expect_no_data(udata: *mut bindings::ib_udata) -> Result {
    if !compat::STRICT_USER_DATA {
        return Ok(());
    }
    // SAFETY: The caller vouches for `udata`.
    unsafe {
        read(udata, &mut [])?;
        write(udata, &[])
    }
}

/// Returns whether a destroy is a verb of a process, which keeps the object after an error.
///
/// The core also destroys objects for the kernel, for a process that has gone, and to undo a
/// create. In those cases nobody can handle an error.
///
/// # Safety
///
/// The core has passed `udata` to the running destroy callback of the object whose `uobject` this is.
pub(super) unsafe fn may_refuse_destroy(
    udata: *mut bindings::ib_udata,
    uobject: *mut bindings::ib_uobject,
) -> bool {
    // SAFETY: A `udata` that is not null is part of a bundle, and the core holds the `uobject`.
    !udata.is_null()
        && !uobject.is_null()
        && unsafe {
            bindings::rdma_rs_udata_has_call(udata)
                && bindings::rdma_rs_uobject_is_committed(uobject)
        }
}
