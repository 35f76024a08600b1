// SPDX-License-Identifier: GPL-2.0

//! The state of a simulated cluster, and the queue of its events.

use std::{cmp::Reverse, collections::BinaryHeap, net::Ipv4Addr, time::Duration};

use fastrand::Rng;

use crate::{
    launcher::Exit,
    ports::Port,
    rank::{Channel, Rank},
    records::Records,
    scenario::Scenario,
    transport::{Answer, Message, Qp},
};

/// The time since the simulation began, by a true clock.
pub type Time = Duration;

/// Cards, ranks, QPs and channels refer to each other by their places in these lists.
pub struct Cluster<'a> {
    pub scenario: &'a Scenario,
    pub rng: Rng,
    pub now: Time,
    pub hosts: Vec<Host>,
    pub cards: Vec<Card>,
    pub ranks: Vec<Rank<'a>>,
    pub qps: Vec<Qp>,
    pub channels: Vec<Channel>,
    pub ports: Vec<Port>,
    pub bad_paths: Vec<Path>,
    /// A path, and the port that holds up its messages.
    pub slow_path: Option<(Path, usize)>,
    /// How many messages all ranks have posted.
    pub posted: u64,
    /// How long the last stage's healthy round took, and when the next one began.
    pub healthy_round: Duration,
    pub healthy_until: Time,
    /// The nanosecond, a serial number and the slot of each event to come.
    queue: BinaryHeap<Reverse<(u64, u32, u32)>>,
    serial: u32,
    slots: Vec<Event>,
    free_slots: Vec<u32>,
}

pub struct Host {
    /// What its clock read when the simulation began, since 1970.
    pub clock: Duration,
    pub next_pid: u64,
    pub is_dead: bool,
    pub ranks: Vec<usize>,
    /// The time of its first sample, while it is watched.
    pub watched_since: Option<Time>,
}

pub struct Card {
    pub host: usize,
    pub rail: usize,
    /// The address that ranks use, and the others that it has.
    pub address: Ipv4Addr,
    pub other_addresses: Vec<Ipv4Addr>,
    pub next_qpn: u64,
    pub speed_mbps: u64,
    /// When it has sent all the short messages that it was given.
    pub busy_until: Time,
    pub tx_port: usize,
    pub rx_port: usize,
    pub mac: MacCounts,
    pub link: Link,
    pub link_lost_at: Vec<Time>,
    pub qps: Vec<usize>,
    pub failures: Records,
    pub ends: Records,
}

/// What a card's port has counted. A message may cause a part of a pause frame.
#[derive(Clone, Copy, Default)]
pub struct MacCounts {
    pub tx_pauses: f64,
    pub rx_pauses: f64,
    /// The bytes of the long messages.
    pub rx_bytes: f64,
}

/// What is wrong with a card's way to the others.
#[derive(Default)]
pub struct Link {
    pub is_down: bool,
    /// The shares of packets that are lost.
    pub tx_loss: f64,
    pub rx_loss: f64,
    /// The share of the time for which the card pauses the link while data comes.
    pub paused: f64,
    /// The share of the link that other traffic to the card takes.
    pub other_traffic: f64,
    pub has_small_mtu: bool,
    pub is_on_wrong_rail: bool,
    /// Whether a peer's ARP may find another card under its address.
    pub shares_address: bool,
}

/// One of the `paths` through a rail's switches.
pub struct Path {
    pub rail: usize,
    pub paths: u64,
    pub number: u64,
}

#[derive(Clone, Copy)]
pub enum Event {
    /// The packets of a message of this QP reach the far end, from the PSN on.
    Request(usize, Message, u64),
    /// An answer of this QP reaches the far end.
    Answer(usize, Answer, u64),
    /// This version of a port has served a message.
    Served(usize, u32),
    Timer(usize),
    RnrTimer(usize),
    /// A rank has done its computing.
    Computed(usize),
    /// The last rank of a host has come to a meeting.
    Met(usize),
    Watchdog(usize),
    Terminate(usize),
    DestroyQps(usize),
    Exit(usize, Exit),
    /// A card's link goes down or comes up.
    LinkDown(usize),
    LinkUp(usize),
}

/// Returns the address that a host usually has on a rail.
pub fn usual_address(host: usize, rail: usize) -> Ipv4Addr {
    Ipv4Addr::from(10 << 24 | (rail as u32) << 16 | (host as u32 + 1))
}

impl<'a> Cluster<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let mut rng = Rng::with_seed(scenario.seed);
        let earliest_clock = Duration::from_secs(1_800_000_000) - scenario.skew;
        let new_host = |_| Host {
            clock: earliest_clock + scenario.skew.mul_f64(2.0 * rng.f64()),
            next_pid: rng.u64(1000..100_000),
            is_dead: false,
            watched_since: None,
            ranks: Vec::new(),
        };
        let hosts = (0..scenario.hosts).map(new_host).collect();
        let new_card = |card| Card {
            host: card / scenario.cards,
            rail: card % scenario.cards,
            address: Ipv4Addr::UNSPECIFIED,
            other_addresses: Vec::new(),
            next_qpn: 0,
            speed_mbps: scenario.speed_mbps,
            busy_until: Time::ZERO,
            tx_port: 2 * card,
            rx_port: 2 * card + 1,
            mac: MacCounts::default(),
            link: Link::default(),
            link_lost_at: Vec::new(),
            qps: Vec::new(),
            failures: Records::default(),
            ends: Records::default(),
        };
        let cards = scenario.hosts * scenario.cards;
        Self {
            scenario,
            rng,
            now: Time::ZERO,
            hosts,
            cards: (0..cards).map(new_card).collect(),
            ranks: Vec::new(),
            qps: Vec::new(),
            channels: Vec::new(),
            ports: (0..2 * cards)
                .map(|_| Port::new(scenario.speed_mbps))
                .collect(),
            bad_paths: Vec::new(),
            slow_path: None,
            posted: 0,
            healthy_round: Duration::ZERO,
            healthy_until: Time::ZERO,
            queue: BinaryHeap::new(),
            serial: 0,
            slots: Vec::new(),
            free_slots: Vec::new(),
        }
    }

    pub fn card_of(&self, host: usize, rail: usize) -> usize {
        host * self.scenario.cards + rail
    }

    /// Draws a time between these milliseconds.
    pub fn some_ms(&mut self, least: u64, most: u64) -> Duration {
        Duration::from_micros(self.rng.u64(1000 * least..=1000 * most))
    }

    pub fn schedule(&mut self, delay: Duration, event: Event) {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(event);
            self.slots.len() as u32 - 1
        });
        self.slots[slot as usize] = event;
        self.serial += 1;
        let due = (self.now + delay).as_nanos() as u64;
        self.queue.push(Reverse((due, self.serial, slot)));
    }

    pub fn run_for(&mut self, duration: Duration) {
        self.run_until(duration, |_| false);
    }

    /// Runs until the condition holds, but no longer than `limit`.
    pub fn run_until(&mut self, limit: Duration, condition: impl Fn(&Self) -> bool) {
        let end = self.now + limit;
        while !condition(self) {
            match self.queue.peek() {
                Some(&Reverse((due, _, slot))) if Time::from_nanos(due) <= end => {
                    self.queue.pop();
                    self.free_slots.push(slot);
                    self.now = Time::from_nanos(due);
                    self.handle(self.slots[slot as usize]);
                }
                _ => return self.now = end,
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Request(qp, message, psn) => self.on_request(qp, message, psn),
            Event::Answer(qp, answer, psn) => self.on_answer(qp, answer, psn),
            Event::Served(port, version) => self.on_served(port, version),
            Event::Timer(qp) => self.on_timer(qp),
            Event::RnrTimer(qp) => self.send_again(qp),
            Event::Computed(rank) => self.enter_collective(rank),
            Event::Met(rank) => self.advance(rank),
            Event::Watchdog(rank) => self.on_watchdog(rank),
            Event::Terminate(rank) => self.terminate(rank),
            Event::DestroyQps(rank) => self.destroy_qps(rank),
            Event::Exit(rank, exit) => self.exit(rank, exit),
            Event::LinkDown(card) => self.lose_link(card),
            Event::LinkUp(card) => self.cards[card].link.is_down = false,
        }
    }
}
