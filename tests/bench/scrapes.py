# SPDX-License-Identifier: GPL-2.0
"""Scrapes of the totals by job: beside a job that fails, of eight cards, and of a crowded card."""

import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import Device
from harness.children import Child
from harness.exporter import JobsExporter
from harness.jobs import folder, refuse_a_write
from harness.prometheus import samples
from harness.verbs import Verbs
from model import Model

from .bench import apply_rule, repeat

ROUNDS = 5
CARDS = 8
QPS, MANY_QPS = 2048, 20000
SLOW_FIRMWARE = ("serial", 1300)
# A spell of scrapes lasts this many seconds, so that it has several errors.
SPELL = 3
AGE = "ionic_rdma_job_totals_age_seconds"


def scrape(exporter):
    """The seconds that it takes, and the age of each card's totals."""
    start = time.monotonic()
    page = exporter.fetch()
    taken = time.monotonic() - start
    return taken, [value for series, value in samples(page).items() if series.startswith(AGE)]


def fresh_scrape(exporter, cards=1):
    """The seconds until a page has values of all cards from after its start."""
    time.sleep(0.05)
    start = time.monotonic()
    while True:
        _, ages = scrape(exporter)
        taken = time.monotonic() - start
        assert len(ages) == cards
        if max(ages) <= taken:
            return taken


def mean_scrape(exporter):
    times = []
    while sum(times) < SPELL:
        times.append(fresh_scrape(exporter))
    return sum(times) / len(times)


@contextmanager
def failing_job(device):
    def work(child):
        with Verbs(device) as verbs:
            while child.goes_on():
                pair = verbs.rc_pair()
                refuse_a_write(pair)
                pair.close()
                time.sleep(1 - time.monotonic() % 1)

    with Child(work) as child:
        child.wait_for_rounds(2)
        yield


def beside_errors(bench, device, exporter, rounds):
    for _ in bench.firmwares():
        fresh_scrape(exporter)
        for _ in range(rounds):
            quiet = mean_scrape(exporter)
            with failing_job(device):
                loud = mean_scrape(exporter)
            bench.record("scrape", "ms", 1000 * quiet, qps=QPS)
            bench.record("scrape beside errors over quiet", "times", loud / quiet, qps=QPS)


@contextmanager
def idle_qps(devices, count):
    with ExitStack() as stack:
        jobs = []
        for device in devices:
            command = ["/src/build/bench/idle", device.name, str(count)]
            jobs.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)))
            stack.callback(jobs[-1].kill)
        assert all(job.stdout.readline() for job in jobs)
        yield


@contextmanager
def serving(options=""):
    exporter = JobsExporter(Path("/tmp"), options)
    yield exporter
    exporter.stop()


def slow_scrapes(bench, exporter, models, rounds):
    kind, us = SLOW_FIRMWARE
    for model in models:
        model.configure(overlap=False, command_us=us)
    fresh_scrape(exporter, len(models))
    for _ in range(rounds):
        taken = fresh_scrape(exporter, len(models))
        work = f"scrape of {len(models)} of the cards"
        bench.record(work, "ms", 1000 * taken, qps=QPS, firmware=f"{kind} {us}")
    for model in models:
        model.configure(command_us=0)


def crowded_card(bench, exporter):
    for _ in bench.firmwares([SLOW_FIRMWARE]):
        times, ages = [], []
        # The age first falls when the second read of all QPs ends.
        while ages == sorted(ages):
            taken, (age,) = scrape(exporter)
            times.append(taken)
            ages.append(age)
        bench.record("longest scrape", "ms", 1000 * max(times), qps=MANY_QPS)
        bench.record("greatest age in a scrape", "ms", 1000 * max(ages), qps=MANY_QPS)


def read_totals(bench, device, qps):
    """The file alone, without the exporter."""

    def read():
        time.sleep(0.05)
        bench.model.clear_activity()
        start = time.monotonic()
        (folder(device) / "totals").read_text()
        taken = time.monotonic() - start
        assert bench.model.activity().commands["qp_stats_vals"] >= qps
        return taken

    for _ in bench.firmwares():
        bench.record(
            "read of the totals", "ms", 1000 * repeat(read, 3 if qps == QPS else 1), qps=qps
        )


def run(bench, rounds):
    bench.labels = {"driver": "rust", "round": 0}
    first, *others = (Device(name=f"ionic_{number}") for number in range(CARDS))
    models = [Model(f"/dev/virtio-ports/model{number}") for number in range(2, CARDS + 1)]
    for device in first, *others:
        apply_rule(device)
    with idle_qps([first], QPS):
        read_totals(bench, first, QPS)
        with serving(f"--device {first.name}") as exporter:
            beside_errors(bench, first, exporter, rounds)
            slow_scrapes(bench, exporter, [bench.model], rounds)
        with idle_qps(others, QPS), serving() as exporter:
            slow_scrapes(bench, exporter, [bench.model, *models], rounds)
        with idle_qps([first] * 4, (MANY_QPS - QPS) // 4):
            read_totals(bench, first, MANY_QPS)
            with serving(f"--device {first.name}") as exporter:
                crowded_card(bench, exporter)
