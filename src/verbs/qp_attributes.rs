// SPDX-License-Identifier: GPL-2.0

//! A QP's attributes in the card's terms.

use kernel::prelude::*;

use super::flag;
use crate::{
    fw::{
        admin::{
            ModifyQp,
            ANY_TABLE, //
        },
        qp::{
            self,
            flags,
            ReceiveReport,
            SendReport, //
        },
    },
    rdma::{
        ah::Route,
        mr::Access,
        qp_attributes::{
            Change,
            Report,
            State,
            Values, //
        },
    },
};

const STATES: [(State, qp::State); 7] = [
    (State::Reset, qp::State::Reset),
    (State::Init, qp::State::Init),
    (State::ReadyToReceive, qp::State::Rtr),
    (State::ReadyToSend, qp::State::Rts),
    (State::SendQueueDrained, qp::State::Sqd),
    (State::SendQueueError, qp::State::Sqe),
    (State::Error, qp::State::Err),
];

const RIGHTS: [(Access, u16); 3] = [
    (Access::REMOTE_WRITE, flags::REMOTE_WRITE),
    (Access::REMOTE_READ, flags::REMOTE_READ),
    (Access::REMOTE_ATOMIC, flags::REMOTE_ATOMIC),
];

fn state_code(state: Option<State>) -> u8 {
    STATES
        .iter()
        .find(|pair| Some(pair.0) == state)
        .map_or(0, |pair| pair.1 as u8)
}

/// The command for `change`. `fixed_flags` are those that the QP was created with.
///
/// The card gets the caller's values whether or not the mask names them, and judges them itself. That
/// is what it gets from the C driver, and nothing says which of them firmware reads.
pub(super) fn command(change: &Change, fixed_flags: u16) -> ModifyQp {
    let values = &change.values;
    let mut flags = fixed_flags | flag(flags::SQD_NOTIFY, values.notify_when_drained);
    for (right, bit) in RIGHTS {
        flags |= flag(bit, values.access.has(right));
    }
    let [requester_depth, responder_depth] = [change.requester_depth(), change.responder_depth()]
        .map(|depth| u32::from(depth.unwrap_or(0)));
    let table = |depth| flag(ANY_TABLE, depth != 0);

    ModifyQp {
        mask: change.mask.into(),
        states: state_code(change.states.0) << 4 | state_code(change.states.1),
        flags: flags.into(),
        rq_psn: values.receive_psn.into(),
        sq_psn: values.send_psn.into(),
        qkey_or_dest_qpn: match change.kind.is_datagram() {
            true => values.qkey.into(),
            false => values.dest_qpn.into(),
        },
        rate_limit_kbps: values.rate_limit_kbps.into(),
        mtu_log2: values.mtu_log2,
        retries: values.rnr_retries << 4 | values.retries,
        rnr_timer: values.rnr_timer,
        ack_timeout: values.ack_timeout,
        // Both are rings of 2^n - 1. The responder must have at least the room that the peer was
        // promised, and the requester must use no more than the peer has.
        responder_depth_log2: (responder_depth + 1).next_power_of_two().ilog2() as u8,
        requester_depth_log2: (requester_depth + 1).ilog2() as u8,
        responder_table_index: table(responder_depth),
        requester_table_index: table(requester_depth),
        priority: values.route.map_or(0, |route| route.service_level),
        dscp: values.route.map_or(0, |route| route.traffic_class >> 2),
        ..Default::default()
    }
}

/// Fails with `EIO` if the firmware reports a state that does not exist.
pub(super) fn report(
    send: &SendReport,
    receive: &ReceiveReport,
    route: Option<Route>,
) -> Result<Report> {
    let code = receive.state_and_mtu >> 4;
    let (state, _) = STATES
        .into_iter()
        .find(|pair| pair.1 as u8 == code)
        .ok_or(EIO)?;
    let flags = send.flags.get() | receive.flags.get();
    let depth = |log2: u8| !u8::MAX.checked_shl(log2.into()).unwrap_or(0);
    Ok(Report {
        state,
        draining: flags & flags::SQ_DRAINING != 0,
        values: Values {
            access: RIGHTS
                .into_iter()
                .filter(|(_, flag)| flags & flag != 0)
                .fold(Access::default(), |all, (right, _)| all.with(right)),
            notify_when_drained: flags & flags::SQD_NOTIFY != 0,
            qkey: send.qkey_or_dest_qpn.get(),
            dest_qpn: send.qkey_or_dest_qpn.get(),
            route,
            mtu_log2: receive.state_and_mtu & 0xf,
            send_psn: receive.sq_psn.get(),
            receive_psn: send.rq_psn.get(),
            ack_timeout: send.ack_timeout,
            rnr_timer: send.rnr_timer,
            retries: receive.retries & 0xf,
            rnr_retries: receive.retries >> 4,
            requester_depth: depth(receive.requester_depth_log2),
            responder_depth: depth(receive.responder_depth_log2),
            rate_limit_kbps: send.rate_limit_kbps.get(),
        },
    })
}
