// SPDX-License-Identifier: GPL-2.0

//! The RDMA core as safe Rust, for a RoCEv2 device with one port.
//!
//! A driver implements [`Driver`] and one `Operations` trait for each kind of object, and keeps a
//! [`Registration`]. The core allocates most objects; the driver's data is built in place behind
//! the core's struct, and dropped there when the core destroys the object.
//!
//! The core serialises nothing, so operations take `&self`. They may sleep unless they say
//! otherwise.
//!
//! Callbacks rely on this contract of the core, which their safety comments call *the core's
//! contract*: it passes only objects that this driver's operations created on the same device, in
//! allocations of the size that the table of operations names; it keeps them, their parents and the
//! other arguments valid during the call; and it destroys an object once, after all other calls on
//! it have returned.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

/// Declares an enum whose values are constants of the core.
macro_rules! core_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $raw:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub(crate) enum $name {
            $($(#[$variant_doc])* $variant = bindings::$raw as u8,)*
        }

        $(const _: () = assert!(bindings::$raw <= 0xff);)*

        impl TryFrom<u32> for $name {
            type Error = Error;

            fn try_from(raw: u32) -> Result<Self> {
                match raw {
                    $(bindings::$raw => Ok(Self::$variant),)*
                    _ => Err(EINVAL),
                }
            }
        }
    };
}

pub(crate) mod ah;
pub(crate) mod completion;
pub(crate) mod context;
pub(crate) mod cq;
pub(crate) mod device;
mod gate;
pub(crate) mod mad;
pub(crate) mod mmap;
pub(crate) mod mr;
pub(crate) mod mw;
mod object;
pub(crate) mod pd;
mod port;
pub(crate) mod qp;
pub(crate) mod qp_attributes;
pub(crate) mod request;
pub(crate) mod stats;
mod sysfs;
pub(crate) mod umem;

pub(crate) use device::{
    Driver,
    Registration, //
};

/// The number of the only port.
pub(crate) const PORT: u32 = 1;
