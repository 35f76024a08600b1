# SPDX-License-Identifier: GPL-2.0
"""What `make demo-hang` and `make demo-slow` show: a job on four hosts, and the verdict."""

import sys

from blame.jobs import BUILD_CCL, Ccl
from blame.rig import Rig
from blame.trials import ask, blame, judge, watch
from harness import Host
from harness.hosts import Channel
from model import Model

INTRODUCTION = "An allreduce runs on four hosts, each with a model of the card."
PICTURE = "build/slow-job.svg"
SLOW_SECONDS = 5


def show(snapshots, *options, interval=None):
    snapshot = f"snapshot --interval {interval}" if interval else "snapshot"
    print(
        f"$ ionic-rdma-jobs {snapshot}    # on each host, piped to: ionic-rdma-jobs blame", *options
    )
    print(blame(snapshots, *options))


def hang(rig):
    with Ccl(rig.nodes, timeout=20) as job:
        print(INTRODUCTION)
        show(ask(rig, job, {}).require().snapshots)

        print("The rank on host3 never enters the next allreduce. The others wait, and no card")
        print("counts an error.")
        job.skip(rig.nodes[2])
        show(judge(rig, job, {"host3": "skips"}).require().snapshots)


def slow(rig):
    rig.limit_links(5)
    with Ccl(rig.nodes, compute_ms=200, late_ms=200) as job:
        print(INTRODUCTION)
        print("The rank on host3 computes for 400 ms in each step, and the others for 200 ms.")
        job.slow_down(rig.nodes[2])
        trial = watch(rig, job, {"host3": "slow"}, SLOW_SECONDS).require()
    show(trial.snapshots, "--picture", PICTURE, interval=SLOW_SECONDS)


def main(name):
    Host("lab", Channel("lab")).run(BUILD_CCL)
    rig = Rig(Model("/dev/virtio-ports/model"))
    rig.boot("reported")
    {"hang": hang, "slow": slow}[name](rig)


if __name__ == "__main__":
    main(*sys.argv[1:])
