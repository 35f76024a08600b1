// SPDX-License-Identifier: GPL-2.0

//! The containers of the `kernel` crate that the driver's I/O-free modules use, on top of `std`.
//!
//! A crate that has these at its root, and calls itself `kernel`, builds those modules unchanged.

pub(crate) mod prelude {
    use std::ops::{Deref, DerefMut};
    pub(crate) use std::pin::Pin;

    #[derive(Debug)]
    pub(crate) struct Error;
    pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;
    pub(crate) const EINVAL: Error = Error;
    pub(crate) const ENOMEM: Error = Error;
    pub(crate) const ENOSPC: Error = Error;
    pub(crate) const GFP_KERNEL: () = ();

    pub(crate) struct KBox<T>(Box<T>);

    impl<T> KBox<T> {
        pub(crate) fn new(value: T, _flags: ()) -> Result<Self> {
            Ok(Self(Box::new(value)))
        }

        pub(crate) fn pin_init(value: T, flags: ()) -> Result<Pin<Self>>
        where
            T: Unpin,
        {
            Self::new(value, flags).map(Pin::new)
        }
    }

    impl<T> Deref for KBox<T> {
        type Target = T;

        fn deref(&self) -> &T {
            &self.0
        }
    }

    impl<T> DerefMut for KBox<T> {
        fn deref_mut(&mut self) -> &mut T {
            &mut self.0
        }
    }

    pub(crate) struct KVec<T>(pub(crate) Vec<T>);
    pub(crate) type KVVec<T> = KVec<T>;

    impl<T> KVec<T> {
        pub(crate) fn new() -> Self {
            Self(Vec::new())
        }

        pub(crate) fn with_capacity(count: usize, _flags: ()) -> Result<Self> {
            Ok(Self(Vec::with_capacity(count)))
        }

        pub(crate) fn from_elem(value: T, count: usize, _flags: ()) -> Result<Self>
        where
            T: Clone,
        {
            Ok(Self(vec![value; count]))
        }

        pub(crate) fn reserve(&mut self, more: usize, _flags: ()) -> Result {
            self.0.reserve(more);
            Ok(())
        }

        pub(crate) fn push(&mut self, value: T, _flags: ()) -> Result {
            self.0.push(value);
            Ok(())
        }

        pub(crate) fn push_within_capacity(&mut self, value: T) -> Result {
            assert!(self.0.len() < self.0.capacity());
            self.push(value, GFP_KERNEL)
        }

        pub(crate) fn pop(&mut self) -> Option<T> {
            self.0.pop()
        }

        pub(crate) fn remove(&mut self, index: usize) -> Result<T> {
            Ok(self.0.remove(index))
        }

        pub(crate) fn retain(&mut self, keep: impl FnMut(&mut T) -> bool) {
            self.0.retain_mut(keep);
        }
    }

    impl<T> Default for KVec<T> {
        fn default() -> Self {
            Self::new()
        }
    }

    impl<T> Deref for KVec<T> {
        type Target = [T];

        fn deref(&self) -> &[T] {
            &self.0
        }
    }

    impl<T> DerefMut for KVec<T> {
        fn deref_mut(&mut self) -> &mut [T] {
            &mut self.0
        }
    }
}

pub(crate) mod rbtree {
    use std::collections::BTreeMap;

    use super::prelude::Result;

    pub(crate) struct RBTree<K, V>(BTreeMap<K, V>);

    impl<K: Ord, V> RBTree<K, V> {
        pub(crate) fn new() -> Self {
            Self(BTreeMap::new())
        }

        pub(crate) fn try_create_and_insert(&mut self, key: K, value: V, _flags: ()) -> Result {
            self.0.insert(key, value);
            Ok(())
        }

        pub(crate) fn get(&self, key: &K) -> Option<&V> {
            self.0.get(key)
        }

        pub(crate) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
            self.0.get_mut(key)
        }

        pub(crate) fn remove(&mut self, key: &K) -> Option<V> {
            self.0.remove(key)
        }
    }
}

pub(crate) mod xarray {
    use std::{
        cell::{RefCell, RefMut},
        collections::BTreeMap,
    };

    use super::prelude::{KBox, Result};

    pub(crate) enum AllocKind {
        Alloc,
    }

    /// Panics where the kernel's spinlock would deadlock.
    pub(crate) struct XArray<T>(RefCell<BTreeMap<usize, T>>);
    pub(crate) struct Guard<'a, T>(RefMut<'a, BTreeMap<usize, T>>);

    impl<T> XArray<T> {
        pub(crate) fn new(_: AllocKind) -> Self {
            Self(RefCell::default())
        }

        pub(crate) fn lock(&self) -> Guard<'_, T> {
            Guard(self.0.borrow_mut())
        }
    }

    impl<T> Guard<'_, KBox<T>> {
        pub(crate) fn get(&self, index: usize) -> Option<&T> {
            self.0.get(&index).map(|value| &**value)
        }

        pub(crate) fn get_mut(&mut self, index: usize) -> Option<&mut T> {
            self.0.get_mut(&index).map(|value| &mut **value)
        }

        pub(crate) fn store(&mut self, index: usize, value: KBox<T>, _flags: ()) -> Result {
            self.0.insert(index, value);
            Ok(())
        }

        pub(crate) fn remove(&mut self, index: usize) -> Option<KBox<T>> {
            self.0.remove(&index)
        }
    }
}
