// SPDX-License-Identifier: GPL-2.0

//! The RDMA core as safe Rust, for a RoCEv2 device with one port.
//!
//! To write a driver, declare a type for the device and implement the `Operations` trait of each
//! module here for it. Each trait names the driver's data for one kind of object, and has the verbs
//! of `struct ib_device_ops` for that kind. A verb with a default body is optional, and stays NULL
//! unless the driver overrides it. Then pass the device to [`Registration::new`].
//! `samples/rdma_null/device.rs` is a whole driver that has only the required verbs.
//!
//! The core allocates most objects. The driver's data is built behind the core's struct, and is
//! dropped there when the core destroys the object.
//!
//! The core does not serialise verbs, so they take shared references. They may sleep unless their
//! documentation says otherwise.
//!
//! # The core's contract
//!
//! The safety comments in this module rely on these promises of the RDMA core:
//!
//! - The core passes only objects that this driver created on the same device, in allocations of
//!   the size that `struct ib_device_ops` names. The comments call such an object *ours*.
//! - The core keeps those objects, their parents and the other arguments valid during the call.
//! - The core makes no call on an object after a successful destroy. It makes none during the
//!   destroy either, once the callback has made the object `restrack::Hidden`.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

/// Declares an enum whose values are constants of the core.
macro_rules! core_enum {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $raw:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[allow(clippy::enum_variant_names, reason = "the names are C's")]
        #[repr(u8)]
        pub(crate) enum $name {
            $(
                #[doc = concat!("`", stringify!($raw), "`.")]
                $variant = bindings::$raw as u8,
            )*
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
pub(crate) mod cleanup;
pub(crate) mod counter;
pub(crate) mod cq;
pub(crate) mod device;
pub(crate) mod dmabuf;
pub(crate) mod event;
mod hw_stats;
pub(crate) mod log;
mod mad;
pub(crate) mod mmap;
pub(crate) mod mr;
pub(crate) mod mw;
mod object;
pub(crate) mod pd;
pub(crate) mod port;
pub(crate) mod qp;
pub(crate) mod qp_attr;
pub(crate) mod read_buffer;
mod registration;
pub(crate) mod restrack;
mod revocable;
pub(crate) mod stats;
mod sysfs;
pub(crate) mod ucontext;
mod udata;
pub(crate) mod umem;
pub(crate) mod wc;
pub(crate) mod wr;

pub(crate) use registration::{
    Config,
    Registration, //
};

/// The number of the only port.
pub(crate) const PORT: u32 = 1;
