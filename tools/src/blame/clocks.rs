// SPDX-License-Identifier: GPL-2.0

//! How far the clocks of an attempt's hosts differ.
//!
//! To connect a QP, its owner needs the number of the other. So each end was created before the other
//! was connected, which bounds the difference of their clocks from both sides.

use std::{cmp::Reverse, collections::BinaryHeap};

use foldhash::{HashMap, HashMapExt};

use super::{
    attempt::Attempt,
    cluster::{time, Cluster, End, HostId},
};

/// A time after all others.
pub const NEVER: i64 = 1 << 50;
/// How far two clocks are taken to differ at most, if no connection shows that they differ at all.
pub const DEFAULT_OFFSET_MS: i64 = 2500;
/// For the drift of a clock since its connections were made.
const DRIFT_MS: i64 = 20;

/// The least and the most by which one clock can be ahead of another, in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Offset {
    pub least: i64,
    pub most: i64,
}

impl Offset {
    pub const NONE: Self = Self::within(0);
    const DEFAULT: Self = Self::within(DEFAULT_OFFSET_MS);
    const UNKNOWN: Self = Self::within(NEVER);

    const fn within(ms: i64) -> Self {
        Self {
            least: -ms,
            most: ms,
        }
    }

    /// Returns how far the clock of `far` is ahead of that of `near`, by their connection alone.
    pub fn of_connection(cluster: &Cluster<'_>, near: &End, far: &End) -> Self {
        if cluster[near.port].host == cluster[far.port].host {
            return Self::NONE;
        }
        if time(near.qp.connected_at) == 0 || time(far.qp.connected_at) == 0 {
            return Self::DEFAULT;
        }
        let least = time(far.qp.created_at) - time(near.qp.connected_at);
        let most = time(far.qp.connected_at) - time(near.qp.created_at);
        // A QP can be connected again, or a clock be set, so the bounds may cross.
        Self {
            least: least.min(most) - DRIFT_MS,
            most: least.max(most) + DRIFT_MS,
        }
    }

    pub fn middle(self) -> i64 {
        self.least + self.width() / 2
    }

    fn width(self) -> i64 {
        self.most - self.least
    }

    fn may_be_none(self) -> bool {
        (self.least..=self.most).contains(&0)
    }

    /// Returns what two bounds on one offset say together. If they contradict, either may hold.
    fn and(self, other: Self) -> Self {
        let least = self.least.max(other.least);
        let most = self.most.min(other.most);
        if least <= most {
            return Self { least, most };
        }
        Self {
            least: self.least.min(other.least),
            most: self.most.max(other.most),
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            least: (self.least + other.least).max(-NEVER),
            most: (self.most + other.most).min(NEVER),
        }
    }
}

pub struct Clocks {
    /// For each host, the offset of each host that it is connected to.
    neighbours: HashMap<HostId, HashMap<HostId, Offset>>,
    /// Whether no connection shows that any clocks differ.
    may_agree: bool,
}

impl Clocks {
    pub fn new(attempt: &Attempt<'_>) -> Self {
        let cluster = attempt.cluster;
        let mut neighbours: HashMap<HostId, HashMap<HostId, Offset>> = HashMap::new();
        for near in attempt.ends() {
            if let Some(far) = cluster.far(near) {
                let offset = Offset::of_connection(cluster, near, far);
                let own = neighbours.entry(cluster[near.port].host).or_default();
                let known = own.entry(cluster[far.port].host).or_insert(offset);
                *known = known.and(offset);
            }
        }
        let mut offsets = neighbours.values().flat_map(HashMap::values);
        let may_agree = offsets.all(|it| it.may_be_none());
        Self {
            neighbours,
            may_agree,
        }
    }

    /// Returns the likeliest value of `offset`. Clocks are usually synchronised, and the middle of the
    /// bounds is far from 0 if one rank has started later than another.
    pub fn likeliest(&self, offset: Offset) -> i64 {
        if self.may_agree {
            0
        } else {
            offset.middle()
        }
    }

    /// Returns how far each host's clock is ahead of that of `origin`, by the way with the least doubt.
    pub fn from(&self, origin: HostId) -> impl Fn(HostId) -> Offset {
        let mut found: HashMap<HostId, Offset> = HashMap::new();
        found.insert(origin, Offset::NONE);
        let mut queue = BinaryHeap::from([(Reverse(0), origin)]);
        while let Some((Reverse(width), host)) = queue.pop() {
            let offset = found[&host];
            if width > offset.width() {
                continue;
            }
            for (&next, &step) in self.neighbours.get(&host).into_iter().flatten() {
                let sum = offset.plus(step);
                if found.get(&next).is_none_or(|it| sum.width() < it.width()) {
                    found.insert(next, sum);
                    queue.push((Reverse(sum.width()), next));
                }
            }
        }
        let limit = match self.may_agree {
            true => Offset::DEFAULT,
            false => Offset::UNKNOWN,
        };
        move |host| found.get(&host).map_or(limit, |it| it.and(limit))
    }
}
