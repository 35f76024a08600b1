// SPDX-License-Identifier: GPL-2.0

//! The two dumps that the tool asks the RDMA core for. `rdma_netlink.h` has the numbers.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use nix::{
    libc::{NLA_TYPE_MASK, NLMSG_DONE, NLMSG_ERROR, NLM_F_DUMP, NLM_F_REQUEST},
    sys::socket::{recv, send, socket, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType},
};

use crate::model::{file::unescape, sample::ListedQp};

const NLDEV: u16 = 5 << 10;
const CMD_GET: u16 = NLDEV | 1;
const CMD_RES_QP_GET: u16 = NLDEV | 10;

const DEV_INDEX: u16 = 1;
const DEV_NAME: u16 = 2;
const RES_QP: u16 = 19;
const RES_LQPN: u16 = 21;
const RES_RQPN: u16 = 22;
const RES_RQ_PSN: u16 = 23;
const RES_SQ_PSN: u16 = 24;
const RES_TYPE: u16 = 26;
const RES_STATE: u16 = 27;
const DRIVER: u16 = 52;
const DRIVER_STRING: u16 = 54;
const DRIVER_U64: u16 = 59;

const QPT_RC: u64 = 2;
const QP_STATES: [&str; 7] = ["RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"];

const MESSAGE_HEADER: usize = 16;
const ATTRIBUTE_HEADER: usize = 4;
/// The kernel fits a dump's messages to the reader's buffer, up to this size. The QP that no longer
/// fits a message is read from the card again for the next, so large messages save commands.
const BUFFER_SIZE: usize = 32 << 10;

/// A socket. It stays in the network namespace in which it was opened.
pub struct Nldev(pub OwnedFd);

impl Nldev {
    pub fn open() -> io::Result<Self> {
        Ok(Self(socket(
            AddressFamily::Netlink,
            SockType::Raw,
            SockFlag::SOCK_CLOEXEC,
            SockProtocol::NetlinkRDMA,
        )?))
    }

    /// Returns the name and the index of each device.
    pub fn devices(&self) -> io::Result<Vec<(String, u32)>> {
        let device = |reply: &Vec<u8>| {
            let index = number(find(reply, DEV_INDEX)?).try_into().ok()?;
            Some((text(find(reply, DEV_NAME)?), index))
        };
        Ok(self.dump(CMD_GET, &[])?.iter().filter_map(device).collect())
    }

    /// Returns the RC QPs of one device.
    pub fn qps(&self, device_index: u32) -> io::Result<Vec<ListedQp>> {
        let device = attribute(DEV_INDEX, &device_index.to_ne_bytes());
        // All is received first, because the driver soon drops the answers that it has read ahead.
        let replies = self.dump(CMD_RES_QP_GET, &device)?;
        let tables = replies.iter().filter_map(|reply| find(reply, RES_QP));
        let entries = tables.flat_map(attributes);
        Ok(entries.filter_map(|(_, entry)| rc_qp(entry)).collect())
    }

    /// Returns the payload of each reply.
    fn dump(&self, command: u16, arguments: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let mut request = Vec::new();
        request.extend(((MESSAGE_HEADER + arguments.len()) as u32).to_ne_bytes());
        request.extend(command.to_ne_bytes());
        request.extend(((NLM_F_REQUEST | NLM_F_DUMP) as u16).to_ne_bytes());
        request.resize(MESSAGE_HEADER, 0);
        request.extend(arguments);
        send(self.0.as_raw_fd(), &request, MsgFlags::empty())?;

        let mut replies = Vec::new();
        let mut buffer = vec![0; BUFFER_SIZE];
        loop {
            let length = recv(self.0.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
            if take_messages(&buffer[..length], &mut replies)? {
                return Ok(replies);
            }
        }
    }
}

/// Adds the payloads in one datagram to `replies`. Returns whether it ends the dump.
fn take_messages(mut data: &[u8], replies: &mut Vec<Vec<u8>>) -> io::Result<bool> {
    let malformed = || io::Error::other("the kernel's reply is cut short");
    while !data.is_empty() {
        let header = data.get(..MESSAGE_HEADER).ok_or_else(malformed)?;
        let length = number(&header[..4]) as usize;
        let kind = number(&header[4..6]) as i32;
        let payload = data.get(MESSAGE_HEADER..length).ok_or_else(malformed)?;
        if kind == NLMSG_DONE || kind == NLMSG_ERROR {
            return match i32::from_ne_bytes(*payload.first_chunk().ok_or_else(malformed)?) {
                0 => Ok(true),
                status => Err(io::Error::from_raw_os_error(status.saturating_neg())),
            };
        }
        replies.push(payload.to_vec());
        data = data.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Ok(false)
}

fn attribute(kind: u16, payload: &[u8]) -> Vec<u8> {
    let length = (ATTRIBUTE_HEADER + payload.len()) as u16;
    let mut bytes = [&length.to_ne_bytes(), &kind.to_ne_bytes(), payload].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// Returns the type and the payload of each attribute.
fn attributes(mut data: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let header = data.get(..ATTRIBUTE_HEADER)?;
        let length = number(&header[..2]) as usize;
        let kind = number(&header[2..]) as u16 & NLA_TYPE_MASK as u16;
        let payload = data.get(ATTRIBUTE_HEADER..length)?;
        data = data.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((kind, payload))
    })
}

fn find(data: &[u8], wanted: u16) -> Option<&[u8]> {
    let (_, payload) = attributes(data).find(|&(kind, _)| kind == wanted)?;
    Some(payload)
}

fn number(payload: &[u8]) -> u64 {
    match *payload {
        [byte] => byte.into(),
        [a, b] => u16::from_ne_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]).into(),
        _ => payload.try_into().map_or(0, u64::from_ne_bytes),
    }
}

fn text(payload: &[u8]) -> String {
    String::from_utf8_lossy(payload.strip_suffix(b"\0").unwrap_or(payload)).into_owned()
}

fn rc_qp(entry: &[u8]) -> Option<ListedQp> {
    let field = |kind| find(entry, kind).map(number);
    if field(RES_TYPE)? != QPT_RC {
        return None;
    }
    let state = QP_STATES.get(field(RES_STATE)? as usize);
    let mut qp = ListedQp {
        qpn: field(RES_LQPN)?,
        peer_qpn: field(RES_RQPN)?,
        state: state.unwrap_or(&"UNKNOWN"),
        sq_psn: field(RES_SQ_PSN)?,
        rq_psn: field(RES_RQ_PSN)?,
        ..ListedQp::default()
    };
    // Each of the driver's fields is a string with its name, and then its value.
    let fields = attributes(find(entry, DRIVER).unwrap_or_default());
    let mut fields = fields.filter(|&(kind, _)| kind == DRIVER_STRING || kind == DRIVER_U64);
    while let (Some((_, name)), Some((kind, value))) = (fields.next(), fields.next()) {
        let as_text = || unescape(&text(value)).into_owned();
        let as_number = || match kind {
            // The driver gives a number from 2^31 on as a string.
            DRIVER_STRING => text(value).parse().unwrap_or(0),
            _ => number(value),
        };
        match text(name).as_str() {
            "pid" => qp.owner.pid = as_number(),
            "process" => qp.owner.name = as_text(),
            "cgroup" => qp.owner.cgroup = as_text(),
            "process_start" => qp.owner.start = as_number(),
            "process_ended_at" => qp.owner.ended_at = as_number(),
            "signal" => qp.owner.signal = as_number(),
            "exit_code" => qp.owner.exit_code = as_number(),
            "addr" => qp.addr = as_text(),
            "peer" => qp.peer = as_text(),
            "udp_sport" => qp.udp_sport = as_number(),
            "timeout" => qp.timeout = as_number(),
            "retry_cnt" => qp.retry_cnt = as_number(),
            "mtu" => qp.mtu = as_number(),
            "created_at" => qp.created_at = as_number(),
            "connected_at" => qp.connected_at = as_number(),
            "posted" => qp.posted = as_number(),
            "posted_modulus" => qp.posted_modulus = as_number(),
            "quiet_since" => qp.quiet_since = as_number(),
            "timed_out" => qp.has_timed_out = as_number() != 0,
            "cause" => qp.cause = as_text(),
            "sum_tx_packets" => qp.sums.tx_packets = as_number(),
            "sum_rx_packets" => qp.sums.rx_packets = as_number(),
            "sum_timeouts" => qp.sums.timeouts = as_number(),
            "sum_rx_rnr_naks" => qp.sums.rx_rnr_naks = as_number(),
            "sum_tx_sequence_naks" => qp.sums.tx_sequence_naks = as_number(),
            "sum_rx_ecn_marks" => qp.sums.rx_ecn_marks = as_number(),
            "sum_rx_cnps" => qp.sums.rx_cnps = as_number(),
            _ => {}
        }
    }
    Some(qp)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(kind: i32, payload: &[u8]) -> Vec<u8> {
        let length = (MESSAGE_HEADER + payload.len()) as u32;
        let kind = (kind as u16).to_ne_bytes();
        [&length.to_ne_bytes()[..], &kind, &[0; 10], payload].concat()
    }

    #[test]
    fn a_dump_that_ends_with_an_error_is_no_short_list() {
        let data = [
            message(99, b"abcd"),
            message(NLMSG_DONE, &(-5_i32).to_ne_bytes()),
        ]
        .concat();
        let error = take_messages(&data, &mut Vec::new()).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(5));
    }

    #[test]
    fn a_message_that_is_cut_short_is_an_error() {
        let data = message(99, b"abcd");
        for length in 1..data.len() {
            assert!(take_messages(&data[..length], &mut Vec::new()).is_err());
        }
    }

    #[test]
    fn the_drivers_numbers_may_be_padded_or_strings() {
        let fields = [
            attribute(DRIVER_STRING, b"process\0"),
            attribute(DRIVER_STRING, b"a%0Ab\0"),
            attribute(DRIVER_STRING, b"pid\0"),
            attribute(0, b""),
            attribute(DRIVER_U64, &50_u64.to_ne_bytes()),
            attribute(DRIVER_STRING, b"sum_timeouts\0"),
            attribute(DRIVER_STRING, b"4294967296\0"),
        ];
        let numbers = [RES_LQPN, RES_RQPN, RES_SQ_PSN, RES_RQ_PSN];
        let mut entry = numbers
            .map(|it| attribute(it, &7_u32.to_ne_bytes()))
            .concat();
        entry.extend(attribute(RES_TYPE, &[2]));
        entry.extend(attribute(RES_STATE, &[3]));
        entry.extend(attribute(DRIVER, &fields.concat()));
        let qp = rc_qp(&entry).unwrap();
        assert_eq!((qp.state, qp.owner.name.as_str()), ("RTS", "a\nb"));
        assert_eq!((qp.owner.pid, qp.sums.timeouts), (50, 1 << 32));
    }
}
