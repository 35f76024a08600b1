// SPDX-License-Identifier: GPL-2.0

//! Keys and flags of memory regions and windows.

/// The key that is never created, with which an address is a bus address.
pub(crate) const DMA_KEY: u32 = 0;

/// The key of region `index`. The `tag` tells its successive uses apart.
pub(crate) fn key(index: u32, tag: u8) -> u32 {
    index << 8 | u32::from(tag)
}

/// The region that `key` names.
pub(crate) fn index(key: u32) -> u32 {
    key >> 8
}

/// Flags of a region or a window.
pub(crate) mod flags {
    pub(crate) const LOCAL_WRITE: u16 = 1 << 0;
    pub(crate) const REMOTE_WRITE: u16 = 1 << 1;
    pub(crate) const REMOTE_READ: u16 = 1 << 2;
    pub(crate) const REMOTE_ATOMIC: u16 = 1 << 3;
    pub(crate) const WINDOW_BIND: u16 = 1 << 4;
    pub(crate) const ZERO_BASED: u16 = 1 << 5;
    /// Work requests may change the key's tag.
    pub(crate) const RETAG: u16 = 1 << 13;
    pub(crate) const WINDOW: u16 = 1 << 14;
    /// Work requests may invalidate the key.
    pub(crate) const INVALIDATE: u16 = 1 << 15;
}
