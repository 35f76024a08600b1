# SPDX-License-Identifier: GPL-2.0
"""Bursts of events, and events that come late."""

import os
import time

import pytest
from pyverbs.addr import AH
from pyverbs.cq import CompChannel
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

from harness import kverbs
from harness.audit import device_counter
from harness.children import Child
from harness.raw import count_notifications, open_context
from harness.verbs import QKEY, Opcode, Send, Type, Verbs, poll_good

SMALL_RING = 1024


def test_more_events_at_once_than_the_c_driver_has_room_for(device, context, model):
    channel, ring = context.new_cq_with_channel()
    model.raise_event("cq_notify", ring, 2 * SMALL_RING - 100)
    assert count_notifications(channel, 2 * SMALL_RING - 100) == 2 * SMALL_RING - 100
    assert device_counter(device, "eq_overruns") == 0


@pytest.mark.parametrize("events", [SMALL_RING + 100, 2 * SMALL_RING - 1, 2 * SMALL_RING + 100])
def test_an_overrun_is_noticed_and_made_up_for(driver, model, kernel_log, events):
    """On a card that takes only small rings, one process's events overwrite another's."""
    kernel_log.expect("IONIC_CMD_RDMA_CREATE_EQ", "has overrun")
    device = driver.reload(max_eq_depth_log2=10)
    with open_context(device) as victim, open_context(device) as other:
        channel, ring = victim.new_cq_with_channel()
        _, others_ring = other.new_cq_with_channel()
        model.configure(lose_interrupts=1)
        model.raise_event("cq_notify", ring)
        model.raise_event("cq_notify", others_ring, events)
        assert count_notifications(channel, 1) == 1
        assert device_counter(device, "eq_overruns") == len(kernel_log.lines("has overrun")) == 1

        model.configure(lose_interrupts=0)
        channel, ring = victim.new_cq_with_channel()
        model.raise_event("cq_notify", ring, 3)
        assert count_notifications(channel, 3) == 3


def burst(verbs, model, cqs, late):
    """One doorbell sends to two QPs of each of `cqs` armed CQs. Returns the number of events."""

    def ud_qp(cq, sends=1):
        init = QPInitAttr(qp_type=Type.IBV_QPT_UD, scq=cq, rcq=cq, cap=QPCap(sends, 1, 1, 1))
        attr = QPAttr(port_num=1)
        attr.qkey = QKEY
        return verbs.keep(QP(verbs.pd, init, attr))

    channel, mr = verbs.keep(CompChannel(verbs.context)), verbs.mr(4096)
    ah, receive = AH(verbs.pd, attr=verbs.route()), RecvWR(0, 1, [SGE(mr.buf, 4096, mr.lkey)])
    sent, payload = verbs.cq(), [SGE(mr.buf, 8, mr.lkey)]
    sender, requests = ud_qp(sent, 2 * cqs), [None]
    for _ in range(cqs):
        cq = verbs.cq(4, channel)
        cq.req_notify()
        # QPs take the engines in turn, and a CQ has a ring and an event on each.
        for qp in ud_qp(cq), ud_qp(cq):
            qp.post_recv(receive)
            flags = 0 if requests[-1] else Send.IBV_SEND_SIGNALED
            requests.append(SendWR(0, Opcode.IBV_WR_SEND, 1, 0, payload, flags, requests[-1]))
            requests[-1].set_wr_ud(ah, qp.qp_num, QKEY)
    model.configure(lose_interrupts=int(late))
    sender.post_send(requests[-1])
    poll_good(sent)
    model.configure(lose_interrupts=0)
    model.spurious_interrupts()
    return count_notifications(channel.fd, 2 * cqs)


@pytest.mark.long
@pytest.mark.parametrize(("cqs", "late"), [(1100, True), (2000, False)])
def test_thousands_of_armed_cqs_fire_at_once(device, driver, model, cqs, late):
    def work(_):
        verbs = Verbs(device)
        seen = burst(verbs, model, cqs, late), burst(verbs, model, 1, False)
        driver.unload()
        assert seen == (2 * cqs, 2)
        os._exit(0)

    driver.mark_changed()
    # In a child that just exits, since libibverbs would wait for the events' acknowledgements.
    # The parent leaves the model alone meanwhile.
    Child(work).finish(600)


def test_a_pooled_cq_outlives_a_late_interrupt(own_device, model):
    # Three times, since the driver's look at its event queues each second may come in between.
    for _ in range(3):
        model.configure(lose_interrupts=1)
        # One on each engine. Each is destroyed before the notification of its send is served.
        kverbs(own_device, "pool_leave", 2)
        model.configure(lose_interrupts=0)
        model.spurious_interrupts()
        time.sleep(0.1)
        kverbs(own_device, "pool_wait", 2)
