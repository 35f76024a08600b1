// SPDX-License-Identifier: GPL-2.0

//! The rails of an attempt: the sets of cards that talk to each other.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
};

use foldhash::HashMap;

use super::{attempt::Attempt, cluster::PortId, flows::Trouble, sets::Sets};

/// Returns the cards of each rail, in order.
pub fn rails(attempt: &Attempt<'_>) -> Vec<Vec<PortId>> {
    let ports: Vec<PortId> = attempt.ports.union(&attempt.missing).copied().collect();
    let places: HashMap<PortId, u32> = ports.iter().copied().zip(0..).collect();
    let mut sets = Sets::new(ports.len());
    for end in attempt.ends() {
        if let Some(&far) = places.get(&end.far_port) {
            sets.join(places[&end.port], far);
        }
    }
    let mut rails: BTreeMap<u32, Vec<PortId>> = BTreeMap::new();
    for (place, &port) in (0..).zip(&ports) {
        rails.entry(sets.root(place)).or_default().push(port);
    }
    rails.into_values().collect()
}

/// Returns each rail that has troubles, with those.
pub fn by_rail<'a, 't>(
    attempt: &Attempt<'a>,
    troubles: &'t mut [Trouble<'a>],
) -> Vec<(Vec<PortId>, &'t [Trouble<'a>])> {
    if troubles.is_empty() {
        return Vec::new();
    }
    let mut rails = rails(attempt);
    let places = rails.iter().enumerate();
    let places = places.flat_map(|(place, rail)| rail.iter().map(move |&port| (port, place)));
    let places: HashMap<PortId, usize> = places.collect();
    let place = |trouble: &Trouble<'a>| places[&trouble.witness.port];
    troubles.sort_unstable_by_key(|it| (place(it), it.witness.port, it.witness.qp.qpn));
    let groups = troubles.chunk_by(|a, b| place(a) == place(b));
    groups
        .map(|group| (take(&mut rails[place(&group[0])]), group))
        .collect()
}

impl Attempt<'_> {
    /// Returns whether the cards without a snapshot can all be those of one host, among several that
    /// have one. A host has one card on each rail.
    pub fn lacks_one_host(&self) -> bool {
        if self.missing.is_empty() || self.hosts.len() < 2 {
            return false;
        }
        rails(self).iter().all(|rail| {
            let missing = rail.iter().filter(|it| self.missing.contains(it));
            let hosts: BTreeSet<_> = rail.iter().map(|&it| self.cluster[it].host).collect();
            let cards_of_a_host = rail.len().div_ceil(hosts.len());
            missing.count() <= cards_of_a_host
        })
    }
}
