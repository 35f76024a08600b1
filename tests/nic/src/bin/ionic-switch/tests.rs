// SPDX-License-Identifier: GPL-2.0

//! The switch on a clock of its own. Card N is on the link with the index N, whose number is N + 1.

use crate::pause_frame;
use crate::roce::frame::Frame;
use crate::switch::Switch;
use anyhow::Result;
use serde_json::{json, Value};
use std::time::{Duration, Instant};

/// A frame takes 1 ms at 8 Mbit/s.
const SIZE: usize = 1000;

/// A RoCE frame whose sender does ECN.
fn frame(from: usize, to: usize, udp_sport: u16) -> Vec<u8> {
    let mut frame = [[2, 0, 0, 0, 0, to as u8], [2, 0, 0, 0, 0, from as u8]].concat();
    frame.extend([8, 0, 0x45, 2, 0, 0, 0, 0, 0x40, 0, 64, 17]);
    frame.resize(34, 0);
    for word in [udp_sport, 4791, SIZE as u16 - 34] {
        frame.extend(word.to_be_bytes());
    }
    frame.resize(SIZE, 0);
    frame
}

struct Bench {
    switch: Switch,
    start: Instant,
}

/// The millisecond at which a frame has reached a card, that card, and the frame.
type Arrival = (u128, usize, Vec<u8>);

impl Bench {
    fn new() -> Self {
        Self {
            switch: Switch::new(4),
            start: Instant::now(),
        }
    }

    /// A switch that knows where each card is.
    fn after(requests: &[Value]) -> Self {
        let mut bench = Self::new();
        for card in 0..4 {
            bench.receivers(card, 9, 0);
        }
        for request in requests {
            bench.run(request.clone()).unwrap();
        }
        bench
    }

    fn run(&mut self, request: Value) -> Result<()> {
        self.switch.run(serde_json::from_value(request)?)
    }

    fn send(&mut self, count: usize, from: usize, to: usize, udp_sport: u16) {
        for _ in 0..count {
            self.switch
                .receive(from, frame(from, to, udp_sport), self.start);
        }
    }

    fn arrivals(&mut self) -> Vec<Arrival> {
        let mut arrivals = Vec::new();
        let mut next = Some(self.start);
        while let Some(now) = next {
            self.switch.advance(now);
            let ms = (now - self.start + Duration::from_micros(1)).as_millis();
            let delivered = self.switch.delivered.drain(..);
            arrivals.extend(delivered.map(|(card, frame)| (ms, card, frame)));
            next = self.switch.deadline();
        }
        arrivals
    }

    fn times(&mut self) -> Vec<(u128, usize)> {
        let arrivals = self.arrivals().into_iter();
        arrivals.map(|(ms, card, _)| (ms, card)).collect()
    }

    fn receivers(&mut self, from: usize, to: usize, udp_sport: u16) -> Vec<usize> {
        self.send(1, from, to, udp_sport);
        self.times().into_iter().map(|(_, card)| card).collect()
    }
}

fn lose(link: usize, tx: f64, rx: f64) -> Value {
    json!({"op": "lose", "link": link, "tx": tx, "rx": rx, "seed": 1})
}

fn path(loss: f64, mbps: Option<f64>) -> Value {
    let flows = [1, 3].map(|from| json!({"from": from, "to": 2, "udp_sport": 50_000}));
    json!({"op": "path", "flows": flows, "loss": loss, "mbps": mbps})
}

/// The second card takes 8 Mbit/s, behind a queue for eight frames.
fn congested(lossless: bool) -> Bench {
    Bench::after(&[
        json!({"op": "rate", "link": 2, "rx_mbps": 8}),
        json!({"op": "queues", "bytes": 8 * SIZE, "lossless": lossless}),
    ])
}

#[test]
fn a_frame_is_flooded_until_its_destination_has_spoken() {
    let mut bench = Bench::new();
    assert_eq!(bench.receivers(0, 2, 0), [1, 2, 3]);
    assert_eq!(bench.receivers(2, 0, 0), [0]);
    assert_eq!(bench.receivers(0, 2, 0), [2]);
    bench.switch.receive(0, vec![2; 11], bench.start);
    assert_eq!(bench.times(), []);
}

#[test]
fn loss_is_that_of_one_link_and_direction() {
    let mut bench = Bench::after(&[lose(1, 1.0, 0.0)]);
    assert_eq!(bench.receivers(0, 9, 0), [0; 0]);
    assert_eq!(bench.receivers(1, 9, 0), [0, 2, 3]);
    bench.run(lose(1, 0.0, 0.01)).unwrap();
    let arrived = (0..100_000).filter(|_| bench.receivers(1, 0, 0) == [0]);
    assert!((98_900..99_100).contains(&arrived.count()));
    assert_eq!(bench.receivers(0, 9, 0), [1, 2, 3]);
}

#[test]
fn a_dead_path_drops_its_flows_and_no_other() {
    let mut bench = Bench::after(&[path(1.0, None)]);
    for (from, to, udp_sport, arrives) in [
        (0, 1, 50_000, false),
        (2, 1, 50_000, false),
        (0, 1, 50_001, true),
        (1, 0, 50_000, true),
        (3, 1, 50_000, true),
    ] {
        assert_eq!(bench.receivers(from, to, udp_sport) == [to], arrives);
    }
}

#[test]
fn the_flows_of_a_slow_path_share_its_rate_and_others_pass_them() {
    let mut bench = Bench::after(&[path(0.0, Some(4.0))]);
    bench.send(1, 0, 1, 50_000);
    bench.send(1, 2, 1, 50_000);
    bench.send(1, 0, 1, 50_001);
    assert_eq!(bench.times(), [(0, 1), (2, 1), (4, 1)]);
}

#[test]
fn each_direction_of_a_link_has_its_rate() {
    let mut bench = Bench::after(&[json!({"op": "rate", "link": 1, "tx_mbps": 8, "rx_mbps": 1})]);
    bench.send(3, 0, 1, 0);
    bench.send(2, 2, 0, 0);
    bench.send(1, 2, 3, 0);
    let busy = bench.switch.idle_at(0, bench.start) - bench.start;
    assert_eq!(busy.as_millis(), 3);
    let times = [(0, 3), (1, 1), (2, 1), (3, 1), (8, 0), (16, 0)];
    assert_eq!(bench.times(), times);
}

#[test]
fn a_queue_marks_as_it_fills_and_drops_once_it_is_full() {
    let mut bench = congested(false);
    bench.send(12, 0, 1, 0);
    let arrivals = bench.arrivals();
    let frames = arrivals.iter().map(|(.., it)| Frame::new(it).unwrap());
    let marks: Vec<bool> = frames.map(|it| it.met_congestion()).collect();
    assert_eq!(marks, [false, false, false, true, true, true, true, true]);
}

#[test]
fn a_lossless_queue_pauses_the_sender_and_drops_nothing() {
    let mut bench = congested(true);
    bench.send(10, 0, 1, 0);
    bench.send(1, 0, 2, 0);
    let arrivals = bench.arrivals();
    let at = |card| arrivals.iter().filter(move |it| it.1 == card);
    assert_eq!(at(1).count(), 10);
    let (.., pause) = at(0).next().unwrap();
    assert_eq!(pause_frame::parse(pause), Some(Duration::from_millis(4)));
    assert_eq!(at(2).next().unwrap().0, 4, "its other traffic waits too");
}

#[test]
fn a_cards_pause_frame_holds_what_is_sent_to_it_and_goes_no_further() {
    let mut bench = Bench::after(&[]);
    let pause = pause_frame::build([2, 0, 0, 0, 0, 1], Duration::from_millis(5));
    bench.switch.receive(1, pause, bench.start);
    bench.send(1, 0, 1, 0);
    bench.send(1, 1, 0, 0);
    assert_eq!(bench.times(), [(0, 0), (5, 1)]);
}

#[test]
fn the_defaults_come_back_and_no_waiting_frame_is_lost() {
    let slow = json!({"op": "rate", "link": 1, "tx_mbps": 1});
    let mut bench = Bench::after(&[path(0.0, Some(1.0)), slow, lose(4, 1.0, 1.0)]);
    bench.send(1, 0, 2, 0);
    bench.send(1, 2, 1, 50_000);
    bench.run(json!({"op": "restore_defaults"})).unwrap();
    bench.send(1, 2, 3, 0);
    assert_eq!(bench.times(), [(0, 1), (0, 2), (0, 3)]);
}

#[test]
fn a_bad_link_share_or_rate_is_refused() {
    for request in [
        lose(0, 0.5, 0.0),
        lose(5, 0.5, 0.0),
        lose(1, 1.5, 0.0),
        path(-1.0, None),
        path(0.0, Some(0.0)),
        json!({"op": "rate", "link": 1, "rx_mbps": -1}),
        json!({"op": "path", "flows": [{"from": 1, "to": 5, "udp_sport": 1}]}),
    ] {
        assert!(Bench::new().run(request).is_err());
    }
}
