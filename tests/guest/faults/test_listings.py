# SPDX-License-Identifier: GPL-2.0
"""A listing is a read: it stops nothing, waits for no verb, and gives no state that is over.

Netlink also reaches objects that are being destroyed. Older cores leave that race to the driver.
"""

import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import sh, wait_until
from harness.audit import PARAMETERS, STOPPING, device_counter
from harness.children import Child
from harness.jobs import refuse_a_write, rows
from harness.netlink import Netlink
from harness.races import destroy_while_held
from harness.raw import State, Verb, errno_of, open_context
from harness.reading import SENT, commands, sets

AS_USER = "setpriv --reuid 1000 --regid 1000 --clear-groups"


def listed(kind):
    """The objects of processes."""
    return [
        entry for entry in json.loads(sh(f"rdma -j -dd resource show {kind}")) if "pid" in entry
    ]


def connected_qps(context, model, count):
    """Each has a PSN and a count of its own, which are its number."""
    cq = context.new_cq()
    qps = [context.new_qp_on_port(cq) for _ in range(count)]
    for qp in qps:
        context.run(context.modify_qp(qp, State.IBV_QPS_RTR, psn=qp.number))
        model.add(qp.number, SENT, qp.number)
    return sorted(qps, key=lambda qp: qp.number)


def test_a_listing_asks_ahead_and_gives_each_qp_its_own_answer(device, context, model):
    numbers = [qp.number for qp in connected_qps(context, model, 30)]
    model.configure(overlap=True, command_us=2000)
    model.clear_activity()
    found = listed(f"qp link {device.name}/1")
    assert model.activity().peak_in_flight == 8
    for key in "lqpn", "rq-psn", f"drv_{SENT}":
        assert [entry[key] for entry in found] == numbers


@pytest.mark.parametrize(("fault", "count"), [("drop", 1), ("fail", 1), ("drop", None)])
def test_a_listing_goes_on_without_an_answer_and_stops_nothing(
    own_device, model, kernel_log, fault, count
):
    kernel_log.expect("cannot read a QP's state")
    with open_context(own_device) as context:
        numbers = [qp.number for qp in connected_qps(context, model, 30)]
        (PARAMETERS / "admin_timeout_ms").write_text("700")
        model.clear_activity()
        model.fault("query_qp", fault, count=count, skip=1)
        text = sh(f"{AS_USER} rdma -j resource show qp link {own_device.name}/1")
        found = [(it["lqpn"], it["state"]) for it in json.loads(text) if it["type"] == "RC"]
        assert found == [(number, "RTR") for number in numbers]
        if count is None:
            # After two timeouts the driver pauses its queries.
            assert commands(model, "query_qp") < len(numbers)
        model.clear_faults()
        time.sleep(1.2)
        context.live()
    assert device_counter(own_device, "device_stops") == 0


def test_an_answer_from_ahead_is_not_used_after_a_modify(device, context, model):
    first, second, third = connected_qps(context, model, 3)
    with Netlink(device.name) as netlink:
        netlink.qp_state(first.number)
        netlink.qp_state(second.number)
        context.run(context.modify_qp(third, State.IBV_QPS_ERR))
        assert netlink.qp_state(third.number)[0] == State.IBV_QPS_ERR


def test_an_answer_from_ahead_is_not_given_to_the_next_qp_of_that_number(own_device, model):
    with open_context(own_device) as context, Netlink(own_device.name) as netlink:
        cq = context.new_cq()
        first, second, third = connected_qps(context, model, 3)
        netlink.qp_state(first.number)
        netlink.qp_state(second.number)
        context.run(context.destroy(Verb.DESTROY_QP, third.handle))
        # The two UDMAs take turns, and each gives its lowest free number.
        assert third.number in [context.new_qp_on_port(cq).number for _ in range(2)]
        assert netlink.qp_state(third.number) == (State.IBV_QPS_INIT, 0)


def test_a_listing_and_the_monitor_wait_for_none_of_1000_modifies(own_device, open_verbs, model):
    def modify_from_1000_threads(_):
        with open_context(own_device) as context:
            qp = context.new_qp_on_port(context.new_cq())
            for state in State.IBV_QPS_RTR, State.IBV_QPS_RTS:
                context.run(context.modify_qp(qp, state))
            threading.stack_size(1 << 17)
            command = context.modify_qp(qp, State.IBV_QPS_ERR)
            threads = [threading.Thread(target=context.run, args=[command]) for _ in range(1000)]
            for step in threading.Thread.start, threading.Thread.join:
                for thread in threads:
                    step(thread)

    pair = open_verbs(own_device).rc_pair()
    (PARAMETERS / "admin_timeout_ms").write_text("60000")
    model.fault("modify_qp", "set_aside", count=1, skip=3)
    with Child(modify_from_1000_threads, unprivileged=True) as child, ThreadPoolExecutor() as pool:
        wait_until(lambda: len(os.listdir(f"/proc/{child.pid}/task")) > 1000, "the threads", 60)
        refuse_a_write(pair)
        try:
            qps = pool.submit(listed, f"qp link {own_device.name}/1").result(20)
            records = pool.submit(rows, own_device, "failures", "failure").result(20)
        finally:
            model.release()
    assert (len(qps), len(records)) == (3, 2)


def test_a_destroy_waits_for_a_listing_that_has_asked_ahead(device, context, model):
    qps = connected_qps(context, model, 6)
    kind = f"qp link {device.name}/1"
    found = destroy_while_held(context, model, qps[-1], "query_qp", lambda: listed(kind), skip=3)
    assert {entry["lqpn"] for entry in found} >= {qp.number for qp in qps[:-1]}


def test_a_destroy_waits_for_a_listing_of_its_qp(device, context, model):
    qp = context.new_qp_on_port(context.new_cq())
    # Without a link, `rdma` lists the QPs twice.
    kind = f"qp link {device.name}/1"
    found = destroy_while_held(context, model, qp, "query_qp", lambda: listed(kind))
    assert [entry["lqpn"] for entry in found] == [qp.number]
    assert listed("qp") == []


def test_a_qp_that_is_bound_during_its_destroy_leaves_no_set(driver, device, context, model):
    qp = context.new_qp_on_port(context.new_cq())
    with Netlink(device.name) as netlink:
        destroy_while_held(context, model, qp, "qp_stats_vals", lambda: netlink.bind(qp.number))
    assert sets(device) == []
    # The core refuses this while it counts a set.
    driver.mark_changed()
    sh(f"rdma statistic qp set link {device.name}/1 auto pid on")


def test_what_the_card_would_not_destroy_is_still_listed(own_device, model, kernel_log):
    kernel_log.allow("refused")
    with open_context(own_device) as context:
        spare, qp = context.new_cq(), context.new_qp_on_port(context.new_cq())
        for verb, handle in (Verb.DESTROY_QP, qp.handle), (Verb.DESTROY_CQ, spare):
            model.fault(verb.name.lower(), "fail", count=1)
            assert errno_of(context.run, context.destroy(verb, handle))
        assert [(entry["lqpn"], entry["pid"]) for entry in listed("qp")] == [
            (qp.number, os.getpid())
        ]
        assert [entry["pid"] for entry in listed("cq")] == [os.getpid()] * 2
    assert listed("qp") == listed("cq") == []


@pytest.mark.long
@pytest.mark.debug_kernel
def test_listings_run_beside_destroys(device, context):
    def live():
        for _ in range(100):
            context.live()

    with Netlink(device.name) as netlink, ThreadPoolExecutor() as pool:
        lives, sizes = pool.submit(live), set()
        while not lives.done():
            sizes.add(sum(map(len, netlink.ask_resources())))
        lives.result()
    assert len(sizes) > 2, "the listings never met the objects"


@pytest.mark.long
def test_a_cq_that_the_card_keeps_after_its_process_spoils_no_listing(
    driver, device, model, kernel_log
):
    def work(child):
        with open_context(device) as context:
            context.new_cq()
            while child.goes_on():
                time.sleep(0.1)

    kernel_log.allow(f"{STOPPING}|refused")
    driver.mark_changed(ethernet=True)
    child = Child(work)
    wait_until(lambda: child.check() or child.progress.value, "the CQ")
    model.fault("destroy_cq", "fail")
    child.kill()
    model.clear_faults()
    deadline = time.monotonic() + 3
    while time.monotonic() < deadline:
        for kind in "cq", "pd":
            # The device may be gone just now, but nothing may kill the listing.
            sh(f"rdma -dd resource show {kind}; [ $? -lt 128 ]", seconds=20)
    device.wait_ready()
    assert listed("cq") == listed("pd") == []
