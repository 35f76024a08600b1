# SPDX-License-Identifier: GPL-2.0
"""Asynchronous events and completion events."""

import select

import pytest
from pyverbs.cq import CQ, CompChannel

from harness.verbs import Event, Opcode, Status, poll_good, poll_status

QP_EVENTS = {
    "sq_drain": Event.IBV_EVENT_SQ_DRAINED,
    "qp_comm_est": Event.IBV_EVENT_COMM_EST,
    "qp_last_wqe": Event.IBV_EVENT_QP_LAST_WQE_REACHED,
    "qp_err": Event.IBV_EVENT_QP_FATAL,
    "qp_err_request": Event.IBV_EVENT_QP_REQ_ERR,
    "qp_err_access": Event.IBV_EVENT_QP_ACCESS_ERR,
}


def test_each_qp_event_reaches_the_owner(verbs, model):
    pair = verbs.rc_pair()
    for endpoint in (pair.a, pair.b):
        for name, event in QP_EVENTS.items():
            model.raise_event(name, endpoint.number)
            assert verbs.next_event() == event


def test_an_event_for_no_qp_is_dropped(verbs, model):
    endpoint = verbs.endpoint()
    model.raise_event("qp_err", endpoint.number + 64)
    model.raise_event("qp_comm_est", endpoint.number)
    assert verbs.next_event() == Event.IBV_EVENT_COMM_EST


def test_a_bad_rkey_raises_an_access_error_at_the_responder(verbs):
    pair = verbs.rc_pair()
    pair.a.post_rdma(Opcode.IBV_WR_RDMA_WRITE, 8, pair.b.mr.rkey ^ 1, pair.b.mr.buf)
    assert poll_status(pair.a.cq) == Status.IBV_WC_REM_ACCESS_ERR
    assert verbs.next_event() == Event.IBV_EVENT_QP_ACCESS_ERR


def test_an_overrun_raises_a_cq_error(verbs):
    sender = verbs.endpoint(depth=300)
    receiver = verbs.endpoint(depth=300, cq=verbs.cq(1))
    sender.connect(receiver.number)
    receiver.connect(sender.number)
    for _ in range(300):
        receiver.post_recv(8)
        sender.post_send(8)
    assert verbs.next_event() == Event.IBV_EVENT_CQ_ERR


def test_link_changes(verbs, model):
    model.set_link(False)
    assert verbs.next_event() == Event.IBV_EVENT_PORT_ERR
    model.set_link(True)
    assert verbs.next_event() == Event.IBV_EVENT_PORT_ACTIVE


@pytest.mark.parametrize("start_armed", [True, False])
def test_completion_events_on_every_vector(verbs, model, start_armed):
    model.configure(cqs_start_armed=start_armed)
    channel = CompChannel(verbs.context)
    for vector in range(verbs.context.num_comp_vectors):
        cq = CQ(verbs.context, 16, None, channel, vector)
        pair = verbs.rc_pair(cq=cq)
        for _ in range(3):
            cq.req_notify()
            pair.b.post_recv(8)
            pair.a.post_send(8)
            assert select.select([channel.fd], [], [], 20)[0]
            poll_good(cq, 2)
            # The two QPs are on different engines, and each may have had an event.
            while select.select([channel.fd], [], [], 0.02)[0]:
                channel.get_cq_event(cq)
                cq.ack_events(1)
        pair.close()
        cq.close()
