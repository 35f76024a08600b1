# SPDX-License-Identifier: GPL-2.0
"""Runs in the guest, and writes what it measures as lines of JSON."""

import argparse
import ctypes
import json
import mmap
import re
import statistics
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from faults.raw import open_context
from harness import Driver, kverbs, sh
from harness.driver import MODULES
from harness.verbs import State
from model import Model

from .rig import FIRST_BOUND, Asker, Rig, call, seconds, tracing

FIRMWARES = [(kind, us) for kind in ("serial", "overlapping") for us in (0, 50, 500)]
SLOW_FIRMWARES = [firmware for firmware in FIRMWARES if firmware[1] == 500]
SIZES = (16, 256, 2048, 20000)
# A read is not started if, by the last smaller one, it would take longer than this.
TIME_LIMIT = 40
# A work is repeated until it has been timed for this long, or this often.
ENOUGH_SECONDS, ENOUGH_READS, ENOUGH_VERBS = 0.4, 7, 101
LATENCY_SAMPLES = 300
DMA_MAPPINGS = ("dma:dma_map_phys", "dma:dma_map_sg", "dma:dma_alloc")


def repeat(work, most, prepare=lambda: None):
    times = []
    while len(times) < most and sum(times) < ENOUGH_SECONDS:
        prepare()
        times.append(work())
    return statistics.median(times)


def percentile_99(times):
    return statistics.quantiles(times, n=100)[-1]


def slab_bytes():
    return 1024 * int(re.search(r"Slab: +(\d+)", Path("/proc/meminfo").read_text())[1])


def gibibyte():
    return mmap.mmap(-1, 1 << 30, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE)


class Bench:
    def __init__(self, output):
        self.model = Model("/dev/virtio-ports/model")
        self.loader = Driver("rust", self.model)
        self.output = output
        self.labels = {}

    def record(self, work, **figures):
        print(json.dumps(self.labels | {"work": work} | figures), file=self.output, flush=True)

    def turns(self, rounds):
        """Loads each driver in turn. The one that goes first changes with each round."""
        for number in range(rounds):
            for name in sorted(MODULES, reverse=bool(number % 2)):
                print(f"round {number + 1} of {rounds}: the {name} driver", flush=True)
                self.labels = {"driver": name, "round": number}
                self.model.configure(command_us=0)
                yield self.loader.reload(module=MODULES[name])

    @contextmanager
    def rig(self, device):
        rig = Rig(device, self.model)
        yield rig
        self.model.configure(command_us=0)
        self.loader.unload()
        rig.close()

    def firmwares(self, which=FIRMWARES):
        for kind, us in which:
            self.model.configure(overlap=kind == "overlapping", command_us=us)
            self.labels["firmware"] = f"{kind} {us}"
            yield
        self.model.configure(command_us=0)
        del self.labels["firmware"]

    def costs(self, work, prepare=lambda: None):
        """What one run asks of the card. Tracing slows it, so it is not timed."""
        prepare()
        with tracing(*DMA_MAPPINGS) as mappings:
            self.model.clear_activity()
            work()
            seen = self.model.activity()
            return {
                "commands": sum(seen.commands.values()),
                "doorbells": sum(seen.doorbells.values()) - seen.doorbells["eth"],
                "interrupts": seen.interrupts,
                "mappings": mappings(),
            }

    def compare(self, name, work, most, prepare=lambda: None):
        for _ in self.firmwares():
            self.record(name, seconds=repeat(work, most, prepare))
        if self.labels["round"] == 0:
            self.record(name, **self.costs(work, prepare))

    def probe(self, device):
        link = next((device.sysfs / "device").glob("ionic.rdma.*"))
        name, folder = link.name, (link / "driver").resolve()

        def bind():
            start = seconds("now")
            (folder / "bind").write_text(name)
            return seconds("now") - start

        self.compare("probe", bind, 5, lambda: (folder / "unbind").write_text(name))

    def verbs(self, memory):
        self.compare("create and destroy QP", lambda: seconds("cycle_qp", 0), ENOUGH_VERBS)
        self.compare("create and destroy CQ", lambda: seconds("cycle_cq"), ENOUGH_VERBS)
        self.compare("create and destroy AH", lambda: seconds("cycle_ah"), ENOUGH_VERBS)
        start = ctypes.byref(ctypes.c_char.from_buffer(memory))
        for name, size in (("4 KiB", 1 << 12), ("1 GiB", len(memory))):
            self.compare(
                f"register {name}", lambda size=size: seconds("cycle_mr", start, size), ENOUGH_VERBS
            )

    def listing(self, device):
        """With the start of `rdma`, and its printing."""

        def show():
            start = time.monotonic()
            sh("rdma -dd resource show qp >/dev/null")
            return time.monotonic() - start

        with open_context(device) as context:
            cq = context.new_cq()
            for _ in range(256):
                context.run(context.modify_qp(context.new_qp_on_port(cq), State.IBV_QPS_RTR))
            self.compare("resource show qp, 256 QPs", show, 3)

    def reads(self, rig, qps, *works):
        rig.bind(qps)
        for work in works:
            name = f"{work.replace('_', ' ')}, {qps} QPs"
            self.compare(name, getattr(rig, work), ENOUGH_READS, rig.prepare)

    @contextmanager
    def scraping(self, rig):
        asker, stop = Asker(rig.device), threading.Event()
        request = asker.netlink.sets_request()

        def scrape():
            while not stop.is_set():
                asker.ask(request)

        reader = threading.Thread(target=scrape)
        reader.start()
        yield
        stop.set()
        reader.join()
        asker.netlink.close()

    def latency(self, rig):
        def cycles():
            return percentile_99([seconds("cycle_qp", 1) for _ in range(LATENCY_SAMPLES)])

        def destroy_member():
            spare = FIRST_BOUND + len(rig.numbers)
            rig.netlink.bind(call("add_qp", spare, False), rig.set_ids[-1])
            # Binding has waited for a refresh; this lets the next one begin.
            time.sleep(0.06)
            return seconds("remove_qp", spare)

        for _ in self.firmwares(SLOW_FIRMWARES):
            idle, refresh = cycles(), repeat(rig.qp_show, 3, rig.prepare)
            with self.scraping(rig):
                scraped, member = cycles(), max(destroy_member() for _ in range(8))
            self.record("latency", idle=idle, scraped=scraped, member=member, refresh=refresh)

    def side_by_side(self, rounds):
        memory = gibibyte()
        for device in self.turns(rounds):
            self.probe(device)
            self.listing(device.wait_ready())
            with self.rig(device) as rig:
                self.verbs(memory)
                self.reads(rig, 0, "show", "files")
                self.reads(rig, 256, "show", "files", "qp_show")
                self.latency(rig)
                self.reads(rig, 2048, "qp_show")

    def core_share(self, rig):
        """`qp show` while our driver asks nothing, because its values are within their lifespan."""
        request, lifespan = rig.netlink.sets_request(), rig.device.port / "hw_counters/lifespan"
        usual = lifespan.read_text()
        rig.prepare()
        rig.asker.ask(request)
        lifespan.write_text("10000")
        self.model.clear_activity()
        taken = rig.asker.ask(request)[0]
        assert not self.model.activity().commands["qp_stats_vals"]
        lifespan.write_text(usual)
        return taken

    def growth(self):
        for device in self.turns(1):
            with self.rig(device) as rig:
                self.grow(rig)

    def grow(self, rig):
        per_qp, buffers = {"show": 0, "qp_show": 0}, 0
        for qps in SIZES:
            rig.create(qps)
            added, before = qps - rig.bound, slab_bytes()
            with tracing("dma:dma_alloc") as allocations:
                rig.bind(qps)
                figures = {"state": (slab_bytes() - before) / added}
                for _ in self.firmwares(SLOW_FIRMWARES[-1:]):
                    for work in [work for work in per_qp if per_qp[work] * qps < TIME_LIMIT]:
                        figures[work] = repeat(getattr(rig, work), ENOUGH_READS, rig.prepare)
                        per_qp[work] = figures[work] / qps
                buffers += allocations()
            figures["buffers"] = buffers
            if self.labels["driver"] == "rust":
                figures["commands"] = self.costs(rig.qp_show, rig.prepare)["commands"]
                figures["core"] = self.core_share(rig)
            self.record("growth", qps=qps, **figures)


class CountingBench(Bench):
    """For a guest in which an instruction takes a nanosecond."""

    def compare(self, name, work, most, prepare=lambda: None):
        self.record(name, caller=round(1e9 * repeat(work, most, prepare)))

    def data_path(self, device):
        for batch in (1, 32):
            kverbs(device, "cost", batch)
            line = sh("dmesg | grep 'kverbs: cost' | tail -n 1")
            for verb, count, allocations in re.findall(r"(\w+)=(\d+)/(\d+)", line):
                figures = {"instructions": int(count), "allocations": int(allocations)}
                self.record(f"{verb} of {batch}", **figures)

    def instructions(self):
        memory = gibibyte()
        call("leave_out_sleep")
        for device in self.turns(1):
            self.data_path(device)
            self.probe(device)
            with self.rig(device.wait_ready()) as rig:
                self.verbs(memory)
                self.reads(rig, 0, "show", "files")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["side-by-side", "growth", "instructions"])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with Path(f"/src/build/bench/{arguments.part}.jsonl").open("w") as output:
        bench = (CountingBench if arguments.part == "instructions" else Bench)(output)
        bench.loader.reload(qp_count=32768)
        # Later reloads are to keep this firmware.
        bench.loader = Driver("rust", bench.model)
        if arguments.part == "side-by-side":
            bench.side_by_side(arguments.rounds)
        else:
            getattr(bench, arguments.part)()
    assert bench.model.violations() == []


if __name__ == "__main__":
    main()
