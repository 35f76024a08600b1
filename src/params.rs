// SPDX-License-Identifier: GPL-2.0

//! The module's version and parameters, which `bindings/module.c` declares.

use kernel::{
    prelude::*,
    time::Delta, //
};

use crate::bindings;

/// Returns the version that `debian/changelog` gives.
pub(crate) fn version() -> &'static CStr {
    // SAFETY: The call returns a string literal of this module.
    unsafe { CStr::from_char_ptr(bindings::ionic_rs_version()) }
}

fn value(which: bindings::ionic_rs_parameter) -> u32 {
    // SAFETY: Every caller passes a value of the C enum.
    unsafe { bindings::ionic_rs_parameter_value(which) }
}

/// Returns whether the firmware's counters are shown as they are.
pub(crate) fn raw_counters() -> bool {
    value(bindings::IONIC_RS_RAW_COUNTERS) != 0
}

/// Returns how long the firmware may leave a command unanswered. Root can change it at any time.
pub(crate) fn admin_timeout() -> Delta {
    Delta::from_millis(value(bindings::IONIC_RS_ADMIN_TIMEOUT_MS).into())
}

/// Returns how long a starting card may leave a command unanswered. The limit is short, because
/// giving up harms no QP, and an unbind waits for the attempt.
pub(crate) fn start_timeout() -> Delta {
    admin_timeout().min(Delta::from_secs(5))
}

/// Returns whether a stopped device is to come back. Root can change that at any time.
pub(crate) fn recover() -> bool {
    value(bindings::IONIC_RS_RECOVER) != 0
}

/// Returns whether totals by job and by peer are kept. Root can change that at any time.
pub(crate) fn job_totals() -> bool {
    value(bindings::IONIC_RS_JOB_TOTALS) != 0
}
