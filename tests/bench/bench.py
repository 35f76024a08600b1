# SPDX-License-Identifier: GPL-2.0
"""What all parts of the benchmark share: the drivers and firmwares in turn, and the results."""

import json
import re
import statistics
from contextlib import contextmanager
from pathlib import Path

from harness import Device, Driver, sh
from harness.driver import MODULES, enforce_corrections
from model import Model

from .rig import Rig, tracing

FIRMWARES = [("serial", 500), ("overlapping", 500)]
DMA_MAPPINGS = ("dma:dma_map_phys", "dma:dma_map_sg", "dma:dma_alloc")
LAST_MODULE = "/src/build/bench/last-release.ko"
RULE = Path("/src/packaging/90-ionic-rdma-counters.rules")


def repeat(work, count, prepare=lambda: None):
    """The median of what `work` returns."""
    return statistics.median((prepare(), work())[1] for _ in range(count))


def apply_rule(device):
    """Runs the commands of the udev rule that we ship."""
    for command in re.findall(r'RUN\+="(.*)"', RULE.read_text()):
        sh(command.replace("%k", device.name))


class Bench:
    def __init__(self, output):
        self.model = Model("/dev/virtio-ports/model")
        Driver("rust", self.model).reload(qp_count=32768)
        # A new one, so that later reloads keep this firmware.
        self.loader = Driver("rust", self.model)
        self.output = output
        self.labels = {}

    @property
    def is_ours(self):
        return self.labels["driver"] != "c"

    def record(self, work, unit, value, **labels):
        found = self.labels | labels | {"work": work, "unit": unit, "value": value}
        print(json.dumps(found), file=self.output, flush=True)

    def load(self):
        self.model.configure(command_us=0)
        if self.labels["driver"] in MODULES:
            return self.loader.reload(module=MODULES[self.labels["driver"]])
        # The last release lacks AMD's later corrections, as the C driver does.
        enforce_corrections(self.model, MODULES["c"])
        return self.insert(LAST_MODULE)

    def insert(self, file):
        """Replaces the driver with the module in `file`."""
        self.loader.unload()
        sh(f"insmod {file}")
        return Device().wait_ready()

    def drivers(self, number, names=("c", "rust")):
        """Loads each driver in turn. Ours runs next to each other one, in alternating order."""
        for name in reversed(names) if number % 2 else names:
            self.labels = {"driver": name, "round": number}
            yield self.load()

    def turns(self, rounds, names=("c", "rust")):
        for number in range(rounds):
            yield from self.drivers(number, names)

    @contextmanager
    def rig(self, device):
        rig = Rig(device, self.model)
        yield rig
        self.model.configure(command_us=0)
        self.loader.unload()
        rig.close()

    def use_firmware(self, kind, us):
        self.model.configure(overlap=kind == "overlapping", command_us=us)
        self.labels["firmware"] = f"{kind} {us}"

    def firmwares(self, which=FIRMWARES):
        for kind, us in which:
            self.use_firmware(kind, us)
            yield
        self.model.configure(command_us=0)
        del self.labels["firmware"]

    def record_costs(self, name, work, prepare=lambda: None):
        """What one run asks of the card. Tracing slows it, so it is not timed."""
        prepare()
        with tracing(*DMA_MAPPINGS) as mappings:
            self.model.clear_activity()
            work()
            seen = self.model.activity()
            self.record(name, "DMA mappings", mappings())
        self.record(name, "commands", sum(seen.commands.values()))
        self.record(name, "doorbells", sum(seen.doorbells.values()) - seen.doorbells["eth"])
        self.record(name, "interrupts", seen.interrupts)
