# SPDX-License-Identifier: GPL-2.0
"""The facts that a snapshot has of QPs, processes and links, against what the test has done."""

import json
import os
import signal
import time

import pytest
from pyverbs.qp import QPAttr

from harness import sh, wait_until
from harness.children import NOBODY, Child
from harness.jobs import enter, reconnect, refuse_a_write
from harness.verbs import Pair, Verbs
from model import descriptors

pytestmark = pytest.mark.rust_only("it keeps no such facts")
AS_NOBODY = f"setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups"


def now():
    return time.time_ns() // 10**6


def snapshot(caller=""):
    return json.loads(sh(f"{caller} ionic-rdma-jobs --json --interval 0.1 snapshot"))


def qps_of(end, count=1):
    """The last connections that have had its number, oldest first."""
    found = [it for it in snapshot()["qps"] if it["qpn"] == end.number]
    return sorted(found, key=lambda it: it["connected_at"])[-count:]


def process_of(pid, caller=""):
    (found,) = (it for it in snapshot(caller)["processes"] if it["pid"] == pid)
    return found


def ending(process):
    return process["state"], process["signal"], process["exit_code"]


def test_a_qp_keeps_its_times_and_settings_in_its_records(verbs):
    before = now()
    a, b = verbs.endpoint(), verbs.endpoint()
    created = now()
    time.sleep(0.01)
    a.connect(b.number, mtu=512, timeout=19, retry_cnt=5)
    connected = now()
    (listed,) = qps_of(a)
    assert before <= listed["created_at"] <= created < listed["connected_at"] <= connected
    assert (listed["mtu"], listed["timeout"], listed["retry_cnt"]) == (512, 19, 5)

    a.close()
    (ended,) = qps_of(a)
    assert connected < ended["ended_at"] <= now()
    for key in "created_at", "connected_at", "mtu", "timeout", "retry_cnt", "posted_modulus":
        assert ended[key] == listed[key]


@pytest.mark.parametrize("rig", ["plain", pytest.param("cmb", marks=pytest.mark.rig("cmb"))])
def test_what_is_posted_is_counted_over_two_laps(verbs, model, rig):
    pair = verbs.rc_pair()
    model.clear_activity()
    total = 0
    for count in 0, 5, 59, 7, 57, 3:
        pair.write(count)
        total += count
        (qp,) = qps_of(pair.a)
        assert (qp["posted"], qp["posted_modulus"]) == (total % 128, 128)
    assert ("cmb_sq" in model.activity().paths) == (rig == "cmb")
    refuse_a_write(pair)
    wait_until(lambda: qps_of(pair.a)[0]["failed_at"], "the failure's record")
    pair.close()
    assert [it["posted"] for it in qps_of(pair.a) + qps_of(pair.b)] == [4, 0]


def test_a_reset_ends_a_connection_and_a_used_ring_then_counts_nothing(verbs):
    pair = verbs.rc_pair()
    pair.write(5)
    reconnect(pair)
    pair.write(2)
    Pair(pair.b, pair.a).write()

    def counts(end):
        return [(it["state"], it["posted"], it["posted_modulus"]) for it in qps_of(end, 2)]

    assert counts(pair.a) == [("", 5, 128), ("RTS", 0, 0)]
    assert counts(pair.b) == [("", 0, 128), ("RTS", 1, 128)]


def test_qps_that_never_got_a_peer_are_counted(verbs):
    ends = [verbs.endpoint() for _ in range(3)]
    for end in ends[:2]:
        end.qp.to_init(QPAttr(port_num=1))
    found = snapshot()
    (process,) = (it for it in found["processes"] if it["pid"] == os.getpid())
    assert process["state"] != "left"
    assert [(it["process"], it["qps"]) for it in found["unconnected"]] == [(process["number"], 2)]


def test_a_process_that_has_destroyed_its_qps_gets_its_end_later(device):
    def work(child):
        with Verbs(device) as verbs:
            verbs.rc_pair()
        while child.goes_on():
            time.sleep(0.01)

    with Child(work) as child:
        pid = child.pid
        child.wait_for_rounds(1)
        process = process_of(pid)
        assert (*ending(process), process["ended_at"]) == ("left", 0, 0, 0)
        before = now()
        child.kill()
        after = now()
    process = process_of(pid)
    assert ending(process) == ("left", signal.SIGKILL, 0)
    assert before <= process["ended_at"] <= after


def test_a_killed_process_has_left_though_its_worker_keeps_the_qps(driver):
    device = driver.reload()
    worker_waits, lets_worker_go = os.pipe()

    def work(child):
        os.close(lets_worker_go)
        verbs = Verbs(device)
        verbs.rc_pair()
        if os.fork() == 0:
            os.read(worker_waits, 1)
            os._exit(0)
        while child.goes_on():
            time.sleep(0.01)

    try:
        with Child(work, unprivileged=True) as child:
            pid = child.pid
            child.wait_for_rounds(1)
            before = now()
            child.kill()
            after = now()
        for caller in "", AS_NOBODY:
            process = process_of(pid, caller)
            assert ending(process) == ("left", signal.SIGKILL, 0)
            assert before <= process["ended_at"] <= after
        assert [it["state"] for it in snapshot(AS_NOBODY)["qps"]] == ["RTS"] * 2
        assert snapshot(f"unshare --pid --fork {AS_NOBODY}")["processes"] == []
    finally:
        os.close(lets_worker_go)
        os.close(worker_waits)
    wait_until(lambda: not snapshot(AS_NOBODY)["qps"], "the worker to end")
    # Only a process whose QPs exist has a timeline.
    assert process_of(pid) | {"number": 0} == process | {"timeline": ""}


def test_the_last_eight_losses_of_the_link_have_their_times(device, model):
    (card,) = snapshot()["cards"]
    netdev = next((device.sysfs / "device/net").iterdir())
    assert card["speed_mbps"] == int((netdev / "speed").read_text())
    starts = []
    for up in [False, True] * 9:
        starts.append(now())
        model.set_link(up)
        wait_until(lambda up=up: int((netdev / "carrier").read_text()) == up, "the link")
    wait_until(lambda: device.port.joinpath("state").read_text().startswith("4"), "the port")
    (card,) = snapshot()["cards"]
    times = card["link_lost_at"]
    assert times == sorted(times)
    assert all(start <= it <= now() for start, it in zip(starts[2::2], times, strict=True))


def test_a_qp_is_quiet_since_the_first_look_after_its_last_send(verbs):
    pair = verbs.rc_pair()
    for _ in range(2):
        before = now()
        pair.send()
        sh("rdma -dd resource show qp")
        after = now()
        assert before <= qps_of(pair.a)[0]["quiet_since"] <= after


def test_a_timeout_from_before_the_watch_shows_a_stall(verbs, model):
    """The timer takes 4.3 s, and the watch ends long before the second timeout."""
    pair = verbs.rc_pair(connection={"timeout": 20})
    pair.send()
    assert qps_of(pair.a)[0]["stall"] == ""
    model.impair(loss=1)
    pair.a.post_send(8)
    wait_until(lambda: "sum_timeouts" in sh("rdma -dd resource show qp"), "a timeout")
    (qp,) = qps_of(pair.a)
    assert (qp["stall"], qp["timeouts"], qp["new_timeouts"]) == ("no_answer", 1, 0)
    assert (qp["posted"], qp["sent"]) == (2, 0)


def test_the_longest_entry_fits_a_message(driver, model, cgroups):
    sums = ["tx_rdma_ucast_pkts", "rx_rdma_ucast_pkts", "tx_rdma_ack_timeout"]
    names = [f"{number}_".ljust(28, "x") for number in range(40)]
    model.set_table("qp", descriptors(names + sums))
    device = driver.reload()
    ready, tell = os.pipe()

    def work(child):
        enter("/".join(["%" * 200] * 3), b"%" * 15)
        verbs = Verbs(device)
        pair = verbs.rc_pair()
        pair.send()
        os.write(tell, str(pair.a.number).encode())
        while child.goes_on():
            time.sleep(0.01)

    with Child(work):
        os.close(tell)
        number = int(os.read(ready, 16))
        os.close(ready)
        for name in names + sums:
            model.add(number, name, 1 << 63 if name in sums else 10**19)
        # The answer about one QP comes in the smallest message.
        (qp,) = json.loads(sh(f"rdma -j -dd resource show qp link {device.name}/1 lqpn {number}"))
    assert qp["drv_cgroup"].endswith("%25...")
    assert 10 < list(qp.values()).count(str(10**19)) < 32
