# SPDX-License-Identifier: GPL-2.0
"""Jobs that start their ranks again, and QP numbers and addresses that come again."""

import signal
import time
from contextlib import ExitStack

import pytest

from blame.injection import changed, inject, no_neighbours
from blame.jobs import Ccl, Collective
from blame.trials import blame, consider, judge, qps_in
from harness.verdicts import blamed

pytestmark = [
    pytest.mark.rig("four-hosts"),
    pytest.mark.long,
    pytest.mark.usefixtures("each_firmware"),
]


def test_the_crash_of_an_earlier_attempt_does_not_hide_the_fault_of_this_one(rig):
    """As under `torchrun --max-restarts`, or with a second `srun` in one allocation."""
    with Collective(rig.nodes) as job:
        job.processes[1].send_signal(signal.SIGSEGV)
        time.sleep(1)
        job.restart({"host2": "killed"})
        inject(job, rig.nodes[3], "no_receives")
        trial = judge(rig, job, {"host4": "no_receives"}).require()
    assert blamed(trial.verdict) == ["host2", "host4"], blame(trial.snapshots)


@pytest.mark.parametrize("numbers", ["same", "other"])
def test_each_attempt_is_judged_whatever_numbers_its_qps_get(rig, numbers):
    with ExitStack() as stack:
        # While this job has QPs, the first attempt gets numbers that the second will not.
        other = stack.enter_context(Ccl(rig.nodes)) if numbers == "other" else None
        job = stack.enter_context(Ccl(rig.nodes))
        job.kind += f"_{numbers}_numbers"
        inject(job, rig.nodes[0], "killed")
        time.sleep(1)
        if other:
            other.end()
        job.restart({"host1": "killed"})
        inject(job, rig.nodes[2], "killed")
        time.sleep(1)
        job.end()
    trial = judge(rig, job, {"host3": "killed"}).require()
    places = [(it["addr"], it["qpn"]) for it in qps_in(trial.snapshots)]
    assert len(set(places)) == len(places) // (2 if numbers == "same" else 1)
    assert trial.verdict["jobs"] == 2
    assert blamed(trial.verdict) == ["host1", "host3"], blame(trial.snapshots)


def test_a_healthy_job_is_not_blamed_on_the_last_owner_of_its_address(rig):
    """A job is deleted, and the next one's pod on host4 gets the address that host3's had."""
    first, second, third, fourth = rig.nodes
    address = third.card.address
    add, delete = (f"ip address {verb} {address}/24 dev eth0" for verb in ("add", "del"))
    with Ccl([first, second, third]) as old:
        old.end()
    with (
        no_neighbours(rig),
        changed(third.card, delete, add),
        changed(fourth.card, add, delete),
        Ccl([first, second, fourth], addresses={"host4": address}, timeout=18) as job,
    ):
        job.kind += "_reused_address"
        job.hold()
        snapshots = rig.tool("snapshot -i 3")
    verdict = consider(rig, job, {}, snapshots, "--job", job.id).keep().require().verdict
    assert verdict["jobs"] == 1
    unfiltered = consider(rig, job, {}, snapshots).verdict
    assert not [it for it in unfiltered["findings"] if job.id in it["jobs"]], blame(snapshots)
