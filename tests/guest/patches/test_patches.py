# SPDX-License-Identifier: GPL-2.0
"""The faults that patches/ fixes, under the patches' numbers.

These load the C driver, since ours hides the faults.
"""

import errno
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import sh, wait_until
from harness.driver import MODULES
from harness.netlink import Netlink, messages
from harness.raw import Verb, errno_of, open_context
from harness.reading import SENT, commands, cost, only_set, sets
from model import descriptors

pytestmark = pytest.mark.long


def on_both_cores(*marks_of_stock):
    stock = pytest.param("stock", marks=marks_of_stock)
    patched = pytest.param("patched", marks=pytest.mark.rig("patched-core"))
    return pytest.mark.parametrize("core", [stock, patched], indirect=True)


def without_the_patch(fault, *, harms_the_kernel=False):
    """A failure that harms the kernel is run only with `--runxfail`."""
    reason, run = f"stock core: {fault}", not harms_the_kernel
    return on_both_cores(
        pytest.mark.xfail(reason=reason, raises=AssertionError, run=run, strict=True)
    )


@pytest.fixture
def load(driver):
    return lambda: driver.reload(module=MODULES["c"])


def new_set(context, netlink, size):
    """The id of a set of new QPs, and those."""
    cq = context.new_cq()
    qps = [context.new_qp_on_port(cq) for _ in range(size)]
    set_id = None
    for qp in qps:
        set_id = netlink.bind(qp.number, set_id)
    return set_id, qps


def dump(netlink, buffer_size=4096):
    """As `ask_sets`, but it gives up."""
    os.write(netlink.fileno(), netlink.sets_request())
    replies = []
    for _ in range(8):
        more, ended = messages(os.read(netlink.fileno(), buffer_size))
        replies += more
        if ended:
            return replies
    raise AssertionError("the dump does not end")


def waits_for_a_set(thread):
    stack = Path(f"/proc/self/task/{thread}/stack").read_text()
    return "rdma_counter_unbind_qp" in stack


@without_the_patch("it asks about each bound QP for each counter of the port")
def test_1_a_read_of_the_port_asks_about_no_qp(load, model):
    device = load()
    with open_context(device) as context, Netlink(device.name) as netlink:
        new_set(context, netlink, 4)
        assert cost(model, netlink.ask_port) == (1, 0)
        assert cost(model, (device.port / "hw_counters" / SENT).read_bytes) == (1, 0)
        assert cost(model, netlink.ask_sets) == (0, 4)


@without_the_patch("it writes past the port's values", harms_the_kernel=True)
def test_1_a_set_may_have_more_counters_than_the_port(load, model, kernel_log):
    if "deb" not in os.uname().release:
        pytest.skip("only Debian's kernel has UBSAN check the index")
    model.set_table("port", descriptors(["of_the_port"]))
    model.set_table("qp", descriptors(["first", "second"]))
    device = load()
    with open_context(device) as context, Netlink(device.name) as netlink:
        new_set(context, netlink, 1)
    assert sets(device) == []
    assert kernel_log.lines("UBSAN: array-index-out-of-bounds") == []


@without_the_patch("the dump never ends")
def test_3_a_set_whose_counters_fit_no_message_fails_the_dump(load, model):
    model.set_table("port", descriptors(f"port_{index}" for index in range(100)))
    model.set_table("qp", descriptors(f"counter_{index:019}" for index in range(100)))
    device = load()
    with open_context(device) as context, Netlink(device.name) as netlink:
        new_set(context, netlink, 1)
        assert errno_of(dump, netlink) == errno.EMSGSIZE
        assert "Message too long" in sh("! timeout 10 rdma statistic qp show 2>&1")


@without_the_patch("the dump never ends")
def test_4_a_set_of_600_qps_is_listed_whole_and_counted_once(load, model):
    device = load()
    with open_context(device) as context, Netlink(device.name) as netlink:
        made = dict(new_set(context, netlink, size) for size in (2, 600, 3))
        for qps in made.values():
            model.add(qps[-1].number, SENT, len(qps))
        dump(netlink)
        entries = sets(device)
        for set_id, qps in made.items():
            first, *rest = (entry for entry in entries if entry["cntn"] == set_id)
            listed = [number for entry in (first, *rest) for number in entry["lqpn"]]
            assert listed == sorted(qp.number for qp in qps)
            assert first[SENT] == len(qps)
            assert not any(SENT in entry for entry in rest)
            assert bool(rest) == (len(qps) == 600)


@on_both_cores()
def test_3_and_4_change_nothing_for_a_reader_with_a_large_buffer(load, model):
    device = load()
    with open_context(device) as context, Netlink(device.name) as netlink:
        set_id, qps = new_set(context, netlink, 400)
        model.add(qps[0].number, SENT, 7)
        empty, whole = dump(netlink, 32768)
        assert netlink.sets([empty]) == {}
        assert netlink.sets([whole])[set_id][SENT] == 7


# After the others, since the stock kernel does not survive it.
@without_the_patch("both succeed, and the set is freed too early", harms_the_kernel=True)
def test_2_one_of_two_unbinds_of_a_qp_fails(load, model):
    device = load()
    threads = []

    def unbind():
        with Netlink(device.name) as own:
            threads.append(threading.get_native_id())
            return errno_of(own.unbind, leaver.number, set_id)

    with open_context(device) as context, Netlink(device.name) as netlink:
        set_id, (leaver, last, *others) = new_set(context, netlink, 50)
        # Both unbinds queue behind a dump, which would have the set's lock for 10 s.
        model.configure(command_us=200_000)
        model.clear_activity()
        with ThreadPoolExecutor() as pool:
            pool.submit(netlink.ask_sets)
            wait_until(lambda: commands(model, "qp_stats_vals"), "the dump to start")
            unbinds = [pool.submit(unbind) for _ in range(2)]
            wait_until(lambda: sum(map(waits_for_a_set, threads)) == 2, "both unbinds to wait")
            model.restore_defaults()
        assert sorted(it.result() for it in unbinds) == [0, errno.EINVAL]
        for qp in others:
            context.run(context.destroy(Verb.DESTROY_QP, qp.handle))
        assert only_set(device)["lqpn"] == [last.number]
        netlink.unbind(last.number, set_id)
        assert sets(device) == []


@pytest.mark.xfail(reason="it crashes the kernel, as patches/README.md says", run=False)
def test_a_cq_that_the_card_keeps_after_its_process_can_be_listed(load, model, kernel_log):
    kernel_log.allow("opcode")
    device = load()
    with open_context(device) as context:
        context.new_cq()
        model.fault("destroy_cq", "fail")
    assert kernel_log.take_splats("WARNING:.*uverbs_destroy_ufile_hw")
    # The core frees the CQ's uobject by kfree_rcu(), which gathers its work for 5 s.
    time.sleep(12)
    assert f"pid {os.getpid()}" in sh("rdma resource show cq")
