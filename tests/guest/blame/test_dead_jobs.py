# SPDX-License-Identifier: GPL-2.0
"""The morning after: verdicts on a job that has died, from records and from logs."""

import time
from contextlib import contextmanager

import pytest

from blame.injection import inject
from blame.jobs import Ccl
from blame.rig import TOOL
from blame.trials import RECORDINGS, ask, blame, consider, judge, run_blame, verdict_on
from harness import sh
from harness.verdicts import name_of

pytestmark = [
    pytest.mark.rig("four-hosts"),
    pytest.mark.long,
    pytest.mark.usefixtures("each_firmware"),
]
FAULTS = {"host3": "drops_rx"}
BLAMED, UNDECIDED = 3, 4


def die_of_a_drop(rig, nodes):
    with Ccl(nodes, timeout=14, aborts=True) as job:
        job.kind += "_dead"
        job.hold()
        inject(job, rig.nodes[2], "drops_rx")
        job.resume()
        job.die()
    rig.repair()
    return job


@pytest.fixture
def dead_job(rig):
    job = die_of_a_drop(rig, rig.nodes)
    judge(rig, job, FAULTS).require()
    return job


@contextmanager
def clock_ahead(seconds):
    time.clock_settime(time.CLOCK_REALTIME, time.time() + seconds)
    try:
        yield
    finally:
        time.clock_settime(time.CLOCK_REALTIME, time.time() - seconds)


def run_epilog(rig, job):
    for node in rig.nodes:
        node.run(f"SLURM_JOB_ID={job.id} /src/tools/slurm-epilog")


def test_a_job_that_died_six_hours_ago_is_blamed(rig, dead_job):
    dead_job.kind += "_six_hours"
    with clock_ahead(6 * 3600):
        assert "retries_exceeded" in sh(f"{TOOL} failures --job {dead_job.id}")
        trial = ask(rig, dead_job, FAULTS).keep().require()
    assert [it["state"] for it in trial.verdict["attempts"]] == ["ended"]


def test_the_next_job_does_not_hide_the_one_that_has_just_died(rig, dead_job):
    """The next job's QPs get the same numbers. Neither command has `--job`."""
    with Ccl(rig.nodes) as next_job:
        snapshots = rig.tool("snapshot")
    findings = verdict_on(snapshots)["findings"]
    own = [it["blamed"] for it in findings if dead_job.id in it["jobs"]]
    assert [it and it["host"] for it in own] == ["host3"], blame(snapshots)
    assert not [it for it in findings if next_job.id in it["jobs"]], blame(snapshots)


def test_no_ended_job_blames_an_innocent_once_its_card_works_again(rig, dead_job):
    """The records have the jobs of the earlier tests too, and some of those only in part."""
    with Ccl(rig.nodes):
        snapshots = rig.tool("snapshot")
    RECORDINGS.joinpath(f"{rig.firmware}-all_jobs.txt").write_text(snapshots)
    findings = [it for it in verdict_on(snapshots)["findings"] if it["blamed"]]
    known = [it for it in findings if it["jobs"][0] in rig.culprits]
    assert dead_job.id in [it["jobs"][0] for it in known]
    assert not [it for it in known if name_of(it["blamed"]) not in rig.culprits[it["jobs"][0]]]


def test_a_log_of_epilogs_can_be_asked_about_each_of_its_jobs(rig, dead_job):
    run_epilog(rig, dead_job)
    with Ccl(rig.nodes) as later:
        later.end()
    run_epilog(rig, later)
    log = "".join(node.run("cat /var/log/ionic-rdma-jobs.snapshots") for node in rig.nodes)
    dead_job.kind += "_log"
    consider(rig, dead_job, FAULTS, log, "--job", dead_job.id).keep().require()
    assert "blame host3" in blame(log, "--job", dead_job.id)
    assert f"Job {later.id} has ended on 4 hosts" in blame(log, "--job", later.id)
    for job, status in (dead_job, BLAMED), (later, 0):
        assert run_blame(log, "--job", job.id, "--exit-status").returncode == status


def test_the_exit_status_tells_candidates_from_a_verdict(rig):
    job = die_of_a_drop(rig, rig.nodes[2:])
    snapshots = rig.tool(f"snapshot --job {job.id}")
    assert run_blame(snapshots, "--exit-status").returncode == UNDECIDED, blame(snapshots)


def test_snapshots_that_were_taken_one_after_another_give_the_same_verdict(rig, dead_job):
    """As from epilogs, or from a loop over ssh."""
    snapshots = ""
    for node in rig.nodes:
        snapshots += rig.tool(f"snapshot --job {dead_job.id}", [node])
        time.sleep(2)
    dead_job.kind += "_in_turn"
    consider(rig, dead_job, FAULTS, snapshots).keep().require()
