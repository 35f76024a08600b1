# SPDX-License-Identifier: GPL-2.0
"""Counts of instructions, in a guest that QEMU runs with `-icount`."""

import json
import os
import re
import time
from functools import partial
from pathlib import Path

from harness import kverbs, sh
from harness.driver import FRESH_SECONDS

from .rig import FIRST_BOUND, Binding, call, call_repeatedly, cycles

ROUNDS = 5
CALLS, PASSES = 200, 20
SAMPLED_QPS = 1024
# What a probe leaves to workers is done within this many seconds.
PROBE_SETTLES = 0.2


class Monitor:
    """QEMU's count of the instructions of all CPUs, with their interrupts and workers."""

    def __init__(self):
        self._port = Path("/dev/virtio-ports/qmp").open("r+b", buffering=0)  # noqa: SIM115
        self._ask("qmp_capabilities")

    def _ask(self, command):
        self._port.write(json.dumps({"execute": command}).encode())
        while True:
            text = self._port.read(4096)
            while not text.endswith(b"\n"):
                text += self._port.read(4096)
            for message in map(json.loads, text.splitlines()):
                assert "error" not in message, message
                if "return" in message:
                    return message["return"]

    def _during(self, work):
        start = self._ask("query-replay")["icount"]
        work()
        return self._ask("query-replay")["icount"] - start

    def count(self, work):
        """Without those of the asking."""
        return self._during(work) - self._during(lambda: None)


def data_path(bench, device):
    for batch in (1, 32):
        kverbs(device, "cost", batch)
        line = sh("dmesg | grep 'kverbs: cost' | tail -n 1")
        for verb, count, allocations in re.findall(r"(\w+)=(\d+)/(\d+)", line):
            bench.record(f"{verb} of {batch}", "instructions", int(count))
            bench.record(f"{verb} of {batch}", "allocations", int(allocations))


def probe(bench, monitor, device):
    binding = Binding(device)
    binding.unbind()
    time.sleep(PROBE_SETTLES)
    count = monitor.count(lambda: (binding.bind(), time.sleep(PROBE_SETTLES)))
    bench.record("probe", "instructions", count)


def ring_samples(bench, rig):
    """A busy QP has one new request and two new completions in its sample."""

    def record(kind):
        # A read never sleeps, so the guest's clock counts its instructions, and not Python's.
        bench.record(f"sample of {kind} QP", "instructions", call(*work) / SAMPLED_QPS)

    for index in range(FIRST_BOUND, SAMPLED_QPS):
        call("add_connection", index)
    with (rig.device.sysfs / "rings").open("rb") as file:
        work = "sample_rings", file.fileno(), SAMPLED_QPS
        call(*work)
        for _ in range(ROUNDS):
            record("an idle")
            for index in range(SAMPLED_QPS):
                call("send_packet", index)
                if index % 16 == 0:
                    # The driver drops its list after a pause. A read past the end samples nothing.
                    os.pread(file.fileno(), 32, 32 * SAMPLED_QPS)
            record("a busy")


def run(bench, rounds):
    monitor, works = Monitor(), cycles()

    def count(name, work, calls, pause=0, per=1):
        total = monitor.count(partial(call_repeatedly, work, calls, pause))
        bench.record(name, "instructions", total / calls / per)

    for device in bench.turns(rounds):
        if bench.labels["round"] == 0:
            data_path(bench, device)
        # With no delay, an answer would race with its caller's way to sleep.
        bench.model.configure(overlap=True, command_us=500)
        probe(bench, monitor, device)
        with bench.rig(device.wait_ready()) as rig:
            for name, work in works.items():
                count(name, work, 1 if "GiB" in name else CALLS)
            count("files, for each file", rig.files_call, PASSES, FRESH_SECONDS, len(rig.names))
            show, values = rig.asker.call(rig.netlink.port_request()), len(rig.netlink.port())
            with rig.lifespan(0):
                count("show, for each value", show, CALLS, per=values)
            if bench.is_ours and bench.labels["round"] == 0:
                bench.model.configure(command_us=0)
                ring_samples(bench, rig)
