// SPDX-License-Identifier: GPL-2.0

//! The containers of the `kernel` crate that the driver's I/O-free modules use, on top of `std`.
//!
//! A crate that has these at its root, and calls itself `kernel`, builds those modules unchanged.

pub(crate) mod prelude {
    use std::ops::{Deref, DerefMut};

    #[derive(Debug)]
    pub(crate) struct Error;
    pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;
    pub(crate) const EINVAL: Error = Error;
    pub(crate) const ENOMEM: Error = Error;
    pub(crate) const ENOSPC: Error = Error;
    pub(crate) const GFP_KERNEL: () = ();

    impl From<std::convert::Infallible> for Error {
        fn from(never: std::convert::Infallible) -> Self {
            match never {}
        }
    }

    pub(crate) struct KBox<T>(Box<T>);

    impl<T> KBox<T> {
        pub(crate) fn new(value: T, _flags: ()) -> Result<Self> {
            Ok(Self(Box::new(value)))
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

        pub(crate) fn push(&mut self, value: T, _flags: ()) -> Result {
            self.0.push(value);
            Ok(())
        }

        pub(crate) fn push_within_capacity(&mut self, value: T) -> Result {
            assert!(self.0.len() < self.0.capacity());
            self.push(value, GFP_KERNEL)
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

        pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
            self.0.values_mut()
        }

        pub(crate) fn keys(&self) -> impl Iterator<Item = &K> {
            self.0.keys()
        }
    }
}

pub(crate) mod sync {
    use std::{ops::Deref, rc::Rc};

    use super::prelude::{Error, Result};

    #[derive(Debug)]
    pub(crate) struct AllocError;

    impl From<AllocError> for Error {
        fn from(_: AllocError) -> Self {
            Error
        }
    }

    pub(crate) struct Arc<T: ?Sized>(Rc<T>);

    impl<T> Arc<T> {
        pub(crate) fn new(value: T, _flags: ()) -> Result<Self, AllocError> {
            Ok(Self(Rc::new(value)))
        }

        pub(crate) fn ptr_eq(this: &Self, other: &Self) -> bool {
            Rc::ptr_eq(&this.0, &other.0)
        }
    }

    impl<T> Clone for Arc<T> {
        fn clone(&self) -> Self {
            Self(self.0.clone())
        }
    }

    impl<T> Deref for Arc<T> {
        type Target = T;

        fn deref(&self) -> &T {
            &self.0
        }
    }

    pub(crate) mod atomic {
        use std::cell::Cell;

        pub(crate) struct Relaxed;
        pub(crate) struct Atomic<T>(Cell<T>);

        impl<T: Copy + PartialEq> Atomic<T> {
            pub(crate) fn new(value: T) -> Self {
                Self(Cell::new(value))
            }

            pub(crate) fn load(&self, _: Relaxed) -> T {
                self.0.get()
            }

            pub(crate) fn cmpxchg(&self, old: T, new: T, _: Relaxed) -> Result<T, T> {
                match self.0.get() {
                    found if found == old => Ok(self.0.replace(new)),
                    found => Err(found),
                }
            }
        }
    }
}
