# SPDX-License-Identifier: GPL-2.0
"""How a stopped device looks, what it leaves behind, and how it comes back."""

import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import pytest

from harness import sh, wait_until
from harness.audit import (
    DUMPS,
    IMPATIENT_MS,
    PARAMETERS,
    STOPPING,
    assert_works,
    device_counter,
    dismiss_dumps,
    is_stopped,
    registration,
    stop,
    wait_for_successor,
    wait_until_back,
)
from harness.children import Child
from harness.hosts import local
from harness.raw import Verb, open_context, word
from harness.tools import rping
from harness.verbs import Event


@pytest.fixture
def device(impatient_device, kernel_log):
    kernel_log.allow(STOPPING)
    dismiss_dumps()
    return impatient_device


def recover():
    (PARAMETERS / "recover").write_text("1")


def test_a_stopped_device_looks_stopped_and_stays_so_if_told(device, model):
    with open_context(device) as bystander:
        stop(device, model)
        events = []
        wait_until(lambda: events.extend(bystander.take_events()) or len(events) > 1, "two events")
    assert events == [Event.IBV_EVENT_DEVICE_FATAL, Event.IBV_EVENT_PORT_ERR]
    model.clear_activity()
    assert "DOWN" in (device.port / "state").read_text()
    assert "state DOWN" in sh("rdma link show")
    assert "PORT_DOWN" in sh("ibv_devinfo")
    assert device_counter(device, "device_stops") == 1
    # Past the time of the first attempt.
    time.sleep(2)
    assert is_stopped(device) and not any(model.activity().commands.values())


def test_it_comes_back_and_leaves_ethernet_alone(device, model, record):
    def ethernet():
        return sh(
            "ip -brief address show eth0; cd /sys/class/net/eth0; cat ifindex carrier_changes"
        )

    before = ethernet()
    recover()
    for stops in 1, 2:
        stop(device, model)
        start = time.monotonic()
        wait_until_back(device)
        record({"seconds": round(time.monotonic() - start, 1)})
        assert device_counter(device, "device_stops") == stops
        assert_works(device)
    assert ethernet() == before


def test_a_stop_leaves_a_dump_without_user_data(device, model, open_verbs):
    region = open_verbs(device).mr(4096)
    region.write(b"a secret", 8)
    stop(device, model, "query_qp")
    (data,) = wait_until(lambda: list(DUMPS.glob("devcd*/data")), "the dump")
    dump = data.read_text("ascii")
    assert f"cause: the firmware did not answer QUERY_QP within {IMPATIENT_MS} ms\n" in dump
    assert f"sender: pid={os.getpid()} process=python3\n" in dump
    assert re.search(r"in flight:\n  \d+ us before the stop, .*: QUERY_QP \d+: no answer\n", dump)
    assert len(re.findall(r": MODIFY_QP \d+: done after \d+ us\n", dump)) >= 3
    assert len(re.findall(r"^admin queue \d: .*producer \d+", dump, re.MULTILINE)) == 4
    assert len(re.findall(r"^event queue \d: .*consumer \d+", dump, re.MULTILINE)) == 4
    assert not any(word in dump for word in ("secret", str(region.buf), f"{region.buf:x}"))


def test_a_second_stop_leaves_a_dump_that_has_the_first_too(device, model):
    recover()
    for opcode in "query_qp", "create_ah":
        stop(device, model, opcode)
        wait_until_back(device)
    (data,) = DUMPS.glob("devcd*/data")
    causes = re.findall(
        r"^cause: the firmware did not answer (\w+)", data.read_text(), re.MULTILINE
    )
    assert causes == ["CREATE_AH", "QUERY_QP"]


def test_a_stop_starts_no_io_to_get_memory(device, model, kernel_log):
    """Swap or writeback over this card would wait for the flush that ends the stop."""
    kernel_log.allow("refused DESTROY_MR")
    no_io = 0x80000  # PF_MEMALLOC_NOIO

    def forbids_io():
        fields = Path(f"/proc/self/task/{thread}/stat").read_text().rpartition(") ")[2].split()
        return bool(int(fields[6]) & no_io)

    with open_context(device) as context, ThreadPoolExecutor(1) as pool:
        thread = pool.submit(threading.get_native_id).result()
        window = word(context.run(context.alloc_mw()))
        model.fault("destroy_mr", "fail", count=1)
        model.fault("rdma_reset_lif", "hold", count=1)
        stopping = pool.submit(context.run, context.destroy(Verb.DEALLOC_MW, window))
        wait_until(lambda: is_stopped(device), "the reset")
        during = forbids_io()
        model.release()
        stopping.result()
        assert (during, forbids_io()) == (True, False)


@contextmanager
def workers_on(cpu):
    """Has the kernel's unbound workqueues use one CPU."""
    file = Path("/sys/devices/virtual/workqueue/cpumask")
    usual = file.read_text()
    file.write_text(f"{1 << cpu:x}")
    try:
        yield
    finally:
        file.write_text(usual)


def test_a_stop_during_the_return_is_not_followed_by_an_active_port(device, model, kernel_log):
    """The recovery is kept from its CPU between opening the card and saying so."""
    kernel_log.allow("refused DESTROY_MR|cannot read")
    cpu = os.cpu_count() - 1

    def take_the_cpu(child):
        os.sched_setaffinity(0, {cpu})
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        child.goes_on()
        while is_stopped(device):
            time.sleep(0.002)
        while child.goes_on():
            pass

    with open_context(device) as context:
        stop(device, model)
        model.fault("stats_vals", "hold")
        # The first destroy is the recovery's own.
        model.fault("destroy_mr", "fail", count=1, skip=1)
        with workers_on(cpu), Child(take_the_cpu) as hog:
            wait_until(lambda: hog.check() or hog.progress.value, "the child")
            recover()
            wait_until_back(device)
            (PARAMETERS / "recover").write_text("0")
            context.run(context.destroy(Verb.DEALLOC_MW, word(context.run(context.alloc_mw()))))
        time.sleep(1)
        events = context.take_events()
    assert is_stopped(device) and events.count(Event.IBV_EVENT_DEVICE_FATAL) == 2
    assert events[-1] == Event.IBV_EVENT_PORT_ERR


@pytest.mark.long
def test_the_card_report_has_the_dump(device, model):
    stop(device, model)
    (data,) = wait_until(lambda: list(DUMPS.glob("devcd*/data")), "the dump")
    dump = data.read_text()
    recover()
    wait_until_back(device)
    sh("packaging/card-report -o /tmp/report.txt", 300)
    assert dump in Path("/tmp/report.txt").read_text()


def attempts(model, count, opcode):
    """The times at which the next `count` commands with `opcode` come."""
    times, first = [], model.activity().commands[opcode]
    for seen in range(first + 1, first + 1 + count):
        wait_until(lambda seen=seen: model.activity().commands[opcode] >= seen, "an attempt", 60)
        times.append(time.monotonic())
    return times


@pytest.mark.long
def test_a_dead_card_is_tried_with_growing_pauses_and_in_silence(device, model, kernel_log, record):
    kernel_log.allow("does not work yet")
    # The core says under the same name that the port is down.
    ours = f" {device.name}: (?!Port: )"
    logged = len(kernel_log.lines(ours))
    stop(device, model)
    model.fault("create_mr", "drop")
    recover()
    pauses = [later - earlier for earlier, later in pairwise(attempts(model, 5, "create_mr"))]
    assert pauses[0] < pauses[1] < pauses[2] and pauses[3] > pauses[1]
    assert is_stopped(device)
    assert len(kernel_log.lines(ours)) == logged + 2

    # The worst moment: the command of an attempt has just been lost.
    model.clear_faults()
    start = time.monotonic()
    assert_works(wait_until_back(device))
    record({"pauses": pauses, "seconds from the first answer": time.monotonic() - start})
    assert device_counter(device, "device_stops") == 1


@pytest.mark.long
def test_a_device_that_fails_whenever_it_is_back_makes_no_loop(device, model):
    recover()
    outages = []
    for _ in range(3):
        stop(device, model)
        start = time.monotonic()
        wait_until_back(device)
        outages.append(time.monotonic() - start)
    assert outages[1] > 1.5 and outages[2] > 3.5


@pytest.mark.long
@pytest.mark.debug_kernel
@pytest.mark.parametrize("opcode", ["create_cq", "create_qp", "modify_qp"])
@pytest.mark.parametrize("kind", ["drop", "fail"])
def test_an_attempt_can_fail_at_any_step(device, model, kernel_log, opcode, kind):
    kernel_log.allow("does not work yet")
    objects = model.objects()
    stop(device, model)
    model.fault(opcode, kind, count=1)
    recover()
    wait_until_back(device)
    assert len(kernel_log.lines("does not work yet")) == len(kernel_log.lines(STOPPING)) == 1
    assert model.objects() == objects
    assert "ping data" in rping(device, device, 1, 100)


@pytest.mark.long
@pytest.mark.debug_kernel
def test_the_driver_can_be_removed_during_an_attempt(driver, device, model, kernel_log):
    kernel_log.allow("does not work yet")
    stop(device, model)
    model.fault("create_mr", "drop")
    recover()
    attempts(model, 1, "create_mr")
    driver.unload()
    assert not any(model.objects().values())


@pytest.mark.long
@pytest.mark.debug_kernel
@pytest.mark.parametrize("kind", ["fail", "drop"])
def test_a_card_that_does_not_reset_is_tried_in_silence(device, model, kernel_log, kind):
    kernel_log.allow("RESET_LIF|does not work yet")
    stop(device, model)
    model.fault("rdma_reset_lif", kind)
    recover()
    wait_until(lambda: kernel_log.lines("does not work yet"), "an attempt", 30)
    logged = len(kernel_log.lines())
    attempts(model, 2, "rdma_reset_lif")
    assert kernel_log.lines()[logged:] == []
    model.clear_faults()
    assert_works(wait_until_back(device))


def hold_a_repeated_reset(device, model, kernel_log):
    kernel_log.allow("RESET_LIF|does not work yet")
    stop(device, model)
    model.fault("rdma_reset_lif", "fail")
    recover()
    wait_until(lambda: kernel_log.lines("does not work yet"), "an attempt")
    model.fault("rdma_reset_lif", "hold")
    wait_until(lambda: "held_in_registers" in model.activity().paths, "the next attempt")


@pytest.mark.long
def test_a_slow_reset_does_not_complete_a_command_of_the_ethernet_driver(device, model, kernel_log):
    """Both go through the same registers. The model takes a mix-up for a violation."""
    hold_a_repeated_reset(device, model, kernel_log)
    with local.start("ethtool --negotiate eth0") as ethtool:
        time.sleep(2)
        model.clear_faults()
        ethtool.finish()
    assert_works(wait_until_back(device))


@pytest.mark.long
def test_the_next_attempt_finds_the_answer_to_a_very_slow_reset(device, model, kernel_log):
    hold_a_repeated_reset(device, model, kernel_log)
    # This attempt gives up after 5 s, and the next begins 3 s later.
    time.sleep(6)
    model.release()
    time.sleep(0.5)
    assert is_stopped(device)
    assert_works(wait_until_back(device))


@pytest.mark.long
@pytest.mark.debug_kernel
def test_a_late_answer_to_an_interrupted_reset_does_no_harm(driver, device, model, kernel_log):
    """The Ethernet driver stops waiting when a restart is announced, but not listening."""
    kernel_log.allow(r"^ionic \S+( eth0)?: ")
    driver.mark_changed(ethernet=True)
    old = registration()
    # Destroying these keeps the unbind going, on the stack that the reset has used.
    with open_context(device) as context:
        cq = context.new_cq()
        for _ in range(100):
            context.new_qp(cq)
        model.fault("rdma_reset_lif", "hold", count=1)
        model.announce_restart()
        wait_until(lambda: not model.objects()["qp"], "the reset through the registers")
        time.sleep(0.05)
        model.release()
    assert kernel_log.lines("RESET_LIF.*interrupted")
    wait_until(lambda: kernel_log.lines("LIFs stopped"), "the device to go")
    model.restart_firmware(down_ms=100)
    assert_works(wait_for_successor(old))
