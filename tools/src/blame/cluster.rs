// SPDX-License-Identifier: GPL-2.0

//! The cards, processes and QPs of all snapshots, with the two ends of each connection joined.

use std::{
    cmp::Reverse,
    iter::repeat_n,
    mem::take,
    ops::{Index, Range},
};

use foldhash::{HashMap, HashMapExt};

use super::{
    clocks::{DEFAULT_OFFSET_MS, NEVER},
    progress::lead,
};
use crate::model::{
    name::Name,
    snapshot::{Card, Process, ProcessState, Progress, Qp, QpRecord, Snapshot, PSN_MASK},
};

macro_rules! id {
    ($id:ident, $list:ident, $type:ty) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $id(pub u32);

        impl<'a> Index<$id> for Cluster<'a> {
            type Output = $type;

            fn index(&self, id: $id) -> &$type {
                &self.$list[id.0 as usize]
            }
        }
    };
}

id!(PortId, ports, Port<'a>);
id!(RankId, ranks, Rank<'a>);

/// An end. Each card has whole blocks of ids, which its ends take in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EndId(u32);

const IDS_IN_BLOCK: usize = 64;

impl Index<EndId> for Cluster<'_> {
    type Output = End;

    fn index(&self, id: EndId) -> &End {
        let (port, place) = self.locate(id);
        &self.ports[port].ends[place]
    }
}

/// A host, which can have several snapshots. One that sent none is known only by a card's address,
/// so each such address is a host of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId(pub u32);

/// A card, as its host's latest snapshot has it.
pub struct Port<'a> {
    pub host: HostId,
    /// The card's snapshot and its line there, or `None` if its host sent no snapshot.
    pub seen: Option<(&'a Snapshot, &'a Card)>,
    pub address: Name,
    /// The card's QPs, in the order of their numbers and then of their creation.
    ends: Vec<End>,
    first_id: u32,
    /// What each QP that runs has done during its snapshot, by its number.
    progress: HashMap<u32, &'a Progress>,
    /// Whether one of the card's QPs has sent more packets than its far end has received.
    pub has_unreceived_packets: bool,
}

impl Port<'_> {
    pub fn is_missing(&self) -> bool {
        self.seen.is_none()
    }

    fn ids(&self) -> Range<usize> {
        self.first_id as usize..self.first_id as usize + self.ends.len()
    }
}

/// A process that has had QPs.
pub struct Rank<'a> {
    pub host: HostId,
    pub snapshot: &'a Snapshot,
    pub process: &'a Process,
    /// One of the rank's cards.
    pub port: PortId,
    /// The rank's QPs, card by card, in the order of their creation.
    pub ends: Vec<EndId>,
    /// Each card on which the rank has QPs without a peer, and their number.
    pub unconnected: Vec<(PortId, u64)>,
    /// When the rank made its first QP, or 0 if that is not known.
    pub began_at: i64,
    /// When the rank stopped taking part, or [`NEVER`] if it still does.
    pub left_at: i64,
}

impl Rank<'_> {
    pub fn is_live(&self) -> bool {
        self.process.state != ProcessState::Left
    }

    /// Returns the last moment at which it is known to have taken part.
    pub fn last_seen_at(&self) -> i64 {
        self.left_at.min(time(self.snapshot.host.end))
    }
}

/// An end that no snapshot has.
const UNSEEN: EndId = EndId(u32::MAX);

/// One end of a connection.
pub struct End {
    pub qp: Qp,
    pub rank: RankId,
    pub port: PortId,
    pub far_port: PortId,
    /// The other end, or [`UNSEEN`].
    far: EndId,
}

impl End {
    /// Returns when the QP stopped answering, which is [`NEVER`] if it has not.
    pub fn stopped_at(&self) -> i64 {
        let times = [self.qp.failed_at, self.qp.ended_at].map(time);
        times.into_iter().find(|&it| it != 0).unwrap_or(NEVER)
    }

    /// Returns what orders a rank's QPs by their creation. Their numbers alone do not.
    pub fn order(&self) -> (i64, u32) {
        (time(self.qp.created_at), self.qp.qpn)
    }

    fn far_id(&self) -> Option<EndId> {
        (self.far != UNSEEN).then_some(self.far)
    }

    fn numbers(&self) -> (u32, u32) {
        (self.qp.qpn, self.qp.peer_qpn)
    }
}

/// Returns a time as a signed number that is far from any overflow.
pub fn time(ms: impl Into<u64>) -> i64 {
    ms.into().min(NEVER as u64) as i64
}

/// On a fast link the PSN wraps within seconds, and equal messages often bring it back to where it
/// was. The count of packets then stands in for its rise.
fn without_wraps(mut qp: Qp) -> Qp {
    if qp.new_rx_packets > PSN_MASK {
        qp.received = qp.new_rx_packets;
    }
    qp
}

#[derive(Default)]
pub struct Cluster<'a> {
    /// The snapshots, whose QPs have been moved to `ports`.
    pub snapshots: &'a [Snapshot],
    pub ports: Vec<Port<'a>>,
    pub ranks: Vec<Rank<'a>>,
    /// The card that has each block of ids.
    blocks: Vec<PortId>,
    /// The cards that have each address, or have had it. The likeliest owner is first.
    owners: HashMap<Name, Vec<PortId>>,
}

impl<'a> Cluster<'a> {
    /// Takes the QPs out of `snapshots`, host by host, so that the next can use their memory.
    pub fn new(snapshots: &'a mut [Snapshot]) -> Self {
        let mut cluster = Self::default();
        let mut qps = snapshots
            .iter_mut()
            .map(|it| take(&mut it.qps))
            .collect::<Vec<_>>()
            .into_iter();
        let snapshots: &'a [Snapshot] = snapshots;
        cluster.snapshots = snapshots;
        let is_one_host = |a: &Snapshot, b: &Snapshot| {
            let is_shared = |card: &Card| b.cards.iter().any(|it| it.guid == card.guid);
            a.host.name == b.host.name && a.cards.iter().any(is_shared)
        };
        for (host, snapshots) in (0..).zip(snapshots.chunk_by(is_one_host)) {
            cluster.add_host(HostId(host), snapshots.iter().zip(&mut qps).collect());
        }
        cluster.add_addresses();
        cluster.join_ends();
        cluster
    }

    /// Returns the places of an end's card among all, and of the end among that card's.
    fn locate(&self, id: EndId) -> (usize, usize) {
        let port = self.blocks[id.0 as usize / IDS_IN_BLOCK];
        (port.0 as usize, (id.0 - self[port].first_id) as usize)
    }

    pub fn far(&self, end: &End) -> Option<&End> {
        end.far_id().map(|id| &self[id])
    }

    pub fn progress(&self, end: &End) -> Option<&'a Progress> {
        let exists = !end.qp.state.is_empty();
        let progress = self[end.port].progress.get(&end.qp.qpn);
        progress.copied().filter(|_| exists)
    }

    pub fn far_id(&self, id: EndId) -> Option<EndId> {
        self[id].far_id()
    }

    pub fn ends_of(&self, port: PortId) -> &[End] {
        &self[port].ends
    }

    /// Returns whether two ends on one host belong to the same job at the same time.
    pub fn run_together(&self, a: &End, b: &End) -> bool {
        let [a, b] = [a, b].map(|it| &self[it.rank]);
        a.process.job == b.process.job && a.began_at <= b.left_at && b.began_at <= a.left_at
    }

    /// Returns when an end that has trouble had it at the latest.
    pub fn troubled_by(&self, end: &End) -> i64 {
        end.stopped_at().min(time(self[end.rank].snapshot.host.end))
    }

    /// Returns the cards that have `address` now.
    pub fn holders(&self, address: Name) -> impl Iterator<Item = PortId> + '_ {
        let owners = self.owners.get(&address).into_iter().flatten().copied();
        owners.filter(move |&port| self.addresses_of(port).any(|it| it == address))
    }

    fn addresses_of(&self, port: PortId) -> impl Iterator<Item = Name> + '_ {
        self[port].seen.into_iter().flat_map(|(snapshot, card)| {
            let own = snapshot.addresses.iter().filter(|it| it.card == card.name);
            own.map(|it| it.address)
        })
    }

    /// Returns whether the far card runs a QP with these numbers for a user or job that is not shown.
    pub fn has_foreign_peer(&self, end: &End) -> bool {
        self[end.far_port].seen.is_some_and(|(snapshot, card)| {
            let mut own = snapshot.foreign.iter().filter(|it| it.card == card.name);
            own.any(|it| (it.peer_qpn, it.qpn) == end.numbers())
        })
    }

    fn add_host(&mut self, host: HostId, mut snapshots: Vec<(&'a Snapshot, Vec<QpRecord>)>) {
        snapshots.sort_by_key(|it| Reverse(it.0.host.start));
        let first_port = self.ports.len();
        let mut ports = HashMap::new();
        for (snapshot, qps) in snapshots {
            for card in &snapshot.cards {
                let seen = Some((snapshot, card));
                let port = || self.add_port(host, seen, Name::default());
                ports.entry(card.name).or_insert_with(port);
            }
            self.add_processes(host, snapshot, qps, &ports);
            for progress in &snapshot.progress {
                if let Some(&port) = ports.get(&progress.card) {
                    let known = &mut self.ports[port.0 as usize].progress;
                    known.entry(progress.qpn).or_insert(progress);
                }
            }
        }

        for id in first_port..self.ports.len() {
            let port = &mut self.ports[id];
            port.ends.shrink_to_fit();
            port.ends
                .sort_unstable_by_key(|end| (end.numbers(), end.qp.created_at));
            port.first_id = (self.blocks.len() * IDS_IN_BLOCK) as u32;
            let blocks = port.ends.len().div_ceil(IDS_IN_BLOCK);
            self.blocks.extend(repeat_n(PortId(id as u32), blocks));
            let mut by_age: Vec<_> = (port.first_id..).map(EndId).zip(&port.ends).collect();
            by_age.sort_by_key(|it| it.1.order());
            for (end_id, end) in by_age {
                if port.address.is_empty() || !end.qp.state.is_empty() {
                    port.address = end.qp.addr;
                }
                self.ranks[end.rank.0 as usize].ends.push(end_id);
            }
            if self.ports[id].address.is_empty() {
                let first = self.addresses_of(PortId(id as u32)).next();
                self.ports[id].address = first.unwrap_or_default();
            }
        }
    }

    fn add_port(
        &mut self,
        host: HostId,
        seen: Option<(&'a Snapshot, &'a Card)>,
        address: Name,
    ) -> PortId {
        self.ports.push(Port {
            host,
            seen,
            address,
            ends: Vec::new(),
            first_id: 0,
            progress: HashMap::new(),
            has_unreceived_packets: false,
        });
        PortId(self.ports.len() as u32 - 1)
    }

    /// The reader has made sure that each QP's card and process are in its snapshot.
    fn add_processes(
        &mut self,
        host: HostId,
        snapshot: &'a Snapshot,
        qps: Vec<QpRecord>,
        ports: &HashMap<Name, PortId>,
    ) {
        let processes = snapshot.processes.iter();
        let processes: HashMap<u32, &Process> = processes.map(|it| (it.number, it)).collect();
        let mut ranks = HashMap::new();
        let mut rank_of = |all: &mut Vec<Rank<'a>>, number: u32, port: PortId| {
            let process = *processes.get(&number)?;
            Some(*ranks.entry(number).or_insert_with(|| {
                all.push(Rank {
                    host,
                    snapshot,
                    process,
                    port,
                    ends: Vec::new(),
                    unconnected: Vec::new(),
                    began_at: time(snapshot.host.start),
                    left_at: 0,
                });
                all.len() - 1
            }))
        };
        let first_rank = self.ranks.len();
        for qp in qps {
            let Some(&port) = ports.get(&qp.card) else {
                continue;
            };
            let Some(id) = rank_of(&mut self.ranks, qp.process, port) else {
                continue;
            };
            let rank = &mut self.ranks[id];
            rank.began_at = rank.began_at.min(time(qp.created_at));
            let has_ended = qp.state.is_empty();
            let last_seen = time(qp.ended_at.max(qp.failed_at));
            rank.left_at = rank.left_at.max(if has_ended { last_seen } else { NEVER });
            self.ports[port.0 as usize].ends.push(End {
                qp: without_wraps(Qp::from(&qp)),
                rank: RankId(id as u32),
                port,
                far_port: port,
                far: UNSEEN,
            });
        }
        for unconnected in &snapshot.unconnected {
            let Some(&port) = ports.get(&unconnected.card) else {
                continue;
            };
            if let Some(id) = rank_of(&mut self.ranks, unconnected.process, port) {
                self.ranks[id].unconnected.push((port, unconnected.qps));
                self.ranks[id].left_at = NEVER;
            }
        }
        for rank in &mut self.ranks[first_rank..] {
            // A forked worker can keep the QPs of a process that has ended.
            if rank.is_live() {
                rank.left_at = NEVER;
            } else if rank.process.ended_at != 0 {
                rank.left_at = rank.left_at.min(time(rank.process.ended_at));
            } else {
                rank.left_at = rank.left_at.min(time(snapshot.host.start));
            }
        }
    }

    /// A card that has lost an address still has it in its QPs.
    fn add_addresses(&mut self) {
        let ports = (0..self.ports.len() as u32).map(PortId);
        let mut found = Vec::new();
        for port in ports.clone() {
            found.extend(self.addresses_of(port).map(|address| (address, port)));
        }
        for port in ports {
            let mut used: Vec<Name> = self.ends_of(port).iter().map(|it| it.qp.addr).collect();
            used.dedup();
            found.extend(used.into_iter().map(|address| (address, port)));
        }
        for (address, port) in found {
            let owners = self.owners.entry(address).or_default();
            if !owners.contains(&port) {
                owners.push(port);
            }
        }
    }

    /// Returns the ends that lead from one address and number to another, oldest first.
    fn find(&self, qpns: &[u32], from: (Name, u32), to: (Name, u32), found: &mut Vec<EndId>) {
        found.clear();
        for &port in self.owners.get(&from.0).into_iter().flatten() {
            let ids = self[port].ids();
            let first = ids.start + qpns[ids.clone()].partition_point(|&it| it < from.1);
            let same = (first..ids.end).take_while(|&id| qpns[id] == from.1);
            let leads_there = |id: &EndId| {
                let qp = &self[*id].qp;
                (qp.addr, qp.peer, qp.peer_qpn) == (from.0, to.0, to.1)
            };
            found.extend(same.map(|id| EndId(id as u32)).filter(leads_there));
        }
        found.sort_by_key(|&id| self[id].qp.created_at);
    }

    fn join_ends(&mut self) {
        let mut near = Vec::new();
        let mut far = Vec::new();
        // With the QPs' numbers side by side, by their ids, a search among millions is fast.
        let mut qpns = vec![0; self.blocks.len() * IDS_IN_BLOCK];
        for port in &self.ports {
            for (id, end) in port.ids().zip(&port.ends) {
                qpns[id] = end.qp.qpn;
            }
        }
        // Cards of one name tend to share a rail, and so their peers stay in the processor's cache.
        let mut ports: Vec<&Port<'a>> = self.ports.iter().collect();
        ports.sort_by_key(|port| port.seen.map(|(_, card)| card.name.as_str()));
        let ids: Vec<Range<usize>> = ports.into_iter().map(Port::ids).collect();
        for id in ids.into_iter().flatten().map(|id| EndId(id as u32)) {
            if self.far_id(id).is_some() {
                continue;
            }
            let qp = &self[id].qp;
            let own = (qp.addr, qp.qpn);
            let peer = (qp.peer, qp.peer_qpn);
            self.find(&qpns, peer, own, &mut far);
            self.find(&qpns, own, peer, &mut near);
            if let Some(other) = self.choose(id, &near, &far).filter(|&it| it != id) {
                self.join(id, other);
                self.join(other, id);
            } else {
                let port = self.port_with(peer.0);
                self.set_far(id, port, UNSEEN);
            }
        }
    }

    fn join(&mut self, id: EndId, far: EndId) {
        let port = self[id].port.0 as usize;
        if self[id].qp.tx_packets > self[far].qp.rx_packets {
            self.ports[port].has_unreceived_packets = true;
        }
        self.set_far(id, self[far].port, far);
    }

    fn set_far(&mut self, id: EndId, far_port: PortId, far: EndId) {
        let (port, place) = self.locate(id);
        let end = &mut self.ports[port].ends[place];
        end.far_port = far_port;
        end.far = far;
    }

    /// Chooses the other end of `id`. Each attempt of a job gets the same numbers, so `near` and `far`
    /// have the QPs of all attempts at either end, oldest first.
    fn choose(&self, id: EndId, near: &[EndId], far: &[EndId]) -> Option<EndId> {
        if let ([_], &[only]) = (near, far) {
            return Some(only).filter(|it| self.can_be_one_connection(&self[id], &self[*it]));
        }
        let is_one_card =
            |ends: &[EndId]| ends.iter().all(|&it| self[it].port == self[ends[0]].port);
        // An address that has moved leaves the order to clocks that may differ, so the counts go first.
        let has_moved = !is_one_card(near) || !is_one_card(far);
        let distance = |a: EndId, b: EndId| {
            let [a, b] = [a, b].map(|it| &self[it].qp);
            let packets = a
                .tx_packets
                .abs_diff(b.rx_packets)
                .saturating_add(b.tx_packets.abs_diff(a.rx_packets));
            let counts = (
                lead(a, b).is_none() && a.posted.min(b.posted) != 0,
                packets,
                a.state.is_empty() != b.state.is_empty(),
            );
            (
                has_moved.then_some(counts),
                time(a.connected_at).abs_diff(time(b.connected_at)),
            )
        };
        let fits = |other: &EndId| {
            self.far_id(*other).is_none() && self.can_be_one_connection(&self[id], &self[*other])
        };
        let place = near.iter().position(|&it| it == id)?;
        let in_order = far
            .get(place)
            .filter(|_| near.len() == far.len() && !has_moved);
        // Another job's end can have closer counts than the true one, whose packets were lost.
        let nearest_to = |own: EndId, others: &[EndId]| {
            let is_possible = |it: &EndId| self.can_be_one_connection(&self[own], &self[*it]);
            let possible = others.iter().copied().filter(is_possible);
            possible.min_by_key(|&it| distance(own, it))
        };
        let nearest = || {
            let other = nearest_to(id, far)?;
            (nearest_to(other, near)? == id).then_some(other)
        };
        in_order
            .copied()
            .filter(fits)
            .or_else(|| nearest().filter(fits))
    }

    /// Clocks can differ by any amount, two jobs can be connected, and a count can be incomplete.
    /// So two ends are kept apart only if two of these disagree.
    fn can_be_one_connection(&self, a: &End, b: &End) -> bool {
        let ends_before =
            |a: &End, b: &End| a.stopped_at() + DEFAULT_OFFSET_MS < time(b.qp.created_at);
        let [first, second] = [a, b].map(|it| self[it.rank].process);
        let are_both_batch = [first, second].into_iter().all(has_one_id_everywhere);
        let never_sent = |from: &Qp, to: &Qp| {
            from.state.is_empty() && from.tx_packets != 0 && to.rx_packets > from.tx_packets
        };
        let do_times_agree = !ends_before(a, b) && !ends_before(b, a);
        let do_jobs_agree = !are_both_batch || first.job == second.job;
        let do_counts_agree = !never_sent(&a.qp, &b.qp) && !never_sent(&b.qp, &a.qp);
        let agreements = [do_times_agree, do_jobs_agree, do_counts_agree];
        agreements.into_iter().filter(|&it| it).count() >= 2
    }

    /// Returns the card that has `address` now, which may be one without a snapshot.
    fn port_with(&mut self, address: Name) -> PortId {
        let is_owner = |&port: &PortId| {
            let uses_it = |end: &End| end.qp.addr == address && !end.qp.state.is_empty();
            self[port].is_missing()
                || self.addresses_of(port).any(|it| it == address)
                || self.ends_of(port).iter().any(uses_it)
        };
        let owners = self.owners.get(&address).into_iter().flatten();
        if let Some(port) = owners.copied().find(is_owner) {
            return port;
        }
        let host = HostId(self.ports.last().map_or(0, |it| it.host.0 + 1));
        let port = self.add_port(host, None, address);
        self.owners.entry(address).or_default().push(port);
        port
    }
}

/// Returns whether the process's job has the same id on every host. A pod's has not.
pub fn has_one_id_everywhere(process: &Process) -> bool {
    matches!(process.manager.as_str(), "slurm" | "pbs")
}
