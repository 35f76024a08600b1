// SPDX-License-Identifier: GPL-2.0

//! Where a process is in the tree of cgroups, and whose records are dropped when there is no more
//! room. The host tests build this file too.
//!
//! The driver does not know which cgroup is a job's. So it makes room by going down the tree, each
//! time into the child that has the most items. A job that makes more cgroups then only displaces
//! its own items.

use crate::os::Cgroup;

/// No scheduler has its jobs below this level.
const LEVELS: usize = 8;

/// The ids of a cgroup's ancestors from level 1 down, then its own, and then zeros.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lineage([u64; LEVELS]);

impl Lineage {
    pub(super) fn of(cgroup: &Cgroup) -> Self {
        let mut ids = [0; LEVELS];
        for (level, id) in (1..).zip(&mut ids) {
            *id = cgroup.ancestor(level).map_or(0, |ancestor| ancestor.id());
        }
        Self(ids)
    }

    /// Returns a lineage for the module called `name`, as if the kernel had a cgroup with a child
    /// for each module.
    pub(super) fn of_module(name: &[u8]) -> Self {
        let mut ids = [0; LEVELS];
        ids[0] = u64::MAX;
        ids[1] = name
            .iter()
            .fold(0, |id, &byte| id.rotate_left(7) ^ u64::from(byte));
        Self(ids)
    }

    /// Returns the lineage of the ancestor at `level`.
    pub(super) fn cut(mut self, level: usize) -> Self {
        self.0.iter_mut().skip(level).for_each(|id| *id = 0);
        self
    }

    /// Returns the level of the deepest common ancestor of this cgroup and `other`.
    pub(super) fn shared_level(&self, other: &Self) -> usize {
        let pairs = self.0.iter().zip(&other.0);
        pairs.take_while(|&(a, b)| a == b && *a != 0).count()
    }

    pub(super) fn level(&self) -> usize {
        self.shared_level(self)
    }
}

/// Returns the items of the most crowded cgroup. `items` must be sorted by their `lineage`. Among
/// children with equally many items, the one with the highest `rank` is chosen. The descent ends
/// above a child that has fewer than `least` items.
pub(super) fn most_crowded<T, K: Ord>(
    mut items: &[T],
    least: usize,
    lineage: impl Fn(&T) -> &Lineage,
    rank: impl Fn(&[T]) -> K,
) -> &[T] {
    for level in 0..LEVELS {
        let children = items.chunk_by(|a, b| lineage(a).0[level] == lineage(b).0[level]);
        let fullest = children.max_by_key(|child| (child.len(), rank(child)));
        match fullest {
            Some(child) if child.len() >= least => items = child,
            _ => break,
        }
    }
    items
}
