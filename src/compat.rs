// SPDX-License-Identifier: GPL-2.0

//! All that differs between the versions of Linux that the driver builds for.
//!
//! `Kbuild` sets `linux_7_2` for that version. Both modules here have the same items.

#[cfg(not(linux_7_2))]
pub(crate) use newer::*;
#[cfg(linux_7_2)]
pub(crate) use older::*;

#[cfg(not(linux_7_2))]
mod newer {
    use kernel::{
        dma::Coherent,
        prelude::*, //
    };

    pub(crate) use kernel::auxiliary_device_table;
    pub(crate) use pin_init::raw_try_init;

    /// The type of the limits in `struct ib_device_attr`.
    pub(crate) type Limit = u32;

    /// The size of `phc_offset`, at the end of `struct ionic_ctx_resp`.
    pub(crate) const PHC_OFFSET_SIZE: usize = size_of::<u64>();

    /// Whether a verb that has no driver data refuses a call that brings some.
    pub(crate) const STRICT_USER_DATA: bool = true;

    /// Returns this module.
    pub(crate) fn this_module() -> &'static ThisModule {
        kernel::module::this_module::<crate::LocalModule>()
    }

    /// Returns where a device finds `memory`.
    pub(crate) fn dma_address(memory: &Coherent<[u8]>) -> u64 {
        memory.dma_address()
    }
}

#[cfg(linux_7_2)]
mod older {
    use kernel::{
        dma::Coherent,
        prelude::*, //
    };

    /// Declares a table of ids, with the arguments that later versions take.
    macro_rules! auxiliary_device_table {
        ($name:ident, $($rest:tt)*) => {
            kernel::auxiliary_device_table!($name, MODULE_TABLE, $($rest)*);
        };
    }
    pub(crate) use auxiliary_device_table;

    /// Runs `init` on `slot`.
    ///
    /// # Safety
    ///
    /// `slot` is valid, uninitialised memory that will not move. After an error it stays so.
    pub(crate) unsafe fn raw_try_init<T>(slot: *mut T, init: impl PinInit<T, Error>) -> Result {
        // SAFETY: The caller's promises are those that the initializer asks for.
        unsafe { init.__pinned_init(slot) }
    }

    /// The type of the limits in `struct ib_device_attr`.
    pub(crate) type Limit = c_int;

    /// This version's `struct ionic_ctx_resp` has no `phc_offset`.
    pub(crate) const PHC_OFFSET_SIZE: usize = 0;

    /// This core undoes a create by passing the create's own data to the destroy.
    pub(crate) const STRICT_USER_DATA: bool = false;

    /// Returns this module.
    pub(crate) fn this_module() -> &'static ThisModule {
        &crate::THIS_MODULE
    }

    /// Returns where a device finds `memory`.
    pub(crate) fn dma_address(memory: &Coherent<[u8]>) -> u64 {
        memory.dma_handle()
    }
}
