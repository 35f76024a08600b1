// SPDX-License-Identifier: GPL-2.0

//! The netlink budget, against replies that are really put together.

use fastrand::Rng;

use super::for_seeds;
use crate::stats::{name::Name, netlink::Netlink};

/// A reply as the core builds it. Only its length matters.
struct Reply {
    len: usize,
    pads_values: bool,
}

impl Reply {
    fn new(netlink: Netlink) -> Self {
        let mut reply = Self {
            len: 16,
            pads_values: netlink.pads_values,
        };
        // The device's index, and the longest name that it can have.
        reply.put(&[4, 64]);
        reply
    }

    /// Adds attributes of these payload sizes. A nest starts with an empty one.
    fn put(&mut self, payloads: &[usize]) {
        for payload in payloads {
            self.len = (self.len + 4 + payload + 3) & !3;
        }
    }

    fn put_value(&mut self, name: &Name) {
        self.put(&[0, name.as_c_str().count_bytes() + 1]);
        if self.pads_values && self.len % 8 != 4 {
            self.put(&[0]);
        }
        self.put(&[8]);
    }
}

fn port_replies(netlink: Netlink, counters: &[(Name, bool)]) -> usize {
    let (mut values, mut status) = (Reply::new(netlink), Reply::new(netlink));
    values.put(&[4, 0]);
    status.put(&[4, 0]);
    for (name, optional) in counters {
        values.put_value(name);
        status.put(&[0, name.as_c_str().count_bytes() + 1, 4]);
        status.put(if *optional { &[1] } else { &[] });
    }
    values.len.max(status.len)
}

fn set_reply(netlink: Netlink, names: &[Name], qps: usize) -> usize {
    let mut reply = Reply::new(netlink);
    reply.put(&[0, 0, 4, 4, 4, 1, 4, 0]);
    (0..qps).for_each(|_| reply.put(&[0, 4]));
    reply.put(&[0]);
    names.iter().for_each(|name| reply.put_value(name));
    reply.len
}

fn random_netlink(rng: &mut Rng) -> Netlink {
    Netlink {
        message_size: rng.choice([3712, 3776, 7872]).unwrap(),
        pads_values: rng.bool(),
    }
}

fn random_name(rng: &mut Rng) -> Name {
    Name::new(&vec![b'n'; rng.usize(1..=34)])
}

#[test]
fn a_port_is_given_all_that_fits_and_no_more() {
    for_seeds(200, |rng| {
        let netlink = random_netlink(rng);
        let mut room = netlink.port_room();
        let mut counters = Vec::new();
        for _ in 0..200 {
            let (name, optional) = (random_name(rng), rng.bool());
            counters.push((name, optional));
            let fits = port_replies(netlink, &counters) <= netlink.message_size;
            if room.claim(&name, optional) {
                assert!(fits);
            } else {
                // The budget allows for a pad before every value.
                assert!(!fits || netlink.pads_values);
                counters.pop();
            }
        }
    });
}

#[test]
fn a_set_is_given_all_that_fits_and_no_more() {
    for_seeds(200, |rng| {
        let netlink = random_netlink(rng);
        let mut room = netlink.set_room();
        let offered: Vec<_> = (0..rng.usize(..200)).map(|_| random_name(rng)).collect();
        let names: Vec<_> = offered.into_iter().filter(|n| room.claim(n)).collect();
        assert!(room.qps() >= 16);
        assert!(set_reply(netlink, &names, room.qps()) <= netlink.message_size);
        let one_more = set_reply(netlink, &names, room.qps() + 1);
        assert!(one_more > netlink.message_size || netlink.pads_values);
    });
}
