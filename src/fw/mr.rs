// SPDX-License-Identifier: GPL-2.0

//! Keys and flags of memory regions and windows.

/// The key that is never created, with which an address is a DMA address.
/// C: `IONIC_DMA_LKEY`.
pub(crate) const DMA_LKEY: u32 = 0;

/// C: `IONIC_MRID_INDEX_SHIFT`.
const INDEX_SHIFT: u32 = 8;

/// Returns the key of region `index`. The `tag` tells its successive uses apart.
pub(crate) fn key(index: u32, tag: u8) -> u32 {
    index << INDEX_SHIFT | u32::from(tag)
}

/// Returns the region that `key` names.
pub(crate) fn index(key: u32) -> u32 {
    key >> INDEX_SHIFT
}

/// Flags of a region or a window.
pub(crate) mod flags {
    /// C: `IONIC_MRF_LOCAL_WRITE`.
    pub(crate) const LOCAL_WRITE: u16 = 1 << 0;
    /// C: `IONIC_MRF_REMOTE_WRITE`.
    pub(crate) const REMOTE_WRITE: u16 = 1 << 1;
    /// C: `IONIC_MRF_REMOTE_READ`.
    pub(crate) const REMOTE_READ: u16 = 1 << 2;
    /// C: `IONIC_MRF_REMOTE_ATOMIC`.
    pub(crate) const REMOTE_ATOMIC: u16 = 1 << 3;
    /// C: `IONIC_MRF_MW_BIND`.
    pub(crate) const MW_BIND: u16 = 1 << 4;
    /// C: `IONIC_MRF_ZERO_BASED`.
    pub(crate) const ZERO_BASED: u16 = 1 << 5;
    /// Work requests may change the key's tag.
    /// C: `IONIC_MRF_UKEY_EN`.
    pub(crate) const UKEY_EN: u16 = 1 << 13;
    /// C: `IONIC_MRF_IS_MW`.
    pub(crate) const IS_MW: u16 = 1 << 14;
    /// Work requests may invalidate the key.
    /// C: `IONIC_MRF_INV_EN`.
    pub(crate) const INV_EN: u16 = 1 << 15;
}
