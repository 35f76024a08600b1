# SPDX-License-Identifier: GPL-2.0
"""What `make demo-hang` shows: a job on four hosts that hangs, and the verdict."""

from blame.jobs import BUILD_CCL, Ccl
from blame.rig import Rig
from blame.trials import ask, blame, judge
from harness import Host
from harness.hosts import Channel
from model import Model

PIPELINE = "$ ionic-rdma-jobs snapshot    # on each host, piped to: ionic-rdma-jobs blame"


def main():
    Host("lab", Channel("lab")).run(BUILD_CCL)
    rig = Rig(Model("/dev/virtio-ports/model"))
    rig.boot("reported")
    with Ccl(rig.nodes, timeout=20) as job:
        print(f"An allreduce runs on four hosts, each with a model of the card.\n{PIPELINE}")
        print(blame(ask(rig, job, {}).require().snapshots))

        print("The rank on host3 never enters the next allreduce. The others wait, and no card")
        print("counts an error.")
        job.skip(rig.nodes[2])
        hung = judge(rig, job, {"host3": "skips"}).require()
        print(f"{PIPELINE}\n{blame(hung.snapshots)}", end="")


if __name__ == "__main__":
    main()
