# SPDX-License-Identifier: GPL-2.0
"""What other processes do to a device while a test takes it away. Each is the work of a Child."""

import os
import select
import time
from contextlib import suppress

from harness import Device, kverbs
from harness.netlink import Netlink
from harness.raw import open_context
from harness.verbs import Opcode, Status, Verbs

# Leaves the emulator's processors to the test.
PAUSE = 0.01
GAUGES = ("active_", "admin_wait_ms", "stats_age_ms")
IN_FLIGHT = 4


def write_until(event):
    """Keeps writes in flight between two QPs of a counter set, until the program gets `event`."""

    def work(child):
        verbs = Verbs(Device())
        pair, events = verbs.rc_pair(), _event_file()
        with Netlink(verbs.device.name) as netlink:
            netlink.bind(pair.b.number, netlink.bind(pair.a.number))
        room, deadline = IN_FLIGHT, time.monotonic() + 120
        while time.monotonic() < deadline:
            for _ in range(room):
                pair.a.post_rdma(Opcode.IBV_WR_RDMA_WRITE, 8192, pair.b.mr.rkey, pair.b.mr.buf)
            room, completions = pair.a.cq.poll(IN_FLIGHT)
            statuses = [Status(done.status) for done in completions]
            assert set(statuses) <= {Status.IBV_WC_SUCCESS, Status.IBV_WC_WR_FLUSH_ERR}
            child.progress.value += statuses.count(Status.IBV_WC_SUCCESS)
            if select.select([events], [], [], PAUSE)[0]:
                found = verbs.context.get_async_event()
                found.ack()
                if found.event_type == event:
                    # With everything open, as a program that gives up would.
                    os._exit(0)
        raise AssertionError(f"{event} did not come")

    return work


def _event_file():
    """That of the process's one context, which pyverbs does not give."""
    links = {fd: os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")}
    (found,) = (int(fd) for fd, link in links.items() if "infinibandevent" in link)
    return found


def _while_there(child, round_):
    """Repeats `round_` through the comings and goings of the device."""
    while child.goes_on():
        with suppress(OSError):
            if Device().sysfs.exists():
                round_(Device())
        time.sleep(PAUSE)


def churn_objects(child):
    def round_(device):
        with open_context(device) as context:
            context.live()

    _while_there(child, round_)


def send_from_the_kernel(child):
    _while_there(child, lambda device: kverbs(device, "send", 20))


def assert_none_fell(before, after):
    fell = {
        name: (value, after[name])
        for name, value in before.items()
        if name in after and after[name] < value and not name.startswith(GAUGES)
    }
    assert not fell


def scrape(child, pause=PAUSE):
    """Reads counters in every way. None may fall while its device lasts."""

    def round_(device):
        with Netlink(device.name) as netlink:
            port = {}
            while child.goes_on():
                before, port = port, netlink.port()
                assert_none_fell(before, port)
                netlink.ask_sets()
                (device.port / "hw_counters/tx_rdma_ucast_pkts").read_bytes()
                (device.port / "counters/port_xmit_data").read_bytes()
                (device.sysfs / "hw_counters/lif_tx_rdma_ucast_bytes").read_bytes()
                time.sleep(pause)

    _while_there(child, round_)
