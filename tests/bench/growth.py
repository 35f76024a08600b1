# SPDX-License-Identifier: GPL-2.0
"""The time of a read and the memory of a QP, against the number of QPs."""

import re
from pathlib import Path

from harness import sh
from harness.jobs import rows, total

from .bench import FIRMWARES, apply_rule, repeat
from .results import DRIVERS
from .rig import FIRST_BOUND, SENT, call

ROUNDS = 1
WITHOUT_JOBS = "/src/build/bench/no-jobs.ko"
SIZES = (16, 256, 2048, 20000)
# Memory is measured from the first number of QPs to the second.
FEW, MANY = 256, 16640
# A read is not started if, by the last smaller one, it would take longer than this many seconds.
TIME_LIMIT = 60
# It is repeated this often, unless that would take longer than this many seconds.
READS, ENOUGH = 5, 3


def kernel_bytes():
    # The allocator keeps free objects for reuse, which would count as memory of the QPs.
    for file in Path("/sys/kernel/slab").glob("*/shrink"):
        file.write_text("1")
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
        rig.bind(qps)
        for _ in bench.firmwares(FIRMWARES[-1:]):
            for name in [name for name in works if per_qp[name] * qps < TIME_LIMIT]:
                per_qp[name] = time_reads(bench, name, qps, works[name], rig.prepare) / qps
            if bench.is_ours:
                bench.record("the core's share of qp show", "ms", 1000 * core_share(rig), qps=qps)


def running_qps(bench, rig, work):
    """Records the memory of a QP, and returns the kernel's bytes from before those QPs."""
    rig.create(FEW, is_ready=True)
    before = kernel_bytes()
    rig.create(MANY, is_ready=True)
    bench.record(work, "bytes", (kernel_bytes() - before) / (MANY - FEW))
    return before


def memory_without_jobs(bench):
    with bench.rig(bench.insert(WITHOUT_JOBS)) as rig:
        running_qps(bench, rig, "a QP without src/jobs")


def memory(bench, rig):
    before = running_qps(bench, rig, "a QP that runs")
    if not bench.is_ours:
        return

    apply_rule(rig.device)
    for index in range(FEW, MANY):
        call("send_packet", FIRST_BOUND + index)
    assert total(rows(rig.device, "totals", "job"), SENT) == MANY - FEW
    bench.record("a QP that has totals", "bytes", (kernel_bytes() - before) / (MANY - FEW))


def automatic_set(bench, rig):
    sh(f"rdma statistic qp set link {rig.device.name}/1 auto type on")
    for qps in SIZES:
        rig.create(qps)
        rig.set_ids = list(rig.netlink.sets())
        assert len(rig.set_ids) == 1
        for _ in bench.firmwares(FIRMWARES[-1:]):
            time_reads(bench, "qp show, one automatic set", qps, rig.qp_show, rig.prepare)


def run(bench, rounds):
    for device in bench.turns(rounds, DRIVERS):
        with bench.rig(device) as rig:
            memory(bench, rig)
        with bench.rig(bench.load()) as rig:
            manual_sets(bench, rig)
        if bench.is_ours:
            with bench.rig(bench.load()) as rig:
                automatic_set(bench, rig)
        if bench.labels["driver"] == "rust":
            memory_without_jobs(bench)
