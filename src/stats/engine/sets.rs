// SPDX-License-Identifier: GPL-2.0

//! The QPs whose totals are kept, the sets, and the sums of what their members have counted.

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

/// The id of the set of all QPs whose totals are kept. Only its refresh has a use.
pub(crate) const EVERY_QP: u32 = 0;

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

/// A QP's time in one set.
pub(crate) struct Membership {
    set: u32,
    /// Its place in the set's list.
    index: u32,
    /// Samples up to this command may be from before it joined.
    joined: u64,
    /// The QP's totals at its first sample in the set. Once it has left, what it counted there.
    pub(crate) counts: KVec<u64>,
    /// No read at its bind, reset or unbind has failed.
    pub(crate) is_exact: bool,
}

/// A QP whose totals are kept. Moments are given as sequence numbers of commands.
pub(crate) struct Member {
    /// What it has counted since its creation, when the card's counters are 0.
    pub(crate) record: Record,
    pub(super) membership: Option<Membership>,
    /// It stays a member when it is in no set.
    pub(super) is_watched: bool,
    /// It is about to leave the card, so only its own verb asks about it.
    pub(crate) is_paused: bool,
    /// Its place in the lists of all members.
    index: u32,
    /// The last command that gave a sample, or 0.
    pub(super) sampled: u64,
    /// The last command that ended, and how.
    pub(super) ended: u64,
    pub(super) failure: Option<Failure>,
    /// The firmware may clear the values after any sample up to this one.
    pub(super) reset_until: u64,
}

impl Member {
    /// Returns whether it is in one of the core's sets.
    pub(crate) fn is_in_set(&self) -> bool {
        self.membership.is_some()
    }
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
    fn new(counters: usize, refresh: Refresh) -> Result<Self> {
        let zeros = || KVec::from_elem(0, counters, GFP_KERNEL);
        Ok(Self {
            running: zeros()?,
            shown: zeros()?,
            refresh,
            members: List::default(),
        })
    }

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
    /// The same QPs as in [`EVERY_QP`], in the same order, with the pass that follows wraps.
    pub(super) all: List,
    /// Ids count up, so that no reader takes a new set for an old one that has fallen.
    last_id: u32,
}

impl Sets {
    pub(super) fn new(fields: KVec<Field>) -> Result<Self> {
        let mut sets = RBTree::new();
        sets.try_create_and_insert(EVERY_QP, Set::new(0, Refresh::default())?, GFP_KERNEL)?;
        Ok(Self {
            fields,
            sets,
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
        let set = Set::new(self.fields.len(), refresh)?;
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
    pub(crate) fn member<R>(&self, qp: u32, visit: impl FnOnce(&mut Member) -> R) -> Option<R> {
        self.members.lock().get_mut(qp as usize).map(visit)
    }

    /// Makes `qp` a member, unless it is one.
    fn add(&mut self, qp: u32) -> Result {
        if self.member(qp, |_| ()).is_some() {
            return Ok(());
        }
        let member = Member {
            record: Record::new(&self.fields)?,
            membership: None,
            is_watched: false,
            is_paused: false,
            index: self.all.qps.len() as u32,
            sampled: 0,
            ended: 0,
            failure: None,
            reset_until: 0,
        };
        let member = KBox::new(member, GFP_KERNEL)?;
        let mut lists = [
            &mut self.sets.get_mut(&EVERY_QP).ok_or(EINVAL)?.members,
            &mut self.all,
        ];
        for list in &mut lists {
            list.qps.reserve(1, GFP_KERNEL)?;
        }
        self.members.lock().store(qp as usize, member, GFP_KERNEL)?;
        for list in lists {
            list.qps.push_within_capacity(qp)?;
        }
        Ok(())
    }

    /// Forgets `qp` if it is neither watched nor in a set, and returns whether it did.
    pub(super) fn remove_if_unused(&mut self, qp: u32) -> bool {
        let unused = self.member(qp, |it| {
            (!it.is_watched && !it.is_in_set()).then_some(it.index)
        });
        let Some(index) = unused.flatten() else {
            return false;
        };
        self.members.lock().remove(qp as usize);
        if let Some(every) = self.sets.get_mut(&EVERY_QP) {
            every.members.remove(index, qp);
        }
        if let Some(moved) = self.all.remove(index, qp) {
            self.member(moved, |moved| moved.index = index);
        }
        true
    }

    /// Keeps the totals of `qp`, in a set or not.
    pub(crate) fn watch(&mut self, qp: u32) -> Result {
        self.add(qp)?;
        self.member(qp, |member| member.is_watched = true);
        Ok(())
    }

    /// Adds `qp`, which is in no set. It counts there from its first sample after command `joined`.
    pub(super) fn join(&mut self, id: u32, qp: u32, joined: u64) -> Result {
        let counts = KVec::from_elem(0, self.fields.len(), GFP_KERNEL)?;
        self.sets
            .get_mut(&id)
            .ok_or(EINVAL)?
            .members
            .qps
            .reserve(1, GFP_KERNEL)?;
        self.add(qp)?;
        let qps = &mut self.sets.get_mut(&id).ok_or(EINVAL)?.members.qps;
        let membership = Membership {
            set: id,
            index: qps.len() as u32,
            joined,
            counts,
            is_exact: true,
        };
        qps.push_within_capacity(qp)?;
        self.member(qp, |member| member.membership = Some(membership));
        Ok(())
    }

    pub(super) fn leave(&mut self, qp: u32) -> Option<Membership> {
        let left = self.member(qp, |member| {
            let mut left = member.membership.take()?;
            if member.sampled > left.joined {
                for (index, count) in left.counts.iter_mut().enumerate() {
                    *count = member
                        .record
                        .value(index, View::Total)
                        .saturating_sub(*count);
                }
            }
            Some(left)
        })??;
        let set = self.sets.get_mut(&left.set);
        if let Some(moved) = set.and_then(|set| set.members.remove(left.index, qp)) {
            self.member(moved, |moved| {
                moved
                    .membership
                    .iter_mut()
                    .for_each(|it| it.index = left.index)
            });
        }
        Some(left)
    }

    /// Adds what command `sequence` has read of `qp`. Returns how many values fell unannounced.
    pub(super) fn sample(&mut self, qp: u32, sequence: u64, block: &[u8]) -> u64 {
        let mut members = self.members.lock();
        let Some(member) = members.get_mut(qp as usize) else {
            return 0;
        };
        let last = core::mem::replace(&mut member.sampled, sequence);
        let sample = match last <= member.reset_until {
            true => Sample::MayBeCleared,
            false => Sample::Next,
        };
        let counting = member.membership.as_ref().filter(|it| last > it.joined);
        let set = counting.and_then(|it| self.sets.get_mut(&it.set));
        let sums = set.map_or(&mut [][..], |set| &mut set.running);
        let falls = member.record.add(&self.fields, block, sample, sums);

        let is_first = |it: &&mut Membership| (last..sequence).contains(&it.joined);
        if let Some(membership) = member.membership.as_mut().filter(is_first) {
            member.record.skip_unreadable(&self.fields, block);
            for (index, count) in membership.counts.iter_mut().enumerate() {
                *count = member.record.value(index, View::Total);
            }
        }
        falls
    }

    /// Returns the next member of a set's refresh, and whether its last sample is older than that.
    pub(super) fn peek(&self, id: u32) -> Option<(u32, bool)> {
        let set = self.sets.get(&id)?;
        let qp = set.members.peek()?;
        let is_old = self.member(qp, |it| {
            !it.is_paused && set.refresh.has_begun_after(it.sampled)
        });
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
