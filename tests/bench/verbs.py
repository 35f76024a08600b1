# SPDX-License-Identifier: GPL-2.0
"""The time of single verbs and reads on an idle device, with both firmwares."""

import subprocess
import time
from functools import partial

from .bench import repeat
from .results import DRIVERS
from .rig import Binding, cycles, seconds

ROUNDS = 11
LISTING_ROUNDS = 5
# How many times a work is timed in one round with one firmware.
VERBS, READS, LARGE = 15, 3, 1


def compare(bench, name, work, count, prepare=lambda: None, per=1):
    # The emulator translates code when it first runs.
    repeat(work, 1, prepare)
    for _ in bench.firmwares():
        bench.record(name, "ms", 1000 * repeat(work, count, prepare) / per)
    if bench.labels["round"] == 0:
        bench.record_costs(name, work, prepare)


def listing(bench, rig):
    """With the start of `rdma`, and its printing."""

    def show(options):
        command = f"rdma {options} resource show qp".split()
        start = time.monotonic()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return time.monotonic() - start

    rig.create(256, is_ready=True)
    for options in "", "-dd":
        compare(bench, f"resource show qp {options}".strip(), partial(show, options), READS)


def run(bench, rounds):
    works = cycles()
    for device in bench.turns(rounds, DRIVERS):
        binding = Binding(device)
        compare(bench, "probe", binding.bind, LARGE, binding.unbind)
        with bench.rig(device.wait_ready()) as rig:
            for name, call in works.items():
                compare(bench, name, partial(seconds, *call), LARGE if "GiB" in name else VERBS)
            values = len(rig.netlink.port())
            compare(bench, "show, for each value", rig.show, READS, rig.prepare, values)
            compare(bench, "files, for each file", rig.files, READS, rig.prepare, len(rig.names))
            if bench.labels["round"] < LISTING_ROUNDS:
                listing(bench, rig)
