// SPDX-License-Identifier: GPL-2.0

//! Starts a job: makes its ranks, and connects the QPs that their steps need.

use std::{collections::HashMap, time::Duration};

use crate::{
    cluster::{Cluster, Event},
    pattern::{self, Step},
    rank::{Channel, Lane, Pace, Rank, State},
    rings::Rings,
    scenario::{Job, Library},
    transport::{Counts, Qp, Requester},
};

/// The QPs of a job are all connected within this time.
pub const CONNECTING: Duration = Duration::from_millis(500);
/// The path MTU of a port whose MTU is 1,500.
const SMALL_MTU: u64 = 1024;

/// The channels of one communicator, by their sender and receiver.
struct Communicator {
    channels: HashMap<(usize, usize), usize>,
    is_in_rounds: bool,
}

/// The kernel's `rdma_get_udp_sport`, for a QP without a flow label.
fn udp_sport(qpn: u64, peer_qpn: u64) -> u64 {
    let mut label = qpn * peer_qpn;
    label ^= label >> 20;
    label ^= label >> 40;
    0xc000 | (label ^ (label & 0xf_c000) >> 14) & 0x3fff
}

impl<'a> Cluster<'a> {
    /// `round_of` gives the steps of each place.
    pub fn start(&mut self, job: &'a Job, round_of: impl Fn(usize) -> Vec<Step>) {
        let first = self.ranks.len();
        self.add_ranks(job);
        let [mut second_ring, mut main] = [false, true].map(|is_in_rounds| Communicator {
            channels: HashMap::new(),
            is_in_rounds,
        });
        for place in 0..job.hosts.len() {
            let barrier = match job.has_second_ring {
                true => pattern::barrier(job, place),
                false => Vec::new(),
            };
            let round = round_of(place);
            for local in 0..job.ranks {
                let rank_at = |place| first + place * job.ranks + local;
                let id = rank_at(place);
                if matches!(job.library, Library::Gloo | Library::Plain) {
                    for peer in place + 1..job.hosts.len() {
                        self.channel(&mut main, id, rank_at(peer));
                    }
                }
                self.add_steps(id, &barrier, &mut second_ring, rank_at);
                self.ranks[id].round_start = barrier.len();
                self.add_steps(id, &round, &mut main, rank_at);
            }
        }
    }

    fn add_ranks(&mut self, job: &'a Job) {
        let all = self.ranks.len()..self.ranks.len() + job.hosts.len() * job.ranks;
        for &host in &job.hosts {
            let siblings = self.ranks.len()..self.ranks.len() + job.ranks;
            for id in siblings.clone() {
                self.hosts[host].next_pid += self.rng.u64(1..5);
                self.hosts[host].ranks.push(id);
                self.ranks.push(Rank {
                    job,
                    host,
                    pid: self.hosts[host].next_pid,
                    siblings: siblings.clone(),
                    all: all.clone(),
                    qps: Vec::new(),
                    timer: job.timer(self.scenario.timer_factor),
                    steps: Vec::new(),
                    round_start: 0,
                    next_step: 0,
                    is_last_round: false,
                    rounds: 0,
                    round_ended_at: self.now,
                    bytes: job.bytes,
                    pace: Pace::default(),
                    meetings: (0, 0),
                    state: State::Rests,
                    fault: None,
                    has_failure: false,
                    is_doomed: false,
                });
                if let Some(limit) = job.watchdog {
                    self.schedule(limit, Event::Watchdog(id));
                }
            }
        }
    }

    fn add_steps(
        &mut self,
        id: usize,
        steps: &[Step],
        communicator: &mut Communicator,
        rank_at: impl Fn(usize) -> usize,
    ) {
        for &step in steps {
            let mut channel = |from, to| self.channel(communicator, from, to);
            let step = match step {
                Step::Compute(_) | Step::Until(_) | Step::Size(_) | Step::Meet => step,
                Step::Expect(peer) => Step::Expect(channel(rank_at(peer), id)),
                Step::Receive(peer) => Step::Receive(channel(rank_at(peer), id)),
                Step::Send(peer) => Step::Send(channel(id, rank_at(peer))),
                Step::Finish(peer, allowed) => Step::Finish(channel(id, rank_at(peer)), allowed),
            };
            self.ranks[id].steps.push(step);
        }
    }

    /// Finds or makes a channel.
    fn channel(
        &mut self,
        communicator: &mut Communicator,
        sender: usize,
        receiver: usize,
    ) -> usize {
        if let Some(&channel) = communicator.channels.get(&(sender, receiver)) {
            return channel;
        }
        let library = self.ranks[sender].job.library;
        let qps: Vec<usize> = match communicator.channels.get(&(receiver, sender)) {
            Some(&back) if matches!(library, Library::Gloo | Library::Plain) => {
                let lanes = self.channels[back].lanes.iter();
                lanes.map(|it| self.qps[it.sender_qp].far).collect()
            }
            _ => {
                let rails = self.rails_of(sender).into_iter();
                let is_in_rounds = communicator.is_in_rounds;
                let connect = |rail| self.connect([sender, receiver], rail, is_in_rounds);
                rails.map(connect).collect()
            }
        };
        let lane = |sender_qp| Lane {
            sender_qp,
            arrived: 0,
            completed: 0,
        };
        let id = self.channels.len();
        self.channels.push(Channel {
            sender,
            receiver,
            lanes: qps.into_iter().map(lane).collect(),
            receives: match library {
                Library::Plain => library.window(),
                _ => 0,
            },
            ..Channel::default()
        });
        communicator.channels.insert((sender, receiver), id);
        id
    }

    /// Returns the rail of each lane of a rank's channels. Ranks share a card or use several.
    fn rails_of(&self, id: usize) -> Vec<usize> {
        let Rank { job, siblings, .. } = &self.ranks[id];
        let first = job.cards.start + (id - siblings.start) * job.cards.len() / job.ranks;
        let cards = (job.cards.len() / job.ranks).max(1);
        let lanes = 0..cards * job.qps;
        lanes.map(|lane| first + lane % cards).collect()
    }

    /// Makes a QP for each rank, and returns the first.
    fn connect(&mut self, ranks: [usize; 2], rail: usize, is_in_rounds: bool) -> usize {
        let id = self.qps.len();
        let cards = ranks.map(|rank| self.card_of(self.ranks[rank].host, rail));
        let qpns = cards.map(|card| self.cards[card].next_qpn);
        let links = cards.map(|card| &self.cards[card].link);
        let can_connect = links[0].is_on_wrong_rail == links[1].is_on_wrong_rail;
        let has_one_address = self.cards[cards[0]].address == self.cards[cards[1]].address;
        for (near, far) in [(0, 1), (1, 0)] {
            let job = self.ranks[ranks[near]].job;
            let place = (ranks[near] - self.ranks[ranks[near]].all.start) / job.ranks;
            // A rank makes its QPs one after another.
            let last = self.ranks[ranks[near]]
                .qps
                .last()
                .map(|&it| self.qps[it].created_at);
            let created_at = (self.now + self.some_ms(0, 200)).max(last.unwrap_or_default());
            let connected_at = self.now + self.some_ms(200, 400);
            let is_misdirected = has_one_address || self.misses(cards[near], cards[far]);
            let card = &mut self.cards[cards[near]];
            card.next_qpn += 1;
            card.qps.push(id + near);
            self.ranks[ranks[near]].qps.push(id + near);
            self.qps.push(Qp {
                card: cards[near],
                rank: ranks[near],
                qpn: qpns[near],
                address: card.address,
                far: id + far,
                is_misdirected,
                udp_sport: udp_sport(qpns[near], qpns[far]),
                mtu: match card.link.has_small_mtu {
                    true => SMALL_MTU,
                    false => job.mtu,
                },
                first_psn: match job.library {
                    Library::Nccl | Library::Lockstep => 0,
                    Library::Gloo => self.rng.u64(..1 << 24),
                    Library::Plain => 1000 * place as u64,
                },
                is_in_rounds,
                created_at,
                connected_at: can_connect.then_some(connected_at),
                failure: None,
                ended_at: None,
                heard_at: None,
                posted_at: connected_at,
                timed_out_at: None,
                counts: Counts::default(),
                rings: Rings::default(),
                changes: Vec::new(),
                requester: Requester::default(),
                transfer: None,
                has_asked: false,
            });
        }
        id
    }

    /// Returns whether a card takes the other answer to ARP, of the two cards that have an address.
    fn misses(&self, card: usize, wanted: usize) -> bool {
        if !self.cards[wanted].link.shares_address {
            return false;
        }
        let address = self.cards[wanted].address;
        let is_first = !self.cards[..wanted].iter().any(|it| it.address == address);
        fastrand::Rng::with_seed(self.scenario.seed ^ card as u64).bool() != is_first
    }
}
