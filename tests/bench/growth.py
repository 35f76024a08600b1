# SPDX-License-Identifier: GPL-2.0
"""The time of a read and the memory of a QP, against the number of QPs."""

import re
import time
from functools import partial
from pathlib import Path

from counters.jobs import folder
from harness import sh

from .bench import JOB_TOTALS, SLOW_FIRMWARES, repeat
from .rig import SENT

ROUNDS = 1
SIZES = (16, 256, 2048, 20000)
LARGE_SIZES = SIZES[-2:]
# A read is not started if, by the last smaller one, it would take longer than this many seconds.
TIME_LIMIT = 60
# It is repeated this often, unless that would take longer than this many seconds.
READS, ENOUGH = 5, 10


def kernel_bytes():
    found = re.findall(r"(?:Slab|VmallocUsed): +(\d+)", Path("/proc/meminfo").read_text())
    return 1024 * sum(map(int, found))


def time_reads(bench, name, qps, work, prepare):
    """Records each read, and returns the time of the last."""
    taken = []
    while len(taken) < READS and sum(taken) < ENOUGH:
        taken.append(repeat(work, 1, prepare))
        bench.record(name, "ms", 1000 * taken[-1], qps=qps)
    return taken[-1]


def core_share(rig):
    """`qp show` while our driver asks nothing, because its values are within their lifespan."""
    request = rig.netlink.sets_request()
    rig.prepare()
    rig.asker.ask(request)
    with rig.lifespan(10_000):
        rig.model.clear_activity()
        taken = rig.asker.ask(request)[0]
        assert not rig.model.activity().commands["qp_stats_vals"]
    return taken


def manual_sets(bench, rig):
    works = {"show": rig.show, "qp show": rig.qp_show}
    per_qp = dict.fromkeys(works, 0)
    for qps in SIZES:
        before, added = kernel_bytes(), qps - len(rig.numbers)
        rig.create(qps, is_ready=True)
        created = kernel_bytes()
        rig.bind(qps)
        if qps == SIZES[-1]:
            bench.record("a QP that runs", "bytes", (created - before) / added)
            bench.record("binding a QP", "bytes", (kernel_bytes() - created) / added)
        for _ in bench.firmwares(SLOW_FIRMWARES[-1:]):
            for name in [name for name in works if per_qp[name] * qps < TIME_LIMIT]:
                per_qp[name] = time_reads(bench, name, qps, works[name], rig.prepare) / qps
            if bench.is_ours:
                bench.record("the core's share of qp show", "ms", 1000 * core_share(rig), qps=qps)


def scrape(rig):
    start = time.monotonic()
    text = (folder(rig.device) / "totals").read_text()
    taken = time.monotonic() - start
    names = re.search(r"names=(\S+)", text)[1].split(",")
    rows = re.findall(r"^job .* counts=(\S+)", text, re.MULTILINE)
    sent = sum(int(row.split(",")[names.index(SENT)]) for row in rows)
    assert sent == rig.sent_by_qps, "a stale or wrong value"
    return taken


def totals(bench, rig):
    JOB_TOTALS.write_text("1")
    for qps in LARGE_SIZES:
        before, added = kernel_bytes(), qps - len(rig.numbers)
        rig.create(qps, is_ready=True)
        if qps == SIZES[-1]:
            grown = (kernel_bytes() - before) / added
            bench.record("a QP that runs, with the totals on", "bytes", grown)
        for _ in bench.firmwares(SLOW_FIRMWARES):
            time_reads(bench, "scrape of the totals", qps, partial(scrape, rig), rig.prepare)


def automatic_set(bench, rig):
    sh(f"rdma statistic qp set link {rig.device.name}/1 auto type on")
    for qps in SIZES:
        rig.create(qps)
        rig.set_ids = list(rig.netlink.sets())
        assert len(rig.set_ids) == 1
        for _ in bench.firmwares(SLOW_FIRMWARES[-1:]):
            time_reads(bench, "qp show, one automatic set", qps, rig.qp_show, rig.prepare)


def run(bench, rounds):
    for device in bench.turns(rounds):
        with bench.rig(device) as rig:
            manual_sets(bench, rig)
        for part in (totals, automatic_set) if bench.is_ours else ():
            with bench.rig(bench.load()) as rig:
                part(bench, rig)
