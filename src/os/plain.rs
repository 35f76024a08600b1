// SPDX-License-Identifier: GPL-2.0

//! Structs that are nothing but their bytes, so that a device or a process can supply them.
//!
//! `kernel::transmute` has the traits, but no safe way to implement them.

pub(crate) use kernel::transmute::{
    AsBytes,
    FromBytes, //
};

/// Declares a `repr(C)` struct that is [`AsBytes`] and [`FromBytes`].
///
/// The build fails if the struct has padding, or if a field lacks one of the traits. A field
/// takes no attribute but its documentation, since `cfg` could hide padding from that check.
macro_rules! plain_struct {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident {
        $($(#[doc = $doc:expr])* $field_visibility:vis $field:ident: $type:ty,)*
    }) => {
        $(#[$attribute])*
        #[repr(C)]
        $visibility struct $name {
            $($(#[doc = $doc])* $field_visibility $field: $type,)*
        }

        const _: () = assert!(size_of::<$name>() == 0 $(+ size_of::<$type>())*);

        #[allow(unsafe_code)]
        // SAFETY: Any bytes are valid for each field, and so for the struct.
        unsafe impl $crate::os::plain::FromBytes for $name
        where
            $($type: $crate::os::plain::FromBytes,)*
        {
        }

        #[allow(unsafe_code)]
        // SAFETY: All bytes of each field are initialised, and the assertion rules out padding.
        unsafe impl $crate::os::plain::AsBytes for $name
        where
            $($type: $crate::os::plain::AsBytes,)*
        {
        }
    };
}
pub(crate) use plain_struct;
