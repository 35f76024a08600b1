// SPDX-License-Identifier: GPL-2.0

//! A QP's attributes in the card's terms.

use kernel::prelude::*;

use crate::{
    fw::{
        admin::{
            ModifyQp,
            ANY_TABLE, //
        },
        flag,
        qp::{
            self,
            flags,
            QueryQpRq,
            QueryQpSq, //
        },
    },
    hw::Connection,
    rdma::{
        ah::AhAttr,
        mr::Access,
        qp_attr::{
            QpAttr,
            QpChange,
            QpState,
            QpStatus, //
        },
    },
};

const STATES: [(QpState, qp::State); 7] = [
    (QpState::Reset, qp::State::Reset),
    (QpState::Init, qp::State::Init),
    (QpState::Rtr, qp::State::Rtr),
    (QpState::Rts, qp::State::Rts),
    (QpState::Sqd, qp::State::Sqd),
    (QpState::Sqe, qp::State::Sqe),
    (QpState::Err, qp::State::Err),
];

const RIGHTS: [(Access, u16); 3] = [
    (Access::REMOTE_WRITE, flags::REMOTE_WRITE),
    (Access::REMOTE_READ, flags::REMOTE_READ),
    (Access::REMOTE_ATOMIC, flags::REMOTE_ATOMIC),
];

fn state_code(state: Option<QpState>) -> u8 {
    STATES
        .iter()
        .find(|pair| Some(pair.0) == state)
        .map_or(0, |pair| pair.1 as u8)
}

/// Returns the command for `change`. `fixed_flags` are the flags that the QP was created with.
///
/// The card gets the caller's values unchecked, even those that the mask leaves out. The C driver
/// does the same, and no source says which values the firmware reads.
pub(super) fn command(change: &QpChange, fixed_flags: u16) -> ModifyQp {
    let values = &change.attr;
    let mut flags = fixed_flags | flag(flags::SQD_NOTIFY, values.en_sqd_async_notify);
    for (right, bit) in RIGHTS {
        flags |= flag(bit, values.qp_access_flags.has(right));
    }
    let [requester_depth, responder_depth] = [change.max_rd_atomic(), change.max_dest_rd_atomic()]
        .map(|depth| u32::from(depth.unwrap_or(0)));
    let table = |depth| flag(ANY_TABLE, depth != 0);

    ModifyQp {
        attr_mask: change.attr_mask.into(),
        type_state: state_code(change.states.0) << 4 | state_code(change.states.1),
        access_flags: flags.into(),
        rq_psn: values.rq_psn.into(),
        sq_psn: values.sq_psn.into(),
        qkey_dest_qpn: if change.qp_type.is_datagram() {
            values.qkey.into()
        } else {
            values.dest_qp_num.into()
        },
        rate_limit_kbps: values.rate_limit.into(),
        pmtu: values.path_mtu_log2,
        retry: values.rnr_retry << 4 | values.retry_cnt,
        rnr_timer: values.min_rnr_timer,
        retry_timeout: values.timeout,
        // Both are rings of 2^n - 1. The responder must have at least the room that the peer was
        // promised, and the requester must use no more than the peer has.
        rsq_depth: (responder_depth + 1).next_power_of_two().ilog2() as u8,
        rrq_depth: (requester_depth + 1).ilog2() as u8,
        rsq_index: table(responder_depth),
        rrq_index: table(requester_depth),
        en_pcp: values.ah_attr.map_or(0, |ah_attr| ah_attr.sl),
        ip_dscp: values
            .ah_attr
            .map_or(0, |ah_attr| ah_attr.traffic_class >> 2),
        ..Default::default()
    }
}

/// Returns what is known of a QP in `qp_state` without asking the card.
pub(super) fn known(connection: &Connection, qp_state: QpState) -> QpStatus {
    QpStatus {
        qp_state,
        sq_draining: false,
        attr: QpAttr {
            ah_attr: connection.ah_attr,
            dest_qp_num: connection.dest_qp_num,
            ..Default::default()
        },
    }
}

/// Decodes the answer to a query. Fails with `EIO` if the firmware reports an unknown state.
pub(super) fn report(
    send: &QueryQpSq,
    receive: &QueryQpRq,
    ah_attr: Option<AhAttr>,
) -> Result<QpStatus> {
    let code = receive.state_pmtu >> 4;
    let (state, _) = STATES
        .into_iter()
        .find(|pair| pair.1 as u8 == code)
        .ok_or(EIO)?;
    let flags = send.access_perms_flags.get() | receive.access_perms_flags.get();
    let depth = |log2: u8| !u8::MAX.checked_shl(log2.into()).unwrap_or(0);
    Ok(QpStatus {
        qp_state: state,
        sq_draining: flags & flags::SQ_DRAINING != 0,
        attr: QpAttr {
            qp_access_flags: RIGHTS
                .into_iter()
                .filter(|(_, flag)| flags & flag != 0)
                .fold(Access::default(), |all, (right, _)| all.with(right)),
            en_sqd_async_notify: flags & flags::SQD_NOTIFY != 0,
            qkey: send.qkey_dest_qpn.get(),
            dest_qp_num: send.qkey_dest_qpn.get(),
            ah_attr,
            path_mtu_log2: receive.state_pmtu & 0xf,
            sq_psn: receive.sq_psn.get(),
            rq_psn: send.rq_psn.get(),
            timeout: send.retry_timeout,
            min_rnr_timer: send.rnr_timer,
            retry_cnt: receive.retry_rnrtry & 0xf,
            rnr_retry: receive.retry_rnrtry >> 4,
            max_rd_atomic: depth(receive.rrq_depth),
            max_dest_rd_atomic: depth(receive.rsq_depth),
            rate_limit: send.rate_limit_kbps.get(),
        },
    })
}
