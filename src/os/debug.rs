// SPDX-License-Identifier: GPL-2.0

//! Messages that dynamic debug can switch on one by one. The `kernel` crate's macros lack that.

use kernel::{
    fmt,
    prelude::*,
    str::as_char_ptr_in_const_context,
    types::Opaque, //
};

use crate::bindings;

/// Formats a [`DebugMessage`], and gives it a line of its own in `/proc/dynamic_debug/control`.
///
/// A module that uses it can `deny` unsafe code, but not `forbid` it: `link_section` counts as such.
macro_rules! debug_fmt {
    ($format:tt $($arguments:tt)*) => {
        $crate::os::DebugMessage {
            site: {
                #[allow(unsafe_code)]
                #[cfg_attr(CONFIG_DYNAMIC_DEBUG, link_section = "__dyndbg")]
                static SITE: $crate::os::DebugSite = $crate::os::DebugSite::new(
                    kernel::c_str!(module_path!()),
                    kernel::c_str!(file!()),
                    line!(),
                    kernel::c_str!($format),
                );
                &SITE
            },
            text: kernel::prelude::fmt!($format $($arguments)*),
        }
    };
}
pub(crate) use debug_fmt;

/// What [`debug_fmt`] makes.
#[derive(Clone, Copy)]
pub(crate) struct DebugMessage<'a> {
    /// Where the message is in the source.
    pub(crate) site: &'static DebugSite,
    /// The message's text.
    pub(crate) text: fmt::Arguments<'a>,
}

/// `struct _ddebug`. bindgen's has bit fields, which a constant cannot set.
#[repr(C, align(8))]
struct Descriptor {
    module: *const c_char,
    function: *const c_char,
    file: *const c_char,
    format: *const c_char,
    /// From the lowest bit: 18 for the line, 6 for the class and 8 for the flags.
    bits: u32,
    /// A static key that is off. No branch uses it.
    #[cfg(CONFIG_JUMP_LABEL)]
    key: [usize; 2],
}

static_assert!(size_of::<Descriptor>() == bindings::RDMA_RS_SIZEOF_DDEBUG);
static_assert!(cfg!(target_endian = "little"));

/// `_DPRINTK_CLASS_DFLT`, at its place in [`Descriptor::bits`].
const NO_CLASS: u32 = 0x3f << 18;

/// A place in the source that prints a debug message.
#[repr(transparent)]
pub(crate) struct DebugSite(Opaque<Descriptor>);

// SAFETY: Only C reads and writes the descriptor, as it does those of its own messages.
unsafe impl Sync for DebugSite {}

impl DebugSite {
    /// For [`debug_fmt`]. The message starts switched off.
    pub(crate) const fn new(
        function: &'static CStr,
        file: &'static CStr,
        line: u32,
        format: &'static CStr,
    ) -> Self {
        Self(Opaque::new(Descriptor {
            module: crate::__LOG_PREFIX.as_ptr(),
            function: as_char_ptr_in_const_context(function),
            file: as_char_ptr_in_const_context(file),
            format: as_char_ptr_in_const_context(format),
            bits: NO_CLASS | (line % (1 << 18)),
            #[cfg(CONFIG_JUMP_LABEL)]
            key: [0; 2],
        }))
    }

    /// Returns whether the message is switched on.
    pub(crate) fn is_on(&self) -> bool {
        // SAFETY: `new` made a whole descriptor, and the call reads its flags.
        unsafe { bindings::rdma_rs_debug_is_on(self.as_raw()) }
    }

    /// Returns the `struct _ddebug`.
    pub(crate) fn as_raw(&self) -> *mut c_void {
        self.0.get().cast()
    }
}
