// SPDX-License-Identifier: GPL-2.0

//! What becomes of each frame. This has no I/O and no clock.
//!
//! A frame crosses its sender's link, a path if its flow has been put on one, and its receiver's
//! link. Each of the three can lose it, and each has a queue.

use crate::pause_frame;
use crate::queue::{Queue, Waiting};
use crate::roce::frame::{self, Frame};
use anyhow::{ensure, Context, Result};
use serde::Deserialize;
use std::collections::HashMap;
use std::time::Instant;

const OWN_MAC: [u8; 6] = [2, 0, 0, 0, 1, 0];
const MIN_MBPS: f64 = 0.001;

/// Links are numbered from 1, and `tx` and `rx` are as a link's card sees them.
#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub(crate) enum Request {
    /// Has a link lose these shares of its frames.
    Lose {
        link: usize,
        tx: f64,
        rx: f64,
        seed: u64,
    },
    /// Gives a link these rates. A direction without one is as fast as the host.
    Rate {
        link: usize,
        tx_mbps: Option<f64>,
        rx_mbps: Option<f64>,
    },
    /// Puts flows on a new path of the fabric, which loses a share of their frames or has a rate.
    Path {
        flows: Vec<Flow>,
        #[serde(default)]
        loss: f64,
        mbps: Option<f64>,
    },
    /// Sets the size of the queue before each path and each receiver.
    Queues(Limit),
    /// Ends all of the above.
    RestoreDefaults,
}

/// The RoCE frames from one link to another that have this UDP source port.
#[derive(Clone, Copy, Deserialize, PartialEq)]
pub(crate) struct Flow {
    from: usize,
    to: usize,
    udp_sport: u16,
}

#[derive(Clone, Copy, Deserialize)]
pub(crate) struct Limit {
    /// A queue marks frames while it holds more than a quarter of this.
    bytes: usize,
    /// Whether a full queue pauses the sender of a frame. Otherwise it drops the frame.
    lossless: bool,
}

impl Default for Limit {
    fn default() -> Self {
        Self {
            bytes: 256 << 10,
            lossless: true,
        }
    }
}

/// One direction of a link, or a path.
#[derive(Default)]
struct Hop {
    loss: f64,
    queue: Queue,
}

impl Hop {
    /// Leaves the frames that wait, so that a test can mend a hop under traffic.
    fn mend(&mut self) {
        self.loss = 0.0;
        self.queue.mbps = None;
    }
}

#[derive(Default)]
struct Link {
    tx: Hop,
    rx: Hop,
    random: fastrand::Rng,
    /// The end of the pause that its card was last asked for.
    paused_until: Option<Instant>,
}

struct Path {
    flows: Vec<Flow>,
    hop: Hop,
}

pub(crate) struct Switch {
    links: Vec<Link>,
    paths: Vec<Path>,
    limit: Limit,
    random: fastrand::Rng,
    /// The link on which each address was last a source.
    learned: HashMap<[u8; 6], usize>,
    /// The frames that have reached a card, each with the index of its link.
    pub(crate) delivered: Vec<(usize, Vec<u8>)>,
}

impl Switch {
    pub(crate) fn new(links: usize) -> Self {
        Self {
            links: (0..links).map(|_| Link::default()).collect(),
            paths: Vec::new(),
            limit: Limit::default(),
            random: fastrand::Rng::with_seed(0),
            learned: HashMap::new(),
            delivered: Vec::new(),
        }
    }

    /// Takes a frame that the card on the link with the index `from` has sent.
    pub(crate) fn receive(&mut self, from: usize, frame: Vec<u8>, now: Instant) {
        let link = &mut self.links[from];
        if link.random.f64() < link.tx.loss {
            return;
        }
        if let Some(time) = pause_frame::parse(&frame) {
            self.advance(now);
            self.links[from].rx.queue.pause_until(now + time);
            return;
        }
        link.tx.queue.push(Waiting {
            frame,
            from,
            to: from,
            since: now,
        });
        self.advance(now);
    }

    /// Returns when a link will have carried all that its card has sent.
    pub(crate) fn idle_at(&self, link: usize, now: Instant) -> Instant {
        let queue = &self.links[link].tx.queue;
        queue.done_with(queue.bytes(), now)
    }

    /// Moves the frames that are due by `now`.
    pub(crate) fn advance(&mut self, now: Instant) {
        for from in 0..self.links.len() {
            while let Some(waiting) = self.links[from].tx.queue.pop(now) {
                self.forward(&waiting);
            }
        }
        for path in 0..self.paths.len() {
            while let Some(waiting) = self.paths[path].hop.queue.pop(now) {
                self.admit(None, waiting);
            }
        }
        for link in &mut self.links {
            while let Some(waiting) = link.rx.queue.pop(now) {
                self.delivered.push((waiting.to, waiting.frame));
            }
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let of_links = self.links.iter().flat_map(|link| [&link.tx, &link.rx]);
        let hops = of_links.chain(self.paths.iter().map(|path| &path.hop));
        hops.filter_map(|hop| hop.queue.deadline()).min()
    }

    fn forward(
        &mut self,
        &Waiting {
            ref frame,
            from,
            since,
            ..
        }: &Waiting,
    ) {
        let ([destination, source, ..], _) = frame.as_chunks() else {
            return;
        };
        self.learned.insert(*source, from);
        let known = self.learned.get(destination).copied();
        let udp_sport = Frame::new(frame).map(|roce| roce.udp_sport());
        for to in 0..self.links.len() {
            if to == from || known.is_some_and(|known| known != to) {
                continue;
            }
            let path = udp_sport.and_then(|udp_sport| {
                let (from, to) = (from + 1, to + 1);
                let flow = Flow {
                    from,
                    to,
                    udp_sport,
                };
                self.paths
                    .iter()
                    .position(|path| path.flows.contains(&flow))
            });
            let frame = frame.clone();
            self.admit(
                path,
                Waiting {
                    frame,
                    from,
                    to,
                    since,
                },
            );
        }
    }

    /// Puts a frame in the queue of a path, or else in that of its receiver's link.
    fn admit(&mut self, path: Option<usize>, mut waiting: Waiting) {
        let link = &mut self.links[waiting.to];
        let (hop, random) = match path {
            Some(path) => (&mut self.paths[path].hop, &mut self.random),
            None => (&mut link.rx, &mut link.random),
        };
        let excess = hop.queue.bytes().checked_sub(self.limit.bytes);
        if random.f64() < hop.loss || (excess.is_some() && !self.limit.lossless) {
            return;
        }
        if hop.queue.bytes() > self.limit.bytes / 4 {
            frame::mark_congestion(&mut waiting.frame);
        }
        let (from, now) = (waiting.from, waiting.since);
        hop.queue.push(waiting);
        if let Some(excess) = excess {
            let half_empty = hop.queue.done_with(excess + self.limit.bytes / 2, now);
            self.pause(from, half_empty.min(now + pause_frame::LONGEST), now);
        }
    }

    fn pause(&mut self, index: usize, end: Instant, now: Instant) {
        let link = &mut self.links[index];
        if end > now && link.paused_until.is_none_or(|until| until <= now) {
            link.paused_until = Some(end);
            link.tx.queue.pause_until(end);
            let frame = pause_frame::build(OWN_MAC, end - now);
            self.delivered.push((index, frame));
        }
    }

    fn link(&mut self, number: usize) -> Result<&mut Link> {
        let link = self.links.get_mut(number.wrapping_sub(1));
        link.with_context(|| format!("there is no link {number}"))
    }

    pub(crate) fn run(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Lose { link, tx, rx, seed } => {
                let link = self.link(link)?;
                (link.tx.loss, link.rx.loss) = (share(tx)?, share(rx)?);
                link.random.seed(seed);
            }
            Request::Rate {
                link,
                tx_mbps,
                rx_mbps,
            } => {
                let link = self.link(link)?;
                (link.tx.queue.mbps, link.rx.queue.mbps) = (rate(tx_mbps)?, rate(rx_mbps)?);
            }
            Request::Path { flows, loss, mbps } => {
                for flow in &flows {
                    self.link(flow.from)?;
                    self.link(flow.to)?;
                }
                let mut hop = Hop::default();
                (hop.loss, hop.queue.mbps) = (share(loss)?, rate(mbps)?);
                self.paths.push(Path { flows, hop });
            }
            Request::Queues(limit) => self.limit = limit,
            Request::RestoreDefaults => {
                for link in &mut self.links {
                    link.tx.mend();
                    link.rx.mend();
                }
                self.limit = Limit::default();
                for mut path in std::mem::take(&mut self.paths) {
                    while let Some(waiting) = path.hop.queue.take_first() {
                        self.admit(None, waiting);
                    }
                }
            }
        }
        Ok(())
    }
}

fn share(share: f64) -> Result<f64> {
    ensure!((0.0..=1.0).contains(&share), "a loss must be from 0 to 1");
    Ok(share)
}

fn rate(mbps: Option<f64>) -> Result<Option<f64>> {
    let is_enough = mbps.is_none_or(|mbps| mbps >= MIN_MBPS);
    ensure!(is_enough, "a rate must be at least {MIN_MBPS} Mbit/s");
    Ok(mbps)
}
