// SPDX-License-Identifier: GPL-2.0

//! The sets, their members, and the sums of what those have counted.

use kernel::{
    prelude::*,
    rbtree::RBTree,
    xarray::{
        AllocKind,
        XArray, //
    },
};

use super::{
    commands::Failure,
    Field,
    Record,
    Refresh,
    Sample,
    View, //
};

/// The numbers of some QPs, and how far a pass over them has got.
///
/// A pass goes from the end, and a removal moves only the last QP. So no QP that stays is missed.
#[derive(Default)]
pub(super) struct List {
    pub(super) qps: KVVec<u32>,
    /// How many the pass has yet to visit.
    pub(super) left: usize,
}

impl List {
    pub(super) fn peek(&self) -> Option<u32> {
        self.qps.get(self.left.checked_sub(1)?).copied()
    }

    /// Removes `qp` from `index`, and returns the QP that has moved there.
    fn remove(&mut self, index: u32, qp: u32) -> Option<u32> {
        let index = index as usize;
        self.qps.get(index).filter(|&&found| found == qp)?;
        let last = self.qps.pop()?;
        self.left = self.left.min(self.qps.len());
        *self.qps.get_mut(index)? = last;
        Some(last)
    }
}

/// A QP in a set. Moments are given as sequence numbers of commands.
pub(crate) struct Member {
    /// What it has counted since it joined.
    pub(crate) record: Record,
    /// No read at its bind, reset or unbind has failed.
    pub(crate) is_exact: bool,
    set: u32,
    /// Its places in the lists of its set and of all members.
    indices: [u32; 2],
    /// The last command that gave a sample, or 0.
    pub(super) sampled: u64,
    /// The last command that ended, and how.
    pub(super) ended: u64,
    pub(super) failure: Option<Failure>,
    /// The firmware may clear the values after any sample up to this one.
    pub(super) reset_until: u64,
}

/// A sum over members that come and go. Each rise is added at once, so a member leaves it behind.
pub(crate) struct Set {
    running: KVec<u64>,
    /// The sums at the end of the last refresh that read every member.
    pub(crate) shown: KVec<u64>,
    pub(crate) refresh: Refresh,
    pub(super) members: List,
}

impl Set {
    /// Returns the numbers of the QPs in the set.
    pub(crate) fn qps(&self) -> &[u32] {
        &self.members.qps
    }
}

pub(crate) struct Sets {
    pub(super) fields: KVec<Field>,
    sets: RBTree<u32, Set>,
    /// By QP number.
    members: Pin<KBox<XArray<KBox<Member>>>>,
    pub(super) all: List,
    /// Ids count up, so that no reader takes a new set for an old one that has fallen.
    last_id: u32,
}

impl Sets {
    pub(super) fn new(fields: KVec<Field>) -> Result<Self> {
        Ok(Self {
            fields,
            sets: RBTree::new(),
            members: KBox::pin_init(XArray::new(AllocKind::Alloc), GFP_KERNEL)?,
            all: List::default(),
            last_id: 0,
        })
    }

    /// Makes an empty set, and returns its id, which is not 0.
    pub(crate) fn create(&mut self, refresh: Refresh) -> Result<u32> {
        let mut ids = (1..=u32::MAX).map(|step| self.last_id.wrapping_add(step));
        let id = ids.find(|id| *id != 0 && self.sets.get(id).is_none());
        let id = id.ok_or(ENOSPC)?;
        let zeros = || KVec::from_elem(0, self.fields.len(), GFP_KERNEL);
        let set = Set {
            running: zeros()?,
            shown: zeros()?,
            refresh,
            members: List::default(),
        };
        self.sets.try_create_and_insert(id, set, GFP_KERNEL)?;
        self.last_id = id;
        Ok(id)
    }

    /// Forgets a set. Any members go on counting for themselves.
    pub(crate) fn destroy(&mut self, id: u32) {
        self.sets.remove(&id);
    }

    pub(crate) fn get(&self, id: u32) -> Option<&Set> {
        self.sets.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: u32) -> Option<&mut Set> {
        self.sets.get_mut(&id)
    }

    /// Calls `visit`, which must not sleep, if `qp` is a member.
    pub(super) fn member<R>(&self, qp: u32, visit: impl FnOnce(&mut Member) -> R) -> Option<R> {
        self.members.lock().get_mut(qp as usize).map(visit)
    }

    /// Adds `qp`, which is in no set. It counts from its first sample.
    pub(crate) fn join(&mut self, id: u32, qp: u32) -> Result {
        let mut lists = [
            &mut self.sets.get_mut(&id).ok_or(EINVAL)?.members,
            &mut self.all,
        ];
        let member = Member {
            record: Record::new(&self.fields)?,
            is_exact: true,
            set: id,
            indices: lists.each_ref().map(|list| list.qps.len() as u32),
            sampled: 0,
            ended: 0,
            failure: None,
            reset_until: 0,
        };
        let member = KBox::new(member, GFP_KERNEL)?;
        for list in &mut lists {
            list.qps.reserve(1, GFP_KERNEL)?;
        }
        self.members.lock().store(qp as usize, member, GFP_KERNEL)?;
        for list in lists {
            list.qps.push_within_capacity(qp)?;
        }
        Ok(())
    }

    pub(super) fn leave(&mut self, qp: u32) -> Option<KBox<Member>> {
        let member = self.members.lock().remove(qp as usize)?;
        let [in_set, in_all] = member.indices;
        let set = self.sets.get_mut(&member.set);
        if let Some(moved) = set.and_then(|set| set.members.remove(in_set, qp)) {
            self.member(moved, |moved| moved.indices[0] = in_set);
        }
        if let Some(moved) = self.all.remove(in_all, qp) {
            self.member(moved, |moved| moved.indices[1] = in_all);
        }
        Some(member)
    }

    /// Adds what command `sequence` has read of `qp`. Returns how many values fell unannounced.
    pub(super) fn sample(&mut self, qp: u32, sequence: u64, block: &[u8]) -> u64 {
        let mut members = self.members.lock();
        let Some(member) = members.get_mut(qp as usize) else {
            return 0;
        };
        let sample = match core::mem::replace(&mut member.sampled, sequence) {
            0 => Sample::Baseline,
            last if last <= member.reset_until => Sample::MayBeCleared,
            _ => Sample::Next,
        };
        let set = self.sets.get_mut(&member.set);
        let sums = set.map_or(&mut [][..], |set| &mut set.running);
        member.record.add(&self.fields, block, sample, sums)
    }

    /// Returns the next member of a set's refresh, and whether its last sample is older than that.
    pub(super) fn peek(&self, id: u32) -> Option<(u32, bool)> {
        let set = self.sets.get(&id)?;
        let qp = set.members.peek()?;
        let is_old = self.member(qp, |it| set.refresh.has_begun_after(it.sampled));
        Some((qp, is_old == Some(true)))
    }

    pub(super) fn advance(&mut self, id: u32) {
        if let Some(set) = self.sets.get_mut(&id) {
            set.members.left -= 1;
        }
    }

    /// Fails a set's refresh, which then asks about no more members.
    pub(super) fn abandon(&mut self, id: u32, failure: Failure) {
        if let Some(set) = self.sets.get_mut(&id) {
            (set.members.left, set.refresh.failure) = (0, Some(failure));
        }
    }

    /// Shows the sums of a set whose members have all just been read.
    pub(super) fn publish(&mut self, id: u32, view: View) {
        let Some(set) = self.sets.get_mut(&id) else {
            return;
        };
        if view == View::Total {
            return set.shown.copy_from_slice(&set.running);
        }
        set.shown.fill(0);
        for &qp in set.members.qps.iter() {
            if let Some(member) = self.members.lock().get(qp as usize) {
                for (index, sum) in set.shown.iter_mut().enumerate() {
                    *sum = sum.saturating_add(member.record.value(index, view));
                }
            }
        }
    }
}
