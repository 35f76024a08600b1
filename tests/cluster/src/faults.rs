// SPDX-License-Identifier: GPL-2.0

//! Puts faults into a cluster, and says whose they are.

use std::net::Ipv4Addr;

use crate::{
    cluster::{Cluster, Event, Path},
    launcher::Exit,
    ports::Port,
    rank::State,
    scenario::{
        card_name, host_name, Activity, CardFault, Direction, Fault, Job, Pattern, RankFault,
    },
    transport::Cause,
    truth::{Culprit, Part},
};

impl Cluster<'_> {
    /// A fault of a rank is one of `job`.
    pub fn inject(&mut self, fault: Fault, job: &Job) -> Vec<Culprit> {
        match fault {
            Fault::Rank { host, rank, fault } => {
                let ranks = self.hosts[host].ranks.iter().copied();
                let mut own = ranks.filter(|&it| std::ptr::eq(self.ranks[it].job, job));
                let id = own.nth(rank).expect("the job has that rank");
                self.inject_into_rank(id, fault)
            }
            Fault::Card { host, card, fault } => {
                self.inject_into_card(self.card_of(host, card), fault)
            }
            Fault::DeadHost { host } => {
                self.hosts[host].is_dead = true;
                for rank in self.hosts[host].ranks.clone() {
                    self.ranks[rank].state = State::Halted(Activity::Stopped);
                    self.destroy_qps(rank);
                }
                vec![self.host_part(host).into()]
            }
            Fault::SmallMtu { host } => {
                for card in self.cards.iter_mut().filter(|it| it.host == host) {
                    card.link.has_small_mtu = true;
                }
                vec![Culprit::named(self.host_part(host), "mtu")]
            }
            Fault::Rail { card, keeps_links } => vec![self.fail_rail(card, keeps_links).into()],
            Fault::Path { card, paths } => vec![self.fail_path(card, paths, job).into()],
            Fault::SlowPath { card, paths, share } => {
                vec![Culprit::named(
                    self.slow_down_path(card, paths, share),
                    "slow_link",
                )]
            }
        }
    }

    fn host_part(&self, host: usize) -> Part {
        let cards = self.cards.iter().filter(|it| it.host == host);
        Part::Host {
            host: host_name(host),
            addresses: cards.map(|it| it.address.to_string()).collect(),
        }
    }

    fn card_part(&self, card: usize) -> Part {
        Part::Card {
            host: host_name(self.cards[card].host),
            device: card_name(self.cards[card].rail),
        }
    }

    fn inject_into_rank(&mut self, id: usize, fault: RankFault) -> Vec<Culprit> {
        let rank = &mut self.ranks[id];
        let host = rank.host;
        let process = Part::Process {
            host: host_name(host),
            pid: rank.pid,
        };
        match fault {
            _ if rank.activity().is_none() => {}
            RankFault::Stopped => rank.state = State::Halted(Activity::Stopped),
            RankFault::Killed { signal } => self.exit(id, Exit::Signal(signal)),
            _ => rank.fault = Some(fault),
        }
        if fault == RankFault::LocalError {
            // The request may be wrong, or the card's way to the host's memory.
            let parts = [process, self.host_part(host)];
            return parts.map(|it| Culprit::named(it, "local_error")).into();
        }
        if let RankFault::Slow(_) | RankFault::Late(_) = fault {
            let mut parts = vec![process];
            // Ranks that meet before each collective are all late for it, as their cards see it.
            // Those of a pipeline meet before they send, when they have no receive posted.
            let job = self.ranks[id].job;
            let is_pipeline = matches!(job.pattern, Pattern::Pipeline { .. });
            if job.ranks > 1 && (job.meets_first || is_pipeline) {
                parts.push(self.host_part(host));
            }
            return parts
                .into_iter()
                .map(|it| Culprit::named(it, "slow_rank"))
                .collect();
        }
        vec![process.into()]
    }

    fn inject_into_card(&mut self, id: usize, fault: CardFault) -> Vec<Culprit> {
        let mut culprit = Culprit::from(self.card_part(id));
        match fault {
            CardFault::LinkDown => self.lose_link(id),
            CardFault::Flaps { times, down, up } => {
                for time in 0..times {
                    self.schedule((down + up) * time, Event::LinkDown(id));
                    self.schedule((down + up) * time + down, Event::LinkUp(id));
                }
            }
            CardFault::Drops(direction) => {
                self.lose_packets(id, direction, 1.0);
                culprit.direction = Some(direction);
            }
            CardFault::Loses(direction, share) => {
                self.lose_packets(id, direction, share);
                culprit.direction = Some(direction);
            }
            CardFault::Stops => {
                for qp in self.cards[id].qps.clone() {
                    self.fail(qp, Cause::DeviceStopped);
                }
            }
            CardFault::FirmwareRestarts => {
                for qp in self.cards[id].qps.clone() {
                    self.fail(qp, Cause::FirmwareRestarted);
                    self.destroy(qp);
                }
            }
            CardFault::WrongRail => {
                self.cards[id].link.is_on_wrong_rail = true;
                culprit.fault = Some("unreachable");
            }
            CardFault::WrongGid => {
                self.lose_packets(id, Direction::Both, 1.0);
                let card = &mut self.cards[id];
                let [_, rail, high, low] = card.address.octets();
                card.other_addresses.push(card.address);
                card.address = Ipv4Addr::new(172, 16 + rail, high, low);
                culprit.fault = Some("unreachable");
            }
            CardFault::AddressOf(host) => {
                let owner = self.card_of(host, self.cards[id].rail);
                self.cards[id].address = self.cards[owner].address;
                self.cards[id].link.shares_address = true;
                self.cards[owner].link.shares_address = true;
                // Nothing on the hosts says whose the address should be.
                let parts = [id, owner].map(|card| self.card_part(card));
                return parts.map(|it| Culprit::named(it, "address")).into();
            }
            CardFault::TrainedAt(share) => {
                self.throttle(id, share);
                let card = &mut self.cards[id];
                card.speed_mbps = self.ports[card.tx_port].mbps;
                culprit.fault = Some("slow_link");
            }
            CardFault::Throttled(share) => {
                self.throttle(id, share);
                culprit.fault = Some("slow_link");
            }
            CardFault::Congested(share) => {
                self.ports[self.cards[id].rx_port].slow_to(share);
                self.cards[id].link.other_traffic = 1.0 - share;
                culprit.fault = Some("congested");
            }
            CardFault::Pauses(share) => {
                self.ports[self.cards[id].rx_port].slow_to(share);
                self.cards[id].link.paused = 1.0 - share;
                culprit.fault = Some("pauses");
            }
        }
        vec![culprit]
    }

    pub fn throttle(&mut self, card: usize, share: f64) {
        for port in [self.cards[card].tx_port, self.cards[card].rx_port] {
            self.ports[port].slow_to(share);
        }
    }

    pub fn lose_link(&mut self, id: usize) {
        let card = &mut self.cards[id];
        if !card.link.is_down {
            card.link.is_down = true;
            card.link_lost_at.push(self.now);
        }
    }

    fn lose_packets(&mut self, card: usize, direction: Direction, share: f64) {
        let link = &mut self.cards[card].link;
        if direction != Direction::Rx {
            link.tx_loss = link.tx_loss.max(share);
        }
        if direction != Direction::Tx {
            link.rx_loss = link.rx_loss.max(share);
        }
    }

    fn fail_rail(&mut self, rail: usize, keeps_links: bool) -> Part {
        for host in 0..self.hosts.len() {
            let card = self.card_of(host, rail);
            if keeps_links {
                self.lose_packets(card, Direction::Both, 1.0);
            } else {
                self.lose_link(card);
            }
        }
        let cards = self.cards.iter().filter(|it| it.rail == rail);
        let addresses = cards.flat_map(|it| it.other_addresses.iter().chain([&it.address]));
        Part::Rail {
            addresses: addresses.map(Ipv4Addr::to_string).collect(),
        }
    }

    /// The path is one that the job uses, since a fault of another would be none for the job.
    fn fail_path(&mut self, rail: usize, paths: u64, job: &Job) -> Part {
        let is_used = |&qp: &usize| {
            let qp = &self.qps[qp];
            let is_own = std::ptr::eq(self.ranks[qp.rank].job, job);
            is_own && qp.is_in_rounds && qp.counts.tx_packets > 0
        };
        let used = (0..self.qps.len()).filter(is_used).collect();
        let (path, part) = self.path_of_one(used, rail, paths);
        self.bad_paths.push(path);
        part
    }

    /// The path is one that has carried data. Together, a rail's paths carry what all its cards send.
    fn slow_down_path(&mut self, rail: usize, paths: u64, share: f64) -> Part {
        let channels = self.channels.iter().filter(|it| it.sent > 0);
        let senders = channels.flat_map(|it| &it.lanes).map(|it| it.sender_qp);
        let used = senders.filter(|&qp| self.qps[qp].is_in_rounds).collect();
        let (path, part) = self.path_of_one(used, rail, paths);
        let mut port =
            Port::new(self.scenario.speed_mbps * (self.hosts.len() as u64 / paths).max(1));
        port.slow_to(share);
        self.slow_path = Some((path, self.ports.len()));
        self.ports.push(port);
        part
    }

    /// Draws one of those QPs that are on the rail, and returns its path.
    fn path_of_one(&mut self, mut qps: Vec<usize>, rail: usize, paths: u64) -> (Path, Part) {
        qps.retain(|&qp| self.cards[self.qps[qp].card].rail == rail);
        let qp = self.rng.choice(qps);
        let path = Path {
            rail,
            paths,
            number: qp.map_or(0, |qp| self.path_of(qp, paths)),
        };
        let hit = (0..self.qps.len()).filter(|&qp| self.takes(qp, &path));
        let udp_sports = hit.map(|qp| self.qps[qp].udp_sport).collect();
        (path, Part::Paths { udp_sports })
    }
}
