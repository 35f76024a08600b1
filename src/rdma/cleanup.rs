// SPDX-License-Identifier: GPL-2.0

//! The objects that are left when a process closes the device or dies, or when the device is
//! removed.
//!
//! The core destroys them one by one. A driver that can do better overrides
//! [`Operations::ufile_hw_cleanup`].
//!
//! C header: [`include/rdma/uverbs_types.h`](srctree/include/rdma/uverbs_types.h)

use core::{
    marker::PhantomData,
    ptr, //
};

use kernel::{
    error::VTABLE_DEFAULT_ERROR,
    prelude::*, //
};

use super::{
    cq::Cq,
    device::Device,
    mr::Mr,
    pd,
    qp::{
        self,
        Qp, //
    },
    restrack::Hidden, //
};
use crate::bindings;

/// The verb that comes before the core's own cleanup.
#[vtable]
pub(crate) trait Operations: qp::Operations {
    /// Lets the driver remove any of `objects` from the device early. Whatever this returns, the
    /// core then destroys each object as usual. The core calls it again if one of those destroys
    /// fails.
    fn ufile_hw_cleanup(&self, _objects: &UfileObjects<'_, Self>) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }
}

/// The objects of one context, newest first.
///
/// # Invariants
///
/// `ufile` is a file of a device of `T`, whose list of objects nobody changes during `'a`.
pub(crate) struct UfileObjects<'a, T: ?Sized> {
    ufile: *mut bindings::ib_uverbs_file,
    _device: PhantomData<&'a T>,
}

impl<T: Operations> UfileObjects<'_, T> {
    /// Returns the core's struct of each object with this `UVERBS_OBJECT_*`, which outlives `self`.
    fn of_kind(&self, kind: u32) -> impl Iterator<Item = *mut c_void> + '_ {
        let after = move |last| {
            // SAFETY: By the type invariant the list is fixed, and `last` is null or is in it.
            let next = unsafe { bindings::rdma_rs_next_uobject(self.ufile, last, kind) };
            ptr::NonNull::new(next)
        };
        let uobjects = core::iter::successors(after(ptr::null_mut()), move |it| after(it.as_ptr()));
        // SAFETY: The list keeps its members.
        uobjects.map(|uobject| unsafe { (*uobject.as_ptr()).object })
    }

    /// Returns the QPs, and takes each out of restrack. Only its destroy can then reach a QP.
    pub(crate) fn qps(&self) -> impl Iterator<Item = &T::Qp> {
        // SAFETY: By the type invariant the QP is ours, and the core is about to destroy it.
        self.of_kind(bindings::UVERBS_OBJECT_QP).map(|raw| unsafe {
            let raw = raw.cast::<bindings::ib_qp>();
            Hidden::new(&raw mut (*raw).res);
            &**Qp::<T>::from_raw(raw)
        })
    }

    /// Returns the regions, each with its PD.
    pub(crate) fn mrs(&self) -> impl Iterator<Item = (&T::Mr, &T::Pd)> {
        // SAFETY: By the type invariant the region is ours, and it keeps its PD.
        self.of_kind(bindings::UVERBS_OBJECT_MR).map(|raw| unsafe {
            let raw = raw.cast::<bindings::ib_mr>();
            let (_, pd) = pd::with_device::<T>((*raw).pd);
            (&**Mr::<T>::from_raw(raw), pd)
        })
    }

    /// Returns the CQs.
    pub(crate) fn cqs(&self) -> impl Iterator<Item = &T::Cq> {
        let cqs = self.of_kind(bindings::UVERBS_OBJECT_CQ);
        // SAFETY: By the type invariant the CQ is ours.
        cqs.map(|raw| unsafe { &**Cq::<T>::from_raw(raw.cast()) })
    }
}

pub(super) const fn add_operations<T: Operations>(ops: &mut bindings::ib_device_ops) {
    if T::HAS_UFILE_HW_CLEANUP {
        ops.ufile_hw_cleanup = Some(ufile_hw_cleanup_callback::<T>);
    }
}

/// # Safety
///
/// Only the core calls this, as `ufile_hw_cleanup`.
unsafe extern "C" fn ufile_hw_cleanup_callback<T: Operations>(
    ufile: *mut bindings::ib_uverbs_file,
) {
    // SAFETY: The file has a context during this call, and by the core's contract that is ours.
    let device = unsafe { Device::<T>::from_raw(bindings::rdma_rs_ufile_device(ufile)) };
    // INVARIANT: The core holds `hw_destroy_rwsem` for writing, which keeps out every verb.
    let objects = UfileObjects {
        ufile,
        _device: PhantomData,
    };
    // The core's destroy of each object repeats what has failed here.
    let _ = device.ufile_hw_cleanup(&objects);
}
