# SPDX-License-Identifier: GPL-2.0
"""One driver's device with QPs in sets, and reads of it that are timed and checked."""

import ctypes
import mmap
import os
import time
from contextlib import contextmanager
from pathlib import Path

from harness.driver import FRESH_SECONDS
from harness.netlink import Netlink, messages

SENT = "tx_rdma_ucast_pkts"
# Well below what netlink can list with either driver's names.
SET_SIZE = 128
# The first QP is in no set. Both it and the second can always send.
LOOSE, FIRST_BOUND = 0, 1
TRACING = Path("/sys/kernel/tracing")

_library = ctypes.CDLL("/src/build/bench/stopwatch.so")


def call(name, *arguments):
    function = getattr(_library, name)
    function.restype = ctypes.c_long
    result = function(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(-result, f"{name}: {os.strerror(-result)}")
    return result


def seconds(name, *arguments):
    return call(name, *arguments) / 1e9


def call_repeatedly(work, count, pause):
    """Makes the call that `work` describes from C, so that Python adds no instructions to it."""
    name, *arguments = work
    words = (a if isinstance(a, int) else ctypes.cast(a, ctypes.c_void_p).value for a in arguments)
    function, pause_us = getattr(_library, name), round(1e6 * pause)
    call("call_repeatedly", function, count, pause_us, (ctypes.c_long * 5)(*words))


def cycles():
    """The calls that make an object and destroy it, by their names in the results."""
    size = 1 << 30
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE)
    start = ctypes.byref(ctypes.c_char.from_buffer(memory))
    return {
        "create and destroy a QP": ("cycle_qp", 0),
        "create and destroy a CQ": ("cycle_cq",),
        "create and destroy an AH": ("cycle_ah",),
        "register 4 KiB": ("cycle_mr", start, 1 << 12),
        "register 1 GiB": ("cycle_mr", start, size),
    }


class Binding:
    """Takes the card from its RDMA driver, and has that probe it again."""

    def __init__(self, device):
        link = next((device.sysfs / "device").glob("ionic.rdma.*"))
        self._name, self._driver = link.name, (link / "driver").resolve()

    def unbind(self):
        (self._driver / "unbind").write_text(self._name)

    def bind(self):
        start = time.monotonic()
        (self._driver / "bind").write_text(self._name)
        return time.monotonic() - start


@contextmanager
def tracing(*events):
    """Yields a function that counts the events so far."""
    (TRACING / "trace").write_text("")
    (TRACING / "set_event").write_text(" ".join(events))

    def count():
        cpus = (path.read_text().split() for path in TRACING.glob("per_cpu/*/stats"))
        return sum(int(w[w.index("entries:") + 1]) + int(w[w.index("overrun:") + 1]) for w in cpus)

    try:
        yield count
    finally:
        (TRACING / "set_event").write_text("")


class Asker:
    """A netlink socket whose requests are timed."""

    def __init__(self, device):
        self.netlink = Netlink(device.name)
        self._reply = ctypes.create_string_buffer(1 << 21)
        self._length = ctypes.c_long()

    def call(self, request):
        reply = self._reply, len(self._reply), ctypes.byref(self._length)
        return "ask", self.netlink.fileno(), request, *reply

    def ask(self, request):
        """The time, and a function that gives the replies."""
        return seconds(*self.call(request)), lambda: messages(self._reply[: self._length.value])[0]


class Rig:
    def __init__(self, device, model):
        self.device, self.model = device, model
        call("open_device", device.name.encode(), device.gid_index())
        call("add_qp", LOOSE, True)
        self.asker = Asker(device)
        self.netlink = self.asker.netlink
        self.numbers, self.set_ids, self.bound = [], [], 0
        self.sent_by_qps = 0
        self.names = [row.name for row in model.table("port")]
        folder, count = device.port / "hw_counters", len(self.names)
        paths = (ctypes.c_char_p * count)(*(bytes(folder / name) for name in self.names))
        self._values = (ctypes.c_long * count)()
        self.files_call = "read_files", paths, count, self._values

    def close(self):
        self.netlink.close()
        call("close_device")

    @contextmanager
    def lifespan(self, milliseconds):
        file = self.device.port / "hw_counters/lifespan"
        usual = file.read_text()
        file.write_text(str(milliseconds))
        yield
        file.write_text(usual)

    def create(self, count, is_ready=False):
        for index in range(len(self.numbers), count):
            self.numbers.append(call("add_qp", FIRST_BOUND + index, is_ready or index == 0))

    def bind(self, count):
        self.create(count)
        for index in range(self.bound, count):
            if index % SET_SIZE:
                self.netlink.bind(self.numbers[index], self.set_ids[-1])
            else:
                self.set_ids.append(self.netlink.bind(self.numbers[index]))
        self.bound = count

    def prepare(self):
        """Sends the packet that the next read must show."""
        call("send_packet", FIRST_BOUND if self.numbers else LOOSE)
        self.sent_by_qps += bool(self.numbers)
        self._sent_by_port = self.model.values()[SENT]
        time.sleep(FRESH_SECONDS)

    def show(self):
        taken, replies = self.asker.ask(self.netlink.port_request())
        assert self.netlink.port(replies())[SENT] == self._sent_by_port, "a stale or wrong value"
        return taken

    def files(self):
        taken = seconds(*self.files_call)
        assert self._values[self.names.index(SENT)] == self._sent_by_port, "a stale or wrong value"
        return taken

    def qp_show(self):
        taken, replies = self.asker.ask(self.netlink.sets_request())
        sets = self.netlink.sets(replies())
        assert sets.keys() == set(self.set_ids), "a set is missing"
        assert sum(each[SENT] for each in sets.values()) == self.sent_by_qps, "a wrong value"
        return taken
