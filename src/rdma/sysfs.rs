// SPDX-License-Identifier: GPL-2.0

//! The files in a device's sysfs directory by which tools tell what it is, and `rings`.
//!
//! The registration adds them, with the texts of its `Config` and the `hw_ver` of `query_device`.

use core::{
    marker::PhantomData,
    ptr, //
};

use kernel::prelude::*;

use super::{
    device,
    read_buffer::ReadBuffer, //
};
use crate::{
    bindings,
    compat::{
        self,
        Show, //
    },
};

const fn read_only(name: &'static CStr, show: Show) -> bindings::device_attribute {
    let mut attribute: bindings::device_attribute = pin_init::zeroed();
    attribute.attr.name = kernel::str::as_char_ptr_in_const_context(name);
    attribute.attr.mode = 0o444;
    compat::set_show(&mut attribute, show);
    attribute
}

// These are mutable because lockdep keeps a key in each attribute. Rust only takes their addresses.
static mut HW_REV: bindings::device_attribute = read_only(c"hw_rev", hw_rev_callback);
static mut HCA_TYPE: bindings::device_attribute = read_only(c"hca_type", hca_type_callback);
static mut BOARD_ID: bindings::device_attribute = read_only(c"board_id", board_id_callback);

static mut ATTRIBUTES: [*mut bindings::attribute; 4] = [
    (&raw mut HW_REV).cast(),
    (&raw mut HCA_TYPE).cast(),
    (&raw mut BOARD_ID).cast(),
    ptr::null_mut(),
];

/// The files of a device whose driver is `T`.
struct Files<T>(PhantomData<T>);

impl<T: device::Operations> Files<T> {
    const RINGS: &'static kernel::bindings::bin_attribute = &{
        let mut file: kernel::bindings::bin_attribute = pin_init::zeroed();
        file.attr.name = kernel::str::as_char_ptr_in_const_context(c"rings");
        file.attr.mode = 0o444;
        file.read = Some(rings_callback::<T>);
        file
    };

    const BINARY: &'static [*const kernel::bindings::bin_attribute] = &[Self::RINGS, ptr::null()];

    const GROUP: &'static bindings::attribute_group = &{
        assert!(core::mem::offset_of!(bindings::device_attribute, attr) == 0);
        let mut group: bindings::attribute_group = pin_init::zeroed();
        group.__bindgen_anon_2.attrs = (&raw mut ATTRIBUTES).cast();
        if T::HAS_READ_RINGS {
            group.bin_attrs = Self::BINARY.as_ptr();
        }
        group
    };
}

/// Returns the files, for `ib_device_ops::device_group`.
pub(super) fn group<T: device::Operations>() -> *const bindings::attribute_group {
    Files::<T>::GROUP
}

/// # Safety
///
/// Only sysfs calls this, on a device that has the [`group`] of `T`.
unsafe extern "C" fn rings_callback<T: device::Operations>(
    _: *mut kernel::bindings::file,
    object: *mut bindings::kobject,
    _: *const kernel::bindings::bin_attribute,
    buffer: *mut c_char,
    offset: bindings::loff_t,
    length: usize,
) -> isize {
    // SAFETY: The object is that of a device of `T`, and unregistering waits for sysfs readers.
    let device = unsafe { device::Device::<T>::from_raw(bindings::rdma_rs_kobj_to_ibdev(object)) };
    // SAFETY: sysfs lends a buffer of that length.
    let bytes = unsafe { core::slice::from_raw_parts_mut(buffer.cast(), length) };
    let mut out = ReadBuffer::new(bytes);
    kernel::error::from_result(|| {
        device.read_rings(offset.try_into()?, &mut out)?;
        Ok(out.length() as isize)
    })
}

/// # Safety
///
/// Only sysfs calls this, on a device that has [`group`].
unsafe extern "C" fn hw_rev_callback(
    device: *mut bindings::device,
    _: *mut bindings::device_attribute,
    page: *mut c_char,
) -> isize {
    // SAFETY: Unregistering waits for sysfs readers. The core fills `attrs` before it adds the
    // file, `page` is a sysfs buffer, and the argument fits the format.
    unsafe {
        let revision = (*bindings::rdma_rs_device_to_ibdev(device)).attrs.hw_ver;
        bindings::sysfs_emit(page, c"0x%x\n".as_char_ptr(), revision) as isize
    }
}

/// # Safety
///
/// Only sysfs calls this, on a device that has [`group`].
unsafe extern "C" fn hca_type_callback(
    device: *mut bindings::device,
    _: *mut bindings::device_attribute,
    page: *mut c_char,
) -> isize {
    const { assert!(bindings::IB_DEVICE_NODE_DESC_MAX == 64) };
    // SAFETY: Unregistering waits for sysfs readers. `page` is a sysfs buffer, and the format
    // stops at the array's end.
    unsafe {
        let text = &raw const (*bindings::rdma_rs_device_to_ibdev(device)).node_desc;
        bindings::sysfs_emit(page, c"%.64s\n".as_char_ptr(), text) as isize
    }
}

/// # Safety
///
/// Only sysfs calls this, on a device that has [`group`].
unsafe extern "C" fn board_id_callback(
    device: *mut bindings::device,
    _: *mut bindings::device_attribute,
    page: *mut c_char,
) -> isize {
    // SAFETY: Unregistering waits for sysfs readers, and only a `Registration` uses this group.
    // `page` is a sysfs buffer, and the argument fits the format.
    unsafe {
        let id = &device::from_raw(bindings::rdma_rs_device_to_ibdev(device))
            .state
            .board_id;
        bindings::sysfs_emit(page, c"%s\n".as_char_ptr(), id.as_char_ptr()) as isize
    }
}
