// SPDX-License-Identifier: GPL-2.0

//! The parts of an `auxiliary::Driver` that differ by version.

#[cfg(not(before_7_3))]
pub(crate) use kernel::auxiliary_device_table;

/// Declares a table of ids, with the arguments that later versions take.
#[cfg(before_7_3)]
macro_rules! older_device_table {
    ($name:ident, $($rest:tt)*) => {
        kernel::auxiliary_device_table!($name, MODULE_TABLE, $($rest)*);
    };
}
#[cfg(before_7_3)]
pub(crate) use older_device_table as auxiliary_device_table;

/// Declares the `probe` of a driver that is its own data. `$new` takes the bound device.
macro_rules! auxiliary_probe {
    ($new:path) => {
        #[cfg(not(before_7_2))]
        type Data<'bound> = Self;

        #[cfg(not(before_7_2))]
        fn probe<'bound>(
            device: &'bound kernel::auxiliary::Device<kernel::device::Core<'_>>,
            _info: &'bound Self::IdInfo,
        ) -> impl PinInit<Self, Error> + 'bound {
            $new(device)
        }

        #[cfg(before_7_2)]
        fn probe(
            device: &kernel::auxiliary::Device<kernel::device::Core>,
            _info: &Self::IdInfo,
        ) -> impl PinInit<Self, Error> {
            $new(device)
        }
    };
}
pub(crate) use auxiliary_probe;
