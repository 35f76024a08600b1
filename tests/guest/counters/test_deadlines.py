# SPDX-License-Identifier: GPL-2.0
"""No reader waits for another, and none is left behind by slow firmware or lost answers.

These tests check the order of events. tests/host checks the times, on a simulated clock.
"""

import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until
from harness.netlink import Netlink
from harness.raw import errno_of
from harness.reading import SENT, bind_all, commands, fresh, port_file, ud_pairs
from model import Descriptor, StatType

pytestmark = pytest.mark.rust_only("it asks the card under the core's locks")

# Takes a CPU 30 times, each time for longer than a dump waits for silent firmware.
REAL_TIME_TASK = """
import time
for _ in range(30):
    time.sleep(0.04)
    end = time.monotonic() + 0.3
    while time.monotonic() < end:
        pass
"""


def test_a_port_read_and_an_unbind_wait_for_no_dump(device, verbs, model, netlink, record):
    pairs = ud_pairs(verbs, 40)
    set_id = bind_all(netlink, pairs)
    model.configure(overlap=False, command_us=30_000)
    fresh()
    model.clear_activity()
    with Netlink(device.name) as other, Netlink(device.name) as third, ThreadPoolExecutor() as pool:
        dump = pool.submit(other.ask_sets)
        wait_until(lambda: commands(model, "qp_stats_vals"), "the dump to start")
        unbind = pool.submit(third.unbind, pairs[0].a.number, set_id)
        start = time.monotonic()
        netlink.ask_port()
        record({"port_read_seconds": time.monotonic() - start})
        unbind.result()
        assert not dump.done()
        model.restore_defaults()


def test_the_second_of_two_unbinds_does_not_wait_in_the_set(device, verbs, model, netlink):
    """The first frees the set, and with it any lock that the second would be waiting for."""
    qp = verbs.ud_pair().a.number
    set_id = netlink.bind(qp)
    model.fault("qp_stats_vals", "hold", count=1)
    with Netlink(device.name) as other, ThreadPoolExecutor() as pool:
        first = pool.submit(other.unbind, qp, set_id)
        wait_until(lambda: model.activity().in_flight, "the QP's last read")
        assert errno_of(netlink.unbind, qp, set_id) == errno.EINVAL
        assert not first.done()
        model.release()
        first.result()
    assert netlink.sets() == {}


def test_a_set_moves_after_one_lost_answer_on_slow_firmware(
    driver, verbs, model, netlink, kernel_log, record
):
    kernel_log.allow("cannot read")
    driver.mark_changed()
    (pair,) = ud_pairs(verbs, 1)
    set_id = bind_all(netlink, [pair])
    model.configure(command_us=50_000)
    model.fault("qp_stats_vals", "drop", count=1)
    fresh()
    netlink.sets()
    model.add(pair.a.number, SENT, 7)
    start = time.monotonic()
    wait_until(lambda: netlink.sets()[set_id][SENT] == 7, "the set to move")
    record({"recovery_seconds": time.monotonic() - start})


@pytest.mark.long
def test_values_are_exact_after_more_losses_than_buffers(driver, verbs, model, netlink, kernel_log):
    kernel_log.allow("cannot read")
    driver.mark_changed()
    pairs = ud_pairs(verbs, 4)
    set_id = bind_all(netlink, pairs)
    start, sent = netlink.port()[SENT], 0
    model.clear_activity()
    model.fault("qp_stats_vals", "drop")
    while commands(model, "qp_stats_vals") < 120:
        pairs[sent % len(pairs)].send()
        sent += 1
        fresh()
        assert netlink.sets()[set_id][SENT] == 0
        assert netlink.port()[SENT] == start + sent
    model.clear_faults()
    wait_until(lambda: netlink.sets()[set_id][SENT] == sent, "the set to move")


@pytest.mark.long
def test_a_narrow_port_counter_keeps_its_rate_beside_bound_qps(driver, model, open_verbs):
    model.set_table("port", [Descriptor(SENT, 0, StatType.U8)])
    model.set_table("qp", [Descriptor(SENT, 0, StatType.LE16)])
    device = driver.reload()
    pairs = ud_pairs(open_verbs(device), 128)
    with Netlink(device.name) as netlink:
        bind_all(netlink, pairs[:64])
        bind_all(netlink, pairs[64:])
        before = port_file(device, SENT)
        model.configure(command_us=10_000)
        for _ in range(12):
            model.add("port", SENT, 120)
            time.sleep(1)
        model.configure(command_us=0)
        assert port_file(device, SENT) == before + 1440


@pytest.mark.long
def test_a_preempted_reader_does_not_blame_the_firmware(device, verbs, model, netlink, lifespan):
    """Silence counts from the doorbell, which a reader may ring long after it posts a command."""

    def dump_beside_real_time_task():
        os.sched_setaffinity(0, [1])
        with subprocess.Popen(
            ["chrt", "--fifo", "1", sys.executable, "-c", REAL_TIME_TASK]
        ) as task:
            while task.poll() is None:
                netlink.ask_sets()
        return task.returncode

    # One set cannot list all 160 QPs.
    bind_all(netlink, ud_pairs(verbs, 40))
    bind_all(netlink, ud_pairs(verbs, 40))
    lifespan.write_text("0")
    model.configure(overlap=True, command_us=3000)
    before = port_file(device, "stats_refresh_failures")
    with ThreadPoolExecutor() as pool:
        assert pool.submit(dump_beside_real_time_task).result() == 0
    assert port_file(device, "stats_refresh_failures") == before
