# SPDX-License-Identifier: GPL-2.0
"""Busy hosts and slow firmware. Neither stops the device, and nobody starves."""

import os
import time
from contextlib import ExitStack
from errno import ETIMEDOUT
from pathlib import Path

import pytest

from faults.hostile import Hostile
from harness import kverbs, sh, wait_until
from harness.audit import (
    PARAMETERS,
    STOPPING,
    assert_works,
    device_counter,
    pools,
    stop_soon,
    wait_until_back,
)
from harness.children import Child
from harness.hosts import local
from harness.netlink import Netlink
from harness.raw import errno_of, open_context
from harness.reading import SENT, port_file
from harness.sizes import long, scaled
from harness.tools import load_kverbs, ports, wait_listening

# The commands that one user can have in flight, and that all together can.
SHARE, TURNS = 8, 12


def queries(model):
    return model.activity().commands["query_qp"]


def test_a_connection_is_made_beside_100_threads_on_one_cpu(device, model, crowd):
    port = next(ports)
    rping = f"rping -a {device.address} -p {port} -C 1 -V"
    with local.start(f"{rping} -s") as server, crowd(100) as figures:
        wait_listening(server, port, local, rdma_cm=True)
        model.configure(command_us=3000)
        assert "ping data" in sh(f"taskset -c 0 {rping} -c -v")
    assert figures["verbs"] > 0 == figures["failures"]


def test_400_threads_are_served_in_order_of_arrival_and_asleep(device, model, crowd, record):
    model.configure(command_us=500)
    with crowd(400) as figures:
        wait_until(lambda: time.sleep(0.5) or queries(model) > 400 * 15, "15 turns each", 120)
    record(figures)
    assert figures["failures"] == 0
    # Out of order, one verb would be passed by all the others of the run.
    assert figures["most_overtaken"] < 2 * 400
    assert figures["sleeps"] < 4 * figures["verbs"]


@pytest.mark.parametrize("command_us", [10_000, long(100_000)])
def test_1000_threads_starve_nobody(own_device, model, crowd, kernel_log, record, command_us):
    def run(_, command):
        before = queries(model)
        reply = context.run(command)
        passed.append(queries(model) - before)
        return reply

    if TURNS * command_us > 250_000:
        # A read of the port waits for 250 ms at most, which is less than this backlog takes.
        kernel_log.expect("cannot read the port's counters: the firmware did not answer in time")
    passed = []
    with open_context(own_device) as context, crowd(1000, cpus=4) as figures:
        model.configure(command_us=command_us)
        time.sleep(0.2)
        context.live(run)
        kverbs(own_device, "atomic_ah")
        port_file(own_device, SENT)
        model.configure(command_us=0)
    record({"commands of the crowd during each verb": passed})
    # A verb has two commands at most. The rest is for the time that this test takes to look.
    assert sorted(passed)[len(passed) // 2] <= 3 * SHARE and max(passed) < 100
    assert figures["failures"] == 0


def test_a_user_with_many_processes_has_one_share(context, model, crowd):
    with ExitStack() as stack:
        crowds = [stack.enter_context(crowd(SHARE)) for _ in range(3)]
        model.configure(command_us=20_000)
        before = queries(model)
        wait_until(lambda: queries(model) > before + 2 * TURNS, "a backlog")
        assert model.activity().peak_in_flight == SHARE
        context.live()
        assert model.activity().peak_in_flight > SHARE
        model.configure(command_us=0)
    assert all(figures["failures"] == 0 for figures in crowds)


def test_killed_threads_leave_the_queue_at_once(device, model, crowd):
    with crowd(200):
        model.configure(command_us=100_000)
        time.sleep(0.2)
        before = queries(model)
    assert queries(model) - before < 100


@pytest.mark.parametrize(("command_us", "acts"), [(5000, 40), long(100_000, 25)])
def test_random_verbs_on_slow_firmware(own_device, open_verbs, model, kernel_log, command_us, acts):
    def misbehave(seed):
        def work(_):
            hostile = Hostile(own_device, gid_index, seed)
            for _ in range(acts):
                hostile.act()

        return work

    kernel_log.allow("the firmware refused|psn overflow")
    neighbour, gid_index = open_verbs(own_device).rc_pair(), own_device.gid_index()
    model.configure(command_us=command_us)
    with ExitStack() as stack, open_context(own_device) as context:
        for seed in range(6):
            stack.enter_context(Child(misbehave(seed), unprivileged=True))
        context.live()
    neighbour.send()
    assert device_counter(own_device, "device_stops") == 0


@pytest.mark.long
def test_a_backlog_that_moves_does_not_count(impatient_device, model, crowd):
    """A command waits behind eleven others, for longer than the limit."""
    with crowd(SHARE) as first, crowd(SHARE, uid=1000) as second:
        model.configure(command_us=150_000)
        time.sleep(0.2)
        before = queries(model)
        wait_until(lambda: queries(model) > before + TURNS, "a whole backlog")
        assert model.activity().peak_in_flight == TURNS
        model.configure(command_us=0)
    assert first["failures"] == second["failures"] == 0


@pytest.mark.long
def test_a_card_that_is_being_started_is_not_waited_for_as_long(driver, model, kernel_log):
    kernel_log.allow(STOPPING)
    kernel_log.expect("does not work yet")
    device = driver.reload({"recover": 0})
    stop_soon(device, model)
    model.fault("create_mr", "drop", count=1)
    (PARAMETERS / "recover").write_text("1")
    # Half of the time for which a running card may be silent.
    wait_until_back(device, 30)


def test_slow_statistics_do_not_stop_a_card_with_one_admin_queue(
    driver, model, open_verbs, kernel_log
):
    kernel_log.expect("cannot read the port's counters")
    device = driver.reload(aq_count=1)
    verbs = open_verbs(device)
    model.fault("stats_vals", "delay", ms=3000, count=1)
    port_file(device, SENT)
    assert model.activity().in_flight == 1
    verbs.rc_pair().send()


def test_a_caller_that_may_not_sleep_fails_alone(own_device, model, kernel_log):
    kernel_log.expect("gave up waiting for CREATE_AH")
    model.fault("create_ah", "delay", ms=3000, skip=1, count=1)
    assert errno_of(kverbs, own_device, "atomic_ah") == ETIMEDOUT
    kverbs(own_device, "atomic_ah", 3)
    assert_works(own_device)


@pytest.mark.long
def test_its_command_still_stops_the_device_if_it_is_never_answered(driver, model, kernel_log):
    kernel_log.allow("CREATE_AH")
    device = driver.reload({"admin_timeout_ms": 3000, "recover": 0})
    model.fault("create_ah", "drop", skip=1, count=1)
    assert errno_of(kverbs, device, "atomic_ah") == ETIMEDOUT
    wait_until(lambda: kernel_log.lines(STOPPING), "the device to stop")


def test_flushes_do_not_wait_for_memory(device):
    """A workqueue has a rescuer only with WQ_MEM_RECLAIM."""
    tracing = Path("/sys/kernel/tracing")
    switch = tracing / "events/workqueue/workqueue_queue_work/enable"
    load_kverbs()
    (tracing / "trace").write_text("")
    switch.write_text("1")
    kverbs(device, "drain")
    switch.write_text("0")
    own = [line for line in (tracing / "trace").read_text().splitlines() if "CqHandler" in line]
    assert own and all("workqueue=ionic_rdma_rs " in line for line in own)
    assert "kworker/R-ionic_rdma_rs" in sh("ps -e -o comm:40")


def test_a_fast_region_takes_only_the_memory_of_its_list(own_device):
    """The regions of kverbs have four pages. Their lists share one page, of whatever size."""
    assert pools()[64] == (0, 0)
    kverbs(own_device, "fast_registration")
    assert pools()[64] == (0, 1)


@pytest.mark.long
@pytest.mark.rig("icount")
def test_killing_a_process_costs_the_same_for_each_bound_qp(driver, record):
    """The guest's clock counts instructions, so processor time is a number of them."""

    def instructions_each(count):
        def hold(child):
            with open_context(device) as context, Netlink(device.name) as netlink:
                cq, set_id = context.new_cq(), None
                for index in range(count):
                    qp = context.new_qp_on_port(cq)
                    set_id = netlink.bind(qp.number, set_id if index % 100 else None)
                child.progress.value = os.getpid()
                time.sleep(3600)

        child = Child(hold)
        pid = wait_until(lambda: time.sleep(1) or child.check() or child.progress.value, "QPs", 900)
        before = int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])
        os.kill(pid, 9)
        usage = os.wait4(pid, 0)[2]
        return round(((usage.ru_utime + usage.ru_stime) * 1e9 - before) / count)

    device = driver.reload(qp_count=32768)
    few = min(scaled(1000), 2000)
    costs = {count: instructions_each(count) for count in (few, 10 * few)}
    record(costs)
    assert costs[10 * few] < 1.5 * costs[few]
