// SPDX-License-Identifier: GPL-2.0

//! The QPs by number, and the sets that they are in.

use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::Arc, //
};

use super::{
    Failure,
    Field,
    Membership,
    Qp,
    Refresh,
    Sum,
    View, //
};
use crate::os::XArray;

/// The id of a pseudo-set of all QPs. It can be refreshed, but has no sum.
pub(crate) const EVERY_QP: u32 = 0;

/// An entry of [`Set::members`]. It takes no memory, and has the alignment that an XArray needs.
#[repr(align(4))]
struct Member;

/// A set of QPs, and the sum of what they counted as its members.
pub(crate) struct Set {
    sum: Arc<Sum>,
    /// The sum at the end of the last refresh that read every member.
    pub(crate) shown: KVec<u64>,
    /// How fresh `shown` is.
    pub(crate) refresh: Refresh,
    /// The QP numbers of the members.
    members: XArray<Member>,
    /// How many members there are.
    pub(crate) len: usize,
    /// The QP number at which the running refresh continues, or `None` once it has visited all.
    pub(super) next: Option<u32>,
}

impl Set {
    fn new(counters: usize, refresh: Refresh) -> Result<Self> {
        Ok(Self {
            sum: Sum::new(counters)?,
            shown: KVec::from_elem(0, counters, GFP_KERNEL)?,
            refresh,
            members: XArray::new()?,
            len: 0,
            next: None,
        })
    }
}

/// The sets by id, and the QPs.
pub(crate) struct Sets {
    pub(super) fields: KVec<Field>,
    sets: RBTree<u32, Set>,
    /// The QPs, by number.
    pub(crate) qps: XArray<Qp>,
    /// Ids count up, or a reader could take a new set for an old one whose counters have fallen.
    last_id: u32,
}

impl Sets {
    pub(super) fn new(fields: KVec<Field>) -> Result<Self> {
        let mut sets = RBTree::new();
        sets.try_create_and_insert(EVERY_QP, Set::new(0, Refresh::default())?, GFP_KERNEL)?;
        Ok(Self {
            fields,
            sets,
            qps: XArray::new()?,
            last_id: 0,
        })
    }

    /// Makes an empty set, and returns its id, which is not 0.
    pub(crate) fn create(&mut self, refresh: Refresh) -> Result<u32> {
        let mut ids = (1..=u32::MAX).map(|step| self.last_id.wrapping_add(step));
        let id = ids.find(|id| self.sets.get(id).is_none()).ok_or(ENOSPC)?;
        let set = Set::new(self.fields.len(), refresh)?;
        self.sets.try_create_and_insert(id, set, GFP_KERNEL)?;
        self.last_id = id;
        Ok(id)
    }

    /// Forgets a set. Its members keep their own records.
    pub(crate) fn destroy(&mut self, id: u32) {
        self.sets.remove(&id);
    }

    /// Returns the set with this id.
    pub(crate) fn get(&self, id: u32) -> Option<&Set> {
        self.sets.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: u32) -> Option<&mut Set> {
        self.sets.get_mut(&id)
    }

    /// Returns the lowest number of a member of set `id`, from `first` on.
    pub(crate) fn next_member(&self, id: u32, first: u32) -> Option<u32> {
        if id == EVERY_QP {
            return self.qps.find(first);
        }
        self.sets.get(&id)?.members.find(first)
    }

    /// Adds a QP that is in no set. The set gets its counts only after `begin_counting`.
    pub(super) fn join(&mut self, id: u32, number: u32) -> Result {
        let qp = self.qps.get_mut(number).ok_or(EINVAL)?;
        let set = self.sets.get_mut(&id).ok_or(EINVAL)?;
        let counts = KVec::from_elem(0, self.fields.len(), GFP_KERNEL)?;
        let membership = Membership {
            set: id,
            sum: set.sum.clone(),
            joined: u64::MAX,
            counts,
            is_exact: true,
        };
        let membership = KBox::new(membership, GFP_KERNEL)?;
        set.members.insert(number, Member)?;
        set.len += 1;
        qp.membership = Some(membership);
        Ok(())
    }

    /// Takes a QP out of its set, which keeps what it has counted up to its last sample.
    pub(crate) fn leave(&mut self, number: u32) -> Option<KBox<Membership>> {
        let qp = self.qps.get_mut(number)?;
        let mut left = qp.membership.take()?;
        left.is_exact &= !qp.has_doubt();
        if let Some(set) = self.sets.get_mut(&left.set) {
            set.members.remove(number);
            set.len -= 1;
        }
        Some(left)
    }

    /// Advances a set's refresh to the next member that needs a sample, and returns its number.
    pub(super) fn next_to_refresh(&mut self, id: u32) -> Option<u32> {
        let set = self.sets.get(&id)?;
        let needs_sample = |qp: &Qp| {
            let is_idle = id == EVERY_QP && !qp.may_have_counted();
            !is_idle && qp.is_present() && set.refresh.has_begun_after(qp.sampled)
        };
        let mut next = self.next_member(id, set.next?);
        while let Some(number) = next {
            if self.qps.get(number).is_some_and(needs_sample) {
                break;
            }
            next = self.next_member(id, number + 1);
        }
        self.sets.get_mut(&id)?.next = next;
        next
    }

    /// Fails a set's refresh, which then asks about no more members.
    pub(super) fn abandon(&mut self, id: u32, failure: Failure) {
        if let Some(set) = self.sets.get_mut(&id) {
            set.next = None;
            set.refresh.failure = Some(failure);
        }
    }

    /// Fails a set's refresh because one member was not read. The refresh of all QPs goes on, since
    /// each QP's job gains from its read.
    pub(super) fn miss_member(&mut self, id: u32, failure: Failure) {
        if id != EVERY_QP {
            return self.abandon(id, failure);
        }
        if let Some(set) = self.sets.get_mut(&id) {
            set.refresh.failure = Some(failure);
        }
    }

    /// Calls `visit` with the number of each QP and the QP.
    pub(super) fn for_each_qp(&mut self, mut visit: impl FnMut(u32, &mut Qp)) {
        let mut next = self.next_member(EVERY_QP, 0);
        while let Some(number) = next {
            if let Some(qp) = self.qps.get_mut(number) {
                visit(number, qp);
            }
            next = self.next_member(EVERY_QP, number + 1);
        }
    }

    /// Publishes a set's sums, once all its members have been read. A gauge gets the highest value.
    pub(super) fn publish(&mut self, id: u32, view: View) {
        let Some(set) = self.sets.get_mut(&id) else {
            return;
        };
        let totals = set.shown.iter_mut().zip(set.sum.values());
        for (index, ((shown, total), field)) in totals.zip(self.fields.iter()).enumerate() {
            let raw_values = || {
                let members = set.members.indices().filter_map(|qp| self.qps.get(qp));
                members.map(|qp| qp.record.value(index, View::Raw))
            };
            *shown = match view {
                _ if field.is_gauge => raw_values().max().unwrap_or(0),
                View::Total => total,
                View::Raw => raw_values().fold(0, u64::saturating_add),
            };
        }
    }
}
