// SPDX-License-Identifier: GPL-2.0

//! The Ethernet, IP and UDP headers before a RoCEv2 packet, and the invariant CRC after it.

use super::packet::Packet;

const ROCE_PORT: u16 = 4791;
const VLAN: u16 = 0x8100;
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const UDP: u8 = 17;
const UDP_SIZE: usize = 8;
const BTH_SIZE: usize = 12;
const ICRC_SIZE: usize = 4;
const ECN_BITS: u8 = 0b11;
/// The size of the network header that starts a datagram's receive buffer.
pub(crate) const GRH_SIZE: usize = 40;

fn be16(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn put16(bytes: &mut [u8], at: usize, value: usize) {
    bytes[at..at + 2].copy_from_slice(&(value as u16).to_be_bytes());
}

/// Where the headers of a RoCEv2 frame lie.
#[derive(Clone, Copy)]
struct Layout {
    vlan: Option<u16>,
    ipv4: bool,
    ip: usize,
    udp: usize,
}

impl Layout {
    fn of(frame: &[u8]) -> Option<Self> {
        let vlan = if be16(frame, 12)? == VLAN {
            Some(be16(frame, 14)?)
        } else {
            None
        };
        let ip = if vlan.is_some() { 18 } else { 14 };
        let (ipv4, protocol, size) = match be16(frame, ip - 2)? {
            // RoCE has neither options nor fragments.
            IPV4 if *frame.get(ip)? == 0x45 && be16(frame, ip + 6)? & 0x3fff == 0 => (true, 9, 20),
            IPV6 => (false, 6, 40),
            _ => return None,
        };
        let udp = ip + size;
        frame.get(udp + UDP_SIZE - 1)?;
        if frame[ip + protocol] != UDP || be16(frame, udp + 2)? != ROCE_PORT {
            return None;
        }
        Some(Self {
            vlan,
            ipv4,
            ip,
            udp,
        })
    }

    fn bth(self) -> usize {
        self.udp + UDP_SIZE
    }

    fn traffic_class(self, frame: &[u8]) -> u8 {
        if self.ipv4 {
            frame[self.ip + 1]
        } else {
            frame[self.ip] << 4 | frame[self.ip + 1] >> 4
        }
    }

    fn set_traffic_class(self, frame: &mut [u8], class: u8) {
        if self.ipv4 {
            frame[self.ip + 1] = class;
            self.set_checksum(frame);
        } else {
            frame[self.ip] = frame[self.ip] & 0xf0 | class >> 4;
            frame[self.ip + 1] = frame[self.ip + 1] & 0x0f | class << 4;
        }
    }

    fn set_checksum(self, frame: &mut [u8]) {
        put16(frame, self.ip + 10, 0);
        let words = frame[self.ip..self.udp].chunks(2);
        let mut sum: usize = words
            .map(|w| usize::from(w[0]) << 8 | usize::from(w[1]))
            .sum();
        while sum > 0xffff {
            sum = (sum & 0xffff) + (sum >> 16);
        }
        put16(frame, self.ip + 10, !sum);
    }

    /// The CRC of a frame up to its ICRC, with ones for the fields that a router may change.
    fn icrc(self, frame: &[u8]) -> [u8; ICRC_SIZE] {
        let (headers, rest) = frame[self.ip..].split_at(self.bth() + BTH_SIZE - self.ip);
        let mut masked = headers.to_vec();
        let variant: &[usize] = if self.ipv4 {
            &[1, 8, 10, 11]
        } else {
            &[1, 2, 3, 7]
        };
        let udp = self.udp - self.ip;
        for &at in variant
            .iter()
            .chain(&[udp + 6, udp + 7, udp + UDP_SIZE + 4])
        {
            masked[at] = 0xff;
        }
        if !self.ipv4 {
            masked[0] |= 0x0f;
        }
        let mut crc = crc32fast::Hasher::new();
        for part in [&[0xff; 8], &masked[..], rest] {
            crc.update(part);
        }
        crc.finalize().to_le_bytes()
    }
}

/// Marks a frame as a congested switch does. Returns false if its sender does not do ECN.
pub(crate) fn mark_congestion(frame: &mut [u8]) -> bool {
    let capable = Layout::of(frame).filter(|layout| layout.traffic_class(frame) & ECN_BITS != 0);
    capable
        .map(|layout| layout.set_traffic_class(frame, layout.traffic_class(frame) | ECN_BITS))
        .is_some()
}

/// The driver's template of the headers that lead to one peer.
#[derive(Clone)]
pub(crate) struct Route {
    headers: Vec<u8>,
    layout: Layout,
}

impl Route {
    pub(crate) fn new(headers: Vec<u8>) -> Option<Self> {
        let layout = Layout::of(&headers).filter(|layout| layout.bth() == headers.len())?;
        Some(Self { headers, layout })
    }

    pub(crate) fn headers(&self) -> &[u8] {
        &self.headers
    }

    pub(crate) fn is_ipv4(&self) -> bool {
        self.layout.ipv4
    }

    pub(crate) fn is_tagged(&self) -> bool {
        self.layout.vlan.is_some()
    }

    pub(crate) fn with_traffic_class(&self, class: u8) -> Self {
        let mut route = self.clone();
        self.layout.set_traffic_class(&mut route.headers, class);
        route
    }

    pub(crate) fn frame(&self, packet: &Packet<'_>) -> Vec<u8> {
        let layout = self.layout;
        let mut frame = Vec::with_capacity(self.headers.len() + 64 + packet.payload.len());
        frame.extend(&self.headers);
        packet.write(&mut frame);

        let end = frame.len() + ICRC_SIZE;
        put16(&mut frame, layout.udp + 4, end - layout.udp);
        put16(&mut frame, layout.udp + 6, 0);
        if layout.ipv4 {
            put16(&mut frame, layout.ip + 2, end - layout.ip);
            layout.set_checksum(&mut frame);
        } else {
            put16(&mut frame, layout.ip + 4, end - layout.udp);
        }
        frame.extend(layout.icrc(&frame));
        frame
    }
}

/// A frame that is addressed to the RoCEv2 port.
pub(crate) struct Frame<'a> {
    /// Without the padding of a short Ethernet frame.
    bytes: &'a [u8],
    layout: Layout,
}

impl<'a> Frame<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Option<Self> {
        let layout = Layout::of(bytes)?;
        let end = layout.udp + usize::from(be16(bytes, layout.udp + 4)?);
        let bytes = bytes.get(..end)?;
        if end < layout.bth() + BTH_SIZE + ICRC_SIZE {
            return None;
        }
        Some(Self { bytes, layout })
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn is_intact(&self) -> bool {
        let (covered, icrc) = self.bytes.split_at(self.size() - ICRC_SIZE);
        self.layout.icrc(covered) == icrc
    }

    pub(crate) fn packet(&self) -> Option<Packet<'a>> {
        Packet::parse(&self.bytes[self.layout.bth()..self.size() - ICRC_SIZE])
    }

    pub(crate) fn met_congestion(&self) -> bool {
        self.layout.traffic_class(self.bytes) & ECN_BITS == ECN_BITS
    }

    pub(crate) fn is_ipv4(&self) -> bool {
        self.layout.ipv4
    }

    pub(crate) fn vlan(&self) -> Option<u16> {
        self.layout.vlan
    }

    #[allow(dead_code)] // Only the switch asks.
    pub(crate) fn udp_sport(&self) -> u16 {
        u16::from_be_bytes([0, 1].map(|at| self.bytes[self.layout.udp + at]))
    }

    pub(crate) fn source_mac(&self) -> [u8; 6] {
        std::array::from_fn(|index| self.bytes[6 + index])
    }

    /// The IP header, at the end of the room for an IPv6 one.
    pub(crate) fn grh(&self) -> [u8; GRH_SIZE] {
        let header = &self.bytes[self.layout.ip..self.layout.udp];
        let mut grh = [0; GRH_SIZE];
        grh[GRH_SIZE - header.len()..].copy_from_slice(header);
        grh
    }
}
