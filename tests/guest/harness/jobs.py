# SPDX-License-Identifier: GPL-2.0
"""Jobs in cgroups, and the driver's files about them, read without the tool."""

import ctypes
import json
import os
import time
from collections import Counter
from pathlib import Path

from .children import Child
from .driver import FRESH_SECONDS
from .hosts import sh
from .verbs import Opcode, State, Status, Type, Verbs, poll, poll_status

SWITCH = Path("/sys/module/ionic_rdma_rs/parameters/job_totals")
CGROUPS = Path("/sys/fs/cgroup")
# It has all that must stay text: a space, quotes, a newline and an escape code.
ODD_NAME = b"a \"b'\n\x1b[1m%\\"
ODD_ESCAPED = "a%20%22b%27%0A%1B%5B1m%25%5C"
PR_SET_NAME = 15
SLURM = "system.slice/slurmstepd.scope"


def enter(cgroup, name=b"job"):
    """Makes this process a job. A cgroup's name cannot have a newline."""
    (CGROUPS / cgroup).mkdir(parents=True, exist_ok=True)
    (CGROUPS / cgroup / "cgroup.procs").write_text(str(os.getpid()))
    ctypes.CDLL(None).prctl(PR_SET_NAME, name)


def run_job(device, cgroup, work, name=b"job"):
    """Runs `work(verbs)` in a process of its own, whose QPs outlast any lag of the counters."""

    def job(_):
        enter(cgroup, name)
        with Verbs(device) as verbs:
            work(verbs)
            time.sleep(FRESH_SECONDS)

    Child(job).finish(600)


def crowd_out_the_ended_rows(device, cgroup="many", count=1024):
    """Ends that many rows, each of which has sent one packet."""

    def work(verbs):
        cq, mr = verbs.cq(), verbs.mr(4096)
        for number in range(count):
            enter(f"{cgroup}/{number}")
            end = verbs.endpoint(Type.IBV_QPT_UD, cq=cq, mr=mr)
            end.connect(end.number)
            end.post_send(1)
            poll(cq)
            end.close()

    run_job(device, f"{cgroup}/0", work)


def folder(device):
    return Path(f"/sys/kernel/debug/ionic_rdma_rs-{(device.sysfs / 'device').resolve().name}")


def rows(device, file, *kinds):
    """The lines of those kinds, each with its counts by name."""
    time.sleep(FRESH_SECONDS)
    found, names = [], []
    for kind, *words in map(str.split, (folder(device) / file).read_text().splitlines()):
        fields = dict(word.split("=") for word in words)
        if kind == "counters":
            names = fields["names"].split(",")
        if kind in kinds:
            values = map(int, filter(None, fields.pop("counts", "").split(",")))
            found.append(fields | {"counts": Counter(dict(zip(names, values, strict=False)))})
    return found


def total(found, name):
    return sum(row["counts"][name] for row in found)


def tool(arguments=""):
    (card,) = json.loads(sh(f"ionic-rdma-jobs --json --interval 0.1 {arguments}"))
    return card


def table(arguments=""):
    """The tool's first table, as the cells of each whole line by their titles."""
    header, *lines = map(str.split, sh(f"ionic-rdma-jobs -i 0.1 {arguments}").splitlines()[1:])
    return [dict(zip(header, line, strict=True)) for line in lines if len(line) == len(header)]


def pull_the_cable(verbs, model):
    """Returns a pair whose first QP has run out of retries."""
    pair = verbs.rc_pair(connection={"timeout": 10, "retry_cnt": 2})
    model.impair(loss=1.0)
    pair.a.post_send(8)
    assert poll_status(pair.a.cq) == Status.IBV_WC_RETRY_EXC_ERR
    model.impair()
    return pair


def refuse_a_write(pair):
    pair.a.post_rdma(Opcode.IBV_WR_RDMA_WRITE, 8, pair.b.mr.rkey ^ 0x100, pair.b.mr.buf)
    assert poll_status(pair.a.cq) == Status.IBV_WC_REM_ACCESS_ERR


def reconnect(pair):
    for end in pair.a, pair.b:
        end.move_to(State.IBV_QPS_RESET)
    pair.connect()


def run_idle_qps(context, count):
    """Makes QPs that are in RTR."""
    cq = context.new_cq()
    for _ in range(count):
        context.run(context.modify_qp(context.new_qp_on_port(cq), State.IBV_QPS_RTR))
