# SPDX-License-Identifier: GPL-2.0
"""One driver's device with QPs in sets, and reads of it that are timed and checked."""

import ctypes
import os
import time
from contextlib import contextmanager
from pathlib import Path

from counters.netlink import Netlink, messages

SENT = "tx_rdma_ucast_pkts"
# Well below what netlink can list with either driver's names.
SET_SIZE = 128
# The first QP is in no set. Both it and the second can send.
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

    def ask(self, request):
        """The time, and a function that gives the replies."""
        length = ctypes.c_long()
        arguments = request, self._reply, len(self._reply), ctypes.byref(length)
        taken = seconds("ask", self.netlink.fileno(), *arguments)
        return taken, lambda: messages(self._reply[: length.value])[0]


class Rig:
    def __init__(self, device, model):
        self.device, self.model = device, model
        call("open_device", device.gid_index())
        call("add_qp", LOOSE, True)
        self.asker = Asker(device)
        self.netlink = self.asker.netlink
        self.numbers, self.set_ids, self.bound = [], [], 0
        self._sent_by_sets = 0
        self._names = [row.name for row in model.table("port")]

    def close(self):
        self.netlink.close()
        call("close_device")

    def create(self, count):
        for index in range(len(self.numbers), count):
            self.numbers.append(call("add_qp", FIRST_BOUND + index, index == 0))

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
        call("send_packet", FIRST_BOUND if self.bound else LOOSE)
        self._sent_by_sets += bool(self.bound)
        self._sent_by_port = self.model.values()[SENT]
        time.sleep(0.05)

    def show(self):
        taken, replies = self.asker.ask(self.netlink.port_request())
        assert self.netlink.port(replies())[SENT] == self._sent_by_port, "a stale or wrong value"
        return taken

    def files(self):
        folder, count = self.device.port / "hw_counters", len(self._names)
        paths = (ctypes.c_char_p * count)(*(bytes(folder / name) for name in self._names))
        values = (ctypes.c_long * count)()
        taken = seconds("read_files", paths, count, values)
        assert values[self._names.index(SENT)] == self._sent_by_port, "a stale or wrong value"
        return taken

    def qp_show(self):
        taken, replies = self.asker.ask(self.netlink.sets_request())
        sets = self.netlink.sets(replies())
        assert sets.keys() == set(self.set_ids), "a set is missing"
        assert sum(each[SENT] for each in sets.values()) == self._sent_by_sets, "a wrong value"
        return taken
