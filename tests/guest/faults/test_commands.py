# SPDX-License-Identifier: GPL-2.0
"""Each admin command refused, late, answered twice, out of order or never."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from errno import EINVAL, ENODEV
from itertools import product

import pytest

from harness import Device, kverbs, wait_until
from harness.audit import STOPPING, assert_works, bind_driver, device_counter, pinned_pages, stop
from harness.netlink import Netlink
from harness.raw import errno_of, open_context
from harness.sizes import sample
from harness.verbs import Event, refused

DESTROY_MEMORY = ["destroy_cq", "destroy_qp", "destroy_mr"]
OTHERS = ["create_cq", "create_qp", "create_mr", "create_ah", "modify_qp", "query_qp"]
VERB_OPCODES = [*OTHERS, "destroy_ah", *DESTROY_MEMORY]
KINDS = ["fail", "delay", "drop", "twice", "reorder"]
LATE_MS = 2500
SENT = "tx_rdma_ucast_pkts"


class Stopped(Exception):
    """Ends a life early."""


def live_until(context, opcode, at_opcode):
    """Goes through the verbs, and leaves the first that sends `opcode` to `at_opcode`."""
    reached = []

    def run(sends, command):
        if sends != opcode or reached:
            return context.run(command)
        reached.append(opcode)
        return at_opcode(command)

    try:
        context.live(run)
    except Stopped:
        assert reached


@pytest.mark.parametrize(
    ("opcode", "skip"), [*((opcode, 0) for opcode in OTHERS + DESTROY_MEMORY), ("create_cq", 1)]
)
def test_a_refusal_changes_nothing(driver, device, context, model, kernel_log, opcode, skip):
    def refuse(command):
        before = model.objects(), pinned_pages()
        model.fault(opcode, "fail", count=count, skip=skip)
        assert errno_of(context.run, command) == EINVAL
        assert (model.objects(), pinned_pages()) == before
        return context.run(command)

    # A CQ has two rings, and the card is asked to destroy both at once.
    count = 2 if opcode == "destroy_cq" else 1
    if count > 1:
        # Or these cases together would reach the log's rate limit.
        driver.mark_changed()
    kernel_log.allow(f"refused {opcode.upper()}")
    failures = device_counter(device, "admin_failures")
    live_until(context, opcode, refuse)
    assert device_counter(device, "admin_failures") == failures + count
    assert len(kernel_log.lines("refused")) == count
    assert Event.IBV_EVENT_DEVICE_FATAL not in context.take_events()


def test_an_address_handle_that_the_card_keeps_is_not_reused(own_device, model, kernel_log):
    kernel_log.expect("refused DESTROY_AH")
    model.fault("destroy_ah", "fail", count=1)
    with open_context(own_device) as context:
        context.live()
        context.live()
    assert model.objects()["ah"] == 1


@pytest.mark.parametrize(
    ("opcode", "kind"),
    sample(
        list(product(VERB_OPCODES, ["delay", "drop"])),
        quick=[("query_qp", "delay"), ("destroy_qp", "drop")],
    ),
)
def test_the_device_stops(impatient_device, model, kernel_log, opcode, kind):
    def spoil(command):
        model.fault(opcode, kind, count=1, ms=LATE_MS)
        # A destroy succeeds, since the reset has taken the object off the card.
        assert errno_of(context.run, command) == (0 if opcode.startswith("destroy") else ENODEV)
        assert not any(model.objects().values())
        raise Stopped

    kernel_log.allow(opcode.upper())
    pins = pinned_pages()
    with open_context(impatient_device) as context:
        live_until(context, opcode, spoil)
        wait_until(lambda: Event.IBV_EVENT_DEVICE_FATAL in context.take_events(), "the event")
        assert errno_of(context.run, context.create_cq()) == ENODEV
        assert SENT in impatient_device.counters()
    assert pinned_pages() == pins
    (line,) = kernel_log.lines(STOPPING)
    assert opcode.upper() in line


@pytest.mark.parametrize("opcode", DESTROY_MEMORY)
def test_a_refused_destroy_stops_the_device_if_the_memory_has_to_go(
    impatient_device, model, kernel_log, opcode
):
    kernel_log.allow(opcode.upper())
    pins = pinned_pages()
    with open_context(impatient_device) as context:
        context.new_qp(context.new_cq())
        context.run(context.reg_mr())
        model.fault(opcode, "fail")
    assert not any(model.objects().values())
    assert pinned_pages() == pins
    (line,) = kernel_log.lines(STOPPING)
    assert opcode.upper() in line


def test_what_the_card_would_not_destroy_still_works(own_device, open_verbs, model, kernel_log):
    def refuse(opcode, thing, skip=0):
        model.fault(opcode, "fail", count=1, skip=skip)
        with refused(EINVAL):
            thing.close()

    kernel_log.expect("refused DESTROY")
    verbs = open_verbs(own_device)
    pair = verbs.rc_pair()
    refuse("destroy_qp", pair.a.qp)
    refuse("destroy_mr", pair.b.mr)
    pair.send()
    for kept_ring in (0, 1):
        cq = verbs.cq()
        refuse("destroy_cq", cq, skip=kept_ring)
        verbs.rc_pair(cq=cq).send()
    assert not kernel_log.lines(STOPPING)


@pytest.mark.parametrize("kind", ["twice", "reorder"])
@pytest.mark.parametrize("opcode", VERB_OPCODES)
def test_a_strange_answer_does_no_harm(device, context, model, kernel_log, opcode, kind):
    if kind == "twice":
        kernel_log.allow("ignoring an answer")
    objects, ignored = model.objects(), device_counter(device, "bad_queue_entries")
    model.fault(opcode, kind, count=1)
    context.live()
    assert model.objects() == objects
    assert device_counter(device, "bad_queue_entries") == ignored + (kind == "twice")


@pytest.mark.parametrize("kind", ["twice", "reorder"])
def test_each_sender_gets_its_own_answer(device, model, kernel_log, kind):
    def live(psn):
        # One processor's commands share a queue.
        os.sched_setaffinity(0, [0])
        with open_context(device) as context:
            for _ in range(3):
                context.live(psn=psn)

    if kind == "twice":
        kernel_log.allow("ignoring an answer")
    model.configure(command_us=3000)
    for opcode in VERB_OPCODES:
        model.fault(opcode, kind)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(live, range(1, 5)))
    assert model.activity().peak_in_flight > 1


def test_stopping_flushes_kernel_queues(impatient_device, model, kernel_log):
    """The case fails on a flush; without one it would fail on finding no completion."""
    kernel_log.allow(f"{STOPPING}|^kverbs:")
    sent = model.tally()[SENT]
    sender = threading.Thread(target=errno_of, args=(kverbs, impatient_device, "send", 10**9))
    sender.start()
    wait_until(lambda: model.tally()[SENT] > sent + 20, "traffic")
    stop(impatient_device, model)
    sender.join(30)
    assert not sender.is_alive()
    assert "wc.status is 5, not 0" in kernel_log.lines("^kverbs:")[0]


@pytest.mark.parametrize(
    ("opcode", "kind"),
    sample(list(product(["stats_hdrs", "qp_stats_hdrs"], KINDS)), [("stats_hdrs", "delay")]),
)
def test_the_names_of_counters(driver, model, kernel_log, opcode, kind):
    kernel_log.allow("going on without|ignoring an answer")
    if kind == "delay":
        kernel_log.allow("cannot read the port's counters")
    driver.unload()
    model.fault(opcode, kind, ms=LATE_MS)
    device = driver.reload()
    assert_works(device)
    lost = kind not in ("twice", "reorder")
    assert len(kernel_log.lines("without port counters")) == (lost and opcode == "stats_hdrs")
    # A late answer for the port also holds up the next command in its queue.
    qp_names_lost = kind == "delay" or (lost and opcode == "qp_stats_hdrs")
    assert len(kernel_log.lines("without QP counters")) == qp_names_lost
    if kind == "delay":
        wait_until(lambda: model.activity().in_flight == 0, "the late answer")
    model.clear_faults()
    assert (SENT in device.counters()) == (not lost or opcode != "stats_hdrs")


@pytest.mark.parametrize(
    ("opcode", "kind"),
    sample(list(product(["stats_vals", "qp_stats_vals"], KINDS)), [("qp_stats_vals", "drop")]),
)
def test_the_values_of_counters(own_device, open_verbs, model, kernel_log, opcode, kind):
    """Counters come back exact, and stay so after the admin queue has gone round."""
    kernel_log.allow("cannot read|ignoring an answer")
    pair = open_verbs(own_device).ud_pair()
    with Netlink(own_device.name) as netlink:
        set_id = netlink.bind(pair.a.number)

        def counted():
            time.sleep(0.05)
            return netlink.port()[SENT], netlink.sets()[set_id][SENT]

        start, _ = counted()
        model.fault(opcode, kind, count=1, ms=LATE_MS)
        pair.send(3)
        counted()
        pair.send(2)
        wait_until(lambda: counted() == (start + 5, 5), "the counters to catch up")
        for _ in range(300):
            netlink.unbind(pair.b.number, netlink.bind(pair.b.number, set_id))
        pair.send(1)
        wait_until(lambda: counted() == (start + 6, 6), "the counters to go on")
    assert_works(own_device)


def test_a_late_answer_is_not_taken_for_that_of_a_later_command(
    own_device, open_verbs, model, kernel_log
):
    """The ring goes round while one command is set aside, and then all the slots get a new one."""

    def ask_for(commands):
        goal = model.activity().commands["qp_stats_vals"] + commands
        while model.activity().commands["qp_stats_vals"] < goal:
            time.sleep(0.05)
            netlink.ask_sets()

    kernel_log.allow("cannot read")
    with open_context(own_device) as context, Netlink(own_device.name) as netlink:
        cq, set_id = context.new_cq(), None
        for _ in range(100):
            set_id = netlink.bind(context.new_qp_on_port(cq).number, set_id)
        model.fault("stats_vals", "set_aside", count=1)
        own_device.counters()
        model.clear_activity()
        ask_for(1100)
        # Only the same command has had its slot, once in each lap.
        assert model.activity().commands["stats_vals"] == 2
        model.release()
        ask_for(600)
        assert model.activity().commands["stats_vals"] == 2
    assert device_counter(own_device, "bad_queue_entries") == 0


@pytest.mark.parametrize(
    ("opcode", "skip"),
    sample(
        list(product(["rdma_create_eq", "rdma_create_cq", "rdma_create_adminq"], [0, 3])),
        quick=[("rdma_create_adminq", 3)],
    ),
)
def test_a_refusal_fails_the_probe(driver, model, kernel_log, opcode, skip):
    kernel_log.allow("did not create its queues|failed with error|IONIC_CMD_RDMA_CREATE")
    driver.unload()
    model.fault(opcode, "fail", skip=skip)
    assert not driver.reload(wait=False).sysfs.exists()
    model.clear_faults()
    assert len(kernel_log.lines("did not create its queues")) == 1
    assert not any(model.objects().values())
    bind_driver(driver)
    assert_works(Device().wait_ready())


def test_a_refused_reset_is_tried_through_the_registers(driver, own_device, model, kernel_log):
    kernel_log.expect("IONIC_CMD_RDMA_RESET_LIF")
    model.fault("rdma_reset_lif", "fail", count=1)
    driver.unload()
    assert not any(model.objects().values())
