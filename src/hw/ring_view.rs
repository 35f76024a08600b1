// SPDX-License-Identifier: GPL-2.0

//! A ring in a process's memory, as the driver reads it many times a second.

use kernel::prelude::*;

use super::{
    words::Words,
    Geometry, //
};
use crate::rdma::umem::{
    Umem,
    UmemView, //
};

/// The pages of a ring. It may outlive the ring's queue.
pub(crate) struct RingView {
    pages: UmemView,
    depth: u32,
    /// The bytes in a slot.
    stride: u32,
}

impl RingView {
    /// Returns a view of the ring in `memory`. It may sleep, and fails as [`Umem::view`] does.
    pub(super) fn new(memory: &Umem, geometry: Geometry) -> Result<Self> {
        Ok(Self {
            pages: memory.view(geometry.bytes().try_into()?)?,
            depth: geometry.depth(),
            stride: 1 << geometry.stride_log2(),
        })
    }
}

impl Words for RingView {
    #[inline(always)]
    fn depth(&self) -> u32 {
        self.depth
    }

    #[inline(always)]
    fn slot(&self, slot: u32) -> impl Fn(usize) -> [u8; 8] {
        self.pages
            .four_words((slot as usize).wrapping_mul(self.stride as usize))
    }
}
