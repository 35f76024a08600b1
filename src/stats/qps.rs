// SPDX-License-Identifier: GPL-2.0

//! All the sets of a device, and the sweep that follows their values across wraps.

use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{
        Arc,
        Mutex, //
    },
};

use super::{
    columns::Columns,
    set::{
        QpSet,
        QpSource, //
    },
    software::Context,
};
use crate::rdma::stats::Table;

/// The most QPs that one sweep asks about.
const SWEEP_BUDGET: usize = 256;

/// A member of a set: the set's id, and the member's slot.
type Position = (u32, usize);

struct List {
    sets: RBTree<u32, Arc<QpSet>>,
    /// Ids count up, so that no reader takes a new set for an old one that has fallen.
    last_id: u32,
    /// Where the next sweep starts.
    sweep: Position,
}

#[pin_data]
pub(super) struct Sets {
    #[pin]
    list: Mutex<List>,
    source: Arc<QpSource>,
}

impl Sets {
    pub(super) fn new(context: &Arc<Context>, columns: Columns) -> impl PinInit<Self, Error> + '_ {
        try_pin_init!(Self {
            list <- new_mutex!(List {
                sets: RBTree::new(),
                last_id: 0,
                sweep: (0, 0),
            }),
            source: QpSource::new(context, &columns)?,
        })
    }

    pub(super) fn table(&self) -> &Table {
        self.source.layout.listing.table()
    }

    /// Returns whether any value of a QP can wrap.
    pub(super) fn wrap(&self) -> bool {
        self.source.layout.columns.wrap()
    }

    pub(super) fn create(&self, optional: bool) -> Result<Arc<QpSet>> {
        let mut list = self.list.lock();
        // There are fewer sets than QPs, and so fewer than ids.
        let mut id = list.last_id.wrapping_add(1);
        while list.sets.get(&id).is_some() {
            id = id.wrapping_add(1);
        }
        let set = QpSet::new(&self.source, id, optional)?;
        list.sets
            .try_create_and_insert(id, set.clone(), GFP_KERNEL)?;
        list.last_id = id;
        Ok(set)
    }

    pub(super) fn destroy(&self, id: u32) {
        self.list.lock().sets.remove(&id);
    }

    fn first_from(&self, id: u32) -> Option<(u32, Arc<QpSet>)> {
        let list = self.list.lock();
        let cursor = list.sets.cursor_lower_bound(&id)?;
        let (&id, set) = cursor.current();
        Some((id, set.clone()))
    }

    /// Reads the QPs from `start` up to `end` while `budget` lasts. Returns where that ran out.
    fn sweep(&self, start: Position, end: Position, budget: &mut usize) -> Option<Position> {
        let mut next = start.0;
        while let Some((id, set)) = self.first_from(next).filter(|&(id, _)| id <= end.0) {
            let first = if id == start.0 { start.1 } else { 0 };
            let last = if id == end.0 { end.1 } else { usize::MAX };
            if let Some(slot) = set.sweep(first..last, budget) {
                return Some((id, slot));
            }
            next = id.checked_add(1)?;
        }
        None
    }

    /// Reads as many QPs as the budget allows, in turn. Returns whether there is a need to.
    pub(super) fn follow_wraps(&self) -> bool {
        if !self.wrap() {
            return false;
        }
        let start = self.list.lock().sweep;
        let mut budget = SWEEP_BUDGET;
        let stop = self
            .sweep(start, (u32::MAX, usize::MAX), &mut budget)
            .or_else(|| self.sweep((0, 0), start, &mut budget));
        let mut list = self.list.lock();
        list.sweep = stop.unwrap_or(start);
        !list.sets.is_empty()
    }
}
