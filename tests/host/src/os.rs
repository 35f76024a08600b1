// SPDX-License-Identifier: GPL-2.0

//! Stands in for `src/os` where `src/fw` is built for the host. Layouts get zerocopy's traits too.

#![allow(dead_code, reason = "each crate that has this file uses a part")]

pub(crate) mod endian {
    pub(crate) use zerocopy::{big_endian as be, little_endian as le};
}

pub(crate) mod plain {
    use zerocopy::{Immutable, IntoBytes, KnownLayout};

    pub(crate) trait AsBytes {
        fn as_bytes(&self) -> &[u8];
    }

    impl<T: IntoBytes + Immutable> AsBytes for T {
        fn as_bytes(&self) -> &[u8] {
            IntoBytes::as_bytes(self)
        }
    }

    pub(crate) trait FromBytes:
        zerocopy::FromBytes + KnownLayout + Immutable + Sized
    {
        fn from_bytes(bytes: &[u8]) -> Option<&Self> {
            Self::ref_from_bytes(bytes).ok()
        }

        fn from_bytes_copy(bytes: &[u8]) -> Option<Self> {
            Self::read_from_bytes(bytes).ok()
        }

        fn from_bytes_prefix(bytes: &[u8]) -> Option<(&Self, &[u8])> {
            Self::ref_from_prefix(bytes).ok()
        }
    }

    impl<T: zerocopy::FromBytes + KnownLayout + Immutable> FromBytes for T {}

    macro_rules! plain_struct {
        ($definition:item) => {
            #[derive(
                zerocopy_derive::FromBytes,
                zerocopy_derive::IntoBytes,
                zerocopy_derive::Immutable,
                zerocopy_derive::KnownLayout,
            )]
            #[repr(C)]
            $definition
        };
    }
    pub(crate) use plain_struct;
}

/// A cgroup as the numbers on the way to it. Each is its own id, and tests say which are removed.
#[derive(Clone)]
pub(crate) struct Cgroup {
    pub(crate) path: Vec<u64>,
    pub(crate) removed: std::rc::Rc<std::cell::RefCell<Vec<u64>>>,
}

impl Cgroup {
    pub(crate) fn ancestor(&self, level: u32) -> Option<Self> {
        Some(Self {
            path: self.path.get(..level as usize)?.to_vec(),
            removed: self.removed.clone(),
        })
    }

    pub(crate) fn id(&self) -> u64 {
        self.path.last().copied().unwrap_or(0)
    }

    pub(crate) fn is_removed(&self) -> bool {
        self.removed.borrow().contains(&self.id())
    }
}

pub(crate) struct XArray<T>(std::collections::BTreeMap<u32, T>);

impl<T> XArray<T> {
    pub(crate) fn new() -> Result<Self, std::convert::Infallible> {
        Ok(Self(Default::default()))
    }

    pub(crate) fn insert(&mut self, index: u32, value: T) -> Result<(), std::convert::Infallible> {
        assert!(self.0.insert(index, value).is_none(), "{index} is busy");
        Ok(())
    }

    pub(crate) fn remove(&mut self, index: u32) -> Option<T> {
        self.0.remove(&index)
    }

    pub(crate) fn get(&self, index: u32) -> Option<&T> {
        self.0.get(&index)
    }

    pub(crate) fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.0.get_mut(&index)
    }

    pub(crate) fn find(&self, first: u32) -> Option<u32> {
        Some(*self.0.range(first..).next()?.0)
    }

    pub(crate) fn indices(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.keys().copied()
    }
}
